//! What every driver must do. It runs on the emulator's HIP and ROCR tables, or on the GPU that `WAVETILE_DEVICE`
//! names. A fault loses a GPU for the whole process, so there those tests start a process of their own.

use std::fmt::Debug;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use safetensors::tensor::{Dtype, TensorView};
use wavetile::{
    Checkpoint, Compiler, DType, Device, ErrorKind, Function, HostTensor, Module, Params, Script, Tensor,
    args,
};
use wavetile_emulator::{Controls, Interface};

mod assertions;

const WEIGHT_LENGTH: usize = 2050;

struct Subject {
    device: Device,
    /// `None` on a real GPU.
    controls: Option<Arc<Controls>>,
}

fn is_real() -> bool {
    std::env::var("WAVETILE_DEVICE").is_ok_and(|name| !name.starts_with("emulator"))
}

/// Runs a test on each driver. On the emulator, everything must then have been given back.
fn on_each_driver(test: impl Fn(&Subject)) {
    if is_real() {
        return test(&Subject { device: crate::harness::device(), controls: None });
    }
    for interface in [Interface::Hip, Interface::Hsa] {
        println!("on {interface:?}");
        let (device, controls) = wavetile_emulator::controlled_device("gfx942", interface).unwrap();
        let controls = Arc::new(controls);
        test(&Subject { device, controls: Some(controls.clone()) });
        assert_eq!(controls.in_use(), 0);
    }
}

/// Runs the calling test again in a new process, which must end well, and there gives true.
fn is_own_process() -> bool {
    if let Some(mut command) = own_process() {
        let printed = crate::harness::output(&mut command).unwrap_or_else(|complaint| panic!("{complaint}"));
        assert!(printed.contains("running 1 test"), "{printed}");
        return false;
    }
    true
}

/// What runs the calling test in a new process, unless this is that process.
fn own_process() -> Option<Command> {
    const CHILD: &str = "WAVETILE_TEST_CHILD";
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact"]).env(CHILD, "1");
    std::env::var_os(CHILD).is_none().then_some(command)
}

fn numbers(seed: u64, length: usize) -> Vec<i32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| rng.i32(..)).collect()
}

fn mapped(x: &[i32], a: i32, b: i32) -> Vec<i32> {
    x.iter().map(|x| x.wrapping_mul(a).wrapping_add(b)).collect()
}

fn thrice(x: &[i32], b: i32) -> Vec<i32> {
    mapped(&mapped(&mapped(x, b, b), b, b), b, b)
}

fn stacked(x: &[i32], layers: u64) -> Vec<i32> {
    (0..layers).fold(x.to_vec(), |x, n| {
        let w = numbers(n, WEIGHT_LENGTH).into_iter().rev();
        x.iter().zip(w).map(|(x, w)| x.wrapping_mul(3).wrapping_add(w)).collect()
    })
}

fn write_weights(folder: &Path, length: usize) -> PathBuf {
    let weights: Vec<_> = (0..8).map(|n| host(&numbers(n, length))).collect();
    let views = weights
        .iter()
        .enumerate()
        .map(|(n, w)| (format!("w{n}"), TensorView::new(Dtype::I32, vec![length], w.bytes()).unwrap()));
    safetensors::serialize_to_file(views, None, &folder.join("model.safetensors")).unwrap();
    folder.join("model.safetensors")
}

fn host(values: &[i32]) -> HostTensor {
    HostTensor::from_slice(&[values.len() as u64], values).unwrap()
}

fn values(tensor: &Tensor) -> Vec<i32> {
    tensor.download().unwrap().to_vec().unwrap()
}

#[track_caller]
fn refused<T: Debug>(result: wavetile::Result<T>, kind: ErrorKind, part: &str) {
    let error = result.expect_err("it should be refused");
    assert!(error.kind() == kind && error.to_string().contains(part), "{error:?}");
}

impl Subject {
    fn module(&self) -> &'static Module {
        static MODULE: OnceLock<Module> = OnceLock::new();
        MODULE.get_or_init(|| {
            let folder = tempfile::tempdir().unwrap();
            let checkpoint = Checkpoint::open(write_weights(folder.path(), WEIGHT_LENGTH)).unwrap();
            let compiler = Compiler::new().target(self.device.target()).unwrap().params(&checkpoint);
            let names = ["affine", "thrice", "mirrors", "stack", "snapshots", "rows", "slow"];
            let module = compiler.compile_all(&Script::load("tests/scripts/runtime.py").unwrap(), &names);
            Module::from_bytes(&module.unwrap().module().to_bytes().unwrap()).unwrap()
        })
    }

    fn function(&self, name: &str) -> Function {
        self.device.load(self.module()).unwrap().function(name).unwrap()
    }

    fn upload(&self, values: &[i32]) -> Tensor {
        self.device.upload(&host(values)).unwrap()
    }

    /// `on_a_gpu`, or the smaller number that the emulator has time for.
    fn scaled(&self, on_a_gpu: usize, emulated: usize) -> usize {
        if self.controls.is_some() { emulated } else { on_a_gpu }
    }
}

