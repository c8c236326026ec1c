//! Barrier convergence: splits a branch on the thread around each barrier in it. The workgroup's barrier is the only
//! one that every target has, so threads that take another path must wait there too.
//!
//! ```text
//! if group == 0:               if group == 0: s[thread] = 1
//!     s[thread] = 1      ->    barrier
//!     barrier                  if group == 0: y[thread] = s[127 - thread]
//!     y[thread] = s[127 - thread]
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::{
    Access, Axis, Binary, Block, BufferId, DType, Expr, ExprId, Layout, Op, Space, Stmt, Unary, Var, visit,
};

use super::{barriers, owned};
use crate::Context;

/// Where a thread is in a loop: it has left it, is skipping the rest of the iteration, or is at work.
const LEFT: i32 = 0;
const SKIPPING: i32 = 1;
const RUNNING: i32 = 2;

struct Pass<'a> {
    uniformity: &'a Uniformity,
    /// The variables that are zero in the groups that did not compute them.
    partial: FxHashSet<Var>,
}

pub fn run(cx: &mut Context) {
    let mut pass = Pass { uniformity: &Uniformity::of(&cx.kernel), partial: FxHashSet::default() };
    let body = std::mem::take(&mut cx.kernel.body);
    cx.kernel.body = pass.block(cx, body, None);
}

/// Emits a branch or a loop that threads take in different ways, with the barriers that its own accesses need.
pub fn order(cx: &mut Context, uniformity: &Uniformity, mut block: Block) {
    let span = cx.span;
    if cx.kernel.threads > 1 && !is_for_one_thread(cx, &block) {
        let mut own = owned::buffers(cx, &block, &[Space::Global, Space::Shared]);
        own.extend(reserved(cx, &block));
        barriers::within(cx, &mut block, &own, true);
    }
    if !block.iter().any(has_barrier) {
        return cx.emit(Op::NoBarrier { body: block });
    }
    // No further barrier can stand in a piece that only some threads run.
    let split = Pass { uniformity, partial: FxHashSet::default() }.block(cx, block, None);
    cx.emit_all(as_phases(split));
    cx.span = span;
}

fn as_phases(block: Block) -> Block {
    let each = |mut stmt: Stmt| {
        if has_barrier(&stmt) {
            stmt.op.blocks_mut().for_each(|inner| *inner = as_phases(std::mem::take(inner)));
        } else if stmt.op.blocks().next().is_some() && !has_jump(std::slice::from_ref(&stmt)) {
            return Stmt { span: stmt.span, op: Op::NoBarrier { body: vec![stmt] } };
        }
        stmt
    };
    block.into_iter().map(each).collect()
}

/// Whether a block is a branch such as `if thread == 0`.
fn is_for_one_thread(cx: &mut Context, block: &[Stmt]) -> bool {
    let [Stmt { op: Op::If { condition, otherwise, .. }, .. }] = block else { return false };
    let (thread, threads) = (cx.thread(), cx.kernel.threads);
    let may_hold = |&index: &u32| {
        let mut replaced = FxHashMap::from_iter([(thread, cx.i32(index))]);
        let holds = cx.substitute(*condition, &mut replaced);
        cx.as_int(holds) != Some(0)
    };
    otherwise.is_empty() && (0..threads).filter(may_hold).nth(1).is_none()
}

/// The buffers that are only written, at places that atomics have handed out.
fn reserved(cx: &Context, block: &[Stmt]) -> Vec<BufferId> {
    let (mut tickets, mut found) = (FxHashSet::default(), FxHashMap::default());
    visit::walk(block, &mut |stmt| {
        let has_ticket =
            |&index: &ExprId| cx.any(index, |node| matches!(node, Expr::Var(var) if tickets.contains(var)));
        let is_reserved = match &stmt.op {
            Op::Store { to, .. } => to.indices.iter().any(has_ticket),
            op => matches!(op, Op::Atomic { .. }),
        };
        stmt.op
            .effects()
            .into_iter()
            .for_each(|(buffer, _)| *found.entry(buffer).or_insert(true) &= is_reserved);
        if let Op::Atomic { result, .. } = stmt.op {
            tickets.extend(result);
        }
    });
    found.into_iter().filter(|&(_, is_reserved)| is_reserved).map(|(buffer, _)| buffer).collect()
}

