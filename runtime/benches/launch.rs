//! What a call costs on top of the driver: over a HIP that does nothing, and, given the bundle of `bench.py`'s
//! `add`, `chain` and `linear`, beside `cuLaunchKernel` on an NVIDIA GPU.

#[path = "../tests/runtime/mock/idle.rs"]
mod idle;

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::ptr::null_mut;
use std::time::Instant;

use wavetile_ir::launch::Argument;
use wavetile_runtime::cuda::SUCCESS;
use wavetile_runtime::{DType, Device, Function, Module, Result, Tensor, args, internal};

type Case<'a> = (&'a str, &'a mut dyn FnMut() -> Result<()>);

/// Times the cases in turns. A round is short enough that the device's queue never fills.
fn compare(device: &Device, calls: u32, cases: &mut [Case]) -> Result<()> {
    const ROUNDS: usize = 301;
    let mut rounds = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for ((_, call), rounds) in cases.iter_mut().zip(&mut rounds) {
            let (allocations, start) = (idle::ALLOCATIONS.get(), Instant::now());
            (0..calls).try_for_each(|_| call())?;
            let (host, allocations) = (start.elapsed() / calls, idle::ALLOCATIONS.get() - allocations);
            device.synchronize()?;
            rounds.push((host, start.elapsed() / calls, allocations / calls as usize));
        }
    }
    for ((name, _), rounds) in cases.iter().zip(&mut rounds) {
        rounds.sort();
        let (host, whole, allocations) = rounds[ROUNDS / 2];
        println!("{name}: {host:?} on the host, {whole:?} until done, {allocations} allocations");
    }
    Ok(())
}

/// A call as another framework makes it, with tensors and a stream that are borrowed each time.
fn borrowing(function: &Function, tensors: [&Tensor; 3]) -> Result<()> {
    let device = tensors[0].device();
    // SAFETY: the tensors and the stream are the device's own, and outlive the work.
    let borrow = |own: &Tensor| unsafe {
        device.borrow_tensor(own.address(), own.dtype(), own.shape(), Some(own.strides()), ())
    };
    let [x, w, y] = [borrow(tensors[0])?, borrow(tensors[1])?, borrow(tensors[2])?];
    // SAFETY: as above.
    let stream = unsafe { device.borrow_stream(device.stream().as_raw()) }?;
    function.call_on(&stream, args![&x, &w].output(&y)).map(drop)
}

fn over_an_idle_driver() -> Result<()> {
    let device = idle::device();
    let linear = device.load(&idle::linear())?.function("linear")?;
    let matrix = || device.empty(DType::F16, &[4096, 4096]);
    let (x, w, y) = (matrix()?, matrix()?, matrix()?);
    let supplied = &mut || linear.call(black_box(args![&x, &w].output(&y))).map(drop);
    let pooled = &mut || linear.call(black_box(args![&x, &w])).map(drop);
    let rows: Vec<_> = (1..200).map(|rows| [&x, &y].map(|all| all.slice(0, 0..rows).unwrap())).collect();
    let mut rows = rows.iter().cycle();
    let varying = &mut || rows.next().map_or(Ok(()), |[x, y]| linear.call(args![x, &w].output(y)).map(drop));
    compare(
        &device,
        1000,
        &mut [
            ("idle driver, result supplied", supplied),
            ("idle driver, result from the pool", pooled),
            ("idle driver, a new shape each time", varying),
            ("idle driver, all borrowed", &mut || borrowing(&linear, [&x, &w, &y])),
        ],
    )
}

fn on_a_gpu(module: &Module) -> Result<()> {
    let device = Device::cuda(0)?;
    let loaded = device.load(module)?;
    let (add, chain) = (loaded.function("add")?, loaded.function("chain")?);
    let [x, w, y] = [0; 3].map(|_| device.zeros(DType::F32, &[1024]).unwrap());
    let entry = &internal::codes(module)[0].kernels[0][0];
    let (ptx, symbol) =
        (CString::new(module.code(device.target())?).unwrap(), CString::new(&*entry.symbol).unwrap());
    let mut addresses = [&x, &w, &y].map(|tensor| tensor.address()).into_iter();
    let value = |argument: &Argument| {
        if matches!(argument, Argument::Scalar { .. }) { 1024 } else { addresses.next().unwrap() }
    };
    let values: Vec<u64> = entry.arguments.iter().map(value).collect();
    let mut pointers: Vec<*mut c_void> = values.iter().map(|value| value as *const u64 as _).collect();
    let cuda = internal::cuda().unwrap();
    let (mut context, mut raw, mut function) = (null_mut(), null_mut(), null_mut());
    // SAFETY: each pointer is to a local that outlives its call.
    unsafe {
        assert_eq!((cuda.device_primary_ctx_retain)(&mut context, 0), SUCCESS);
        assert_eq!((cuda.ctx_set_current)(context), SUCCESS);
        assert_eq!(
            (cuda.module_load_data_ex)(&mut raw, ptx.as_ptr().cast(), 0, null_mut(), null_mut()),
            SUCCESS
        );
        assert_eq!((cuda.module_get_function)(&mut function, raw, symbol.as_ptr()), SUCCESS);
    }
    let (stream, threads) = (device.stream().as_raw().cast(), entry.threads);
    let bare = &mut || {
        // SAFETY: these are the kernel's own arguments, and the tensors outlive the stream's work.
        let status = unsafe {
            (cuda.launch_kernel)(
                function,
                1,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                pointers.as_mut_ptr(),
                null_mut(),
            )
        };
        assert_eq!(status, SUCCESS);
        Ok(())
    };
    let supplied = &mut || add.call(args![&x, &w].output(&y)).map(drop);
    let pooled = &mut || add.call(args![&x, &w]).map(drop);
    let shorter: Vec<_> =
        (824..1024).map(|length| [&x, &w, &y].map(|all| all.slice(0, 0..length).unwrap())).collect();
    let mut shapes = shorter.iter().cycle();
    let varying = &mut || shapes.next().map_or(Ok(()), |[x, w, y]| add.call(args![x, w].output(y)).map(drop));
    compare(
        &device,
        200,
        &mut [
            ("cuLaunchKernel", bare),
            ("call, result supplied", supplied),
            ("call, result from the pool", pooled),
            ("call, with a new shape each time", varying),
            ("call, with all borrowed each time", &mut || borrowing(&add, [&x, &w, &y])),
        ],
    )?;
    let linear = loaded.function("linear")?;
    let [a, b, c, bias] = [&[128, 128][..], &[128, 128], &[128, 128], &[128]]
        .map(|shape| device.zeros(DType::F16, shape).unwrap());
    let mapped = &mut || linear.call(args![&a, &b, &bias].output(&c)).map(drop);
    compare(&device, 200, &mut [("cuLaunchKernel", bare), ("call of a GEMM, with its tensor maps", mapped)])?;
    let (replayed, updated, mut step) = (chain.with_graphs(), chain.with_graphs(), 0);
    let plain = &mut || chain.call(args![&x, &w, 1]).map(drop);
    let same = &mut || replayed.call(args![&x, &w, 1]).map(drop);
    let changing = &mut || {
        step += 1;
        updated.call(args![&x, &w, step]).map(drop)
    };
    compare(
        &device,
        2,
        &mut [
            ("100 launches", plain),
            ("as a graph", same),
            ("as a graph, with a new scalar each time", changing),
        ],
    )
}

fn main() -> Result<()> {
    over_an_idle_driver()?;
    std::env::args()
        .skip(1)
        .find(|word| !word.starts_with('-'))
        .map_or(Ok(()), |path| on_a_gpu(&Module::load(path)?))
}
