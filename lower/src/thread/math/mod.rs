//! Builds the mathematical functions from the four that every GPU has: `exp2`, `log2`, `rsqrt` and `1/x` on
//! normal `float32` numbers. Narrower types are computed in `float32` and rounded once.
//!
//! | function | error in `float32`, with ε = 2⁻²³ |
//! |---|---|
//! | `sqrt`, `a / b`, `a % b` | correctly rounded |
//! | `pow` | relative ε |
//! | `exp2`, `rsqrt`, reciprocal | relative 2ε |
//! | `exp`, `sigmoid` | relative (3 + \|x\|)ε |
//! | `log2`, `log` | relative 3ε, or absolute 2ε, whichever is larger |
//! | `tanh`, `erf` | relative 3ε |
//! | `1 + erf(x)`, as in GELU | absolute 2ε |
//! | `sin`, `cos` | relative 2ε, or absolute 2⁻⁴⁰, for \|x\| < 2³⁰ |
//!
//! `exp2`, `exp`, `sigmoid` and the reciprocal give zero for a result under 2⁻¹²⁶, and the reciprocal takes an
//! argument that small as zero. The polynomials are our own minimax fits.
//!
//! In `float64`, with ε = 2⁻⁵², every function is within a relative 4ε, but `erf` is within 8ε, and `sin` and `cos`
//! need \|x\| < 2³⁰. That of `pow(x, y)` is 4ε (1 + \|y ln x\|).

mod double;
mod remainder;

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E};

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, ExprId, Exprs, Unary, visit};

use super::narrow;
use crate::Context;
pub use crate::thread::narrow::upper_half;

/// erf(x)/x − 1 in x², for |x| < 0.875.
const ERF_NEAR: &[f64] = &[-0.0006222421, 0.0050358716, -0.026793955, 0.112825245, -0.37612557, 0.12837915];
/// log₂ erfc(x) in x, for 0.875 ≤ x ≤ 4.
const ERF_FAR: &[f64] = &[
    -2.9653578e-05,
    0.00061780325,
    -0.0059741554,
    0.036125865,
    -0.1560401,
    -0.91388446,
    -1.629468,
    0.0002360071,
];
/// log₂ erfc(x) / x in x, for x ≥ 0, fitted for the least absolute error in erfc.
const ERFC: &[f64] = &[
    -2.7332439e-05,
    0.00030712454,
    -0.0010759656,
    -0.001388966,
    0.02873402,
    -0.14867347,
    -0.9183818,
    -1.6279106,
];
/// tanh(x)/x − 1 in x², for |x| < 0.625.
const TANH_NEAR: &[f64] = &[-0.005717037, 0.020650579, -0.053743497, 0.13331491, -0.33333284, 0.0];
/// sin(x)/x − 1 and cos(x) in x², for |x| ≤ π/4.
const SIN: &[f64] = &[-0.00019517298, 0.008332178, -0.16666655, 0.0];
const COS: &[f64] = &[2.439045e-05, -0.0013886763, 0.041666623, -0.5, 1.0];
/// What `FRAC_PI_2` lacks.
const FRAC_PI_2_REST: f64 = 6.123233995736766e-17;

pub(crate) fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    remainder::run(cx)?;
    let mut body = std::mem::take(&mut cx.kernel.body);
    let mut math = Math { exprs: cx, done: FxHashMap::default() };
    visit::walk_mut(&mut body, &mut |stmt| stmt.op.exprs_mut(|expr| *expr = math.lower(*expr)));
    cx.kernel.body = body;
    Ok(())
}

struct Math<'a> {
    exprs: &'a mut Exprs,
    done: FxHashMap<ExprId, ExprId>,
}

