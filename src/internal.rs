//! What wavetile's own command and bindings need of this crate. It is no part of the API, and may change in any release.

use std::path::PathBuf;

pub use wavetile_emulator::stop_when;
pub use wavetile_lang::{KnownTensor, dtype_named, host, refused_names, vector_named};

pub use crate::cli::{capture, command_line};
pub use crate::compiler::device_target;
pub use crate::inputs::{Input, Inputs};
pub use crate::jit::{Origin, Slices, Specialization, Translation, WeightsFile};
pub use crate::library::{functions as library_functions, script as library_script};
pub use crate::transcript::{Hosted, Transcript};
pub use crate::tuner::Judge;

/// Every name in `T`.
pub fn language_names() -> Vec<&'static str> {
    let vendors = crate::compiler::NAMESPACES.iter().map(|(_, namespace)| namespace.name.as_str());
    wavetile_lang::own_names().chain(vendors).collect()
}

/// A target's architecture, wave size, compute units and bytes of shared memory.
pub fn target_facts(name: &str) -> crate::Result<(&'static str, u32, u32, u32)> {
    let target = crate::compiler::target(name)?;
    let architecture = target.architecture;
    Ok((architecture.name, architecture.wave_size, target.compute_units(), architecture.shared_bytes))
}

/// The file of tuning records in the cache's folder, if there is a cache.
pub fn default_records() -> Option<PathBuf> {
    crate::Tuner::default_records()
}
