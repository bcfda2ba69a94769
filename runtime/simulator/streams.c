/* Streams and events. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "driver.h"

enum { STREAM_NON_BLOCKING = 1, EVENT_DISABLE_TIMING = 2 };
enum { STREAM_LEGACY = 1, STREAM_PER_THREAD = 2 }; /* Handles, here both of the null stream. */
enum { MOST_PENDING = 4096 }; /* As on a GPU, the host can get only so far ahead of a stream. */

static void perform(Stream *stream, const Work *work) {
    Device *device = stream->device;
    const char *failure = NULL;
    struct timespec now;
    switch (work->kind) {
    case COPY: memcpy(work->to, work->from, work->bytes); break;
    case FILL: memset(work->to, work->data[0], work->bytes); break;
    case WAIT: drain(work->awaited.stream, work->awaited.issued); break;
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

void drain(Stream *stream, uint64_t count) {
    while (stream && stream->finished < count) {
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

/* ROCm 6.2 has no name for the null stream but 0. */
static bool is_default(Device *device, Stream *stream) {
    uintptr_t handle = (uintptr_t)stream;
    return !handle || handle == STREAM_PER_THREAD || (handle == STREAM_LEGACY && !is_hip(device));
}

static int find_stream(Device *device, Stream **stream) {
    if ((uintptr_t)*stream == STREAM_LEGACY && is_hip(device)) {
        return fail(INVALID_HANDLE, "invalid handle: HIP has no stream 1");
    }
    if (!is_default(device, *stream)) return check_handle(device, *stream);
    *stream = &device->streams;
    (*stream)->device = device;
    return 0;
}

/* The work gets a copy of `data`, which is also what it copies from if it has no other source. */
int enqueue(Device *device, Stream *stream, Work work, const void *data, size_t bytes) {
    TRY(find_stream(device, &stream));
    Work *kept = malloc(sizeof work + bytes);
    if (!kept) return fail(OUT_OF_MEMORY, "out of memory");
    *kept = work;
    if (data) kept->from = memcpy(kept->data, data, bytes);
    *(stream->first ? &stream->last->next : &stream->first) = kept;
    stream->last = kept;
    if (++stream->issued > MOST_PENDING) drain(stream, stream->issued - MOST_PENDING);
    return 0;
}

/* In ROCm 6.2 and 6.3, a copy from pageable memory waits for its stream. */
int wait_if_hip(Device *device, Stream *stream) {
    TRY(find_stream(device, &stream));
    if (is_hip(device)) drain(stream, stream->issued);
    return 0;
}

int create_stream(Device *device, Stream **stream, unsigned flags) {
    if (flags & ~STREAM_NON_BLOCKING) return fail(INVALID_VALUE, "invalid flags for a stream");
    TRY(new_handle(device, stream, sizeof **stream));
    (*stream)->next = device->streams.next;
    device->streams.next = *stream;
    return 0;
}

int destroy_stream(Device *device, Stream *stream) {
    TRY(check_handle(device, stream));
    drain(stream, stream->issued);
    stream->device = NULL;
    return 0;
}

int finish_stream(Device *device, Stream *stream) {
    TRY(find_stream(device, &stream));
    drain(stream, stream->issued);
    return report(device);
}

int finish_device(Device *device, Stream *streams) {
    for (Stream *each = streams; each; each = each->next) drain(each, each->issued);
    return report(device);
}

/* There are no graphs here, but a test may pretend. */
int is_capturing(Device *device, Stream *stream, unsigned *status) {
    *status = stream && are_streams_captured;
    return find_stream(device, &stream);
}

int create_event(Device *device, Event **event, unsigned flags) {
    TRY(new_handle(device, event, sizeof **event));
    (*event)->is_timed = !(flags & EVENT_DISABLE_TIMING);
    return 0;
}

int destroy_event(Device *device, Event *event) {
    TRY(check_handle(device, event));
    event->device = NULL;
    return 0;
}

int record(Device *device, Event *event, Stream *stream) {
    TRY(check_handle(device, event));
    TRY(find_stream(device, &stream));
    TRY(enqueue(device, stream, (Work){.kind = RECORD, .event = event}, NULL, 0));
    event->stream = stream, event->issued = stream->issued;
    return 0;
}

/* HIP reads the stream that an event was recorded on, even if that has been freed. */
static int check_event(Device *device, Event *event) {
    TRY(check_handle(device, event));
    if (!is_hip(device) || !event->stream || event->stream->device) return 0;
    return fail(INVALID_HANDLE, "use after free: the event's stream was destroyed");
}

int wait_for_event(Device *device, Stream *stream, Event *event, unsigned flags) {
    if (flags) return fail(INVALID_VALUE, "invalid flags for a wait");
    TRY(check_event(device, event));
    return enqueue(device, stream, (Work){.kind = WAIT, .awaited = *event}, NULL, 0);
}

int query_event(Device *device, Event *event) {
    TRY(check_no_capture());
    TRY(check_event(device, event));
    bool is_pending = event->stream && event->stream->finished < event->issued;
    return is_pending ? fail(NOT_READY, "device not ready") : 0;
}

int finish_event(Device *device, Event *event) {
    TRY(check_event(device, event));
    drain(event->stream, event->issued);
    return report(device);
}

int elapsed(Device *device, float *milliseconds, Event *start, Event *end) {
    TRY(query_event(device, start));
    TRY(query_event(device, end));
    if (!start->stream || !end->stream || !start->is_timed || !end->is_timed) {
        return fail(INVALID_HANDLE, "invalid handle: the event holds no time");
    }
    *milliseconds = end->milliseconds - start->milliseconds;
    return 0;
}
