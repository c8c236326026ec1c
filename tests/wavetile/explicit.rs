//! Vendors' instructions, `print` and `assert`. The rest of the lower level has cases in `tests/kernels/`.

use std::cell::RefCell;
use std::process::Command;

use wavetile::{DType, HostTensor, args};
use wavetile_ir::bind::Number;
use wavetile_ir::interpret::{Argument, Array, Interpreter};

use crate::harness::{self, Arguments, Function};

fn instructions(name: &str) -> Function {
    Function::load("tests/scripts/instructions.py", name, "")
}

fn tensor(name: &str, dtype: DType, shape: &[u64], value: impl Fn(u32) -> f64) -> (String, Argument) {
    (name.to_owned(), Argument::Tensor(Array::from_values(dtype, shape, (0..).map(value))))
}

fn on_gfx942(name: &str, arguments: &Arguments) -> Vec<f64> {
    let function = instructions(name);
    let (module, unit) = (function.compile("gfx942").unwrap(), function.translate().unwrap());
    let device = wavetile::emulator("gfx942").unwrap();
    harness::execute(&device, &module, &unit.plans[0], arguments).unwrap()[0].values().collect()
}

#[test]
fn amd_instructions_do_what_the_hardware_does() {
    let word = |n: u32| n.wrapping_mul(2_654_435_761);
    let swapped = on_gfx942("swapped", &[tensor("x", DType::U32, &[300], |n| word(n).into())].into());
    assert_eq!(swapped, (0..300).map(|n| f64::from(word(n).swap_bytes())).collect::<Vec<_>>());
    let firsts = on_gfx942("first_lanes", &[tensor("x", DType::I32, &[128], |n| f64::from(n) + 5.0)].into());
    assert_eq!(firsts, [[5.0; 64], [69.0; 64]].concat());

    let (a, b) = (|n| f64::from(word(n) % 9) - 4.0, |n| f64::from(word(n + 999) % 7) - 3.0);
    let operands = [tensor("a", DType::F16, &[16, 16], a), tensor("b", DType::F16, &[16, 16], b)];
    let product = |n: u32| (0..16).map(|k| a(n / 16 * 16 + k) * b(n % 16 * 16 + k)).sum::<f64>();
    assert_eq!(on_gfx942("by_hand", &operands.into()), (0..256).map(product).collect::<Vec<_>>());
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
    command.args([
        "compile",
        "tests/scripts/instructions.py:by_hand",
        "-t",
        "gfx942",
        "--emit",
        "asm",
        "-o",
        "-",
    ]);
    let assembly = harness::output(&mut command).unwrap();
    assert!(
        assembly.contains("v_mfma") && !assembly.contains("ds_"),
        "registers went through memory:\n{assembly}"
    );
}

#[test]
fn the_interpreter_passes_over_hints_and_names_what_it_cannot_run() {
    let (name, x) = tensor("x", DType::I32, &[300], f64::from);
    for (who, outputs) in instructions("hinted").run_on_both(&[(&name, x)]) {
        assert!(outputs[0].values().eq((1..=300).map(f64::from)), "on {who}");
    }
    let unit = instructions("first_lanes").translate().unwrap();
    let fault = harness::interpret(&unit, &[tensor("x", DType::I32, &[128], f64::from)].into()).unwrap_err();
    assert!(
        fault.contains("cannot run `T.rocm.readfirstlane`") && fault.contains("y[t] = T.rocm"),
        "{fault}"
    );
}

#[test]
fn a_barrier_follows_the_wait_for_what_an_instruction_wrote() {
    let module = instructions("fetched").compile("sm_90a").unwrap();
    let ptx = String::from_utf8_lossy(module.code("sm_90a").unwrap()).into_owned();
    let [wait, read] = ["cp.async.wait_group 0", "ldmatrix"].map(|text| ptx.find(text).expect(text));
    assert!(ptx[wait..read].contains("bar.sync"), "{ptx}");
}

#[test]
#[ignore = "needs WAVETILE_PTXAS, the path of NVIDIA's assembler"]
fn ptxas_assembles_nvidia_instructions() {
    for name in ["hinted", "swapped", "fetched", "gathered"] {
        harness::ptxas(&instructions(name).compile("sm_90a").unwrap()).unwrap();
    }
    for name in ["talks", "checks"] {
        harness::ptxas(&Function::load("tests/scripts/reports.py", name, "").compile("sm_90a").unwrap())
            .unwrap();
    }
}

#[test]
fn loops_share_their_tiles_where_a_ring_for_each_would_not_fit() {
    let benchmark = std::fs::read_to_string("benches/compile_scaling.py").unwrap();
    let script = benchmark.split("\"\"\"").nth(3).unwrap().replace("range(count)", "range(10)");
    let module =
        Function::new("layers.py", &script.replace(", count", ""), "layers", &[]).compile("sm_90a").unwrap();
    assert!(String::from_utf8_lossy(module.code("sm_90a").unwrap()).contains("wgmma"));
}

#[test]
fn misused_instructions_are_refused() {
    let calls = [
        "T.ptx.prmt.b32(1, 2, 3)",
        "T.rocm.s_setpri(1)",
        "T.rocm.s_setprio(4)",
        "T.rocm.s_setprio(t)",
        "T.rocm.s_setprio()",
        "T.rocm.s_setprio(level=1)",
        "T.rocm.readfirstlane(x[t])",
        "T.rocm.mfma_f32_16x16x16_f16(x[0:3], x[0:4], x[0:4])",
        "for i in T.Parallel(8): T.rocm.readfirstlane(i)",
    ];
    let refusal = |call: &str| {
        let text = format!(
            "import wavetile.language as T\n@T.jit\ndef f(x: T.Tensor((8,), T.float16)):\n    with T.Kernel(1):\n        t = T.get_thread_binding()\n        {call}\n"
        );
        Function::new("f.py", &text, "f", &[]).compile("amd/mi300x").expect_err(call)
    };
    insta::assert_snapshot!(calls.map(refusal).join("\n"));
}

