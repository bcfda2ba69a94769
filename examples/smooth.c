/* An external kernel for `external_kernel.py`: a moving average along the last axis, in which
 * each element depends on the one before it, so that no elementwise body could compute it. */
#include <stdint.h>

enum { NEEDS_AN_AXIS = 1, BAD_WEIGHT = 2 };

/* The arrays are the signal, the weight of each new sample, and the result. */
int smooth_f32(void *const *data, const int64_t *const *strides, const int64_t *shape, int rank,
               int64_t count, int device, void *stream) {
    (void)device, (void)stream;
    if (rank == 0) return NEEDS_AN_AXIS;
    const int last = rank - 1;
    for (int64_t row = 0; row < count / shape[last]; row++) {
        char *at[3] = {data[0], data[1], data[2]};
        int64_t rest = row;
        for (int axis = last - 1; axis >= 0; rest /= shape[axis--]) {
            for (int k = 0; k < 3; k++) at[k] += rest % shape[axis] * strides[k][axis];
        }
        float level = *(float *)at[0];
        for (int64_t i = 0; i < shape[last]; i++) {
            const float sample = *(float *)at[0], weight = *(float *)at[1];
            if (!(weight >= 0 && weight <= 1)) return BAD_WEIGHT;
            *(float *)at[2] = level += weight * (sample - level);
            for (int k = 0; k < 3; k++) at[k] += strides[k][last];
        }
    }
    return 0;
}