/// Emits a vote of the whole workgroup, and gives whether a condition holds in no thread.
fn nobody(cx: &mut Context, condition: ExprId) -> ExprId {
    let buffer = cx.temporary("a vote", Space::Shared, DType::I32, &[1]).buffer;
    cx.kernel.buffers[buffer].layout = Some(Layout::row_major(&[1], Axis::Address));
    let vote = cx.register(buffer, 0);
    for (value, mask) in [(cx.i32(0), None), (cx.i32(1), Some(condition))] {
        cx.emit(Op::Barrier { global: false });
        cx.emit(Op::Store { to: Access { mask, ..vote.clone() }, value });
    }
    cx.emit(Op::Barrier { global: false });
    let votes = cx.load(vote, 1);
    cx.binary_int(Binary::Eq, votes, 0)
}

fn has_barrier(stmt: &Stmt) -> bool {
    visit::any(std::slice::from_ref(stmt), &mut |inner| matches!(inner.op, Op::Barrier { .. }))
}

impl Pass<'_> {
    /// A block that all threads run, in which only those that are `active` do anything but wait.
    fn block(&mut self, cx: &mut Context, block: Block, active: Option<ExprId>) -> Block {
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
                        result.extend(self.block(cx, side, Some(active)));
                    }
                    continue;
                }
                Op::For { ref body, .. } | Op::Loop { ref body }
                    if parts || active.is_some() && has_jump(body) =>
                {
                    result.extend(self.repeated(cx, stmt, active));
                    continue;
                }
                _ => {}
            }
            for inner in stmt.op.blocks_mut() {
                *inner = self.block(cx, std::mem::take(inner), active);
            }
            result.push(stmt);
        }
        result.extend(self.guarded(cx, run, active, false));
        result
    }

    /// A loop that all threads stay in for as long as any has an iteration left.
    fn repeated(&mut self, cx: &mut Context, stmt: Stmt, active: Option<ExprId>) -> Block {
        cx.span = stmt.span;
        let (counted, body) = match stmt.op {
            Op::For { var, count, body, .. } => (Some((var, count)), body),
            Op::Loop { body } => (None, body),
            _ => unreachable!("it is a loop"),
        };
        let dtype = counted.map_or(DType::I32, |(_, count)| cx.dtype(count));
        let [state, iterations] = [DType::I32, dtype].map(|dtype| {
            let buffer = cx.temporary("loop", Space::Local, dtype, &[1]).buffer;
            cx.register(buffer, 0)
        });
        let [left, skipping, running] = [LEFT, SKIPPING, RUNNING].map(|state| cx.i32(state));
        let mut goes = left;
        let mut iteration = cx.block(|cx| {
            let old = cx.load(state.clone(), 1);
            goes = cx.binary(Binary::Ne, old, left);
            if let Some((result, count)) = counted {
                cx.emit(Op::Load { result, from: iterations.clone() });
                let index = cx.var(result);
                let (more, value) =
                    (cx.binary(Binary::Lt, index, count), cx.binary_int(Binary::Add, index, 1));
                goes = cx.both(goes, Some(more));
                cx.emit(Op::Store { to: iterations.clone(), value });
            }
            let value = cx.select(goes, running, left);
            cx.emit(Op::Store { to: state.clone(), value });
            let nobody = nobody(cx, goes);
            cx.when(nobody, |cx| cx.emit(Op::Break));
        });
        let body = self.without_jumps(cx, body, &state, [left, skipping]);
        iteration.extend(self.block(cx, body, Some(goes)));
        cx.span = stmt.span;
        cx.block(|cx| {
            let (value, zero) =
                (active.map_or(running, |active| cx.select(active, running, left)), cx.int(dtype, 0));
            cx.emit(Op::Store { to: state, value });
            cx.emit(Op::Store { to: iterations, value: zero });
            cx.emit(Op::Loop { body: iteration });
        })
    }

    /// A loop's body in which `break` and `continue` only set the thread's state, to these values.
    fn without_jumps(
        &mut self,
        cx: &mut Context,
        mut block: Block,
        state: &Access,
        values: [ExprId; 2],
    ) -> Block {
        let Some(place) = block.iter().position(|stmt| has_jump(std::slice::from_ref(stmt))) else {
            return block;
        };
        let rest = block.split_off(place + 1);
        match &mut block[place].op {
            op @ (Op::Break | Op::Continue) => {
                *op = Op::Store { to: state.clone(), value: values[usize::from(*op == Op::Continue)] };
            }
            op => op
                .blocks_mut()
                .for_each(|inner| *inner = self.without_jumps(cx, std::mem::take(inner), state, values)),
        }
        let then = self.without_jumps(cx, rest, state, values);
        let (result, now) = cx.define("", DType::I32);
        self.partial.insert(result);
        let condition = cx.binary_int(Binary::Eq, now, RUNNING);
        let ops =
            [Op::Load { result, from: state.clone() }, Op::If { condition, then, otherwise: Block::new() }];
        block.extend(ops.map(|op| Stmt { op, span: cx.span }));
        block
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
