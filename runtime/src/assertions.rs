//! Failed assertions on their way from a kernel to the thread that called it.
//!
//! Each thread has a [failure record](wavetile_ir::log) in host memory that the device can write. A launch passes its
//! address like a tensor's, so it works in any graph, and only a failure touches it. Looking at it is one load, which
//! every call and every wait does.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use wavetile_ir::log;

use crate::driver::{Context, Handle};
use crate::{Error, ErrorKind, Result};

const WORDS: usize = log::HEADER as usize;
pub(crate) const RECORD_BYTES: u64 = 8 * WORDS as u64;
/// Pinning memory is slow, so records are made this many at a time.
const SLAB_RECORDS: u64 = 256;
/// How long the rest of a failure's entry may take to follow its count.
const PATIENCE: Duration = Duration::from_millis(200);

/// The failure records of one device.
pub(crate) struct Assertions {
    /// Whether any code that asserts has been loaded.
    are_expected: AtomicBool,
    /// Whether failures mean nothing here.
    are_ignored: AtomicBool,
    /// No two devices share one.
    id: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    messages: log::Assertions,
    slabs: Vec<Handle>,
    /// The addresses of the records that no thread has had.
    fresh: Vec<u64>,
    /// The other records' addresses, oldest first. A thread holds a clone of its own for as long as it lives.
    claimed: Vec<Arc<u64>>,
}

thread_local! {
    /// This thread's record on each device, by [`Assertions::id`].
    static CLAIMS: RefCell<Vec<(u64, Arc<u64>)>> = const { RefCell::new(Vec::new()) };
}

fn is_orphan(claim: &Arc<u64>) -> bool {
    Arc::strong_count(claim) == 1
}

impl Assertions {
    pub fn new() -> Assertions {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Assertions {
            are_expected: false.into(),
            are_ignored: false.into(),
            id: IDS.fetch_add(1, Relaxed),
            state: Mutex::default(),
        }
    }

    /// Takes the messages of a function that is being loaded.
    pub fn expect(&self, messages: &log::Assertions) {
        self.state.lock().messages.extend(messages.clone());
        self.are_expected.store(true, Relaxed);
    }

    pub fn ignore(&self) {
        self.are_ignored.store(true, Relaxed);
    }

    /// `record` is an address that this has given out.
    fn words(&self, record: u64) -> &[AtomicU64; WORDS] {
        // SAFETY: it lies in a slab, which is aligned and is freed only with `self`.
        unsafe { &*(record as *const [AtomicU64; WORDS]) }
    }

    #[inline]
    fn is_marked(&self, record: u64) -> bool {
        self.words(record)[log::FAILURES as usize].load(Acquire) != 0 && !self.are_ignored.load(Relaxed)
    }

    /// The address of this thread's record, if it has one.
    #[inline]
    pub fn own(&self) -> Option<u64> {
        if !self.are_expected.load(Relaxed) {
            return None;
        }
        let find = |claims: &RefCell<Vec<(u64, Arc<u64>)>>| {
            claims.borrow().iter().find(|(id, _)| *id == self.id).map(|(_, record)| **record)
        };
        CLAIMS.try_with(find).ok().flatten()
    }

