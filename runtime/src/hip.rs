//! The part of HIP's C interface that wavetile uses, as one table of function pointers.
//!
//! `libamdhip64` fills the table, or an emulator does. The current device is per thread, as in HIP, and the
//! runtime sets it before every other call. Layouts and constants are those of HIP 6 and 7 on x86-64 Linux.

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::table::function_table;

/// `hipError_t`. An integer, because a library may return a value that no list of ours has.
pub type Status = c_int;
/// `hipModule_t`.
pub type Module = *mut c_void;
/// `hipFunction_t`.
pub type Function = *mut c_void;
/// `hipStream_t`; null is the default stream.
pub type Stream = *mut c_void;
/// `hipEvent_t`.
pub type Event = *mut c_void;
/// `hipGraph_t`.
pub type Graph = *mut c_void;
/// `hipGraphNode_t`.
pub type GraphNode = *mut c_void;
/// `hipGraphExec_t`.
pub type GraphExec = *mut c_void;

crate::table::constants! {
    SUCCESS: Status = 0, "hipSuccess";
    ERROR_INVALID_VALUE: Status = 1, "hipErrorInvalidValue";
    ERROR_OUT_OF_MEMORY: Status = 2, "hipErrorOutOfMemory";
    ERROR_NOT_INITIALIZED: Status = 3, "hipErrorNotInitialized";
    ERROR_INVALID_CONFIGURATION: Status = 9, "hipErrorInvalidConfiguration";
    ERROR_NO_DEVICE: Status = 100, "hipErrorNoDevice";
    ERROR_INVALID_DEVICE: Status = 101, "hipErrorInvalidDevice";
    ERROR_INVALID_IMAGE: Status = 200, "hipErrorInvalidImage";
    ERROR_NO_BINARY_FOR_GPU: Status = 209, "hipErrorNoBinaryForGpu";
    ERROR_ECC_NOT_CORRECTABLE: Status = 214, "hipErrorECCNotCorrectable";
    ERROR_INVALID_KERNEL_FILE: Status = 218, "hipErrorInvalidKernelFile";
    ERROR_INVALID_HANDLE: Status = 400, "hipErrorInvalidHandle";
    ERROR_NOT_FOUND: Status = 500, "hipErrorNotFound";
    ERROR_NOT_READY: Status = 600, "hipErrorNotReady";
    ERROR_ILLEGAL_ADDRESS: Status = 700, "hipErrorIllegalAddress";
    ERROR_LAUNCH_OUT_OF_RESOURCES: Status = 701, "hipErrorLaunchOutOfResources";
    ERROR_LAUNCH_TIME_OUT: Status = 702, "hipErrorLaunchTimeOut";
    ERROR_ASSERT: Status = 710, "hipErrorAssert";
    ERROR_LAUNCH_FAILURE: Status = 719, "hipErrorLaunchFailure";
    ERROR_NOT_SUPPORTED: Status = 801, "hipErrorNotSupported";
    ERROR_CAPTURE_UNSUPPORTED: Status = 900, "hipErrorStreamCaptureUnsupported";
    ERROR_CAPTURE_INVALIDATED: Status = 901, "hipErrorStreamCaptureInvalidated";
    ERROR_UNKNOWN: Status = 999, "hipErrorUnknown";
    MEMCPY_HOST_TO_DEVICE: c_int = 1, "hipMemcpyHostToDevice";
    MEMCPY_DEVICE_TO_HOST: c_int = 2, "hipMemcpyDeviceToHost";
    MEMCPY_DEVICE_TO_DEVICE: c_int = 3, "hipMemcpyDeviceToDevice";
    HOST_MALLOC_PORTABLE: c_uint = 1, "hipHostMallocPortable";
    HOST_MALLOC_COHERENT: c_uint = 0x4000_0000, "hipHostMallocCoherent";
    MEMORY_TYPE_HOST: c_int = 1, "hipMemoryTypeHost";
    MEMORY_TYPE_DEVICE: c_int = 2, "hipMemoryTypeDevice";
    DEVICE_MALLOC_FINE_GRAINED: c_uint = 1, "hipDeviceMallocFinegrained";
    STREAM_NON_BLOCKING: c_uint = 1, "hipStreamNonBlocking";
    EVENT_DISABLE_TIMING: c_uint = 2, "hipEventDisableTiming";
    CAPTURE_MODE_GLOBAL: c_int = 0, "hipStreamCaptureModeGlobal";
    CAPTURE_MODE_RELAXED: c_int = 2, "hipStreamCaptureModeRelaxed";
    LAUNCH_PARAM_BUFFER_POINTER: usize = 1, "HIP_LAUNCH_PARAM_BUFFER_POINTER";
    LAUNCH_PARAM_BUFFER_SIZE: usize = 2, "HIP_LAUNCH_PARAM_BUFFER_SIZE";
    LAUNCH_PARAM_END: usize = 3, "HIP_LAUNCH_PARAM_END";
}

