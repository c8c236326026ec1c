//! Leaves in flight the GEMMs that the script waits for itself, and tells each wait which accumulators it is for.
//!
//! ```text
//! gemm(a, b, acc); mma_wait(acc); sync(gemm_started)        gemm(a, b, acc)
//! ...                                                 ->    ...
//! sync(wait_gemms, 0)                                       mma_wait(acc, pending=0)
//! ```

use std::collections::BTreeSet;

use wavetile_ir::analysis::has_jump;
use wavetile_ir::{Block, BufferId, Op, Stmt, SyncKind, visit};

use super::async_gemms::accumulator;
use crate::Context;

/// What may be in flight at a statement.
#[derive(Clone, Default, PartialEq)]
struct Flight {
    accumulators: BTreeSet<BufferId>,
    /// Those of them for which the script has not waited at all.
    unawaited: BTreeSet<BufferId>,
}

impl Flight {
    fn join(&mut self, other: Flight) {
        self.accumulators.extend(other.accumulators);
        self.unawaited.extend(other.unawaited);
    }

    fn wait(&mut self, pending: u32) -> Op {
        let fragments = self.accumulators.iter().copied().collect();
        self.unawaited.clear();
        self.accumulators.retain(|_| pending > 0);
        Op::MmaWait { fragments, pending }
    }
}

pub fn run(cx: &mut Context) {
    let is_about_gemms =
        |stmt: &Stmt| matches!(stmt.op.sync_kind(), Some(SyncKind::GemmStarted | SyncKind::WaitGemms));
    if visit::any(&cx.kernel.body, &mut { is_about_gemms }) {
        cx.kernel.body = block(cx, &cx.kernel.body, &mut Flight::default(), &mut Flight::default());
    }
}

/// `left` gathers what is in flight at each jump.
fn block(cx: &Context, statements: &[Stmt], flight: &mut Flight, left: &mut Flight) -> Block {
    let (mut result, mut rest) = (Block::new(), statements);
    while let Some(stmt) = rest.split_off_first() {
        let (mut op, span) = (stmt.op.clone(), stmt.span);
        match (&mut op, accumulator(cx, &stmt.op), rest) {
            (_, Some(sums), [wait, started, after @ ..])
                if matches!(wait.op, Op::MmaWait { .. })
                    && started.op.sync_kind() == Some(SyncKind::GemmStarted) =>
            {
                flight.accumulators.insert(sums);
                flight.unawaited.insert(sums);
                rest = after;
            }
            (_, Some(_), _) => {}
            // A GEMM that is done at once is no group, so the script's counts would leave an earlier one in flight.
            (Op::Sync(step), ..) if step.kind == SyncKind::GemmStarted => op = flight.wait(0),
            (Op::Sync(step), ..) if step.kind == SyncKind::WaitGemms => {
                op = flight.wait(cx.as_int(step.operands[0]).expect("it is a constant") as u32)
            }
            (Op::MmaWait { fragments, pending: 0 }, ..) => {
                fragments.extend(std::mem::take(flight).accumulators);
                fragments.sort();
                fragments.dedup();
            }
            (Op::Break | Op::Continue, ..) => left.join(flight.clone()),
            (Op::If { then, otherwise, .. }, ..) => {
                let mut other = flight.clone();
                (*then, *otherwise) = (block(cx, then, flight, left), block(cx, otherwise, &mut other, left));
                flight.join(other);
            }
            (Op::For { body, .. } | Op::Loop { body }, ..) => loop {
                let (mut after, mut jumped) = (flight.clone(), Flight::default());
                let iteration = block(cx, body, &mut after, &mut jumped);
                after.join(jumped);
                after.join(flight.clone());
                if std::mem::replace(flight, after) == *flight {
                    *body = iteration;
                    break;
                }
            },
            (Op::NoBarrier { body }, ..)
                if has_jump(body) || visit::any(body, &mut |it| matches!(it.op, Op::Sync(_))) =>
            {
                *body = block(cx, body, flight, left)
            }
            _ => {
                if visit::effects(std::slice::from_ref(stmt))
                    .iter()
                    .any(|(buffer, _)| flight.unawaited.contains(buffer))
                {
                    result.push(Stmt { op: flight.wait(0), span });
                }
            }
        }
        result.push(Stmt { op, span });
    }
    result
}
