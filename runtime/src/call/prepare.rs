//! All that can be settled about a function's calls when its module is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use wavetile_ir::bind::Solver;
use wavetile_ir::host::{Parameter, Plan, Step, Storage};

use super::launch::{Kernel, PreparedLaunch};
use crate::driver::Info;

/// One function, ready to be called. Every call goes through this, whatever the plan and whoever the caller.
pub(super) struct Prepared {
    pub solver: Solver,
    /// How many parameters are tensors or weights. Unlike a dynamic size, none of those may be left out.
    pub required: usize,
    /// The solver's inputs that a kernel writes.
    pub written: Vec<u32>,
    /// Whether a call must ask the driver where its borrowed tensors lie.
    pub may_lose_atomics: bool,
    /// The launches among the steps, in order.
    pub launches: Vec<PreparedLaunch>,
    /// Those that compute each derived weight.
    pub derivations: BTreeMap<u32, Vec<PreparedLaunch>>,
    /// For each tensor, the step after which its memory is not needed.
    pub last_steps: Vec<usize>,
    /// For each tensor, how many allocations come before its own, or `usize::MAX` if it has none.
    pub slots: Vec<usize>,
    /// For each of `launches`, the scratch tensors that it is the last to use.
    pub retired: Vec<Vec<u32>>,
    pub stores: bool,
    /// Whether it stores or prints, and so waits between its launches.
    pub waits: bool,
}

impl Prepared {
    pub fn new(plan: &Plan, kernels: &[Arc<Kernel>], device: &Info) -> Prepared {
        let solver = Solver::new(plan);
        let stores = plan.stores().next().is_some();
        let last_steps = last_steps(plan);
        let retired = plan.steps.iter().enumerate().filter_map(|(position, step)| {
            let Step::Launch(launch) = step else { return None };
            let is_scratch = |owner: &u32| plan.tensors[*owner as usize].storage == Storage::Allocated;
            Some(
                plan.owners(launch)
                    .filter(|owner| is_scratch(owner) && last_steps[*owner as usize] == position)
                    .collect(),
            )
        });
        let mut prepared = Prepared {
            required: plan.parameters.iter().filter(|it| !matches!(it, Parameter::Scalar(_))).count(),
            written: solver
                .inputs()
                .iter()
                .copied()
                .filter(|at| plan.tensors[*at as usize].written)
                .collect(),
            solver,
            may_lose_atomics: !plan.atomics.is_empty() && device.loses_foreign_atomics(),
            launches: Vec::new(),
            derivations: BTreeMap::new(),
            slots: slots(plan),
            retired: retired.collect(),
            last_steps,
            stores,
            waits: stores || plan.steps.iter().any(|step| matches!(step, Step::Report { .. })),
        };
        for (launch, derived) in plan.all_launches() {
            let is_written = |owner: u32| match plan.tensors[owner as usize].storage {
                Storage::Argument => plan.tensors[owner as usize].written,
                Storage::Allocated => true,
                _ => derived == Some(owner),
            };
            let list = derived
                .map_or(&mut prepared.launches, |index| prepared.derivations.entry(index).or_default());
            list.push(PreparedLaunch::new(
                plan,
                launch,
                &kernels[launch.kernel as usize],
                device,
                is_written,
            ));
        }
        prepared
    }
}

fn slots(plan: &Plan) -> Vec<usize> {
    let mut slots = vec![usize::MAX; plan.tensors.len()];
    let allocated = plan
        .steps
        .iter()
        .filter_map(|step| if let Step::Allocate(index) = step { Some(*index) } else { None });
    allocated.enumerate().for_each(|(slot, index)| slots[index as usize] = slot);
    slots
}

fn last_steps(plan: &Plan) -> Vec<usize> {
    let mut last = vec![0; plan.tensors.len()];
    for (position, step) in plan.steps.iter().enumerate() {
        match step {
            Step::Allocate(index) => last[*index as usize] = position,
            Step::Launch(launch) => plan.owners(launch).for_each(|owner| last[owner as usize] = position),
            Step::Report { tensor, .. } => last[*tensor as usize] = position,
            Step::Store { tensor, .. } => last[plan.owner(*tensor) as usize] = position,
            Step::Prefetch(_) | Step::Release(_) => {}
        }
    }
    plan.results.iter().for_each(|result| last[plan.owner(*result) as usize] = usize::MAX);
    last
}
