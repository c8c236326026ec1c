//! The kernel library's scripts, which are built into the crate.

use wavetile_ir::SourceFile;

/// What scripts import it as, and what stands for it on the command line.
pub(crate) const NAME: &str = "wavetile.kernels";

macro_rules! scripts {
    ($($name:literal),*) => {
        &[$((concat!("wavetile/kernels/", $name, ".py"), include_str!(concat!("../kernels/", $name, ".py")))),*]
    };
}

/// Paths and texts. The first imports every function that the library offers.
const SCRIPTS: &[(&str, &str)] = scripts![
    "__init__",
    "activations",
    "convolution",
    "decoding",
    "experts",
    "flash",
    "large_scores",
    "matmul",
    "online",
    "pointwise",
    "quantized",
    "rows",
    "sequences",
    "tiling"
];

pub(crate) fn index() -> (&'static str, &'static str) {
    SCRIPTS[0]
}

/// The script at a path such as `wavetile/kernels/matmul.py`.
pub fn script(path: &str) -> Option<SourceFile> {
    let parts = [
        #[cfg(feature = "cuda")]
        wavetile_cuda::SCRIPT,
        wavetile_rocm::SCRIPT,
        wavetile_lower::SCHEDULERS,
    ];
    let &(path, text) = SCRIPTS.iter().chain(&parts).find(|(known, _)| *known == path)?;
    Some(SourceFile { path: path.to_owned(), text: text.to_owned() })
}

/// The names of the functions that it offers.
pub fn functions() -> impl Iterator<Item = &'static str> {
    let imports = index().1.lines().filter_map(|line| line.strip_prefix("from ")?.split_once(" import "));
    imports.flat_map(|(_, names)| names.split(", "))
}
