//! The `wavetile` command, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{output, tool};

const WAVETILE: &str = env!("CARGO_BIN_EXE_wavetile");

/// A new folder with the scripts `files.py` and `linear.py` in it.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy("tests/scripts/files.py", folder.path().join("files.py")).unwrap();
    fs::copy("tests/kernels/linear.py", folder.path().join("linear.py")).unwrap();
    folder
}

/// The exit status, standard output and standard error of a command line.
fn wavetile(folder: impl AsRef<Path>, line: &str) -> (i32, String, String) {
    let output = Command::new(WAVETILE).args(line.split_whitespace()).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().expect("no signal ends it"), text(&output.stdout), text(&output.stderr))
}

#[track_caller]
fn succeeds(folder: &TempDir, line: &str) -> String {
    let (status, out, err) = wavetile(folder, line);
    assert_eq!(status, 0, "wavetile {line}\n{out}{err}");
    out
}

/// What a refused command says. It must leave no file and print no result.
#[track_caller]
fn refused(folder: &TempDir, line: &str) -> String {
    let (status, out, err) = wavetile(folder, &format!("{line} -o refused"));
    assert_eq!((status, &*out), (1, ""), "wavetile {line}\n{err}");
    assert!(!folder.path().join("refused").exists(), "wavetile {line} left output");
    err
}

fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn checkpoint() -> Vec<u8> {
    let header = br#"{"bias":{"dtype":"F32","shape":[4],"data_offsets":[0,16]}}"#;
    [&(header.len() as u64).to_le_bytes(), &header[..], &floats(&[10.0, 20.0, 30.0, 40.0])].concat()
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) {
    fs::write(folder.path().join(name), bytes).unwrap();
}

fn read(folder: &TempDir, name: &str) -> Vec<u8> {
    fs::read(folder.path().join(name)).unwrap()
}

/// Each script in `tests/refused/` has its command on its first line.
#[test]
fn bad_scripts_are_refused_at_their_line() {
    for entry in fs::read_dir("tests/refused").unwrap().map(Result::unwrap) {
        let (folder, text) = (folder(), fs::read_to_string(entry.path()).unwrap());
        let (command, options) =
            text.lines().next().unwrap().strip_prefix("# wavetile ").unwrap().split_once(' ').unwrap();
        write(&folder, "script.py", &text);
        let name = format!("script@{}", entry.file_name().display());
        insta::assert_snapshot!(name, refused(&folder, &format!("{command} script.py {options}")));
    }
}

