//! What wavetile's other crates need and its users do not.

pub mod ffi;

use wavetile_ir::host::{self, Plan};
use wavetile_ir::launch::Code;
use wavetile_ir::{Diagnostic, Sources};

pub use crate::call::{NamedArgs, RecordedCall};
pub use crate::device::{DRIVERS, Entrance, check_assertions};
pub use crate::driver::library::cuda;
use crate::driver::{Hip, Hsa};
use crate::error::Foreign;
pub use crate::error::suggestion;
pub use crate::files::write_whole;
pub use crate::memory::Allocation;
pub use crate::weights::{probe, safetensors_type};
use crate::{Checkpoint, Device, Error, ErrorKind, Module, Result, hip, hipfile, hsa};

/// An error of another crate's, so that users meet one type.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message)
}

/// A diagnostic as an error, with its span and its help.
pub fn diagnosed(kind: ErrorKind, fault: &Diagnostic, sources: &Sources) -> Error {
    Error::diagnosed(kind, &fault.for_its_language(sources), sources)
}

/// ``cannot read `path`: cause``, where `verb` is "read", with the cause as its source.
pub fn io_error(verb: &str, path: &std::path::Path, cause: impl Into<Foreign>) -> Error {
    Error::io(verb, path, cause)
}

/// The GPU that HIP has as this thread's current one.
pub fn current_hip_device() -> Result<Device> {
    Device::hip(Hip::current()?)
}

/// Keeps a device that runs only a part of each launch from reporting assertions on what the rest would have written.
pub fn ignore_assertions(device: &Device) {
    device.context().assertions.ignore();
}

/// Whether code for one target id runs on a device with another.
pub fn fits(code: &str, device: &str) -> bool {
    crate::module::target::fit(code, device).is_some()
}

/// A module of these functions, with their kernels compiled for each of one or more targets.
pub fn module(plans: Vec<Plan>, codes: Vec<Code>) -> Result<Module> {
    Module::new(plans, codes)
}

/// A module's functions.
pub fn plans(module: &Module) -> &[Plan] {
    module.plans()
}

/// A module's code for each of its targets.
pub fn codes(module: &Module) -> &[Code] {
    module.codes()
}

/// The code that a device with this target id is given.
pub fn code_for<'a>(module: &'a Module, device: &str) -> Result<&'a Code> {
    Ok(&module.codes()[module.code_for(device)?])
}

/// What a compiler needs to know of a checkpoint: its weights' headers, and its `config.json`.
pub fn headers(checkpoint: &Checkpoint) -> Result<host::Checkpoint> {
    checkpoint.headers()
}

/// Refuses a checkpoint that is not like the one that a function was built for. A call does this itself.
pub fn check_fits(checkpoint: &Checkpoint, plan: &Plan) -> Result<()> {
    checkpoint.check_fits(plan)
}

/// Refuses an output that is one of a checkpoint's files.
pub fn spare(checkpoint: &Checkpoint, output: &std::path::Path) -> Result<()> {
    checkpoint.spare(output)
}

/// What a checkpoint was opened by.
pub fn checkpoint_path(checkpoint: &Checkpoint) -> &std::path::Path {
    checkpoint.path()
}

/// The device with this ordinal behind a pair of tables. `owner` is dropped after the last call of either.
///
/// # Safety
/// The tables' functions must do what HIP's and hipFile's do.
pub unsafe fn device(
    hip: &'static hip::Api,
    hipfile: Option<&'static hipfile::Api>,
    ordinal: u32,
    allocation: Allocation,
    owner: impl Send + Sync + 'static,
) -> Result<Device> {
    let files = hipfile.ok_or_else(|| "this device has no hipFile table".to_owned());
    Device::new(Box::new(Hip::new(hip, Some(files), ordinal, Box::new(owner))?), allocation)
}

/// The GPU with this ordinal behind a table of ROCR's. `owner` is dropped after its last call.
///
/// # Safety
/// The table's functions must do what ROCR's do.
pub unsafe fn hsa_device(
    api: &'static hsa::Api,
    ordinal: u32,
    allocation: Allocation,
    owner: impl Send + Sync + 'static,
) -> Result<Device> {
    Device::new(Box::new(Hsa::new(api, ordinal, Box::new(owner))?), allocation)
}
