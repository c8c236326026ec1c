//! Streams and events, and the record of unfinished work that keeps memory safe across streams.
//!
//! Each piece of work takes a *ticket* after it is enqueued, and an event lies behind all the work whose tickets
//! were given out before it. Memory notes the tickets of the work that uses it, which costs no driver call; an
//! event is recorded only when another stream or the host must wait. All the work between two events of a stream
//! shares a ticket, so most launches find theirs noted already. No two streams share one.

use std::borrow::Borrow;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use crate::driver::{Context, Driver, Handle};
use crate::error::ensure;
use crate::memory::Block;
use crate::{ErrorKind, Result};

/// A queue of work on a device, which runs in order. Clones share it.
///
/// Work on different streams may overlap, except that uses of one tensor's memory keep the order in which they
/// were called where either writes. Dropping the last clone waits for the stream's work, unless it is borrowed.
#[derive(Clone)]
pub struct Stream(Arc<Drains>);

/// Once a stream is drained, nothing needs an event from it, and the records of its work can be pruned.
struct Drains(Arc<Queue>);

/// A point in a stream's work, which can be waited for and timed.
pub struct Event(Fence);

impl Stream {
    pub(crate) fn new(queue: Arc<Queue>) -> Stream {
        Stream(Arc::new(Drains(queue)))
    }

    pub(crate) fn queue(&self) -> &Arc<Queue> {
        &self.0.0
    }

    /// Whether it has a clone, or work that is not known to be done.
    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1 || !self.queue().is_idle()
    }

    /// Waits until all work that was enqueued is done. Like every wait, it reports an `assert` that has failed in one
    /// of this thread's calls.
    pub fn synchronize(&self) -> Result<()> {
        self.queue().drain()?;
        self.queue().context.assertions.check_with_orphans()
    }

    /// Marks the point after all work that was enqueued.
    pub fn record(&self) -> Result<Event> {
        self.queue().context.check()?;
        self.queue().fence(true).map(Event)
    }

    /// Makes later work on this stream wait for `event`. The caller does not wait.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.queue().follow(&event.0)
    }

    /// The driver's `hipStream_t` or `CUstream`, for enqueuing another library's work. It stays ours.
    pub fn as_raw(&self) -> *mut c_void {
        self.queue().raw.0
    }
}

impl Drop for Drains {
    fn drop(&mut self) {
        if !self.0.is_idle() {
            _ = self.0.drain();
        }
    }
}

impl Event {
    /// Waits until the stream has passed this point.
    pub fn synchronize(&self) -> Result<()> {
        self.0.wait()?;
        self.0.queue.context.assertions.check_with_orphans()
    }

    /// Whether the stream has passed this point.
    pub fn is_done(&self) -> Result<bool> {
        let is_done = self.0.is_done()?;
        self.0.queue.context.assertions.check().map(|()| is_done)
    }

    /// The time on the device from `start` to this event. It waits for both.
    pub fn elapsed_since(&self, start: &Event) -> Result<Duration> {
        let context = &self.0.queue.context;
        ensure!(Arc::ptr_eq(context, &start.0.queue.context), Argument, "the events are from two devices");
        start.synchronize()?;
        self.synchronize()?;
        let milliseconds = context.run(|driver| driver.milliseconds_between(start.0.raw, self.0.raw))?;
        let is_ordered = milliseconds >= 0.0;
        ensure!(is_ordered, Argument, "the start event came {} ms after the end", -milliseconds);
        Ok(Duration::from_nanos((f64::from(milliseconds) * 1e6).round() as u64))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.as_raw()).finish()
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.0.raw.0).finish()
    }
}

/// A driver's stream, and how far its work is known to have got.
pub(crate) struct Queue {
    pub context: Arc<Context>,
    pub raw: Handle,
    is_borrowed: bool,
    pub id: u64,
    /// The highest tickets that were given out, that something waits for, and whose work is done.
    issued: AtomicU64,
    closed: AtomicU64,
    passed: AtomicU64,
}

impl Queue {
    /// A new stream, or the `borrowed` one.
    pub fn new(context: &Arc<Context>, borrowed: Option<Handle>) -> Result<Arc<Queue>> {
        let raw = context.run(|driver| borrowed.map_or_else(|| driver.create_stream(), Ok))?;
        Ok(Queue::of(context, raw, borrowed.is_some()))
    }

    /// A new stream for copies.
    pub fn for_transfers(context: &Arc<Context>) -> Result<Arc<Queue>> {
        Ok(Queue::of(context, context.run(|driver| driver.create_transfer_stream())?, false))
    }

