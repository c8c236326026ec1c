//! If-conversion: a branch that only chooses values becomes selects.
//!
//! ```text
//! if j <= i: y[i, j] = f[i, j]
//! else:      y[i, j] = 0           ->    y[i, j] = f[i, j] if j <= i else 0
//!
//! if code == 3: value = 0.5        ->    value = 0.5 if code == 3 else value
//! ```
//!
//! A parallel loop's iterations then store together, as vectors, and LLVM gets one basic block rather than three for each
//! element. Both sides may hold only loads and stores. A store must be to a thread's own variable, or to an element that
//! the other side stores too. A load that only one side makes is masked by the condition, unless it is harmless.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::visit::{self};
use wavetile_ir::{
    Access, Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Parameter, Space, Span, Stmt,
    Unary, Var,
};

use crate::Context;
use crate::thread::owned;

/// The most operations that may come to run needlessly: where threads part, and so a wave runs both sides anyway, and
/// where they do not.
const DIVERGENT_COST: usize = 64;
const UNIFORM_COST: usize = 8;
/// What a division or a mathematical function counts as.
const SLOW_OPERATION: usize = 16;
/// The most statements of a side.
const SIDE_LIMIT: usize = 32;

struct Pass {
    uniformity: Uniformity,
    written: FxHashSet<BufferId>,
    has_changed: bool,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| matches!(stmt.op, Op::If { .. })) {
        return Ok(());
    }
    let written = visit::changed(&cx.kernel.body);
    let mut pass = Pass { uniformity: Uniformity::of(&cx.kernel), written, has_changed: false };
    let mut body = std::mem::take(&mut cx.kernel.body);
    if cx.config.is_scope {
        // Each scope stands in a loop, under a branch by which it is found again.
        let branches = body.iter_mut().flat_map(|stmt| stmt.op.blocks_mut()).flatten();
        branches.flat_map(|stmt| stmt.op.blocks_mut()).for_each(|scope| pass.block(cx, scope, None));
    } else {
        pass.block(cx, &mut body, None);
    }
    cx.kernel.body = body;
    if pass.has_changed {
        cx.learn();
    }
    Ok(())
}

/// A load that will come before every store, and whether each side makes it.
struct Load {
    result: Var,
    from: Access,
    span: Span,
    sides: [bool; 2],
}

/// An element, and what each side leaves in it.
struct Store {
    to: Access,
    span: Span,
    values: [Option<ExprId>; 2],
}

#[derive(Default)]
struct Branch {
    loads: Vec<Load>,
    stores: Vec<Store>,
}

impl Pass {
    /// `parallel` has the indices of the parallel loop that the block is in.
    fn block(&mut self, cx: &mut Context, block: &mut Block, parallel: Option<&[Var]>) {
        for mut stmt in std::mem::take(block) {
            if let Op::Parallel { vars, body, .. } = &mut stmt.op {
                self.block(cx, body, Some(vars));
            } else {
                stmt.op.blocks_mut().for_each(|inner| self.block(cx, inner, parallel));
            }
            match self.convert(cx, &stmt.op, parallel) {
                Some(converted) => {
                    self.has_changed = true;
                    block.extend(converted);
                }
                None => block.push(stmt),
            }
        }
    }

    fn convert(&self, cx: &mut Context, op: &Op, parallel: Option<&[Var]>) -> Option<Block> {
        let &Op::If { condition, ref then, ref otherwise } = op else { return None };
        let mut branch = Branch::default();
        for (side, block) in [then, otherwise].into_iter().enumerate() {
            branch.add_side(cx, side, block)?;
        }
        let is_divergent = self.uniformity.varies(&cx.kernel, condition);
        let buffers =
            branch.loads.iter().map(|load| &load.from).chain(branch.stores.iter().map(|store| &store.to));
        // A branch that all threads take alike already keeps their accesses together, and skips those of the other side.
        let is_allowed = |access: &Access| match cx.space(access.buffer) {
            Space::Local => true,
            Space::Fragment => is_divergent && parallel.is_some(),
            Space::Global | Space::Shared => is_divergent,
        };
        let limit = if is_divergent { DIVERGENT_COST } else { UNIFORM_COST };
        if cx.as_int(condition).is_some()
            || branch.stores.is_empty()
            || !{ buffers }.all(is_allowed)
            || branch.cost(cx, condition) > limit
            || !branch.stores.iter().all(|store| branch.may_store(cx, store, parallel.is_some()))
        {
            return None;
        }

        let mut converted = Block::new();
        for Load { result, mut from, span, sides } in branch.loads {
            if sides != [true; 2] && self.needs_mask(cx, &from, condition, parallel)? {
                let taken = if sides[0] { condition } else { cx.unary(Unary::Not, condition) };
                from.mask = Some(cx.both(taken, from.mask));
            }
            converted.push(Stmt { op: Op::Load { result, from }, span });
        }
        for Store { to, span, values } in branch.stores {
            let [a, b] = values.map(|value| {
                value.unwrap_or_else(|| {
                    let dtype = cx.element_type(to.buffer);
                    let (result, old) = cx.define("", dtype);
                    converted.push(Stmt { op: Op::Load { result, from: to.clone() }, span });
                    old
                })
            });
            converted.push(Stmt { op: Op::Store { to, value: cx.select(condition, a, b) }, span });
        }
        Some(converted)
    }

