//! The arguments of `run`: those that `-i` gives, and the zeros or random values that stand for the rest.

use std::collections::BTreeMap;
use std::path::Path;

use wavetile_ir::bind::{self, Given, Number};
use wavetile_ir::host::{Parameter, Plan, Storage};
use wavetile_ir::interpret::Array;
use wavetile_lang::KnownTensor;
use wavetile_runtime::internal::suggestion;

use super::{check, files, refusal};
use crate::{DType, HostTensor, Result};

/// The most elements of a tensor that is made up, or spread out to its strides.
const MAX_ELEMENTS: u64 = 1 << 31;

pub enum Input {
    /// With the strides that the function wants it at, if it has any.
    Tensor(HostTensor, Option<Vec<u64>>),
    Number(Number),
}

/// Arguments by name.
pub struct Inputs(BTreeMap<String, Input>);

fn number(text: &str) -> Option<Number> {
    match text {
        "True" | "true" => Some(Number::Bool(true)),
        "False" | "false" => Some(Number::Bool(false)),
        _ => text.parse().map(Number::Int).ok().or_else(|| text.parse().map(Number::Float).ok()),
    }
}

/// The one element of a tensor.
fn element(tensor: &HostTensor) -> Option<Number> {
    let array = files::array(tensor);
    let bits = array.bits().next().filter(|_| array.shape.iter().all(|&extent| extent == 1))?;
    Some(match array.dtype {
        DType::Bool => Number::Bool(bits != 0),
        dtype if dtype.is_float() => Number::Float(wavetile_ir::number::decode_float(dtype, bits)),
        dtype => Number::Int(wavetile_ir::number::decode_int(dtype, bits)),
    })
}

impl Inputs {
    pub fn read(given: &[(String, String)]) -> Result<Inputs> {
        let mut inputs = BTreeMap::new();
        for (name, text) in given {
            let input = match number(text) {
                Some(number) => Input::Number(number),
                None => Input::Tensor(files::read_tensor(name, Path::new(text))?, None),
            };
            if inputs.insert(name.clone(), input).is_some() {
                return Err(refusal(format!("input `{name}` is given twice")));
            }
        }
        Ok(Inputs(inputs))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Input)> {
        self.0.iter()
    }

    /// The type and shape of each tensor.
    pub fn known(&self) -> Vec<KnownTensor> {
        let shape = |(name, input): (&String, &Input)| match input {
            Input::Tensor(tensor, _) => Some(KnownTensor {
                name: name.clone(),
                dtype: tensor.dtype(),
                shape: tensor.shape().to_vec(),
                strides: None,
            }),
            Input::Number(_) => None,
        };
        self.iter().filter_map(shape).collect()
    }

    /// Converts each input to the kind that the plan takes under its name, or refuses it.
    fn admit(&mut self, plan: &Plan) -> Result<()> {
        let tensors = || plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        for (name, input) in &mut self.0 {
            let is_scalar = plan.scalars.iter().any(|scalar| scalar.name == *name);
            match (tensors().find(|tensor| tensor.name == *name), &mut *input) {
                (Some(_), Input::Number(_)) => {
                    return Err(refusal(format!("`{name}` is a tensor, so it needs a file")));
                }
                (Some(declared), Input::Tensor(tensor, _)) => {
                    if declared.dtype != tensor.dtype()
                        && files::stored_type(declared.dtype) == tensor.dtype()
                    {
                        let packed = tensor.cast(declared.dtype)?;
                        if packed.cast(tensor.dtype())? != *tensor {
                            return Err(refusal(format!(
                                "`{name}` has values that do not fit {}",
                                declared.dtype
                            )));
                        }
                        *tensor = packed;
                    }
                }
                (None, Input::Tensor(tensor, _)) if is_scalar => {
                    *input = Input::Number(
                        element(tensor)
                            .ok_or_else(|| refusal(format!("`{name}` is one number, not a tensor")))?,
                    );
                }
                (None, Input::Number(_)) if is_scalar => {}
                (None, _) => {
                    let names = tensors()
                        .map(|tensor| &*tensor.name)
                        .chain(plan.scalars.iter().map(|scalar| &*scalar.name));
                    return Err(refusal(format!(
                        "`{}` has no input `{name}`{}",
                        plan.name,
                        suggestion(name, names)
                    )));
                }
            }
        }
        Ok(())
    }