#[test]
fn prints_are_the_same_on_the_interpreter_and_the_device() {
    let lines = |b: u32| {
        let row =
            (0..3).map(|i| format!("workgroup {b}: row f[{i}] = {}.5\n", 3 * b + i)).collect::<String>();
        format!(
            "workgroup {b}: n is 3 True\nworkgroup {b}: k=0, and half of it is 0.00\nworkgroup {b}: k=1, and half of it is 0.50\n{row}\
             workgroup {b}, i=1: -1099511627776\nworkgroup {b}, i=151: -166026255794176\n\
             workgroup {b}, thread 126: last\nworkgroup {b}, thread 127: last\n"
        )
    };
    let unit = Function::load("tests/scripts/reports.py", "talks", "").translate().unwrap();
    let x = Array::from_values(DType::F16, &[2, 3], (0..).map(|n| f64::from(n) + 0.5));
    let folder = tempfile::tempdir().unwrap();
    let header = "{'descr': '<f2', 'fortran_order': False, 'shape': (2, 3), }";
    let file = [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), &x.bytes].concat();
    std::fs::write(folder.path().join("x.npy"), file).unwrap();

    let printed = RefCell::new(String::new());
    let arguments =
        [("x".to_owned(), Argument::Tensor(x)), ("n".to_owned(), Argument::Scalar(Number::Int(3)))];
    Interpreter::new(&unit)
        .print(&|text| *printed.borrow_mut() += text)
        .run(&unit.plans[0], &arguments.into())
        .unwrap();
    assert_eq!(printed.into_inner(), lines(0) + &lines(1));
    for device in ["interpreter", "emulator"] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
        command.args(["run", "tests/scripts/reports.py:talks", "-i", "n=3", "--device", device, "-i"]);
        let printed = harness::output(command.arg(format!("x={}", folder.path().join("x.npy").display())));
        assert_eq!(printed.unwrap(), lines(0) + &lines(1), "on the {device}");
    }
}

#[test]
fn a_full_log_says_so() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wavetile"));
    let printed =
        harness::output(command.args(["run", "tests/scripts/reports.py:chatters", "--device", "emulator"]));
    let printed = printed.unwrap();
    assert_eq!(printed.lines().count(), (1 << 18) / 5 + 1);
    assert!(printed.ends_with("log was full after 52428 lines\n"));
}

#[test]
fn the_interpreter_names_a_failed_assertion() {
    let unit = Function::load("tests/scripts/reports.py", "checks", "").translate().unwrap();
    let arguments = [tensor("index", DType::I32, &[3, 100], |n| if n == 231 { 64.0 } else { 0.0 })];
    assert!(
        harness::interpret(&unit, &arguments.into()).unwrap_err().contains("failed for workgroup 2, i=31")
    );
}

#[test]
fn a_kernel_reaches_tensors_by_their_addresses() {
    let device = harness::device();
    let upload = |dtype, shape: &[u64], value: fn(u32) -> f64| {
        let values = Vec::from_iter((0..shape.iter().product::<u64>() as u32).map(value));
        device.upload(&HostTensor::from_f64(dtype, shape, &values).unwrap()).unwrap()
    };
    let matrices =
        [upload(DType::F16, &[3, 10], f64::from), upload(DType::F16, &[6, 10], |n| f64::from(n) * 8.0)];
    let sources = [matrices[0].address() as i64, 0, matrices[1].address() as i64];
    let sources = device.upload(&HostTensor::from_slice(&[3], &sources).unwrap()).unwrap();
    let (rows, total) =
        (upload(DType::I32, &[3], |n| [3.0, 0.0, 6.0][n as usize]), upload(DType::F32, &[10, 4], |_| 0.5));
    instructions("gathered").load_on(&device).call(args![&sources, &rows, total.address() as i64]).unwrap();
    device.synchronize().unwrap();
    let sum = |n: u32| f64::from(n % 4 * 10 + n / 4) * if n % 4 < 3 { 9.0 } else { 8.0 } + 0.5;
    assert_eq!(total.download().unwrap().to_f64(), Vec::from_iter((0..40).map(sum)));
}

#[test]
fn the_manuals_examples_agree_with_the_interpreter() {
    let manual = std::fs::read_to_string("docs/language.md").unwrap();
    let blocks = manual.split("```python\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let text = blocks.collect::<Vec<_>>().join("\n");
    let functions = text.split("\n@T.").filter(|rest| rest.starts_with("jit") || rest.starts_with("program"));
    let header = |function: &str| {
        let name = function.split_once("def ").unwrap().1.split_once('(').unwrap().0;
        let sizes = if name == "linear" { "N=72 K=40" } else { "" };
        format!("# case {name}: {sizes} | M=70 n=520 stride=1 by=3\n")
    };
    let can_run = |function: &&str| !function.contains("T.Params") && !function.contains("T.ptr");
    let headers: String = functions.filter(can_run).map(header).collect();
    let cases = crate::cases::parse("language.py", &(headers + &text));
    harness::in_parallel(&cases, |case| case.check().map_err(|failure| failure.to_string()));
}
