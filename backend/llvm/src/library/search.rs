//! Finds a shared library of LLVM 22. The build script and the running program both use this file.

use std::env;
use std::path::{Path, PathBuf};

/// Names the library, which is then the only one tried.
pub const VARIABLE: &str = "WAVETILE_LLVM_LIBRARY";

/// Rust's copy has the toolchain's version after this.
const NAME: &str = "libLLVM.so.22.1";

/// Where Debian, Fedora and Arch install it.
const SYSTEM: [&str; 4] = ["/usr/lib/llvm-22/lib", "/usr/lib64", "/usr/lib64/llvm22/lib64", "/usr/lib"];

const REMEDY: &str = "Run `rustup toolchain install 1.95 --profile minimal`, which needs no root and need not become \
                      your default; or install the system's LLVM 22 (libllvm22 on Debian and Ubuntu)";

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn is_library(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(NAME.as_bytes()))
        && path.is_file()
}

/// The library that the variable names, else the `known` one, else that of the Rust toolchain in `sysroot`, of
/// another of rustup's, or of the system.
pub fn find(known: Option<&Path>, sysroot: &Path) -> Result<PathBuf, String> {
    if let Some(named) = env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from) {
        let path = named.canonicalize().ok().filter(|path| is_library(path));
        return path
            .ok_or_else(|| format!("{VARIABLE} must name a {NAME}, which `{}` is not", named.display()));
    }
    let toolchains =
        sysroot.parent().filter(|folder| folder.ends_with("toolchains")).into_iter().flat_map(entries);
    let folders = [sysroot.to_owned()].into_iter().chain(toolchains).map(|toolchain| toolchain.join("lib"));
    let files = folders.chain(SYSTEM.map(PathBuf::from)).flat_map(|folder| entries(&folder));
    known.map(Path::to_owned).into_iter().chain(files).find(|path| is_library(path)).ok_or_else(|| {
        let gone = known.map(|path| format!("`{}` is gone, and ", path.display())).unwrap_or_default();
        format!(
            "wavetile compiles with LLVM 22, but {gone}neither a Rust toolchain nor the system has a {NAME}. \
             {REMEDY}; or set {VARIABLE} to such a file"
        )
    })
}

/// Refuses an LLVM that was built without one of our targets. `has` tells whether it defines a function.
pub fn check_targets(path: &Path, has: impl Fn(&str) -> bool) -> Result<(), String> {
    match ["AMDGPU", "NVPTX"].into_iter().find(|target| !has(&format!("LLVMInitialize{target}Target"))) {
        Some(target) => Err(format!("`{}` lacks LLVM's {target} target. {REMEDY}", path.display())),
        None => Ok(()),
    }
}
