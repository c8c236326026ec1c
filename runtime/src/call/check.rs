//! Matches a call's arguments with the function's parameters, and refuses what the kernels could not take.

use smallvec::SmallVec;
use wavetile_ir::bind::{Bound, Given, tuple};
use wavetile_ir::host::{Parameter, Plan, Storage};

use super::args::{Role, Value};
use super::prepare::Prepared;
use crate::error::{ensure, error, suggestion};
use crate::tensor::Geometry;
use crate::{Args, Device, Error, Function, Params, Result, Signature, Tensor};

/// A call's arguments, each in its place.
pub(super) struct Checked<'a> {
    pub function: &'a Function,
    pub plan: &'a Plan,
    pub prepared: &'a Prepared,
    /// For each of the plan's tensors, the argument or the supplied result.
    pub given: SmallVec<[Option<&'a Tensor>; 16]>,
    pub bound: Bound<'a>,
    pub params: Option<&'a Params>,
    /// How many tensors and weights are yet to be passed.
    missing: usize,
}

impl<'a> Checked<'a> {
    /// It holds nothing until it [takes](Self::take) the arguments.
    #[inline]
    pub fn new(function: &'a Function) -> Checked<'a> {
        let plan = function.plan();
        let given = match plan.tensors.len() {
            count @ ..=16 => SmallVec::from_buf_and_len([None; 16], count),
            count => SmallVec::from_elem(None, count),
        };
        let prepared = function.prepared();
        Checked {
            function,
            plan,
            prepared,
            given,
            bound: Bound::new(plan),
            params: None,
            missing: prepared.required,
        }
    }

    /// Sorts the arguments, solves the dynamic sizes, and makes every check that comes before any work.
    #[inline]
    pub fn take(&mut self, args: &'a Args) -> Result<()> {
        self.sort(args)?;
        let given = &self.given[..];
        self.bound.solve(&self.prepared.solver, |index| {
            let tensor = given[index as usize]?;
            Some(Given { dtype: tensor.dtype(), shape: tensor.shape(), strides: Some(tensor.strides()) })
        })?;
        self.check_writes().map_err(|error| self.in_call(error))?;
        if self.prepared.may_lose_atomics { self.check_atomics() } else { Ok(()) }
    }

    #[cold]
    fn in_call(&self, error: Error) -> Error {
        in_call(self.function.signature(), error)
    }

    fn name(&self, index: u32) -> &'a str {
        &self.plan.tensors[index as usize].name
    }

    #[inline]
    fn sort(&mut self, args: &'a Args) -> Result<()> {
        each_in_place(
            args,
            self.function.signature(),
            #[inline(always)]
            |position, value| self.place(position, value),
        )?;
        if self.missing == 0 { Ok(()) } else { Err(self.first_missing()) }
    }

    #[inline(always)]
    fn place(&mut self, position: usize, value: &Value<'a>) -> Result<()> {
        let Plan { parameters, results, scalars, .. } = self.plan;
        let placed = match (parameters.get(position), value) {
            (Some(Parameter::Tensor(index)), _) => {
                self.tensor("argument", *index, value).map(|()| self.missing -= 1)
            }
            (Some(Parameter::Weights(name)), _) => self.weights(name, value).map(|()| self.missing -= 1),
            (Some(Parameter::Scalar(index)), Value::Scalar(scalar)) => {
                return Ok(self.bound.pass(*index, scalar.number())?);
            }
            (Some(Parameter::Scalar(index)), _) => {
                Err(wrong_kind(&scalars[*index as usize].name, "a scalar", value))
            }
            (None, _) => self.result(results[position - parameters.len()], value),
        };
        placed.map_err(|error| self.in_call(error))
    }

    #[cold]
    fn first_missing(&self) -> Error {
        let name = self.plan.parameters.iter().find_map(|parameter| match parameter {
            Parameter::Tensor(index) if self.given[*index as usize].is_none() => Some(self.name(*index)),
            Parameter::Weights(name) if self.params.is_none() => Some(name),
            _ => None,
        });
        self.in_call(error!(Argument, "argument `{}` is missing", name.expect("one was not counted")))
    }

    #[inline(always)]
    fn tensor(&mut self, what: &str, index: u32, value: &Value<'a>) -> Result<()> {
        let Value::Tensor(tensor) = *value else {
            return Err(wrong_kind(self.name(index), "a tensor", value));
        };
        let is_new = self.given[index as usize].replace(tensor).is_none();
        ensure!(is_new, Argument, "{what} `{}` is given twice", self.name(index));
        if *tensor.device() == self.function.loaded.device {
            Ok(())
        } else {
            Err(self.elsewhere(self.name(index), tensor.device()))
        }
    }

    #[inline(always)]
    fn result(&mut self, index: u32, value: &Value<'a>) -> Result<()> {
        ensure!(
            matches!(self.plan.tensors[index as usize].storage, Storage::Allocated),
            Argument,
            "result `{}` cannot be supplied, since it lies in another tensor's memory",
            self.name(index)
        );
        self.tensor("result", index, value)
    }

