//! `Params`: binding, hints, budgets and derived weights.

use std::os::unix::fs::FileExt;

use wavetile_ir::Size;
use wavetile_ir::host::Storage;
use wavetile_runtime::ErrorKind::{Argument, OutOfMemory, Weights};
use wavetile_runtime::internal::Allocation;
use wavetile_runtime::{Checkpoint, HostTensor, Params, args};

use crate::checkpoints::awkward;
use crate::mock::{Gpu, gpu, gpu_with_hipfile};
use crate::plans::*;
use crate::{eventually, refused};

#[test]
fn l1_tensors_load_from_any_offset() {
    let folder = tempfile::tempdir().unwrap();
    let path = write(&folder, "model.safetensors", awkward());
    for (_, device) in [gpu(), gpu_with_hipfile()] {
        let params = Params::open(&device, &path).unwrap();
        let [a, b, c] = ["a", "b", "c"].map(|name| params.tensor(name).unwrap());
        assert_eq!(
            (a.download().unwrap().bytes(), c.download().unwrap().shape()),
            (&[1, 2, 3][..], &[0, 4][..])
        );
        let affine = function(&device, affine(1));
        assert_eq!(values(&affine.call(args![&b, 2, 0]).unwrap()[0]), [3.0, -4.5]);
        refused(
            affine.call(args![&upload(&device, &[0.0; 2]), 1, 0, y = &b]),
            Argument,
            &["`y` is written, but is a weight"],
        );
        refused(a.copy_from(&HostTensor::from_slice(&[3], &[0u8; 3]).unwrap()), Argument, &["is a weight"]);
    }
}

#[test]
fn l3_memory_is_bounded_and_does_not_grow_between_rounds() {
    const TENSOR: usize = 16 << 20;
    let folder = tempfile::tempdir().unwrap();
    let entry = |n: usize| {
        (
            format!("w{n}"),
            serde_json::json!({"dtype": "U8", "shape": [TENSOR], "data_offsets": [n * TENSOR, (n + 1) * TENSOR]}),
        )
    };
    let header = serde_json::Value::Object((0..8).map(entry).collect()).to_string();
    let path = write(
        &folder,
        "model.safetensors",
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
    );
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    file.write_all_at(&[7], (8 + header.len() + 8 * TENSOR - 1) as u64).unwrap();
    let (gpu, device) = gpu();
    for _ in 0..3 {
        let params = Params::open(&device, &path).unwrap();
        let last = params.tensor("w7").unwrap();
        assert_eq!(
            last.slice(0, TENSOR as u64 - 2..TENSOR as u64).unwrap().download().unwrap().bytes(),
            [0, 7]
        );
        assert_eq!(gpu.state().used_bytes(), TENSOR);
        params.checkpoint().names().for_each(|name| params.prefetch(name).unwrap());
        eventually(|| params.report().staged_bytes == 8 * TENSOR as u64);
        assert!(gpu.state().pinned.values().sum::<usize>() <= 128 << 20);
        drop((params, last));
        let state = gpu.state();
        assert_eq!((state.used_bytes(), state.pinned.len(), state.peak_bytes), (0, 0, 8 * TENSOR));
    }
}

#[test]
fn weights_are_read_once_and_hints_change_no_result() {
    let folder = tempfile::tempdir().unwrap();
    let (gpu, device) = gpu();
    let params = Params::open(&device, stack_weights(&folder, 6, 3000)).unwrap();
    let x = upload(&device, &counting(0, 3000));
    for with_hints in [true, false, true] {
        let y = function(&device, stack(6, 3000, with_hints)).call(args![&x, weights = &params]).unwrap();
        assert_eq!(values(&y[0]), stack_result(6, 3000));
    }
    let report = params.report();
    assert_eq!(
        report.to_string(),
        "0 bytes through hipFile, 72000 through pinned staging (this device has no hipFile table)"
    );
    assert_eq!(report.resident_bytes, 72_000);
    drop((params, x, device));
    gpu.assert_idle();
}

#[test]
fn weights_are_checked_again_when_bound() {
    let folder = tempfile::tempdir().unwrap();
    let ((gpu, device), path) = (gpu(), stack_weights(&folder, 2, 4));
    let (params, x) = (Params::open(&device, &path).unwrap(), upload(&device, &[0.0; 4]));
    let call = |plan, params| function(&device, plan).call(args![&x, params]);
    refused(call(stack(3, 4, true), &params), Weights, &["model.safetensors` has no weight `w2`"]);
    refused(
        call(stack(2, 5, true), &params),
        Weights,
        &["`w0` was compiled as (5,) of float32", "has (4,) of float32"],
    );
    let mut halves = stack(2, 4, true);
    halves.tensors[2].dtype = wavetile_runtime::DType::F16;
    refused(call(halves, &params), Weights, &["`w1` was compiled as (4,) of float16"]);
    let elsewhere = Params::open(&crate::mock::gpu().1, &path).unwrap();
    refused(call(stack(2, 4, true), &elsewhere), Argument, &["`weights` is on"]);
    assert!(gpu.state().launches.is_empty());
}

