//! The mock GPU behind HIP's interface. It is as strict as HIP, and stricter about freeing what is in use.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

use wavetile_runtime::hip::*;

use super::{CURRENT, GPUS, Gpu, Op, Queue, State, allocate, kernels};

pub static API: Api = Api {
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
    host_free,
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

/// Only CUDA is asked to update a graph.
const UPDATE_FAILURE: Status = 910;

thread_local! {
    static REPORT: RefCell<CString> = RefCell::default();
}

/// Defines entry points. `with state` gives a body the current device's state.
macro_rules! entry_points {
    ($(fn $name:ident($($argument:tt: $type:ty),*) $(-> $result:ty)? $(, with $state:ident)? $body:block)*) => {$(
        #[allow(unsafe_op_in_unsafe_fn, reason = "callers pass the pointers that the vendor's interface asks for")]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            $(
                let gpu = $crate::mock::Gpu::current();
                let $state = &mut *gpu.state();
            )?
            $body
        }
    )*};
}

pub(super) use entry_points;

pub(super) fn put<T>(to: *mut T, value: T) -> Status {
    // SAFETY: every caller passes on a pointer that the vendor's interface says is to be written.
    unsafe { to.write(value) };
    SUCCESS
}

fn status(state: &State) -> Status {
    state.fault.as_ref().map_or(SUCCESS, |report| {
        REPORT.set(CString::new(report.as_str()).unwrap());
        ERROR_ILLEGAL_ADDRESS
    })
}

/// Blocks, with the state unlocked, for as long as the work hangs.
fn wait(point: impl Fn(&State) -> (usize, usize)) -> Status {
    let gpu = Gpu::current();
    let (stream, count) = point(&gpu.state());
    crate::eventually(|| gpu.state().run(stream, count));
    status(&gpu.state())
}

/// A function's handle is its module's and its place there.
pub(super) fn function_of(state: &mut State, function: Function) -> &mut (String, u32) {
    &mut state.modules.get_mut(&(function as usize >> 16)).expect("a loaded module")
        [function as usize & 0xFFFF]
}

pub(super) fn new_module(state: &mut State, module: *mut Module) -> Status {
    let handle = state.handle();
    state.modules.insert(handle, Vec::new());
    put(module, handle as _)
}

pub(super) fn launch(
    state: &mut State,
    function: Function,
    grid: [u32; 3],
    stream: Stream,
    arguments: Vec<u8>,
) -> Status {
    if grid.contains(&0) {
        return ERROR_INVALID_VALUE;
    }
    if let Some(capture) = state.captures.get_mut(&(stream as usize)) {
        capture.push((function as usize, grid, arguments));
        return SUCCESS;
    }
    let (symbol, module) = (function_of(state, function).0.clone(), function as usize >> 16);
    state.launches.push(symbol.clone());
    state.last_arguments = arguments.clone();
    let op = match symbol.as_str() {
        "hang" => Op::Hang,
        _ => Op::Work(Box::new(move |state| match state.modules.contains_key(&module) {
            true => kernels::run(state, &symbol, grid[0], &arguments),
            false => Err("a kernel's module was unloaded".to_owned()),
        })),
    };
    state.enqueue(stream as usize, op);
    SUCCESS
}

/// The arguments of a launch, which the runtime passes in only one of HIP's two forms.
unsafe fn packed(params: *mut *mut c_void, extra: *mut *mut c_void) -> Vec<u8> {
    // SAFETY: callers pass the pointers that HIP's interface asks for.
    unsafe {
        match extra.cast::<[usize; 5]>().as_ref() {
            None => Vec::new(),
            Some(&[1, buffer, 2, size, 3]) if params.is_null() => {
                std::slice::from_raw_parts(buffer as *const u8, *(size as *const usize)).to_vec()
            }
            Some(words) => panic!("{words:?} is not a launch's `extra`"),
        }
    }
}

