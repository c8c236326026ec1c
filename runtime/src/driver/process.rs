//! What `fork` and `exit` mean for a process that has opened a GPU.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use crate::Result;
use crate::error::{ensure, error};

pub(super) const FORKED: &str = "a GPU cannot be used in a child of the process that opened it; \
                                 open it after `fork`, or start a new program";

/// How many times this process and its ancestors have forked since a device was first opened.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// The generation in which a GPU was first opened through a vendor's library.
static OPENED_IN: OnceLock<u32> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);
/// How many of our own threads may be inside a driver.
static BUSY: AtomicU32 = AtomicU32::new(0);

/// Counting forks is cheaper than asking for the process id at every call.
pub(super) fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Starts to count forks, and gives the count.
pub(super) fn watch() -> u32 {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        BUSY.store(0, SeqCst);
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only writes atomics, which is allowed in a forked child.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
    forks()
}

/// Handlers run last first, so one that is added after a driver has started runs before the driver ends.
pub(crate) fn note_gpu_opened() {
    extern "C" fn at_exit() {
        IS_ENDING.store(true, SeqCst);
        let start = Instant::now();
        while BUSY.load(SeqCst) > 0 && start.elapsed() < Duration::from_secs(2) {
            std::thread::sleep(Duration::from_millis(1));
        }
        crate::device::print_unreported_failures();
    }
    OPENED_IN.get_or_init(|| {
        // SAFETY: the handler waits for a bounded time, and reads only memory that the driver has yet to free.
        unsafe { libc::atexit(at_exit) };
        watch()
    });
}

/// Fails in a child of a process that had opened a GPU: neither vendor's library survives `fork`.
pub(crate) fn check_not_forked() -> Result<()> {
    ensure!(OPENED_IN.get().is_none_or(|opened| *opened == forks()), Forked, "{FORKED}");
    Ok(())
}

/// Does a background thread's work, unless the process is ending. `exit` waits for work that has started.
pub(crate) fn while_process_lives<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    BUSY.fetch_add(1, SeqCst);
    let outcome = if IS_ENDING.load(SeqCst) { Err(error!(Driver, "the process is ending")) } else { work() };
    BUSY.fetch_sub(1, SeqCst);
    outcome
}