    /// Whether this thread has a failure that it has not been told of.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.own().is_some_and(|record| self.is_marked(record))
    }

    /// The address of this thread's record, which is made if it has none. `context` is the one that owns this.
    #[inline]
    pub fn claim(&self, context: &Context) -> Result<u64> {
        self.own().map_or_else(|| self.claim_anew(context), Ok)
    }

    #[cold]
    fn claim_anew(&self, context: &Context) -> Result<u64> {
        context.check()?;
        let mut state = self.state.lock();
        // Work that an ended thread left may yet fail, so its record is reused as late as can be.
        let is_spare = |claim: &Arc<u64>| is_orphan(claim) && !self.is_marked(**claim);
        if state.fresh.is_empty() {
            match state.claimed.iter().position(is_spare) {
                Some(oldest) => {
                    let record = *state.claimed.remove(oldest);
                    state.fresh.push(record);
                }
                None => {
                    let bytes = (SLAB_RECORDS * RECORD_BYTES) as usize;
                    let slab = context.run(|driver| driver.allocate_coherent(bytes))?;
                    // SAFETY: the driver has just given us this many bytes.
                    unsafe { slab.0.cast::<u8>().write_bytes(0, bytes) };
                    state.fresh.extend((0..SLAB_RECORDS).map(|at| slab.0 as u64 + at * RECORD_BYTES));
                    state.slabs.push(slab);
                }
            }
        }
        let claim = Arc::new(state.fresh.pop().expect("one has just been found"));
        // A thread that is ending has no thread-local storage, so its record belongs to no thread from the start.
        _ = CLAIMS.try_with(|claims| {
            claims.borrow_mut().retain(|(_, record)| !is_orphan(record));
            claims.borrow_mut().push((self.id, claim.clone()));
        });
        state.claimed.push(claim.clone());
        Ok(*claim)
    }

    /// Fails if a record holds a failure.
    fn read(&self, state: &State, record: u64) -> Result<()> {
        if !self.is_marked(record) {
            return Ok(());
        }
        let start = Instant::now();
        loop {
            let words = self.words(record).each_ref().map(|word| word.load(Acquire));
            match log::failure(&state.messages, &words) {
                None if start.elapsed() < PATIENCE => std::thread::yield_now(),
                text => {
                    let report = text.as_deref().unwrap_or(log::UNKNOWN_FAILURE);
                    return Err(Error::placed(ErrorKind::Assertion, report));
                }
            }
        }
    }

    /// The same, and makes the record ready for the next failure.
    fn take(&self, state: &State, record: u64) -> Result<()> {
        self.read(state, record).inspect_err(|_| {
            // Clear the count last: a kernel that finds it zero starts writing the rest of the record.
            let (words, count) = (self.words(record), log::FAILURES as usize);
            (0..WORDS).filter(|at| *at != count).chain([count]).for_each(|at| words[at].store(0, Release));
        })
    }

    /// Reports this thread's failure, once.
    pub fn check(&self) -> Result<()> {
        let marked = self.own().filter(|record| self.is_marked(*record));
        marked.map_or(Ok(()), |record| self.take(&self.state.lock(), record))
    }

    /// The same, or else that of a thread which has ended and cannot be told.
    pub fn check_with_orphans(&self) -> Result<()> {
        self.check()?;
        if !self.are_expected.load(Relaxed) {
            return Ok(());
        }
        let state = self.state.lock();
        state.claimed.iter().filter(|claim| is_orphan(claim)).try_for_each(|claim| self.take(&state, **claim))
    }

    /// Reports this thread's failure, or else that of the thread which wrote some memory. A living one is still told
    /// itself. `writer` is its record, or zero.
    pub fn check_with_writer(&self, writer: u64) -> Result<()> {
        self.check()?;
        if writer == 0 || !self.is_marked(writer) {
            return Ok(());
        }
        let state = self.state.lock();
        let has_ended = state.claimed.iter().any(|claim| **claim == writer && is_orphan(claim));
        if has_ended { self.take(&state, writer) } else { self.read(&state, writer) }
    }

    /// Prints the failures that no call or wait is left to report.
    pub fn print_unreported(&self) {
        let Some(state) = self.state.try_lock() else { return };
        for failure in state.claimed.iter().filter_map(|claim| self.take(&state, **claim).err()) {
            let line =
                format!("wavetile: a call's results were wrong, and nothing waited to be told: {failure}\n");
            _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
        }
    }

    /// The pinned memory, for the device to free as it closes.
    pub fn slabs(&mut self) -> Vec<Handle> {
        std::mem::take(self.state.get_mut()).slabs
    }
}
