//! The operators and functions of numbers, which tiles have too, element by element.

use std::ops;

use wavetile_ir::builder::Formula::{self, *};
use wavetile_ir::builder::{self as inner, Function::*, Pair::*};
use wavetile_ir::{Binary::*, Unary::*};

use super::{Array, Builder, Operand, Term, Value};
use crate::DType;

impl Builder {
    #[track_caller]
    pub(super) fn of_numbers(&self, formula: Formula, operands: &[inner::Operand]) -> Value<'_> {
        self.value(|inner| {
            let result = inner.compute(formula, operands).and_then(|result| inner.number(&result))?;
            // As in Rust, a narrow integer has no upper bits for a wider type to see.
            inner.settled(result, "")
        })
    }

    #[track_caller]
    pub(super) fn of_tiles(&self, formula: Formula, operands: &[inner::Operand]) -> Array<'_> {
        self.array(|inner| inner.compute(formula, operands))
    }
}

macro_rules! operator {
    ([$($generics:tt)*] $trait:ident $method:ident $formula:expr, $left:ty, $right:ty => $output:ident by $compute:ident, |$a:ident, $b:ident| $owner:expr) => {
        impl<'b, $($generics)*> ops::$trait<$right> for $left {
            type Output = $output<'b>;

            #[track_caller]
            fn $method(self, other: $right) -> $output<'b> {
                #[allow(unused_variables)]
                let ($a, $b) = (&self, &other);
                let f = $owner.builder;
                f.$compute($formula, &[f.term(self), f.term(other)])
            }
        }
    };
}

macro_rules! operators {
    ($($trait:ident $method:ident $update_trait:ident $update:ident $formula:expr, [$($number:ty)*];)*) => {$(
        operator!([T: Operand] $trait $method $formula, Value<'b>, T => Value by of_numbers, |a, b| a);
        operator!([] $trait $method $formula, Value<'b>, Array<'b> => Array by of_tiles, |a, b| a);
        operator!([T: Term] $trait $method $formula, Array<'b>, T => Array by of_tiles, |a, b| a);
        operator!([T: Term] $trait $method $formula, &Array<'b>, T => Array by of_tiles, |a, b| a);
        $(
            operator!([] $trait $method $formula, $number, Value<'b> => Value by of_numbers, |a, b| b);
            operator!([] $trait $method $formula, $number, Array<'b> => Array by of_tiles, |a, b| b);
        )*

        impl<T: Operand> ops::$update_trait<T> for Value<'_> {
            #[track_caller]
            fn $update(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        impl<T: Term> ops::$update_trait<T> for Array<'_> {
            #[track_caller]
            fn $update(&mut self, other: T) {
                self.update($formula, other);
            }
        }
    )*};
}

operators! {
    Add add AddAssign add_assign Binary(Add), [i32 u32 i64 u64 usize f32 f64];
    Sub sub SubAssign sub_assign Binary(Sub), [i32 u32 i64 u64 usize f32 f64];
    Mul mul MulAssign mul_assign Binary(Mul), [i32 u32 i64 u64 usize f32 f64];
    Div div DivAssign div_assign Divide, [i32 u32 i64 u64 usize f32 f64];
    Rem rem RemAssign rem_assign Binary(Mod), [i32 u32 i64 u64 usize f32 f64];
    BitAnd bitand BitAndAssign bitand_assign Binary(And), [i32 u32 i64 u64 usize bool];
    BitOr bitor BitOrAssign bitor_assign Binary(Or), [i32 u32 i64 u64 usize bool];
    BitXor bitxor BitXorAssign bitxor_assign Binary(Xor), [i32 u32 i64 u64 usize bool];
    Shl shl ShlAssign shl_assign Binary(Shl), [i32 u32 i64 u64 usize];
    Shr shr ShrAssign shr_assign Binary(Shr), [i32 u32 i64 u64 usize];
}

impl Array<'_> {
    /// `self op= other`. The result of an expression is a value, which this replaces. Any other array is written.
    #[track_caller]
    pub(super) fn update(&mut self, formula: Formula, other: impl Term) {
        let f = self.builder;
        let operands = [f.term(*self), f.term(other)];
        match operands[0] {
            inner::Operand::Tile(tile) if f.state.borrow().inner.is_new(tile) => {
                *self = f.of_tiles(formula, &operands)
            }
            _ => _ = f.make(|inner| inner.update(&operands[0], formula, &operands[1])),
        }
    }
}

/// Each row has a function's other operands, its formula, whether that takes the operands in reverse, and its meaning.
macro_rules! functions {
    ($($rows:tt)*) => {
        methods!(Value, Operand, of_numbers; $($rows)*);
        methods!(Array, Term, of_tiles; $($rows)*);
    };
}

macro_rules! methods {
    ($type:ident, $bound:ident, $compute:ident; $($name:ident($($other:ident),*) $formula:expr, $reverses:literal, $doc:literal;)*) => {
        impl<'b> $type<'b> {
            $(
                #[doc = $doc]
                #[track_caller]
                pub fn $name(self, $($other: impl $bound),*) -> $type<'b> {
                    let mut operands = [self.builder.term(self), $(self.builder.term($other)),*];
                    operands.rotate_left(usize::from($reverses));
                    self.builder.$compute($formula, &operands)
                }
            )*

            /// The sum, in the type of `self`.
            #[track_caller]
            pub fn wrapping_add(self, other: impl $bound) -> $type<'b> {
                (self + other).cast(self.dtype())
            }

            /// The difference, in the type of `self`.
            #[track_caller]
            pub fn wrapping_sub(self, other: impl $bound) -> $type<'b> {
                (self - other).cast(self.dtype())
            }

            /// The product, in the type of `self`.
            #[track_caller]
            pub fn wrapping_mul(self, other: impl $bound) -> $type<'b> {
                (self * other).cast(self.dtype())
            }

            /// The nearest number between two others.
            #[track_caller]
            pub fn clamp(self, least: impl $bound, most: impl $bound) -> $type<'b> {
                self.max(least).min(most)
            }

            /// The least multiple of `other` that is no smaller.
            #[track_caller]
            pub fn next_multiple_of(self, other: impl $bound + Copy) -> $type<'b> {
                self.ceil_div(other) * other
            }

            /// The same bits in another type of equal size.
            #[track_caller]
            pub fn reinterpret(self, dtype: DType) -> $type<'b> {
                self.builder.$compute(Reinterpret(dtype), &[self.builder.term(self)])
            }
        }

        impl<'b> ops::Neg for $type<'b> {
            type Output = $type<'b>;

            #[track_caller]
            fn neg(self) -> $type<'b> {
                self.builder.$compute(Unary(Neg), &[self.builder.term(self)])
            }
        }

        impl<'b> ops::Not for $type<'b> {
            type Output = $type<'b>;

            #[track_caller]
            fn not(self) -> $type<'b> {
                self.builder.$compute(Unary(Not), &[self.builder.term(self)])
            }
        }
    };
}

