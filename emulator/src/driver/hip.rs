//! HIP's entry points. Each trusts its pointers as far as HIP's own would: to be null or valid.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use wavetile_runtime::hip::{
    self, Api, DeviceProperties, Event, Function, Graph, GraphExec, GraphNode, KernelNode, Module,
    PointerAttributes, Status, Stream,
};

use super::gpu::{Gpu, HUNG, Handle};
use super::transfer::{copy_within, download, find};
use super::{CURRENT, Failure, Outcome, REGISTRY, lock, with_current, with_gpu};
use crate::architecture::MAX_WORKGROUP_SIZE;
use crate::grid::Launch;
use crate::memory::AddressSpace;
use crate::object::{CodeObject, Kernel, Parameter};

/// HIP 7.0, as major · 10⁷ + minor · 10⁵ + patch.
const VERSION: c_int = 70_000_000;

thread_local! {
    /// This thread's last failure, until `hipGetLastError` clears it.
    static LAST: RefCell<(Status, CString)> = RefCell::default();
    static CAPTURE_MODE: Cell<c_int> = const { Cell::new(hip::CAPTURE_MODE_GLOBAL) };
}

fn status(outcome: Outcome) -> Status {
    let Err(Failure { status, text }) = outcome else { return hip::SUCCESS };
    // While a thread ends, its storage may be gone before the device that it drops.
    let _ = LAST
        .try_with(|last| last.replace((status, CString::new(text.replace('\0', "")).unwrap_or_default())));
    status
}

/// Acts on the current device, and for as long as it hangs, tries again.
fn unless_hung(work: impl Fn(&mut Gpu) -> Outcome) -> Outcome {
    loop {
        match with_current(&work) {
            Err(Failure { status: HUNG, .. }) => std::thread::sleep(std::time::Duration::from_millis(1)),
            outcome => return outcome,
        }
    }
}

/// Stores a result where the caller asked for it.
///
/// # Safety
/// `to` is null or valid for a write.
unsafe fn give<T>(to: *mut T, outcome: Outcome<T>) -> Status {
    // SAFETY: the caller's promise.
    let place = unsafe { to.as_mut() }.ok_or_else(|| Failure::invalid("a pointer is null"));
    status(outcome.and_then(|value| place.map(|place| *place = value)))
}

/// Defines entry points that work out a value and store it through their first parameter.
macro_rules! getters {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        unsafe extern "C" fn $name(to: *mut $result, $($parameter: $type),*) -> Status {
            // SAFETY: HIP's callers pass a place for the result.
            unsafe { give(to, $body) }
        }
    )*};
}

/// Defines entry points that act on the current device and give only a status.
macro_rules! actions {
    ($(fn $name:ident($gpu:ident, $($parameter:ident: $type:ty),*) $body:block)*) => {$(
        extern "C" fn $name($($parameter: $type),*) -> Status {
            status(unless_hung(|$gpu| $body))
        }
    )*};
}

getters! {
    fn runtime_get_version() -> c_int { Ok(VERSION) }
    fn get_device_count() -> c_int { Ok(lock(&REGISTRY).opened) }
    fn get_device() -> c_int { Ok(CURRENT.get()) }
    fn get_device_properties(ordinal: c_int) -> DeviceProperties { with_gpu(ordinal, |gpu| Ok(properties(gpu))) }
    fn malloc(bytes: usize) -> *mut c_void { allocate(bytes, false) }
    fn host_malloc(bytes: usize, _flags: c_uint) -> *mut c_void { allocate(bytes, true) }
    fn module_load_data(image: *const c_void) -> Module {
        let code = CodeObject::parse(whole_elf(image.cast())).map_err(Failure::from);
        code.and_then(|code| with_current(|gpu| Ok(gpu.load(code)? as _)))
    }
    fn module_get_function(module: Module, name: *const c_char) -> Function {
        let name = name.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy()).unwrap_or_default();
        with_current(|gpu| Ok(gpu.function(module as Handle, &name)? as _))
    }
    fn stream_create_with_flags(flags: c_uint) -> Stream {
        with_current(|gpu| Ok(gpu.create_stream(flags & hip::STREAM_NON_BLOCKING == 0) as _))
    }
    fn pointer_get_attributes(address: *const c_void) -> PointerAttributes { with_current(|gpu| Ok(attributes(gpu, address as u64))) }
    fn graph_create(_flags: c_uint) -> Graph { with_current(|gpu| Ok(gpu.graphs.add(Vec::new()) as _)) }
    fn graph_add_kernel_node(graph: Graph, after: *const GraphNode, count: usize, kernel: *const KernelNode) -> GraphNode {
        let after = Vec::from_iter((0..count).map(|at| *after.add(at) as Handle));
        kernel.as_ref().ok_or_else(|| Failure::invalid("a pointer is null")).and_then(|node| with_current(|gpu| {
            let launch = Launch::new(node.grid, node.block).lds_bytes(node.dynamic_shared_bytes);
            let launch = gpu.prepare(node.function as Handle, launch, |kernel| arguments(kernel, node.params.cast(), node.extra.cast()))?;
            Ok(gpu.graphs.append(graph as Handle, &after, launch)? as _)
        }))
    }
    fn event_create_with_flags(_flags: c_uint) -> Event { with_current(|gpu| Ok(gpu.create_event() as _)) }
    fn graph_instantiate_with_flags(graph: Graph, _flags: u64) -> GraphExec {
        with_current(|gpu| Ok(gpu.graphs.instantiate(graph as Handle)? as _))
    }
    fn event_elapsed_time(start: Event, stop: Event) -> f32 {
        with_current(|gpu| Ok(gpu.time_of(stop as Handle)?.duration_since(gpu.time_of(start as Handle)?).as_secs_f32() * 1e3))
    }
}

