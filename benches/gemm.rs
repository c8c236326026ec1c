//! Times the `linear` kernel beside cuBLAS on an NVIDIA GPU, after checking that they agree.
//!
//! ```text
//! cargo bench --bench gemm -- [MxNxK[,NAME=VALUE]...]...
//! ```
//!
//! The two take turns on one stream, on random data, each after a write that empties the L2 cache. A figure is
//! the median of the times between two events. cuBLAS adds no bias, so it has slightly less to do.

use std::error::Error;
use std::ffi::{c_int, c_void};

use half::f16;
use libloading::Library;
use wavetile::{Compiler, DType, Device, HostTensor, Script, Tensor, args};

type Outcome<T> = Result<T, Box<dyn Error>>;

const WARM_UPS: usize = 20;
const RUNS: usize = 100;
/// Several times any L2 cache.
const FLUSH_BYTES: u64 = 256 << 20;

#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    *mut c_void, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, c_int, u64, c_int, c_int, *const f32, u64,
    c_int, c_int, c_int, c_int,
) -> c_int;

/// cuBLAS, on a device's stream.
struct Cublas {
    handle: *mut c_void,
    gemm: GemmEx,
    _library: Library,
}

fn checked(status: c_int) -> Outcome<()> {
    if status == 0 { Ok(()) } else { Err(format!("cuBLAS failed with status {status}").into()) }
}

impl Cublas {
    fn open(device: &Device) -> Outcome<Cublas> {
        // SAFETY: the signatures are those of `cublas_api.h`, and the library outlives its function.
        unsafe {
            let names = ["libcublas.so.13", "libcublas.so.12"];
            let library = names.into_iter().find_map(|name| Library::new(name).ok());
            let library = library.ok_or("libcublas was not found: add its folder to LD_LIBRARY_PATH")?;
            let create = library.get::<unsafe extern "C" fn(*mut *mut c_void) -> c_int>("cublasCreate_v2")?;
            let set_stream = library
                .get::<unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int>("cublasSetStream_v2")?;
            let mut handle = std::ptr::null_mut();
            checked(create(&mut handle))?;
            checked(set_stream(handle, device.stream().as_raw()))?;
            Ok(Cublas { handle, gemm: *library.get("cublasGemmEx")?, _library: library })
        }
    }

    /// `y = x · wᵀ`, in float16 with float32 sums.
    fn linear(&self, x: &Tensor, w: &Tensor, y: &Tensor) -> Outcome<()> {
        const HALF: c_int = 2;
        const COMPUTE_F32: c_int = 68;
        let [m, n, k] = [x.shape()[0], w.shape()[0], w.shape()[1]].map(|extent| extent as c_int);
        let (x, w, y) = (x.address(), w.address(), y.address());
        // SAFETY: the tensors have these shapes. cuBLAS is column-major, so it is asked for yᵀ = w · xᵀ.
        checked(unsafe {
            (self.gemm)(
                self.handle,
                1,
                0,
                n,
                m,
                k,
                &1.0,
                w,
                HALF,
                k,
                x,
                HALF,
                k,
                &0.0,
                y,
                HALF,
                n,
                COMPUTE_F32,
                -1,
            )
        })
    }
}

fn random(count: u64) -> impl Iterator<Item = f32> {
    // A sum of uniform numbers is close to normal, like real activations.
    (0..count).map(|_| (0..4).map(|_| fastrand::f32() - 0.5).sum::<f32>() * 3f32.sqrt())
}

fn measure(device: &Device, cublas: &Cublas, case: &str) -> Outcome<()> {
    let mut parts = case.split(',');
    let sizes: Vec<u64> =
        parts.next().unwrap_or_default().split('x').map(str::parse).collect::<Result<_, _>>()?;
    let [m, n, k] = sizes[..] else { return Err(format!("`{case}` does not start with MxNxK").into()) };
    let mut compiler = Compiler::new().target(device.target())?.define("N", n as i64).define("K", k as i64);
    for part in parts {
        let (name, value) = part.split_once('=').ok_or("a definition is NAME=VALUE")?;
        compiler = compiler.define(name, value.parse::<i64>()?);
    }
    let module =
        compiler.compile(&Script::new("linear.py", include_str!("../examples/linear.py")), "linear")?;
    let linear = device.load(&module)?.function("linear")?;

    let matrix =
        |rows, columns, values: Vec<f16>| device.upload(&HostTensor::from_slice(&[rows, columns], &values)?);
    let [x, w] = [m, n].map(|rows| matrix(rows, k, random(rows * k).map(f16::from_f32).collect()));
    let [ours, theirs] = [(); 2].map(|()| matrix(m, n, vec![f16::NAN; (m * n) as usize]));
    let (x, w, ours, theirs, biases) = (x?, w?, ours?, theirs?, random(n).collect::<Vec<_>>());
    let bias = device.upload(&HostTensor::from_slice(&[n], &biases)?)?;
    let mut events = Vec::new();
    for run in 0..2 * (WARM_UPS + RUNS) {
        device.zeros(DType::U8, &[FLUSH_BYTES])?;
        let start = device.stream().record()?;
        match run % 2 {
            0 => drop(linear.call(args![&x, &w, &bias].output(&ours))?),
            _ => cublas.linear(&x, &w, &theirs)?,
        }
        events.push((start, device.stream().record()?));
    }
    device.synchronize()?;

    let (mut gap, mut size) = (0.0, 0.0);
    let pairs = ours.download()?.to_vec::<f16>()?.into_iter().zip(theirs.download()?.to_vec::<f16>()?);
    for ((ours, theirs), &bias) in pairs.zip(biases.iter().cycle()) {
        let expected = theirs.to_f64() + f64::from(bias);
        gap += (ours.to_f64() - expected).powi(2);
        size += expected.powi(2);
    }
    let error = f64::sqrt(gap / size);
    if error.is_nan() || error > 1e-3 {
        return Err(format!("{case}: the results differ, by a relative L2 error of {error:.1e}").into());
    }
    let times = events[2 * WARM_UPS..]
        .iter()
        .map(|(start, end)| end.elapsed_since(start))
        .collect::<Result<Vec<_>, _>>()?;
    let [ours, theirs] = [0, 1].map(|side| {
        let mut own: Vec<_> = times.iter().skip(side).step_by(2).collect();
        own.sort();
        (2 * m * n * k) as f64 / own[RUNS / 2].as_secs_f64() / 1e12
    });
    println!("| {case} | {ours:.0} | {theirs:.0} | {:.2} | {error:.1e} |", ours / theirs);
    Ok(())
}

fn main() -> Outcome<()> {
    let mut cases: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if cases.is_empty() {
        cases = ["4096x4096x4096", "4096x4096x4096,block_n=256"].map(String::from).into();
    }
    let device = Device::cuda(0)?;
    let cublas = Cublas::open(&device)?;
    println!(
        "{}\n\n| M×N×K | wavetile, TFLOP/s | cuBLAS, TFLOP/s | ratio | difference |\n|---|---|---|---|---|",
        device.name()
    );
    cases.iter().try_for_each(|case| measure(&device, &cublas, case))
}