#[test]
fn memory_goes_there_and_back() {
    on_each_driver(|subject @ Subject { device, .. }| {
        assert!(
            device.compute_units() > 0 && device.free_memory().unwrap() <= device.total_memory().unwrap()
        );
        for length in [0, 1, 1000, (1 << 20) + 3] {
            let x = numbers(length as u64, length);
            let tensor = subject.upload(&x);
            assert!(values(&tensor) == x);
            drop(tensor);
            // This takes the same block, with the old values in it.
            let zeros = device.zeros(DType::U8, &[(4 * length as u64).saturating_sub(1)]).unwrap();
            assert!(zeros.download().unwrap().bytes().iter().all(|byte| *byte == 0));
        }
        let matrix = subject.upload(&[0; 12]).reshape(&[3, 4]).unwrap();
        matrix
            .slice(1, 1..3)
            .unwrap()
            .copy_from(&HostTensor::from_slice(&[3, 2], &[1, 2, 3, 4, 5, 6]).unwrap())
            .unwrap();
        assert_eq!(values(&matrix), [0, 1, 2, 0, 0, 3, 4, 0, 0, 5, 6, 0]);
    });
}

#[test]
fn uses_of_a_tensor_keep_their_order_across_streams() {
    on_each_driver(|subject @ Subject { device, .. }| {
        let (affine, mut rng) = (subject.function("affine"), fastrand::Rng::with_seed(1));
        let mut streams = [0; 7].map(|_| device.new_stream().unwrap());
        let length = subject.scaled(1 << 18, 70);
        let mut model = [0, 1, 2, 3].map(|seed| numbers(seed, length));
        let mut tensors = model.each_ref().map(|x| subject.upload(x));
        for step in 0..300 {
            let (stream, from) = (rng.usize(..7), rng.usize(..4));
            let to = (from + rng.usize(1..4)) % 4;
            let args = args![&tensors[from], 3, step];
            match rng.u8(..20) {
                ..8 => tensors[to] = affine.call_on(&streams[stream], args).unwrap().single().unwrap(),
                8..17 => drop(affine.call_on(&streams[stream], args.output(&tensors[to])).unwrap()),
                action => {
                    drop(args);
                    match action {
                        17 => assert!(values(&tensors[to]) == model[to], "at step {step}"),
                        18 => {
                            (tensors[to], model[to]) =
                                (device.zeros(DType::I32, &[length as u64]).unwrap(), vec![0; length])
                        }
                        _ => streams[stream] = device.new_stream().unwrap(),
                    }
                    continue;
                }
            }
            model[to] = mapped(&model[from], 3, step);
        }
        assert!(tensors.each_ref().map(values) == model);
    });
}

#[test]
fn a_long_line_of_launches_keeps_each_ones_arguments() {
    on_each_driver(|subject| {
        let (affine, mut expected) = (subject.function("affine"), numbers(0, 5));
        let mut x = subject.upload(&expected);
        for step in 0..2200 {
            (x, expected) =
                (affine.call(args![&x, 3, step]).unwrap().single().unwrap(), mapped(&expected, 3, step));
        }
        assert_eq!(values(&x), expected);
    });
}

/// Each launch's first workgroups read what the last ones of the launch before wrote, in memory that is reused.
#[test]
fn a_launch_that_starts_early_sees_all_of_the_one_before() {
    on_each_driver(|subject| {
        let (plain, lengths) =
            (subject.function("mirrors"), &[999, 3, 70_001, 3_000_001][..subject.scaled(4, 1)]);
        for (function, &length) in [&plain, &plain.with_graphs()]
            .into_iter()
            .flat_map(|function| std::iter::repeat(function).zip(lengths))
        {
            let x = numbers(5, length);
            let (expected, x) = ((0..20).fold(x.clone(), |x, _| mapped(&x, 3, 1)), subject.upload(&x));
            let results: Vec<_> =
                (0..subject.scaled(50, 2)).map(|_| function.call(args![&x]).unwrap()).collect();
            assert!(results.iter().all(|y| values(&y[0]) == expected));
        }
    });
}

