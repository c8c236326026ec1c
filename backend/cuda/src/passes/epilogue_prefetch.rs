//! Starts the loads of an epilogue before the pipelined loop that it follows, so that the tensor cores do not wait for them.
//!
//! ```text
//! for k in pipelined(n):                   r = residual[i, j]
//!     gemm(xs, ws, acc)             ->     for k in pipelined(n):
//! r = residual[i, j]                           gemm(xs, ws, acc)
//! y[i, j] = acc + r                        y[i, j] = acc + r
//! ```
//!
//! It pays where one workgroup has a multiprocessor to itself. Its consumers then have registers that nothing else can use.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::has_jump;
use wavetile_ir::{Block, BufferId, Diagnostic, Expr, Intrinsic, Op, Schedule, Space, Stmt, Var, visit};
use wavetile_lower::Context;
use wavetile_lower::thread::licm::take_loads;

use super::registers;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if cx.launch_threads() == cx.kernel.threads || cx.kernel.execution.workgroups_per_unit != Some(1) {
        return Ok(());
    }
    let spare = registers::spare(cx);
    cx.rewrite(|cx, mut op| {
        if let Op::WaveRole { threads, body } = &mut op
            && threads.start == 0
        {
            hoist(cx, body, spare);
        }
        cx.emit(op);
        Ok(())
    })
}

fn hoist(cx: &Context, block: &mut Block, registers: u32) {
    let is_pipelined = |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. });
    let Some(place) = block.iter().rposition(is_pipelined) else { return };
    let chosen = choose(cx, candidates(cx, block, place), registers);
    let mut loads = Vec::new();
    take_loads(block, &chosen, &mut loads);
    block.splice(place..place, loads);
}

/// For each tensor, the loads after the loop at `place` that would give the same values before it.
fn candidates(cx: &Context, block: &[Stmt], place: usize) -> FxHashMap<BufferId, Vec<Var>> {
    let mut late = FxHashSet::<Var>::default();
    visit::walk(&block[place..], &mut |stmt| late.extend(stmt.op.defines()));
    let is_late = |expr| cx.any(expr, |node| matches!(node, Expr::Var(var) if late.contains(var)));
    let statements = block.iter().enumerate().flat_map(|(at, stmt)| match &stmt.op {
        Op::NoBarrier { body } => body.iter().map(|inner| (at, inner)).collect(),
        _ => vec![(at, stmt)],
    });
    let mut found = FxHashMap::<_, Vec<_>>::default();
    for (at, stmt) in statements.take_while(|(_, stmt)| !orders_loads(cx, stmt)) {
        if let Op::Load { result, from } = &stmt.op
            && at > place
            && cx.space(from.buffer) == Space::Global
            && !stmt.op.exprs().into_iter().any(is_late)
        {
            found.entry(from.buffer).or_default().push(*result);
        }
    }
    found
}

/// Whether a statement may change what a later load gives, or whether it runs. Two tensors may be the same memory, and an
/// atomic, a fence or a `while` may be waiting for another workgroup.
fn orders_loads(cx: &Context, stmt: &Stmt) -> bool {
    let block = std::slice::from_ref(stmt);
    let mut waits = |stmt: &Stmt| match &stmt.op {
        Op::Call(call) => matches!(call.intrinsic, Intrinsic::Fence(_)),
        op => matches!(op, Op::Loop { .. }),
    };
    visit::changed(block).into_iter().any(|buffer| cx.space(buffer) == Space::Global)
        || visit::any(block, &mut waits)
        || has_jump(block)
}

/// The loads of the tensors that fit these registers. The one of which most is read goes first, since caches are least likely
/// to hold it. If that has to stay, the epilogue waits anyway, and needs the registers itself.
fn choose(cx: &Context, candidates: FxHashMap<BufferId, Vec<Var>>, mut registers: u32) -> FxHashSet<Var> {
    let words = |loads: &[Var]| loads.iter().map(|&load| cx.vars[load].ty.bytes().div_ceil(4)).sum::<u32>();
    let mut tensors = Vec::from_iter(candidates);
    tensors.sort_by_key(|(tensor, loads)| (Reverse(words(loads)), *tensor));
    let fits = |loads: &Vec<Var>| registers.checked_sub(words(loads)).map(|left| registers = left).is_some();
    tensors.into_iter().map(|(_, loads)| loads).take_while(fits).flatten().collect()
}
