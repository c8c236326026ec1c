//! Stores and atomic additions of accumulators by the copy engine, which finishes them while the next tile is computed.
//!
//! ```text
//! for i, j in Parallel(128, 256):            for i, j in Parallel(128, 256): out[i, j] = f(acc[i, j])
//!     y[m + i, n + j] = f(acc[i, j])    ->   copy(out, y[m, n], variant="tma store")
//! ```
//!
//! Each warp passes its own 16 rows, a *piece* of up to 128 bytes across at a time, through slots of shared memory
//! that no other warp uses, so no barrier is needed.

use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{
    Access, Axis, Binary, Buffer, BufferId, Combine, DType, Diagnostic, Expr, ExprId, Layout, Op, Primitive,
    Region, Space, Stmt, Var,
};
use wavetile_lower::Context;
use wavetile_lower::dispatch::{Site, Variant, keep};

use super::tma::{map_address, tensor_map};
use super::{Columns, own_warp, shared_address};
use crate::op;
use crate::target_tags::{Generation, shared_in_use, shared_share};

const ROWS: u32 = 16;
const SLOT_BYTES: u32 = ROWS * 128;
/// The name of the kernel's one buffer of slots.
const SLOTS: &str = "results on their way out";
/// The name of the fragments that hold what is stored.
const RESULTS: &str = "results to store";
/// Left free for what later passes add, such as the partial totals of reductions.
const SPARE_BYTES: u32 = 2048;

pub struct TmaStore {
    pub adds: bool,
}

