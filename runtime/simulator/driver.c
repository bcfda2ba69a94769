/* A library with the entry points of both vendors' drivers, as far as opc uses them. It has two
 * HIP devices with warps of 64, and two CUDA devices with warps of 32.
 *
 * It is as lazy as a GPU may be: a stream's work runs only when something waits for it, and no
 * stream waits for another unless it is told to, not even the null stream. Unlike a GPU, it reports
 * a failed kernel once, and then carries on. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "grid.h"

/* The vendors agree on these numbers. */
enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    NOT_READY = 600,
    LAUNCH_FAILED = 719,
};
enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };
enum { CUDA_CAPABILITY_MAJOR = 75, CUDA_CAPABILITY_MINOR = 76 };
enum { ARCHITECTURE_OFFSET = 1160, PROPERTIES_BYTES = 1472 };

enum { DEVICES = 2, MOST_PARAMETER_BYTES = 4096, STAGED_BYTES = 64 << 10, MESSAGE = 320 };
typedef enum { HIP, CUDA } Vendor;

/* Streams, events and modules start with their device, which is NULL once they are destroyed. They
 * are never freed, so that a stale handle is an error and not a crash. */
typedef struct Device Device;
typedef struct Work Work;

typedef struct Stream {
    Device *device;
    Work *first, *last;
    uint64_t issued, finished;
    struct Stream *next;
} Stream;

typedef struct {
    Device *device;
    Stream *stream;
    uint64_t position;
    bool is_timed;
    double milliseconds;
} Event;

typedef struct {
    Device *device;
    void *library;
} Module;

typedef struct {
    Module *module;
    const opc_sim_kernel *kernel;
} Function;

struct Work {
    Work *next;
    enum { COPY, FILL, RECORD, WAIT, LAUNCH } kind;
    void *to;
    const void *from;
    size_t bytes;
    Event *event, awaited;
    Function function;
    unsigned blocks, threads;
    _Alignas(16) char data[];
};

typedef struct {
    char *start;
    size_t bytes;
} Range;

struct Device {
    Stream streams; /* The null stream, which heads the list of them. */
    void *ranges;
    size_t used;
    char failure[MESSAGE];
};

static Device devices[2][DEVICES];
static size_t capacity = (size_t)2 << 30;
static uint64_t launches;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local Device *current[2] = {[HIP] = &devices[HIP][0]};
static _Thread_local char message[MESSAGE];

__attribute__((format(printf, 2, 3))) static int fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

#define TRY(call)                  \
    do {                           \
        int status = (call);       \
        if (status) return status; \
    } while (0)

static unsigned warp_of(const Device *device) { return device < devices[CUDA] ? 64 : 32; }

static int check_ordinal(int ordinal) {
    return ordinal >= 0 && ordinal < DEVICES ? 0 : fail(INVALID_DEVICE, "invalid device ordinal");
}

static int check_handle(const Device *device, const void *handle) {
    const Device *owner = handle ? *(Device *const *)handle : NULL;
    if (owner == device) return 0;
    return fail(INVALID_HANDLE, "invalid handle: it %s",
                owner ? "belongs to a device that is not the current one" : "was destroyed");
}

static int new_handle(Device *device, void *handle, size_t bytes) {
    Device **made = calloc(1, bytes);
    if (!made) return fail(OUT_OF_MEMORY, "out of memory");
    *made = device;
    *(void **)handle = made;
    return 0;
}

/* Streams and events. */

static void drain(Stream *stream, uint64_t position);

static void perform(Stream *stream, const Work *work) {
    Device *device = stream->device;
    const char *failure = NULL;
    struct timespec now;
    switch (work->kind) {
    case COPY: memcpy(work->to, work->from, work->bytes); break;
    case FILL: memset(work->to, work->data[0], work->bytes); break;
    case WAIT: drain(work->awaited.stream, work->awaited.position); break;
    case RECORD:
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
        break;
    case LAUNCH:
        failure = work->function.module->device
                      ? run_grid(work->function.kernel, work->data, work->blocks, work->threads,
                                 warp_of(device))
                      : "a module was unloaded before its kernel ran";
    }
    if (failure && !*device->failure) snprintf(device->failure, MESSAGE, "%s", failure);
}

static void drain(Stream *stream, uint64_t position) {
    while (stream && stream->finished < position) {
        Work *work = stream->first;
        perform(stream, work);
        stream->first = work->next;
        stream->finished++;
        free(work);
    }
}

static int report(Device *device) {
    int status = *device->failure ? fail(LAUNCH_FAILED, "launch failure: %s", device->failure) : 0;
    *device->failure = 0;
    return status;
}

static int find_stream(Device *device, Stream **stream) {
    if (*stream) return check_handle(device, *stream);
    *stream = &device->streams;
    (*stream)->device = device;
    return 0;
}

