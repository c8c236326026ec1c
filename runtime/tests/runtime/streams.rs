//! The order of work across streams, and the lifetime of what it uses.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use wavetile_runtime::internal::Allocation;
use wavetile_runtime::{DType, ErrorKind, HostTensor, args};

use crate::mock::{Gpu, gpu};
use crate::plans::*;
use crate::refused;

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    /// Any mix of calls, copies and drops on three streams gives what doing them one by one would.
    #[test]
    fn uses_of_a_tensor_keep_their_order(is_pooled: bool, steps in prop::collection::vec((0..7, 0..3usize, 0..4usize, 1..4usize), 0..60)) {
        let gpu = Gpu::default();
        let device = gpu.open(None, if is_pooled { Allocation::Pooled } else { Allocation::Exact });
        let affine = function(&device, affine(2));
        let mut streams = [device.stream().clone(), device.new_stream().unwrap(), device.new_stream().unwrap()];
        let mut model = [1.0, 2.0, 3.0, 4.0];
        let mut tensors = model.map(|value| upload(&device, &[value]));
        for (step, (action, stream, from, distance)) in steps.into_iter().enumerate() {
            let (to, args) = ((from + distance) % 4, args![&tensors[from], 1, step]);
            match action {
                0 | 1 => tensors[to] = affine.call_on(&streams[stream], args).unwrap().single().unwrap(),
                2 => drop(affine.call_on(&streams[stream], args.output(&tensors[to])).unwrap()),
                _ => drop(args),
            }
            match action {
                0..=2 => model[to] = model[from] + 2.0 * step as f32,
                3 => prop_assert_eq!(values(&tensors[to]), [model[to]]),
                4 if stream == 0 => (tensors[to], model[to]) = (device.zeros(DType::F32, &[1]).unwrap(), 0.0),
                4 => (tensors[to], model[to]) = (upload(&device, &[7.0]), 7.0),
                5 => {
                    tensors[to].copy_from(&HostTensor::from_slice(&[1], &[9.0f32]).unwrap()).unwrap();
                    model[to] = 9.0;
                }
                _ => streams[stream] = device.new_stream().unwrap(),
            }
        }
        drop(affine);
        prop_assert_eq!(tensors.map(|tensor| values(&tensor)[0]), model);
        drop((streams, device));
        gpu.assert_idle();
    }
}

#[test]
fn events_time_and_order_work() {
    let (_, device) = gpu();
    let (affine, x) = (function(&device, affine(3)), upload(&device, &[1.0]));
    let start = device.stream().record().unwrap();
    affine.call(args![&x, 1, 1]).unwrap();
    let (stop, other) = (device.stream().record().unwrap(), device.new_stream().unwrap());
    other.wait_for(&stop).unwrap();
    other.synchronize().unwrap();
    assert!(stop.is_done().unwrap());
    affine.call(args![&x, 1, 1]).unwrap();
    assert_eq!(device.stream().record().unwrap().elapsed_since(&start).unwrap(), Duration::from_millis(6));
    refused(start.elapsed_since(&stop), ErrorKind::Argument, &["3 ms after the end"]);
    refused(gpu().1.stream().wait_for(&stop), ErrorKind::Argument, &["another device"]);
}

#[test]
fn independent_streams_do_not_wait_for_each_other() {
    let (gpu, device) = gpu();
    let (hang, affine, x) =
        (impostor(&device, "hang"), function(&device, affine(2)), upload(&device, &[1.0]));
    gpu.state().hangs = true;
    hang.call(args![&x, 0, 0]).unwrap();
    let y = affine.call_on(&device.new_stream().unwrap(), args![&upload(&device, &[2.0]), 3, 0]).unwrap();
    assert_eq!([values(&y[0]), values(&x)], [[18.0], [1.0]]);
    gpu.state().hangs = false;
}

#[test]
fn borrowed_memory_keeps_its_owner_until_the_work_is_done() {
    let (gpu, device) = gpu();
    let (affine, owner) = (function(&device, affine(1)), Arc::new(upload(&device, &counting(0, 8))));
    // SAFETY: the elements are the owner's last four.
    let x =
        unsafe { device.borrow_tensor(owner.address() + 16, DType::F32, &[4], None, owner.clone()) }.unwrap();
    let y = affine.call(args![&x, 2, 0]).unwrap().single().unwrap();
    drop(x);
    assert_eq!(Arc::strong_count(&owner), 2);
    device.synchronize().unwrap();
    assert_eq!((Arc::strong_count(&owner), values(&y)), (1, vec![8.0, 10.0, 12.0, 14.0]));
    // SAFETY: the device's own stream outlives this statement.
    let z =
        affine.call_on(&unsafe { device.borrow_stream(device.stream().as_raw()) }.unwrap(), args![&y, 1, 1]);
    assert_eq!(values(&z.unwrap()[0]), [9.0, 11.0, 13.0, 15.0]);
    // SAFETY: it is the handle for each thread's own stream, which is never destroyed.
    assert!(unsafe { device.borrow_stream(std::ptr::without_provenance_mut(2)) }.unwrap().as_raw().is_null());
    drop((affine, owner, y, device));
    gpu.assert_idle();
}

#[test]
fn a_borrow_for_each_call_waits_for_nothing_and_owners_go_in_batches() {
    let (gpu, device) = gpu();
    let (affine, owner) = (function(&device, affine(1)), Arc::new(upload(&device, &[1.0])));
    // SAFETY: the element is the owner's, and the stream is the device's own.
    let call = || unsafe {
        let x = device.borrow_tensor(owner.address(), DType::F32, &[1], None, owner.clone()).unwrap();
        affine.call_on(&device.borrow_stream(device.stream().as_raw()).unwrap(), args![&x, 2, 1]).unwrap()
    };
    (0..20).for_each(|_| drop(call()));
    assert_eq!(Arc::strong_count(&owner), 21);
    for _ in 0..100 {
        assert_eq!(values(&call()[0]), [3.0]);
    }
    assert!(Arc::strong_count(&owner) < 70);
    while Arc::strong_count(&owner) > 1 {
        device.synchronize().unwrap();
    }
    drop((affine, owner, device));
    gpu.assert_idle();
}

#[test]
fn many_threads_with_changing_shapes_leak_nothing() {
    let (gpu, device) = gpu();
    let module = module(affine(2));
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let (device, module) = (&device, &module);
            scope.spawn(move || {
                for round in 0..250 {
                    let (affine, stream) = (
                        device.load(module).unwrap().function("affine").unwrap(),
                        device.new_stream().unwrap(),
                    );
                    let length = (round * 37 + thread) % 700;
                    let y = affine
                        .call_on(&stream, args![&upload(device, &counting(0, length)), 1, round])
                        .unwrap();
                    assert_eq!(values(&y[0]), counting(2 * round, length));
                }
            });
        }
    });
    assert!(gpu.state().peak_bytes < 200_000, "{}", gpu.state().peak_bytes);
    drop(device);
    gpu.assert_idle();
}
