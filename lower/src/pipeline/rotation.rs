//! Loop rotation, as in FlashAttention-3: the schedule in which the last of a loop's asynchronous GEMMs runs an iteration
//! late, under the arithmetic that comes between the GEMMs.
//!
//! ```text
//!                                  s = q · k[0]; softmax(s); p = s
//! for i in serial(n):              for i in serial(1, n):
//!     s = q · k[i]                     start s = q · k[i]; start o += p · v[i - 1]
//!     softmax(s); p = s     ->         mma_wait(s); softmax(s)
//!     o += p · v[i]                    mma_wait(o); p = s
//!                                  o += p · v[n - 1]
//! ```

use wavetile_ir::analysis::{has_continue, has_jump};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, BufferId, ExprId, Op, Schedule, Signal, Space, Stmt, Var};

use super::async_gemms::accumulator;
use super::expander::{Ends, Header, Step, expand};
use crate::Context;
use crate::tile::boxes::mentions;

/// An iteration, cut at its GEMMs. Each GEMM of the body that it came from was followed by its [`Op::MmaWait`].
struct Iteration<'a> {
    /// Up to the last of the first run of GEMMs.
    opening: Block,
    /// Their accumulators.
    opened: Vec<BufferId>,
    /// What comes between the GEMMs and may run beside the last.
    early: Block,
    /// What must wait for the last GEMM of the iteration before.
    late: Block,
    /// The waits for its stages, and the last GEMM.
    closing: &'a [Stmt],
    /// Its completion, and the releases of its stages.
    closed: &'a [Stmt],
}

/// Whether one of two blocks writes what the other uses.
pub(super) fn clash(a: &[Stmt], b: &[Stmt]) -> bool {
    let (a, b) = (visit::effects(a), visit::effects(b));
    a.iter().any(|a| b.iter().any(|b| a.0 == b.0 && (a.1, b.1) != (Effect::Read, Effect::Read)))
}

/// Whether a statement reads a value that a block defines.
fn uses_results(cx: &Context, stmt: &Stmt, block: &[Stmt]) -> bool {
    let defined: Vec<Var> = block.iter().flat_map(|stmt| stmt.op.defines()).copied().collect();
    visit::any(std::slice::from_ref(stmt), &mut |inner| {
        inner.op.exprs().into_iter().any(|expr| mentions(cx, expr, &defined))
    })
}

/// Whether a statement works only on fragments and on a thread's own arrays, with no other wave.
fn is_in_registers(cx: &Context, stmt: &Stmt) -> bool {
    let own = std::slice::from_ref(stmt);
    let is_register =
        |&(buffer, _): &(BufferId, Effect)| matches!(cx.space(buffer), Space::Fragment | Space::Local);
    !visit::any(own, &mut |inner| matches!(inner.op, Op::Call(_) | Op::Barrier { .. }))
        && visit::effects(own).iter().all(is_register)
}

/// A body in which the loops over registers that follow the last GEMM come before it, where they are independent of it.
fn with_last_gemm_last(cx: &Context, body: &[Stmt]) -> Block {
    let mut body = body.to_vec();
    let Some(last) = body.iter().rposition(|stmt| accumulator(cx, &stmt.op).is_some()) else { return body };
    let is_await = |stmt: &&Stmt| matches!(stmt.op, Op::Signal { signal: Signal::Await, .. });
    let mut start = last - body[..last].iter().rev().take_while(is_await).count();
    for place in last + 1..body.len() {
        let (passed, stmt) = (&body[start..place], &body[place]);
        if matches!(stmt.op, Op::Parallel { .. })
            && is_in_registers(cx, stmt)
            && !(clash(passed, std::slice::from_ref(stmt))
                || uses_results(cx, stmt, passed)
                || has_jump(passed))
        {
            body[start..=place].rotate_right(1);
            start += 1;
        }
    }
    body
}