/// `hipDeviceProp_tR0600`, with names for the fields that wavetile reads. Start from `default()`.
#[derive(Clone, Debug)]
#[repr(C)]
pub struct DeviceProperties {
    /// The product's name, ending in a zero byte.
    pub name: [u8; 256],
    _identity: [u8; 32],
    /// Device memory in bytes.
    pub total_global_mem: usize,
    /// The most shared memory for a workgroup, in bytes.
    pub shared_mem_per_block: usize,
    _registers: c_int,
    /// Lanes in a wave.
    pub warp_size: c_int,
    _pitch: usize,
    /// The most threads in a workgroup.
    pub max_threads_per_block: c_int,
    _clocks_and_limits: [u8; 64],
    /// Compute units; on RDNA, pairs of them.
    pub multi_processor_count: c_int,
    _capabilities: [u8; 768],
    /// The target id, such as `gfx942:sramecc+:xnack-`, ending in a zero byte.
    pub gcn_arch_name: [u8; 256],
    _rest: [u8; 56],
}

impl Default for DeviceProperties {
    fn default() -> DeviceProperties {
        // SAFETY: every field is an integer or an array of them.
        unsafe { std::mem::zeroed() }
    }
}

/// `hipPointerAttribute_t`.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct PointerAttributes {
    /// A `hipMemoryType`. It is 0 for memory that HIP does not know.
    pub kind: c_int,
    /// The ordinal of the device that it was allocated for.
    pub device: c_int,
    /// Its address for the device, and for the host.
    pub addresses: [usize; 2],
    /// Whether it is managed memory.
    pub is_managed: c_int,
    /// What its allocation was given.
    pub flags: c_uint,
}

/// `hipKernelNodeParams`. Its fields mean what the arguments of `hipModuleLaunchKernel` do.
#[derive(Clone, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "the launch's entry point describes them")]
pub struct KernelNode {
    pub block: [c_uint; 3],
    pub extra: *mut *mut c_void,
    pub function: Function,
    pub grid: [c_uint; 3],
    pub params: *mut *mut c_void,
    pub dynamic_shared_bytes: c_uint,
}