#[test]
fn bad_files_and_arguments_are_refused_by_name() {
    let folder = folder();
    let x = npy("<f4", "(4,)", &floats(&[1.0; 4]));
    write(&folder, "x.npy", &x);
    write(&folder, "cut.npy", &x[..x.len() - 1]);
    write(&folder, "huge.npy", npy("<f4", "(4611686018427387904, 8)", &[]));
    write(&folder, "complex.npy", npy("<c8", "(2,)", &[0; 16]));
    write(&folder, "doubles.npy", npy("<f8", "(4,)", &[0; 32]));
    write(&folder, "halves.npy", npy("<f2", "(3,)", &[0; 6]));
    write(&folder, "matrix.npy", npy("<f4", "(2, 2)", &[0; 16]));
    write(&folder, "model.safetensors", checkpoint());
    write(&folder, "cut.safetensors", &checkpoint()[..checkpoint().len() - 1]);
    write(&folder, "newer.json", r#"{"format": "wavetile-ir", "version": 99, "unit": 0}"#);
    write(&folder, "deep.json", "[".repeat(100_000));
    succeeds(&folder, "compile files.py:biased -t gfx942 --params model.safetensors -o biased.wtb");
    write(&folder, "cut.wtb", &read(&folder, "biased.wtb")[..500]);
    let lines = [
        "compile missing.py -t gfx942",
        "compile files.py:scael -t gfx942",
        "compile files.py:add -t sm_90a -D N=4 --emit hsaco",
        "compile files.py:biased -t gfx942",
        "compile files.py:biased -t gfx942 --params missing.safetensors",
        "compile files.py:biased -t gfx942 --params cut.safetensors",
        "compile newer.json -t gfx942",
        "compile deep.json -t gfx942",
        "compile biased.wtb -t gfx942",
        "run files.py:add,scale -D N=4",
        "run files.py:add -i a=cut.npy",
        "run files.py:add -i a=huge.npy",
        "run files.py:add -i a=complex.npy",
        "run files.py:add -i a=files.py",
        "run files.py:add -i a=x.npy",
        "run files.py:add -i a=x.npy -i b=halves.npy",
        "run files.py:add -i a=x.npy -i b=x.npy",
        "run files.py:add -i a=matrix.npy --check",
        "run files.py:scale -i x=matrix.npy",
        "run files.py:scale -i x=matrix.npy -i factr=2",
        "run files.py:scale -D N=3 --check",
        "run biased.wtb -i x=x.npy",
        "run biased.wtb -i x=doubles.npy --params model.safetensors",
        "run biased.wtb -i x=x.npy --params cut.safetensors",
        "run biased.wtb -i x=x.npy --params model.safetensors --check",
        "run cut.wtb -i x=x.npy",
    ];
    let report = |line: &str| {
        let line =
            if line.starts_with("run") { format!("{line} --device emulator") } else { line.to_owned() };
        format!("$ wavetile {line}\n{}\n", refused(&folder, &line))
    };
    insta::assert_snapshot!("files", lines.map(report).concat());
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = folder();
    let lines = [
        "",
        "frobnicate",
        "compile files.py",
        "compile -t gfx942",
        "compile files.py -t gfx942 sm_90a --emit asm",
    ];
    for line in lines.into_iter().chain([
        "run files.py -D N",
        "run files.py --device tpu",
        "emulate a.hsaco --kernel k",
    ]) {
        let (status, out, err) = wavetile(&folder, line);
        assert!(
            status == 2 && out.is_empty() && !err.is_empty(),
            "wavetile {line} gave {status}: {out}{err}"
        );
    }
}

#[test]
fn every_kind_of_output_is_emitted() {
    let folder = folder();
    let compile =
        |options: &str| succeeds(&folder, &format!("compile linear.py -D N=128 -D K=128 {options}"));
    let kinds = [
        ("-t amd/mi300x --emit asm", "v_mfma_f32_"),
        ("-t amd/mi300x --emit llvm", "@llvm.amdgcn.mfma."),
        ("-t nvidia/h100 --emit ptx", "wgmma.mma_async"),
        ("--emit ir", "gemm(xs, ws, acc, transpose_b)"),
    ];
    for (options, expected) in kinds {
        assert!(compile(options).contains(expected), "{options} gives no {expected}");
    }
    compile("-t gfx942:xnack- -o code.hsaco");
    let report: Value = serde_json::from_str(&compile("-t gfx942:xnack- sm_90a --json")).unwrap();
    assert_eq!(
        (&report["targets"], &report["path"]),
        (&["gfx942:xnack-", "sm_90a"].into(), &"linear.wtb".into())
    );
    let module = wavetile::Module::load(folder.path().join("linear.wtb")).unwrap();
    assert!(module.code("gfx942:xnack-").unwrap() == read(&folder, "code.hsaco"), "two compilations differ");
}

#[test]
fn a_script_its_ir_and_its_bundle_all_run() {
    let folder = folder();
    write(&folder, "x.npy", npy("<f4", "(2, 3)", &floats(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])));
    succeeds(&folder, "compile -t gfx942 files.py:scale,add -D N=3 -o both.wtb");
    succeeds(&folder, "compile files.py:scale -D N=3 -o scale.json");
    let files =
        ["files.py:scale", "files.py:scale --device interpreter", "scale.json --check", "both.wtb:scale"];
    for (n, file) in files.iter().enumerate() {
        succeeds(&folder, &format!("run {file} -i x=x.npy -i factor=-0.5 -o out/{n}"));
        let y = npy("<f4", "(2, 3)", &floats(&[-0.5, -1.0, -1.5, -2.0, -2.5, -3.0]));
        assert_eq!(read(&folder, &format!("out/{n}/y.npy")), y, "{file}");
        assert_eq!(
            read(&folder, &format!("out/{n}/total.npy")),
            npy("<f4", "(3,)", &floats(&[5.0, 7.0, 9.0])),
            "{file}"
        );
    }
}