#[test]
fn a_prefetch_returns_at_once_and_a_launch_waits_only_for_its_own() {
    let folder = tempfile::tempdir().unwrap();
    let (gpu, device) = gpu_with_hipfile();
    let params = Params::open(&device, stack_weights(&folder, 4, 3000)).unwrap();
    gpu.state().files.stall_at = Some(4001 + 3 * 12_000 + 4096);
    params.prefetch("w3").unwrap();
    eventually(|| gpu.state().files.stalled == 1);
    let x = upload(&device, &counting(0, 3000));
    assert_eq!(
        values(&function(&device, stack(2, 3000, true)).call(args![&x, &params]).unwrap()[0]),
        stack_result(2, 3000)
    );
    std::thread::scope(|scope| {
        let all = scope
            .spawn(|| values(&function(&device, stack(4, 3000, false)).call(args![&x, &params]).unwrap()[0]));
        eventually(|| gpu.state().launches.len() == 2 + 3);
        gpu.state().files.stall_at = None;
        assert_eq!(all.join().unwrap(), stack_result(4, 3000));
    });
}

#[test]
fn the_budget_holds_under_several_threads() {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = Checkpoint::open(stack_weights(&folder, 8, 1500)).unwrap();
    for (weights, (gpu, device)) in [(1, gpu()), (2, gpu_with_hipfile()), (5, gpu())] {
        let (params, x) = (Params::new(&device, &checkpoint).unwrap(), upload(&device, &counting(0, 1500)));
        params.set_budget(Some(weights * 6000 + 10)).unwrap();
        let work = |thread: usize| {
            let (stack, stream) =
                (function(&device, stack(5 + thread, 1500, thread != 1)), device.new_stream().unwrap());
            let results: Vec<_> =
                (0..10).map(|_| stack.call_on(&stream, args![&x, &params]).unwrap()).collect();
            results.iter().for_each(|y| assert_eq!(values(&y[0]), stack_result(5 + thread, 1500)));
            let held = gpu.state().memory.values().filter(|bytes| **bytes == 6000).count();
            assert!(held as u64 <= weights, "the driver has handed out {held} weights");
        };
        std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
        assert_eq!(params.report().peak_resident_bytes, weights * 6000);
        drop((params, x, device));
        gpu.assert_idle();
    }
}

#[test]
fn released_weights_go_first_and_held_ones_never() {
    let folder = tempfile::tempdir().unwrap();
    let (_, device) = gpu();
    let params = Params::open(&device, stack_weights(&folder, 3, 25)).unwrap();
    ["w0", "w1", "w2"].iter().for_each(|name| drop(params.tensor(name).unwrap()));
    params.release("w1").unwrap();
    params.set_budget(Some(200)).unwrap();
    let held = ["w0", "w2"].map(|name| params.tensor(name).unwrap());
    assert_eq!((params.report().resident_bytes, params.report().staged_bytes), (200, 300));
    refused(
        params.tensor("w1"),
        OutOfMemory,
        &["`w1` needs 100 bytes beside the 200 that are in use, and the budget is 200"],
    );
    refused(params.set_budget(Some(199)), OutOfMemory, &["held as tensors"]);
    drop(held);
    params.set_budget(Some(99)).unwrap();
    let x = upload(&device, &[0.0; 25]);
    refused(
        function(&device, stack(3, 25, true)).call(args![&x, &params]),
        OutOfMemory,
        &["the budget is 99"],
    );
    params.set_budget(None).unwrap();
    assert_eq!(values(&params.tensor("w1").unwrap()), counting(1, 25));
}

#[test]
fn a_model_larger_than_the_device_runs_with_no_budget() {
    let folder = tempfile::tempdir().unwrap();
    for with_hints in [false, true] {
        let gpu = Gpu::default();
        gpu.state().capacity = 5 * 4000;
        let device = gpu.open(None, Allocation::Exact);
        let (params, x) = (
            Params::open(&device, stack_weights(&folder, 12, 1000)).unwrap(),
            upload(&device, &counting(0, 1000)),
        );
        let y = function(&device, stack(12, 1000, with_hints)).call(args![&x, &params]).unwrap();
        assert_eq!(values(&y[0]), stack_result(12, 1000));
    }
}

