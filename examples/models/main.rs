//! Runs two whole models from their hub folders. `./dev demo` and `./dev generate` get the models and start this.

mod generate;
mod rank;
mod tokenizer;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use wavetile::{Checkpoint, Compiler, Device, LoadedModule, Params, Script};

#[derive(Parser)]
#[command(bin_name = "./dev")]
enum Command {
    /// Rank sentences by their likeness to a query, with a BERT encoder such as all-MiniLM-L6-v2
    Demo(rank::Options),
    /// Answer a question, with a Llama-style decoder such as SmolLM2-135M-Instruct
    Generate(generate::Options),
}

#[derive(clap::Args)]
struct Model {
    /// A folder with the model's config.json, model.safetensors and tokenizer.json
    folder: PathBuf,
    /// Where to run; the emulator runs the AMD code object on the CPU
    #[arg(long, default_value = "emulator", value_parser = ["emulator", "hip", "cuda"])]
    device: String,
    /// What to compile for [default: amd/mi300x on the emulator, otherwise the GPU's own target]
    #[arg(short, long, value_name = "TAG")]
    target: Option<String>,
    /// The most megabytes of weights to keep on the device
    #[arg(long, value_name = "MB")]
    budget: Option<u32>,
    /// Print JSON, with the tokens and the model's own outputs
    #[arg(long)]
    json: bool,
}

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// Does one stage, and says how long it took.
fn stage<T>(name: &str, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let start = Instant::now();
    let result = work()?;
    eprintln!("  {name:<40}{:>9.1} ms", start.elapsed().as_secs_f64() * 1e3);
    Ok(result)
}

impl Model {
    /// Compiles a script's functions into one module and loads it. The weights are read as they are needed.
    fn load(&self, script: &Script, functions: &[&str]) -> Outcome<(LoadedModule, Params)> {
        let emulated = self.target.as_deref().unwrap_or("amd/mi300x");
        let (device, target) = match self.device.as_str() {
            "hip" => (Device::hip(0)?, self.target.as_deref()),
            "cuda" => (Device::cuda(0)?, self.target.as_deref()),
            _ => (wavetile::emulator(emulated)?, Some(emulated)),
        };
        let target = target.unwrap_or(device.target());
        let caveat = if self.device == "emulator" { ", whose times say nothing of a GPU's" } else { "" };
        eprintln!("on {device}{caveat}");
        let checkpoint = Checkpoint::open(&self.folder)?;
        let compilation = stage(&format!("compile for {target}"), || {
            Ok(Compiler::new().target(target)?.params(&checkpoint).compile_all(script, functions)?)
        })?;
        compilation.notes().for_each(|note| eprintln!("{note}"));
        let module = stage("load the code", || Ok(device.load(compilation.module())?))?;
        let weights = Params::new(&device, &checkpoint)?;
        weights.set_budget(self.budget.map(|megabytes| u64::from(megabytes) * 1_000_000))?;
        Ok((module, weights))
    }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(options) => rank::run(&options),
        Command::Generate(options) => generate::run(&options),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
