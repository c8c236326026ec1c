//! The arguments of a call, as the caller writes them.

use std::path::Path;

use smallvec::SmallVec;
use wavetile_ir::bind::Number;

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
    (@onto $args:expr;) => { $args };
    (@onto $args:expr; $name:ident = $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(@onto $args.named(stringify!($name), $value); $($($rest)*)?)
    };
    (@onto $args:expr; $value:expr $(, $($rest:tt)*)?) => {
        $crate::args!(@onto $args.arg($value); $($($rest)*)?)
    };
    ($($all:tt)*) => { $crate::args!(@onto $crate::Args::new(); $($all)*) };
}

/// The arguments of one call. [`args!`](crate::args) is the short way to make them.
#[derive(Clone, Debug, Default)]
pub struct Args<'a> {
    pub(super) values: SmallVec<[(Role<'a>, Value<'a>); 8]>,
    pub(super) store: Option<&'a Path>,
}

/// One argument, made from a `&Tensor`, a `&Params`, a number or a `bool`.
///
/// A number is converted to its parameter's type: an integer must fit it, and a float is rounded.
#[derive(Clone, Copy, Debug)]
pub struct Arg<'a>(Value<'a>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Role<'a> {
    Positional,
    Named(&'a str),
    Output,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Tensor(&'a Tensor),
    Scalar(Number),
    Weights(&'a Params),
}

impl<'a> Args<'a> {
    /// No arguments yet.
    pub fn new() -> Args<'a> {
        Args::default()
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
    pub fn output(self, tensor: &'a Tensor) -> Args<'a> {
        self.with(Role::Output, tensor.into())
    }

    /// Names the safetensors file for the tensors that the function gives to `T.io.store`. The call returns once
    /// the file is whole, and one that fails leaves any earlier file as it was.
    #[must_use]
    pub fn store_in(self, path: &'a (impl AsRef<Path> + ?Sized)) -> Args<'a> {
        Args { store: Some(path.as_ref()), ..self }
    }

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
                Arg(Value::Scalar(Number::$variant(value as $wide)))
            }
        }
    )*};
}

scalars!(Bool as bool: bool);
scalars!(Int as i128: i8, u8, i16, u16, i32, u32, i64, u64, i128, isize, usize);
scalars!(Float as f64: f32, f64);
