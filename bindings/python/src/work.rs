//! Long work, such as compiling, tuning and emulating. It runs on a thread of its own, while the calling thread
//! waits for it and for signals. After Ctrl-C it is told to stop, and is left behind: LLVM cannot be interrupted.
//!
//! A child of `fork` has the locks of its parent's threads, but not the threads. So a fork waits for such work.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use wavetile::{ErrorKind, Result};
use wavetile_runtime::internal::error;

use crate::raise;

/// How long a signal may wait to be seen.
const POLL: Duration = Duration::from_millis(20);
/// How long a fork waits for work that was interrupted.
const PATIENCE: Duration = Duration::from_secs(2);
/// The interpreter recurses over a user's code. Only the pages that are used take memory.
const STACK_BYTES: usize = 64 << 20;

/// How many threads are at work, and how many of those nobody waits for.
static BUSY: AtomicUsize = AtomicUsize::new(0);
static ABANDONED: AtomicUsize = AtomicUsize::new(0);
/// How many forks are under way. It changes only under the GIL.
static FORKING: AtomicUsize = AtomicUsize::new(0);
/// Whether this process was forked in the middle of work.
static IS_TORN: AtomicBool = AtomicBool::new(false);

/// One of a count, for as long as it lives.
struct Counted(&'static AtomicUsize);

impl Counted {
    fn of(count: &'static AtomicUsize) -> Counted {
        count.fetch_add(1, SeqCst);
        Counted(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

/// Counts work that is about to start or go on, once no fork is waiting.
fn admit(py: Python) -> Counted {
    while FORKING.load(SeqCst) > 0 {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
    }
    Counted::of(&BUSY)
}

type Request = Box<dyn FnOnce(Python) -> PyResult<()> + Send>;

/// What work has of the thread that waits for it.
pub struct Caller {
    /// Set once nobody waits.
    pub stop: Arc<AtomicBool>,
    requests: mpsc::Sender<Option<Request>>,
    busy: Mutex<Option<Counted>>,
}

impl Caller {
    /// Runs Python on the waiting thread. An exception there ends the wait, and is an error here. The work must hold no
    /// lock meanwhile, since a fork does not wait for it.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(Python) -> PyResult<T> + Send + 'static,
    ) -> Result<T> {
        let mut busy = self.busy.lock().expect("nothing panics under the lock");
        let (answer, answered) = mpsc::channel();
        *busy = None;
        _ = self
            .requests
            .send(Some(Box::new(move |py| question(py).map(|value| _ = answer.send((value, admit(py)))))));
        let (value, counted) = answered.recv().ok().unzip();
        *busy = counted.or_else(|| Some(Counted::of(&BUSY)));
        value.ok_or_else(|| {
            self.stop.store(true, SeqCst);
            error(ErrorKind::Io, "the work was interrupted")
        })
    }
}

/// Does work, while other threads run. A signal's handler that raises ends the wait.
pub fn wait_for<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Arc<Caller>) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    if IS_TORN.load(SeqCst) {
        let message = "this process was forked while wavetile was still at work that had been interrupted, so it cannot \
                       compile or emulate; fork later, or start it with `spawn`";
        return Err(raise(error(ErrorKind::Forked, message)));
    }
    let (requests, mut received) = mpsc::channel();
    let (stop, abandoned) = (Arc::<AtomicBool>::default(), Arc::new(Mutex::new(None)));
    let caller = Arc::new(Caller { stop: stop.clone(), requests, busy: Mutex::new(Some(admit(py))) });
    let held = abandoned.clone();
    let thread =
        std::thread::Builder::new().name("wavetile".into()).stack_size(STACK_BYTES).spawn(move || {
            let _held = held;
            wavetile::internal::stop_when(caller.stop.clone());
            let outcome = work(&caller);
            _ = caller.requests.send(None);
            outcome
        });
    let thread = thread
        .map_err(|cause| raise(error(ErrorKind::OutOfMemory, format!("cannot start a thread: {cause}"))))?;
    loop {
        let waiting = &mut received;
        let served = match py.detach(move || waiting.recv_timeout(POLL)) {
            Ok(Some(request)) => py.check_signals().and_then(|()| request(py)),
            Err(RecvTimeoutError::Timeout) => py.check_signals(),
            Ok(None) | Err(RecvTimeoutError::Disconnected) => {
                return thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(raise);
            }
        };
        served.inspect_err(|_| {
            stop.store(true, SeqCst);
            *abandoned.lock().expect("nothing panics under the lock") = Some(Counted::of(&ABANDONED));
        })?;
    }
}

#[pyfunction]
fn before_fork(py: Python) -> PyResult<()> {
    FORKING.fetch_add(1, SeqCst);
    let start = Instant::now();
    while BUSY.load(SeqCst) > if start.elapsed() < PATIENCE { 0 } else { ABANDONED.load(SeqCst) } {
        py.detach(|| std::thread::sleep(Duration::from_millis(1)));
        py.check_signals()?;
    }
    Ok(())
}

#[pyfunction]
fn after_fork_in_parent() {
    FORKING.fetch_sub(1, SeqCst);
}

#[pyfunction]
fn after_fork_in_child() {
    IS_TORN.fetch_or(BUSY.swap(0, SeqCst) > 0, SeqCst);
    ABANDONED.store(0, SeqCst);
    FORKING.store(0, SeqCst);
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// `exit` would destroy LLVM's globals under a thread that still compiles. So once Python has ended, such a process
/// leaves without the C library's handlers.
extern "C" fn after_python() {
    extern "C" fn leave(status: c_int, _: *mut c_void) {
        // SAFETY: a null stream flushes them all, and `_exit` may be called at any time.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(status)
        }
    }
    if BUSY.load(SeqCst) > 0 {
        // SAFETY: the handler does not use its argument. It is the last to be added, so it runs first.
        unsafe { on_exit(leave, std::ptr::null_mut()) };
    }
}

/// Has Python tell of `fork` and of its end.
pub fn watch_process(py: Python) -> PyResult<()> {
    let hooks = PyDict::new(py);
    hooks.set_item("before", wrap_pyfunction!(before_fork, py)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(after_fork_in_parent, py)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(after_fork_in_child, py)?)?;
    py.import("os")?.call_method("register_at_fork", (), Some(&hooks))?;
    // SAFETY: the function uses no Python.
    unsafe { pyo3::ffi::Py_AtExit(Some(after_python)) };
    Ok(())
}
