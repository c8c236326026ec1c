//! The vendors' libraries: finding and opening them.
//!
//! A stand-in is a real shared library whose every symbol jumps to a function of the mock GPU.

use std::env;
use std::ffi::OsStr;
use std::fmt::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;

use wavetile_ir::host::Storage;
use wavetile_ir::launch::{Argument, Entry, TensorMap};
use wavetile_ir::{Size, SizeOp};
use wavetile_runtime::{DType, Device, ErrorKind, Params, args, hip, hipfile, internal};

use crate::mock::{self, Gpu};
use crate::plans::*;
use crate::refused;

const CHILD: &str = "WAVETILE_TEST_CHILD";

/// Runs the calling test again in a new process with these variables, and there runs `body`.
pub fn in_own_process(variables: &[(&str, &OsStr)], body: impl FnOnce()) {
    if env::var_os(CHILD).is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"]);
    command.env_remove("WAVETILE_HIP_LIBRARY").env_remove("WAVETILE_HIPFILE_LIBRARY").env_remove("HIP_PATH");
    let output = command.env(CHILD, "1").envs(variables.iter().copied()).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Builds a stand-in at `path`. The jumps hold addresses of this process.
fn stand_in(path: &Path, symbols: impl IntoIterator<Item = (&'static str, *const ())>) {
    let mut assembly = ".section .note.GNU-stack,\"\",@progbits\n.text\n".to_owned();
    for (name, function) in symbols {
        writeln!(
            assembly,
            ".globl {name}\n.type {name},@function\n{name}: movabs ${}, %r11\njmp *%r11",
            function as usize
        )
        .unwrap();
    }
    let source = write(path.parent().unwrap(), "stand-in.s", assembly);
    run(Command::new("cc").args(["-shared", "-nostdlib", "-o"]).args([path, &source]));
}

/// A table's names with its pointers, which are its last fields.
fn symbols<T>(names: &'static [&'static str], table: &T) -> impl Iterator<Item = (&'static str, *const ())> {
    // SAFETY: a table is `repr(C)`, and all its fields are the size of a pointer.
    let words =
        unsafe { std::slice::from_raw_parts((table as *const T).cast::<*const ()>(), size_of::<T>() / 8) };
    names.iter().copied().zip(words[words.len() - names.len()..].iter().copied())
}

/// Runs `body` in a new process in which `variable` names an empty folder, and passes it that folder.
fn with_folder_in(variable: &str, body: impl FnOnce(PathBuf)) {
    let folder = tempfile::tempdir().unwrap();
    in_own_process(&[(variable, folder.path().as_os_str())], || body(env::var_os(variable).unwrap().into()));
}

fn install_hip(root: &Path) {
    std::fs::create_dir(root.join("lib")).unwrap();
    stand_in(&root.join("lib/libamdhip64.so.7"), symbols(hip::Api::SYMBOLS, &mock::hip::API));
}

#[test]
fn hip_and_hipfile_are_found_under_rocm_path_and_called_through_dlopen() {
    with_folder_in("ROCM_PATH", |root| {
        install_hip(&root);
        stand_in(&root.join("lib/libhipfile.so.0"), symbols(hipfile::Api::SYMBOLS, &mock::files::API));
        let device = Device::open(0).unwrap();
        assert_eq!(device.to_string(), "hip:0 (Mock, gfx942:sramecc+:xnack-)");
        assert_eq!(device, Device::hip(0).unwrap());
        refused(Device::open(1), ErrorKind::NoDevice, &["no HIP device 1: the driver counts 1"]);
        let file = stack_weights(&root, 1, 3000);
        let staged_because = |device: &Device| {
            let params = Params::open(device, &file).unwrap();
            assert_eq!(values(&params.tensor("w0").unwrap()), counting(0, 3000));
            params.report().staged_because.unwrap()
        };
        // A hipFile that is only found is used where it beats staging.
        assert_eq!(staged_because(&device), "the page cache is quicker than the disk");
        let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
        let probed = internal::probe::direct(&device, &stack_weights(&in_memory, 1, 3000));
        refused(probed, ErrorKind::Driver, &["hipFile 0.0 opens", "not ext4 or XFS"]);
        assert_eq!(internal::probe::passed_over(&device), None);
        drop(device);
        Gpu::current().state().name = "AMD Instinct MI300X VF";
        assert!(internal::probe::passed_over(&Device::hip(0).unwrap()).unwrap().contains("virtual function"));
    });
}

#[test]
fn a_hipfile_that_is_named_reads_everything_through_dlopen() {
    let root = tempfile::tempdir().unwrap();
    let named = root.path().join("lib/libhipfile.so.0");
    in_own_process(
        &[("ROCM_PATH", root.path().as_os_str()), ("WAVETILE_HIPFILE_LIBRARY", named.as_os_str())],
        || {
            let root = PathBuf::from(env::var_os("ROCM_PATH").unwrap());
            install_hip(&root);
            stand_in(&root.join("lib/libhipfile.so.0"), symbols(hipfile::Api::SYMBOLS, &mock::files::API));
            crate::direct_io::survive_injected_faults(&Gpu::current(), &Device::open(0).unwrap());
        },
    );
}

#[test]
fn hip_from_pip_is_found_in_the_active_python() {
    with_folder_in("VIRTUAL_ENV", |root| {
        let wheel = root.join("lib/python3.12/site-packages/_rocm_sdk_core");
        std::fs::create_dir_all(&wheel).unwrap();
        install_hip(&wheel);
        // A ROCm of the machine's own comes first.
        let name = Device::hip(0).map(|device| device.name().to_owned());
        assert!(name == Ok("Mock".into()) || Path::new("/opt/rocm").exists(), "{name:?}");
    });
}

#[test]
fn a_hipfile_that_lacks_an_entry_point_is_passed_over() {
    with_folder_in("ROCM_PATH", |root| {
        install_hip(&root);
        // The first is optional, so it is the last that is missed.
        stand_in(
            &root.join("lib/libhipfile.so"),
            symbols(hipfile::Api::SYMBOLS, &mock::files::API).take(30).skip(1),
        );
        let reason = internal::probe::passed_over(&Device::open(0).unwrap()).unwrap();
        assert!(reason.ends_with("has no `hipFileSetParameterString`"));
        let params = Params::open(&Device::open(0).unwrap(), stack_weights(&root, 1, 4)).unwrap();
        assert_eq!(values(&params.tensor("w0").unwrap()), counting(0, 4));
    });
}

#[test]
fn a_wrong_override_is_an_error_and_not_a_fall_through() {
    with_folder_in("WAVETILE_HIP_LIBRARY", |path| {
        refused(
            Device::open(0),
            ErrorKind::Driver,
            &["WAVETILE_HIP_LIBRARY", "does not load", path.to_str().unwrap()],
        );
    });
}

#[test]
fn cuda_runs_kernels_with_shared_memory_and_tensor_maps() {
    let folder = tempfile::tempdir().unwrap();
    // The loader stops looking in a folder that was empty of a library, so a file is there from the start.
    write(&folder, "libcuda.so.1", "");
    in_own_process(&[("LD_LIBRARY_PATH", folder.path().as_os_str())], || {
        let folder = PathBuf::from(env::var_os("LD_LIBRARY_PATH").unwrap());
        stand_in(&folder.join("libcuda.so.1"), mock::cuda::symbols());
        let (device, gpu) = (Device::cuda(0).unwrap(), Gpu::current());
        assert_eq!((device.to_string().as_str(), device.compute_units()), ("cuda:0 (H100, sm_90a)", 132));
        let large =
            function_with(&device, affine(2), |kernels| kernels[0][1].dynamic_shared_bytes = 200 << 10);
        let early = function_with(&device, affine(2), |kernels| kernels[0][1].starts_early = true);
        let params = Params::open(&device, stack_weights(&folder, 1, 3)).unwrap();
        mock::cuda::CURRENT_CONTEXT.set(77);
        let start = device.stream().record().unwrap();
        let y = large.call(args![&params.tensor("w0").unwrap(), 2, 1]).unwrap().single().unwrap();
        assert_eq!(device.stream().record().unwrap().elapsed_since(&start).unwrap().as_millis(), 2);
        assert_eq!((values(&y), mock::cuda::CURRENT_CONTEXT.get()), (vec![3.0, 7.0, 11.0], 77));
        assert_eq!(values(&early.call(args![&y, 2, 1]).unwrap()[0]), [15.0, 31.0, 47.0]);
        assert_eq!(mock::cuda::EARLY_LAUNCHES.get(), 2);
        let broken = wavetile_ir::launch::Code { bytes: b".version 99".into(), ..code("sm_90a") };
        let loaded = device.load(&internal::module(vec![], vec![broken]).unwrap());
        refused(loaded, ErrorKind::Target, &["CUDA_ERROR_MOCK (218)\nptxas line 1; error: Parsing error"]);
        let newer = wavetile_ir::launch::Code { bytes: b"// sm_90a\n.version 8.7".into(), ..code("sm_90a") };
        let loaded = device.load(&internal::module(vec![], vec![newer]).unwrap());
        refused(
            loaded,
            ErrorKind::Target,
            &["needs a driver for CUDA 12.8 or later, and this one is for 12.4"],
        );
        for spoils_captures in [false, true] {
            gpu.state().spoils_captures = spoils_captures;
            crate::graphs::call_in_many_ways(&device);
            assert_eq!(gpu.state().graph_counts, [8, 30, 38]);
        }
        tensor_maps(&gpu, &device);
        drop((large, early, params, start, y, device));
        gpu.assert_idle();
    });
}

fn tensor_maps(gpu: &Gpu, device: &Device) {
    let mut plan = Builder::new("mapped");
    let sizes = [plan.size("M"), plan.size("K")];
    let x = plan.tensor("x", &sizes.map(Size::Var), Storage::Argument);
    plan.0.tensors[0].dtype = DType::F16;
    plan.launch(4, &[x], &sizes);
    let strides = vec![Size::op(SizeOp::Mul, Size::Var(2), Size::Const(2))];
    let extents = vec![Size::Var(2), Size::Var(1)];
    let map =
        TensorMap { index: 0, dtype: DType::F16, extents, strides, tile: vec![64, 128], swizzle_bytes: 128 };
    let entry: Entry =
        entry("mapped", Size::Const(1), vec![Argument::Scalar { index: 1 }, Argument::TensorMap(map)]);
    let mapped = function_with(device, plan.0, |kernels| kernels.push(vec![entry]));
    let encoded = |shape: &[u64]| {
        let x = device.empty(DType::F16, shape)?;
        mapped.call(args![&x])?;
        let words: Vec<u64> = gpu.state().last_arguments[4..]
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word))
            .collect();
        assert_eq!((words[0] == x.address(), &words[4..8]), (!shape.contains(&0), &[64, 128, 6, 3][..]));
        Ok([words[1], words[2], words[3]])
    };
    assert_eq!(encoded(&[100, 40]), Ok([40, 100, 80]));
    assert_eq!(encoded(&[1, 13]), Ok([13, 1, 32]));
    assert_eq!([encoded(&[0, 13]), encoded(&[7, 0])], [Ok([1, 1, 16]), Ok([1, 1, 16])]);
    refused(encoded(&[2, 13]), ErrorKind::Argument, &["strides of `x` to be multiples of 16 bytes"]);
}