entry_points! {
    fn init(_: c_uint) -> Status { SUCCESS }
    fn runtime_get_version(version: *mut c_int) -> Status { put(version, 70_000_000) }
    fn get_device_count(count: *mut c_int) -> Status { put(count, GPUS.lock().len() as c_int) }
    fn get_device(device: *mut c_int) -> Status { put(device, CURRENT.get() as c_int) }
    fn set_device(device: c_int) -> Status {
        CURRENT.set(device as usize);
        SUCCESS
    }
    fn get_device_properties(to: *mut DeviceProperties, _: c_int) -> Status, with state {
        let mut properties = DeviceProperties::default();
        properties.name[..state.name.len()].copy_from_slice(state.name.as_bytes());
        properties.gcn_arch_name[..state.target.len()].copy_from_slice(state.target.as_bytes());
        properties.multi_processor_count = 304;
        put(to, properties)
    }
    fn mem_get_info(free: *mut usize, total: *mut usize) -> Status, with state {
        put(free, state.capacity - state.used_bytes()) | put(total, state.capacity)
    }
    fn malloc(to: *mut *mut c_void, bytes: usize) -> Status, with state {
        if bytes > state.capacity - state.used_bytes() {
            return ERROR_OUT_OF_MEMORY;
        }
        let address = allocate(bytes);
        state.memory.insert(address, bytes);
        state.allocations += 1;
        state.peak_bytes = state.peak_bytes.max(state.used_bytes());
        put(to, address as _)
    }
    fn free(address: *mut c_void) -> Status, with state {
        super::free(address as usize, state.memory.remove(&(address as usize)).expect("a live allocation"));
        SUCCESS
    }
    fn host_malloc(to: *mut *mut c_void, bytes: usize, _: c_uint) -> Status, with state {
        let address = allocate(bytes);
        state.pinned.insert(address, bytes);
        put(to, address as _)
    }
    fn host_free(address: *mut c_void) -> Status, with state {
        super::free(address as usize, state.pinned.remove(&(address as usize)).expect("pinned memory"));
        SUCCESS
    }
    fn pointer_get_attributes(to: *mut PointerAttributes, address: *const c_void) -> Status, with state {
        let kind = if state.bytes(address as usize, 1).is_ok() { MEMORY_TYPE_DEVICE } else { MEMORY_TYPE_HOST };
        put(to, PointerAttributes { kind, device: CURRENT.get() as c_int, ..Default::default() })
    }
    fn memcpy_async(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int, stream: Stream) -> Status, with state {
        let (to, from, priority) = (to as usize, from as usize, state.streams[&(stream as usize)].priority);
        state.host_copy_priorities.extend((kind != MEMCPY_DEVICE_TO_DEVICE).then_some(priority));
        state.enqueue(stream as usize, Op::Work(Box::new(move |state| {
            for (address, host_kind) in [(from, MEMCPY_HOST_TO_DEVICE), (to, MEMCPY_DEVICE_TO_HOST)] {
                if kind != host_kind {
                    state.bytes(address, bytes)?;
                }
            }
            std::ptr::copy(from as *const u8, to as _, bytes);
            Ok(())
        })));
        SUCCESS
    }
    fn memset_async(to: *mut c_void, byte: c_int, bytes: usize, stream: Stream) -> Status, with state {
        let to = to as usize;
        let fill = move |state: &mut State| state.bytes(to, bytes).map(|bytes| bytes.fill(byte as u8));
        state.enqueue(stream as usize, Op::Work(Box::new(fill)));
        SUCCESS
    }
    fn module_load_data(module: *mut Module, _: *const c_void) -> Status, with state { new_module(state, module) }
    fn module_unload(module: Module) -> Status, with state {
        state.modules.remove(&(module as usize)).expect("a loaded module");
        SUCCESS
    }
    fn module_get_function(function: *mut Function, module: Module, name: *const c_char) -> Status, with state {
        let name = CStr::from_ptr(name).to_str().unwrap();
        if name == "absent" {
            return ERROR_NOT_FOUND;
        }
        let functions = state.modules.get_mut(&(module as usize)).unwrap();
        functions.push((name.to_owned(), 48 << 10));
        put(function, ((module as usize) << 16 | (functions.len() - 1)) as _)
    }
    fn module_launch_kernel(
        function: Function, x: c_uint, y: c_uint, z: c_uint, _: c_uint, _: c_uint, _: c_uint, _: c_uint,
        stream: Stream, params: *mut *mut c_void, extra: *mut *mut c_void
    ) -> Status, with state {
        launch(state, function, [x, y, z], stream, packed(params, extra))
    }
    fn stream_create_with_flags(stream: *mut Stream, flags: c_uint) -> Status { stream_create_with_priority(stream, flags, 0) }
    fn stream_create_with_priority(stream: *mut Stream, _: c_uint, priority: c_int) -> Status, with state {
        let handle = state.handle();
        state.streams.insert(handle, Queue { priority, ..Default::default() });
        put(stream, handle as _)
    }
    fn stream_synchronize(stream: Stream) -> Status { wait(|state| (stream as usize, state.length(stream as usize))) }
    fn stream_destroy(stream: Stream) -> Status {
        stream_synchronize(stream);
        Gpu::current().state().streams.remove(&(stream as usize));
        SUCCESS
    }
    fn stream_wait_event(stream: Stream, event: Event, _: c_uint) -> Status, with state {
        let (other, count) = state.events[&(event as usize)];
        state.enqueue(stream as usize, Op::Follow(other, count));
        SUCCESS
    }
    fn event_create_with_flags(event: *mut Event, _: c_uint) -> Status, with state {
        let handle = state.handle();
        state.events.insert(handle, (0, 0));
        put(event, handle as _)
    }
    fn event_record(event: Event, stream: Stream) -> Status, with state {
        state.events.insert(event as usize, (stream as usize, state.length(stream as usize)));
        SUCCESS
    }
    fn event_synchronize(event: Event) -> Status { wait(|state| state.events[&(event as usize)]) }
    fn event_query(event: Event) -> Status, with state {
        // The work gets done while the caller looks away, so the first answer is always "not yet".
        let (stream, count) = state.events[&(event as usize)];
        let was_done = state.streams[&stream].done >= count;
        state.run(stream, count);
        if was_done || state.fault.is_some() { status(state) } else { ERROR_NOT_READY }
    }
    fn event_elapsed_time(milliseconds: *mut f32, start: Event, stop: Event) -> Status, with state {
        // Each operation takes a millisecond.
        let [(_, start), (stream, stop)] = [start, stop].map(|event| state.events[&(event as usize)]);
        if state.streams[&stream].done < stop { ERROR_NOT_READY } else { put(milliseconds, stop as f32 - start as f32) }
    }
    fn event_destroy(event: Event) -> Status, with state {
        state.events.remove(&(event as usize)).expect("a live event");
        SUCCESS
    }
    fn thread_exchange_stream_capture_mode(mode: *mut c_int) -> Status { put(mode, CAPTURE_MODE_GLOBAL) }
    fn stream_begin_capture(stream: Stream, _: c_int) -> Status, with state {
        state.captures_begun += 1;
        assert!(state.captures.insert(stream as usize, Vec::new()).is_none());
        SUCCESS
    }
    fn stream_end_capture(stream: Stream, graph: *mut Graph) -> Status, with state {
        let (handle, launches) = (state.handle(), state.captures.remove(&(stream as usize)).unwrap());
        if state.spoils_captures {
            return ERROR_CAPTURE_INVALIDATED;
        }
        state.graphs.insert(handle, launches);
        put(graph, handle as _)
    }
    fn graph_create(graph: *mut Graph, _: c_uint) -> Status, with state {
        let handle = state.handle();
        state.graphs.insert(handle, Vec::new());
        put(graph, handle as _)
    }
    fn graph_add_kernel_node(
        node: *mut GraphNode, graph: Graph, after: *const GraphNode, count: usize, kernel: *const KernelNode
    ) -> Status, with state {
        let (launches, kernel) = (state.graphs.get_mut(&(graph as usize)).expect("a live graph"), &*kernel);
        // A node that follows no other may run first.
        let place = (0..count).map(|at| *after.add(at) as usize).max().unwrap_or(0);
        launches.insert(place, (kernel.function as usize, kernel.grid, packed(kernel.params, kernel.extra)));
        put(node, (place + 1) as _)
    }
    fn graph_instantiate_with_flags(exec: *mut GraphExec, graph: Graph, _: u64) -> Status, with state {
        let (handle, launches) = (state.handle(), state.graphs[&(graph as usize)].clone());
        state.graphs.insert(handle, launches);
        state.graph_counts[0] += 1;
        put(exec, handle as _)
    }
    fn graph_exec_update(exec: GraphExec, graph: Graph, _: *mut *mut c_void, _: *mut c_int) -> Status, with state {
        let launches = state.graphs[&(graph as usize)].clone();
        if launches.len() != state.graphs[&(exec as usize)].len() {
            return UPDATE_FAILURE;
        }
        state.graphs.insert(exec as usize, launches);
        state.graph_counts[1] += 1;
        SUCCESS
    }
    fn graph_launch(exec: GraphExec, stream: Stream) -> Status, with state {
        state.graph_counts[2] += 1;
        let launches = state.graphs[&(exec as usize)].clone().into_iter();
        launches.map(|(function, grid, arguments)| launch(state, function as _, grid, stream, arguments)).sum()
    }
    fn graph_destroy(graph: Graph) -> Status, with state {
        state.graphs.remove(&(graph as usize)).expect("a live graph");
        SUCCESS
    }
    fn get_error_name(_: Status) -> *const c_char { c"mockError".as_ptr() }
    fn get_error_string(_: Status) -> *const c_char { REPORT.with_borrow(|report| report.as_ptr()) }
    fn get_last_error() -> Status {
        REPORT.take();
        SUCCESS
    }
}