/* The work gets a copy of `data`, which is also what it copies from if it has no other source. */
static int enqueue(Device *device, Stream *stream, Work work, const void *data, size_t bytes) {
    TRY(find_stream(device, &stream));
    Work *kept = malloc(sizeof work + bytes);
    if (!kept) return fail(OUT_OF_MEMORY, "out of memory");
    *kept = work;
    if (data) kept->from = memcpy(kept->data, data, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = kept;
    stream->last = kept;
    stream->issued++;
    return 0;
}

static int create_stream(Device *device, Stream **stream, unsigned flags) {
    if (flags & ~STREAM_NON_BLOCKING) return fail(INVALID_VALUE, "invalid flags for a stream");
    TRY(new_handle(device, stream, sizeof **stream));
    (*stream)->next = device->streams.next;
    device->streams.next = *stream;
    return 0;
}

static int destroy_stream(Device *device, Stream *stream) {
    TRY(check_handle(device, stream));
    drain(stream, stream->issued);
    stream->device = NULL;
    return 0;
}

static int finish_stream(Device *device, Stream *stream) {
    TRY(find_stream(device, &stream));
    drain(stream, stream->issued);
    return report(device);
}

static int finish_device(Device *device, Stream *streams) {
    for (Stream *each = streams; each; each = each->next) drain(each, each->issued);
    return report(device);
}

/* There are no graphs here. */
static int is_capturing(Device *device, Stream *stream, unsigned *status) {
    *status = 0;
    return find_stream(device, &stream);
}

static int create_event(Device *device, Event **event, unsigned flags) {
    TRY(new_handle(device, event, sizeof **event));
    (*event)->is_timed = !(flags & EVENT_DISABLE_TIMING);
    return 0;
}

static int destroy_event(Device *device, Event *event) {
    TRY(check_handle(device, event));
    event->device = NULL;
    return 0;
}

static int record(Device *device, Event *event, Stream *stream) {
    TRY(check_handle(device, event));
    TRY(find_stream(device, &stream));
    TRY(enqueue(device, stream, (Work){.kind = RECORD, .event = event}, NULL, 0));
    event->stream = stream, event->position = stream->issued;
    return 0;
}

static int wait_for_event(Device *device, Stream *stream, Event *event, unsigned flags) {
    if (flags) return fail(INVALID_VALUE, "invalid flags for a wait");
    TRY(check_handle(device, event));
    return enqueue(device, stream, (Work){.kind = WAIT, .awaited = *event}, NULL, 0);
}

static int query_event(Device *device, Event *event) {
    TRY(check_handle(device, event));
    bool is_pending = event->stream && event->stream->finished < event->position;
    return is_pending ? fail(NOT_READY, "device not ready") : 0;
}

static int finish_event(Device *device, Event *event) {
    TRY(check_handle(device, event));
    drain(event->stream, event->position);
    return report(device);
}

static int elapsed(Device *device, float *milliseconds, Event *start, Event *end) {
    TRY(query_event(device, start));
    TRY(query_event(device, end));
    if (!start->stream || !end->stream || !start->is_timed || !end->is_timed) {
        return fail(INVALID_HANDLE, "invalid handle: the event holds no time");
    }
    *milliseconds = end->milliseconds - start->milliseconds;
    return 0;
}

/* Memory. */

static int compare_ranges(const void *left, const void *right) {
    const Range *a = left, *b = right;
    return a->start + a->bytes <= b->start ? -1 : b->start + b->bytes <= a->start;
}

static Range *range_at(Device *device, const void *address) {
    Range **found = tfind(&(Range){(char *)address, 1}, &device->ranges, compare_ranges);
    return found ? *found : NULL;
}

static int check_range(Device *device, const void *start, size_t bytes) {
    const Range *range = range_at(device, start);
    if (range && bytes <= (size_t)(range->start + range->bytes - (const char *)start)) return 0;
    return fail(INVALID_VALUE, "invalid argument: the memory is not all on the current device");
}

static int allocate(Device *device, void **start, size_t bytes) {
    if (!bytes) return fail(INVALID_VALUE, "invalid argument: 0 bytes");
    bool fits = bytes <= capacity && device->used + bytes <= capacity;
    Range *range = fits ? malloc(sizeof *range) : NULL;
    if (range && posix_memalign(start, 256, bytes) == 0) {
        *range = (Range){memset(*start, JUNK, bytes), bytes};
        if (tsearch(range, &device->ranges, compare_ranges)) return device->used += bytes, 0;
        free(*start);
    }
    free(range);
    return fail(OUT_OF_MEMORY, "out of memory");
}

static int release(Device *device, void *start) {
    Range *range = range_at(device, start);
    if (!range || range->start != start) return fail(INVALID_VALUE, "invalid device pointer");
    /* HIP promises to wait for the device first. CUDA does not. */
    for (Stream *each = &device->streams; each && warp_of(device) == 64; each = each->next) {
        drain(each, each->issued);
    }
    tdelete(range, &device->ranges, compare_ranges);
    device->used -= range->bytes;
    free(memset(start, JUNK, range->bytes));
    free(range);
    return 0;
}

/* A small source is taken to be pageable, and so is read at once. A large one, to be pinned. */
static int upload(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    Work work = {.kind = COPY, .to = to, .from = from, .bytes = bytes};
    bool is_staged = bytes <= STAGED_BYTES;
    return enqueue(device, stream, work, is_staged ? from : NULL, is_staged ? bytes : 0);
}

static int download(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, from, bytes));
    Work work = {.kind = COPY, .to = to, .from = from, .bytes = bytes};
    return enqueue(device, stream, work, NULL, 0);
}