functions! {
    abs() Unary(Abs), false, "The magnitude.";
    sqrt() Unary(Sqrt), false, "√x.";
    rsqrt() Unary(Rsqrt), false, "1/√x.";
    recip() Unary(Reciprocal), false, "1/x.";
    exp() Unary(Exp), false, "eˣ.";
    exp2() Unary(Exp2), false, "2ˣ.";
    exp10() Function(Exp10), false, "10ˣ.";
    log() Unary(Log), false, "ln x.";
    ln() Unary(Log), false, "ln x.";
    log2() Unary(Log2), false, "log₂ x.";
    log10() Function(Log10), false, "log₁₀ x.";
    ln_1p() Function(Log1p), false, "ln(1 + x), accurate near zero.";
    sin() Unary(Sin), false, "The sine.";
    cos() Unary(Cos), false, "The cosine.";
    tan() Function(Tan), false, "The tangent.";
    tanh() Unary(Tanh), false, "The hyperbolic tangent.";
    sigmoid() Unary(Sigmoid), false, "1 / (1 + e⁻ˣ).";
    erf() Unary(Erf), false, "The error function.";
    floor() Unary(Floor), false, "The whole number below.";
    ceil() Unary(Ceil), false, "The whole number above.";
    trunc() Unary(Trunc), false, "The whole number towards zero.";
    round_ties_even() Unary(Round), false, "The nearest whole number, or of two the even one.";
    exp_m1() Function(Expm1), false, "eˣ − 1, accurate near zero.";
    asin() Function(Asin), false, "The inverse sine.";
    acos() Function(Acos), false, "The inverse cosine.";
    atan() Function(Atan), false, "The inverse tangent.";
    sinh() Function(Sinh), false, "The hyperbolic sine.";
    cosh() Function(Cosh), false, "The hyperbolic cosine.";
    asinh() Function(Asinh), false, "The inverse hyperbolic sine.";
    acosh() Function(Acosh), false, "The inverse hyperbolic cosine.";
    atanh() Function(Atanh), false, "The inverse hyperbolic tangent.";
    count_ones() Function(CountOnes), false, "How many bits of an integer are set.";
    leading_zeros() Function(LeadingZeros), false, "The zeros above an integer's highest set bit.";
    atan2(other) Pair(Atan2), false, "The angle of the point (`other`, `self`).";
    mul_add(factor, addend) Formula::MultiplyAdd, false, "`self * factor + addend`, rounded once to `float32` or `float64`.";
    hypot(other) Pair(Hypot), false, "The length of a vector of two.";
    copysign(other) Pair(CopySign), false, "The magnitude of the first, with the sign of the second.";
    next_after(other) Pair(NextAfter), false, "The float beside the first, towards the second.";
    ldexp(other) Pair(Ldexp), false, "The first times 2 to the power of the second, an integer.";
    round() Function(RoundAway), false, "The nearest whole number, or of two the one further from zero.";
    is_nan() Function(IsNan), false, "Whether it is a NaN.";
    is_infinite() Function(IsInf), false, "Whether it is an infinity.";
    is_finite() Function(IsFinite), false, "Whether it is neither a NaN nor an infinity.";
    pow(exponent) Power, false, "The power.";
    powf(exponent) Power, false, "The same, by the name that Rust's floats have for it.";
    powi(exponent) Power, false, "The same again.";
    floor_div(other) FloorDivide, false, "The quotient, rounded down.";
    ceil_div(other) CeilDivide, false, "The quotient, rounded up.";
    div_ceil(other) CeilDivide, false, "The same, by the name that Rust's integers have for it.";
    quotient(other) Quotient, false, "Rust's `/`, which rounds integers towards zero.";
    remainder(other) Remainder, false, "Rust's `%`, which has the sign of `self`.";
    min(other) Binary(Min), false, "The smaller; a NaN is ignored.";
    max(other) Binary(Max), false, "The larger; a NaN is ignored.";
    equals(other) Binary(Eq), false, "`self == other`.";
    differs(other) Binary(Ne), false, "`self != other`.";
    less_than(other) Binary(Lt), false, "`self < other`.";
    at_most(other) Binary(Le), false, "`self <= other`.";
    greater_than(other) Binary(Lt), true, "`self > other`.";
    at_least(other) Binary(Le), true, "`self >= other`.";
    select(a, b) Select, false, "`a` where this is true, and `b` elsewhere.";
}

impl<'b> Value<'b> {
    /// The same number in another type.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Value<'b> {
        self.builder.of_numbers(Cast(dtype), &[self.builder.term(self)])
    }
}
