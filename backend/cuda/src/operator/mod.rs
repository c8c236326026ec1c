//! NVIDIA's variants of the tile primitives.

mod descriptor;
pub mod mma;
pub mod stmatrix;
pub mod store;
pub mod tcgen05;
pub mod tma;
mod wgmma;

use wavetile_ir::{Access, Axis, Binary, BufferId, DType, Expr, ExprId, Layout, Op};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::Variant;
use wavetile_lower::tile::primitive::Mma;

use crate::op;

pub static VARIANTS: &[&dyn Variant] = &[
    &tma::Tma,
    &store::TmaStore { adds: false },
    &store::TmaStore { adds: true },
    &stmatrix::Stmatrix,
    &tcgen05::Tcgen05,
    &wgmma::Wgmma::Adding,
    &wgmma::Wgmma::Promoting,
    &wgmma::Wgmma::Coarse,
    &wgmma::Wgmma::Truncating,
    &Mma { name: "mma", priority: 10, unit: &mma::Warp { takes_fp8: false } },
    &Mma { name: "mma_fp8", priority: -1, unit: &mma::Warp { takes_fp8: true } },
];

/// The index of the thread's warp. Coming from one lane, it lets the assembler keep what follows from it in
/// uniform registers.
pub fn warp_index(cx: &mut Context) -> ExprId {
    let thread = cx.thread();
    let (value, lane) = (cx.binary_int(Binary::Div, thread, op::WARP), cx.i32(0));
    let (result, warp) = cx.define("warp", DType::I32);
    cx.emit(Op::Shuffle { result, value, lane, xor: false, width: op::WARP });
    warp
}

/// While primitives are expanded, the [index](warp_index) of one of the kernel's own warps.
fn own_warp(cx: &mut Context) -> ExprId {
    cx.once("warp", |cx| {
        let (warp, count) = (warp_index(cx), cx.waves());
        let count = cx.i32(count);
        cx.simplifier().declare_index(warp, count, false);
        warp
    })
}

/// The arrangement of shared memory that TMA writes and the tensor cores read: the tile is cut into
/// columns 32, 64 or 128 bytes wide, stored one after another, and each eight rows swizzle their 16-byte chunks.
pub struct Columns {
    /// The width of a column, in bytes.
    pub bytes: u32,
    /// The width of a column, in elements.
    pub width: u32,
    /// The elements in a column.
    size: u32,
}

impl Columns {
    /// A swizzle repeats after this many bytes at most, and counts from address zero.
    pub const ALIGNMENT: u32 = 1024;

    /// The columns of a shared buffer, or why it cannot have any.
    pub fn of(cx: &Context, buffer: BufferId) -> Result<Columns, String> {
        let (shape, bits, name) =
            (cx.kernel.shape(buffer), cx.element_type(buffer).bits(), &cx.kernel.buffers[buffer].name);
        let (row, outer) = shape.split_last().expect("a buffer has a dimension");
        let bytes =
            [128, 64, 32].into_iter().find(|bytes| bits >= 8 && (row * bits).is_multiple_of(bytes * 8));
        let bytes = bytes.ok_or_else(|| format!("the rows of `{name}` are not a multiple of 32 bytes"))?;
        if !outer.last().is_some_and(|rows| rows.is_multiple_of(8)) {
            return Err(format!("`{name}` does not have a multiple of 8 rows"));
        }
        let width = bytes * 8 / bits;
        Ok(Columns { bytes, width, size: width * outer.iter().product::<u32>() })
    }

    /// Gives an accepted buffer this arrangement.
    fn pin(cx: &mut Context, buffer: BufferId) {
        let layout = Columns::of(cx, buffer).expect("it was accepted").layout(&cx.kernel.shape(buffer));
        cx.pin(buffer, layout, Columns::ALIGNMENT);
    }

    /// This arrangement, for a buffer of the shape that it was made for.
    pub fn layout(&self, shape: &[u32]) -> Layout {
        let last = shape.len() - 1;
        let first_column = Layout::new(shape).with(last, Axis::Address, self.width);
        let first_column =
            (0..last).rev().fold(first_column, |layout, dim| layout.with(dim, Axis::Address, shape[dim]));
        let mut layout = first_column.with(last, Axis::Address, shape[last] / self.width);
        let chunk = (16 * self.width / self.bytes).ilog2();
        layout.swizzle = (chunk..chunk + (self.bytes / 16).ilog2()).map(|bit| (bit + 3, bit)).collect();
        layout
    }

    /// The columns of a pinned buffer, which may have gained a dimension of stages since.
    fn pinned(cx: &Context, buffer: BufferId) -> Columns {
        let (layout, bits) = (cx.layout(buffer), cx.element_type(buffer).bits());
        let digits = layout.dims.last().expect("a buffer has a dimension");
        let width = digits[0].extent;
        Columns { bytes: width * bits / 8, width, size: digits.get(1).map_or(0, |column| column.stride) }
    }
}

/// The address in shared memory of an element, before the swizzle.
pub fn shared_address(cx: &mut Context, buffer: BufferId, indices: &[ExprId]) -> ExprId {
    let always = cx.bool(true);
    let access = cx.flatten(buffer, indices, always);
    flat_address(cx, &access)
}

/// The address in shared memory of a flat access.
pub fn flat_address(cx: &mut Context, access: &Access) -> ExprId {
    let (start, bytes) =
        (cx.intern(Expr::Address(access.buffer), DType::I32), cx.element_type(access.buffer).bits() / 8);
    let address = cx.add_scaled(start, access.indices[0], bytes);
    cx.simplify(address)
}
