//! What the warps of a kernel with a producer do around their work.

use rustc_hash::FxHashMap;
use wavetile_ir::visit::Effect;
use wavetile_ir::{
    Binary, Block, BufferId, DType, Diagnostic, Expr, ExprId, Op, Primitive, Signal, Space, Stmt, visit,
};
use wavetile_lower::Context;

use super::ring::{Rings, close};
use crate::op::{self, WARP, WARPGROUP};
use crate::operator::warp_index;
use crate::target_tags::{Budget, Generation, TensorCores};

/// The first of the barriers at which warpgroups wait for their turn, one each.
const TURN_BARRIER: u32 = 2;

/// Gives each role its opening and its end.
pub fn frame(cx: &mut Context, budget: &Budget, rings: &mut Rings) {
    let mut kernel = std::mem::take(&mut cx.kernel.body);
    let takes_turns = visit::any(&kernel, &mut |stmt| op::is_call(stmt, &op::BARRIER_ARRIVE));
    for Stmt { op, .. } in &mut kernel {
        let Op::Role { threads, body } = op else { continue };
        let (work, produces) = (std::mem::take(body), threads.start > 0);
        *body = cx.block(|cx| {
            if let Some([kept, claimed]) = budget.exchange {
                let count = cx.i32(if produces { kept } else { claimed });
                cx.call(if produces { op::YIELD_REGISTERS } else { op::CLAIM_REGISTERS }, &[count], &[]);
            }
            match produces {
                true if rings.has_gathers() => {
                    rings.producing_warp = Some(warp_index(cx));
                    produce_together(cx, work)
                }
                true => produce(cx, threads.start / WARP, &work),
                false if takes_turns => with_turns(cx, work),
                false => cx.emit_all(work),
            }
        });
    }
    if kernel.iter().any(|stmt| matches!(stmt.op, Op::Role { .. })) {
        let prefetches = cx.block(|cx| {
            let thread = cx.thread();
            let is_second_warp = cx.binary_int(Binary::Eq, thread, WARP);
            cx.when(is_second_warp, |cx| {
                for index in 0..cx.kernel.tensor_maps.len() as u32 {
                    let map = cx.intern(Expr::TensorMap(index), DType::I64);
                    cx.call(op::PREFETCH_TENSOR_MAP, &[map], &[]);
                }
            })
        });
        kernel.splice(..0, prefetches);
    }
    cx.kernel.body = kernel;
}

fn ring(stmt: &Stmt) -> Option<BufferId> {
    match stmt.op {
        Op::Signal { token, .. } | Op::Async { token, .. } => Some(token.ring),
        _ => None,
    }
}

/// Deals the rings out to the producer's warps, so that a full ring holds up no other. One lane of each works.
fn produce(cx: &mut Context, first_warp: u32, work: &[Stmt]) {
    let mut rings = Vec::new();
    visit::walk(work, &mut |stmt| rings.extend(ring(stmt).filter(|ring| !rings.contains(ring))));
    let warp = warp_index(cx);
    for (own, rings) in
        (first_warp..).zip(rings.chunks(rings.len().div_ceil((WARPGROUP / WARP) as usize).max(1)))
    {
        let is_own = |stmt: &Stmt| {
            ring(stmt).is_none() && stmt.op.blocks().next().is_none()
                || visit::any(std::slice::from_ref(stmt), &mut |inner| {
                    ring(inner).is_some_and(|ring| rings.contains(&ring))
                })
        };
        let mut part = visit::instantiate(work, cx, &mut FxHashMap::default());
        part.retain(is_own);
        visit::walk_mut(&mut part, &mut |stmt| stmt.op.blocks_mut().for_each(|block| block.retain(is_own)));
        in_one_lane(cx, warp, own, |cx| {
            cx.emit_all(part);
            close(cx, |ring| rings.contains(&ring));
        });
    }
}

/// Emits what one lane does, where the thread's `warp` is the one `chosen`.
pub fn in_one_lane(cx: &mut Context, warp: ExprId, chosen: u32, build: impl FnOnce(&mut Context)) {
    let serves = cx.binary_int(Binary::Eq, warp, chosen);
    cx.when(serves, |cx| {
        let elected = cx.call(op::ELECT, &[], &[DType::Bool.into()])[0];
        cx.when(elected, build);
    });
}

/// Has all the producer's threads serve every ring, in the order of their use.
fn produce_together(cx: &mut Context, work: Block) {
    let thread = cx.thread();
    let own = cx.binary_int(Binary::And, thread, WARPGROUP - 1);
    let work = visit::instantiate(&work, cx, &mut FxHashMap::from_iter([(thread, own)]));
    cx.emit_all(work);
    close(cx, |_| true);
    cx.call(op::FETCH_WAIT_FOR_ALL, &[], &[]);
}

