//! Synchronisation by hand: known results, the instructions, and what goes wrong. More cases are in `tests/kernels/roles.py`.

use wavetile::builder::{Gemm, Order, Work};
use wavetile::prelude::*;
use wavetile_ir::interpret::{Argument, Array};
use wavetile_ir::{Unit, json};

use crate::harness::{self, Arguments, Function};

pub const GOLDEN: &str = "tests/golden/synchronization-v3.json";

fn script(name: &str) -> Function {
    Function::load("tests/scripts/synchronization.py", name, "")
}

fn a(n: u32) -> f64 {
    f64::from(n * 7 % 5) - 2.0
}

fn b(n: u32) -> f64 {
    f64::from(n % 11)
}

fn squared(n: u32) -> f64 {
    (0..64).map(|k| a(n / 64 * 64 + k) * a(k * 64 + n % 64)).sum()
}

fn arguments() -> [(&'static str, Argument); 2] {
    let matrix =
        |value: fn(u32) -> f64| Argument::Tensor(Array::from_values(DType::F16, &[64, 64], (0..).map(value)));
    [("a", matrix(a)), ("b", matrix(b))]
}

#[test]
fn every_step_gives_the_known_result_and_so_does_its_golden_file() {
    let mut results = script("every_step").run_on_both(&arguments());
    let golden: Unit = json::read(&std::fs::read_to_string(GOLDEN).unwrap()).unwrap();
    let stored =
        harness::interpret(&golden, &arguments().map(|(name, value)| (name.to_owned(), value)).into());
    results.push((GOLDEN.to_owned(), stored.unwrap().into_iter().map(|output| output.array).collect()));
    for (who, outputs) in results {
        assert!(outputs[0].values().eq((0..64 * 64).map(|n| squared(n) + b(n))), "{who}");
        assert!(outputs[1].values().eq([5.0, 5.0]), "{who}");
    }
}

#[test]
fn on_hopper_each_step_is_its_instruction() {
    let ptx = crate::nvidia::ptx(&script("every_step").compile("sm_90a").unwrap(), "sm_90a");
    let wanted = "griddepcontrol.wait griddepcontrol.launch_dependents setmaxnreg.inc setmaxnreg.dec mbarrier.init \
        mbarrier.expect_tx mbarrier.try_wait.parity shared::cluster.global.mbarrier cp.async.cg cp.async.mbarrier.arrive.noinc \
        cp.async.wait_group wgmma.mma_async wgmma.wait_group fence.proxy.async bar.arrive 2d.global.shared::cta \
        cp.async.bulk.wait_group fence.sc.gpu";
    for instruction in wanted.split_whitespace() {
        assert!(ptx.contains(instruction), "no {instruction} in:\n{ptx}");
    }
    assert!(!ptx.contains("nanosleep"), "something polls:\n{ptx}");
}

fn fault_on_the_emulator(name: &str) -> String {
    let (function, device) = (script(name), wavetile::emulator("gfx942").unwrap());
    let (module, unit) = (function.compile("gfx942").unwrap(), function.translate().unwrap());
    harness::execute(&device, &module, &unit.plans[0], &Arguments::new()).expect_err("it ran")
}

#[test]
fn a_deadlock_is_an_error_at_the_wait() {
    let unit = script("too_few_arrive").translate().unwrap();
    let interpreted = harness::interpret(&unit, &Arguments::new()).expect_err("it ran");
    assert!(interpreted.contains("`ready[0]`, which has 128 of its 256 arrivals"), "{interpreted}");
    for fault in [interpreted, fault_on_the_emulator("too_few_arrive")] {
        assert!(fault.contains("deadlock") && fault.contains("synchronization.py:55"), "{fault}");
    }
}

#[test]
fn the_sanitizer_finds_a_tile_that_is_freed_before_it_is_read() {
    let fault = fault_on_the_emulator("frees_too_early");
    assert!(fault.contains("LDS race"), "{fault}");
}

#[kernel]
fn square(f: &Builder, x: Tensor<f16, 64, 64>) -> (Tensor, Tensor) {
    let (y, done) = (f.output("y", DType::F32, [64, 64]), f.output("done", DType::I32, [1]));
    for block in f.kernel(1, 256) {
        let (tile, result) =
            (f.shared("tile", DType::F16, [64, 64]), f.shared("result", DType::F32, [64, 64]));
        let (acc, full) = (f.fragment("acc", DType::F32, [64, 64]), f.barriers(&[1, 128]).nth(1));
        if f.in_warpgroups(&[0]) {
            acc.clear();
            full.wait(0);
            acc.start_gemm(tile, tile, Gemm::default());
            f.wait_for(Work::Gemms, 0);
            acc.copy_to(result);
            result.start_store(y);
            f.wait_for(Work::Stores, 0);
        } else {
            x.start_load(tile, full);
            full.arrive();
        }
        if f.elect(0) {
            f.ordered(Order::Release, || done.atomic_store(&[block], 7));
        }
    }
    (y, done)
}

#[test]
fn rust_has_roles_too() {
    let device = harness::device();
    let x = HostTensor::from_f64(DType::F16, &[64, 64], &Vec::from_iter((0..64 * 64).map(a))).unwrap();
    let (y, done) = square::new(&device).launch(&device.upload(&x).unwrap()).unwrap();
    assert_eq!(y.download().unwrap().to_f64(), Vec::from_iter((0..64 * 64).map(squared)));
    assert_eq!(done.download().unwrap().to_f64(), [7.0]);
}
