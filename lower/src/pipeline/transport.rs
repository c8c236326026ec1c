//! The transports other than TMA: what a parallel loop that loads from a tensor becomes, so that it can run ahead.
//!
//! ```text
//! for i, j in Parallel(128, 64):    asynchronous:  async_copy: xs[thread * 8 : +8] = x[rows[thread // 8], ... : +8]
//!     xs[i, j] = x[rows[i], k + j]                 ...
//!                                   registers:     for i, j in Parallel(128, 64): next[i, j] = x[rows[i], k + j]
//!                                                  for i, j in Parallel(128, 64): xs[i, j] = next[i, j]
//! ```
//!
//! An asynchronous copy is written out for each thread here, since only that shows whether it is made of whole pieces.

use num_integer::gcd;
use wavetile_ir::{
    Access, Axis, Block, BufferId, DType, Expr, ExprId, Layout, Op, Purpose, Space, Stmt, Var, visit,
};

use super::{PRODUCER_THREADS, Slice};
use crate::simplify::Sum;
use crate::thread::expand::distribute;
use crate::tile::boxes::mentions;
use crate::{AsyncCopies, Context};

/// The bytes that a thread copies at once.
const PIECE: u32 = 16;
/// A producer's lanes go no further than a cache line along a row, so that each works out few rows' addresses.
const PRODUCER_LANES_IN_A_ROW: u32 = 128 / PIECE;

/// Whose threads make an asynchronous copy. In a producer's, the thread index counts the producer's threads.
#[derive(Clone, Copy, PartialEq)]
pub enum Copier {
    Producer,
    OwnThreads,
}

/// The asynchronous copies that do the work of a parallel loop, into the first stage of its tile, or why none can.
pub fn async_copies(
    cx: &mut Context,
    stmt: &Stmt,
    slice: &Slice,
    copier: Copier,
) -> Result<Block, &'static str> {
    let kind = cx.config.backend.async_copies(cx.target()).expect("the caller has asked");
    let Op::Parallel { vars, layout: Some(layout), body, .. } = &stmt.op else {
        return Err("another part of its tile is not a copy");
    };
    let [loads @ .., Stmt { op: Op::Store { to, value }, .. }] = &body[..] else {
        unreachable!("it overwrites a tile")
    };
    if !loads.last().is_some_and(|last| cx[*value] == Expr::Var(last.op.defines()[0])) {
        return Err("it converts or computes what it stores");
    }
    if !loads.iter().flat_map(|load| load.op.accesses()).all(|from| cx.space(from.buffer) == Space::Global) {
        return Err("it reads something other than tensors");
    }
    if !loads.iter().all(|load| slice.holds(cx, load)) {
        return Err(NOT_EARLY);
    }
    let bits = cx.element_type(to.buffer).bits();
    // Beside scopes, 4-bit elements have a byte each in shared memory.
    if cx.kernel.buffers[to.buffer].settled.is_some() || bits < 8 && cx.is_partial() {
        return Err("the layout of its tile is fixed");
    }
    let (threads, in_a_row) = match copier {
        Copier::Producer => (PRODUCER_THREADS, PRODUCER_LANES_IN_A_ROW),
        Copier::OwnThreads => (cx.kernel.threads, cx.kernel.threads),
    };
    let pieces = in_pieces(&layout.shape, PIECE * 8 / bits, [cx.lanes(), threads / cx.lanes()], in_a_row)
        .ok_or("its tile cannot be shared out evenly in pieces of 16 bytes")?;
    let flat = cx.block(|cx| distribute(cx, vars, &pieces, body));
    let is_piece = |stmt: &Stmt| match stmt.op {
        Op::Store { ref to, value } => {
            to.mask.is_none() && matches!(cx[value], Expr::Var(_)) && cx.ty(value).bytes() == PIECE
        }
        ref op => matches!(op, Op::Load { .. }),
    };
    if !flat.iter().all(is_piece) {
        return Err("its rows are not known to be aligned pieces of 16 bytes on both sides");
    }
    let copy = |body| Stmt { op: Op::AsyncCopy { body }, span: stmt.span };
    if kind == AsyncCopies::Scattered {
        return Ok(vec![copy(flat)]);
    }
    let names_thread = |expr| cx.any(expr, |node| *node == Expr::Thread);
    if loads.len() > 1 || loads[0].op.exprs().into_iter().any(names_thread) {
        return Err("it is a gather");
    }
    // Rows of other lengths need padding, for which the lanes leave no gap.
    let shape = cx.kernel.shape(to.buffer);
    if cx.is_pinned(to.buffer) || !shape[shape.len() - 1].is_power_of_two() {
        return Err("the rows of its tile are not a power of two long, or its layout is fixed");
    }
    let (loads, stores): (Block, Block) =
        flat.into_iter().partition(|stmt| matches!(stmt.op, Op::Load { .. }));
    let pair = |store: Stmt| {
        let Op::Store { to, value } = &store.op else { unreachable!("the rest are stores") };
        let load =
            loads.iter().find(|load| cx[*value] == Expr::Var(load.op.defines()[0])).expect("it was loaded");
        if load.op.accesses().any(|from| cx.dtype(from.indices[1]) != DType::I32) {
            return Err("its offsets may not fit 32 bits");
        }
        if !is_side_by_side(cx, to, PIECE * 8 / bits) {
            return Err("neighbouring lanes do not fill neighbouring pieces of its tile");
        }
        Ok(copy(vec![load.clone(), store]))
    };
    stores.into_iter().map(pair).collect()
}

