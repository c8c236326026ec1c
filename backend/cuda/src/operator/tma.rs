//! Copies from global to shared memory by TMA, which a producer issues.

use wavetile_ir::launch::TensorMap;
use wavetile_ir::{Axis, Binary, DType, Expr, ExprId, Layout, Op, Parameter, Primitive, Region, Space};
use wavetile_lower::pipeline::PRODUCER_THREADS;
use wavetile_lower::tile::boxes::constant_start;
use wavetile_lower::tile::dispatch::{Site, Variant, keep};
use wavetile_lower::{Context, TileDependence};

use super::{Columns, shared_address};
use crate::op;
use crate::passes::intrinsics::manages_threads;
use crate::target_tags::Generation;

/// TMA's limits: dimensions, and the extent of one copy along each.
const RANK_LIMIT: usize = 5;
pub const EXTENT_LIMIT: u32 = 256;
/// Its coordinates are `int32`, and its strides have 40 bits.
const STRIDE_LIMIT: i128 = 1 << 40;
/// A copy lands at a multiple of this many bytes.
pub const ALIGNMENT: u32 = 128;

pub struct Tma;

/// How TMA would see a tensor, or why it cannot. A swizzle makes a copy one column wide.
pub fn tensor_map(cx: &mut Context, from: &Region, swizzle_bytes: u32) -> Result<TensorMap, String> {
    let data = cx.kernel.buffers[from.buffer].clone();
    let (bytes, last) = (data.dtype.bits() / 8, data.shape.len() - 1);
    let strides: Vec<_> =
        cx.strides(from.buffer).into_iter().map(|stride| cx.binary_int(Binary::Mul, stride, bytes)).collect();
    let first = cx.binary_int(Binary::Mul, from.start[last], bytes);
    let name = &data.name;
    if cx.as_int(strides[last]) != Some(bytes.into()) {
        return Err(format!("the rows of `{name}` are not contiguous"));
    }
    if data.misaligned
        || strides[..last].iter().chain([&first]).any(|&offset| cx.facts(offset).multiple % 16 != 0)
    {
        return Err(format!("the tile's rows in `{name}` are not known to start at multiples of 16 bytes"));
    }
    // Contiguous strides cannot pass the size of the device's memory.
    let is_wild =
        |cx: &mut Context, stride| cx.facts(stride).low < 0 || cx.facts(stride).high >= STRIDE_LIMIT;
    if data.strides.is_some() && strides.iter().any(|&stride| is_wild(cx, stride))
        || from.start.iter().any(|&start| cx.dtype(start) != DType::I32)
        || data.shape.iter().any(|&extent| !cx.facts(extent).fits(DType::I32))
    {
        return Err(format!("the strides or indices of `{name}` may be too large"));
    }
    if last >= RANK_LIMIT || from.extents[..last].iter().any(|&extent| extent > EXTENT_LIMIT) {
        return Err(format!("the tile has over {RANK_LIMIT} dimensions, or over {EXTENT_LIMIT} rows"));
    }
    let on_host =
        |sizes: &[_]| sizes.iter().rev().map(|&size| cx.kernel.to_size(size)).collect::<Option<Vec<_>>>();
    let index =
        cx.kernel.parameters.iter().position(|&parameter| parameter == Parameter::Tensor(from.buffer));
    let (extents, strides) = on_host(&data.shape)
        .zip(on_host(&strides[..last]))
        .ok_or("the host cannot compute the tensor's shape")?;
    let width = if swizzle_bytes == 0 { from.extents[last] } else { swizzle_bytes / bytes };
    Ok(TensorMap {
        index: index.expect("a global buffer is a parameter") as u32,
        dtype: data.dtype,
        extents,
        strides,
        tile: [width].into_iter().chain(from.extents[..last].iter().rev().copied()).collect(),
        swizzle_bytes,
    })
}

/// The address of the [map](tensor_map) for a region.
pub fn map_address(cx: &mut Context, region: &Region, swizzle_bytes: u32) -> Result<ExprId, String> {
    let map = tensor_map(cx, region, swizzle_bytes)?;
    let index = cx.kernel.tensor_maps.iter().position(|known| *known == map).unwrap_or_else(|| {
        cx.kernel.tensor_maps.push(map);
        cx.kernel.tensor_maps.len() - 1
    });
    Ok(cx.intern(Expr::TensorMap(index as u32), DType::I64))
}

/// The dimension along which to halve a source, if it is the same for neighbours along an axis of the grid.
pub fn common(cx: &Context, from: &Region, axis: u8) -> Option<usize> {
    let outer = &from.extents[..from.extents.len() - 1];
    let dim = outer.iter().position(|&extent| extent > 1)?;
    // Each half starts where the swizzle does.
    let halves = outer[dim].is_multiple_of(2) && outer.iter().product::<u32>().is_multiple_of(16);
    (halves && !TileDependence::on(cx, &[axis]).reaches(cx, &from.start)).then_some(dim)
}

/// Why the kernel cannot have a producer, if it cannot.
pub fn check_producer(cx: &Context) -> Result<(), String> {
    let threads = cx.kernel.threads;
    if cx.config.plan.ring_stages == 0 {
        return Err("a producer's stages do not fit in shared memory".to_owned());
    }
    if !threads.is_multiple_of(PRODUCER_THREADS)
        || threads + PRODUCER_THREADS > cx.target().architecture.max_threads
    {
        return Err(format!("{threads} threads leave no warpgroup for a producer"));
    }
    if manages_threads(cx) {
        return Err("the script manages the workgroup's threads itself".to_owned());
    }
    Ok(())
}

