/* What the library exports, under each vendor's names. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76 };
enum { ARCHITECTURE_OFFSET = 1160, PROPERTIES_BYTES = 1472 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local Device *current[2] = {[HIP] = &devices[HIP][0]};

/* Those that act on the calling thread's current device. */

#define EXPORT __attribute__((visibility("default")))
#define ON_DEVICE(vendor, symbol, parameters, function, ...)                   \
    EXPORT int symbol parameters {                                             \
        if (!current[vendor]) return fail(INVALID_CONTEXT, "invalid context"); \
        pthread_mutex_lock(&lock);                                             \
        int status = function(current[vendor], __VA_ARGS__);                   \
        pthread_mutex_unlock(&lock);                                           \
        return status;                                                         \
    }
#define BOTH(hip, cuda, ...) ON_DEVICE(HIP, hip, __VA_ARGS__) ON_DEVICE(CUDA, cuda, __VA_ARGS__)
#define COPYING(hip, cuda, function, Source) \
    BOTH(hip, cuda, (void *to, Source from, size_t n, Stream *s), function, to, from, n, s)

BOTH(hipMalloc, cuMemAlloc_v2, (void **start, size_t n), allocate, start, n)
BOTH(hipFree, cuMemFree_v2, (void *start), release, start)
COPYING(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, upload, const void *)
COPYING(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, download, void *)
COPYING(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, copy, void *)
BOTH(hipMemsetD8Async, cuMemsetD8Async, (void *to, unsigned char value, size_t n, Stream *s), fill,
     to, value, n, s)
BOTH(hipStreamCreateWithFlags, cuStreamCreate, (Stream **s, unsigned f), create_stream, s, f)
BOTH(hipStreamDestroy, cuStreamDestroy_v2, (Stream *s), destroy_stream, s)
BOTH(hipStreamSynchronize, cuStreamSynchronize, (Stream *s), finish_stream, s)
ON_DEVICE(HIP, hipDeviceSynchronize, (void), finish_device, &current[HIP]->streams)
ON_DEVICE(CUDA, cuCtxSynchronize, (void), finish_device, &current[CUDA]->streams)
BOTH(hipStreamIsCapturing, cuStreamIsCapturing, (Stream *s, unsigned *is), is_capturing, s, is)
BOTH(hipStreamWaitEvent, cuStreamWaitEvent, (Stream *s, Event *e, unsigned f), wait_for_event, s, e,
     f)
BOTH(hipEventCreateWithFlags, cuEventCreate, (Event **e, unsigned f), create_event, e, f)
BOTH(hipEventDestroy, cuEventDestroy_v2, (Event *e), destroy_event, e)
BOTH(hipEventRecord, cuEventRecord, (Event *e, Stream *s), record, e, s)
BOTH(hipEventQuery, cuEventQuery, (Event *e), query_event, e)
BOTH(hipEventSynchronize, cuEventSynchronize, (Event *e), finish_event, e)
BOTH(hipEventElapsedTime, cuEventElapsedTime_v2, (float *t, Event *a, Event *b), elapsed, t, a, b)
BOTH(hipModuleLoadData, cuModuleLoadData, (Module **m, const void *image), load, m, image)
BOTH(hipModuleUnload, cuModuleUnload, (Module *m), unload, m)
BOTH(hipModuleGetFunction, cuModuleGetFunction, (Function **f, Module *m, const char *name),
     find_function, f, m, name)
BOTH(hipModuleLaunchKernel, cuLaunchKernel,
     (Function *f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
      unsigned shared, Stream *s, void **parameters, void **extra),
     launch, f, gx, gy, gz, bx, by, bz, shared, s, parameters, extra)

/* Those that need no current device. */

#define ALIKE(hip, cuda, parameters, ...) \
    EXPORT int hip parameters __VA_ARGS__ EXPORT int cuda parameters __VA_ARGS__

ALIKE(hipInit, cuInit, (unsigned flags), { return flags ? fail(INVALID_VALUE, "bad flags") : 0; })
ALIKE(hipGetDeviceCount, cuDeviceGetCount, (int *count), { return *count = DEVICES, 0; })
ALIKE(hipDeviceGet, cuDeviceGet, (int *device, int k), { return check_ordinal(*device = k); })
ALIKE(hipDeviceGetName, cuDeviceGetName, (char *name, int bytes, int device), {
    snprintf(name, bytes, "opc simulator");
    return check_ordinal(device);
})
ALIKE(hipDeviceTotalMem, cuDeviceTotalMem_v2, (size_t *bytes, int device), {
    *bytes = capacity;
    return check_ordinal(device);
})

EXPORT const char *hipGetErrorString(int status) { return status ? message : "no error"; }

EXPORT int hipGetLastError(void) { return 0; }

EXPORT int hipGetDevice(int *device) { return *device = current[HIP] - devices[HIP], 0; }

EXPORT int hipSetDevice(int device) {
    TRY(check_ordinal(device));
    current[HIP] = &devices[HIP][device];
    return 0;
}

EXPORT int hipGetDevicePropertiesR0600(void *properties, int device) {
    memset(properties, 0, PROPERTIES_BYTES);
    strcpy((char *)properties + ARCHITECTURE_OFFSET, "gfx942:sramecc+:xnack-");
    return check_ordinal(device);
}

EXPORT int cuGetErrorString(int status, const char **text) {
    return *text = status ? message : "no error", 0;
}

EXPORT int cuCtxGetCurrent(Device **context) { return *context = current[CUDA], 0; }

EXPORT int cuCtxSetCurrent(Device *context) { return current[CUDA] = context, 0; }

EXPORT int cuCtxGetDevice(int *device) {
    if (!current[CUDA]) return fail(INVALID_CONTEXT, "invalid device context");
    return *device = current[CUDA] - devices[CUDA], 0;
}

EXPORT int cuDevicePrimaryCtxRetain(Device **context, int device) {
    TRY(check_ordinal(device));
    *context = &devices[CUDA][device];
    return 0;
}

EXPORT int cuDeviceGetAttribute(int *value, unsigned attribute, int device) {
    if (attribute != CUDA_CAPABILITY_MAJOR && attribute != CUDA_CAPABILITY_MINOR) {
        return fail(INVALID_VALUE, "the simulator lacks attribute %u", attribute);
    }
    *value = attribute == CUDA_CAPABILITY_MAJOR ? 9 : 0;
    return check_ordinal(device);
}

/* For tests: sets the bytes that each device has, and gives what they were. */
EXPORT size_t opc_sim_set_capacity(size_t bytes) {
    size_t before = capacity;
    capacity = bytes;
    return before;
}

EXPORT void opc_sim_set_captured(bool are_captured) { are_streams_captured = are_captured; }

/* For tests: how many of each there have been. */
EXPORT uint64_t opc_sim_launches(void) { return counts.launches; }
EXPORT uint64_t opc_sim_loads(void) { return counts.loads; }
EXPORT uint64_t opc_sim_unloads(void) { return counts.unloads; }
EXPORT uint64_t opc_sim_uploads(void) { return counts.uploads; }
