//! Mathematical functions that the IR has no operation for, written with those that it has.

use super::arithmetic::promote;
use super::elementary::{self, Term};
use super::{Builder, Result, Value};
use crate::bind::Number;
use crate::{Binary, DType, Expr, Exprs, Unary};

/// A function of one number. Narrow floats are computed in `float32` and rounded once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Function {
    /// log₁₀ x.
    Log10,
    /// ln(1 + x), accurate near zero.
    Log1p,
    /// 10ˣ.
    Exp10,
    /// The tangent.
    Tan,
    /// Whether x is a NaN.
    IsNan,
    /// Whether x is an infinity.
    IsInf,
    /// Whether x is neither.
    IsFinite,
    /// eˣ − 1, accurate near zero.
    Expm1,
    /// The inverse sine.
    Asin,
    /// The inverse cosine.
    Acos,
    /// The inverse tangent.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// The nearest whole number, or of two the one further from zero.
    RoundAway,
    /// How many bits of an integer are set, as an `int32`.
    CountOnes,
    /// The zeros above an integer's highest set bit, as an `int32`.
    LeadingZeros,
}

/// A function of two numbers, as C has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pair {
    /// The angle of the point (b, a).
    Atan2,
    /// √(a² + b²), with no needless overflow.
    Hypot,
    /// The magnitude of a, with the sign of b.
    CopySign,
    /// The float beside a, towards b.
    NextAfter,
    /// a · 2ᵇ, for an integer b.
    Ldexp,
}

impl Builder {
    /// The type of a float function's result, and the type that it is computed in.
    fn float_types(&self, value: Value) -> (DType, DType) {
        let given = self.dtype(value);
        (if given.is_float() { given } else { DType::F32 }, promote(given, DType::F32))
    }

    /// `function(x)`.
    pub fn function(&mut self, function: Function, x: Value) -> Result<Value> {
        match function {
            Function::CountOnes => self.of_bits(x, |[x]| x.count_ones()),
            Function::LeadingZeros => self.of_bits(x, |[x]| x.leading_zeros()),
            Function::RoundAway if !self.dtype(x).is_float() => Ok(x),
            _ => self.with_all_digits([x], |builder, [x]| builder.function_of_float(function, x)),
        }
    }

    /// `function(a, b)`.
    pub fn function_of_two(&mut self, function: Pair, a: Value, b: Value) -> Result<Value> {
        if function == Pair::Ldexp {
            let count = self.integer(b, "the exponent of `ldexp`").and_then(|count| self.value(count))?;
            return self.with_all_digits([a], |builder, [a]| {
                let (dtype, working) = builder.float_types(a);
                let a = builder.cast(a, working)?;
                builder
                    .term([a, count], |[a, count]| a.ldexp(count))
                    .and_then(|result| builder.cast(result, dtype))
            });
        }
        self.with_all_digits([a, b], |builder, [a, b]| {
            let dtype =
                Some(builder.common_type(&[a, b])).filter(|dtype| dtype.is_float()).unwrap_or(DType::F32);
            // A conversion may lose the sign of a NaN.
            let is_of_bits = function == Pair::NextAfter || function == Pair::CopySign && dtype.bits() >= 16;
            let working = if is_of_bits { dtype } else { promote(dtype, DType::F32) };
            if working.bits() < 16 {
                return Err(
                    builder.error(format!("`nextafter` takes floats of 16 bits or more, not {dtype}"))
                );
            }
            let operands = [builder.cast(a, working)?, builder.cast(b, working)?];
            let result = builder.term(operands, |[a, b]| match function {
                Pair::Atan2 => a.atan2(b),
                Pair::Hypot => a.hypot(b),
                Pair::CopySign => a.copysign(b),
                _ => a.next_after(b),
            })?;
            builder.cast(result, dtype)
        })
    }