/// The first element of each of warp 0's pieces of this width, if the layout is an accumulator's and has such pieces.
pub(super) fn own_pieces(layout: &Layout, width: u32) -> Option<Vec<[u32; 2]>> {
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
fn pieces(layout: &Layout, dtype: DType) -> Option<(Columns, Vec<[u32; 2]>)> {
    [128, 64, 32].into_iter().find_map(|bytes| {
        let width = 8 * bytes / dtype.bits();
        Some((Columns { bytes, width, size: ROWS * width }, own_pieces(layout, width)?))
    })
}

/// The row and column of each of lane 0's elements, as `stmatrix` takes those of 16 columns from `first` on.
pub(super) fn matrices(first: u32) -> [[u32; 2]; 8] {
    std::array::from_fn(|n| n as u32).map(|n| [n / 2 % 2 * 8, first + n / 4 * 8 + n % 2])
}

/// Has a statement of a parallel loop put its value in a new fragment, and returns that.
pub(super) fn divert(
    cx: &mut Context,
    vars: &[Var],
    layout: &Layout,
    stmt: &mut Stmt,
    value: ExprId,
) -> Region {
    let results = cx.temporary(RESULTS, Space::Fragment, cx.dtype(value), &layout.shape);
    cx.kernel.buffers[results.buffer].layout = Some(layout.clone());
    let indices = vars.iter().map(|&var| cx.var(var)).collect();
    stmt.op = Op::Store { to: Access { buffer: results.buffer, indices, mask: None }, value };
    results
}

/// The region with the extents of one piece.
fn piece(to: &Region, columns: &Columns) -> Region {
    let mut extents: Vec<_> = to.extents.iter().map(|&extent| extent.min(ROWS)).collect();
    extents[to.extents.len() - 1] = columns.width;
    Region { extents, ..to.clone() }
}

/// The box that a loop's store fills, if the copy engine can fill it.
fn destination(
    cx: &mut Context,
    vars: &[Var],
    layout: &Layout,
    body: &[Stmt],
    to: &Access,
) -> Option<Region> {
    let dtype = cx.element_type(to.buffer);
    let (columns, _) = pieces(layout, dtype)?;
    let mut inner = vars.to_vec();
    visit::walk(body, &mut |stmt| inner.extend(stmt.op.defines()));
    let mut region = Region { buffer: to.buffer, start: Vec::new(), extents: Vec::new() };
    let mut walked = Vec::new();
    for &index in &to.indices {
        let sum = cx.simplifier().sum(index);
        let along = (0..2).find(|&dim| sum.coefficient(cx.var(vars[dim])) == 1);
        let own = along.map_or(cx.i32(0), |dim| cx.var(vars[dim]));
        let start = cx.widened(Binary::Sub, index, own);
        let (start, facts) = (cx.simplify(start), cx.facts(start));
        // The engine faults on a store that starts before the tensor.
        if !facts.uniform
            || facts.low < 0
            || cx.any(start, |node| matches!(node, Expr::Var(var) if inner.contains(var)))
        {
            return None;
        }
        walked.extend(along);
        region.start.push(start);
        region.extents.push(along.map_or(1, |dim| layout.shape[dim]));
    }
    let row = *cx.kernel.buffers[to.buffer].shape.last()?;
    let fits = walked == [0, 1]
        && region.extents.last() == Some(&layout.shape[1])
        && cx.facts(row).multiple % i128::from(128 / dtype.bits()) == 0;
    (fits && tensor_map(cx, &piece(&region, &columns), columns.bytes).is_ok()).then_some(region)
}

/// Turns a shared buffer that is only a stop between a fragment and a tensor into a fragment.
pub fn skip_stops(cx: &mut Context) -> Result<(), Diagnostic> {
    let (body, effects) = (&cx.kernel.body, visit::effects(&cx.kernel.body));
    let stop = |pair: &[Stmt]| match (&pair[0].op, &pair[1].op) {
        (
            Op::Tile { primitive: Primitive::Copy { from, to: stop }, variant: None },
            Op::Tile { primitive: Primitive::Copy { from: same, to }, variant: None },
        ) => (stop == same
            && cx.is_whole(from, Space::Fragment)
            && cx.is_whole(stop, Space::Shared)
            && matches!(cx.kernel.buffers[stop.buffer], Buffer { layout: None, address: None, .. })
            && cx.space(to.buffer) == Space::Global
            && cx.element_type(to.buffer).bits() == 16
            && effects.iter().filter(|(buffer, _)| *buffer == stop.buffer).count() == 2)
            .then_some(stop.buffer),
        _ => None,
    };
    let is_pipelined =
        |stmt: &Stmt| matches!(stmt.op, Op::For { schedule: wavetile_ir::Schedule::Pipelined(1..), .. });
    if Generation::of(cx.target).has_copy_engine && cx.may_persist && visit::any(body, &mut { is_pipelined })
    {
        for buffer in body.windows(2).filter_map(stop).collect::<Vec<_>>() {
            cx.kernel.buffers[buffer].space = Space::Fragment;
        }
    }
    Ok(())
}

/// The most statements that use a buffer on one way through a block. Trips of a loop may take both ways of a choice.
fn most_uses(block: &[Stmt], buffer: BufferId, repeats: bool) -> usize {
    let uses = |stmt: &Stmt| {
        let repeats = repeats || matches!(stmt.op, Op::For { .. } | Op::Loop { .. } | Op::Parallel { .. });
        let inner = stmt.op.blocks().map(|inner| most_uses(inner, buffer, repeats));
        let own = stmt.op.effects().iter().filter(|(other, _)| *other == buffer).count();
        own + if repeats { inner.sum() } else { inner.max().unwrap_or(0) }
    };
    block.iter().map(uses).sum()
}

/// Gives the copy engine the stores of a persistent kernel that it can do, if there is room for slots.
pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    let (used, round) = (shared_in_use(cx) + u64::from(SPARE_BYTES), u64::from(cx.waves() * SLOT_BYTES));
    let room = |workgroups| u64::from(shared_share(cx, workgroups)).saturating_sub(used) / round;
    let mut room = if room(2) > 0 { room(2) } else { room(1) };
    let mut repeated = Vec::new();
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::For { body, .. } | Op::Loop { body } = &stmt.op {
            repeated.extend(visit::effects(body));
        }
    });
    // Additions in a loop are worth more than the stages that the compiler adds, which go if nothing else fits.
    if cx.may_add_stage
        && repeated.iter().any(|&(buffer, effect)| {
            effect == Effect::Atomic
                && cx.space(buffer) == Space::Global
                && cx.element_type(buffer).is_float()
        })
    {
        room = room.max(2);
    }
    if room == 0 || !cx.may_persist {
        return Ok(());
    }
    let mut wanted = 0;
    cx.rewrite(|cx, mut op| {
        let mut copies = Vec::new();
        if let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op {
            for place in 0..body.len() {
                let (to, value, adds) = match &body[place].op {
                    Op::Store { to, value } => (to, *value, false),
                    Op::Atomic { combine: Combine::Sum, to, value, result: None } => (to, *value, true),
                    _ => continue,
                };
                let dtype = cx.element_type(to.buffer);
                // Nothing else in the kernel may depend on when the store lands.
                if cx.space(to.buffer) != Space::Global
                    || dtype != DType::F32 && (adds || dtype.bits() != 16)
                    || to.mask.is_some()
                    || most_uses(&cx.kernel.body, to.buffer, false) > 1
                {
                    continue;
                }
                let Some(to) = destination(cx, vars, layout, body, to) else { continue };
                let from = divert(cx, vars, layout, &mut body[place], value);
                wanted = wanted.max(pieces(layout, dtype).map_or(0, |(_, own)| own.len() as u64));
                copies.push((from, to, adds));
            }
        }
        cx.emit(op);
        for (from, to, adds) in copies {
            // An earlier trip may have stored to the same place.
            if repeated.contains(&(to.buffer, Effect::Write)) {
                cx.call(op::BULK_WAIT, &[], &[]);
                cx.emit(Op::Barrier { global: false });
            }
            keep(cx, &TmaStore { adds }, Primitive::Copy { from, to });
        }
        Ok(())
    })?;
    if wanted > 0 {
        let shape = [cx.waves(), wanted.min(room) as u32, SLOT_BYTES];
        let slots = cx.kernel.allocate(SLOTS, cx.kernel.span, Space::Shared, DType::U8, &shape);
        cx.pin(slots, Layout::row_major(&shape, Axis::Address), Columns::ALIGNMENT);
    }
    Ok(())
}

/// In thread IR, the registers of the largest results. They take the place of the sums that they are made from.
pub fn converted_registers(cx: &Context) -> u32 {
    let results = cx.kernel.buffers.iter().filter(|(_, data)| data.name == RESULTS);
    results.map(|(buffer, data)| cx.kernel.shape(buffer)[0] * data.dtype.bits() / 32).max().unwrap_or(0)
}

fn slots(cx: &Context) -> Option<BufferId> {
    cx.kernel.buffers.iter().find(|(_, data)| data.name == SLOTS).map(|(buffer, _)| buffer)
}

/// Keeps the consumers, and their slots, until the engine has read the last piece.
pub fn drain(cx: &mut Context) -> Result<(), Diagnostic> {
    let Some(slots) = slots(cx) else { return Ok(()) };
    let wait = cx.block(|cx| wait_for_reads(cx, slots, 0));
    if let Some(Stmt { op: Op::Role { body, .. }, .. }) = cx.kernel.body.last_mut() {
        body.extend(wait);
    }
    Ok(())
}

/// Every use of the slots counts as a read, since warps need no barrier between them.
fn wait_for_reads(cx: &mut Context, slots: BufferId, pending: u32) {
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

    /// Only [`plan`] chooses it, once layouts are known.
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
        // An empty tensor is described to the engine by a stand-in, which must stay zero.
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
