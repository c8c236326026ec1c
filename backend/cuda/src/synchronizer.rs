//! NVIDIA's part of synchronisation by hand: what each generation has, and the copies that a script gives to TMA.

use num_integer::gcd;
use wavetile_ir::{Asynchronous, Axis, Binary, Call, DType, ExprId, Layout, Region};
use wavetile_lower::Context;
use wavetile_lower::thread::synchronization::{Instructions, Issuers, Synchronizer};
use wavetile_target_tags::Target;

use crate::operator::tma::{self, ALIGNMENT, EXTENT_LIMIT};
use crate::operator::{Columns, shared_address};
use crate::target_tags::{Generation, TensorCores};
use crate::{Cuda, op};

/// How long a thread that polls sleeps, in nanoseconds.
const PAUSE: u32 = 20;

/// How a tile lies in shared memory, and the boxes in which a region of it is copied.
struct Boxes {
    layout: Layout,
    align: u32,
    swizzle_bytes: u32,
    /// The elements in a row of a box.
    width: u32,
}

fn starts_at_multiple(cx: &mut Context, start: ExprId, step: u32) -> bool {
    cx.as_int(start) == Some(0) || cx.facts(start).multiple % i128::from(step) == 0
}

/// In the columns that the tensor cores read.
fn swizzled(cx: &mut Context, tile: &Region) -> Result<Boxes, String> {
    let columns = Columns::of(cx, tile.buffer)?;
    let last = tile.extents.len() - 1;
    for (dim, step) in [(last - 1, 8), (last, columns.width)] {
        if !tile.extents[dim].is_multiple_of(step) || !starts_at_multiple(cx, tile.start[dim], step) {
            return Err(format!(
                "this part of the tile is not made of blocks of 8 rows by {} bytes",
                columns.bytes
            ));
        }
    }
    let layout = columns.layout(&cx.kernel.shape(tile.buffer));
    Ok(Boxes { layout, align: Columns::ALIGNMENT, swizzle_bytes: columns.bytes, width: columns.width })
}

/// In row-major order: whole rows in one box, or one row in several.
fn plain(cx: &mut Context, tile: &Region) -> Result<Boxes, String> {
    let (shape, bytes) = (cx.kernel.shape(tile.buffer), cx.element_type(tile.buffer).bits() / 8);
    let (&row, outer) = tile.extents.split_last().expect("a tile has a dimension");
    let is_one_row = outer.iter().all(|&extent| extent == 1);
    let width = if row > EXTENT_LIMIT && is_one_row { gcd(row, EXTENT_LIMIT) } else { row };
    let mut first = cx.i32(0);
    for (&start, &extent) in tile.start.iter().zip(&shape) {
        first = cx.add_scaled(start, first, extent);
    }
    let fits = width <= EXTENT_LIMIT
        && (is_one_row || shape.last() == Some(&row))
        && (width * bytes).is_multiple_of(if width == row { 16 } else { ALIGNMENT })
        && starts_at_multiple(cx, first, ALIGNMENT / bytes);
    if !fits {
        return Err(format!(
            "this part of the tile is not rows of up to {EXTENT_LIMIT} elements that start at a multiple of {ALIGNMENT} bytes"
        ));
    }
    Ok(Boxes { layout: Layout::row_major(&shape, Axis::Address), align: ALIGNMENT, swizzle_bytes: 0, width })
}

/// The boxes that suit the tile's layout, or the best if it has none yet.
fn boxes(cx: &mut Context, tensor: &Region, tile: &Region) -> Result<Boxes, String> {
    let (data, shape) = (cx.kernel.buffers[tile.buffer].clone(), cx.kernel.shape(tile.buffer));
    if data.dtype != cx.element_type(tensor.buffer) || tensor.extents.last() != tile.extents.last() {
        return Err("TMA does not convert or transpose".to_owned());
    }
    if data.dtype.bits() < 8 || data.group.is_some() || shape.is_empty() {
        return Err(
            "its elements are smaller than a byte, or each group of threads has its own tile".to_owned()
        );
    }
    let last = shape.len() - 1;
    let first_long = tile.extents[..last].iter().position(|&extent| extent > 1).map_or(last, |dim| dim + 1);
    if tile.extents[first_long..last] != shape[first_long..last] {
        return Err("the rows of this part of the tile do not follow one another".to_owned());
    }
    for ((&start, &extent), whole) in tile.start.iter().zip(&tile.extents).zip(shape) {
        let start = cx.facts(start);
        // Nothing is known of a stage that a variable counts, and as for any index the script answers for it.
        let is_known = start.high - start.low < whole.into();
        if is_known && extent > 1 && (start.low < 0 || start.high + i128::from(extent) > whole.into()) {
            return Err("it may reach outside the tile".to_owned());
        }
    }
    let suits = |boxes: Boxes| {
        let is_placed = data.address.is_none_or(|address| address.is_multiple_of(boxes.align));
        let is_same = data.layout.as_ref().is_none_or(|layout| *layout == boxes.layout);
        (is_placed && is_same)
            .then_some(boxes)
            .ok_or_else(|| format!("`{}` is needed in another layout", data.name))
    };
    swizzled(cx, tile).and_then(suits).or_else(|_| plain(cx, tile).and_then(suits))
}