    fn term<const N: usize>(
        &mut self,
        operands: [Value; N],
        formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
    ) -> Result<Value> {
        let ids = operands.into_iter().map(|operand| self.expr(operand)).collect::<Result<Vec<_>>>()?;
        let id = elementary::apply(&mut self.exprs, std::array::from_fn(|place| ids[place]), formula);
        self.value(id)
    }

    /// A count of an integer's bits.
    fn of_bits(&mut self, x: Value, count: impl for<'a> FnOnce([Term<'a>; 1]) -> Term<'a>) -> Result<Value> {
        let dtype = self.dtype(x);
        let unsigned = [DType::U8, DType::U16, DType::U32, DType::U64].into_iter();
        let unsigned = unsigned.filter(|_| dtype.is_int()).find(|unsigned| unsigned.bits() == dtype.bits());
        let unsigned = unsigned.ok_or_else(|| {
            self.error(format!("only an integer of 8 bits or more has bits to count, and this is {dtype}"))
        })?;
        let x = self.cast(x, unsigned)?;
        self.term([x], count).and_then(|count| self.cast(count, DType::I32))
    }

    fn function_of_float(&mut self, function: Function, x: Value) -> Result<Value> {
        let (dtype, working) = self.float_types(x);
        let x = self.cast(x, working)?;
        let result = match function {
            Function::IsNan => return self.binary(Binary::Ne, x, x),
            Function::IsInf | Function::IsFinite => {
                let magnitude = self.unary(Unary::Abs, x)?;
                let op = if function == Function::IsInf { Binary::Eq } else { Binary::Lt };
                return self.binary(op, magnitude, f64::INFINITY.into());
            }
            Function::Log10 => {
                let log = self.unary(Unary::Log2, x)?;
                self.binary(Binary::Mul, log, std::f64::consts::LOG10_2.into())?
            }
            Function::Exp10 => {
                let scaled = self.binary(Binary::Mul, x, std::f64::consts::LOG2_10.into())?;
                self.unary(Unary::Exp2, scaled)?
            }
            Function::Tan => {
                let (sine, cosine) = (self.unary(Unary::Sin, x)?, self.unary(Unary::Cos, x)?);
                self.binary(Binary::Div, sine, cosine)?
            }
            Function::Log1p => self.term([x], |[x]| x.log1p())?,
            Function::Expm1 => self.term([x], |[x]| x.expm1())?,
            Function::Asin => self.term([x], |[x]| x.asin())?,
            Function::Acos => self.term([x], |[x]| x.acos())?,
            Function::Atan => self.term([x], |[x]| x.atan())?,
            Function::Sinh => self.term([x], |[x]| x.sinh())?,
            Function::Cosh => self.term([x], |[x]| x.cosh())?,
            Function::Asinh => self.term([x], |[x]| x.asinh())?,
            Function::Acosh => self.term([x], |[x]| x.acosh())?,
            Function::Atanh => self.term([x], |[x]| x.atanh())?,
            Function::RoundAway => self.term([x], |[x]| x.round_away())?,
            Function::CountOnes | Function::LeadingZeros => unreachable!("it is a function of an integer"),
        };
        self.cast(result, dtype)
    }

    /// `a * b + c`, rounded once to `float32`, or to `float64` if one of them is that.
    pub fn multiply_add(&mut self, a: Value, b: Value, c: Value) -> Result<Value> {
        let dtype = promote(self.common_type(&[a, b, c]), DType::F32);
        let fused = Expr::Fma(self.expr_as(a, dtype)?, self.expr_as(b, dtype)?, self.expr_as(c, dtype)?);
        let fused = self.exprs.intern(fused, dtype);
        self.value(fused)
    }

    /// `x` to the power `y`. That of two integers is exact until it wraps, and is rounded towards zero if `y` is negative.
    pub fn power(&mut self, x: Value, y: Value) -> Result<Value> {
        if !self.dtype(x).is_float() && !self.dtype(y).is_float() {
            return self.integer_power(x, y);
        }
        self.with_all_digits([x, y], |builder, [x, y]| {
            let dtype = builder.common_type(&[x, y]);
            let result = match builder.constant(y) {
                Some(Number::Int(count @ 0..=8)) => builder.float_product(x, count as u32, dtype)?,
                Some(Number::Float(2.0)) => builder.float_product(x, 2, dtype)?,
                Some(Number::Float(0.5)) => builder.unary(Unary::Sqrt, x)?,
                Some(Number::Float(-0.5)) => builder.unary(Unary::Rsqrt, x)?,
                // The logarithm's error grows with the exponent, so it needs more digits than the result has.
                _ => builder.float_power(x, y, if dtype.bits() < 32 { DType::F32 } else { DType::F64 })?,
            };
            builder.cast(result, dtype)
        })
    }

    fn float_product(&mut self, x: Value, count: u32, dtype: DType) -> Result<Value> {
        let working = promote(dtype, DType::F32);
        let (x, one) = (self.cast(x, working)?, self.cast(1.into(), working)?);
        (1..count)
            .try_fold(if count == 0 { one } else { x }, |product, _| self.binary(Binary::Mul, product, x))
    }

    /// Exponentiation by squaring.
    fn integer_power(&mut self, x: Value, y: Value) -> Result<Value> {
        let is_count = x.is_count() && y.is_count();
        let x = if y.is_count() && self.dtype(x).bits() < 32 { self.cast(x, DType::I32)? } else { x };
        let (own, dtype) = (self.dtype(x), promote(self.dtype(x), self.dtype(y)));
        let dtype = match self.constant(y) {
            Some(Number::Int(count @ 0..=64)) => {
                let first = if count == 0 { self.cast(1.into(), self.dtype(x))? } else { x };
                return (1..count).try_fold(first, |product, _| self.binary(Binary::Mul, product, x));
            }
            _ if is_count => DType::I64,
            _ if dtype == DType::Bool => DType::I8,
            _ if dtype == DType::U64 && own.is_signed() => DType::I64,
            _ if y.is_count() && own.bits() >= self.dtype(y).bits() => own,
            _ => dtype,
        };
        let (base, exponent) = (self.expr_as(x, dtype)?, self.integer(y, "an exponent")?);
        let ((least, most), one) = (self.range(exponent), self.exprs.int(dtype, 1));
        let bit_of = |exprs: &mut Exprs, place: u32| {
            let bit = exprs.binary_int(Binary::And, exponent, 1i128 << place);
            exprs.binary_int(Binary::Ne, bit, 0)
        };
        let (mut result, mut square) = (one, base);
        for place in 0..128 - most.max(0).leading_zeros() {
            let is_set = bit_of(&mut self.exprs, place);
            let factor = self.exprs.select(is_set, square, one);
            result = self.exprs.binary(Binary::Mul, result, factor);
            square = self.exprs.binary(Binary::Mul, square, square);
        }
        if least < 0 {
            if is_count {
                return Err(self
                    .error("this power is an integer or a float, as its exponent's sign may be")
                    .help("make the base a float, or the exponent `T.max(..., 0)`"));
            }
            // Only 1 and -1 have whole reciprocals.
            let exprs = &mut self.exprs;
            let (magnitude, is_odd, zero) =
                (exprs.unary(Unary::Abs, base), bit_of(exprs, 0), exprs.int(dtype, 0));
            let (is_unit, of_unit) =
                (exprs.binary(Binary::Eq, magnitude, one), exprs.select(is_odd, base, one));
            let (is_negative, inverse) =
                (exprs.binary_int(Binary::Lt, exponent, 0), exprs.select(is_unit, of_unit, zero));
            result = exprs.select(is_negative, inverse, result);
        }
        let value = self.value(result)?;
        Ok(if is_count { Value::count(result) } else { value })
    }

    /// 2^(y · log₂ |x|), with the signs and special cases of C's `pow`.
    fn float_power(&mut self, x: Value, y: Value, working: DType) -> Result<Value> {
        let (x, y) = (self.expr_as(x, working)?, self.expr_as(y, working)?);
        let exprs = &mut self.exprs;
        let [one, nan, infinity, half] =
            [1.0, f64::NAN, f64::INFINITY, 0.5].map(|value| exprs.float(working, value));
        let magnitude = exprs.unary(Unary::Abs, x);
        let log = exprs.unary(Unary::Log2, magnitude);
        let exponent = exprs.binary(Binary::Mul, log, y);
        let power = exprs.unary(Unary::Exp2, exponent);
        let is_unit = exprs.binary(Binary::Eq, magnitude, one);
        let power = exprs.select(is_unit, one, power);

        let is_whole = |exprs: &mut Exprs, value| {
            let floor = exprs.unary(Unary::Floor, value);
            exprs.binary(Binary::Eq, floor, value)
        };
        let halved = exprs.binary(Binary::Mul, y, half);
        let (is_integer, is_even) = (is_whole(exprs, y), is_whole(exprs, halved));
        let negated = exprs.unary(Unary::Neg, power);
        let signed = exprs.select(is_even, power, negated);
        // A negative base has no fractional power, unless it is zero or infinite.
        let (is_zero, is_infinite) =
            (exprs.binary_int(Binary::Eq, x, 0), exprs.binary(Binary::Eq, magnitude, infinity));
        let is_extreme = exprs.binary(Binary::Or, is_zero, is_infinite);
        let fractional = exprs.select(is_extreme, power, nan);
        let of_negative = exprs.select(is_integer, signed, fractional);
        let bits = exprs.reinterpret(x, if working == DType::F64 { DType::I64 } else { DType::I32 });
        let has_sign = exprs.binary_int(Binary::Lt, bits, 0);
        let result = exprs.select(has_sign, of_negative, power);
        let is_trivial = exprs.binary_int(Binary::Eq, y, 0);
        let result = exprs.select(is_trivial, one, result);
        self.value(result)
    }

    /// C's `a / b` on integers, which rounds towards zero.
    pub fn truncdiv(&mut self, a: Value, b: Value) -> Result<Value> {
        let floor = self.floordiv(a, b)?;
        if self.are_natural(a, b) {
            return Ok(floor);
        }
        let rest = self.binary(Binary::Mod, a, b)?;
        let inexact = self.binary(Binary::Ne, rest, 0.into())?;
        let negative = self.binary(Binary::Lt, floor, 0.into())?;
        let low = self.binary(Binary::And, inexact, negative)?;
        self.binary(Binary::Add, floor, low)
    }

    /// Whether two numbers are integers that are never negative. A position that wraps is checked when it is divided.
    fn are_natural(&mut self, a: Value, b: Value) -> bool {
        [a, b].into_iter().all(|value| {
            let wide = value.id().filter(|_| value.is_count()).map_or(value, |id| Value::of(self.widen(id)));
            !self.dtype(value).is_float() && self.bounds_of(wide).0 >= 0
        })
    }

    /// Rust's `a / b`, which rounds integers towards zero.
    pub fn quotient(&mut self, a: Value, b: Value) -> Result<Value> {
        if self.dtype(a).is_float() || self.dtype(b).is_float() {
            self.divide(a, b)
        } else {
            self.truncdiv(a, b)
        }
    }

    /// Rust's `a % b`, which has the sign of `a`.
    pub fn remainder(&mut self, a: Value, b: Value) -> Result<Value> {
        if self.are_natural(a, b) {
            return self.binary(Binary::Mod, a, b);
        }
        if !self.dtype(a).is_float() && !self.dtype(b).is_float() {
            let whole = self.truncdiv(a, b).and_then(|quotient| self.binary(Binary::Mul, quotient, b))?;
            return self.binary(Binary::Sub, a, whole);
        }
        let (dividend, divisor) = (self.unary(Unary::Abs, a)?, self.unary(Unary::Abs, b)?);
        let rest = self.binary(Binary::Mod, dividend, divisor)?;
        self.function_of_two(Pair::CopySign, rest, a)
    }
}
