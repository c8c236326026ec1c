//! The two hashes by which a candidate finds its records.

use sha2::{Digest, Sha256};
use wavetile_ir::Unit;
use wavetile_ir::host::Storage;

use super::Tuner;
use super::knobs::Settings;

fn hash(parts: impl IntoIterator<Item = String>) -> String {
    let add =
        |hash: Sha256, part: String| hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part);
    parts.into_iter().fold(Sha256::new(), add).finalize()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// Of what this release makes of the script. A candidate is right only beside the `reference` that it was compared
/// with, which a judge takes the place of.
pub(super) fn kernel(tuner: &Tuner, unit: &Unit, reference: &Unit) -> String {
    let reference =
        tuner.judge.as_ref().map_or_else(|| reference.to_string(), |judge| judge.identity.clone());
    hash([env!("CARGO_PKG_VERSION").to_owned(), unit.to_string(), reference])
}

/// Of what the user wrote and gave, and nothing of wavetile's own. It is part of the format: every release must
/// compute the same.
pub(super) fn source(tuner: &Tuner, settings: &Settings, unit: &Unit) -> String {
    let defines = tuner.compiler.defines.iter().filter(|(name, _)| !name.starts_with('_'));
    let defines = defines.map(|(name, value)| format!("define {name}={}", value.0.literal()));
    let values = defines.chain(settings.iter().map(|(name, value)| format!("{name}={value}")));
    let given = unit.plans[0]
        .tensors
        .iter()
        .filter(|tensor| matches!(tensor.storage, Storage::Argument | Storage::Weight));
    let tensors = given.map(|tensor| {
        let extents = tensor
            .shape
            .iter()
            .map(|size| size.eval(&|_| None).map_or(" ?".into(), |extent| format!(" {extent}")));
        format!("{}: {}{}", tensor.name, tensor.dtype.name(), extents.collect::<String>())
    });
    let scripts = unit
        .sources
        .files
        .iter()
        .filter(|file| crate::library::script(&file.path).is_none() && file.path != "<wavetile>");
    // Rust's text may not be at hand, and does not hold all that it computes from.
    let texts = scripts.map(|file| if file.is_rust() { unit.to_string() } else { file.text.clone() });
    let mut parts: Vec<String> = values.chain(tensors).chain(texts).collect();
    parts.extend(tuner.judge.as_ref().map(|judge| judge.identity.clone()));
    parts.sort();
    hash([tuner.function.clone()].into_iter().chain(parts))
}