    /// Whether a load that only one side made must be masked, or `None` if even that would not do.
    fn needs_mask(
        &self,
        cx: &mut Context,
        from: &Access,
        condition: ExprId,
        parallel: Option<&[Var]>,
    ) -> Option<bool> {
        match cx.space(from.buffer) {
            Space::Local | Space::Fragment => cx.is_inside(from).then_some(false),
            // The element may be one that nothing has written yet, or that another thread is writing.
            Space::Shared => Some(true),
            // Any element of a tensor that nothing writes can be read, and a vector is faster than its masked elements.
            Space::Global => Some(
                self.written.contains(&from.buffer)
                    || !cx.kernel.parameters.contains(&Parameter::Tensor(from.buffer))
                    || !parts_neighbours(cx, parallel.unwrap_or(&[]), from, condition),
            ),
        }
    }
}

impl Branch {
    /// Takes in one side, if all of its loads can come before all of its stores.
    fn add_side(&mut self, cx: &mut Context, side: usize, block: &[Stmt]) -> Option<()> {
        let is_access = |stmt: &Stmt| matches!(stmt.op, Op::Load { .. } | Op::Store { .. });
        if block.len() > SIDE_LIMIT || !block.iter().all(is_access) {
            return None;
        }
        let mut replaced = FxHashMap::default();
        for Stmt { mut op, span } in block.iter().cloned() {
            op.exprs_mut(|expr| *expr = cx.substitute(*expr, &mut replaced));
            let access = op.accesses().next().expect("it is a load or a store");
            let mut others = self.stores.iter().filter(|store| store.to != *access);
            if !others.all(|store| are_distinct(cx, &store.to, access)) {
                return None;
            }
            let stored = self.stores.iter_mut().find(|store| store.to == *access);
            match (op, stored) {
                (Op::Store { value, .. }, Some(store)) => store.values[side] = Some(value),
                (Op::Store { to, value }, None) => {
                    let values = [0, 1].map(|own| (own == side).then_some(value));
                    self.stores.push(Store { to, span, values });
                }
                (Op::Load { result, from }, Some(store)) if let Some(value) = store.values[side] => {
                    // A store outside a tensor is dropped, and the load would then give zero.
                    (cx.space(from.buffer) == Space::Local && from.mask.is_none()).then_some(())?;
                    replaced.insert(cx.var(result), value);
                }
                (Op::Load { result, from }, _) => {
                    match self.loads.iter_mut().find(|load| load.from == from) {
                        Some(load) => {
                            load.sides[side] = true;
                            replaced.insert(cx.var(result), cx.var(load.result));
                        }
                        None => self.loads.push(Load { result, from, span, sides: [side == 0, side == 1] }),
                    }
                }
                _ => unreachable!("it is a load or a store"),
            }
        }
        Some(())
    }

    /// Whether a store can be made whatever the condition.
    fn may_store(&self, cx: &mut Context, Store { to, values, .. }: &Store, is_parallel: bool) -> bool {
        let is_on_both_sides = values.iter().all(Option::is_some);
        if cx.space(to.buffer) == Space::Local {
            return is_on_both_sides || to.mask.is_none() && cx.is_inside(to);
        }
        // A buffer with an address may lie over another.
        if !is_on_both_sides || cx.kernel.buffers[to.buffer].address.is_some() {
            return false;
        }
        // Outside a parallel loop, one side's threads go before the other's, which shows unless each has its own element.
        let accesses =
            self.loads.iter().map(|load| &load.from).chain(self.stores.iter().map(|store| &store.to));
        is_parallel || { accesses }.all(|other| other.buffer != to.buffer || other == to) && {
            let always = cx.bool(true);
            let flat = cx.flatten(to.buffer, &to.indices, always);
            owned::owner(cx, &flat, 1).is_some()
        }
    }

    /// Roughly, the instructions that compute what is stored, beyond those of the condition and the selects.
    fn cost(&self, cx: &Context, condition: ExprId) -> usize {
        let mut seen = FxHashSet::default();
        let mut count = |mut pending: Vec<ExprId>| {
            let mut cost = 0;
            while let Some(id) = pending.pop() {
                if seen.insert(id) {
                    cost += match cx[id] {
                        Expr::Binary(Binary::Div | Binary::Mod, _, by) if cx.as_int(by).is_none() => {
                            SLOW_OPERATION
                        }
                        Expr::Binary(op, ..) => usize::from(!op.compares()),
                        Expr::Unary(Unary::Neg | Unary::Abs | Unary::Not, _) | Expr::Cast(_) => 1,
                        Expr::Unary(..) if cx.dtype(id) == DType::F64 => DIVERGENT_COST + 1,
                        Expr::Unary(..) => SLOW_OPERATION,
                        _ => 0,
                    };
                    cx[id].for_each(|operand| pending.push(operand));
                }
            }
            cost
        };
        count(vec![condition]);
        count(self.stores.iter().flat_map(|store| store.values).flatten().collect())
    }
}

/// Whether two accesses are sure to name different elements.
fn are_distinct(cx: &mut Context, a: &Access, b: &Access) -> bool {
    a.buffer != b.buffer
        || a.indices.iter().zip(&b.indices).any(|(&a, &b)| {
            let gap = cx.widened(Binary::Sub, a, b);
            let gap = cx.simplify(gap);
            cx.as_int(gap).is_some_and(|gap| gap != 0)
        })
}

/// Whether a mask would differ between the neighbouring elements that a parallel loop with these indices loads.
pub(super) fn parts_neighbours(cx: &Context, vars: &[Var], from: &Access, mask: ExprId) -> bool {
    let names = |expr, var: Var| cx.any(expr, |node| *node == Expr::Var(var));
    let Some((&column, rows)) = from.indices.split_last() else { return false };
    vars.iter().any(|&var| names(column, var) && names(mask, var) && !rows.iter().any(|&row| names(row, var)))
}
