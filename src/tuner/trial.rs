//! Runs one compiled candidate on copies of the inputs: checks its outputs, and times or models it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tempfile::NamedTempFile;
use wavetile_ir::Unit;
use wavetile_ir::host::{Operand, Plan, Storage};
use wavetile_ir::interpret::{self, Array, Output};
use wavetile_ir::visit::{self, Effect};
use wavetile_runtime::internal::error;

use super::Tuner;
use super::records::Outcome;
use super::search::in_parallel;
use crate::check::Comparison;
use crate::inputs::{Inputs, refusal};
use crate::reference::store_for;
use crate::{Args, Checkpoint, Device, ErrorKind, Function, HostTensor, Module, Params, Result, Tensor};

/// Fills each result before a call, so that a store that is missing shows. In most floats it is NaN.
const POISON: u8 = 0xff;
/// Calls are timed in batches of about this long, and the median batch counts.
const BATCH: Duration = Duration::from_millis(2);
const BATCHES: usize = 5;
/// Outputs are poisoned and compared in runs of this many elements.
const RUN: u64 = 1 << 20;

/// Where candidates run.
#[derive(Clone)]
pub(super) enum Bench<'a> {
    Gpu(&'a Device),
    /// With `whole`, every workgroup runs and the outputs are checked. Otherwise only those that the model needs do.
    Emulator {
        target: String,
        whole: bool,
    },
}

pub(super) struct Trials<'a> {
    bench: Bench<'a>,
    inputs: &'a Inputs,
    tuner: &'a Tuner,
    /// The inputs and the weights on the GPU, which candidates share.
    resident: Option<Resident<'a>>,
    /// The outputs of the first candidate that ran, and its tolerance.
    reference: Option<(Vec<HostTensor>, f64)>,
}

struct Resident<'a> {
    device: Device,
    tensors: BTreeMap<&'a str, Tensor>,
    weights: Option<Params>,
    /// Takes what a program stores.
    store: Option<NamedTempFile>,
}

/// Integers are often indices or lengths, so one that a kernel reads must come from the user, even if it is written too.
pub(super) fn refuse_invented_integers(unit: &Unit, inputs: &Inputs) -> Result<()> {
    let plan = &unit.plans[0];
    for launch in plan.launches() {
        let kernel = &unit.kernels[launch.kernel as usize];
        let effects = visit::effects(&kernel.body);
        for pair in kernel.parameters.iter().zip(&launch.arguments) {
            let (&wavetile_ir::Parameter::Tensor(buffer), &Operand::Tensor(index)) = pair else { continue };
            let tensor = &plan.tensors[plan.owner(index) as usize];
            let is_read = effects.iter().any(|&(other, effect)| other == buffer && effect != Effect::Write);
            let is_given = inputs.iter().any(|(name, _)| *name == tensor.name);
            if is_read && !is_given && tensor.storage == Storage::Argument && !tensor.dtype.is_float() {
                return Err(refusal(format!(
                    "input `{}` holds integers, which tuning never makes up: give it",
                    tensor.name
                )));
            }
        }
    }
    Ok(())
}

impl<'a> Resident<'a> {
    fn new(device: &Device, inputs: &'a Inputs, checkpoint: Option<&Checkpoint>) -> Result<Resident<'a>> {
        let weights = checkpoint.map(|checkpoint| Params::new(device, checkpoint)).transpose()?;
        Ok(Resident {
            device: device.clone(),
            tensors: inputs.upload(device, |_| true)?,
            weights,
            store: None,
        })
    }

    /// Puts back the inputs that a call writes, and says whether there are any.
    fn restore(&mut self, plan: &Plan, inputs: &'a Inputs) -> Result<bool> {
        let is_written = |name: &str| {
            plan.tensors
                .iter()
                .any(|tensor| tensor.name == name && tensor.written && tensor.storage == Storage::Argument)
        };
        let fresh = inputs.upload(&self.device, is_written)?;
        let any = !fresh.is_empty();
        self.tensors.extend(fresh);
        Ok(any)
    }

    fn args(&'a self, plan: &'a Plan, inputs: &'a Inputs, results: &'a [(&str, Tensor)]) -> Args<'a> {
        let args =
            self.store.iter().fold(inputs.args(plan, &self.tensors, self.weights.as_ref()), Args::store_in);
        results.iter().fold(args, |args, (name, tensor)| args.named(name, tensor))
    }
}

