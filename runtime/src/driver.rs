//! One interface to a GPU, with HIP, ROCR and CUDA behind it.

/// Calls an entry point and gives its status.
macro_rules! status {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        // SAFETY: the table holds the vendor's functions. Handles and addresses are live, as `Driver` requires, and
        // every host pointer is to a value that outlives the call.
        unsafe { ($api.$function)($($argument),*) }
    };
}

/// Calls an entry point and checks its status, with the calling driver's own `check`.
macro_rules! call {
    ($api:expr, $doing:literal, $($call:tt)+) => {
        check($api, $doing, status!($api, $($call)+))
    };
}

mod cuda;
mod elf;
mod hip;
mod hsa;
pub(crate) mod library;
mod process;

use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(crate) use cuda::Cuda;
use elf::check_elf;
pub(crate) use hip::Hip;
pub(crate) use hsa::Hsa;
use process::{FORKED, forks};
pub(crate) use process::{check_not_forked, note_gpu_opened, while_process_lives};
use wavetile_ir::DType;

use crate::assertions::Assertions;
use crate::error::{ensure, error};
use crate::{Error, ErrorKind, Result, hipfile};

/// A driver's stream, event, module or function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: the drivers let any thread use a handle, and we never read through one.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// What a device says of itself.
pub(crate) struct Info {
    /// `hip`, `hsa` or `cuda`.
    pub driver: &'static str,
    pub ordinal: u32,
    pub name: String,
    pub target: String,
    pub compute_units: u32,
    /// The most threads along the grid's x axis.
    pub max_threads_in_x: u64,
}

impl Info {
    /// Whether the hardware drops some atomics, those on floats among them, in pinned, managed or a peer's memory.
    /// LLVM says that of every AMD GPU without `agent-scope-fine-grained-remote-memory-atomics`.
    pub fn loses_foreign_atomics(&self) -> bool {
        ["gfx90", "gfx10", "gfx11"].iter().any(|family| self.target.starts_with(family))
    }
}

/// One launch of a kernel.
pub(crate) struct Dispatch<'a> {
    pub function: Handle,
    pub grid: [u32; 3],
    pub threads: u32,
    pub dynamic_shared_bytes: u32,
    /// The bytes of the machine-level arguments, and the offset of each.
    pub arguments: (&'a [u8], &'a [usize]),
    /// Whether it may start before the stream's last kernel ends. A driver is free to ignore that.
    pub starts_early: bool,
}

/// A [`TensorMap`](wavetile_ir::launch::TensorMap) with its numbers filled in.
pub(crate) struct TiledTensor<'a> {
    pub address: u64,
    pub dtype: DType,
    pub extents: [u64; 5],
    pub strides: [u64; 5],
    /// Its length is the rank.
    pub tile: &'a [u32],
    pub swizzle_bytes: u32,
}