#[test]
fn cufile_reads_when_it_is_named_and_its_refusal_is_survived() {
    extern "C" fn version(to: *mut i32) -> hipfile::Status {
        // SAFETY: cuFile's callers pass a place for the answer.
        unsafe { *to = 1140 };
        hipfile::Status::default()
    }
    let folder = tempfile::tempdir().unwrap();
    let named = write(&folder, "libcufile.so.0", "");
    write(&folder, "libcuda.so.1", "");
    in_own_process(
        &[("LD_LIBRARY_PATH", folder.path().as_os_str()), ("WAVETILE_CUFILE_LIBRARY", named.as_os_str())],
        || {
            let folder = PathBuf::from(env::var_os("LD_LIBRARY_PATH").unwrap());
            stand_in(&folder.join("libcuda.so.1"), mock::cuda::symbols());
            // As in CUDA 12.2, there are no parameters.
            let entries = symbols(hipfile::Api::SYMBOLS, &mock::files::API).take(24).skip(1);
            let entries = entries.map(|(name, function)| (&*hipfile::cufile::symbol(name).leak(), function));
            stand_in(&folder.join("libcufile.so.0"), entries.chain([("cuFileGetVersion", version as _)]));
            let (device, gpu, path) =
                (Device::cuda(0).unwrap(), Gpu::current(), stack_weights(&folder, 2, 3000));
            let report = || {
                let params = Params::open(&device, &path).unwrap();
                assert_eq!(values(&params.tensor("w0").unwrap()), counting(0, 3000));
                params.report().to_string()
            };
            assert_eq!(report(), "12000 bytes through cuFile, 0 through pinned staging");
            assert_eq!(internal::probe::direct(&device, &path).unwrap(), "cuFile 1.14");
            refused(
                hipfile::Session::of(&device).unwrap().bool_parameter(0),
                ErrorKind::Driver,
                &["of cuFile", "5030"],
            );
            gpu.state().files.refusal = 5030;
            assert!(
                report().contains("12000 through pinned staging")
                    && report().contains("with cuFile failed with error 5030")
            );
            refused(
                internal::probe::direct(&device, &path),
                ErrorKind::Driver,
                &["cuFile 1.14 opens, but cannot read"],
            );
            drop(device);
            gpu.assert_idle();
        },
    );
}

