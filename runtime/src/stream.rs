//! Streams and events, and the record of unfinished work that keeps memory safe across streams.
//!
//! Each piece of work takes its stream's next *ticket*, after it is enqueued. So an event that is recorded after
//! the counter was read lies behind all work up to that ticket. Memory notes the tickets of the work that uses
//! it, which costs no driver call; an event is recorded only when another stream or the host must wait.

use std::borrow::Borrow;
use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use crate::driver::{Context, Driver, Handle};
use crate::error::ensure;
use crate::memory::Block;
use crate::{ErrorKind, Result};

/// A queue of work on a device, which runs in order. Clones share it.
///
/// Work on different streams may overlap, except that uses of one tensor's memory keep the order in which they
/// were called where either writes. Dropping the last clone waits for the stream's work.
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

    /// Waits until all work that was enqueued is done.
    pub fn synchronize(&self) -> Result<()> {
        self.queue().drain()
    }

    /// Marks the point after all work that was enqueued.
    pub fn record(&self) -> Result<Event> {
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
        if !self.0.has_passed(self.0.issued.load(Ordering::Acquire)) {
            _ = self.0.drain();
        }
    }
}

impl Event {
    /// Waits until the stream has passed this point.
    pub fn synchronize(&self) -> Result<()> {
        self.0.wait()
    }

    /// Whether the stream has passed this point.
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done()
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
    issued: AtomicU64,
    passed: AtomicU64,
}

impl Queue {
    /// A new stream, or the `borrowed` one.
    pub fn new(context: &Arc<Context>, borrowed: Option<Handle>) -> Result<Arc<Queue>> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Ok(Arc::new(Queue {
            context: context.clone(),
            raw: context.run(|driver| borrowed.map_or_else(|| driver.create_stream(), Ok))?,
            is_borrowed: borrowed.is_some(),
            id: IDS.fetch_add(1, Ordering::Relaxed),
            issued: AtomicU64::new(0),
            passed: AtomicU64::new(0),
        }))
    }

    /// The ticket for work that has just been enqueued.
    pub fn ticket(&self) -> u64 {
        self.issued.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// Enqueues `work` behind what other streams still have to do to this memory, which it writes if that is said.
    /// It gives the work's ticket.
    #[inline]
    pub fn submit(
        self: &Arc<Self>,
        touched: &[(impl Borrow<Block>, bool)],
        work: impl FnOnce(&dyn Driver) -> Result<()>,
    ) -> Result<u64> {
        touched.iter().try_for_each(|(memory, writes)| memory.borrow().order(self, *writes))?;
        self.context.run(work)?;
        let ticket = self.ticket();
        touched.iter().for_each(|(memory, writes)| memory.borrow().note(self, ticket, *writes));
        Ok(ticket)
    }

    fn has_passed(&self, ticket: u64) -> bool {
        self.passed.load(Ordering::Acquire) >= ticket
    }

    pub fn fence(self: &Arc<Self>, timed: bool) -> Result<Fence> {
        let ticket = self.issued.load(Ordering::Acquire);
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
        let ticket = self.issued.load(Ordering::Acquire);
        self.context.run(|driver| driver.wait_for_stream(self.raw))?;
        self.passed.fetch_max(ticket, Ordering::AcqRel);
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // HIP waits for a stream that it destroys, so one that hangs is left to it.
        let hangs = self.context.check().is_ok() && !self.has_passed(self.issued.load(Ordering::Acquire));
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
        let Some(limit) = self.queue.context.timeout() else {
            self.queue.context.run(|driver| driver.wait_for_event(self.raw))?;
            self.queue.passed.fetch_max(self.ticket, Ordering::AcqRel);
            return Ok(());
        };
        // Neither driver has a wait with a limit. Sleeping for a sixteenth of the time so far adds at most that.
        let start = Instant::now();
        while !self.is_done()? {
            let waited = start.elapsed();
            ensure!(waited < limit, Timeout, "work on the device has not finished after {limit:?}");
            std::thread::sleep((waited / 16).min(Duration::from_millis(1)));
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

impl Use {
    /// The ticket that must pass before an access: a read follows only writes, and a write follows everything.
    fn blocker(&self, writes: bool) -> Option<u64> {
        Some(if writes { self.last } else { self.last_write })
            .filter(|ticket| !self.queue.has_passed(*ticket))
    }
}

impl Uses {
    /// Makes `queue` wait for the other streams' work that must come before its access.
    pub fn order(&mut self, queue: &Queue, writes: bool) -> Result<()> {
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

    /// Notes an access by the work with this ticket.
    #[inline]
    pub fn add(&mut self, queue: &Arc<Queue>, ticket: u64, writes: bool) {
        let last_write = if writes { ticket } else { 0 };
        match self.0.iter_mut().find(|own| Arc::ptr_eq(&own.queue, queue)) {
            Some(own) => (own.last, own.last_write) = (own.last.max(ticket), own.last_write.max(last_write)),
            None => self.start(Use { queue: queue.clone(), last: ticket, last_write, followers: Vec::new() }),
        }
    }

    #[cold]
    fn start(&mut self, first: Use) {
        self.0.retain(|other| other.blocker(true).is_some());
        self.0.push(first);
    }

    /// The id of the one stream that has used it, or else a number that no stream has.
    #[inline]
    pub fn only_queue(&self) -> u64 {
        if let [only] = &self.0[..] { only.queue.id } else { u64::MAX }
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
