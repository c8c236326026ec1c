//! Programs that have only the runtime: in C, and in Rust with a bundle that a build script embeds.

use std::ffi::{CString, c_char, c_int};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::tensor::{Dtype, TensorView};
use wavetile::{Checkpoint, Compiler, HostTensor, Params, Script};
use wavetile_runtime::hip;

use crate::harness::output;

#[allow(dead_code, reason = "it has more than one test calls")]
mod embedded {
    include!("../golden/embedded.rs");
}

const CHILD: &str = "WAVETILE_TEST_CHILD";

/// Compares a generated file with the one that is kept, which `WAVETILE_BLESS` rewrites.
fn assert_kept(path: &str, text: &str) {
    if std::env::var_os("WAVETILE_BLESS").is_some() {
        fs::write(path, text).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == text, "{path} is out of date");
}

fn write_weights(folder: &Path) -> PathBuf {
    let (path, w) =
        (folder.join("model.safetensors"), HostTensor::from_slice(&[3], &[2f32, -1.0, 10.0]).unwrap());
    safetensors::serialize_to_file(
        [("w", TensorView::new(Dtype::F32, vec![3], w.bytes()).unwrap())],
        None,
        &path,
    )
    .unwrap();
    path
}

fn compiler(weights: &Path) -> Compiler {
    Compiler::new().target("amd/mi300x").unwrap().params(&Checkpoint::open(weights).unwrap())
}

/// Runs the calling test again in `folder`, in a process where `CHILD` is `value`.
fn again(folder: &Path, value: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD, value)
        .current_dir(folder);
    command
}

/// Runs the `main` of a library in this process, where HIP is a library of jumps to the emulator's table.
fn run_on_the_emulator(library: &str) {
    let _device = wavetile::emulator("gfx942").unwrap();
    // SAFETY: the table is all pointers, one for each name.
    let entries: [usize; hip::Api::SYMBOLS.len()] =
        unsafe { std::mem::transmute(*wavetile_emulator::hip_table()) };
    let jump = |(name, at)| {
        format!(".globl {name}\n.type {name},@function\n{name}: movabs ${at}, %r11\njmp *%r11\n")
    };
    let jumps: String = hip::Api::SYMBOLS.iter().zip(entries).map(jump).collect();
    fs::write("hip.s", ".section .note.GNU-stack,\"\",@progbits\n.text\n".to_owned() + &jumps).unwrap();
    output(Command::new("cc").args(["-shared", "-nostdlib", "hip.s", "-o", "hip.so"])).unwrap();
    let words = ["main", "layer.wtb", "model.safetensors"].map(|word| CString::new(word).unwrap());
    // SAFETY: it is one of this test's programs, whose `main` takes a count and that many strings.
    unsafe {
        let library = libc::dlopen(CString::new(library).unwrap().as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        let main: unsafe extern "C" fn(c_int, *const *const c_char) -> c_int =
            std::mem::transmute(libc::dlsym(library, c"main".as_ptr()));
        assert_eq!(main(3, words.each_ref().map(|word| word.as_ptr()).as_ptr()), 0);
    }
}

#[test]
fn c_programs_load_a_bundle_bind_weights_call_and_read_errors() {
    if let Ok(library) = std::env::var(CHILD) {
        return run_on_the_emulator(&library);
    }
    assert_kept("bindings/c/include/wavetile.h", &wavetile_c::header());
    let folder = tempfile::tempdir().unwrap();
    let script = Script::load("bindings/c/examples/layer.py").unwrap();
    compiler(&write_weights(folder.path()))
        .compile(&script, "layer")
        .unwrap()
        .save(folder.path().join("layer.wtb"))
        .unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libwavetile_c.so");
    let build = |source: &str, flags: &[&str], name: &str| {
        let mut cc = Command::new("cc");
        cc.args(["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Ibindings/c/include", source])
            .args(flags);
        output(cc.arg(&library).arg("-o").arg(folder.path().join(name))).unwrap();
    };
    for (source, printed) in [
        ("bindings/c/examples/layer.c", "2.5 -1.5 30.5 8.5 -4.5 60.5\n"),
        ("tests/scripts/misuse.c", "7 -6 59\n"),
    ] {
        build(source, &["-shared", "-fPIC"], "main.so");
        let found =
            output(again(folder.path(), "./main.so").env("WAVETILE_HIP_LIBRARY", "./hip.so")).unwrap();
        assert!(found.contains(printed), "{found}");
    }
    build("bindings/c/examples/layer.c", &[], "layer");
    let mut alone = Command::new(folder.path().join("layer"));
    alone
        .args(["layer.wtb", "model.safetensors"])
        .current_dir(&folder)
        .env("WAVETILE_HIP_LIBRARY", "absent.so");
    assert!(
        output(&mut alone)
            .unwrap_err()
            .starts_with("error: WAVETILE_HIP_LIBRARY names a library that does not load")
    );
}

#[test]
fn a_build_script_embeds_a_bundle_with_typed_functions() {
    if std::env::var_os(CHILD).is_some() {
        let script = Script::load("main.py").unwrap();
        let compiler = compiler("model.safetensors".as_ref());
        assert!(
            compiler.embed(&script, &["layer"], "../kernels").unwrap_err().to_string().contains("not a name")
        );
        return compiler.embed(&script, &["layer", "type", "save"], "kernels").unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let weights = write_weights(folder.path());
    fs::copy("bindings/c/examples/layer.py", folder.path().join("layers.py")).unwrap();
    fs::copy("tests/scripts/embedded.py", folder.path().join("main.py")).unwrap();
    let told = output(again(folder.path(), "1").env("OUT_DIR", folder.path())).unwrap();
    for file in ["main.py", "layers.py", "model.safetensors"] {
        assert!(told.contains(&format!("cargo::rerun-if-changed={file}\n")), "{told}");
    }
    // The kept copy gets its bundle from this run.
    let source = fs::read_to_string(folder.path().join("kernels.rs")).unwrap();
    assert_kept("tests/golden/embedded.rs", &source.replace("include_bytes!(\"kernels.wtb\")", "&[]"));

    let device = wavetile::emulator("gfx942").unwrap();
    let module = wavetile::Module::load(folder.path().join("kernels.wtb")).unwrap();
    let (kernels, weights) = (
        embedded::Kernels::of(&device.load(&module).unwrap()).unwrap(),
        Params::open(&device, weights).unwrap(),
    );
    let x = device.upload(&HostTensor::from_slice(&[1, 3], &[1f32, 2.0, 3.0]).unwrap()).unwrap();
    let y = kernels.layer(&x, &weights, 0.5).unwrap();
    let (up, down) = kernels.on(&device.new_stream().unwrap()).r#type(&y, -2, true).unwrap();
    kernels.save(&down, &folder.path().join("down.safetensors")).unwrap();
    let down = Checkpoint::open(folder.path().join("down.safetensors")).unwrap().read("x").unwrap();
    assert_eq!([up.download().unwrap().to_f64(), down.to_f64()], [[0.5, -3.5, 28.5], [4.5, 0.5, 32.5]]);
}