actions! {
    fn free(gpu, address: *mut c_void) { if address.is_null() { Ok(()) } else { gpu.free(address as u64) } }
    fn module_unload(gpu, module: Module) { gpu.unload(module as Handle) }
    fn stream_synchronize(gpu, stream: Stream) { gpu.synchronize(stream as Handle) }
    fn stream_destroy(gpu, stream: Stream) { gpu.destroy_stream(stream as Handle) }
    fn stream_wait_event(gpu, stream: Stream, event: Event, _flags: c_uint) { gpu.follow(stream as Handle, event as Handle) }
    fn event_record(gpu, event: Event, stream: Stream) { gpu.record(event as Handle, stream as Handle) }
    fn event_synchronize(gpu, event: Event) { gpu.wait_for(event as Handle) }
    fn event_query(gpu, event: Event) { gpu.poll(event as Handle) }
    fn event_destroy(gpu, event: Event) { gpu.destroy_event(event as Handle) }
    fn stream_begin_capture(gpu, stream: Stream, mode: c_int) { gpu.graphs.begin(stream as Handle, mode) }
    fn graph_launch(gpu, exec: GraphExec, stream: Stream) { gpu.launch(gpu.graphs.launches(exec as Handle)?.clone(), stream as Handle) }
    fn graph_destroy(gpu, graph: Graph) { gpu.graphs.destroy(graph as Handle) }
    fn memset_async(gpu, to: *mut c_void, byte: c_int, bytes: usize, stream: Stream) {
        let to = to as u64;
        find(&gpu.memory, to, bytes)?;
        gpu.enqueue(stream as Handle, move |memory| find(memory, to, bytes).map(|(to, at)| to.fill(at, bytes, byte as u8)))
    }
}

pub(super) static API: Api = Api {
    init,
    runtime_get_version,
    get_device_count,
    get_device,
    set_device,
    get_device_properties,
    mem_get_info,
    malloc,
    free,
    host_malloc,
    host_free: free,
    pointer_get_attributes,
    memcpy_async,
    memset_async,
    module_load_data,
    module_unload,
    module_get_function,
    module_launch_kernel,
    stream_create_with_flags,
    stream_create_with_priority,
    stream_synchronize,
    stream_destroy,
    stream_wait_event,
    event_create_with_flags,
    event_record,
    event_synchronize,
    event_query,
    event_elapsed_time,
    event_destroy,
    thread_exchange_stream_capture_mode,
    stream_begin_capture,
    stream_end_capture,
    graph_instantiate_with_flags,
    graph_create,
    graph_add_kernel_node,
    graph_launch,
    graph_destroy,
    graph_exec_destroy: graph_destroy,
    get_error_name,
    get_error_string,
    get_last_error,
};

extern "C" fn init(flags: c_uint) -> Status {
    status(if flags == 0 { Ok(()) } else { Err(Failure::invalid("the flags must be 0")) })
}

unsafe extern "C" fn stream_end_capture(stream: Stream, graph: *mut Graph) -> Status {
    // SAFETY: HIP's callers pass a place for the result.
    unsafe { give(graph, with_current(|gpu| Ok(gpu.graphs.end(stream as Handle)? as _))) }
}

unsafe extern "C" fn thread_exchange_stream_capture_mode(mode: *mut c_int) -> Status {
    // SAFETY: HIP's callers pass a mode, which is exchanged with the thread's.
    unsafe { give(mode, Ok(mode.as_ref().map_or(0, |mode| CAPTURE_MODE.replace(*mode)))) }
}

/// An allocation is refused while a stream captures in the global mode, unless this thread has opted out.
fn allocate(bytes: usize, pinned: bool) -> Outcome<*mut c_void> {
    with_current(|gpu| {
        if CAPTURE_MODE.get() != hip::CAPTURE_MODE_RELAXED {
            gpu.graphs.forbid_in_global_capture()?;
        }
        Ok(gpu.allocate(bytes, pinned)? as _)
    })
}

