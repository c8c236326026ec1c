//! NVIDIA's instructions, as tables. Those for synchronisation are here.

mod matrix;
mod memory;

use std::borrow::Cow;

pub use matrix::*;
pub use memory::*;
use wavetile_ir::{Call, Intrinsic, Op, Stmt};

const fn llvm(name: &'static str) -> Intrinsic {
    Intrinsic::Llvm(Cow::Borrowed(name))
}

const fn ptx(template: &'static str, constraints: &'static str) -> Intrinsic {
    Intrinsic::Assembly { template: Cow::Borrowed(template), constraints: Cow::Borrowed(constraints) }
}

/// Whether a statement is a call of this instruction.
pub fn is_call(stmt: &Stmt, intrinsic: &Intrinsic) -> bool {
    matches!(&stmt.op, Op::Call(call) if call.intrinsic == *intrinsic)
}

/// The name or the assembly of a call's instruction.
pub fn text(call: &Call) -> &str {
    match &call.intrinsic {
        Intrinsic::Llvm(text) | Intrinsic::Fence(text) | Intrinsic::Assembly { template: text, .. } => text,
        Intrinsic::Outlined(_) | Intrinsic::InvariantLoad | Intrinsic::Ballot => "",
    }
}

/// The threads of a warp, and of the four warps that share a `wgmma`.
pub const WARP: u32 = 32;
pub const WARPGROUP: u32 = 128;

/// `bar.sync`, for all threads: `(barrier)`.
pub const BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.all");
/// `bar.sync`, for some warps: `(barrier, threads)`.
pub const ROLE_BARRIER: Intrinsic = llvm("llvm.nvvm.barrier.cta.sync.aligned.count");
/// `bar.arrive`: `(barrier, threads)`.
pub const BARRIER_ARRIVE: Intrinsic = ptx("bar.arrive $0, $1;", "r,r,~{memory}");
/// Every thread of the cluster meets.
pub const CLUSTER_BARRIER: Intrinsic =
    ptx("barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;", "~{memory}");
/// Waits until the launch before has ended and its writes can be seen.
pub const WAIT_FOR_LAUNCH: Intrinsic = ptx("griddepcontrol.wait;", "~{memory}");
/// Lets the next launch start, once every workgroup has said so or ended.
pub const TRIGGER_LAUNCH: Intrinsic = ptx("griddepcontrol.launch_dependents;", "~{memory}");
/// Orders the thread's accesses, as its workgroup sees them.
pub const WORKGROUP_FENCE: Intrinsic = Intrinsic::Fence(Cow::Borrowed("block"));
/// The same as the device sees them, and in one sequence with the other fences of the second kind.
pub const DEVICE_FENCE: Intrinsic = Intrinsic::Fence(Cow::Borrowed("device"));
pub const SEQUENTIAL_FENCE: Intrinsic = ptx("fence.sc.gpu;", "~{memory}");
/// `(nanoseconds)`.
pub const SLEEP: Intrinsic = llvm("llvm.nvvm.nanosleep");
/// The workgroup's place in its cluster.
pub const CLUSTER_RANK: Intrinsic = llvm("llvm.nvvm.read.ptx.sreg.cluster.ctarank");
/// True in one lane of the warp, and always the same one.
pub const ELECT: Intrinsic = ptx("elect.sync _|$0, 0xffffffff;", "=b");
/// An addition that stays where it is written: `(value, constant)`.
pub const ADD_HERE: Intrinsic = ptx("add.s32 $0, $1, $2;", "=r,r,n");
/// `bar.warp.sync`: `(members)`.
pub const WARP_BARRIER: Intrinsic = llvm("llvm.nvvm.bar.warp.sync");
/// `shfl.sync.bfly` and `.idx`: `(members, value, lane, segment and clamp)`.
pub const SHUFFLE_XOR: Intrinsic = llvm("llvm.nvvm.shfl.sync.bfly.i32");
pub const SHUFFLE: Intrinsic = llvm("llvm.nvvm.shfl.sync.idx.i32");
/// `setmaxnreg.inc` and `.dec`: `(registers)`.
pub const CLAIM_REGISTERS: Intrinsic = llvm("llvm.nvvm.setmaxnreg.inc.sync.aligned.u32");
pub const YIELD_REGISTERS: Intrinsic = llvm("llvm.nvvm.setmaxnreg.dec.sync.aligned.u32");
/// Shows a thread's shared writes to TMA and the tensor cores.
pub const ASYNC_FENCE: Intrinsic = ptx("fence.proxy.async.shared::cta;", "~{memory}");
/// `(barrier, arrivals)`.
pub const MBARRIER_INIT: Intrinsic = ptx("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r,~{memory}");
/// `(barrier, bytes)`.
pub const MBARRIER_EXPECT: Intrinsic =
    ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r,~{memory}");
/// The same, with no arrival.
pub const MBARRIER_EXPECT_ONLY: Intrinsic =
    ptx("mbarrier.expect_tx.shared::cta.b64 [$0], $1;", "r,r,~{memory}");
/// `(barrier, whether this thread arrives)`.
pub const MBARRIER_ARRIVE: Intrinsic = ptx("@$1 mbarrier.arrive.shared::cta.b64 _, [$0];", "r,b,~{memory}");
/// The same, in a workgroup of the cluster: `(barrier, its rank, whether this thread arrives)`.
pub const MBARRIER_ARRIVE_AT: Intrinsic = ptx(
    "{\n\t.reg .b32 far;\n\tmapa.shared::cluster.u32 far, $0, $1;\n\t@$2 mbarrier.arrive.shared::cluster.b64 _, [far];\n\t}",
    "r,r,b,~{memory}",
);
/// Shows new barriers to the cluster.
pub const MBARRIER_INIT_FENCE: Intrinsic = ptx("fence.mbarrier_init.release.cluster;", "~{memory}");
/// Waits for the end of the phase with a parity: `(barrier, parity)`.
pub const MBARRIER_WAIT: Intrinsic = ptx(
    "{\n\t.reg .pred done;\nagain:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n\t@!done bra again;\n\t}",
    "r,r,~{memory}",
);
/// `$first, $first + 1, ...`
pub fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|index| format!("${index}")).collect::<Vec<_>>().join(", ")
}

/// The constraints of `count` results that start as the first arguments.
fn in_place(count: usize, constraint: &str) -> String {
    let results = std::iter::repeat_n(format!("={constraint}"), count);
    results.chain((0..count).map(|index| index.to_string())).collect::<Vec<_>>().join(",")
}
