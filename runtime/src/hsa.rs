//! The part of ROCR's C interface (HSA, with AMD's extensions) that wavetile uses, as one table of function pointers.
//!
//! `libhsa-runtime64` fills the table, or an emulator does. Layouts are those of x86-64 Linux.

use std::ffi::{c_char, c_int, c_void};

use crate::table::function_table;

/// `hsa_status_t`.
pub type Status = c_int;
/// An agent, ISA, pool, signal, reader, executable or symbol: a struct of one number, which is passed as that.
pub type Handle = u64;
/// What an iteration calls for each item. It gives [`SUCCESS`] to go on.
pub type Visit = unsafe extern "C" fn(item: Handle, data: *mut c_void) -> Status;
/// What is told of a queue's error.
pub type QueueCallback = unsafe extern "C" fn(status: Status, queue: *mut Queue, data: *mut c_void);
/// What is told of a GPU's fault. Unless one gives [`SUCCESS`], ROCR aborts the process.
pub type EventCallback = unsafe extern "C" fn(event: *const Event, data: *mut c_void) -> Status;

crate::table::constants! {
    SUCCESS: Status = 0, "HSA_STATUS_SUCCESS";
    ERROR: Status = 0x1000, "HSA_STATUS_ERROR";
    ERROR_INVALID_ARGUMENT: Status = 0x1001, "HSA_STATUS_ERROR_INVALID_ARGUMENT";
    ERROR_INVALID_ALLOCATION: Status = 0x1003, "HSA_STATUS_ERROR_INVALID_ALLOCATION";
    ERROR_OUT_OF_RESOURCES: Status = 0x1008, "HSA_STATUS_ERROR_OUT_OF_RESOURCES";
    ERROR_INVALID_PACKET_FORMAT: Status = 0x1009, "HSA_STATUS_ERROR_INVALID_PACKET_FORMAT";
    ERROR_INCOMPATIBLE_ARGUMENTS: Status = 0x100D, "HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS";
    ERROR_INVALID_CODE_OBJECT: Status = 0x1010, "HSA_STATUS_ERROR_INVALID_CODE_OBJECT";
    ERROR_INVALID_SYMBOL_NAME: Status = 0x1013, "HSA_STATUS_ERROR_INVALID_SYMBOL_NAME";
    ERROR_EXCEPTION: Status = 0x1016, "HSA_STATUS_ERROR_EXCEPTION";
    ERROR_INVALID_ISA_NAME: Status = 0x1017, "HSA_STATUS_ERROR_INVALID_ISA_NAME";
    ERROR_MEMORY_FAULT: Status = 43, "HSA_STATUS_ERROR_MEMORY_FAULT";
    SYSTEM_TICKS_PER_SECOND: c_int = 3, "HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY";
    AGENT_PROFILE: c_int = 4, "HSA_AGENT_INFO_PROFILE";
    AGENT_QUEUE_MAX_SIZE: c_int = 14, "HSA_AGENT_INFO_QUEUE_MAX_SIZE";
    AGENT_DEVICE: c_int = 17, "HSA_AGENT_INFO_DEVICE";
    AGENT_COMPUTE_UNITS: c_int = 0xA002, "HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT";
    AGENT_PRODUCT_NAME: c_int = 0xA009, "HSA_AMD_AGENT_INFO_PRODUCT_NAME";
    AGENT_FREE_BYTES: c_int = 0xA015, "HSA_AMD_AGENT_INFO_MEMORY_AVAIL";
    AGENT_NEAREST_CPU: c_int = 0xA113, "HSA_AMD_AGENT_INFO_NEAREST_CPU";
    DEVICE_CPU: u32 = 0, "HSA_DEVICE_TYPE_CPU";
    DEVICE_GPU: u32 = 1, "HSA_DEVICE_TYPE_GPU";
    ISA_NAME_LENGTH: c_int = 0, "HSA_ISA_INFO_NAME_LENGTH";
    ISA_NAME: c_int = 1, "HSA_ISA_INFO_NAME";
    POOL_SEGMENT: c_int = 0, "HSA_AMD_MEMORY_POOL_INFO_SEGMENT";
    POOL_FLAGS: c_int = 1, "HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS";
    POOL_SIZE: c_int = 2, "HSA_AMD_MEMORY_POOL_INFO_SIZE";
    POOL_CAN_ALLOCATE: c_int = 5, "HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED";
    SEGMENT_GLOBAL: u32 = 0, "HSA_AMD_SEGMENT_GLOBAL";
    SEGMENT_GROUP: u32 = 3, "HSA_AMD_SEGMENT_GROUP";
    FLAG_KERNARG: u32 = 1, "HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT";
    FLAG_FINE: u32 = 2, "HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED";
    FLAG_COARSE: u32 = 4, "HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED";
    ROUNDING_DEFAULT: c_int = 0, "HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT";
    KERNEL_ARGUMENT_BYTES: c_int = 11, "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_KERNARG_SEGMENT_SIZE";
    KERNEL_GROUP_BYTES: c_int = 13, "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE";
    KERNEL_PRIVATE_BYTES: c_int = 14, "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE";
    KERNEL_OBJECT: c_int = 22, "HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT";
    QUEUE_MULTI: u32 = 0, "HSA_QUEUE_TYPE_MULTI";
    PACKET_INVALID: u16 = 1, "HSA_PACKET_TYPE_INVALID";
    PACKET_DISPATCH: u16 = 2, "HSA_PACKET_TYPE_KERNEL_DISPATCH";
    PACKET_BARRIER_AND: u16 = 3, "HSA_PACKET_TYPE_BARRIER_AND";
    HEADER_BARRIER: u16 = 8, "HSA_PACKET_HEADER_BARRIER";
    HEADER_ACQUIRE: u16 = 9, "HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE";
    HEADER_RELEASE: u16 = 11, "HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE";
    SCOPE_SYSTEM: u16 = 2, "HSA_FENCE_SCOPE_SYSTEM";
    CONDITION_LESS: c_int = 2, "HSA_SIGNAL_CONDITION_LT";
    WAIT_BLOCKED: c_int = 0, "HSA_WAIT_STATE_BLOCKED";
    EVENT_MEMORY_FAULT: c_int = 0, "HSA_AMD_GPU_MEMORY_FAULT_EVENT";
}