    /// Makes these exactly the plan's arguments. A written tensor that is missing is zeros, and with `random`
    /// the other floats are drawn from the normal distribution.
    pub fn complete(&mut self, plan: &Plan, random: bool) -> Result<()> {
        self.admit(plan)?;
        let mut rng = fastrand::Rng::with_seed(0);
        for scalar in plan.scalars.iter().filter(|scalar| random && scalar.dtype.is_float()) {
            self.0
                .entry(scalar.name.clone())
                .or_insert_with(|| Input::Number(Number::Float(rng.f64() + 0.5)));
        }
        // Here a dynamic size may be given as a number, and a file's tensor can be laid out at any strides.
        let mut loose = Plan {
            parameters: (0..plan.scalars.len() as u32).map(Parameter::Scalar).collect(),
            ..plan.clone()
        };
        for tensor in &mut loose.tensors {
            let is_fixed = |stride: &wavetile_ir::Size| stride.eval(&|_| None).is_some();
            tensor.strides.take_if(|strides| strides.iter().all(is_fixed));
        }
        let tensor = |index: u32| match (&plan.tensors[index as usize], &self.0) {
            (declared, inputs) if declared.storage == Storage::Argument => {
                match inputs.get(&declared.name)? {
                    Input::Tensor(tensor, _) => {
                        Some(Given { dtype: tensor.dtype(), shape: tensor.shape(), strides: None })
                    }
                    Input::Number(_) => None,
                }
            }
            _ => None,
        };
        let scalar = |index: u32| match self.0.get(&plan.scalars[index as usize].name)? {
            Input::Number(number) => Some(*number),
            Input::Tensor(..) => None,
        };
        let arguments = || plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        let can_be_made = |written, dtype: DType| written || (random && dtype.is_float());
        if let Some(missing) =
            arguments().find(|t| !self.0.contains_key(&t.name) && !can_be_made(t.written, t.dtype))
        {
            return Err(refusal(format!("input `{0}` is missing: give `-i {0}=FILE.npy`", missing.name)));
        }
        let bound = bind::bind(&loose, tensor, scalar).map_err(|error| {
            let is_unknown = error.0.contains("fixes the dynamic size") || error.0.ends_with("is missing");
            refusal(error.0 + if is_unknown { "; give it with `-i NAME=VALUE`" } else { "" })
        })?;
        for (index, scalar) in (0..).zip(&plan.scalars) {
            if !plan.parameters.contains(&Parameter::Scalar(index))
                && arguments().all(|tensor| tensor.name != scalar.name)
            {
                self.0.remove(&scalar.name);
            }
        }
        for declared in arguments() {
            let (name, dtype, shape) = (&declared.name, declared.dtype, bound.shape(declared)?);
            let strides =
                Some(bound.strides(declared)?).filter(|strides| *strides != bind::contiguous_strides(&shape));
            let count = shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent));
            let reach = strides.as_ref().map_or(0, |strides| wavetile_ir::interpret::reach(&shape, strides));
            let given = self.0.remove(name);
            if reach.max(if given.is_some() { 0 } else { count }) > MAX_ELEMENTS {
                return Err(refusal(format!("`{name}` would take more than {MAX_ELEMENTS} elements")));
            }
            let tensor = match given {
                Some(Input::Tensor(tensor, _)) => tensor,
                _ if declared.written => HostTensor::zeros(dtype, &shape)?,
                _ => {
                    let array =
                        Array::from_values(dtype, &shape, std::iter::repeat_with(|| check::normal(&mut rng)));
                    HostTensor::from_bytes(dtype, &shape, array.bytes)?
                }
            };
            self.0.insert(name.clone(), Input::Tensor(tensor, strides));
        }
        Ok(())
    }
}
