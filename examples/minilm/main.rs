//! Runs the first feed-forward block of sentence-transformers/all-MiniLM-L6-v2, from script to answer, and
//! compares it with a plain `f64` computation. `./dev demo` gets the model and starts this.

mod reference;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use wavetile::{Checkpoint, Compiler, DType, Device, HostTensor, Params, Script, args};

/// The relative L2 error that `float16` operands stay under.
const TOLERANCE: f64 = 2e-3;

/// A feed-forward block of a BERT model, compiled and run by wavetile
#[derive(Parser)]
#[command(name = "./dev demo")]
struct Options {
    /// A folder with the model's config.json and model.safetensors
    folder: PathBuf,
    /// Where to run; the emulator runs the AMD code object on the CPU
    #[arg(long, default_value = "emulator", value_parser = ["emulator", "hip", "cuda"])]
    device: String,
    /// What to compile for [default: amd/mi300x on the emulator, otherwise the GPU's own target]
    #[arg(short, long, value_name = "TAG")]
    target: Option<String>,
    /// How many tokens
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// Run nothing, and write to this folder a model of a few megabytes, with only what the demo reads
    #[arg(long, value_name = "FOLDER")]
    extract: Option<PathBuf>,
}

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Does one stage, and prints how long it took.
fn stage<T>(name: &str, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let start = Instant::now();
    let result = work()?;
    println!("  {name:<40}{:>9.1} ms", start.elapsed().as_secs_f64() * 1e3);
    Ok(result)
}

fn demo(options: &Options) -> Outcome<()> {
    let emulated = options.target.as_deref().unwrap_or("amd/mi300x");
    let device = match options.device.as_str() {
        "hip" => Device::hip(0)?,
        "cuda" => Device::cuda(0)?,
        _ => wavetile::emulator(emulated)?,
    };
    let is_emulated = options.device == "emulator";
    let target = options.target.as_deref().unwrap_or(if is_emulated { emulated } else { device.target() });
    println!("linear, GELU, linear, residual and layer norm for {} tokens, on {device}", options.tokens);

    let (checkpoint, x) = stage("open the checkpoint, embed the tokens", || {
        let checkpoint = Checkpoint::open(&options.folder)?;
        let embeddings = reference::embeddings(&checkpoint, options.tokens.into())?;
        Ok((checkpoint, embeddings.cast(DType::F16)?))
    })?;
    let compilation = stage(&format!("compile for {target}"), || {
        let script = Script::new("feed_forward.py", include_str!("feed_forward.py"));
        Ok(Compiler::new().target(target)?.params(&checkpoint).compile_all(&script, &["feed_forward"])?)
    })?;
    compilation.notes().for_each(|note| eprintln!("{note}"));
    let block =
        stage("load the code", || Ok(device.load(compilation.module())?.function("feed_forward")?))?;
    let weights = Params::new(&device, &checkpoint)?;
    let call = || -> Outcome<HostTensor> {
        Ok(block.call(args![&device.upload(&x)?, &weights])?.single()?.download()?)
    };
    let first = stage("read and cast the weights, and run", call)?;
    let second = stage("run again, with the weights resident", call)?;
    let expected =
        stage("compute the same in plain f64", || Ok(reference::feed_forward(&checkpoint, &x.to_f64())?))?;

    let norm = |values: &mut dyn Iterator<Item = f64>| values.fold(0.0, f64::hypot);
    let mut differences = first.to_f64().into_iter().zip(&expected).map(|(found, expected)| found - expected);
    let error = norm(&mut differences) / norm(&mut expected.iter().copied());
    println!("code:                {} bytes", compilation.module().code(device.target())?.len());
    println!("matrix instruction:  {}", compilation.matrix_instructions().collect::<Vec<_>>().join(", "));
    println!("weights:             {}", weights.report());
    println!("relative L2 error:   {error:.2e} (the limit is {TOLERANCE:.0e})");
    if is_emulated {
        println!("The run times are those of a CPU emulator, and say nothing of a GPU's speed.");
    }
    if error.is_nan() || error >= TOLERANCE {
        return Err("the error is over the limit".into());
    }
    if first != second {
        return Err("the two runs gave different answers".into());
    }
    Ok(())
}

/// Writes the weights that the demo reads, with the embedding table cut off after the last token's row.
fn extract(options: &Options, folder: &Path) -> Outcome<()> {
    let checkpoint = Checkpoint::open(&options.folder)?;
    let is_read = |name: &&str| {
        ["embeddings.", "encoder.layer.0.intermediate.", "encoder.layer.0.output."]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let mut tensors = Vec::new();
    for name in checkpoint.names().filter(is_read).filter(|name| checkpoint.dtype(name) == Ok(DType::F32)) {
        let mut shape: Vec<usize> = checkpoint.shape(name)?.iter().map(|&extent| extent as usize).collect();
        let mut bytes = checkpoint.read(name)?.into_bytes();
        if name == reference::WORDS {
            shape[0] = shape[0].min(reference::FIRST_WORD + usize::from(options.tokens));
            bytes.truncate(shape.iter().product::<usize>() * 4);
        }
        tensors.push((name, shape, bytes));
    }
    let views = tensors.iter().map(|(name, shape, bytes)| {
        Ok((name, safetensors::tensor::TensorView::new(safetensors::Dtype::F32, shape.clone(), bytes)?))
    });
    let file = safetensors::serialize(views.collect::<Outcome<Vec<_>>>()?, None)?;
    std::fs::create_dir_all(folder)?;
    if folder.canonicalize()? == options.folder.canonicalize()? {
        return Err("the extract would overwrite the model".into());
    }
    std::fs::write(folder.join("config.json"), std::fs::read(options.folder.join("config.json"))?)?;
    Ok(std::fs::write(folder.join("model.safetensors"), file)?)
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.extract {
        Some(folder) => extract(&options, folder),
        None => demo(&options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
