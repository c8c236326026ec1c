//! AMD's matrix instructions, a row each, with the generations that have them. A table lists the fastest first.
//!
//! The rows of `a` may be dealt out to lanes in any order, if `c` follows. Every layout here takes the order that
//! leaves each lane the longest runs of `c`.

use wavetile_ir::{Axis, DType, Intrinsic, Layout};
use wavetile_lower::tile::primitive::{MatrixInstruction, Slot};

use crate::target_tags::Generation;

/// An instruction, and who has it.
pub type Row = (&'static [Generation], MatrixInstruction);

const ZERO: Slot = Slot::Constant(DType::I32, 0);

/// `side` rows, one to a lane, in groups of lanes that each have `run` consecutive K.
fn operand(side: u32, run: u32, lanes: u32) -> Layout {
    let rows =
        Layout::new(&[side, lanes / side * run]).with(1, Axis::Register, run).with(0, Axis::Lane, side);
    rows.with(1, Axis::Lane, lanes / side)
}

/// A square result with a column to a lane, in groups of lanes that each have `run` consecutive rows.
fn result(side: u32, run: u32, lanes: u32) -> Layout {
    let columns = Layout::new(&[side, side]).with(0, Axis::Register, run).with(1, Axis::Lane, side);
    columns.with(0, Axis::Lane, lanes / side).with(0, Axis::Register, side * side / lanes / run)
}

/// The layout with its rows in other lanes: digits as `(extent, stride)`, from the least significant.
fn dealt(mut layout: Layout, digits: &[(u32, u32)]) -> Layout {
    let digit = |&(extent, stride)| wavetile_ir::Digit { extent, axis: Axis::Lane, stride };
    layout.dims[0] = digits.iter().map(digit).collect();
    layout
}

fn mfma<const SIDE: u32, const RUN: u32>() -> [Layout; 3] {
    let b = operand(SIDE, RUN, 64);
    let a = if SIDE == 32 { dealt(b.clone(), &[(4, 1), (2, 8), (2, 4), (2, 16)]) } else { b.clone() };
    [a, b, result(SIDE, SIDE / 4, 64)]
}

fn mfma_f64() -> [Layout; 3] {
    let [a, b, c] = mfma::<16, 1>();
    [dealt(a, &[(4, 4), (4, 1)]), b, c]
}

/// A lane has 16 bytes of consecutive K, and if `A` or `B` is 8 bits, 16 more after those of the other lanes.
fn mfma_scaled<const A: u32, const B: u32>() -> [Layout; 3] {
    let side = |bits| operand(16, 128 / bits, 64).with(1, Axis::Register, bits / 4).reshape(&[16, 128]);
    [side(A), side(B), result(16, 4, 64)]
}

fn wmma() -> [Layout; 3] {
    [operand(16, 8, 32), operand(16, 8, 32), result(16, 8, 32)]
}

/// RDNA 3 wants the same operands in both halves of the wave.
fn wmma_mirrored() -> [Layout; 3] {
    let b = operand(16, 16, 16).replicate(Axis::Lane, 2);
    [dealt(b.clone(), &[(8, 2), (2, 1)]), b, result(16, 8, 32)]
}

macro_rules! mfma {
    ($side:literal; $([$($generation:ident)*] $name:literal $intrinsic:literal:
        $a:ident $b:ident x $run:literal as $operand:ident x $length:literal -> $output:ident,)*) => {
        &[$((&[$(Generation::$generation),*], MatrixInstruction {
            name: concat!("v_mfma_", $name),
            inputs: [DType::$a, DType::$b],
            output: DType::$output,
            layouts: mfma::<$side, $run>,
            intrinsic: concat!("llvm.amdgcn.mfma.", $intrinsic),
            slots: &[
                Slot::Operand(0, DType::$operand, $length),
                Slot::Operand(1, DType::$operand, $length),
                Slot::Sums(DType::$output, $side * $side / 64),
                ZERO, ZERO, ZERO,
            ],
        })),*]
    };
}

/// The 16×16 forms, which draw less power than the 32×32 ones, and so clock higher.
pub static MFMA_16: &[Row] = mfma![16;
    [Cdna4] "f32_16x16x32_f16" "f32.16x16x32.f16": F16 F16 x 8 as F16 x 8 -> F32,
    [Cdna4] "f32_16x16x32_bf16" "f32.16x16x32.bf16": BF16 BF16 x 8 as BF16 x 8 -> F32,
    [Cdna4] "i32_16x16x64_i8" "i32.16x16x64.i8": I8 I8 x 16 as I32 x 4 -> I32,
    [Cdna2 Cdna3 Cdna4] "f32_16x16x16_f16" "f32.16x16x16f16": F16 F16 x 4 as F16 x 4 -> F32,
    [Cdna2 Cdna3 Cdna4] "f32_16x16x16_bf16" "f32.16x16x16bf16.1k": BF16 BF16 x 4 as I16 x 4 -> F32,
    [Cdna2 Cdna3 Cdna4] "f32_16x16x4_f32" "f32.16x16x4f32": F32 F32 x 1 as F32 x 1 -> F32,
    [Cdna3 Cdna4] "i32_16x16x32_i8" "i32.16x16x32.i8": I8 I8 x 8 as I64 x 1 -> I32,
    [Cdna2] "i32_16x16x16_i8" "i32.16x16x16i8": I8 I8 x 4 as I32 x 1 -> I32,
    [Cdna3] "f32_16x16x32_fp8_fp8" "f32.16x16x32.fp8.fp8": F8E4M3Fnuz F8E4M3Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_16x16x32_fp8_bf8" "f32.16x16x32.fp8.bf8": F8E4M3Fnuz F8E5M2Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_16x16x32_bf8_fp8" "f32.16x16x32.bf8.fp8": F8E5M2Fnuz F8E4M3Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_16x16x32_bf8_bf8" "f32.16x16x32.bf8.bf8": F8E5M2Fnuz F8E5M2Fnuz x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_16x16x32_fp8_fp8" "f32.16x16x32.fp8.fp8": F8E4M3 F8E4M3 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_16x16x32_fp8_bf8" "f32.16x16x32.fp8.bf8": F8E4M3 F8E5M2 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_16x16x32_bf8_fp8" "f32.16x16x32.bf8.fp8": F8E5M2 F8E4M3 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_16x16x32_bf8_bf8" "f32.16x16x32.bf8.bf8": F8E5M2 F8E5M2 x 8 as I64 x 1 -> F32,
];

/// The 32×32 forms, in which two lanes share a row of the result, where four do in the 16×16 ones.
pub static MFMA_32: &[Row] = mfma![32;
    [Cdna4] "f32_32x32x16_f16" "f32.32x32x16.f16": F16 F16 x 8 as F16 x 8 -> F32,
    [Cdna4] "f32_32x32x16_bf16" "f32.32x32x16.bf16": BF16 BF16 x 8 as BF16 x 8 -> F32,
    [Cdna4] "i32_32x32x32_i8" "i32.32x32x32.i8": I8 I8 x 16 as I32 x 4 -> I32,
    [Cdna2 Cdna3 Cdna4] "f32_32x32x8_f16" "f32.32x32x8f16": F16 F16 x 4 as F16 x 4 -> F32,
    [Cdna2 Cdna3 Cdna4] "f32_32x32x8_bf16" "f32.32x32x8bf16.1k": BF16 BF16 x 4 as I16 x 4 -> F32,
    [Cdna2 Cdna3 Cdna4] "f32_32x32x2_f32" "f32.32x32x2f32": F32 F32 x 1 as F32 x 1 -> F32,
    [Cdna3 Cdna4] "i32_32x32x16_i8" "i32.32x32x16.i8": I8 I8 x 8 as I64 x 1 -> I32,
    [Cdna2] "i32_32x32x8_i8" "i32.32x32x8i8": I8 I8 x 4 as I32 x 1 -> I32,
    [Cdna3] "f32_32x32x16_fp8_fp8" "f32.32x32x16.fp8.fp8": F8E4M3Fnuz F8E4M3Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_32x32x16_fp8_bf8" "f32.32x32x16.fp8.bf8": F8E4M3Fnuz F8E5M2Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_32x32x16_bf8_fp8" "f32.32x32x16.bf8.fp8": F8E5M2Fnuz F8E4M3Fnuz x 8 as I64 x 1 -> F32,
    [Cdna3] "f32_32x32x16_bf8_bf8" "f32.32x32x16.bf8.bf8": F8E5M2Fnuz F8E5M2Fnuz x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_32x32x16_fp8_fp8" "f32.32x32x16.fp8.fp8": F8E4M3 F8E4M3 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_32x32x16_fp8_bf8" "f32.32x32x16.fp8.bf8": F8E4M3 F8E5M2 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_32x32x16_bf8_fp8" "f32.32x32x16.bf8.fp8": F8E5M2 F8E4M3 x 8 as I64 x 1 -> F32,
    [Cdna4] "f32_32x32x16_bf8_bf8" "f32.32x32x16.bf8.bf8": F8E5M2 F8E5M2 x 8 as I64 x 1 -> F32,
];

pub static MFMA_F64: &[Row] = &[(
    &[Generation::Cdna2, Generation::Cdna3, Generation::Cdna4],
    MatrixInstruction {
        name: "v_mfma_f64_16x16x4_f64",
        inputs: [DType::F64; 2],
        output: DType::F64,
        layouts: mfma_f64,
        intrinsic: "llvm.amdgcn.mfma.f64.16x16x4f64",
        slots: &[
            Slot::Operand(0, DType::F64, 1),
            Slot::Operand(1, DType::F64, 1),
            Slot::Sums(DType::F64, 4),
            ZERO,
            ZERO,
            ZERO,
        ],
    },
)];

macro_rules! scaled {
    ($($a:ident = $a_code:literal x $a_bits:literal, $b:ident = $b_code:literal x $b_bits:literal;)*) => {
        &[$((&[Generation::Cdna4], MatrixInstruction {
            name: "v_mfma_scale_f32_16x16x128_f8f6f4",
            inputs: [DType::$a, DType::$b],
            output: DType::F32,
            layouts: mfma_scaled::<$a_bits, $b_bits>,
            intrinsic: concat!("llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4.v", $a_bits, "i32.v", $b_bits, "i32"),
            slots: &[
                Slot::Operand(0, DType::I32, $a_bits),
                Slot::Operand(1, DType::I32, $b_bits),
                Slot::Sums(DType::F32, 4),
                Slot::Constant(DType::I32, $a_code),
                Slot::Constant(DType::I32, $b_code),
                ZERO, Slot::Scale(0), ZERO, Slot::Scale(1),
            ],
        })),*]
    };
}

/// The block-scaled form, which is also the fastest with no scales: each type with its code and its bits.
pub static MFMA_SCALED: &[Row] = scaled![
    F8E4M3 = 0 x 8, F8E4M3 = 0 x 8;
    F8E4M3 = 0 x 8, F8E5M2 = 1 x 8;
    F8E4M3 = 0 x 8, F4E2M1 = 4 x 4;
    F8E5M2 = 1 x 8, F8E4M3 = 0 x 8;
    F8E5M2 = 1 x 8, F8E5M2 = 1 x 8;
    F8E5M2 = 1 x 8, F4E2M1 = 4 x 4;
    F4E2M1 = 4 x 4, F8E4M3 = 0 x 8;
    F4E2M1 = 4 x 4, F8E5M2 = 1 x 8;
    F4E2M1 = 4 x 4, F4E2M1 = 4 x 4;
];

macro_rules! wmma {
    ($([$generation:ident] $name:literal $intrinsic:literal $layouts:ident:
        $a:ident $b:ident as $operand:ident x $length:literal,)*) => {
        &[$((&[Generation::$generation], MatrixInstruction {
            name: concat!("v_wmma_", $name),
            inputs: [DType::$a, DType::$b],
            output: DType::F32,
            layouts: $layouts,
            intrinsic: concat!("llvm.amdgcn.wmma.", $intrinsic),
            slots: &[
                Slot::Operand(0, DType::$operand, $length),
                Slot::Operand(1, DType::$operand, $length),
                Slot::Sums(DType::F32, 8),
            ],
        })),*]
    };
}

pub static WMMA: &[Row] = wmma![
    [Rdna3] "f32_16x16x16_f16" "f32.16x16x16.f16.v8f32.v16f16" wmma_mirrored: F16 F16 as F16 x 16,
    [Rdna3] "f32_16x16x16_bf16" "f32.16x16x16.bf16.v8f32.v16i16" wmma_mirrored: BF16 BF16 as I16 x 16,
    [Rdna4] "f32_16x16x16_f16" "f32.16x16x16.f16.v8f32.v8f16" wmma: F16 F16 as F16 x 8,
    [Rdna4] "f32_16x16x16_bf16" "f32.16x16x16.bf16.v8f32.v8i16" wmma: BF16 BF16 as I16 x 8,
    [Rdna4] "f32_16x16x16_fp8_fp8" "f32.16x16x16.fp8.fp8.v8f32.v2i32" wmma: F8E4M3 F8E4M3 as I32 x 2,
    [Rdna4] "f32_16x16x16_fp8_bf8" "f32.16x16x16.fp8.bf8.v8f32.v2i32" wmma: F8E4M3 F8E5M2 as I32 x 2,
    [Rdna4] "f32_16x16x16_bf8_fp8" "f32.16x16x16.bf8.fp8.v8f32.v2i32" wmma: F8E5M2 F8E4M3 as I32 x 2,
    [Rdna4] "f32_16x16x16_bf8_bf8" "f32.16x16x16.bf8.bf8.v8f32.v2i32" wmma: F8E5M2 F8E5M2 as I32 x 2,
];

macro_rules! wmma_integers {
    ($([$generation:ident] $layouts:ident x $length:literal: $($a:ident $b:ident),*;)*) => {
        &[$($((&[Generation::$generation], MatrixInstruction {
            name: "v_wmma_i32_16x16x16_iu8",
            inputs: [DType::$a, DType::$b],
            output: DType::I32,
            layouts: $layouts,
            intrinsic: concat!("llvm.amdgcn.wmma.i32.16x16x16.iu8.v8i32.v", $length, "i32"),
            slots: &[
                Slot::Constant(DType::Bool, matches!(DType::$a, DType::I8) as i32),
                Slot::Operand(0, DType::I32, $length),
                Slot::Constant(DType::Bool, matches!(DType::$b, DType::I8) as i32),
                Slot::Operand(1, DType::I32, $length),
                Slot::Sums(DType::I32, 8),
                Slot::Constant(DType::Bool, 0),
            ],
        })),*),*]
    };
}

pub static WMMA_INTEGERS: &[Row] = wmma_integers![
    [Rdna3] wmma_mirrored x 4: I8 I8, I8 U8, U8 I8, U8 U8;
    [Rdna4] wmma x 2: I8 I8, I8 U8, U8 I8, U8 U8;
];

pub static TABLES: &[&[Row]] = &[MFMA_16, MFMA_32, MFMA_F64, MFMA_SCALED, WMMA, WMMA_INTEGERS];

/// Whether an intrinsic is a matrix instruction.
pub fn has(intrinsic: &Intrinsic) -> bool {
    let mut rows = TABLES.iter().copied().flatten();
    matches!(intrinsic, Intrinsic::Llvm(name) if rows.any(|(_, row)| row.intrinsic == name))
}
