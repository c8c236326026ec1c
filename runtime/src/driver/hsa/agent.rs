//! One GPU as ROCR sees it: its memory pools, its signals, and its fault reports.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::driver::{Handle, Info, check_ordinal, copy_text, process, text_in};
use crate::error::{ensure, error};
use crate::hsa::{self, Api, Status};
use crate::{Error, ErrorKind, Result};

pub(super) struct Agent {
    pub api: &'static Api,
    pub gpu: hsa::Handle,
    pub cpu: hsa::Handle,
    pub pools: Pools,
    pub ticks_per_second: u64,
    pub timeout: Mutex<Option<Duration>>,
    ordinal: u32,
    /// A packet that faults need never signal, so every wait looks here.
    fault: OnceLock<Error>,
    generation: u32,
    _owner: Box<dyn Any + Send + Sync>,
}

pub(super) struct Pools {
    pub device: hsa::Handle,
    pub arguments: hsa::Handle,
    pub staging: hsa::Handle,
}

/// The agents that are open, for ROCR's callbacks to find.
static OPEN: Mutex<Vec<(&Api, hsa::Handle, Weak<Agent>)>> = Mutex::new(Vec::new());

fn describe(api: &Api, status: Status) -> String {
    let mut text = null();
    status!(api, status_string(status, &mut text));
    // SAFETY: it is still null, or a string that lasts until this thread's next call.
    format!("status {status:#x}: {}", unsafe { copy_text(text) }.as_deref().unwrap_or("unknown"))
}

pub(super) fn check(api: &Api, doing: &str, status: Status) -> Result<()> {
    let kind = match status {
        hsa::SUCCESS => return Ok(()),
        hsa::ERROR_OUT_OF_RESOURCES | hsa::ERROR_INVALID_ALLOCATION => ErrorKind::OutOfMemory,
        hsa::ERROR_INCOMPATIBLE_ARGUMENTS | hsa::ERROR_INVALID_CODE_OBJECT | hsa::ERROR_INVALID_ISA_NAME => {
            ErrorKind::Target
        }
        _ => ErrorKind::Driver,
    };
    Err(Error::new(kind, format!("{doing} failed with {}", describe(api, status))))
}

type Question = unsafe extern "C" fn(hsa::Handle, c_int, *mut c_void) -> Status;

/// An attribute that is a number of type `T`.
pub(super) fn ask<T: TryFrom<u64>>(
    api: &Api,
    question: Question,
    about: hsa::Handle,
    attribute: c_int,
) -> Result<T> {
    // ROCR writes the attribute's own width, which on this byte order is the low end of a wider number.
    let mut value = 0u64;
    // SAFETY: the handle is live, and no number is wider than the local.
    check(api, "asking about the device", unsafe { question(about, attribute, (&raw mut value).cast()) })?;
    T::try_from(value).map_err(|_| error!(Driver, "ROCR gives {value} for attribute {attribute}"))
}

/// All that an iteration visits.
fn list(api: &Api, iterate: impl FnOnce(hsa::Visit, *mut c_void) -> Status) -> Result<Vec<hsa::Handle>> {
    unsafe extern "C" fn push(item: hsa::Handle, items: *mut c_void) -> Status {
        // SAFETY: it is the vector below.
        unsafe { &mut *items.cast::<Vec<hsa::Handle>>() }.push(item);
        hsa::SUCCESS
    }
    let mut items = Vec::new();
    check(api, "listing the machine's parts", iterate(push, (&raw mut items).cast())).map(|()| items)
}

/// Starts ROCR, which is never shut down, and gives at least one GPU.
pub(super) fn gpus(api: &Api) -> Result<Vec<hsa::Handle>> {
    // Every failure to start has the one status, which says "out of resources".
    let started = status!(api, init());
    ensure!(
        started == hsa::SUCCESS,
        NoDevice,
        "ROCR finds no GPU, or cannot open /dev/kfd (status {started:#x})"
    );
    let mut agents = list(api, |visit, data| status!(api, iterate_agents(visit, data)))?;
    agents.retain(|agent| ask(api, api.agent_get_info, *agent, hsa::AGENT_DEVICE) == Ok(hsa::DEVICE_GPU));
    ensure!(!agents.is_empty(), NoDevice, "ROCR finds no GPU");
    Ok(agents)
}

