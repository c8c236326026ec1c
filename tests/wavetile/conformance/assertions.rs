//! Who is told of a failed `assert`, and when.

use std::sync::Barrier;

use wavetile_runtime::internal::RecordedCall;

use super::*;

const FAILURE: &str =
    "the assertion `index[b, i] < 50` failed for workgroup 2, i=31: an index is 64\n --> reports.py:25:20";

type Wait<'a> = &'a dyn Fn(&Tensor) -> wavetile::Result<()>;

/// A function that asserts, an argument that passes and one that fails.
fn checker(subject: &Subject, name: &str) -> (Function, Tensor, Tensor) {
    static MODULE: OnceLock<Module> = OnceLock::new();
    let module = MODULE.get_or_init(|| {
        let compiler = Compiler::new().target(subject.device.target()).unwrap();
        let script = Script::load("tests/scripts/reports.py").unwrap();
        let module = compiler.compile_all(&script, &["checks", "checks_twice", "checks_and_stores"]).unwrap();
        Module::from_bytes(&module.module().to_bytes().unwrap()).unwrap()
    });
    let [good, bad] = [49, 64].map(|value| {
        let index: Vec<i32> = (0..300).map(|at| if at == 231 { value } else { 7 }).collect();
        subject.upload(&index).reshape(&[3, 100]).unwrap()
    });
    (subject.device.load(module).unwrap().function(name).unwrap(), good, bad)
}

/// A failure that an ended thread leaves goes to any other, so on a GPU these tests must not run beside the rest.
fn on_each_driver_alone(test: impl Fn(&Subject)) {
    if !is_real() || is_own_process() {
        on_each_driver(test);
    }
}

#[test]
fn each_wait_reports_a_failure_once_and_the_device_goes_on() {
    on_each_driver_alone(|subject @ Subject { device, .. }| {
        let (checks, good, bad) = checker(subject, "checks");
        let twice = checker(subject, "checks_twice").0;
        let waits: [Wait; 3] =
            [&|_| device.synchronize(), &|_| device.stream().record()?.synchronize(), &|y| {
                y.download().map(drop)
            }];
        for function in [&checks, &twice, &twice.with_graphs()] {
            for wait in waits {
                let y = function.call(args![&bad]).unwrap();
                assert_eq!(wait(&y[0]).unwrap_err().to_string(), FAILURE);
                let y = function.call(args![&good]).unwrap();
                wait(&y[0]).unwrap();
                assert_eq!(values(&y[0]), values(&good));
            }
        }
    });
}

#[test]
fn a_call_that_asserts_does_not_wait() {
    on_each_driver(|subject @ Subject { device, controls }| {
        let (twice, good, _) = checker(subject, "checks_twice");
        controls.iter().for_each(|controls| controls.hang(true));
        controls.iter().for_each(|_| device.set_timeout(Some(Duration::ZERO)));
        let y = twice.call(args![&good]);
        controls.iter().for_each(|controls| controls.hang(false));
        controls.iter().for_each(|_| device.set_timeout(None));
        assert_eq!(values(&y.unwrap()[0]), values(&good));
    });
}

/// Waits as another framework would, with no report to this thread.
fn wait_elsewhere(device: &Device) {
    std::thread::scope(|scope| scope.spawn(|| device.synchronize().unwrap()).join().unwrap());
}

#[test]
fn the_next_call_reports_a_failure_that_no_wait_of_ours_has() {
    on_each_driver_alone(|subject @ Subject { device, .. }| {
        let (affine, x) = (subject.function("affine"), subject.upload(&[5]));
        let (checks, good, bad) = checker(subject, "checks");
        let y = device.empty(DType::I32, &[3, 100]).unwrap();
        let repeat = RecordedCall::of(&checks, &args![&good].output(&y))
            .expect("an assertion does not keep a call from being recorded");
        // SAFETY: the tensors are like the first call's, and outlive the work.
        let again =
            |x: &Tensor| unsafe { repeat.launch(&[x.address(), y.address(), 0], device.stream().as_raw()) };
        again(&bad).unwrap().unwrap();
        wait_elsewhere(device);
        assert!(again(&good).is_none());
        refused(
            affine.call(args![&x, 2, 0]),
            ErrorKind::Assertion,
            &format!("in an earlier call: {FAILURE}"),
        );
        again(&good).unwrap().unwrap();
        device.synchronize().unwrap();
        assert_eq!(values(&y), values(&good));
    });
}

