//! One call on copies of inputs from the host: on a device, and on the interpreter that it is compared with.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use wavetile_ir::host::{Parameter, Plan};
use wavetile_ir::interpret::{self, Argument, Interpreter, Output};
use wavetile_ir::{Diagnostic, Kernel, Unit};
use wavetile_runtime::internal::{diagnosed, error, io_error};

use crate::check::{self, Check, Comparison};
use crate::inputs::{Input, Inputs, array, refusal};
use crate::{Checkpoint, Device, ErrorKind, HostTensor, Module, Params, Result, library};

pub const NEEDS_PARAMS: &str = "this function takes weights: name a checkpoint with `--params PATH`";

/// The interpreter, for one function of a unit.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    pub unit: &'a Unit,
    pub plan: &'a Plan,
    pub checkpoint: Option<&'a Checkpoint>,
    /// Once this is set, a run ends early.
    pub stop: &'a AtomicBool,
}

/// What the interpreter is to do besides computing.
#[derive(Clone, Copy)]
pub enum Extra<'a> {
    Nothing,
    Print(&'a dyn Fn(&str)),
    FindNan(&'a OnceCell<Diagnostic>),
}

pub fn arguments(inputs: &Inputs) -> BTreeMap<String, Argument> {
    let argument = |input: &Input| match input {
        Input::Tensor(tensor, None) => Argument::Tensor(array(tensor)),
        Input::Tensor(tensor, Some(strides)) => Argument::Tensor(array(tensor).with_strides(strides)),
        Input::Number(number) => Argument::Scalar(*number),
    };
    inputs.iter().map(|(name, input)| (name.clone(), argument(input))).collect()
}

impl Reference<'_> {
    fn with_interpreter<T>(self, work: impl FnOnce(Interpreter) -> Result<T, Diagnostic>) -> Result<T> {
        let weights = |name: &str| {
            let weight = self.checkpoint.ok_or(NEEDS_PARAMS)?.read(name);
            weight.map(|tensor| array(&tensor)).map_err(|failure| failure.to_string())
        };
        work(Interpreter::new(self.unit).weights(&weights).stop_when(self.stop))
            .map_err(|fault| diagnosed(ErrorKind::Fault, &fault, &self.unit.sources))
    }

    pub fn run(self, inputs: &Inputs, extra: Extra) -> Result<Vec<Output>> {
        self.with_interpreter(|interpreter| {
            let interpreter = match extra {
                Extra::Nothing => interpreter,
                Extra::Print(print) => interpreter.print(print),
                Extra::FindNan(first) => interpreter.first_nan(first),
            };
            interpreter.run(self.plan, &arguments(inputs))
        })
    }

    /// Looks for indices outside tiles and for races, unless `WAVETILE_NO_CHECK` is set.
    pub fn sanitize(self, arguments: impl FnOnce() -> BTreeMap<String, Argument>) -> Result<()> {
        if std::env::var_os("WAVETILE_NO_CHECK").is_some_and(|value| !value.is_empty() && value != "0") {
            return Ok(());
        }
        // The library's own tests check its kernels, so no call pays for that.
        let is_ours = |kernel: &Kernel| {
            let file = self.unit.sources.files.get(kernel.span.file as usize);
            file.is_some_and(|file| library::script(&file.path).is_some())
        };
        self.with_interpreter(|interpreter| {
            let found = interpreter.sanitize(self.plan, is_ours, arguments);
            found.map_err(|fault| fault.help("if this is meant, WAVETILE_NO_CHECK=1 turns the check off"))
        })
    }

    /// How each output of a device compares with what is expected.
    pub fn compare(self, found: &[(String, HostTensor)], expected: &[Output]) -> Check {
        // Another function's narrow types must not loosen the check. A unit that the tuner made has one function,
        // whose code may run a kernel that its plan does not name.
        let is_own = |index: u32| {
            self.unit.plans.len() == 1 || self.plan.all_launches().any(|(launch, _)| launch.kernel == index)
        };
        let kernels = (0..).zip(&self.unit.kernels).filter(|(index, _)| is_own(*index));
        let tolerance = check::tolerance(kernels.map(|(_, kernel)| kernel));
        let compare = |((name, found), expected): (&(String, HostTensor), _)| {
            (name.clone(), Comparison::new(&array(found), expected, tolerance))
        };
        Check(found.iter().zip(expected).map(compare).collect())
    }

    /// Makes a call here and on a device. Any finding or difference is an error.
    pub fn check(
        self,
        device: &Device,
        module: &Module,
        inputs: &Inputs,
        weights: Option<&Params>,
    ) -> Result<Check> {
        let expected = self.run(inputs, Extra::Nothing)?;
        // The interpreter ran the workgroups one after another, so races between them need a check of their own.
        self.sanitize(|| arguments(inputs))?;
        let check = self.compare(&execute(device, module, self.plan, inputs, weights)?, &expected);
        if check.has_passed() { Ok(check) } else { Err(error(ErrorKind::Fault, check.to_string())) }
    }
}

/// The interpreter's outputs, by name.
pub fn named(plan: &Plan, outputs: Vec<Output>) -> Result<Vec<(String, HostTensor)>> {
    let host = |(name, Output { array, .. })| {
        Ok((name, HostTensor::from_bytes(array.dtype, &array.shape, array.bytes)?))
    };
    output_names(plan).zip(outputs).map(host).collect()
}

/// The names of a call's outputs, in the interpreter's order.
fn output_names(plan: &Plan) -> impl Iterator<Item = String> {
    let names = interpret::outputs(plan).into_iter().map(|index| plan.tensors[index as usize].name.clone());
    names.chain(plan.stores().map(|(_, name)| name.to_owned()))
}

/// The weights on a device, if the function takes any.
pub fn weights(device: &Device, plan: &Plan, checkpoint: Option<&Checkpoint>) -> Result<Option<Params>> {
    let takes_weights = plan.parameters.iter().any(|parameter| matches!(parameter, Parameter::Weights(_)));
    takes_weights.then(|| Params::new(device, checkpoint.ok_or_else(|| refusal(NEEDS_PARAMS))?)).transpose()
}

/// Calls a function on a device, and gives its outputs by name.
pub fn execute(
    device: &Device,
    module: &Module,
    plan: &Plan,
    inputs: &Inputs,
    weights: Option<&Params>,
) -> Result<Vec<(String, HostTensor)>> {
    let function = device.load(module)?.function(&plan.name)?;
    let tensors = inputs.upload(device, |_| true)?;
    let store = store_for(plan)?;
    let args = store.iter().fold(inputs.args(plan, &tensors, weights), crate::Args::store_in);
    let results = function.call(args)?;
    device.synchronize()?;
    let written = interpret::outputs(plan).split_off(results.len());
    let written = written.iter().map(|&index| &tensors[plan.tensors[index as usize].name.as_str()]);
    let stored = store.as_ref().map(Checkpoint::open).transpose()?;
    let stored = stored.iter().flat_map(|file| plan.stores().map(|(_, name)| file.read(name)));
    let outputs = results.iter().chain(written).map(|tensor| tensor.download()).chain(stored);
    output_names(plan).zip(outputs).map(|(name, tensor)| Ok((name, tensor?))).collect()
}

/// A temporary file for what a function stores, if it stores anything.
pub fn store_for(plan: &Plan) -> Result<Option<tempfile::NamedTempFile>> {
    let store = plan.stores().next().map(|_| tempfile::NamedTempFile::new()).transpose();
    store.map_err(|cause| io_error("make a temporary file (see TMPDIR) in", &std::env::temp_dir(), cause))
}
