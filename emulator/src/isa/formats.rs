//! The narrow floating-point formats.

use half::f16;

use crate::wave::Lanes;

/// What a format does with its highest codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Specials {
    /// Infinities and NaNs, as in IEEE 754.
    Ieee,
    /// All ones is NaN, and there is no infinity.
    TopIsNan,
    /// The code of negative zero is the only NaN.
    NegativeZeroIsNan,
    None,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Rounding {
    /// Ties go to even.
    Nearest,
    /// Adds the top of these random bits to the bits that a single would lose, and then drops those. This is
    /// what AMD's software models do; the pseudocode in its ISA guides rounds again, and would be biased.
    Stochastic(u32),
}

/// A floating-point format of at most 16 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Minifloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

impl Minifloat {
    pub const F16: Self = Self::new(5, 10, 15, Specials::Ieee);
    pub const BF16: Self = Self::new(8, 7, 127, Specials::Ieee);
    pub const E4M3: Self = Self::new(4, 3, 7, Specials::TopIsNan);
    pub const E5M2: Self = Self::new(5, 2, 15, Specials::Ieee);
    pub const E4M3_FNUZ: Self = Self::new(4, 3, 8, Specials::NegativeZeroIsNan);
    pub const E5M2_FNUZ: Self = Self::new(5, 2, 16, Specials::NegativeZeroIsNan);
    pub const E2M3: Self = Self::new(2, 3, 1, Specials::None);
    pub const E3M2: Self = Self::new(3, 2, 3, Specials::None);
    pub const E2M1: Self = Self::new(2, 1, 1, Specials::None);

