//! What kernel writers import: pipelines, pools and descriptors, built in a script from the instructions of `T.cuda`.

/// The path and the text of the script that others import as `wavetile.cuda`.
pub const SCRIPT: (&str, &str) = ("wavetile/cuda.py", include_str!("cuda.py"));
