//! Host plans: their own indices and order, and their fit with the kernels that they launch.

use rustc_hash::FxHashSet;

use super::{Checked, MAX_RANK, MAX_SIZE_NODES, ensure, is_index};
use crate::host::{self, Launch, Operand, Plan, Step, Storage, Tensor};
use crate::visit::{self, Effect};
use crate::{Diagnostic, Kernel, Parameter, Size, Span};

/// Checks a plan that launches kernels numbered below `kernels`.
pub fn plan(plan: &Plan, kernels: usize) -> Result<(), Diagnostic> {
    check(plan, kernels).map_err(|fault| report(plan, fault))
}

fn report(plan: &Plan, fault: String) -> Diagnostic {
    Diagnostic::new(Span::default(), format!("in function `{}`, {fault}", plan.name))
}

fn tensor(plan: &Plan, index: u32) -> Checked<&Tensor> {
    plan.tensors.get(index as usize).ok_or_else(|| format!("there is no tensor {index}"))
}

fn scalar(plan: &Plan, index: u32) -> Checked<&host::Scalar> {
    plan.scalars.get(index as usize).ok_or_else(|| format!("there is no scalar {index}"))
}

/// The tensor that holds another's memory.
fn owner(plan: &Plan, index: u32) -> Checked<u32> {
    Ok(if let Storage::View { base, .. } = tensor(plan, index)?.storage { base } else { index })
}

fn is_weight(tensor: &Tensor) -> bool {
    matches!(tensor.storage, Storage::Weight | Storage::Derived { .. })
}

fn size(plan: &Plan, size: &Size) -> Checked {
    let (mut pending, mut nodes) = (vec![size], 0);
    while let Some(size) = pending.pop() {
        nodes += 1;
        ensure!(nodes <= MAX_SIZE_NODES, "a size has more than {MAX_SIZE_NODES} terms");
        match size {
            Size::Const(_) => {}
            Size::Var(index) => ensure!(!scalar(plan, *index)?.dtype.is_float(), "a size reads a float"),
            Size::Op(_, a, b) => pending.extend([&**a, &**b]),
        }
    }
    Ok(())
}

