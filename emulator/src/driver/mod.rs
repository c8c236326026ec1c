//! Emulated GPUs behind the runtime's function tables.

mod gpu;
mod graphs;
mod hip;
mod hipfile;
mod hsa;
#[cfg(test)]
mod tests;
mod transfer;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wavetile_runtime::hip::{self as codes, Status};
use wavetile_runtime::{Device, internal};

use self::gpu::Gpu;
use crate::error::{Error, FaultKind};
use crate::profile::Profile;

/// Opens a new emulated device with the sanitizer on.
///
/// `target` is a processor (`gfx942`) or a target id (`gfx942:sramecc+:xnack-`). A fault in a kernel comes
/// back, as the text of the error, from the call that waits for it. As on a GPU, the device is then lost.
///
/// # Errors
/// If the target is not one that the emulator runs.
pub fn device(target: &str) -> Result<Device, Error> {
    open(target, true, None)
}

/// Opens a new emulated device without the sanitizer, which is faster.
///
/// # Errors
/// If the target is not one that the emulator runs.
pub fn unchecked_device(target: &str) -> Result<Device, Error> {
    open(target, false, None)
}

/// Opens a new emulated device that has the sanitizer on and profiles every launch.
///
/// # Errors
/// If the target is not one that the emulator runs.
pub fn profiling_device(target: &str) -> Result<(Device, Profiles), Error> {
    let profiles = Profiles { taken: Arc::default(), sampled: false };
    Ok((open(target, true, Some(profiles.clone()))?, profiles))
}

/// Opens a new emulated device that runs, of each launch, only the workgroups that the cycle model replays. Its
/// results are therefore incomplete, and so are the counts in its profiles. It reports no failed `assert`.
///
/// # Errors
/// If the target is not one that the emulator runs.
pub fn sampling_device(target: &str) -> Result<(Device, Profiles), Error> {
    let profiles = Profiles { taken: Arc::default(), sampled: true };
    let device = open(target, false, Some(profiles.clone()))?;
    internal::ignore_assertions(&device);
    Ok((device, profiles))
}

/// Collects the profiles of a device's launches.
#[derive(Debug, Clone)]
pub struct Profiles {
    taken: Arc<Mutex<Vec<Profile>>>,
    sampled: bool,
}

impl Profiles {
    /// Takes those of the launches that have run, in order. Wait for the device's work first.
    pub fn take(&self) -> Vec<Profile> {
        std::mem::take(&mut lock(&self.taken))
    }
}

fn open(target: &str, sanitize: bool, profiles: Option<Profiles>) -> Result<Device, Error> {
    let registration = Registration::new(target, sanitize, profiles)?;
    // With no pool in between, the sanitizer sees each tensor's own bounds and lifetime.
    let allocation = internal::Allocation::Exact;
    // SAFETY: the tables implement HIP and hipFile.
    unsafe {
        internal::device(&hip::API, Some(&hipfile::API), registration.0 as u32, allocation, registration)
    }
    .map_err(|error| Error::Device(error.to_string()))
}

/// HIP's entry points, for the devices that are open. They are numbered in the order that they were opened.
pub fn hip_table() -> &'static codes::Api {
    &hip::API
}

/// Which of the runtime's drivers an emulated device is behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    /// HIP, with hipFile.
    Hip,
    /// ROCR alone.
    Hsa,
}

/// Opens a new emulated device for testing the runtime, which pools its memory as it does a GPU's.
///
/// # Errors
/// If the target is not one that the emulator runs.
pub fn controlled_device(target: &str, interface: Interface) -> Result<(Device, Controls), Error> {
    let registration = Registration::new(target, true, None)?;
    let (ordinal, pooled) = (registration.0, internal::Allocation::Pooled);
    let controls = Controls { gpu: lock(&REGISTRY).gpus[&ordinal].clone(), ordinal };
    // SAFETY: the tables implement HIP, hipFile and ROCR.
    let device = unsafe {
        match interface {
            Interface::Hip => {
                internal::device(&hip::API, Some(&hipfile::API), ordinal as u32, pooled, registration)
            }
            Interface::Hsa => internal::hsa_device(&hsa::API, ordinal as u32, pooled, registration),
        }
    };
    Ok((device.map_err(|error| Error::Device(error.to_string()))?, controls))
}

/// Injects faults into an emulated device, and sees what its user has left behind.
pub struct Controls {
    gpu: Arc<Mutex<Gpu>>,
    ordinal: c_int,
}

impl Controls {
    /// While this is on, no kernel starts, and whatever waits for one blocks.
    pub fn hang(&self, hangs: bool) {
        lock(&self.gpu).hangs = hangs;
    }

    /// Sets the bytes of memory that the device has.
    pub fn set_capacity(&self, bytes: u64) {
        lock(&self.gpu).capacity = bytes;
    }

    /// How many allocations and handles have not been given back.
    pub fn in_use(&self) -> usize {
        lock(&self.gpu).in_use() + hsa::in_use(self.ordinal)
    }
}

/// The devices that are open. An ordinal is never given twice.
struct Registry {
    opened: c_int,
    gpus: BTreeMap<c_int, Arc<Mutex<Gpu>>>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry { opened: 0, gpus: BTreeMap::new() });

thread_local! {
    static CURRENT: Cell<c_int> = const { Cell::new(0) };
}

/// Keeps a device in the registry.
struct Registration(c_int);

impl Registration {
    fn new(target: &str, sanitize: bool, profiles: Option<Profiles>) -> Result<Self, Error> {
        let mut registry = lock(&REGISTRY);
        let ordinal = registry.opened;
        registry
            .gpus
            .insert(ordinal, Arc::new(Mutex::new(Gpu::new(target, ordinal as usize, sanitize, profiles)?)));
        registry.opened += 1;
        Ok(Self(ordinal))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&REGISTRY).gpus.remove(&self.0);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn with_gpu<T>(ordinal: c_int, work: impl FnOnce(&mut Gpu) -> Outcome<T>) -> Outcome<T> {
    let gpu = lock(&REGISTRY).gpus.get(&ordinal).cloned();
    let gpu = gpu
        .ok_or_else(|| Failure::new(codes::ERROR_INVALID_DEVICE, format!("there is no device {ordinal}")))?;
    work(&mut lock(&gpu))
}

fn with_current<T>(work: impl FnOnce(&mut Gpu) -> Outcome<T>) -> Outcome<T> {
    with_gpu(CURRENT.get(), work)
}

/// A HIP error, with the text that `hipGetErrorString` gives for it.
#[derive(Debug, Clone)]
struct Failure {
    status: Status,
    text: String,
}

type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    fn new(status: Status, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    fn invalid(text: impl Into<String>) -> Self {
        Self::new(codes::ERROR_INVALID_VALUE, text)
    }

    fn no_such(what: &str) -> Self {
        Self::new(codes::ERROR_INVALID_HANDLE, format!("the current device has no such {what}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::CodeObject(_) => codes::ERROR_INVALID_IMAGE,
            Error::Kernel(report) => match report.kind {
                FaultKind::OutOfBounds | FaultKind::UseAfterFree => codes::ERROR_ILLEGAL_ADDRESS,
                FaultKind::StepLimit | FaultKind::Deadlock => codes::ERROR_LAUNCH_TIME_OUT,
                FaultKind::Trap => codes::ERROR_ASSERT,
                _ => codes::ERROR_LAUNCH_FAILURE,
            },
            _ => codes::ERROR_INVALID_VALUE,
        };
        Self::new(status, error.to_string())
    }
}
