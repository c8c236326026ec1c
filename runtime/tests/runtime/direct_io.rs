//! hipFile: the path that weights take, and its safe types.

use std::fs::File;
use std::time::Duration;

use wavetile_runtime::ErrorKind::{Argument, Driver, Io, Timeout};
use wavetile_runtime::hipfile::{Direction, Limit, Session, Transfer};
use wavetile_runtime::internal::Allocation;
use wavetile_runtime::{DType, Device, Params, Tensor, args};

use crate::mock::files::{self, Files};
use crate::mock::{Gpu, gpu_with_hipfile};
use crate::plans::*;
use crate::refused;

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Loads one tensor that starts at `start` and ends its file, and gives the report.
fn load(device: &Device, start: usize, length: usize) -> String {
    let (folder, bytes) = (tempfile::tempdir().unwrap(), pattern(length));
    let path = write(&folder, "model.safetensors", safetensors(start, &[("x", "U8", &[length], &bytes)]));
    let params = Params::open(device, path).unwrap();
    assert!(params.tensor("x").unwrap().download().unwrap().bytes() == bytes, "{length} bytes at {start}");
    params.report().to_string()
}

/// Whatever hipFile does wrong, the weight arrives and the report says how.
pub fn survive_injected_faults(gpu: &Gpu, device: &Device) {
    let direct = "20480 bytes through hipFile, 0 through pinned staging";
    let failing = |result, errno| Files { failures: vec![(result, errno)], ..Files::default() };
    for (files, report) in [
        (Files::default(), direct),
        (Files { clamp: Some(4096), ..Files::default() }, direct),
        (failing(-1, libc::EINTR), direct),
        (Files { clamp: Some(100), ..Files::default() }, "Invalid argument"),
        (
            Files { refusal: 5018, ..Files::default() },
            "registering the file with hipFile failed with error 5018: mock refusal",
        ),
        (failing(-1, libc::ENOTTY), "Inappropriate ioctl"),
        (failing(-1, 0), "(HIP error 1)"),
        (failing(-999, 0), "(HIP error 999)"),
        (failing(-5030, 0), "error 5030"),
        (failing(0, 0), "stopped after 0 of 20480 bytes"),
        (failing(1 << 20, 0), "claims 1048576 bytes"),
    ] {
        gpu.state().files = files;
        let found = load(device, 4096, 20480);
        assert!(found.contains(report) && found.starts_with("0 bytes") == (report != direct), "{found}");
    }
}

#[test]
fn weights_survive_short_reads_refusals_and_errors() {
    let (gpu, device) = gpu_with_hipfile();
    survive_injected_faults(&gpu, &device);
    drop(device);
    gpu.assert_idle();
}

#[test]
fn l4_the_last_block_of_a_file_arrives_by_either_path() {
    let (gpu, device) = gpu_with_hipfile();
    assert!(
        load(&device, 8192, 5000)
            .starts_with("4096 bytes through hipFile, 904 through pinned staging (direct reads are of whole")
    );
    gpu.state().files.refusal = 5019;
    assert!(
        load(&device, 8192, 5000).starts_with("0 bytes through hipFile, 5000 through pinned staging (for `")
    );
}

#[test]
fn unaligned_tensors_of_many_chunks_go_through_hipfile() {
    let device = Gpu::default().open(Some(&files::API), Allocation::Exact);
    for (start, length) in [(4095, 2), (4095, 256 << 10), (4097, (8 << 20) + 4095), (130, (4 << 20) + 5000)] {
        let staged = (start + length) % 4096;
        let expected = format!("{} bytes through hipFile, {staged} through", length - staged);
        assert!(load(&device, start, length).starts_with(&expected), "{expected}");
    }
}

#[test]
fn copies_keep_off_the_hardware_queues_of_kernels() {
    let (gpu, device) = crate::mock::gpu();
    load(&device, 4096, 20480);
    assert_eq!(gpu.state().host_copy_priorities, [-1].into());
}

#[test]
fn rdna_4_is_kept_from_hipfiles_fallback() {
    let gpu = Gpu::default();
    gpu.state().target = "gfx1201".into();
    assert!(
        load(&gpu.open(Some(&files::API), Allocation::Pooled), 4096, 4096)
            .contains("can reset an RDNA 4 GPU")
    );
}

/// A session, with the device current as hipFile's callers keep it.
fn session(minor_version: u32) -> (Gpu, Device, Session) {
    let (gpu, device) = gpu_with_hipfile();
    gpu.state().files.minor_version = minor_version;
    // SAFETY: the mock's tables do what the real ones do.
    let session = unsafe {
        crate::mock::hip::set_device(device.ordinal() as i32);
        Session::open(&files::API).unwrap()
    };
    (gpu, device, session)
}

