//! Fragments that are indexed outside parallel loops, where any thread may want any element. Every thread holds all of
//! a small one. Another has a mirror for such code, which is kept in step with it. Where the plan has no room for
//! that, each such access becomes a parallel loop, whose conversion goes in pieces.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::analysis::Uniformity;
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Axis, Block, BufferId, Diagnostic, ExprId, Layout, Op, Purpose, Space, Stmt};

use super::nest::{element, over, transfer};
use crate::Context;
use crate::tile::primitive::copy;

/// The most elements that a fragment may have for every thread to hold all of them. Code outside parallel loops
/// finds a larger one in shared memory.
const REPLICA_LIMIT: u32 = 256;

/// Gives every thread its own copy of each fragment that is indexed outside parallel loops, and returns those.
pub fn replicate_private(cx: &mut Context) -> Result<FxHashSet<BufferId>, Diagnostic> {
    avoid_large_mirrors(cx);
    let mut private: Vec<(BufferId, Effect)> = Vec::new();
    outside_parallel(&mut cx.kernel.body, &mut |stmt| {
        private.extend(stmt.op.accesses().flat_map(|_| stmt.op.effects()))
    });
    private.retain(|&(buffer, _)| cx.space(buffer) == Space::Fragment);
    let exchanged = exchanged(cx);
    // A fragment that an instruction has placed, or a large one, keeps its layout and has a mirror for such code.
    let mut mirrors = FxHashMap::default();
    let mut replicated = FxHashSet::default();
    for &(buffer, _) in &private {
        if mirrors.contains_key(&buffer) || replicated.contains(&buffer) {
            continue;
        }
        let (shape, data) = (cx.kernel.shape(buffer), cx.kernel.buffers[buffer].clone());
        let small = shape.iter().product::<u32>() <= REPLICA_LIMIT && !exchanged.contains(&buffer);
        let written = private.contains(&(buffer, Effect::Write));
        let mut copy = buffer;
        if data.layout.is_some() || !small {
            let space = if small { Space::Fragment } else { Space::Shared };
            copy = cx.kernel.allocate(&data.name, data.span, space, data.dtype, &shape);
            cx.kernel.buffers[copy].purpose = Purpose::Mirror(buffer);
            mirrors.insert(buffer, (copy, written));
        }
        let whole = Layout::row_major(&shape, if small { Axis::Register } else { Axis::Address });
        let everywhere = whole.clone().replicate(Axis::Lane, cx.lanes()).replicate(Axis::Wave, cx.waves());
        cx.kernel.buffers[copy].layout = Some(if small { everywhere } else { whole });
        replicated.insert(copy);
    }
    if !mirrors.is_empty() {
        keep_mirrors(cx, &mirrors)?;
    }
    Ok(replicated)
}

/// Makes a parallel loop of each access to a fragment whose mirror would be too large, if all threads reach them all.
fn avoid_large_mirrors(cx: &mut Context) {
    fn keep_convergent(cx: &Context, uniformity: &Uniformity, block: &[Stmt], large: &mut Vec<BufferId>) {
        for stmt in block.iter().filter(|stmt| !matches!(stmt.op, Op::Parallel { .. })) {
            if uniformity.diverges(&cx.kernel, stmt) {
                let effects = visit::effects(std::slice::from_ref(stmt));
                large.retain(|&buffer| effects.iter().all(|&(own, _)| own != buffer));
            }
            stmt.op.blocks().for_each(|inner| keep_convergent(cx, uniformity, inner, large));
        }
    }
    fn rebuild(cx: &mut Context, uniformity: &Uniformity, block: Block, large: &[BufferId]) -> Block {
        cx.block(|cx| {
            for Stmt { mut op, span } in block {
                cx.span = span;
                if op.accesses().any(|access| large.contains(&access.buffer)) {
                    let varies = op.exprs().into_iter().any(|expr| uniformity.varies(&cx.kernel, expr));
                    as_parallel(cx, op, varies);
                    continue;
                }
                if !matches!(op, Op::Parallel { .. }) {
                    op.blocks_mut()
                        .for_each(|inner| *inner = rebuild(cx, uniformity, std::mem::take(inner), large));
                }
                cx.emit(op);
            }
        })
    }
    let is_large = |&buffer: &BufferId| {
        let most = cx.config.plan.piece_bytes() / cx.element_type(buffer).bits().div_ceil(8);
        cx.space(buffer) == Space::Fragment
            && cx.kernel.shape(buffer).iter().product::<u32>() > most.max(REPLICA_LIMIT)
    };
    let mut large: Vec<BufferId> = cx.kernel.buffers.keys().filter(is_large).collect();
    if !large.is_empty() {
        let uniformity = Uniformity::of(&cx.kernel);
        keep_convergent(cx, &uniformity, &cx.kernel.body, &mut large);
        let body = std::mem::take(&mut cx.kernel.body);
        cx.kernel.body = rebuild(cx, &uniformity, body, &large);
    }
}