#[test]
fn a_derived_weight_is_computed_once_for_all_modules_and_streams() {
    let folder = tempfile::tempdir().unwrap();
    let (gpu, device) = gpu();
    let (params, x) =
        (Params::open(&device, stack_weights(&folder, 1, 4)).unwrap(), upload(&device, &[0.5; 4]));
    let doublings = || gpu.state().launches.iter().filter(|symbol| *symbol == "double").count();
    let call_twice = || {
        let callers = [0; 2].map(|_| (function(&device, derive()), device.new_stream().unwrap()));
        let results =
            callers.each_ref().map(|(derive, stream)| derive.call_on(stream, args![&x, &params]).unwrap());
        results.iter().rev().for_each(|y| assert_eq!(values(&y[0]), [0.5, 4.5, 8.5, 12.5]));
    };
    call_twice();
    assert_eq!(doublings(), 2);
    // Each stage needs room for its source and itself, and no more.
    params.set_budget(Some(0)).unwrap();
    params.set_budget(Some(31)).unwrap();
    refused(
        function(&device, derive()).call(args![&x, &params]),
        OutOfMemory,
        &["`2*w0` needs 16 bytes beside the 16"],
    );
    params.set_budget(Some(32)).unwrap();
    call_twice();
    assert_eq!(doublings(), 4);
}

#[test]
fn a_function_can_return_part_of_a_derived_weight() {
    let folder = tempfile::tempdir().unwrap();
    let (_, device) = gpu();
    let (params, mut plan) =
        (Params::open(&device, stack_weights(&folder, 1, 4)).unwrap(), Builder(derive()));
    let tail = plan.tensor("tail", &[Size::Const(2)], Storage::View { base: 2, offset: Size::Const(8) });
    let outputs = function(&device, plan.returning(tail)).call(args![&upload(&device, &[0.0; 4]), &params]);
    drop(params);
    assert_eq!(values(&outputs.unwrap()[1]), [4.0, 6.0]);
}

#[test]
fn a_derivation_that_fails_is_not_kept() {
    let folder = tempfile::tempdir().unwrap();
    let (_, device) = gpu();
    let (params, x) =
        (Params::open(&device, stack_weights(&folder, 1, 4)).unwrap(), upload(&device, &[0.0; 4]));
    let broken = function_with(&device, derive(), |kernels| {
        kernels[DOUBLE as usize][0].grid[1] = Size::Const(1 << 20)
    });
    refused(broken.call(args![&x, &params]), Argument, &["grid"]);
    assert_eq!(
        values(&function(&device, derive()).call(args![&x, &params]).unwrap()[0]),
        [0.0, 4.0, 8.0, 12.0]
    );
}

#[test]
fn a_checkpoint_that_changes_while_bound_is_refused() {
    for (_, device) in [gpu(), gpu_with_hipfile()] {
        let folder = tempfile::tempdir().unwrap();
        let path = stack_weights(&folder, 4, 2000);
        let (params, file) = (
            Params::open(&device, &path).unwrap(),
            std::fs::File::options().write(true).open(&path).unwrap(),
        );
        // A download that replaces the file by renaming does no harm.
        std::fs::rename(write(&folder, "new", "another model"), &path).unwrap();
        assert_eq!(values(&params.tensor("w0").unwrap()), counting(0, 2000));
        file.write_all_at(&[9], 14_000).unwrap();
        file.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
        refused(params.tensor("w1"), Weights, &["`w1`", "has changed since it was opened"]);
        file.set_len(5000).unwrap();
        refused(params.tensor("w2"), Weights, &["it had 36001 bytes, and has 5000"]);
        refused(params.checkpoint().read("w3"), Weights, &["has changed"]);
        assert_eq!(
            (values(&params.tensor("w0").unwrap()), params.report().resident_bytes),
            (counting(0, 2000), 8000)
        );
    }
}

#[test]
fn dropping_params_in_mid_load_is_safe() {
    let folder = tempfile::tempdir().unwrap();
    let (gpu, device) = gpu_with_hipfile();
    let checkpoint = Checkpoint::open(stack_weights(&folder, 30, 5000)).unwrap();
    for round in 0..60 {
        let params = Params::new(&device, &checkpoint).unwrap();
        checkpoint.names().for_each(|name| params.prefetch(name).unwrap());
        (0..round).for_each(|_| std::thread::yield_now());
    }
    drop(device);
    gpu.assert_idle();
}

