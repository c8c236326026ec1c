//! hipFile's C interface: all 31 entry points, laid out as its `hipFileDispatchTable` is.
//!
//! `libhipfile` fills the table, or an emulator does, or [NVIDIA's cuFile](cufile).
//! Layouts are those of x86-64 Linux.
//! [`Session`] and what it makes are the safe way to call it.

pub mod cufile;
mod session;
mod settings;
mod transfer;

use std::ffi::{c_char, c_int, c_uint, c_void};

pub use session::{FileHandle, Session};
pub use settings::Limit;
pub use transfer::{Direction, Enqueued, Registration, Transfer};

use crate::hip;
use crate::table::function_table;

/// `hipFileHandle_t`.
pub type Handle = *mut c_void;
/// `hipFileBatchHandle_t`.
pub type Batch = *mut c_void;

crate::table::constants! {
    SUCCESS: c_int = 0, "hipFileSuccess";
    DRIVER_NOT_INITIALIZED: c_int = 5001, "hipFileDriverNotInitialized";
    IO_NOT_SUPPORTED: c_int = 5008, "hipFileIONotSupported";
    HIP_DRIVER_ERROR: c_int = 5011, "hipFileHipDriverError";
    DEVICE_POINTER_INVALID: c_int = 5012, "hipFileDevicePointerInvalid";
    HIP_MEMORY_TYPE_INVALID: c_int = 5013, "hipFileHipMemoryTypeInvalid";
    HIP_POINTER_RANGE_ERROR: c_int = 5014, "hipFileHipPointerRangeError";
    INVALID_FILE_TYPE: c_int = 5018, "hipFileInvalidFileType";
    INVALID_VALUE: c_int = 5022, "hipFileInvalidValue";
    MEMORY_ALREADY_REGISTERED: c_int = 5023, "hipFileMemoryAlreadyRegistered";
    MEMORY_NOT_REGISTERED: c_int = 5024, "hipFileMemoryNotRegistered";
    HANDLE_NOT_REGISTERED: c_int = 5027, "hipFileHandleNotRegistered";
    HANDLE_ALREADY_REGISTERED: c_int = 5028, "hipFileHandleAlreadyRegistered";
    INTERNAL_ERROR: c_int = 5030, "hipFileInternalError";
    BATCH_FULL: c_int = 5037, "hipFileBatchFull";
    ASYNC_NOT_SUPPORTED: c_int = 5038, "hipFileAsyncNotSupported";
    HANDLE_TYPE_OPAQUE_FD: c_int = 1, "hipFileHandleTypeOpaqueFD";
    MODE_BATCH: c_int = 1, "hipFileBatch";
    BATCH_READ: c_int = 0, "hipFileBatchRead";
    BATCH_WRITE: c_int = 1, "hipFileBatchWrite";
    STATUS_WAITING: c_int = 1, "hipFileWaiting";
    STATUS_PENDING: c_int = 2, "hipFilePending";
    STATUS_INVALID: c_int = 4, "hipFileInvalid";
    STATUS_CANCELED: c_int = 8, "hipFileCanceled";
    STATUS_COMPLETE: c_int = 16, "hipFileComplete";
    STATUS_TIMEOUT: c_int = 32, "hipFileTimeout";
    STATUS_FAILED: c_int = 64, "hipFileFailed";
}

/// `HIPFILE_RUNTIME_API_TABLE_MAJOR_VERSION`, which changes when an entry of the table does.
pub const TABLE_MAJOR_VERSION: u32 = 0;
/// `HIPFILE_RUNTIME_API_TABLE_STEP_VERSION`. Later steps only append entries, so this table starts each of theirs.
pub const TABLE_STEP_VERSION: u32 = 0;
/// The most that one read or write moves; hipFile silently clamps a larger request.
pub const MAX_TRANSFER: usize = 0x7FFF_F000;
/// The most operations in a batch.
pub const MAX_BATCH: c_uint = 128;

/// `hipFileError_t`, which is returned by value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Status {
    /// Zero, or a code from 5001 up.
    pub err: c_int,
    /// HIP's own error, where `err` is [`HIP_DRIVER_ERROR`].
    pub hip_drv_err: hip::Status,
}

/// `hipFileDescr_t`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Descr {
    /// [`HANDLE_TYPE_OPAQUE_FD`].
    pub kind: c_int,
    /// The file.
    pub handle: OsHandle,
    /// Null.
    pub fs_ops: *const c_void,
}

/// The union in a [`Descr`], of which Linux uses the first four bytes.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(8))]
pub struct OsHandle {
    /// The file descriptor.
    pub fd: c_int,
}

/// `hipFileIOParams_t`: one operation of a batch.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IoParams {
    /// [`MODE_BATCH`].
    pub mode: c_int,
    /// The start of the device buffer.
    pub base: *mut c_void,
    /// Where to start in the file.
    pub file_offset: i64,
    /// Where to start in the buffer.
    pub buffer_offset: i64,
    /// The bytes to move.
    pub size: usize,
    /// The file.
    pub handle: Handle,
    /// [`BATCH_READ`] or [`BATCH_WRITE`].
    pub opcode: c_int,
    /// Comes back in the operation's [`IoEvent`].
    pub cookie: *mut c_void,
}

/// `hipFileIOEvents_t`: how one operation of a batch ended.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IoEvent {
    /// From the operation's [`IoParams`].
    pub cookie: *mut c_void,
    /// One of the `STATUS_` constants.
    pub status: c_int,
    /// The bytes moved, or a negated error.
    pub ret: isize,
}

