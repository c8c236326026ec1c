//! The operators on scalars, and the types that their operands meet in.

use super::overflow::is_modular;
use super::value::{Origin, fits};
use super::view::unsigned;
use super::{Builder, Result, Value};
use crate::bind::Number;
use crate::{Binary, DType, Expr, ExprId, Unary, number};

fn signed(bits: u32) -> DType {
    let all = [DType::I8, DType::I16, DType::I32];
    all.into_iter().find(|dtype| dtype.bits() >= bits).unwrap_or(DType::I64)
}

/// The narrowest type that holds two others. A float stands for any integer, and `uint64` for a signed one.
pub(super) fn promote(a: DType, b: DType) -> DType {
    let rank = |dtype: DType| (dtype.is_float(), dtype != DType::Bool, dtype.bits());
    let (lesser, greater) = if rank(a) < rank(b) { (a, b) } else { (b, a) };
    match () {
        _ if a == b => a,
        _ if greater == DType::F8E8M0 || lesser == DType::F8E8M0 && greater == DType::F16 => DType::F32,
        // Neither of two floats of one size holds the other.
        _ if lesser.is_float() && lesser.bits() == greater.bits() => DType::F32,
        _ if !lesser.is_int() || !greater.is_int() || a.is_signed() == b.is_signed() => greater,
        _ => match if a.is_signed() { (a, b) } else { (b, a) } {
            (_, DType::U64) => DType::U64,
            (with_sign, without) => signed(with_sign.bits().max(2 * without.bits())),
        },
    }
}

impl Builder {
    /// The least and greatest values of an integer or a `bool`.
    pub(super) fn bounds_of(&mut self, value: Value) -> (i128, i128) {
        match (value.literal(), value.id()) {
            (Some(Number::Int(int)), _) => (int, int),
            (_, Some(id)) => self.range(id),
            _ => (0, 1),
        }
    }

    /// The type in which values keep their numbers.
    pub(super) fn common_type(&mut self, values: &[Value]) -> DType {
        let types: Vec<DType> = values.iter().map(|&value| self.dtype(value)).collect();
        let dtype = types.iter().copied().fold(DType::Bool, promote);
        let mut integers = Vec::new();
        for (&value, own) in values.iter().zip(&types).filter(|(_, own)| own.is_int()) {
            integers.push((value, *own, self.bounds_of(value)));
        }
        if let Some(format) = number::format(dtype) {
            let holds = |&(value, own, bounds): &(Value, DType, (i128, i128))| {
                let (low, high) = if value.is_count() { bounds } else { number::int_range(own) };
                let is_exact = |int: i128| {
                    number::decode_float(dtype, number::encode_float(dtype, int as f64)) == int as f64
                };
                is_exact(low)
                    && is_exact(high)
                    && (low == high || low.abs().max(high) <= 2 << format.mantissa)
            };
            return if integers.iter().all(holds) { dtype } else { DType::F32 };
        }
        // A number that is never negative needs no sign, and a literal no more bits than it has.
        let widest = types.iter().filter(|own| own.is_int() && !own.is_signed()).max_by_key(|own| own.bits());
        let suits = |widest: DType, &(value, own, (low, high)): &(Value, DType, (i128, i128))| {
            low >= 0
                && fits(widest, high)
                && (own.bits() <= widest.bits() || value.is_count() && widest.bits() >= 32)
        };
        match widest {
            Some(&widest) if dtype.is_int() && integers.iter().all(|each| suits(widest, each)) => widest,
            _ => dtype,
        }
    }

    /// Refuses to take a number that may be negative as a `uint64`.
    pub(super) fn check_signs(&mut self, values: &[Value], dtype: DType) -> Result<()> {
        if dtype == DType::U64 && values.iter().any(|&value| self.bounds_of(value).0 < 0) {
            return Err(self
                .error("no integer type holds both a uint64 and a number that may be negative")
                .help("convert one of them with `T.uint64(...)` or `T.int64(...)`"));
        }
        Ok(())
    }