#[test]
fn weights_reach_the_device_and_the_interpreter() {
    let folder = folder();
    write(&folder, "x.npy", npy("<f4", "(4,)", &floats(&[1.0, 2.0, 3.0, 4.0])));
    write(&folder, "model.safetensors", checkpoint());
    let out = succeeds(&folder, "run files.py:biased -i x=x.npy --params model.safetensors --check");
    assert!(
        out.starts_with("y: float32 (4,) [11.0, 22.0, 33.0, 44.0]\ny matches the interpreter in 4 elements"),
        "{out}"
    );
}

#[test]
fn a_check_makes_up_inputs_and_can_fail() {
    let folder = folder();
    let report: Value =
        serde_json::from_str(&succeeds(&folder, "run linear.py -D N=72 -D K=96 -i M=50 --check --json"))
            .unwrap();
    let check = &report["outputs"][0]["check"];
    assert_eq!((&check["passed"], &check["compared"]), (&true.into(), &3600.into()));
    let (status, out, _) = wavetile(&folder, "run files.py:cancel --check -o out");
    assert!(status == 1 && out.contains("differs from the interpreter in 1 of 1 elements"), "{out}");
    assert!(!folder.path().join("out").exists());
}

#[test]
fn our_code_objects_run_without_the_runtime() {
    let folder = folder();
    write(&folder, "x.npy", npy("<f4", "(1, 2)", &floats(&[1.0, 2.0])));
    write(&folder, "total.npy", npy("<f4", "(2,)", &floats(&[0.0; 2])));
    succeeds(&folder, "compile files.py:scale -t gfx942 -D N=2 --emit hsaco");
    let launch = "emulate files.hsaco --kernel scale_kernel --grid 1 --block 64";
    succeeds(&folder, &format!("{launch} -o out x.npy total.npy x.npy f32:3 i32:1"));
    assert_eq!(read(&folder, "out/arg2.npy"), npy("<f4", "(1, 2)", &floats(&[3.0, 6.0])));
    assert!(refused(&folder, &format!("{launch} x.npy")).contains("arguments"));
}

#[test]
fn scripts_and_code_objects_are_profiled() {
    let folder = folder();
    let line = "profile linear.py:linear -D N=128 -D K=256 -i M=128";
    let report = succeeds(&folder, &format!("{line} --trace trace.json"));
    assert!(report.contains("linear.py:") && report.contains("a model, not a measurement"), "{report}");
    let trace: Value = serde_json::from_slice(&read(&folder, "trace.json")).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "matrix"));
    let total = |line: &str, count: &str| {
        let report: Value = serde_json::from_str(&succeeds(&folder, &format!("{line} --json"))).unwrap();
        report["launches"][0]["total"][count].clone()
    };
    assert_eq!(total(line, "matrix_flops"), 2 * 128 * 128 * 256);

    write(&folder, "x.npy", npy("<f4", "(1, 2)", &floats(&[1.0, 2.0])));
    succeeds(&folder, "compile files.py:scale -t gfx942 -D N=2 --emit hsaco");
    let launch = "--kernel scale_kernel --grid 1 --block 64 x.npy x.npy x.npy f32:3 i32:1";
    assert!(total(&format!("profile files.hsaco {launch}"), "stored_bytes").as_u64().unwrap() >= 8);
    assert_eq!(wavetile(&folder, "profile files.hsaco").0, 1);
    assert_eq!(wavetile(&folder, "profile files.hsaco --kernel scale_kernel").0, 2);
}

#[test]
fn targets_are_listed() {
    let folder = folder();
    insta::assert_snapshot!("targets", succeeds(&folder, "targets"));
    let tags: Vec<Value> = serde_json::from_str(&succeeds(&folder, "targets --json")).unwrap();
    assert!(
        tags.iter().any(|tag| tag["tag"] == "amd/mi300x"
            && tag["architecture"] == "gfx942"
            && tag["wave_size"] == 64)
    );
}

#[test]
#[ignore = "needs WAVETILE_PYTHON, a Python with numpy and safetensors"]
fn the_interpreter_and_the_files_agree_with_numpy() {
    output(tool("WAVETILE_PYTHON").args(["tests/against_numpy.py", WAVETILE]))
        .unwrap_or_else(|report| panic!("{report}"));
}

