//! Conversions to and from the narrow float types, rounded once.
//!
//! A type of 8 bits or fewer is converted with integer arithmetic, so its bits mean the same on every GPU,
//! whichever family that GPU's own instructions take.

use wavetile_ir::number::{self, Format, Specials};
use wavetile_ir::{Binary, DType, ExprId, Exprs, Unary};

/// `Expr::Cast`, as conversions that LLVM has for every target.
pub fn cast(exprs: &mut Exprs, value: ExprId, to: DType) -> ExprId {
    let from = exprs.dtype(value);
    let small = |dtype: DType| number::format(dtype).filter(|_| dtype.bits() <= 8);
    match (small(from), small(to)) {
        _ if from == to => value,
        _ if from == DType::F8E8M0 => {
            let wide = widen_scale(exprs, value);
            cast(exprs, wide, to)
        }
        _ if to == DType::F8E8M0 => {
            let wide = cast_to_odd(exprs, value);
            shrink_to_scale(exprs, wide)
        }
        (Some(format), _) => {
            let wide = widen(exprs, value, format);
            if to == DType::BF16 { upper_half(exprs, wide) } else { cast(exprs, wide, to) }
        }
        (None, Some(format)) => {
            let wide = to_odd(exprs, value);
            shrink(exprs, wide, to, format)
        }
        _ if matches!(to, DType::F16 | DType::BF16) || matches!(from, DType::F16 | DType::BF16) => {
            let wide = to_odd(exprs, value);
            exprs.cast(wide, to)
        }
        _ => exprs.cast(value, to),
    }
}

/// A `float32` that needs no rounding, as `bfloat16`.
pub fn upper_half(exprs: &mut Exprs, value: ExprId) -> ExprId {
    let bits = exprs.reinterpret(value, DType::U32);
    let upper = exprs.binary_int(Binary::Shr, bits, 16);
    let upper = exprs.cast(upper, DType::U16);
    exprs.reinterpret(upper, DType::BF16)
}

/// A number as `float32`, with the last bit set if anything was lost. Rounding that again, to a type at least
/// two bits shorter, gives what rounding once would.
fn to_odd(exprs: &mut Exprs, mut value: ExprId) -> ExprId {
    let from = exprs.dtype(value);
    if from == DType::F32 || from.bits() <= 16 {
        return exprs.cast(value, DType::F32);
    }
    if from.is_int() && from.bits() == 64 {
        // Past 2⁵³, the low bits only need to be remembered as one.
        let low = exprs.binary_int(Binary::And, value, 0x7FF);
        let carried = exprs.binary_int(Binary::Add, low, 0x7FF);
        let sticky = exprs.binary(Binary::Or, value, carried);
        let sticky = exprs.binary_int(Binary::And, sticky, !0x7FF);
        let top = exprs.binary_int(Binary::Shr, value, 53);
        let top = exprs.binary_int(Binary::Add, top, from.is_signed());
        let top = exprs.cast(top, DType::U32);
        let exact = exprs.binary_int(Binary::Le, top, from.is_signed());
        value = exprs.select(exact, value, sticky);
    }
    let exact = exprs.cast(value, DType::F64);
    let rounded = exprs.cast(exact, DType::F32);
    let back = exprs.cast(rounded, DType::F64);
    let [exact, back] = [exact, back].map(|number| exprs.unary(Unary::Abs, number));
    let [above, below] = [(exact, back), (back, exact)].map(|(a, b)| {
        let less = exprs.binary(Binary::Lt, a, b);
        exprs.cast(less, DType::U32)
    });
    let bits = exprs.reinterpret(rounded, DType::U32);
    let (truncated, lost) = (exprs.binary(Binary::Sub, bits, above), exprs.binary(Binary::Or, above, below));
    let odd = exprs.binary(Binary::Or, truncated, lost);
    exprs.reinterpret(odd, DType::F32)
}

/// The same for any type.
fn cast_to_odd(exprs: &mut Exprs, value: ExprId) -> ExprId {
    if exprs.dtype(value).bits() <= 8 { cast(exprs, value, DType::F32) } else { to_odd(exprs, value) }
}

/// The least scale, 2⁻¹²⁷, is this subnormal `float32`.
const LEAST_SCALE: u32 = 1 << 22;

fn widen_scale(exprs: &mut Exprs, value: ExprId) -> ExprId {
    let exponent = exprs.reinterpret(value, DType::U8);
    let exponent = exprs.cast(exponent, DType::U32);
    let bits = exprs.binary_int(Binary::Shl, exponent, 23);
    // That bit also makes a NaN of the largest exponent.
    let inner = exprs.binary_int(Binary::Sub, exponent, 1);
    let (is_inner, extreme) =
        (exprs.binary_int(Binary::Lt, inner, 0xFE), exprs.binary_int(Binary::Or, bits, LEAST_SCALE));
    let bits = exprs.select(is_inner, bits, extreme);
    exprs.reinterpret(bits, DType::F32)
}

