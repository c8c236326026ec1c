//! Copies of an accumulator to a 16-bit shared tile by `stmatrix`, which writes 16×16 elements at once.
//!
//! ```text
//! for i, j in Parallel(64, 64):        for i, j in Parallel(64, 64): out[i, j] = f(acc[i, j])
//!     s[i, j] = f(acc[i, j])     ->    copy(out, s, variant="stmatrix")
//! ```
//!
//! As with [`ldmatrix`](super::mma), it is first written as a call that stands for the exchange between the lanes, and
//! each lane's store of a row, so that it is swizzled like any other. [`select`] joins the two.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use wavetile_ir::{Axis, Binary, DType, Diagnostic, Expr, Intrinsic, Op, Primitive, Space, Type, visit};
use wavetile_lower::Context;
use wavetile_lower::dispatch::{Site, Variant, keep};
use wavetile_lower::schedule::fills_whole;

use super::flat_address;
use super::store::{divert, matrices, own_pieces};
use crate::op;
use crate::target_tags::Generation;

/// Stands for the exchange: `(four words)`. It gives the lane's row.
const EXCHANGE: Intrinsic = Intrinsic::Llvm(Cow::Borrowed("exchange into rows"));
/// The elements of a row, which has 16 bytes.
const ROW: u32 = 8;

pub struct Stmatrix;

pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    if !Generation::of(cx.target).has_copy_engine || cx.lanes() != op::WARP {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        let mut copy = None;
        if let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op
            && let Some(last) = body.last_mut()
            && let Op::Store { to, value } = last.op.clone()
            && cx.space(to.buffer) == Space::Shared
            && cx.element_type(to.buffer).bits() == 16
            && own_pieces(layout, 16).is_some()
            && to.indices.len() == 2
            && fills_whole(cx, vars, &layout.shape, &to)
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

impl Variant for Stmatrix {
    fn name(&self) -> &'static str {
        "stmatrix"
    }

    fn priority(&self) -> i32 {
        0
    }

    /// Only [`plan`] chooses it, once layouts are known.
    fn accepts(&self, _: &mut Context, _: &Primitive, _: &Site) -> Option<Result<(), String>> {
        None
    }

    fn prepare(&self, _: &mut Context, _: Primitive) {
        unreachable!("it accepts nothing")
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Copy { from, to } = primitive else { unreachable!() };
        let (layout, values) = (cx.layout(from.buffer).clone(), cx.read_registers(from.buffer));
        let (thread, row) = (cx.thread(), Type { dtype: cx.element_type(to.buffer), length: ROW });
        let half = cx.digit(thread, 16, 2);
        let mut origin = [cx.digit(thread, 1, 16), cx.binary_int(Binary::Mul, half, ROW)];
        for (dim, index) in origin.iter_mut().enumerate() {
            for (digit, weight) in layout.weighted(dim).filter(|(digit, _)| digit.axis == Axis::Wave) {
                let value = cx.thread_digit(&layout, digit);
                *index = cx.add_scaled(*index, value, weight);
            }
        }
        let body = cx.block(|cx| {
            for corner in own_pieces(&layout, 16).expect("it was planned") {
                let own = matrices(0).map(|[down, across]| {
                    values[layout.place(&[corner[0] + down, corner[1] + across], Axis::Register) as usize]
                });
                let words = cx.pack(&own, DType::U32.into());
                let (value, always) = (cx.call(EXCHANGE, &words, &[row])[0], cx.bool(true));
                let at = [0, 1].map(|dim| cx.binary_int(Binary::Add, origin[dim], corner[dim]));
                let to = cx.flatten(to.buffer, &at, always);
                cx.emit(Op::Store { to, value });
            }
        });
        cx.emit(Op::Phase { body });
    }
}

/// Makes an `stmatrix` of each exchange and its store.
pub fn select(cx: &mut Context) -> Result<(), Diagnostic> {
    if !visit::any(&cx.kernel.body, &mut |stmt| op::is_call(stmt, &EXCHANGE)) {
        return Ok(());
    }
    let mut words = FxHashMap::default();
    cx.replace(|cx, op| match op {
        Op::Call(call) if call.intrinsic == EXCHANGE => {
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
