//! Long runs, each in a process of its own so that nothing else is counted.

use std::sync::atomic::Ordering::Relaxed;

use wavetile_runtime::{DType, Params, args};

use crate::libraries::in_own_process;
use crate::mock::{gpu_with_hipfile, idle};
use crate::plans::*;

/// Runs `work(thread, round)` on four threads in two halves, and asserts that the second leaves nothing behind.
fn assert_steady(rounds: usize, work: impl Fn(usize, usize) + Sync, settle: impl Fn()) {
    let half = || {
        let run = |thread| (0..rounds / 8).for_each(|round| work(thread, round));
        std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|thread| scope.spawn(move || run(thread)));
            threads.into_iter().for_each(|thread| thread.join().unwrap())
        });
        settle();
        let files = std::fs::read_dir("/proc/self/fd").unwrap().count();
        (idle::HEAP_BYTES.load(Relaxed), idle::HANDLES.load(Relaxed), files)
    };
    let (before, after) = (half(), half());
    // The tables of the locks and of the mock grow a little with the threads and blocks that they have met.
    assert!(
        after.0 - before.0 < 12_000 && (after.1, after.2) == (before.1, before.2),
        "{before:?}, then {after:?}"
    );
}

#[test]
fn a_call_allocates_nothing_on_the_host() {
    let device = idle::device();
    let linear = device.load(&idle::linear()).unwrap().function("linear").unwrap();
    let [x, w, y] = [100, 4096, 100].map(|rows| device.empty(DType::F16, &[rows, 4096]).unwrap());
    let calls = || {
        linear.call(args![&x, &w].output(&y)).unwrap();
        linear.call(args![&y, w = &w]).unwrap();
        idle::ALLOCATIONS.get()
    };
    assert_eq!(calls(), calls());
    // SAFETY: the memory and the stream are the device's own.
    let borrowing = || unsafe {
        let x = device.borrow_tensor(x.address(), DType::F16, x.shape(), None, ()).unwrap();
        linear.call_on(&device.borrow_stream(std::ptr::null_mut()).unwrap(), args![&x, &w]).unwrap();
        idle::ALLOCATIONS.get()
    };
    let counts = [0; 4].map(|_| borrowing());
    assert_eq!(counts[1], counts[3]);
}

#[test]
fn a_million_launches_leak_nothing() {
    in_own_process(&[], || {
        let device = idle::device();
        let linear = device.load(&idle::linear()).unwrap().function("linear").unwrap();
        let (streams, w) =
            ([0; 3].map(|_| device.new_stream().unwrap()), device.empty(DType::F16, &[4096, 4096]).unwrap());
        let inputs: Vec<_> = (1..200).map(|rows| w.slice(0, 0..rows).unwrap()).collect();
        let launch = |thread: usize, round: usize| {
            linear
                .call_on(&streams[thread % 3], args![&inputs[(round / 20 * 7) % inputs.len()], &w])
                .unwrap();
        };
        assert_steady(1_000_000, launch, || device.trim_memory().unwrap());
    });
}

#[test]
fn a_thousand_loads_and_drops_leak_nothing() {
    in_own_process(&[], || {
        let (folder, (gpu, device)) = (tempfile::tempdir().unwrap(), gpu_with_hipfile());
        let (weights, bundle) = (stack_weights(&folder, 3, 700), folder.path().join("stack.wtb"));
        module(stack(3, 700, true)).save(&bundle).unwrap();
        let cycle = |thread: usize, round: usize| {
            let stack = device
                .load(&wavetile_runtime::Module::load(&bundle).unwrap())
                .unwrap()
                .function("stack")
                .unwrap();
            let (params, length) = (Params::open(&device, &weights).unwrap(), (round * 37 + thread) % 700);
            let y = stack.call(args![&upload(&device, &counting(0, length)), &params]).unwrap();
            assert_eq!(values(&y[0]), stack_result(3, length));
        };
        assert_steady(1000, cycle, || {
            device.trim_memory().unwrap();
            gpu.state().launches = Vec::new();
        });
        drop(device);
        gpu.assert_idle();
    });
}
