//! A hit in a compile cache of 10,000 entries, from reading the script to having its function on a device: the
//! machine's GPU, or else the emulator. `WAVETILE_CACHE_DIR` names an empty folder to fill.

use std::path::PathBuf;
use std::time::Instant;

use wavetile::{Compiler, Device, Result, Script};

fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::var_os("WAVETILE_CACHE_DIR").expect("set WAVETILE_CACHE_DIR"))
        .join("modules");
    let device = Device::open(0).or_else(|_| wavetile::emulator("amd/mi300x"))?;
    let compiler = Compiler::new().target(device.target())?.define("N", 4096).define("K", 4096);
    let once = || {
        let start = Instant::now();
        let module = compiler.compile(&Script::load("examples/linear.py")?, "linear")?;
        let compiled = start.elapsed();
        let function = device.load(&module)?.function("linear")?;
        Ok((start.elapsed(), compiled, function))
    };
    let (first, ..) = once()?;
    let entry =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).find(|path| !path.ends_with("size"));
    let others: Vec<_> = (1..10_000).map(|n| folder.join(format!("{n:064x}"))).collect();
    others.iter().for_each(|path| _ = std::fs::copy(entry.as_ref().unwrap(), path).unwrap());
    let times = (0..101).map(|_| once().map(|(whole, compiled, _)| (whole, compiled)));
    let mut times = times.collect::<Result<Vec<_>>>()?;
    times.sort();
    println!(
        "on {device}: {first:.1?} the first time; a hit {:.2?}, of which {:.2?} to the module",
        times[50].0, times[50].1
    );
    others.iter().for_each(|path| std::fs::remove_file(path).unwrap());
    Ok(())
}
