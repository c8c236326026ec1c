//! The arguments of a call on the host: those that the user gives, and the zeros or random values that stand for the rest.

use std::collections::BTreeMap;

use wavetile_ir::KnownTensor;
use wavetile_ir::bind::{self, Bound, Given, Number};
use wavetile_ir::host::{Parameter, Plan, Storage};
use wavetile_ir::interpret::{self, Array};
use wavetile_runtime::internal::{error, suggestion};

use crate::{Arg, Args, DType, Device, Error, ErrorKind, HostTensor, Params, Result, Tensor, check};

/// Random values repeat after this many. It is twice a prime, so that rows differ, and 4-bit values fill whole bytes.
const RANDOM_PERIOD: u64 = 2 * 500_009;
/// The most elements of a tensor that is made up, or spread out to its strides.
const MAX_ELEMENTS: u64 = 1 << 31;

/// One argument.
pub enum Input {
    /// With the strides that the function wants it at, if it has any.
    Tensor(HostTensor, Option<Vec<u64>>),
    /// A scalar or a dynamic size.
    Number(Number),
}

/// Arguments by name.
pub struct Inputs(BTreeMap<String, Input>);

/// An input that is refused.
pub fn refusal(message: impl Into<String>) -> Error {
    error(ErrorKind::Argument, message)
}

/// The same tensor, as the interpreter takes it.
pub fn array(tensor: &HostTensor) -> Array {
    Array {
        dtype: tensor.dtype(),
        shape: tensor.shape().to_vec(),
        strides: None,
        bytes: tensor.bytes().to_vec(),
    }
}

/// The type in which a file holds elements of `dtype`. No format has 4-bit integers.
pub fn stored_type(dtype: DType) -> DType {
    match dtype {
        DType::I4 => DType::I8,
        DType::U4 => DType::U8,
        other => other,
    }
}

pub fn number(text: &str) -> Option<Number> {
    match text {
        "True" | "true" => Some(Number::Bool(true)),
        "False" | "false" => Some(Number::Bool(false)),
        _ => text.parse().map(Number::Int).ok().or_else(|| text.parse().map(Number::Float).ok()),
    }
}

/// The one element of a tensor.
fn element(tensor: &HostTensor) -> Option<Number> {
    let array = array(tensor);
    let bits = array.bits().next().filter(|_| array.shape.iter().all(|&extent| extent == 1))?;
    Some(match array.dtype {
        DType::Bool => Number::Bool(bits != 0),
        dtype if dtype.is_float() => Number::Float(wavetile_ir::number::decode_float(dtype, bits)),
        dtype => Number::Int(wavetile_ir::number::decode_int(dtype, bits)),
    })
}

fn random_tensor(dtype: DType, shape: &[u64], draw: impl FnMut() -> f64) -> Result<HostTensor> {
    let count: u64 = shape.iter().product();
    let run = Array::from_values(dtype, &[count.min(RANDOM_PERIOD)], std::iter::repeat_with(draw)).bytes;
    let mut bytes = run.repeat(count.div_ceil(RANDOM_PERIOD) as usize);
    bytes.truncate((count * u64::from(dtype.bits())).div_ceil(8) as usize);
    HostTensor::from_bytes(dtype, shape, bytes)
}

