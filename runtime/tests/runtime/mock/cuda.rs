//! The mock GPU behind CUDA's interface, which mostly has HIP's signatures. It enforces the rules that `cuda.h`
//! states for contexts, shared memory and tensor maps.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use wavetile_runtime::cuda::LaunchConfig;
use wavetile_runtime::hip::*;

use super::hip::{self, entry_points, function_of, put};

const CONTEXT: usize = 0xC0;
const INVALID_CONTEXT: Status = 201;
const UNSUPPORTED_PTX_VERSION: Status = 222;

thread_local! {
    pub static CURRENT_CONTEXT: Cell<usize> = const { Cell::new(0) };
    pub static EARLY_LAUNCHES: Cell<usize> = const { Cell::new(0) };
}

/// Every symbol that the runtime may ask `libcuda` for.
pub fn symbols() -> Vec<(&'static str, *const ())> {
    macro_rules! symbols {
        ($($name:ident: $function:path,)*) => { vec![$((stringify!($name), $function as *const ())),*] };
    }
    symbols! {
        cuInit: hip::init,
        cuDriverGetVersion: version,
        cuDeviceGetCount: hip::get_device_count,
        cuDeviceGet: device,
        cuDeviceGetName: name,
        cuDeviceGetAttribute: attribute,
        cuDevicePrimaryCtxRetain: retain,
        cuCtxGetCurrent: current,
        cuCtxSetCurrent: set_current,
        cuMemGetInfo_v2: hip::mem_get_info,
        cuMemAlloc_v2: allocate,
        cuMemFree_v2: hip::free,
        cuMemHostAlloc: hip::host_malloc,
        cuMemHostRegister_v2: register,
        cuMemHostUnregister: unregister,
        cuMemFreeHost: hip::host_free,
        cuMemcpyHtoDAsync_v2: copy::<MEMCPY_HOST_TO_DEVICE>,
        cuMemcpyDtoHAsync_v2: copy::<MEMCPY_DEVICE_TO_HOST>,
        cuMemsetD8Async: hip::memset_async,
        cuModuleLoadDataEx: load,
        cuModuleUnload: hip::module_unload,
        cuModuleGetFunction: hip::module_get_function,
        cuFuncSetAttribute: set_attribute,
        cuLaunchKernel: launch,
        cuLaunchKernelEx: launch_early,
        cuTensorMapEncodeTiled: encode,
        cuStreamCreate: hip::stream_create_with_flags,
        cuStreamSynchronize: hip::stream_synchronize,
        cuStreamDestroy_v2: hip::stream_destroy,
        cuStreamWaitEvent: hip::stream_wait_event,
        cuEventCreate: hip::event_create_with_flags,
        cuEventRecord: hip::event_record,
        cuEventSynchronize: hip::event_synchronize,
        cuEventQuery: hip::event_query,
        cuEventElapsedTime: hip::event_elapsed_time,
        cuEventDestroy_v2: hip::event_destroy,
        cuMemcpyDtoDAsync_v2: copy::<MEMCPY_DEVICE_TO_DEVICE>,
        cuThreadExchangeStreamCaptureMode: hip::thread_exchange_stream_capture_mode,
        cuStreamBeginCapture_v2: hip::stream_begin_capture,
        cuStreamEndCapture: hip::stream_end_capture,
        cuGraphInstantiateWithFlags: hip::graph_instantiate_with_flags,
        cuGraphExecUpdate_v2: hip::graph_exec_update,
        cuGraphLaunch: hip::graph_launch,
        cuGraphDestroy: hip::graph_destroy,
        cuGraphExecDestroy: hip::graph_destroy,
        cuGetErrorName: error_text,
        cuGetErrorString: error_text,
    }
}

unsafe extern "C" fn copy<const KIND: c_int>(
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
    on: Stream,
) -> Status {
    // SAFETY: the two interfaces ask the same of these pointers.
    unsafe { hip::memcpy_async(to, from, bytes, KIND, on) }
}

