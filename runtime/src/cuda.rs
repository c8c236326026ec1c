//! The part of CUDA's driver interface that wavetile uses, as one table of function pointers.
//!
//! Every entry point is in all drivers from CUDA 12.0 on. Those that take a stream give the null stream its legacy
//! meaning.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::table::function_table;

/// `CUresult`. An integer, because a library may return a value that no list of ours has.
pub type Status = c_int;
/// `CUdevice`.
pub type Device = c_int;
/// `CUcontext`.
pub type Context = *mut c_void;
/// `CUmodule`.
pub type Module = *mut c_void;
/// `CUfunction`.
pub type Function = *mut c_void;
/// `CUstream`.
pub type Stream = *mut c_void;
/// `CUevent`.
pub type Event = *mut c_void;
/// `CUgraph`.
pub type Graph = *mut c_void;
/// `CUgraphExec`.
pub type GraphExec = *mut c_void;
/// `CUgraphExecUpdateResultInfo`, which wavetile does not read.
pub type UpdateResult = [usize; 3];

crate::table::constants! {
    SUCCESS: Status = 0, "CUDA_SUCCESS";
    ERROR_NOT_READY: Status = 600, "CUDA_ERROR_NOT_READY";
    MULTIPROCESSOR_COUNT: c_uint = 16, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT";
    COMPUTE_CAPABILITY_MAJOR: c_uint = 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR";
    COMPUTE_CAPABILITY_MINOR: c_uint = 76, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR";
    MEMHOSTALLOC_PORTABLE: c_uint = 1, "CU_MEMHOSTALLOC_PORTABLE";
    MEMHOSTALLOC_DEVICEMAP: c_uint = 2, "CU_MEMHOSTALLOC_DEVICEMAP";
    MEMHOSTREGISTER_PORTABLE: c_uint = 1, "CU_MEMHOSTREGISTER_PORTABLE";
    JIT_ERROR_LOG_BUFFER: c_uint = 5, "CU_JIT_ERROR_LOG_BUFFER";
    JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_uint = 6, "CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES";
    MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES";
    PROGRAMMATIC_STREAM_SERIALIZATION: c_uint = 6, "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION";
    STREAM_NON_BLOCKING: c_uint = 1, "CU_STREAM_NON_BLOCKING";
    STREAM_CAPTURE_MODE_RELAXED: c_uint = 2, "CU_STREAM_CAPTURE_MODE_RELAXED";
    EVENT_DISABLE_TIMING: c_uint = 2, "CU_EVENT_DISABLE_TIMING";
    MAP_UINT8: c_uint = 0, "CU_TENSOR_MAP_DATA_TYPE_UINT8";
    MAP_UINT16: c_uint = 1, "CU_TENSOR_MAP_DATA_TYPE_UINT16";
    MAP_UINT32: c_uint = 2, "CU_TENSOR_MAP_DATA_TYPE_UINT32";
    MAP_INT32: c_uint = 3, "CU_TENSOR_MAP_DATA_TYPE_INT32";
    MAP_UINT64: c_uint = 4, "CU_TENSOR_MAP_DATA_TYPE_UINT64";
    MAP_INT64: c_uint = 5, "CU_TENSOR_MAP_DATA_TYPE_INT64";
    MAP_FLOAT16: c_uint = 6, "CU_TENSOR_MAP_DATA_TYPE_FLOAT16";
    MAP_FLOAT32: c_uint = 7, "CU_TENSOR_MAP_DATA_TYPE_FLOAT32";
    MAP_FLOAT64: c_uint = 8, "CU_TENSOR_MAP_DATA_TYPE_FLOAT64";
    MAP_BFLOAT16: c_uint = 9, "CU_TENSOR_MAP_DATA_TYPE_BFLOAT16";
    MAP_SWIZZLE_NONE: c_uint = 0, "CU_TENSOR_MAP_SWIZZLE_NONE";
    MAP_SWIZZLE_32B: c_uint = 1, "CU_TENSOR_MAP_SWIZZLE_32B";
    MAP_SWIZZLE_64B: c_uint = 2, "CU_TENSOR_MAP_SWIZZLE_64B";
    MAP_SWIZZLE_128B: c_uint = 3, "CU_TENSOR_MAP_SWIZZLE_128B";
    MAP_INTERLEAVE_NONE: c_uint = 0, "CU_TENSOR_MAP_INTERLEAVE_NONE";
    MAP_L2_PROMOTION_L2_128B: c_uint = 2, "CU_TENSOR_MAP_L2_PROMOTION_L2_128B";
    MAP_FLOAT_OOB_FILL_NONE: c_uint = 0, "CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE";
}

/// `CUtensorMap`. CUDA 12 asks for 64-byte alignment, and CUDA 13 for 128.
#[derive(Clone, Debug)]
#[repr(C, align(128))]
pub struct TensorMap(pub [u8; 128]);

/// `CUlaunchAttribute`.
#[derive(Clone, Debug)]
#[repr(C, align(8))]
pub struct LaunchAttribute {
    /// Which attribute it is.
    pub id: c_uint,
    /// Unused.
    pub padding: c_uint,
    /// A union. An attribute that is an `int` is its first word.
    pub value: [c_int; 16],
}

/// `CUlaunchConfig`. Its fields mean what the arguments of `cuLaunchKernel` do.
#[derive(Clone, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "the launch's entry point describes them")]
pub struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub dynamic_shared_bytes: c_uint,
    pub stream: Stream,
    pub attributes: *mut LaunchAttribute,
    pub attribute_count: c_uint,
}

