//! What a call costs on top of the driver: a GEMM's checks and packing, over a HIP that does nothing.

use std::ffi::c_int;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::json;
use wavetile_ir::launch::Code;
use wavetile_runtime::internal::{self, Allocation};
use wavetile_runtime::{DType, Result, args, hip};

fn idle_hip() -> &'static hip::Api {
    extern "C" fn succeed() -> hip::Status {
        hip::SUCCESS
    }
    unsafe extern "C" fn one(count: *mut c_int) -> hip::Status {
        // SAFETY: HIP's callers pass a place for the answer.
        unsafe { *count = 1 };
        hip::SUCCESS
    }
    unsafe extern "C" fn describe(properties: *mut hip::DeviceProperties, _: c_int) -> hip::Status {
        // SAFETY: as above.
        unsafe { &mut *properties }.gcn_arch_name[..6].copy_from_slice(b"gfx942");
        hip::SUCCESS
    }
    unsafe extern "C" fn malloc(address: *mut *mut std::ffi::c_void, bytes: usize) -> hip::Status {
        static NEXT: AtomicUsize = AtomicUsize::new(256);
        // SAFETY: as above.
        unsafe { *address = NEXT.fetch_add(bytes, Ordering::Relaxed) as _ };
        hip::SUCCESS
    }
    // SAFETY: the table is all function pointers, and in the C convention a function may ignore its arguments.
    let idle: hip::Api = unsafe { std::mem::transmute([succeed as *const (); hip::Api::SYMBOLS.len()]) };
    Box::leak(Box::new(hip::Api { get_device_count: one, get_device_properties: describe, malloc, ..idle }))
}

fn main() -> Result<()> {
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
    // SAFETY: nothing here reads or writes device memory, so the table need not.
    let device = unsafe { internal::device(idle_hip(), None, 0, Allocation::Pooled, ()) }?;
    let linear = device.load(&internal::module(vec![plan], vec![code])?)?.function("linear")?;
    let matrix = || device.empty(DType::F16, &[4096, 4096]);
    let (x, w, y) = (matrix()?, matrix()?, matrix()?);
    for (case, args) in
        [("output supplied", args![&x, &w].output(&y)), ("output from the pool", args![&x, &w])]
    {
        const CALLS: u32 = 10_000;
        let round = |_| {
            let start = Instant::now();
            (0..CALLS).try_for_each(|_| linear.call(black_box(args.clone())).map(drop))?;
            Ok(start.elapsed() / CALLS)
        };
        let mut rounds = (0..101).map(round).collect::<Result<Vec<_>>>()?;
        rounds.sort();
        println!("{case}: median {:?} a call, best {:?}", rounds[50], rounds[0]);
    }
    Ok(())
}
