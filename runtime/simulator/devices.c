/* The devices, their handles, and the message of a failure. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

Counts counts;
bool are_streams_captured;

Device devices[2][DEVICES];
_Thread_local char message[MESSAGE];

int fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

bool is_hip(const Device *device) { return device < devices[CUDA]; }

unsigned warp_of(const Device *device) { return is_hip(device) ? 64 : 32; }

int check_ordinal(int ordinal) {
    return ordinal >= 0 && ordinal < DEVICES ? 0 : fail(INVALID_DEVICE, "invalid device ordinal");
}

int check_no_capture(void) {
    if (!are_streams_captured) return 0;
    return fail(CAPTURE_UNSUPPORTED, "operation not permitted when stream is capturing");
}

int check_handle(const Device *device, const void *handle) {
    const Device *owner = handle ? *(Device *const *)handle : NULL;
    if (owner == device) return 0;
    return fail(INVALID_HANDLE, "invalid handle: it %s",
                owner ? "belongs to a device that is not the current one" : "was destroyed");
}

int new_handle(Device *device, void *handle, size_t bytes) {
    Device **made = calloc(1, bytes);
    if (!made) return fail(OUT_OF_MEMORY, "out of memory");
    *made = device;
    *(void **)handle = made;
    return 0;
}
