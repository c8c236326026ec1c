//! What a plan says of its memory: stores, atomics, and the hints for the weights that a program gives none for.
//!
//! ```text
//!                                      prefetch(w0)
//!                                      prefetch(w1)
//! launch linear(x, w0, y)      ->      launch linear(x, w0, y)
//! launch linear(y, w1, z)              release(w0)
//!                                      launch linear(y, w1, z)
//!                                      release(w1)
//! ```
//!
//! The runtime serves prefetches in order as its budget allows. So asking for everything at the start, in the
//! order of use, reads as far ahead as any budget permits.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Array, Builder, Result, Value};
use crate::host::{Names, Operand, Step, Storage, Tensor};
use crate::{Combine, DType, Op, Parameter, visit};

impl Builder {
    /// Writes a tensor, as it is at this point, to the safetensors file that the caller names.
    pub fn store_tensor(&mut self, tensor: Array, name: &str) -> Result<()> {
        self.need_host("`T.io.store`")?;
        let index = self.global(tensor, "`T.io.store`")?.1.tensor;
        let dtype = self.plan.tensors[index as usize].dtype;
        if matches!(dtype, DType::I4 | DType::U4) {
            return Err(self
                .error(format!("a safetensors file cannot hold {dtype}"))
                .help("store `.view(T.uint8)`"));
        }
        if name == "__metadata__" || self.plan.stores().any(|(_, known)| known == name) {
            return Err(self.error(format!("the file has an entry `{name}` already")));
        }
        self.step(Step::Store { tensor: index, name: name.to_owned() })
    }

    /// Stores a tensor under the name of a weight, whose type and shape it must have.
    pub fn store_as_weight(&mut self, tensor: Array, weight: Array) -> Result<()> {
        let (id, global) = self.global(weight, "`T.io.store`")?;
        let Tensor { name, dtype, storage, .. } = self.plan.tensors[global.tensor as usize].clone();
        if storage != Storage::Weight {
            return Err(self
                .error("`T.io.store` takes a tensor, and then a name or a whole weight of the checkpoint"));
        }
        let shape: Vec<Value> = self.buffers[id].shape.iter().copied().map(Value::of).collect();
        let own = self.name(tensor).to_owned();
        self.expect(tensor, &own, dtype, &shape, None)?;
        self.store_tensor(tensor, &name)
    }

    /// Where a front end notes what the function depends on of the checkpoint's names.
    pub fn assumed_names(&mut self) -> &mut Names {
        &mut self.plan.names
    }

    /// Lists the tensors that need the device's own memory, since PCIe cannot carry their atomics.
    pub(super) fn list_atomics(&mut self) {
        let mut atomics = std::collections::BTreeSet::new();
        for launch in self.plan.launches() {
            let kernel = &self.unit.kernels[launch.kernel as usize];
            visit::walk(&kernel.body, &mut |stmt| {
                let Op::Atomic { combine, to, .. } = &stmt.op else { return };
                let dtype = kernel.buffers[to.buffer].dtype;
                let place = kernel.parameters.iter().position(|known| *known == Parameter::Tensor(to.buffer));
                if let Some(Operand::Tensor(index)) = place.map(|place| launch.arguments[place])
                    && combine.is_operation()
                    && (dtype.is_float() || *combine != Combine::Sum)
                {
                    atomics.insert(self.plan.owner(index));
                }
            });
        }
        self.plan.atomics = atomics;
    }

    pub(super) fn place_hints(&mut self) {
        let steps = std::mem::take(&mut self.plan.steps);
        let weights = |step: &Step| -> Vec<u32> {
            let operands = match step {
                Step::Launch(launch) => launch.arguments.clone(),
                Step::Store { tensor, .. } => vec![Operand::Tensor(*tensor)],
                _ => Vec::new(),
            };
            let owners = operands.into_iter().filter_map(|operand| match operand {
                Operand::Tensor(tensor) => Some(self.plan.owner(tensor)),
                Operand::Scalar(_) => None,
            });
            owners.filter(|owner| self.plan.is_weight(*owner)).collect()
        };
        let (mut prefetched, mut last_use) = (FxHashSet::default(), FxHashMap::default());
        let (mut placed, mut released) = (Vec::new(), FxHashSet::default());
        for (position, step) in steps.iter().enumerate() {
            match *step {
                Step::Prefetch(weight) => _ = prefetched.insert(weight),
                Step::Release(weight) => _ = released.insert(weight),
                _ => {}
            }
            for weight in weights(step) {
                last_use.insert(weight, position);
                released.remove(&weight);
                placed.extend(prefetched.insert(weight).then_some(Step::Prefetch(weight)));
            }
        }
        for (position, step) in steps.into_iter().enumerate() {
            let mut finished = weights(&step);
            finished.retain(|weight| last_use[weight] == position && released.insert(*weight));
            placed.push(step);
            placed.extend(finished.into_iter().map(Step::Release));
        }
        self.plan.steps = placed;
    }
}
