//! Stores and atomic additions of accumulators by TMA, which finishes them while the next tile is computed.
//!
//! Each warp passes its own 16 rows, a *piece* of up to 128 bytes across at a time, through slots of shared memory
//! that no other warp uses, so no barrier is needed.

use wavetile_ir::{
    Access, Axis, Binary, BufferId, DType, ExprId, Layout, Op, Primitive, Purpose, Region, Space, Stmt, Var,
};
use wavetile_lower::Context;
use wavetile_lower::tile::dispatch::{Site, Variant};

use super::tma::map_address;
use super::{Columns, own_warp, shared_address};
use crate::op;

const ROWS: u32 = 16;
pub const SLOT_BYTES: u32 = ROWS * 128;

pub struct TmaStore {
    pub adds: bool,
}

/// The first element of each of warp 0's pieces of this width, if the layout is an accumulator's and has such pieces.
pub fn own_pieces(layout: &Layout, width: u32) -> Option<Vec<[u32; 2]>> {
    let [rows, columns] = &layout.dims[..] else { return None };
    let start = |digits: &[wavetile_ir::Digit]| {
        digits.iter().take(2).map(|digit| (digit.extent, layout.thread_stride(*digit))).collect::<Vec<_>>()
    };
    let is_exact = layout.replicas.is_empty() && (0..2).all(|dim| layout.padded(dim) == layout.shape[dim]);
    if !is_exact || start(rows) != [(8, Some(4)), (2, None)] || start(columns) != [(2, None), (4, Some(1))] {
        return None;
    }
    let run: u32 = columns[2..]
        .iter()
        .take_while(|digit| digit.axis == Axis::Register)
        .map(|digit| digit.extent)
        .product();
    let corners = (0..layout.shape[0])
        .step_by(ROWS as usize)
        .flat_map(|row| (0..layout.shape[1]).step_by(width as usize).map(move |column| [row, column]));
    (8 * run)
        .is_multiple_of(width)
        .then(|| corners.filter(|corner| layout.register(corner).is_some()).collect())
}

/// The columns of the widest pieces that there are, and [their places](own_pieces).
pub fn pieces(layout: &Layout, dtype: DType) -> Option<(Columns, Vec<[u32; 2]>)> {
    [128, 64, 32].into_iter().find_map(|bytes| {
        let width = 8 * bytes / dtype.bits();
        Some((Columns { bytes, width, size: ROWS * width }, own_pieces(layout, width)?))
    })
}

/// The row and column of each of lane 0's elements, as `stmatrix` takes those of 16 columns from `first` on.
pub fn matrices(first: u32) -> [[u32; 2]; 8] {
    std::array::from_fn(|n| n as u32).map(|n| [n / 2 % 2 * 8, first + n / 4 * 8 + n % 2])
}

/// Has a statement of a parallel loop put its value in a new fragment, and returns that.
pub fn divert(cx: &mut Context, vars: &[Var], layout: &Layout, stmt: &mut Stmt, value: ExprId) -> Region {
    let results = cx.temporary("results to store", Space::Fragment, cx.dtype(value), &layout.shape);
    cx.kernel.buffers[results.buffer].purpose = Purpose::StoreSource;
    cx.kernel.buffers[results.buffer].layout = Some(layout.clone());
    let indices = vars.iter().map(|&var| cx.var(var)).collect();
    stmt.op = Op::Store { to: Access { buffer: results.buffer, indices, mask: None }, value };
    results
}

/// The region with the extents of one piece.
pub fn piece(to: &Region, columns: &Columns) -> Region {
    let mut extents: Vec<_> = to.extents.iter().map(|&extent| extent.min(ROWS)).collect();
    extents[to.extents.len() - 1] = columns.width;
    Region { extents, ..to.clone() }
}

/// In thread IR, the registers of the largest results. They take the place of the sums that they are made from.
pub fn converted_registers(cx: &Context) -> u32 {
    let results = cx.kernel.buffers.iter().filter(|(_, data)| data.purpose == Purpose::StoreSource);
    results.map(|(buffer, data)| cx.kernel.shape(buffer)[0] * data.dtype.bits() / 32).max().unwrap_or(0)
}

pub fn slots(cx: &Context) -> Option<BufferId> {
    cx.kernel.buffers.iter().find(|(_, data)| data.purpose == Purpose::StoreSlots).map(|(buffer, _)| buffer)
}

/// Every use of the slots counts as a read, since warps need no barrier between them.
pub fn wait_for_reads(cx: &mut Context, slots: BufferId, pending: u32) {
    let pending = cx.i32(pending);
    cx.call_on(op::BULK_WAIT_FOR_READS, &[pending], &[], &[slots], &[]);
}

