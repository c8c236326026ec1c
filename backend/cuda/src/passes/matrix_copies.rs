//! Finds the copies that `stmatrix` can do, and later selects it and `ldmatrix`.
//!
//! ```text
//! for i, j in Parallel(64, 64):        for i, j in Parallel(64, 64): out[i, j] = f(acc[i, j])
//!     s[i, j] = f(acc[i, j])     ->    copy(out, s, variant="stmatrix")
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{DType, Diagnostic, Expr, Op, Primitive, Space, visit};
use wavetile_lower::Context;
use wavetile_lower::tile::boxes::Sweep;
use wavetile_lower::tile::dispatch::keep;

use crate::op;
use crate::operator::stmatrix::{self, ROW, Stmatrix};
use crate::operator::store::{divert, own_pieces};
use crate::operator::{flat_address, mma};
use crate::target_tags::Generation;

pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    if !Generation::of(cx.target()).has_tma || cx.lanes() != op::WARP || cx.config.plan.spills {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        let mut copy = None;
        if fills_tile(cx, &op)
            && let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op
            && let Some(last) = body.last_mut()
            && let Op::Store { to, value } = last.op.clone()
            && own_pieces(layout, 16).is_some()
            && to.indices.len() == 2
            && has_whole_rows(cx.layout(to.buffer))
        {
            let from = divert(cx, vars, layout, last, value);
            copy = Some(Primitive::Copy { from, to: cx.whole(to.buffer) });
        }
        cx.emit(op);
        copy.into_iter().for_each(|copy| keep(cx, &Stmatrix, copy));
        Ok(())
    })
}

/// Whether a parallel loop ends by storing to all of a 16-bit shared tile, each iteration to its own element.
fn fills_tile(cx: &mut Context, op: &Op) -> bool {
    let Some(Op::Store { to, .. }) = op.blocks().flatten().last().map(|last| &last.op) else { return false };
    cx.space(to.buffer) == Space::Shared
        && cx.element_type(to.buffer).bits() == 16
        && to.mask.is_none()
        && Sweep::of(cx, op, to)
            .is_some_and(|sweep| sweep.is_in_order && cx.is_whole(&sweep.region, Space::Shared))
}

/// Whether each [`ROW`] elements along the last dimension lie together, at a multiple of their size.
fn has_whole_rows(layout: &wavetile_ir::Layout) -> bool {
    let [rows, columns] = &layout.dims[..] else { return false };
    let Some((first, others)) = columns.split_first() else { return false };
    first.stride == 1
        && [first.extent, layout.offset]
            .into_iter()
            .chain(rows.iter().chain(others).map(|digit| digit.stride))
            .all(|n| n.is_multiple_of(ROW))
        && layout.swizzle.iter().all(|&(from, to)| from.min(to) >= ROW.ilog2())
}

/// Makes an `stmatrix` of each exchange and its store.
pub fn select_stores(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| op::is_call(stmt, &stmatrix::EXCHANGE)) {
        return Ok(());
    }
    let mut words = FxHashMap::default();
    cx.replace(|cx, op| match op {
        Op::Call(call) if call.intrinsic == stmatrix::EXCHANGE => {
            words.insert(Expr::Var(call.results[0]), call.arguments.clone());
            Some(vec![cx.var(call.results[0])])
        }
        Op::Store { to, value } => {
            let words = words.get(&cx[*value])?;
            let arguments = [&[flat_address(cx, to)], &words[..]].concat();
            Some(cx.call_on(op::store_matrices(4, false), &arguments, &[], &[], &[to.buffer]))
        }
        _ => None,
    })
}

/// Makes an `ldmatrix` of each exchange. Its load is left unused.
pub fn select_loads(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| op::is_call(stmt, &mma::EXCHANGE)) {
        return Ok(());
    }
    let mut loads = FxHashMap::default();
    cx.replace(|cx, op| match op {
        Op::Load { result, from } => {
            loads.insert(*result, from.clone());
            None
        }
        Op::Call(call) if call.intrinsic == mma::EXCHANGE => {
            let Expr::Var(row) = cx[call.arguments[0]] else { unreachable!("it is given what was loaded") };
            let (from, turned) = (&loads[&row], cx.as_int(call.arguments[1]) == Some(1));
            let (address, words) = (flat_address(cx, from), vec![DType::U32.into(); call.results.len()]);
            Some(cx.call_on(op::load_matrices(words.len() as u32, turned), &[address], &words, &[], &[]))
        }
        _ => None,
    })
}
