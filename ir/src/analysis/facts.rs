//! Range analysis, by interval arithmetic: a value's bounds, what divides it, and whether all threads agree on it.
//!
//! Here are the rules for one operation. The builder and the simplifier each say what they know of the leaves.

use num_integer::gcd;

use crate::{Binary, DType, Expr, ExprId, Exprs, Unary, number};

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

    /// Any value in `low..=high`, on which threads may differ.
    pub fn between(low: i128, high: i128) -> Facts {
        Facts { low, high, multiple: 1, uniform: false }
    }

    /// The facts of an expression before wrapping, given those of its operands in order, if a rule gives its range.
    pub fn derive(exprs: &Exprs, id: ExprId, operands: &[Facts]) -> Option<Facts> {
        let dtype = exprs.dtype(id);
        let mut is_integral = !dtype.is_float() && exprs.ty(id).length == 1;
        exprs[id].for_each(|operand| is_integral &= !exprs.dtype(operand).is_float());
        match (&exprs[id], operands) {
            _ if !is_integral => None,
            (&Expr::Const(bits), _) => Some(Facts::constant(number::decode_int(dtype, bits))),
            (&Expr::Binary(op, ..), &[a, b]) => Facts::of_binary(op, a, b),
            (Expr::Unary(Unary::Neg, _), &[a]) => Facts::of_binary(Binary::Sub, Facts::constant(0), a),
            (Expr::Unary(Unary::Not, _), &[a]) if dtype == DType::Bool => {
                Facts::of_binary(Binary::Sub, Facts::constant(1), a)
            }
            (Expr::Unary(Unary::Popcount, _), &[a]) => {
                Some(Facts { uniform: a.uniform, ..Facts::between(0, dtype.bits().into()) })
            }
            (Expr::Select(..), &[condition, a, b]) => {
                Some(Facts { uniform: condition.uniform && a.uniform && b.uniform, ..a.either(b) })
            }
            // A cast to `bool` does not wrap.
            (Expr::Cast(_), &[a]) if dtype != DType::Bool || a.fits(dtype) => Some(a),
            _ => None,
        }
    }

    /// The facts of `op(a, b)` on integers of `dtype`, before wrapping.
    pub fn of(op: Binary, dtype: DType, a: Facts, b: Facts) -> Facts {
        Facts::of_binary(op, a, b).unwrap_or_else(|| Facts::any(dtype, a.uniform && b.uniform))
    }

    fn of_binary(op: Binary, a: Facts, b: Facts) -> Option<Facts> {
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
        Some(match op {
            Binary::Add => corners(&i128::saturating_add, both.multiple),
            Binary::Sub => corners(&i128::saturating_sub, both.multiple),
            Binary::Mul => corners(&i128::saturating_mul, a.multiple.checked_mul(b.multiple).unwrap_or(1)),
            Binary::Div if b.low > 0 => {
                let exact = b.low == b.high && a.multiple % b.low == 0;
                corners(&i128::div_euclid, if exact { a.multiple / b.low } else { 1 })
            }
            Binary::Div if both.low >= 0 => range(0, a.high, 1),
            Binary::Mod if a.low >= 0 && a.high < b.low => range(a.low, a.high, a.multiple),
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
            Binary::Shl if b.low >= 0 && b.high < 64 => corners(&|x, count| x.saturating_mul(1 << count), 1),
            // A negative count shifts everything out.
            Binary::Shl if b.low < 0 && b.high >= 0 => {
                Facts::of_binary(op, a, Facts { low: 0, ..b })?.either(Facts::constant(0))
            }
            Binary::Shr if b.low >= 0 && b.high < 64 => corners(&|x, count| x >> count, 1),
            Binary::Shr if a.low >= 0 => range(0, a.high, 1),
            Binary::Lt => decided(a.high < b.low, a.low >= b.high),
            Binary::Le => decided(a.high <= b.low, a.low > b.high),
            Binary::Eq => decided(both.low == both.high, apart),
            Binary::Ne => decided(apart, both.low == both.high),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Some multiples of one number, in an 8-bit type.
    fn values(dtype: DType, (first, step, count): (u8, u8, u8)) -> (Vec<i128>, Facts) {
        let step = i128::from(step);
        let first = number::decode_int(dtype, first.into()) / step;
        let all = (0..=i128::from(count)).map(|n| (first + n) * step);
        let all: Vec<_> = all.filter(|&value| Facts::constant(value).fits(dtype)).collect();
        (all.clone(), all.into_iter().map(Facts::constant).reduce(Facts::either).unwrap())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn every_result_is_within_the_facts(
            dtype in prop::sample::select(&[DType::I8, DType::U8][..]),
            sides in prop::array::uniform2((prop_oneof![0..10u8, 246..=255u8, any::<u8>()], 1..5u8, 0..12u8)),
        ) {
            use Binary::*;
            let [(lefts, a), (rights, b)] = sides.map(|side| values(dtype, side));
            for op in [Add, Sub, Mul, Div, Mod, Min, Max, And, Or, Xor, Shl, Shr, Eq, Ne, Lt, Le] {
                let facts = Facts::of(op, dtype, a, b).wrapped(dtype);
                for (&x, &y) in lefts.iter().flat_map(|x| rights.iter().map(move |y| (x, y))) {
                    let value = number::decode_int(dtype, number::encode_int(dtype, op.on_ints(dtype, x, y)));
                    let holds = (facts.low..=facts.high).contains(&value) && gcd(value, facts.multiple) == facts.multiple;
                    prop_assert!(holds, "{op:?}({x}, {y}) is {value}, against {facts:?}");
                }
            }
        }
    }
}
