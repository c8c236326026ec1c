// Runs layer.py's program on a GPU: layer BUNDLE CHECKPOINT
#include <stdio.h>

#include "wavetile.h"

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: layer BUNDLE CHECKPOINT\n");
        return 2;
    }
    const uint64_t shape[] = {2, 3};
    float values[] = {1, 2, 3, 4, 5, 6};
    wt_module *module = NULL;
    wt_device *device = NULL;
    wt_function *layer = NULL;
    wt_params *weights = NULL;
    wt_tensor *x = NULL, *y = NULL;

    int failed = wt_module_load(argv[1], &module)
        || wt_device_open(NULL, 0, &device)
        || wt_function_load(device, module, "layer", &layer)
        || wt_params_open(device, argv[2], 0, &weights)
        || wt_tensor_upload(device, "float32", 2, shape, values, sizeof values, &x)
        || wt_pass_tensor(layer, NULL, x)
        || wt_pass_params(layer, NULL, weights)
        || wt_pass_float(layer, "shift", 0.5)
        || wt_call(layer, NULL, &y, 1)
        || wt_tensor_download(y, values, sizeof values);
    if (failed) {
        fprintf(stderr, "error: %s\n", wt_error_message());
    } else {
        for (int i = 0; i < 6; i++) printf("%g%c", values[i], i < 5 ? ' ' : '\n');
    }

    wt_tensor_free(y);
    wt_tensor_free(x);
    wt_params_free(weights);
    wt_function_free(layer);
    wt_device_free(device);
    wt_module_free(module);
    return failed;
}
