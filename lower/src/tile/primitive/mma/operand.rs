//! A GEMM's operands: where they are kept, and how a thread reads its part.

use std::ops::Range;

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Axis, Binary, BufferId, DType, Digit, ExprId, Layout, Op, Primitive, Region, Space, Type};

use crate::Context;
use crate::tile::primitive::copy;

/// A matrix's layout as that of a region, which may have leading extents of 1, and may hold it transposed.
pub fn stored(layout: &Layout, region: &Region, transposed: bool) -> Layout {
    let mut dims = vec![None; region.extents.len() - 2];
    dims.extend(if transposed { [Some(1), Some(0)] } else { [Some(0), Some(1)] });
    layout.select(&dims)
}

/// A whole fragment that stands for a region, with this type and this matrix layout. If the region cannot be
/// that itself, it is copied into one.
pub fn in_layout(
    cx: &mut Context,
    region: &Region,
    dtype: DType,
    layout: &Layout,
    transposed: bool,
) -> Region {
    let layout = stored(layout, region, transposed);
    let free = cx.kernel.buffers[region.buffer].layout.as_ref().is_none_or(|fixed| *fixed == layout);
    let mut result = region.clone();
    if !(free && cx.is_whole(region, Space::Fragment) && cx.element_type(region.buffer) == dtype) {
        let name = cx.kernel.buffers[region.buffer].name.clone();
        result = cx.temporary(&name, Space::Fragment, dtype, &region.extents);
        copy(cx, region, &result);
    }
    cx.kernel.buffers[result.buffer].layout = Some(layout);
    result
}

/// The layout of a fragment's last two dimensions, as a matrix.
pub fn matrix(cx: &Context, buffer: BufferId, transposed: bool) -> Layout {
    let last = cx.layout(buffer).shape.len() - 1;
    cx.layout(buffer).select(&if transposed {
        [Some(last), Some(last - 1)]
    } else {
        [Some(last - 1), Some(last)]
    })
}

/// These registers of a matrix in this layout, with zero for padding. A fragment must have the layout already.
pub fn read_operand(
    cx: &mut Context,
    region: &Region,
    layout: &Layout,
    transposed: bool,
    registers: Range<u32>,
) -> Vec<ExprId> {
    let layout = stored(layout, region, transposed);
    let (mut accesses, mut reals) = (Vec::new(), Vec::new());
    let in_registers = cx.space(region.buffer) == Space::Fragment;
    for register in registers {
        let mut element = cx.element(&layout, register);
        // Rows of padding only reach the result's own padding, so they repeat the last row, and need no mask.
        let row = element.len() - if transposed { 1 } else { 2 };
        if !in_registers && layout.padded(row) > layout.shape[row] {
            let last = cx.binary_int(Binary::Min, element[row], layout.shape[row] - 1);
            element[row] = cx.simplify(last);
        }
        let real = cx.is_real(&layout, &element);
        let indices: Vec<_> =
            region.start.iter().zip(element).map(|(&start, offset)| cx.add(start, offset)).collect();
        accesses.push(if in_registers {
            cx.register(region.buffer, register)
        } else {
            cx.flatten(region.buffer, &indices, real)
        });
        reals.push(real);
    }
    let dtype = cx.element_type(region.buffer);
    let (values, zero) = (cx.load_all(&accesses), cx.int(dtype, 0));
    if in_registers {
        values.into_iter().zip(reals).map(|(value, real)| cx.select(real, value, zero)).collect()
    } else {
        values
    }
}

/// Whether a buffer is only ever filled from memory.
pub fn is_loaded(cx: &Context, buffer: BufferId) -> bool {
    !visit::any(&cx.kernel.body, &mut |stmt| match &stmt.op {
        Op::Tile { primitive: Primitive::Copy { from, .. }, .. }
            if cx.space(from.buffer) != Space::Fragment =>
        {
            false
        }
        op => op.effects().contains(&(buffer, Effect::Write)),
    })
}

/// A shared tile that stands for a region, with the last or the next to last dimension contiguous. If the region's
/// own buffer lies the other way, and its elements are too small to read one by one, it is copied.
pub fn lying_along(cx: &mut Context, region: &Region, next_to_last: bool) -> Region {
    let (data, rank) = (cx.kernel.buffers[region.buffer].clone(), region.extents.len());
    let mut order: Vec<_> = (0..rank).rev().collect();
    order.swap(0, next_to_last.into());
    let mut result = region.clone();
    if let Some(layout) = &data.layout {
        let is_contiguous = layout.dims[order[0]].first().is_none_or(|digit| digit.stride == 1);
        if is_contiguous || data.dtype.bits() >= 32 || !cx.config.plan.padding {
            return result;
        }
        result =
            cx.temporary(&format!("{}, transposed", data.name), Space::Shared, data.dtype, &region.extents);
        cx.kernel.buffers[result.buffer].purpose = wavetile_ir::Purpose::Transposed;
        copy(cx, region, &result);
    }
    let shape = cx.kernel.shape(result.buffer);
    let fastest_first = |layout: Layout, dim: usize| layout.with(dim, Axis::Address, shape[dim]);
    cx.kernel.buffers[result.buffer].layout =
        Some(order.into_iter().fold(Layout::new(&shape), fastest_first));
    result
}

/// A run of elements, of which each of two lanes has half, whole in both.
pub fn mirrored(cx: &mut Context, half: &[ExprId], lanes: Digit) -> Vec<ExprId> {
    let (dtype, thread) = (cx.dtype(half[0]), cx.thread());
    let side = cx.digit(thread, lanes.stride, 2);
    let is_first = cx.binary_int(Binary::Eq, side, 0);
    let (mut low, mut high) = (Vec::new(), Vec::new());
    for value in cx.pack(half, DType::U32.into()) {
        let ((result, other), lane) = (cx.define("", DType::U32), cx.i32(lanes.stride));
        cx.emit(Op::Shuffle { result, value, lane, xor: true, width: cx.lanes() });
        low.push(cx.select(is_first, value, other));
        high.push(cx.select(is_first, other, value));
    }
    let (words, length) = (cx.vector(&[low, high].concat()), 2 * half.len() as u32);
    let whole = cx.reinterpret(words, Type { dtype, length });
    (0..length).map(|index| cx.extract(whole, index)).collect()
}
