//! hipFile's entry points, as of version 0.5: files are read straight into the current device's memory.
//!
//! The functions that AMD's library leaves unimplemented fail here as they do there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use wavetile_runtime::hip::Stream;
use wavetile_runtime::hipfile::{self as codes, Api, Batch, Descr, Handle, IoEvent, IoParams, Status};

use super::gpu::new_handle;
use super::{lock, with_current};
use crate::memory::AddressSpace;

struct Library {
    opened: i64,
    /// The caller's descriptor, and the file opened again without `O_DIRECT`.
    files: BTreeMap<usize, (c_int, Arc<File>)>,
    buffers: BTreeSet<u64>,
    /// Each batch's capacity, and its transfers with their cookies. They run when their status is asked for.
    batches: BTreeMap<usize, (usize, VecDeque<(Transfer, usize)>)>,
}

static LIBRARY: Mutex<Library> = Mutex::new(Library {
    opened: 0,
    files: BTreeMap::new(),
    buffers: BTreeSet::new(),
    batches: BTreeMap::new(),
});

fn status(outcome: Result<(), c_int>) -> Status {
    Status { err: outcome.err().unwrap_or(codes::SUCCESS), hip_drv_err: 0 }
}

fn require(condition: bool, error: c_int) -> Result<(), c_int> {
    if condition { Ok(()) } else { Err(error) }
}

#[derive(Clone, Copy)]
struct Transfer {
    handle: usize,
    base: u64,
    bytes: usize,
    file_offset: i64,
    buffer_offset: i64,
    writes: bool,
}

impl Transfer {
    /// The bytes moved, or -1 with `errno`, or a negated error.
    fn run(&self, memory: &AddressSpace) -> isize {
        let attempt = || {
            let file = lock(&LIBRARY).files.get(&self.handle).ok_or(codes::HANDLE_NOT_REGISTERED)?.1.clone();
            let bytes = self.bytes.min(codes::MAX_TRANSFER);
            require(AddressSpace::is_device_address(self.base), codes::HIP_MEMORY_TYPE_INVALID)?;
            require(self.file_offset >= 0 && self.buffer_offset >= 0, codes::INVALID_VALUE)?;
            let (allocation, _) = memory.find(self.base, 0).map_err(|_| codes::DEVICE_POINTER_INVALID)?;
            let offset = allocation
                .offset_of(self.base + self.buffer_offset as u64, bytes)
                .ok_or(codes::INVALID_VALUE)?;
            let (descriptor, pointer) = (file.as_raw_fd(), allocation.pointer(offset, bytes).cast());
            if self.writes {
                // SAFETY: `pointer` checked the range.
                return Ok(unsafe { libc::pwrite(descriptor, pointer, bytes, self.file_offset) });
            }
            // SAFETY: `pointer` checked the range.
            let moved = unsafe { libc::pread(descriptor, pointer, bytes, self.file_offset) };
            allocation.mark_bulk(offset, moved.max(0) as usize);
            Ok(moved)
        };
        attempt().unwrap_or_else(|error: c_int| -(error as isize))
    }

    fn run_now(&self) -> isize {
        with_current(|gpu| Ok(self.run(&gpu.memory))).unwrap_or_else(|failure| -(failure.status as isize))
    }
}

extern "C" fn get_op_error_string(error: c_int) -> *const c_char {
    match error {
        codes::SUCCESS => c"no error",
        codes::DRIVER_NOT_INITIALIZED => c"the driver is not open",
        codes::DEVICE_POINTER_INVALID => c"the pointer is in no buffer of the current device",
        codes::HIP_MEMORY_TYPE_INVALID => c"the buffer is not device memory",
        codes::INVALID_FILE_TYPE => c"the file is not a regular one",
        codes::INVALID_VALUE => c"an offset or a size is out of range",
        codes::HANDLE_NOT_REGISTERED => c"the file is not registered",
        codes::HANDLE_ALREADY_REGISTERED => c"the file is registered already",
        _ => c"the request was refused",
    }
    .as_ptr()
}

unsafe extern "C" fn handle_register(handle: *mut Handle, descr: *mut Descr) -> Status {
    // SAFETY: hipFile's callers pass a description and a place for the handle.
    let (Some(handle), Some(descr)) = (unsafe { (handle.as_mut(), descr.as_ref()) }) else {
        return status(Err(codes::INVALID_VALUE));
    };
    let mut register = || {
        require(descr.kind == codes::HANDLE_TYPE_OPAQUE_FD, codes::IO_NOT_SUPPORTED)?;
        let (descriptor, mut library) = (descr.handle.fd, lock(&LIBRARY));
        require(library.files.values().all(|file| file.0 != descriptor), codes::HANDLE_ALREADY_REGISTERED)?;
        let path = format!("/proc/self/fd/{descriptor}");
        require(std::fs::metadata(&path).is_ok_and(|metadata| metadata.is_file()), codes::INVALID_FILE_TYPE)?;
        // SAFETY: it only reads the descriptor's flags.
        let access = unsafe { libc::fcntl(descriptor, libc::F_GETFL) } & libc::O_ACCMODE;
        let file = File::options().read(access != libc::O_WRONLY).write(access != libc::O_RDONLY).open(path);
        *handle = new_handle() as Handle;
        library
            .files
            .insert(*handle as usize, (descriptor, Arc::new(file.map_err(|_| codes::INTERNAL_ERROR)?)));
        library.opened = library.opened.max(1);
        Ok(())
    };
    status(register())
}

