//! What a script says when it synchronises its threads by hand: `mbarrier`s, named barriers, and the waits for
//! asynchronous work. Every target runs these, with its own instructions or without.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::visit::Effect;
use crate::{BufferId, ExprId};

/// The threads of a warp, which is what named barriers and roles count in on every target.
pub const WARP: u32 = 32;
/// How many named barriers a workgroup has.
pub const NAMED_BARRIERS: u32 = 16;
/// The most arrivals that an `mbarrier` can wait for, and the most bytes that it can expect.
pub const MAX_ARRIVALS: u32 = (1 << 20) - 1;
/// The most groups of asynchronous work that a wait can leave unfinished.
pub const MAX_PENDING: u32 = 63;

/// One step, which each thread that reaches it takes by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synchronization {
    /// Which step.
    pub kind: SyncKind,
    /// For a step on an `mbarrier`: a shared buffer of them, with one dimension of `uint64`. The first operand picks one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barriers: Option<BufferId>,
    /// Each is an `int32`.
    pub operands: Vec<ExprId>,
    /// What it counts as doing to the buffers that it orders, so that no pass moves an access across it. No file holds it.
    #[serde(skip)]
    pub guards: Vec<(BufferId, Effect)>,
}

/// The steps, each with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncKind {
    /// `(index, arrivals)`: starts an `mbarrier`'s first phase. A phase ends when it has its arrivals and its bytes.
    Init,
    /// `(index)`: arrives. Whoever waits for the phase sees what this thread has done.
    Arrive,
    /// `(index)`: arrives once the thread's [copies](Asynchronous::Copy) have landed.
    ArriveAfterCopies,
    /// `(index, bytes)`: has the phase wait for more bytes.
    Expect,
    /// `(index, parity)`: waits until the phase with this parity has ended. The one before the first counts as odd.
    Wait,
    /// `(id, threads)`: arrives at a named barrier, and waits until so many threads have.
    NamedWait,
    /// `(id, threads)`: only arrives there.
    NamedArrive,
    /// Closes a group of the thread's [copies](Asynchronous::Copy).
    CommitCopies,
    /// `(pending)`: waits until at most so many of those groups are unfinished.
    WaitCopies,
    /// Closes a group of the thread's [stores](Asynchronous::Store).
    CommitStores,
    /// `(pending, whether it is enough that they have read their sources)`.
    WaitStores,
    /// Closes a group of GEMMs, which is empty since each [GEMM](Asynchronous::Gemm) closes its own.
    CommitGemms,
    /// `(pending)`.
    WaitGemms,
    /// Shows the thread's writes to shared memory to asynchronous work.
    ProxyFence,
    /// `(registers, whether that is more)`: a hint for how many registers each thread of the role keeps.
    SetRegisters,
    /// Waits until the launch before has ended. A kernel that has one may start before that.
    WaitForLaunch,
    /// Lets the next launch start, if that waits for this one by itself.
    TriggerLaunch,
    /// `(whether all threads see such fences in one order)`: orders the thread's accesses, for the whole device. This step
    /// alone may be inside a `Parallel`.
    Fence,
    /// In lowering: the GEMM before it is left in flight.
    #[serde(skip_serializing)]
    GemmStarted,
    /// In lowering: work starts that has these guards as its effects, so barriers go before it and none after.
    #[serde(skip_serializing)]
    Starts,
    /// In lowering: such work has ended, so barriers go after it and none before.
    #[serde(skip_serializing)]
    Ended,
    /// In lowering: keeps the memory of its guards theirs.
    #[serde(skip_serializing)]
    Reserves,
    /// In lowering: a barrier for the threads of the role, which orders global memory too if it has guards.
    #[serde(skip_serializing)]
    RoleBarrier,
}

impl SyncKind {
    /// Whether it is a step on an `mbarrier`.
    pub fn has_barrier(self) -> bool {
        use SyncKind::*;
        matches!(self, Init | Arrive | ArriveAfterCopies | Expect | Wait)
    }

    /// Whether a thread waits in it for other threads.
    pub fn blocks(self) -> bool {
        matches!(self, SyncKind::Wait | SyncKind::NamedWait)
    }

    /// Whether other threads may be waiting for it.
    pub fn arrives(self) -> bool {
        use SyncKind::*;
        matches!(self, Arrive | ArriveAfterCopies | NamedWait | NamedArrive)
    }

    /// Whether threads order each other's work by it.
    pub fn orders_threads(self) -> bool {
        self.blocks() || self.arrives()
    }

    /// Whether only passes make it.
    pub fn is_internal(self) -> bool {
        use SyncKind::*;
        matches!(self, GemmStarted | Starts | Ended | Reserves | RoleBarrier)
    }

    /// For each operand, the values that it can have if it must be a constant.
    pub fn operands(self) -> &'static [Option<Range<u32>>] {
        use SyncKind::*;
        const PENDING: Option<Range<u32>> = Some(0..MAX_PENDING + 1);
        match self {
            Init => &[None, Some(1..MAX_ARRIVALS + 1)],
            Arrive | ArriveAfterCopies => &[None],
            Expect | Wait | NamedWait | NamedArrive => &[None, None],
            WaitCopies | WaitGemms => &[PENDING],
            WaitStores => &[PENDING, Some(0..2)],
            Fence => &[Some(0..2)],
            SetRegisters => &[Some(24..257), Some(0..2)],
            _ => &[],
        }
    }
}

/// Work that may finish after its statement, and how the script learns that it has. Doing it at once is always right.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asynchronous {
    /// A copy to shared memory, for which the current phase of an `mbarrier` waits.
    Load {
        /// A buffer of `mbarrier`s.
        barriers: BufferId,
        /// Which of them, as an `int32`.
        index: ExprId,
    },
    /// A copy from shared memory, which is a group of [stores](SyncKind::WaitStores).
    Store,
    /// A copy to shared memory, of which each thread's part joins its open group of [copies](SyncKind::WaitCopies).
    Copy,
    /// A GEMM, which is a group of [them](SyncKind::WaitGemms).
    Gemm,
}

/// Whether these threads can be a [role](crate::Op::Role): whole warps, or an aligned power of two within one.
pub fn is_role(threads: &Range<u32>) -> bool {
    let count = threads.len() as u32;
    let unit = if count < WARP && count.is_power_of_two() { count } else { WARP };
    count > 0 && threads.start.is_multiple_of(unit) && count.is_multiple_of(unit)
}

/// Whether all the threads of `inner` are among those of `outer`.
pub fn includes(outer: &Range<u32>, inner: &Range<u32>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Whether two runs of threads have none in common.
pub fn are_apart(a: &Range<u32>, b: &Range<u32>) -> bool {
    a.end <= b.start || b.end <= a.start
}

/// An `mbarrier` or a named barrier as one `uint64`, where no instruction keeps it: from the lowest bit up, the
/// arrivals so far, those that an `mbarrier` waits for, and the phases that have ended.
pub mod word {
    /// The bits of each count of arrivals.
    pub const COUNT_BITS: u32 = 20;
    /// Where the count of phases starts.
    pub const PHASE: u32 = 2 * COUNT_BITS;
}
