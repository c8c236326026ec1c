//! Loop peeling: splits a hot loop where its masks become provably true, so that its steady iterations have none.
//!
//! ```text
//! for k in serial(n):                            for k in serial(min(n, top // 64)):
//!     s = x if k * 64 + j <= top + i else -inf  ->     s = x
//!                                                for k in the rest:
//!                                                    s = x if k * 64 + j <= top + i else -inf
//! ```
//!
//! A mask counts if it compares sums in which the index has a constant factor. Those that fail at the start, as a
//! sliding window's do, get iterations of their own before the steady ones. The steady loop also writes out as many iterations
//! together as [`Schedule::Steady`] asks, which makes the stages of a ring constants.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::has_jump;
use wavetile_ir::{
    Binary, Block, DType, Diagnostic, Expr, ExprId, Op, Schedule, Space, Stmt, Unary, Var, number, visit,
};

use crate::Context;
use crate::simplify::{Facts, Sum};

/// A loop of more statements than this is not worth the time to compile twice.
const SIZE_LIMIT: usize = 6000;
/// A term that varies more than this between threads is data, and says nothing of where a mask ends.
const SPREAD_LIMIT: i128 = 1 << 16;

/// A comparison, the value that it has in the steady iterations, and which iterations are sure to give that.
struct Mask {
    condition: ExprId,
    steady: bool,
    /// As an `int64`: the end of those iterations, or their start.
    bound: ExprId,
    is_start: bool,
    /// It is steady where this, a sum in the index, is at most zero.
    gap: Sum,
}

struct Loop<'a> {
    index: ExprId,
    /// The variables that the body defines.
    inner: FxHashSet<Var>,
    body: &'a [Stmt],
    seen: FxHashSet<ExprId>,
    masks: Vec<Mask>,
    /// The last iteration, as an `int64`.
    last: ExprId,
    /// The sums that only run-time values can show not to wrap, each with the condition that says so.
    guards: Vec<(Sum, ExprId)>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.learn();
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule, body } if is_hot(schedule, &body) && cx.facts(count).uniform => {
                split(cx, var, count, schedule, body)
            }
            op => cx.emit(op),
        }
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// Whether this is an innermost loop that is pipelined, or has instructions of the vendor's own.
fn is_hot(schedule: Schedule, body: &[Stmt]) -> bool {
    let calls = |block: &[Stmt]| visit::any(block, &mut |stmt| matches!(stmt.op, Op::Call(_)));
    let (mut size, mut is_outer) = (0, false);
    visit::walk(body, &mut |stmt| {
        size += 1;
        is_outer |= matches!(&stmt.op, Op::For { schedule, body, .. } if matches!(schedule, Schedule::Pipelined(_) | Schedule::Steady { .. }) || calls(body));
    });
    size <= SIZE_LIMIT
        && !has_jump(body)
        && !is_outer
        && (matches!(schedule, Schedule::Pipelined(_) | Schedule::Steady { .. }) || calls(body))
}

fn split(cx: &mut Context, var: Var, count: ExprId, schedule: Schedule, body: Block) {
    let (index, dtype) = (cx.var(var), cx.dtype(count));
    let last = cx.cast(count, DType::I64);
    let mut found = Loop {
        last: cx.binary_int(Binary::Sub, last, 1),
        guards: Vec::new(),
        index,
        inner: FxHashSet::default(),
        body: &body,
        seen: FxHashSet::default(),
        masks: Vec::new(),
    };
    visit::walk(&body, &mut |stmt| found.inner.extend(stmt.op.defines()));
    found.find_masks(cx);
    let (period, is_unmasked) = match schedule {
        Schedule::Steady { unroll, unmasked } => (unroll, unmasked),
        _ => (1, false),
    };
    let mut masks = found.masks;
    if !is_unmasked
        && masks.iter().all(|mask| cx.facts(mask.condition).uniform)
        && cx.facts(count).multiple % i128::from(period) == 0
    {
        masks.clear();
    }
    // Of masks that differ by a constant, as those of a thread's elements do, only the strictest sets a bound.
    masks.sort_by(|a, b| (&a.gap.terms, b.gap.constant).cmp(&(&b.gap.terms, a.gap.constant)));
    let strictest: Vec<_> =
        masks.chunk_by(|a, b| a.gap.terms == b.gap.terms).map(|alike| &alike[0]).collect();
    let (all, zero) = (cx.cast(count, DType::I64), cx.int(DType::I64, 0));
    let all = cx.binary(Binary::Max, all, zero);
    let [start, end] = [(true, zero, Binary::Max), (false, all, Binary::Min)].map(|(is_start, first, op)| {
        let bounds = strictest.iter().filter(|mask| mask.is_start == is_start);
        bounds.fold(first, |tightest, mask| cx.binary(op, tightest, mask.bound))
    });
    let guards = found.guards.iter().filter(|_| !masks.is_empty());
    let end = guards.fold(end, |end, &(_, holds)| cx.select(holds, end, zero));
    // The steady iterations are whole periods, from a multiple of the period.
    let start = cx.binary(Binary::Min, start, all);
    let start = cx.binary_int(Binary::Add, start, period - 1);
    let end = cx.binary(Binary::Max, end, zero);
    let [first, last] = [start, end].map(|iteration| cx.binary_int(Binary::Div, iteration, period));
    let rounds = cx.binary(Binary::Sub, last, first);
    let rounds = cx.binary(Binary::Max, rounds, zero);
    let start = cx.binary_int(Binary::Mul, first, period);
    let before = cx.binary(Binary::Min, start, all);
    let end = cx.add_scaled(before, rounds, period);
    let after = cx.binary(Binary::Sub, all, end);
    let [before, first, rounds, end, after] = [before, first, rounds, end, after].map(|iterations| {
        let iterations = cx.simplify(iterations);
        let iterations = cx.cast(iterations, dtype);
        cx.simplify(iterations)
    });
    let most = cx.facts(rounds).high * i128::from(period);
    if masks.is_empty() && period == 1 || most < 2 {
        return cx.emit(Op::For { var, count, schedule, body });
    }
    let (zero, range) = (cx.int(dtype, 0), cx.facts(index));
    let part = Part { index, range, schedule, body: &body };
    part.emit(cx, zero, before, 1, &[]);
    part.emit(cx, first, rounds, period, &masks);
    part.emit(cx, end, after, 1, &[]);
}

