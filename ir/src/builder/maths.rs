//! Mathematical functions that the IR has no operation for, written with those that it has.

use super::{Builder, Result, Value};
use crate::bind::Number;
use crate::{Binary, DType, Unary};

/// A function of one float. Narrow floats are computed in `float32` and rounded once.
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
}

impl Builder {
    /// The type of a float function's result, and the type that it is computed in.
    fn float_types(&self, value: Value) -> (DType, DType) {
        let given = self.dtype(value);
        (if given.is_float() { given } else { DType::F32 }, super::value::promote(given, DType::F32))
    }

    /// `function(x)`.
    pub fn function(&mut self, function: Function, x: Value) -> Result<Value> {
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
            Function::Log1p => {
                // With u = 1 + x rounded, ln(u) · x / (u - 1) cancels the rounding.
                let u = self.binary(Binary::Add, x, 1.into())?;
                let rounded = self.binary(Binary::Sub, u, 1.into())?;
                let exact = self.binary(Binary::Eq, rounded, x)?;
                let ratio = self.binary(Binary::Div, x, rounded)?;
                let ratio = self.select(exact, 1.into(), ratio)?;
                let log = self.unary(Unary::Log, u)?;
                let product = self.binary(Binary::Mul, log, ratio)?;
                let tiny = self.binary(Binary::Eq, u, 1.into())?;
                self.select(tiny, x, product)?
            }
        };
        self.cast(result, dtype)
    }

    /// `x` to the power `y`. A small whole constant power is a product; any other is computed in floats.
    pub fn power(&mut self, x: Value, y: Value) -> Result<Value> {
        if let Some(Number::Int(count @ 0..=64)) = self.constant(y) {
            let mut result = self.cast(1.into(), self.dtype(x))?;
            for step in 0..count {
                result = if step == 0 { x } else { self.binary(Binary::Mul, result, x)? };
            }
            return Ok(result);
        }
        let x = self.cast(x, super::value::promote(self.dtype(x), self.dtype(y)))?;
        let (dtype, working) = self.float_types(x);
        let (x, y) = (self.cast(x, working)?, self.cast(y, working)?);
        let magnitude = self.unary(Unary::Abs, x)?;
        let log = self.unary(Unary::Log2, magnitude)?;
        let exponent = self.binary(Binary::Mul, log, y)?;
        let positive = self.unary(Unary::Exp2, exponent)?;
        // A negative base needs a whole power, and an odd one keeps its sign.
        let parity = self.binary(Binary::Mod, y, 2.into())?;
        let (even, odd) =
            (self.binary(Binary::Eq, parity, 0.into())?, self.binary(Binary::Eq, parity, 1.into())?);
        let negated = self.unary(Unary::Neg, positive)?;
        let signed = self.select(odd, negated, f64::NAN.into())?;
        let signed = self.select(even, positive, signed)?;
        let negative = self.binary(Binary::Lt, x, 0.into())?;
        let result = self.select(negative, signed, positive)?;
        let (zero, one) = (self.binary(Binary::Eq, y, 0.into())?, self.binary(Binary::Eq, x, 1.into())?);
        let trivial = self.binary(Binary::Or, zero, one)?;
        let result = self.select(trivial, 1.into(), result)?;
        self.cast(result, dtype)
    }

    /// C's `a / b` on integers, which rounds towards zero.
    pub fn truncdiv(&mut self, a: Value, b: Value) -> Result<Value> {
        let floor = self.floordiv(a, b)?;
        let rest = self.binary(Binary::Mod, a, b)?;
        let inexact = self.binary(Binary::Ne, rest, 0.into())?;
        let negative = self.binary(Binary::Lt, floor, 0.into())?;
        let low = self.binary(Binary::And, inexact, negative)?;
        self.binary(Binary::Add, floor, low)
    }
}
