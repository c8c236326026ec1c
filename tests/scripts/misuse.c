// Uses the C library wrongly, and the parts of it that the example leaves out: misuse BUNDLE CHECKPOINT
#include <stdio.h>
#include <string.h>

#include "wavetile.h"

#define EXPECT(call, status, text)                                               \
    if ((call) != (status) || !strstr(wt_error_message(), text)) {               \
        fprintf(stderr, "line %d: %s\n", __LINE__, wt_error_message());          \
        return 1;                                                                \
    }
#define OK(call) EXPECT(call, WT_OK, "")

int main(int argc, char **argv) {
    const uint64_t shape[] = {2, 3}, *extents, *strides;
    float values[] = {1, 2, 3, 4, 5, 6};
    const char *text;
    size_t rank;
    uint64_t address;
    wt_module *module;
    wt_device *device;
    wt_stream *stream;
    wt_function *layer;
    wt_params *weights;
    wt_tensor *x, *row, *out, *y;

    EXPECT(wt_module_load(argv[argc - 1], &module), WT_ERROR_MODULE, "not a bundle");
    EXPECT(wt_module_load(NULL, &module), WT_ERROR_ARGUMENT, "`path` is null");
    EXPECT(wt_module_from_bytes(NULL, 5, &module), WT_ERROR_ARGUMENT, "`data` is null");
    EXPECT(wt_module_load(argv[1], NULL), WT_ERROR_ARGUMENT, "is null");
    EXPECT(wt_device_open("metal", 0, &device), WT_ERROR_ARGUMENT, "no driver `metal`");
    EXPECT(wt_device_open("hip", 9, &device), WT_ERROR_NO_DEVICE, "no HIP device 9");
    OK(wt_module_load(argv[1], &module) || wt_device_open("hip", 0, &device) || wt_device_set_timeout(device, 60000));
    EXPECT(wt_function_load(device, module, "lair", &layer), WT_ERROR_ARGUMENT, "the nearest is `layer`");
    EXPECT(wt_params_open(device, "absent", 0, &weights), WT_ERROR_IO, "absent");
    EXPECT(wt_tensor_upload(device, "real", 2, shape, values, 24, &x), WT_ERROR_ARGUMENT, "no element type `real`");
    EXPECT(wt_tensor_upload(device, "float32", 2, shape, values, 20, &x), WT_ERROR_ARGUMENT, "20");
    OK(wt_function_load(device, module, "layer", &layer) || wt_params_open(device, argv[2], 12, &weights));
    OK(wt_params_load(weights) || wt_tensor_upload(device, "float32", 2, shape, values, 24, &x));
    OK(wt_pass_tensor(layer, NULL, x));
    EXPECT(wt_call(layer, NULL, &y, 1), WT_ERROR_ARGUMENT, "`weights` is missing");
    EXPECT(wt_call(layer, NULL, &y, 0), WT_ERROR_ARGUMENT, "room for 0 results");
    EXPECT(wt_tensor_download(x, values, 4), WT_ERROR_ARGUMENT, "has 24 bytes, not 4");

    OK(wt_device_target(device, &text) || strncmp(text, "gfx942", 6));
    OK(wt_function_signature(layer, &text) || !strstr(text, "shift: float32"));
    OK(wt_tensor_address(x, &address) || wt_stream_borrow(device, NULL, &stream) || wt_function_use_graphs(layer));
    OK(wt_tensor_borrow(device, address + 12, "float32", 2, (uint64_t[]){1, 3}, NULL, &row));
    OK(wt_tensor_zeros(device, "float32", 2, (uint64_t[]){1, 3}, &out));
    OK(wt_pass_tensor(layer, "y", out) || wt_pass_int(layer, "shift", -1) || wt_pass_params(layer, "weights", weights));
    OK(wt_pass_tensor(layer, NULL, row) || wt_call(layer, stream, &y, 1));
    OK(wt_device_synchronize(device) || wt_device_free(device) || wt_module_free(module) || wt_function_free(layer));
    OK(wt_tensor_dtype(y, &text) || strcmp(text, "float32") || wt_tensor_shape(y, &rank, &extents, &strides));
    OK(rank != 2 || extents[1] != 3 || strides[0] != 3 || wt_tensor_download(out, values, 12));
    printf("%g %g %g\n", values[0], values[1], values[2]);
    OK(wt_stream_free(stream) || wt_params_free(weights) || wt_tensor_free(NULL));
    return wt_tensor_free(x) || wt_tensor_free(row) || wt_tensor_free(out) || wt_tensor_free(y);
}