    fn of(context: &Arc<Context>, raw: Handle, is_borrowed: bool) -> Arc<Queue> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Arc::new(Queue {
            context: context.clone(),
            raw,
            is_borrowed,
            id: IDS.fetch_add(1, Ordering::Relaxed),
            issued: AtomicU64::new(0),
            closed: AtomicU64::new(0),
            passed: AtomicU64::new(0),
        })
    }

    /// The ticket for work that has just been enqueued.
    #[inline]
    fn ticket(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let mut ticket = self.issued.load(Ordering::SeqCst);
        if ticket <= self.closed.load(Ordering::SeqCst) {
            ticket = NEXT.fetch_add(1, Ordering::SeqCst);
            self.issued.fetch_max(ticket, Ordering::SeqCst);
        }
        ticket
    }

    /// The ticket that a wait which starts after this will cover. Later work gets a higher one.
    fn close(&self) -> u64 {
        let ticket = self.issued.load(Ordering::SeqCst);
        self.closed.fetch_max(ticket, Ordering::SeqCst);
        ticket
    }

    /// Enqueues `work` behind what other streams still have to do to this memory, which it writes if that is said.
    /// It gives the work's ticket.
    #[inline]
    pub fn submit(
        self: &Arc<Self>,
        touched: &[(impl Borrow<Block>, bool)],
        work: impl FnOnce(&dyn Driver) -> Result<()>,
    ) -> Result<u64> {
        self.context.check()?;
        for (memory, writes) in touched {
            memory.borrow().uses.order(self, *writes)?;
        }
        self.context.run(work)?;
        let ticket = self.ticket();
        let writer = self.context.assertions.own().unwrap_or(0);
        for (memory, writes) in touched {
            memory.borrow().uses.note(self, ticket, *writes);
            if *writes {
                memory.borrow().writer.store(writer, Ordering::Relaxed);
            }
        }
        Ok(ticket)
    }

    fn has_passed(&self, ticket: u64) -> bool {
        self.passed.load(Ordering::Acquire) >= ticket
    }

    fn is_idle(&self) -> bool {
        self.has_passed(self.issued.load(Ordering::Acquire))
    }

    pub fn fence(self: &Arc<Self>, timed: bool) -> Result<Fence> {
        let ticket = self.close();
        self.context.run(|driver| {
            let fence = Fence { queue: self.clone(), raw: driver.create_event(timed)?, ticket };
            driver.record_event(fence.raw, self.raw).map(|()| fence)
        })
    }

    fn follow(&self, fence: &Fence) -> Result<()> {
        ensure!(
            Arc::ptr_eq(&self.context, &fence.queue.context),
            Argument,
            "the event is from another device"
        );
        self.context.run(|driver| driver.follow_event(self.raw, fence.raw))
    }

    pub fn drain(self: &Arc<Self>) -> Result<()> {
        if self.context.timeout().is_some() {
            return self.fence(false)?.wait();
        }
        let ticket = self.close();
        self.context.run(|driver| driver.wait_for_stream(self.raw))?;
        self.passed.fetch_max(ticket, Ordering::AcqRel);
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // HIP waits for a stream that it destroys, so one that hangs is left to it.
        let hangs = self.context.check().is_ok() && !self.is_idle();
        if !self.is_borrowed && !hangs {
            self.context.dispose(|driver| driver.destroy_stream(self.raw));
        }
    }
}

/// An event that lies behind a stream's work up to some ticket.
pub(crate) struct Fence {
    queue: Arc<Queue>,
    raw: Handle,
    ticket: u64,
}

impl Fence {
    pub fn is_done(&self) -> Result<bool> {
        let done = self.queue.context.run(|driver| driver.event_is_done(self.raw))?;
        if done {
            self.queue.passed.fetch_max(self.ticket, Ordering::AcqRel);
        }
        Ok(done)
    }

    pub fn wait(&self) -> Result<()> {
        if self.queue.context.timeout().is_some() {
            return self.poll(Duration::ZERO);
        }
        self.queue.context.run(|driver| driver.wait_for_event(self.raw))?;
        self.queue.passed.fetch_max(self.ticket, Ordering::AcqRel);
        Ok(())
    }

    /// A background thread's wait. A driver's own spins, and a pool of such waits would starve the thread that
    /// launches.
    pub fn doze(&self) -> Result<()> {
        self.poll(Duration::from_micros(200))
    }

    /// No driver has a wait with a limit.
    fn poll(&self, least_pause: Duration) -> Result<()> {
        const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
        let (start, limit) = (Instant::now(), self.queue.context.timeout().unwrap_or(Duration::MAX));
        while !self.is_done()? {
            let waited = start.elapsed();
            ensure!(waited < limit, Timeout, "work on the device has not finished after {limit:?}");
            // Sleeping for a sixteenth of the time so far adds at most that.
            match (waited / 16).max(least_pause) {
                pause if pause < SHORTEST_SLEEP => std::thread::yield_now(),
                pause => std::thread::sleep(pause.min(Duration::from_millis(1))),
            }
        }
        Ok(())
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.queue.context.dispose(|driver| driver.destroy_event(self.raw));
    }
}

/// Waits for every fence.
pub(crate) fn wait_for_all(fences: &[Fence]) -> Result<()> {
    fences.iter().try_for_each(Fence::wait)
}

