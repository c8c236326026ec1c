//! Warp specialization: what the producer's and the consumers' warps do before and after their work.

use rustc_hash::FxHashMap;
use wavetile_ir::{Binary, Block, BufferId, DType, Expr, ExprId, Op, Stmt, visit};
use wavetile_lower::{Context, remove_dead_code};

use super::mbarriers::{Rings, close};
use super::registers::Budget;
use super::warpgroup_ping_pong::with_turns;
use crate::op::{self, WARP, WARPGROUP};
use crate::operator::warp_index;

/// Gives each role its opening and its end.
pub fn frame(cx: &mut Context, budget: &Budget, rings: &mut Rings) {
    let mut kernel = std::mem::take(&mut cx.kernel.body);
    let takes_turns = visit::any(&kernel, &mut |stmt| op::is_call(stmt, &op::BARRIER_ARRIVE));
    for Stmt { op, .. } in &mut kernel {
        let Op::WaveRole { threads, body } = op else { continue };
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
    if kernel.iter().any(|stmt| matches!(stmt.op, Op::WaveRole { .. })) {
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

fn ring(op: &Op) -> Option<BufferId> {
    match op {
        Op::Signal { token, .. } | Op::FillStage { token, .. } => Some(token.ring),
        _ => None,
    }
}

/// Deals the rings out to the producer's warps, so that a full ring holds up no other. One lane of each works.
fn produce(cx: &mut Context, first_warp: u32, work: &[Stmt]) {
    let mut rings = Vec::new();
    visit::walk(work, &mut |stmt| rings.extend(ring(&stmt.op).filter(|ring| !rings.contains(ring))));
    let warp = warp_index(cx);
    for (own, rings) in
        (first_warp..).zip(rings.chunks(rings.len().div_ceil((WARPGROUP / WARP) as usize).max(1)))
    {
        let mut part = visit::instantiate(work, cx, &mut FxHashMap::default());
        visit::retain(&mut part, &|op| ring(op).is_none_or(|ring| rings.contains(&ring)));
        part.extend(cx.block(|cx| close(cx, |ring| rings.contains(&ring))));
        remove_dead_code(cx, &mut part);
        in_one_lane(cx, warp, own, |cx| cx.emit_all(part));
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
    cx.call(op::ASYNC_COPY_WAIT_FOR_ALL, &[], &[]);
}
