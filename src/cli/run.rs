//! `wavetile run`: one call of a function, with its tensors in files.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc;
use std::time::Duration;

use serde_json::json;
use wavetile_ir::host::Plan;
use wavetile_runtime::internal;

use super::source::{self, Source};
use super::{assignment, files, print, refusal, say};
use crate::check::Check;
use crate::compilation::{Units, lower};
use crate::compiler::{self};
use crate::inputs::{Inputs, array};
use crate::reference::{self, Extra, Reference};
use crate::{Checkpoint, Device, ErrorKind, HostTensor, Module, Params, Result};

#[derive(clap::Args)]
pub struct Options {
    /// A script, a captured call, a bundle or an IR JSON file, and which function if it has several
    #[arg(value_name = "FILE[:FUNC]")]
    file: String,
    /// What to compile for [default: the GPU's own target, or amd/mi300x]
    #[arg(short, long, value_name = "TAG")]
    target: Option<String>,
    #[command(flatten)]
    settings: source::Settings,
    /// A tensor from a .npy or .safetensors file, or a number for a scalar or a dynamic size
    #[arg(short, long = "input", value_name = "NAME=FILE|VALUE", value_parser = assignment)]
    inputs: Vec<(String, String)>,
    /// Write each tensor that is returned, written or stored to DIR/NAME.npy, or .safetensors for types that NumPy lacks
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// auto, interpreter, emulator, hip[:N], hsa[:N] or cuda[:N]; auto is a GPU that fits, or else the emulator
    #[arg(long, default_value = "auto", value_parser = choice)]
    device: Choice,
    /// Compare with the interpreter, on seeded random values for floating-point inputs that are not given
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Auto,
    Interpreter,
    Emulator,
    Hip(u32),
    Hsa(u32),
    Cuda(u32),
}

pub fn choice(text: &str) -> Result<Choice, &'static str> {
    let (driver, ordinal) = text.split_once(':').unwrap_or((text, "0"));
    Ok(match (text, driver, ordinal.parse()) {
        ("auto", ..) => Choice::Auto,
        ("interpreter", ..) => Choice::Interpreter,
        ("emulator", ..) => Choice::Emulator,
        (_, "hip", Ok(ordinal)) => Choice::Hip(ordinal),
        (_, "hsa", Ok(ordinal)) => Choice::Hsa(ordinal),
        (_, "cuda", Ok(ordinal)) => Choice::Cuda(ordinal),
        _ => return Err("expected auto, interpreter, emulator, hip[:N], hsa[:N] or cuda[:N]"),
    })
}

/// The first GPU that runs code of one of these targets; with none, any that can be compiled for will do.
pub fn fitting_gpu(targets: &[String]) -> Option<Device> {
    let fits = |device: &Device| match targets {
        [] => compiler::target(device.target()).is_ok(),
        _ => targets.iter().any(|target| internal::fits(target, device.target())),
    };
    let drivers = [Device::hip, Device::hsa, Device::cuda].into_iter();
    drivers.flat_map(|open| (0..).map_while(move |n| open(n).ok())).find(fits)
}

/// Opens the chosen device for code of one of these targets; with none, any will do.
pub fn open(choice: Choice, targets: &[String]) -> Result<Option<Device>> {
    let emulator = || {
        let mut attempts = targets.iter().map(crate::emulator);
        let first = attempts.next().unwrap_or_else(|| crate::emulator(source::DEFAULT_TARGET));
        attempts.fold(first, Result::or)
    };
    Ok(Some(match choice {
        Choice::Interpreter => return Ok(None),
        Choice::Emulator => emulator()?,
        Choice::Hip(ordinal) => Device::hip(ordinal)?,
        Choice::Cuda(ordinal) => Device::cuda(ordinal)?,
        Choice::Hsa(ordinal) => Device::hsa(ordinal)?,
        Choice::Auto => match fitting_gpu(targets) {
            Some(gpu) => {
                say(format_args!("note: running on {gpu}"));
                gpu
            }
            None => {
                let hopeless =
                    |cause| format!("no GPU here fits, and {cause}; `--device interpreter` needs neither");
                let device =
                    emulator().map_err(|cause| internal::error(ErrorKind::NoDevice, hopeless(cause)))?;
                say(format_args!(
                    "note: no GPU here fits, so running on the emulator, as {}",
                    device.target()
                ));
                device
            }
        },
    }))
}

/// Interprets a call again, for a note on where its first NaN appears.
fn first_nan(traced: Reference, inputs: &Inputs) -> Option<String> {
    let first = OnceCell::new();
    _ = traced.run(inputs, Extra::FindNan(&first));
    first.get().map(|note| note.render_note(&traced.unit.sources))
}

/// Calls a function on a device, with notes on its weights, and gives its outputs by name.
pub fn execute(
    device: &Device,
    module: &Module,
    plan: &Plan,
    inputs: &Inputs,
    checkpoint: Option<&Checkpoint>,
) -> Result<Vec<(String, HostTensor)>> {
    let weights = reference::weights(device, plan, checkpoint)?;
    let outputs = with_progress(weights.as_ref(), || {
        reference::execute(device, module, plan, inputs, weights.as_ref())
    })?;
    weights.iter().for_each(|weights| say(format_args!("note: weights: {}", weights.report())));
    Ok(outputs)
}

