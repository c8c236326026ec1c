//! The workarounds that no comparison of results can show. `tests/kernels/errata.py` and `miscompiles.py` have the others.

use crate::amd::assembly;
use crate::cases;
use crate::harness::{AMD, Function, in_parallel};

const SCRIPT: &str = "tests/kernels/errata.py";

#[test]
fn a_barrier_in_a_loop_waits_for_the_previous_stores() {
    let kernel = Function::load(SCRIPT, "neighbours", "");
    for (target, wait) in
        [("gfx942", "vmcnt(0)"), ("gfx1100", "s_waitcnt_vscnt null, 0x0"), ("gfx1201", "s_wait_storecnt")]
    {
        let text = assembly(&kernel, target);
        let (before, _) = text.split_once("s_barrier").unwrap();
        let (_, top) = before.rsplit_once("\n.LBB").unwrap();
        assert!(top.contains(wait), "{target}: {top}");
    }
}

#[test]
fn a_dot_product_of_halves_is_used_only_when_it_is_asked_for() {
    let asking = crate::rows::all(wavetile_rocm::Rocm, "gfx90a", |name| name == "v_dot2_f32_f16");
    for target in AMD {
        assert!(!assembly(&Function::load(SCRIPT, "halves", ""), target).contains("v_dot2"), "{target}");
        assert!(assembly(&asking, target).contains("v_dot2"), "{target}");
    }
}

/// gfx1150 has a workaround of its own, and gfx1151 lacks a hazard of gfx1100's.
#[test]
fn rdna_3_5_is_right_and_has_no_hazard() {
    let path = "tests/kernels/attention.py";
    let case = cases::parse(path, &std::fs::read_to_string(path).unwrap()).remove(0);
    in_parallel(&["gfx1150", "gfx1151"], |target| {
        case.check_against(&case.function(), &[target]).map_err(|failure| failure.to_string())
    });
}

#[test]
fn tiles_are_dealt_to_as_many_dies_as_the_device_has() {
    let text = "import wavetile.language as T
@T.jit
def f(a: T.Tensor((16, 16), T.float16), units: T.Tensor((500,), T.int32)):
    with T.Kernel(500, threads=64) as tile:
        s, acc = T.alloc_shared((16, 16), T.float16), T.alloc_fragment((16, 16), T.float32)
        T.copy(a, s)
        T.gemm(s, s, acc, clear_accum=True)
        if T.get_thread_binding() == 0:
            T.atomic_add(units[tile], T.get_num_sms())
";
    let (function, device) = (Function::new("f.py", text, "f", &[]), wavetile::emulator("gfx942").unwrap());
    for (target, units) in [("gfx942", 304), ("amd/mi300a", 228), ("gfx942:cu=76", 76)] {
        let loaded = device.load(&function.compile(target).unwrap()).unwrap().function("f").unwrap();
        let zeros = |dtype, shape: &[u64], bytes| {
            device.upload(&wavetile::HostTensor::from_bytes(dtype, shape, vec![0; bytes]).unwrap()).unwrap()
        };
        let (a, counts) =
            (zeros(wavetile::DType::F16, &[16, 16], 512), zeros(wavetile::DType::I32, &[500], 2000));
        loaded.call(wavetile::args![&a, &counts]).unwrap();
        assert_eq!(counts.download().unwrap().to_vec::<i32>().unwrap(), [units; 500], "{target}");
    }
}

#[test]
fn an_old_bundle_runs_on_the_emulator_with_a_warning() {
    let folder = tempfile::tempdir().unwrap();
    let inputs = folder.path().join("inputs.safetensors");
    crate::formats::write_inputs(&inputs);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_wavetile"));
    command
        .args(["run", "tests/golden/constructs-v1.wtb:portable", "--device", "emulator", "--params"])
        .arg(&inputs);
    let output =
        command.args(["x", "a"].map(|name| format!("-i{name}={}", inputs.display()))).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.matches("warning: hardware erratum").count() == 1, "{said}");
}