#[test]
fn events_order_and_time_work_and_another_frameworks_memory_and_streams_are_borrowed() {
    on_each_driver(|subject @ Subject { device, .. }| {
        let (affine, x, other) = (subject.function("affine"), numbers(0, 3000), device.new_stream().unwrap());
        let start = device.stream().record().unwrap();
        let y = Arc::new(affine.call(args![&subject.upload(&x), 5, 1]).unwrap().single().unwrap());
        let stop = device.stream().record().unwrap();
        // SAFETY: the elements are `y`'s, the event orders their use, and `other` outlives its borrower.
        let (alias, stream) = unsafe {
            let alias = device.borrow_tensor(y.address() + 4, DType::I32, &[2999], None, y.clone());
            (alias.unwrap(), device.borrow_stream(other.as_raw()).unwrap())
        };
        stream.wait_for(&stop).unwrap();
        let z = affine.call_on(&stream, args![&alias, 2, 0]).unwrap();
        drop(alias);
        assert_eq!((Arc::strong_count(&y), values(&z[0])), (2, mapped(&x[1..], 10, 2)));
        assert!(stop.is_done().unwrap() && stop.elapsed_since(&start).unwrap() > Duration::ZERO);
        // SAFETY: null is the default stream.
        let default = unsafe { device.borrow_stream(std::ptr::null_mut()) }.unwrap();
        assert_eq!(
            values(&affine.call_on(&default, args![&y.slice(0, 0..9).unwrap(), 1, 0]).unwrap()[0]),
            mapped(&x[..9], 5, 1)
        );
        while Arc::strong_count(&y) > 1 {
            device.synchronize().unwrap();
        }
    });
}

#[test]
fn new_scalars_sizes_and_tensors_do_not_break_graph_replay() {
    on_each_driver(|subject| {
        let function = subject.function("thrice").with_graphs();
        let steady = subject.upload(&numbers(0, 100));
        let calls = (0..40).map(|step| match step % 4 {
            0 => (function.call(args![&steady, 7]).unwrap(), thrice(&numbers(0, 100), 7)),
            _ => {
                let x = numbers(step as u64, step as usize / 3 * 83);
                (function.call(args![&subject.upload(&x), step]).unwrap(), thrice(&x, step))
            }
        });
        calls.collect::<Vec<_>>().iter().rev().for_each(|(y, expected)| assert_eq!(&values(&y[0]), expected));
        for seed in 0..4 {
            steady.copy_from(&host(&numbers(seed, 100))).unwrap();
            assert_eq!(values(&function.call(args![&steady, 7]).unwrap()[0]), thrice(&numbers(seed, 100), 7));
        }
    });
}

#[test]
fn weights_stream_within_a_budget_with_no_hint_in_the_script() {
    on_each_driver(|subject| {
        let folder = tempfile::tempdir().unwrap();
        let path = write_weights(folder.path(), WEIGHT_LENGTH);
        let (stack, bytes) = (subject.function("stack").with_graphs(), 4 * WEIGHT_LENGTH as u64);
        for held in [1, 2, 7, 8] {
            let params = Params::open(&subject.device, &path).unwrap();
            params.set_budget(Some(held * bytes)).unwrap();
            let tensors = [0, 1, 2].map(|seed| subject.upload(&numbers(seed, 777)));
            tensors.iter().for_each(|x| drop(stack.call(args![x, &params]).unwrap()));
            (0..).zip(&tensors).for_each(|(seed, x)| assert_eq!(values(x), stacked(&numbers(seed, 777), 8)));
            assert_eq!(params.report().peak_resident_bytes, held * bytes);
            println!("{}", params.report());
        }
        let params = Params::open(&subject.device, &path).unwrap();
        std::fs::File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
        refused(
            stack.call(args![&subject.upload(&[1]), &params]),
            ErrorKind::Weights,
            "has changed since it was opened",
        );
    });
}

