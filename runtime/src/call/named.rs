//! A call's arguments by name, for the tools that make the call somewhere else: on the interpreter, or on copies.

use std::collections::BTreeMap;

use wavetile_ir::bind::{self, Given, Number};
use wavetile_ir::host::{Parameter, Plan};

use super::args::Value;
use super::check::{each_in_place, in_call, wrong_kind};
use crate::error::{ensure, error};
use crate::{Args, Module, Params, Result, Tensor};

/// The arguments of a call, on whichever devices they are.
#[derive(Default)]
pub struct NamedArgs<'a> {
    /// The tensors, without those that were supplied for results.
    pub tensors: BTreeMap<&'a str, &'a Tensor>,
    /// The scalars.
    pub numbers: BTreeMap<&'a str, Number>,
    /// The weights, if the function takes any.
    pub weights: Option<&'a Params>,
}

impl<'a> NamedArgs<'a> {
    /// Matches arguments with a function's parameters, and checks their types and shapes as a call does.
    pub fn new(module: &'a Module, function: &str, args: &'a Args) -> Result<NamedArgs<'a>> {
        let index = module.position(function)?;
        let (plan, signature) = (&module.plans()[index], &module.signatures()[index]);
        let mut named = NamedArgs::default();
        let mut is_given = vec![false; plan.parameters.len()];
        each_in_place(args, signature, |position, value| {
            let Some(parameter) = plan.parameters.get(position) else { return Ok(()) };
            let is_new = !std::mem::replace(&mut is_given[position], true);
            let name = signature.parameters()[position].name();
            named.add(name, parameter, value, is_new).map_err(|error| in_call(signature, error))
        })?;
        // Whether a scalar may be left out is for `bind` to say.
        let is_missing = |&at: &usize| !is_given[at] && !matches!(plan.parameters[at], Parameter::Scalar(_));
        if let Some(position) = (0..is_given.len()).find(is_missing) {
            let name = signature.parameters()[position].name();
            return Err(in_call(signature, error!(Argument, "argument `{name}` is missing")));
        }
        named.check(plan).map(|()| named)
    }

    fn add(&mut self, name: &'a str, parameter: &Parameter, value: &Value<'a>, is_new: bool) -> Result<()> {
        ensure!(is_new, Argument, "argument `{name}` is given twice");
        match (parameter, *value) {
            (Parameter::Tensor(_), Value::Tensor(tensor)) => _ = self.tensors.insert(name, tensor),
            (Parameter::Scalar(_), Value::Scalar(scalar)) => _ = self.numbers.insert(name, scalar.number()),
            (Parameter::Weights(_), Value::Weights(params)) => self.weights = Some(params),
            (Parameter::Tensor(_), _) => return Err(wrong_kind(name, "a tensor", value)),
            (Parameter::Scalar(_), _) => return Err(wrong_kind(name, "a scalar", value)),
            (Parameter::Weights(_), _) => return Err(wrong_kind(name, "Params", value)),
        }
        Ok(())
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        let tensor = |index: u32| {
            let is_argument = plan.parameters.contains(&Parameter::Tensor(index));
            let tensor = self.tensors.get(&*plan.tensors[index as usize].name).filter(|_| is_argument)?;
            Some(Given { dtype: tensor.dtype(), shape: tensor.shape(), strides: Some(tensor.strides()) })
        };
        bind::bind(plan, tensor, |index| self.numbers.get(&*plan.scalars[index as usize].name).copied())?;
        self.weights.iter().try_for_each(|weights| weights.checkpoint().check_fits(plan))
    }
}