/// One device of one vendor's driver.
///
/// Only [`Context`] hands out a driver, with the device made current. Each handle and address that is passed
/// belongs to a value of this crate that got it from the same driver and destroys it once, after its last use.
pub(crate) trait Driver: Send + Sync {
    /// Makes the device current on this thread. If it was not, gives what [`leave`](Self::leave) restores.
    fn enter(&self) -> Result<Option<usize>>;
    fn leave(&self, previous: usize);
    fn info(&self) -> Result<Info>;
    /// Limits the waits that a driver makes by itself, for room in a queue.
    fn set_timeout(&self, _: Option<Duration>) {}
    /// Free and total bytes.
    fn memory_info(&self) -> Result<(u64, u64)>;
    fn allocate(&self, bytes: u64) -> Result<u64>;
    fn free(&self, address: u64) -> Result<()>;
    fn allocate_pinned(&self, bytes: usize) -> Result<Handle>;
    /// Pinned memory that a kernel can update at the same address, and whose updates the host sees with no wait. It
    /// can be asked for while a stream is being captured.
    fn allocate_coherent(&self, bytes: usize) -> Result<Handle>;
    fn free_pinned(&self, address: Handle) -> Result<()>;
    /// Enqueues a copy from memory of [`allocate_pinned`](Self::allocate_pinned), which is read some time later.
    fn start_upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()>;
    /// Copies from any memory on `stream`, and waits for it.
    fn upload(&self, from: &[u8], to: u64, stream: Handle) -> Result<()> {
        self.start_upload(from, to, stream)?;
        self.wait_for_stream(stream)
    }
    /// Copies on `stream`, and waits for it.
    fn download(&self, from: u64, to: &mut [u8], stream: Handle) -> Result<()>;
    fn copy(&self, from: u64, to: u64, bytes: u64, stream: Handle) -> Result<()>;
    fn clear(&self, address: u64, bytes: u64, stream: Handle) -> Result<()>;
    /// The image must outlive the module.
    fn load_module(&self, image: &[u8]) -> Result<Handle>;
    fn unload_module(&self, module: Handle) -> Result<()>;
    fn function(&self, module: Handle, symbol: &CStr, dynamic_shared_bytes: u32) -> Result<Handle>;
    fn launch(&self, dispatch: &Dispatch, stream: Handle) -> Result<()>;
    fn tensor_map(&self, _: &TiledTensor) -> Result<[u8; 128]> {
        Err(error!(Target, "this device has no TMA"))
    }
    fn create_stream(&self) -> Result<Handle>;
    /// A stream for copies, which should not queue behind unrelated kernels.
    fn create_transfer_stream(&self) -> Result<Handle> {
        self.create_stream()
    }
    fn destroy_stream(&self, stream: Handle) -> Result<()>;
    fn wait_for_stream(&self, stream: Handle) -> Result<()>;
    /// Makes later work on `stream` wait for `event`.
    fn follow_event(&self, stream: Handle, event: Handle) -> Result<()>;
    fn create_event(&self, timed: bool) -> Result<Handle>;
    fn destroy_event(&self, event: Handle) -> Result<()>;
    fn record_event(&self, event: Handle, stream: Handle) -> Result<()>;
    fn wait_for_event(&self, event: Handle) -> Result<()>;
    fn event_is_done(&self, event: Handle) -> Result<bool>;
    fn milliseconds_between(&self, start: Handle, stop: Handle) -> Result<f32>;
    fn graphs(&self) -> Option<&dyn Graphs>;
    /// The library that reads files straight into this device's memory, or why there is none.
    fn direct_files(&self) -> Result<&'static hipfile::Api, String>;
    /// Whether that library was named, and not just found.
    fn are_direct_files_named(&self) -> bool {
        false
    }
    /// Whether an address is sure to lie outside this device's own coarse-grained memory. It is asked only where
    /// [`Info::loses_foreign_atomics`].
    fn is_foreign(&self, _address: u64) -> Result<bool> {
        Ok(false)
    }
}

/// Launches that are described once and enqueued as one. A *template* is the description, and a *graph* can be launched.
pub(crate) trait Graphs {
    /// A template of these launches, one after another. `recorder` gives an idle stream, to a driver that needs one.
    fn describe(&self, launches: &[Dispatch], recorder: &mut dyn FnMut() -> Result<Handle>)
    -> Result<Handle>;
    fn destroy_template(&self, template: Handle) -> Result<()>;
    fn create_graph(&self, template: Handle) -> Result<Handle>;
    /// Whether graphs are worth making for launches that may never come again, because they can be updated.
    fn can_update(&self) -> bool {
        false
    }
    /// Gives an idle graph the launches of another template, and tells whether it could.
    fn update_graph(&self, _graph: Handle, _template: Handle) -> bool {
        false
    }
    fn launch_graph(&self, graph: Handle, stream: Handle) -> Result<()>;
    fn destroy_graph(&self, graph: Handle) -> Result<()>;
}

/// An open device, and the state that decides whether it may still be used.
pub(crate) struct Context {
    driver: Box<dyn Driver>,
    pub info: Info,
    fault: OnceLock<Error>,
    pub assertions: Assertions,
    generation: u32,
    timeout_nanos: AtomicU64,
}

