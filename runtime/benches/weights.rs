//! Loading and streaming a 4 GB checkpoint on an NVIDIA GPU, beside `safetensors`, bare reads and `dd`.
//!
//! It takes a folder on the disk to test, and writes the checkpoint there. `wavetile`, `dd`, and a `python3` with
//! PyTorch and safetensors must be on the path.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use serde_json::json;
use wavetile_runtime::cuda::SUCCESS;
use wavetile_runtime::{DType, Device, HostTensor, Module, Params, Result, args, internal};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD_STREAM: usize = 2;

const LOAD_FILE: &str = "
import sys, time, torch, safetensors.torch
torch.zeros(1, device='cuda')
def once():
    start = time.perf_counter()
    tensors = safetensors.torch.load_file(sys.argv[1], device='cuda')
    torch.cuda.synchronize()
    return time.perf_counter() - start
print(min(once() for _ in range(3)))
";

/// Halves between -1/32 and 1/32 that look random.
fn noise(count: usize) -> Vec<u8> {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 40) as u16 & 0x87FF | 0x2000).to_le_bytes()
    };
    (0..count).flat_map(|_| next()).collect()
}

/// The weights of `bench.py`'s `stack`, each with other values.
fn write_checkpoint(path: &Path) {
    let (mut header, mut sizes) = (serde_json::Map::new(), Vec::new());
    for layer in 0..25 {
        for (part, rows, columns) in [("mix", 4096, 4096), ("up", 8192, 4096), ("down", 4096, 8192)] {
            for (kind, shape) in [("weight", &[rows, columns][..]), ("bias", &[rows])] {
                let (start, bytes) = (sizes.iter().sum::<usize>(), 2 * shape.iter().product::<usize>());
                let entry = json!({"dtype": "F16", "shape": shape, "data_offsets": [start, start + bytes]});
                header.insert(format!("{layer}.{part}.{kind}"), entry);
                sizes.push(bytes);
            }
        }
    }
    let header = serde_json::Value::Object(header).to_string();
    let header = format!("{header:0$}", header.len().next_multiple_of(8));
    let (mut file, values) = (File::create(path).unwrap(), noise(33 << 20));
    file.write_all(&[&header.len().to_le_bytes(), header.as_bytes()].concat()).unwrap();
    sizes.iter().enumerate().for_each(|(n, bytes)| file.write_all(&values[2 * n..][..*bytes]).unwrap());
    file.sync_all().unwrap();
}

fn forget(file: &File) {
    // SAFETY: it only gives advice on an open file.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(rounds: usize, round: impl FnMut() -> f64) -> f64 {
    let mut times: Vec<f64> = std::iter::repeat_with(round).take(rounds).collect();
    times.sort_by(f64::total_cmp);
    times[rounds / 2]
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A field of `/proc/self/status`, in MB.
fn memory(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field));
    line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).unwrap_or(0) / 1000
}

/// Threads read chunks from the page cache, upload them, or both, with the driver alone. All memory is allocated
/// and pinned before the clock starts.
fn bare(file: &File, threads: usize, chunk: usize, reads: bool, uploads: bool) -> f64 {
    let bytes = file.metadata().unwrap().len();
    let cuda = internal::cuda().unwrap();
    let (mut context, mut start, mut target) = (null_mut(), null_mut(), 0);
    // SAFETY: the pointers are to locals, and the driver gives this many bytes.
    let pinned = unsafe {
        assert_eq!((cuda.device_primary_ctx_retain)(&mut context, 0), SUCCESS);
        assert_eq!((cuda.ctx_set_current)(context), SUCCESS);
        assert_eq!((cuda.mem_alloc)(&mut target, bytes as usize), SUCCESS);
        assert_eq!((cuda.mem_host_alloc)(&mut start, 2 * threads * chunk, 0), SUCCESS);
        start.cast::<u8>().write_bytes(0, 2 * threads * chunk);
        std::slice::from_raw_parts_mut(start.cast::<u8>(), 2 * threads * chunk)
    };
    let (context, own) = (context as usize, PER_THREAD_STREAM);
    let time = median(5, || {
        let next = AtomicU64::new(0);
        // SAFETY: a half is filled again only after its upload, on the thread's own stream, has been waited for.
        let work = |halves: &mut [u8]| unsafe {
            assert_eq!((cuda.ctx_set_current)(context as _), SUCCESS);
            let offsets = std::iter::repeat_with(|| next.fetch_add(chunk as u64, Ordering::Relaxed));
            for (n, at) in offsets.take_while(|at| *at < bytes).enumerate() {
                let half = &mut halves[n % 2 * chunk..][..chunk.min((bytes - at) as usize)];
                if reads {
                    file.read_exact_at(half, at).unwrap();
                }
                if uploads {
                    assert_eq!((cuda.stream_synchronize)(own as _), SUCCESS);
                    assert_eq!(
                        (cuda.memcpy_htod_async)(target + at, half.as_ptr().cast(), half.len(), own as _),
                        SUCCESS
                    );
                }
            }
            if uploads {
                assert_eq!((cuda.stream_synchronize)(own as _), SUCCESS);
            }
        };
        seconds(|| {
            std::thread::scope(|scope| {
                pinned.chunks_mut(2 * chunk).for_each(|halves| _ = scope.spawn(|| work(halves)))
            })
        })
    });
    // SAFETY: every upload has ended.
    unsafe {
        assert_eq!((cuda.mem_free_host)(start), SUCCESS);
        assert_eq!((cuda.mem_free)(target), SUCCESS);
    }
    time
}