/// An agent's first global pool that can allocate, and whose flags pass the test.
fn pool(api: &Api, agent: hsa::Handle, what: &str, suits: impl Fn(u32) -> bool) -> Result<hsa::Handle> {
    for pool in list(api, |visit, data| status!(api, agent_iterate_pools(agent, visit, data)))? {
        let about = |attribute| ask::<u32>(api, api.pool_get_info, pool, attribute);
        if about(hsa::POOL_SEGMENT)? == hsa::SEGMENT_GLOBAL
            && about(hsa::POOL_CAN_ALLOCATE)? != 0
            && suits(about(hsa::POOL_FLAGS)?)
        {
            return Ok(pool);
        }
    }
    Err(error!(Driver, "ROCR has no pool of memory for {what}"))
}

/// Poisons the agents that are open for this GPU, and tells whether there were any.
fn report(api: &Api, gpu: hsa::Handle, status: Status, detail: &str) -> bool {
    let fault = error!(Fault, "work on the device failed{detail} with {}", describe(api, status));
    let open = OPEN.lock().clone();
    let concerned = open.iter().filter(|open| std::ptr::eq(open.0, api) && open.1 == gpu);
    let told = concerned.filter_map(|open| open.2.upgrade()).map(|agent| _ = agent.fault.set(fault.clone()));
    told.count() > 0
}

/// A GPU that we have not opened is left to whoever has.
unsafe extern "C" fn on_event(event: *const hsa::Event, api: *mut c_void) -> Status {
    // SAFETY: ROCR passes an event, and the table that it was given.
    let (event, api) = unsafe { (*event, &*api.cast::<Api>()) };
    let is_ours = match event.event_type {
        hsa::EVENT_MEMORY_FAULT => {
            report(api, event.agent, hsa::ERROR_MEMORY_FAULT, &format!(" at {:#x}", event.virtual_address))
        }
        _ => report(api, event.agent, hsa::ERROR, " in the hardware"),
    };
    if is_ours { hsa::SUCCESS } else { hsa::ERROR }
}

/// `agent` must outlive the queue.
pub(super) unsafe extern "C" fn on_queue_error(status: Status, _: *mut hsa::Queue, agent: *mut c_void) {
    // SAFETY: the queue was made with this pointer, and holds a count on it.
    let agent = unsafe { &*agent.cast::<Agent>() };
    _ = agent.fault.set(error!(Fault, "work on the device failed with {}", describe(agent.api, status)));
}

impl Agent {
    pub fn open(api: &'static Api, ordinal: u32, owner: Box<dyn Any + Send + Sync>) -> Result<Arc<Agent>> {
        static WATCHED: Mutex<Vec<&Api>> = Mutex::new(Vec::new());
        let gpus = gpus(api)?;
        check_ordinal("ROCR", ordinal, gpus.len() as u32)?;
        let gpu = gpus[ordinal as usize];
        let cpu = ask(api, api.agent_get_info, gpu, hsa::AGENT_NEAREST_CPU)?;
        let arguments = pool(api, cpu, "arguments", |flags| flags & hsa::FLAG_KERNARG != 0)?;
        let staging =
            pool(api, cpu, "staging", |flags| flags & (hsa::FLAG_KERNARG | hsa::FLAG_FINE) == hsa::FLAG_FINE);
        let device = pool(api, gpu, "tensors", |flags| flags & hsa::FLAG_COARSE != 0)?;
        let mut ticks_per_second = 0u64;
        call!(
            api,
            "asking about the clock",
            system_get_info(hsa::SYSTEM_TICKS_PER_SECOND, (&raw mut ticks_per_second).cast())
        )?;
        let mut watched = WATCHED.lock();
        if !watched.iter().any(|known| std::ptr::eq(*known, api)) {
            call!(
                api,
                "watching for faults",
                register_system_event_handler(on_event, (&raw const *api).cast_mut().cast())
            )?;
            watched.push(api);
        }
        let agent = Arc::new(Agent {
            api,
            gpu,
            cpu,
            pools: Pools { device, arguments, staging: staging.unwrap_or(arguments) },
            ticks_per_second,
            timeout: Mutex::new(None),
            ordinal,
            fault: OnceLock::new(),
            generation: process::watch(),
            _owner: owner,
        });
        let mut open = OPEN.lock();
        open.retain(|open| open.2.strong_count() > 0);
        open.push((api, gpu, Arc::downgrade(&agent)));
        Ok(agent)
    }

