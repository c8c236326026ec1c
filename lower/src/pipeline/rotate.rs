//! Hides the arithmetic between a loop's asynchronous GEMMs under the last of them, by running that one an iteration late.
//!
//! ```text
//!                                  s = q · k[0]; softmax(s); p = s
//! for i in serial(n):              for i in serial(1, n):
//!     s = q · k[i]                     start s = q · k[i]; start o += p · v[i - 1]
//!     softmax(s); p = s     ->         complete(s); softmax(s)
//!     o += p · v[i]                    complete(o); p = s
//!                                  o += p · v[n - 1]
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, BufferId, Expr, ExprId, Op, Schedule, Signal, Space, Stmt, Var};

use super::overlap::accumulator;
use crate::Context;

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

/// The variables of `candidates` that a block reads.
fn read_by(cx: &Context, block: &[Stmt], candidates: impl Iterator<Item = Var>) -> Vec<Var> {
    let is_read = |&var: &Var| {
        visit::any(block, &mut |stmt| {
            stmt.op.exprs().into_iter().any(|expr| cx.any(expr, |node| *node == Expr::Var(var)))
        })
    };
    candidates.filter(is_read).collect()
}

fn defined(block: &[Stmt]) -> impl Iterator<Item = Var> {
    block.iter().flat_map(|stmt| stmt.op.defines()).copied()
}

impl<'a> Iteration<'a> {
    fn of(cx: &Context, body: &'a [Stmt]) -> Option<Iteration<'a>> {
        let is_gemm = |stmt: &Stmt| accumulator(cx, &stmt.op).is_some();
        let is =
            |wanted| move |stmt: &&Stmt| matches!(stmt.op, Op::Signal { signal, .. } if signal == wanted);
        let (first, last) = (body.iter().position(is_gemm)?, body.iter().rposition(is_gemm)?);
        let middle = first + 2 * body[first..].iter().step_by(2).take_while(|stmt| is_gemm(stmt)).count();
        let start = last - body[..last].iter().rev().take_while(is(Signal::Await)).count();
        let (between, gemm, closed) = (body.get(middle..start)?, &body[last..=last], &body[last + 1..]);
        // A stage is held into the next iteration, so its ring needs another.
        let is_spared = |stmt: &Stmt| match stmt.op {
            Op::Signal { signal: Signal::Release, token } => cx.kernel.shape(token.ring)[0] > 1,
            _ => false,
        };
        // No barrier can wait for the reads of a GEMM that is in flight.
        let is_steady = |buffer| {
            cx.space(buffer) != Space::Shared || !visit::effects(body).contains(&(buffer, Effect::Write))
        };
        if !closed[1..].iter().all(is_spared)
            || !gemm[0].op.regions().all(|operand| is_steady(operand.buffer))
            || clash(&body[..middle], gemm)
        {
            return None;
        }
        let (mut early, mut late) = (Block::new(), Block::new());
        for stmt in between {
            let own = std::slice::from_ref(stmt);
            let in_registers =
                !visit::any(own, &mut |inner| matches!(inner.op, Op::Call(_) | Op::Barrier { .. }))
                    && visit::effects(own)
                        .iter()
                        .all(|&(buffer, _)| matches!(cx.space(buffer), Space::Fragment | Space::Local));
            let passes = late.is_empty()
                || in_registers && !clash(own, &late) && read_by(cx, own, defined(&late)).is_empty();
            let waits = clash(own, gemm)
                || visit::any(own, &mut |inner| is_gemm(inner) || matches!(inner.op, Op::MmaWait { .. }));
            if passes && !waits { &mut early } else { &mut late }.push(stmt.clone());
        }
        let run = body[first..middle].iter().step_by(2);
        let opened = run.clone().filter_map(|stmt| accumulator(cx, &stmt.op)).collect();
        let opening = body[..first].iter().chain(run).cloned().collect();
        let hides = early.iter().any(|stmt| matches!(stmt.op, Op::Parallel { .. }));
        hides.then_some(Iteration { opening, opened, early, late, closing: &body[start..=last], closed })
    }
}

/// What takes the place of a loop, if it gains by rotation.
pub fn rotate(cx: &mut Context, var: Var, count: ExprId, body: &[Stmt]) -> Option<Block> {
    let iteration = Iteration::of(cx, body).filter(|_| !crate::uniform::has_jump(body))?;
    let span = cx.span;
    // What the late GEMM needs of its own iteration is kept in registers, and read back under new names.
    let (mut keep, mut recall, mut renamed) = (Block::new(), Block::new(), FxHashMap::default());
    for old in read_by(cx, &[iteration.closing, iteration.closed].concat(), defined(body).chain([var])) {
        let (value, dtype) = (cx.var(old), cx.vars[old].ty.dtype);
        let held = cx.kernel.allocate("held", span, Space::Local, dtype, &[1]);
        let (held, (result, new)) = (cx.register(held, 0), cx.define("", dtype));
        keep.push(Stmt { op: Op::Store { to: held.clone(), value }, span });
        recall.push(Stmt { op: Op::Load { result, from: held }, span });
        renamed.insert(value, new);
    }
    let closing = [recall, visit::instantiate(iteration.closing, cx, &mut renamed)].concat();
    let closed = visit::instantiate(iteration.closed, cx, &mut renamed);
    let complete =
        |pending| vec![Stmt { op: Op::MmaWait { fragments: iteration.opened.clone(), pending }, span }];
    let first = [&iteration.opening[..], &complete(0), &iteration.early, &iteration.late, &keep].concat();
    let later =
        [&iteration.opening[..], &closing, &complete(1), &iteration.early, &closed, &iteration.late, &keep]
            .concat();

    let (index, dtype) = (cx.var(var), cx.dtype(count));
    let (zero, rest) = (cx.int(dtype, 0), cx.binary_int(Binary::Sub, count, 1));
    let runs = cx.binary(Binary::Lt, zero, count);
    let runs = cx.simplify(runs);
    let at = |cx: &mut Context, block: &[Stmt], iteration| {
        visit::instantiate(block, cx, &mut FxHashMap::from_iter([(index, iteration)]))
    };
    Some(cx.block(|cx| {
        cx.when(runs, |cx| {
            let first = at(cx, &first, zero);
            cx.emit_all(first);
            let (var, before) = cx.define("", dtype);
            let next = cx.binary_int(Binary::Add, before, 1);
            let body = at(cx, &later, next);
            cx.emit(Op::For { var, count: rest, schedule: Schedule::Serial, body });
            cx.emit_all([closing, closed].concat());
        })
    }))
}
