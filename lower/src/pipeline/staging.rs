//! Register staging: the loads for the next iteration are in flight while this one computes.
//!
//! ```text
//!                                 next = x[0]
//! for k in Pipelined(n):          for k in serial(n):
//!     xs = x[k]             ->        xs = next
//!     gemm(xs, ...)                   next = x[k + 1] if k + 1 < n
//!                                     gemm(xs, ...)
//! ```
//!
//! Only the loads move, so nothing that the loop does with the destination can notice.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Axis, Binary, Block, BufferId, Diagnostic, Expr, ExprId, Layout, Op, Schedule, Space, Stmt, Var,
};

use crate::Context;

/// The most 32-bit registers that a loop's loads may hold; more would only be spilled.
const REGISTER_BUDGET: u32 = 96;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule: schedule @ Schedule::Pipelined(2..), body }
                if !crate::uniform::has_jump(&body) =>
            {
                let body = stage(cx, var, count, body);
                cx.emit(Op::For { var, count, schedule, body });
            }
            op => cx.emit(op),
        }
        Ok(())
    })
}

/// Follows an iteration's statements in order, to tell which loads could be made iterations earlier.
pub struct Lookups {
    changed: FxHashSet<BufferId>,
    /// What the iteration has defined that cannot be had early.
    late: FxHashSet<Var>,
    /// The loads that define what can.
    pub loads: Block,
}

impl Lookups {
    pub fn of(body: &[Stmt]) -> Lookups {
        let changes = visit::effects(body).into_iter().filter(|&(_, effect)| effect != Effect::Read);
        Lookups {
            changed: changes.map(|(buffer, _)| buffer).collect(),
            late: FxHashSet::default(),
            loads: Vec::new(),
        }
    }

    pub fn is_early(&self, cx: &Context, op: &Op) -> bool {
        let uses_late = |expr| cx.any(expr, |node| matches!(node, Expr::Var(var) if self.late.contains(var)));
        let is_steady = |buffer| cx.space(buffer) == Space::Global && !self.changed.contains(&buffer);
        matches!(op, Op::Load { from, .. } if is_steady(from.buffer))
            && !op.exprs().into_iter().any(uses_late)
    }

    pub fn pass(&mut self, cx: &Context, stmt: &Stmt) {
        if self.is_early(cx, &stmt.op) {
            self.loads.push(stmt.clone());
        } else if !matches!(stmt.op, Op::Parallel { .. }) {
            self.late.extend(stmt.op.defines());
        }
    }
}

/// If a parallel loop is a copy, or only fills shared memory, has it take what it loads from tensors out of registers.
/// Returns the loop that fills those, with the loads that a gather's addresses need.
fn take_loads(cx: &mut Context, stmt: &mut Stmt, lookups: &Lookups, budget: &mut u32) -> Option<Stmt> {
    let Op::Parallel { vars, extents, layout: Some(layout), body } = &mut stmt.op else { return None };
    let is_copy = body.len() == 2;
    let is_plain = |stmt: &Stmt| match &stmt.op {
        Op::Store { to, .. } => is_copy || cx.space(to.buffer) == Space::Shared,
        op => matches!(op, Op::Load { .. }),
    };
    if !body.iter().all(is_plain) {
        return None;
    }
    let (mut late, mut early, mut rest) = (lookups.late.clone(), Vec::new(), Vec::new());
    let reads = |cx: &Context, op: &Op, test: &dyn Fn(&Var) -> bool| {
        op.exprs().into_iter().any(|expr| cx.any(expr, |node| matches!(node, Expr::Var(var) if test(var))))
    };
    for stmt in body.iter() {
        let is_steady = matches!(&stmt.op, Op::Load { from, .. } if !lookups.changed.contains(&from.buffer));
        if is_steady && !reads(cx, &stmt.op, &|var| late.contains(var)) {
            early.push(stmt.clone());
        } else {
            late.extend(stmt.op.defines());
            rest.push(stmt.op.clone());
        }
    }
    let (count, indices): (usize, Vec<_>) = (early.len(), vars.iter().map(|&var| cx.var(var)).collect());
    for Stmt { op, span } in body {
        let Op::Load { result, from } = op else { continue };
        let dtype = cx.element_type(from.buffer);
        let words = (layout.span(Axis::Register) * dtype.bits()).div_ceil(32);
        let is_wanted = !late.contains(result) && rest.iter().any(|op| reads(cx, op, &|var| var == result));
        if is_wanted
            && cx.space(from.buffer) == Space::Global
            && words <= *budget
            && (is_copy || moves(cx, from, vars, layout))
        {
            *budget -= words;
            let buffer = cx.kernel.allocate("next", *span, Space::Fragment, dtype, &layout.shape);
            cx.kernel.buffers[buffer].layout = Some(layout.clone());
            *from = Access { buffer, indices: indices.clone(), mask: None };
            early.push(Stmt { op: Op::Store { to: from.clone(), value: cx.var(*result) }, span: *span });
        }
    }
    let (vars, extents, layout) = (vars.clone(), extents.clone(), Some(layout.clone()));
    (early.len() > count)
        .then_some(Stmt { op: Op::Parallel { vars, extents, layout, body: early }, span: stmt.span })
}

