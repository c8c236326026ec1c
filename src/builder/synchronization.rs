//! Scheduling by hand: roles, `mbarrier`s, named barriers, and asynchronous copies and GEMMs. These run on every target.

use wavetile_ir::builder::{self as inner, Place, TensorCopy};
use wavetile_ir::{Asynchronous, SyncKind};

use super::{Array, Builder, Gemm, Operand, Value};

/// An `mbarrier`. Each of its phases ends after a number of arrivals, and once the loads that were started in it have landed.
#[derive(Clone, Copy)]
pub struct Barrier<'b> {
    all: Array<'b>,
    index: inner::Value,
}

/// Asynchronous work, which each thread counts in groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// What [`Array::start_copy`] and [`Array::start_run`] start.
    Copies,
    /// What [`Array::start_store`] starts.
    Stores,
    /// The same, as far as reading their tiles.
    ReadsOfStores,
    /// What [`Array::start_gemm`] starts.
    Gemms,
}

impl Builder {
    #[track_caller]
    fn synchronize(&self, kind: SyncKind, operands: &[inner::Value]) {
        self.make(|inner| inner.synchronize(kind, None, operands));
    }

    /// Whether the thread is in one of these warpgroups of 128. A branch on that, or on any run of whole warps, is a role:
    /// its threads work on tiles as if they were the workgroup, while the others go on.
    #[track_caller]
    pub fn in_warpgroups(&self, warpgroups: &[u32]) -> Value<'_> {
        self.value(|inner| inner.in_warpgroups(warpgroups))
    }

    /// Whether this is the first thread of its group of so many, or with 0 of the workgroup.
    #[track_caller]
    pub fn elect(&self, threads: u32) -> Value<'_> {
        self.value(|inner| inner.elect(threads))
    }

    /// Makes the threads meet, and gives in how many of them a condition holds.
    #[track_caller]
    pub fn count_threads(&self, holds: impl Operand) -> Value<'_> {
        let holds = holds.number(self);
        self.value(|inner| inner.count_threads(holds))
    }

    /// An `mbarrier` for each count of arrivals. This gives the first, and [`Barrier::nth`] the others.
    #[track_caller]
    pub fn barriers(&self, arrivals: &[u32]) -> Barrier<'_> {
        Barrier { all: self.array(|inner| inner.barriers(arrivals)), index: 0.into() }
    }

    /// Arrives at one of the 16 named barriers, and waits until so many threads have.
    #[track_caller]
    pub fn named_wait(&self, id: impl Operand, threads: impl Operand) {
        let (id, threads) = (id.size(self), threads.size(self));
        self.make(|inner| inner.named_barrier(id, Some(threads)));
    }

    /// Only arrives there.
    #[track_caller]
    pub fn named_arrive(&self, id: impl Operand, threads: impl Operand) {
        self.synchronize(SyncKind::NamedArrive, &[id.size(self), threads.size(self)]);
    }

    /// Closes a group. Only [`Array::start_run`] does not close its own.
    #[track_caller]
    pub fn commit(&self, work: Work) {
        let kind = match work {
            Work::Copies => SyncKind::CommitCopies,
            Work::Stores | Work::ReadsOfStores => SyncKind::CommitStores,
            Work::Gemms => SyncKind::CommitGemms,
        };
        self.synchronize(kind, &[]);
    }

    /// Waits until at most `pending` groups are unfinished.
    #[track_caller]
    pub fn wait_for(&self, work: Work, pending: u32) {
        match work {
            Work::Copies => self.synchronize(SyncKind::WaitCopies, &[pending.into()]),
            Work::Stores => self.synchronize(SyncKind::WaitStores, &[pending.into(), 0.into()]),
            Work::ReadsOfStores => self.synchronize(SyncKind::WaitStores, &[pending.into(), 1.into()]),
            Work::Gemms => self.synchronize(SyncKind::WaitGemms, &[pending.into()]),
        }
    }

    /// Shows the thread's writes to shared memory to TMA and the tensor cores. The compiler adds those that barriers need.
    #[track_caller]
    pub fn proxy_fence(&self) {
        self.synchronize(SyncKind::ProxyFence, &[]);
    }

    /// Has each thread of the role take more registers, up to this many, once others have given them up.
    #[track_caller]
    pub fn claim_registers(&self, count: u32) {
        self.synchronize(SyncKind::SetRegisters, &[count.into(), 1.into()]);
    }

    /// Has each thread of the role give up all but this many registers.
    #[track_caller]
    pub fn yield_registers(&self, count: u32) {
        self.synchronize(SyncKind::SetRegisters, &[count.into(), 0.into()]);
    }

    /// Waits for the launch before, and lets this kernel start before that has ended.
    #[track_caller]
    pub fn wait_for_launch(&self) {
        self.synchronize(SyncKind::WaitForLaunch, &[]);
    }

    /// Lets the next launch start, if that waits for this one by itself.
    #[track_caller]
    pub fn trigger_launch(&self) {
        self.synchronize(SyncKind::TriggerLaunch, &[]);
    }
}

