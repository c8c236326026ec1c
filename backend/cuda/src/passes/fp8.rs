//! Conversions to and from OCP fp8 by the GPU's own instructions, which round and saturate finite numbers as the language does.

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, ExprId, Intrinsic, Type, Unary};
use wavetile_lower::Context;

use crate::target_tags::Generation;

fn format(dtype: DType) -> Option<&'static str> {
    match dtype {
        DType::F8E4M3 => Some("e4m3"),
        DType::F8E5M2 => Some("e5m2"),
        _ => None,
    }
}

/// Whether an expression is a cast that an instruction does with one rounding.
fn is_native(cx: &Context, id: ExprId) -> bool {
    let Expr::Cast(from) = cx[id] else { return false };
    let (from, to) = (cx.dtype(from), cx.dtype(id));
    format(from).is_some() || format(to).is_some() && matches!(from, DType::F16 | DType::BF16 | DType::F32)
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    // Whether each expression has such a cast in it. Operands come before their uses.
    let mut holds = FxHashMap::default();
    for id in cx.ids() {
        let mut any = is_native(cx, id);
        cx[id].for_each(|operand| any |= holds[&operand]);
        holds.insert(id, any);
    }
    if !Generation::of(cx.target()).converts_fp8 || !holds.values().any(|&any| any) {
        return Ok(());
    }
    cx.rewrite(|cx, mut op| {
        let mut done = FxHashMap::default();
        op.exprs_mut(|expr| *expr = convert(cx, *expr, &holds, &mut done));
        cx.emit(op);
        Ok(())
    })
}

fn convert(
    cx: &mut Context,
    id: ExprId,
    holds: &FxHashMap<ExprId, bool>,
    done: &mut FxHashMap<ExprId, ExprId>,
) -> ExprId {
    if let Some(&known) = done.get(&id).or((!holds[&id]).then_some(&id)) {
        return known;
    }
    let (node, ty) = (cx[id].clone().map(|operand| convert(cx, operand, holds, done)), cx.ty(id));
    let call = |cx: &mut Context, name: String, arguments: &[ExprId], result: Type| {
        cx.call(Intrinsic::Llvm(format!("llvm.nvvm.{name}.rn").into()), arguments, &[result])[0]
    };
    let result = match node {
        Expr::Cast(value) if is_native(cx, id) => match (format(cx.dtype(value)), format(ty.dtype)) {
            (Some(from), _) => {
                let byte = cx.reinterpret(value, DType::U8);
                let pair = cx.cast(byte, DType::U16);
                let halves =
                    call(cx, format!("{from}x2.to.f16x2"), &[pair], Type { dtype: DType::F16, length: 2 });
                let half = cx.extract(halves, 0);
                cx.cast(half, ty.dtype)
            }
            (None, to) => {
                let pair = [cx.float(DType::F32, 0.0), cx.cast(value, DType::F32)];
                let bytes =
                    call(cx, format!("ff.to.{}x2", to.expect("it is native")), &pair, DType::U16.into());
                let mut byte = cx.cast(bytes, DType::U8);
                if ty.dtype == DType::F8E5M2 {
                    // The instruction takes an infinity to the largest number, whose pattern is one less.
                    let (magnitude, infinity) =
                        (cx.unary(Unary::Abs, pair[1]), cx.float(DType::F32, f64::INFINITY));
                    let is_infinite = cx.binary(Binary::Eq, magnitude, infinity);
                    let step = cx.cast(is_infinite, DType::U8);
                    byte = cx.binary(Binary::Add, byte, step);
                }
                cx.reinterpret(byte, ty.dtype)
            }
        },
        node => cx.fold(node, ty),
    };
    done.insert(id, result);
    result
}