/// Why TMA cannot do a copy, if it cannot. It fills all the parts of a tile, or none.
fn check(cx: &mut Context, from: &Region, to: &Region, site: &Site) -> Result<(), String> {
    if cx.space(from.buffer) != Space::Global || cx.space(to.buffer) != Space::Shared {
        return Err("it copies only from a tensor to a shared tile".to_owned());
    }
    check_part(cx, from, to)?;
    check_producer(cx)?;
    for part in site.stream? {
        match &part.op {
            Op::Tile { primitive: Primitive::Copy { from, to }, variant }
                if variant.as_ref().is_none_or(|name| name == "tma") =>
            {
                check_part(cx, from, to)?
            }
            _ => return Err("another part of the tile is filled in another way".to_owned()),
        }
    }
    Ok(())
}

/// Whether a region of a tile is whole columns wide, and is a run of rows that starts where the swizzle does.
fn is_block_of(cx: &mut Context, to: &Region, columns: &Columns) -> bool {
    let (Some(start), shape) = (constant_start(cx, to), cx.kernel.shape(to.buffer)) else { return false };
    let last = shape.len() - 1;
    let first_long = to.extents[..last].iter().position(|&extent| extent > 1).unwrap_or(last - 1);
    to.extents[first_long + 1..last] == shape[first_long + 1..last]
        && [start[last - 1], to.extents[last - 1]].iter().all(|rows| rows.is_multiple_of(8))
        && [start[last], to.extents[last]].iter().all(|width| width.is_multiple_of(columns.width))
}

fn check_part(cx: &mut Context, from: &Region, to: &Region) -> Result<(), String> {
    if cx.element_type(from.buffer) != cx.element_type(to.buffer) || from.extents.last() != to.extents.last()
    {
        return Err("it does not convert or transpose".to_owned());
    }
    let swizzle_bytes = match to.extents[..] {
        [length]
            if length <= EXTENT_LIMIT
                && cx.is_whole(to, Space::Shared)
                && cx.element_type(to.buffer).bits() >= 8
                && (length * cx.element_type(to.buffer).bits()).is_multiple_of(8 * ALIGNMENT) =>
        {
            0
        }
        _ => {
            let columns = Columns::of(cx, to.buffer)?;
            if !is_block_of(cx, to, &columns) {
                return Err(format!(
                    "this part of the tile is not made of blocks of 8 rows by {} bytes",
                    columns.bytes
                ));
            }
            columns.bytes
        }
    };
    tensor_map(cx, from, swizzle_bytes).map(drop)
}

impl Variant for Tma {
    fn name(&self) -> &'static str {
        "tma"
    }

    fn priority(&self) -> i32 {
        20
    }

    fn accepts(&self, cx: &mut Context, primitive: &Primitive, site: &Site) -> Option<Result<(), String>> {
        let Primitive::Copy { from, to } = primitive else { return None };
        Generation::of(cx.target()).has_tma.then(|| check(cx, from, to, site))
    }

    fn prepare(&self, cx: &mut Context, primitive: Primitive) {
        let Primitive::Copy { to, .. } = &primitive else { unreachable!("it was declined") };
        match to.extents.len() {
            1 => cx.pin(to.buffer, Layout::row_major(&to.extents, Axis::Address), ALIGNMENT),
            _ => Columns::pin(cx, to.buffer),
        }
        keep(cx, self, primitive);
    }

    /// One instruction for each column of the tile. Its barrier is left as zero, for the token to fill in.
    fn expand(&self, cx: &mut Context, primitive: &Primitive) {
        let Primitive::Copy { from, to } = primitive else { unreachable!() };
        let columns = Columns::pinned(cx, to.buffer);
        let (mut from, mut skipped) = (from.clone(), cx.i32(0));
        let halved = cx.kernel.execution.cluster_axis.and_then(|axis| common(cx, &from, axis));
        if let Some(dim) = halved {
            let rank = cx.once("rank", |cx| cx.call(op::CLUSTER_RANK, &[], &[DType::I32.into()])[0]);
            from.extents[dim] /= 2;
            from.start[dim] = cx.add_scaled(from.start[dim], rank, from.extents[dim]);
            let rows: u32 = from.extents[..from.extents.len() - 1].iter().product();
            skipped = cx.binary_int(Binary::Mul, rank, rows * columns.bytes);
        }
        let swizzle_bytes = if cx.layout(to.buffer).swizzle.is_empty() { 0 } else { columns.bytes };
        let map = map_address(cx, &from, swizzle_bytes).expect("it was accepted");
        let reach = halved.map_or(Generation::of(cx.target()).reach(), |_| op::Reach::Multicast);
        for first in (0..to.extents[to.extents.len() - 1]).step_by(columns.width as usize) {
            let [source, destination] = [&from, to].map(|region| {
                let mut start = region.start.clone();
                start
                    .last_mut()
                    .into_iter()
                    .for_each(|last| *last = cx.binary_int(Binary::Add, *last, first));
                start
            });
            let destination = shared_address(cx, to.buffer, &destination);
            let mut arguments = vec![cx.add(destination, skipped), map, cx.i32(0)];
            arguments.extend(source.iter().rev().map(|&coordinate| cx.simplify(coordinate)));
            arguments.extend(halved.map(|_| cx.int(DType::U16, 0b11)));
            cx.call_on(op::tensor_load(source.len(), reach), &arguments, &[], &[from.buffer], &[to.buffer]);
        }
    }
}