entry_points! {
    fn version(to: *mut c_int) -> Status { put(to, 12_040) }
    fn device(to: *mut c_int, ordinal: c_int) -> Status { put(to, ordinal) }
    fn name(to: *mut [u8; 5], _: c_int, _: c_int) -> Status { put(to, *b"H100\0") }
    fn attribute(to: *mut c_int, which: c_int, _: c_int) -> Status {
        put(to, match which { 75 => 9, 76 => 0, 16 => 132, _ => return ERROR_INVALID_VALUE })
    }
    fn register(start: usize, bytes: usize, _: c_uint) -> Status, with state {
        assert!(state.pinned.insert(start, bytes).is_none());
        SUCCESS
    }
    fn unregister(start: usize) -> Status, with state { state.pinned.remove(&start).map_or(ERROR_INVALID_VALUE, |_| SUCCESS) }
    fn retain(to: *mut usize, _: c_int) -> Status { put(to, CONTEXT) }
    fn current(to: *mut usize) -> Status { put(to, CURRENT_CONTEXT.get()) }
    fn set_current(context: usize) -> Status {
        CURRENT_CONTEXT.set(context);
        SUCCESS
    }
    fn allocate(to: *mut *mut c_void, bytes: usize) -> Status {
        if CURRENT_CONTEXT.get() == CONTEXT { hip::malloc(to, bytes) } else { INVALID_CONTEXT }
    }
    fn load(module: *mut Module, ptx: *const c_char, _: c_uint, options: *const [c_int; 2], values: *const [usize; 2])
        -> Status, with state
    {
        if CStr::from_ptr(ptx) == c".version 8.0" {
            return hip::new_module(state, module);
        }
        if CStr::from_ptr(ptx).to_bytes().ends_with(b".version 8.7") {
            return UNSUPPORTED_PTX_VERSION;
        }
        let (log, [buffer, room]) = (c"ptxas line 1; error: Parsing error", *values);
        assert!(*options == [5, 6] && room > 100);
        (buffer as *mut c_char).copy_from(log.as_ptr(), log.count_bytes() + 1);
        ERROR_INVALID_KERNEL_FILE
    }
    fn set_attribute(function: Function, which: c_int, value: c_int) -> Status, with state {
        assert_eq!(which, 8);
        function_of(state, function).1 = value as u32;
        SUCCESS
    }
    fn launch(
        function: Function, x: c_uint, y: c_uint, z: c_uint, _: c_uint, _: c_uint, _: c_uint, shared: c_uint,
        stream: Stream, params: *const *const u8, extra: usize
    ) -> Status, with state {
        let (symbol, allowed) = function_of(state, function);
        if shared > *allowed || extra != 0 || CURRENT_CONTEXT.get() != CONTEXT {
            return ERROR_INVALID_VALUE;
        }
        // The real driver has these sizes from the PTX.
        let sizes: &[usize] = if symbol == "mapped" { &[4, 128] } else { &[8, 8, 4, 4, 4] };
        let values = sizes.iter().enumerate().map(|(at, size)| std::slice::from_raw_parts(*params.add(at), *size));
        hip::launch(state, function, [x, y, z], stream, values.flatten().copied().collect())
    }
    fn launch_early(configuration: *const LaunchConfig, function: Function, params: *const *const u8, extra: usize) -> Status {
        let LaunchConfig { grid: [x, y, z], dynamic_shared_bytes, stream, attributes, attribute_count, .. } = *configuration;
        assert_eq!((attribute_count, (*attributes).id, (*attributes).value[0]), (1, 6, 1));
        EARLY_LAUNCHES.set(EARLY_LAUNCHES.get() + 1);
        launch(function, x, y, z, 0, 0, 0, dynamic_shared_bytes, stream, params, extra)
    }
    fn encode(
        map: *mut [u64; 16], dtype: u32, rank: u32, address: u64, extents: *const [u64; 2], stride: *const u64,
        tile: *const [u32; 2], steps: *const [u32; 2], interleave: u32, swizzle: u32, _: u32, fill: u32
    ) -> Status {
        let is_valid = (map as usize).is_multiple_of(128)
            && (rank, *steps, interleave, fill) == (2, [1, 1], 0, 0)
            && address != 0
            && (address | *stride).is_multiple_of(16)
            && *stride >= (*extents)[0] * 2
            && (*extents).iter().all(|extent| (1..=1 << 32).contains(extent));
        if !is_valid {
            return ERROR_INVALID_VALUE;
        }
        let ([inner, outer], [width, height]) = (*extents, (*tile).map(u64::from));
        put(map, [address, inner, outer, *stride, width, height, dtype.into(), swizzle.into(), 0, 0, 0, 0, 0, 0, 0, 0])
    }
    fn error_text(_: Status, to: *mut *const c_char) -> Status { put(to, c"CUDA_ERROR_MOCK".as_ptr()) }
}
