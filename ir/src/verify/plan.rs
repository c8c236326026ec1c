//! Checks a host plan, so that whoever runs it can index its tables freely. The compiler and the bundle loader share this.
//!
//! - Every index names something that is there, and of the right sort. Sizes use only integer scalars.
//! - Parameters have distinct names, and so have stored tensors. Each argument tensor is one parameter.
//! - A view's base is an earlier tensor that is no view. A tensor is allocated once, before it is used.
//! - Weights have constant shapes, are never written by a step, and derive only from earlier weights.

use rustc_hash::FxHashSet;

use super::{Checked, MAX_RANK, MAX_SIZE_NODES, ensure, is_index};
use crate::host::{self, Launch, Operand, Plan, Step, Storage, Tensor};
use crate::visit::{self, Effect};
use crate::{DType, Diagnostic, Kernel, Parameter, Size, Span, log};

/// The longest chain of weights derived from derived weights.
const MAX_DERIVATION_DEPTH: usize = 64;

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
    tensor(plan, index).map(|_| plan.owner(index))
}

fn distinct<'a>(what: &str, names: impl IntoIterator<Item = &'a str>) -> Checked {
    let mut seen = FxHashSet::default();
    names
        .into_iter()
        .find(|name| !seen.insert(*name))
        .map_or(Ok(()), |name| Err(format!("{what} `{name}` appears twice")))
}

fn size(plan: &Plan, size: &Size) -> Checked {
    for (count, node) in (1..).zip(size.nodes()) {
        ensure!(count <= MAX_SIZE_NODES, "a size has more than {MAX_SIZE_NODES} terms");
        if let Size::Var(index) = node {
            ensure!(!scalar(plan, *index)?.dtype.is_float(), "a size reads a float");
        }
    }
    Ok(())
}

fn sizes(tensor: &Tensor) -> impl Iterator<Item = &Size> {
    let offset = if let Storage::View { offset, .. } = &tensor.storage { Some(offset) } else { None };
    tensor.shape.iter().chain(tensor.strides.iter().flatten()).chain(offset)
}

fn is_constant(tensor: &Tensor) -> bool {
    sizes(tensor).all(|size| size.eval(&|_| None).is_some_and(|value| value >= 0))
}

fn check(plan: &Plan, kernels: usize) -> Checked {
    (0..).zip(&plan.tensors).try_for_each(|(index, tensor)| declaration(plan, index, tensor))?;
    parameters(plan)?;
    plan.requires.iter().try_for_each(|requirement| size(plan, &requirement.holds))?;
    for (launch, _) in plan.all_launches() {
        ensure!((launch.kernel as usize) < kernels, "there is no kernel {}", launch.kernel);
        launch.arguments.iter().try_for_each(|operand| match *operand {
            Operand::Scalar(index) => scalar(plan, index).map(drop),
            Operand::Tensor(index) => tensor(plan, index).map(drop),
        })?;
    }
    ensure!(has_sound_failures(plan), "the failure record is malformed");
    derivations(plan)?;
    distinct("stored tensor", plan.stores().map(|(_, name)| name))?;
    steps(plan)
}

fn declaration(plan: &Plan, index: u32, tensor: &Tensor) -> Checked {
    let Tensor { name, shape, strides, storage, written, .. } = tensor;
    ensure!(shape.len() <= MAX_RANK, "`{name}` has more than {MAX_RANK} dimensions");
    ensure!(
        strides.iter().all(|strides| strides.len() == shape.len()),
        "`{name}` has strides of another rank"
    );
    sizes(tensor).try_for_each(|each| size(plan, each))?;
    if let Storage::View { base, .. } = *storage {
        ensure!(base < index && plan.owner(base) == base, "view `{name}` has no earlier owner");
    }
    ensure!(!plan.is_weight(index) || is_constant(tensor), "weight `{name}` has no constant shape");
    ensure!(
        *storage != Storage::Weight || (strides.is_none() && !written),
        "weight `{name}` is strided or written"
    );
    Ok(())
}

