//! Looks for indices outside tiles, and for races between parallel iterations or workgroups, without computing a
//! function's results. It reports only what is sure, and passes over what it cannot run.
//!
//! Most accesses are proved harmless from their text. For the [suspects] that are left, the interpreter runs the
//! [slice](mod@slice) of the function that decides where they go. Values are computed only once two of them meet,
//! to see whether they differ.

mod slice;
mod suspects;

use std::collections::BTreeMap;

use self::slice::Dependences;
pub(super) use self::slice::{Node, Slice};
use self::suspects::Suspects;
use super::race::Clash;
use super::{Argument, Interpreter, outputs};
use crate::host::{Operand, Plan, Step};
use crate::{BufferId, Diagnostic, Kernel, Parameter, Stmt};

/// Why a run of a slice stopped, if that is to be reported.
#[derive(Clone, Copy)]
pub(super) enum Finding {
    Outside,
    /// In the parallel loop or the kernel with this body.
    Race {
        body: *const Stmt,
        buffer: BufferId,
        clash: Clash,
    },
}

impl Interpreter<'_> {
    /// Checks one call of a plan, but for the kernels that are `exempt`. The arguments are as in
    /// [`run`](Self::run), and are asked for only if anything has to be run.
    pub fn sanitize(
        self,
        plan: &Plan,
        exempt: impl Fn(&Kernel) -> bool,
        arguments: impl FnOnce() -> BTreeMap<String, Argument>,
    ) -> Result<(), Diagnostic> {
        let mut suspects = self.suspects(plan, exempt);
        if suspects.strays.is_empty() && suspects.contested.is_empty() {
            return Ok(());
        }
        let (graph, arguments, mut wanted) = (Dependences::of(self.unit, plan), arguments(), Vec::new());
        let run = |slice: &Slice| Interpreter { slice: Some(slice), ..self }.run(plan, &arguments);
        // Each round wants the values of one more buffer, or drops a suspicion.
        loop {
            let slice = graph.slice(&suspects, &wanted);
            let (fault, body, buffer, clash) = match (run(&slice), slice.finding.get()) {
                (Err(fault), Some(Finding::Outside)) => return Err(fault),
                (Err(fault), Some(Finding::Race { body, buffer, clash })) => (fault, body, buffer, clash),
                // Any other fault is the device's to find.
                _ => return Ok(()),
            };
            let position =
                suspects.contested.iter().position(|it| it.body.as_ptr() == body && it.buffer == buffer);
            let position = position.expect("only contested buffers are watched");
            let kernel = suspects.contested[position].kernel;
            let contents = Node::Buffer(kernel, buffer);
            if !graph.is_known(contents) {
                suspects.contested.remove(position);
            } else if !slice.has(contents) {
                wanted.push(contents);
            } else if clash == Clash::Read && body == kernel.body.as_ptr() {
                // A tile may overhang its neighbour's elements and make no use of them. Then order changes nothing.
                let stored = plan.stores().map(|(index, _)| index);
                let results =
                    outputs(plan).into_iter().chain(stored).map(|index| Node::Tensor(plan.owner(index)));
                let mut whole = graph.slice(&Suspects::default(), &results.collect::<Vec<_>>());
                let forward = run(&whole);
                whole.reversed = Some(kernel);
                if matches!((forward, run(&whole)), (Ok(forward), Ok(backward)) if forward != backward) {
                    return Err(fault);
                }
                suspects.contested[position].counts_reads = false;
            } else {
                return Err(fault);
            }
        }
    }

    fn suspects(&self, plan: &Plan, exempt: impl Fn(&Kernel) -> bool) -> Suspects<'_> {
        let is_log = |index| {
            plan.failures().is_some_and(|(record, _)| record == index)
                || plan
                    .steps
                    .iter()
                    .any(|step| matches!(step, Step::Report { tensor, .. } if *tensor == index))
        };
        let (mut suspects, mut seen) = (Suspects::default(), Vec::new());
        for launch in plan.launches() {
            let kernel = &self.unit.kernels[launch.kernel as usize];
            if !seen.contains(&launch.kernel) && !exempt(kernel) {
                seen.push(launch.kernel);
                let log = |pair| match pair {
                    (&Parameter::Tensor(id), &Operand::Tensor(index)) if is_log(index) => Some(id),
                    _ => None,
                };
                let logs: Vec<BufferId> =
                    kernel.parameters.iter().zip(&launch.arguments).filter_map(log).collect();
                suspects.add(kernel, &logs);
            }
        }
        suspects
    }
}
