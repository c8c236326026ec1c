//! Programs that have only the runtime: in C, and in Rust with a bundle that a build script embeds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use safetensors::tensor::{Dtype, TensorView};
use wavetile::{Checkpoint, Compiler, HostTensor, Params, Script};

use crate::harness::{assert_kept, output};

#[allow(dead_code, reason = "it has more than one test calls")]
mod embedded {
    include!("../golden/embedded.rs");
}

const CHILD: &str = "WAVETILE_TEST_CHILD";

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

#[test]
fn c_programs_load_a_bundle_bind_weights_call_and_read_errors() {
    assert_kept("bindings/c/include/wavetile.h", &wavetile_c::header());
    let folder = tempfile::tempdir().unwrap();
    let script = Script::load("bindings/c/examples/layer.py").unwrap();
    compiler(&write_weights(folder.path()))
        .compile(&script, "layer")
        .unwrap()
        .save(folder.path().join("layer.wtb"))
        .unwrap();
    let beside = |name| std::env::current_exe().unwrap().with_file_name(name);
    let build = |source: &str| {
        let (mut cc, program) = (Command::new("cc"), folder.path().join("main"));
        cc.args(["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Ibindings/c/include", source]);
        output(cc.arg(beside("libwavetile_c.so")).arg("-o").arg(&program)).unwrap();
        let mut run = Command::new(program);
        run.args(["layer.wtb", "model.safetensors"]).current_dir(&folder);
        run.env("WAVETILE_HIP_LIBRARY", beside("libwavetile_emulated_hip.so"));
        run
    };
    assert_eq!(output(&mut build("tests/scripts/misuse.c")).unwrap(), "7 -6 59\n");
    let mut layer = build("bindings/c/examples/layer.c");
    assert_eq!(output(&mut layer).unwrap(), "2.5 -1.5 30.5 8.5 -4.5 60.5\n");
    for (variable, value, complaint) in [
        ("WAVETILE_EMULATED_GPU", "gfx1201", "gfx1201"),
        ("WAVETILE_HIP_LIBRARY", "absent.so", "WAVETILE_HIP_LIBRARY names a library that does not load"),
    ] {
        let said = output(layer.env(variable, value)).unwrap_err();
        assert!(said.starts_with("error: ") && said.contains(complaint), "{said}");
    }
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
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).current_dir(&folder);
    let told = output(again.env(CHILD, "1").env("OUT_DIR", folder.path())).unwrap();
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
