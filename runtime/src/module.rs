//! Compiled functions on the host, before any device has them.

mod bundle;
mod signature;
pub(crate) mod target;
mod validate;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use signature::{Extent, Parameter, ParameterKind, Signature};
use wavetile_ir::host::{Plan, Storage};
use wavetile_ir::launch::Code;

use crate::error::{error, suggestion};
use crate::{Result, files};

/// Named functions, with their code for one or more targets. Clones share it.
#[derive(Clone)]
pub struct Module(Arc<Contents>);

struct Contents {
    plans: Vec<Plan>,
    signatures: Vec<Signature>,
    codes: Vec<Code>,
}

impl Module {
    /// Everything that indexes a plan or a code relies on the validation here.
    pub(crate) fn new(plans: Vec<Plan>, codes: Vec<Code>) -> Result<Module> {
        validate::module(&plans, &codes)?;
        let signatures = plans.iter().map(Signature::of).collect();
        Ok(Module(Arc::new(Contents { plans, signatures, codes })))
    }

    /// Reads a bundle. Its code will run with the caller's rights, so it must be trusted as a program is.
    pub fn load(path: impl AsRef<Path>) -> Result<Module> {
        let path = path.as_ref();
        let bytes = files::read(path, bundle::MAX_BYTES)?;
        Module::from_bytes(&bytes)
            .map_err(|error| error.during(format_args!("cannot load `{}`", path.display())))
    }

    /// Reads a bundle from memory, as [`load`](Self::load) does from a file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Module> {
        let (plans, codes) = bundle::read(bytes)?;
        Module::new(plans, codes)
    }

    /// Writes a bundle, whole or not at all. The same module always gives the same bytes.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        files::write_whole(path.as_ref(), &self.to_bytes()?)
    }

    /// The bytes that [`save`](Self::save) writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        bundle::write(self.plans(), self.codes())
    }

    /// What each function takes and returns.
    pub fn signatures(&self) -> &[Signature] {
        &self.0.signatures
    }

    /// What the function of this name takes and returns.
    pub fn signature(&self, name: &str) -> Result<&Signature> {
        Ok(&self.signatures()[self.position(name)?])
    }

    /// The target ids that it has code for, such as `gfx942` and `sm_90a`.
    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.codes().iter().map(|code| code.target.as_str())
    }

    /// The code object or PTX that a device with this target id would be given.
    pub fn code(&self, target: &str) -> Result<&[u8]> {
        Ok(&self.codes()[self.code_for(target)?].bytes)
    }

    /// The same code, whose functions return their scratch tensors after their results. A caller that
    /// [supplies](crate::Args::output) them all decides where each byte lies, and a call allocates none.
    /// It is no part of the API.
    #[doc(hidden)]
    pub fn returning_scratch(&self) -> Result<Module> {
        let mut plans = self.plans().to_vec();
        for plan in &mut plans {
            for (index, tensor) in (0..).zip(&mut plan.tensors) {
                if tensor.storage == Storage::Allocated && !plan.results.contains(&index) {
                    tensor.name = format!("scratch {}", plan.results.len());
                    plan.results.push(index);
                }
            }
        }
        Module::new(plans, self.codes().to_vec())
    }

    pub(crate) fn plans(&self) -> &[Plan] {
        &self.0.plans
    }

    pub(crate) fn codes(&self) -> &[Code] {
        &self.0.codes
    }

    pub(crate) fn position(&self, name: &str) -> Result<usize> {
        let names = || self.plans().iter().map(|plan| plan.name.as_str());
        let missing = || error!(Argument, "the module has no function `{name}`{}", suggestion(name, names()));
        names().position(|known| known == name).ok_or_else(missing)
    }

    /// Which of the codes suits a device best.
    pub(crate) fn code_for(&self, device: &str) -> Result<usize> {
        let fitting =
            self.targets().enumerate().filter_map(|(index, code)| Some((target::fit(code, device)?, index)));
        fitting.max().map(|(_, index)| index).ok_or_else(|| {
            let targets = self.targets().collect::<Vec<_>>().join(", ");
            error!(
                Target,
                "the module has code for {targets}, but the device is {device}; compile it for that"
            )
        })
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let targets: Vec<_> = self.targets().collect();
        f.debug_struct("Module").field("functions", &self.signatures()).field("targets", &targets).finish()
    }
}
