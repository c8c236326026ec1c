//! ROCR's entry points: one CPU agent, and a GPU agent for each device that was ever opened.
//!
//! As with HIP's streams, packets and copies run only when the host waits for a signal that needs them. Nothing
//! here waits on the caller's behalf, so memory or arguments that are reused too early show every time.

mod work;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::{Arc, Mutex};

use memmap2::{MmapMut, MmapRaw};
use wavetile_runtime::hip;
use wavetile_runtime::hsa::{self, Api, EventCallback, Handle, Status, Visit};

use super::gpu::new_handle;
use super::{Failure, Outcome, REGISTRY, lock, with_gpu};
use crate::object::CodeObject;

const CPU: Handle = 1;
const FIRST_GPU: Handle = 2;
const TICKS_PER_SECOND: u64 = 1_000_000_000;
/// The segment and flags of each pool. The first that looks right is never the one to take.
const CPU_POOLS: [(u32, u32); 3] = [
    (hsa::SEGMENT_GLOBAL, hsa::FLAG_COARSE),
    (hsa::SEGMENT_GLOBAL, hsa::FLAG_FINE | hsa::FLAG_KERNARG),
    (hsa::SEGMENT_GLOBAL, hsa::FLAG_FINE),
];
const GPU_POOLS: [(u32, u32); 3] =
    [(hsa::SEGMENT_GROUP, 0), (hsa::SEGMENT_GLOBAL, hsa::FLAG_FINE), (hsa::SEGMENT_GLOBAL, hsa::FLAG_COARSE)];

/// A GPU's lock is taken before this one, and this one is not held while a kernel runs.
static LIBRARY: Mutex<Library> = Mutex::new(Library {
    host: BTreeMap::new(),
    device: BTreeMap::new(),
    readers: BTreeMap::new(),
    executables: BTreeMap::new(),
    symbols: BTreeMap::new(),
    signals: BTreeMap::new(),
    queues: BTreeMap::new(),
    handlers: Vec::new(),
});

struct Library {
    host: BTreeMap<u64, HostMemory>,
    /// The device of each allocation.
    device: BTreeMap<u64, c_int>,
    /// The address and length of each image.
    readers: BTreeMap<Handle, (usize, usize)>,
    executables: BTreeMap<Handle, Executable>,
    symbols: BTreeMap<Handle, Symbol>,
    signals: BTreeMap<Handle, work::Signal>,
    /// By address.
    queues: BTreeMap<usize, work::Queue>,
    handlers: Vec<(EventCallback, usize)>,
}

struct HostMemory {
    mapping: Arc<MmapRaw>,
    holds_arguments: bool,
    /// The devices that may reach it.
    allowed: BTreeSet<c_int>,
}

#[derive(Default)]
struct Executable {
    /// The device, and the module there.
    loaded: Option<(c_int, usize)>,
    is_frozen: bool,
}

#[derive(Clone, Copy)]
struct Symbol {
    executable: Handle,
    ordinal: c_int,
    function: usize,
    object: u64,
    /// The bytes of arguments, of LDS and of scratch memory.
    sizes: [u32; 3],
}

thread_local! {
    /// This thread's last failure.
    static LAST: RefCell<(Status, CString)> = RefCell::default();
}

/// ROCR's status for a failure, whose text `hsa_status_string` then gives.
fn status(outcome: Outcome) -> Status {
    let Err(Failure { status, text }) = outcome else { return hsa::SUCCESS };
    let status = match status {
        hip::ERROR_OUT_OF_MEMORY => hsa::ERROR_OUT_OF_RESOURCES,
        hip::ERROR_INVALID_IMAGE => hsa::ERROR_INVALID_CODE_OBJECT,
        hip::ERROR_NO_BINARY_FOR_GPU => hsa::ERROR_INCOMPATIBLE_ARGUMENTS,
        hip::ERROR_NOT_FOUND => hsa::ERROR_INVALID_SYMBOL_NAME,
        hip::ERROR_ILLEGAL_ADDRESS => hsa::ERROR_MEMORY_FAULT,
        hip::ERROR_INVALID_CONFIGURATION => hsa::ERROR_INVALID_PACKET_FORMAT,
        hip::ERROR_ASSERT | hip::ERROR_LAUNCH_FAILURE | hip::ERROR_LAUNCH_TIME_OUT => hsa::ERROR_EXCEPTION,
        _ => hsa::ERROR_INVALID_ARGUMENT,
    };
    let _ = LAST
        .try_with(|last| last.replace((status, CString::new(text.replace('\0', "")).unwrap_or_default())));
    status
}

fn require(condition: bool, text: &str) -> Outcome {
    if condition { Ok(()) } else { Err(Failure::invalid(text)) }
}

