//! Checks what only a target or a whole kernel can show, unrolls loops that ask for it or are short, and gives every parallel loop
//! a constant size that can be written out.
//!
//! ```text
//! for i in Parallel(n):         for outer in serial(ceildiv(n, 512)):
//!     y[i] = x[i]         ->        for inner in Parallel(512):
//!                                       i = outer * 512 + inner
//!                                       if i < n: y[i] = x[i]
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::analysis::{Uniformity, has_jump};
use wavetile_ir::{Binary, Block, Diagnostic, Expr, ExprId, Op, Schedule, Space, Stmt, Var, visit};

use super::if_conversion::parts_neighbours;
use crate::Context;

/// A loop stays rolled rather than grow past this many statements.
const UNROLL_LIMIT: usize = 4096;
/// A serial loop is unrolled if that gives no more statements than this, or than that where it indexes a local array.
const SHORT_LOOP_LIMIT: i128 = 64;
const ARRAY_LOOP_LIMIT: i128 = 2048;
/// A parallel loop over memory alone is cut up if each thread would run more iterations than this.
const ITERATION_LIMIT: u64 = 128;
/// Each thread's iterations in one piece of a loop that was cut up.
const PIECE: u32 = 8;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let (threads, most) = (cx.kernel.threads, cx.target().architecture.max_threads);
    if threads > most {
        return Err(cx.error(format!("this kernel has {threads} threads, and {} allows {most}", cx.target())));
    }
    check_convergence(cx, &Uniformity::of(&cx.kernel), &cx.kernel.body, None)?;
    cx.rewrite(|cx, op| {
        match op {
            Op::For { var, count, schedule: Schedule::Unrolled, body } => unroll(cx, var, count, body),
            Op::For { var, count, schedule: Schedule::Serial, body }
                if is_worth_unrolling(cx, var, count, &body) =>
            {
                unroll(cx, var, count, body)
            }
            Op::Parallel { vars, extents, mut body, .. } => {
                mask_loads(cx, &vars, &mut body);
                parallel(cx, &vars, &extents, body)
            }
            op => cx.emit(op),
        }
        Ok(())
    })?;
    cx.learn();
    Ok(())
}

/// Work that the threads share cannot be done by some of them.
fn check_convergence(
    cx: &Context,
    uniformity: &Uniformity,
    block: &[Stmt],
    split: Option<&Stmt>,
) -> Result<(), Diagnostic> {
    for stmt in block {
        match (&stmt.op, split) {
            (Op::Parallel { .. } | Op::Tile { .. } | Op::Barrier { .. }, Some(split)) => {
                return Err(Diagnostic::new(stmt.span, "every thread must reach this statement")
                    .label(split.span, "but threads may take different paths here"));
            }
            (Op::Parallel { .. }, None) => {}
            (op, _) => {
                let split = split.or(uniformity.diverges(&cx.kernel, stmt).then_some(stmt));
                op.blocks().try_for_each(|inner| check_convergence(cx, uniformity, inner, split))?;
            }
        }
    }
    Ok(())
}

/// Whether a serial loop is short and plain, or would keep a thread's own array out of registers.
fn is_worth_unrolling(cx: &Context, var: Var, count: ExprId, body: &[Stmt]) -> bool {
    let (mut size, mut is_plain, mut indexes_array) = (0, true, false);
    visit::walk(body, &mut |stmt| {
        size += 1;
        is_plain &= matches!(
            stmt.op,
            Op::Load { .. }
                | Op::Store { .. }
                | Op::Atomic { .. }
                | Op::If { .. }
                | Op::Call(_)
                | Op::Shuffle { .. }
        );
        let own = stmt.op.accesses().filter(|access| cx.space(access.buffer) == Space::Local);
        indexes_array |= own
            .flat_map(|access| &access.indices)
            .any(|&index| cx.any(index, |node| *node == Expr::Var(var)));
    });
    let limit = if indexes_array { ARRAY_LOOP_LIMIT } else { SHORT_LOOP_LIMIT };
    is_plain
        && cx
            .as_int(count)
            .is_some_and(|iterations| iterations * size <= limit && (indexes_array || iterations <= 8))
}

/// Turns `y = x[i] if c else 0` into a load that `c` masks, unless `c` would part neighbouring elements of `x`.
fn mask_loads(cx: &mut Context, vars: &[Var], body: &mut [Stmt]) {
    let [.., Stmt { op: Op::Load { result, from }, .. }, Stmt { op: Op::Store { to, value }, .. }] = body
    else {
        return;
    };
    let Expr::Select(condition, loaded, other) = cx[*value] else { return };
    let names = |cx: &Context, expr, var: Var| cx.any(expr, |node| *node == Expr::Var(var));
    let is_alone =
        !to.indices.iter().chain(&to.mask).chain([&condition]).any(|&expr| names(cx, expr, *result));
    if cx[loaded] == Expr::Var(*result)
        && cx[other] == Expr::Const(0)
        && is_alone
        && cx.space(from.buffer) == Space::Global
        && !from.indices.is_empty()
        && !parts_neighbours(cx, vars, from, condition)
    {
        (from.mask, *value) = (Some(cx.both(condition, from.mask)), loaded);
    }
}

