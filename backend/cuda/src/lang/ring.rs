//! Rings as `mbarrier`s.
//!
//! A stage of a ring is two of them. *Full* completes when the producer has arrived and its bytes have landed;
//! *empty* completes when every consuming warp has arrived. Paired workgroups write each other's stages, so there
//! a warp arrives at both.

use wavetile_ir::{Binary, Block, ExprId, Op, Signal, Token, visit};
use wavetile_lower::Context;

use crate::op;
use crate::operator::shared_address;

const FULL: i32 = 0;
const EMPTY: i32 = 1;

fn mbarrier(cx: &mut Context, token: Token, which: i32) -> ExprId {
    let which = cx.i32(which);
    shared_address(cx, token.ring, &[token.stage, which])
}

/// Emits copies whose bytes land on a token.
pub fn fill(cx: &mut Context, token: Token, mut copies: Block) {
    let barrier = mbarrier(cx, token, FULL);
    visit::walk_mut(&mut copies, &mut |stmt| {
        if let Op::Call(copy) = &mut stmt.op {
            copy.arguments[2] = barrier;
        }
    });
    cx.emit_all(copies);
}

pub fn signal(cx: &mut Context, signal: Signal, token: Token) {
    let (full, empty, thread) = (mbarrier(cx, token, FULL), mbarrier(cx, token, EMPTY), cx.thread());
    let workgroups = if cx.paired.is_some() { 2 } else { 1 };
    match signal {
        Signal::Open(consumers) => {
            let first = cx.binary_int(Binary::Eq, thread, 0);
            cx.when(first, |cx| {
                for (barrier, arrivals) in [(full, 1), (empty, consumers * workgroups)] {
                    let arrivals = cx.i32(arrivals);
                    cx.call(op::MBARRIER_INIT, &[barrier, arrivals], &[]);
                }
            });
        }
        Signal::Acquire(bytes) => {
            // The lap before the first counts as over, so a fresh stage is empty.
            let (earlier, bytes) = (cx.binary_int(Binary::Xor, token.lap, 1), cx.i32(bytes));
            cx.call(op::MBARRIER_WAIT, &[empty, earlier], &[]);
            cx.call(op::MBARRIER_EXPECT, &[full, bytes], &[]);
        }
        Signal::Await => drop(cx.call(op::MBARRIER_WAIT, &[full, token.lap], &[])),
        Signal::Release => {
            let (everyone, lane) = (cx.i32(-1), cx.binary_int(Binary::And, thread, 31));
            let arrives = cx.binary_int(Binary::Lt, lane, workgroups);
            cx.call(op::WARP_BARRIER, &[everyone], &[]);
            match cx.paired {
                None => cx.call(op::MBARRIER_ARRIVE, &[empty, arrives], &[]),
                Some(_) => cx.call(op::MBARRIER_ARRIVE_AT, &[empty, lane, arrives], &[]),
            };
        }
    }
}