/// From opening the checkpoint until all of it is on the device.
fn load(device: &Device, path: &Path) -> f64 {
    let start = Instant::now();
    let params = Params::open(device, path).unwrap();
    params.load(|_, _| ()).unwrap();
    start.elapsed().as_secs_f64()
}

fn streaming(device: &Device, path: &Path, reading: f64) -> Result<()> {
    let (script, bundle) = (path.with_file_name("bench.py"), path.with_file_name("stack.wtb"));
    std::fs::write(&script, include_str!("bench.py")).unwrap();
    let function = format!("{}:stack", script.display());
    output(
        Command::new("wavetile")
            .args(["compile", &function, "-t", device.target(), "--params"])
            .arg(path)
            .arg("-o")
            .arg(&bundle),
    );
    let stack = device.load(&Module::load(&bundle)?)?.function("stack")?;
    let [resident, streamed] = [Params::open(device, path)?, Params::open(device, path)?];
    streamed.set_budget(Some(path.metadata().unwrap().len() / 4))?;
    for rows in &[512, 16384, 49152] {
        let x = device.upload(&HostTensor::from_bytes(
            DType::F16,
            &[*rows, 4096],
            noise(*rows as usize * 4096),
        )?)?;
        let y = device.empty(DType::F16, x.shape())?;
        let pass = |params| {
            let call =
                || stack.call(args![&x, params].output(&y)).and_then(|_| device.synchronize()).unwrap();
            call();
            (median(3, || seconds(call)), y.download().unwrap())
        };
        let ((computing, expected), (both, found)) = (pass(&resident), pass(&streamed));
        assert!(found.bytes() == expected.bytes(), "streaming changed the result");
        let ratio = both / computing.max(reading);
        println!(
            "{rows} rows on a quarter: {both:.3} s; computing alone {computing:.3} s, reading alone {reading:.3} s; {ratio:.2} of the longer"
        );
    }
    println!("at most {} MB of weights were resident", streamed.report().peak_resident_bytes / 1_000_000);
    Ok(())
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|word| !word.starts_with('-')).expect("name a folder");
    let (device, path) = (Device::cuda(0)?, Path::new(&folder).join("model.safetensors"));
    if !path.exists() {
        write_checkpoint(&path);
    }
    let mut file = File::open(&path).unwrap();
    let bytes = std::io::copy(&mut file, &mut std::io::sink()).unwrap();
    let show = |what: &str, time: f64, ours: f64| {
        println!(
            "{what}: {time:.3} s, {:.2} GB/s; wavetile is {:.2} times as fast",
            bytes as f64 / time / 1e9,
            time / ours
        )
    };
    let (before, first) = (memory("VmRSS"), load(&device, &path));
    let warm = median(5, || load(&device, &path));
    println!(
        "from the page cache: {warm:.3} s ({first:.3} s the first time), with {} MB more host memory",
        memory("VmHWM") - before
    );
    for (what, reads, uploads) in
        [("reads", true, false), ("uploads", false, true), ("reads and uploads", true, true)]
    {
        let times = [(16, 1), (16, 4), (8, 4), (8, 16)]
            .map(|(threads, mib)| bare(&file, threads, mib << 20, reads, uploads));
        show(
            &format!("bare {what}, the best of {times:.3?}"),
            times.into_iter().fold(f64::MAX, f64::min),
            warm,
        );
    }
    streaming(&device, &path, warm)?;
    show(
        "safetensors.load_file",
        output(Command::new("python3").args(["-c", LOAD_FILE]).arg(&path)).trim().parse().unwrap(),
        warm,
    );
    let input = format!("if={}", path.display());
    let mut dd = Command::new("dd");
    dd.args([&input, "of=/dev/null", "bs=16M", "iflag=direct"]);
    forget(&file);
    let rounds = [0; 3].map(|_| [load(&device, &path), seconds(|| drop(output(&mut dd)))]);
    let [cold, direct] = [0, 1].map(|side| {
        let mut times = rounds.iter().map(|round| round[side]);
        median(3, || times.next().unwrap())
    });
    println!("cold: {cold:.3} s; in turns with dd, {rounds:.2?}");
    show("dd", direct, cold);
    Ok(())
}
