//! What `#[kernel]` and `#[device]` expand to. It is no part of the API.
//!
//! The macros do not know types, so each operation is a method that exists twice: as an inherent one where an operand is
//! a [`Value`] or an [`Array`], and in a trait of [`methods`], with Rust's own meaning, for anything else. rustc
//! prefers the inherent one.

use std::ops::{self, Range};

use wavetile_ir::Binary::*;
use wavetile_ir::builder::Formula::{self, Binary, Quotient, Remainder};
use wavetile_runtime::internal::error;

use super::subscript::sealed::{Kind, Subscript as Sealed};
use super::variable::Held;
use super::{Array, Builder, Merge, Operand, Returned, Subscript, Term, Value, Variable};
pub use crate::launcher::Launcher;
use crate::{DType, Element, Error, ErrorKind, Outputs, Result, Tensor};

/// Rust's own numbers.
pub trait Number: Operand + Copy {
    /// Its type in a kernel, unless it is a size.
    const DTYPE: Option<DType>;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Number for $type {
            const DTYPE: Option<DType> = Some(<$type as Element>::DTYPE);
        }
    )*};
}

numbers!(bool i8 u8 i16 u16 i32 u32 i64 u64 f32 f64);

impl Number for usize {
    const DTYPE: Option<DType> = None;
}

impl Number for isize {
    const DTYPE: Option<DType> = None;
}

/// Declares a parameter that is a number.
#[track_caller]
pub fn scalar<'b, T: Number>(f: &'b Builder, name: &str) -> Value<'b> {
    f.scalar(name, T::DTYPE.unwrap_or(DType::I64))
}

/// Declares the parameter that takes the checkpoint. Its name then stands for the builder, which has the weights.
#[track_caller]
pub fn weights(f: &Builder) -> &Builder {
    f.with_checkpoint(|_, _| Ok(()));
    f
}

/// A loop over anything but a range, which is written out.
pub fn each<T>(
    f: &Builder,
    items: impl IntoIterator<Item = T>,
    body: impl Fn(T) -> Result<()>,
) -> Result<()> {
    f.each(items, body)
}

/// `break` or `continue`. The error takes the closures around it back to the loop.
#[track_caller]
pub fn jump(f: &Builder, leaves: bool) -> Error {
    if leaves {
        f.break_loop()
    } else {
        f.continue_loop()
    }
    super::loops::jumped()
}

/// The arrays that a function returns.
pub trait Results<'b> {
    #[track_caller]
    fn declare(self, f: &Builder);
    #[track_caller]
    fn of(returned: &Returned<'b>) -> Self;
}

/// The tensors that a launch returns.
pub trait Launched: Sized {
    fn from_outputs(outputs: Outputs) -> Result<Self>;
}

impl<'b> Results<'b> for Array<'b> {
    fn declare(self, f: &Builder) {
        f.returns(self);
    }

    fn of(returned: &Returned<'b>) -> Array<'b> {
        returned.array()
    }
}

impl Launched for Tensor {
    #[inline]
    fn from_outputs(outputs: Outputs) -> Result<Tensor> {
        outputs.single()
    }
}

macro_rules! tuple {
    ($($name:ident $field:tt)*) => {
        #[allow(unused_variables, clippy::unused_unit)]
        impl<'b> Results<'b> for ($(tuple!(@as $name Array<'b>),)*) {
            fn declare(self, f: &Builder) {
                $(f.returns(self.$field);)*
            }

            fn of(returned: &Returned<'b>) -> Self {
                ($(returned.get($field).array(),)*)
            }
        }

        impl Launched for ($(tuple!(@as $name Tensor),)*) {
            #[inline]
            fn from_outputs(outputs: Outputs) -> Result<Self> {
                #[allow(non_snake_case)]
                match &outputs[..] {
                    [$($name),*] => Ok(($($name.clone(),)*)),
                    all => Err(error(ErrorKind::Argument, format!("the function returns {} tensors, and its signature others", all.len()))),
                }
            }
        }
    };
    (@as $name:ident $type:ty) => { $type };
}

super::list::for_tuples!(tuple);

/// The operand of a cast, or what a `let` binds.
pub struct Bind<T>(pub T);

impl<'b> Bind<Value<'b>> {
    #[track_caller]
    pub fn wavetile_variable(self, f: &'b Builder, name: &str, _: bool) -> Variable<'b, Value<'b>> {
        f.named_variable(name, self.0)
    }

    #[track_caller]
    pub fn wavetile_cast<T: Element>(self) -> Value<'b> {
        self.0.cast(T::DTYPE)
    }

    /// Any integer is an index already.
    #[track_caller]
    pub fn wavetile_index<T>(self) -> Value<'b> {
        if self.0.dtype().is_int() { self.0 } else { self.0.cast(DType::I64) }
    }
}

