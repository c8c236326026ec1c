//! Wait sinking: moves the wait for each asynchronous GEMM of an iteration down to the first statement that needs it.
//!
//! ```text
//! s = q · k; mma_wait(s)             s = q · k; d = o · v
//! d = o · v; mma_wait(d)      ->     mma_wait(s, pending=1); p = exp(s)
//! p = exp(s); e = p * d              mma_wait(d); e = p * d
//! ```

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, Op, Purpose, Signal, Space, Stmt};

use super::async_gemms::accumulator;
use super::rotation::clash;
use crate::Context;

/// The GEMMs in flight, oldest first, each with the releases that wait for it.
#[derive(Default)]
struct Flight(Vec<(Stmt, Block)>);

impl Flight {
    /// Emits the wait for the oldest `count`.
    fn land(&mut self, cx: &mut Context, count: usize) {
        let (gemms, releases): (Block, Vec<Block>) = self.0.drain(..count).unzip();
        if count > 0 {
            let fragments = gemms.iter().filter_map(|gemm| accumulator(cx, &gemm.op)).collect();
            cx.emit(Op::MmaWait { fragments, pending: self.0.len() as u32 });
            cx.emit_all(releases.concat());
        }
    }
}

pub fn sink(cx: &mut Context, body: Block) -> Block {
    let (effects, mut flight) = (visit::effects(&cx.kernel.body), Flight::default());
    // A barrier would count as ordering a GEMM's reads, so none may be needed while one is in flight.
    let needs_no_barrier = |cx: &Context, (buffer, effect): (BufferId, Effect)| match cx.space(buffer) {
        Space::Shared => matches!(cx.purpose(buffer), Purpose::RingStages(_)),
        Space::Global => {
            effect != Effect::Write && effects.iter().all(|&(other, kind)| other != buffer || kind == effect)
        }
        Space::Fragment | Space::Local => true,
    };
    cx.block(|cx| {
        for stmt in body {
            let own = std::slice::from_ref(&stmt);
            let waits_for = match &stmt.op {
                // After a GEMM it is that one's own wait, and otherwise an inner loop's.
                Op::MmaWait { .. } if !flight.0.is_empty() => continue,
                Op::Signal { signal: Signal::Release, token } => {
                    let reads = |gemm: &Stmt| {
                        gemm.op
                            .regions()
                            .any(|operand| cx.purpose(operand.buffer) == Purpose::RingStages(token.ring))
                    };
                    if let Some((_, releases)) = flight.0.iter_mut().rfind(|(gemm, _)| reads(gemm)) {
                        releases.push(stmt);
                        continue;
                    }
                    0
                }
                Op::Signal { .. } => {
                    flight.0.iter().rposition(|(_, held)| !held.is_empty()).map_or(0, |at| at + 1)
                }
                _ => {
                    let is_plain = |stmt: &Stmt| {
                        matches!(
                            stmt.op,
                            Op::Load { .. } | Op::Store { .. } | Op::Atomic { .. } | Op::Parallel { .. }
                        )
                    };
                    let passes = (accumulator(cx, &stmt.op).is_some()
                        || !visit::any(own, &mut |inner| !is_plain(inner)))
                        && visit::effects(own).into_iter().all(|effect| needs_no_barrier(cx, effect));
                    let needs = |(gemm, _): &(Stmt, Block)| !passes || clash(std::slice::from_ref(gemm), own);
                    flight.0.iter().rposition(needs).map_or(0, |at| at + 1)
                }
            };
            flight.land(cx, waits_for);
            if accumulator(cx, &stmt.op).is_some() {
                flight.0.push((stmt.clone(), Block::new()));
            }
            cx.emit_all(vec![stmt]);
        }
        flight.land(cx, flight.0.len());
    })
}
