//! What kernel writers import: tiles, pipelines and schedules, built in a script from the instructions of `T.rocm`.

/// The path and the text of the script that others import as `wavetile.rocm`.
pub const SCRIPT: (&str, &str) = ("wavetile/rocm.py", include_str!("rocm.py"));
