//! The bits of numbers: what each element type's patterns mean, and rounding to them.

use crate::DType;

/// What a float type does with its largest exponent.
#[derive(Clone, Copy, PartialEq)]
pub enum Specials {
    /// Infinities and NaNs, as in IEEE 754.
    Ieee,
    /// Only the all-ones magnitude is NaN.
    NanOnly,
    /// The pattern of negative zero is the one NaN.
    UnsignedZero,
    /// Every pattern is a finite number.
    None,
}

/// The fields of a float type narrower than `float32`.
#[derive(Clone, Copy)]
pub struct Format {
    /// Stored bits of the significand.
    pub mantissa: u32,
    /// The exponent's bias.
    pub bias: i32,
    /// The pattern of the largest finite number.
    pub largest: u64,
    /// Which patterns are not finite.
    pub specials: Specials,
}

/// The fields of `dtype`, if it is a float narrower than `float32` that has a sign.
pub fn format(dtype: DType) -> Option<Format> {
    let (mantissa, bias, largest, specials) = match dtype {
        DType::F16 => (10, 15, 0x7BFF, Specials::Ieee),
        DType::BF16 => (7, 127, 0x7F7F, Specials::Ieee),
        DType::F8E5M2 => (2, 15, 0x7B, Specials::Ieee),
        DType::F8E4M3 => (3, 7, 0x7E, Specials::NanOnly),
        DType::F8E4M3Fnuz => (3, 8, 0x7F, Specials::UnsignedZero),
        DType::F8E5M2Fnuz => (2, 16, 0x7F, Specials::UnsignedZero),
        DType::F4E2M1 => (1, 1, 0x7, Specials::None),
        _ => return None,
    };
    Some(Format { mantissa, bias, largest, specials })
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The value of a float type's bit pattern.
pub fn decode_float(dtype: DType, bits: u64) -> f64 {
    if dtype == DType::F8E8M0 {
        return if bits == 0xFF { f64::NAN } else { power_of_two(bits as i32 - 127) };
    }
    let Some(format) = format(dtype) else {
        return if dtype == DType::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
    };
    let sign = 1 << (dtype.bits() - 1);
    let magnitude = bits & (sign - 1);
    let value = if format.specials == Specials::UnsignedZero && bits == sign {
        f64::NAN
    } else if magnitude > format.largest {
        if format.specials == Specials::Ieee && magnitude == format.largest + 1 {
            f64::INFINITY
        } else {
            f64::NAN
        }
    } else {
        let exponent = (magnitude >> format.mantissa).max(1);
        let significand = magnitude - ((exponent - 1) << format.mantissa);
        significand as f64 * power_of_two(exponent as i32 - format.bias - format.mantissa as i32)
    };
    if bits & sign != 0 { -value } else { value }
}

/// Rounds once to a float type, to nearest with ties to even. Types of 8 bits or fewer saturate, but for an infinity
/// in one that has them; `float4_e2m1fn`, which has no NaN, takes a NaN to its largest value.
pub fn encode_float(dtype: DType, value: f64) -> u64 {
    if dtype == DType::F8E8M0 {
        let exponent = (value.abs().to_bits() + (1 << 52) - 1) >> 52;
        return if value.is_nan() { 0xFF } else { exponent.saturating_sub(1023 - 127).min(0xFE) };
    }
    let Some(format) = format(dtype) else {
        return if dtype == DType::F32 { (value as f32).to_bits().into() } else { value.to_bits() };
    };
    let sign = 1 << (dtype.bits() - 1);
    if value.is_nan() {
        return if format.specials == Specials::UnsignedZero { sign } else { sign - 1 };
    }
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(1 - format.bias, 200);
    let significand =
        (value.abs() * power_of_two(format.mantissa as i32 - exponent)).round_ties_even() as u64;
    let limit = format.largest
        + u64::from(dtype.bits() > 8 || value.is_infinite() && format.specials == Specials::Ieee);
    let magnitude =
        significand.saturating_add(((exponent + format.bias - 1) as u64) << format.mantissa).min(limit);
    let negative = value.is_sign_negative() && (magnitude != 0 || format.specials != Specials::UnsignedZero);
    if negative { sign | magnitude } else { magnitude }
}

/// The least and the greatest finite values of a type.
pub fn limits(dtype: DType) -> [crate::bind::Number; 2] {
    let most = match (dtype, format(dtype)) {
        (_, Some(format)) => decode_float(dtype, format.largest),
        (DType::F8E8M0, _) => {
            return [0, 0xFE].map(|bits| crate::bind::Number::Float(decode_float(dtype, bits)));
        }
        (DType::F32, _) => f32::MAX.into(),
        (DType::F64, _) => f64::MAX,
        _ => return <[i128; 2]>::from(int_range(dtype)).map(crate::bind::Number::Int),
    };
    [-most, most].map(crate::bind::Number::Float)
}

/// The least and greatest values of an integer type or `bool`.
pub fn int_range(dtype: DType) -> (i128, i128) {
    match dtype {
        DType::Bool => (0, 1),
        _ if dtype.is_signed() => (-(1 << (dtype.bits() - 1)), (1 << (dtype.bits() - 1)) - 1),
        _ => (0, (1 << dtype.bits()) - 1),
    }
}

/// The bit pattern of an integer, wrapped to the type. Any non-zero value is a true `bool`.
pub fn encode_int(dtype: DType, value: i128) -> u64 {
    if dtype == DType::Bool {
        u64::from(value != 0)
    } else {
        value as u64 & (u64::MAX >> (64 - dtype.bits()))
    }
}

/// The value of an integer type's bit pattern.
pub fn decode_int(dtype: DType, bits: u64) -> i128 {
    let unused = 64 - dtype.bits();
    if dtype.is_signed() { (((bits << unused) as i64) >> unused).into() } else { bits.into() }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};
    use proptest::prelude::*;

    use super::*;

    fn narrow_floats() -> impl Iterator<Item = DType> {
        DType::ALL.iter().copied().filter(|&dtype| format(dtype).is_some())
    }

    fn same(a: f64, b: f64) -> bool {
        a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
    }

    #[test]
    fn every_16_bit_pattern_means_what_the_half_crate_says() {
        for bits in 0..=u16::MAX {
            assert!(same(decode_float(DType::F16, bits.into()), f16::from_bits(bits).to_f64()), "{bits:#x}");
            assert!(
                same(decode_float(DType::BF16, bits.into()), bf16::from_bits(bits).to_f64()),
                "{bits:#x}"
            );
        }
    }

    #[test]
    fn numbers_go_to_their_nearest_neighbour_and_ties_to_the_even_one() {
        for dtype in narrow_floats() {
            let sign = 1 << (dtype.bits() - 1);
            for low in 0..format(dtype).unwrap().largest {
                let (below, above) = (decode_float(dtype, low), decode_float(dtype, low + 1));
                let tie = below.midpoint(above);
                let cases =
                    [(below, low), (tie.next_down(), low), (tie, low + low % 2), (tie.next_up(), low + 1)];
                for (value, bits) in cases {
                    assert_eq!(encode_float(dtype, value), bits, "{value} as {dtype}");
                    assert!(bits == 0 || encode_float(dtype, -value) == sign | bits, "-{value} as {dtype}");
                }
            }
        }
    }

    #[test]
    fn small_types_saturate_and_the_others_overflow() {
        let largest = [
            (DType::F4E2M1, 6.0),
            (DType::F8E4M3, 448.0),
            (DType::F8E5M2, 57344.0),
            (DType::F8E4M3Fnuz, 240.0),
            (DType::F8E5M2Fnuz, 57344.0),
            (DType::F16, f64::INFINITY),
            (DType::BF16, f64::INFINITY),
        ];
        for (dtype, largest) in largest {
            let rounded = |value| decode_float(dtype, encode_float(dtype, value));
            let of_infinity = if dtype == DType::F8E5M2 { f64::INFINITY } else { largest };
            for (huge, wanted) in [(1e39, largest), (f64::MAX, largest), (f64::INFINITY, of_infinity)] {
                assert_eq!((rounded(huge), rounded(-huge)), (wanted, -wanted), "{dtype}");
            }
            assert!(same(rounded(f64::NAN), if dtype == DType::F4E2M1 { 6.0 } else { f64::NAN }), "{dtype}");
        }
        assert_eq!([65519.9, 65520.0].map(|value| encode_float(DType::F16, value)), [0x7BFF, 0x7C00]);
    }

    #[test]
    fn the_two_families_of_float8_differ() {
        let read =
            |dtype| format!("{:?}", [0x01, 0x38, 0x7E, 0x7F, 0x80].map(|bits| decode_float(dtype, bits)));
        assert_eq!(read(DType::F8E4M3), "[0.001953125, 1.0, 448.0, NaN, -0.0]");
        assert_eq!(read(DType::F8E4M3Fnuz), "[0.0009765625, 0.5, 224.0, 240.0, NaN]");
        assert_eq!([DType::F8E4M3, DType::F8E4M3Fnuz].map(|dtype| encode_float(dtype, -1e-6)), [0x80, 0]);
    }

    proptest! {
        #[test]
        fn narrowing_agrees_with_the_half_crate(value in any::<f32>()) {
            prop_assert_eq!(encode_float(DType::F16, value.into()), u64::from(f16::from_f32(value).to_bits()));
            prop_assert_eq!(encode_float(DType::BF16, value.into()), u64::from(bf16::from_f32(value).to_bits()));
        }

        #[test]
        fn integers_wrap_into_their_range(value in any::<i128>()) {
            for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_int()) {
                let (wrapped, (least, most)) = (decode_int(dtype, encode_int(dtype, value)), int_range(dtype));
                prop_assert!((least..=most).contains(&wrapped));
                prop_assert_eq!(wrapped.wrapping_sub(value) % (1 << dtype.bits()), 0);
            }
        }
    }
}