#[test]
#[ignore = "needs WAVETILE_TEST_ROCM, a folder with the real HIP and ROCR in lib/, on a machine with no AMD GPU"]
fn the_real_hip_and_rocr_have_every_symbol_and_find_no_device() {
    let root = PathBuf::from(env::var_os("WAVETILE_TEST_ROCM").unwrap());
    in_own_process(&[("ROCM_PATH", root.as_os_str())], || {
        refused(Device::hsa(0), ErrorKind::NoDevice, &["ROCR finds no GPU", "0x1008"]);
        refused(Device::hip(0), ErrorKind::NoDevice, &["hipErrorNoDevice (100)"]);
        match Device::open(0) {
            Ok(device) => assert_eq!(device.driver(), "cuda"),
            error => refused(
                error,
                ErrorKind::NoDevice,
                &["HIP: starting HIP failed", "ROCR: ROCR finds", "CUDA: "],
            ),
        }
    });
}

/// No registry has hipFile's header, so these are the offsets that compiling its release 0.2 gave.
#[test]
fn hipfiles_layouts_are_those_of_its_header() {
    use hipfile::{Api, Descr, DriverProps as Props, IoEvent, IoParams as Io, Status};
    let sizes =
        [size_of::<Status>(), size_of::<Descr>(), size_of::<Io>(), size_of::<IoEvent>(), size_of::<Props>()];
    assert_eq!((sizes, Api::SYMBOLS.len()), ([8, 24, 64, 24, 72], 31));
    assert_eq!(
        [
            offset_of!(Descr, handle),
            offset_of!(Descr, fs_ops),
            offset_of!(IoEvent, status),
            offset_of!(IoEvent, ret)
        ],
        [8, 16, 8, 16]
    );
    let operation = [
        offset_of!(Io, base),
        offset_of!(Io, size),
        offset_of!(Io, handle),
        offset_of!(Io, opcode),
        offset_of!(Io, cookie),
    ];
    assert_eq!(operation, [8, 32, 40, 48, 56]);
    assert_eq!(
        [
            offset_of!(Props, feature_flags),
            offset_of!(Props, max_device_cache_size),
            offset_of!(Props, max_batch_io_count)
        ],
        [32, 40, 64]
    );
    assert_eq!(
        [offset_of!(Api, read), offset_of!(Api, batch_io_set_up), offset_of!(Api, get_version)],
        [6 * 8, 16 * 8, 25 * 8]
    );
}
