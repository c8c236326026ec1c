//! The names in `T` that compute on numbers.

use ruff_python_ast::{CmpOp, Operator, UnaryOp};
use wavetile_ir::builder::{Formula, Function, Reducing, Result};
use wavetile_ir::{Binary, Combine, DType, Unary, number};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const EXTREME: &str = "a b= axis|dim= keepdims|keepdim=";

pub const TABLE: &[Builtin] = &[
    row("exp|__exp", "x", |e, a| unary(e, a, Unary::Exp)),
    row("exp2", "x", |e, a| unary(e, a, Unary::Exp2)),
    row("log|__log", "x", |e, a| unary(e, a, Unary::Log)),
    row("log2|__log2", "x", |e, a| unary(e, a, Unary::Log2)),
    row("sqrt", "x", |e, a| unary(e, a, Unary::Sqrt)),
    row("rsqrt", "x", |e, a| unary(e, a, Unary::Rsqrt)),
    row("reciprocal", "x", |e, a| unary(e, a, Unary::Reciprocal)),
    row("tanh", "x", |e, a| unary(e, a, Unary::Tanh)),
    row("sigmoid", "x", |e, a| unary(e, a, Unary::Sigmoid)),
    row("erf", "x", |e, a| unary(e, a, Unary::Erf)),
    row("sin|__sin", "x", |e, a| unary(e, a, Unary::Sin)),
    row("cos|__cos", "x", |e, a| unary(e, a, Unary::Cos)),
    row("abs|fabs", "x", |e, a| unary(e, a, Unary::Abs)),
    row("floor", "x", |e, a| unary(e, a, Unary::Floor)),
    row("ceil", "x", |e, a| unary(e, a, Unary::Ceil)),
    row("trunc", "x", |e, a| unary(e, a, Unary::Trunc)),
    row("round|nearbyint", "x", |e, a| unary(e, a, Unary::Round)),
    row("log10", "x", |e, a| function(e, a, Function::Log10)),
    row("log1p", "x", |e, a| function(e, a, Function::Log1p)),
    row("exp10", "x", |e, a| function(e, a, Function::Exp10)),
    row("tan", "x", |e, a| function(e, a, Function::Tan)),
    row("isnan", "x", |e, a| function(e, a, Function::IsNan)),
    row("isinf", "x", |e, a| function(e, a, Function::IsInf)),
    row("isfinite", "x", |e, a| function(e, a, Function::IsFinite)),
    row("pow|power", "x y", |e, a| e.formula(Formula::Power, a)),
    row("max|maximum", EXTREME, |e, a| extreme_or_reduced(e, a, Combine::Max)),
    row("min|minimum", EXTREME, |e, a| extreme_or_reduced(e, a, Combine::Min)),
    row("clamp", "x|dst lo|min_val hi|max_val", |e, a| {
        extreme(e, Binary::Max, a[0], a[1]).and_then(|x| extreme(e, Binary::Min, x, a[2]))
    }),
    row("ceildiv|cdiv", "a|lhs b|rhs", ceildiv),
    row("align_up", "a b", |e, a| ceildiv(e, a).and_then(|count| e.binary(Operator::Mult, count, a[1]))),
    row("floordiv", "a b", |e, a| e.binary(Operator::FloorDiv, a[0], a[1])),
    row("floormod", "a b", |e, a| e.binary(Operator::Mod, a[0], a[1])),
    row("truncdiv", "a b", truncdiv),
    row("truncmod", "a b", |e, a| {
        let whole = truncdiv(e, a).and_then(|quotient| e.binary(Operator::Mult, quotient, a[1]))?;
        e.binary(Operator::Sub, a[0], whole)
    }),
    row("next_power_of_2", "x", |e, a| {
        Ok(Value::Int((e.small::<i64>(a[0], "this size")?.max(1) as u128).next_power_of_two() as i128))
    }),
    row("shift_left", "a b", |e, a| e.binary(Operator::LShift, a[0], a[1])),
    row("shift_right", "a b", |e, a| e.binary(Operator::RShift, a[0], a[1])),
    row("bitwise_and", "a b", |e, a| e.binary(Operator::BitAnd, a[0], a[1])),
    row("bitwise_or", "a b", |e, a| e.binary(Operator::BitOr, a[0], a[1])),
    row("bitwise_xor", "a b", |e, a| e.binary(Operator::BitXor, a[0], a[1])),
    row("bitwise_not", "x", |e, a| e.unary(UnaryOp::Invert, a[0])),
    row("And|all", "*conditions", |e, a| super::python::logic(e, a[0], true)),
    row("Or|any", "*conditions", |e, a| super::python::logic(e, a[0], false)),
    row("Not", "x", |e, a| e.unary(UnaryOp::Not, a[0])),
    row("likely", "x", |_, a| Ok(a[0])),
    row("if_then_else", "cond t f", select),
    row("Select|where", "condition true_value false_value", select),
    row("cast", "value dtype", cast),
    row("Cast|IntImm|FloatImm", "dtype value", |e, a| cast(e, &[a[1], a[0]])),
    row("reinterpret", "value dtype", |e, a| {
        let (value, dtype) = if let Value::Str(_) = a[0] { (a[1], a[0]) } else { (a[0], a[1]) };
        // A null handle is only ever a placeholder.
        if let Value::Str("handle") = dtype {
            return Ok(Value::None);
        }
        e.formula(Formula::Reinterpret(e.dtype(dtype)?), &[value])
    }),
    row("infinity", "dtype", |e, a| match e.dtype(a[0])? {
        dtype if dtype.is_float() => cast(e, &[Value::Float(f64::INFINITY), a[0]]),
        dtype => Err(e.error(format!("{dtype} has no infinity")).help("use `T.max_value` or `T.min_value`")),
    }),
    row("max_value", "dtype", |e, a| cast(e, &[limits(e.dtype(a[0])?)[1], a[0]])),
    row("min_value", "dtype", |e, a| cast(e, &[limits(e.dtype(a[0])?)[0], a[0]])),
];

