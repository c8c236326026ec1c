//! How `wgmma` and `tcgen05.mma` are told where an operand lies in shared memory.

use wavetile_ir::{Binary, DType, Expr, ExprId, Region};
use wavetile_lower::Context;

use super::Columns;
use crate::op;
use crate::target_tags::{Generation, TensorCores};

/// One instruction takes this many bytes along K.
pub const DEPTH_BYTES: u32 = 32;

/// The columns of an operand in shared memory, if descriptors can walk over the region.
pub(super) fn operand_columns(cx: &mut Context, region: &Region, rows_of_k: bool) -> Result<Columns, String> {
    let dtype = cx.element_type(region.buffer);
    if rows_of_k && dtype.bits() != 16 {
        return Err(format!("it reads {dtype} only with K along the rows"));
    }
    let (columns, last) = (Columns::of(cx, region.buffer)?, region.start.len() - 1);
    let steps =
        [(last - 1, 8), (last, if rows_of_k { columns.width } else { 8 * DEPTH_BYTES / dtype.bits() })];
    if steps.iter().any(|&(dim, step)| cx.facts(region.start[dim]).multiple % i128::from(step) != 0) {
        let name = &cx.kernel.buffers[region.buffer].name;
        return Err(format!("the slice of `{name}` is not aligned to its swizzle"));
    }
    Ok(columns)
}

/// The descriptor of the part of a shared operand that starts at `outer` along M or N and `depth` along K.
pub fn descriptor(cx: &mut Context, region: &Region, rows_of_k: bool, outer: ExprId, depth: u32) -> ExprId {
    let (columns, last) = (Columns::pinned(cx, region.buffer), region.start.len() - 1);
    let (outer_dim, depth_dim) = if rows_of_k { (last, last - 1) } else { (last - 1, last) };
    let mut start = region.start.clone();
    start[outer_dim] = cx.add(start[outer_dim], outer);
    start[depth_dim] = cx.binary_int(Binary::Add, start[depth_dim], depth);
    let (always, base) = (cx.bool(true), cx.intern(Expr::Address(region.buffer), DType::I32));
    let offset = cx.flatten(region.buffer, &start, always).indices[0];
    // Every field counts 16 bytes: the start, the step to the next column, and the step to the next 8 rows.
    let column_step = if rows_of_k { columns.size * columns.bytes / columns.width / 16 } else { 1 };
    // In a cluster, the high bits of an address name its workgroup.
    let (base, offset) =
        (cx.digit(base, 16, 1 << 14), cx.binary_int(Binary::Div, offset, 16 * columns.width / columns.bytes));
    let first = cx.add(base, offset);
    let low = cx.binary_int(Binary::Add, first, column_step << 16);
    let low = cx.simplify(low);
    // LLVM would keep each of a loop's descriptors in a register of its own.
    let (shared, own) = cx.split_constant(low);
    let own = cx.i32(own);
    let low = cx.call(op::ADD_HERE, &[shared, own], &[DType::I32.into()])[0];
    let version = u32::from(Generation::of(cx.target()).cores == TensorCores::TensorMemory);
    let high = cx.i32((columns.bytes / 2) | version << 14 | (8 - columns.bytes.ilog2()) << 30);
    cx.pack(&[low, high], DType::I64.into())[0]
}