/// A thread's warpgroup waits for its turn or, `ahead` by one, hands the turn on.
/// It counts as reading `operands`, so that any barrier which they need comes before it.
fn turn(cx: &mut Context, ahead: u32, operands: &[BufferId]) {
    let (thread, groups, both) = (cx.thread(), cx.kernel.threads / WARPGROUP, cx.i32(2 * WARPGROUP));
    let shifted = cx.binary_int(Binary::Add, thread, ahead * WARPGROUP);
    let group = cx.digit(shifted, WARPGROUP, groups);
    let barrier = cx.binary_int(Binary::Add, group, TURN_BARRIER);
    cx.call_on(
        if ahead == 0 { op::ROLE_BARRIER } else { op::BARRIER_ARRIVE },
        &[barrier, both],
        &[],
        operands,
        &[],
    );
}

/// The last warpgroup gives the first its first turn, and the first takes the turn that is left over.
fn with_turns(cx: &mut Context, work: Block) {
    let (warp, last) = (warp_index(cx), (cx.kernel.threads - WARPGROUP) / WARP);
    let last = cx.i32(last);
    let (is_first, is_last) =
        (cx.binary_int(Binary::Lt, warp, WARPGROUP / WARP), cx.binary(Binary::Le, last, warp));
    cx.when(is_last, |cx| turn(cx, 1, &[]));
    cx.emit_all(work);
    cx.when(is_first, |cx| turn(cx, 0, &[]));
}

/// Has warpgroups start the GEMMs of a rotated loop in turn, so that one's arithmetic falls under another's GEMMs.
///
/// Only waits for stages may come within a turn: at a barrier, the holder would wait for those who wait for it.
pub fn take_turns(cx: &mut Context) -> Result<(), Diagnostic> {
    if Generation::of(cx.target).cores != TensorCores::Warpgroup {
        return Ok(());
    }
    let has_rivals = cx.kernel.threads > WARPGROUP && cx.launch_threads() > cx.kernel.threads;
    cx.rewrite(|cx, mut op| {
        if let Op::For { body, .. } = &mut op
            && let Some(end) = body.iter().position(is_partial_wait)
        {
            let is_harmless = |stmt: &&Stmt| match &stmt.op {
                Op::Load { from, .. } => cx.space(from.buffer) == Space::Local,
                op => matches!(op, Op::Signal { .. }) || is_gemm(stmt),
            };
            let run = end - body[..end].iter().rev().take_while(is_harmless).count();
            let start = run + body[run..end].iter().take_while(|stmt| !is_gemm(stmt)).count();
            let operands =
                body[start..end].iter().flat_map(|stmt| stmt.op.regions()).map(|region| region.buffer);
            let operands: Vec<_> = operands.filter(|&buffer| cx.space(buffer) == Space::Shared).collect();
            hold_back_wait(body, end);
            // Warpgroups that pass values through shared memory meet in each trip, so cannot stay apart.
            let meets = |&(buffer, effect): &(BufferId, Effect)| {
                effect == Effect::Write && cx.space(buffer) == Space::Shared
            };
            if has_rivals && !visit::effects(body).iter().any(meets) {
                body.splice(end..end, cx.block(|cx| turn(cx, 1, &[])));
                body.splice(start..start, cx.block(|cx| turn(cx, 0, &operands)));
            }
        }
        cx.emit(op);
        Ok(())
    })
}

/// The assembler would lift the wait for a rotated loop's late GEMM above the arithmetic that the GEMM is there to
/// hide. It lifts nothing over a loop, so a wait for the GEMM's own stage, which ends at once, goes between them.
fn hold_back_wait(body: &mut Block, partial: usize) {
    let stage = |pair: &[Stmt]| match (&pair[0].op, &pair[1].op) {
        (Op::Complete { pending: 0, .. }, &Op::Signal { signal: Signal::Release, token }) => Some(token),
        _ => None,
    };
    let found =
        (partial..).zip(body[partial..].windows(2)).find_map(|(place, pair)| Some((place, stage(pair)?)));
    if let Some((place, token)) = found {
        body.insert(place, Stmt { op: Op::Signal { signal: Signal::Await, token }, span: body[place].span });
    }
}

fn is_gemm(stmt: &Stmt) -> bool {
    matches!(stmt.op, Op::Tile { primitive: Primitive::Gemm(_), .. })
}

/// Whether it waits for some accumulators and leaves a later GEMM in flight.
fn is_partial_wait(stmt: &Stmt) -> bool {
    matches!(&stmt.op, Op::Complete { fragments, pending: 1.. } if !fragments.is_empty())
}
