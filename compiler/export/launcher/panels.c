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

static uint32_t widen_f16(uint16_t half) {
    uint32_t sign = (uint32_t)(half >> 15) << 31, rest = half & 0x7fff, bits;
    if (rest >= 0x7c00) return sign | 0x7f800000 | rest << 13;
    if (rest >= 0x0400) return sign | ((rest << 13) + ((127 - 15) << 23));
    float subnormal = (float)rest * 0x1p-24f;
    memcpy(&bits, &subnormal, sizeof bits);
    return sign | bits;
}

/* One row of one panel. */
static void copy_row(const opc_panels *panels, char *to, const char *from, int64_t count) {
    int64_t stride = panels->strides[panels->rank - 1];
    int size = panels->size;
    for (int64_t k = 0; k < count; k++, to += size, from += stride) {
        if (panels->conversion != OPC_AS_IT_IS) {
            uint16_t half;
            memcpy(&half, from, sizeof half);
            bool is_f16 = panels->conversion == OPC_FROM_F16;
            uint32_t bits = is_f16 ? widen_f16(half) : (uint32_t)half << 16;
            memcpy(to, &bits, sizeof bits);
        } else if (size == 4) { /* With a constant size, this is no call. */
            memcpy(to, from, 4);
        } else if (size == 8) {
            memcpy(to, from, 8);
        } else {
            memcpy(to, from, size);
        }
    }
    memset(to, 0, (panels->width - count) * size);
}

/* Packs the matrices from this axis on, and gives the end of what it wrote. */
static char *pack(const opc_panels *panels, int axis, char *to, const char *from) {
    const int64_t *shape = panels->shape + axis, *strides = panels->strides + axis;
    if (axis < panels->rank - 2) {
        for (int64_t k = 0; k < *shape; k++) to = pack(panels, axis + 1, to, from + k * *strides);
        return to;
    }
    for (int64_t column = 0; column < shape[1]; column += panels->width) {
        int64_t count = opc_least(panels->width, shape[1] - column);
        for (int64_t row = 0; row < shape[0]; row++, to += panels->width * panels->size) {
            copy_row(panels, to, from + row * strides[0] + column * strides[1], count);
        }
    }
    return to;
}

static int pack_all(const opc_target *target) {
    for (int k = 0; k < opc_this.panel_count; k++) {
        const opc_panels *panels = &opc_this.panels[k];
        if (!(panels->targets >> (target - opc_this.targets) & 1)) continue;
        if (!opc_this.packed[k] && posix_memalign(&opc_this.packed[k], 64, panels->bytes)) {
            return opc_fail(OPC_ERROR_MEMORY, "there is no memory for %zu bytes of packed weights",
                            panels->bytes);
        }
        pack(panels, 0, opc_this.packed[k], opc_this.constants + panels->offset);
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