/// Why a load cannot be made early.
pub const NOT_EARLY: &str =
    "its source is written in the loop, or its position depends on what the loop computes";

/// Whether the threads' pieces fill an aligned block of a tile, in the order of the threads.
fn is_side_by_side(cx: &mut Context, to: &Access, piece: u32) -> bool {
    let own = Sum::term(cx.thread());
    let rest = cx.simplifier().sum(to.indices[0]).plus(-i128::from(piece), &own);
    rest.terms.is_empty() && rest.constant % i128::from(piece * cx.kernel.threads) == 0
}

/// Shares a tile out among lanes and waves, `piece` elements at a time, with at most `in_a_row` neighbours along a row.
fn in_pieces(shape: &[u32], piece: u32, [lanes, waves]: [u32; 2], mut in_a_row: u32) -> Option<Layout> {
    let last = shape.len() - 1;
    let mut layout = Layout::new(shape).with(last, Axis::Register, piece);
    for (axis, mut count) in [(Axis::Lane, lanes), (Axis::Wave, waves)] {
        for (turn, dim) in (0..=last).rev().chain([last]).enumerate() {
            let room = gcd(shape[dim] / layout.padded(dim), count);
            let extent = if turn == 0 { gcd(room, in_a_row) } else { room };
            in_a_row /= if turn == 0 { extent } else { 1 };
            layout = layout.with(dim, axis, extent);
            count /= extent;
        }
        if count > 1 {
            return None;
        }
    }
    let layout = (0..=last).rev().fold(layout, |layout, dim| {
        let rest = shape[dim] / layout.padded(dim);
        layout.with(dim, Axis::Register, rest.max(1))
    });
    (0..=last).all(|dim| layout.padded(dim) == shape[dim]).then_some(layout)
}

/// Gives a shared tile a first dimension of stages.
pub fn add_stages(cx: &mut Context, tile: BufferId, stages: u32, purpose: Purpose) {
    let dims: Vec<_> = std::iter::once(None).chain((0..cx.layout(tile).shape.len()).map(Some)).collect();
    let mut layout = cx.layout(tile).select(&dims).with(0, Axis::Address, stages);
    layout.shape[0] = stages;
    let count = cx.i32(stages);
    let data = &mut cx.kernel.buffers[tile];
    data.shape.insert(0, count);
    data.layout = Some(layout);
    data.purpose = purpose;
}

