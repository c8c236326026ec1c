//! Brings every thread to each barrier. The waves of a group wait at the workgroup's barrier, which is the only
//! one that every target has, so groups that take another path must wait there too.
//!
//! ```text
//! if group == 0:               if group == 0: s[thread] = 1
//!     s[thread] = 1      ->    barrier
//!     barrier                  if group == 0: y[thread] = s[127 - thread]
//!     y[thread] = s[127 - thread]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::{Block, Diagnostic, Expr, ExprId, Op, Space, Stmt, Unary, Var, visit};

use crate::Context;
use crate::uniform::{Uniformity, has_jump};

struct Pass {
    uniformity: Uniformity,
    /// The variables that are zero in the groups that did not compute them.
    partial: FxHashSet<Var>,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut pass = Pass { uniformity: Uniformity::of(&cx.kernel), partial: FxHashSet::default() };
    let body = std::mem::take(&mut cx.kernel.body);
    cx.kernel.body = pass.block(cx, body, None)?;
    Ok(())
}

fn has_barrier(stmt: &Stmt) -> bool {
    visit::any(std::slice::from_ref(stmt), &mut |inner| matches!(inner.op, Op::Barrier { .. }))
}

impl Pass {
    /// A block that all threads run, in which only those that are `active` do anything but wait.
    fn block(&mut self, cx: &mut Context, block: Block, active: Option<ExprId>) -> Result<Block, Diagnostic> {
        let (mut result, mut run) = (Block::new(), Block::new());
        for mut stmt in block {
            if !has_barrier(&stmt) {
                run.push(stmt);
                continue;
            }
            result.extend(self.guarded(cx, std::mem::take(&mut run), active, true));
            let is_partial =
                |id| cx.any(id, |node| matches!(node, Expr::Var(var) if self.partial.contains(var)));
            let parts =
                self.uniformity.diverges(&cx.kernel, &stmt) || stmt.op.exprs().into_iter().any(is_partial);
            match stmt.op {
                Op::If { condition, then, otherwise } if parts => {
                    for (side, condition) in [(then, condition), (otherwise, cx.unary(Unary::Not, condition))]
                    {
                        let active = cx.both(condition, active);
                        result.extend(self.block(cx, side, Some(active))?);
                    }
                    continue;
                }
                Op::For { ref body, .. } | Op::Loop { ref body }
                    if parts || active.is_some() && has_jump(body) =>
                {
                    let message = "the waves of a group wait for each other in this loop, and groups may take it a different number of times";
                    return Err(Diagnostic::new(stmt.span, message)
                        .help("give every group the same trips, and put the body under an `if`; or use single waves"));
                }
                _ => {}
            }
            for inner in stmt.op.blocks_mut() {
                *inner = self.block(cx, std::mem::take(inner), active)?;
            }
            result.push(stmt);
        }
        result.extend(self.guarded(cx, run, active, false));
        Ok(result)
    }

    /// Statements under a condition. If `lasting`, what they define is carried out of it.
    fn guarded(&mut self, cx: &mut Context, run: Block, active: Option<ExprId>, lasting: bool) -> Block {
        let (Some(condition), Some(first)) = (active, run.first()) else { return run };
        cx.span = first.span;
        let simple = run.iter().filter(|stmt| lasting && stmt.op.blocks().next().is_none());
        let vars: Vec<Var> = simple.flat_map(|stmt| stmt.op.defines()).copied().collect();
        self.partial.extend(&vars);
        let mut renamed = FxHashMap::default();
        let mut then = visit::instantiate(&run, cx, &mut renamed);
        cx.block(|cx| {
            let mut loads = Vec::new();
            for result in vars {
                let ty = cx.vars[result].ty;
                let buffer = cx.temporary("carried", Space::Local, ty.dtype, &[ty.length]).buffer;
                let (slot, zero, value) = (cx.register(buffer, 0), cx.zero(ty), renamed[&cx.var(result)]);
                cx.emit(Op::Store { to: slot.clone(), value: zero });
                then.push(Stmt { op: Op::Store { to: slot.clone(), value }, span: cx.span });
                loads.push(Op::Load { result, from: slot });
            }
            cx.emit(Op::If { condition, then, otherwise: Block::new() });
            loads.into_iter().for_each(|load| cx.emit(load));
        })
    }
}
