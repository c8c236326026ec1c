// wavetile's runtime. Generated from bindings/c/src/lib.rs.
//
// Handles can be freed in any order, and freeing null does nothing. Threads can share any handle but a wt_function.
// A result is written only on success.
#ifndef WAVETILE_H
#define WAVETILE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// A later release may add statuses.
typedef int32_t wt_status;
enum {
    WT_OK = 0,
    WT_ERROR_INTERNAL = 1,
    WT_ERROR_NO_DEVICE = 2,
    WT_ERROR_ARGUMENT = 3,
    WT_ERROR_TARGET = 4,
    WT_ERROR_MODULE = 5,
    WT_ERROR_WEIGHTS = 6,
    WT_ERROR_IO = 7,
    WT_ERROR_OUT_OF_MEMORY = 8,
    WT_ERROR_FAULT = 9,
    WT_ERROR_ASSERTION = 10,
    WT_ERROR_TIMEOUT = 11,
    WT_ERROR_FORKED = 12,
    WT_ERROR_DRIVER = 13,
};

typedef struct wt_device wt_device;
typedef struct wt_stream wt_stream;
typedef struct wt_module wt_module;
typedef struct wt_function wt_function;
typedef struct wt_params wt_params;
typedef struct wt_tensor wt_tensor;

// Why this thread's last failure failed. The text lasts until its next.
const char *wt_error_message(void);

// Opens a GPU. `driver` is "hip", "hsa" or "cuda", or null for the first that finds any.
wt_status wt_device_open(const char *driver, uint32_t ordinal, wt_device **device);

// The target id to compile for, such as "gfx942:sramecc+:xnack-". The text lasts as long as the handle.
wt_status wt_device_target(const wt_device *device, const char **target);

// Limits each wait for the device's work. Zero is no limit.
wt_status wt_device_set_timeout(const wt_device *device, uint64_t milliseconds);

// Waits for the work on the device's own stream.
wt_status wt_device_synchronize(const wt_device *device);

wt_status wt_device_free(wt_device *device);

// Uses a hipStream_t or CUstream of the caller's, which must outlive the handle. Null is the default stream.
wt_status wt_stream_borrow(const wt_device *device, void *raw, wt_stream **stream);

// Waits for the stream's work.
wt_status wt_stream_synchronize(const wt_stream *stream);

// Waits for the stream's work. If that fails, the caller's stream must be kept until the device is freed.
wt_status wt_stream_free(wt_stream *stream);

// Reads a bundle. It holds machine code, so trust it as you would a program.
wt_status wt_module_load(const char *path, wt_module **module);

// Reads a bundle from memory, which is not needed afterwards.
wt_status wt_module_from_bytes(const void *data, size_t bytes, wt_module **module);

wt_status wt_module_free(wt_module *module);

// Opens a safetensors file, the index of a sharded checkpoint, or a model's folder. Weights are read when they
// are first needed, and take at most `budget` bytes on the device. Zero is no limit.
wt_status wt_params_open(const wt_device *device, const char *path, uint64_t budget, wt_params **params);

// Reads every weight now.
wt_status wt_params_load(const wt_params *params);

wt_status wt_params_free(wt_params *params);

// Copies a row-major array to the device. `dtype` is a name such as "float16", and `bytes` must fit the shape.
wt_status wt_tensor_upload(const wt_device *device, const char *dtype, size_t rank, const uint64_t *shape, const void *data, size_t bytes, wt_tensor **tensor);

// A contiguous tensor of zeros.
wt_status wt_tensor_zeros(const wt_device *device, const char *dtype, size_t rank, const uint64_t *shape, wt_tensor **tensor);

// A tensor over the caller's device memory, which must outlive the work on it. `strides` count elements, and
// null is contiguous. The caller orders its own work on that memory with ours.
wt_status wt_tensor_borrow(const wt_device *device, uint64_t address, const char *dtype, size_t rank, const uint64_t *shape, const uint64_t *strides, wt_tensor **tensor);

// The name of the element type. The text lasts as long as the handle.
wt_status wt_tensor_dtype(const wt_tensor *tensor, const char **dtype);

// The extents, outermost first, and the strides in elements. They last as long as the handle.
wt_status wt_tensor_shape(const wt_tensor *tensor, size_t *rank, const uint64_t **shape, const uint64_t **strides);

// The device address of the first element.
wt_status wt_tensor_address(const wt_tensor *tensor, uint64_t *address);

// Waits for the work that writes a tensor, and copies it out in row-major order. `bytes` must be its size.
wt_status wt_tensor_download(const wt_tensor *tensor, void *data, size_t bytes);

// The memory is kept for the work that still uses it.
wt_status wt_tensor_free(wt_tensor *tensor);

// Loads a module's code on a device, and finds one of its functions.
wt_status wt_function_load(const wt_device *device, const wt_module *module, const char *name, wt_function **function);

// What it takes and returns, as a script would declare it. The text lasts as long as the handle.
wt_status wt_function_signature(const wt_function *function, const char **signature);

// From now on, hands the driver each call's launches as one graph, where it has graphs.
wt_status wt_function_use_graphs(wt_function *function);

// Adds an argument to the next call: the next in order if `name` is null, else the parameter of that name, or
// the memory for the result of that name.
wt_status wt_pass_tensor(wt_function *function, const char *name, const wt_tensor *tensor);

wt_status wt_pass_params(wt_function *function, const char *name, const wt_params *params);

// A bool is 0 or 1.
wt_status wt_pass_int(wt_function *function, const char *name, int64_t value);

wt_status wt_pass_float(wt_function *function, const char *name, double value);

// Names the safetensors file for what the next call gives to T.io.store.
wt_status wt_pass_store(wt_function *function, const char *path);

// Checks the arguments and enqueues the work, on the device's own stream if `stream` is null. `count` must be the
// number of results, each a new handle. Whatever the status, the next call starts with no arguments.
wt_status wt_call(wt_function *function, const wt_stream *stream, wt_tensor **results, size_t count);

// Waits for the function's work.
wt_status wt_function_free(wt_function *function);

#ifdef __cplusplus
}
#endif

#endif
