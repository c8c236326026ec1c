//! Joins neighbouring atomic additions of 16-bit floats into packed ones, and on a GPU that can swap rows of lanes, the
//! 8-byte stores of an accumulator into 16-byte ones.
//!
//! ```text
//!                    first store    second store          one store
//! lanes  0-15        columns 0-3    columns 16-19    ->   columns 0-7
//! lanes 16-31        columns 4-7    columns 20-23         columns 16-23
//! ```
//!
//! Most accumulators have runs of 8 columns by their layout. One whose B comes through transposing reads has not.

use rustc_hash::FxHashMap;
use wavetile_ir::{Access, Binary, Block, Combine, DType, Diagnostic, ExprId, Op, Space, Stmt, Type, visit};
use wavetile_lower::Context;

use crate::op;
use crate::target_tags::Features;

/// The lanes of a row.
const ROW: u32 = 16;
const WORDS: Type = Type { dtype: DType::U32, length: 2 };

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    let mut body = std::mem::take(&mut cx.kernel.body);
    let can_swap =
        Features::of(cx.target()).has_lane_swaps && cx.lanes() == cx.target().architecture.wave_size;
    block(cx, &mut body, can_swap);
    cx.kernel.body = body;
    Ok(())
}

/// `can_swap` holds only where whole waves run.
fn block(cx: &mut Context, statements: &mut Block, can_swap: bool) {
    for stmt in statements.iter_mut() {
        let is_uniform = stmt.op.exprs().into_iter().all(|expr| cx.facts(expr).uniform);
        let jumps =
            visit::any(std::slice::from_ref(stmt), &mut |stmt| matches!(stmt.op, Op::Break | Op::Continue));
        stmt.op.blocks_mut().for_each(|inner| block(cx, inner, can_swap && is_uniform && !jumps));
    }
    *statements = joined(cx, std::mem::take(statements), can_swap);
}

/// How far the second expression is past the first, if that is a constant.
fn distance(cx: &mut Context, from: ExprId, to: ExprId) -> Option<i128> {
    let distance = cx.binary(Binary::Sub, to, from);
    let distance = cx.simplify(distance);
    cx.as_int(distance)
}

/// Emits two atomics as one, if it can.
fn pack(cx: &mut Context, first: &Stmt, second: &Stmt) -> Option<()> {
    let sum = |stmt: &Stmt| match &stmt.op {
        Op::Atomic { combine: Combine::Sum, to, value, result: None } => Some((to.clone(), *value)),
        _ => None,
    };
    let ((to, low), (other, high)) = (sum(first)?, sum(second)?);
    let is_half = matches!(cx.dtype(low), DType::F16 | DType::BF16) && cx.space(to.buffer) == Space::Global;
    let is_alike =
        is_half && (to.buffer, to.indices[0], to.mask) == (other.buffer, other.indices[0], other.mask);
    if !is_alike
        || cx.dtype(to.indices[1]) != cx.dtype(other.indices[1])
        || distance(cx, to.indices[1], other.indices[1]) != Some(1)
        || to.indices.iter().any(|&part| cx.facts(part).multiple % 2 != 0)
    {
        return None;
    }
    let value = cx.vector(&[low, high]);
    cx.emit(Op::Atomic { combine: Combine::Sum, to, value, result: None });
    Some(())
}

fn joined(cx: &mut Context, block: Block, can_swap: bool) -> Block {
    cx.block(|cx| {
        let mut statements = block.into_iter().peekable();
        while let Some(stmt) = statements.next() {
            cx.span = stmt.span;
            match statements.peek().and_then(|next| {
                pack(cx, &stmt, next).or_else(|| can_swap.then(|| join(cx, &stmt, next)).flatten())
            }) {
                Some(()) => drop(statements.next()),
                None => cx.emit(stmt.op),
            }
        }
    })
}

/// An expression as the lane's partner in the even row has it, and as that in the odd row has.
fn in_both_rows(cx: &mut Context, expr: ExprId) -> [ExprId; 2] {
    let thread = cx.thread();
    let (pair, lane) = (cx.binary_int(Binary::Div, thread, 2 * ROW), cx.binary_int(Binary::Mod, thread, ROW));
    let even = cx.add_scaled(lane, pair, 2 * ROW);
    [0, ROW].map(|row| {
        let partner = cx.binary_int(Binary::Add, even, row);
        let value = cx.substitute(expr, &mut FxHashMap::from_iter([(thread, partner)]));
        cx.simplify(value)
    })
}

/// Emits two stores as one, if it can.
fn join(cx: &mut Context, first: &Stmt, second: &Stmt) -> Option<()> {
    let (Op::Store { to, value }, Op::Store { to: other, value: more }) = (&first.op, &second.op) else {
        return None;
    };
    let ty = cx.ty(*value);
    let is_near = |to: &Access| cx.space(to.buffer) == Space::Global && cx.dtype(to.indices[1]) == DType::I32;
    let is_alike =
        (to.buffer, to.indices[0], to.mask, ty) == (other.buffer, other.indices[0], other.mask, cx.ty(*more));
    if !is_alike || !is_near(to) || !is_near(other) || ty.bytes() != 8 {
        return None;
    }
    let [even, odd] = in_both_rows(cx, to.indices[1]);
    let (apart, gap) = (distance(cx, to.indices[1], other.indices[1])?, distance(cx, even, odd));
    let masks = to.mask.map(|mask| in_both_rows(cx, mask));
    // Loaded values could differ between the two rows in ways that the thread's index does not show.
    let is_loaded = |cx: &mut Context, expr| {
        let zero = cx.i32(0);
        let thread = cx.thread();
        let rest = cx.substitute(expr, &mut FxHashMap::from_iter([(thread, zero)]));
        !cx.facts(rest).uniform
    };
    if gap != Some(ty.length.into())
        || masks.is_some_and(|[even, odd]| even != odd)
        || to.indices.iter().chain(&to.mask).any(|&expr| is_loaded(cx, expr))
        || [to.indices[0], even].iter().any(|&part| cx.facts(part).multiple % i128::from(2 * ty.length) != 0)
        || apart % i128::from(2 * ty.length) != 0
    {
        return None;
    }
    let ([value, more], no) = ([*value, *more].map(|half| cx.reinterpret(half, WORDS)), cx.bool(false));
    let [low, high] = [0, 1].map(|word| {
        let arguments = [cx.extract(value, word), cx.extract(more, word), no, no];
        cx.call(op::SWAP_ROWS, &arguments, &[DType::U32.into(); 2])
    });
    let words = cx.vector(&[low[0], high[0], low[1], high[1]]);
    let (value, thread) = (cx.reinterpret(words, Type { length: 2 * ty.length, ..ty }), cx.thread());
    let row = cx.digit(thread, ROW, 2);
    let own = cx.add_scaled(even, row, apart);
    let to = Access { indices: vec![to.indices[0], cx.simplify(own)], ..to.clone() };
    cx.emit(Op::Store { to, value });
    Some(())
}