impl<'a> Trials<'a> {
    pub fn new(bench: Bench<'a>, inputs: &'a Inputs, tuner: &'a Tuner) -> Result<Trials<'a>> {
        let resident = match bench {
            Bench::Gpu(device) => Some(Resident::new(device, inputs, tuner.compiler.checkpoint.as_ref())?),
            Bench::Emulator { .. } => None,
        };
        Ok(Trials { bench, inputs, tuner, resident, reference: None })
    }

    /// Whether each candidate's outputs are compared with the first one's.
    pub fn compares(&self) -> bool {
        self.tuner.judge.is_none() && !matches!(self.bench, Bench::Emulator { whole: false, .. })
    }

    /// Whether a candidate that runs next would become the reference.
    pub fn lacks_reference(&self) -> bool {
        self.reference.is_none() && self.compares()
    }

    /// Checks and measures a candidate. `loaded` is the module's function on the GPU, if that is the bench.
    pub fn run(&mut self, unit: &Unit, module: &Module, loaded: Option<Function>) -> Result<Outcome> {
        Ok(self.attempt(unit, module, loaded, true)?.expect("it was measured"))
    }

    /// What is wrong with a candidate's outputs.
    pub fn check(&mut self, unit: &Unit, module: &Module) -> Result<Option<String>> {
        Ok(match self.attempt(unit, module, None, false)? {
            Some(Outcome::Rejected(reason)) => Some(reason),
            _ => None,
        })
    }

    fn attempt(
        &mut self,
        unit: &Unit,
        module: &Module,
        loaded: Option<Function>,
        measures: bool,
    ) -> Result<Option<Outcome>> {
        let (plan, inputs) = (&unit.plans[0], self.inputs);
        // A fault loses an emulated device, so each candidate gets its own.
        let mut emulated = None;
        if let Bench::Emulator { target, whole } = &self.bench {
            let (device, cycles) = emulate(target, measures, *whole)?;
            emulated =
                Some((Resident::new(&device, inputs, self.tuner.compiler.checkpoint.as_ref())?, cycles));
        }
        let (on, cycles) = match &mut emulated {
            Some((resident, cycles)) => (resident, cycles.as_ref()),
            None => (self.resident.as_mut().expect("a GPU has its inputs"), None),
        };
        let function = loaded.map_or_else(|| on.device.load(module)?.function(&plan.name), Ok)?;
        let results = poisoned_results(&on.device, plan, inputs)?;
        on.restore(plan, inputs)?;
        on.store = store_for(plan)?;
        let returned = function.call(on.args(plan, inputs, &results))?;
        on.device.synchronize()?;
        if !matches!(self.bench, Bench::Emulator { whole: false, .. }) {
            let written = interpret::outputs(plan).split_off(returned.len());
            let written =
                written.iter().map(|&index| &on.tensors[plan.tensors[index as usize].name.as_str()]);
            let file = on.store.as_ref().map(Checkpoint::open).transpose()?;
            let stored = file
                .iter()
                .flat_map(|file| plan.stores().map(|(_, name)| on.device.upload(&file.read(name)?)));
            let stored = stored.collect::<Result<Vec<_>>>()?;
            let outputs: Vec<&Tensor> = returned.iter().chain(written).chain(&stored).collect();
            let tolerance = crate::check::tolerance(&unit.kernels);
            let fault = match (&self.tuner.judge, &self.reference) {
                (Some(judge), _) => (judge.verdict)(&outputs)?,
                // A candidate that rounds to a narrower type does not get a looser tolerance for it.
                (None, Some((reference, own))) => difference(plan, &outputs, reference, tolerance.min(*own))?,
                (None, None) => {
                    self.reference =
                        Some((outputs.into_iter().map(Tensor::download).collect::<Result<_>>()?, tolerance));
                    None
                }
            };
            if let Some(fault) = fault {
                return Ok(Some(Outcome::Rejected(fault)));
            }
        }
        match cycles {
            _ if !measures => Ok(None),
            None => time(on, &function, plan, inputs, &results).map(Some),
            Some(cycles) => Ok(Some(cycles().map_or_else(
                || Outcome::Rejected("it runs too long for the model".into()),
                Outcome::Cycles,
            ))),
        }
    }
}

/// Gives the modelled cycles of a device's launches so far, unless one ran too long for the model.
type Cycles = Box<dyn Fn() -> Option<u64>>;

#[cfg(feature = "emulator")]
fn emulate(target: &str, measures: bool, whole: bool) -> Result<(Device, Option<Cycles>)> {
    if !measures {
        return Ok((crate::emulator(target)?, None));
    }
    let open = if whole { wavetile_emulator::profiling_device } else { wavetile_emulator::sampling_device };
    let (device, profiles) = open(target).map_err(|cause| error(ErrorKind::NoDevice, cause.to_string()))?;
    let cycles =
        move || profiles.take().iter().map(|profile| Some(profile.modelled.as_ref()?.launch_cycles)).sum();
    Ok((device, Some(Box::new(cycles))))
}

#[cfg(not(feature = "emulator"))]
fn emulate(_: &str, _: bool, _: bool) -> Result<(Device, Option<Cycles>)> {
    Err(error(ErrorKind::NoDevice, "benchmarking needs a GPU, or wavetile's `emulator` feature"))
}

/// A tensor's elements in short runs. Fresh host memory for all of a large one would take longer than its candidate.
fn runs(tensor: &Tensor) -> Vec<Range<u64>> {
    let count = tensor.shape().iter().product::<u64>();
    (0..count).step_by(RUN as usize).map(|first| first..count.min(first + RUN)).collect()
}

/// The results that own their memory.
fn poisoned_results<'p>(device: &Device, plan: &'p Plan, inputs: &Inputs) -> Result<Vec<(&'p str, Tensor)>> {
    let results = plan.results.iter().map(|&index| &plan.tensors[index as usize]);
    inputs.with_bound(plan, |bound| {
        let poisoned = results.filter(|tensor| tensor.storage == Storage::Allocated).map(|tensor| {
            let result = device.empty(tensor.dtype, &bound.shape(tensor)?)?;
            let mut poison = HostTensor::zeros(tensor.dtype, &[0])?;
            for run in runs(&result) {
                let shape = [run.end - run.start];
                if poison.shape() != shape {
                    let mut bytes = HostTensor::zeros(tensor.dtype, &shape)?.into_bytes();
                    bytes.fill(if tensor.dtype == crate::DType::Bool { 1 } else { POISON });
                    poison = HostTensor::from_bytes(tensor.dtype, &shape, bytes)?;
                }
                result.view(run.start, &shape, &[1])?.copy_from(&poison)?;
            }
            Ok((tensor.name.as_str(), result))
        });
        poisoned.collect()
    })
}

