//! What goes wrong on a device: each fault gives an error of its own kind.

use std::time::Duration;

use wavetile_runtime::ErrorKind::{Fault, Forked, OutOfMemory, Timeout};
use wavetile_runtime::{DType, Params, args};

use crate::libraries::in_own_process;
use crate::mock::gpu;
use crate::plans::*;
use crate::refused;

#[test]
fn a_fault_carries_the_drivers_whole_report_and_poisons_the_device() {
    let (gpu, device) = gpu();
    let (stray, x) = (impostor(&device, "stray"), upload(&device, &[1.0]));
    let folder = tempfile::tempdir().unwrap();
    let params = Params::open(&device, stack_weights(&folder, 1, 4)).unwrap();
    let y = stray.call(args![&x, 0, 0]).unwrap().single().unwrap();
    let report = "stray access of 4 bytes\n  at 0x8\n  in no allocation";
    std::thread::scope(|scope| {
        scope.spawn(|| refused(device.synchronize(), Fault, &[report]));
        refused(y.download(), Fault, &[report]);
    });
    refused(stray.call(args![&x, 0, 0]), Fault, &["faulted earlier", report]);
    refused(x.download(), Fault, &[report]);
    refused(device.empty(DType::F32, &[1]), Fault, &[report]);
    refused(params.tensor("w0"), Fault, &[report]);
    drop((stray, x, y, params, device));
    gpu.assert_idle();
}

#[test]
fn waits_for_a_hung_kernel_time_out_and_the_device_recovers() {
    let (gpu, device) = gpu();
    let (hang, affine, x) =
        (impostor(&device, "hang"), function(&device, affine(1)), upload(&device, &[1.0]));
    gpu.state().hangs = true;
    device.set_timeout(Some(Duration::from_millis(5)));
    hang.call(args![&x, 0, 0]).unwrap();
    let y = affine.call(args![&x, 3, 0]).unwrap().single().unwrap();
    refused(device.synchronize(), Timeout, &["5ms"]);
    refused(device.stream().record().unwrap().synchronize(), Timeout, &[]);
    refused(y.download(), Timeout, &[]);
    gpu.state().hangs = false;
    device.set_timeout(Some(Duration::from_secs(60)));
    assert_eq!(values(&y), [3.0]);
}

#[test]
fn dropping_everything_around_a_hung_kernel_neither_blocks_nor_frees_what_it_uses() {
    let (gpu, device) = gpu();
    gpu.state().hangs = true;
    device.set_timeout(Some(Duration::from_millis(5)));
    impostor(&device, "hang").call(args![&upload(&device, &[1.0]), 0, 0]).unwrap();
    drop(device);
    let state = gpu.state();
    assert_eq!((state.memory.len(), state.modules.len()), (2, 1));
}

#[test]
fn running_out_of_memory_in_mid_program_leaves_the_device_usable() {
    let (gpu, device) = gpu();
    gpu.state().capacity = 40_000;
    let (affine, x) = (function(&device, affine(3)), upload(&device, &counting(0, 4096)));
    refused(
        affine.call(args![&x, 1, 1]),
        OutOfMemory,
        &["allocating `y`", "no room for 16384 bytes: 7232 of 40000 are free"],
    );
    assert_eq!(gpu.state().launches.len(), 1);
    // This fits only if the block that the pool has kept goes back to the driver.
    assert_eq!(
        values(&affine.call(args![&x.slice(0, 0..2500).unwrap(), 1, 1]).unwrap()[0]),
        counting(3, 2500)
    );
    refused(device.empty(DType::F32, &[1 << 50]), OutOfMemory, &[]);
    drop((affine, x, device));
    gpu.assert_idle();
}

#[test]
fn a_forked_child_is_refused_and_can_drop_its_handles() {
    in_own_process(&[], || {
        let (_, device) = gpu();
        let folder = tempfile::tempdir().unwrap();
        let params = Params::open(&device, stack_weights(&folder, 2, 4)).unwrap();
        let (stack, x) = (function(&device, stack(2, 4, true)), upload(&device, &counting(0, 4)));
        let y = stack.call(args![&x, &params]).unwrap().single().unwrap();
        // SAFETY: the child only uses the runtime, as a user's would, and ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let errors =
                [stack.call(args![&x, &params]).err(), y.download().err(), params.prefetch("w0").err()];
            drop((stack, x, y, params, device));
            let all_refused =
                errors.iter().all(|error| error.as_ref().is_some_and(|error| error.kind() == Forked));
            // SAFETY: it ends the child without running the parent's test harness in it.
            unsafe { libc::_exit(i32::from(!all_refused)) };
        }
        let mut status = -1;
        // SAFETY: the pointer is to a local.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, values(&y)), (0, stack_result(2, 4)));
    });
}