fn check(plan: &Plan, kernels: usize) -> Checked {
    let (mut present, mut scalars, mut takes_weights) = (FxHashSet::default(), FxHashSet::default(), false);
    for parameter in &plan.parameters {
        let is_sound = match *parameter {
            host::Parameter::Tensor(index) => {
                tensor(plan, index)?.storage == Storage::Argument && present.insert(index)
            }
            host::Parameter::Scalar(index) => scalar(plan, index).map(|_| scalars.insert(index))?,
            host::Parameter::Weights(_) => !std::mem::replace(&mut takes_weights, true),
        };
        ensure!(is_sound, "{parameter:?} is repeated, or is not an argument");
    }
    for (index, host::Scalar { name, dtype, is_size }) in (0..).zip(&plan.scalars) {
        let is_sound = if *is_size { is_index(*dtype) } else { scalars.contains(&index) };
        ensure!(is_sound, "`{name}` is neither a parameter nor an int32 or int64 size");
    }
    plan.requires.iter().try_for_each(|requirement| size(plan, &requirement.holds))?;
    let launch = |launch: &Launch, present: &FxHashSet<u32>| {
        ensure!((launch.kernel as usize) < kernels, "there is no kernel {}", launch.kernel);
        for operand in &launch.arguments {
            match *operand {
                Operand::Scalar(index) => scalar(plan, index).map(drop)?,
                Operand::Tensor(index) => {
                    ensure!(present.contains(&owner(plan, index)?), "tensor {index} is used before it exists")
                }
            }
        }
        Ok(())
    };
    let mut weights = FxHashSet::default();
    for (index, each @ Tensor { name, shape, strides, .. }) in (0..).zip(&plan.tensors) {
        ensure!(shape.len() <= MAX_RANK, "`{name}` has more than {MAX_RANK} dimensions");
        ensure!(
            strides.iter().all(|strides| strides.len() == shape.len()),
            "`{name}` has strides of another rank"
        );
        shape.iter().chain(strides.iter().flatten()).try_for_each(|extent| size(plan, extent))?;
        if is_weight(each) {
            ensure!(takes_weights, "`{name}` is a weight, but no parameter is a checkpoint");
            ensure!(
                shape.iter().all(|extent| extent.eval(&|_| None).is_some()),
                "weight `{name}` has a dynamic shape"
            );
            weights.insert(index);
        }
        match &each.storage {
            Storage::Argument => ensure!(present.contains(&index), "argument `{name}` is not a parameter"),
            Storage::View { base, offset } => {
                ensure!(*base < index && owner(plan, *base)? == *base, "view `{name}` has no earlier owner");
                size(plan, offset)?;
            }
            Storage::Derived { launches, .. } => {
                launches.iter().try_for_each(|each| launch(each, &weights))?;
                let mut operands = launches.iter().flat_map(|launch| &launch.arguments);
                ensure!(
                    operands.all(|operand| matches!(operand, Operand::Tensor(_))),
                    "weight `{name}` needs a scalar"
                );
            }
            Storage::Allocated | Storage::Weight | Storage::Failures { .. } => {}
        }
    }
    ensure!(plan.has_sound_failures(), "the failure record is malformed");
    present.extend(plan.failures().map(|(index, _)| index));
    present.extend(weights);
    for step in &plan.steps {
        match *step {
            Step::Allocate(index) => {
                let Tensor { name, storage, .. } = tensor(plan, index)?;
                ensure!(
                    *storage == Storage::Allocated && present.insert(index),
                    "`{name}` has memory already"
                );
            }
            Step::Launch(ref step) => launch(step, &present)?,
            Step::Report { tensor: index, .. } => {
                let Tensor { storage, dtype, strides, .. } = tensor(plan, index)?;
                let is_log = (storage, *dtype, strides) == (&Storage::Allocated, crate::DType::U64, &None);
                ensure!(is_log && present.contains(&index), "tensor {index} is not a log");
            }
            Step::Store { tensor: index, ref name } => {
                ensure!(present.contains(&owner(plan, index)?), "`{name}` is stored before it has memory");
            }
            Step::Prefetch(index) | Step::Release(index) => {
                ensure!(
                    is_weight(tensor(plan, owner(plan, index)?)?),
                    "a hint names tensor {index}, not a weight"
                );
            }
        }
    }
    for &index in &plan.results {
        ensure!(present.contains(&owner(plan, index)?), "result {index} has no memory");
    }
    Ok(())
}

/// Checks the launches of a sound plan against sound kernels.
pub(super) fn launches(plan: &Plan, kernels: &[Kernel]) -> Result<(), Diagnostic> {
    let effects: Vec<FxHashSet<_>> =
        kernels.iter().map(|kernel| visit::effects(&kernel.body).into_iter().collect()).collect();
    let check = |(launch, derives): (&Launch, Option<u32>)| {
        let (kernel, effects) = (&kernels[launch.kernel as usize], &effects[launch.kernel as usize]);
        let name = &kernel.name;
        ensure!(
            launch.arguments.len() == kernel.parameters.len(),
            "`{name}` gets the wrong number of arguments"
        );
        for (n, (&operand, &parameter)) in launch.arguments.iter().zip(&kernel.parameters).enumerate() {
            let fits = match (operand, parameter) {
                (Operand::Tensor(index), Parameter::Tensor(id)) => {
                    let (given, taken, owner) =
                        (tensor(plan, index)?, &kernel.buffers[id], owner(plan, index)?);
                    let writes =
                        effects.contains(&(id, Effect::Write)) || effects.contains(&(id, Effect::Atomic));
                    let held = tensor(plan, owner)?;
                    let may_write =
                        derives.map_or(held.written && !is_weight(held), |derived| derived == owner);
                    ensure!(may_write || !writes, "`{name}` writes `{}`, which is read-only", given.name);
                    given.dtype == taken.dtype && given.shape.len() == taken.shape.len()
                }
                (Operand::Scalar(index), Parameter::Scalar(var) | Parameter::Size(var)) => {
                    scalar(plan, index)?.dtype == kernel.exprs.vars[var].ty.dtype
                }
                _ => false,
            };
            ensure!(fits, "argument {n} of `{name}` has the wrong type");
        }
        Ok(())
    };
    plan.all_launches().try_for_each(check).map_err(|fault| report(plan, fault))
}
