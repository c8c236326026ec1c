//! An open GPU.

use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use crate::driver::{self, Context, Cuda, Driver, Handle, Hip, Hsa};
use crate::error::error;
use crate::memory::{Allocation, Pool};
use crate::stream::Queue;
use crate::{ErrorKind, LoadedModule, Module, Result, Stream};

/// One GPU. Clones share it, and so does opening the same GPU again.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    stream: Stream,
    /// Other frameworks' streams, kept so that a borrow for each call neither allocates nor waits.
    borrowed: Mutex<Vec<Stream>>,
    /// Uploads and downloads have a stream of their own, so that they wait for no unrelated kernel.
    transfers: Arc<Queue>,
    pool: Arc<Pool>,
}

/// A driver's name, the count of its GPUs (at least one, or why not), and what opens one.
pub type Entrance = (&'static str, fn() -> Result<u32>, fn(u32) -> Result<Device>);

/// The drivers, in the order that they are tried.
pub const DRIVERS: [Entrance; 3] = [
    ("HIP", Hip::count, Device::hip),
    ("ROCR", Hsa::count, Device::hsa),
    ("CUDA", Cuda::count, Device::cuda),
];

/// `CU_STREAM_PER_THREAD` and `hipStreamPerThread`.
const PER_THREAD_STREAM: usize = 2;

/// The GPUs that are open.
static OPEN: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Reports a failed assertion on any open GPU, as a wait would. It is for a caller who waits through another framework.
pub fn check_assertions() -> Result<()> {
    driver::check_not_forked()?;
    let devices: Vec<_> = OPEN.lock().iter().filter_map(Weak::upgrade).collect();
    devices.iter().try_for_each(|device| device.pool.context.assertions.check_with_orphans())
}

/// The last resort for a failed assertion, as the process ends.
pub(crate) fn print_unreported_failures() {
    if driver::check_not_forked().is_ok()
        && let Some(devices) = OPEN.try_lock()
    {
        devices
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|device| device.pool.context.assertions.print_unreported());
    }
}

impl Device {
    /// Opens a GPU through the first of HIP, ROCR and CUDA that finds any. It never gives the emulator.
    pub fn open(ordinal: u32) -> Result<Device> {
        driver::check_not_forked()?;
        let mut reasons = String::new();
        for (name, count, open) in DRIVERS {
            match count() {
                Ok(_) => return open(ordinal),
                Err(error) if error.kind() == ErrorKind::NoDevice || name == "CUDA" => {
                    reasons += &format!("\n  {name}: {error}")
                }
                Err(error) => return Err(error),
            }
        }
        Err(error!(NoDevice, "no GPU can be used{reasons}"))
    }

    /// Opens an AMD GPU through HIP.
    pub fn hip(ordinal: u32) -> Result<Device> {
        Device::shared("hip", ordinal, || Ok(Box::new(Hip::open(ordinal)?)))
    }

    /// Opens an AMD GPU through ROCR alone, which needs no HIP. It has no graphs or hipFile, and cannot borrow
    /// another framework's streams.
    pub fn hsa(ordinal: u32) -> Result<Device> {
        Device::shared("hsa", ordinal, || Ok(Box::new(Hsa::open(ordinal)?)))
    }

    /// Opens an NVIDIA GPU through CUDA.
    pub fn cuda(ordinal: u32) -> Result<Device> {
        Device::shared("cuda", ordinal, || Ok(Box::new(Cuda::open(ordinal)?)))
    }

    fn shared(driver: &str, ordinal: u32, open: impl FnOnce() -> Result<Box<dyn Driver>>) -> Result<Device> {
        driver::check_not_forked()?;
        let mut devices = OPEN.lock();
        devices.retain(|device| device.strong_count() > 0);
        let mut live = devices.iter().filter_map(Weak::upgrade).map(Device);
        if let Some(device) = live.find(|device| (device.driver(), device.ordinal()) == (driver, ordinal)) {
            return Ok(device);
        }
        let device = Device::new(open()?, Allocation::Pooled)?;
        driver::note_gpu_opened();
        devices.push(Arc::downgrade(&device.0));
        Ok(device)
    }