/// The least and greatest finite values of a type.
pub fn limits<'a>(dtype: DType) -> [Value<'a>; 2] {
    number::limits(dtype).map(Value::from)
}

/// A number in another type, or a whole tensor converted.
pub fn cast<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let dtype = e.dtype(a[1])?;
    match a[0] {
        Value::Array(tensor) if !e.builder.in_kernel() => e.host()?.convert(tensor, dtype).map(Value::from),
        value => e.formula(Formula::Cast(dtype), &[value]),
    }
}

fn unary<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], op: Unary) -> Result<Value<'a>> {
    e.formula(Formula::Unary(op), a)
}

fn function<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], function: Function) -> Result<Value<'a>> {
    e.formula(Formula::Function(function), a)
}

fn select<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    e.formula(Formula::Select, a)
}

/// The greater or the lesser of two, or the extreme of one tile.
fn extreme_or_reduced<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>], combine: Combine) -> Result<Value<'a>> {
    match a[1] {
        Value::None => super::expressions::reduced(e, &[a[0], a[2], a[3]], Reducing::Total(combine)),
        _ if !a[2].is_none() || !a[3].is_none() => {
            Err(e.error("this takes two operands, or one and a dimension"))
        }
        _ => extreme(e, if combine == Combine::Max { Binary::Max } else { Binary::Min }, a[0], a[1]),
    }
}

fn extreme<'a>(e: &mut Evaluator<'a>, op: Binary, a: Value<'a>, b: Value<'a>) -> Result<Value<'a>> {
    if a.as_int().is_none() || b.as_int().is_none() {
        return e.build(op, a, b);
    }
    let less = e.compare(CmpOp::Lt, a, b).and_then(|less| e.truth(less))?;
    Ok(if less == (op == Binary::Min) { a } else { b })
}

fn ceildiv<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    if a[0].as_float().is_some() && a[1].as_float().is_some() {
        let floor =
            e.unary(UnaryOp::USub, a[0]).and_then(|negated| e.binary(Operator::FloorDiv, negated, a[1]))?;
        return e.unary(UnaryOp::USub, floor);
    }
    e.formula(Formula::CeilDivide, a)
}

fn truncdiv<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    e.formula(Formula::TruncDivide, a)
}
