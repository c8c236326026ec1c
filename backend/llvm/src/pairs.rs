//! Packed maths: two neighbouring elements that are computed alike are computed by one instruction.

use inkwell::values::{BasicValue, BasicValueEnum, FastMathFlags, VectorValue};
use wavetile_ir::{Binary, DType, Expr, ExprId, Type};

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
                self.builder.build_float_trunc(wide, both.into_vector_type(), "")?.into()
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
