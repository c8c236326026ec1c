//! The names in `T` that compute on numbers.

use ruff_python_ast::{CmpOp, Operator, UnaryOp};
use wavetile_ir::builder::{Formula, Function, Pair, Reducing, Result};
use wavetile_ir::{Binary, Combine, DType, Unary, number};

use super::{Builtin, row};
use crate::evaluator::Evaluator;
use crate::value::Value;

const EXTREME: &str = "a b= axis|dim= keepdims|keepdim=";

pub const TABLE: &[Builtin] = operations![
    /// eˣ.
    #[rust = "[Value::exp]"]
    row("exp|__exp", "x", |e, a| unary(e, a, Unary::Exp)),
    /// 2ˣ.
    #[rust = "[Value::exp2]"]
    row("exp2", "x", |e, a| unary(e, a, Unary::Exp2)),
    /// ln x.
    #[rust = "[Value::ln]"]
    row("log|__log", "x", |e, a| unary(e, a, Unary::Log)),
    /// log₂ x.
    #[rust = "[Value::log2]"]
    row("log2|__log2", "x", |e, a| unary(e, a, Unary::Log2)),
    /// √x.
    #[rust = "[Value::sqrt]"]
    row("sqrt", "x", |e, a| unary(e, a, Unary::Sqrt)),
    /// 1/√x.
    #[rust = "[Value::rsqrt]"]
    row("rsqrt", "x", |e, a| unary(e, a, Unary::Rsqrt)),
    /// 1/x.
    #[rust = "[Value::recip]"]
    row("reciprocal|fast_rcp", "x", |e, a| unary(e, a, Unary::Reciprocal)),
    /// The hyperbolic tangent.
    #[rust = "[Value::tanh]"]
    row("tanh", "x", |e, a| unary(e, a, Unary::Tanh)),
    /// 1 / (1 + e⁻ˣ).
    #[rust = "[Value::sigmoid]"]
    row("sigmoid", "x", |e, a| unary(e, a, Unary::Sigmoid)),
    /// The error function.
    #[rust = "[Value::erf]"]
    row("erf", "x", |e, a| unary(e, a, Unary::Erf)),
    /// The sine.
    #[rust = "[Value::sin]"]
    row("sin|__sin", "x", |e, a| unary(e, a, Unary::Sin)),
    /// The cosine.
    #[rust = "[Value::cos]"]
    row("cos|__cos", "x", |e, a| unary(e, a, Unary::Cos)),
    /// The magnitude.
    #[rust = "[Value::abs]"]
    row("abs|fabs", "x", |e, a| unary(e, a, Unary::Abs)),
    /// The whole number below.
    #[rust = "[Value::floor]"]
    row("floor", "x", |e, a| unary(e, a, Unary::Floor)),
    /// The whole number above.
    #[rust = "[Value::ceil]"]
    row("ceil", "x", |e, a| unary(e, a, Unary::Ceil)),
    /// The whole number towards zero.
    #[rust = "[Value::trunc]"]
    row("trunc", "x", |e, a| unary(e, a, Unary::Trunc)),
    /// The nearest whole number, or of two the even one, unless the mode is `"ties-away-from-zero"`.
    #[rust = "[Value::round_ties_even], [Value::round]"]
    row("round|nearbyint", "x rounding_mode=", |e, a| match e.str(a[1].or(Value::Str("ties-to-even")))? {
        "ties-to-even" => unary(e, &a[..1], Unary::Round),
        "ties-away-from-zero" => function(e, &a[..1], Function::RoundAway),
        other => Err(e.error(format!("the mode is `ties-to-even` or `ties-away-from-zero`, not `{other}`"))),
    }),
    /// log₁₀ x.
    #[rust = "[Value::log10]"]
    row("log10|__log10", "x", |e, a| function(e, a, Function::Log10)),
    /// ln(1 + x), accurate near zero.
    #[rust = "[Value::ln_1p]"]
    row("log1p", "x", |e, a| function(e, a, Function::Log1p)),
    /// 10ˣ.
    #[rust = "[Value::exp10]"]
    row("exp10|__exp10", "x", |e, a| function(e, a, Function::Exp10)),
    /// The tangent.
    #[rust = "[Value::tan]"]
    row("tan|__tan", "x", |e, a| function(e, a, Function::Tan)),
    /// eˣ − 1, accurate near zero.
    #[rust = "[Value::exp_m1]"]
    row("expm1", "x", |e, a| function(e, a, Function::Expm1)),
    /// The inverse sine.
    #[rust = "[Value::asin]"]
    row("asin", "x", |e, a| function(e, a, Function::Asin)),
    /// The inverse cosine.
    #[rust = "[Value::acos]"]
    row("acos", "x", |e, a| function(e, a, Function::Acos)),
    /// The inverse tangent.
    #[rust = "[Value::atan]"]
    row("atan", "x", |e, a| function(e, a, Function::Atan)),
    /// The hyperbolic sine.
    #[rust = "[Value::sinh]"]
    row("sinh", "x", |e, a| function(e, a, Function::Sinh)),
    /// The hyperbolic cosine.
    #[rust = "[Value::cosh]"]
    row("cosh", "x", |e, a| function(e, a, Function::Cosh)),
    /// The inverse hyperbolic sine.
    #[rust = "[Value::asinh]"]
    row("asinh", "x", |e, a| function(e, a, Function::Asinh)),
    /// The inverse hyperbolic cosine.
    #[rust = "[Value::acosh]"]
    row("acosh", "x", |e, a| function(e, a, Function::Acosh)),
    /// The inverse hyperbolic tangent.
    #[rust = "[Value::atanh]"]
    row("atanh", "x", |e, a| function(e, a, Function::Atanh)),
    /// How many bits of an integer are set.
    #[rust = "[Value::count_ones]"]
    row("popcount", "x", |e, a| function(e, a, Function::CountOnes)),
    /// The zeros above an integer's highest set bit.
    #[rust = "[Value::leading_zeros]"]
    row("clz", "x", |e, a| function(e, a, Function::LeadingZeros)),
    /// The angle of the point (`x2`, `x1`).
    #[rust = "[Value::atan2]"]
    row("atan2", "x1 x2", |e, a| e.formula(Formula::Pair(Pair::Atan2), a)),
    /// The length of a vector of two.
    #[rust = "[Value::hypot]"]
    row("hypot", "x1 x2", |e, a| e.formula(Formula::Pair(Pair::Hypot), a)),
    /// The magnitude of the first, with the sign of the second.
    #[rust = "[Value::copysign]"]
    row("copysign", "x1 x2", |e, a| e.formula(Formula::Pair(Pair::CopySign), a)),
    /// The float beside the first, towards the second.
    #[rust = "[Value::next_after]"]
    row("nextafter", "x1 x2", |e, a| e.formula(Formula::Pair(Pair::NextAfter), a)),
    /// The first times 2 to the power of the second, an integer.
    #[rust = "[Value::ldexp]"]
    row("ldexp", "x1 x2", |e, a| e.formula(Formula::Pair(Pair::Ldexp), a)),
    /// C's remainder, which has the sign of `x`.
    #[rust = "[Value::remainder]"]
    row("fmod", "x y", |e, a| e.formula(Formula::Remainder, a)),
    /// Whether it is a NaN.
    #[rust = "[Value::is_nan]"]
    row("isnan", "x", |e, a| function(e, a, Function::IsNan)),
    /// Whether it is an infinity.
    #[rust = "[Value::is_infinite]"]
    row("isinf", "x", |e, a| function(e, a, Function::IsInf)),
    /// Whether it is neither a NaN nor an infinity.
    #[rust = "[Value::is_finite]"]
    row("isfinite", "x", |e, a| function(e, a, Function::IsFinite)),
    /// `x ** y`.
    #[rust = "[Value::pow]"]
    row("pow|power", "x y", |e, a| e.formula(Formula::Power, a)),
    /// The larger of two, or the maxima of one tile. NaNs are ignored.
    #[rust = "[Value::max], [Array::reduce_max]"]
    row("max|maximum", EXTREME, |e, a| extreme_or_reduced(e, a, Combine::Max)),
    /// The smaller of two, or the minima of one tile. NaNs are ignored.
    #[rust = "[Value::min], [Array::reduce_min]"]
    row("min|minimum", EXTREME, |e, a| extreme_or_reduced(e, a, Combine::Min)),
    /// The nearest number between two others.
    #[rust = "[Value::clamp]"]
    row("clamp", "x|dst lo|min_val hi|max_val", |e, a| {
        extreme(e, Binary::Max, a[0], a[1]).and_then(|x| extreme(e, Binary::Min, x, a[2]))
    }),
    /// The quotient, rounded up.
    #[rust = "[Value::ceil_div]"]
    row("ceildiv|cdiv", "a|lhs b|rhs", ceildiv),
    /// The least multiple of `b` that is no less than `a`.
    #[rust = "[Value::next_multiple_of]"]
    row("align_up", "a b", |e, a| ceildiv(e, a).and_then(|count| e.binary(Operator::Mult, count, a[1]))),
    /// `a // b`.
    #[rust = "[Value::floor_div]"]
    row("floordiv", "a b", |e, a| e.binary(Operator::FloorDiv, a[0], a[1])),
    /// `a % b`, which has the sign of `b`.
    #[rust = "[std::ops::Rem] of a [Value], outside [kernel]"]
    row("floormod", "a b", |e, a| e.binary(Operator::Mod, a[0], a[1])),
    /// The quotient, rounded towards zero.
    #[rust = "[Value::quotient]"]
    row("truncdiv", "a b", truncdiv),
    /// The remainder that has the sign of `a`.
    #[rust = "[Value::remainder]"]
    row("truncmod", "a b", |e, a| {
        let whole = truncdiv(e, a).and_then(|quotient| e.binary(Operator::Mult, quotient, a[1]))?;
        e.binary(Operator::Sub, a[0], whole)
    }),
    /// The least power of two that is no less than a compile-time integer.
    #[rust = "[usize::next_power_of_two]"]
    row("next_power_of_2", "x", |e, a| {
        Ok(Value::Int((e.small::<i64>(a[0], "this size")?.max(1) as u128).next_power_of_two() as i128))
    }),
    /// The list of coordinates of a row-major index in a shape.
    #[rust = "[Value::floor_div] and [Value::remainder]"]
    row("index_to_coordinates", "index shape", |e, a| {
        let (mut index, mut coordinates) = (a[0], e.items(a[1])?);
        for extent in coordinates.iter_mut().rev() {
            (*extent, index) = (e.binary(Operator::Mod, index, *extent)?, e.binary(Operator::FloorDiv, index, *extent)?);
        }
        Ok(e.list(coordinates))
    }),
    /// `a << b`.
    #[rust = "[std::ops::Shl]"]
    row("shift_left", "a b", |e, a| e.binary(Operator::LShift, a[0], a[1])),
    /// `a >> b`.
    #[rust = "[std::ops::Shr]"]
    row("shift_right", "a b", |e, a| e.binary(Operator::RShift, a[0], a[1])),
    /// `a & b`.
    #[rust = "[std::ops::BitAnd]"]
    row("bitwise_and", "a b", |e, a| e.binary(Operator::BitAnd, a[0], a[1])),
    /// The bits that either has.
    #[rust = "[std::ops::BitOr]"]
    row("bitwise_or", "a b", |e, a| e.binary(Operator::BitOr, a[0], a[1])),
    /// `a ^ b`.
    #[rust = "[std::ops::BitXor]"]
    row("bitwise_xor", "a b", |e, a| e.binary(Operator::BitXor, a[0], a[1])),
    /// `~x`.
    #[rust = "[std::ops::Not]"]
    row("bitwise_not", "x", |e, a| e.unary(UnaryOp::Invert, a[0])),
    /// Whether all the conditions hold.
    #[rust = "[std::ops::BitAnd], [Array::all]"]
    row("And|all", "*conditions", |e, a| super::python::logic(e, a[0], true)),
    /// Whether any of the conditions holds.
    #[rust = "[std::ops::BitOr], [Array::any]"]
    row("Or|any", "*conditions", |e, a| super::python::logic(e, a[0], false)),
    /// `not x`.
    #[rust = "[std::ops::Not]"]
    row("Not", "x", |e, a| e.unary(UnaryOp::Not, a[0])),
    /// TileLang's hints for a branch and for its parser. They give their argument.
    #[rust = "the [Value] itself"]
    row("likely|meta_var", "x", |_, a| Ok(a[0])),
    /// `t if cond else f`.
    #[rust = "[Builder::either]"]
    row("if_then_else", "cond t f", select),
    /// In `with`, TileLang's `if`. It holds a `with T.Then()`, and may hold a `with T.Else()`.
    #[rust = "[Builder::when]"]
    row("If", "condition", |e, a| Ok(e.record(&[("if", a[0])]))),
    /// The two sides of a `T.If`.
    #[rust = "[Builder::when]"]
    row("Then|Else", "", |e, _| Err(e.error("this must be directly inside `with T.If(...)`"))),
    /// One of two values, both of which are computed.
    #[rust = "[Value::select]"]
    row("Select|where", "condition true_value false_value", select),
    /// The same number in another type. A float is rounded to nearest, or as `"rz"`, `"rp"` or `"rm"` says.
    #[rust = "[Value::cast]"]
    row("cast", "value dtype round= sat= rbits=", |e, a| match a[2] {
        _ if !e.truth(a[3].or(Value::Bool(true)))? && e.lanes_of(a[1])?.0.bits() <= 8 => {
            Err(e.error("floats of 8 bits or fewer always saturate").help("leave `sat=False` out"))
        }
        Value::None | Value::Str("") => cast(e, a),
        mode => super::composed::each_lane(e, "cast", &[a[0], a[1], mode]),
    }),
    /// TileLang's `cast` with the type first.
    #[rust = "[Value::cast]"]
    row("Cast|IntImm|FloatImm", "dtype value", |e, a| cast(e, &[a[1], a[0]])),
    /// The same bits in another type of equal size.
    #[rust = "[Value::reinterpret]"]
    row("reinterpret", "value dtype", |e, a| {
        let (value, dtype) = if let Value::Str(_) = a[0] { (a[1], a[0]) } else { (a[0], a[1]) };
        // A null handle is only ever a placeholder.
        if let Value::Str("handle") = dtype {
            return Ok(Value::None);
        }
        let (dtype, count) = e.lanes_of(dtype)?;
        if count == 1 && !matches!(value, Value::Vector(_)) {
            return e.formula(Formula::Reinterpret(dtype), &[value]);
        }
        match e.lanes(value).and_then(|lanes| e.repack(&lanes, dtype))? {
            lanes if lanes.len() == count as usize => Ok(e.vector(&lanes)),
            lanes => Err(e.error(format!("these bits make {} of {dtype}, not {count}", lanes.len()))),
        }
    }),
    /// A floating-point type's infinity.
    #[rust = "[Builder::constant] of [f32::INFINITY], and [Value::cast]"]
    row("infinity", "dtype", |e, a| match e.dtype(a[0])? {
        dtype if dtype.is_float() => cast(e, &[Value::Float(f64::INFINITY), a[0]]),
        dtype => Err(e.error(format!("{dtype} has no infinity")).help("use `T.max_value` or `T.min_value`")),
    }),
    /// A type's greatest finite value.
    #[rust = "[Builder::limits]"]
    row("max_value", "dtype", |e, a| cast(e, &[limits(e.dtype(a[0])?)[1], a[0]])),
    /// A type's least finite value.
    #[rust = "[Builder::limits]"]
    row("min_value", "dtype", |e, a| cast(e, &[limits(e.dtype(a[0])?)[0], a[0]])),
];

/// The least and greatest finite values of a type.
pub fn limits<'a>(dtype: DType) -> [Value<'a>; 2] {
    number::limits(dtype).map(Value::from)
}

/// A number in another type, or a whole tensor converted.
pub fn cast<'a>(e: &mut Evaluator<'a>, a: &[Value<'a>]) -> Result<Value<'a>> {
    let (dtype, lanes) = e.lanes_of(a[1])?;
    match a[0] {
        value if lanes > 1 => e.make_vector((dtype, lanes), &[value]),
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