#[test]
fn each_rank_loads_only_its_slice() {
    let (folder, shape) = (tempfile::tempdir().unwrap(), [7, 700, 501]);
    let whole = counting(0, shape.iter().product());
    let file =
        safetensors(259, &[("w", "F32", &shape, &bytes(&whole)), ("packed", "F4", &[2, 4], &[1, 2, 3, 4])]);
    let checkpoint = Checkpoint::open(write(&folder, "model.safetensors", file)).unwrap();
    let (_, device) = gpu_with_hipfile();
    for (axis, range) in [(0, 2..5), (1, 3..699), (2, 1..500), (2, 500..501), (1, 0..700), (2, 9..9)] {
        let part = checkpoint.slice(|name, _| (name == "w").then(|| (axis, range.clone()))).unwrap();
        let inner: usize = shape[axis + 1..].iter().product();
        let kept =
            whole.iter().filter(|value| range.contains(&((**value as usize / inner % shape[axis]) as u64)));
        let (expected, params) = (kept.copied().collect::<Vec<_>>(), Params::new(&device, &part).unwrap());
        let w = params.tensor("w").unwrap();
        assert!(
            values(&w) == expected && part.read("w").unwrap().bytes() == bytes(&expected),
            "{axis} {range:?}"
        );
        let report = params.report();
        assert_eq!(w.shape()[axis], range.end - range.start);
        assert_eq!(report.direct_bytes + report.staged_bytes, 4 * expected.len() as u64);
    }
    let packed =
        |range: std::ops::Range<u64>| checkpoint.slice(|name, _| (name != "w").then(|| (1, range.clone())));
    assert_eq!(packed(2..4).unwrap().read("packed").unwrap().bytes(), [2, 4]);
    refused(packed(1..3), Argument, &["do not lie in whole bytes"]);
    refused(packed(2..5), Argument, &["`packed` of shape (2, 4) has no indices 2..5 along axis 1"]);
    refused(packed(2..4).unwrap().slice(|_, _| Some((0, 0..1))), Argument, &["cannot be sliced again"]);
}

#[test]
fn a_long_load_tells_its_progress() {
    let (folder, (gpu, device)) = (tempfile::tempdir().unwrap(), gpu_with_hipfile());
    let params = Params::open(&device, stack_weights(&folder, 4, 3000)).unwrap();
    params.set_budget(Some(47_999)).unwrap();
    refused(params.load(|_, _| ()), OutOfMemory, &["the weights have 48000 bytes, and the budget is 47999"]);
    params.set_budget(None).unwrap();
    gpu.state().files.stall_at = Some(4001 + 3 * 12_000 + 4096);
    let mut told = Vec::new();
    let progress = |done, total| {
        told.push((done, total));
        if done == 36_000 {
            gpu.state().files.stall_at = None;
        }
    };
    params.load(progress).unwrap();
    assert!(
        told.is_sorted() && told.contains(&(36_000, 48_000)) && told.ends_with(&[(48_000, 48_000)]),
        "{told:?}"
    );
    assert_eq!(
        (params.report().pending_bytes, values(&params.tensor("w3").unwrap())),
        (0, counting(3, 3000))
    );
}

#[test]
fn a_prefetch_evicts_what_is_needed_later_and_that_comes_back() {
    let (folder, (_, device)) = (tempfile::tempdir().unwrap(), gpu());
    let params = Params::open(&device, stack_weights(&folder, 20, 25)).unwrap();
    let (stack, x) = (function(&device, stack(20, 25, true)), upload(&device, &counting(0, 25)));
    params.set_budget(Some(1900)).unwrap();
    for _ in 0..5 {
        assert_eq!(values(&stack.call(args![&x, &params]).unwrap()[0]), stack_result(20, 25));
    }
    // Evicting the least recently used would read all 2000 bytes in every pass.
    let report = params.report();
    assert!(report.staged_bytes <= 2000 + 4 * 300 && report.peak_resident_bytes == 1900, "{report:?}");
}

#[test]
fn a_tensor_of_more_than_2_gb_arrives_whole() {
    const BYTES: u64 = (1 << 31) + 4097;
    let folder = tempfile::tempdir().unwrap();
    let header =
        serde_json::json!({"w": {"dtype": "U8", "shape": [BYTES], "data_offsets": [0, BYTES]}}).to_string();
    let path = write(
        &folder,
        "model.safetensors",
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
    );
    let (file, marks) =
        (std::fs::File::options().write(true).open(&path).unwrap(), [5, (1 << 31) + 1, BYTES - 1]);
    marks.iter().for_each(|at| file.write_all_at(&[*at as u8 | 64], 8 + header.len() as u64 + at).unwrap());
    let w = Params::open(&gpu().1, &path).unwrap().tensor("w").unwrap();
    for at in marks {
        assert_eq!(w.slice(0, at - 1..at + 1).unwrap().download().unwrap().bytes(), [0, at as u8 | 64]);
    }
}