#[test]
fn tensors_go_to_files_and_back_in_order_with_kernels() {
    let (gpu, device, session) = session(5);
    let (file, stream) =
        (session.register(&tempfile::tempfile().unwrap()).unwrap(), device.new_stream().unwrap());
    let (affine, x) = (function(&device, affine(1)), upload(&device, &counting(0, 2048)));
    let registrations = (session.register_buffer(&x).unwrap(), session.register_stream(&stream).unwrap());
    refused(session.register_buffer(&x).map(drop), Driver, &["5023"]);
    let [y, z] = [1, 2].map(|b| affine.call(args![&x, 1, b]).unwrap().single().unwrap());
    let transfer = |direction, offset, tensor| Transfer { direction, file: &file, offset, tensor };
    let writing = transfer(Direction::Write, 8192, &z).enqueue(&stream).unwrap();
    transfer(Direction::Write, 0, &y).run().unwrap();
    let reading = transfer(Direction::Read, 8192, &x).enqueue(&stream).unwrap();
    assert_eq!(values(&affine.call(args![&x, 1, 1]).unwrap()[0]), counting(3, 2048));
    [writing, reading].into_iter().for_each(|enqueued| enqueued.wait().unwrap());
    transfer(Direction::Read, 0, &x).run().unwrap();
    assert_eq!(values(&x), counting(1, 2048));
    refused(transfer(Direction::Read, 12288, &x).run(), Io, &["stopped after 4096 of 8192 bytes"]);
    refused(
        transfer(Direction::Read, 12288, &x).enqueue(&stream).unwrap().wait(),
        Io,
        &["after 4096 of 8192"],
    );
    let strided = x.view(0, &[2], &[2]).unwrap();
    refused(transfer(Direction::Read, 0, &strided).run(), Argument, &["contiguous"]);
    drop(registrations);
    assert!(gpu.state().files.registered.is_empty());
}

#[test]
fn batches_take_any_number_and_finish_short_transfers() {
    let (gpu, device, session) = session(5);
    let (folder, bytes) = (tempfile::tempdir().unwrap(), pattern(130 * 8192));
    let file = session.register(&File::open(write(&folder, "data", &bytes)).unwrap()).unwrap();
    let tensors: Vec<Tensor> = (0..130).map(|_| device.zeros(DType::U8, &[8192]).unwrap()).collect();
    let read = |(offset, tensor)| Transfer { direction: Direction::Read, file: &file, offset, tensor };
    let transfers: Vec<_> = (0..).step_by(8192).zip(&tensors).map(read).collect();
    gpu.state().files.clamp = Some(4096);
    session.run_batch(&transfers, Duration::MAX).unwrap();
    assert!(tensors.iter().flat_map(|tensor| tensor.download().unwrap().into_bytes()).eq(bytes));
    gpu.state().files.failures = vec![(-5022, 0)];
    refused(session.run_batch(&transfers[..3], Duration::MAX), Driver, &["5022"]);
    gpu.state().files.failures = vec![(-1, libc::ENOSPC)];
    refused(session.run_batch(&transfers[..3], Duration::MAX), Io, &["No space left on device"]);
    assert!(!gpu.state().files.cancelled);
    gpu.state().files.stall_at = Some(0);
    refused(session.run_batch(&transfers[..3], Duration::from_millis(2)), Timeout, &[]);
    let state = gpu.state();
    assert!(state.files.cancelled && state.files.batches.is_empty());
}

#[test]
fn an_old_hipfile_is_not_trusted_with_batches_or_streams() {
    let (_, device, session) = session(4);
    let (file, tensor) =
        (session.register(&tempfile::tempfile().unwrap()).unwrap(), upload(&device, &[0.0; 1024]));
    let transfer = Transfer { direction: Direction::Write, file: &file, offset: 0, tensor: &tensor };
    refused(
        session.run_batch(&[transfer], Duration::MAX),
        Driver,
        &["batches need hipFile 0.5 or later, and this is 0.4.1"],
    );
    refused(transfer.enqueue(device.stream()).map(drop), Driver, &["stream operations need hipFile 0.5"]);
}

#[test]
fn settings_give_the_librarys_answer() {
    let (_, _, session) = session(5);
    assert_eq!((session.version().unwrap(), session.use_count()), ([0, 5, 1], 1));
    assert_eq!(session.string_parameter(2).unwrap(), "/var/log");
    let limits =
        [Limit::DirectIo, Limit::Cache, Limit::PinnedMemory].map(|limit| session.set_limit(limit, 1));
    let others = [
        session.properties().map(drop),
        session.set_polling(Some(4096)),
        session.size_parameter(0).map(drop),
        session.bool_parameter(1).map(drop),
        session.set_size_parameter(0, 1),
        session.set_bool_parameter(1, true),
        session.set_string_parameter(2, "/tmp"),
    ];
    limits.into_iter().chain(others).for_each(|outcome| refused(outcome, Driver, &["error 5030"]));
}

#[test]
fn what_the_page_cache_lacks_is_read_with_o_direct() {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (bytes, (_, device)) = (pattern(9_000_001), crate::mock::gpu());
    let path = write(&folder, "model.safetensors", safetensors(1001, &[("x", "U8", &[bytes.len()], &bytes)]));
    let (checkpoint, file) = (wavetile_runtime::Checkpoint::open(&path).unwrap(), File::open(&path).unwrap());
    let uncached_bytes = || {
        let params = Params::new(&device, &checkpoint).unwrap();
        assert!(params.tensor("x").unwrap().download().unwrap().bytes() == bytes);
        params.report().uncached_bytes
    };
    assert_eq!(uncached_bytes(), 0);
    file.sync_all().unwrap();
    // SAFETY: it only gives advice on an open file.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    let has_direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(&path).is_ok();
    assert_eq!(uncached_bytes(), if has_direct { 9_000_001 } else { 0 });
}
