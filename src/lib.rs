//! A tile compiler for AMD and NVIDIA GPUs.
//!
//! [`#[kernel]`](macro@kernel) makes a kernel of a Rust function, which is compiled when it is first launched. That needs no
//! vendor toolkit or Python, and with the [`emulator`] no GPU.
//!
//! ```
//! use wavetile::prelude::*;
//!
//! #[kernel(width)]
//! fn row_sums(f: &Builder, x: Tensor<f32, rows, width>) -> Tensor {
//!     let y = f.empty(DType::F32, rows);
//!     for block in f.kernel(rows.div_ceil(16), 128) {
//!         y[block * 16] = x.tile((block, 0), (16, width)).sum(1);
//!     }
//!     y
//! }
//!
//! // With a GPU, this is `Device::open(0)?`.
//! let device = wavetile::emulator("amd/mi300x")?;
//! let x = device.upload(&HostTensor::from_slice(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?)?;
//! assert_eq!(row_sums::new(&device).launch(&x)?.download()?.to_vec::<f32>()?, [6.0, 15.0]);
//! # Ok::<(), wavetile::Error>(())
//! ```
//!
//! Ahead of time, a [`Compiler`] turns such functions, or those of a [`Script`], into a [`Module`].
//! A [`Device`] loads the module, and a [`Function`] of it is called with
//! [`Tensor`]s, numbers and the [`Params`] of a checkpoint.
//!
//! ```
//! use wavetile::{Compiler, HostTensor, Script, args};
//!
//! let script = Script::new("rows.py", r#"
//! import wavetile.language as T
//!
//! @T.jit
//! def row_sums(x):
//!     M, N = T.dynamic("M"), T.const("N")
//!     x: T.Tensor((M, N), T.float32)
//!     y = T.empty((M,), T.float32)
//!     with T.Kernel(T.ceildiv(M, 16), threads=128) as block:
//!         tile = T.alloc_fragment((16, N), T.float32)
//!         sums = T.alloc_fragment((16,), T.float32)
//!         T.copy(x[block * 16, 0], tile)
//!         T.reduce_sum(tile, sums, dim=1)
//!         T.copy(sums, y[block * 16])
//!     return y
//! "#);
//! let module = Compiler::new().target("amd/mi300x")?.define("N", 3).compile(&script, "row_sums")?;
//!
//! let device = wavetile::emulator("amd/mi300x")?;
//! let x = device.upload(&HostTensor::from_slice(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?)?;
//! let y = device.load(&module)?.function("row_sums")?.call(args![&x])?.single()?;
//! assert_eq!(y.download()?.to_vec::<f32>()?, [6.0, 15.0]);
//! # Ok::<(), wavetile::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | call the kernel library | [`kernels`], or [`Script::library`] to compile it ahead of time |
//! | stream a checkpoint's weights | [`Compiler::params`], [`Params`] |
//! | read the IR or the assembly, check a call, or profile it | [`Compilation`], [`report`] |
//! | choose among tiles | [`Tuner`] |
//! | ship a program with no compiler in it | [`Module::save`], or [`Compiler::embed`] in a build script |
//! | build a kernel whose ranks and types are values | [`builder`] |
//! | find what Rust has for a name in a script | [`operations`] |
//! | name or list a vendor's GPUs, variants and instructions | [`backend`] |
//! | add one | [`Tag`], [`Intrinsic`] |
//!
//! What this reference does not show is no part of the API, and neither are the crates that this one is made of,
//! but for `wavetile-runtime`.

// Each tool keeps all that the command line needs of it.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

pub mod backend;
pub mod builder;
mod cache;
mod check;
#[cfg(feature = "cli")]
mod cli;
mod compilation;
mod compiler;
mod constant;
mod embed;
mod inputs;
#[doc(hidden)]
#[cfg(feature = "cli")]
pub mod internal;
mod intrinsic;
#[cfg(feature = "cli")]
mod jit;
#[cfg(feature = "script")]
pub mod kernels;
mod launcher;
mod library;
mod macros;
#[doc = include_str!("operations.md")]
pub mod operations {}
mod reference;
pub mod report;
#[cfg(feature = "script")]
mod script;
mod source;
mod tag;
#[cfg(feature = "script")]
mod transcript;
mod tuner;

pub use compilation::Compilation;
pub use compiler::Compiler;
pub use constant::Constant;
pub use intrinsic::Intrinsic;
pub use macros::{device, kernel};
#[cfg(feature = "script")]
pub use script::Script;
pub use source::{AsSource, Source};
pub use tag::Tag;
pub use tuner::{Candidate, Knob, Tuner, Tuning};
pub use wavetile_runtime::{
    Arg, Args, Checkpoint, DType, Device, Element, Error, ErrorKind, Event, Extent, Function, HostTensor,
    LoadedModule, Module, Outputs, Parameter, ParameterKind, Params, ParamsReport, Result, Signature, Span,
    Stream, Tensor, args,
};

/// What a file of kernels needs: `use wavetile::prelude::*;`.
pub mod prelude {
    pub use half::{bf16, f16};

    pub use crate::builder::{Array, Builder, Combine, Value, step};
    pub use crate::{Compiler, DType, Device, Element, HostTensor, Params, Tensor, device, kernel};
}

/// Opens an emulated AMD GPU, named as [`Compiler::target`] names one. It runs the bytes that the GPU would get on
/// the CPU, through the same runtime, and reports a race, a missing wait or a stray address as an error.
///
/// Nothing else in this library ever gives an emulated device.
#[cfg(feature = "emulator")]
pub fn emulator(target: impl AsRef<str>) -> Result<Device> {
    wavetile_emulator::device(&compiler::target(target.as_ref())?.id())
        .map_err(|cause| wavetile_runtime::internal::error(ErrorKind::NoDevice, cause.to_string()))
}
