//! Links the LLVM that `WAVETILE_STATIC_LLVM` names, or else finds a shared one for `src/library.rs` to open at run time.

#[path = "src/library/search.rs"]
mod search;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use object::{Object, ObjectSymbol};

const STATIC: &str = "WAVETILE_STATIC_LLVM";

fn main() {
    for variable in [STATIC, search::VARIABLE, "DOCS_RS"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    println!("cargo::rustc-check-cfg=cfg(opens_llvm)");
    if env::var_os("DOCS_RS").is_some() {
        return;
    }
    let outcome =
        check_system().and_then(|()| match env::var_os(STATIC).filter(|prefix| !prefix.is_empty()) {
            Some(prefix) => link(Path::new(&prefix)),
            None => prepare_to_open(),
        });
    if let Err(message) = outcome {
        println!("cargo::error={message}");
    }
}

fn check_system() -> Result<(), String> {
    let target = env::var("TARGET").unwrap_or_default();
    if (target.starts_with("x86_64-") || target.starts_with("aarch64-")) && target.ends_with("-linux-gnu") {
        return Ok(());
    }
    Err(format!(
        "wavetile's compiler needs Linux with glibc, on x86-64 or AArch64, and this build is for {target}"
    ))
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn link(prefix: &Path) -> Result<(), String> {
    let config = prefix.join("bin/llvm-config");
    let ask = |flags: &[&str]| output(Command::new(&config).arg("--link-static").args(flags));
    let (Some(folder), Some(libraries), Some(system)) = (
        ask(&["--version"]).filter(|version| version.starts_with("22.1")).and_then(|_| ask(&["--libdir"])),
        ask(&["--libnames", "amdgpu", "nvptx", "passes", "executionengine"]),
        ask(&["--system-libs"]),
    ) else {
        return Err(format!(
            "{STATIC} must name a folder with LLVM 22's bin/llvm-config and its static libraries for AMDGPU and NVPTX, \
             which `{}` is not",
            prefix.display()
        ));
    };
    println!("cargo::rustc-link-search=native={folder}");
    // Of the other libraries that LLVM asks for, the parts in use need only these. Every system has a shared zlib.
    let others = [("-lzstd", "libzstd.a"), ("-lz", "libz.so")].into_iter();
    let others =
        others.filter(|(flag, _)| system.split(' ').any(|asked| asked == *flag)).map(|(_, file)| file);
    // As `static` they would come before inkwell on the linker's command line, where GNU's linker passes over them.
    for file in libraries.split(' ').chain(others).chain(["libstdc++.a"]) {
        println!("cargo::rustc-link-lib=dylib:+verbatim={file}");
    }
    Ok(())
}

/// Records where the library is, and the functions of its C interface.
fn prepare_to_open() -> Result<(), String> {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let sysroot = output(Command::new(rustc).args(["--print", "sysroot"])).unwrap_or_default();
    let path = search::find(None, Path::new(&sysroot))?;
    let unreadable = |error: &dyn std::fmt::Display| format!("cannot read `{}`: {error}", path.display());
    let bytes = fs::read(&path).map_err(|error| unreadable(&error))?;
    let library = object::File::parse(&*bytes).map_err(|error| unreadable(&error))?;
    let functions = library.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let is_plain = |name: &str| name.bytes().all(|letter| letter.is_ascii_alphanumeric());
    let names: Vec<_> = functions
        .filter_map(|symbol| symbol.name().ok())
        .filter(|name| name.starts_with("LLVM") && is_plain(name))
        .collect();
    search::check_targets(&path, |name| names.contains(&name))?;
    let list = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("functions.txt");
    fs::write(&list, names.join(","))
        .map_err(|error| format!("cannot write `{}`: {error}", list.display()))?;
    println!("cargo::rustc-env=LLVM_FUNCTIONS={}", list.display());
    println!("cargo::rustc-env=LLVM_LIBRARY={}", path.display());
    println!("cargo::rustc-env=RUST_SYSROOT={sysroot}");
    println!("cargo::rustc-cfg=opens_llvm");
    Ok(())
}
