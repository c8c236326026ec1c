//! Gathers: loops that fill a matrix instruction's operand from a tensor, in a way that no copy engine can. The
//! producer's threads fetch them, so the consumers' loop is that of a plain GEMM.
//!
//! ```text
//! for i, j in Parallel(128, 64):             fetch:
//!     xs[i, j] = x[rows[i], k + j]     ->        xs[thread * 8 : +8] = x[rows[thread // 8], k + thread % 8 * 8 : +8]
//!                                                ...
//! ```
//!
//! They are written out here, since only that shows whether they are made of 16-byte pieces. In them the thread index
//! counts the producer's threads.

use wavetile_ir::{Axis, Diagnostic, Expr, Layout, Op, Stmt};

use super::fetch::{PIECE, fills_whole};
use super::{PRODUCER_THREADS, Streams};
use crate::Context;
use crate::thread::expand::distribute;

/// Lanes go no further than a cache line along a row, so that a thread works out few rows' addresses.
const LANES_IN_A_ROW: u32 = 128 / PIECE;

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if cx.config.plan.ring_stages == 0 || cx.is_partial() || !cx.config.backend.can_gather(cx) {
        return Ok(());
    }
    let streams = Streams::of(&cx.kernel);
    cx.rewrite(|cx, op| {
        let fetch = fetched(cx, &op, &streams);
        cx.emit(fetch.unwrap_or(op));
        Ok(())
    })
}

fn fetched(cx: &mut Context, op: &Op, streams: &Streams) -> Option<Op> {
    let Op::Parallel { vars, layout: Some(layout), body, .. } = op else { return None };
    let [.., Stmt { op: Op::Load { result, .. }, .. }, Stmt { op: Op::Store { to, value }, .. }] = &body[..]
    else {
        return None;
    };
    if !streams.gathers.contains(&to.buffer)
        || !cx.is_pinned(to.buffer)
        || cx.kernel.buffers[to.buffer].settled.is_some()
        || cx[*value] != Expr::Var(*result)
        || !fills_whole(cx, vars, &layout.shape, to)
    {
        return None;
    }
    let layout = in_pieces(cx, &layout.shape, PIECE * 8 / cx.element_type(to.buffer).bits())?;
    let body = cx.block(|cx| distribute(cx, vars, &layout, body));
    let is_piece = |stmt: &Stmt| match stmt.op {
        Op::Store { ref to, value } => {
            to.mask.is_none() && matches!(cx[value], Expr::Var(_)) && cx.ty(value).bytes() == PIECE
        }
        _ => true,
    };
    body.iter().all(is_piece).then_some(Op::AsyncCopy { body })
}

/// Shares a tile out among the producer's threads, `piece` elements at a time.
fn in_pieces(cx: &Context, shape: &[u32], piece: u32) -> Option<Layout> {
    let (last, lanes) = (shape.len() - 1, cx.lanes());
    let mut layout = Layout::new(shape).with(last, Axis::Register, piece);
    for (axis, mut count) in [(Axis::Lane, lanes), (Axis::Wave, PRODUCER_THREADS / lanes)] {
        let along_row = (axis == Axis::Lane).then_some((last, LANES_IN_A_ROW));
        for (dim, most) in along_row.into_iter().chain((0..last).rev().chain([last]).map(|dim| (dim, lanes)))
        {
            let extent = 1 << ((shape[dim] / layout.padded(dim)) | count | most).trailing_zeros();
            (layout, count) = (layout.with(dim, axis, extent), count / extent);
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
