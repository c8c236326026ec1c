//! What a call costs on top of the driver: over a HIP that does nothing, and, given the bundle of `bench.py`'s
//! `add` and `chain`, beside `cuLaunchKernel` on an NVIDIA GPU.

#[path = "../tests/runtime/mock/idle.rs"]
mod idle;

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::ptr::null_mut;
use std::time::Instant;

use cudarc::driver::sys;
use wavetile_ir::launch::Argument;
use wavetile_runtime::{DType, Device, Module, Result, args, internal};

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

fn over_an_idle_driver() -> Result<()> {
    let device = idle::device();
    let linear = device.load(&idle::linear())?.function("linear")?;
    let matrix = || device.empty(DType::F16, &[4096, 4096]);
    let (x, w, y) = (matrix()?, matrix()?, matrix()?);
    let supplied = &mut || linear.call(black_box(args![&x, &w].output(&y))).map(drop);
    let pooled = &mut || linear.call(black_box(args![&x, &w])).map(drop);
    compare(
        &device,
        1000,
        &mut [("idle driver, result supplied", supplied), ("idle driver, result from the pool", pooled)],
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
    let (mut context, mut raw, mut function) = (null_mut(), null_mut(), null_mut());
    // SAFETY: each pointer is to a local that outlives its call.
    unsafe {
        sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
        sys::cuCtxSetCurrent(context).result().unwrap();
        sys::cuModuleLoadData(&mut raw, ptx.as_ptr().cast()).result().unwrap();
        sys::cuModuleGetFunction(&mut function, raw, symbol.as_ptr()).result().unwrap();
    }
    let (stream, threads) = (device.stream().as_raw().cast(), entry.threads);
    let bare = &mut || {
        // SAFETY: these are the kernel's own arguments, and the tensors outlive the stream's work.
        let status = unsafe {
            sys::cuLaunchKernel(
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
        status.result().unwrap();
        Ok(())
    };
    let supplied = &mut || add.call(args![&x, &w].output(&y)).map(drop);
    let pooled = &mut || add.call(args![&x, &w]).map(drop);
    let shorter = [&x, &w, &y].map(|tensor| tensor.slice(0, 0..512).unwrap());
    let mut shapes = [[&x, &w, &y], shorter.each_ref()].into_iter().cycle();
    let varying = &mut || shapes.next().map_or(Ok(()), |[x, w, y]| add.call(args![x, w].output(y)).map(drop));
    compare(
        &device,
        200,
        &mut [
            ("cuLaunchKernel", bare),
            ("call, result supplied", supplied),
            ("call, result from the pool", pooled),
            ("call, with a new shape each time", varying),
        ],
    )?;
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