impl<'a> Iteration<'a> {
    fn of(cx: &Context, body: &'a [Stmt]) -> Result<Iteration<'a>, &'static str> {
        const NOTHING_BETWEEN: &str = "no arithmetic comes between two of its GEMMs";
        let is_gemm = |stmt: &Stmt| accumulator(cx, &stmt.op).is_some();
        let is =
            |wanted| move |stmt: &&Stmt| matches!(stmt.op, Op::Signal { signal, .. } if signal == wanted);
        let (first, last) =
            body.iter().position(is_gemm).zip(body.iter().rposition(is_gemm)).ok_or(NOTHING_BETWEEN)?;
        let middle = first + 2 * body[first..].iter().step_by(2).take_while(|stmt| is_gemm(stmt)).count();
        let start = last - body[..last].iter().rev().take_while(is(Signal::Await)).count();
        let between = body.get(middle..start).ok_or(NOTHING_BETWEEN)?;
        let (gemm, closed) = body[last..].split_at(1);
        let opens = body
            .iter()
            .position(|stmt| matches!(stmt.op, Op::Signal { .. }))
            .map_or(first, |at| at.min(first));
        if has_jump(&body[opens..]) || has_continue(body) {
            return Err("a `break` or a `continue` may cut an iteration short");
        }
        // A stage is held into the next iteration, so its ring needs another.
        let is_spared = |stmt: &Stmt| match stmt.op {
            Op::Signal { signal: Signal::Release, token } => cx.kernel.shape(token.ring)[0] > 1,
            _ => false,
        };
        // No barrier can wait for the reads of a GEMM that is in flight.
        let is_steady = |buffer| {
            cx.space(buffer) != Space::Shared || !visit::effects(body).contains(&(buffer, Effect::Write))
        };
        if !closed[1..].iter().all(is_spared) {
            return Err("other work follows the last GEMM, or its operands have one stage");
        }
        if !gemm[0].op.regions().all(|operand| is_steady(operand.buffer)) {
            return Err("the loop's own threads write an operand of the last GEMM to shared memory");
        }
        if clash(&body[..middle], gemm) {
            return Err("the first GEMM, or what comes before it, touches the tiles of the last");
        }
        let (mut early, mut late) = (Block::new(), Block::new());
        for stmt in between {
            let own = std::slice::from_ref(stmt);
            let passes = late.is_empty()
                || is_in_registers(cx, stmt) && !clash(own, &late) && !uses_results(cx, stmt, &late);
            let waits = clash(own, gemm)
                || visit::any(own, &mut |inner| is_gemm(inner) || matches!(inner.op, Op::MmaWait { .. }));
            if passes && !waits { &mut early } else { &mut late }.push(stmt.clone());
        }
        let run = body[first..middle].iter().step_by(2);
        let opened = run.clone().filter_map(|stmt| accumulator(cx, &stmt.op)).collect();
        let opening = body[..first].iter().chain(run).cloned().collect();
        let hides = early.iter().any(|stmt| matches!(stmt.op, Op::Parallel { .. }));
        let closing = &body[start..=last];
        hides.then_some(Iteration { opening, opened, early, late, closing, closed }).ok_or(NOTHING_BETWEEN)
    }
}

/// Emits a loop rotated, or says why it would not gain by that.
pub fn rotate(cx: &mut Context, var: Var, count: ExprId, body: &[Stmt]) -> Result<(), &'static str> {
    let body = with_last_gemm_last(cx, body);
    let Iteration { opening, opened, early, late, closing, closed } = Iteration::of(cx, &body)?;
    let wait = [Stmt { op: Op::MmaWait { fragments: opened, pending: 1 }, span: cx.span }];
    let schedule = [(&opening[..], 1), (closing, 0), (&wait, 1), (&early, 1), (closed, 0), (&late, 1)];
    let steps = schedule
        .iter()
        .flat_map(|&(block, ahead)| block.iter().map(move |stmt| Step { stmt: stmt.clone(), ahead }));
    expand(cx, Header { var, count, schedule: Schedule::Serial }, steps.collect(), Ends::Peeled);
    Ok(())
}