    pub fn info(&self) -> Result<Info> {
        let (api, mut name) = (self.api, [0u8; 64]);
        call!(
            api,
            "asking about the device",
            agent_get_info(self.gpu, hsa::AGENT_PRODUCT_NAME, name.as_mut_ptr().cast())
        )?;
        let isas = list(api, |visit, data| status!(api, agent_iterate_isas(self.gpu, visit, data)))?;
        let isa =
            *isas.first().ok_or_else(|| error!(Driver, "ROCR knows no instruction set for this GPU"))?;
        let mut target = vec![0u8; ask::<usize>(api, api.isa_get_info, isa, hsa::ISA_NAME_LENGTH)? + 1];
        call!(api, "asking about the device", isa_get_info(isa, hsa::ISA_NAME, target.as_mut_ptr().cast()))?;
        Ok(Info {
            driver: "hsa",
            ordinal: self.ordinal,
            name: text_in(&name),
            target: text_in(&target).trim_start_matches("amdgcn-amd-amdhsa--").to_owned(),
            compute_units: ask(api, api.agent_get_info, self.gpu, hsa::AGENT_COMPUTE_UNITS)?,
            max_threads_in_x: u32::MAX.into(),
        })
    }

    /// Whether this process is a child of the one that opened it, and so must leave ROCR alone.
    pub fn is_forked(&self) -> bool {
        self.generation != process::forks()
    }

    pub fn check(&self) -> Result<()> {
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// Repeats a test that may block for a moment, until it passes, the GPU faults or the time is up.
    pub fn wait_until(
        &self,
        limit: Option<Duration>,
        mut is_over: impl FnMut() -> Result<bool>,
    ) -> Result<()> {
        let start = Instant::now();
        while !is_over()? {
            self.check()?;
            if let Some(limit) = limit {
                ensure!(
                    start.elapsed() < limit,
                    Timeout,
                    "work on the device has not finished after {limit:?}"
                );
            }
        }
        Ok(())
    }

    pub fn allocate_on_host(&self, pool: hsa::Handle, bytes: usize) -> Result<Handle> {
        let mut address = null_mut();
        call!(self.api, "pinning host memory", pool_allocate(pool, bytes, 0, &mut address))?;
        let allowed =
            call!(self.api, "sharing host memory", agents_allow_access(1, &self.gpu, null(), address));
        allowed.map(|()| Handle(address)).inspect_err(|_| _ = status!(self.api, pool_free(address)))
    }
}

/// Zeroed host memory that the GPU can reach.
pub(super) struct HostMemory {
    agent: Arc<Agent>,
    start: Handle,
    bytes: usize,
}

impl HostMemory {
    pub fn new(agent: &Arc<Agent>, pool: hsa::Handle, bytes: usize) -> Result<HostMemory> {
        let start = agent.allocate_on_host(pool, bytes)?;
        // SAFETY: ROCR has just given us this many bytes.
        unsafe { start.0.cast::<u8>().write_bytes(0, bytes) };
        Ok(HostMemory { agent: agent.clone(), start, bytes })
    }

    pub fn address(&self) -> u64 {
        self.start.0 as u64
    }

    pub fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are ours and initialised. Their user keeps off those that the GPU is using.
        unsafe { std::slice::from_raw_parts_mut(self.start.0.cast(), self.bytes) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        if !self.agent.is_forked() {
            status!(self.agent.api, pool_free(self.start.0));
        }
    }
}

/// A signal that goes from 1 to 0 when one packet or copy is done.
pub(super) struct Signal {
    agent: Arc<Agent>,
    pub raw: hsa::Handle,
    /// The address of the queue whose packet it is, or 0 for a copy.
    pub queue: usize,
}

impl Signal {
    pub fn new(agent: &Arc<Agent>, queue: usize) -> Result<Arc<Signal>> {
        let mut raw = 0;
        call!(agent.api, "creating a signal", signal_create(1, 0, null(), &mut raw))?;
        Ok(Arc::new(Signal { agent: agent.clone(), raw, queue }))
    }

    /// Whether it has succeeded. One that failed stays pending, so that a wait finds the error.
    pub fn has_passed(&self) -> bool {
        let value = status!(self.agent.api, signal_load(self.raw));
        value == 0
    }

    /// Whether it is done within some ticks.
    pub fn poll(&self, ticks: u64) -> Result<bool> {
        let value =
            status!(self.agent.api, signal_wait(self.raw, hsa::CONDITION_LESS, 1, ticks, hsa::WAIT_BLOCKED));
        self.agent.check()?;
        ensure!(value >= 0, Fault, "a copy on the device failed");
        Ok(value == 0)
    }

    pub fn wait(&self, limit: Option<Duration>) -> Result<()> {
        self.agent.wait_until(limit, || self.poll(self.agent.ticks_per_second / 100))
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        if !self.agent.is_forked() {
            status!(self.agent.api, signal_destroy(self.raw));
        }
    }
}
