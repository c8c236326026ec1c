//! Takes the tests at the top of a pipelined loop out of it. Each lane makes them for another iteration, and a ballot
//! gathers the outcomes. The loop is left with a known count and a straight body, and pays nothing for what it skips.
//!
//! ```text
//! for k in Pipelined(n):               n = the first k with stop[k], searched 64 at a time
//!     if stop[k]: break                for first in range(0, n, 64):
//!     if mask[k]:                ->        left = ballot(first + lane < n and mask[first + lane])
//!         copy(x[k], xs)                   for _ in Pipelined(popcount(left)):
//!         gemm(xs, ...)                        k = first + trailing_zeros(left); left &= left - 1
//!                                              copy(x[k], xs); gemm(xs, ...)
//! ```
//!
//! It needs whole waves, so it is not for a back end that gives a loop's copies to one lane of a producer.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::{
    Binary, Block, BufferId, DType, Diagnostic, ExprId, Intrinsic, Op, Schedule, Space, Stmt, Unary, Var,
    visit,
};

use super::control_flow::{in_range, remove_continues, variable};
use crate::Context;
use crate::tile::boxes::written;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if cx.lanes() != cx.target().architecture.wave_size {
        return Ok(());
    }
    let (uniformity, mut converged) = (Uniformity::of(&cx.kernel), FxHashSet::default());
    find_converged(cx, &uniformity, &cx.kernel.body, &mut converged);
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule: schedule @ Schedule::Pipelined(2..), mut body }
                if converged.contains(&var) && visit::any(&body, &mut |stmt| written(cx, stmt).is_some()) =>
            {
                remove_continues(cx, &mut body);
                let changed = visit::changed(&body);
                let mut found = Loop { var, count, schedule, changed, uniformity: &uniformity };
                found.remove_exits(cx, &mut body);
                found.emit(cx, body);
            }
            op => cx.emit(op),
        }
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// Collects the indices of the loops that all threads run together.
fn find_converged(cx: &Context, uniformity: &Uniformity, block: &[Stmt], found: &mut FxHashSet<Var>) {
    for stmt in block {
        if matches!(stmt.op, Op::If { .. } | Op::For { .. } | Op::Loop { .. })
            && !uniformity.diverges(&cx.kernel, stmt)
        {
            found.extend(stmt.op.defines());
            stmt.op.blocks().for_each(|inner| find_converged(cx, uniformity, inner, found));
        }
    }
}

struct Loop<'a> {
    var: Var,
    count: ExprId,
    schedule: Schedule,
    /// The buffers that the body writes.
    changed: FxHashSet<BufferId>,
    uniformity: &'a Uniformity,
}

/// A condition, with the loads that it needs.
struct Test {
    loads: Block,
    condition: ExprId,
}

