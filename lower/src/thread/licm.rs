//! Loop-invariant code motion, for loads from tensors that the kernel only reads.
//!
//! ```text
//! for k in serial(n):                      w = weights[thread] if 0 < n
//!     w = weights[thread]           ->     for k in serial(n):
//!     y[k, thread] = x[k, thread] * w          y[k, thread] = x[k, thread] * w
//! ```
//!
//! LLVM hoists arithmetic and plain loads, but not a load that a back end makes into an intrinsic. Nor does it count
//! registers, and a hoisted value keeps its own for the whole loop.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::has_jump;
use wavetile_ir::visit::{self};
use wavetile_ir::{Binary, Block, BufferId, Expr, ExprId, Intrinsic, Op, Parameter, Space, Stmt, Var};

use crate::Context;

struct Pass {
    read_only: FxHashSet<BufferId>,
    /// How many more registers hoisted values may fill, in this nest of loops.
    spare: u32,
    /// The loads of this nest that have left a loop already, and so are counted.
    counted: FxHashSet<Var>,
}

/// Hoists loads out of each nest of loops, until their values fill this many registers.
pub fn hoist_loads(cx: &mut Context, registers: u32) {
    let tensor =
        |parameter: &Parameter| if let Parameter::Tensor(buffer) = *parameter { Some(buffer) } else { None };
    let read_only = cx.kernel.parameters.iter().filter_map(tensor).collect::<FxHashSet<_>>();
    let read_only = &read_only - &visit::changed(&cx.kernel.body);
    let mut pass = Pass { read_only, spare: registers, counted: FxHashSet::default() };
    let mut body = std::mem::take(&mut cx.kernel.body);
    pass.block(cx, &mut body, false);
    cx.kernel.body = body;
}

/// Calls `f` on each statement that runs whenever the block does.
fn unconditional<'a>(block: &'a [Stmt], f: &mut impl FnMut(&'a Op)) {
    for stmt in block {
        match &stmt.op {
            Op::NoBarrier { body } => unconditional(body, f),
            op => f(op),
        }
    }
}

/// Moves the loads of these variables out of a block, in order.
pub fn take_loads(block: &mut Block, vars: &FxHashSet<Var>, taken: &mut Block) {
    for mut stmt in std::mem::take(block) {
        if let Op::NoBarrier { body } = &mut stmt.op {
            take_loads(body, vars, taken);
        }
        let is_taken = matches!(stmt.op, Op::Load { result, .. } if vars.contains(&result));
        if is_taken { &mut *taken } else { &mut *block }.push(stmt);
    }
}

impl Pass {
    /// Inner loops go first, so a load leaves as many as it can, and the hottest get the registers.
    fn block(&mut self, cx: &mut Context, block: &mut Block, is_in_loop: bool) {
        for mut stmt in std::mem::take(block) {
            let (spare, is_loop) = (self.spare, matches!(stmt.op, Op::For { .. } | Op::Loop { .. }));
            stmt.op.blocks_mut().for_each(|inner| self.block(cx, inner, is_in_loop || is_loop));
            if let Op::For { var, count, body, .. } = &mut stmt.op {
                let vars = self.choose(cx, *var, body);
                let start = block.len();
                take_loads(body, &vars, block);
                mask_by_count(cx, &mut block[start..], *count);
            }
            if !is_in_loop {
                self.spare = spare;
            }
            block.push(stmt);
        }
    }

    /// The loads to hoist: invariant ones from tensors, and those from the thread's arrays that give their addresses.
    fn choose(&mut self, cx: &Context, index: Var, body: &[Stmt]) -> FxHashSet<Var> {
        // With a fence, a script may be waiting for what another kernel writes.
        let mut is_by_hand =
            |stmt: &Stmt| matches!(&stmt.op, Op::Call(call) if matches!(call.intrinsic, Intrinsic::Fence(_)));
        let mut chosen = FxHashSet::default();
        if has_jump(body) || visit::any(body, &mut is_by_hand) {
            return chosen;
        }
        let (written, mut inside) = (visit::changed(body), FxHashSet::from_iter([index]));
        visit::walk(body, &mut |stmt| inside.extend(stmt.op.defines()));
        // For each invariant load from an array, the loads that must go with it, itself among them.
        let mut lookups = FxHashMap::<Var, Vec<Var>>::default();
        unconditional(body, &mut |op| {
            let Op::Load { result, from } = op else { return };
            let is_array = cx.space(from.buffer) == Space::Local && !written.contains(&from.buffer);
            if !is_array && !self.read_only.contains(&from.buffer) {
                return;
            }
            let mut needed = vec![*result];
            let mut changes = |node: &Expr| match node {
                Expr::Var(var) if inside.contains(var) && !chosen.contains(var) => {
                    lookups.get(var).map(|more| needed.extend(more)).is_none()
                }
                _ => false,
            };
            if op.exprs().into_iter().any(|expr| cx.any(expr, &mut changes)) {
                return;
            }
            let words =
                if self.counted.contains(result) { 0 } else { cx.vars[*result].ty.bytes().div_ceil(4) };
            if is_array {
                lookups.insert(*result, needed);
            } else if words <= self.spare {
                self.spare -= words;
                self.counted.insert(*result);
                chosen.extend(needed);
            }
        });
        chosen
    }
}

/// A load may have lost its bounds check only because the loop has an iteration, so it is not made if there is none.
fn mask_by_count(cx: &mut Context, loads: &mut [Stmt], count: ExprId) {
    for from in loads.iter_mut().flat_map(|stmt| stmt.op.accesses_mut()) {
        if cx.facts(count).low < 1
            && (cx.space(from.buffer) == Space::Global || cx.as_int(from.indices[0]).is_none())
        {
            let dtype = cx.dtype(count);
            let zero = cx.int(dtype, 0);
            let runs = cx.binary(Binary::Lt, zero, count);
            from.mask = Some(cx.both(runs, from.mask));
        }
    }
}