unsafe extern "C" fn stream_create_with_priority(
    stream: *mut Stream,
    flags: c_uint,
    _priority: c_int,
) -> Status {
    // SAFETY: both ask the same of the pointer. A stream here waits for no other, so its priority means nothing.
    unsafe { stream_create_with_flags(stream, flags) }
}

fn attributes(gpu: &Gpu, address: u64) -> PointerAttributes {
    let kind = match gpu.memory.find(address, 1) {
        Ok((allocation, _)) if allocation.is_pinned() => hip::MEMORY_TYPE_HOST,
        Ok(_) => hip::MEMORY_TYPE_DEVICE,
        Err(_) => return PointerAttributes::default(),
    };
    PointerAttributes { kind, device: CURRENT.get(), addresses: [address as usize, 0], ..Default::default() }
}

extern "C" fn set_device(ordinal: c_int) -> Status {
    // A device that has been closed may be made current again, as when a caller restores what it found.
    if !(0..lock(&REGISTRY).opened).contains(&ordinal) {
        return status(Err(Failure::new(hip::ERROR_INVALID_DEVICE, format!("there is no device {ordinal}"))));
    }
    CURRENT.set(ordinal);
    hip::SUCCESS
}

fn properties(gpu: &Gpu) -> DeviceProperties {
    let architecture = gpu.architecture;
    let mut properties = DeviceProperties::default();
    let name = format!("emulated {}", architecture.product);
    properties.name[..name.len()].copy_from_slice(name.as_bytes());
    let target = gpu.target_id();
    properties.gcn_arch_name[..target.len()].copy_from_slice(target.as_bytes());
    properties.total_global_mem = gpu.memory_info().1 as usize;
    properties.shared_mem_per_block = architecture.lds_bytes as usize;
    properties.warp_size = architecture.native_wave_size() as c_int;
    properties.max_threads_per_block = MAX_WORKGROUP_SIZE as c_int;
    // HIP counts RDNA's compute units in pairs.
    properties.multi_processor_count =
        (architecture.compute_units >> u32::from(architecture.generation.is_rdna())) as c_int;
    properties
}

unsafe extern "C" fn mem_get_info(free: *mut usize, total: *mut usize) -> Status {
    let info = with_current(|gpu| Ok(gpu.memory_info()));
    // SAFETY: HIP's callers pass places for both.
    unsafe {
        give(free, info.clone().map(|info| info.0 as usize))
            .max(give(total, info.map(|info| info.1 as usize)))
    }
}

/// The bytes of an ELF file, as far as its headers say that it goes.
///
/// # Safety
/// `image` is null, or an ELF file's headers are true to what it points to.
unsafe fn whole_elf<'a>(image: *const u8) -> &'a [u8] {
    if image.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise; each read is of a header that an earlier one vouches for.
    let bytes = |len: usize| unsafe { std::slice::from_raw_parts(image, len) };
    if bytes(6) != b"\x7fELF\x02\x01" {
        return &[];
    }
    let field = |at: usize, len: usize| {
        bytes(at + len)[at..].iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte))
    };
    let entries = |start: usize, count: usize, size: usize| {
        (0..field(count, 2)).map(move |index| field(start, 8) + index * size)
    };
    let segments = entries(32, 56, 56).map(|at| (at + 56).max(field(at + 8, 8) + field(at + 32, 8)));
    let in_file = |at: usize| field(at + 4, 4) != object::elf::SHT_NOBITS as usize;
    let sections = entries(40, 60, 64)
        .map(|at| (at + 64).max(if in_file(at) { field(at + 24, 8) + field(at + 32, 8) } else { 0 }));
    bytes(segments.chain(sections).fold(64, usize::max))
}