impl<'b> Bind<Array<'b>> {
    #[track_caller]
    pub fn wavetile_variable(self, f: &'b Builder, name: &str, _: bool) -> Variable<'b, Array<'b>> {
        f.named_variable(name, self.0)
    }

    #[track_caller]
    pub fn wavetile_cast<T: Element>(self) -> Array<'b> {
        self.0.cast(T::DTYPE)
    }
}

impl<T: Number> Bind<T> {
    #[track_caller]
    pub fn wavetile_variable<'b>(
        self,
        f: &'b Builder,
        name: &str,
        is_typed: bool,
    ) -> Variable<'b, Value<'b>> {
        let first = f.constant(self.0);
        f.named_variable(
            name,
            match T::DTYPE {
                Some(dtype) if is_typed => first.cast(dtype),
                _ => first,
            },
        )
    }
}

impl Bind<&Array<'_>> {
    #[track_caller]
    pub fn wavetile_name(self, name: &str) {
        self.0.named(name);
    }
}

impl Bind<&Value<'_>> {
    pub fn wavetile_name(self, name: &str) {
        self.0.builder.state.borrow_mut().inner.name_value(self.0.inner, name);
    }
}

impl<'b, T: Held<'b>> Variable<'b, T> {
    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_set<U: Term + Merge<'b, Merged = T>>(&self, value: U) {
        self.set(value);
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_update<U>(&self, operand: U, update: impl FnOnce(&mut T, U))
    where
        T: Merge<'b, Merged = T>,
    {
        let mut value = self.get();
        update(&mut value, operand);
        self.set(value);
    }
}

impl<'b> Array<'b> {
    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_store(&self, index: impl Subscript, value: impl Term) {
        self.store(index, value);
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_update_at<S: Subscript, U>(
        &self,
        index: S,
        operand: U,
        update: impl FnOnce(&mut <<S as Sealed>::Kind as Kind>::Output<'b>, U),
    ) {
        let part = self.at(index);
        let mut value = S::Kind::output(part);
        update(&mut value, operand);
        part.assign(value);
    }
}

/// The operands of a binary operator.
pub struct Pair<A, B>(pub A, pub B);

/// Operators, for each pair in which something is built. A row has a formula, and whether it takes the two in reverse.
macro_rules! operators {
    ([$($by:tt)?] $($rows:tt)*) => {
        operators!(@for [T: Operand] $($by)? Value<'b>, $($by)? T => Value by of_numbers in 0; $($rows)*);
        operators!(@for [T: Number] $($by)? T, $($by)? Value<'b> => Value by of_numbers in 1; $($rows)*);
        operators!(@for [T: Term + Copy] $($by)? Array<'b>, $($by)? T => Array by of_tiles in 0; $($rows)*);
        operators!(@for [T: Operand] $($by)? T, $($by)? Array<'b> => Array by of_tiles in 1; $($rows)*);
    };
    (@for [$($generics:tt)*] $left:ty, $right:ty => $output:ident by $compute:ident in $owner:tt; $($name:ident $formula:expr, $reverses:literal;)*) => {
        impl<'b, $($generics)*> Pair<$left, $right> {$(
            #[track_caller]
            pub fn $name(self) -> $output<'b> {
                let f = self.$owner.builder;
                let mut operands = [self.0.term(f), self.1.term(f)];
                operands.rotate_left(usize::from($reverses));
                f.$compute($formula, &operands)
            }
        )*}
    };
}

use super::array::sealed::Term as _;

operators! {
    [&]
    wavetile_eq Binary(Eq), false;
    wavetile_ne Binary(Ne), false;
    wavetile_lt Binary(Lt), false;
    wavetile_le Binary(Le), false;
    wavetile_gt Binary(Lt), true;
    wavetile_ge Binary(Le), true;
}

operators! {
    []
    wavetile_add Binary(Add), false;
    wavetile_sub Binary(Sub), false;
    wavetile_mul Binary(Mul), false;
    wavetile_div Quotient, false;
    wavetile_rem Remainder, false;
}

impl<'b, T: Operand> Pair<Value<'b>, T> {
    #[track_caller]
    pub fn wavetile_range(self) -> Range<Value<'b>> {
        self.0..self.0.builder.wrap(self.1.size(self.0.builder))
    }
}

impl<'b, T: Number> Pair<T, Value<'b>> {
    #[track_caller]
    pub fn wavetile_range(self) -> Range<Value<'b>> {
        self.1.builder.wrap(self.0.size(self.1.builder))..self.1
    }
}

macro_rules! updates {
    ($($name:ident $formula:ident;)*) => {
        impl<T: Operand> Pair<&mut Value<'_>, T> {$(
            #[track_caller]
            pub fn $name(self) {
                let f = self.0.builder;
                *self.0 = f.of_numbers(Formula::$formula, &[f.term(*self.0), f.term(self.1)]);
            }
        )*}