/// Has a block use one stage of tiles that have just been given stages.
pub fn use_stage(cx: &mut Context, block: &mut [Stmt], tiles: &[BufferId], stage: ExprId) {
    for stmt in block {
        if let Op::AsyncCopy { body } = &mut stmt.op {
            for to in body
                .iter_mut()
                .flat_map(|inner| inner.op.accesses_mut())
                .filter(|to| tiles.contains(&to.buffer))
            {
                let size = cx.layout(to.buffer).span(Axis::Address) / cx.kernel.shape(to.buffer)[0];
                to.indices[0] = cx.add_scaled(to.indices[0], stage, size);
            }
            continue;
        }
        for access in stmt.op.accesses_mut().filter(|access| tiles.contains(&access.buffer)) {
            access.indices.insert(0, stage);
        }
        for region in stmt.op.regions_mut().filter(|region| tiles.contains(&region.buffer)) {
            region.start.insert(0, stage);
            region.extents.insert(0, 1);
        }
        stmt.op.blocks_mut().for_each(|inner| use_stage(cx, inner, tiles, stage));
    }
}

/// Whether a statement is a parallel loop whose loads from tensors could wait in registers: a copy, or one that only
/// fills shared memory.
pub fn loads_tile(cx: &Context, stmt: &Stmt) -> bool {
    let Op::Parallel { body, .. } = &stmt.op else { return false };
    let is_plain = |stmt: &Stmt| match &stmt.op {
        Op::Store { to, .. } => body.len() == 2 || cx.space(to.buffer) == Space::Shared,
        op => matches!(op, Op::Load { .. }),
    };
    let reads_tensor =
        |stmt: &Stmt| matches!(&stmt.op, Op::Load { from, .. } if cx.space(from.buffer) == Space::Global);
    body.iter().all(is_plain) && visit::any(body, &mut { reads_tensor })
}

/// Has a loop that [loads a tile](loads_tile) take its values out of registers, and returns the loop that fills those.
/// `budget` counts the 32-bit registers that are left for this.
pub fn through_registers(
    cx: &mut Context,
    stmt: &mut Stmt,
    slice: &Slice,
    budget: &mut u32,
) -> Result<Stmt, &'static str> {
    let Op::Parallel { vars, extents, layout: Some(layout), body } = &mut stmt.op else {
        unreachable!("it loads a tile")
    };
    let is_early = |stmt: &Stmt| matches!(stmt.op, Op::Load { .. }) && slice.holds(cx, stmt);
    let (mut early, rest): (Block, Block) = body.iter().cloned().partition(is_early);
    let wanted = early.iter().map(|load| load.op.defines()[0]).filter(|&result| {
        rest.iter().flat_map(|stmt| stmt.op.exprs()).any(|expr| mentions(cx, expr, &[result]))
    });
    let wanted: Vec<Var> = wanted.collect();
    let indices: Vec<_> = vars.iter().map(|&var| cx.var(var)).collect();
    let is_copy = body.len() == 2;
    let mut outcome = Err(NOT_EARLY);
    for Stmt { op, span } in body {
        let Op::Load { result, from } = op else { continue };
        if !wanted.contains(result) || cx.space(from.buffer) != Space::Global {
            continue;
        }
        let dtype = cx.element_type(from.buffer);
        let words = (layout.span(Axis::Register) * dtype.bits()).div_ceil(32);
        if !is_copy && !moves(cx, from, vars, layout) {
            outcome = outcome.or(Err("it reads one element for a whole row, or reads across the rows"));
        } else if words > *budget {
            outcome = outcome.or(Err("the loop's other copies have taken the registers"));
        } else {
            *budget -= words;
            let buffer = cx.kernel.allocate("next", *span, Space::Fragment, dtype, &layout.shape);
            cx.kernel.buffers[buffer].layout = Some(layout.clone());
            *from = Access { buffer, indices: indices.clone(), mask: None };
            early.push(Stmt { op: Op::Store { to: from.clone(), value: cx.var(*result) }, span: *span });
            outcome = Ok(());
        }
    }
    let op = Op::Parallel {
        vars: vars.clone(),
        extents: extents.clone(),
        layout: Some(layout.clone()),
        body: early,
    };
    outcome.map(|()| Stmt { op, span: stmt.span })
}

/// Whether a load is of another element in each iteration along the loop's last dimension, so that a register for each is
/// not a waste.
fn moves(cx: &mut Context, from: &Access, vars: &[Var], layout: &Layout) -> bool {
    let last = vars.iter().zip(&layout.shape).rfind(|&(_, &extent)| extent > 1).map(|(&var, _)| cx.var(var));
    from.indices
        .iter()
        .any(|&index| last.is_none_or(|last| cx.simplifier().sum(index).coefficient(last) != 0))
}
