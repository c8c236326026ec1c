//! What the launches of one call do on the emulator: exact counts, and a model of their cycles.

use std::fmt;

use serde_json::json;
use wavetile_emulator as emulator;
use wavetile_runtime::internal::error;
use wavetile_target_tags::Target;

use super::call::HostCall;
use crate::inputs::refusal;
use crate::{Args, Compilation, Device, ErrorKind, Result, reference};

/// What the launches of one call did on the emulator. It prints as `wavetile profile` does.
///
/// Counts are exact. Cycles come from a model of one compute unit, and are never a measurement of a GPU.
#[derive(Clone, Debug)]
pub struct Profile(pub(crate) Vec<emulator::Profile>);

/// One launch of a [`Profile`]. Its counts are summed over all waves.
#[derive(Clone, Copy, Debug)]
pub struct LaunchProfile<'a>(&'a emulator::Profile);

impl Compilation {
    /// Calls a function on an emulated AMD GPU, and says what each launch did. It takes arguments as
    /// [`check`](Self::check) does.
    ///
    /// ```
    /// use wavetile::{Compiler, DType, Script, args};
    ///
    /// let compiler = Compiler::new().target("amd/mi300x")?.define("N", 256);
    /// let compilation = compiler.compile_all(&Script::library(), &["softmax"])?;
    /// let x = wavetile::emulator("amd/mi300x")?.zeros(DType::F16, &[8, 256])?;
    /// let profile = compilation.profile("softmax", args![&x])?;
    /// assert!(profile.launches().all(|launch| launch.bank_conflict_cycles() == 0), "{profile}");
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    pub fn profile(&self, function: &str, args: Args<'_>) -> Result<Profile> {
        Profile::of(&self.unit().0, |device| {
            let call = HostCall::new(self, function, &args)?;
            let weights = call.weights_on(device)?;
            reference::execute(device, self.module(), call.plan, &call.inputs, weights.as_ref()).map(drop)
        })
    }
}

impl Profile {
    /// Profiles what `work` launches on a new emulated device, and waits for.
    pub(crate) fn of(target: &Target, work: impl FnOnce(&Device) -> Result<()>) -> Result<Profile> {
        let opened = emulator::profiling_device(&target.id());
        let (device, launches) = opened.map_err(|cause| error(ErrorKind::Target, cause.to_string()))?;
        work(&device).map(|()| Profile(launches.take()))
    }

    /// The launches, in order.
    pub fn launches(&self) -> impl ExactSizeIterator<Item = LaunchProfile<'_>> {
        self.0.iter().map(LaunchProfile)
    }

    /// The modelled cycles of all the launches, if each has [a model](LaunchProfile::modelled_cycles).
    pub fn modelled_cycles(&self) -> Option<u64> {
        self.launches().map(|launch| launch.modelled_cycles()).sum()
    }

    /// Every figure, with those of each source line, as `wavetile profile --json` gives them.
    pub fn to_json(&self) -> String {
        format!("{:#}\n", json!({ "launches": self.0 }))
    }

    /// The modelled timeline of the waves, as JSON for Perfetto. It is an error if no launch has a model.
    pub fn to_trace(&self) -> Result<String> {
        if self.launches().all(|launch| launch.modelled_cycles().is_none()) {
            return Err(refusal(
                "there is no timeline to write: no launch has a model, which only CDNA gets",
            ));
        }
        Ok(emulator::Profile::trace(&self.0))
    }
}

impl<'a> LaunchProfile<'a> {
    /// The kernel's symbol, which is the [name](super::Resources::name) of the specialization that ran.
    pub fn kernel(&self) -> &'a str {
        &self.0.kernel
    }

    /// The workgroups of the launch.
    pub fn workgroups(&self) -> u64 {
        self.0.workgroups
    }

    /// The occupancy: how many of the kernel's waves fit on each SIMD.
    pub fn waves_per_simd(&self) -> f64 {
        self.0.occupancy.waves_per_simd
    }

    /// The instructions that ran, counted once for each wave.
    pub fn instructions(&self) -> u64 {
        self.0.total.instructions
    }

    /// The multiplications and additions of the matrix units.
    pub fn matrix_flops(&self) -> u64 {
        self.0.total.matrix_flops
    }

    /// The floating-point multiplications and additions of the vector units.
    pub fn vector_flops(&self) -> u64 {
        self.0.total.vector_flops
    }

    /// The bytes that were asked of global memory.
    pub fn loaded_bytes(&self) -> u64 {
        self.0.total.loaded_bytes
    }

    /// The bytes that stores and atomics sent to global memory.
    pub fn stored_bytes(&self) -> u64 {
        self.0.total.stored_bytes
    }

    /// The cycles that bank conflicts add to the accesses of shared memory.
    pub fn bank_conflict_cycles(&self) -> u64 {
        self.0.total.lds_conflict_cycles
    }

    /// The model's cycles for the whole launch. There is no model for RDNA, or for a workgroup of millions of
    /// instructions.
    pub fn modelled_cycles(&self) -> Option<u64> {
        self.0.modelled.as_ref().map(|model| model.launch_cycles)
    }

    /// The part of the model's cycles, from 0 to 1, for which the matrix units are busy.
    pub fn modelled_matrix_utilisation(&self) -> Option<f64> {
        self.0.modelled.as_ref().map(|model| model.matrix_utilisation)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.launches().map(|launch| format!("{launch}\n")).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Display for LaunchProfile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