#[test]
fn large_weights_and_their_slices_arrive_from_the_disk() {
    use std::os::fd::AsRawFd;
    on_each_driver(|subject| {
        let (folder, length) = (tempfile::tempdir().unwrap(), subject.scaled(1_500_001, 5001));
        let path = write_weights(folder.path(), length);
        let file = std::fs::File::open(&path).unwrap();
        file.sync_all().unwrap();
        // SAFETY: it only gives advice on an open file.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        let part = Checkpoint::open(&path)
            .unwrap()
            .slice(|name, _| (name == "w3").then_some((0, 77..4001)))
            .unwrap();
        let params = Params::new(&subject.device, &part).unwrap();
        params.load(|_, _| ()).unwrap();
        println!("{}", params.report());
        assert!(values(&params.tensor("w7").unwrap()) == numbers(7, length));
        assert_eq!(values(&params.tensor("w3").unwrap()), numbers(3, length)[77..4001]);
    });
}

#[test]
fn a_store_writes_each_tensor_as_it_then_is() {
    on_each_driver(|subject| {
        let folder = tempfile::tempdir().unwrap();
        let params = Params::open(&subject.device, write_weights(folder.path(), WEIGHT_LENGTH)).unwrap();
        let (snapshots, path) = (subject.function("snapshots"), folder.path().join("out.safetensors"));
        let (before, w2) = (numbers(9, WEIGHT_LENGTH), numbers(2, WEIGHT_LENGTH));
        let x = subject.upload(&before);
        refused(snapshots.call(args![&x, &params]), ErrorKind::Argument, "store_in");
        refused(
            snapshots.call(args![&x, &params].store_in(folder.path())),
            ErrorKind::Io,
            "not a regular file",
        );
        snapshots.call(args![&x, &params].store_in(&path)).unwrap();
        let file = std::fs::read(&path).unwrap();
        let stored = safetensors::SafeTensors::deserialize(&file).unwrap();
        let after = stacked(&before, 1);
        let turned: Vec<_> = (0..WEIGHT_LENGTH).map(|at| w2[at % 2 * WEIGHT_LENGTH / 2 + at / 2]).collect();
        for (name, expected) in [("before", &before), ("w1", &after), ("turned", &turned)] {
            assert!(stored.tensor(name).unwrap().data() == host(expected).bytes(), "{name}");
        }
        assert!(stored.tensor("narrow").unwrap().data().iter().copied().eq(after.iter().map(|x| *x as u8)));
        // A call that fails after its first store leaves the old file, and no other.
        params.set_budget(Some(0)).unwrap();
        refused(
            snapshots.call(args![&x, &params].store_in(&path)),
            ErrorKind::OutOfMemory,
            "the budget is 0",
        );
        assert!(std::fs::read(&path).unwrap() == file && folder.path().read_dir().unwrap().count() == 2);
    });
}

#[test]
fn a_long_grid_is_launched_in_parts_and_another_devices_tensor_is_refused() {
    on_each_driver(|subject| {
        let (rows, x) = (subject.function("rows"), subject.upload(&[-1; 65538]));
        let elsewhere = wavetile::emulator("gfx942").unwrap().upload(&host(&[1])).unwrap();
        refused(rows.call(args![&elsewhere]), ErrorKind::Argument, "but the function is on");
        let length = 65537;
        rows.call(args![&x.slice(0, 0..length as u64).unwrap()]).unwrap();
        assert!(values(&x)[..=length].iter().copied().eq((0..length as i32).chain([-1])));
    });
}

#[test]
fn waits_for_a_hung_kernel_time_out_and_the_device_recovers() {
    if is_real() && !is_own_process() {
        return;
    }
    on_each_driver(|subject @ Subject { device, controls }| {
        let (slow, affine, x) = (subject.function("slow"), subject.function("affine"), subject.upload(&[0]));
        let (trips, warm) = (subject.scaled(100_000_000, 10), subject.upload(&[4]));
        values(&affine.call(args![&warm, 1, 0]).unwrap()[0]);
        controls.iter().for_each(|controls| controls.hang(true));
        device.set_timeout(Some(Duration::from_millis(5)));
        slow.call(args![&x, trips]).unwrap();
        let y = affine.call(args![&warm, 3, 0]).unwrap();
        refused(device.synchronize(), ErrorKind::Timeout, "5ms");
        refused(device.stream().record().unwrap().synchronize(), ErrorKind::Timeout, "");
        refused(y[0].download(), ErrorKind::Timeout, "");
        assert_eq!(values(&warm), [4]);
        controls.iter().for_each(|controls| controls.hang(false));
        device.set_timeout(None);
        assert_eq!(values(&y[0]), [12]);
    });
}