/// How many elements of a tensor are not near the reference's. Its runs are compared on all cores.
fn count_wrong(found: &Tensor, expected: &HostTensor, tolerance: f64) -> Result<usize> {
    let dtype = found.dtype();
    let whole = (!found.is_contiguous()).then(|| found.download()).transpose()?;
    let bytes = |elements: u64| (elements * u64::from(dtype.bits())).div_ceil(8) as usize;
    let wrong = in_parallel(&runs(found), |run| {
        let (place, length) = (bytes(run.start)..bytes(run.end), run.end - run.start);
        let own = match &whole {
            Some(whole) => whole.bytes()[place.clone()].to_vec(),
            None => found.view(run.start, &[length], &[1])?.download()?.into_bytes(),
        };
        if own == expected.bytes()[place.clone()] {
            return Ok(0);
        }
        let [own, array] = [own, expected.bytes()[place].to_vec()].map(|bytes| Array {
            dtype,
            shape: vec![length],
            strides: None,
            bytes,
        });
        let expected = Output { tensor: 0, array, defined: vec![true; length as usize] };
        Ok(Comparison::new(&own, &expected, tolerance).wrong)
    });
    wrong.into_iter().sum()
}

fn difference(
    plan: &Plan,
    outputs: &[&Tensor],
    reference: &[HostTensor],
    tolerance: f64,
) -> Result<Option<String>> {
    let kinds = reference.iter().map(|tensor| (tensor.dtype(), tensor.shape()));
    if !outputs.iter().map(|tensor| (tensor.dtype(), tensor.shape())).eq(kinds) {
        return Ok(Some("its outputs have other shapes or types than the first candidate's".into()));
    }
    let indices = interpret::outputs(plan).into_iter().chain(plan.stores().map(|(index, _)| index));
    for (index, (found, expected)) in indices.zip(outputs.iter().zip(reference)) {
        let (wrong, name) = (count_wrong(found, expected, tolerance)?, &plan.tensors[index as usize].name);
        if wrong > 0 {
            return Ok(Some(format!("{wrong} elements of `{name}` differ from the first candidate's")));
        }
    }
    Ok(None)
}

fn time<'a>(
    on: &mut Resident<'a>,
    function: &Function,
    plan: &Plan,
    inputs: &'a Inputs,
    results: &[(&str, Tensor)],
) -> Result<Outcome> {
    let (mut times, mut calls) = (Vec::new(), 1);
    for _ in 0..=BATCHES {
        // A call that changes its inputs must meet the same ones each time, so it is timed alone.
        let changes = on.restore(plan, inputs)?;
        let start = on.device.stream().record()?;
        for _ in 0..calls {
            function.call(on.args(plan, inputs, results))?;
        }
        let each = on.device.stream().record()?.elapsed_since(&start)? / calls;
        times.push(each);
        calls = if changes { 1 } else { (BATCH.div_duration_f64(each) as u32).clamp(1, 200) };
    }
    // The first batch is a calibration, which sets how many calls the others make.
    times[1..].sort();
    Ok(Outcome::Nanoseconds(times[1 + BATCHES / 2].as_nanos() as u64))
}