/// Emits what the first of the threads, or of each group of them, does.
fn in_first_thread(cx: &mut Context, issuers: &Issuers, build: impl FnOnce(&mut Context)) {
    let (mut thread, mut first) = (cx.thread(), issuers.threads.start);
    let count = issuers.group.unwrap_or(issuers.threads.len() as u32);
    if issuers.group.is_some() {
        (thread, first) = (cx.binary_int(Binary::Mod, thread, count), 0);
    }
    if !count.is_multiple_of(op::WARP) {
        let is_first = cx.binary_int(Binary::Eq, thread, first);
        return cx.when(is_first, build);
    }
    let warp = cx.binary_int(Binary::Div, thread, op::WARP);
    crate::passes::in_one_lane(cx, warp, first / op::WARP, build);
}

impl Synchronizer for Cuda {
    fn instructions(&self, target: &Target) -> Instructions {
        let generation = Generation::of(target);
        Instructions {
            named_barriers: true,
            async_copies: true,
            mbarriers: generation.has_tma,
            async_gemms: generation.cores == TensorCores::Warpgroup,
            dependent_launch: generation.overlaps_launches,
        }
    }

    fn start_tensor_copy(
        &self,
        cx: &mut Context,
        work: Asynchronous,
        [from, to]: [&Region; 2],
        issuers: &Issuers,
    ) -> Result<(), String> {
        let (tensor, tile) = if work == Asynchronous::Store { (to, from) } else { (from, to) };
        let Boxes { layout, align, swizzle_bytes, width } = boxes(cx, tensor, tile)?;
        let (bytes, mut one_box) = (cx.element_type(tile.buffer).bits() / 8, tensor.clone());
        let row = std::mem::replace(one_box.extents.last_mut().expect("it is as wide as the tile"), width);
        // A box has a limit of rows too. Each must start where the swizzle does.
        let down =
            [tensor, tile].map(|region| region.extents.iter().position(|&extent| extent > 1).unwrap_or(0));
        let rows = one_box.extents[down[0]];
        let height =
            if rows > EXTENT_LIMIT && rows.is_multiple_of(8) { gcd(rows, EXTENT_LIMIT) } else { rows };
        one_box.extents[down[0]] = height;
        let total = tile.extents.iter().product::<u32>() * bytes;
        if work == Asynchronous::Store {
            // A store cannot start before the tensor, and writes whole pieces of 16 bytes.
            let length = *cx.kernel.buffers[tensor.buffer].shape.last().expect("it has this dimension");
            if tensor.start.iter().any(|&start| cx.facts(start).low < 0)
                || !starts_at_multiple(cx, length, 16 / bytes)
            {
                return Err(
                    "it may start before the tensor, or the tensor's rows may not be a multiple of 16 bytes"
                        .to_owned(),
                );
            }
        }
        let map = tma::map_address(cx, &one_box, swizzle_bytes)?;
        cx.kernel.buffers[tile.buffer].settled = Some(layout.clone());
        cx.pin(tile.buffer, layout, align.max(cx.kernel.buffers[tile.buffer].pinned.unwrap_or(1)));
        in_first_thread(cx, issuers, |cx| {
            let barrier = if let Asynchronous::Load { barriers, index } = work {
                let (barrier, total) = (shared_address(cx, barriers, &[index]), cx.i32(total));
                cx.call_on(op::MBARRIER_EXPECT_ONLY, &[barrier, total], &[], &[barriers], &[]);
                Some(barrier)
            } else {
                None
            };
            let across = |top| (0..row).step_by(width as usize).map(move |left| (top, left));
            for (top, left) in (0..rows).step_by(height as usize).flat_map(across) {
                let [coordinates, place] = [(tensor, down[0]), (tile, down[1])].map(|(region, down)| {
                    let mut start = region.start.clone();
                    for (dim, offset) in [(down, top), (start.len() - 1, left)] {
                        start[dim] = cx.binary_int(Binary::Add, start[dim], offset);
                    }
                    start
                });
                let mut arguments = vec![shared_address(cx, tile.buffer, &place), map];
                arguments.extend(barrier);
                arguments.extend(coordinates.iter().rev().map(|&coordinate| cx.cast(coordinate, DType::I32)));
                match barrier {
                    Some(_) => cx.call(
                        op::tensor_load(coordinates.len(), Generation::of(cx.target()).reach()),
                        &arguments,
                        &[],
                    ),
                    None => cx.call_on(
                        op::tensor_store_by_thread(coordinates.len()),
                        &arguments,
                        &[],
                        &[tile.buffer],
                        &[],
                    ),
                };
            }
        });
        Ok(())
    }

    fn named_barrier_of(&self, call: &Call) -> Option<ExprId> {
        let is_named = [op::ROLE_BARRIER, op::BARRIER_ARRIVE].contains(&call.intrinsic);
        call.arguments.first().copied().filter(|_| is_named)
    }

    fn fence(&self, cx: &mut Context, _: bool) {
        cx.call(op::WORKGROUP_FENCE, &[], &[]);
    }

    fn device_fence(&self, cx: &mut Context, is_sequential: bool) {
        if is_sequential {
            cx.call(op::SEQUENTIAL_FENCE, &[], &[]);
        }
        cx.call(op::DEVICE_FENCE, &[], &[]);
    }

    fn pause(&self, cx: &mut Context) {
        let nanoseconds = cx.int(DType::U32, PAUSE);
        cx.call(op::SLEEP, &[nanoseconds], &[]);
    }
}