/// The work that may still be using some memory or code: one entry for each stream.
#[derive(Default)]
pub(crate) struct Uses(SmallVec<[Use; 1]>);

struct Use {
    queue: Arc<Queue>,
    last: u64,
    last_write: u64,
    /// The ids of the streams that already wait for this one, and up to which ticket.
    followers: Vec<(u64, u64)>,
}

/// [`Uses`] that threads share, with enough of a summary that a launch seldom takes the lock.
pub(crate) struct SharedUses {
    uses: Mutex<Uses>,
    /// The id of the only stream there, if that is known.
    only_queue: AtomicU64,
    /// Twice the ticket that was last noted, and one more for a write.
    noted: AtomicU64,
}

impl SharedUses {
    pub fn new(uses: Uses) -> SharedUses {
        SharedUses { only_queue: uses.only_queue().into(), noted: 0.into(), uses: Mutex::new(uses) }
    }

    pub fn lock(&self) -> MutexGuard<'_, Uses> {
        self.uses.lock()
    }

    pub fn take(&mut self) -> Uses {
        std::mem::take(self.uses.get_mut())
    }

    #[inline]
    fn order(&self, queue: &Queue, writes: bool) -> Result<()> {
        let only = self.only_queue.load(Ordering::Acquire);
        if only == queue.id || only == NO_QUEUE { Ok(()) } else { self.lock().order(queue, writes) }
    }

    /// Notes an access by the work with this ticket.
    #[inline]
    pub fn note(&self, queue: &Arc<Queue>, ticket: u64, writes: bool) {
        let stamp = 2 * ticket + u64::from(writes);
        let noted = self.noted.load(Ordering::Acquire);
        if noted != stamp && noted != stamp | 1 {
            let mut uses = self.lock();
            uses.add(queue, ticket, writes);
            self.only_queue.store(uses.only_queue(), Ordering::Release);
            self.noted.store(stamp, Ordering::Release);
        }
    }
}

const NO_QUEUE: u64 = u64::MAX;
const MANY_QUEUES: u64 = u64::MAX - 1;

impl Use {
    /// The ticket that must pass before an access: a read follows only writes, and a write follows everything.
    fn blocker(&self, writes: bool) -> Option<u64> {
        Some(if writes { self.last } else { self.last_write })
            .filter(|ticket| !self.queue.has_passed(*ticket))
    }
}

impl Uses {
    /// Makes `queue` wait for the other streams' work that must come before its access.
    fn order(&mut self, queue: &Queue, writes: bool) -> Result<()> {
        for other in self.0.iter_mut().filter(|other| other.queue.id != queue.id) {
            let Some(ticket) = other.blocker(writes) else { continue };
            if other.followers.iter().all(|(id, followed)| *id != queue.id || *followed < ticket) {
                let fence = other.queue.fence(false)?;
                queue.follow(&fence)?;
                other
                    .followers
                    .retain(|(id, followed)| *id != queue.id && !other.queue.has_passed(*followed));
                other.followers.push((queue.id, fence.ticket));
            }
        }
        Ok(())
    }

    fn add(&mut self, queue: &Arc<Queue>, ticket: u64, writes: bool) {
        let last_write = if writes { ticket } else { 0 };
        match self.0.iter_mut().find(|own| Arc::ptr_eq(&own.queue, queue)) {
            Some(own) => (own.last, own.last_write) = (own.last.max(ticket), own.last_write.max(last_write)),
            None => self.start(Use { queue: queue.clone(), last: ticket, last_write, followers: Vec::new() }),
        }
    }

    /// Notes all of another record's work as writes.
    pub fn merge(&mut self, other: &Uses) {
        other.0.iter().for_each(|work| self.add(&work.queue, work.last, true));
    }

    pub fn is_pending(&self) -> bool {
        self.0.iter().any(|work| work.blocker(true).is_some())
    }

    fn start(&mut self, first: Use) {
        self.0.retain(|other| other.blocker(true).is_some());
        self.0.push(first);
    }

    #[inline]
    fn only_queue(&self) -> u64 {
        match &self.0[..] {
            [] => NO_QUEUE,
            [only] => only.queue.id,
            _ => MANY_QUEUES,
        }
    }

    /// Whether `queue` could write without waiting for another stream.
    pub fn is_free_for(&self, queue: &Queue) -> bool {
        self.0.iter().all(|other| other.queue.id == queue.id || other.blocker(true).is_none())
    }

    /// What the host must wait for before it reads, or writes.
    pub fn fences(&self, writes: bool) -> Result<Vec<Fence>> {
        let pending = self.0.iter().filter(|other| other.blocker(writes).is_some());
        pending.map(|other| other.queue.fence(false)).collect()
    }

    /// Waits for all the work, and tells whether what it used may now be freed. A fault ends the work too.
    pub fn retire(&self) -> bool {
        let waited = self.fences(true).and_then(|fences| wait_for_all(&fences));
        waited.err().is_none_or(|error| error.kind() == ErrorKind::Fault)
    }
}