/// The bits of a header that make a packet wait for those before it, and see and show all memory.
pub const IN_ORDER: u16 =
    1 << HEADER_BARRIER | SCOPE_SYSTEM << HEADER_ACQUIRE | SCOPE_SYSTEM << HEADER_RELEASE;

/// `hsa_queue_t`, which only ROCR writes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Queue {
    /// Whether several threads may write to it.
    pub kind: u32,
    /// The sorts of packet that it takes.
    pub features: u32,
    /// The address of its ring of packets.
    pub base_address: u64,
    /// The signal that is given the index of each new packet.
    pub doorbell_signal: Handle,
    /// Its packets, a power of two.
    pub size: u32,
    /// A number that no other queue has.
    pub id: u64,
}

/// `hsa_kernel_dispatch_packet_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct DispatchPacket {
    /// Its type, and how it is ordered.
    pub header: u16,
    /// The number of dimensions.
    pub setup: u16,
    /// Threads along x, y and z, and then a zero.
    pub workgroup_size: [u16; 4],
    /// In threads, not workgroups.
    pub grid_size: [u32; 3],
    /// Scratch bytes for each lane.
    pub private_segment_size: u32,
    /// Static and dynamic LDS bytes.
    pub group_segment_size: u32,
    /// The address of the kernel's descriptor.
    pub kernel_object: u64,
    /// The address of its arguments.
    pub kernarg_address: u64,
    /// Zero.
    pub reserved2: u64,
    /// What is decremented at the end, or zero.
    pub completion_signal: Handle,
}

/// `hsa_barrier_and_packet_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct BarrierPacket {
    /// Its type, and how it is ordered.
    pub header: u16,
    /// Zero.
    pub reserved0: [u16; 3],
    /// The signals that must reach zero. A zero handle is none.
    pub dep_signal: [Handle; 5],
    /// Zero.
    pub reserved2: u64,
    /// What is decremented at the end, or zero.
    pub completion_signal: Handle,
}

/// `hsa_amd_event_t`. Every sort of event has its agent in the same place.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Event {
    /// Such as [`EVENT_MEMORY_FAULT`].
    pub event_type: c_int,
    /// The GPU.
    pub agent: Handle,
    /// Of a memory fault, the address.
    pub virtual_address: u64,
    /// Of a memory fault, its causes.
    pub fault_reason_mask: u32,
}

