//! Expressions, each emitted where it is first needed. None is ever poison or undefined behaviour.

use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, BasicValueEnum, FastMathFlags, FloatValue, IntValue};
use inkwell::{FloatPredicate, IntPredicate};
use wavetile_ir::{Binary, DType, Expr, ExprId, Type, Unary};

use crate::function::{Emitted, Emitter, stored_type};

/// How an overloaded intrinsic's name spells a type.
fn suffix(dtype: DType) -> String {
    match dtype {
        DType::BF16 => "bf16".to_owned(),
        DType::Bool => "i1".to_owned(),
        _ => format!("{}{}", if dtype.is_float() { 'f' } else { 'i' }, dtype.bits()),
    }
}

impl<'c> Emitter<'_, 'c> {
    pub fn ty(&self, ty: Type) -> BasicTypeEnum<'c> {
        let element = if ty.dtype == DType::Bool {
            self.context.bool_type().into()
        } else {
            stored_type(self.context, ty.dtype)
        };
        match element {
            _ if ty.length == 1 => element,
            BasicTypeEnum::FloatType(float) => float.vec_type(ty.length).into(),
            int => int.into_int_type().vec_type(ty.length).into(),
        }
    }

    pub fn int(&mut self, id: ExprId) -> Emitted<IntValue<'c>> {
        Ok(self.value(id)?.into_int_value())
    }

    fn pure(
        &self,
        name: &str,
        arguments: &[BasicValueEnum<'c>],
        result: DType,
    ) -> Emitted<BasicValueEnum<'c>> {
        Ok(self.intrinsic(name, arguments, &[self.ty(result.into())])?.expect("it has a result"))
    }

    fn overloaded(
        &self,
        name: &str,
        arguments: &[BasicValueEnum<'c>],
        dtype: DType,
    ) -> Emitted<BasicValueEnum<'c>> {
        self.pure(&format!("llvm.{name}.{}", suffix(dtype)), arguments, dtype)
    }

    /// The thread's index. The mask tells the early passes its range, and the late ones remove it.
    pub fn thread(&self) -> Emitted<IntValue<'c>> {
        let index = self.pure(self.machine.thread, &[], DType::I32)?.into_int_value();
        self.builder.build_and(
            index,
            index.get_type().const_int((self.threads.next_power_of_two() - 1).into(), false),
            "",
        )
    }

    pub fn value(&mut self, id: ExprId) -> Emitted<BasicValueEnum<'c>> {
        if let Some(&value) = self.values.get(&id) {
            return Ok(value);
        }
        let exprs = &self.kernel.exprs;
        let (dtype, ty) = (exprs.dtype(id), self.ty(exprs.ty(id)));
        // The last step of a long sum adds its two chains.
        if let Expr::Binary(Binary::Add, a, b) = exprs[id]
            && [a, b].iter().all(|&side| matches!(exprs[side], Expr::Binary(Binary::Add, ..)))
        {
            self.pair(a, b)?;
        }
        let position = |index: u32| self.context.i32_type().const_int(index.into(), false);
        let value = match exprs[id] {
            Expr::Const(bits) if ty.is_int_type() => ty.into_int_type().const_int(bits, false).into(),
            Expr::Const(bits) => {
                let same_size =
                    [DType::U16, DType::U32, DType::U64].into_iter().find(|int| int.bits() == dtype.bits());
                let int = stored_type(self.context, same_size.expect("LLVM's floats have these sizes"))
                    .into_int_type();
                self.builder.build_bit_cast(int.const_int(bits, false), ty, "")?
            }
            Expr::Var(var) => return Ok(self.vars[&var]),
            Expr::Thread => self.thread()?.into(),
            Expr::Workgroup(axis) => {
                let index = self.pure(self.machine.workgroup[usize::from(axis)], &[], dtype)?;
                match self.origins[usize::from(axis)] {
                    Some(origin) => self.builder.build_int_add(index.into_int_value(), origin, "")?.into(),
                    None => index,
                }
            }
            Expr::Address(buffer) => {
                self.builder.build_ptr_to_int(self.buffers[&buffer], ty.into_int_type(), "")?.into()
            }
            Expr::TensorMap(index) => self
                .builder
                .build_ptr_to_int(self.tensor_maps[index as usize], ty.into_int_type(), "")?
                .into(),
            Expr::Unary(op, a) => {
                let a = self.value(a)?;
                self.unary(op, a, dtype)?
            }
            Expr::Binary(op, a, b) => match (self.value(a)?, self.value(b)?) {
                (BasicValueEnum::FloatValue(x), BasicValueEnum::FloatValue(y)) => {
                    self.on_floats(op, x, y, exprs.dtype(a))?
                }
                (x, y) => self.on_ints(op, x.into_int_value(), y.into_int_value(), exprs.dtype(a))?.into(),
            },
            Expr::Select(condition, a, b) => {
                let (condition, a, b) = (self.int(condition)?, self.value(a)?, self.value(b)?);
                self.builder.build_select(condition, a, b, "")?
            }
            Expr::Fma(a, b, c) => {
                let operands = [self.value(a)?, self.value(b)?, self.value(c)?];
                self.overloaded("fma", &operands, dtype)?
            }
            // From a byte of a vector, LLVM would make a vector of 4-bit elements, and take it apart in memory.
            Expr::Cast(a)
                if let Expr::Cast(byte) = exprs[a]
                    && (exprs.dtype(byte), exprs.dtype(a)) == (DType::U8, DType::U4) =>
            {
                let byte = self.value(byte)?.into_int_value();
                let low = self.builder.build_and(byte, byte.get_type().const_int(15, false), "")?;
                self.convert(low.into(), DType::U8, dtype)?
            }
            Expr::Cast(a) => {
                let value = self.value(a)?;
                self.convert(value, exprs.dtype(a), dtype)?
            }
            Expr::Reinterpret(a) => {
                let value = self.value(a)?;
                let value = if exprs.dtype(a) == DType::Bool {
                    self.convert(value, DType::Bool, DType::U8)?
                } else {
                    value
                };
                if dtype == DType::Bool {
                    self.loaded(value, dtype)?
                } else {
                    self.builder.build_bit_cast(value, ty, "")?
                }
            }
            Expr::Vector(ref items) => self.vector(items, exprs.ty(id))?.into(),
            Expr::Extract(a, index) => {
                let (index, vector) = (position(index), self.value(a)?.into_vector_value());
                self.builder.build_extract_element(vector, index, "")?
            }
        };
        self.values.insert(id, value);
        self.emitted.push(id);
        Ok(value)
    }

    fn unary(&self, op: Unary, a: BasicValueEnum<'c>, dtype: DType) -> Emitted<BasicValueEnum<'c>> {
        let [exp2, log2, rsqrt, reciprocal] = self.machine.functions;
        match op {
            Unary::Neg if dtype.is_float() => {
                Ok(self.builder.build_float_neg(a.into_float_value(), "")?.into())
            }
            Unary::Neg => Ok(self.builder.build_int_neg(a.into_int_value(), "")?.into()),
            Unary::Not => Ok(self.builder.build_not(a.into_int_value(), "")?.into()),
            Unary::Popcount => self.overloaded("ctpop", &[a], dtype),
            Unary::Abs if dtype.is_float() => self.overloaded("fabs", &[a], dtype),
            Unary::Abs if dtype.is_signed() => {
                self.overloaded("abs", &[a, self.context.bool_type().const_zero().into()], dtype)
            }
            _ if !dtype.is_float() => Ok(a),
            Unary::Floor => self.overloaded("floor", &[a], dtype),
            Unary::Ceil => self.overloaded("ceil", &[a], dtype),
            Unary::Trunc => self.overloaded("trunc", &[a], dtype),
            Unary::Round => self.overloaded("roundeven", &[a], dtype),
            Unary::Sqrt => self.overloaded("sqrt", &[a], dtype),
            Unary::Exp2 => self.pure(exp2, &[a], dtype),
            Unary::Log2 => self.pure(log2, &[a], dtype),
            Unary::Rsqrt => self.pure(rsqrt, &[a], dtype),
            Unary::Reciprocal => self.pure(reciprocal, &[a], dtype),
            _ => unreachable!("{op:?} is built from other functions before LLVM"),
        }
    }

    pub fn on_floats(
        &self,
        op: Binary,
        a: FloatValue<'c>,
        b: FloatValue<'c>,
        dtype: DType,
    ) -> Emitted<BasicValueEnum<'c>> {
        let compare = |predicate| Ok(self.builder.build_float_compare(predicate, a, b, "")?.into());
        let fusable = |value: FloatValue<'c>| {
            if let Some(instruction) = value.as_instruction_value() {
                instruction
                    .set_fast_math_flags(FastMathFlags::AllowContract)
                    .expect("it is float arithmetic");
            }
            Ok(value.into())
        };
        match op {
            Binary::Add => fusable(self.builder.build_float_add(a, b, "")?),
            Binary::Sub => fusable(self.builder.build_float_sub(a, b, "")?),
            Binary::Mul => fusable(self.builder.build_float_mul(a, b, "")?),
            Binary::Div => Ok(self.builder.build_float_div(a, b, "")?.into()),
            Binary::Min => self.overloaded("minimumnum", &[a.into(), b.into()], dtype),
            Binary::Max => self.overloaded("maximumnum", &[a.into(), b.into()], dtype),
            Binary::Eq => compare(FloatPredicate::OEQ),
            Binary::Ne => compare(FloatPredicate::UNE),
            Binary::Lt => compare(FloatPredicate::OLT),
            Binary::Le => compare(FloatPredicate::OLE),
            _ => unreachable!("the verifier keeps {op:?} to integers"),
        }
    }

    fn pick(&self, condition: IntValue<'c>, a: IntValue<'c>, b: IntValue<'c>) -> Emitted<IntValue<'c>> {
        Ok(self.builder.build_select(condition, a, b, "")?.into_int_value())
    }

    pub fn on_ints(
        &self,
        op: Binary,
        a: IntValue<'c>,
        b: IntValue<'c>,
        dtype: DType,
    ) -> Emitted<IntValue<'c>> {
        let (builder, ty, signed) = (&self.builder, a.get_type(), dtype.is_signed());
        let compare = |[if_unsigned, if_signed]: [IntPredicate; 2]| {
            builder.build_int_compare(if signed { if_signed } else { if_unsigned }, a, b, "")
        };
        let less = [IntPredicate::ULT, IntPredicate::SLT];
        match op {
            Binary::Add => builder.build_int_add(a, b, ""),
            Binary::Sub => builder.build_int_sub(a, b, ""),
            Binary::Mul => builder.build_int_mul(a, b, ""),
            Binary::And => builder.build_and(a, b, ""),
            Binary::Or => builder.build_or(a, b, ""),
            Binary::Xor => builder.build_xor(a, b, ""),
            Binary::Eq => compare([IntPredicate::EQ; 2]),
            Binary::Ne => compare([IntPredicate::NE; 2]),
            Binary::Lt => compare(less),
            Binary::Le => compare([IntPredicate::ULE, IntPredicate::SLE]),
            Binary::Min => self.pick(compare(less)?, a, b),
            Binary::Max => self.pick(compare(less)?, b, a),
            Binary::Shl | Binary::Shr => {
                let most = ty.const_int((ty.get_bit_width() - 1).into(), false);
                let in_range = builder.build_int_compare(IntPredicate::ULE, b, most, "")?;
                let count = self.pick(in_range, b, most)?;
                let shifted = if op == Binary::Shl {
                    builder.build_left_shift(a, count, "")?
                } else {
                    builder.build_right_shift(a, count, signed, "")?
                };
                if signed && op == Binary::Shr {
                    Ok(shifted)
                } else {
                    self.pick(in_range, shifted, ty.const_zero())
                }
            }
            Binary::Div | Binary::Mod => self.divide(op == Binary::Div, a, b, signed),
        }
    }

    /// Python's `//` or `%`.
    fn divide(
        &self,
        quotient: bool,
        a: IntValue<'c>,
        b: IntValue<'c>,
        signed: bool,
    ) -> Emitted<IntValue<'c>> {
        let (builder, ty) = (&self.builder, a.get_type());
        let (zero, one) = (ty.const_zero(), ty.const_int(1, false));
        if let Some(by) = b.get_sign_extended_constant().filter(|&by| by > 0 && by.count_ones() == 1) {
            let (count, mask) = (ty.const_int(by.ilog2().into(), false), ty.const_int(by as u64 - 1, false));
            return if quotient {
                builder.build_right_shift(a, count, signed, "")
            } else {
                builder.build_and(a, mask, "")
            };
        }
        // Dividing by 0 or -1 may be undefined in LLVM. For both, a * b is the quotient and 0 the remainder.
        let (lifted, limit) = if signed { (builder.build_int_add(b, one, "")?, one) } else { (b, zero) };
        let special = builder.build_int_compare(IntPredicate::ULE, lifted, limit, "")?;
        let by = self.pick(special, one, b)?;
        let (mut whole, mut rest) = if signed {
            (builder.build_int_signed_div(a, by, "")?, builder.build_int_signed_rem(a, by, "")?)
        } else {
            (builder.build_int_unsigned_div(a, by, "")?, builder.build_int_unsigned_rem(a, by, "")?)
        };
        if signed {
            let opposed =
                builder.build_int_compare(IntPredicate::SLT, builder.build_xor(rest, by, "")?, zero, "")?;
            let too_high = builder.build_and(
                opposed,
                builder.build_int_compare(IntPredicate::NE, rest, zero, "")?,
                "",
            )?;
            whole = builder.build_int_sub(whole, self.pick(too_high, one, zero)?, "")?;
            rest = builder.build_int_add(rest, self.pick(too_high, by, zero)?, "")?;
        }
        if quotient { self.pick(special, builder.build_int_mul(a, b, "")?, whole) } else { Ok(rest) }
    }

    /// `Expr::Cast`, between types that LLVM has.
    pub fn convert(&self, value: BasicValueEnum<'c>, from: DType, to: DType) -> Emitted<BasicValueEnum<'c>> {
        let (builder, ty) = (&self.builder, self.ty(to.into()));
        Ok(match (value, ty) {
            (BasicValueEnum::FloatValue(x), _) if to == DType::Bool => {
                self.on_floats(Binary::Ne, x, x.get_type().const_zero(), from)?
            }
            (BasicValueEnum::IntValue(x), _) if to == DType::Bool => {
                self.on_ints(Binary::Ne, x, x.get_type().const_zero(), from)?.into()
            }
            (BasicValueEnum::FloatValue(x), BasicTypeEnum::FloatType(ty)) => {
                builder.build_float_cast(x, ty, "")?.into()
            }
            (BasicValueEnum::FloatValue(_), _) => {
                let name = format!(
                    "llvm.fpto{}i.sat.{}.{}",
                    if to.is_signed() { 's' } else { 'u' },
                    suffix(to),
                    suffix(from)
                );
                self.pure(&name, &[value], to)?
            }
            (x, BasicTypeEnum::FloatType(ty)) if from.is_signed() => {
                builder.build_signed_int_to_float(x.into_int_value(), ty, "")?.into()
            }
            (x, BasicTypeEnum::FloatType(ty)) => {
                builder.build_unsigned_int_to_float(x.into_int_value(), ty, "")?.into()
            }
            (x, ty) => builder
                .build_int_cast_sign_flag(x.into_int_value(), ty.into_int_type(), from.is_signed(), "")?
                .into(),
        })
    }
}
