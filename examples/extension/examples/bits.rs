//! Runs the example's program on the emulator, and shows an error: `cargo run -p wavetile-extension --example bits`.

use wavetile::{HostTensor, Result, args};
use wavetile_extension::{WORDS, compiler, mistake, program};

fn main() -> Result<()> {
    let compiler = compiler()?.target("example/mi300x-cpx")?;
    let device = wavetile::emulator("gfx942")?;
    let rank = device.load(compiler.build("rank", program)?.module())?.function("rank")?;
    let words: Vec<u32> = [0xFF, 0, 0xFFFF, 1].iter().flat_map(|&word| [word; WORDS as usize]).collect();
    let words = device.upload(&HostTensor::from_slice(&[4, WORDS.into()], &words)?)?;
    println!("ranks: {:?}", rank.call(args![&words])?.single()?.download()?.to_vec::<i32>()?);
    if let Err(error) = compiler.build("mistake", mistake) {
        println!("and a mistake gives: {error}");
    }
    Ok(())
}