        impl<T: Term> Pair<&mut Array<'_>, T> {$(
            #[track_caller]
            pub fn $name(self) {
                self.0.update(Formula::$formula, self.1);
            }
        )*}
    };
}

updates! {
    wavetile_div_assign Quotient;
    wavetile_rem_assign Remainder;
}

impl<'b> Value<'b> {
    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_either<A: Merge<'b>, B: Merge<'b, Merged = A::Merged>>(
        self,
        f: &'b Builder,
        first: impl Fn() -> A,
        second: impl Fn() -> B,
    ) -> A::Merged {
        f.either(self, first, second)
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_branch<A: Merge<'b>, B: Merge<'b, Merged = A::Merged>>(
        self,
        f: &'b Builder,
        first: impl Fn() -> Result<A>,
        second: impl Fn() -> Result<B>,
    ) -> Result<A::Merged> {
        f.branch(self, first, second)
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_branch_alike<A: Merge<'b>>(
        self,
        f: &'b Builder,
        first: impl Fn() -> Result<A>,
        second: impl Fn() -> Result<A>,
    ) -> Result<A::Merged> {
        f.branch(self, first, second)
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn wavetile_logic<T: Operand>(
        self,
        _: &'b Builder,
        is_and: bool,
        other: impl Fn() -> T,
    ) -> Value<'b> {
        if is_and { self.and(other) } else { self.or(other) }
    }
}

/// The operations on what is not built, with the meaning that Rust gives them.
pub mod methods {
    use super::*;

    pub trait Bound<T>: Sized {
        fn bound(self) -> T;

        fn wavetile_name(self, _: &str) {}

        /// A box, since `*name` can then be moved from and assigned to, as the name could.
        fn wavetile_variable(self, _: &Builder, _: &str, _: bool) -> Box<T> {
            Box::new(self.bound())
        }

        fn wavetile_cast<U: Copy + 'static>(self) -> U
        where
            T: num_traits::AsPrimitive<U>,
        {
            self.bound().as_()
        }

        fn wavetile_index<U: Copy + 'static>(self) -> U
        where
            T: num_traits::AsPrimitive<U>,
        {
            self.bound().as_()
        }
    }

    impl<T> Bound<T> for Bind<T> {
        fn bound(self) -> T {
            self.0
        }
    }

    pub trait Boxed<T> {
        fn wavetile_set(&mut self, value: T);
        fn wavetile_update<U>(&mut self, operand: U, update: impl FnOnce(&mut T, U));
    }