impl<'b> Barrier<'b> {
    /// The one at this index, among those that were made together.
    #[track_caller]
    #[must_use]
    pub fn nth(self, index: impl Operand) -> Barrier<'b> {
        Barrier { index: index.size(self.all.builder), ..self }
    }

    #[track_caller]
    fn place(self) -> Option<Place> {
        self.all.whole(|_, array| Ok(Place::at(array, &[self.index])))
    }

    #[track_caller]
    fn step(self, kind: SyncKind, operands: &[inner::Value]) {
        let place = self.place();
        self.all.builder.make(|inner| inner.synchronize(kind, place.as_ref(), operands));
    }

    /// Has each thread arrive.
    #[track_caller]
    pub fn arrive(self) {
        self.step(SyncKind::Arrive, &[]);
    }

    /// Has each thread arrive once its [copies](Work::Copies) have landed.
    #[track_caller]
    pub fn arrive_after_copies(self) {
        self.step(SyncKind::ArriveAfterCopies, &[]);
    }

    /// Has the phase also wait for this many bytes. [`Array::start_load`] announces its own.
    #[track_caller]
    pub fn expect(self, bytes: impl Operand) {
        self.step(SyncKind::Expect, &[bytes.size(self.all.builder)]);
    }

    /// Waits until the phase of this parity has ended. On a new barrier, parity 1 has.
    #[track_caller]
    pub fn wait(self, parity: impl Operand) {
        self.step(SyncKind::Wait, &[parity.size(self.all.builder)]);
    }
}

impl<'b> Array<'b> {
    #[track_caller]
    fn start(
        &self,
        to: Array<'b>,
        start: impl FnOnce(&mut inner::Builder, &Place, &Place) -> inner::Result<()>,
    ) {
        let to = self.builder.term(to);
        self.step(|inner, from| {
            let (from, to) = (inner.readable(from)?, inner.place_of(&to)?);
            start(inner, &from, &to)
        });
    }

    /// Starts a copy by TMA from this part of a tensor to a shared tile, for which the barrier's phase waits.
    #[track_caller]
    pub fn start_load(&self, to: Array<'b>, barrier: Barrier<'b>) {
        let options = TensorCopy { barrier: barrier.place(), ..TensorCopy::default() };
        self.start(to, |inner, from, to| inner.tensor_copy(from, to, &options));
    }

    /// Starts a copy by TMA from this shared tile to a tensor, as a group of [stores](Work::Stores).
    #[track_caller]
    pub fn start_store(&self, to: Array<'b>) {
        self.start(to, |inner, from, to| inner.tensor_copy(from, to, &TensorCopy::default()));
    }

    /// Starts a copy by `cp.async` from this part of a tensor to a shared tile, as a group of [copies](Work::Copies).
    #[track_caller]
    pub fn start_copy(&self, to: Array<'b>) {
        self.start(to, inner::Builder::async_copy);
    }

    /// Has each thread start a copy of `count` consecutive elements, from the first of each side on. Where `condition` is
    /// false, it writes zeros.
    #[track_caller]
    pub fn start_run(&self, to: Array<'b>, count: u32, condition: impl Operand) {
        let condition = condition.number(self.builder);
        self.start(to, |inner, from, to| inner.async_run([from, to], count, Some(condition)));
    }

    /// Starts a [`gemm`](Self::gemm), as a group of [GEMMs](Work::Gemms).
    #[track_caller]
    pub fn start_gemm(&self, a: Array<'b>, b: Array<'b>, options: Gemm<'b>) {
        self.builder.make(|inner| inner.begin_async(Asynchronous::Gemm));
        self.gemm(a, b, options);
        self.builder.make(inner::Builder::end);
    }
}
