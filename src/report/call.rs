//! The tools that make a call on copies of a user's arguments, and compare it with the interpreter.

use std::io::Write;
use std::sync::atomic::AtomicBool;

use wavetile_ir::Unit;
use wavetile_ir::host::Plan;
use wavetile_runtime::internal::{self, NamedArgs};

use super::Check;
use crate::compiler::on_large_stack;
use crate::inputs::{Input, Inputs};
use crate::reference::{self, Extra, Reference};
use crate::{Args, Compilation, Device, HostTensor, Params, Result, Tensor};

/// A call's arguments, copied to the host.
pub(super) struct HostCall<'a> {
    pub plan: &'a Plan,
    pub inputs: Inputs,
    weights: Option<Params>,
}

impl<'a> HostCall<'a> {
    pub fn new(compilation: &'a Compilation, function: &str, args: &Args) -> Result<HostCall<'a>> {
        let NamedArgs { tensors, numbers, weights } = NamedArgs::new(compilation.module(), function, args)?;
        let copy = |(name, tensor): (&str, &Tensor)| {
            let strides = (!tensor.is_contiguous()).then(|| tensor.strides().to_vec());
            Ok((name.to_owned(), Input::Tensor(tensor.download()?, strides)))
        };
        let numbers = numbers.into_iter().map(|(name, number)| Ok((name.to_owned(), Input::Number(number))));
        let plan = compilation.unit().1.plans.iter().find(|plan| plan.name == function);
        Ok(HostCall {
            plan: plan.expect("the module has the unit's functions"),
            inputs: Inputs::new(tensors.into_iter().map(copy).chain(numbers))?,
            weights: weights.cloned(),
        })
    }

    /// The weights on a device: the caller's own if they are there, so that they are not held twice.
    pub fn weights_on(&self, device: &Device) -> Result<Option<Params>> {
        match &self.weights {
            Some(weights) if weights.device() != device => {
                Params::new(device, weights.checkpoint()).map(Some)
            }
            own => Ok(own.clone()),
        }
    }

    fn reference(&'a self, unit: &'a Unit) -> Reference<'a> {
        static NEVER: AtomicBool = AtomicBool::new(false);
        let checkpoint = self.weights.as_ref().map(Params::checkpoint);
        Reference { unit, plan: self.plan, checkpoint, stop: &NEVER }
    }
}

impl Compilation {
    /// Calls a function on `device` and on the interpreter, and compares the outputs. The interpreter also looks for
    /// races, indices outside tiles and reads of what nothing wrote.
    ///
    /// The arguments are those of [`Function::call`](crate::Function::call), and may be on any device. The calls get
    /// copies, so nothing of the caller's is written: not a tensor, a supplied result or a file to store in.
    ///
    /// A difference or a finding is an error of the kind [`Fault`](crate::ErrorKind::Fault).
    ///
    /// ```
    /// use wavetile::{Compiler, DType, HostTensor, Script, args};
    ///
    /// let compiler = Compiler::new().target("amd/mi300x")?.define("N", 3);
    /// let compilation = compiler.compile_all(&Script::library(), &["softmax"])?;
    /// let device = wavetile::emulator("amd/mi300x")?;
    /// let x = device.upload(&HostTensor::from_f64(DType::F16, &[1, 3], &[1.0, 2.0, 3.0])?)?;
    /// println!("{}", compilation.check(&device, "softmax", args![&x])?);
    /// # Ok::<(), wavetile::Error>(())
    /// ```
    pub fn check(&self, device: &Device, function: &str, args: Args<'_>) -> Result<Check> {
        let own = self.with_id(&internal::code_for(self.module(), device.target())?.target);
        let own = own.expect("each code has its tile IR");
        let call = HostCall::new(&own, function, &args)?;
        let (reference, weights) = (call.reference(&own.unit().1), call.weights_on(device)?);
        on_large_stack(|| reference.check(device, self.module(), &call.inputs, weights.as_ref()))
    }

    /// Calls a function on the interpreter alone, which runs the tile IR on the CPU with no compiler. It takes
    /// arguments and finds faults as [`check`](Self::check) does, and what kernels print goes to standard output.
    ///
    /// It gives, by name, the results, then the arguments that the function writes, and then what it stores.
    pub fn interpret(&self, function: &str, args: Args<'_>) -> Result<Vec<(String, HostTensor)>> {
        let call = HostCall::new(self, function, &args)?;
        let reference = call.reference(&self.unit().1);
        on_large_stack(|| {
            // A closed output is no reason for a call to fail.
            let print = |text: &str| _ = std::io::stdout().write_all(text.as_bytes());
            let outputs = reference.run(&call.inputs, Extra::Print(&print))?;
            reference.sanitize(|| reference::arguments(&call.inputs))?;
            reference::named(call.plan, outputs)
        })
    }
}
