//! Matches a call's arguments with the function's parameters, and refuses what the kernels could not take.

use std::path::Path;

use smallvec::{SmallVec, smallvec};
use wavetile_ir::bind::{self, Bound, Given, tuple};
use wavetile_ir::host::{Parameter, Plan, Storage};

use super::args::{Role, Scalar, Value};
use crate::error::{ensure, error, suggestion};
use crate::lender::Lender;
use crate::{Args, Error, Function, Params, Result, Signature, Tensor};

/// A call's arguments, by what they are.
pub(super) struct Sorted<'a> {
    function: &'a Function,
    /// The arguments and supplied results, each with its index in the plan's tensors.
    pub tensors: SmallVec<[(u32, &'a Tensor); 8]>,
    pub scalars: SmallVec<[(u32, Scalar); 8]>,
    pub params: Option<&'a Params>,
    pub store: Option<&'a Path>,
    pub lender: Option<&'a dyn Lender>,
}

impl<'a> Sorted<'a> {
    pub fn new(function: &'a Function) -> Sorted<'a> {
        Sorted {
            function,
            tensors: SmallVec::new(),
            scalars: SmallVec::new(),
            params: None,
            store: None,
            lender: None,
        }
    }

    fn in_call(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("in the call of `{}`, {error}", self.function.plan().name))
    }

    pub fn take(&mut self, args: &'a Args) -> Result<()> {
        (self.store, self.lender) = (args.store, args.lender);
        self.sort(args).map_err(|error| self.in_call(error))
    }

    /// Solves the dynamic sizes, and checks types, shapes and values.
    pub fn bind(&self) -> Result<Bound<'a>> {
        let given = |index| {
            let (_, tensor) = self.tensors.iter().find(|(at, _)| *at == index)?;
            Some(Given { dtype: tensor.dtype(), shape: tensor.shape(), strides: Some(tensor.strides()) })
        };
        let scalar = |index| Some(self.scalars.iter().find(|(at, _)| *at == index)?.1.number());
        Ok(bind::bind(self.function.plan(), given, scalar)?)
    }

    pub fn check_writes(&self) -> Result<()> {
        writes(self.function.plan(), &self.tensors).map_err(|error| self.in_call(error))
    }

    fn sort(&mut self, args: &'a Args) -> Result<()> {
        let signature = self.function.signature();
        let (parameters, results) = (signature.parameters(), signature.results());
        let mut is_given: SmallVec<[bool; 32]> = smallvec![false; parameters.len()];
        let names = || parameters.iter().chain(results).map(|parameter| parameter.name());
        let (mut positions, mut outputs) =
            (0..parameters.len(), parameters.len()..parameters.len() + results.len());
        for (role, value) in args.all() {
            let position = match role {
                Role::Positional => positions
                    .next()
                    .ok_or_else(|| error!(Argument, "there are too many arguments for {signature}")),
                Role::Output => outputs
                    .next()
                    .ok_or_else(|| error!(Argument, "there are too many outputs for {signature}")),
                Role::Named(name) => self::position(signature, name).ok_or_else(|| {
                    error!(Argument, "there is no parameter or result `{name}`{}", suggestion(name, names()))
                }),
            }?;
            match position.checked_sub(parameters.len()) {
                Some(result) => self.result(result, value)?,
                None => {
                    ensure!(
                        !is_given[position],
                        Argument,
                        "argument `{}` is given twice",
                        parameters[position].name()
                    );
                    is_given[position] = true;
                    self.parameter(position, value)?;
                }
            }
        }
        // Binding decides whether a scalar may be left out: a dynamic size can be read from a tensor.
        let declared = &self.function.plan().parameters;
        match (0..declared.len()).find(|at| !is_given[*at] && !matches!(declared[*at], Parameter::Scalar(_)))
        {
            Some(missing) => Err(error!(Argument, "argument `{}` is missing", parameters[missing].name())),
            None => Ok(()),
        }
    }

    fn parameter(&mut self, position: usize, value: Value<'a>) -> Result<()> {
        let name = self.function.signature().parameters()[position].name();
        match (&self.function.plan().parameters[position], value) {
            (Parameter::Tensor(index), _) => return self.tensor(*index, name, value),
            (Parameter::Scalar(index), Value::Scalar(number)) => self.scalars.push((*index, number)),
            (Parameter::Scalar(_), _) => return Err(wrong_kind(name, "a scalar", value)),
            (Parameter::Weights(_), Value::Weights(params)) => {
                self.check_device(name, params.device())?;
                self.params = Some(params);
            }
            (Parameter::Weights(_), _) => return Err(wrong_kind(name, "Params", value)),
        }
        Ok(())
    }

    fn result(&mut self, position: usize, value: Value<'a>) -> Result<()> {
        let plan = self.function.plan();
        let index = plan.results[position];
        let declared = &plan.tensors[index as usize];
        let name = &declared.name;
        let is_own = declared.storage == Storage::Allocated;
        ensure!(
            is_own,
            Argument,
            "result `{name}` cannot be supplied, since it lies in another tensor's memory"
        );
        ensure!(self.tensors.iter().all(|(at, _)| *at != index), Argument, "result `{name}` is given twice");
        self.tensor(index, name, value)
    }

    #[inline]
    fn tensor(&mut self, index: u32, name: &str, value: Value<'a>) -> Result<()> {
        let Value::Tensor(tensor) = value else { return Err(wrong_kind(name, "a tensor", value)) };
        self.tensors.push((index, tensor));
        self.check_device(name, tensor.device())
    }

    #[inline]
    fn check_device(&self, name: &str, device: &crate::Device) -> Result<()> {
        let own = &self.function.loaded.device;
        ensure!(device == own, Argument, "argument `{name}` is on {device}, but the function is on {own}");
        Ok(())
    }
}

