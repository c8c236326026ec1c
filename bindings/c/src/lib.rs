//! wavetile's runtime as a C library. `include/wavetile.h` is its interface, and it offers nothing to Rust.

mod ffi;

use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::time::Duration;

use wavetile_runtime::{Arg, Args, DType, Device, Function, HostTensor, Module, Params, Result, Stream};

use crate::ffi::{Out, STATUSES, Text, c_text, exports, items, need, refusal, spell};

/// With the texts that C is lent.
struct Gpu(Device, CString);
struct Tensor(wavetile_runtime::Tensor, CString);

/// A function, with the arguments of its next call.
struct FunctionHandle {
    function: Function,
    signature: CString,
    arguments: Vec<(Option<String>, Value)>,
    store: Option<PathBuf>,
}

enum Value {
    Tensor(wavetile_runtime::Tensor),
    Params(Params),
    Int(i64),
    Float(f64),
}

spell! {
    (Gpu) => "wt_device ";
    (Stream) => "wt_stream ";
    (Module) => "wt_module ";
    (FunctionHandle) => "wt_function ";
    (Params) => "wt_params ";
    (Tensor) => "wt_tensor ";
}

impl Tensor {
    fn new(tensor: wavetile_runtime::Tensor) -> Box<Tensor> {
        let dtype = c_text(tensor.dtype());
        Box::new(Tensor(tensor, dtype))
    }
}

fn dtype_named(name: Text) -> Result<DType> {
    let name = need(name.optional(), "dtype")?;
    DType::from_name(&name).ok_or_else(|| refusal(format!("there is no element type `{name}`")))
}

fn pass(function: Option<&mut FunctionHandle>, name: Text, value: Value) -> Result<()> {
    need(function, "function").map(|call| call.arguments.push((name.optional(), value)))
}

fn free<T>(handle: Option<Box<T>>) -> Result<()> {
    drop(handle);
    Ok(())
}

