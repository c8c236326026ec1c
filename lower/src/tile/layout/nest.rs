//! A parallel loop that has its layout, and the small loops that conversions and reducers put around it.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Axis, Block, BufferId, DType, Expr, ExprId, Layout, Op, Purpose, Space, Var};

use super::Pattern;
use crate::Context;

pub struct Nest<'a> {
    pub vars: &'a [Var],
    pub layout: &'a mut Layout,
    pub body: &'a mut Block,
}

impl<'a> Nest<'a> {
    pub fn of(op: &'a mut Op) -> Option<Nest<'a>> {
        let Op::Parallel { vars, layout, body, .. } = op else { return None };
        Some(Nest { vars, layout: layout.as_mut().expect("every loop has a layout by now"), body })
    }

    /// Each distinct access to a fragment, with what it does.
    pub fn accesses(&self, cx: &Context) -> Vec<(Access, Effect)> {
        let (mut all, mut seen) = (Vec::new(), FxHashSet::default());
        visit::walk(self.body, &mut |stmt| {
            for access in stmt.op.accesses().filter(|access| cx.space(access.buffer) == Space::Fragment) {
                let found = (Access { mask: None, ..access.clone() }, stmt.op.effects()[0].1);
                all.extend(seen.insert(found.clone()).then_some(found));
            }
        });
        all
    }

    /// Whether an access would stay in each thread's own registers, if its fragment had this layout.
    pub fn reaches(&self, cx: &mut Context, (access, effect): &(Access, Effect), fragment: &Layout) -> bool {
        let is_everywhere = fragment.dims.iter().flatten().all(|digit| digit.axis == Axis::Register);
        match effect {
            Effect::Atomic => cx.purpose(access.buffer) == Purpose::Partial,
            Effect::Read if is_everywhere => true,
            _ => Pattern::of(cx, self.vars, access)
                .and_then(|pattern| pattern.held(self.layout, fragment, cx.kernel.threads))
                .is_some_and(|held| *effect == Effect::Read || held.can_write),
        }
    }

    /// The accesses that need other threads' registers.
    pub fn out_of_reach(&self, cx: &mut Context) -> Vec<(Access, Effect)> {
        let mut all = self.accesses(cx);
        all.retain(|found| !self.reaches(cx, found, &cx.layout(found.0.buffer).clone()));
        all
    }

    /// The variables that the body defines.
    pub fn inner_vars(&self) -> FxHashSet<Var> {
        let mut inner = FxHashSet::default();
        visit::walk(self.body, &mut |stmt| inner.extend(stmt.op.defines()));
        inner
    }

    /// A new fragment with an element for each iteration, as the body names it.
    pub fn slot(&self, cx: &mut Context, name: &str, dtype: DType) -> Access {
        let indices: Vec<_> = self.vars.iter().map(|&var| cx.var(var)).collect();
        element(fragment(cx, name, dtype, self.layout), &indices)
    }

    /// Emits another loop over the same iterations. `build` writes its body in terms of this loop's variables.
    pub fn again(&self, cx: &mut Context, build: impl FnOnce(&mut Context)) {
        let body = cx.block(build);
        over(cx, self.layout, |cx, indices| {
            let mut replaced = renaming(cx, self.vars, indices);
            let body = visit::instantiate(&body, cx, &mut replaced);
            cx.emit_all(body);
        });
    }
}

/// What [`Exprs::substitute`](wavetile_ir::Exprs::substitute) takes, to give variables these values.
pub fn renaming(cx: &mut Context, vars: &[Var], values: &[ExprId]) -> FxHashMap<ExprId, ExprId> {
    vars.iter().map(|&var| cx.var(var)).zip(values.iter().copied()).collect()
}

/// Whether an expression depends on the thread, or on a variable that passes the test.
pub fn depends(cx: &Context, expr: ExprId, test: impl Fn(Var) -> bool) -> bool {
    cx.any(expr, |node| if let Expr::Var(var) = *node { test(var) } else { *node == Expr::Thread })
}

/// A temporary fragment with this layout.
pub fn fragment(cx: &mut Context, name: &str, dtype: DType, layout: &Layout) -> BufferId {
    let buffer = cx.temporary(name, Space::Fragment, dtype, &layout.shape).buffer;
    cx.kernel.buffers[buffer].layout = Some(layout.clone());
    buffer
}

pub fn element(buffer: BufferId, indices: &[ExprId]) -> Access {
    Access { buffer, indices: indices.to_vec(), mask: None }
}

/// Emits a parallel loop with this layout.
pub fn over(cx: &mut Context, layout: &Layout, build: impl FnOnce(&mut Context, &[ExprId])) {
    cx.parallel(&layout.shape, Some(layout.clone()), build);
}

/// Emits a copy of one element.
pub fn transfer(cx: &mut Context, from: Access, to: Access) {
    let value = cx.load(from, 1);
    cx.emit(Op::Store { to, value });
}
