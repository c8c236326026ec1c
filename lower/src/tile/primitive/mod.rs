//! The variants of the tile primitives that work on every target, and the GEMM that any table of matrix
//! instructions gives.

mod elementwise;
mod mma;
mod reduce;
mod scales;
mod scan;

pub use elementwise::copy;
pub(crate) use elementwise::{element, offset_by, squeezed};
pub use mma::{
    MatrixInstruction, MatrixUnit, Mma, Slot, gemm_extents, in_layout, matrix, read_operand, wave_grid,
};
pub(crate) use reduce::reduce_fragment;
pub use reduce::{Butterfly, by_shuffles};
pub(crate) use scales::scaled;
use wavetile_ir::{Binary, Combine, DType, ExprId, number};

use crate::Context;
use crate::tile::dispatch::Variant;

pub(crate) static PORTABLE: &[&dyn Variant] =
    &[&elementwise::Loops, &Butterfly { name: "butterfly", priority: 0, across_lanes: by_shuffles }];

/// The type in which many values of `dtype` are combined: narrow floats round only once, at the end.
pub(crate) fn summed_in(dtype: DType) -> DType {
    if dtype.is_float() && dtype.bits() < 32 { DType::F32 } else { dtype }
}

/// `combine(a, b)`.
pub fn combined(cx: &mut Context, combine: Combine, a: ExprId, b: ExprId) -> ExprId {
    let op = match (combine, cx.dtype(a) == DType::Bool) {
        (Combine::Sum | Combine::Max, true) => Binary::Or,
        (Combine::Min, true) => Binary::And,
        _ => combine.operation(),
    };
    cx.binary(op, a, b)
}

/// The value that leaves every other as it is, NaNs and the sign of zero included.
pub(crate) fn exact_identity(cx: &mut Context, combine: Combine, dtype: DType) -> ExprId {
    match (combine, dtype.is_float()) {
        (Combine::Sum, true) => cx.float(dtype, -0.0),
        (_, true) => cx.float(dtype, f64::NAN),
        (_, false) => identity(cx, combine, dtype),
    }
}

/// The result of combining no values.
fn identity(cx: &mut Context, combine: Combine, dtype: DType) -> ExprId {
    match (combine, dtype.is_float()) {
        (Combine::Sum | Combine::Or | Combine::Keep | Combine::Replace, _) => cx.int(dtype, 0),
        (Combine::And, _) => cx.int(dtype, -1),
        (Combine::Max, true) => cx.float(dtype, f64::NEG_INFINITY),
        (Combine::Min, true) => cx.float(dtype, f64::INFINITY),
        (Combine::Max, false) => cx.int(dtype, number::int_range(dtype).0),
        (Combine::Min, false) => cx.int(dtype, number::int_range(dtype).1),
    }
}
