//! wavetile's runtime: it loads compiled bundles on a GPU and calls them, with no compiler and no LLVM.
//!
//! A [`Module`] is compiled code on the host. A [`Device`] loads it, and a [`Function`] of it is called with
//! [`Tensor`]s, scalars and [`Params`]. Calls are enqueued on a [`Stream`] and return at once.
//!
//! ```no_run
//! use wavetile_runtime::{Device, HostTensor, Module, Params, args};
//!
//! let device = Device::open(0)?;
//! let layer = device.load(&Module::load("layer.wtb")?)?.function("layer")?;
//! let weights = Params::open(&device, "model.safetensors")?;
//! let x = device.upload(&HostTensor::from_slice(&[1, 3], &[1f32, 2.0, 3.0])?)?;
//! let y = layer.call(args![&x, &weights, shift = 0.5])?.single()?;
//! println!("{:?}", y.download()?.to_vec::<f32>()?);
//! # Ok::<(), wavetile_runtime::Error>(())
//! ```
//!
//! The `wavetile` crate, which has the compiler and the emulator, offers these same types. What this reference does
//! not show is for wavetile's other crates, and may change in any release.

mod assertions;
mod call;
#[doc(hidden)]
pub mod cuda;
mod device;
mod driver;
mod error;
mod files;
#[doc(hidden)]
pub mod hip;
#[doc(hidden)]
pub mod hipfile;
#[doc(hidden)]
pub mod hsa;
#[doc(hidden)]
pub mod internal;
#[doc(hidden)]
pub mod lender;
mod loans;
mod memory;
mod module;
mod span;
mod stream;
mod table;
mod tensor;
mod weights;

pub use call::{Arg, Args, Function, LoadedModule, Outputs};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use module::{Extent, Module, Parameter, ParameterKind, Signature};
pub use span::Span;
pub use stream::{Event, Stream};
pub use tensor::{Element, HostTensor, Tensor};
pub use wavetile_ir::DType;
pub use weights::{Checkpoint, Params, ParamsReport};

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Stream, Event, Tensor, Module, LoadedModule, Function, Checkpoint, Params, Error)>();
};
