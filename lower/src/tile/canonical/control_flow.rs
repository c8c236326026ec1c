//! Gives a pipelined loop a body that runs straight from its copies to its GEMMs.
//!
//! A `continue` becomes a branch, and scalar statements move above the GEMMs that they follow. A loop that skips whole
//! iterations is *compacted*: it searches for the next one that runs, so that no stage is spent on the others.
//!
//! ```text
//! for k in Pipelined(n):          for _ in Pipelined(n):
//!     if mask[k]:                     while next < n and not mask[next]: next += 1
//!         copy(x[k], xs)    ->        if next >= n: break
//!         gemm(xs, ...)               k = next; next += 1
//!                                     copy(x[k], xs); gemm(xs, ...)
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Binary, Block, Diagnostic, ExprId, Op, Primitive, Schedule, Space, Stmt, Unary, Var};

use crate::Context;
use crate::pipeline::Slice;
use crate::tile::boxes::written;

/// Each `continue` that becomes a branch nests the rest of the body deeper, so only so many do.
const CONTINUE_LIMIT: u32 = 8;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, mut op| {
        if let Op::For { var, count, schedule: Schedule::Pipelined(stages), body } = &mut op {
            remove_continues(cx, body, CONTINUE_LIMIT);
            if *stages > 1 {
                compact(cx, var, *count, body);
            }
            hoist_scalars(cx, body);
        }
        cx.emit(op);
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// In a block that ends an iteration, moves what a `continue` skips to the other side of its branch.
fn remove_continues(cx: &mut Context, block: &mut Block, limit: u32) {
    let continues = |side: &Block| side.last().is_some_and(|last| last.op == Op::Continue);
    if continues(block) {
        block.pop();
    }
    let first =
        block.iter().position(|stmt| matches!(stmt.op, Op::If { .. }) && stmt.op.blocks().any(continues));
    let Some(place) = first.or(block.len().checked_sub(1)).filter(|_| limit > 0) else { return };
    let rest = block.split_off(place + 1);
    let Op::If { condition, then, otherwise } = &mut block[place].op else { return };
    if continues(then) { &mut *otherwise } else { &mut *then }.extend(rest);
    remove_continues(cx, then, limit - 1);
    remove_continues(cx, otherwise, limit - 1);
    if then.is_empty() {
        *condition = cx.unary(Unary::Not, *condition);
        std::mem::swap(then, otherwise);
    }
}

/// Splits a body that is nothing but loads and a branch. Returns the test, which breaks if the branch is taken, and what
/// the iteration then does.
fn guarded(cx: &Context, slice: &Slice, block: &[Stmt]) -> Option<(Block, Block)> {
    let (branch @ Stmt { op: Op::If { condition, then, otherwise }, span }, loads) = block.split_last()?
    else {
        return None;
    };
    let is_lookup = |stmt: &Stmt| matches!(stmt.op, Op::Load { .. }) && slice.holds(cx, stmt);
    if !otherwise.is_empty() || !loads.iter().all(is_lookup) || !slice.knows(cx, &branch.op) {
        return None;
    }
    let found = || (vec![Stmt { op: Op::Break, span: *span }], then.clone());
    let (test, work) = guarded(cx, slice, then).unwrap_or_else(found);
    let test =
        Stmt { op: Op::If { condition: *condition, then: test, otherwise: Block::new() }, span: *span };
    Some(([loads, &[test]].concat(), [loads, &work].concat()))
}

fn compact(cx: &mut Context, var: &mut Var, count: ExprId, body: &mut Block) {
    if !body.last().is_some_and(|last| matches!(last.op, Op::If { .. })) {
        return;
    }
    let slice = Slice::of_loop(cx, body);
    let Some((test, work)) = guarded(cx, &slice, body) else { return };
    // The search must not depend on anything that the iterations between two of its runs would have done.
    let changes = visit::effects(&work);
    let is_changed =
        |&(read, _): &_| changes.iter().any(|&(buffer, effect)| buffer == read && effect != Effect::Read);
    if visit::effects(&test).iter().any(is_changed) || !work.iter().any(|stmt| written(cx, stmt).is_some()) {
        return;
    }
    let (index, dtype) = (cx.var(*var), cx.dtype(count));
    let next = cx.temporary("next iteration", Space::Local, dtype, &[1]).buffer;
    let (next, zero) = (cx.register(next, 0), cx.int(dtype, 0));
    cx.emit(Op::Store { to: next.clone(), value: zero });
    // Emits a block for the iteration `next`, after a `break` if there is none, and returns the one after it.
    let at_next = |cx: &mut Context, block: &[Stmt]| {
        let current = cx.load(next.clone(), 1);
        let is_over = cx.binary(Binary::Le, count, current);
        cx.when(is_over, |cx| cx.emit(Op::Break));
        // This changes nothing, but tells later passes that the index still has its range.
        let last = cx.binary_int(Binary::Sub, count, 1);
        let clamped = cx.binary(Binary::Min, current, last);
        let clamped = cx.binary(Binary::Max, clamped, zero);
        let step = Op::Store { to: next.clone(), value: cx.binary_int(Binary::Add, clamped, 1) };
        (visit::instantiate(block, cx, &mut FxHashMap::from_iter([(index, clamped)])), step)
    };
    *body = cx.block(|cx| {
        let search = cx.block(|cx| {
            let (test, step) = at_next(cx, &test);
            cx.emit_all(test);
            cx.emit(step);
        });
        cx.emit(Op::Loop { body: search });
        let (work, step) = at_next(cx, &work);
        cx.emit(step);
        cx.emit_all(work);
    });
    (*var, _) = cx.define("", dtype);
}

/// Moves the scalar statements that end a body above the GEMMs before them, which use none of a thread's own arrays.
fn hoist_scalars(cx: &Context, body: &mut Block) {
    let is_scalar = |stmt: &&Stmt| {
        !visit::any(std::slice::from_ref(stmt), &mut |inner| match &inner.op {
            Op::Load { from: access, .. } | Op::Store { to: access, .. } | Op::Atomic { to: access, .. } => {
                !matches!(cx.space(access.buffer), Space::Local | Space::Global)
            }
            op => !matches!(op, Op::If { .. }),
        })
    };
    let is_gemm = |stmt: &&Stmt| matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. });
    let scalars = body.iter().rev().take_while(is_scalar).count();
    let gemms = body.iter().rev().skip(scalars).take_while(is_gemm).count();
    let start = body.len() - scalars - gemms;
    body[start..].rotate_left(gemms);
}