struct Part<'a> {
    index: ExprId,
    range: Facts,
    schedule: Schedule,
    body: &'a [Stmt],
}

impl Part<'_> {
    /// Emits `count` rounds of `period` iterations, from the round `first`, in which these masks are steady.
    fn emit(&self, cx: &mut Context, first: ExprId, count: ExprId, period: u32, masks: &[Mask]) {
        if cx.facts(count).high <= 0 {
            return;
        }
        let dtype = cx.dtype(count);
        let (var, round) = cx.define("", dtype);
        cx.simplifier().declare_index(round, count, true);
        let mut round = cx.add(round, first);
        if cx.as_int(first).is_none() {
            // This changes nothing, but tells later passes that the index still has its range.
            round = cx.binary_int(
                Binary::And,
                round,
                (self.range.high as u128 + 1).next_power_of_two() as i128 - 1,
            );
        }
        let mut body = Vec::new();
        for offset in 0..period {
            let iteration = cx.int(dtype, offset);
            let mut replaced = FxHashMap::from_iter([(self.index, cx.add_scaled(iteration, round, period))]);
            replaced.extend(masks.iter().map(|mask| (mask.condition, cx.bool(mask.steady))));
            body.extend(visit::instantiate(self.body, cx, &mut replaced));
        }
        visit::walk_mut(&mut body, &mut |stmt| {
            for access in stmt.op.accesses_mut() {
                access.mask = access.mask.filter(|&mask| cx.as_int(mask) != Some(1));
                if period > 1 && cx.space(access.buffer) == Space::Shared {
                    access.indices[0] = cx.simplify(access.indices[0]);
                }
            }
        });
        cx.emit(Op::For { var, count, schedule: self.schedule, body });
    }
}

/// How much a value looks like what a mask puts in place of data.
fn blankness(cx: &Context, value: ExprId) -> u32 {
    match cx[value] {
        Expr::Const(bits)
            if cx.dtype(value).is_float() && number::decode_float(cx.dtype(value), bits) < -1e4 =>
        {
            2
        }
        Expr::Const(_) => 1,
        _ => 0,
    }
}

