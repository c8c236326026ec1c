//! The tables, called as a program written against HIP would call them.

use std::ffi::{CStr, c_void};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};

use wavetile_runtime::hip::{self as codes, Event, Status, Stream};
use wavetile_runtime::hipfile::{Descr, HANDLE_TYPE_OPAQUE_FD, OsHandle};

use super::{Registration, hip, hipfile};

/// Calls an entry point of HIP, or of the table named.
macro_rules! call {
    ($table:ident, $function:ident($($argument:expr),*)) => {
        // SAFETY: the tests pass pointers to live values of the right size.
        unsafe { ($table::API.$function)($($argument),*) }
    };
    ($($call:tt)*) => { call!(hip, $($call)*) };
}

fn open() -> Registration {
    let registration = Registration::new("gfx942", true, None).unwrap();
    ok(call!(set_device(registration.0)));
    registration
}

fn text(status: Status) -> String {
    let text = call!(get_error_string(status));
    // SAFETY: it lasts until the next call.
    unsafe { CStr::from_ptr(text) }.to_str().unwrap().to_owned()
}

#[track_caller]
fn ok(status: Status) {
    assert_eq!(status, codes::SUCCESS, "{}", text(status));
}

fn made(make: impl FnOnce(*mut *mut c_void) -> Status) -> *mut c_void {
    let mut handle = null_mut();
    ok(make(&mut handle));
    handle
}

fn allocate(bytes: usize) -> *mut c_void {
    made(|to| call!(malloc(to, bytes)))
}

fn stream() -> Stream {
    made(|to| call!(stream_create_with_flags(to, codes::STREAM_NON_BLOCKING)))
}

fn event_after(stream: Stream) -> Event {
    let event = made(|to| call!(event_create_with_flags(to, 0)));
    ok(call!(event_record(event, stream)));
    event
}

fn download(from: *mut c_void, stream: Stream) -> Result<[u8; 4], String> {
    let mut bytes = [0; 4];
    match call!(memcpy_async(bytes.as_mut_ptr().cast(), from, 4, codes::MEMCPY_DEVICE_TO_HOST, stream)) {
        codes::SUCCESS => Ok(bytes),
        status => Err(text(status)),
    }
}

#[test]
fn a_missing_event_wait_shows() {
    let _device = open();
    let (producer, consumer, buffer) = (stream(), stream(), allocate(4));
    ok(call!(memset_async(buffer, 7, 4, producer)));
    let filled = event_after(producer);
    assert_eq!(download(buffer, consumer), Ok([0xff; 4]));
    ok(call!(stream_wait_event(consumer, filled, 0)));
    assert_eq!(download(buffer, consumer), Ok([7; 4]));
}

#[test]
fn pinned_memory_is_read_when_the_stream_gets_there_and_pageable_memory_at_once() {
    let _device = open();
    let (stream, buffer, pinned) = (stream(), allocate(4), made(|to| call!(host_malloc(to, 2, 0))));
    let mut pageable = [1u8; 2];
    ok(call!(memcpy_async(buffer, pinned, 2, codes::MEMCPY_HOST_TO_DEVICE, stream)));
    ok(call!(memcpy_async(
        buffer.byte_add(2),
        pageable.as_ptr().cast(),
        2,
        codes::MEMCPY_HOST_TO_DEVICE,
        stream
    )));
    pageable.fill(9);
    // SAFETY: two bytes were allocated.
    unsafe { pinned.write_bytes(9, 2) };
    let event = event_after(stream);
    assert_eq!(
        [call!(event_query(event)), call!(event_query(event))],
        [codes::ERROR_NOT_READY, codes::SUCCESS]
    );
    assert_eq!(download(buffer, stream), Ok([9, 9, 1, 1]));
}

#[test]
fn stale_and_foreign_pointers_and_handles_are_refused() {
    let _first = open();
    let (foreign, foreign_stream) = (allocate(4), stream());
    let _second = open();
    let (stream, buffer) = (stream(), allocate(4));
    assert!(download(foreign, stream).unwrap_err().contains("in no buffer"));
    assert!(download(buffer, foreign_stream).unwrap_err().contains("no such stream"));
    assert!(
        download(buffer.wrapping_byte_add(1), stream).unwrap_err().contains("at offset 1 of a buffer of 4")
    );
    ok(call!(free(buffer)));
    assert!(download(buffer, stream).unwrap_err().contains("that was freed"));
    assert_eq!([call!(free(buffer)), call!(get_last_error()), call!(get_last_error())], [1, 1, 0]);
    assert_eq!(call!(malloc(&mut null_mut(), 193 << 30)), codes::ERROR_OUT_OF_MEMORY);
}

#[test]
fn hipfile_reads_into_the_far_end_of_a_buffer_larger_than_the_hosts_memory() {
    let _device = open();
    let (size, stream) = (40 << 30, stream());
    let buffer = allocate(size);
    ok(call!(memset_async(buffer, 0, size, stream)));
    ok(call!(stream_synchronize(stream)));
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(b"weights").unwrap();
    let mut descr =
        Descr { kind: HANDLE_TYPE_OPAQUE_FD, handle: OsHandle { fd: file.as_raw_fd() }, fs_ops: null() };
    let handle = made(|to| call!(hipfile, handle_register(to, &mut descr)).err);
    assert_eq!(call!(hipfile, read(handle, buffer, 3, 5, size as i64 - 3)), 2);
    assert_eq!(call!(hipfile, read(handle, buffer, 4, 0, size as i64 - 3)), -5022);
    assert_eq!(download(buffer.wrapping_byte_add(size - 4), stream), Ok(*b"\0ts\0"));
    call!(hipfile, handle_deregister(handle));
}
