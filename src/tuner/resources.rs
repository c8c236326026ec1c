//! What a function needs of a device, as far as its tile IR shows. These are lower bounds.

use std::collections::BTreeMap;

use wavetile_ir::bind::Bound;
use wavetile_ir::host::{Plan, Storage};
use wavetile_ir::{BufferId, Kernel, Op, Space, Stmt};
use wavetile_target_tags::Architecture;

use crate::Result;

/// The most that one workgroup holds at a time.
pub(super) struct Held {
    pub shared_bytes: u64,
    /// In each thread, of fragments alone.
    pub registers: u64,
}

/// The first and the last statement, by number, during which each buffer holds something.
#[derive(Default)]
struct Lives {
    next: usize,
    spans: BTreeMap<BufferId, (usize, usize)>,
}

impl Lives {
    fn walk(&mut self, block: &[Stmt]) {
        for stmt in block {
            let start = self.next;
            self.next += 1;
            for (buffer, _) in stmt.op.effects() {
                self.spans.entry(buffer).or_insert((start, start)).1 = start;
            }
            stmt.op.blocks().for_each(|inner| self.walk(inner));
            match stmt.op {
                // What comes into a loop is needed again by its next iteration.
                Op::For { .. } | Op::Loop { .. } => {
                    let entering =
                        self.spans.values_mut().filter(|(first, last)| *first < start && *last > start);
                    entering.for_each(|(_, last)| *last = self.next - 1);
                }
                // Its statements go an element at a time, so they count as one.
                Op::Parallel { .. } => {
                    self.spans.values_mut().for_each(|span| *span = (span.0.min(start), span.1.min(start)));
                }
                _ => {}
            }
        }
    }
}

pub(super) fn held(kernel: &Kernel) -> Held {
    let mut lives = Lives::default();
    lives.walk(&kernel.body);
    // Between two statements, since a result may take the place of its source. A script's own addresses may overlap.
    let peak = |space: Space| {
        let spans = lives.spans.iter().map(|(&buffer, span)| (&kernel.buffers[buffer], span));
        let spans: Vec<_> =
            spans.filter(|(buffer, _)| buffer.space == space && buffer.address.is_none()).collect();
        let after = |at: usize| {
            let live = spans.iter().filter(|(_, (first, last))| (*first..*last).contains(&at));
            live.map(|(buffer, _)| buffer.shared_bytes(&kernel.exprs)).sum::<u64>()
        };
        spans.iter().map(|(_, (first, _))| after(*first)).max().unwrap_or(0)
    };
    Held {
        shared_bytes: peak(Space::Shared),
        registers: peak(Space::Fragment) / 4 / u64::from(kernel.threads),
    }
}

/// Why a kernel cannot run, or cannot without spilling.
pub(super) fn excess(kernel: &Kernel, architecture: &Architecture) -> Option<String> {
    let Held { shared_bytes, registers } = held(kernel);
    // A lane can name 256 registers, and on CDNA as many accumulators.
    let most = u64::from((8 * architecture.wave_size).min(architecture.registers_per_unit / kernel.threads));
    if shared_bytes > architecture.shared_bytes.into() {
        Some(format!("needs {shared_bytes} bytes of shared memory, of {}", architecture.shared_bytes))
    } else {
        (registers >= most)
            .then(|| format!("its tiles alone need {registers} registers in a thread, of {most}"))
    }
}

/// The bytes of all the tensors that a call allocates and does not return.
pub(super) fn workspace_bytes(plan: &Plan, bound: &Bound) -> Result<u64> {
    let mut total = 0u64;
    for (index, tensor) in (0..).zip(&plan.tensors).filter(|(_, tensor)| tensor.storage == Storage::Allocated)
    {
        if plan.results.iter().all(|&result| plan.owner(result) != index) {
            let bits = bound.shape(tensor)?.into_iter().fold(tensor.dtype.bits().into(), u64::saturating_mul);
            total = total.saturating_add(bits.div_ceil(8));
        }
    }
    Ok(total)
}
