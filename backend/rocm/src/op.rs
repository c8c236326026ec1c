//! AMD's instructions, as tables.

use wavetile_ir::{Axis, DType, Intrinsic, Layout, Type};
use wavetile_lower::primitive::MatrixInstruction;

const fn llvm(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(std::borrow::Cow::Borrowed(name))
}

/// `s_barrier`, which waits for no memory by itself.
pub const BARRIER: Intrinsic = llvm("llvm.amdgcn.s.barrier");
/// `s_waitcnt`, with its counts as the instruction encodes them.
pub const WAIT: Intrinsic = llvm("llvm.amdgcn.s.waitcnt");
/// Keeps LLVM from moving memory accesses across it, and emits nothing.
pub const ORDER: Intrinsic = Intrinsic::Fence(std::borrow::Cow::Borrowed("wavefront"));
/// Orders global memory within a workgroup.
pub const FENCE: Intrinsic = Intrinsic::Fence(std::borrow::Cow::Borrowed("workgroup"));
/// `v_mov_b32` with DPP: `(old, value, control, row mask, bank mask, zero invalid lanes)`.
pub const DPP: Intrinsic = llvm("llvm.amdgcn.update.dpp.i32");
/// `ds_swizzle_b32`: `(value, pattern)`.
pub const SWIZZLE: Intrinsic = llvm("llvm.amdgcn.ds.swizzle");
/// `ds_bpermute_b32`: `(4 × lane, value)`.
pub const PERMUTE: Intrinsic = llvm("llvm.amdgcn.ds.bpermute");
/// `v_readfirstlane_b32`.
pub const FIRST_LANE: Intrinsic = llvm("llvm.amdgcn.readfirstlane.i32");

/// The type that a buffer instruction moves for this many bytes, and how an intrinsic's name spells it.
pub fn buffer_type(bytes: u32) -> (Type, &'static str) {
    let (dtype, length, suffix) = match bytes {
        1 => (DType::U8, 1, "i8"),
        2 => (DType::U16, 1, "i16"),
        4 => (DType::U32, 1, "i32"),
        8 => (DType::U32, 2, "v2i32"),
        _ => (DType::U32, 4, "v4i32"),
    };
    (Type { dtype, length }, suffix)
}

/// The layouts of a 16×16 MFMA in which each lane has `RUN` consecutive K.
fn mfma_16x16<const RUN: u32>() -> [Layout; 3] {
    let operand = Layout::new(&[16, 4 * RUN]).with(1, Axis::Register, RUN).with(0, Axis::Lane, 16).with(
        1,
        Axis::Lane,
        4,
    );
    let result =
        Layout::new(&[16, 16]).with(0, Axis::Register, 4).with(1, Axis::Lane, 16).with(0, Axis::Lane, 4);
    [operand.clone(), operand, result]
}

macro_rules! mfma {
    ($($name:literal $intrinsic:literal: $input:ident x $run:literal as $operand:ident x $length:literal -> $output:ident,)*) => {
        &[$(MatrixInstruction {
            name: concat!("v_mfma_", $name),
            input: DType::$input,
            output: DType::$output,
            layouts: mfma_16x16::<$run>,
            intrinsic: concat!("llvm.amdgcn.mfma.", $intrinsic),
            operand: Type { dtype: DType::$operand, length: $length },
            accumulator: Type { dtype: DType::$output, length: 4 },
            modifiers: &[0, 0, 0],
        }),*]
    };
}

/// CDNA 3's matrix instructions. The 16×16 forms draw less power than the 32×32 ones, and so clock higher.
pub static MFMA: &[MatrixInstruction] = mfma![
    "f32_16x16x16_f16" "f32.16x16x16f16": F16 x 4 as F16 x 4 -> F32,
    "f32_16x16x16_bf16" "f32.16x16x16bf16.1k": BF16 x 4 as I16 x 4 -> F32,
    "f32_16x16x4_f32" "f32.16x16x4f32": F32 x 1 as F32 x 1 -> F32,
    "i32_16x16x32_i8" "i32.16x16x32.i8": I8 x 8 as I64 x 1 -> I32,
    "f32_16x16x32_fp8_fp8" "f32.16x16x32.fp8.fp8": F8E4M3Fnuz x 8 as I64 x 1 -> F32,
    "f32_16x16x32_bf8_bf8" "f32.16x16x32.bf8.bf8": F8E5M2Fnuz x 8 as I64 x 1 -> F32,
];
