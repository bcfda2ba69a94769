#include "buffers.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, MOST_BUFFERS = 256 };

/* A ring of idle buffers. The head's `older` is the one given back last, the likeliest in cache. */
static opc_buffer idle = {.newer = &idle, .older = &idle};
static size_t idle_bytes, idle_count;

size_t opc_pooled_bytes(void) { return idle_bytes; }

size_t opc_pool_limit(void) {
    static size_t limit;
    if (!limit) {
        size_t share = (size_t)sysconf(_SC_PHYS_PAGES) / 16 * (size_t)sysconf(_SC_PAGESIZE);
        limit = share < (size_t)1 << 30 ? share : (size_t)1 << 30;
    }
    return limit;
}

/* Eight sizes to each doubling, so that arrays of nearly one size share buffers. */
static size_t size_class(size_t bytes) {
    size_t step = OPC_PAGE;
    while (step * 16 < bytes) step *= 2;
    return (bytes + step - 1) / step * step;
}

static char *allocate(size_t bytes) {
    if (bytes < HUGE_PAGE) return aligned_alloc(OPC_PAGE, bytes);
    char *start = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + bytes, HUGE_PAGE - skipped);
#ifdef MADV_HUGEPAGE
    madvise(start + skipped, bytes, MADV_HUGEPAGE);
#endif
    return start + skipped;
}

static void destroy(opc_buffer *buffer) {
    if (buffer->bytes < HUGE_PAGE) free(buffer->data);
    else munmap(buffer->data, buffer->bytes);
    free(buffer);
}

static opc_buffer *detach(opc_buffer *buffer) {
    buffer->newer->older = buffer->older;
    buffer->older->newer = buffer->newer;
    idle_bytes -= buffer->bytes;
    idle_count--;
    return buffer;
}

void opc_empty_pool(void) {
    while (idle_count) destroy(detach(idle.newer));
}

opc_buffer *opc_buffer_take(size_t bytes) {
    if (bytes > SIZE_MAX / 4) return NULL;
    bytes = size_class(bytes);
    for (opc_buffer *buffer = idle.older; buffer != &idle; buffer = buffer->older) {
        if (buffer->bytes == bytes) return detach(buffer);
    }
    opc_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer) return NULL;
    buffer->bytes = bytes;
    while (!(buffer->data = allocate(bytes)) && idle_count) destroy(detach(idle.newer));
    if (buffer->data) return buffer;
    free(buffer);
    return NULL;
}

void opc_buffer_give_back(opc_buffer *buffer) {
    if (buffer->bytes > opc_pool_limit()) {
        destroy(buffer);
        return;
    }
    buffer->newer = &idle;
    buffer->older = idle.older;
    idle.older = buffer->older->newer = buffer;
    idle_bytes += buffer->bytes;
    idle_count++;
    while (idle_bytes > opc_pool_limit() || idle_count > MOST_BUFFERS) destroy(detach(idle.newer));
}