/// Writes a piece to the slot at an address. `own(row, column)` is the thread's element that lane 0 has at that place.
fn fill_slot(
    cx: &mut Context,
    slot: ExprId,
    columns: &Columns,
    dtype: DType,
    own: impl Fn(u32, u32) -> ExprId,
) {
    let (thread, slots) = (cx.thread(), slots(cx).expect("it was planned"));
    // To `stmatrix`, lane `l` gives the address of row `l % 16` of the left or right half of 16×16 elements. Wider
    // elements go in pairs, from the lanes that hold them.
    let (row, half, pair) = match dtype.bits() {
        16 => (cx.digit(thread, 1, ROWS), cx.digit(thread, ROWS, 2), cx.i32(0)),
        _ => (cx.digit(thread, 4, 8), cx.digit(thread, 2, 2), cx.digit(thread, 1, 2)),
    };
    let twist = cx.digit(row, 128 / columns.bytes, columns.bytes / 16);
    for block in 0..columns.bytes / 32 {
        let chunk = cx.binary_int(Binary::Add, half, 2 * block);
        let chunk = cx.binary(Binary::Xor, chunk, twist);
        let address = [(row, columns.bytes), (chunk, 16), (pair, 8)]
            .into_iter()
            .fold(slot, |sum, (digit, bytes)| cx.add_scaled(sum, digit, bytes));
        let mut write = |instruction, down: u32, values: Vec<ExprId>| {
            let address = cx.binary_int(Binary::Add, address, down * columns.bytes);
            let arguments = [vec![cx.simplify(address)], cx.pack(&values, DType::U32.into())];
            cx.call_on(instruction, &arguments.concat(), &[], &[slots], &[]);
        };
        if dtype.bits() == 16 {
            write(
                op::store_matrices(4, false),
                0,
                matrices(16 * block).map(|[down, across]| own(down, across)).into(),
            );
        } else {
            for down in [0, 8] {
                write(op::STORE_PAIR, down, vec![own(down, 8 * block), own(down, 8 * block + 1)]);
            }
        }
    }
}

impl Variant for TmaStore {
    fn name(&self) -> &'static str {
        if self.adds { "tma add" } else { "tma store" }
    }

    fn priority(&self) -> i32 {
        0
    }

    /// Only the pass `tma-stores` chooses it, once layouts are known.
    fn accepts(&self, _: &mut Context, _: &Primitive, _: &Site) -> Option<Result<(), String>> {
        None
    }

    fn prepare(&self, _: &mut Context, _: Primitive) {
        unreachable!("it accepts nothing")
    }

    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Copy { from, to } = primitive else { unreachable!() };
        let (layout, slots) = (cx.layout(from.buffer).clone(), slots(cx).expect("it was planned"));
        let dtype = cx.element_type(from.buffer);
        let ((columns, corners), count) =
            (pieces(&layout, dtype).expect("it was planned"), cx.kernel.shape(slots)[1]);
        let map = map_address(cx, &piece(to, &columns), columns.bytes).expect("it was planned");
        let (values, warp) = (cx.read_registers(from.buffer), own_warp(cx));
        let dims =
            [to.extents.iter().position(|&extent| extent > 1).expect("it has rows"), to.extents.len() - 1];
        let mut origin = to.start.clone();
        for (dim, &at) in dims.iter().enumerate() {
            for (digit, weight) in layout.weighted(dim).filter(|(digit, _)| digit.axis == Axis::Wave) {
                let value = cx.digit(warp, digit.stride, digit.extent);
                origin[at] = cx.add_scaled(origin[at], value, weight);
            }
        }
        // An empty tensor is described to TMA by a stand-in, which must stay zero.
        let (mut exists, zero, everyone) = (cx.bool(true), cx.i32(0), cx.i32(-1));
        for extent in cx.kernel.buffers[to.buffer].shape.clone() {
            let any = cx.within(zero, extent);
            exists = cx.both(exists, Some(any));
        }
        for (number, corner) in (0..).zip(corners) {
            if number == 0 || number >= count {
                wait_for_reads(cx, slots, if number == 0 { 0 } else { count - 1 });
                cx.call(op::WARP_BARRIER, &[everyone], &[]);
            }
            let slot = cx.i32(number % count);
            let slot = shared_address(cx, slots, &[warp, slot, zero]);
            fill_slot(cx, slot, &columns, dtype, |down, across| {
                values[layout.place(&[corner[0] + down, corner[1] + across], Axis::Register) as usize]
            });
            cx.call(op::ASYNC_FENCE, &[], &[]);
            cx.call(op::WARP_BARRIER, &[everyone], &[]);
            let mut start = origin.clone();
            (0..2)
                .for_each(|dim| start[dims[dim]] = cx.binary_int(Binary::Add, start[dims[dim]], corner[dim]));
            let mut arguments: Vec<ExprId> = vec![slot, map];
            arguments.extend(start.iter().rev().map(|&coordinate| cx.simplify(coordinate)));
            cx.when(exists, |cx| {
                drop(cx.call_on(op::tensor_store(start.len(), self.adds), &arguments, &[], &[slots], &[]))
            });
            cx.call(op::BULK_COMMIT, &[], &[]);
        }
    }
}