fn parameters(plan: &Plan) -> Checked {
    let mut names = Vec::new();
    let mut takes_weights = false;
    for parameter in &plan.parameters {
        let (name, is_sound) = match parameter {
            host::Parameter::Tensor(index) => {
                tensor(plan, *index).map(|tensor| (&tensor.name, tensor.storage == Storage::Argument))?
            }
            host::Parameter::Scalar(index) => (&scalar(plan, *index)?.name, true),
            host::Parameter::Weights(name) => (name, !std::mem::replace(&mut takes_weights, true)),
        };
        ensure!(is_sound, "parameter `{name}` is a second checkpoint, or is not an argument");
        names.push(name.as_str());
    }
    distinct("parameter", names)?;
    let passed: FxHashSet<_> = plan.parameters.iter().collect();
    for (index, host::Scalar { name, dtype, is_size }) in (0..).zip(&plan.scalars) {
        let is_sound =
            if *is_size { is_index(*dtype) } else { passed.contains(&host::Parameter::Scalar(index)) };
        ensure!(is_sound, "`{name}` is neither a parameter nor an int32 or int64 size");
    }
    for (index, Tensor { name, storage, .. }) in (0..).zip(&plan.tensors) {
        let is_passed = passed.contains(&host::Parameter::Tensor(index));
        ensure!(is_passed || *storage != Storage::Argument, "argument `{name}` is not a parameter");
        ensure!(
            takes_weights || !plan.is_weight(index),
            "`{name}` is a weight, but no parameter is a checkpoint"
        );
    }
    Ok(())
}

/// Whether there is at most one failure record, which has the right type and is reached only as a kernel's argument.
fn has_sound_failures(plan: &Plan) -> bool {
    let Some((own, _)) = plan.failures() else { return true };
    let Tensor { dtype, shape, strides, .. } = &plan.tensors[own as usize];
    let is_apart = |(index, tensor): (u32, &Tensor)| match tensor.storage {
        Storage::Failures { .. } => index == own,
        Storage::View { base, .. } => base != own,
        _ => true,
    };
    (*dtype, &shape[..], strides) == (DType::U64, &[Size::Const(log::HEADER.into())], &None)
        && (0..).zip(&plan.tensors).all(is_apart)
        && !plan.results.contains(&own)
        && plan.stores().all(|(index, _)| index != own)
}

fn derivations(plan: &Plan) -> Checked {
    let mut depths = vec![0; plan.tensors.len()];
    for (launch, derived) in plan.all_launches() {
        let Some(index) = derived else { continue };
        let name = &plan.tensors[index as usize].name;
        let is_fixed = |operand: &Operand| {
            matches!(*operand, Operand::Tensor(source)
                if is_constant(&plan.tensors[source as usize])
                    && plan.is_weight(plan.owner(source))
                    && plan.owner(source) <= index)
        };
        ensure!(
            launch.arguments.iter().all(is_fixed),
            "weight `{name}` is derived from more than earlier weights"
        );
        let sources = plan.owners(launch).filter(|source| *source != index);
        let depth =
            sources.map(|source| depths[source as usize] + 1).fold(depths[index as usize], usize::max);
        ensure!(
            depth <= MAX_DERIVATION_DEPTH,
            "weight `{name}` is derived in more than {MAX_DERIVATION_DEPTH} stages"
        );
        depths[index as usize] = depth;
    }
    Ok(())
}

fn steps(plan: &Plan) -> Checked {
    let mut has_memory: Vec<bool> =
        plan.tensors.iter().map(|tensor| tensor.storage != Storage::Allocated).collect();
    let used = |has_memory: &[bool], index: u32| {
        let owner = owner(plan, index)? as usize;
        ensure!(has_memory[owner], "`{}` is used before it is allocated", plan.tensors[owner].name);
        Ok(())
    };
    for step in &plan.steps {
        match *step {
            Step::Allocate(index) => {
                let name = &tensor(plan, index)?.name;
                ensure!(!has_memory[index as usize], "`{name}` is allocated when it has memory");
                has_memory[index as usize] = true;
            }
            Step::Launch(ref launch) => plan.owners(launch).try_for_each(|owner| used(&has_memory, owner))?,
            Step::Report { tensor: index, .. } => {
                let Tensor { name, storage, dtype, strides, .. } = tensor(plan, index)?;
                ensure!(
                    (storage, *dtype, strides) == (&Storage::Allocated, DType::U64, &None),
                    "`{name}` is not a log"
                );
                used(&has_memory, index)?;
            }
            Step::Store { tensor: index, .. } => used(&has_memory, index)?,
            Step::Prefetch(index) | Step::Release(index) => {
                ensure!(plan.is_weight(owner(plan, index)?), "a hint names tensor {index}, not a weight");
            }
        }
    }
    plan.results.iter().try_for_each(|index| used(&has_memory, *index))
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
                    let may_write = derives
                        .map_or(tensor(plan, owner)?.written && !plan.is_weight(owner), |derived| {
                            derived == owner
                        });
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
