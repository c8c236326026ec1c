//! Turns tensors that are computed from weights alone into weights.
//!
//! ```text
//! allocate w16                         w16: derived, by cast(w, w16)
//! launch cast(w, w16)          ->      launch linear(x, w16, y)
//! launch linear(x, w16, y)
//! ```

use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};

use super::{Builder, extract};
use crate::host::{Launch, Operand, Step, Storage};
use crate::visit::{self, Effect};
use crate::{Kernel, Parameter, Size};

/// The steps that use one tensor's memory.
#[derive(Clone, Default)]
struct Uses {
    writes: Vec<usize>,
    reads: Vec<usize>,
    stores: Vec<usize>,
}

/// Whether a kernel writes each of its parameters.
fn writes(kernel: &Kernel) -> Vec<bool> {
    let mut effects = visit::effects(&kernel.body);
    effects.retain(|(_, effect)| *effect != Effect::Read);
    let written = |parameter| effects.iter().any(|&(buffer, _)| parameter == Parameter::Tensor(buffer));
    kernel.parameters.iter().copied().map(written).collect()
}

impl Builder {
    pub(super) fn derive_weights(&mut self) {
        let mut steps: Vec<Option<Step>> =
            std::mem::take(&mut self.plan.steps).into_iter().map(Some).collect();
        let uses = self.uses(&steps);
        let mut heirs: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
        for (tensor, own) in (0..).zip(&uses).filter(|_| self.has_weights()).collect::<Vec<_>>() {
            let Some(launches) = self.recipe(tensor, own, &steps) else { continue };
            for operand in launches.iter().flat_map(|launch| &launch.arguments) {
                if let Operand::Tensor(source) = *operand
                    && source != tensor
                {
                    heirs.entry(source).or_default().push(tensor);
                }
            }
            own.writes.iter().for_each(|&step| steps[step] = None);
            let key = self.key(tensor, &launches);
            self.plan.tensors[tensor as usize].storage = Storage::Derived { key, launches };
            self.plan.tensors[tensor as usize].written = false;
        }
        // A hint about a weight that only feeds others is a hint about those.
        let targets = |tensor: u32| {
            let (mut pending, mut found) = (std::collections::BTreeSet::from([tensor]), Vec::new());
            while let Some(tensor) = pending.pop_first() {
                let launched = uses[tensor as usize].reads.iter().any(|&step| steps[step].is_some());
                match heirs.get(&tensor) {
                    Some(heirs) if !launched => pending.extend(heirs),
                    _ => found.extend(Some(tensor).filter(|&tensor| self.plan.is_weight(tensor))),
                }
            }
            found
        };
        let mut kept = Vec::new();
        for step in steps.iter().flatten() {
            match *step {
                Step::Allocate(tensor) if self.plan.is_weight(tensor) => {}
                Step::Prefetch(tensor) => kept.extend(targets(tensor).into_iter().map(Step::Prefetch)),
                Step::Release(tensor) => kept.extend(targets(tensor).into_iter().map(Step::Release)),
                _ => kept.push(step.clone()),
            }
        }
        self.plan.steps = kept;
    }

    fn uses(&self, steps: &[Option<Step>]) -> Vec<Uses> {
        let written: Vec<Vec<bool>> = self.unit.kernels.iter().map(writes).collect();
        let mut uses = vec![Uses::default(); self.plan.tensors.len()];
        for (index, step) in steps.iter().enumerate() {
            if let Some(Step::Store { tensor, .. }) = step {
                uses[self.plan.owner(*tensor) as usize].stores.push(index);
            }
            let Some(Step::Launch(launch)) = step else { continue };
            for (operand, &written) in launch.arguments.iter().zip(&written[launch.kernel as usize]) {
                if let Operand::Tensor(tensor) = *operand {
                    let own = &mut uses[self.plan.owner(tensor) as usize];
                    if written { &mut own.writes } else { &mut own.reads }.push(index);
                }
            }
        }
        uses
    }

    /// The launches that make a tensor, if they need only weights and all come before its first reader.
    fn recipe(&self, tensor: u32, uses: &Uses, steps: &[Option<Step>]) -> Option<Vec<Launch>> {
        let data = &self.plan.tensors[tensor as usize];
        let eligible = data.storage == Storage::Allocated
            && data.shape.iter().all(|extent| matches!(extent, Size::Const(_)))
            && self.plan.results.iter().all(|&result| self.plan.owner(result) != tensor)
            && uses.stores.is_empty()
            && uses.writes.last()? < uses.reads.first()?;
        let allowed = |operand: &Operand| match *operand {
            Operand::Tensor(other) => other == tensor || (other < tensor && self.plan.is_weight(other)),
            Operand::Scalar(_) => false,
        };
        let launch = |&step: &usize| match &steps[step] {
            Some(Step::Launch(launch)) if launch.arguments.iter().all(allowed) => Some(launch.clone()),
            _ => None,
        };
        eligible.then(|| uses.writes.iter().map(launch).collect()).flatten()
    }

    fn key(&self, tensor: u32, launches: &[Launch]) -> String {
        let mut hash = Sha256::new();
        for launch in launches {
            hash.update(extract::nameless(&self.unit.kernels[launch.kernel as usize]));
            for operand in &launch.arguments {
                let Operand::Tensor(source) = *operand else { continue };
                let data = &self.plan.tensors[source as usize];
                hash.update(match &data.storage {
                    _ if source == tensor => "result".to_owned(),
                    Storage::Derived { key, .. } => format!("derived {key}"),
                    _ => format!("stored {:?}", data.name),
                });
            }
        }
        hash.finalize()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
