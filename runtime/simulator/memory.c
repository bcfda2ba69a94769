/* Device memory, and the copies and fills of it. */
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { STAGED_BYTES = 64 << 10 };

typedef struct {
    char *start;
    size_t bytes;
} Range;

size_t capacity = (size_t)2 << 30;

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

int allocate(Device *device, void **start, size_t bytes) {
    TRY(check_no_capture());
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

int release(Device *device, void *start) {
    TRY(check_no_capture());
    Range *range = range_at(device, start);
    if (!range || range->start != start) return fail(INVALID_VALUE, "invalid device pointer");
    /* HIP promises to wait for the device first. CUDA does not. */
    for (Stream *each = &device->streams; each && is_hip(device); each = each->next) {
        drain(each, each->issued);
    }
    tdelete(range, &device->ranges, compare_ranges);
    device->used -= range->bytes;
    free(memset(start, JUNK, range->bytes));
    free(range);
    return 0;
}

/* A small source is taken to be pageable, and so is read at once. A large one, to be pinned. */
int upload(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    Work work = {.kind = COPY, .to = to, .from = from, .bytes = bytes};
    bool is_staged = bytes <= STAGED_BYTES;
    counts.uploads++;
    if (is_staged) TRY(wait_if_hip(device, stream));
    return enqueue(device, stream, work, is_staged ? from : NULL, is_staged ? bytes : 0);
}

int download(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, from, bytes));
    Work work = {.kind = COPY, .to = to, .from = from, .bytes = bytes};
    return enqueue(device, stream, work, NULL, 0);
}

int copy(Device *device, void *to, const void *from, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    return download(device, to, from, bytes, stream);
}

int fill(Device *device, void *to, unsigned char value, size_t bytes, Stream *stream) {
    TRY(check_range(device, to, bytes));
    return enqueue(device, stream, (Work){.kind = FILL, .to = to, .bytes = bytes}, &value, 1);
}
