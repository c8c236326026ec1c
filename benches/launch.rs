//! What a `#[kernel]`'s typed launch costs the host beside `Function::call`, over a HIP that does nothing.

#[allow(dead_code)]
#[path = "../runtime/tests/runtime/mock/idle.rs"]
mod idle;
#[allow(dead_code)]
#[path = "../examples/linear.rs"]
mod kernel;

use std::hint::black_box;
use std::time::Instant;

use wavetile::args;
use wavetile::prelude::*;

fn main() -> wavetile::Result<()> {
    const CALLS: u32 = 1000;
    let device = idle::device();
    let (x, w) = (device.empty(DType::F16, &[64, 512])?, device.empty(DType::F16, &[256, 512])?);
    let (bias, typed) = (device.empty(DType::F32, &[256])?, kernel::linear::<f16>::new(&device));
    let compiler = Compiler::new().target(device.target())?.define("n", 256).define("k", 512);
    let function =
        device.load(&compiler.compile(&kernel::linear::<f16>::source(), "linear")?)?.function("linear")?;
    let cases: [(&str, &dyn Fn() -> wavetile::Result<Tensor>); 2] = [
        ("Function::call", &|| function.call(args![black_box(&x), &w, &bias])?.single()),
        ("launch", &|| typed.launch(black_box(&x), &w, &bias)),
    ];
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..501 {
        for ((_, call), rounds) in cases.iter().zip(&mut rounds) {
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| call().map(drop))?;
            rounds.push(start.elapsed() / CALLS);
        }
    }
    for ((name, _), mut rounds) in cases.into_iter().zip(rounds) {
        rounds.sort();
        println!("{name}: {:?}", rounds[rounds.len() / 2]);
    }
    Ok(())
}
