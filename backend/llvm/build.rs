//! Compiles the few lines of C++ that reach lld, the assembler and the register allocator, and links lld's libraries.

use std::path::PathBuf;
use std::process::Command;

/// Asks the `llvm-config` that llvm-sys uses.
fn llvm_config(flag: &str) -> String {
    let prefix =
        std::env::var_os("LLVM_SYS_221_PREFIX").map(|prefix| PathBuf::from(prefix).join("bin/llvm-config"));
    let answer = |program: &PathBuf, flag: &str| {
        let output = Command::new(program).arg(flag).output().ok()?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    let mut programs = prefix.into_iter().chain(["llvm-config-22", "llvm-config"].map(PathBuf::from));
    programs
        .find(|program| answer(program, "--version").is_some_and(|version| version.starts_with("22.")))
        .and_then(|program| answer(&program, flag))
        .expect("LLVM 22 was not found: run `./dev setup`, or set LLVM_SYS_221_PREFIX")
}

fn main() {
    let sources = ["src/link.cpp", "src/assemble.cpp", "src/generate.cpp"];
    sources.iter().for_each(|source| println!("cargo::rerun-if-changed={source}"));
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flag("-isystem")
        .flag(llvm_config("--includedir"))
        .files(sources)
        .compile("wavetile_link");
    println!("cargo::rustc-link-search=native={}", llvm_config("--libdir"));
    println!("cargo::rustc-link-lib=static:-bundle=lldELF");
    println!("cargo::rustc-link-lib=static:-bundle=lldCommon");
}
