// The HIP library that the plugin opens. It counts some calls on their way to the emulator, and also the heap's.

#define _GNU_SOURCE
#include "spy.h"

#include <dlfcn.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

_Thread_local Counts counts;

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t bytes) { return counts.host_allocations++, __libc_malloc(bytes); }
void *calloc(size_t items, size_t bytes) { return counts.host_allocations++, __libc_calloc(items, bytes); }
void *realloc(void *old, size_t bytes) { return counts.host_allocations++, __libc_realloc(old, bytes); }

int hipMalloc(void **address, size_t bytes) { return counts.device_allocations++, NEXT(hipMalloc)(address, bytes); }

int hipModuleLoadData(void **module, const void *image) {
    return counts.device_allocations++, NEXT(hipModuleLoadData)(module, image);
}

int hipModuleLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned u, unsigned v, unsigned w,
                          unsigned shared, void *stream, void **parameters, void **extra) {
    // What the emulator allocates is not the plugin's doing.
    Counts after = counts;
    after.launches++, after.last_stream = stream;
    int status = NEXT(hipModuleLaunchKernel)(function, x, y, z, u, v, w, shared, stream, parameters, extra);
    return counts = after, status;
}
