//! Scalars, and the Rust numbers that stand for them.

use wavetile_ir::bind::Number;
use wavetile_ir::builder::{self as inner, Builder as Inner};

use super::Builder;
use crate::DType;

/// A scalar of a function.
///
/// Its operators promote as a script's do: `/` gives a float, and `%` is Python's. Under [`#[kernel]`](macro@crate::kernel)
/// those two are Rust's, as [`quotient`](Self::quotient) and [`remainder`](Self::remainder) are here.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) inner: inner::Value,
    /// The block that it was made in.
    scope: inner::Scope,
}

/// A [`Value`], a number or a `bool`.
///
/// An `i64` or a `u64` keeps its type, so arithmetic with one has 64 bits. Any other number is as a script's literal is.
pub trait Operand: sealed::Operand {}

pub(super) mod sealed {
    use super::{Builder, inner};

    pub trait Operand {
        /// As a size or an index, where an integer needs no type.
        #[track_caller]
        fn size(&self, f: &Builder) -> inner::Value;

        #[track_caller]
        fn number(&self, f: &Builder) -> inner::Value {
            self.size(f)
        }
    }
}

impl Operand for Value<'_> {}

impl sealed::Operand for Value<'_> {
    fn size(&self, f: &Builder) -> inner::Value {
        f.admit(self.builder);
        if !f.state.borrow().inner.is_open(self.scope) {
            f.make::<()>(|inner| {
                let error = inner.error("this uses a value after the end of the block that made it");
                Err(error.help("to carry a value out of a loop or a condition, keep it in `T.alloc_var`"))
            });
        }
        self.inner
    }
}

impl<T: Operand> Operand for &T {}

impl<T: Operand> sealed::Operand for &T {
    fn size(&self, f: &Builder) -> inner::Value {
        T::size(self, f)
    }

    fn number(&self, f: &Builder) -> inner::Value {
        T::number(self, f)
    }
}

macro_rules! literals {
    ($($type:ty as $wide:ty $(: $dtype:ident)?,)*) => {$(
        impl Operand for $type {}

        impl sealed::Operand for $type {
            fn size(&self, _: &Builder) -> inner::Value {
                (*self as $wide).into()
            }

            $(fn number(&self, f: &Builder) -> inner::Value {
                f.value(|inner| inner.cast((*self).into(), DType::$dtype)).inner
            })?
        }
    )*};
}

literals! {
    bool as bool,
    i8 as i32, u8 as i32, i16 as i32, u16 as i32, i32 as i32, u32 as u32, isize as i64, usize as u64,
    i64 as i64: I64, u64 as u64: U64,
    f32 as f32, f64 as f64,
}

impl Builder {
    pub(super) fn wrap(&self, inner: inner::Value) -> Value<'_> {
        Value { builder: self, inner, scope: self.state.borrow().inner.scope() }
    }

    #[track_caller]
    pub(super) fn value(&self, work: impl FnOnce(&mut Inner) -> inner::Result<inner::Value>) -> Value<'_> {
        self.wrap(self.make(work).unwrap_or(0.into()))
    }

    /// A number as a [`Value`].
    #[track_caller]
    pub fn constant(&self, number: impl Operand) -> Value<'_> {
        self.wrap(number.number(self))
    }

    /// The least and the greatest finite values of a type.
    #[track_caller]
    pub fn limits(&self, dtype: DType) -> [Value<'_>; 2] {
        let [least, most] = wavetile_ir::number::limits(dtype).map(inner::Value::from);
        [self.value(|inner| inner.cast(least, dtype)), self.value(|inner| inner.cast(most, dtype))]
    }

    /// The integer that an operand is, which must be known now.
    #[track_caller]
    pub(super) fn known<T: TryFrom<i128> + Default>(&self, value: inner::Value, what: &str) -> T {
        let known = self.make(|inner| match inner.constant(value) {
            Some(Number::Int(int)) => {
                T::try_from(int).map_err(|_| inner.error(format!("{what} cannot be {int}")))
            }
            _ => Err(inner.error(format!("{what} must be an integer that is known at compile time"))),
        });
        known.unwrap_or_default()
    }
}

impl Value<'_> {
    /// Its type.
    pub fn dtype(self) -> DType {
        self.builder.state.borrow().inner.dtype(self.inner)
    }

    /// The integer that it always is, if that is known at compile time. A `bool` is 0 or 1.
    pub fn known(self) -> Option<i64> {
        match self.builder.state.borrow_mut().inner.constant(self.inner)? {
            Number::Int(int) => int.try_into().ok(),
            Number::Bool(truth) => Some(truth.into()),
            Number::Float(_) => None,
        }
    }

    /// The same as a `usize`. It is an error if it is not known at compile time.
    #[track_caller]
    pub fn to_usize(self) -> usize {
        self.builder.known(self.inner, "this size")
    }
}