    impl<T> Boxed<T> for Box<T> {
        fn wavetile_set(&mut self, value: T) {
            **self = value;
        }

        fn wavetile_update<U>(&mut self, operand: U, update: impl FnOnce(&mut T, U)) {
            update(self, operand);
        }
    }

    pub trait Indexed<I>: ops::IndexMut<I, Output: Sized> {
        fn wavetile_store(&mut self, index: I, value: Self::Output) {
            self[index] = value;
        }

        fn wavetile_update_at<U>(&mut self, index: I, operand: U, update: impl FnOnce(&mut Self::Output, U)) {
            update(&mut self[index], operand);
        }
    }

    impl<I, C: ops::IndexMut<I, Output: Sized> + ?Sized> Indexed<I> for C {}

    macro_rules! operators {
        ($($name:ident $op:tt $trait:path => $output:ty;)*) => {
            pub trait Paired<A, B>: Sized {
                fn pair(self) -> (A, B);

                $(fn $name(self) -> $output where A: $trait {
                    let (a, b) = self.pair();
                    a $op b
                })*
            }
        };
    }

    operators! {
        wavetile_eq == PartialEq<B> => bool;
        wavetile_ne != PartialEq<B> => bool;
        wavetile_lt < PartialOrd<B> => bool;
        wavetile_le <= PartialOrd<B> => bool;
        wavetile_gt > PartialOrd<B> => bool;
        wavetile_ge >= PartialOrd<B> => bool;
        wavetile_add + ops::Add<B> => A::Output;
        wavetile_sub - ops::Sub<B> => A::Output;
        wavetile_mul * ops::Mul<B> => A::Output;
        wavetile_div / ops::Div<B> => A::Output;
        wavetile_rem % ops::Rem<B> => A::Output;
    }

    impl<A, B> Paired<A, B> for Pair<A, B> {
        fn pair(self) -> (A, B) {
            (self.0, self.1)
        }
    }

    pub trait Ranged<T> {
        fn wavetile_range(self) -> Range<T>;
    }

    impl<T> Ranged<T> for Pair<T, T> {
        fn wavetile_range(self) -> Range<T> {
            self.0..self.1
        }
    }

    pub trait Divided {
        fn wavetile_div_assign(self);
        fn wavetile_rem_assign(self);
    }

    impl<A: ops::DivAssign<B> + ops::RemAssign<B>, B> Divided for Pair<&mut A, B> {
        fn wavetile_div_assign(self) {
            *self.0 /= self.1;
        }

        fn wavetile_rem_assign(self) {
            *self.0 %= self.1;
        }
    }

    /// What may stand after `flag &&`.
    pub trait Truth<'b> {
        fn of(f: &'b Builder, truth: bool) -> Self;
    }

    impl Truth<'_> for bool {
        fn of(_: &Builder, truth: bool) -> bool {
            truth
        }
    }

    impl<'b> Truth<'b> for Value<'b> {
        fn of(f: &'b Builder, truth: bool) -> Value<'b> {
            f.constant(truth)
        }
    }

    pub trait Known: Into<bool> {
        fn wavetile_either<A>(self, _: &Builder, first: impl Fn() -> A, second: impl Fn() -> A) -> A {
            if self.into() { first() } else { second() }
        }

        fn wavetile_branch<A>(
            self,
            f: &Builder,
            first: impl Fn() -> Result<A>,
            second: impl Fn() -> Result<A>,
        ) -> Result<A> {
            self.wavetile_either(f, first, second)
        }

        fn wavetile_branch_alike<A>(
            self,
            f: &Builder,
            first: impl Fn() -> Result<A>,
            second: impl Fn() -> Result<A>,
        ) -> Result<A> {
            self.wavetile_either(f, first, second)
        }

        fn wavetile_logic<'b, T: Truth<'b>>(
            self,
            f: &'b Builder,
            is_and: bool,
            other: impl FnOnce() -> T,
        ) -> T {
            if self.into() == is_and { other() } else { T::of(f, !is_and) }
        }
    }

    impl Known for bool {}
}