extern "C" fn handle_deregister(handle: Handle) {
    lock(&LIBRARY).files.remove(&(handle as usize));
}

extern "C" fn buf_register(base: *const c_void, bytes: usize, _flags: c_int) -> Status {
    let base = base as u64;
    let register = || {
        require(AddressSpace::is_device_address(base), codes::HIP_MEMORY_TYPE_INVALID)?;
        let fits = with_current(|gpu| Ok(gpu.memory.find(base, bytes).is_ok()));
        require(fits.unwrap_or(false), codes::HIP_POINTER_RANGE_ERROR)?;
        require(lock(&LIBRARY).buffers.insert(base), codes::MEMORY_ALREADY_REGISTERED)
    };
    status(register())
}

extern "C" fn buf_deregister(base: *const c_void) -> Status {
    status(require(lock(&LIBRARY).buffers.remove(&(base as u64)), codes::MEMORY_NOT_REGISTERED))
}

extern "C" fn read(
    handle: Handle,
    base: *mut c_void,
    bytes: usize,
    file_offset: i64,
    buffer_offset: i64,
) -> isize {
    Transfer { handle: handle as usize, base: base as u64, bytes, file_offset, buffer_offset, writes: false }
        .run_now()
}

extern "C" fn write(
    handle: Handle,
    base: *const c_void,
    bytes: usize,
    file_offset: i64,
    buffer_offset: i64,
) -> isize {
    Transfer { handle: handle as usize, base: base as u64, bytes, file_offset, buffer_offset, writes: true }
        .run_now()
}

extern "C" fn driver_open() -> Status {
    lock(&LIBRARY).opened += 1;
    status(Ok(()))
}

extern "C" fn driver_close() -> Status {
    let mut library = lock(&LIBRARY);
    let was_open = library.opened > 0;
    library.opened -= i64::from(was_open);
    if library.opened == 0 {
        library.files.clear();
        library.buffers.clear();
    }
    status(require(was_open, codes::DRIVER_NOT_INITIALIZED))
}

extern "C" fn use_count() -> i64 {
    lock(&LIBRARY).opened
}

unsafe extern "C" fn batch_io_set_up(batch: *mut Batch, capacity: c_uint) -> Status {
    // SAFETY: hipFile's callers pass a place for the handle.
    let batch = unsafe { batch.as_mut() }.filter(|_| (1..=codes::MAX_BATCH).contains(&capacity));
    status(batch.ok_or(codes::INVALID_VALUE).map(|batch| {
        *batch = new_handle() as Batch;
        lock(&LIBRARY).batches.insert(*batch as usize, (capacity as usize, VecDeque::new()));
    }))
}

fn with_batch<T>(
    batch: Batch,
    work: impl FnOnce(usize, &mut VecDeque<(Transfer, usize)>) -> Result<T, c_int>,
) -> Result<T, c_int> {
    let mut library = lock(&LIBRARY);
    let (capacity, pending) = library.batches.get_mut(&(batch as usize)).ok_or(codes::INVALID_VALUE)?;
    work(*capacity, pending)
}

unsafe extern "C" fn batch_io_submit(
    batch: Batch,
    count: c_uint,
    operations: *mut IoParams,
    _flags: c_uint,
) -> Status {
    status(with_batch(batch, |capacity, pending| {
        require(!operations.is_null(), codes::INVALID_VALUE)?;
        require(pending.len() + count as usize <= capacity, codes::BATCH_FULL)?;
        // SAFETY: hipFile's callers pass this many operations.
        for operation in unsafe { std::slice::from_raw_parts(operations, count as usize) } {
            let &IoParams { base, file_offset, buffer_offset, size: bytes, handle, opcode, cookie, .. } =
                operation;
            let (handle, base, writes) = (handle as usize, base as u64, opcode == codes::BATCH_WRITE);
            pending.push_back((
                Transfer { handle, base, bytes, file_offset, buffer_offset, writes },
                cookie as usize,
            ));
        }
        Ok(())
    }))
}

