//! Rematerialization: where a fragment is a short function of its indices, a thread that does not hold an element
//! computes it again.
//!
//! ```text
//! for i in Parallel(64): row[i] = first + i
//! for i, j in Parallel(64, 64): s[i, j] = row[i] < row[j]    ->    s[i, j] = row[i] < first + j
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, BufferId, DType, ExprId, Op, Stmt, Var};

use super::Pattern;
use super::nest::{Nest, depends, renaming};
use crate::Context;

/// The most nodes in an expression that is computed again.
const NODE_LIMIT: u32 = 24;

/// What the only write of a fragment gives each element.
struct Formula {
    buffer: BufferId,
    /// The indices of the loop that writes it, and the dimension that each runs along.
    vars: Vec<Var>,
    dims: Vec<Option<usize>>,
    value: ExprId,
}

pub fn run(cx: &mut Context) {
    let mut writes = FxHashMap::default();
    for (buffer, _) in
        visit::effects(&cx.kernel.body).into_iter().filter(|&(_, effect)| effect != Effect::Read)
    {
        *writes.entry(buffer).or_default() += 1;
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    block(cx, &mut body, &writes, &mut Vec::new());
    cx.kernel.body = body;
}

/// A formula holds to the end of the block of its loop, as do the variables that it uses.
fn block(cx: &mut Context, stmts: &mut [Stmt], writes: &FxHashMap<BufferId, u32>, known: &mut Vec<Formula>) {
    let outer = known.len();
    for stmt in stmts {
        let Some(mut nest) = Nest::of(&mut stmt.op) else {
            stmt.op.blocks_mut().for_each(|inner| block(cx, inner, writes, known));
            continue;
        };
        for found in nest.accesses(cx) {
            if let Some(formula) = known.iter().find(|formula| formula.buffer == found.0.buffer)
                && !nest.reaches(cx, &found, &cx.layout(formula.buffer).clone())
            {
                formula.replace(cx, &mut nest, &found.0);
            }
        }
        for stmt in nest.body.iter() {
            if let Op::Store { to, value } = &stmt.op
                && writes[&to.buffer] == 1
            {
                known.extend(Formula::of(cx, &nest, to, *value));
            }
        }
    }
    known.truncate(outer);
}

impl Formula {
    fn of(cx: &mut Context, nest: &Nest, to: &Access, value: ExprId) -> Option<Formula> {
        let mut nodes = 0;
        let is_long = cx.any(value, |_| {
            nodes += 1;
            nodes > NODE_LIMIT
        });
        if is_long || to.mask.is_some() {
            return None;
        }
        let shape = &nest.layout.shape;
        let whole = Pattern::of(cx, nest.vars, to)?.whole(shape, &cx.kernel.shape(to.buffer))?;
        let inner = nest.inner_vars();
        (whole.covers(shape) && !depends(cx, value, |var| inner.contains(&var))).then(|| Formula {
            buffer: to.buffer,
            vars: nest.vars.to_vec(),
            dims: whole.inverse(shape.len()),
            value,
        })
    }

    /// Puts the formula in place of the loop's loads of an element.
    fn replace(&self, cx: &mut Context, nest: &mut Nest, element: &Access) {
        let mut replaced = FxHashMap::default();
        let mut gone = Vec::new();
        visit::walk_mut(nest.body, &mut |stmt| {
            stmt.op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced));
            if let Op::Load { result, from } = &stmt.op
                && from.buffer == self.buffer
                && from.indices == element.indices
            {
                let index = |dim: &Option<usize>| match *dim {
                    Some(dim) => cx.cast(from.indices[dim], DType::I32),
                    None => cx.i32(0),
                };
                let indices: Vec<_> = self.dims.iter().map(index).collect();
                let mut renaming = renaming(cx, &self.vars, &indices);
                let value = cx.substitute(self.value, &mut renaming);
                let zero = cx.ty(value);
                let zero = cx.zero(zero);
                replaced
                    .insert(cx.var(*result), from.mask.map_or(value, |mask| cx.select(mask, value, zero)));
                gone.push(*result);
            }
        });
        visit::retain(nest.body, &|op| !matches!(op, Op::Load { result, .. } if gone.contains(result)));
    }
}
