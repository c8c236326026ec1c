//! The exact remainder of two floats, by binary long division. Every step is exact, so any quotient will do.
//!
//! ```text
//! rest, step = |a|, |b|
//! while rest >= |b|:
//!     if 2 * step <= rest: step *= 2
//!     else: rest, step = rest - step if rest >= step else rest, step / 2
//! ```

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, ExprId, Op, Space, Unary};

use crate::Context;

fn is_remainder(cx: &Context, node: &Expr) -> bool {
    matches!(*node, Expr::Binary(Binary::Mod, a, _) if cx.dtype(a).is_float())
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !cx.ids().any(|id| is_remainder(cx, &cx[id])) {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        let mut done = FxHashMap::default();
        op.exprs_mut(|expr| *expr = lower(cx, *expr, &mut done));
        cx.emit(op);
        Ok(())
    })
}

fn lower(cx: &mut Context, id: ExprId, done: &mut FxHashMap<ExprId, ExprId>) -> ExprId {
    if let Some(&known) = done.get(&id) {
        return known;
    }
    let (node, ty) = (cx[id].clone().map(|operand| lower(cx, operand, done)), cx.ty(id));
    let result = match node {
        Expr::Binary(_, a, b) if is_remainder(cx, &node) => {
            let [a, b] = [a, b].map(|operand| {
                cx.cast(operand, if ty.dtype == DType::F64 { DType::F64 } else { DType::F32 })
            });
            let rest = remainder(cx, a, b);
            cx.cast(rest, ty.dtype)
        }
        node => cx.fold(node, ty),
    };
    done.insert(id, result);
    result
}

fn remainder(cx: &mut Context, a: ExprId, b: ExprId) -> ExprId {
    let dtype = cx.dtype(a);
    let [zero, half, one, infinity, nan] =
        [0.0, 0.5, 1.0, f64::INFINITY, f64::NAN].map(|value| cx.float(dtype, value));
    if b == one {
        let whole = cx.unary(Unary::Floor, a);
        return cx.binary(Binary::Sub, a, whole);
    }
    let [dividend, divisor] = [a, b].map(|operand| cx.unary(Unary::Abs, operand));
    let (is_finite, is_positive) =
        (cx.binary(Binary::Lt, dividend, infinity), cx.binary(Binary::Lt, zero, divisor));
    let is_defined = cx.both(is_finite, Some(is_positive));
    let [rest_at, step_at] = [cx.select(is_defined, dividend, nan), divisor].map(|value| {
        let buffer = cx.temporary("remainder", Space::Local, dtype, &[1]).buffer;
        let to = cx.register(buffer, 0);
        cx.emit(Op::Store { to: to.clone(), value });
        to
    });
    let body = cx.block(|cx| {
        let (rest, step) = (cx.load(rest_at.clone(), 1), cx.load(step_at.clone(), 1));
        let goes_on = cx.binary(Binary::Le, divisor, rest);
        let is_done = cx.unary(Unary::Not, goes_on);
        cx.when(is_done, |cx| cx.emit(Op::Break));
        let (doubled, halved) = (cx.binary(Binary::Add, step, step), cx.binary(Binary::Mul, step, half));
        let (grows, fits) = (cx.binary(Binary::Le, doubled, rest), cx.binary(Binary::Le, step, rest));
        let less = cx.binary(Binary::Sub, rest, step);
        let less = cx.select(fits, less, rest);
        for (to, value) in
            [(&rest_at, cx.select(grows, rest, less)), (&step_at, cx.select(grows, doubled, halved))]
        {
            cx.emit(Op::Store { to: to.clone(), value });
        }
    });
    cx.emit(Op::Loop { body });
    // The result has the divisor's sign, and counts back from it where the dividend has the other.
    let rest = cx.load(rest_at, 1);
    let [a_is_negative, b_is_negative] = [a, b].map(|operand| cx.binary(Binary::Lt, operand, zero));
    let (signs_differ, is_inexact) =
        (cx.binary(Binary::Ne, a_is_negative, b_is_negative), cx.binary(Binary::Ne, rest, zero));
    let (counts_back, other) =
        (cx.both(signs_differ, Some(is_inexact)), cx.binary(Binary::Sub, divisor, rest));
    let magnitude = cx.select(counts_back, other, rest);
    let negated = cx.unary(Unary::Neg, magnitude);
    cx.select(b_is_negative, negated, magnitude)
}