unsafe extern "C" fn batch_io_get_status(
    batch: Batch,
    _at_least: c_uint,
    count: *mut c_uint,
    events: *mut IoEvent,
    _timeout: *mut libc::timespec,
) -> Status {
    // SAFETY: hipFile's callers pass the room that `events` has.
    let Some(count) = (unsafe { count.as_mut() }).filter(|_| !events.is_null()) else {
        return status(Err(codes::INVALID_VALUE));
    };
    // Last first, since hipFile promises no order.
    let taken =
        with_batch(batch, |_, pending| Ok(pending.split_off(pending.len().saturating_sub(*count as usize))));
    status(taken.map(|taken| {
        *count = taken.len() as c_uint;
        for (index, (transfer, cookie)) in taken.into_iter().rev().enumerate() {
            let ret = match transfer.run_now() {
                -1 => -std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO) as isize,
                ret => ret,
            };
            let status = if ret < 0 { codes::STATUS_FAILED } else { codes::STATUS_COMPLETE };
            // SAFETY: no more were taken than there is room for.
            unsafe { events.add(index).write(IoEvent { cookie: cookie as _, status, ret }) };
        }
    }))
}

extern "C" fn batch_io_cancel(batch: Batch) -> Status {
    status(with_batch(batch, |_, pending| Ok(std::mem::take(pending))).map(drop))
}

extern "C" fn batch_io_destroy(batch: Batch) {
    lock(&LIBRARY).batches.remove(&(batch as usize));
}

unsafe extern "C" fn transfer_async<const WRITES: bool>(
    handle: Handle,
    base: *mut c_void,
    bytes: *mut usize,
    file_offset: *mut i64,
    buffer_offset: *mut i64,
    done: *mut isize,
    stream: Stream,
) -> Status {
    let (handle, base) = (handle as usize, base as u64);
    let pointers = [bytes as usize, file_offset as usize, buffer_offset as usize, done as usize];
    let work = move |memory: &mut AddressSpace| {
        // SAFETY: hipFile's callers keep the four pointers valid until the stream has passed the transfer.
        unsafe {
            let (bytes, [file_offset, buffer_offset]) =
                (*(pointers[0] as *const _), [1, 2].map(|at| *(pointers[at] as *const _)));
            *(pointers[3] as *mut isize) =
                Transfer { handle, base, bytes, file_offset, buffer_offset, writes: WRITES }.run(memory);
        }
        Ok(())
    };
    if pointers.contains(&0) {
        return status(Err(codes::INVALID_VALUE));
    }
    match with_current(|gpu| gpu.enqueue(stream as usize, work)) {
        Ok(()) => status(Ok(())),
        Err(failure) => Status { err: codes::HIP_DRIVER_ERROR, hip_drv_err: failure.status },
    }
}

/// Registering a stream is only a hint.
extern "C" fn stream_register(_stream: Stream, flags: c_uint) -> Status {
    status(require(flags < 16, codes::INVALID_VALUE))
}

extern "C" fn stream_deregister(_stream: Stream) -> Status {
    status(Ok(()))
}

unsafe extern "C" fn get_version(major: *mut c_uint, minor: *mut c_uint, patch: *mut c_uint) -> Status {
    for (place, number) in [(major, 0), (minor, 5), (patch, 0)] {
        // SAFETY: hipFile's callers pass null or a place for each number.
        if let Some(place) = unsafe { place.as_mut() } {
            *place = number;
        }
    }
    status(Ok(()))
}

macro_rules! refusals {
    ($($name:ident($($type:ident),*);)*) => {$(
        extern "C" fn $name<$($type),*>($(_: $type),*) -> Status {
            status(Err(codes::INTERNAL_ERROR))
        }
    )*};
}

refusals! {
    refuse_one(A);
    refuse_two(A, B);
    refuse_three(A, B, C);
}

pub(super) static API: Api = Api {
    size: size_of::<Api>(),
    get_op_error_string,
    handle_register,
    handle_deregister,
    buf_register,
    buf_deregister,
    read,
    write,
    driver_open,
    driver_close,
    use_count,
    driver_get_properties: refuse_one,
    driver_set_poll_mode: refuse_two,
    driver_set_max_direct_io_size: refuse_one,
    driver_set_max_cache_size: refuse_one,
    driver_set_max_pinned_mem_size: refuse_one,
    batch_io_set_up,
    batch_io_submit,
    batch_io_get_status,
    batch_io_cancel,
    batch_io_destroy,
    read_async: transfer_async::<false>,
    write_async: transfer_async::<true>,
    stream_register,
    stream_deregister,
    get_version,
    get_parameter_size_t: refuse_two,
    get_parameter_bool: refuse_two,
    get_parameter_string: refuse_three,
    set_parameter_size_t: refuse_two,
    set_parameter_bool: refuse_two,
    set_parameter_string: refuse_two,
};