impl Context {
    pub fn new(driver: Box<dyn Driver>) -> Result<Context> {
        let generation = process::watch();
        let info = within(&*driver, |driver| driver.info())?;
        Ok(Context {
            driver,
            info,
            fault: OnceLock::new(),
            assertions: Assertions::new(),
            generation,
            timeout_nanos: AtomicU64::new(u64::MAX),
        })
    }

    /// Whether this process is a child of the one that opened the device. A child has none of the parent's
    /// threads, so it must take none of our locks and leave the driver alone.
    pub fn is_forked(&self) -> bool {
        self.generation != forks()
    }

    /// Fails if the device can no longer be used.
    #[inline]
    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_forked(), Forked, "{FORKED}");
        self.fault.get().map_or(Ok(()), |fault| Err(earlier(fault)))
    }

    /// Uses the driver. A fault poisons the device.
    #[inline]
    pub fn run<T>(&self, work: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        self.check()?;
        within(&*self.driver, work).inspect_err(|error| {
            if error.kind() == ErrorKind::Fault {
                self.fault.get_or_init(|| error.clone());
            }
        })
    }

    /// Gives something back to the driver, even after a fault. A destructor has no one to tell of failure.
    pub fn dispose(&self, work: impl FnOnce(&dyn Driver) -> Result<()>) {
        if !self.is_forked() {
            _ = within(&*self.driver, work);
        }
    }

    pub fn timeout(&self) -> Option<Duration> {
        Some(self.timeout_nanos.load(Relaxed)).filter(|nanos| *nanos != u64::MAX).map(Duration::from_nanos)
    }

    pub fn set_timeout(&self, limit: Option<Duration>) {
        let nanos = limit.and_then(|limit| limit.as_nanos().try_into().ok());
        self.timeout_nanos.store(nanos.unwrap_or(u64::MAX), Relaxed);
        if !self.is_forked() {
            self.driver.set_timeout(limit);
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_forked() {
            self.assertions.print_unreported();
            self.assertions
                .slabs()
                .into_iter()
                .for_each(|slab| self.dispose(|driver| driver.free_pinned(slab)));
        }
    }
}

#[cold]
fn earlier(failure: &Error) -> Error {
    failure.clone().during("the device faulted earlier")
}

/// Another framework may share the thread, so its current device is put back.
#[inline]
fn within<T>(driver: &dyn Driver, work: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
    let previous = driver.enter()?;
    let result = work(driver);
    if let Some(previous) = previous {
        driver.leave(previous);
    }
    result
}

/// A driver's refusal. HIP took its numbers from CUDA, so one list sorts both.
fn failure(doing: &str, code: i32, name: Option<String>, text: Option<String>) -> Error {
    let kind = match code {
        2 => ErrorKind::OutOfMemory,
        // No GPU, no such GPU, and CUDA's stub library.
        100 | 101 | 34 => ErrorKind::NoDevice,
        200 | 209 | 218 | 222 => ErrorKind::Target,
        // Memory errors, bad addresses, the watchdog, asserts and traps: the context is lost.
        214 | 700 | 702 | 710 | 714..=719 => ErrorKind::Fault,
        _ => ErrorKind::Driver,
    };
    let text = text.filter(|text| Some(text) != name.as_ref()).map(|text| format!(": {text}"));
    let name = name.as_deref().unwrap_or("error");
    Error::new(kind, format!("{doing} failed with {name} ({code}){}", text.unwrap_or_default()))
}

fn check_ordinal(driver: &str, ordinal: u32, count: u32) -> Result<()> {
    ensure!(ordinal < count, NoDevice, "there is no {driver} device {ordinal}: the driver counts {count}");
    Ok(())
}

/// A copy of a library's string.
///
/// # Safety
/// `text` must be null or end in a zero byte.
pub(crate) unsafe fn copy_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for any pointer but null.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// The text before the first zero byte.
pub(crate) fn text_in(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
