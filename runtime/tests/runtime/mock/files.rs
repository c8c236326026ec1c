//! hipFile on the mock GPU, with faults to inject. It takes only what the direct path would: whole, aligned blocks.

use std::collections::{HashMap, HashSet};
use std::ffi::{c_char, c_int, c_uint, c_void};

use wavetile_runtime::hip::Stream;
use wavetile_runtime::hipfile::*;

use super::hip::{entry_points, put};
use super::{Gpu, Op, State};

pub static API: Api = Api {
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
    driver_get_properties: stub_1,
    driver_set_poll_mode: stub_2,
    driver_set_max_direct_io_size: stub_1,
    driver_set_max_cache_size: stub_1,
    driver_set_max_pinned_mem_size: stub_1,
    batch_io_set_up,
    batch_io_submit,
    batch_io_get_status,
    batch_io_cancel,
    batch_io_destroy,
    read_async,
    write_async,
    stream_register,
    stream_deregister,
    get_version,
    get_parameter_size_t: stub_2,
    get_parameter_bool: stub_2,
    get_parameter_string,
    set_parameter_size_t: stub_2,
    set_parameter_bool: stub_2,
    set_parameter_string: stub_2,
};

#[derive(Default)]
pub struct Files {
    pub minor_version: u32,
    /// The answer to every registration of a file.
    pub refusal: c_int,
    /// The most that one transfer moves.
    pub clamp: Option<usize>,
    /// The result and errno of each of the next transfers, last first.
    pub failures: Vec<(isize, c_int)>,
    /// Reads that cover this file offset do not return while it is set. No batch ends either.
    pub stall_at: Option<i64>,
    pub stalled: usize,
    pub cancelled: bool,
    pub opened: i64,
    pub handles: HashSet<c_int>,
    /// Buffers and streams.
    pub registered: HashSet<usize>,
    /// The cookies and results that each batch has yet to report.
    pub batches: HashMap<usize, Vec<(usize, isize)>>,
}

const OK: Status = Status { err: SUCCESS, hip_drv_err: 0 };

fn answer(is_ok: bool, err: c_int) -> Status {
    if is_ok { OK } else { Status { err, hip_drv_err: 0 } }
}

/// The last dropped value may call these from any thread, with any device current, so a handle names its own.
struct Owned(Gpu, c_int);

fn transfer(
    state: &mut State,
    opcode: c_int,
    handle: usize,
    address: usize,
    bytes: usize,
    offset: i64,
) -> isize {
    // SAFETY: a handle is a box that lives until it is deregistered.
    let Owned(_, fd) = unsafe { &*(handle as *const Owned) };
    let is_aligned = (address | bytes | offset as usize).is_multiple_of(4096);
    if let Some((result, errno)) = state.files.failures.pop().or((!is_aligned).then_some((-1, libc::EINVAL)))
    {
        if errno != 0 {
            // SAFETY: errno is this thread's own.
            put(unsafe { libc::__errno_location() }, errno);
        }
        return result;
    }
    let bytes = bytes.min(state.files.clamp.unwrap_or(MAX_TRANSFER));
    let Ok(memory) = state.bytes(address, bytes) else { return -INVALID_VALUE as isize };
    // SAFETY: the slice is that long.
    unsafe {
        match opcode {
            BATCH_READ => libc::pread(*fd, memory.as_mut_ptr().cast(), bytes, offset),
            _ => libc::pwrite(*fd, memory.as_ptr().cast(), bytes, offset),
        }
    }
}

/// `pointers` are to the size, the file offset, the buffer offset and the result.
fn defer(opcode: c_int, handle: Handle, base: *mut c_void, pointers: [usize; 4], stream: Stream) -> Status {
    let (handle, base) = (handle as usize, base as usize);
    let work = move |state: &mut State| {
        // SAFETY: hipFile's rule is that they stay valid until the stream gets here.
        let [bytes, offset, skip, _] = pointers.map(|pointer| unsafe { *(pointer as *const usize) });
        put(pointers[3] as _, transfer(state, opcode, handle, base + skip, bytes, offset as i64));
        Ok(())
    };
    Gpu::current().state().enqueue(stream as usize, Op::Work(Box::new(work)));
    OK
}

extern "C" fn stub_1<A>(_: A) -> Status {
    answer(false, INTERNAL_ERROR)
}

extern "C" fn stub_2<A, B>(_: A, _: B) -> Status {
    answer(false, INTERNAL_ERROR)
}

