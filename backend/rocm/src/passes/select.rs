//! Instruction selection: barriers, waits, shuffles and memory accesses as AMD's instructions.

use wavetile_ir::{DType, Diagnostic, Intrinsic, Op};
use wavetile_lower::Context;

use super::memory;
use crate::op::{self, lanes};
use crate::target_tags::{Counters, Features, residency};

pub fn run(cx: &mut Context) -> Result<(), Diagnostic> {
    memory::select(cx)?;
    cx.replace(|cx, op| match *op {
        Op::Barrier { global } => {
            let fence = finish_accesses(cx, global);
            cx.call(op::BARRIER, &[], &[]);
            Some(cx.call(fence, &[], &[]))
        }
        Op::AsyncWait { pending } => {
            wait(cx, Some(pending), None);
            Some(Vec::new())
        }
        Op::Shuffle { value, lane, xor, width, .. } => {
            Some(vec![cx.by_words(value, |cx, word| lanes::shuffle(cx, word, lane, xor, width))])
        }
        Op::Call(ref call) if call.intrinsic == Intrinsic::Ballot => {
            let bits = cx.vars[call.results[0]].ty;
            Some(cx.call(op::BALLOTS[usize::from(cx.lanes() == 64)].clone(), &call.arguments, &[bits]))
        }
        _ => None,
    })?;
    cx.kernel.execution.workgroups_per_unit = Some(residency(cx));
    Ok(())
}

/// Waits for the wave's accesses to LDS, and perhaps to global memory. Gives the fence that keeps later ones from moving up.
pub fn finish_accesses(cx: &mut Context, global: bool) -> Intrinsic {
    // A fence on shared memory would also drain the global loads that are meant to stay in flight.
    let fence = if global { op::FENCE } else { op::ORDER };
    cx.call(fence.clone(), &[], &[]);
    if global {
        wait_for_all(cx)
    } else {
        wait(cx, None, Some(0))
    }
    fence
}

/// Waits for every access to global memory and to LDS. A fence implies that, but in a loop LLVM 22 drops a fence's waits
/// if only the previous iteration has anything to wait for.
pub fn wait_for_all(cx: &mut Context) {
    wait(cx, Some(0), Some(0));
    match Features::of(cx.target()).counters {
        Counters::StoresApart => drop(cx.call(op::WAIT_STORES, &[], &[])),
        Counters::Separate => {
            let none = cx.int(DType::U16, 0);
            for counter in op::WAIT_GLOBAL {
                cx.call(counter, &[none], &[]);
            }
        }
        Counters::Combined => {}
    }
}

/// Waits until at most this many accesses to global memory, and to LDS, are pending. [`Counters`] says which
/// accesses the first count takes in.
pub fn wait(cx: &mut Context, global: Option<u32>, shared: Option<u32>) {
    let (global, shared) =
        (global.map_or(63, |count| count.min(63)), shared.map_or(63, |count| count.min(63)));
    let (intrinsic, counts) = match Features::of(cx.target()).counters {
        Counters::Separate => (op::WAIT_SHARED, cx.int(DType::U16, shared)),
        Counters::StoresApart => (op::WAIT, cx.i32(global << 10 | shared << 4 | 0x7)),
        Counters::Combined => {
            (op::WAIT, cx.i32(global >> 4 << 14 | shared.min(15) << 8 | 0x70 | global & 0xF))
        }
    };
    cx.call(intrinsic, &[counts], &[]);
}