    /// `op(value)`. A function of floats takes an integer as `float32`, and rounding leaves one alone.
    pub fn unary(&mut self, op: Unary, value: Value) -> Result<Value> {
        let given = self.dtype(value);
        let dtype = match op {
            Unary::Not if given.is_float() => {
                return Err(self.error(format!("`~` needs an integer or a bool, and this is {given}")));
            }
            Unary::Neg | Unary::Abs if given == DType::Bool => DType::I32,
            Unary::Not | Unary::Neg | Unary::Abs => given,
            _ if given.is_float() => given,
            Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => return Ok(value),
            _ => DType::F32,
        };
        if dtype.is_float() {
            return self.with_all_digits([value], |builder, [value]| {
                let id = builder.expr_as(value, promote(builder.dtype(value), dtype))?;
                let id = builder.exprs.unary(op, id);
                builder.value(id)
            });
        }
        let [value] = if op == Unary::Abs { self.unwrapped([value]) } else { [value] };
        let id = self.expr_as(value, promote(self.dtype(value), dtype))?;
        let id = self.exprs.unary(op, id);
        let result = self.value(id)?;
        Ok(match value.origin() {
            Origin::Count if dtype.is_int() => self.count_of(id),
            origin @ Origin::Mixed(_) if op != Unary::Abs => result.with(origin),
            _ if op == Unary::Neg && given.is_int() && given.bits() < 32 => {
                let wide = self.expr_as(value, DType::I64)?;
                result.with(Origin::Provisional(self.exprs.unary(op, wide)))
            }
            _ => result,
        })
    }

