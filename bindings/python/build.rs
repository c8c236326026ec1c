//! Links zstd and libffi, which LLVM brings with it, into the extension: a wheel may not ask the system for either.

use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for name in ["libzstd.a", "libffi_pic.a"] {
        // Where the compiler finds no such file it prints the bare name, and the shared library stays.
        let found = Command::new("cc").arg(format!("-print-file-name={name}")).output();
        let path =
            found.map(|found| String::from_utf8_lossy(&found.stdout).trim().to_owned()).unwrap_or_default();
        if Path::new(&path).is_absolute() {
            println!("cargo::rustc-link-arg-cdylib=-Wl,--whole-archive,{path},--no-whole-archive");
        }
    }
}
