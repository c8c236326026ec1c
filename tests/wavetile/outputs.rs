//! The files that the command writes: none takes the place of an input, and compiled code names no folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::harness::output;

const MODEL: &str = "import wavetile.language as T
from sizes import NAME
from unused import OTHER

@T.autotune(configs=[{'threads': 64}, {'threads': 128}])
@T.program
def scale(x: T.Tensor((3,)), weights: T.Params, threads):
    by = weights[NAME].astype(T.float16)
    with T.Kernel(1, threads=threads):
        for i in T.Parallel(3):
            assert x[i] < 100
            x[i] *= by[0]
";

fn wavetile(folder: &Path, line: &str) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
    output(command.args(line.split_whitespace()).current_dir(folder).env("WAVETILE_NO_CACHE", "1"))
}

/// Writes a script with its imports, a sharded checkpoint, a tensor, and a captured call.
fn project(folder: &Path) {
    let header = br#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let shard = [&(header.len() as u64).to_le_bytes(), &header[..], &2f32.to_le_bytes()].concat();
    let golden = |name| fs::read(format!("tests/golden/capture-v1/{name}")).unwrap();
    for (name, bytes) in [
        ("model.py", MODEL.into()),
        ("sizes.txt", "NAME = 'w'".into()),
        ("unused.py", "OTHER = 1".into()),
        ("weights/config.json", "{}".into()),
        ("weights/model.safetensors.index.json", r#"{"weight_map": {"w": "shard.safetensors"}}"#.into()),
        ("weights/shard.safetensors", shard),
        ("data/x.npy", golden("x.npy")),
        ("data/arg0.npy", golden("x.npy")),
        ("capture/x.npy", golden("x.npy")),
        ("capture/call.json", golden("call.json")),
    ] {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), bytes).unwrap();
    }
    symlink("sizes.txt", folder.join("sizes.py")).unwrap();
}

#[test]
fn no_output_takes_the_place_of_an_input() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    project(folder);
    symlink("data/x.npy", folder.join("soft")).unwrap();
    fs::hard_link(folder.join("model.py"), folder.join("hard")).unwrap();
    let spares = |line: &str, file: &str| {
        let before = fs::read(folder.join(file)).unwrap();
        let complaint = wavetile(folder, line).unwrap_err();
        assert!(complaint.contains("would overwrite"), "{line}\n{complaint}");
        assert_eq!(fs::read(folder.join(file)).unwrap(), before, "{line}");
    };
    let call = "model.py --params weights -i x=data/x.npy";
    let weights =
        ["weights/config.json", "weights/model.safetensors.index.json", "weights/shard.safetensors"];
    for file in
        ["model.py", "sizes.txt", "unused.py", "data/x.npy", "soft", "hard"].into_iter().chain(weights)
    {
        spares(&format!("compile {call} --emit ir -o {file}"), file);
    }
    for command in ["explain @ -o", "explain @ --html", "profile @ --trace", "tune @ --device emulator -o"] {
        for file in ["sizes.txt", "data/x.npy"] {
            spares(&format!("{} {file}", command.replace('@', call)), file);
        }
    }
    spares(&format!("run {call} --device emulator -o data"), "data/x.npy");
    for file in ["capture/call.json", "capture/x.npy"] {
        spares(&format!("compile capture --emit ir -o {file}"), file);
    }

    fs::write(folder.join("k.py"), "import wavetile.language as T\n@T.jit\ndef k(x: T.Tensor((3,))):\n with T.Kernel(1, threads=64): T.clear(x)").unwrap();
    wavetile(folder, "compile k.py -t gfx942 -o k.hsaco").unwrap();
    let launch = "k.hsaco --kernel k_kernel --grid 1 --block 64 data/arg0.npy";
    spares(&format!("emulate {launch} -o data"), "data/arg0.npy");
    for file in ["k.hsaco", "data/arg0.npy"] {
        spares(&format!("profile {launch} --trace {file}"), file);
    }
    // What a command wrote before is no input.
    wavetile(folder, "compile k.py -t gfx942 -o k.hsaco").unwrap();
}

#[test]
fn compiled_code_does_not_depend_on_the_scripts_folder() {
    let root = tempfile::tempdir().unwrap();
    let (here, there) = (root.path().join("here"), root.path().join("somewhere/else"));
    let bundle = |folder: &Path, script: &Path| {
        project(folder);
        let line = format!("compile {} --params weights -t gfx942 sm_90a -o model.wtb", script.display());
        wavetile(folder, &line).unwrap();
        fs::read(folder.join("model.wtb")).unwrap()
    };
    let bundles = [bundle(&here, "model.py".as_ref()), bundle(&there, &there.join("model.py"))];
    let holds = |text: &[u8]| bundles[1].windows(text.len()).any(|window| window == text);
    assert!(holds(b"model.py:11") && !holds(root.path().as_os_str().as_encoded_bytes()));
    assert!(bundles[0] == bundles[1]);
}
