//! The inverse and hyperbolic functions, and those of a float's bits, as formulas of the IR's operations.
//!
//! | function | relative error, with the ε of `float32` or `float64` |
//! |---|---|
//! | `copysign`, `nextafter`, `ldexp`, rounding away from zero | none |
//! | `hypot` | 2ε |
//! | `atan`, `atan2`, `asin`, `acos` | 4ε |
//! | `log1p`, `asinh`, `acosh`, `atanh` | 6ε |
//! | `expm1`, `sinh`, `cosh` | 10ε, and in `float32` 2\|x\|ε more |
//!
//! Near zero each is a Taylor series, since a GPU's logarithm and exponential have only an absolute bound there.

use std::cell::RefCell;
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI, SQRT_2};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Shl, Sub};

use crate::{Binary, DType, ExprId, Exprs, Unary};

/// An expression with operators.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    exprs: &'a RefCell<Exprs>,
    id: ExprId,
}

/// The expression that `formula` makes of some others.
pub(super) fn apply<const N: usize>(
    exprs: &mut Exprs,
    operands: [ExprId; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> ExprId {
    let lent = RefCell::new(std::mem::take(exprs));
    let result = formula(operands.map(|id| Term { exprs: &lent, id })).id;
    *exprs = lent.into_inner();
    result
}

/// A term, or a constant that takes the type of the term beside it.
pub(super) trait Operand<'a> {
    fn beside(self, other: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, _: Term<'a>) -> Term<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.make(|exprs| exprs.float(exprs.dtype(other.id), self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Term<'a>) -> Term<'a> {
        other.make(|exprs| exprs.int(exprs.dtype(other.id), self))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> $trait<T> for Term<'a> {
            type Output = Term<'a>;

            fn $method(self, other: T) -> Term<'a> {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or, Shl shl Shl);

impl<'a> Term<'a> {
    fn make(self, build: impl FnOnce(&mut Exprs) -> ExprId) -> Term<'a> {
        Term { id: build(&mut self.exprs.borrow_mut()), ..self }
    }

    fn dtype(self) -> DType {
        self.exprs.borrow().dtype(self.id)
    }

    fn unary(self, op: Unary) -> Term<'a> {
        self.make(|exprs| exprs.unary(op, self.id))
    }

    fn binary(self, op: Binary, other: impl Operand<'a>) -> Term<'a> {
        let other = other.beside(self);
        self.make(|exprs| exprs.binary(op, self.id, other.id))
    }

    fn below(self, other: impl Operand<'a>) -> Term<'a> {
        self.binary(Binary::Lt, other)
    }

    fn above(self, other: impl Operand<'a>) -> Term<'a> {
        other.beside(self).below(self)
    }

    fn equals(self, other: impl Operand<'a>) -> Term<'a> {
        self.binary(Binary::Eq, other)
    }

    /// This, or `other` where the condition holds.
    fn but(self, condition: Term<'a>, other: impl Operand<'a>) -> Term<'a> {
        let other = other.beside(self);
        self.make(|exprs| exprs.select(condition.id, other.id, self.id))
    }

    fn cast(self, dtype: DType) -> Term<'a> {
        self.make(|exprs| exprs.cast(self.id, dtype))
    }

    fn reinterpret(self, dtype: DType) -> Term<'a> {
        self.make(|exprs| exprs.reinterpret(self.id, dtype))
    }

    /// A float's bits, as a signed integer.
    fn bits(self) -> Term<'a> {
        self.reinterpret(match self.dtype().bits() {
            64 => DType::I64,
            32 => DType::I32,
            _ => DType::I16,
        })
    }

    /// Σ coefficient(n) · xⁿ, with as many terms as `float32` or `float64` needs.
    fn series(self, [single, double]: [u32; 2], coefficient: impl Fn(u32) -> f64) -> Term<'a> {
        let last = if self.dtype() == DType::F64 { double } else { single } - 1;
        (0..last).rev().fold(coefficient(last).beside(self), |sum, n| sum * self + coefficient(n))
    }

    pub fn copysign(self, sign: Term<'a>) -> Term<'a> {
        let mask = -1i64 << (self.dtype().bits() - 1);
        (self.bits() & !mask | sign.bits() & mask).reinterpret(self.dtype())
    }

    pub fn round_away(self) -> Term<'a> {
        let (magnitude, whole) = (self.unary(Unary::Abs), self.unary(Unary::Abs).unary(Unary::Floor));
        (whole + 1.0).but((magnitude - whole).below(0.5), whole).copysign(self)
    }

    pub fn next_after(self, goal: Term<'a>) -> Term<'a> {
        let (from, to) = (self.cast(DType::F64), goal.cast(DType::F64));
        let outwards = from.below(to).equals(from.above(0.0));
        let next = (self.bits() - 1).but(outwards, self.bits() + 1).reinterpret(self.dtype());
        let least = 1.beside(self.bits()).reinterpret(self.dtype()).copysign(goal);
        let differs = from.below(to) | from.above(to);
        goal.but(from.binary(Binary::Ne, from), self).but(differs, next.but(from.equals(0.0), least))
    }

    /// x · 2ⁿ. The steps down stop short of the subnormal numbers, so that only the last product rounds.
    pub fn ldexp(self, count: Term<'a>) -> Term<'a> {
        let (bias, places) = if self.dtype() == DType::F64 { (1023i64, 52i64) } else { (127, 23) };
        let power = |n: Term<'a>| ((n.cast(self.bits().dtype()) + bias) << places).reinterpret(self.dtype());
        let (mut x, mut n) = (self, count);
        for _ in 0..2 {
            let step = 0.beside(n).but(n.above(bias), bias).but(n.below(1 - bias), 2 - bias + places);
            (x, n) = (x * power(step), n - step);
        }
        x * power(n.binary(Binary::Min, bias).binary(Binary::Max, 1 - bias))
    }

    /// The lesser of two magnitudes over the greater, and the greater.
    fn ratio(self, other: Term<'a>) -> [Term<'a>; 2] {
        let (a, b) = (self.unary(Unary::Abs), other.unary(Unary::Abs));
        let (least, most) = (a.but(a.above(b), b), b.but(a.above(b), a));
        [(least / most).but(a.equals(b), 1.0.beside(a).but(a.equals(0.0), 0.0)), most]
    }

    pub fn hypot(self, other: Term<'a>) -> Term<'a> {
        let [ratio, most] = self.ratio(other);
        let is_infinite = |x: Term<'a>| x.unary(Unary::Abs).equals(f64::INFINITY);
        (most * (ratio * ratio + 1.0).unary(Unary::Sqrt))
            .but(is_infinite(self) | is_infinite(other), f64::INFINITY)
    }

    pub fn atan2(self, x: Term<'a>) -> Term<'a> {
        let [ratio, _] = self.ratio(x);
        let is_far = ratio.above(SQRT_2 - 1.0);
        let t = ratio.but(is_far, (ratio - 1.0) / (ratio + 1.0));
        let angle = t * (t * t).series([9, 21], |n| (-1f64).powi(n as i32) / f64::from(2 * n + 1));
        let angle = angle.but(is_far, angle + FRAC_PI_4);
        let is_steep = self.unary(Unary::Abs).above(x.unary(Unary::Abs));
        let angle = angle.but(is_steep, FRAC_PI_2.beside(x) - angle);
        angle.but(x.bits().below(0), PI.beside(x) - angle).copysign(self)
    }

    pub fn atan(self) -> Term<'a> {
        self.atan2(1.0.beside(self))
    }

    /// √(1 − x²).
    fn other_side(self) -> Term<'a> {
        ((1.0.beside(self) - self) * (self + 1.0)).unary(Unary::Sqrt)
    }

    pub fn asin(self) -> Term<'a> {
        self.atan2(self.other_side())
    }

    pub fn acos(self) -> Term<'a> {
        self.other_side().atan2(self)
    }

    /// Near zero, ln(1 + x) = 2 atanh(x / (2 + x)).
    pub fn log1p(self) -> Term<'a> {
        let half = 1.0.beside(self) / (self + 2.0);
        let s = self * half;
        let near = self * (half * (s * s).series([8, 17], |n| 2.0 / f64::from(2 * n + 1)));
        (self + 1.0).unary(Unary::Log).but(self.above(-0.5) & self.below(1.0), near)
    }

    pub fn expm1(self) -> Term<'a> {
        let near = self * self.series([9, 15], |n| factorial(n + 1).recip());
        (self.unary(Unary::Exp) - 1.0).but(self.unary(Unary::Abs).below(0.5), near)
    }

    /// Half of e^|x|, which is finite a little further than that itself.
    fn half_exp(self) -> Term<'a> {
        let root = (self.unary(Unary::Abs) * 0.5).unary(Unary::Exp);
        root * 0.5 * root
    }

    pub fn sinh(self) -> Term<'a> {
        let near = self * (self * self).series([6, 10], |n| factorial(2 * n + 1).recip());
        let far = self.half_exp() - 0.25.beside(self) / self.half_exp();
        far.copysign(self).but(self.unary(Unary::Abs).below(1.0), near)
    }

    pub fn cosh(self) -> Term<'a> {
        self.half_exp() + 0.25.beside(self) / self.half_exp()
    }

    /// This, or ln 2x where x is so large that x² ± 1 is x², or overflows.
    fn or_large(self, x: Term<'a>) -> Term<'a> {
        self.but(x.above(1e9), x.unary(Unary::Log) + LN_2)
    }

    pub fn asinh(self) -> Term<'a> {
        let a = self.unary(Unary::Abs);
        (a + a * a / ((a * a + 1.0).unary(Unary::Sqrt) + 1.0)).log1p().or_large(a).copysign(self)
    }

    pub fn acosh(self) -> Term<'a> {
        let t = self - 1.0;
        (t + (t * (self + 1.0)).unary(Unary::Sqrt)).log1p().or_large(self).but(self.below(1.0), f64::NAN)
    }

    pub fn atanh(self) -> Term<'a> {
        let a = self.unary(Unary::Abs);
        ((a * 2.0 / (1.0.beside(a) - a)).log1p() * 0.5).copysign(self)
    }

    /// The set bits of an unsigned integer.
    pub fn count_ones(self) -> Term<'a> {
        self.unary(Unary::Popcount)
    }

    /// The zeros above an unsigned integer's highest set bit.
    pub fn leading_zeros(self) -> Term<'a> {
        let steps = 0..self.dtype().bits().ilog2();
        steps.fold(self, |x, step| x | x.binary(Binary::Shr, 1i64 << step)).unary(Unary::Not).count_ones()
    }
}

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}