    fn weights(&mut self, name: &str, value: &Value<'a>) -> Result<()> {
        let Value::Weights(params) = *value else { return Err(wrong_kind(name, "Params", value)) };
        ensure!(self.params.replace(params).is_none(), Argument, "argument `{name}` is given twice");
        if *params.device() == self.function.loaded.device {
            Ok(())
        } else {
            Err(self.elsewhere(name, params.device()))
        }
    }

    #[cold]
    fn elsewhere(&self, name: &str, device: &Device) -> Error {
        error!(
            Argument,
            "argument `{name}` is on {device}, but the function is on {}", self.function.loaded.device
        )
    }

    #[inline]
    fn check_writes(&self) -> Result<()> {
        let given = &self.given[..];
        for &index in &self.prepared.written {
            let Some(tensor) = given[index as usize] else { continue };
            ensure!(
                !tensor.place.memory.is_weight(),
                Argument,
                "argument `{}` is written, but is a weight",
                self.name(index)
            );
            ensure!(
                self.plan.tensors[index as usize].strides.is_none() || !tensor.geometry.repeats_elements(),
                Argument,
                "argument `{}` is written, but its elements overlap at strides {}",
                self.name(index),
                tuple(tensor.strides())
            );
        }
        let pair =
            aliases(self.prepared, |index| given[index as usize].map(|it| (&it.geometry, it.address())));
        let Some([written, other]) = pair.map(|pair| pair.map(|index| self.name(index))) else {
            return Ok(());
        };
        Err(error!(Argument, "argument `{written}` is written, but shares memory with argument `{other}`"))
    }

    fn check_atomics(&self) -> Result<()> {
        let device = &self.function.loaded.device;
        for &index in &self.plan.atomics {
            let given = self.given.get(index as usize).copied().flatten();
            let Some(tensor) = given.filter(|it| it.place.memory.is_borrowed() && it.place.bytes > 0) else {
                continue;
            };
            ensure!(
                !device.context().run(|driver| driver.is_foreign(tensor.address()))?,
                Argument,
                "argument `{}` is updated by atomics, which {} loses in pinned, managed or a peer's memory; put it in the device's own",
                self.name(index),
                device.target()
            );
        }
        Ok(())
    }
}

/// A written tensor and another that shares its memory. Kernels are compiled on the promise that there is no such pair.
#[inline]
pub(super) fn aliases<'a>(
    prepared: &Prepared,
    tensor: impl Fn(u32) -> Option<(&'a Geometry, u64)>,
) -> Option<[u32; 2]> {
    for &written in &prepared.written {
        let Some((geometry, address)) = tensor(written) else { continue };
        for &other in prepared.solver.inputs().iter().filter(|other| **other != written) {
            if tensor(other).is_some_and(|(its, start)| geometry.overlaps(address, its, start)) {
                return Some([written, other]);
            }
        }
    }
    None
}

/// Hands each argument to `place` with its position. Parameters are numbered first, and results after them.
#[inline(always)]
pub(super) fn each_in_place<'a>(
    args: &'a Args,
    signature: &Signature,
    mut place: impl FnMut(usize, &Value<'a>) -> Result<()>,
) -> Result<()> {
    let mut positions = 0..signature.parameters().len();
    let mut outputs = positions.end..positions.end + signature.results().len();
    for arg in args.listed {
        place(positions.next().ok_or_else(|| no_place(signature, &Role::Positional))?, &arg.0)?;
    }
    for (role, value) in &args.values {
        let position = match role {
            Role::Positional => positions.next(),
            Role::Output => outputs.next(),
            Role::Named(name) => names(signature).position(|known| known == *name),
        };
        place(position.ok_or_else(|| no_place(signature, role))?, value)?;
    }
    Ok(())
}

fn names(signature: &Signature) -> impl Iterator<Item = &str> {
    signature.parameters().iter().chain(signature.results()).map(|parameter| parameter.name())
}

#[cold]
fn no_place(signature: &Signature, role: &Role) -> Error {
    let error = match role {
        Role::Positional => error!(Argument, "there are too many arguments for {signature}"),
        Role::Output => error!(Argument, "there are too many outputs for {signature}"),
        Role::Named(name) => {
            error!(Argument, "there is no parameter or result `{name}`{}", suggestion(name, names(signature)))
        }
    };
    in_call(signature, error)
}

#[cold]
pub(super) fn in_call(signature: &Signature, error: Error) -> Error {
    Error::new(error.kind(), format!("in the call of `{}`, {error}", signature.name()))
}

#[cold]
pub(super) fn wrong_kind(name: &str, expected: &str, value: &Value) -> Error {
    let found = match value {
        Value::Tensor(tensor) => format!("{tensor:?}"),
        Value::Scalar(number) => number.number().to_string(),
        Value::Weights(_) => "Params".to_owned(),
    };
    error!(Argument, "argument `{name}` must be {expected}, but is {found}")
}