fn unknown(what: &str) -> Failure {
    Failure::invalid(format!("there is no such {what}"))
}

fn ordinal_of(agent: Handle) -> Outcome<c_int> {
    agent
        .checked_sub(FIRST_GPU)
        .and_then(|ordinal| ordinal.try_into().ok())
        .ok_or_else(|| unknown("GPU agent"))
}

/// The agent, segment and flags of a pool.
fn pool_of(pool: Handle) -> Outcome<(Handle, u32, u32)> {
    let pools = if pool / 4 == CPU { CPU_POOLS } else { GPU_POOLS };
    pools
        .get(pool as usize % 4)
        .map(|&(segment, flags)| (pool / 4, segment, flags))
        .ok_or_else(|| unknown("pool"))
}

fn isa_name(isa: Handle) -> Outcome<Vec<u8>> {
    with_gpu(ordinal_of(isa)?, |gpu| Ok(format!("amdgcn-amd-amdhsa--{}\0", gpu.target_id()).into_bytes()))
}

/// How many of ROCR's own things a device has: queues, signals and host memory.
pub(super) fn in_use(ordinal: c_int) -> usize {
    let library = lock(&LIBRARY);
    library.host.values().filter(|memory| memory.allowed.contains(&ordinal)).count()
        + library.queues.values().filter(|queue| queue.ordinal == ordinal).count()
        + library.signals.values().filter(|signal| signal.ordinal == Some(ordinal)).count()
}

/// Defines entry points whose bodies give an [`Outcome`], and trust their pointers as ROCR's own would.
macro_rules! entry_points {
    ($(fn $name:ident($($parameter:tt: $type:ty),*) $body:block)*) => {$(
        #[allow(unsafe_op_in_unsafe_fn, reason = "callers pass the pointers that ROCR's interface asks for")]
        pub(super) unsafe extern "C" fn $name($($parameter: $type),*) -> Status {
            let attempt = || -> Outcome { $body };
            status(attempt())
        }
    )*};
}

use entry_points;

/// Stores an answer of exactly its own width.
unsafe fn answer(to: *mut c_void, bytes: impl AsRef<[u8]>) -> Outcome {
    require(!to.is_null(), "a pointer is null")?;
    // SAFETY: the caller has room for the attribute's type.
    unsafe { to.cast::<u8>().copy_from(bytes.as_ref().as_ptr(), bytes.as_ref().len()) };
    Ok(())
}

unsafe fn visit_all(items: impl IntoIterator<Item = Handle>, visit: Visit, data: *mut c_void) -> Status {
    // SAFETY: the callback is the caller's, with its own data.
    items
        .into_iter()
        .map(|item| unsafe { visit(item, data) })
        .find(|status| *status != 0)
        .unwrap_or(hsa::SUCCESS)
}

unsafe extern "C" fn iterate_agents(visit: Visit, data: *mut c_void) -> Status {
    let count = lock(&REGISTRY).opened as Handle;
    // SAFETY: the caller's promise.
    unsafe { visit_all(CPU..FIRST_GPU + count, visit, data) }
}

/// A GPU's one instruction set has its agent's handle.
unsafe extern "C" fn agent_iterate_isas(agent: Handle, visit: Visit, data: *mut c_void) -> Status {
    // SAFETY: the caller's promise.
    unsafe { visit_all((agent != CPU).then_some(agent), visit, data) }
}

unsafe extern "C" fn agent_iterate_pools(agent: Handle, visit: Visit, data: *mut c_void) -> Status {
    // SAFETY: the caller's promise.
    unsafe { visit_all(4 * agent..4 * agent + 3, visit, data) }
}