#[test]
fn running_out_of_memory_in_mid_program_leaves_the_device_usable() {
    if is_real() && !is_own_process() {
        return;
    }
    on_each_driver(|subject @ Subject { device, controls }| {
        let (function, length) = (subject.function("thrice"), subject.scaled(1 << 28, 1 << 12) as u64);
        let x = device.zeros(DType::I32, &[length]).unwrap();
        let (free, total) = (device.free_memory().unwrap(), device.total_memory().unwrap());
        controls.iter().for_each(|controls| controls.set_capacity(total - free + 6 * length));
        // On a GPU, blocks of the same size take all the room but for one.
        let mut ballast: Vec<_> = std::iter::from_fn(|| device.empty(DType::I32, &[length]).ok()).collect();
        ballast.pop();
        refused(function.call(args![&x, 1]), ErrorKind::OutOfMemory, "has no room for");
        drop(ballast);
        assert_eq!(
            values(&function.call(args![&x.slice(0, 0..99).unwrap(), 2]).unwrap()[0]),
            thrice(&[0; 99], 2)
        );
    });
}

#[test]
fn a_fault_poisons_the_device_and_wakes_every_waiter() {
    if let Some(mut command) = own_process().filter(|_| is_real()) {
        // HIP 6 ends the process at a memory fault, and a later one does if it can dump core.
        let done = command.output().unwrap();
        let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).to_lowercase();
        let is_ended_by_hip = std::env::var("WAVETILE_DEVICE").is_ok_and(|name| name == "hip")
            && done.status.signal() == Some(libc::SIGABRT)
            && ["memory access fault", "memory fault", "memory_fault"]
                .iter()
                .any(|words| said.contains(words));
        return assert!(said.contains(" 1 passed") || is_ended_by_hip, "{said}");
    }
    on_each_driver(|subject @ Subject { device, controls }| {
        let (affine, slow, x) = (subject.function("affine"), subject.function("slow"), subject.upload(&[1]));
        device.set_timeout(None);
        controls.iter().for_each(|controls| controls.hang(true));
        slow.call(args![&x, subject.scaled(30_000_000, 1)]).unwrap();
        // SAFETY: it is not, which only the device finds out.
        let stray = unsafe { device.borrow_tensor(0x4FFF_0000_0000, DType::I32, &[1], None, ()) }.unwrap();
        let y = affine.call(args![&stray, 1, 0]).unwrap().single().unwrap();
        let (other, event) = (device.new_stream().unwrap(), device.stream().record().unwrap());
        other.wait_for(&event).unwrap();
        let report = if controls.is_some() { "runtime.py:" } else { "" };
        std::thread::scope(|scope| {
            scope.spawn(|| refused(device.synchronize(), ErrorKind::Fault, report));
            scope.spawn(|| refused(other.synchronize(), ErrorKind::Fault, report));
            scope.spawn(|| refused(event.synchronize(), ErrorKind::Fault, report));
            scope.spawn(|| refused(y.download(), ErrorKind::Fault, report));
            std::thread::sleep(Duration::from_millis(20));
            controls.iter().for_each(|controls| controls.hang(false));
        });
        refused(affine.call(args![&x, 1, 0]), ErrorKind::Fault, "faulted earlier");
        refused(x.download(), ErrorKind::Fault, report);
    });
}

#[test]
fn a_forked_child_is_refused_and_the_parent_goes_on() {
    if !is_own_process() {
        return;
    }
    on_each_driver(|subject| {
        let (affine, x) = (subject.function("affine"), subject.upload(&[5]));
        let y = affine.call(args![&x, 2, 0]).unwrap();
        // SAFETY: the child only uses the runtime, as a user's would, and ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let errors = [
                affine.call(args![&x, 2, 0]).err(),
                y[0].download().err(),
                subject.device.synchronize().err(),
            ];
            drop((affine, x, y));
            let all_refused = errors
                .iter()
                .all(|error| error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Forked));
            // SAFETY: it ends the child without running the parent's test harness in it.
            unsafe { libc::_exit(i32::from(!all_refused)) };
        }
        let mut status = -1;
        // SAFETY: the pointer is to a local.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, values(&y[0])), (0, vec![10]));
    });
}

#[test]
fn a_process_can_end_with_kernels_and_reads_in_flight() {
    if !is_own_process() {
        return;
    }
    let subjects = match is_real() {
        true => vec![crate::harness::device()],
        false => [Interface::Hip, Interface::Hsa]
            .map(|own| wavetile_emulator::controlled_device("gfx942", own).unwrap().0)
            .into(),
    };
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = Checkpoint::open(write_weights(folder.path(), 1 << 19)).unwrap();
    drop(folder);
    for subject in subjects.into_iter().map(|device| Subject { device, controls: None }) {
        let (slow, x) = (subject.function("slow"), subject.upload(&[0]));
        slow.call(args![&x, 10_000_000]).unwrap();
        let loads = [0; 4].map(|_| Params::new(&subject.device, &checkpoint).unwrap());
        loads.iter().for_each(|params| checkpoint.names().for_each(|name| params.prefetch(name).unwrap()));
        std::mem::forget((subject, slow, x, loads));
    }
    std::process::exit(0);
}