static int copy(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    return download(device, to, from, bytes, stream);
}

static int fill(Device *device, void *to, unsigned char value, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    return enqueue(device, stream, (Work){.kind = FILL, .to = to, .bytes = bytes}, &value, 1);
}

/* Modules. An image is "opcsim", the warp's width in two digits, a 64-bit length, and then a
 * shared library of that length. */

static int load(Device *device, Module **module, const char *image) {
    static unsigned count; /* The loader knows a library by its name, so no name may come twice. */
    if (strncmp(image, warp_of(device) == 64 ? "opcsim64" : "opcsim32", 8) != 0) {
        return fail(INVALID_IMAGE, "device kernel image is invalid");
    }
    uint64_t bytes;
    memcpy(&bytes, image + 8, sizeof bytes);
    char path[4096];
    const char *folder = getenv("TMPDIR");
    snprintf(path, sizeof path, "%s/opc-%u-XXXXXX", folder && *folder ? folder : "/tmp", count++);
    int file = mkstemp(path);
    if (file < 0) return fail(INVALID_IMAGE, "cannot create %.200s", path);
    bool is_written = write(file, image + 16, bytes) == (ssize_t)bytes;
    close(file);
    void *library = is_written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    unlink(path);
    if (!library) return fail(INVALID_IMAGE, "%s", is_written ? dlerror() : "the disk is full");
    TRY(new_handle(device, module, sizeof **module));
    (*module)->library = library;
    return 0;
}

static int unload(Device *device, Module *module) {
    TRY(check_handle(device, module));
    dlclose(module->library);
    module->device = NULL;
    return 0;
}

static int find_function(Device *device, Function **function, Module *module, const char *name) {
    TRY(check_handle(device, module));
    char symbol[strlen(name) + sizeof "_simulated"];
    snprintf(symbol, sizeof symbol, "%s_simulated", name);
    const opc_sim_kernel *kernel = dlsym(module->library, symbol);
    if (!kernel) return fail(NOT_FOUND, "named symbol not found");
    TRY(new_handle(device, function, sizeof **function));
    **function = (Function){module, kernel};
    return 0;
}

static int launch(Device *device, Function *function, unsigned blocks, unsigned grid_y,
                  unsigned grid_z, unsigned threads, unsigned block_y, unsigned block_z,
                  unsigned shared, Stream *stream, void **parameters, void **extra) {
    TRY(check_handle(device, function ? function->module : NULL));
    const opc_sim_kernel *kernel = function->kernel;
    uint64_t most_blocks = warp_of(device) == 64 && threads > 1 ? UINT32_MAX / threads : INT32_MAX;
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared || extra ||
        !parameters) {
        return fail(INVALID_VALUE, "only one axis, static shared memory and kernelParams work");
    }
    if (!threads || threads > MOST_THREADS || threads > kernel->most_threads) {
        return fail(INVALID_VALUE, "invalid configuration: a block of %u threads", threads);
    }
    if (!blocks || blocks > most_blocks) {
        return fail(INVALID_VALUE, "invalid configuration: a grid of %u blocks", blocks);
    }
    if (kernel->bytes > MOST_PARAMETER_BYTES) {
        return fail(INVALID_VALUE, "invalid configuration: %zu bytes of parameters", kernel->bytes);
    }
    Work work = {.kind = LAUNCH, .function = *function, .blocks = blocks, .threads = threads};
    TRY(enqueue(device, stream, work, parameters[0], kernel->bytes));
    launches++;
    return 0;
}

/* The entry points. First, those that act on the calling thread's current device. */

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
#define COPYING(hip, cuda, function) \
    BOTH(hip, cuda, (void *to, const void *from, size_t n, Stream *s), function, to, from, n, s)

BOTH(hipMalloc, cuMemAlloc_v2, (void **start, size_t n), allocate, start, n)
BOTH(hipFree, cuMemFree_v2, (void *start), release, start)
COPYING(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, upload)
COPYING(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, download)
COPYING(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, copy)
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

EXPORT int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute != CUDA_CAPABILITY_MAJOR && attribute != CUDA_CAPABILITY_MINOR) {
        return fail(INVALID_VALUE, "the simulator lacks attribute %d", attribute);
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

/* For tests: how many kernels have been launched. */
EXPORT uint64_t opc_sim_launches(void) { return launches; }