fn unroll(cx: &mut Context, var: Var, count: ExprId, body: Block) {
    let mut size = 1;
    visit::walk(&body, &mut |_| size += 1);
    match cx.as_int(count).filter(|&iterations| iterations * size <= UNROLL_LIMIT as i128 && !has_jump(&body))
    {
        None => cx.emit(Op::For { var, count, schedule: Schedule::Serial, body }),
        Some(iterations) => {
            for iteration in 0..iterations {
                let dtype = cx.dtype(count);
                let mut replaced = FxHashMap::from_iter([(cx.var(var), cx.int(dtype, iteration))]);
                let copy = visit::instantiate(&body, cx, &mut replaced);
                cx.emit_all(copy);
            }
        }
    }
}

/// Emits a parallel loop, cut into pieces if its size is dynamic or large.
pub fn parallel(cx: &mut Context, vars: &[Var], extents: &[ExprId], body: Block) {
    let constants: Vec<_> = extents.iter().map(|&extent| cx.as_int(extent)).collect();
    if constants.iter().any(|extent| extent.is_some_and(|extent| extent <= 0)) {
        return;
    }
    let uses_fragment = visit::effects(&body).iter().any(|&(buffer, _)| cx.space(buffer) == Space::Fragment);
    // A fragment is held in registers all at once, so a loop over one may be as large as it is.
    let limit = u64::from(cx.kernel.threads)
        * if uses_fragment { crate::tile::layout::REGISTER_LIMIT.into() } else { ITERATION_LIMIT };
    let total = constants.iter().try_fold(1u64, |total, extent| total.checked_mul((*extent)? as u64));
    if total.is_some_and(|total| total <= limit) {
        return cx.emit(Op::Parallel { vars: vars.to_vec(), extents: extents.to_vec(), layout: None, body });
    }
    let mut room = cx.kernel.threads * PIECE;
    let mut piece = vec![1; vars.len()];
    for (piece, extent) in piece.iter_mut().zip(&constants).rev() {
        *piece =
            extent.filter(|&extent| extent <= room.into()).map_or(1 << room.ilog2(), |extent| extent as u32);
        room /= *piece;
    }
    let nest = cx.block(|cx| pieces(cx, &Cut { vars, extents, piece: &piece, body: &body }, &[]));
    // The pieces are as independent as the iterations were, but a conversion between them needs its barriers.
    if uses_fragment { cx.emit_all(nest) } else { cx.emit(Op::NoBarrier { body: nest }) }
}

struct Cut<'a> {
    vars: &'a [Var],
    extents: &'a [ExprId],
    piece: &'a [u32],
    body: &'a [Stmt],
}

/// Emits the loops over pieces for the dimensions after those that have a start.
fn pieces(cx: &mut Context, cut: &Cut, starts: &[ExprId]) {
    if let Some((&extent, &piece)) = cut.extents.get(starts.len()).zip(cut.piece.get(starts.len())) {
        let last = cx.binary_int(Binary::Sub, extent, 1);
        let last = cx.binary_int(Binary::Div, last, piece);
        let count = cx.binary_int(Binary::Add, last, 1);
        let inner = |cx: &mut Context, outer| {
            let start = cx.binary_int(Binary::Mul, outer, piece);
            pieces(cx, cut, &[starts, &[start]].concat());
        };
        let zero = cx.i32(0);
        return if cx.as_int(count) == Some(1) { inner(cx, zero) } else { cx.serial(count, inner) };
    }
    cx.parallel(cut.piece, None, |cx, offsets| {
        let (mut replaced, mut inside) = (FxHashMap::default(), cx.bool(true));
        for (dim, &var) in cut.vars.iter().enumerate() {
            replaced.insert(cx.var(var), cx.add(starts[dim], offsets[dim]));
            if cx.facts(cut.extents[dim]).multiple % i128::from(cut.piece[dim]) != 0 {
                let left = cx.binary(Binary::Sub, cut.extents[dim], starts[dim]);
                let before_end = cx.binary(Binary::Lt, offsets[dim], left);
                inside = cx.both(inside, Some(before_end));
            }
        }
        let body = visit::instantiate(cut.body, cx, &mut replaced);
        cx.when(inside, |cx| cx.emit_all(body));
    });
}
