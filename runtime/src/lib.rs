//! Modules, drivers, streams, tensors and weight I/O.
//!
//! A [`Module`] is compiled code on the host. A [`Device`] loads it, and a [`Function`] of it is called with
//! [`Tensor`]s, scalars and [`Params`]. Calls are enqueued on a [`Stream`] and return at once.
//!
//! The names at this crate's root are those that `wavetile` offers, and are as stable. Its modules are for
//! wavetile's other crates, and may change in any release.

mod call;
mod device;
mod driver;
mod error;
mod files;
pub mod hip;
pub mod hipfile;
pub mod hsa;
pub mod internal;
mod loans;
mod memory;
mod module;
mod stream;
mod table;
mod tensor;
mod weights;

pub use call::{Arg, Args, Function, LoadedModule, Outputs};
pub use device::Device;
pub use error::{Error, ErrorKind, Result};
pub use module::{Extent, Module, Parameter, ParameterKind, Signature};
pub use stream::{Event, Stream};
pub use tensor::{Element, HostTensor, Tensor};
pub use wavetile_ir::DType;
pub use weights::{Checkpoint, Params, ParamsReport};

const _: () = {
    const fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Stream, Event, Tensor, Module, LoadedModule, Function, Checkpoint, Params, Error)>();
};