entry_points! {
    fn init() { Ok(()) }

    fn status_string(status: Status, text: *mut *const c_char) {
        let report = LAST.try_with(|last| Some(last.borrow()).filter(|last| last.0 == status).map(|last| last.1.as_ptr()));
        *text = report.ok().flatten().unwrap_or(c"the request was refused".as_ptr());
        Ok(())
    }

    fn system_get_info(attribute: c_int, to: *mut c_void) {
        require(attribute == hsa::SYSTEM_TICKS_PER_SECOND, "the attribute is not emulated")?;
        answer(to, TICKS_PER_SECOND.to_le_bytes())
    }

    fn register_system_event_handler(callback: EventCallback, data: *mut c_void) {
        lock(&LIBRARY).handlers.push((callback, data as usize));
        Ok(())
    }

    fn agent_get_info(agent: Handle, attribute: c_int, to: *mut c_void) {
        if attribute == hsa::AGENT_DEVICE {
            return answer(to, if agent == CPU { hsa::DEVICE_CPU } else { hsa::DEVICE_GPU }.to_le_bytes());
        }
        with_gpu(ordinal_of(agent)?, |gpu| match attribute {
            hsa::AGENT_PROFILE => answer(to, 0u32.to_le_bytes()),
            // Small, so that tests wrap around it.
            hsa::AGENT_QUEUE_MAX_SIZE => answer(to, 256u32.to_le_bytes()),
            hsa::AGENT_COMPUTE_UNITS => answer(to, gpu.architecture.compute_units.to_le_bytes()),
            hsa::AGENT_PRODUCT_NAME => answer(to, format!("emulated {:\0<55}", gpu.architecture.product)),
            hsa::AGENT_FREE_BYTES => answer(to, gpu.memory_info().0.to_le_bytes()),
            hsa::AGENT_NEAREST_CPU => answer(to, CPU.to_le_bytes()),
            _ => Err(unknown("attribute")),
        })
    }

    fn isa_get_info(isa: Handle, attribute: c_int, to: *mut c_void) {
        match attribute {
            hsa::ISA_NAME_LENGTH => answer(to, (isa_name(isa)?.len() as u32).to_le_bytes()),
            hsa::ISA_NAME => answer(to, isa_name(isa)?),
            _ => Err(unknown("attribute")),
        }
    }

    fn pool_get_info(pool: Handle, attribute: c_int, to: *mut c_void) {
        let (agent, segment, flags) = pool_of(pool)?;
        match attribute {
            hsa::POOL_SEGMENT => answer(to, segment.to_le_bytes()),
            hsa::POOL_FLAGS => answer(to, flags.to_le_bytes()),
            hsa::POOL_SIZE => with_gpu(ordinal_of(agent)?, |gpu| answer(to, gpu.memory_info().1.to_le_bytes())),
            hsa::POOL_CAN_ALLOCATE => answer(to, [u8::from(segment == hsa::SEGMENT_GLOBAL)]),
            _ => Err(unknown("attribute")),
        }
    }

    fn pool_allocate(pool: Handle, bytes: usize, _: u32, to: *mut *mut c_void) {
        let (agent, segment, flags) = pool_of(pool)?;
        require(bytes > 0 && segment == hsa::SEGMENT_GLOBAL, "the size is zero, or the pool cannot allocate")?;
        if agent == CPU {
            let mapping = MmapMut::map_anon(bytes).map_err(|cause| Failure::new(hip::ERROR_OUT_OF_MEMORY, cause.to_string()))?;
            let (mapping, holds_arguments) = (Arc::new(MmapRaw::from(mapping)), flags & hsa::FLAG_KERNARG != 0);
            *to = mapping.as_mut_ptr().cast();
            lock(&LIBRARY).host.insert(*to as u64, HostMemory { mapping, holds_arguments, allowed: BTreeSet::new() });
            return Ok(());
        }
        let ordinal = ordinal_of(agent)?;
        with_gpu(ordinal, |gpu| loop {
            // Freeing names no agent, so an address that another device has too is passed over.
            let address = gpu.allocate(bytes, false)?;
            if *lock(&LIBRARY).device.entry(address).or_insert(ordinal) == ordinal {
                *to = address as _;
                return Ok(());
            }
            gpu.free(address)?;
        })
    }

    fn pool_free(address: *mut c_void) {
        let host = lock(&LIBRARY).host.remove(&(address as u64));
        if let Some(host) = host {
            // A device that has been closed has nothing to forget.
            host.allowed.iter().for_each(|ordinal| _ = with_gpu(*ordinal, |gpu| Ok(gpu.memory.free(address as u64))));
            return Ok(());
        }
        let ordinal = lock(&LIBRARY).device.remove(&(address as u64));
        with_gpu(ordinal.ok_or_else(|| unknown("allocation"))?, |gpu| gpu.free(address as u64))
    }

    fn agents_allow_access(count: u32, agents: *const Handle, _: *const u32, address: *const c_void) {
        std::slice::from_raw_parts(agents, count as usize).iter().try_for_each(|agent| {
            let ordinal = ordinal_of(*agent)?;
            with_gpu(ordinal, |gpu| {
                let mut library = lock(&LIBRARY);
                let memory = library.host.get_mut(&(address as u64)).ok_or_else(|| unknown("host allocation"))?;
                memory.allowed.insert(ordinal);
                gpu.memory.share(memory.mapping.clone());
                Ok(())
            })
        })
    }

    fn reader_create(image: *const c_void, bytes: usize, to: *mut Handle) {
        require(!image.is_null() && bytes > 0, "the image is empty")?;
        *to = new_handle() as Handle;
        lock(&LIBRARY).readers.insert(*to, (image as usize, bytes));
        Ok(())
    }

    fn reader_destroy(reader: Handle) { lock(&LIBRARY).readers.remove(&reader).map(drop).ok_or_else(|| unknown("reader")) }

    fn executable_create(_: u32, _: c_int, _: *const c_char, to: *mut Handle) {
        *to = new_handle() as Handle;
        lock(&LIBRARY).executables.insert(*to, Executable::default());
        Ok(())
    }

    fn executable_load(executable: Handle, agent: Handle, reader: Handle, _: *const c_char, _: *mut Handle) {
        let (image, bytes) = *lock(&LIBRARY).readers.get(&reader).ok_or_else(|| unknown("reader"))?;
        let (code, ordinal) = (CodeObject::parse(std::slice::from_raw_parts(image as *const u8, bytes))?, ordinal_of(agent)?);
        with_gpu(ordinal, |gpu| {
            let mut library = lock(&LIBRARY);
            let empty = library.executables.get_mut(&executable).filter(|own| own.loaded.is_none() && !own.is_frozen);
            empty.ok_or_else(|| unknown("empty executable"))?.loaded = Some((ordinal, gpu.load(code)?));
            Ok(())
        })
    }

    fn executable_freeze(executable: Handle, _: *const c_char) {
        lock(&LIBRARY).executables.get_mut(&executable).ok_or_else(|| unknown("executable"))?.is_frozen = true;
        Ok(())
    }

    fn executable_get_symbol(executable: Handle, name: *const c_char, agent: *const Handle, to: *mut Handle) {
        let loaded = lock(&LIBRARY).executables.get(&executable).and_then(|own| own.loaded.filter(|_| own.is_frozen));
        let (ordinal, module) = loaded.ok_or_else(|| unknown("frozen executable"))?;
        require(!agent.is_null() && ordinal_of(*agent)? == ordinal, "the executable is another agent's")?;
        let name = CStr::from_ptr(name).to_string_lossy();
        let symbol = with_gpu(ordinal, |gpu| {
            let function = gpu.function(module, name.strip_suffix(".kd").unwrap_or("(no descriptor)"))?;
            let (kernel, object) = gpu.kernel(function)?;
            let sizes = [kernel.argument_bytes as u32, kernel.lds_bytes, kernel.scratch_bytes as u32];
            Ok(Symbol { executable, ordinal, function, object, sizes })
        })?;
        *to = new_handle() as Handle;
        lock(&LIBRARY).symbols.insert(*to, symbol);
        Ok(())
    }

    fn symbol_get_info(symbol: Handle, attribute: c_int, to: *mut c_void) {
        let Symbol { object, sizes, .. } = *lock(&LIBRARY).symbols.get(&symbol).ok_or_else(|| unknown("symbol"))?;
        match attribute {
            hsa::KERNEL_OBJECT => answer(to, object.to_le_bytes()),
            hsa::KERNEL_ARGUMENT_BYTES => answer(to, sizes[0].to_le_bytes()),
            hsa::KERNEL_GROUP_BYTES => answer(to, sizes[1].to_le_bytes()),
            hsa::KERNEL_PRIVATE_BYTES => answer(to, sizes[2].to_le_bytes()),
            _ => Err(unknown("attribute")),
        }
    }

    fn executable_destroy(executable: Handle) {
        let mut library = lock(&LIBRARY);
        library.symbols.retain(|_, symbol| symbol.executable != executable);
        let loaded = library.executables.remove(&executable).ok_or_else(|| unknown("executable"))?.loaded;
        drop(library);
        loaded.map_or(Ok(()), |(ordinal, module)| with_gpu(ordinal, |gpu| gpu.unload(module)))
    }
}

pub(super) static API: Api = Api {
    init,
    status_string,
    system_get_info,
    register_system_event_handler,
    iterate_agents,
    agent_get_info,
    agent_iterate_isas,
    isa_get_info,
    agent_iterate_pools,
    pool_get_info,
    pool_allocate,
    pool_free,
    agents_allow_access,
    async_copy: work::async_copy,
    reader_create,
    reader_destroy,
    executable_create,
    executable_load,
    executable_freeze,
    executable_get_symbol,
    symbol_get_info,
    executable_destroy,
    queue_create: work::queue_create,
    queue_destroy: work::queue_destroy,
    queue_add_write_index: work::queue_add_write_index,
    queue_load_read_index: work::queue_load_read_index,
    set_profiler_enabled: work::set_profiler_enabled,
    get_dispatch_time: work::get_dispatch_time,
    signal_create: work::signal_create,
    signal_destroy: work::signal_destroy,
    signal_store: work::signal_store,
    signal_load: work::signal_load,
    signal_wait: work::signal_wait,
};