    /// `op(a, b)`, after promotion. [`Binary::Div`] floors integers and divides floats.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        use Binary::*;
        if !self.dtype(a).is_float() && !self.dtype(b).is_float() {
            return self.integer_binary(op, a, b);
        }
        if matches!(op, And | Or | Xor | Shl | Shr) {
            let dtype = promote(self.dtype(a), self.dtype(b));
            return Err(self
                .error(format!("bit operations need integers, and this is on {dtype}"))
                .help("`T.reinterpret` gives a float's bits"));
        }
        self.with_all_digits([a, b], |builder, [a, b]| {
            let dtype = builder.common_type(&[a, b]);
            builder.apply(op, [a, b], dtype).and_then(|id| builder.value(id))
        })
    }

    fn apply(&mut self, op: Binary, [a, b]: [Value; 2], dtype: DType) -> Result<ExprId> {
        let (a, b) = (self.expr_as(a, dtype)?, self.expr_as(b, dtype)?);
        if matches!(op, Binary::Div | Binary::Mod) && self.exprs.as_int(b) == Some(0) {
            return Err(self.error("division by zero"));
        }
        Ok(self.exprs.binary(op, a, b))
    }

    fn integer_binary(&mut self, op: Binary, a: Value, b: Value) -> Result<Value> {
        use Binary::*;
        let given = [a, b].map(|value| self.dtype(value));
        if let Some(exact) = self.of_constant_counts(op, a, b) {
            return Ok(exact);
        }
        let mut operands = self.operands_of(op, [a, b]);
        let mut dtype = match op {
            And | Or | Xor | Shl | Shr => self.bitwise_type(op, &mut operands)?,
            Add | Sub | Mul => self.modular_type(operands),
            _ => self.common_type(&operands),
        };
        if dtype == DType::Bool && !matches!(op, And | Or | Xor | Eq | Ne) {
            dtype = DType::I32;
        }
        if !is_modular(op) && self.kernel.is_for_tilelang {
            self.check_upper_bits(operands, dtype)?;
        }
        if dtype == DType::U64 && !is_modular(op) && op != Shr {
            let may_be_negative = operands.iter().position(|&value| self.bounds_of(value).0 < 0);
            match may_be_negative {
                Some(side) if op.compares() => return self.compare_across_signs(op, operands, side),
                _ => self.check_signs(&operands, dtype)?,
            }
        }
        if dtype == DType::I64
            && !op.compares()
            && operands.iter().any(|side| side.literal().is_some() && self.dtype(*side) == dtype)
        {
            // A loaded index that meets a size past 2³¹ must not have wrapped on its way there. NumPy refuses such
            // arithmetic, but it has a meaning for a comparison.
            for operand in &mut operands {
                if operand.origin() == Origin::Typed && self.dtype(*operand) == DType::I32 {
                    *operand = self.expr(*operand).map(|id| Value::of(self.widen(id)))?;
                }
            }
        }
        let id = self.apply(op, operands, dtype)?;
        let result = self.value(id)?;
        if op.compares() || dtype == DType::Bool {
            return Ok(result);
        }
        if a.is_count() && b.is_count() && dtype != DType::U64 {
            return Ok(if is_modular(op) || given.contains(&DType::I64) {
                self.count_of(id)
            } else {
                self.narrowed(id)
            });
        }
        let bits_in_c = |value: &Value| match value.origin() {
            Origin::Mixed(unsigned) => unsigned.bits(),
            _ => value.id().map_or(0, |id| self.exprs.dtype(id).bits()),
        };
        let bits = [a, b].iter().map(bits_in_c).max().unwrap_or(0);
        let is_mixed = [a, b].iter().any(|value| matches!(value.origin(), Origin::Mixed(_)))
            || a.id().and(b.id()).is_some() && given[0].is_signed() != given[1].is_signed();
        Ok(match () {
            _ if !is_modular(op) => result,
            _ if is_mixed && dtype.bits() > bits => result.with(Origin::Mixed(unsigned(bits))),
            _ if dtype.bits() < 32 => {
                result.with(Origin::Provisional(self.apply(op, operands, DType::I64)?))
            }
            _ => result,
        })
    }

    /// The type of a sum or a product. Beside an unsigned word, a count is one too, as in NumPy.
    fn modular_type(&mut self, [a, b]: [Value; 2]) -> DType {
        for (count, other) in [(a, b), (b, a)] {
            let (own, word) = (self.dtype(count), self.dtype(other));
            if count.is_count() && matches!(word, DType::U32 | DType::U64) {
                let (low, high) = self.bounds_of(count);
                if own == DType::I32 || fits(word, low) && fits(word, high) {
                    return word;
                }
            }
        }
        promote(self.dtype(a), self.dtype(b))
    }

    /// The type of a bit operation. A literal takes the other side's, if that has the bits for it.
    fn bitwise_type(&mut self, op: Binary, operands: &mut [Value; 2]) -> Result<DType> {
        let is_shift = matches!(op, Binary::Shl | Binary::Shr);
        for side in 0..2 {
            let (own, other) = (self.dtype(operands[1 - side]), operands[1 - side]);
            let Some(Number::Int(int)) =
                operands[side].literal().filter(|_| own.is_int() && !other.is_count())
            else {
                continue;
            };
            // What a mask such as `0xFF` leaves of an `int8` is never negative, so it needs a wider type.
            let is_bits = !is_shift && (op != Binary::And || int < 0);
            if fits(own, int) || is_bits && (-(1 << (own.bits() - 1))..1 << own.bits()).contains(&int) {
                operands[side] = self.cast(operands[side], own)?;
                return Ok(own);
            }
        }
        let [value, count] = operands.map(|operand| self.dtype(operand));
        Ok(match () {
            _ if !is_shift => self.modular_type(*operands),
            _ if value.is_int() && value.bits() >= count.bits() => value,
            _ if value.is_signed() => signed(count.bits()),
            _ => promote(value, count),
        })
    }

    /// A comparison of a `uint64` with a signed number, which is on this side.
    fn compare_across_signs(&mut self, op: Binary, operands: [Value; 2], side: usize) -> Result<Value> {
        let number = self.expr_as(operands[side], DType::I64)?;
        let (is_negative, bits) =
            (self.exprs.binary_int(Binary::Lt, number, 0), self.apply(op, operands, DType::U64)?);
        let holds = op == Binary::Ne || op != Binary::Eq && side == 0;
        self.select(Value::of(is_negative), holds.into(), Value::of(bits))
    }

    /// Refuses to look at upper bits that TileLang's C keeps and NumPy does not, or the other way round.
    fn check_upper_bits(&mut self, operands: [Value; 2], dtype: DType) -> Result<()> {
        let scrambles =
            |node: &Expr| matches!(node, Expr::Binary(Binary::Mul | Binary::Shl | Binary::Xor, ..));
        for value in operands {
            let (message, other) = match (value.origin(), value.id()) {
                (Origin::Mixed(DType::U32), Some(id))
                    if self.exprs.any(id, scrambles) && !self.always_fits(id, DType::U32) =>
                {
                    (
                        "arithmetic on uint32 and int32 wraps at 32 bits in TileLang, and not in NumPy",
                        DType::U32,
                    )
                }
                (Origin::Provisional(wide), _)
                    if dtype == self.dtype(value) && dtype.bits() < 32 && !self.always_fits(wide, dtype) =>
                {
                    ("narrow integers keep their upper bits up to here in TileLang, and not in NumPy", dtype)
                }
                _ => continue,
            };
            return Err(self
                .error(message)
                .help(format!("say which is meant, with `T.{other}(...)` or `T.int64(...)`")));
        }
        Ok(())
    }

    /// Python's `a / b`.
    pub fn divide(&mut self, a: Value, b: Value) -> Result<Value> {
        let has_float = self.dtype(a).is_float() || self.dtype(b).is_float();
        let a = if has_float { a } else { self.to_float(a)? };
        self.binary(Binary::Div, a, b)
    }

    /// Python's `a // b`.
    pub fn floordiv(&mut self, a: Value, b: Value) -> Result<Value> {
        if !self.dtype(a).is_float() && !self.dtype(b).is_float() {
            return self.binary(Binary::Div, a, b);
        }
        // The quotient may round up to a whole number, as that of 1 and 0.1 does. The remainder is exact.
        self.with_all_digits([a, b], |builder, [a, b]| {
            let dtype = builder.common_type(&[a, b]);
            let working = promote(dtype, DType::F32);
            let (a, b) = (builder.expr_as(a, working)?, builder.expr_as(b, working)?);
            let exprs = &mut builder.exprs;
            let rest = exprs.binary(Binary::Mod, a, b);
            let whole = exprs.binary(Binary::Sub, a, rest);
            let (quotient, plain) = (exprs.binary(Binary::Div, whole, b), exprs.binary(Binary::Div, a, b));
            let (quotient, is_nan) =
                (exprs.unary(Unary::Round, quotient), exprs.binary(Binary::Ne, quotient, quotient));
            // That fails where `b` is zero, or infinite with the other sign.
            let (by_zero, is_number) =
                (exprs.binary_int(Binary::Eq, b, 0), exprs.binary(Binary::Eq, rest, rest));
            let minus_one = exprs.int(working, -1);
            let by_infinity = exprs.select(is_number, minus_one, rest);
            let special = exprs.select(by_zero, plain, by_infinity);
            // A zero has the sign of the plain quotient.
            let (is_zero, zero) =
                (exprs.binary_int(Binary::Eq, quotient, 0), exprs.binary_int(Binary::Mul, plain, 0));
            let quotient = exprs.select(is_zero, zero, quotient);
            let result = exprs.select(is_nan, special, quotient);
            builder.cast(Value::of(result), dtype)
        })
    }

    /// The quotient, rounded up.
    pub fn ceildiv(&mut self, a: Value, b: Value) -> Result<Value> {
        if self.dtype(a).is_float() || self.dtype(b).is_float() {
            let quotient = self.binary(Binary::Div, a, b)?;
            return self.unary(Unary::Ceil, quotient);
        }
        if self.bounds_of(b).0 >= 0 {
            let less = self.binary(Binary::Sub, b, 1.into())?;
            let sum = self.binary(Binary::Add, a, less)?;
            return self.binary(Binary::Div, sum, b);
        }
        let dtype = promote(self.dtype(a), self.dtype(b));
        let a = if self.dtype(a).is_signed() { a } else { self.cast(a, dtype)? };
        let negated = self.binary(Binary::Sub, 0.into(), a)?;
        let quotient = self.binary(Binary::Div, negated, b)?;
        self.unary(Unary::Neg, quotient)
    }

    /// `a if condition else b`, where both sides have already been computed.
    pub fn select(&mut self, condition: Value, a: Value, b: Value) -> Result<Value> {
        let condition = self.expr_as(condition, DType::Bool)?;
        let result = self.with_all_digits([a, b], |builder, [a, b]| {
            let dtype = builder.common_type(&[a, b]);
            builder.check_signs(&[a, b], dtype)?;
            let (a, b) = (builder.expr_as(a, dtype)?, builder.expr_as(b, dtype)?);
            let id = match (dtype, builder.exprs.as_int(a), builder.exprs.as_int(b)) {
                (DType::Bool, _, Some(0)) => builder.exprs.binary(Binary::And, condition, a),
                (DType::Bool, Some(1), _) => builder.exprs.binary(Binary::Or, condition, b),
                _ => builder.exprs.select(condition, a, b),
            };
            builder.value(id)
        })?;
        let is_count = a.is_count() && b.is_count() && self.dtype(result).is_signed();
        Ok(if is_count { result.with(Origin::Count) } else { result })
    }
}