#[test]
fn a_failure_goes_to_its_own_thread_and_to_readers_of_its_results() {
    on_each_driver_alone(|subject @ Subject { device, .. }| {
        let (checks, good, bad) = checker(subject, "checks");
        let (turn, wrong) = (Barrier::new(2), OnceLock::new());
        let seen = std::thread::scope(|scope| {
            let failing = scope.spawn(|| {
                wrong.set(checks.call(args![&bad])).unwrap();
                turn.wait();
                turn.wait();
                device.synchronize()
            });
            turn.wait();
            let own = device.synchronize().and_then(|()| checks.call(args![&good])?[0].download());
            let others = wrong.get().unwrap().clone().and_then(|y| y[0].download());
            turn.wait();
            (own, others, failing.join().unwrap())
        });
        assert_eq!(seen.0.unwrap().to_vec::<i32>().unwrap(), values(&good));
        refused(seen.1, ErrorKind::Assertion, FAILURE);
        refused(seen.2, ErrorKind::Assertion, FAILURE);

        std::thread::scope(|scope| scope.spawn(|| checks.call(args![&bad]).unwrap()).join().unwrap());
        refused(device.synchronize(), ErrorKind::Assertion, FAILURE);
        device.synchronize().unwrap();
    });
}

#[test]
fn threads_that_come_and_go_reuse_their_records() {
    // The module is compiled once, for the device under test.
    if is_real() {
        return;
    }
    let (device, controls) = wavetile_emulator::controlled_device("gfx942", Interface::Hip).unwrap();
    let subject = Subject { device, controls: None };
    let (checks, good, _) = checker(&subject, "checks");
    let (y, mut counts) = (subject.device.empty(DType::I32, &[3, 100]).unwrap(), Vec::new());
    for _ in 0..300 {
        let prepare = || assert!(RecordedCall::of(&checks, &args![&good].output(&y)).is_some());
        std::thread::scope(|scope| scope.spawn(prepare).join().unwrap());
        counts.push(controls.in_use());
    }
    assert_eq!(counts[0], counts[299]);
}

#[test]
fn a_program_that_fails_stores_nothing() {
    on_each_driver_alone(|subject| {
        let (function, good, bad) = checker(subject, "checks_and_stores");
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("y.safetensors");
        refused(function.call(args![&bad].store_in(&path)), ErrorKind::Assertion, FAILURE);
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        function.call(args![&good].store_in(&path)).unwrap();
        assert_eq!(
            Checkpoint::open(&path).unwrap().read("y").unwrap().to_vec::<i32>().unwrap(),
            values(&good)
        );
    });
}

#[test]
fn a_first_call_can_be_captured_by_another_framework_and_its_replays_report() {
    if is_real() {
        return;
    }
    let (device, _) = wavetile_emulator::controlled_device("gfx942", Interface::Hip).unwrap();
    let (subject, hip) = (Subject { device, controls: None }, wavetile_emulator::hip_table());
    let ((checks, good, bad), device) = (checker(&subject, "checks"), &subject.device);
    let (y, stream) = (device.empty(DType::I32, &[3, 100]).unwrap(), device.stream().as_raw());
    let (mut capture, mut graph) = (std::ptr::null_mut(), std::ptr::null_mut());
    // SAFETY: the handles are live, and the tensors outlive the graph's launches.
    unsafe {
        assert_eq!((hip.set_device)(device.ordinal() as i32), 0);
        assert_eq!((hip.stream_begin_capture)(stream, wavetile_runtime::hip::CAPTURE_MODE_GLOBAL), 0);
        checks.call(args![&good].output(&y)).unwrap();
        assert_eq!((hip.stream_end_capture)(stream, &mut capture), 0);
        assert_eq!((hip.graph_instantiate_with_flags)(&mut graph, capture, 0), 0);
        assert_eq!((hip.graph_launch)(graph, stream), 0);
        device.synchronize().unwrap();
        good.copy_from(&bad.download().unwrap()).unwrap();
        for _ in 0..2 {
            assert_eq!((hip.graph_launch)(graph, stream), 0);
            refused(device.synchronize(), ErrorKind::Assertion, FAILURE);
        }
    }
}