impl Math<'_> {
    fn lower(&mut self, id: ExprId) -> ExprId {
        if let Some(&known) = self.done.get(&id) {
            return known;
        }
        let result = self.one_plus_erf(id).unwrap_or_else(|| self.node(id));
        self.done.insert(id, result);
        result
    }

    /// `1 + erf(x)`, or `c + c * erf(x)`. The sum cannot show the relative accuracy of `erf` near zero, so one range
    /// serves it.
    fn one_plus_erf(&mut self, id: ExprId) -> Option<ExprId> {
        let Expr::Binary(Binary::Add, a, b) = self.exprs[id] else { return None };
        let (scale, term) = if matches!(self.exprs[a], Expr::Const(_)) { (a, b) } else { (b, a) };
        let is_one = self.exprs[scale] == Expr::Const(1f32.to_bits().into());
        let erf = match self.exprs[term] {
            _ if self.exprs.dtype(id) != DType::F32 || !matches!(self.exprs[scale], Expr::Const(_)) => {
                return None;
            }
            Expr::Binary(Binary::Mul, p, q) if p == scale || q == scale => {
                if p == scale {
                    q
                } else {
                    p
                }
            }
            _ if is_one => term,
            _ => return None,
        };
        let Expr::Unary(Unary::Erf, x) = self.exprs[erf] else { return None };
        let x = self.lower(x);
        let (magnitude, two) = (self.exprs.unary(Unary::Abs, x), self.like(x, 2.0));
        let factor = self.polynomial(magnitude, ERFC);
        let exponent = self.exprs.binary(Binary::Mul, factor, magnitude);
        let tail = self.exprs.unary(Unary::Exp2, exponent);
        let (is_negative, rest) = (self.with(x, Binary::Lt, 0.0), self.exprs.binary(Binary::Sub, two, tail));
        let sum = self.exprs.select(is_negative, tail, rest);
        Some(if is_one { sum } else { self.exprs.binary(Binary::Mul, scale, sum) })
    }

    fn node(&mut self, id: ExprId) -> ExprId {
        let (node, ty) = (self.exprs[id].clone().map(|operand| self.lower(operand)), self.exprs.ty(id));
        let is_narrow = |dtype: DType| dtype.is_float() && dtype.bits() < 32;
        match node {
            Expr::Cast(a) => narrow::cast(self.exprs, a, ty.dtype),
            // Every target adds and multiplies float16 as it is.
            Expr::Binary(op, a, b)
                if is_narrow(self.exprs.dtype(a))
                    && (self.exprs.dtype(a) != DType::F16 || op == Binary::Div) =>
            {
                let [a, b] = [a, b].map(|operand| narrow::cast(self.exprs, operand, DType::F32));
                let wide = self.exprs.binary(op, a, b);
                narrow::cast(self.exprs, wide, ty.dtype)
            }
            Expr::Unary(op, a) if is_narrow(ty.dtype) => {
                let a = narrow::cast(self.exprs, a, DType::F32);
                let wide = self.function(op, a);
                narrow::cast(self.exprs, wide, ty.dtype)
            }
            Expr::Unary(op, a) if ty.dtype == DType::F32 => self.function(op, a),
            Expr::Unary(op, a) if ty.dtype == DType::F64 => self.double(op, a),
            node => self.exprs.fold(node, ty),
        }
    }

    /// A constant of the type of `x`.
    fn like(&mut self, x: ExprId, value: f64) -> ExprId {
        self.exprs.float(self.exprs.dtype(x), value)
    }

    fn with(&mut self, x: ExprId, op: Binary, value: f64) -> ExprId {
        let value = self.like(x, value);
        self.exprs.binary(op, x, value)
    }

    fn fma(&mut self, a: ExprId, b: ExprId, c: ExprId) -> ExprId {
        self.exprs.intern(Expr::Fma(a, b, c), self.exprs.ty(a))
    }

    /// Horner's rule, with the highest coefficient first.
    fn polynomial(&mut self, x: ExprId, coefficients: &[f64]) -> ExprId {
        let first = self.like(x, coefficients[0]);
        coefficients[1..].iter().fold(first, |total, &coefficient| {
            let coefficient = self.like(x, coefficient);
            self.fma(total, x, coefficient)
        })
    }

    /// `x + x · p(x²)`.
    fn odd(&mut self, x: ExprId, coefficients: &[f64]) -> ExprId {
        let square = self.exprs.binary(Binary::Mul, x, x);
        let factor = self.polynomial(square, coefficients);
        self.fma(factor, x, x)
    }

    /// `1 / (1 + 2^(scale · x))`.
    fn logistic(&mut self, x: ExprId, scale: f64) -> ExprId {
        let exponent = self.with(x, Binary::Mul, scale);
        let power = self.exprs.unary(Unary::Exp2, exponent);
        let divisor = self.with(power, Binary::Add, 1.0);
        self.exprs.unary(Unary::Reciprocal, divisor)
    }

    /// An odd function that is `near` for |x| under `limit` or NaN, and otherwise `far` with the sign of `x`.
    fn two_ranges(
        &mut self,
        x: ExprId,
        limit: f64,
        near: &[f64],
        far: impl FnOnce(&mut Self, ExprId) -> ExprId,
    ) -> ExprId {
        let (magnitude, limit) = (self.exprs.unary(Unary::Abs, x), self.like(x, limit));
        let (near, far) = (self.odd(x, near), far(self, magnitude));
        let [x_bits, far_bits] = [x, far].map(|value| self.exprs.reinterpret(value, DType::U32));
        let sign = self.exprs.binary_int(Binary::And, x_bits, 1u32 << 31);
        let signed = self.exprs.binary(Binary::Or, far_bits, sign);
        let (is_far, far) =
            (self.exprs.binary(Binary::Le, limit, magnitude), self.exprs.reinterpret(signed, DType::F32));
        self.exprs.select(is_far, far, near)
    }

    fn function(&mut self, op: Unary, x: ExprId) -> ExprId {
        match op {
            // The hardware takes a subnormal as zero, so one is scaled up first.
            Unary::Log2 | Unary::Rsqrt => {
                let tiny = self.with(x, Binary::Lt, f32::MIN_POSITIVE.into());
                let scaled = self.with(x, Binary::Mul, f64::from(1 << 24));
                let normal = self.exprs.select(tiny, scaled, x);
                let result = self.exprs.unary(op, normal);
                let undone = if op == Unary::Log2 {
                    self.with(result, Binary::Sub, 24.0)
                } else {
                    self.with(result, Binary::Mul, 4096.0)
                };
                self.exprs.select(tiny, undone, result)
            }
            Unary::Log => {
                let binary = self.function(Unary::Log2, x);
                self.with(binary, Binary::Mul, LN_2)
            }
            Unary::Exp => {
                let exponent = self.with(x, Binary::Mul, LOG2_E);
                self.exprs.unary(Unary::Exp2, exponent)
            }
            Unary::Sigmoid => self.logistic(x, -LOG2_E),
            Unary::Tanh => self.two_ranges(x, 0.625, TANH_NEAR, |math, magnitude| {
                let half_gap = math.logistic(magnitude, 2.0 * LOG2_E);
                math.polynomial(half_gap, &[-2.0, 1.0])
            }),
            Unary::Erf => self.two_ranges(x, 0.875, ERF_NEAR, |math, magnitude| {
                let bounded = math.with(magnitude, Binary::Min, 4.0);
                let exponent = math.polynomial(bounded, ERF_FAR);
                let (one, gap) = (math.like(x, 1.0), math.exprs.unary(Unary::Exp2, exponent));
                math.exprs.binary(Binary::Sub, one, gap)
            }),
            Unary::Sin | Unary::Cos => self.circular(x, op == Unary::Cos),
            _ => self.exprs.unary(op, x),
        }
    }

    /// Takes whole quarter turns out in `float64`, then picks by their count.
    fn circular(&mut self, x: ExprId, cosine: bool) -> ExprId {
        let wide = self.exprs.cast(x, DType::F64);
        let turns = self.with(wide, Binary::Mul, FRAC_2_PI);
        let turns = self.exprs.unary(Unary::Round, turns);
        let rest = [FRAC_PI_2, FRAC_PI_2_REST].into_iter().fold(wide, |rest, part| {
            let part = self.like(rest, -part);
            self.fma(turns, part, rest)
        });
        let rest = self.exprs.cast(rest, DType::F32);
        self.by_quarter(rest, turns, cosine, [SIN, COS])
    }

    /// The sine or the cosine of `rest` and a number of quarter turns, given the polynomials near zero.
    fn by_quarter(&mut self, rest: ExprId, turns: ExprId, cosine: bool, [sin, cos]: [&[f64]; 2]) -> ExprId {
        let turns = self.exprs.cast(turns, DType::I32);
        let square = self.exprs.binary(Binary::Mul, rest, rest);
        let (sin, cos) = (self.odd(rest, sin), self.polynomial(square, cos));
        let quarter = self.exprs.binary_int(Binary::Add, turns, cosine);
        let [swapped, negated] = [1, 2].map(|bit| {
            let bit = self.exprs.binary_int(Binary::And, quarter, bit);
            self.exprs.binary_int(Binary::Ne, bit, 0)
        });
        let value = self.exprs.select(swapped, cos, sin);
        let negative = self.exprs.unary(Unary::Neg, value);
        self.exprs.select(negated, negative, value)
    }
}