#[test]
fn many_launches_and_loads_from_several_threads_leak_nothing() {
    if !is_own_process() {
        return;
    }
    on_each_driver(|subject @ Subject { device, .. }| {
        let folder = tempfile::tempdir().unwrap();
        let (path, affine) = (write_weights(folder.path(), WEIGHT_LENGTH), subject.function("affine"));
        let (launches, loads) = (subject.scaled(1_000_000, 800), subject.scaled(1000, 16));
        let work = |thread: usize| {
            let (stream, whole) = (device.new_stream().unwrap(), subject.upload(&numbers(0, 2000)));
            for round in 0..launches / 8 {
                let x = whole.slice(0, 0..(round * 37 % subject.scaled(2000, 200)) as u64).unwrap();
                affine.call_on(&stream, args![&x, 1, round]).unwrap();
            }
            for round in 0..loads / 8 {
                let (x, params) = (numbers(0, round * 7 + thread), Params::open(device, &path).unwrap());
                let tensor = subject.upload(&x);
                subject.function("stack").call_on(&stream, args![&tensor, &params]).unwrap();
                assert_eq!(values(&tensor), stacked(&x, 8));
            }
        };
        let half = || {
            std::thread::scope(|scope| (0..4).for_each(|thread| _ = scope.spawn(move || work(thread))));
            device.trim_memory().unwrap();
            let pages = std::fs::read_to_string("/proc/self/statm")
                .unwrap()
                .split(' ')
                .nth(1)
                .unwrap()
                .parse::<i64>()
                .unwrap();
            (device.free_memory().unwrap(), std::fs::read_dir("/proc/self/fd").unwrap().count(), pages * 4096)
        };
        // A leak shows in every round. Another process on the GPU moves its free memory only in some.
        let mut rounds = vec![half()];
        let is_steady = (0..subject.scaled(4, 1)).any(|_| {
            let (before, after) = (rounds[rounds.len() - 1], half());
            rounds.push(after);
            after.0 >= before.0 && after.1 == before.1 && after.2 - before.2 < 16 << 20
        });
        assert!(is_steady, "{rounds:?}");
    });
}

#[test]
fn atomics_that_the_gpu_would_lose_in_pinned_memory_are_refused() {
    let text = "import wavetile.language as T
@T.jit
def count(x: T.Tensor((1,)), n: T.Tensor((1,), T.int32)):
    with T.Kernel(3, threads=64):
        T.atomic_add(x[0], 1.0)
        T.atomic_add(n[0], 1)
";
    for (target, is_lost) in [("gfx90a", true), ("gfx1100", true), ("gfx942", false)] {
        let (device, hip) = (wavetile::emulator(target).unwrap(), wavetile_emulator::hip_table());
        let module = Compiler::new().target(target).unwrap().compile(&Script::new("count.py", text), "count");
        let count = device.load(&module.unwrap()).unwrap().function("count").unwrap();
        let (own, mut pinned) = (device.zeros(DType::F32, &[1]).unwrap(), std::ptr::null_mut());
        // SAFETY: the pinned memory is zeroed by the emulator and lasts as long as the device, and `own` as this loop.
        unsafe {
            assert_eq!((hip.set_device)(device.ordinal() as i32) | (hip.host_malloc)(&mut pinned, 8, 0), 0);
            let borrow = |address, dtype| device.borrow_tensor(address, dtype, &[1], None, ()).unwrap();
            let (x, n) = (borrow(pinned as u64, DType::F32), borrow(pinned as u64 + 4, DType::I32));
            count.call(args![&borrow(own.address(), DType::F32), &n]).unwrap();
            match is_lost {
                true => refused(count.call(args![&x, &n]), ErrorKind::Argument, "`x` is updated by atomics"),
                false => drop(count.call(args![&x, &n]).unwrap()),
            }
            device.synchronize().unwrap();
            assert_eq!((own.download().unwrap().to_f64()[0], *pinned.cast::<f32>() > 0.0), (192.0, !is_lost));
        }
    }
}
