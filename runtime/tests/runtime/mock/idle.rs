//! A HIP that does nothing but count what is not given back, and an allocator that counts too. Between them they
//! show what a call costs the host by itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering::Relaxed};

use serde_json::json;
use wavetile_ir::launch::Code;
use wavetile_runtime::internal::{self, Allocation};
use wavetile_runtime::{Device, Module, hip};

/// The bytes on the heap.
pub static HEAP_BYTES: AtomicIsize = AtomicIsize::new(0);
/// The device's allocations, streams, events and modules.
pub static HANDLES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    /// How often this thread has allocated.
    pub static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HEAP_BYTES.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

pub fn device() -> Device {
    extern "C" fn succeed() -> hip::Status {
        hip::SUCCESS
    }
    extern "C" fn make<A, B>(_: A, _: B) -> hip::Status {
        HANDLES.fetch_add(1, Relaxed);
        hip::SUCCESS
    }
    extern "C" fn destroy(_: *mut c_void) -> hip::Status {
        HANDLES.fetch_sub(1, Relaxed);
        hip::SUCCESS
    }
    unsafe extern "C" fn one(count: *mut c_int) -> hip::Status {
        // SAFETY: HIP's callers pass a place for the answer.
        unsafe { *count = 1 };
        hip::SUCCESS
    }
    unsafe extern "C" fn describe(properties: *mut hip::DeviceProperties, _: c_int) -> hip::Status {
        // SAFETY: as above.
        let properties = unsafe { &mut *properties };
        properties.gcn_arch_name[..6].copy_from_slice(b"gfx942");
        properties.multi_processor_count = 304;
        hip::SUCCESS
    }
    unsafe extern "C" fn malloc(address: *mut *mut c_void, bytes: usize) -> hip::Status {
        static NEXT: AtomicUsize = AtomicUsize::new(256);
        // SAFETY: as above.
        unsafe { *address = NEXT.fetch_add(bytes, Relaxed) as _ };
        make((), ())
    }
    // SAFETY: the table is all function pointers, and in the C convention a function may ignore its arguments.
    let idle: hip::Api = unsafe { std::mem::transmute([succeed as *const (); hip::Api::SYMBOLS.len()]) };
    let table = hip::Api {
        get_device_count: one,
        get_device_properties: describe,
        malloc,
        free: destroy,
        module_load_data: make,
        module_unload: destroy,
        stream_create_with_flags: make,
        stream_destroy: destroy,
        event_create_with_flags: make,
        event_destroy: destroy,
        ..idle
    };
    // SAFETY: nothing reads or writes this device's memory, so the table need not.
    unsafe { internal::device(Box::leak(Box::new(table)), None, 0, Allocation::Pooled, ()) }.unwrap()
}

/// `linear(x, w)`, for `x` of (M, 4096) and `w` of (4096, 4096) in `float16`.
pub fn linear() -> Module {
    let (m, n) = (json!({"var": 0}), json!({"const": 4096}));
    let tensor = |name, rows, storage| json!({"name": name, "dtype": "float16", "shape": [rows, n], "storage": storage, "written": name == "y"});
    let operands = json!([{"tensor": 0}, {"tensor": 1}, {"tensor": 2}, {"scalar": 0}]);
    let plan = json!({
        "name": "linear",
        "parameters": [{"tensor": 0}, {"tensor": 1}],
        "scalars": [{"name": "M", "dtype": "int32", "is_size": true}],
        "tensors": [tensor("x", &m, "argument"), tensor("w", &n, "argument"), tensor("y", &m, "allocated")],
        "requires": [],
        "steps": [{"allocate": 2}, {"launch": {"kernel": 0, "arguments": operands}}],
        "results": [2],
    });
    let pointer = |index| json!({"pointer": {"index": index, "align": 16}});
    let row_tiles = json!({"op": ["div", {"op": ["add", {"var": 3}, {"const": 127}]}, {"const": 128}]});
    let entry = json!({
        "symbol": "linear", "requires": [], "threads": 256, "dynamic_shared_bytes": 0,
        "grid": [{"const": 32}, row_tiles, {"const": 1}],
        "arguments": [pointer(0), pointer(1), pointer(2), {"scalar": {"index": 3}}],
    });
    let (plan, entry) = (serde_json::from_value(plan).unwrap(), serde_json::from_value(entry).unwrap());
    let code = Code {
        target: "gfx942".into(),
        bytes: [&b"\x7FELF\x02\x01"[..], &[0; 58]].concat(),
        kernels: vec![vec![entry]],
    };
    internal::module(vec![plan], vec![code]).unwrap()
}