impl IntoIterator for Inputs {
    type Item = (String, Input);
    type IntoIter = std::collections::btree_map::IntoIter<String, Input>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Inputs {
    /// Refuses a name that comes twice.
    pub fn new(given: impl Iterator<Item = Result<(String, Input)>>) -> Result<Inputs> {
        let mut inputs = BTreeMap::new();
        for entry in given {
            let (name, input) = entry?;
            if inputs.insert(name.clone(), input).is_some() {
                return Err(refusal(format!("input `{name}` is given twice")));
            }
        }
        Ok(Inputs(inputs))
    }

    /// In the order of their names.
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

    /// Converts each input to the kind that the plan takes under its name, or refuses it. With `random`, floating-point
    /// scalars that are missing are drawn.
    pub fn admit(&mut self, plan: &Plan, random: bool) -> Result<()> {
        let tensors = || plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        for (name, input) in &mut self.0 {
            let is_scalar = plan.scalars.iter().any(|scalar| scalar.name == *name);
            match (tensors().find(|tensor| tensor.name == *name), &mut *input) {
                (Some(_), Input::Number(_)) => {
                    return Err(refusal(format!("`{name}` is a tensor, so it needs a file")));
                }
                (Some(declared), Input::Tensor(tensor, _)) => {
                    if declared.dtype != tensor.dtype() && stored_type(declared.dtype) == tensor.dtype() {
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
        let mut rng = fastrand::Rng::with_seed(1);
        for scalar in plan.scalars.iter().filter(|scalar| random && scalar.dtype.is_float()) {
            self.0
                .entry(scalar.name.clone())
                .or_insert_with(|| Input::Number(Number::Float(rng.f64() + 0.5)));
        }
        Ok(())
    }

    /// Solves the plan's sizes from these inputs, of which tensors may be missing, and hands them to `then`.
    pub fn with_bound<T>(&self, plan: &Plan, then: impl FnOnce(&Bound) -> Result<T>) -> Result<T> {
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
        let bound = bind::bind(&loose, tensor, scalar).map_err(|error| {
            let is_unknown = error.0.contains("fixes the dynamic size") || error.0.ends_with("is missing");
            refusal(error.0 + if is_unknown { "; give it with `-i NAME=VALUE`" } else { "" })
        })?;
        then(&bound)
    }

    /// Makes these exactly the plan's arguments. A written tensor that is missing is zeros, and with `random`
    /// the other floats are drawn from the normal distribution.
    pub fn complete(&mut self, plan: &Plan, random: bool) -> Result<()> {
        self.admit(plan, random)?;
        let mut rng = fastrand::Rng::with_seed(0);
        let arguments = || plan.tensors.iter().filter(|tensor| tensor.storage == Storage::Argument);
        let can_be_made = |written, dtype: DType| written || (random && dtype.is_float());
        if let Some(missing) =
            arguments().find(|t| !self.0.contains_key(&t.name) && !can_be_made(t.written, t.dtype))
        {
            return Err(refusal(format!("input `{0}` is missing: give `-i {0}=FILE.npy`", missing.name)));
        }
        let geometries: Vec<_> = self.with_bound(plan, |bound| {
            arguments().map(|declared| Ok((bound.shape(declared)?, bound.strides(declared)?))).collect()
        })?;
        for (index, scalar) in (0..).zip(&plan.scalars) {
            if !plan.parameters.contains(&Parameter::Scalar(index))
                && arguments().all(|tensor| tensor.name != scalar.name)
            {
                self.0.remove(&scalar.name);
            }
        }
        for (declared, (shape, strides)) in arguments().zip(geometries) {
            let (name, dtype) = (&declared.name, declared.dtype);
            let strides = Some(strides).filter(|strides| *strides != bind::contiguous_strides(&shape));
            let count = shape.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent));
            let reach = strides.as_ref().map_or(0, |strides| interpret::reach(&shape, strides));
            let given = self.0.remove(name);
            if reach.max(if given.is_some() { 0 } else { count }) > MAX_ELEMENTS {
                return Err(refusal(format!("`{name}` would take more than {MAX_ELEMENTS} elements")));
            }
            let tensor = match given {
                Some(Input::Tensor(tensor, _)) => tensor,
                _ if declared.written => HostTensor::zeros(dtype, &shape)?,
                _ => random_tensor(dtype, &shape, || check::normal(&mut rng))?,
            };
            self.0.insert(name.clone(), Input::Tensor(tensor, strides));
        }
        Ok(())
    }

    /// Adds a random fraction to each element of the floating-point tensors that hold only one value, since zeros or
    /// ones hide most mistakes. Where such a number is an index, it stays the same one.
    pub fn vary_constants(&mut self) -> Result<()> {
        let mut rng = fastrand::Rng::with_seed(2);
        for input in self.0.values_mut() {
            let Input::Tensor(tensor, _) = input else { continue };
            let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
            let size = dtype.bits().div_ceil(8) as usize;
            if dtype.is_float() && bytes.len() > size && bytes[size..] == bytes[..bytes.len() - size] {
                let first = Array { dtype, shape: vec![1], strides: None, bytes: bytes[..size].to_vec() };
                let value = first.values().next().expect("it has one");
                *tensor = random_tensor(dtype, tensor.shape(), || value + rng.f64() / 2.0)?;
            }
        }
        Ok(())
    }

    /// Copies the tensors whose names are `wanted` to a device.
    pub fn upload(&self, device: &Device, wanted: impl Fn(&str) -> bool) -> Result<BTreeMap<&str, Tensor>> {
        let mut tensors = BTreeMap::new();
        for (name, input) in self.iter().filter(|(name, _)| wanted(name)) {
            let tensor = match input {
                Input::Number(_) => continue,
                Input::Tensor(host, None) => device.upload(host)?,
                Input::Tensor(host, Some(strides)) => {
                    let (count, spread) =
                        (interpret::reach(host.shape(), strides), array(host).with_strides(strides));
                    let whole =
                        device.upload(&HostTensor::from_bytes(host.dtype(), &[count], spread.bytes)?)?;
                    whole.view(0, host.shape(), strides)?
                }
            };
            tensors.insert(name.as_str(), tensor);
        }
        Ok(tensors)
    }

    /// These and any weights as a call's arguments, given all that [`upload`](Self::upload) made.
    pub fn args<'a>(
        &'a self,
        plan: &'a Plan,
        tensors: &'a BTreeMap<&str, Tensor>,
        weights: Option<&'a Params>,
    ) -> Args<'a> {
        let weighted =
            plan.parameters.iter().fold(Args::new(), |args, parameter| match (parameter, weights) {
                (Parameter::Weights(name), Some(weights)) => args.named(name, weights),
                _ => args,
            });
        self.iter().fold(weighted, |args, (name, input)| {
            let value: Arg = match *input {
                Input::Tensor(..) => (&tensors[name.as_str()]).into(),
                Input::Number(Number::Bool(value)) => value.into(),
                Input::Number(Number::Float(value)) => value.into(),
                Input::Number(Number::Int(value)) => {
                    i64::try_from(value).map_or((value as u64).into(), Arg::from)
                }
            };
            args.named(name, value)
        })
    }
}
