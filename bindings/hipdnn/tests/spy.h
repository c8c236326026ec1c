// What the host needs of HIP, and what `spy.c` counts in each thread.

#include <stddef.h>

int hipSetDevice(int), hipMalloc(void **, size_t), hipFree(void *), hipMemcpyAsync(void *, const void *, size_t, int, void *);
int hipStreamCreateWithFlags(void **, unsigned), hipStreamSynchronize(void *), hipStreamDestroy(void *);
int hipStreamBeginCapture(void *, int), hipStreamEndCapture(void *, void **), hipGraphLaunch(void *, void *);
int hipGraphInstantiateWithFlags(void **, void *, unsigned long long), hipGraphDestroy(void *), hipGraphExecDestroy(void *);
const char *hipGetErrorString(int);

typedef struct {
    long launches;
    // Of device memory, and of code.
    long device_allocations;
    long host_allocations;
    void *last_stream;
} Counts;

extern _Thread_local Counts counts __attribute__((tls_model("initial-exec")));
