//! The kernel library: GEMMs, attention, convolutions, norms and the rest, for every target.
//!
//! Each function here starts a call. Its setters add optional tensors and compile-time options, and `call` makes it. With a
//! [`Library`], it launches on a device:
//!
//! ```
//! use wavetile::HostTensor;
//! use wavetile::kernels::{self, Activation, Library};
//!
//! let device = wavetile::emulator("amd/mi300x")?;
//! let library = Library::new(&device);
//! let x = device.upload(&HostTensor::from_slice(&[1, 2], &[1f32, 2.0])?)?;
//! let w = device.upload(&HostTensor::from_slice(&[2, 2], &[3f32, 4.0, -5.0, 1.0])?)?;
//! let y = kernels::gemm(&library, &x, &w).transpose_b(true).activation(Activation::Relu).call()?;
//! assert_eq!(y.download()?.to_vec::<f32>()?, [11.0, 0.0]);
//! # Ok::<(), wavetile::Error>(())
//! ```
//!
//! With a [`Builder`], outside a kernel, it adds its launches to the function that is being written:
//!
//! ```
//! use wavetile::{Compiler, DType, kernels};
//!
//! Compiler::new().target("amd/mi300x")?.build("classify", |f| {
//!     let x = f.tensor("x", DType::F16, (f.size("rows"), 256));
//!     let w = f.tensor("w", DType::F16, (256, 64));
//!     f.returns(kernels::softmax(f, kernels::gemm(f, x, w).call()).call());
//! })?;
//! # Ok::<(), wavetile::Error>(())
//! ```
//!
//! Tensors are contiguous, and `dtype` is read from them. Options such as `block_m` and `threads` choose tiles, and their
//! defaults may change between releases. The manual's page on the kernel library gives the rest.

mod call;

use self::call::Request;
pub use self::call::{Activation, Caller, Library, PerAxis};
#[cfg(doc)]
use crate::builder::Builder;
use crate::{DType, Tensor};

/// The type of so many results, and with the results after that count, their value. `n` is a count that depends on options.
macro_rules! results {
    (0) => { () };
    (1) => { C::Output };
    (n) => { Vec<C::Output> };
    ($count:tt) => { [C::Output; $count] };
    (0, $request:expr) => { $request.call(|[]| ()) };
    (1, $request:expr) => { $request.call(|[only]| only) };
    (n, $request:expr) => { $request.call_for_all() };
    ($count:tt, $request:expr) => { $request.call(|all| all) };
}

/// For each of the library's functions: one that starts a call, and a type with the call's setters.
macro_rules! functions {
    ($(
        $(#[$doc:meta])*
        $function:ident($($tensor:ident = $tensor_name:literal),*; $($needed:ident = $needed_name:literal: $needed_type:ty),*)
            -> $count:tt, $call:ident {
            $(tensor $optional:ident: $annotation:literal,)*
            $(option $option:ident: $type:ty = $default:literal,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[allow(clippy::too_many_arguments)]
        pub fn $function<C: Caller>(caller: C, $($tensor: C::Input,)* $($needed: $needed_type),*) -> $call<C> {
            let request = Request::new(caller, stringify!($function));
            $call(request$(.tensor($tensor_name, $tensor))*$(.option($needed_name, $needed))*)
        }

        #[doc = concat!("A call of [`", stringify!($function), "`] whose optional arguments are being given.")]
        #[must_use = "`call` makes the call"]
        pub struct $call<C: Caller>(Request<C>);

        impl<C: Caller> $call<C> {
            $(
                #[doc = concat!("Adds a tensor: ", $annotation, ".")]
                pub fn $optional(self, tensor: C::Input) -> Self {
                    Self(self.0.tensor(stringify!($optional), tensor))
                }
            )*

            $(
                #[doc = concat!("Sets `", stringify!($option), "`, whose default is ", $default, ".")]
                pub fn $option(self, value: $type) -> Self {
                    Self(self.0.option(stringify!($option), value))
                }
            )*

            /// Makes the call.
            #[track_caller]
            pub fn call(self) -> C::Result<results!($count)> {
                results!($count, self.0)
            }
        }

        impl<'a> $call<&'a Library> {
            /// Compiles in a size that would be read at each call, such as `M`, so that the tiles can suit it.
            pub fn size(self, name: &'static str, extent: usize) -> Self {
                Self(self.0.option(name, extent))
            }

            /// Gives the tensor for the next result, in place of a new one.
            pub fn output(self, tensor: &'a Tensor) -> Self {
                Self(self.0.output(tensor))
            }
        }
    )*};
}

include!("functions.rs");
