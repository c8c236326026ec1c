//! A matrix instruction, as a row of data.

use wavetile_ir::{DType, ExprId, Intrinsic, Layout, Type};

use crate::Context;

/// One thing that a matrix instruction's intrinsic takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    /// `a` or `b`, as arguments of this type and length, as many as it fills.
    Operand(usize, DType, u32),
    /// `c`, likewise. `d` comes back in the same form.
    Sums(DType, u32),
    /// The scale of the lane's block of `a` or `b`, in the low byte of an `int32`.
    Scale(usize),
    /// A constant.
    Constant(DType, i32),
}

/// `d = a · bᵀ + c`, done by one wave.
pub struct MatrixInstruction {
    /// The mnemonic.
    pub name: &'static str,
    /// The element types of `a` and `b`.
    pub inputs: [DType; 2],
    /// The element type of `c` and `d`.
    pub output: DType,
    /// The layouts of `a` (M×K), `b` (N×K), and `c` and `d` (M×N).
    pub layouts: fn() -> [Layout; 3],
    /// The LLVM intrinsic.
    pub intrinsic: &'static str,
    /// What that takes.
    pub slots: &'static [Slot],
}

impl MatrixInstruction {
    /// Whether it can scale blocks of its operands.
    pub fn scales(&self) -> bool {
        self.slots.contains(&Slot::Scale(0))
    }

    /// Emits the instruction, and returns `d`.
    pub fn emit(
        &self,
        cx: &mut Context,
        operands: [&[ExprId]; 2],
        scales: Option<[ExprId; 2]>,
        sums: &[ExprId],
    ) -> Vec<ExprId> {
        let (mut arguments, mut results) = (Vec::new(), Vec::new());
        for &slot in self.slots {
            match slot {
                Slot::Operand(side, dtype, length) => {
                    arguments.extend(cx.pack(operands[side], Type { dtype, length }))
                }
                Slot::Sums(dtype, length) => {
                    arguments.extend(cx.pack(sums, Type { dtype, length }));
                    results = vec![Type { dtype, length }; sums.len() / length as usize];
                }
                // Two constant zeros ask for the form with no scales.
                Slot::Scale(side) => arguments.push(scales.map_or(cx.i32(0), |scales| scales[side])),
                Slot::Constant(dtype, value) => arguments.push(cx.int(dtype, value)),
            }
        }
        let length = results[0].length;
        let results = cx.call(Intrinsic::Llvm(self.intrinsic.into()), &arguments, &results);
        (0..sums.len() as u32).map(|n| cx.extract(results[(n / length) as usize], n % length)).collect()
    }
}
