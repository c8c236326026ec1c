//! Packed maths: two neighbouring elements that are computed alike are computed by one instruction.

use inkwell::types::VectorType;
use inkwell::values::{BasicValue, BasicValueEnum, FastMathFlags, VectorValue};
use wavetile_ir::{Binary, DType, Expr, ExprId, Type, Unary};

use crate::function::{Emitted, Emitter};

impl<'c> Emitter<'_, 'c> {
    /// Emits two expressions that are not there yet, in pairs as far down as they have the same form.
    pub fn pair(&mut self, a: ExprId, b: ExprId) -> Emitted {
        let exprs = &self.kernel.exprs;
        let (ty, is_new) = (exprs.ty(a), |id| !self.values.contains_key(&id));
        // A node's operands are older than it, and so the older of the two may be part of the other.
        let mut is_chain = false;
        exprs[a.max(b)].for_each(|operand| is_chain |= operand == a.min(b));
        if a == b
            || is_chain
            || !is_new(a)
            || !is_new(b)
            || ty != exprs.ty(b)
            || ty.length > 1
            || !ty.dtype.is_float()
        {
            return Ok(());
        }
        let (is_packed, both) = (self.machine.packed.contains(&ty.dtype), self.ty(Type { length: 2, ..ty }));
        let packed: BasicValueEnum = match (&exprs[a], &exprs[b]) {
            (
                &Expr::Binary(op @ (Binary::Add | Binary::Sub | Binary::Mul), x, y),
                &Expr::Binary(same, z, w),
            ) if op == same && is_packed => {
                let (left, right) = (self.two(x, z)?, self.two(y, w)?);
                let result = match op {
                    Binary::Add => self.builder.build_float_add(left, right, "")?,
                    Binary::Sub => self.builder.build_float_sub(left, right, "")?,
                    _ => self.builder.build_float_mul(left, right, "")?,
                };
                if let Some(instruction) = result.as_instruction_value() {
                    instruction
                        .set_fast_math_flags(FastMathFlags::AllowContract)
                        .expect("it is float arithmetic");
                }
                result.into()
            }
            (&Expr::Fma(x, y, z), &Expr::Fma(u, v, w)) if is_packed => {
                let operands = [self.two(x, u)?.into(), self.two(y, v)?.into(), self.two(z, w)?.into()];
                let name = format!("llvm.fma.v2f{}", ty.dtype.bits());
                self.intrinsic(&name, &operands, &[both])?.expect("it has a result")
            }
            (&Expr::Cast(x), &Expr::Cast(y))
                if ty.dtype.bits() == 16 && [x, y].iter().all(|&from| exprs.dtype(from) == DType::F32) =>
            {
                let wide = self.two(x, y)?;
                let is_by_hand = ty.dtype == DType::BF16 && !self.machine.rounds_to_bfloat;
                if is_by_hand && self.is_quiet(x) && self.is_quiet(y) {
                    self.builder.build_bit_cast(self.upper_halves_rounded(wide)?, both, "")?
                } else {
                    self.builder.build_float_trunc(wide, both.into_vector_type(), "")?.into()
                }
            }
            (&Expr::Cast(x), &Expr::Cast(y)) | (&Expr::Unary(_, x), &Expr::Unary(_, y)) => {
                self.pair(x, y)?;
                return self.value(a).and(self.value(b)).map(drop);
            }
            (&Expr::Binary(_, x, y), &Expr::Binary(_, z, w))
            | (&Expr::Select(_, x, y), &Expr::Select(_, z, w)) => {
                self.pair(x, z).and(self.pair(y, w))?;
                return self.value(a).and(self.value(b)).map(drop);
            }
            _ => return Ok(()),
        };
        for (position, id) in (0..).zip([a, b]) {
            let position = self.context.i32_type().const_int(position, false);
            let value = self.builder.build_extract_element(packed.into_vector_value(), position, "")?;
            if self.values.insert(id, value).is_none() {
                self.emitted.push(id);
            }
        }
        Ok(())
    }

    /// Whether an instruction computes it, so that a NaN has the first bit of its fraction set. LLVM would drop a
    /// multiplication by one, and the like.
    fn is_quiet(&self, id: ExprId) -> bool {
        let (exprs, mut has_constant) = (&self.kernel.exprs, false);
        exprs[id].for_each(|operand| has_constant |= matches!(exprs[operand], Expr::Const(_)));
        !has_constant
            && matches!(
                exprs[id],
                Expr::Unary(Unary::Exp2, _)
                    | Expr::Binary(Binary::Add | Binary::Sub | Binary::Mul, ..)
                    | Expr::Fma(..)
            )
    }

    /// Rounds two `float32`s, whose NaNs are quiet, to the bits of `bfloat16`s: 7 instructions, where LLVM takes 11.
    fn upper_halves_rounded(&self, wide: VectorValue<'c>) -> Emitted<BasicValueEnum<'c>> {
        let (build, half, word) = (&self.builder, self.context.i16_type(), self.context.i32_type());
        let halves = build.build_bit_cast(wide, half.vec_type(4), "")?.into_vector_value();
        let pick = |places: [u64; 2]| {
            let places = VectorType::const_vector(&places.map(|place| word.const_int(place, false)));
            build.build_shuffle_vector(halves, halves, places, "")
        };
        let each = |value| VectorType::const_vector(&[half.const_int(value, false); 2]);
        let call = |name: &str, a: BasicValueEnum<'c>, b: VectorValue<'c>| -> Emitted<_> {
            let result = self.intrinsic(&format!("llvm.{name}.v2i16"), &[a, b.into()], &[a.get_type()])?;
            Ok(result.expect("it has a result"))
        };
        let (lower, upper) = (pick([0, 2])?, pick([1, 3])?);
        // An odd upper half tips a tie over the middle.
        let rest = build.build_or(build.build_and(upper, each(1), "")?, lower, "")?;
        let carry = build.build_right_shift(
            call("usub.sat", rest.into(), each(1))?.into_vector_value(),
            each(15),
            false,
            "",
        )?;
        // The two NaNs with every bit of the fraction set must not carry into zeros.
        call("smax", call("uadd.sat", upper.into(), carry)?, upper)
    }

    fn two(&mut self, a: ExprId, b: ExprId) -> Emitted<VectorValue<'c>> {
        self.vector(&[a, b], Type { length: 2, ..self.kernel.exprs.ty(a) })
    }

    /// A vector of scalars.
    pub fn vector(&mut self, items: &[ExprId], ty: Type) -> Emitted<VectorValue<'c>> {
        items.chunks_exact(2).try_for_each(|pair| self.pair(pair[0], pair[1]))?;
        let mut vector = self.ty(ty).into_vector_type().get_poison();
        for (position, &item) in (0..).zip(items) {
            let (item, position) = (self.value(item)?, self.context.i32_type().const_int(position, false));
            vector = self.builder.build_insert_element(vector, item, position, "")?;
        }
        Ok(vector)
    }
}
