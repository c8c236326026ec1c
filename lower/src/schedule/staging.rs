//! Register staging: the loads for the next trip are in flight while this one computes.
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
    Access, Axis, Binary, Block, BufferId, Diagnostic, Expr, ExprId, Op, Schedule, Space, Stmt, Var,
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

/// Follows a trip's statements in order, to tell which loads could be made trips earlier.
pub struct Lookups {
    changed: FxHashSet<BufferId>,
    /// What the trip has defined that cannot be had early.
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

/// Emits the first trip's loads, and returns the new body.
fn stage(cx: &mut Context, var: Var, count: ExprId, body: Block) -> Block {
    let mut lookups = Lookups::of(&body);
    let (mut rebuilt, mut fetches, mut budget) = (Vec::new(), Vec::new(), REGISTER_BUDGET);
    for mut stmt in body {
        let mut fetch = None;
        if let Op::Parallel { vars, extents, layout: Some(layout), body } = &mut stmt.op {
            let is_copy = matches!(&body[..], [first, Stmt { op: Op::Store { .. }, .. }] if lookups.is_early(cx, &first.op));
            if let (true, Some(Op::Load { result, from })) =
                (is_copy, body.first_mut().map(|first| &mut first.op))
            {
                let dtype = cx.element_type(from.buffer);
                if let Some(left) =
                    budget.checked_sub((layout.span(Axis::Register) * dtype.bits()).div_ceil(32))
                {
                    budget = left;
                    let buffer = cx.kernel.allocate("next", stmt.span, Space::Fragment, dtype, &layout.shape);
                    cx.kernel.buffers[buffer].layout = Some(layout.clone());
                    let held =
                        Access { buffer, indices: vars.iter().map(|&var| cx.var(var)).collect(), mask: None };
                    let load = Op::Load { result: *result, from: std::mem::replace(from, held.clone()) };
                    let body = [load, Op::Store { to: held, value: cx.var(*result) }]
                        .map(|op| Stmt { op, span: stmt.span });
                    let op = Op::Parallel {
                        vars: vars.clone(),
                        extents: extents.clone(),
                        layout: Some(layout.clone()),
                        body: body.into(),
                    };
                    fetch = Some(Stmt { op, span: stmt.span });
                }
            }
        }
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

/// Emits these loads for the first trip, and returns them for the trip after `var`.
fn refill(cx: &mut Context, var: Var, count: ExprId, lookups: &[Stmt], fetches: Block) -> Block {
    if fetches.is_empty() {
        return fetches;
    }
    let (index, dtype) = (cx.var(var), cx.dtype(count));
    let [first, next] = [cx.int(dtype, 0), cx.binary_int(Binary::Add, index, 1)].map(|trip| {
        let mut block =
            visit::instantiate(&[lookups, &fetches].concat(), cx, &mut FxHashMap::from_iter([(index, trip)]));
        let exists = cx.binary(Binary::Lt, trip, count);
        visit::walk_mut(&mut block, &mut |stmt| {
            if let Op::Load { from, .. } = &mut stmt.op {
                from.mask = Some(cx.both(exists, from.mask));
            }
        });
        block
    });
    cx.emit_all(first);
    next
}