function_table! {
    /// HIP's entry points.
    pub struct Api exported by export_hip {
        ;
        init = "hipInit"(flags: c_uint) -> Status,
        runtime_get_version = "hipRuntimeGetVersion"(version: *mut c_int) -> Status,
        get_device_count = "hipGetDeviceCount"(count: *mut c_int) -> Status,
        /// A thread that has set none gets 0.
        get_device = "hipGetDevice"(device: *mut c_int) -> Status,
        set_device = "hipSetDevice"(device: c_int) -> Status,
        get_device_properties = "hipGetDevicePropertiesR0600"(properties: *mut DeviceProperties, device: c_int)
            -> Status,
        mem_get_info = "hipMemGetInfo"(free: *mut usize, total: *mut usize) -> Status,
        /// The address is a multiple of 256.
        malloc = "hipMalloc"(address: *mut *mut c_void, bytes: usize) -> Status,
        /// It waits for the device's streams.
        free = "hipFree"(address: *mut c_void) -> Status,
        host_malloc = "hipHostMalloc"(address: *mut *mut c_void, bytes: usize, flags: c_uint) -> Status,
        host_free = "hipHostFree"(address: *mut c_void) -> Status,
        pointer_get_attributes = "hipPointerGetAttributes"(attributes: *mut PointerAttributes, address: *const c_void)
            -> Status,
        memcpy_async = "hipMemcpyAsync"(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int,
            stream: Stream) -> Status,
        memset_async = "hipMemsetAsync"(to: *mut c_void, byte: c_int, bytes: usize, stream: Stream) -> Status,
        /// The ELF headers give the image's length. The image outlives the module.
        module_load_data = "hipModuleLoadData"(module: *mut Module, image: *const c_void) -> Status,
        module_unload = "hipModuleUnload"(module: Module) -> Status,
        module_get_function = "hipModuleGetFunction"(function: *mut Function, module: Module, name: *const c_char)
            -> Status,
        /// The grid counts workgroups. The runtime passes a null `params`, and as `extra` the five words
        /// `[1, buffer, 2, &size, 3]`, or null for a kernel with no arguments.
        module_launch_kernel = "hipModuleLaunchKernel"(function: Function, grid_x: c_uint, grid_y: c_uint,
            grid_z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint, dynamic_shared_bytes: c_uint,
            stream: Stream, params: *mut *mut c_void, extra: *mut *mut c_void) -> Status,
        stream_create_with_flags = "hipStreamCreateWithFlags"(stream: *mut Stream, flags: c_uint) -> Status,
        /// A lower number is a higher priority, and 0 is the usual one.
        stream_create_with_priority = "hipStreamCreateWithPriority"(stream: *mut Stream, flags: c_uint, priority: c_int)
            -> Status,
        stream_synchronize = "hipStreamSynchronize"(stream: Stream) -> Status,
        stream_destroy = "hipStreamDestroy"(stream: Stream) -> Status,
        stream_wait_event = "hipStreamWaitEvent"(stream: Stream, event: Event, flags: c_uint) -> Status,
        event_create_with_flags = "hipEventCreateWithFlags"(event: *mut Event, flags: c_uint) -> Status,
        event_record = "hipEventRecord"(event: Event, stream: Stream) -> Status,
        event_synchronize = "hipEventSynchronize"(event: Event) -> Status,
        /// [`ERROR_NOT_READY`] means that the work is still running.
        event_query = "hipEventQuery"(event: Event) -> Status,
        event_elapsed_time = "hipEventElapsedTime"(milliseconds: *mut f32, start: Event, stop: Event) -> Status,
        event_destroy = "hipEventDestroy"(event: Event) -> Status,
        thread_exchange_stream_capture_mode = "hipThreadExchangeStreamCaptureMode"(mode: *mut c_int) -> Status,
        /// The runtime never captures. This and the next are for a program that captures its calls on the emulator.
        stream_begin_capture = "hipStreamBeginCapture"(stream: Stream, mode: c_int) -> Status,
        stream_end_capture = "hipStreamEndCapture"(stream: Stream, graph: *mut Graph) -> Status,
        graph_instantiate_with_flags = "hipGraphInstantiateWithFlags"(exec: *mut GraphExec, graph: Graph, flags: u64)
            -> Status,
        graph_create = "hipGraphCreate"(graph: *mut Graph, flags: c_uint) -> Status,
        /// It copies the kernel's arguments.
        graph_add_kernel_node = "hipGraphAddKernelNode"(node: *mut GraphNode, graph: Graph, after: *const GraphNode,
            count: usize, kernel: *const KernelNode) -> Status,
        graph_launch = "hipGraphLaunch"(exec: GraphExec, stream: Stream) -> Status,
        graph_destroy = "hipGraphDestroy"(graph: Graph) -> Status,
        graph_exec_destroy = "hipGraphExecDestroy"(exec: GraphExec) -> Status,
        get_error_name = "hipGetErrorName"(status: Status) -> *const c_char,
        /// The runtime asks on the failing thread, straight after the failure and before
        /// `hipGetLastError`, and copies the text, however long, into its error. So an emulator may answer
        /// with a whole report that it keeps for that thread.
        get_error_string = "hipGetErrorString"(status: Status) -> *const c_char,
        /// It also clears the error.
        get_last_error = "hipGetLastError"() -> Status,
    }
}
