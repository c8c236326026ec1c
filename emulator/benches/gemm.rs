//! How fast the emulator runs Triton's 1024³ half-precision GEMM, without and with the sanitizer.
//!
//! ```sh
//! python benches/peers/triton_amd.py OUT --only gemm_nt_128
//! cargo bench -p wavetile-emulator -- "$PWD"/OUT/gemm_nt_128*.hsaco
//! ```

use std::error::Error;
use std::path::Path;
use std::time::Instant;

use serde::Deserialize;
use wavetile_emulator::{Argument, CodeObject, Launch};

const SIZE: u32 = 1024;
const TILE: u32 = 128;

#[derive(Deserialize)]
struct Sidecar {
    workgroup_size: [u32; 3],
    dynamic_lds_bytes: u32,
}

/// The processor time of all threads, which other programs on the machine hardly change.
fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

fn main() -> Result<(), Box<dyn Error>> {
    let value =
        |index: u32| half::f16::from_f32((index.wrapping_mul(2654435761) >> 20) as f32 / 2048.0 - 1.0);
    let matrix: Vec<u8> = (0..SIZE * SIZE).flat_map(|index| value(index).to_le_bytes()).collect();
    for path in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        let sidecar: Sidecar =
            serde_json::from_slice(&std::fs::read(Path::new(&path).with_extension("json"))?)?;
        let code = CodeObject::parse(&std::fs::read(&path)?)?;
        let launch = Launch::new([SIZE / TILE, SIZE / TILE, 1], sidecar.workgroup_size)
            .lds_bytes(sidecar.dynamic_lds_bytes);
        for (label, sanitize) in [("unchecked", false), ("sanitizer", true)] {
            let mut buffers = [matrix.clone(), matrix.clone(), matrix.clone()];
            let mut arguments: Vec<_> = buffers.iter_mut().map(|bytes| Argument::Buffer(bytes)).collect();
            arguments.extend([SIZE; 4].map(|size| Argument::Value(size.to_le_bytes().to_vec())));
            arguments.extend([Argument::Null, Argument::Null]);
            let (start, cpu) = (Instant::now(), cpu_seconds());
            code.run("gemm", &launch.clone().sanitize(sanitize), &mut arguments)?;
            let (elapsed, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
            println!("{:8} {label}: {elapsed:.2} s, {cpu:.2} s of processor time", code.architecture());
        }
    }
    Ok(())
}
