//! Operations on the bit patterns of single numbers.
//!
//! Floats are computed in `f64`. For `+ - * /` and `sqrt` that is so much wider than any narrower type that
//! rounding twice equals rounding once.

use crate::number::{decode_float, decode_int, encode_float, encode_int, int_range};
use crate::{Binary, Combine, DType, Unary};

pub(super) fn unary(op: Unary, dtype: DType, bits: u64) -> u64 {
    if !dtype.is_float() {
        let x = decode_int(dtype, bits);
        return match op {
            Unary::Not if dtype == DType::Bool => bits ^ 1,
            Unary::Not => encode_int(dtype, !x),
            Unary::Popcount => x.count_ones().into(),
            Unary::Neg => encode_int(dtype, -x),
            Unary::Abs => encode_int(dtype, x.abs()),
            _ => unreachable!("the verifier allows {op:?} only on floats"),
        };
    }
    let x = decode_float(dtype, bits);
    let y = match op {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::Round => x.round_ties_even(),
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => x.sqrt().recip(),
        Unary::Reciprocal => x.recip(),
        Unary::Exp2 => x.exp2(),
        Unary::Exp => x.exp(),
        Unary::Log2 => x.log2(),
        Unary::Log => x.ln(),
        Unary::Tanh => x.tanh(),
        Unary::Sigmoid => (1.0 + (-x).exp()).recip(),
        Unary::Erf => libm::erf(x),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Not | Unary::Popcount => unreachable!("the verifier allows {op:?} only on integers"),
    };
    encode_float(dtype, if dtype == DType::F64 { y } else { (y as f32).into() })
}

/// `op` on two operands of `dtype`.
pub(super) fn binary(op: Binary, dtype: DType, a: u64, b: u64) -> u64 {
    if !dtype.is_float() {
        return encode_int(dtype, op.on_ints(dtype, decode_int(dtype, a), decode_int(dtype, b)));
    }
    let (a, b) = (decode_float(dtype, a), decode_float(dtype, b));
    let value = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Mod if a % b == 0.0 => 0f64.copysign(b),
        Binary::Mod => {
            if (a < 0.0) == (b < 0.0) {
                a % b
            } else {
                a % b + b
            }
        }
        Binary::Min | Binary::Max if a.is_nan() => b,
        Binary::Min => {
            if b < a {
                b
            } else {
                a
            }
        }
        Binary::Max => {
            if b > a {
                b
            } else {
                a
            }
        }
        Binary::Eq => return (a == b).into(),
        Binary::Ne => return (a != b).into(),
        Binary::Lt => return (a < b).into(),
        Binary::Le => return (a <= b).into(),
        _ => unreachable!("the verifier allows no {op:?} on floats"),
    };
    encode_float(dtype, value)
}

pub(super) fn multiply_add(dtype: DType, operands: [u64; 3]) -> u64 {
    let [a, b, c] = operands.map(|bits| decode_float(dtype, bits));
    encode_float(
        dtype,
        if dtype == DType::F64 { a.mul_add(b, c) } else { (a as f32).mul_add(b as f32, c as f32).into() },
    )
}

pub(super) fn combine(combine: Combine, dtype: DType, a: u64, b: u64) -> u64 {
    match combine {
        Combine::Keep => a,
        Combine::Replace => b,
        _ => binary(combine.operation(), dtype, a, b),
    }
}

pub(super) fn cast(from: DType, to: DType, bits: u64) -> u64 {
    match (from.is_float(), to.is_float()) {
        _ if from == to => bits,
        (true, true) => encode_float(to, decode_float(from, bits)),
        (true, false) if to == DType::Bool => (decode_float(from, bits) != 0.0).into(),
        (true, false) => {
            let (least, most) = int_range(to);
            encode_int(to, (decode_float(from, bits) as i128).clamp(least, most))
        }
        (false, false) => encode_int(to, decode_int(from, bits)),
        (false, true) => {
            let mut value = decode_int(from, bits);
            if to != DType::F64 && value.abs() >= 1 << 53 && value & 0x7FF != 0 {
                // Rounded to odd, it fits `f64` exactly and stays on its side of every tie of a narrower type.
                value = value & !0x7FF | 0x800;
            }
            encode_float(to, value as f64)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_integers_are_rounded_once() {
        for shift in 30..39 {
            for value in [-1, 0, 1].map(|nudge| (((1i64 << 24) + 1) << shift) + nudge) {
                for value in [value, -value] {
                    let expected = u64::from((value as f32).to_bits());
                    assert_eq!(cast(DType::I64, DType::F32, value as u64), expected, "{value}");
                }
            }
        }
    }
}