impl Loop<'_> {
    fn find_masks(&mut self, cx: &mut Context) {
        let mut pending = Vec::new();
        visit::walk(self.body, &mut |stmt| {
            pending.extend(stmt.op.exprs());
            if let Some(mask) = stmt.op.accesses().find_map(|access| access.mask) {
                self.condition(cx, mask, true);
            }
            if let Op::If { condition, then, .. } = &stmt.op {
                let blanks = |stmt: &Stmt| match stmt.op {
                    Op::Store { value, .. } => !cx.any(value, |node| matches!(node, Expr::Var(_))),
                    _ => false,
                };
                let steady = !then.iter().all(blanks);
                self.condition(cx, *condition, steady);
            }
        });
        let mut visited = FxHashSet::default();
        while let Some(id) = pending.pop() {
            if visited.insert(id) {
                cx[id].for_each(|operand| pending.push(operand));
                if let Expr::Select(condition, a, b) = cx[id]
                    && blankness(cx, a) != blankness(cx, b)
                {
                    let steady = blankness(cx, a) < blankness(cx, b);
                    self.condition(cx, condition, steady);
                }
            }
        }
    }

    /// Finds the comparisons that would give a condition its steady value.
    fn condition(&mut self, cx: &mut Context, condition: ExprId, steady: bool) {
        if !self.seen.insert(condition) {
            return;
        }
        match cx[condition] {
            Expr::Unary(Unary::Not, a) => self.condition(cx, a, !steady),
            Expr::Binary(op @ (Binary::And | Binary::Or), a, b) if steady == (op == Binary::And) => {
                [a, b].into_iter().for_each(|part| self.condition(cx, part, steady))
            }
            Expr::Binary(op @ (Binary::Lt | Binary::Le), a, b)
                if matches!(cx.dtype(a), DType::I32 | DType::I64) =>
            {
                // Steady means `low - high + least <= 0`.
                let (low, high) = if steady { (a, b) } else { (b, a) };
                let least = Sum::constant((steady == (op == Binary::Lt)).into());
                let moves = |side| cx.any(side, |node| *node == cx[self.index]);
                if !moves(low) && !moves(high) {
                    return;
                }
                let Some((low, high)) = self.unwrapped(cx, low).zip(self.unwrapped(cx, high)) else { return };
                let gap = low.plus(-1, &high).plus(1, &least);
                let factor = gap.coefficient(self.index);
                let rest = gap.plus(-factor, &Sum::term(self.index));
                let Some(most) = (factor != 0).then(|| self.extreme(cx, &rest, true)).flatten() else {
                    return;
                };
                // `factor * index + most <= 0`, solved for the index.
                let bound = if factor > 0 {
                    let (step, room) = (cx.int(DType::I64, factor), cx.unary(Unary::Neg, most));
                    cx.add(room, step)
                } else {
                    cx.binary_int(Binary::Add, most, -factor - 1)
                };
                let bound = cx.binary_int(Binary::Div, bound, factor.abs());
                let (bound, gap) =
                    (cx.simplify(bound), cx.simplifier().sum(most).plus(factor, &Sum::term(self.index)));
                self.masks.push(Mask { condition, steady, bound, is_start: factor < 0, gap });
            }
            _ => {}
        }
    }

    /// An expression as a sum that equals it in the steady iterations.
    fn unwrapped(&mut self, cx: &mut Context, id: ExprId) -> Option<Sum> {
        let (sum, dtype) = (cx.simplifier().sum(id), cx.dtype(id));
        let terms = Sum { constant: 0, ..sum.clone() };
        if cx.simplifier().sum_facts(&sum).fits(dtype) {
            return Some(sum);
        } else if dtype != DType::I32 || sum.constant.abs() > SPREAD_LIMIT {
            return None;
        } else if self.guards.iter().all(|(known, _)| *known != terms) {
            let (least, most) = (self.extreme(cx, &terms, false)?, self.extreme(cx, &terms, true)?);
            let least = cx.unary(Unary::Neg, least);
            let magnitude = cx.binary(Binary::Max, least, most);
            self.guards.push((terms, cx.binary_int(Binary::Lt, magnitude, (1 << 31) - SPREAD_LIMIT)));
        }
        Some(sum)
    }

    /// The most, or the least, that a sum comes to in any thread and iteration, as an `int64` known before the loop.
    fn extreme(&mut self, cx: &mut Context, sum: &Sum, most: bool) -> Option<ExprId> {
        let range = cx.simplifier().sum_facts(sum);
        if range.low < -(1 << 60) || range.high > 1 << 60 {
            return None;
        }
        let mut total = cx.int(DType::I64, sum.constant);
        for &(term, coefficient) in &sum.terms {
            let (facts, most) = (cx.simplifier().facts(term), most == (coefficient > 0));
            let changes = |node: &Expr| {
                matches!(node, Expr::Var(var) if self.inner.contains(var)) || *node == cx[self.index]
            };
            let value = match cx[term] {
                _ if facts.uniform && !cx.any(term, changes) => cx.cast(term, DType::I64),
                _ if term == self.index => {
                    if most {
                        self.last
                    } else {
                        cx.int(DType::I64, 0)
                    }
                }
                Expr::Binary(op @ (Binary::Min | Binary::Max), a, b) => {
                    let (a, b) = (self.unwrapped(cx, a)?, self.unwrapped(cx, b)?);
                    let (a, b) = (self.extreme(cx, &a, most)?, self.extreme(cx, &b, most)?);
                    cx.binary(op, a, b)
                }
                _ if facts.high - facts.low > SPREAD_LIMIT => return None,
                _ => cx.int(DType::I64, if most { facts.high } else { facts.low }),
            };
            total = cx.add_scaled(total, value, coefficient);
        }
        Some(total)
    }
}
