//! Scalars, and their operators.

use std::ops;

use wavetile_ir::builder::{self as inner, Builder as Inner};
use wavetile_ir::{Binary, Unary};

use super::Builder;
use crate::DType;

/// A scalar of a function. Its operators promote as a script's do, and `%` is Python's.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) inner: inner::Value,
}

/// What an [instruction](Builder::call) gives.
pub struct Results<'b> {
    pub(super) builder: &'b Builder,
    pub(super) values: Vec<inner::Value>,
}

impl<'b> Results<'b> {
    /// One of its numbers, counted from 0.
    #[track_caller]
    pub fn get(&self, index: usize) -> Value<'b> {
        let missing =
            format!("this instruction gives {} numbers, and has no number {index}", self.values.len());
        self.builder.value(|inner| self.values.get(index).copied().ok_or_else(|| inner.error(missing)))
    }
}

/// A [`Value`], a number or a `bool`.
pub trait Operand: sealed::Sealed {}

pub(super) mod sealed {
    pub struct Parts<'b>(pub(crate) Option<&'b super::Builder>, pub(crate) super::inner::Value);

    pub trait Sealed {
        fn parts(&self) -> Parts<'_>;
    }
}

impl Operand for Value<'_> {}

impl sealed::Sealed for Value<'_> {
    fn parts(&self) -> sealed::Parts<'_> {
        sealed::Parts(Some(self.builder), self.inner)
    }
}

macro_rules! literals {
    ($($type:ty)*) => {$(
        impl Operand for $type {}

        impl sealed::Sealed for $type {
            fn parts(&self) -> sealed::Parts<'_> {
                sealed::Parts(None, (*self).into())
            }
        }
    )*};
}

literals!(bool i32 u32 i64 u64 f32 f64);

macro_rules! operators {
    ($($trait:ident $method:ident $work:expr,)*) => {$(
        impl<'b, T: Operand> ops::$trait<T> for Value<'b> {
            type Output = Value<'b>;

            #[track_caller]
            fn $method(self, other: T) -> Value<'b> {
                self.with(other, $work)
            }
        }
    )*};
}

fn binary(op: Binary) -> impl FnOnce(&mut Inner, inner::Value, inner::Value) -> inner::Result<inner::Value> {
    move |inner, a, b| inner.binary(op, a, b)
}

operators! {
    Add add binary(Binary::Add),
    Sub sub binary(Binary::Sub),
    Mul mul binary(Binary::Mul),
    Div div Inner::divide,
    Rem rem binary(Binary::Mod),
    BitAnd bitand binary(Binary::And),
    BitOr bitor binary(Binary::Or),
    BitXor bitxor binary(Binary::Xor),
    Shl shl binary(Binary::Shl),
    Shr shr binary(Binary::Shr),
}

macro_rules! functions {
    (one: $($one:ident $unary:ident $one_doc:literal,)* ; two: $($two:ident $work:expr, $two_doc:literal,)*) => {
        $(#[doc = $one_doc] #[track_caller] pub fn $one(self) -> Value<'b> { self.unary(Unary::$unary) })*
        $(#[doc = $two_doc] #[track_caller] pub fn $two(self, other: impl Operand) -> Value<'b> { self.with(other, $work) })*
    };
}

impl<'b> Value<'b> {
    #[track_caller]
    fn with(
        self,
        other: impl Operand,
        work: impl FnOnce(&mut Inner, inner::Value, inner::Value) -> inner::Result<inner::Value>,
    ) -> Value<'b> {
        let other = self.builder.operand(other);
        self.builder.value(|inner| work(inner, self.inner, other))
    }

    #[track_caller]
    fn unary(self, op: Unary) -> Value<'b> {
        self.builder.value(|inner| inner.unary(op, self.inner))
    }

    functions! {
        one:
        abs Abs "The magnitude.",
        sqrt Sqrt "√x.",
        rsqrt Rsqrt "1/√x.",
        exp Exp "eˣ.",
        log Log "ln x.",
        tanh Tanh "The hyperbolic tangent.",
        erf Erf "The error function.",
        ;
        two:
        floor_div Inner::floordiv, "The quotient, rounded down.",
        ceil_div Inner::ceildiv, "The quotient, rounded up.",
        min binary(Binary::Min), "The smaller; a NaN is ignored.",
        max binary(Binary::Max), "The larger; a NaN is ignored.",
        equals binary(Binary::Eq), "Whether the two are equal.",
        less_than binary(Binary::Lt), "Whether this is the smaller.",
        at_most binary(Binary::Le), "Whether this is the smaller, or they are equal.",
    }

    /// The same number in another type.
    #[track_caller]
    pub fn cast(self, dtype: DType) -> Value<'b> {
        self.builder.value(|inner| inner.cast(self.inner, dtype))
    }

    /// `a` where this is true, and `b` elsewhere.
    #[track_caller]
    pub fn select(self, a: impl Operand, b: impl Operand) -> Value<'b> {
        let (a, b) = (self.builder.operand(a), self.builder.operand(b));
        self.builder.value(|inner| inner.select(self.inner, a, b))
    }
}

impl<'b> ops::Neg for Value<'b> {
    type Output = Value<'b>;

    #[track_caller]
    fn neg(self) -> Value<'b> {
        self.unary(Unary::Neg)
    }
}

impl<'b> ops::Not for Value<'b> {
    type Output = Value<'b>;

    #[track_caller]
    fn not(self) -> Value<'b> {
        self.unary(Unary::Not)
    }
}
