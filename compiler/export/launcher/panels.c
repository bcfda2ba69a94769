/* Packs constants for the matmuls of the chosen target, as `runtime/compiled/panels.py` does. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER; /* Only unloading is a writer. */
static pthread_mutex_t packing = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_packed;

/* Some neighbouring axes of a view, taken as one. */
typedef struct { const int64_t *shape, *strides; int rank; } axes;

static int64_t length_of(axes own) {
    int64_t length = 1;
    for (int k = 0; k < own.rank; k++) length *= own.shape[k];
    return length;
}

static int64_t offset_in(axes own, int64_t index) {
    int64_t offset = 0;
    for (int k = own.rank - 1; k >= 0; index /= own.shape[k--]) {
        offset += index % own.shape[k] * own.strides[k];
    }
    return offset;
}

static void copy(char *to, const char *from, int size) {
    switch (size) { /* With a constant size, this is no call. */
    case 1: *to = *from; break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, size);
    }
}

/* Packs the columns from `first` on into a panel, and gives its end. */
static char *pack_panel(const opc_panels *panels, char *to, const char *from, axes rows,
                        axes columns, int64_t first) {
    const int64_t depth = length_of(rows);
    const int64_t count = opc_least(panels->width, length_of(columns) - first);
    const int size = panels->size, group = panels->group, step = panels->width * group * size;
    int64_t offsets[count];
    for (int64_t k = 0; k < count; k++) offsets[k] = offset_in(columns, first + k);
    for (int64_t row = 0; row < depth; to += step) {
        memset(to, 0, step);
        for (int place = 0; place < group && row < depth; place++, row++) {
            const char *start = from + offset_in(rows, row);
            for (int64_t k = 0; k < count; k++) {
                copy(to + (k * group + place) * size, start + offsets[k], size);
            }
        }
    }
    return to;
}

static void pack(const opc_panels *panels, char *to, const char *from) {
    const int last = panels->rank - panels->column_axes, first = last - panels->row_axes;
    const axes batch = {panels->shape, panels->strides, first};
    const axes rows = {panels->shape + first, panels->strides + first, panels->row_axes};
    const axes columns = {panels->shape + last, panels->strides + last, panels->column_axes};
    for (int64_t matrix = 0; matrix < length_of(batch); matrix++) {
        for (int64_t column = 0; column < length_of(columns); column += panels->width) {
            to = pack_panel(panels, to, from + offset_in(batch, matrix), rows, columns, column);
        }
    }
}

static int pack_all(const opc_target *target) {
    for (int k = 0; k < opc_this.panel_count; k++) {
        const opc_panels *panels = &opc_this.panels[k];
        if (!(panels->targets >> (target - opc_this.targets) & 1)) continue;
        if (!opc_this.packed[k] && posix_memalign(&opc_this.packed[k], 64, panels->bytes)) {
            return opc_fail(OPC_ERROR_MEMORY, "there is no memory for %zu bytes of packed weights",
                            panels->bytes);
        }
        pack(panels, opc_this.packed[k], opc_this.constants + panels->offset);
    }
    is_packed = true;
    return OPC_OK;
}

/* The threads that held the locks are not in the child. */
static void unlock_in_child(void) {
    pthread_rwlock_init(&in_use, NULL);
    pthread_mutex_init(&packing, NULL);
}

static void handle_forks(void) { pthread_atfork(NULL, NULL, unlock_in_child); }

static void watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
}

int opc_hold_panels(const opc_target *target) {
    if (!opc_this.panel_count) return OPC_OK;
    watch_forks();
    pthread_rwlock_rdlock(&in_use);
    if (is_packed) return OPC_OK;
    pthread_mutex_lock(&packing);
    int error = is_packed ? OPC_OK : pack_all(target);
    pthread_mutex_unlock(&packing);
    if (error) pthread_rwlock_unlock(&in_use);
    return error;
}

void opc_release_panels(void) {
    if (opc_this.panel_count) pthread_rwlock_unlock(&in_use);
}

void opc_free_panels(void) {
    if (!opc_this.panel_count) return;
    watch_forks();
    pthread_rwlock_wrlock(&in_use);
    is_packed = false;
    for (int k = 0; k < opc_this.panel_count; k++) {
        void *memory = opc_this.packed[k];
        opc_this.packed[k] = NULL;
        free(memory);
    }
    pthread_rwlock_unlock(&in_use);
}
