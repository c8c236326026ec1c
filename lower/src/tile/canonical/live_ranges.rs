//! Live range splitting: a shared tile that is overwritten in several places becomes one tile for each.
//!
//! ```text
//! for k in Pipelined(n): copy(a[k], xs); gemm(xs, ...)         ... copy(a[k], xs); gemm(xs, ...)
//! for k in Pipelined(n): copy(b[k], xs); gemm(xs, ...)    ->   ... copy(b[k], xs_1); gemm(xs_1, ...)
//! ```
//!
//! Each loop can then give its tile stages. The allocator puts the tiles back on the same addresses.

use std::collections::BTreeMap;

use wavetile_ir::{Buffer, BufferId, Diagnostic, Op, Purpose, Schedule, Stmt, visit};

use crate::Context;
use crate::tile::boxes::{overwrites, rename};

/// A tile with more live ranges than this keeps its one name.
const RANGE_LIMIT: usize = 32;

#[derive(Default)]
struct Ranges {
    count: usize,
    is_pipelined: bool,
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    if !cx.config.plan.splits_tiles {
        return Ok(());
    }
    let mut body = std::mem::take(&mut cx.kernel.body);
    let mut tiles = BTreeMap::new();
    count(cx, &body, false, &mut tiles);
    // An instruction reaches a tile by its address.
    visit::walk(&body, &mut |stmt| {
        if matches!(stmt.op, Op::Call(_)) {
            stmt.op.effects().iter().for_each(|(buffer, _)| _ = tiles.remove(buffer));
        }
    });
    for (tile, ranges) in tiles {
        let data = cx.kernel.buffers[tile].clone();
        let is_free = data.layout.is_none() && data.address.is_none();
        if is_free
            && ranges.is_pipelined
            && (2..=RANGE_LIMIT).contains(&ranges.count)
            && split(cx, &mut body, tile, None)
        {
            split(cx, &mut body, tile, Some(&Buffer { purpose: Purpose::LiveRange, ..data }));
        }
    }
    cx.kernel.body = body;
    Ok(())
}

/// Makes a temporary of each live range of a tile, if every use of it is in one. Other tiles can then have its memory for
/// the rest of a loop's iteration.
pub(crate) fn make_temporaries(cx: &mut Context, tile: BufferId) {
    let mut body = std::mem::take(&mut cx.kernel.body);
    if split(cx, &mut body, tile, None) {
        let model = Buffer { purpose: Purpose::Temporary, ..cx.kernel.buffers[tile].clone() };
        split(cx, &mut body, tile, Some(&model));
    }
    cx.kernel.body = body;
}

fn count(cx: &mut Context, block: &[Stmt], is_pipelined: bool, tiles: &mut BTreeMap<BufferId, Ranges>) {
    for overwrite in overwrites(cx, block) {
        let ranges = tiles.entry(overwrite.tile).or_default();
        ranges.count += 1;
        ranges.is_pipelined |= is_pipelined;
    }
    for stmt in block.iter().filter(|stmt| !matches!(stmt.op, Op::Parallel { .. })) {
        let is_pipelined =
            is_pipelined || matches!(stmt.op, Op::For { schedule: Schedule::Pipelined(_), .. });
        stmt.op.blocks().for_each(|inner| count(cx, inner, is_pipelined, tiles));
    }
}

fn overwrites_within(cx: &mut Context, stmt: &Stmt, tile: BufferId) -> bool {
    let mut tiles = BTreeMap::new();
    stmt.op.blocks().for_each(|inner| count(cx, inner, false, &mut tiles));
    tiles.contains_key(&tile)
}

/// Whether each use of a tile follows an overwrite in its own block or one around it, with no other overwrite between
/// them. Given a buffer to copy, it also gives each such range a tile of its own.
fn split(cx: &mut Context, block: &mut [Stmt], tile: BufferId, model: Option<&Buffer>) -> bool {
    let own = overwrites(cx, block).into_iter().filter(|overwrite| overwrite.tile == tile);
    let starts: Vec<usize> = own.map(|overwrite| overwrite.parts[0]).collect();
    let mut current = None;
    block.iter_mut().enumerate().all(|(place, stmt)| {
        if starts.contains(&place) {
            current = Some(model.map_or(tile, |model| cx.kernel.buffers.push(model.clone())));
        }
        if !visit::effects(std::slice::from_ref(stmt)).iter().any(|&(buffer, _)| buffer == tile) {
            return true;
        }
        if overwrites_within(cx, stmt, tile) {
            current = None;
            return stmt.op.blocks_mut().all(|inner| split(cx, inner, tile, model));
        }
        current.map(|new| rename(std::slice::from_mut(stmt), tile, new)).is_some()
    })
}
