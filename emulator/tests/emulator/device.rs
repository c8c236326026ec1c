//! Kernels launched through the production runtime, on an emulated device.

use wavetile_ir::host::{self, Operand, Parameter, Plan, Step, Storage};
use wavetile_ir::launch::{Argument, Code, Entry};
use wavetile_ir::{DType, Size};
use wavetile_runtime::{Args, Device, Function, HostTensor, Tensor, internal};

use crate::assembly::assemble;

/// A function that runs 64 threads of `body` on one tensor of `length` words.
fn function(device: &Device, body: &str, length: i64) -> Function {
    let (name, shape) = ("x".to_owned(), vec![Size::Const(length)]);
    let plan = Plan {
        name: "test".into(),
        parameters: vec![Parameter::Tensor(0)],
        scalars: Vec::new(),
        tensors: vec![host::Tensor {
            name,
            dtype: DType::I32,
            shape,
            strides: None,
            storage: Storage::Argument,
            written: true,
        }],
        requires: Vec::new(),
        config: Default::default(),
        names: Default::default(),
        atomics: Default::default(),
        steps: vec![Step::Launch(host::Launch { kernel: 0, arguments: vec![Operand::Tensor(0)] })],
        results: Vec::new(),
    };
    let entry = Entry {
        symbol: "test".into(),
        requires: Vec::new(),
        grid: [1; 3].map(Size::Const),
        threads: 64,
        dynamic_shared_bytes: 0,
        arguments: vec![Argument::Pointer { index: 0, align: 4 }],
        starts_early: false,
    };
    let code = Code { target: "gfx942".into(), bytes: assemble("gfx942", body), kernels: vec![vec![entry]] };
    device.load(&internal::module(vec![plan], vec![code]).unwrap()).unwrap().function("test").unwrap()
}

fn call(function: &Function, tensor: &Tensor) -> Result<(), String> {
    let called = function.call(Args::new().arg(tensor)).and_then(|_| tensor.device().synchronize());
    called.map_err(|error| error.to_string())
}

const ADD_THREAD: &str = "global_load_dword v2, v1, s[4:5]\ns_waitcnt vmcnt(0)\nv_add_u32 v2, v2, v0\nglobal_store_dword v1, v2, s[4:5]";

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_kernel_runs_and_is_profiled() {
    let (device, profiles) = wavetile_emulator::profiling_device("gfx942").unwrap();
    assert_eq!((device.target(), device.compute_units()), ("gfx942:sramecc+:xnack-", 304));
    let x = device.upload(&HostTensor::from_slice(&[64], &[100; 64]).unwrap()).unwrap();
    call(&function(&device, ADD_THREAD, 64), &x).unwrap();
    assert_eq!(x.download().unwrap().to_vec::<i32>().unwrap(), (100..164).collect::<Vec<_>>());
    assert_eq!(profiles.take().iter().map(|profile| profile.total.stored_bytes).collect::<Vec<_>>(), [256]);
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_report_reaches_the_caller_and_spares_other_devices() {
    let [device, other] = ["gfx942"; 2].map(|target| wavetile_emulator::device(target).unwrap());
    assert_ne!(device.ordinal(), other.ordinal());
    let text =
        call(&function(&device, ADD_THREAD, 64), &device.empty(DType::I32, &[64]).unwrap()).unwrap_err();
    for part in
        ["memory that nothing wrote", "test.py:4: `global_store_dword", "workgroup (0, 0, 0), wave 0, lane 0"]
    {
        assert!(text.contains(part), "{text}");
    }
    call(&function(&other, ADD_THREAD, 64), &other.zeros(DType::I32, &[64]).unwrap()).unwrap();
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_kernel_cannot_use_a_tensor_that_was_dropped() {
    let device = wavetile_emulator::device("gfx942").unwrap();
    let stale = device.zeros(DType::I32, &[64]).unwrap().address();
    device.synchronize().unwrap();
    device.trim_memory().unwrap();
    let body = format!("s_mov_b32 s4, {}\ns_mov_b32 s5, {}\n{ADD_THREAD}", stale as u32, stale >> 32);
    let text = call(&function(&device, &body, 1), &device.zeros(DType::I32, &[1]).unwrap()).unwrap_err();
    assert!(text.contains("use of freed memory"), "{text}");
}

#[test]
#[ignore = "needs llvm-mc-22"]
fn a_kernel_reaches_the_far_end_of_six_gigabytes() {
    let device = wavetile_emulator::device("gfx942").unwrap();
    let length = 3 << 29;
    let x = device.zeros(DType::I32, &[length]).unwrap();
    let body = format!("s_add_u32 s4, s4, 0x7fffff00\ns_addc_u32 s5, s5, 1\n{ADD_THREAD}");
    call(&function(&device, &body, length as i64), &x).unwrap();
    let end = x.slice(0, length - 2..length).unwrap();
    assert_eq!(end.download().unwrap().to_vec::<i32>().unwrap(), [62, 63]);
}