    pub(crate) fn new(driver: Box<dyn Driver>, allocation: Allocation) -> Result<Device> {
        let context = Arc::new(Context::new(driver)?);
        let stream = Stream::new(Queue::new(&context, None)?);
        let transfers = Queue::for_transfers(&context)?;
        let (borrowed, pool) = (Mutex::default(), Pool::new(context, allocation));
        Ok(Device(Arc::new(Shared { stream, borrowed, transfers, pool })))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.pool.context
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.0.pool
    }

    pub(crate) fn transfers(&self) -> &Queue {
        &self.0.transfers
    }

    /// The product's name, such as `AMD Instinct MI300X`.
    pub fn name(&self) -> &str {
        &self.context().info.name
    }

    /// The target id to compile for, such as `gfx942:sramecc+:xnack-` or `sm_90a`.
    pub fn target(&self) -> &str {
        &self.context().info.target
    }

    /// Which driver runs it: `hip`, `hsa` or `cuda`.
    pub fn driver(&self) -> &str {
        self.context().info.driver
    }

    /// Its number among that driver's devices.
    pub fn ordinal(&self) -> u32 {
        self.context().info.ordinal
    }

    /// Its compute units or streaming multiprocessors, as the driver counts them.
    pub fn compute_units(&self) -> u32 {
        self.context().info.compute_units
    }

    /// Its memory, in bytes.
    pub fn total_memory(&self) -> Result<u64> {
        Ok(self.context().run(|driver| driver.memory_info())?.1)
    }

    /// The bytes that the driver could still hand out. What wavetile keeps for reuse is not among them.
    pub fn free_memory(&self) -> Result<u64> {
        Ok(self.context().run(|driver| driver.memory_info())?.0)
    }

    /// Gives the memory that is kept for reuse back to the driver. This also happens when memory runs out.
    pub fn trim_memory(&self) -> Result<()> {
        self.context().check()?;
        self.pool().trim();
        Ok(())
    }

    /// Loads the module's code for this device.
    pub fn load(&self, module: &Module) -> Result<LoadedModule> {
        self.context().check()?;
        LoadedModule::new(self, module)
    }

    /// The stream that [`Function::call`](crate::Function::call) uses.
    pub fn stream(&self) -> &Stream {
        &self.0.stream
    }

    /// Another stream, whose work may overlap that of the rest.
    pub fn new_stream(&self) -> Result<Stream> {
        self.context().check()?;
        Queue::new(self.context(), None).map(Stream::new)
    }

    /// Uses another framework's `hipStream_t` or `CUstream`; null is the driver's default stream. It is cheap enough
    /// to do for each call, and dropping the result does not wait. The handle for each thread's own stream, which
    /// candle uses, gives the default stream, since the driver orders that with every thread's.
    ///
    /// # Safety
    /// It must be a stream of this device. It may be destroyed only when this device is gone, or when
    /// [`Stream::synchronize`] has followed our last use of it.
    pub unsafe fn borrow_stream(&self, raw: *mut c_void) -> Result<Stream> {
        self.context().check()?;
        let raw = if raw.addr() == PER_THREAD_STREAM { std::ptr::null_mut() } else { raw };
        let mut borrowed = self.0.borrowed.lock();
        if let Some(known) = borrowed.iter().find(|known| known.as_raw() == raw) {
            return Ok(known.clone());
        }
        borrowed.retain(Stream::is_in_use);
        let stream = Stream::new(Queue::new(self.context(), Some(Handle(raw)))?);
        borrowed.push(stream.clone());
        Ok(stream)
    }

    /// Waits for the work on [the device's own stream](Self::stream).
    pub fn synchronize(&self) -> Result<()> {
        self.stream().synchronize()?;
        self.pool().loans.give_back();
        Ok(())
    }

    /// Limits each wait for this device's work; one that takes longer gives [`ErrorKind::Timeout`].
    /// At first there is no limit.
    pub fn set_timeout(&self, limit: Option<Duration>) {
        self.context().set_timeout(limit);
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{} ({}, {})", self.driver(), self.ordinal(), self.name(), self.target())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
