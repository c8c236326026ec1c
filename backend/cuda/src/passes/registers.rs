//! Shares a multiprocessor's registers among its workgroups, and between a workgroup's producer and its consumers.

use wavetile_ir::{Diagnostic, Op, visit};
use wavetile_lower::Context;

use super::mbarriers::Rings;
use crate::op;
use crate::operator::store;
use crate::target_tags::{Generation, SPARE_REGISTERS, TensorCores, shared_in_use, shared_share};

/// The registers that a producer keeps for each thread: usually, if it gathers, and if the consumers are short.
const PRODUCER_REGISTERS: u32 = 32;
const GATHERING_REGISTERS: u32 = 72;
const FEWEST_REGISTERS: u32 = 24;
/// A thread with an even share of this many claims no more.
pub const MOST_REGISTERS: u32 = 248;

/// The registers that each thread starts with.
pub fn even_share(cx: &Context, workgroups: u32) -> u32 {
    cx.target().architecture.registers_per_unit / (workgroups * cx.launch_threads()) / 8 * 8
}

/// The registers that each consumer can have, once the producer has given up its own.
fn claimable(cx: &Context, workgroups: u32) -> u32 {
    let (consumers, all) = (cx.kernel.threads, cx.launch_threads());
    let beside = |kept: u32| {
        let left = (even_share(cx, workgroups) * all).saturating_sub(kept * (all - consumers));
        (left / consumers / 8 * 8).min(256)
    };
    match beside(PRODUCER_REGISTERS) {
        _ if Rings::of(cx).has_gathers() => beside(GATHERING_REGISTERS),
        usual if workgroups == 1 && usual < needed(cx) => beside(FEWEST_REGISTERS),
        usual => usual,
    }
}

/// About how many registers a consumer needs.
fn needed(cx: &Context) -> u32 {
    cx.peak_registers().saturating_sub(store::converted_registers(cx)) + SPARE_REGISTERS
}

/// About how many registers a consumer has no use for, where its workgroup has the multiprocessor to itself.
pub fn spare(cx: &Context) -> u32 {
    claimable(cx, 1).min(MOST_REGISTERS).saturating_sub(needed(cx))
}

/// A kernel with a producer runs two workgroups on a multiprocessor if both fit, so that the epilogue of one
/// hides under the matrix work of the other.
pub fn choose_residency(cx: &mut Context) -> Result<(), Diagnostic> {
    // The assembler wants each instruction to fit the registers that a thread starts with.
    let mut widest = 0;
    visit::walk(&cx.kernel.body, &mut |stmt| {
        if matches!(&stmt.op, Op::Call(call) if !op::text(call).is_empty()) {
            widest = widest.max(stmt.op.defines().len() as u32);
        }
    });
    // Two could ask for more tensor memory than there is.
    let fits_twice = Generation::of(cx.target()).cores != TensorCores::TensorMemory
        && cx.launch_threads() > cx.kernel.threads
        && shared_in_use(cx) <= shared_share(cx, 2).into()
        && even_share(cx, 2) >= widest + SPARE_REGISTERS
        && claimable(cx, 2) >= needed(cx);
    cx.kernel.execution.workgroups_per_unit = Some(if fits_twice { 2 } else { 1 });
    Ok(())
}

/// How a kernel shares a multiprocessor's registers.
pub struct Budget {
    /// The registers that each thread of the producer keeps and that each consumer claims, if these need more
    /// than an even share.
    pub exchange: Option<[u32; 2]>,
}

impl Budget {
    pub fn of(cx: &Context) -> Budget {
        let workgroups = cx.kernel.execution.workgroups_per_unit.expect("it has been chosen");
        let (consumers, all) = (cx.kernel.threads, cx.launch_threads());
        let even = even_share(cx, workgroups);
        let claimed = claimable(cx, workgroups);
        let kept = || (even * all - claimed * consumers) / (all - consumers) / 8 * 8;
        Budget { exchange: (claimed > even && even < MOST_REGISTERS).then(|| [kept(), claimed]) }
    }
}