/// Emits a load or a store as a parallel loop: with an iteration for each thread if it varies, or else with one.
fn as_parallel(cx: &mut Context, op: Op, varies: bool) {
    let layout = if varies {
        Layout::new(&[cx.kernel.threads]).with(0, Axis::Lane, cx.lanes()).with(0, Axis::Wave, cx.waves())
    } else {
        Layout::new(&[1]).replicate(Axis::Lane, cx.lanes()).replicate(Axis::Wave, cx.waves())
    };
    let Op::Load { result, from } = op else { return over(cx, &layout, |cx, _| cx.emit(op)) };
    let dtype = cx.element_type(from.buffer);
    let space = if varies { Space::Local } else { Space::Fragment };
    let held = cx.temporary("element", space, dtype, &[1]).buffer;
    let held = element(held, &[cx.i32(0)]);
    over(cx, &layout, |cx, _| transfer(cx, from, held.clone()));
    cx.emit(Op::Load { result, from: held });
}

/// The fragments in which, outside parallel loops, one thread may write what another reads.
///
/// Where every thread writes its own value to one element, a fragment can only be meant as a variable of each.
fn exchanged(cx: &Context) -> FxHashSet<BufferId> {
    fn scan(
        cx: &Context,
        uniformity: &Uniformity,
        block: &[Stmt],
        is_apart: bool,
        found: &mut [FxHashSet<BufferId>; 2],
    ) {
        for stmt in block.iter().filter(|stmt| !matches!(stmt.op, Op::Parallel { .. })) {
            let varies = |&expr: &ExprId| uniformity.varies(&cx.kernel, expr);
            match &stmt.op {
                Op::Store { to, .. } if is_apart || to.indices.iter().chain(&to.mask).any(varies) => {
                    _ = found[0].insert(to.buffer)
                }
                Op::Store { to, value } if varies(value) => _ = found[1].insert(to.buffer),
                _ => {}
            }
            let is_apart = is_apart || uniformity.diverges(&cx.kernel, stmt);
            stmt.op.blocks().for_each(|inner| scan(cx, uniformity, inner, is_apart, found));
        }
    }
    let mut found = Default::default();
    scan(cx, &Uniformity::of(&cx.kernel), &cx.kernel.body, false, &mut found);
    let [apart, own] = found;
    &apart - &own
}

/// Sends per-thread code to the mirrors. Each work on a whole tile starts from its mirror and ends in it.
fn keep_mirrors(cx: &mut Context, mirrors: &FxHashMap<BufferId, (BufferId, bool)>) -> Result<(), Diagnostic> {
    outside_parallel(&mut cx.kernel.body, &mut |stmt| {
        for access in stmt.op.accesses_mut() {
            access.buffer = mirrors.get(&access.buffer).map_or(access.buffer, |&(mirror, _)| mirror);
        }
    });
    cx.rewrite(|cx, op| {
        let is_tile = matches!(op, Op::Parallel { .. } | Op::Tile { .. });
        let stmt = [Stmt { op, span: cx.span }];
        let mut effects = if is_tile { visit::effects(&stmt) } else { Vec::new() };
        effects.retain(|(buffer, _)| mirrors.contains_key(buffer));
        // Keeps one effect for each buffer: a write, if there is any.
        effects.sort_by_key(|&(buffer, effect)| (buffer, effect == Effect::Read));
        effects.dedup_by_key(|(buffer, _)| *buffer);
        let pairs: Vec<_> =
            effects.iter().map(|&(buffer, _)| (cx.whole(buffer), cx.whole(mirrors[&buffer].0))).collect();
        pairs
            .iter()
            .filter(|(tile, _)| mirrors[&tile.buffer].1)
            .for_each(|(tile, mirror)| copy(cx, mirror, tile));
        cx.emit_all(stmt.into());
        let written = pairs.iter().zip(&effects).filter(|(_, (_, effect))| *effect != Effect::Read);
        written.for_each(|((tile, mirror), _)| copy(cx, tile, mirror));
        Ok(())
    })
}

fn outside_parallel(block: &mut [Stmt], f: &mut impl FnMut(&mut Stmt)) {
    for stmt in block.iter_mut().filter(|stmt| !matches!(stmt.op, Op::Parallel { .. })) {
        f(stmt);
        stmt.op.blocks_mut().for_each(|inner| outside_parallel(inner, f));
    }
}