    const fn new(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Self {
        Self { exponent_bits, mantissa_bits, bias, specials }
    }

    /// The format that a mnemonic calls `name`. CDNA3's 8-bit formats are its own.
    pub fn named(name: &str, fnuz: bool) -> Option<Self> {
        Some(match (name, fnuz) {
            ("fp8", true) => Self::E4M3_FNUZ,
            ("bf8", true) => Self::E5M2_FNUZ,
            ("fp8", false) => Self::E4M3,
            ("bf8", false) => Self::E5M2,
            ("fp4", _) => Self::E2M1,
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent_bits + self.mantissa_bits
    }

    fn sign(self) -> u32 {
        1 << (self.bits() - 1)
    }

    fn largest(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.sign() - 1 - (1 << self.mantissa_bits),
            Specials::TopIsNan => self.sign() - 2,
            _ => self.sign() - 1,
        }
    }

    /// The value of the code in the low bits of `code`.
    pub fn decode(self, code: u32) -> f32 {
        let (negative, magnitude) = (code & self.sign() != 0, code & (self.sign() - 1));
        let (exponent, mantissa) = (magnitude >> self.mantissa_bits, magnitude % (1 << self.mantissa_bits));
        let value = if magnitude > self.largest() {
            if mantissa == 0 { f32::INFINITY } else { f32::NAN }
        } else if negative && magnitude == 0 && self.specials == Specials::NegativeZeroIsNan {
            f32::NAN
        } else {
            let significand = mantissa | u32::from(exponent != 0) << self.mantissa_bits;
            libm::ldexpf(significand as f32, exponent.max(1) as i32 - self.bias - self.mantissa_bits as i32)
        };
        if negative { -value } else { value }
    }

    /// A finite value that is too large becomes the largest if `saturate`.
    pub fn round(self, value: f64, rounding: Rounding, saturate: bool) -> u32 {
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        let (nan, overflow) = match self.specials {
            Specials::NegativeZeroIsNan => (self.sign(), self.sign()),
            Specials::None => (sign | self.largest(), sign | self.largest()),
            _ => (sign | (self.sign() - 1), sign | (self.largest() + 1)),
        };
        if !value.is_finite() {
            return if value.is_nan() { nan } else { overflow };
        }
        let exponent = libm::ilogb(value).max(1 - self.bias);
        let lost = 23 - self.mantissa_bits;
        let steps = match rounding {
            Rounding::Nearest => {
                libm::ldexp(value.abs(), self.mantissa_bits as i32 - exponent).round_ties_even() as u32
            }
            Rounding::Stochastic(random) => {
                (libm::ldexp(value.abs(), 23 - exponent) as u32 + (random >> (32 - lost))) >> lost
            }
        };
        match (((exponent + self.bias - 1) as u32) << self.mantissa_bits) + steps {
            0 if self.specials == Specials::NegativeZeroIsNan => 0,
            code if code <= self.largest() => sign | code,
            _ if saturate => sign | self.largest(),
            _ => overflow,
        }
    }
}

/// CDNA4's generator of random bits, which also steps between the elements of one conversion.
pub(crate) fn next_random(state: u32) -> u32 {
    state << 1 ^ if state >> 31 != 0 { 197 } else { 0 }
}

/// CDNA4's scaled conversions use only the exponent of the single that is their scale.
pub(crate) fn power_of_scale(scale: u32) -> f64 {
    match scale >> 23 & 0xff {
        0xff => f64::NAN,
        exponent => libm::ldexp(1.0, exponent as i32 - 127),
    }
}

/// The value of the half-precision number in the low bits of `bits`. It has no branch, so loops vectorise.
#[inline(always)]
pub(crate) fn from_half(bits: u32) -> f32 {
    let magnitude = (bits & 0x7fff) << 13;
    let normal = magnitude + if magnitude >= 0x0f80_0000 { 0x7000_0000 } else { 0x3800_0000 };
    // Arithmetic on denormal singles is slow, so count steps of 2⁻²⁴ instead.
    let denormal = ((bits & 0x3ff) as i32 as f32 * f32::from_bits(0x3380_0000)).to_bits();
    f32::from_bits(if magnitude < 0x0080_0000 { denormal } else { normal } | (bits & 0x8000) << 16)
}

pub(crate) fn to_half(value: f32) -> u32 {
    f16::from_f32(value).to_bits().into()
}

/// Rounds the singles in `lanes` to halves.
pub(crate) fn narrow_to_halves(lanes: &mut Lanes) {
    use half::slice::HalfFloatSliceExt;
    let mut halves = [f16::ZERO; 64];
    halves.convert_from_f32_slice(&lanes.map(f32::from_bits));
    *lanes = halves.map(|half| half.to_bits().into());
}

pub(crate) fn from_bfloat(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

pub(crate) fn to_bfloat(value: f32) -> u32 {
    half::bf16::from_f32(value).to_bits().into()
}

/// Narrows so that rounding the result again, to a much shorter format, is the same as rounding once.
pub(crate) fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    f32::from_bits((nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs())) | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halves_widen_as_the_half_crate_does() {
        for bits in 0..=u16::MAX {
            let (ours, theirs) = (from_half(bits.into()), f16::from_bits(bits).to_f32());
            assert!(ours.to_bits() == theirs.to_bits() || (ours.is_nan() && theirs.is_nan()), "{bits:#x}");
        }
    }

    #[test]
    fn eight_bit_formats_have_their_published_values() {
        let widen =
            |format: Minifloat| [0x01, 0x38, 0x7e, 0x7f, 0x80].map(|code| format.decode(code).to_string());
        assert_eq!(widen(Minifloat::E4M3), ["0.001953125", "1", "448", "NaN", "-0"]);
        assert_eq!(widen(Minifloat::E4M3_FNUZ), ["0.0009765625", "0.5", "224", "240", "NaN"]);
        let narrow = |format: Minifloat| {
            [2.125, 2.125001, -1e-6, 200.0, 1e3].map(|x| format.round(x, Rounding::Nearest, true))
        };
        assert_eq!(narrow(Minifloat::E4M3), [0x40, 0x41, 0x80, 0x74, 0x7e]);
        assert_eq!(narrow(Minifloat::E4M3_FNUZ), [0x48, 0x49, 0x00, 0x7c, 0x7f]);
        for code in 0..=255 {
            let (ours, theirs) = (Minifloat::E5M2.decode(code), from_half(code << 8));
            assert!(ours.is_nan() == theirs.is_nan() && (ours.is_nan() || ours == theirs));
            assert!(ours.is_nan() || Minifloat::E5M2.round(ours.into(), Rounding::Nearest, false) == code);
        }
    }
}