/// Whether a load is of another element in each iteration along the loop's last dimension, so that a register for each is
/// not a waste.
fn moves(cx: &mut Context, from: &Access, vars: &[Var], layout: &Layout) -> bool {
    let last = vars.iter().zip(&layout.shape).rfind(|&(_, &extent)| extent > 1).map(|(&var, _)| cx.var(var));
    from.indices
        .iter()
        .any(|&index| last.is_none_or(|last| cx.simplifier().sum(index).coefficient(last) != 0))
}

/// Emits the first iteration's loads, and returns the new body.
fn stage(cx: &mut Context, var: Var, count: ExprId, body: Block) -> Block {
    let mut lookups = Lookups::of(&body);
    let (mut rebuilt, mut fetches, mut budget) = (Vec::new(), Vec::new(), REGISTER_BUDGET);
    for mut stmt in body {
        let fetch = take_loads(cx, &mut stmt, &lookups, &mut budget);
        lookups.pass(cx, &stmt);
        // A run of copies empties its registers first, and then refills them all.
        if fetch.is_none() {
            rebuilt.extend(refill(cx, var, count, &lookups.loads, std::mem::take(&mut fetches)));
        }
        fetches.extend(fetch);
        rebuilt.push(stmt);
    }
    rebuilt.extend(refill(cx, var, count, &lookups.loads, fetches));
    rebuilt
}

/// Emits these loads for the first iteration, and returns them for the iteration after `var`.
fn refill(cx: &mut Context, var: Var, count: ExprId, lookups: &[Stmt], fetches: Block) -> Block {
    if fetches.is_empty() {
        return fetches;
    }
    let (index, dtype) = (cx.var(var), cx.dtype(count));
    let [first, next] = [cx.int(dtype, 0), cx.binary_int(Binary::Add, index, 1)].map(|iteration| {
        let mut block = visit::instantiate(
            &[lookups, &fetches].concat(),
            cx,
            &mut FxHashMap::from_iter([(index, iteration)]),
        );
        let exists = cx.binary(Binary::Lt, iteration, count);
        visit::walk_mut(&mut block, &mut |stmt| {
            // What a parallel loop finds in its own registers is there for any iteration.
            if let Op::Load { from, .. } = &mut stmt.op
                && (cx.space(from.buffer) != Space::Fragment
                    || from.indices.iter().any(|&index| !matches!(cx[index], Expr::Var(_) | Expr::Const(_))))
            {
                from.mask = Some(cx.both(exists, from.mask));
            }
        });
        block
    });
    cx.emit_all(first);
    next
}