#[test]
fn explain_reports_by_line_and_keeps_text_as_text() {
    let (folder, name) = (folder(), "<b>&'\".py");
    let script = "import wavetile.language as T
@T.jit
def f(x: T.Tensor((T.dynamic('M'), 32), T.float64), y: T.Tensor((32, 32), T.float32)):
    with T.Kernel(1, threads=64):
        s, f = T.alloc_shared((32, 32), T.int16), T.alloc_fragment((32, 32), T.int32)
        T.copy(x[0, 0], s)  # </code><script>alert(1)</script>
        T.gemm(s, s, f, clear_accum=True)
        for i, j in T.Parallel(32, 32):
            y[i, j] = f[i, j] + f[j, i]
";
    write(&folder, name, script);
    let report: Value = serde_json::from_str(&succeeds(&folder, &format!("explain {name} --json"))).unwrap();
    let kernel = &report["kernels"][0];
    let remark = |line: u32, kind: &str| {
        let line = kernel["lines"].as_array().unwrap().iter().find(|own| own["line"] == line).unwrap();
        let found = line["remarks"].as_array().unwrap().iter().find(|remark| remark["kind"] == kind);
        found.unwrap_or_else(|| panic!("no {kind} in {line:#}")).clone()
    };
    let load = remark(6, "access");
    assert_eq!((&load["buffer"], &load["bytes"], &load["masked"]), (&"x".into(), &16.into(), &true.into()));
    assert_eq!(remark(8, "conversion")["bytes"], 4096);
    assert_eq!(remark(7, "barrier")["global"], false);
    let tile = kernel["tiles"].as_array().unwrap().iter().find(|tile| tile["name"] == "s").unwrap();
    assert_eq!((&tile["bytes"], &tile["live"]), (&2048.into(), &serde_json::json!([6, 7])));

    let text = succeeds(&folder, &format!("explain {name}"));
    assert!(text.contains("gemm by the variant `loop`") && text.contains("`mfma` declined: "), "{text}");
    succeeds(&folder, &format!("explain {name} --html page.html"));
    let page = String::from_utf8(read(&folder, "page.html")).unwrap();
    assert!(!page.contains("<script") && !page.contains("<b>&"), "{page}");
    assert!(page.contains("&#60;script&#62;alert(1)") && page.contains("&#60;b&#62;&#38;&#39;&#34;.py"));
    assert_eq!(page.matches("<svg").count(), kernel["tiles"].as_array().unwrap().len() + 1);
    assert_eq!(wavetile(&folder, &format!("explain {name} --html {name}")).0, 1);
    assert!(succeeds(&folder, "explain linear.py -D N=256 -D K=256 -t sm_90a").contains("variant `tma`"));
}

#[test]
fn a_change_at_the_top_of_a_file_is_seen_however_it_is_made() {
    let changes = [
        "def setup():\n    CFG['k'] = 2\nsetup()",
        "def put(key, into):\n    into[key] = 2\ndef setup():\n    own = CFG\n    put('k', into=own)\n_ = setup()",
        "def register(f):\n    CFG.update(k=2)\n    return f\n@register\ndef other():\n    pass",
        "ALIAS = CFG\nALIAS['k'] = 2",
        "for each in [CFG]:\n    each['k'] += 1",
        "OLD = CFG\nCFG = OLD\nOLD['k'] = 2",
    ];
    let kernel = "@T.jit\ndef f(y: T.Tensor((1,))):\n    with T.Kernel(1):\n        T.fill(y, CFG['k'])\n";
    let folder = folder();
    for change in changes {
        let text = format!("import wavetile.language as T\nCFG = {{'k': 1}}\n{change}\n{kernel}");
        fs::write(folder.path().join("top.py"), text).unwrap();
        assert!(succeeds(&folder, "run top.py:f --device interpreter").contains("[2.0]"), "{change}");
    }
}

#[test]
fn a_race_between_workgroups_is_reported() {
    let text = "import wavetile.language as T\n@T.jit\ndef f(y: T.Tensor((1,))):\n    with T.Kernel(4):\n        y[0] += 1\n";
    let folder = folder();
    fs::write(folder.path().join("race.py"), text).unwrap();
    for how in ["--device emulator", "--device emulator --check", "--device interpreter"] {
        assert!(
            refused(&folder, &format!("run race.py {how}")).contains("one workgroup changes `y[0]`"),
            "{how}"
        );
    }
}