impl Loop<'_> {
    /// If a block starts with a branch that can be decided before the loop, returns its test, its body and what follows it.
    fn branch<'b>(&self, cx: &mut Context, block: &'b [Stmt]) -> Option<(Test, &'b [Stmt], &'b [Stmt])> {
        // A read outside a tensor gives zero, so it is harmless for an iteration that never runs.
        let mut is_lookup = |stmt: &&Stmt| match &stmt.op {
            Op::Load { from, .. } if !self.changed.contains(&from.buffer) => match cx.space(from.buffer) {
                Space::Global => true,
                Space::Fragment => false,
                _ => cx.is_inside(from),
            },
            _ => false,
        };
        let (loads, rest) = block.split_at(block.iter().take_while(&mut is_lookup).count());
        let (Stmt { op: Op::If { condition, then, otherwise }, .. }, rest) = rest.split_first()? else {
            return None;
        };
        let test = Test { loads: loads.to_vec(), condition: *condition };
        (otherwise.is_empty() && !self.uniformity.varies(&cx.kernel, *condition))
            .then_some((test, then, rest))
    }

    /// Emits a test for a wave's worth of iterations from `first`. Returns a bit for each, which is `past_end` beyond the count.
    fn ballot(&self, cx: &mut Context, test: &Test, first: ExprId, past_end: bool) -> ExprId {
        let (thread, lanes, dtype) = (cx.thread(), cx.lanes(), cx.dtype(first));
        let lane = cx.binary_int(Binary::Mod, thread, lanes);
        let lane = cx.cast(lane, dtype);
        let (iteration, left) = (cx.add(first, lane), cx.binary(Binary::Sub, self.count, first));
        let mut values = FxHashMap::from_iter([(cx.var(self.var), in_range(cx, iteration, self.count))]);
        let loads = visit::instantiate(&test.loads, cx, &mut values);
        cx.emit_all(loads);
        let (exists, outcome) =
            (cx.binary(Binary::Lt, lane, left), cx.substitute(test.condition, &mut values));
        let past_end = cx.bool(past_end);
        let bit = cx.select(exists, outcome, past_end);
        let bits = if lanes == 64 { DType::U64 } else { DType::U32 };
        cx.call(Intrinsic::Ballot, &[bit], &[bits.into()])[0]
    }

    /// Takes each `break` off the top of the body, and emits the search for the count that it leaves the loop.
    fn remove_exits(&mut self, cx: &mut Context, body: &mut Block) {
        while let Some((test, [Stmt { op: Op::Break, .. }], _)) = self.branch(cx, body) {
            body.remove(test.loads.len());
            let (dtype, count) = (cx.dtype(self.count), self.count);
            let (passed, zero) = (variable(cx, "iterations", dtype), cx.int(dtype, 0));
            cx.emit(Op::Store { to: passed.clone(), value: zero });
            let search = cx.block(|cx| {
                let first = cx.load(passed.clone(), 1);
                let stops = self.ballot(cx, &test, first, true);
                let run = trailing_zeros(cx, stops, dtype);
                let next = cx.add(first, run);
                cx.emit(Op::Store { to: passed.clone(), value: next });
                let (has_stopped, is_last) =
                    (cx.binary_int(Binary::Ne, stops, 0), cx.binary(Binary::Le, count, next));
                let is_over = cx.binary(Binary::Or, has_stopped, is_last);
                cx.when(is_over, |cx| cx.emit(Op::Break));
            });
            cx.emit(Op::Loop { body: search });
            let passed = cx.load(passed, 1);
            let passed = cx.binary(Binary::Max, passed, zero);
            self.count = cx.binary(Binary::Min, passed, count);
        }
    }

    /// Splits a body that is nothing but loads and branches around its work. Returns their joint test, and the work.
    fn guard<'b>(&self, cx: &mut Context, block: &'b [Stmt]) -> Option<(Test, &'b [Stmt])> {
        let (mut test, then, []) = self.branch(cx, block)? else { return None };
        let Some((inner, work)) = self.guard(cx, then) else { return Some((test, then)) };
        test.loads.extend(inner.loads);
        test.condition = cx.binary(Binary::And, test.condition, inner.condition);
        Some((test, work))
    }

    /// Emits the loop, over only the iterations that pass its guard if it has one.
    fn emit(&self, cx: &mut Context, body: Block) {
        let &Loop { var, count, schedule, .. } = self;
        let Some((test, work)) = self.guard(cx, &body).filter(|_| !has_jump(&body)) else {
            return cx.emit(Op::For { var, count, schedule, body });
        };
        let (dtype, lanes) = (cx.dtype(count), cx.lanes());
        let some = cx.binary_int(Binary::Max, count, 1);
        let last = cx.binary_int(Binary::Sub, some, 1);
        let whole = cx.binary_int(Binary::Div, last, lanes);
        let rounds = cx.binary_int(Binary::Add, whole, 1);
        let rounds = cx.simplify(rounds);
        let round = |cx: &mut Context, round: ExprId| {
            let first = cx.binary_int(Binary::Mul, round, lanes);
            let passing = self.ballot(cx, &test, first, false);
            let left = variable(cx, "iterations left", cx.dtype(passing));
            cx.emit(Op::Store { to: left.clone(), value: passing });
            let body = cx.block(|cx| {
                let bits = cx.load(left.clone(), 1);
                let below = cx.binary_int(Binary::Sub, bits, 1);
                let later = cx.binary(Binary::And, bits, below);
                cx.emit(Op::Store { to: left, value: later });
                let offset = trailing_zeros(cx, bits, dtype);
                let iteration = cx.add(first, offset);
                let mut values = FxHashMap::from_iter([(cx.var(var), in_range(cx, iteration, count))]);
                let work = visit::instantiate(&[&test.loads, work].concat(), cx, &mut values);
                cx.emit_all(work);
            });
            let ((var, _), count) = (cx.define("", DType::I32), cx.unary(Unary::Popcount, passing));
            let count = cx.cast(count, DType::I32);
            cx.emit(Op::For { var, count, schedule, body });
        };
        if cx.as_int(rounds) == Some(1) {
            let zero = cx.int(dtype, 0);
            return round(cx, zero);
        }
        cx.serial(rounds, round);
    }
}

/// The place of the lowest bit that is set, or the number of bits. LLVM knows this form.
fn trailing_zeros(cx: &mut Context, bits: ExprId, dtype: DType) -> ExprId {
    let (flipped, below) = (cx.unary(Unary::Not, bits), cx.binary_int(Binary::Sub, bits, 1));
    let zeros = cx.binary(Binary::And, flipped, below);
    let count = cx.unary(Unary::Popcount, zeros);
    cx.cast(count, dtype)
}