entry_points! {
    fn get_op_error_string(_: c_int) -> *const c_char { c"mock refusal".as_ptr() }
    fn handle_register(handle: *mut Handle, descr: *mut Descr) -> Status, with state {
        let Descr { kind, handle: OsHandle { fd }, .. } = *descr;
        if kind != HANDLE_TYPE_OPAQUE_FD || state.files.refusal != 0 {
            return answer(false, state.files.refusal.max(IO_NOT_SUPPORTED));
        }
        put(handle, Box::into_raw(Box::new(Owned(Gpu::current(), fd))).cast());
        answer(state.files.handles.insert(fd), HANDLE_ALREADY_REGISTERED)
    }
    fn handle_deregister(handle: Handle) {
        let Owned(gpu, fd) = *Box::from_raw(handle.cast());
        assert!(gpu.state().files.handles.remove(&fd));
    }
    fn buf_register(base: *const c_void, _: usize, _: c_int) -> Status, with state {
        answer(state.files.registered.insert(base as usize), MEMORY_ALREADY_REGISTERED)
    }
    fn buf_deregister(base: *const c_void) -> Status, with state {
        answer(state.files.registered.remove(&(base as usize)), MEMORY_NOT_REGISTERED)
    }
    fn read(handle: Handle, base: *mut c_void, bytes: usize, offset: i64, skip: i64) -> isize {
        let gpu = Gpu::current();
        let stalls = || gpu.state().files.stall_at.is_some_and(|at| (offset..offset + bytes as i64).contains(&at));
        if stalls() {
            gpu.state().files.stalled += 1;
            crate::eventually(|| !stalls());
        }
        transfer(&mut gpu.state(), BATCH_READ, handle as usize, base as usize + skip as usize, bytes, offset)
    }
    fn write(handle: Handle, base: *const c_void, bytes: usize, offset: i64, skip: i64) -> isize, with state {
        transfer(state, BATCH_WRITE, handle as usize, base as usize + skip as usize, bytes, offset)
    }
    fn driver_open() -> Status, with state {
        state.files.opened += 1;
        OK
    }
    fn driver_close() -> Status, with state {
        state.files.opened -= 1;
        OK
    }
    fn use_count() -> i64, with state { state.files.opened }
    fn batch_io_set_up(batch: *mut Batch, capacity: c_uint) -> Status, with state {
        let handle = state.handle();
        state.files.batches.insert(handle, Vec::new());
        put(batch, handle as _);
        answer(capacity <= 128, INVALID_VALUE)
    }
    fn batch_io_submit(batch: Batch, count: c_uint, operations: *mut IoParams, _: c_uint) -> Status, with state {
        for op in std::slice::from_raw_parts(operations, count as usize) {
            let address = op.base as usize + op.buffer_offset as usize;
            let result = match transfer(state, op.opcode, op.handle as usize, address, op.size, op.file_offset) {
                -1 => -*libc::__errno_location() as isize,
                result => result,
            };
            state.files.batches.get_mut(&(batch as usize)).unwrap().push((op.cookie as usize, result));
        }
        OK
    }
    fn batch_io_get_status(
        batch: Batch, _: c_uint, count: *mut c_uint, events: *mut IoEvent, _: *mut libc::timespec
    ) -> Status, with state {
        // One at a time, and out of order.
        let files = &mut state.files;
        let ended = files.batches.get_mut(&(batch as usize)).unwrap().pop_if(|_| files.stall_at.is_none());
        if let Some((cookie, ret)) = ended {
            put(events, IoEvent { cookie: cookie as _, status: if ret < 0 { STATUS_FAILED } else { STATUS_COMPLETE }, ret });
        }
        put(count, ended.is_some().into());
        OK
    }
    fn batch_io_cancel(_: Batch) -> Status, with state {
        state.files.cancelled = true;
        OK
    }
    fn batch_io_destroy(batch: Batch), with state { state.files.batches.remove(&(batch as usize)).unwrap(); }
    fn read_async(
        handle: Handle, base: *mut c_void, bytes: *mut usize, at: *mut i64, skip: *mut i64, done: *mut isize, stream: Stream
    ) -> Status {
        defer(BATCH_READ, handle, base, [bytes as _, at as _, skip as _, done as _], stream)
    }
    fn write_async(
        handle: Handle, base: *mut c_void, size: *mut usize, to: *mut i64, from: *mut i64, done: *mut isize, stream: Stream
    ) -> Status {
        defer(BATCH_WRITE, handle, base, [size as _, to as _, from as _, done as _], stream)
    }
    fn stream_register(stream: Stream, _: c_uint) -> Status { buf_register(stream, 0, 0) }
    fn stream_deregister(stream: Stream) -> Status { buf_deregister(stream) }
    fn get_version(major: *mut c_uint, minor: *mut c_uint, patch: *mut c_uint) -> Status, with state {
        answer(put(major, 0) | put(minor, state.files.minor_version) | put(patch, 1) == 0, 0)
    }
    fn get_parameter_string(_: c_int, value: *mut c_char, _: c_int) -> Status {
        value.copy_from(c"/var/log".as_ptr(), 9);
        OK
    }
}