/// Does `work`, and says every second how far the weights have got while any are on their way.
fn with_progress<T>(params: Option<&Params>, work: impl FnOnce() -> T) -> T {
    let Some(params) = params else { return work() };
    let (working, ended) = mpsc::channel::<()>();
    let watch = move || {
        while ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            let report = params.report();
            let read = report.direct_bytes + report.staged_bytes;
            if report.pending_bytes > 0 {
                let [read, all] = [read, read + report.pending_bytes].map(|bytes| bytes as f64 / 1e9);
                say(format_args!("note: weights: {read:.1} of {all:.1} GB"));
            }
        }
    };
    std::thread::scope(|scope| {
        // If the thread cannot start, the run just shows no progress.
        _ = std::thread::Builder::new().spawn_scoped(scope, watch);
        let _working = working;
        work()
    })
}

pub fn run(options: Options) -> Result<()> {
    let source = Source::open(&options.file, &options.settings)?;
    let source = if options.inputs.is_empty() { source } else { source.untuned() };
    let captured = match options.device {
        Choice::Interpreter => source.captured_target(),
        Choice::Auto | Choice::Emulator => source.captured_amd_target(),
        _ => None,
    };
    let target = options.target.as_deref().or(captured).map(compiler::target).transpose()?;
    let mut inputs = files::read_inputs(&source.inputs(&options.inputs))?;
    let (bundle, known) = (source.bundle(), inputs.known());
    if bundle.is_some() && (options.check || options.device == Choice::Interpreter) {
        return Err(refusal(
            "a bundle holds no tile IR to interpret: give the script, or its `--emit ir-json`",
        ));
    }
    let targets: Vec<String> = match (&target, bundle) {
        (Some(target), _) => vec![target.id()],
        (None, bundle) => bundle.iter().flat_map(|module| module.targets()).map(str::to_owned).collect(),
    };
    let device = open(options.device, &targets)?;
    let units: Units = match bundle {
        Some(_) => [].into(),
        None => {
            let own = device.as_ref().map(compiler::device_target);
            let target = target
                .map_or_else(|| compiler::target(own.as_deref().unwrap_or(source::DEFAULT_TARGET)), Ok)?;
            [(target.clone(), source.unit(&target, known.clone())?)].into()
        }
    };
    let plan = source.only(bundle.map_or_else(|| &units[0].1.plans[..], internal::plans))?;
    inputs.complete(plan, options.check)?;
    let checkpoint = source.checkpoint.as_ref();
    checkpoint.iter().try_for_each(|checkpoint| wavetile_runtime::internal::check_fits(checkpoint, plan))?;
    let stop = AtomicBool::new(false);
    let reference = |unit| Reference { unit, plan, checkpoint, stop: &stop };
    let expected = match device {
        None => reference(&units[0].1).run(&inputs, Extra::Print(&|text| _ = print(text)))?,
        Some(_) if options.check => reference(&units[0].1).run(&inputs, Extra::Nothing)?,
        Some(_) => Vec::new(),
    };
    // The interpreter takes the workgroups in turn, and so sees no race between them.
    let is_checked =
        options.check || device.as_ref().is_none_or(|device| device.name().starts_with("emulated"));
    let finding = units
        .first()
        .filter(|_| is_checked)
        .map(|(_, unit)| reference(unit).sanitize(|| reference::arguments(&inputs)));
    if expected.iter().any(|output| output.array.values().any(f64::is_nan)) {
        let traced = source.traced_unit(&units[0].0, known);
        let unit = traced.as_ref().unwrap_or(&units[0].1);
        first_nan(Reference { unit, plan: &unit.plans[0], checkpoint, stop: &stop }, &inputs)
            .iter()
            .for_each(say);
    }
    let outputs = match (&device, bundle) {
        (Some(device), Some(module)) => execute(device, module, plan, &inputs, checkpoint)?,
        (Some(device), None) => {
            let compilation = lower(units.clone())?;
            compilation.notes().for_each(say);
            execute(device, compilation.module(), plan, &inputs, checkpoint)?
        }
        (None, _) => reference::named(plan, expected.clone())?,
    };
    // The sanitizer's finding comes last, so that a failed `assert` which explains it is reported in its place.
    finding.transpose()?;
    let has_nan = |(_, tensor): &(String, HostTensor)| array(tensor).values().any(f64::is_nan);
    if expected.is_empty() && source.captured_target().is_some() && outputs.iter().any(has_nan) {
        say("note: a result holds NaN, and `--device interpreter` names the line of the first");
    }
    let mut check = Check(Vec::new());
    if options.check && device.is_none() {
        say("note: the interpreter is the reference, so there is nothing to compare it with");
    } else if options.check {
        check = reference(&units[0].1).compare(&outputs, &expected);
    }
    let passed = check.has_passed();
    let saved = files::save_tensors(options.output.as_deref().filter(|_| passed), &outputs, |path| {
        source.spare(path, &options.inputs)
    })?;
    if options.json {
        let mut entries: Vec<_> = saved.iter().map(files::Saved::json).collect();
        entries
            .iter_mut()
            .zip(check.outputs())
            .for_each(|(entry, (_, comparison))| entry["check"] = comparison.json());
        let (name, target) =
            (device.as_ref().map_or("interpreter", Device::name), device.as_ref().map(Device::target));
        print(format!(
            "{:#}\n",
            json!({ "function": plan.name, "device": name, "target": target, "outputs": entries })
        ))?;
    } else {
        let lines: String = saved.iter().map(|saved| format!("{saved}\n")).collect();
        print(if check.0.is_empty() { lines } else { format!("{lines}{check}\n") })?;
    }
    if passed { Ok(()) } else { Err(refusal("the check failed, so nothing was written")) }
}
