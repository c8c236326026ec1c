//! A GEMM in thread IR is a run of *reads* and *products*. This has each read start a little before it is needed.
//!
//! ```text
//! read a0; mfma(a0); read a1; mfma(a1); read a2; mfma(a2)    ->    read a0, a1; mfma(a0); read a2; mfma(a1); mfma(a2)
//! ```
//!
//! Left to itself LLVM either waits for every read as it comes, or starts so many that it spills.

use std::collections::VecDeque;

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Block, Diagnostic, Expr, ExprId, Op, Space, Stmt};
use wavetile_lower::Context;

use crate::op;
use crate::target_tags::{Features, register_limit};

/// The registers that reads may fill ahead of their use: where there are few to spare, and where there are enough.
const WINDOWS: [u32; 2] = [8, 16];
/// Registers for the operands in use, addresses and the like.
const SPARE_REGISTERS: u32 = 64;

/// The matrix instruction of a phase that holds one, between the loads and stores of its sums.
pub fn product(stmt: &Stmt) -> Option<&wavetile_ir::Call> {
    let Op::NoBarrier { body } = &stmt.op else { return None };
    body.iter().find_map(|stmt| match &stmt.op {
        Op::Call(call) if op::matrix::has(&call.intrinsic) => Some(call),
        _ => None,
    })
}

/// What a product takes from outside its phase.
pub fn operands(cx: &Context, stmt: &Stmt) -> Vec<ExprId> {
    let mut own = Vec::new();
    visit::walk(std::slice::from_ref(stmt), &mut |stmt| own.extend(stmt.op.defines()));
    let is_own = |node: &Expr| matches!(node, Expr::Var(var) if own.contains(&var));
    let arguments = product(stmt).into_iter().flat_map(|call| call.arguments.iter().copied());
    arguments.filter(|&argument| cx.as_int(argument).is_none() && !cx.any(argument, is_own)).collect()
}

/// Whether a statement could be one that gets a GEMM's operand.
pub fn is_read(cx: &Context, stmt: &Stmt) -> bool {
    match &stmt.op {
        Op::Load { from, .. } => cx.space(from.buffer) != Space::Global,
        Op::Call(call) => op::TRANSPOSING_READS.iter().any(|(_, known, _)| *known == call.intrinsic),
        op => matches!(op, Op::Shuffle { .. }),
    }
}

/// Keeps LLVM to the order that was chosen.
pub fn pin(cx: &mut Context) {
    let none = cx.i32(0);
    cx.call(op::SCHEDULING_BARRIER, &[none], &[]);
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let window =
        WINDOWS[usize::from(cx.peak_registers() + SPARE_REGISTERS + WINDOWS[1] <= register_limit(cx))];
    let body = std::mem::take(&mut cx.kernel.body);
    cx.kernel.body = block(cx, body, window);
    Ok(())
}

fn block(cx: &mut Context, statements: Block, window: u32) -> Block {
    cx.block(|cx| {
        let (mut run, mut sums) = (Vec::new(), Vec::new());
        for mut stmt in statements {
            let reads_sums = stmt.op.accesses().any(|access| sums.contains(&access.buffer));
            if product(&stmt).is_some() {
                let written = visit::effects(std::slice::from_ref(&stmt)).into_iter();
                sums.extend(written.filter(|&(_, effect)| effect == Effect::Write).map(|(buffer, _)| buffer));
                sums.dedup();
                run.push(stmt);
            } else if is_read(cx, &stmt) && !reads_sums {
                run.push(stmt);
            } else {
                finish(cx, std::mem::take(&mut run), window);
                sums.clear();
                for inner in stmt.op.blocks_mut() {
                    *inner = block(cx, std::mem::take(inner), window);
                }
                cx.emit_all(vec![stmt]);
            }
        }
        finish(cx, run, window);
    })
}

fn finish(cx: &mut Context, run: Block, window: u32) {
    let mut sums = Vec::new();
    for stmt in run.iter().filter(|stmt| product(stmt).is_some() && !Features::of(cx.target()).has_mfma) {
        let last = stmt.op.blocks().flatten().last().and_then(|store| store.op.accesses().next());
        sums.extend(last.filter(|&sum| !sums.contains(sum)).cloned());
    }
    reorder(cx, run, window);
    // LLVM would sink a WMMA into a branch that alone uses its result, and so run it with some lanes off.
    for sum in sums {
        let value = cx.load(sum, 1);
        cx.call(op::USE, &[value], &[]);
    }
}

fn reorder(cx: &mut Context, run: Block, window: u32) {
    let is_shared =
        |cx: &Context, stmt: &Stmt| stmt.op.accesses().any(|from| cx.space(from.buffer) == Space::Shared);
    if !run.iter().any(|stmt| product(stmt).is_some()) || !run.iter().any(|stmt| is_shared(cx, stmt)) {
        return cx.emit_all(run);
    }
    // Each read, with the number of the product that it comes before, and the registers that it fills.
    let (mut reads, mut products) = (VecDeque::new(), Vec::new());
    for stmt in run {
        let words = match stmt.op {
            _ if product(&stmt).is_some() => {
                products.push(stmt);
                continue;
            }
            Op::Load { result, .. } if is_shared(cx, &stmt) => cx.vars[result].ty.bytes().div_ceil(4),
            ref op => matches!(op, Op::Shuffle { .. }).into(),
        };
        reads.push_back((products.len(), words, stmt));
    }
    let mut ahead = Vec::<(usize, u32)>::new();
    for (number, product) in products.into_iter().enumerate() {
        ahead.retain(|&(needed, _)| needed > number);
        let mut due = Vec::new();
        while let Some((needed, words, stmt)) = reads.pop_front_if(|&mut (needed, words, _)| {
            needed <= number || ahead.iter().map(|&(_, words)| words).sum::<u32>() + words <= window
        }) {
            ahead.extend((needed > number).then_some((needed, words)));
            due.push(stmt);
        }
        if !due.is_empty() {
            pin(cx);
            cx.emit_all(due);
            pin(cx);
        }
        cx.emit_all(vec![product]);
    }
    cx.emit_all(reads.into_iter().map(|(.., stmt)| stmt).collect());
}