unsafe extern "C" fn memcpy_async(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    kind: c_int,
    stream: Stream,
) -> Status {
    let (target, source, stream) = (to as u64, from as u64, stream as Handle);
    status(unless_hung(|gpu| {
        let on_device = [source, target].map(AddressSpace::is_device_address);
        let wanted = match kind {
            hip::MEMCPY_HOST_TO_DEVICE => [false, true],
            hip::MEMCPY_DEVICE_TO_HOST => [true, false],
            hip::MEMCPY_DEVICE_TO_DEVICE => [true, true],
            _ => on_device,
        };
        if bytes == 0 {
            return Ok(());
        } else if on_device != wanted || on_device == [false; 2] || source == 0 || target == 0 {
            return Err(Failure::invalid("the pointers do not suit the direction of the copy"));
        }
        // HIP is done with pageable memory when the call returns; all else waits its turn in the stream.
        let is_pageable = |address: u64| match AddressSpace::is_device_address(address) {
            true => find(&gpu.memory, address, bytes).map(|_| false),
            false if gpu.memory.find(address, 1).is_ok() => find(&gpu.memory, address, bytes).map(|_| false),
            false => Ok(true),
        };
        let sanitize = gpu.sanitize;
        match (is_pageable(source)?, is_pageable(target)?) {
            (true, _) => {
                // SAFETY: HIP's callers pass this many readable bytes.
                let staged = unsafe { std::slice::from_raw_parts(from.cast::<u8>(), bytes) }.to_vec();
                gpu.enqueue(stream, move |memory| {
                    find(memory, target, bytes).map(|(to, at)| to.upload(at, &staged))
                })
            }
            (_, true) => {
                gpu.synchronize(stream)?;
                // SAFETY: HIP's callers pass this many writable bytes.
                let to = unsafe { std::slice::from_raw_parts_mut(to.cast(), bytes) };
                find(&gpu.memory, source, bytes).map(|(from, at)| download(from, at, to, sanitize))
            }
            _ => gpu.enqueue(stream, move |memory| copy_within(memory, source, target, bytes, sanitize)),
        }
    }))
}

unsafe extern "C" fn module_launch_kernel(
    function: Function,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    lds_bytes: c_uint,
    stream: Stream,
    pointers: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Status {
    let launch = Launch::new([grid_x, grid_y, grid_z], [block_x, block_y, block_z]).lds_bytes(lds_bytes);
    // SAFETY: HIP's callers pass the arguments in one of its two forms.
    let read = |kernel: &Kernel| unsafe { arguments(kernel, pointers.cast(), extra.cast()) };
    status(with_current(|gpu| {
        gpu.launch(vec![gpu.prepare(function as Handle, launch, read)?], stream as Handle)
    }))
}

/// Copies each explicit argument, by the offset and size that the kernel's metadata gives it.
///
/// # Safety
/// `pointers` has a pointer to each argument, or `extra` is `[1, buffer, 2, &size, 3]`.
unsafe fn arguments(kernel: &Kernel, pointers: *const *const u8, extra: *const usize) -> Outcome<Vec<u8>> {
    let end = kernel.explicit.iter().map(|parameter| parameter.offset + parameter.size).max().unwrap_or(0);
    let mut segment = vec![0; end];
    // SAFETY: the caller's promise; the size is checked against the metadata before the buffer is read.
    unsafe {
        let buffer = match (pointers.is_null(), extra.cast::<[usize; 5]>().as_ref()) {
            (
                true,
                Some(
                    &[
                        hip::LAUNCH_PARAM_BUFFER_POINTER,
                        buffer,
                        hip::LAUNCH_PARAM_BUFFER_SIZE,
                        size,
                        hip::LAUNCH_PARAM_END,
                    ],
                ),
            ) => {
                let size = *(size as *const usize);
                if size < end {
                    return Err(Failure::invalid(format!(
                        "`{}` takes {end} bytes of arguments, not {size}",
                        kernel.name
                    )));
                }
                Some(buffer as *const u8)
            }
            (false, None) => None,
            (true, None) if end == 0 => None,
            _ => return Err(Failure::invalid("the arguments are in neither of HIP's two forms")),
        };
        for (index, &Parameter { offset, size, .. }) in kernel.explicit.iter().enumerate() {
            let from = buffer.map_or_else(|| *pointers.add(index), |buffer| buffer.add(offset));
            segment[offset..][..size].copy_from_slice(std::slice::from_raw_parts(from, size));
        }
    }
    Ok(segment)
}

extern "C" fn get_error_name(status: Status) -> *const c_char {
    static NAMES: std::sync::LazyLock<Vec<(i64, CString)>> = std::sync::LazyLock::new(|| {
        let statuses =
            hip::CONSTANTS.iter().filter(|(name, _)| name.starts_with("hipError") || *name == "hipSuccess");
        statuses.map(|&(name, value)| (value, CString::new(name).unwrap_or_default())).collect()
    });
    NAMES
        .iter()
        .find(|(value, _)| *value == i64::from(status))
        .map_or(c"hipErrorUnknown".as_ptr(), |(_, name)| name.as_ptr())
}

/// The whole report of this thread's last failure, if that is what is asked about.
extern "C" fn get_error_string(status: Status) -> *const c_char {
    let report =
        LAST.try_with(|last| Some(last.borrow()).filter(|last| last.0 == status).map(|last| last.1.as_ptr()));
    report.ok().flatten().unwrap_or_else(|| get_error_name(status))
}

extern "C" fn get_last_error() -> Status {
    LAST.try_with(|last| std::mem::take(&mut last.borrow_mut().0)).unwrap_or(hip::SUCCESS)
}
