//! Gives a pipelined loop a body that runs straight from its copies to its GEMMs.
//!
//! A `continue` becomes a branch, and scalar statements move above the GEMMs that they follow. A loop that skips whole
//! iterations is *compacted*: it searches for the next one that runs, so that no stage is spent on the others.
//!
//! ```text
//!                                 found = mask[0]
//! for k in Pipelined(n):          for _ in Pipelined(n):
//!     if mask[k]:                     while next < n and not found: next += 1; found = mask[next]
//!         copy(x[k], xs)    ->        if next >= n: break
//!         gemm(xs, ...)               k = next; next += 1; found = mask[next]
//!                                     copy(x[k], xs); gemm(xs, ...)
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self};
use wavetile_ir::{
    Access, Binary, Block, DType, Diagnostic, ExprId, Op, Primitive, Schedule, Space, Stmt, Unary, Var,
};

use crate::Context;
use crate::pipeline::{Slice, predicate};
use crate::tile::boxes::written;

/// Each `continue` that becomes a branch nests the rest of the body deeper, so only so many do.
const CONTINUE_LIMIT: u32 = 8;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, mut op| {
        if let Op::For { var, count, schedule: Schedule::Pipelined(stages), body } = &mut op {
            remove_continues(cx, body);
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

/// Turns the `continue`s of a loop's body into branches.
pub(super) fn remove_continues(cx: &mut Context, body: &mut Block) {
    nest_continues(cx, body, CONTINUE_LIMIT);
}

/// In a block that ends an iteration, moves what a `continue` skips to the other side of its branch.
fn nest_continues(cx: &mut Context, block: &mut Block, limit: u32) {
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
    nest_continues(cx, then, limit - 1);
    nest_continues(cx, otherwise, limit - 1);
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
    let changed = visit::changed(&work);
    let is_changed = |(read, _): &_| changed.contains(read);
    if visit::effects(&test).iter().any(is_changed) || !work.iter().any(|stmt| written(cx, stmt).is_some()) {
        return;
    }
    let lookups = body.len() - 1;
    let old = std::mem::take(body);
    let cursor = Cursor::new(cx, *var, count, &old[..lookups]);
    let dtype = cx.dtype(count);
    let zero = cx.int(dtype, 0);
    cursor.move_to(cx, zero);
    *body = cx.block(|cx| {
        let search = cx.block(|cx| {
            let (is_over, mut test, following) = cursor.read(cx, &test[lookups..]);
            // With one way out, the search is one basic block.
            match &mut test[0].op {
                Op::If { condition, then, .. } if then[0].op == Op::Break => {
                    *condition = cx.binary(Binary::Or, is_over, *condition)
                }
                _ => cx.when(is_over, |cx| cx.emit(Op::Break)),
            }
            cx.emit_all(test);
            cursor.move_to(cx, following);
        });
        cx.emit(Op::Loop { body: search });
        let (is_over, work, following) = cursor.read(cx, &work[lookups..]);
        cx.when(is_over, |cx| cx.emit(Op::Break));
        cursor.move_to(cx, following);
        cx.emit_all(work);
    });
    (*var, _) = cx.define("", dtype);
}

/// A new variable of the compiler's own.
pub(super) fn variable(cx: &mut Context, name: &str, dtype: DType) -> Access {
    let buffer = cx.temporary(name, Space::Local, dtype, &[1]).buffer;
    cx.register(buffer, 0)
}

/// An iteration of a loop, in a form that tells later passes that it has the index's range.
pub(super) fn in_range(cx: &mut Context, iteration: ExprId, count: ExprId) -> ExprId {
    let ones = (cx.facts(count).high.max(1) as u128 + 1).next_power_of_two() - 1;
    let (positive, last) =
        (cx.binary_int(Binary::And, iteration, ones as i128), cx.binary_int(Binary::Sub, count, 1));
    let last = cx.binary_int(Binary::Max, last, 0);
    cx.binary(Binary::Min, positive, last)
}

/// The iteration that a compacted loop will look at next. What its test needs is loaded as soon as it moves, so that
/// an iteration's work covers the wait.
struct Cursor<'a> {
    index: ExprId,
    count: ExprId,
    next: Access,
    /// The loads at the top of the loop's body, each with the variable that keeps its value.
    lookups: Vec<(&'a Stmt, Access)>,
}

impl<'a> Cursor<'a> {
    fn new(cx: &mut Context, var: Var, count: ExprId, lookups: &'a [Stmt]) -> Cursor<'a> {
        let next = variable(cx, "next iteration", cx.vars[var].ty.dtype);
        let held = |load: &'a Stmt| (load, variable(cx, "looked up", cx.vars[load.op.defines()[0]].ty.dtype));
        let lookups = lookups.iter().map(held).collect();
        Cursor { index: cx.var(var), count, next, lookups }
    }

    fn move_to(&self, cx: &mut Context, iteration: ExprId) {
        cx.emit(Op::Store { to: self.next.clone(), value: iteration });
        // Past the end it looks at the last iteration again, which needs no mask unless there is none.
        let is_empty = cx.binary_int(Binary::Le, self.count, 0);
        let exists = cx.unary(Unary::Not, is_empty);
        let (exists, mut values) =
            (cx.simplify(exists), FxHashMap::from_iter([(self.index, in_range(cx, iteration, self.count))]));
        for (load, held) in &self.lookups {
            let load = visit::instantiate(std::slice::from_ref(load), cx, &mut values).remove(0);
            let (value, load) = (cx.var(load.op.defines()[0]), predicate(cx, load, exists));
            cx.emit_all(vec![load]);
            cx.emit(Op::Store { to: held.clone(), value });
        }
    }

    /// Emits the loads of the variables. Returns whether the loop is over, a block for this iteration, and the next.
    fn read(&self, cx: &mut Context, block: &[Stmt]) -> (ExprId, Block, ExprId) {
        let current = cx.load(self.next.clone(), 1);
        let mut values = FxHashMap::from_iter([(self.index, in_range(cx, current, self.count))]);
        for (load, held) in &self.lookups {
            values.insert(cx.var(load.op.defines()[0]), cx.load(held.clone(), 1));
        }
        let is_over = cx.binary(Binary::Le, self.count, current);
        (is_over, visit::instantiate(block, cx, &mut values), cx.binary_int(Binary::Add, current, 1))
    }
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
