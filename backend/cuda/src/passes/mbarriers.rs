//! Rings as `mbarrier`s.
//!
//! A stage of a ring is two of them. *Full* completes when the producer has arrived and its bytes have landed, and with
//! gathers when each of its threads' have too; *empty* completes when every consuming warp has arrived. Paired workgroups write each other's stages, so there
//! a warp arrives at both.

use rustc_hash::FxHashSet;
use wavetile_ir::{Binary, Block, BufferId, DType, ExprId, Op, Signal, Space, Token, visit};
use wavetile_lower::Context;

use super::warp_specialization::in_one_lane;
use crate::op;
use crate::operator::shared_address;

const FULL: i32 = 0;
const EMPTY: i32 = 1;

fn mbarrier(cx: &mut Context, token: Token, which: i32) -> ExprId {
    let which = cx.i32(which);
    shared_address(cx, token.ring, &[token.stage, which])
}

/// Has a paired producer wait until every stage of these rings is empty. Its shared memory must outlast the partner's
/// arrivals, which a barrier of the cluster would order only at the price of a fence.
pub fn close(cx: &mut Context, is_own: impl Fn(BufferId) -> bool) {
    for (ring, counter) in cx.rings() {
        if cx.kernel.execution.cluster_axis.is_none() || !is_own(ring) {
            continue;
        }
        let counter = cx.register(counter, 0);
        let state = cx.load(counter, 1);
        for stage in 0..cx.kernel.shape(ring)[0] {
            // A stage before the next one was last used with the counter's parity, and the others with the opposite one.
            let is_ahead = cx.binary_int(Binary::Lt, state, 2 * (stage + 1));
            let is_ahead = cx.cast(is_ahead, DType::I32);
            let parity = cx.binary(Binary::Xor, state, is_ahead);
            let token = Token { ring, stage: cx.i32(stage), parity: cx.binary_int(Binary::And, parity, 1) };
            let empty = mbarrier(cx, token, EMPTY);
            cx.call(op::MBARRIER_WAIT, &[empty, token.parity], &[]);
        }
    }
}

pub struct Rings {
    /// Those that the producer's threads gather to.
    gathered: Vec<BufferId>,
    /// Those whose stages the threads load for themselves, and not only through `wgmma`.
    loaded: Vec<BufferId>,
    /// If any are gathered to, the index of a producing thread's warp.
    pub producing_warp: Option<ExprId>,
}

impl Rings {
    pub fn of(cx: &Context) -> Rings {
        let (mut gathered, mut copied, mut loads) = (Vec::new(), Vec::new(), FxHashSet::default());
        visit::walk(&cx.kernel.body, &mut |stmt| match &stmt.op {
            Op::FillStage { token, body } => {
                for copy in body {
                    match &copy.op {
                        Op::AsyncCopy { .. } => gathered.push(token.ring),
                        op => copied.extend(op.effects().into_iter().map(|(tile, _)| (token.ring, tile))),
                    }
                }
            }
            Op::Load { from, .. } if cx.space(from.buffer) == Space::Shared => _ = loads.insert(from.buffer),
            _ => {}
        });
        let loaded = copied.into_iter().filter(|(_, tile)| loads.contains(tile)).map(|(ring, _)| ring);
        Rings { gathered, loaded: loaded.collect(), producing_warp: None }
    }

    /// Whether all the producer's threads work. Otherwise one lane serves each ring.
    pub fn has_gathers(&self) -> bool {
        !self.gathered.is_empty()
    }

    fn in_one_thread(&self, cx: &mut Context, build: impl FnOnce(&mut Context)) {
        match self.producing_warp {
            Some(warp) => in_one_lane(cx, warp, cx.waves(), build),
            None => build(cx),
        }
    }

    /// Emits copies and gathers whose bytes land on a token.
    pub fn fill(&self, cx: &mut Context, token: Token, work: Block) {
        let barrier = mbarrier(cx, token, FULL);
        let (gathers, mut copies): (Block, Block) =
            work.into_iter().partition(|stmt| matches!(stmt.op, Op::NoBarrier { .. }));
        visit::walk_mut(&mut copies, &mut |stmt| {
            if let Op::Call(copy) = &mut stmt.op {
                copy.arguments[2] = barrier;
            }
        });
        self.in_one_thread(cx, |cx| cx.emit_all(copies));
        if !gathers.is_empty() {
            cx.emit_all(gathers);
            cx.call(op::ASYNC_COPY_ARRIVE, &[barrier], &[]);
        }
    }

    pub fn signal(&self, cx: &mut Context, signal: Signal, token: Token) {
        let (full, empty, thread) = (mbarrier(cx, token, FULL), mbarrier(cx, token, EMPTY), cx.thread());
        let workgroups = if cx.kernel.execution.cluster_axis.is_some() { 2 } else { 1 };
        let gathers = self.gathered.contains(&token.ring);
        match signal {
            Signal::Open(consumers) => {
                let first = cx.binary_int(Binary::Eq, thread, 0);
                cx.when(first, |cx| {
                    for (barrier, arrivals) in
                        [(full, 1 + if gathers { op::WARPGROUP } else { 0 }), (empty, consumers * workgroups)]
                    {
                        let arrivals = cx.i32(arrivals);
                        cx.call(op::MBARRIER_INIT, &[barrier, arrivals], &[]);
                    }
                });
            }
            Signal::Acquire(bytes) => {
                // The phase before the first counts as over, so a fresh stage is empty.
                let (earlier, bytes) = (cx.binary_int(Binary::Xor, token.parity, 1), cx.i32(bytes));
                cx.call(op::MBARRIER_WAIT, &[empty, earlier], &[]);
                self.in_one_thread(cx, |cx| drop(cx.call(op::MBARRIER_EXPECT, &[full, bytes], &[])));
            }
            Signal::Await => {
                cx.call(op::MBARRIER_WAIT, &[full, token.parity], &[]);
                if gathers {
                    cx.call(op::ASYNC_FENCE, &[], &[]);
                }
            }
            Signal::Release => {
                let (everyone, lane) = (cx.i32(-1), cx.binary_int(Binary::And, thread, 31));
                let arrives = cx.binary_int(Binary::Lt, lane, workgroups);
                // TMA writes through the async proxy, so without a fence the next copy can overtake the thread's loads.
                if self.loaded.contains(&token.ring) {
                    cx.call(op::ASYNC_FENCE, &[], &[]);
                }
                cx.call(op::WARP_BARRIER, &[everyone], &[]);
                match cx.kernel.execution.cluster_axis {
                    None => cx.call(op::MBARRIER_ARRIVE, &[empty, arrives], &[]),
                    Some(_) => cx.call(op::MBARRIER_ARRIVE_AT, &[empty, lane, arrives], &[]),
                };
            }
        }
    }
}
