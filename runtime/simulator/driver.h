/* A library with the entry points of both vendors' drivers, as far as opc uses them. So the
 * runtime, and the launcher of an exported library, run against it unchanged. It has two HIP
 * devices with warps of 64, and two CUDA devices with warps of 32.
 *
 * It is as lazy as a GPU may be: a stream's work runs only when something waits for it, and no
 * stream waits for another unless it is told to, not even the null stream. Unlike a GPU, it reports
 * a failed kernel once, and then carries on. */
#ifndef OPC_SIM_DRIVER_H
#define OPC_SIM_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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
    CAPTURE_UNSUPPORTED = 900,
};

enum { DEVICES = 2, MESSAGE = 320 };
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
    uint64_t issued; /* The stream's count when it was recorded. */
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

struct Device {
    Stream streams; /* The null stream, which heads the list of them. */
    void *ranges;
    size_t used;
    char failure[MESSAGE];
};

#define TRY(call)                  \
    do {                           \
        int status = (call);       \
        if (status) return status; \
    } while (0)

/* What tests may read and set. */
typedef struct {
    uint64_t launches, loads, unloads, uploads;
} Counts;
extern Counts counts;
extern bool are_streams_captured;
/* For the calls that would spoil a capture. */
int check_no_capture(void);

/* devices.c */
extern Device devices[2][DEVICES];
extern _Thread_local char message[MESSAGE]; /* Of this thread's last failure. */
__attribute__((format(printf, 2, 3))) int fail(int status, const char *format, ...);
bool is_hip(const Device *device);
unsigned warp_of(const Device *device);
int check_ordinal(int ordinal);
int check_handle(const Device *device, const void *handle);
int new_handle(Device *device, void *handle, size_t bytes);

/* streams.c */
void drain(Stream *stream, uint64_t count);
int enqueue(Device *device, Stream *stream, Work work, const void *data, size_t bytes);
int wait_if_hip(Device *device, Stream *stream);
int create_stream(Device *device, Stream **stream, unsigned flags);
int destroy_stream(Device *device, Stream *stream);
int finish_stream(Device *device, Stream *stream);
int finish_device(Device *device, Stream *streams);
int is_capturing(Device *device, Stream *stream, unsigned *status);
int create_event(Device *device, Event **event, unsigned flags);
int destroy_event(Device *device, Event *event);
int record(Device *device, Event *event, Stream *stream);
int wait_for_event(Device *device, Stream *stream, Event *event, unsigned flags);
int query_event(Device *device, Event *event);
int finish_event(Device *device, Event *event);
int elapsed(Device *device, float *milliseconds, Event *start, Event *end);

/* memory.c */
extern size_t capacity; /* Of each device, in bytes. */
int allocate(Device *device, void **start, size_t bytes);
int release(Device *device, void *start);
int upload(Device *device, void *to, const void *from, size_t bytes, Stream *stream);
int download(Device *device, void *to, const void *from, size_t bytes, Stream *stream);
int copy(Device *device, void *to, const void *from, size_t bytes, Stream *stream);
int fill(Device *device, void *to, unsigned char value, size_t bytes, Stream *stream);

/* modules.c */
int load(Device *device, Module **module, const char *image);
int unload(Device *device, Module *module);
int find_function(Device *device, Function **function, Module *module, const char *name);
int launch(Device *device, Function *function, unsigned blocks, unsigned grid_y,
           unsigned grid_z, unsigned threads, unsigned block_y, unsigned block_z,
           unsigned shared, Stream *stream, void **parameters, void **extra);

#endif
