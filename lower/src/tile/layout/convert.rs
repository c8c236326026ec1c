//! Moves fragments through shared memory, where a statement needs elements that its threads do not hold.

use rustc_hash::{FxHashMap, FxHashSet};
use wavetile_ir::visit::{self, Effect};
use wavetile_ir::{Access, Axis, BufferId, Diagnostic, ExprId, Layout, Op, Purpose, Space, Stmt};

use super::{Pattern, natural};
use crate::Context;
use crate::tile::primitive::copy;
use crate::uniform::Uniformity;

/// The most elements that a fragment may have for every thread to hold all of them. Code outside parallel loops
/// finds a larger one in shared memory.
const REPLICA_LIMIT: u32 = 256;

/// Gives every thread its own copy of each fragment that is indexed outside parallel loops, and returns those.
pub fn replicate_private(cx: &mut Context) -> Result<FxHashSet<BufferId>, Diagnostic> {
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

/// The fragments that a loop with this layout cannot reach in its threads' own registers.
fn out_of_reach(cx: &mut Context, op: &Op, layout: &Layout) -> Vec<BufferId> {
    let Op::Parallel { vars, body, .. } = op else { unreachable!() };
    let padded: Vec<u32> = (0..layout.shape.len()).map(|dim| layout.padded(dim)).collect();
    let mut missed = Vec::new();
    let mut checked = FxHashSet::default();
    visit::walk(body, &mut |stmt| {
        let writes = !matches!(stmt.op, Op::Load { .. });
        for access in stmt.op.accesses().filter(|access| checked.insert((*access, writes))) {
            if cx.space(access.buffer) != Space::Fragment || missed.contains(&access.buffer) {
                continue;
            }
            // Atomics are done in shared memory.
            let pattern = Pattern::of(cx, vars, access).filter(|_| !matches!(stmt.op, Op::Atomic { .. }));
            let fragment = cx.layout(access.buffer);
            let everywhere = fragment.dims.iter().flatten().all(|digit| digit.axis == Axis::Register);
            // A write must reach every replica of its element, so it must come from just one iteration.
            let held = pattern.is_some_and(|pattern| {
                (!writes || pattern.covers(&padded)) && pattern.is_held(layout, fragment, cx.kernel.threads)
            });
            if !(held || everywhere && !writes) {
                missed.push(access.buffer);
            }
        }
    });
    missed
}

/// Whether threads that repeat an iteration could disagree: it reads memory that the first of them writes.
fn forbids_replicas(cx: &Context, body: &[Stmt], moved: &[BufferId]) -> bool {
    let effects = visit::effects(body);
    let in_memory =
        |buffer| matches!(cx.space(buffer), Space::Global | Space::Shared) || moved.contains(&buffer);
    let changes_what_it_reads = effects.iter().any(|&(buffer, effect)| {
        effect != Effect::Read && in_memory(buffer) && effects.contains(&(buffer, Effect::Read))
    });
    let keeps_registers =
        effects.iter().any(|&(buffer, effect)| effect == Effect::Write && !in_memory(buffer));
    keeps_registers
        && (changes_what_it_reads
            || visit::any(body, &mut |stmt| matches!(stmt.op, Op::Atomic { result: Some(_), .. })))
}

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    cx.rewrite(|cx, op| {
        match op {
            Op::Parallel { .. } => resolve(cx, op),
            op => cx.emit(op),
        }
        Ok(())
    })
}

fn resolve(cx: &mut Context, mut op: Op) {
    let Op::Parallel { layout: Some(layout), body, .. } = &op else {
        unreachable!("every loop has a layout by now")
    };
    let (mut chosen, effects) = (layout.clone(), visit::effects(body));
    let mut moved = out_of_reach(cx, &op, &chosen);
    if !chosen.replicas.is_empty() && forbids_replicas(cx, body, &moved) {
        chosen = natural::of_loop(cx, &op);
        moved = out_of_reach(cx, &op, &chosen);
    }
    let Op::Parallel { vars, layout, body, .. } = &mut op else { unreachable!() };
    let mut written = Vec::new();
    for fragment in moved {
        let (shape, data) = (cx.kernel.shape(fragment), cx.kernel.buffers[fragment].clone());
        let shared = cx
            .temporary(&format!("{}, changing layout", data.name), Space::Shared, data.dtype, &shape)
            .buffer;
        cx.kernel.buffers[shared].purpose = Purpose::Conversion(fragment);
        cx.kernel.buffers[shared].layout = Some(Layout::row_major(&shape, Axis::Address));
        let overwritten = body.iter().any(|stmt| match &stmt.op {
            Op::Store { to, .. } if to.buffer == fragment && to.mask.is_none() => {
                Pattern::of(cx, vars, to).is_some_and(|pattern| pattern.is_whole(&chosen.shape, &shape))
            }
            _ => false,
        });
        if !overwritten || effects.contains(&(fragment, Effect::Read)) {
            transfer(cx, fragment, [fragment, shared]);
        }
        visit::walk_mut(body, &mut |stmt| {
            stmt.op
                .accesses_mut()
                .filter(|access| access.buffer == fragment)
                .for_each(|access| access.buffer = shared);
        });
        if effects.iter().any(|&(buffer, effect)| buffer == fragment && effect != Effect::Read) {
            written.push((fragment, shared));
        }
    }
    *layout = Some(chosen);
    cx.emit(op);
    written.into_iter().for_each(|(fragment, shared)| transfer(cx, fragment, [shared, fragment]));
}

/// Copies between a fragment and shared memory, in the fragment's layout.
fn transfer(cx: &mut Context, fragment: BufferId, [from, to]: [BufferId; 2]) {
    let layout = cx.layout(fragment).clone();
    cx.parallel(&layout.shape.clone(), Some(layout), |cx, indices| {
        let [from, to] = [from, to].map(|buffer| Access { buffer, indices: indices.to_vec(), mask: None });
        let value = cx.load(from, 1);
        cx.emit(Op::Store { to, value });
    });
}