/// Parameters are numbered first, and results after them.
pub(super) fn position(signature: &Signature, name: &str) -> Option<usize> {
    signature.parameters().iter().chain(signature.results()).position(|known| known.name() == name)
}

#[cold]
fn wrong_kind(name: &str, expected: &str, value: Value) -> Error {
    let found = match value {
        Value::Tensor(tensor) => format!("{tensor:?}"),
        Value::Scalar(number) => number.number().to_string(),
        Value::Weights(_) => "Params".to_owned(),
    };
    error!(Argument, "argument `{name}` must be {expected}, but is {found}")
}

/// Kernels are compiled on the promise that nothing else names the memory that they write.
fn writes(plan: &Plan, tensors: &[(u32, &Tensor)]) -> Result<()> {
    let declared = |index: u32| &plan.tensors[index as usize];
    for (index, tensor) in tensors.iter().filter(|(index, _)| declared(*index).written) {
        let name = &declared(*index).name;
        ensure!(!tensor.place.memory.is_weight(), Argument, "argument `{name}` is written, but is a weight");
        ensure!(
            !tensor.geometry.repeats_elements(),
            Argument,
            "argument `{name}` is written, but its elements overlap at strides {}",
            tuple(tensor.strides())
        );
        for (other_index, other) in tensors.iter().filter(|(other, _)| other != index) {
            ensure!(
                !tensor.overlaps(other),
                Argument,
                "argument `{name}` is written, but shares memory with argument `{}`",
                declared(*other_index).name
            );
        }
    }
    Ok(())
}

/// Whether a call must ask the driver where its borrowed tensors lie.
pub(super) fn may_lose_atomics(plan: &Plan, device: &crate::Device) -> bool {
    !plan.atomics.is_empty() && device.context().info.loses_foreign_atomics()
}

pub(super) fn atomics(plan: &Plan, device: &crate::Device, tensors: &[(u32, &Tensor)]) -> Result<()> {
    let is_at_risk = |(index, tensor): &&(u32, &Tensor)| {
        plan.atomics.contains(index) && tensor.place.memory.is_borrowed() && tensor.place.bytes > 0
    };
    for (index, tensor) in tensors.iter().filter(is_at_risk).filter(|_| may_lose_atomics(plan, device)) {
        ensure!(
            !device.context().run(|driver| driver.is_foreign(tensor.address()))?,
            Argument,
            "argument `{}` is updated by atomics, which {} loses in pinned, managed or a peer's memory; put it in the device's own",
            plan.tensors[*index as usize].name,
            device.target()
        );
    }
    Ok(())
}
