//! The arguments of a call, as the caller writes them.

use std::path::Path;

use smallvec::SmallVec;
use wavetile_ir::bind::Number;

use crate::lender::Lender;
use crate::{Params, Tensor};

/// Makes the [`Args`] of a call: values in order, then any by name.
///
/// ```
/// # use wavetile_runtime::{Function, Params, Result, Tensor, args};
/// # fn run(layer: &Function, x: &Tensor, weights: &Params, y: &Tensor) -> Result<()> {
/// let fresh = layer.call(args![x, weights, eps = 1e-5])?.single()?;
/// layer.call(args![&fresh, weights, 1e-5].output(y))?;
/// # Ok(())
/// # }
/// ```
#[macro_export]
macro_rules! args {
    (@after [$($done:tt)*]) => { $crate::Args::of([$($done)*]) };
    (@after [$($done:tt)*] $name:ident = $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(@after [$($done)* (Some(stringify!($name)), $crate::Arg::from($value)),] $($($rest)*)?)
    };
    (@after [$($done:tt)*] $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(@after [$($done)* (None, $crate::Arg::from($value)),] $($($rest)*)?)
    };
    ($($all:tt)*) => { $crate::args!(@after [] $($all)*) };
}

/// The arguments of one call. [`args!`](crate::args) is the short way to make them.
#[derive(Clone, Debug, Default)]
pub struct Args<'a> {
    /// They come before `values`.
    pub(super) listed: &'a [Arg<'a>],
    pub(super) values: SmallVec<[(Role<'a>, Value<'a>); 8]>,
    pub(super) store: Option<&'a Path>,
    pub(super) lender: Option<&'a dyn Lender>,
}

/// One argument, made from a `&Tensor`, a `&Params`, a number or a `bool`.
///
/// A number is converted to its parameter's type: an integer must fit it, and a float is rounded.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(pub(super) Value<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Role<'a> {
    Positional,
    Named(&'a str),
    Output,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Tensor(&'a Tensor),
    Scalar(Scalar),
    Weights(&'a Params),
}

/// A [`Number`] without its `i128`, which would double the size of every argument.
#[derive(Clone, Copy, Debug)]
pub(super) enum Scalar {
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    /// An integer too large for any of our types. It is only ever rounded or refused, so a float will do.
    Vast(f64),
    Float(f64),
}

impl Scalar {
    pub fn number(self) -> Number {
        match self {
            Scalar::Bool(value) => Number::Bool(value),
            Scalar::Signed(value) => Number::Int(value.into()),
            Scalar::Unsigned(value) => Number::Int(value.into()),
            // An integer just below `i64::MIN` rounds to it as a float, and must still be out of range.
            Scalar::Vast(value) => {
                Number::Int((value as i128).saturating_sub((value == i64::MIN as f64).into()))
            }
            Scalar::Float(value) => Number::Float(value),
        }
    }
}

impl<'a> Args<'a> {
    /// No arguments yet.
    #[inline]
    pub fn new() -> Args<'a> {
        Args::default()
    }

    /// What [`args!`](crate::args) calls, since adding them one by one would move them all each time.
    #[doc(hidden)]
    #[inline]
    pub fn of<const N: usize>(list: [(Option<&'a str>, Arg<'a>); N]) -> Args<'a> {
        let mut args = Args::new();
        for (name, value) in list {
            args.values.push((name.map_or(Role::Positional, Role::Named), value.0));
        }
        args
    }

    /// These arguments, in order. However many they are, that allocates nothing. It is no part of the API.
    #[doc(hidden)]
    #[inline]
    pub fn listed(listed: &'a [Arg<'a>]) -> Args<'a> {
        Args { listed, ..Args::default() }
    }

    /// Adds the next argument in order.
    #[must_use]
    pub fn arg(self, value: impl Into<Arg<'a>>) -> Args<'a> {
        self.with(Role::Positional, value.into())
    }

    /// Adds the parameter of this name or, if there is none, the memory for the result of this name.
    #[must_use]
    pub fn named(self, name: &'a str, value: impl Into<Arg<'a>>) -> Args<'a> {
        self.with(Role::Named(name), value.into())
    }

    /// Adds the memory for the next result in order, which the call then does not allocate.
    #[must_use]
    #[inline]
    pub fn output(self, tensor: &'a Tensor) -> Args<'a> {
        self.with(Role::Output, tensor.into())
    }

    /// Names the safetensors file for the tensors that the function gives to `T.io.store`. The call returns once
    /// the file is whole, and one that fails leaves any earlier file as it was.
    #[must_use]
    pub fn store_in(self, path: &'a (impl AsRef<Path> + ?Sized)) -> Args<'a> {
        Args { store: Some(path.as_ref()), ..self }
    }

    /// Takes scratch memory from another framework, for the Python package. It is no part of the API.
    ///
    /// # Safety
    /// What is lent must be memory of the device for all work until it is given back, and for the results while they
    /// live. The function must store no tensors and have no graphs, either of which uses memory for longer.
    #[doc(hidden)]
    #[must_use]
    pub unsafe fn scratch_from(self, lender: &'a dyn Lender) -> Args<'a> {
        Args { lender: Some(lender), ..self }
    }

    #[inline]
    fn with(mut self, role: Role<'a>, value: Arg<'a>) -> Args<'a> {
        self.values.push((role, value.0));
        self
    }
}

impl<'a> From<&'a Tensor> for Arg<'a> {
    fn from(tensor: &'a Tensor) -> Arg<'a> {
        Arg(Value::Tensor(tensor))
    }
}

impl<'a> From<&'a Params> for Arg<'a> {
    fn from(params: &'a Params) -> Arg<'a> {
        Arg(Value::Weights(params))
    }
}

macro_rules! scalars {
    ($variant:ident as $wide:ty: $($type:ty),*) => {$(
        impl From<$type> for Arg<'_> {
            fn from(value: $type) -> Self {
                Arg(Value::Scalar(Scalar::$variant(value as $wide)))
            }
        }
    )*};
}

scalars!(Bool as bool: bool);
scalars!(Signed as i64: i8, i16, i32, i64, isize);
scalars!(Unsigned as u64: u8, u16, u32, u64, usize);
scalars!(Float as f64: f32, f64);

impl From<i128> for Arg<'_> {
    fn from(value: i128) -> Self {
        let exact = value.try_into().map(Scalar::Signed).or_else(|_| value.try_into().map(Scalar::Unsigned));
        Arg(Value::Scalar(exact.unwrap_or(Scalar::Vast(value as f64))))
    }
}
