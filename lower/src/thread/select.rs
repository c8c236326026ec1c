//! What back ends share when they put their own instructions into thread IR.

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, DType, Diagnostic, Expr, ExprId, Op, Space, Type};

use crate::Context;
use crate::thread::allocate::Lifetimes;

impl Context<'_> {
    /// Offers `each` every statement in order, a block before the statement that holds it. It declines with
    /// `None`, or emits a replacement and returns the values of the variables that the statement defined.
    pub fn replace(
        &mut self,
        mut each: impl FnMut(&mut Self, &Op) -> Option<Vec<ExprId>>,
    ) -> Result<(), Diagnostic> {
        let mut replaced = FxHashMap::default();
        let body = std::mem::take(&mut self.kernel.body);
        let mut body = self.rebuild(body, &mut |cx, op| {
            match each(cx, &op) {
                None => cx.emit(op),
                Some(values) => {
                    for (&var, value) in op.defines().iter().zip(values) {
                        let value = cx.substitute(value, &mut replaced);
                        replaced.insert(cx.var(var), value);
                    }
                }
            }
            Ok(())
        })?;
        wavetile_ir::visit::walk_mut(&mut body, &mut |stmt| {
            stmt.op.exprs_mut(|expr| *expr = self.substitute(*expr, &mut replaced));
        });
        self.kernel.body = body;
        Ok(())
    }

    /// Passes a scalar through something that moves `uint32` words.
    pub fn by_words(&mut self, value: ExprId, mut each: impl FnMut(&mut Self, ExprId) -> ExprId) -> ExprId {
        let dtype = self.dtype(value);
        if dtype.bits() == 64 {
            let words = self.reinterpret(value, Type { dtype: DType::U32, length: 2 });
            let words = [0, 1].map(|index| {
                let word = self.extract(words, index);
                each(self, word)
            });
            return self.pack(&words, dtype.into())[0];
        }
        let unsigned =
            [DType::U4, DType::U8, DType::U16, DType::U32].into_iter().find(|int| int.bits() == dtype.bits());
        let unsigned = unsigned.expect("every type has one of these sizes");
        let bits = self.reinterpret(value, unsigned);
        let word = self.cast(bits, DType::U32);
        let word = each(self, word);
        let bits = self.cast(word, unsigned);
        self.reinterpret(bits, dtype)
    }

    /// Roughly, the most 32-bit registers that a thread's arrays fill at once.
    pub fn peak_registers(&self) -> u32 {
        let words =
            |buffer| (self.kernel.shape(buffer)[0] * self.element_type(buffer).bits()).div_ceil(32).into();
        Lifetimes::of(self, Space::Local).fullest(words).into_iter().map(words).sum::<u64>() as u32
    }

    /// Splits a thread's own offset into global memory, taking out a constant if what stays is not negative.
    pub fn split_constant(&mut self, offset: ExprId) -> (ExprId, i128) {
        let (rest, last) = match self[offset] {
            _ if self.dtype(offset) != DType::I32 => return (offset, 0),
            Expr::Binary(Binary::Add, rest, last) => (rest, last),
            _ => (self.i32(0), offset),
        };
        match self.as_int(last) {
            Some(constant @ 0..) if self.simplifier().facts(rest).low >= 0 => (rest, constant),
            _ => (offset, 0),
        }
    }

    /// Splits a condition into the part that all threads agree on, and the rest.
    pub fn split_uniform(&mut self, condition: ExprId) -> [ExprId; 2] {
        let (always, uniform) = (self.bool(true), self.simplifier().facts(condition).uniform);
        match self[condition] {
            Expr::Binary(Binary::And, a, b) => {
                let (a, b) = (self.split_uniform(a), self.split_uniform(b));
                [0, 1].map(|part| self.binary(Binary::And, a[part], b[part]))
            }
            _ if uniform => [condition, always],
            _ => [always, condition],
        }
    }
}
