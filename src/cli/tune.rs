//! `wavetile tune`: finds the best configuration of an `@autotune` function.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::run::{self, Choice};
use super::source::{self, Source};
use super::{assignment, files, print, refusal, say};
use crate::{Candidate, Constant, Knob, Result, Tuner, Tuning, compiler, inputs};

#[derive(clap::Args)]
pub struct Options {
    /// A script or a captured call, and which function if it has several
    #[arg(value_name = "FILE[:FUNC]", required_unless_present = "merge")]
    file: Option<String>,
    /// What to tune for [default: the GPU's own target, or amd/mi300x]
    #[arg(short, long, value_name = "TAG")]
    target: Option<String>,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor's file, or a number for a scalar or a dynamic size; other floating-point inputs are random
    #[arg(short, long = "input", value_name = "NAME=FILE|VALUE", value_parser = assignment)]
    inputs: Vec<(String, String)>,
    /// Set a knob, as in `-k global.benchmarking=1`, which runs the candidates
    #[arg(short, long = "knob", value_name = "NAME=VALUE", value_parser = assignment)]
    knobs: Vec<(String, String)>,
    /// Take every configuration to be right at every size, so that the best needs no check and serves them all
    #[arg(long)]
    trusted: bool,
    /// List the knobs, and tune nothing
    #[arg(long, requires = "file")]
    list_knobs: bool,
    /// auto, emulator, hip[:N], hsa[:N] or cuda[:N]; auto is a GPU that fits, or else the emulator's model
    #[arg(long, default_value = "auto", value_parser = run::choice)]
    device: Choice,
    /// The file of records [default: tuning.json in the cache's folder]
    #[arg(long, value_name = "FILE")]
    records: Option<PathBuf>,
    /// First add the records of this file or bundle; give it once for each
    #[arg(long, value_name = "FILE")]
    merge: Vec<PathBuf>,
    /// Write a bundle of the best candidate, with its records
    #[arg(short, long, value_name = "OUT", requires = "file")]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn tuner(source: &Source, options: &Options) -> Result<Tuner> {
    let named = options.target.as_deref().map(compiler::target).transpose()?;
    let gpu = match options.device {
        Choice::Interpreter => return Err(refusal("the interpreter cannot rank candidates")),
        Choice::Emulator => None,
        Choice::Auto => run::fitting_gpu(&Vec::from_iter(named.map(|target| target.id()))),
        choice => run::open(choice, &[])?,
    };
    let own = gpu.as_ref().map(compiler::device_target);
    let target = options.target.as_deref().or(own.as_deref()).or(source.captured_amd_target());
    let (script, compiler, function) = source.one_function()?;
    let mut tuner =
        Tuner::new(&compiler.clone().target(target.unwrap_or(source::DEFAULT_TARGET))?, script, function);
    for (name, text) in &source.inputs(&options.inputs) {
        tuner = match inputs::number(text) {
            Some(_) => tuner.scalar(name, Constant::parse(text)),
            None => tuner.tensor(name, files::read_tensor(name, text.as_ref())?),
        };
    }
    let tuner =
        options.knobs.iter().fold(tuner, |tuner, (name, text)| tuner.knob(name, Constant::parse(text)));
    let tuner = if options.trusted { tuner.trusted() } else { tuner };
    Ok(options.records.iter().fold(gpu.iter().fold(tuner, Tuner::device), Tuner::records))
}

fn list(knobs: &[Knob], as_json: bool) -> String {
    let entry = |knob: &Knob| {
        let values: Vec<_> = knob.values().collect();
        json!({ "name": knob.name(), "type": knob.kind(), "default": knob.default(), "values": values })
    };
    match as_json {
        true => format!("{:#}\n", json!({ "knobs": knobs.iter().map(entry).collect::<Vec<_>>() })),
        false => knobs.iter().map(|knob| format!("{knob}\n")).collect(),
    }
}

fn report(tuning: &Tuning, as_json: bool) -> String {
    let unit = if tuning.is_timed() { "nanoseconds" } else { "cycles" };
    if as_json {
        let entry = |candidate: &Candidate| {
            let settings: Map<_, Value> =
                candidate.settings().map(|(name, value)| (name.into(), value.into())).collect();
            json!({ "settings": settings, unit: candidate.cost(), "rejected": candidate.rejection() })
        };
        let candidates: Vec<_> = tuning.candidates().iter().map(entry).collect();
        let (basis, timed) = (tuning.basis(), tuning.is_timed());
        return format!(
            "{:#}\n",
            json!({ "basis": basis, "timed": timed, "best": candidates[0], "candidates": candidates })
        );
    }
    let line = |candidate: &Candidate| {
        format!("{:>12}  {candidate}\n", candidate.cost().map_or("-".into(), |cost| cost.to_string()))
    };
    let lines: String = tuning.candidates().iter().map(line).collect();
    format!("{unit:>12}  candidate\n{lines}best: {}\n{}\n", tuning.best(), tuning.basis())
}

pub fn run(options: Options) -> Result<()> {
    let records = options.records.clone().or_else(Tuner::default_records);
    let source = options.file.as_ref().map(|file| Source::open(file, &options.settings)).transpose()?;
    if let (Some(path), Some(source)) = (&options.output, &source) {
        source.spare(path, &options.inputs)?;
        if records.iter().chain(&options.merge).any(|other| files::are_same(path, other)) {
            return Err(refusal(format!("the output would overwrite the records in `{}`", path.display())));
        }
        if path == "-" || super::compile::implies_other_than_bundle(path) {
            return Err(refusal("`tune` writes a bundle to a file: name one, as in `-o best.wtb`"));
        }
    }
    if !options.merge.is_empty() {
        let into =
            records.ok_or_else(|| refusal("there is no cache to merge into: give `--records FILE`"))?;
        let count = Tuner::merge_all(&options.merge, &into)?;
        say(format_args!("merged {count} records into {}", into.display()));
        if source.is_none() && options.json {
            print(format!("{:#}\n", json!({ "merged": count })))?;
        }
    }
    let Some(source) = &source else { return Ok(()) };
    let tuner = tuner(source, &options)?;
    if options.list_knobs {
        return print(list(&tuner.knobs()?, options.json));
    }
    let is_live = io::stderr().is_terminal();
    let tuning = tuner.run(|done, all| {
        let end = if is_live && done < all { '\r' } else { '\n' };
        _ = write!(io::stderr(), "tried {done} of {all} candidates{end}");
    })?;
    tuning.compilation().notes().for_each(say);
    if let Some(path) = &options.output {
        // Only now are all the imports known.
        source.spare(path, &options.inputs)?;
        tuning.save(path)?;
        say(format_args!("wrote {}", path.display()));
    }
    print(report(&tuning, options.json))
}
