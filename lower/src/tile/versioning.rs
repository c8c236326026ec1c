//! Loop versioning: a parallel loop without its guards, and the test that every iteration would pass them.
//!
//! ```text
//! for i, j in Parallel(128, 128):          row + 127 < M,
//!     if row + i < M:                ->    for i, j in Parallel(128, 128):
//!         y[row + i, j] = acc[i, j]            y[row + i, j] = acc[i, j]
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, Block, DType, Expr, ExprId, Op, Var, visit};

use super::boxes::mentions;
use crate::Context;

/// A uniform condition, and a parallel loop that does what this one does where it holds, with fewer branches or masks.
pub fn without_guards(cx: &mut Context, parallel: &Op) -> Option<(ExprId, Op)> {
    let Op::Parallel { vars, layout: Some(layout), body, .. } = parallel else { return None };
    let mut inner = vars.clone();
    visit::walk(body, &mut |stmt| inner.extend(stmt.op.defines()));
    let mut guards = Guards { vars, shape: &layout.shape, inner, all_pass: None };
    let plain = guards.strip(cx, body);
    let condition = guards.all_pass?;
    let mut version = [wavetile_ir::Stmt { op: parallel.clone(), span: cx.span }];
    *version[0].op.blocks_mut().next().expect("a loop has a body") = plain;
    let version = visit::instantiate(&version, cx, &mut FxHashMap::default()).remove(0).op;
    for (&var, extent) in version.defines().iter().zip(version.exprs()) {
        let index = cx.var(var);
        cx.simplifier().declare_index(index, extent, false);
    }
    Some((condition, version))
}

struct Guards<'a> {
    vars: &'a [Var],
    shape: &'a [u32],
    /// All that the loop defines.
    inner: Vec<Var>,
    /// That all iterations pass the guards which have been stripped.
    all_pass: Option<ExprId>,
}

impl Guards<'_> {
    fn strip(&mut self, cx: &mut Context, block: &Block) -> Block {
        let mut plain = Block::new();
        for mut stmt in block.iter().cloned() {
            match &mut stmt.op {
                Op::If { condition, then, .. } if self.take(cx, *condition) => {
                    plain.extend(self.strip(cx, then))
                }
                op => {
                    op.accesses_mut()
                        .for_each(|access| _ = access.mask.take_if(|&mut mask| self.take(cx, mask)));
                    plain.push(stmt);
                }
            }
        }
        plain
    }

    /// Adds a guard to those that are stripped, if it can be tested for all iterations at once.
    fn take(&mut self, cx: &mut Context, guard: ExprId) -> bool {
        let Some(test) = self.for_all(cx, guard) else { return false };
        self.all_pass = Some(cx.both(test, self.all_pass));
        true
    }

    /// A comparison of sums holds in all iterations if it holds in the worst corner.
    fn for_all(&self, cx: &mut Context, guard: ExprId) -> Option<ExprId> {
        let test = match cx[guard] {
            Expr::Binary(Binary::And, a, b) => {
                let (a, b) = (self.for_all(cx, a)?, self.for_all(cx, b)?);
                cx.binary(Binary::And, a, b)
            }
            Expr::Binary(op @ (Binary::Lt | Binary::Le), a, b)
                if matches!(cx.dtype(a), DType::I32 | DType::I64) =>
            {
                let (most, least) = (self.extreme(cx, a, true)?, self.extreme(cx, b, false)?);
                cx.binary(op, most, least)
            }
            _ => guard,
        };
        (!mentions(cx, test, &self.inner) && cx.facts(test).uniform).then_some(test)
    }

    /// The most or the least that a sum comes to in any iteration, if it cannot wrap.
    fn extreme(&self, cx: &mut Context, value: ExprId, most: bool) -> Option<ExprId> {
        let (mut sum, dtype) = (cx.simplifier().sum(value), cx.dtype(value));
        if !cx.simplifier().sum_facts(&sum).fits(dtype) {
            return None;
        }
        for (&var, &extent) in self.vars.iter().zip(self.shape) {
            let index = cx.var(var);
            let index = cx.cast(index, dtype);
            let factor = sum.coefficient(index);
            sum.terms.retain(|&(term, _)| term != index);
            sum.constant += if most == (factor > 0) { factor * i128::from(extent - 1) } else { 0 };
        }
        Some(cx.simplifier().build(&sum, dtype))
    }
}
