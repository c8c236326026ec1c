//! The functions of `float64`, from its arithmetic alone: a reduction of the argument, and then a series.

use std::f64::consts::{FRAC_2_PI, FRAC_2_SQRT_PI, FRAC_PI_2, LN_2, LOG2_E, SQRT_2};

use wavetile_ir::{Binary, DType, ExprId, Unary};

use super::{FRAC_PI_2_REST, Math};

/// What `LN_2` lacks, and what two words of π/2 do.
const LN_2_REST: f64 = 2.3190468138462996e-17;
const FRAC_PI_2_LAST: f64 = -1.4973849048591698e-33;
/// Below this `erf` is a series, and from it on a continued fraction.
const ERF_LIMIT: f64 = 2.5;

/// `1/n!` for each `n`, the last first, with signs that alternate if asked.
fn taylor(powers: impl DoubleEndedIterator<Item = u32>, alternate: bool) -> Vec<f64> {
    let sign = |n: u32| if alternate && n / 2 % 2 == 1 { -1.0 } else { 1.0 };
    powers.rev().map(|n| sign(n) / (1..=n).map(f64::from).product::<f64>()).collect()
}

impl Math<'_> {
    pub(super) fn double(&mut self, op: Unary, x: ExprId) -> ExprId {
        use Unary::*;
        let one = self.like(x, 1.0);
        let result = match op {
            Neg | Abs | Not | Popcount | Floor | Ceil | Trunc | Round | Sqrt => {
                return self.exprs.unary(op, x);
            }
            Rsqrt | Reciprocal => {
                let divisor = if op == Rsqrt { self.exprs.unary(Sqrt, x) } else { x };
                return self.exprs.binary(Binary::Div, one, divisor);
            }
            Exp | Exp2 => self.exponential(x, op == Exp2),
            Log | Log2 => self.logarithm(x, op == Log2),
            Sigmoid => {
                let negated = self.exprs.unary(Neg, x);
                let power = self.exponential(negated, false);
                let divisor = self.with(power, Binary::Add, 1.0);
                self.exprs.binary(Binary::Div, one, divisor)
            }
            Tanh => self.signed(x, 20.0, |math, magnitude| {
                let twice = math.with(magnitude, Binary::Mul, 2.0);
                let (whole, less_one) = math.reduced(twice, false);
                let scale = math.power_of_two(whole);
                let offset = math.with(scale, Binary::Sub, 1.0);
                let above = math.fma(scale, less_one, offset);
                let below = math.with(above, Binary::Add, 2.0);
                math.exprs.binary(Binary::Div, above, below)
            }),
            Erf => self.signed(x, 6.0, Math::error_function),
            Sin | Cos => self.turned(x, op == Cos),
        };
        let is_nan = self.exprs.binary(Binary::Ne, x, x);
        self.exprs.select(is_nan, x, result)
    }

    /// An odd function, which is as good as constant from `limit` on.
    fn signed(
        &mut self,
        x: ExprId,
        limit: f64,
        positive: impl FnOnce(&mut Self, ExprId) -> ExprId,
    ) -> ExprId {
        let magnitude = self.exprs.unary(Unary::Abs, x);
        let bounded = self.with(magnitude, Binary::Min, limit);
        let [x, y] = [x, positive(self, bounded)].map(|value| self.exprs.reinterpret(value, DType::U64));
        let sign = self.exprs.binary_int(Binary::And, x, 1u64 << 63);
        let bits = self.exprs.binary(Binary::Or, y, sign);
        self.exprs.reinterpret(bits, DType::F64)
    }

    /// 2ⁿ for an `int32` of a normal number's exponent.
    fn power_of_two(&mut self, n: ExprId) -> ExprId {
        let biased = self.exprs.binary_int(Binary::Add, n, 1023);
        let wide = self.exprs.cast(biased, DType::U64);
        let bits = self.exprs.binary_int(Binary::Shl, wide, 52);
        self.exprs.reinterpret(bits, DType::F64)
    }

    /// `x` less `count` times a constant that is given in parts.
    fn less(&mut self, x: ExprId, count: ExprId, parts: &[f64]) -> ExprId {
        parts.iter().fold(x, |rest, part| {
            let part = self.like(x, -part);
            self.fma(count, part, rest)
        })
    }

    /// `n` and `p`, where eˣ, or else 2ˣ, is 2ⁿ(1 + p).
    fn reduced(&mut self, x: ExprId, binary: bool) -> (ExprId, ExprId) {
        let exponent = if binary { x } else { self.with(x, Binary::Mul, LOG2_E) };
        let whole = self.exprs.unary(Unary::Round, exponent);
        let rest = self.less(x, whole, if binary { &[1.0] } else { &[LN_2, LN_2_REST] });
        let rest = if binary { self.with(rest, Binary::Mul, LN_2) } else { rest };
        let (factor, square) =
            (self.polynomial(rest, &taylor(2..=14, false)), self.exprs.binary(Binary::Mul, rest, rest));
        (self.exprs.cast(whole, DType::I32), self.fma(factor, square, rest))
    }

    fn exponential(&mut self, x: ExprId, binary: bool) -> ExprId {
        let x = self.with(x, Binary::Max, -1100.0);
        let x = self.with(x, Binary::Min, 1100.0);
        let (whole, less_one) = self.reduced(x, binary);
        // Scaling in two steps reaches the subnormal numbers and infinity.
        let first = self.exprs.binary_int(Binary::Shr, whole, 1);
        let second = self.exprs.binary(Binary::Sub, whole, first);
        let [first, second] = [first, second].map(|n| self.power_of_two(n));
        let partly = self.fma(first, less_one, first);
        self.exprs.binary(Binary::Mul, partly, second)
    }

    fn logarithm(&mut self, x: ExprId, binary: bool) -> ExprId {
        let (tiny, scaled) =
            (self.with(x, Binary::Lt, f64::MIN_POSITIVE), self.with(x, Binary::Mul, 2f64.powi(64)));
        let normal = self.exprs.select(tiny, scaled, x);
        // x is 2ⁿm, with m between √½ and √2.
        let bits = self.exprs.reinterpret(normal, DType::I64);
        let shifted = self.exprs.binary_int(Binary::Sub, bits, (SQRT_2 / 2.0).to_bits());
        let whole = self.exprs.binary_int(Binary::Shr, shifted, 52);
        let exponent = self.exprs.binary_int(Binary::Shl, whole, 52);
        let mantissa = self.exprs.binary(Binary::Sub, bits, exponent);
        let (mantissa, whole) =
            (self.exprs.reinterpret(mantissa, DType::F64), self.exprs.cast(whole, DType::I32));
        let lowered = self.exprs.binary_int(Binary::Sub, whole, 64);
        let whole = self.exprs.select(tiny, lowered, whole);
        let whole = self.exprs.cast(whole, DType::F64);
        // ln m is 2 artanh((m − 1)/(m + 1)).
        let (above, below) = (self.with(mantissa, Binary::Sub, 1.0), self.with(mantissa, Binary::Add, 1.0));
        let ratio = self.exprs.binary(Binary::Div, above, below);
        let series: Vec<f64> = (1..=11).rev().map(|n| 1.0 / f64::from(2 * n + 1)).chain([0.0]).collect();
        let half = self.odd(ratio, &series);
        let mut result = if binary {
            let factor = self.like(x, 2.0 * LOG2_E);
            self.fma(half, factor, whole)
        } else {
            let natural = self.with(half, Binary::Mul, 2.0);
            self.less(natural, whole, &[-LN_2_REST, -LN_2])
        };
        for (op, at, value) in [
            (Binary::Eq, f64::INFINITY, f64::INFINITY),
            (Binary::Eq, 0.0, f64::NEG_INFINITY),
            (Binary::Lt, 0.0, f64::NAN),
        ] {
            let (holds, value) = (self.with(x, op, at), self.like(x, value));
            result = self.exprs.select(holds, value, result);
        }
        result
    }

    /// For x from 0 to 6.
    fn error_function(&mut self, x: ExprId) -> ExprId {
        let square = self.exprs.binary(Binary::Mul, x, x);
        let negated = self.exprs.unary(Unary::Neg, square);
        let bell = self.exponential(negated, false);
        // Σ 2ⁿ x²ⁿ⁺¹/(2n + 1)!!, whose terms are all positive.
        let term =
            |n: i32| (0..=n).map(|k| 2.0 / f64::from(2 * k + 1)).product::<f64>() / 2.0 * FRAC_2_SQRT_PI;
        let sum = self.polynomial(square, &(0..40).rev().map(term).collect::<Vec<_>>());
        let sum = self.exprs.binary(Binary::Mul, sum, bell);
        let near = self.exprs.binary(Binary::Mul, sum, x);
        // x + (1/2)/(x + (2/2)/(x + ...)), as a ratio.
        let one = self.like(x, 1.0);
        let (above, below) = (1..=36).rev().fold((x, one), |(above, below), k| {
            let rest = self.with(below, Binary::Mul, f64::from(k) / 2.0);
            (self.fma(x, above, rest), above)
        });
        let (ratio, factor) = (
            self.exprs.binary(Binary::Div, below, above),
            self.with(bell, Binary::Mul, -FRAC_2_SQRT_PI / 2.0),
        );
        let (is_near, far) = (self.with(x, Binary::Lt, ERF_LIMIT), self.fma(ratio, factor, one));
        self.exprs.select(is_near, near, far)
    }

    fn turned(&mut self, x: ExprId, cosine: bool) -> ExprId {
        let turns = self.with(x, Binary::Mul, FRAC_2_PI);
        let turns = self.exprs.unary(Unary::Round, turns);
        let rest = self.less(x, turns, &[FRAC_PI_2, FRAC_PI_2_REST, FRAC_PI_2_LAST]);
        let sine = [taylor((3..18).step_by(2), true), vec![0.0]].concat();
        self.by_quarter(rest, turns, cosine, [&sine, &taylor((0..19).step_by(2), true)])
    }
}