fn shrink_to_scale(exprs: &mut Exprs, value: ExprId) -> ExprId {
    let bits = exprs.reinterpret(value, DType::U32);
    let magnitude = exprs.binary_int(Binary::And, bits, i32::MAX);
    let raised = exprs.binary_int(Binary::Add, magnitude, (1 << 23) - 1);
    let exponent = exprs.binary_int(Binary::Shr, raised, 23);
    let exponent = exprs.binary_int(Binary::Min, exponent, 0xFE);
    let [least, nan] = [0, 0xFF].map(|bits| exprs.int(DType::U32, bits));
    let (is_least, is_nan) =
        (exprs.binary_int(Binary::Le, magnitude, LEAST_SCALE), exprs.binary(Binary::Ne, value, value));
    let exponent = exprs.select(is_least, least, exponent);
    let exponent = exprs.select(is_nan, nan, exponent);
    let exponent = exprs.cast(exponent, DType::U8);
    exprs.reinterpret(exponent, DType::F8E8M0)
}

fn storage(dtype: DType) -> DType {
    if dtype.bits() == 8 { DType::U8 } else { DType::U4 }
}

fn widen(exprs: &mut Exprs, value: ExprId, format: Format) -> ExprId {
    let dtype = exprs.dtype(value);
    let bits = exprs.reinterpret(value, storage(dtype));
    let (bits, sign_bit) = (exprs.cast(bits, DType::U32), 1u32 << (dtype.bits() - 1));
    let (magnitude, sign) =
        (exprs.binary_int(Binary::And, bits, sign_bit - 1), exprs.binary_int(Binary::And, bits, sign_bit));
    let sign = exprs.binary_int(Binary::Shl, sign, 32 - dtype.bits());
    // With its fields in float32's places the number is only off by the difference of the biases.
    let placed = exprs.binary_int(Binary::Shl, magnitude, 23 - format.mantissa);
    let placed = exprs.binary(Binary::Or, placed, sign);
    let (placed, scale) =
        (exprs.reinterpret(placed, DType::F32), exprs.float(DType::F32, 2f64.powi(127 - format.bias)));
    let finite = exprs.binary(Binary::Mul, placed, scale);
    let nan = exprs.float(DType::F32, f64::NAN);
    let (is_finite, special) = match format.specials {
        Specials::None => return finite,
        Specials::UnsignedZero => (exprs.binary_int(Binary::Ne, bits, sign_bit), nan),
        Specials::NanOnly => (exprs.binary_int(Binary::Le, magnitude, format.largest), nan),
        Specials::Ieee => {
            let placed = exprs.reinterpret(placed, DType::U32);
            let special = exprs.binary_int(Binary::Or, placed, 0x7F80_0000);
            (exprs.binary_int(Binary::Le, magnitude, format.largest), exprs.reinterpret(special, DType::F32))
        }
    };
    exprs.select(is_finite, finite, special)
}

fn shrink(exprs: &mut Exprs, value: ExprId, to: DType, format: Format) -> ExprId {
    let dropped = 23 - format.mantissa;
    let (magnitude, largest) =
        (exprs.unary(Unary::Abs, value), exprs.float(DType::F32, number::decode_float(to, format.largest)));
    let (infinity, given) = (exprs.float(DType::F32, f64::INFINITY), magnitude);
    let magnitude = exprs.binary(Binary::Min, magnitude, largest);
    // A normal result: change the bias, and round half to even by adding just under or exactly a half.
    let bits = exprs.reinterpret(magnitude, DType::U32);
    let kept = exprs.binary_int(Binary::Shr, bits, dropped);
    let odd = exprs.binary_int(Binary::And, kept, 1);
    let bits = exprs.binary(Binary::Add, bits, odd);
    let bits = exprs.binary_int(Binary::Add, bits, ((format.bias - 127) << 23) + (1 << (dropped - 1)) - 1);
    let normal = exprs.binary_int(Binary::Shr, bits, dropped);
    // A subnormal result: count its units.
    let per_unit = exprs.float(DType::F32, 2f64.powi(format.bias - 1 + format.mantissa as i32));
    let units = exprs.binary(Binary::Mul, magnitude, per_unit);
    let units = exprs.unary(Unary::Round, units);
    let (subnormal, least_normal) =
        (exprs.cast(units, DType::U32), exprs.float(DType::F32, 2f64.powi(1 - format.bias)));
    let is_subnormal = exprs.binary(Binary::Lt, magnitude, least_normal);
    let mut unsigned = exprs.select(is_subnormal, subnormal, normal);
    if format.specials == Specials::Ieee {
        let (is_infinite, bits) =
            (exprs.binary(Binary::Eq, given, infinity), exprs.int(DType::U32, format.largest + 1));
        unsigned = exprs.select(is_infinite, bits, unsigned);
    }

    let sign = exprs.reinterpret(value, DType::U32);
    let sign = exprs.binary_int(Binary::Shr, sign, 31);
    let sign = exprs.binary_int(Binary::Shl, sign, to.bits() - 1);
    let mut signed = exprs.binary(Binary::Or, unsigned, sign);
    if format.specials == Specials::UnsignedZero {
        let is_zero = exprs.binary_int(Binary::Eq, unsigned, 0);
        signed = exprs.select(is_zero, unsigned, signed);
    }
    let (is_nan, nan) =
        (exprs.binary(Binary::Ne, value, value), exprs.int(DType::U32, number::encode_float(to, f64::NAN)));
    let result = exprs.select(is_nan, nan, signed);
    let result = exprs.cast(result, storage(to));
    exprs.reinterpret(result, to)
}
