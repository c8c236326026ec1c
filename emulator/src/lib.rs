//! Runs AMD code objects on the CPU, checks them and profiles them.
//!
//! [`CodeObject`] launches a kernel on the host's buffers. [`device`] puts an emulated GPU behind the
//! runtime's HIP and hipFile tables, so that the runtime under test is the one that drives real GPUs.
//!
//! The emulator shares no table with the compiler: its witnesses are Triton's and clang's code objects.
//!
//! This crate is internal to `wavetile`, and may change in any release.

mod architecture;
mod direct;
mod driver;
mod error;
mod grid;
mod isa;
mod memory;
mod object;
mod profile;
mod sanitizer;
mod wave;
mod workgroup;

pub use self::object::CodeObject;
pub use direct::Argument;
pub use driver::{
    Controls, Interface, Profiles, controlled_device, device, hip_table, profiling_device, sampling_device,
    unchecked_device,
};
pub use error::{Error, FaultKind, Report, Site};
pub use grid::{Launch, stop_when};
pub use profile::{Class, Counts, HotLoop, Modelled, Occupancy, Profile, Roofline};
pub use sanitizer::hazards::Hazard;
