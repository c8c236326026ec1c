//! What is known of a value: its range, what divides it, and whether all threads agree on it.

use wavetile_ir::{Binary, DType, number};

/// What is known of a value. Of a float or a vector, only `uniform` means anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Facts {
    /// The least that it can be.
    pub low: i128,
    /// The most that it can be.
    pub high: i128,
    /// A number that divides it; 0 only for zero itself.
    pub multiple: i128,
    /// Whether every thread of the workgroup has the same value.
    pub uniform: bool,
}

/// The greatest common divisor, which is never negative.
pub fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Facts {
    /// Any value of the type.
    pub fn any(dtype: DType, uniform: bool) -> Facts {
        let (low, high) = if dtype.is_float() { (0, 1) } else { number::int_range(dtype) };
        Facts { low, high, multiple: 1, uniform }
    }

    /// Exactly this value.
    pub fn constant(value: i128) -> Facts {
        Facts { low: value, high: value, multiple: value.saturating_abs(), uniform: true }
    }

    /// Whether the type holds the whole range.
    pub fn fits(self, dtype: DType) -> bool {
        let (low, high) = number::int_range(dtype);
        low <= self.low && self.high <= high
    }

    /// The facts after wrapping to the type, which keeps only the power of two in a divisor.
    pub fn wrapped(self, dtype: DType) -> Facts {
        if self.fits(dtype) {
            return self;
        }
        Facts { multiple: gcd(self.multiple, 1 << (dtype.bits() - 1)), ..Facts::any(dtype, self.uniform) }
    }

    /// The facts of a value that is one of the two.
    pub fn either(self, other: Facts) -> Facts {
        Facts {
            low: self.low.min(other.low),
            high: self.high.max(other.high),
            multiple: gcd(self.multiple, other.multiple),
            uniform: self.uniform && other.uniform,
        }
    }

    /// The facts of `op(a, b)` on integers of `dtype`, before wrapping.
    pub fn of(op: Binary, dtype: DType, a: Facts, b: Facts) -> Facts {
        let both = a.either(b);
        let range = |low, high, multiple| Facts { low, high, multiple, uniform: both.uniform };
        let corners = |f: &dyn Fn(i128, i128) -> i128, multiple| {
            let values = [f(a.low, b.low), f(a.low, b.high), f(a.high, b.low), f(a.high, b.high)];
            range(
                values.into_iter().fold(i128::MAX, i128::min),
                values.into_iter().fold(i128::MIN, i128::max),
                multiple,
            )
        };
        let decided = |always: bool, never: bool| range(always.into(), (!never).into(), 1);
        let apart = a.high < b.low || b.high < a.low;
        match op {
            Binary::Add => corners(&i128::saturating_add, both.multiple),
            Binary::Sub => corners(&i128::saturating_sub, both.multiple),
            Binary::Mul => corners(&i128::saturating_mul, a.multiple.checked_mul(b.multiple).unwrap_or(1)),
            Binary::Div if b.low > 0 => {
                let exact = b.low == b.high && a.multiple % b.low == 0;
                corners(&i128::div_euclid, if exact { a.multiple / b.low } else { 1 })
            }
            Binary::Div if both.low >= 0 => range(0, a.high, 1),
            Binary::Mod if b.low >= 0 => {
                let high = (b.high - 1).min(if a.low >= 0 { a.high } else { i128::MAX }).max(0);
                range(0, high - high % both.multiple.max(1), both.multiple)
            }
            Binary::Min => corners(&i128::min, both.multiple),
            Binary::Max => corners(&i128::max, both.multiple),
            Binary::And if a.low >= 0 || b.low >= 0 => range(
                0,
                [a, b].iter().filter(|side| side.low >= 0).map(|side| side.high).fold(both.high, i128::min),
                1,
            ),
            Binary::Or | Binary::Xor if both.low >= 0 => {
                let multiple = gcd(both.multiple, 1 << 64);
                range(0, ((both.high as u128 + 1).next_power_of_two() as i128 - multiple).max(0), multiple)
            }
            Binary::Shr if a.low >= 0 => range(0, a.high, 1),
            Binary::Lt => decided(a.high < b.low, a.low >= b.high),
            Binary::Le => decided(a.high <= b.low, a.low > b.high),
            Binary::Eq => decided(both.low == both.high, apart),
            Binary::Ne => decided(apart, both.low == both.high),
            _ => Facts::any(dtype, both.uniform),
        }
    }
}