exports! {
    /// Opens a GPU. `driver` is "hip", "hsa" or "cuda", or null for the first that finds any.
    fn wt_device_open(driver: Text, ordinal: u32, device: Out<Box<Gpu>>) {
        let open = match driver.optional().as_deref() {
            None => Device::open,
            Some("hip") => Device::hip,
            Some("hsa") => Device::hsa,
            Some("cuda") => Device::cuda,
            Some(other) => return Err(refusal(format!("there is no driver `{other}`; there are hip, hsa and cuda"))),
        };
        device.fill(|| open(ordinal).map(|device| Box::new(Gpu(device.clone(), c_text(device.target())))))
    }

    /// The target id to compile for, such as "gfx942:sramecc+:xnack-". The text lasts as long as the handle.
    fn wt_device_target(device: Option<&Gpu>, target: Out<*const c_char>) {
        target.fill(|| Ok(need(device, "device")?.1.as_ptr()))
    }

    /// Limits each wait for the device's work. Zero is no limit.
    fn wt_device_set_timeout(device: Option<&Gpu>, milliseconds: u64) {
        need(device, "device").map(|gpu| gpu.0.set_timeout((milliseconds > 0).then(|| Duration::from_millis(milliseconds))))
    }

    /// Waits for the work on the device's own stream.
    fn wt_device_synchronize(device: Option<&Gpu>) { need(device, "device")?.0.synchronize() }

    fn wt_device_free(device: Option<Box<Gpu>>) { free(device) }

    /// Uses a hipStream_t or CUstream of the caller's, which must outlive the handle. Null is the default stream.
    fn wt_stream_borrow(device: Option<&Gpu>, raw: *mut c_void, stream: Out<Box<Stream>>) {
        // SAFETY: the header asks for a stream of this device.
        stream.fill(|| unsafe { need(device, "device")?.0.borrow_stream(raw) }.map(Box::new))
    }

    /// Waits for the stream's work.
    fn wt_stream_synchronize(stream: Option<&Stream>) { need(stream, "stream")?.synchronize() }

    /// Waits for the stream's work. If that fails, the caller's stream must be kept until the device is freed.
    fn wt_stream_free(stream: Option<Box<Stream>>) { stream.map_or(Ok(()), |stream| stream.synchronize()) }

    /// Reads a bundle. It holds machine code, so trust it as you would a program.
    fn wt_module_load(path: Text, module: Out<Box<Module>>) { module.fill(|| Module::load(path.path()?).map(Box::new)) }

    /// Reads a bundle from memory, which is not needed afterwards.
    fn wt_module_from_bytes(data: *const c_void, bytes: usize, module: Out<Box<Module>>) {
        // SAFETY: the header asks for this many bytes.
        module.fill(|| Module::from_bytes(unsafe { items(data.cast(), bytes, "data") }?).map(Box::new))
    }

    fn wt_module_free(module: Option<Box<Module>>) { free(module) }

    /// Opens a safetensors file, the index of a sharded checkpoint, or a model's folder. Weights are read when they
    /// are first needed, and take at most `budget` bytes on the device. Zero is no limit.
    fn wt_params_open(device: Option<&Gpu>, path: Text, budget: u64, params: Out<Box<Params>>) {
        params.fill(|| {
            let params = Params::open(&need(device, "device")?.0, path.path()?)?;
            params.set_budget((budget > 0).then_some(budget)).map(|()| Box::new(params))
        })
    }

    /// Reads every weight now.
    fn wt_params_load(params: Option<&Params>) { need(params, "params")?.load(|_, _| ()) }

    fn wt_params_free(params: Option<Box<Params>>) { free(params) }

    /// Copies a row-major array to the device. `dtype` is a name such as "float16", and `bytes` must fit the shape.
    fn wt_tensor_upload(
        device: Option<&Gpu>, dtype: Text, rank: usize, shape: *const u64, data: *const c_void, bytes: usize,
        tensor: Out<Box<Tensor>>
    ) {
        // SAFETY: the header asks for this many extents and bytes.
        let (shape, data) = unsafe { (items(shape, rank, "shape")?, items(data.cast::<u8>(), bytes, "data")?) };
        let host = HostTensor::from_bytes(dtype_named(dtype)?, shape, data.to_vec())?;
        tensor.fill(|| need(device, "device")?.0.upload(&host).map(Tensor::new))
    }

    /// A contiguous tensor of zeros.
    fn wt_tensor_zeros(device: Option<&Gpu>, dtype: Text, rank: usize, shape: *const u64, tensor: Out<Box<Tensor>>) {
        // SAFETY: the header asks for this many extents.
        let shape = unsafe { items(shape, rank, "shape") }?;
        tensor.fill(|| need(device, "device")?.0.zeros(dtype_named(dtype)?, shape).map(Tensor::new))
    }

    /// A tensor over the caller's device memory, which must outlive the work on it. `strides` count elements, and
    /// null is contiguous. The caller orders its own work on that memory with ours.
    fn wt_tensor_borrow(
        device: Option<&Gpu>, address: u64, dtype: Text, rank: usize, shape: *const u64, strides: *const u64,
        tensor: Out<Box<Tensor>>
    ) {
        // SAFETY: the header asks for this many extents and strides, and for memory of this device.
        tensor.fill(|| unsafe {
            let (shape, strides) = (items(shape, rank, "shape")?, items(strides, rank, "strides").ok());
            need(device, "device")?.0.borrow_tensor(address, dtype_named(dtype)?, shape, strides, ()).map(Tensor::new)
        })
    }

    /// The name of the element type. The text lasts as long as the handle.
    fn wt_tensor_dtype(tensor: Option<&Tensor>, dtype: Out<*const c_char>) { dtype.fill(|| Ok(need(tensor, "tensor")?.1.as_ptr())) }

    /// The extents, outermost first, and the strides in elements. They last as long as the handle.
    fn wt_tensor_shape(tensor: Option<&Tensor>, rank: Out<usize>, shape: Out<*const u64>, strides: Out<*const u64>) {
        let Tensor(tensor, _) = need(tensor, "tensor")?;
        rank.set(tensor.shape().len())?;
        shape.set(tensor.shape().as_ptr())?;
        strides.fill(|| Ok(tensor.strides().as_ptr()))
    }

    /// The device address of the first element.
    fn wt_tensor_address(tensor: Option<&Tensor>, address: Out<u64>) { address.fill(|| Ok(need(tensor, "tensor")?.0.address())) }

    /// Waits for the work that writes a tensor, and copies it out in row-major order. `bytes` must be its size.
    fn wt_tensor_download(tensor: Option<&Tensor>, data: *mut c_void, bytes: usize) {
        let host = need(tensor, "tensor")?.0.download()?;
        if host.bytes().len() != bytes {
            return Err(refusal(format!("the tensor has {} bytes, not {bytes}", host.bytes().len())));
        }
        need((!data.is_null() || bytes == 0).then_some(()), "data")?;
        // SAFETY: the header asks for room for this many bytes.
        unsafe { data.cast::<u8>().copy_from(host.bytes().as_ptr(), bytes) };
        Ok(())
    }

    /// The memory is kept for the work that still uses it.
    fn wt_tensor_free(tensor: Option<Box<Tensor>>) { free(tensor) }

    /// Loads a module's code on a device, and finds one of its functions.
    fn wt_function_load(device: Option<&Gpu>, module: Option<&Module>, name: Text, function: Out<Box<FunctionHandle>>) {
        function.fill(|| {
            let loaded = need(device, "device")?.0.load(need(module, "module")?)?;
            let function = loaded.function(&need(name.optional(), "name")?)?;
            Ok(Box::new(FunctionHandle { signature: c_text(function.signature()), function, arguments: Vec::new(), store: None }))
        })
    }

    /// What it takes and returns, as a script would declare it. The text lasts as long as the handle.
    fn wt_function_signature(function: Option<&FunctionHandle>, signature: Out<*const c_char>) {
        signature.fill(|| Ok(need(function, "function")?.signature.as_ptr()))
    }

    /// From now on, hands the driver each call's launches as one graph, where it has graphs.
    fn wt_function_use_graphs(function: Option<&mut FunctionHandle>) {
        need(function, "function").map(|call| call.function = call.function.with_graphs())
    }

    /// Adds an argument to the next call: the next in order if `name` is null, else the parameter of that name, or
    /// the memory for the result of that name.
    fn wt_pass_tensor(function: Option<&mut FunctionHandle>, name: Text, tensor: Option<&Tensor>) {
        pass(function, name, Value::Tensor(need(tensor, "tensor")?.0.clone()))
    }

    fn wt_pass_params(function: Option<&mut FunctionHandle>, name: Text, params: Option<&Params>) {
        pass(function, name, Value::Params(need(params, "params")?.clone()))
    }

    /// A bool is 0 or 1.
    fn wt_pass_int(function: Option<&mut FunctionHandle>, name: Text, value: i64) { pass(function, name, Value::Int(value)) }

    fn wt_pass_float(function: Option<&mut FunctionHandle>, name: Text, value: f64) { pass(function, name, Value::Float(value)) }

    /// Names the safetensors file for what the next call gives to T.io.store.
    fn wt_pass_store(function: Option<&mut FunctionHandle>, path: Text) {
        need(function, "function")?.store = Some(path.path()?.to_owned());
        Ok(())
    }

    /// Checks the arguments and enqueues the work, on the device's own stream if `stream` is null. `count` must be the
    /// number of results, each a new handle. Whatever the status, the next call starts with no arguments.
    fn wt_call(function: Option<&mut FunctionHandle>, stream: Option<&Stream>, results: Out<Box<Tensor>>, count: usize) {
        let FunctionHandle { function, arguments, store, .. } = need(function, "function")?;
        let (arguments, store, signature) = (std::mem::take(arguments), store.take(), function.signature());
        if count != signature.results().len() {
            return Err(refusal(format!("there is room for {count} results of {signature}")));
        }
        let args = arguments.iter().fold(Args::new(), |args, (name, value)| {
            let value: Arg = match value {
                Value::Tensor(tensor) => tensor.into(),
                Value::Params(params) => params.into(),
                Value::Int(value) => (*value).into(),
                Value::Float(value) => (*value).into(),
            };
            if let Some(name) = name { args.named(name, value) } else { args.arg(value) }
        });
        let args = store.iter().fold(args, Args::store_in);
        let outputs = if let Some(stream) = stream { function.call_on(stream, args) } else { function.call(args) }?;
        // SAFETY: the header asks for room for `count`.
        outputs.iter().enumerate().try_for_each(|(at, own)| unsafe { results.at(at) }.fill(|| Ok(Tensor::new(own.clone()))))
    }

    /// Waits for the function's work.
    fn wt_function_free(function: Option<Box<FunctionHandle>>) { free(function) }
}

#[unsafe(no_mangle)]
extern "C" fn wt_error_message() -> *const c_char {
    ffi::message()
}

/// The text of `include/wavetile.h`, for the test that keeps it current.
#[doc(hidden)]
pub fn header() -> String {
    let statuses: String =
        (2..).zip(STATUSES).map(|(value, (name, _))| format!("    WT_ERROR_{name} = {value},\n")).collect();
    let handles = ["device", "stream", "module", "function", "params", "tensor"];
    let handles: String = handles.map(|name| format!("typedef struct wt_{name} wt_{name};\n")).concat();
    format!(
        "// wavetile's runtime. Generated from bindings/c/src/lib.rs.
//
// Handles can be freed in any order, and freeing null does nothing. Threads can share any handle but a wt_function.
// A result is written only on success.
#ifndef WAVETILE_H
#define WAVETILE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

// A later release may add statuses.
typedef int32_t wt_status;
enum {{
    WT_OK = 0,
    WT_ERROR_INTERNAL = 1,
{statuses}}};

{handles}
// Why this thread's last failure failed. The text lasts until its next.
const char *wt_error_message(void);

{}
#ifdef __cplusplus
}}
#endif

#endif
",
        declarations().join("\n")
    )
}
