//! Graph replay: when a graph is made, updated and replayed, and that no result depends on which.

use wavetile_runtime::{Device, ErrorKind, Params, args};

use crate::mock::gpu;
use crate::plans::*;
use crate::refused;

#[test]
fn equal_calls_replay_one_graph_and_reuse_their_scratch() {
    let (gpu, device) = gpu();
    let (affine, x) = (function(&device, affine(9)).with_graphs(), upload(&device, &counting(0, 1000)));
    for _ in 0..20 {
        assert_eq!(values(&affine.call(args![&x, 1, 2]).unwrap()[0]), counting(18, 1000));
    }
    let (counts, allocations) = {
        let state = gpu.state();
        (state.graph_counts, state.allocations)
    };
    assert!(
        counts[0] <= 2 && counts[1..] == [0, 20 - counts[0]] && allocations == 3,
        "{counts:?}, {allocations}"
    );
    drop((affine, x, device));
    gpu.assert_idle();
}

#[test]
fn hip_neither_captures_nor_updates_and_makes_no_graph_for_a_call_that_never_recurs() {
    let (gpu, device) = gpu();
    call_in_many_ways(&device);
    let affine = function(&device, affine(3)).with_graphs();
    let (x, y) = (upload(&device, &[0.0]), upload(&device, &[0.0]));
    assert_eq!(gpu.state().graph_counts, [0; 3]);
    for step in 0..60 {
        affine.call(args![&x, 1, step / 3].output(&y)).unwrap();
        assert_eq!(values(&y), [(step / 3 * 3) as f32]);
    }
    assert_eq!(gpu.state().graph_counts, [20, 0, 40]);
    assert_eq!(gpu.state().captures_begun, 0);
    drop((affine, x, y, device));
    gpu.assert_idle();
}

/// Makes 38 calls with graphs that launch something, no two of them alike.
pub fn call_in_many_ways(device: &Device) {
    let affine = function(device, affine(3)).with_graphs();
    let streams = [device.stream().clone(), device.new_stream().unwrap()];
    let call = |step: usize| {
        let x = upload(device, &counting(0, step * 301));
        let y = affine.call_on(&streams[step % 2], args![&x, 1, step]).unwrap();
        affine.call_on(&streams[step / 2 % 2], args![&y[0], 1, 1]).unwrap().single().unwrap()
    };
    let results: Vec<_> = (0..20).map(call).collect();
    for (step, y) in results.iter().enumerate().rev() {
        assert_eq!(values(y), counting(3 * step + 3, step * 301));
    }
    refused(affine.call(args![&results[1], 1]), ErrorKind::Argument, &["`b` is missing"]);
}

#[test]
fn weights_that_are_not_resident_are_streamed_with_no_graph() {
    let (folder, (gpu, device)) = (tempfile::tempdir().unwrap(), gpu());
    let params = Params::open(&device, stack_weights(&folder, 6, 100)).unwrap();
    let (stack, x) =
        (function(&device, stack(6, 100, true)).with_graphs(), upload(&device, &counting(0, 100)));
    let y = upload(&device, &counting(0, 100));
    for (budget, is_replayed) in [(None, true), (Some(800), false), (None, true)] {
        params.set_budget(budget).unwrap();
        let before = gpu.state().graph_counts[2];
        for _ in 0..4 {
            assert_eq!(values(&stack.call(args![&x, &params].output(&y)).unwrap()[0]), stack_result(6, 100));
        }
        assert_eq!(gpu.state().graph_counts[2] > before, is_replayed);
    }
}