function_table! {
    /// The CUDA driver's entry points.
    pub struct Api {
        ;
        init = "cuInit"(flags: c_uint) -> Status,
        driver_get_version = "cuDriverGetVersion"(version: *mut c_int) -> Status,
        device_get_count = "cuDeviceGetCount"(count: *mut c_int) -> Status,
        device_get = "cuDeviceGet"(device: *mut Device, ordinal: c_int) -> Status,
        device_get_name = "cuDeviceGetName"(name: *mut c_char, room: c_int, device: Device) -> Status,
        device_get_attribute = "cuDeviceGetAttribute"(value: *mut c_int, attribute: c_uint, device: Device)
            -> Status,
        device_primary_ctx_retain = "cuDevicePrimaryCtxRetain"(context: *mut Context, device: Device) -> Status,
        ctx_get_current = "cuCtxGetCurrent"(context: *mut Context) -> Status,
        ctx_set_current = "cuCtxSetCurrent"(context: Context) -> Status,
        mem_get_info = "cuMemGetInfo_v2"(free: *mut usize, total: *mut usize) -> Status,
        mem_alloc = "cuMemAlloc_v2"(address: *mut u64, bytes: usize) -> Status,
        mem_free = "cuMemFree_v2"(address: u64) -> Status,
        mem_host_alloc = "cuMemHostAlloc"(address: *mut *mut c_void, bytes: usize, flags: c_uint) -> Status,
        mem_free_host = "cuMemFreeHost"(address: *mut c_void) -> Status,
        mem_host_register = "cuMemHostRegister_v2"(address: *mut c_void, bytes: usize, flags: c_uint) -> Status,
        mem_host_unregister = "cuMemHostUnregister"(address: *mut c_void) -> Status,
        memcpy_htod_async = "cuMemcpyHtoDAsync_v2"(to: u64, from: *const c_void, bytes: usize, stream: Stream)
            -> Status,
        memcpy_dtoh_async = "cuMemcpyDtoHAsync_v2"(to: *mut c_void, from: u64, bytes: usize, stream: Stream)
            -> Status,
        memcpy_dtod_async = "cuMemcpyDtoDAsync_v2"(to: u64, from: u64, bytes: usize, stream: Stream) -> Status,
        memset_d8_async = "cuMemsetD8Async"(to: u64, byte: u8, bytes: usize, stream: Stream) -> Status,
        module_load_data_ex = "cuModuleLoadDataEx"(module: *mut Module, image: *const c_void, count: c_uint,
            options: *mut c_uint, values: *mut *mut c_void) -> Status,
        module_unload = "cuModuleUnload"(module: Module) -> Status,
        module_get_function = "cuModuleGetFunction"(function: *mut Function, module: Module, name: *const c_char)
            -> Status,
        func_set_attribute = "cuFuncSetAttribute"(function: Function, attribute: c_uint, value: c_int) -> Status,
        launch_kernel = "cuLaunchKernel"(function: Function, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, dynamic_shared_bytes: c_uint, stream: Stream,
            params: *mut *mut c_void, extra: *mut *mut c_void) -> Status,
        launch_kernel_ex = "cuLaunchKernelEx"(config: *const LaunchConfig, function: Function,
            params: *mut *mut c_void, extra: *mut *mut c_void) -> Status,
        tensor_map_encode_tiled = "cuTensorMapEncodeTiled"(map: *mut TensorMap, element: c_uint, rank: u32,
            address: *mut c_void, extents: *const u64, strides: *const u64, tile: *const u32, steps: *const u32,
            interleave: c_uint, swizzle: c_uint, l2_promotion: c_uint, fill: c_uint) -> Status,
        stream_create = "cuStreamCreate"(stream: *mut Stream, flags: c_uint) -> Status,
        stream_synchronize = "cuStreamSynchronize"(stream: Stream) -> Status,
        stream_destroy = "cuStreamDestroy_v2"(stream: Stream) -> Status,
        stream_wait_event = "cuStreamWaitEvent"(stream: Stream, event: Event, flags: c_uint) -> Status,
        event_create = "cuEventCreate"(event: *mut Event, flags: c_uint) -> Status,
        event_record = "cuEventRecord"(event: Event, stream: Stream) -> Status,
        event_synchronize = "cuEventSynchronize"(event: Event) -> Status,
        event_query = "cuEventQuery"(event: Event) -> Status,
        event_elapsed_time = "cuEventElapsedTime"(milliseconds: *mut f32, start: Event, stop: Event) -> Status,
        event_destroy = "cuEventDestroy_v2"(event: Event) -> Status,
        thread_exchange_stream_capture_mode = "cuThreadExchangeStreamCaptureMode"(mode: *mut c_uint) -> Status,
        stream_begin_capture = "cuStreamBeginCapture_v2"(stream: Stream, mode: c_uint) -> Status,
        stream_end_capture = "cuStreamEndCapture"(stream: Stream, graph: *mut Graph) -> Status,
        graph_instantiate_with_flags = "cuGraphInstantiateWithFlags"(exec: *mut GraphExec, graph: Graph,
            flags: u64) -> Status,
        graph_exec_update = "cuGraphExecUpdate_v2"(exec: GraphExec, graph: Graph, result: *mut UpdateResult)
            -> Status,
        graph_launch = "cuGraphLaunch"(exec: GraphExec, stream: Stream) -> Status,
        graph_destroy = "cuGraphDestroy"(graph: Graph) -> Status,
        graph_exec_destroy = "cuGraphExecDestroy"(exec: GraphExec) -> Status,
        get_error_name = "cuGetErrorName"(status: Status, name: *mut *const c_char) -> Status,
        get_error_string = "cuGetErrorString"(status: Status, text: *mut *const c_char) -> Status,
    }
}