function_table! {
    /// ROCR's entry points. An answer to a question has the type that ROCR's header gives its attribute.
    pub struct Api {
        ;
        /// It counts its calls.
        init = "hsa_init"() -> Status,
        /// The runtime asks straight after a failure, on the thread that was told of it. So an emulator may
        /// answer with a whole report that it keeps for that thread.
        status_string = "hsa_status_string"(status: Status, text: *mut *const c_char) -> Status,
        system_get_info = "hsa_system_get_info"(attribute: c_int, value: *mut c_void) -> Status,
        register_system_event_handler = "hsa_amd_register_system_event_handler"(callback: EventCallback,
            data: *mut c_void) -> Status,
        iterate_agents = "hsa_iterate_agents"(visit: Visit, data: *mut c_void) -> Status,
        agent_get_info = "hsa_agent_get_info"(agent: Handle, attribute: c_int, value: *mut c_void) -> Status,
        /// The first is the exact one.
        agent_iterate_isas = "hsa_agent_iterate_isas"(agent: Handle, visit: Visit, data: *mut c_void) -> Status,
        isa_get_info = "hsa_isa_get_info_alt"(isa: Handle, attribute: c_int, value: *mut c_void) -> Status,
        agent_iterate_pools = "hsa_amd_agent_iterate_memory_pools"(agent: Handle, visit: Visit, data: *mut c_void)
            -> Status,
        pool_get_info = "hsa_amd_memory_pool_get_info"(pool: Handle, attribute: c_int, value: *mut c_void) -> Status,
        pool_allocate = "hsa_amd_memory_pool_allocate"(pool: Handle, bytes: usize, flags: u32,
            address: *mut *mut c_void) -> Status,
        /// It waits for nothing.
        pool_free = "hsa_amd_memory_pool_free"(address: *mut c_void) -> Status,
        agents_allow_access = "hsa_amd_agents_allow_access"(count: u32, agents: *const Handle, flags: *const u32,
            address: *const c_void) -> Status,
        /// `after` is null exactly when `count` is zero. A copy of no bytes never signals.
        async_copy = "hsa_amd_memory_async_copy"(to: *mut c_void, to_agent: Handle, from: *const c_void,
            from_agent: Handle, bytes: usize, count: u32, after: *const Handle, done: Handle) -> Status,
        /// The image outlives the reader, and the reader the executable.
        reader_create = "hsa_code_object_reader_create_from_memory"(image: *const c_void, bytes: usize,
            reader: *mut Handle) -> Status,
        reader_destroy = "hsa_code_object_reader_destroy"(reader: Handle) -> Status,
        executable_create = "hsa_executable_create_alt"(profile: u32, rounding: c_int, options: *const c_char,
            executable: *mut Handle) -> Status,
        executable_load = "hsa_executable_load_agent_code_object"(executable: Handle, agent: Handle, reader: Handle,
            options: *const c_char, loaded: *mut Handle) -> Status,
        executable_freeze = "hsa_executable_freeze"(executable: Handle, options: *const c_char) -> Status,
        /// A kernel's name ends in `.kd`.
        executable_get_symbol = "hsa_executable_get_symbol_by_name"(executable: Handle, name: *const c_char,
            agent: *const Handle, symbol: *mut Handle) -> Status,
        symbol_get_info = "hsa_executable_symbol_get_info"(symbol: Handle, attribute: c_int, value: *mut c_void)
            -> Status,
        executable_destroy = "hsa_executable_destroy"(executable: Handle) -> Status,
        queue_create = "hsa_queue_create"(agent: Handle, size: u32, kind: u32, callback: QueueCallback,
            data: *mut c_void, private_bytes: u32, group_bytes: u32, queue: *mut *mut Queue) -> Status,
        queue_destroy = "hsa_queue_destroy"(queue: *mut Queue) -> Status,
        /// It gives the index before the addition.
        queue_add_write_index = "hsa_queue_add_write_index_screlease"(queue: *const Queue, count: u64) -> u64,
        queue_load_read_index = "hsa_queue_load_read_index_scacquire"(queue: *const Queue) -> u64,
        set_profiler_enabled = "hsa_amd_profiling_set_profiler_enabled"(queue: *mut Queue, enable: c_int) -> Status,
        /// The ticks at the start and the end of the packet that completed `signal`.
        get_dispatch_time = "hsa_amd_profiling_get_dispatch_time"(agent: Handle, signal: Handle, ticks: *mut [u64; 2])
            -> Status,
        signal_create = "hsa_signal_create"(value: i64, count: u32, consumers: *const Handle, signal: *mut Handle)
            -> Status,
        signal_destroy = "hsa_signal_destroy"(signal: Handle) -> Status,
        signal_store = "hsa_signal_store_screlease"(signal: Handle, value: i64),
        signal_load = "hsa_signal_load_scacquire"(signal: Handle) -> i64,
        /// It gives the value, and may return before the condition holds.
        signal_wait = "hsa_signal_wait_scacquire"(signal: Handle, condition: c_int, value: i64, ticks: u64,
            state: c_int) -> i64,
    }
}
