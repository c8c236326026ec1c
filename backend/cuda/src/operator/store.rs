//! Stores of accumulators by the copy engine, which finishes them while the next tile is computed.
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
    Access, Axis, Binary, Buffer, BufferId, DType, Diagnostic, Expr, ExprId, Layout, Op, Primitive, Region,
    Space, Stmt, Var,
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

pub struct TmaStore;

/// The columns of a piece, and the first element of each of warp 0's pieces, if the layout is an accumulator's.
fn pieces(layout: &Layout) -> Option<(Columns, Vec<[u32; 2]>)> {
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
    let width = [64, 32, 16].into_iter().find(|&width| (8 * run).is_multiple_of(width))?;
    let corners = (0..layout.shape[0])
        .step_by(ROWS as usize)
        .flat_map(|row| (0..layout.shape[1]).step_by(width as usize).map(move |column| [row, column]));
    let own = corners.filter(|corner| layout.register(corner).is_some()).collect();
    Some((Columns { bytes: 2 * width, width, size: ROWS * width }, own))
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
    let (columns, _) = pieces(layout)?;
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
        && cx.facts(row).multiple % 8 == 0;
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

/// Gives the copy engine the stores of a persistent kernel that it can do, if there is room for slots.
pub fn plan(cx: &mut Context) -> Result<(), Diagnostic> {
    let (used, round) = (shared_in_use(cx) + u64::from(SPARE_BYTES), u64::from(cx.waves() * SLOT_BYTES));
    let room = |workgroups| u64::from(shared_share(cx, workgroups)).saturating_sub(used) / round;
    let Some(room) = [room(2), room(1)].into_iter().find(|&room| room > 0).filter(|_| cx.may_persist) else {
        return Ok(());
    };
    let (effects, mut repeated) = (visit::effects(&cx.kernel.body), Vec::new());
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if let Op::For { body, .. } | Op::Loop { body } = &stmt.op {
            repeated.extend(visit::effects(body));
        }
    });
    let mut wanted = 0;
    cx.rewrite(|cx, mut op| {
        let mut copies = Vec::new();
        if let Op::Parallel { vars, layout: Some(layout), body, .. } = &mut op {
            for place in 0..body.len() {
                let Op::Store { to, .. } = &body[place].op else { continue };
                let dtype = cx.element_type(to.buffer);
                // Nothing else in the kernel may depend on when the store lands.
                let is_alone = effects.iter().filter(|(buffer, _)| *buffer == to.buffer).count() == 1;
                if cx.space(to.buffer) != Space::Global
                    || dtype.bits() != 16
                    || to.mask.is_some()
                    || !is_alone
                {
                    continue;
                }
                let Some(to) = destination(cx, vars, layout, body, to) else { continue };
                let from = cx.temporary(RESULTS, Space::Fragment, dtype, &layout.shape);
                cx.kernel.buffers[from.buffer].layout = Some(layout.clone());
                let indices: Vec<_> = vars.iter().map(|&var| cx.var(var)).collect();
                for access in body[place].op.accesses_mut() {
                    *access = Access { buffer: from.buffer, indices: indices.clone(), mask: None };
                }
                wanted = wanted.max(pieces(layout).map_or(0, |(_, own)| own.len() as u64));
                copies.push((from, to));
            }
        }
        cx.emit(op);
        for (from, to) in copies {
            // An earlier trip may have stored to the same place.
            if repeated.contains(&(to.buffer, Effect::Write)) {
                cx.call(op::BULK_WAIT, &[], &[]);
                cx.emit(Op::Barrier { global: false });
            }
            keep(cx, &TmaStore, Primitive::Copy { from, to });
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
    results.map(|(buffer, _)| cx.kernel.shape(buffer)[0] / 2).max().unwrap_or(0)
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

impl Variant for TmaStore {
    fn name(&self) -> &'static str {
        "tma store"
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
        let ((columns, corners), count) =
            (pieces(&layout).expect("it was planned"), cx.kernel.shape(slots)[1]);
        let map = map_address(cx, &piece(to, &columns), columns.bytes).expect("it was planned");
        let (values, warp, thread) = (cx.read_registers(from.buffer), own_warp(cx), cx.thread());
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
        // Lane `l` gives the address of row `l % 16` of the left or right half of 16×16 elements.
        let (row, half) = (cx.digit(thread, 1, ROWS), cx.digit(thread, ROWS, 2));
        let twist = cx.digit(row, 128 / columns.bytes, columns.bytes / 16);
        for (number, corner) in (0..).zip(corners) {
            if number == 0 || number >= count {
                wait_for_reads(cx, slots, if number == 0 { 0 } else { count - 1 });
                cx.call(op::WARP_BARRIER, &[everyone], &[]);
            }
            let slot = cx.i32(number % count);
            let slot = shared_address(cx, slots, &[warp, slot, zero]);
            for block in 0..columns.width / 16 {
                let chunk = cx.binary_int(Binary::Add, half, 2 * block);
                let chunk = cx.binary(Binary::Xor, chunk, twist);
                let address = cx.add_scaled(slot, row, columns.bytes);
                let address = cx.add_scaled(address, chunk, 16);
                let elements =
                    (0..8).map(|n| [corner[0] + n / 2 % 2 * 8, corner[1] + 16 * block + n / 4 * 8 + n % 2]);
                let own = elements.map(|element| values[layout.place(&element, Axis::Register) as usize]);
                let arguments =
                    [vec![cx.simplify(address)], cx.pack(&own.collect::<Vec<_>>(), DType::U32.into())];
                cx.call_on(op::store_matrices(4, false), &arguments.concat(), &[], &[slots], &[]);
            }
            cx.call(op::ASYNC_FENCE, &[], &[]);
            cx.call(op::WARP_BARRIER, &[everyone], &[]);
            let mut start = origin.clone();
            (0..2)
                .for_each(|dim| start[dims[dim]] = cx.binary_int(Binary::Add, start[dims[dim]], corner[dim]));
            let mut arguments: Vec<ExprId> = vec![slot, map];
            arguments.extend(start.iter().rev().map(|&coordinate| cx.simplify(coordinate)));
            cx.when(exists, |cx| {
                drop(cx.call_on(op::tensor_store(start.len()), &arguments, &[], &[slots], &[]))
            });
            cx.call(op::BULK_COMMIT, &[], &[]);
        }
    }
}