/// `hipFileDriverProps_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DriverProps {
    /// The driver's major version.
    pub major_version: c_uint,
    /// The driver's minor version.
    pub minor_version: c_uint,
    /// The size up to which requests are polled.
    pub poll_thresh_size: u64,
    /// The largest direct request.
    pub max_direct_io_size: u64,
    /// A bit for each kind of storage that is supported.
    pub driver_status_flags: c_uint,
    /// Bit 0 is polling, and bit 1 the fallback.
    pub driver_control_flags: c_uint,
    /// Bits 0 to 3 are routing, batches, streams and parallel I/O.
    pub feature_flags: c_uint,
    /// The limit of the bounce buffers on a device.
    pub max_device_cache_size: u64,
    /// The size of one bounce buffer.
    pub per_buffer_cache_size: u64,
    /// The limit of pinned device memory.
    pub max_device_pinned_mem_size: u64,
    /// The most operations in a batch.
    pub max_batch_io_count: c_uint,
    /// How long a batch may take.
    pub max_batch_io_timeout_msecs: c_uint,
}

/// Stands in for `hipFileGetOpErrorString`, which has that name only from hipFile 0.3.
extern "C" fn no_error_string(_: c_int) -> *const c_char {
    std::ptr::null()
}

function_table! {
    /// hipFile's entry points.
    pub struct Api {
        /// The size of this table: 256 bytes.
        size: usize = size_of::<Api>(),
        ;
        /// The result may be null.
        get_op_error_string = "hipFileGetOpErrorString"(err: c_int) -> *const c_char | no_error_string,
        handle_register = "hipFileHandleRegister"(handle: *mut Handle, descr: *mut Descr) -> Status,
        handle_deregister = "hipFileHandleDeregister"(handle: Handle),
        buf_register = "hipFileBufRegister"(base: *const c_void, bytes: usize, flags: c_int) -> Status,
        buf_deregister = "hipFileBufDeregister"(base: *const c_void) -> Status,
        /// It gives the bytes read, which may be fewer than asked; or -1 with `errno`; or a negated error.
        read = "hipFileRead"(handle: Handle, base: *mut c_void, bytes: usize, file_offset: i64,
            buffer_offset: i64) -> isize,
        /// Its result is like that of a read.
        write = "hipFileWrite"(handle: Handle, base: *const c_void, bytes: usize, file_offset: i64,
            buffer_offset: i64) -> isize,
        driver_open = "hipFileDriverOpen"() -> Status,
        driver_close = "hipFileDriverClose"() -> Status,
        use_count = "hipFileUseCount"() -> i64,
        driver_get_properties = "hipFileDriverGetProperties"(properties: *mut DriverProps) -> Status,
        driver_set_poll_mode = "hipFileDriverSetPollMode"(poll: bool, threshold: usize) -> Status,
        driver_set_max_direct_io_size = "hipFileDriverSetMaxDirectIOSize"(size: usize) -> Status,
        driver_set_max_cache_size = "hipFileDriverSetMaxCacheSize"(size: usize) -> Status,
        driver_set_max_pinned_mem_size = "hipFileDriverSetMaxPinnedMemSize"(size: usize) -> Status,
        batch_io_set_up = "hipFileBatchIOSetUp"(batch: *mut Batch, capacity: c_uint) -> Status,
        /// Before hipFile 0.5 it succeeds and does nothing.
        batch_io_submit = "hipFileBatchIOSubmit"(batch: Batch, count: c_uint, operations: *mut IoParams,
            flags: c_uint) -> Status,
        /// `count` is the room in `events` going in, and the number filled coming out.
        batch_io_get_status = "hipFileBatchIOGetStatus"(batch: Batch, at_least: c_uint, count: *mut c_uint,
            events: *mut IoEvent, timeout: *mut libc::timespec) -> Status,
        batch_io_cancel = "hipFileBatchIOCancel"(batch: Batch) -> Status,
        batch_io_destroy = "hipFileBatchIODestroy"(batch: Batch),
        /// The four pointers stay valid until the stream has passed the read.
        read_async = "hipFileReadAsync"(handle: Handle, base: *mut c_void, bytes: *mut usize,
            file_offset: *mut i64, buffer_offset: *mut i64, done: *mut isize, stream: hip::Stream) -> Status,
        write_async = "hipFileWriteAsync"(handle: Handle, base: *mut c_void, bytes: *mut usize,
            file_offset: *mut i64, buffer_offset: *mut i64, done: *mut isize, stream: hip::Stream) -> Status,
        stream_register = "hipFileStreamRegister"(stream: hip::Stream, flags: c_uint) -> Status,
        stream_deregister = "hipFileStreamDeregister"(stream: hip::Stream) -> Status,
        get_version = "hipFileGetVersion"(major: *mut c_uint, minor: *mut c_uint, patch: *mut c_uint) -> Status,
        get_parameter_size_t = "hipFileGetParameterSizeT"(parameter: c_int, value: *mut usize) -> Status,
        get_parameter_bool = "hipFileGetParameterBool"(parameter: c_int, value: *mut bool) -> Status,
        get_parameter_string = "hipFileGetParameterString"(parameter: c_int, value: *mut c_char, room: c_int)
            -> Status,
        set_parameter_size_t = "hipFileSetParameterSizeT"(parameter: c_int, value: usize) -> Status,
        set_parameter_bool = "hipFileSetParameterBool"(parameter: c_int, value: bool) -> Status,
        set_parameter_string = "hipFileSetParameterString"(parameter: c_int, value: *const c_char) -> Status,
    }
}

impl Api {
    /// `hipFile` or `cuFile`.
    pub fn name(&self) -> &'static str {
        if cufile::is_table(self) { "cuFile" } else { "hipFile" }
    }
}

const _: () = assert!(size_of::<Api>() == 256 && size_of::<hip::DeviceProperties>() == 1472);
