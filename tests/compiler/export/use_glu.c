/* A user's program, in both C11 and C++: use_glu DATA THREADS. DATA holds grad, x and the expected
 * result for the shape (2, 4, 6). Each thread also runs a case large enough for the pool. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "glu.h"

#define REQUIRE(condition)                                                             \
    if (!(condition)) {                                                                \
        fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #condition, glu_last_error()); \
        exit(1);                                                                       \
    }

static struct {
    float grad[24], x[48], expected[48];
} data;

/* `copies` of the case side by side along axis 1, with `step` floats between elements. */
static opc_tensor make(const float *values, int64_t halves, int64_t copies, int64_t step) {
    int64_t *sizes = (int64_t *)malloc(6 * sizeof *sizes), half = 24 * copies;
    float *memory = (float *)malloc(halves * half * step * sizeof *memory);
    for (int64_t k = 0; values && k < halves * half; k++) {
        memory[k * step] = values[k / half * 24 + k % 24];
    }
    const int64_t wanted[6] = {halves, 4 * copies, 6, half * step, 6 * step, step};
    memcpy(sizes, wanted, sizeof wanted);
    opc_tensor tensor = {memory, {OPC_DEVICE_CPU, 0},          3, {OPC_DTYPE_FLOAT, 32, 1},
                         sizes,  step == 1 ? NULL : sizes + 3, 0};
    return tensor;
}

static void run(int64_t copies, int64_t step) {
    opc_tensor grad = make(data.grad, 1, copies, step), x = make(data.x, 2, copies, step),
               out = make(NULL, 2, copies, 1);
    size_t bytes;
    out.shape[1] = 0;
    REQUIRE(glu_output_shapes(&grad, &x, &out) == OPC_OK && out.shape[1] == 4 * copies);
    REQUIRE(glu_workspace_size(&grad, &x, &out, &bytes) == OPC_OK);
    void *workspace = bytes ? malloc(bytes) : NULL;
    REQUIRE(glu(&grad, &x, &out, workspace, bytes, NULL) == OPC_OK && glu_check(NULL) == OPC_OK);
    for (int64_t k = 0, half = 24 * copies; k < 2 * half; k++) {
        REQUIRE(fabs(((float *)out.data)[k] - data.expected[k / half * 24 + k % 24]) < 1e-6);
    }
    opc_tensor *all[] = {&grad, &x, &out};
    for (int k = 0; k < 3; k++) free(all[k]->data), free(all[k]->shape);
    free(workspace);
}

static void *work(void *number) {
    opc_tensor wrong = make(NULL, 1, 1, 1);
    char expected[32];
    REQUIRE(!*glu_last_error());
    wrong.ndim = 10 + *(int *)number;
    REQUIRE(glu(&wrong, &wrong, &wrong, NULL, 0, NULL) == OPC_ERROR_RANK);
    for (int round = 0; round < 6; round++) {
        run(1, 1 + round % 2);
        run(2000, 1 + round % 2);
        REQUIRE((*(int *)number % 2 ? glu_load() : glu_unload()) == OPC_OK);
    }
    snprintf(expected, sizeof expected, "grad has rank %d,", wrong.ndim);
    REQUIRE(strstr(glu_last_error(), expected));
    free(wrong.data), free(wrong.shape);
    return NULL;
}

int main(int count, char **arguments) {
    FILE *file = count == 3 ? fopen(arguments[1], "rb") : NULL;
    REQUIRE(OPC_ABI_VERSION == 1 && file && fread(&data, sizeof data, 1, file) == 1);
    fclose(file);
    pthread_t threads[8];
    int numbers[8], used = atoi(arguments[2]);
    for (int k = 0; k < used; k++) {
        numbers[k] = k;
        REQUIRE(pthread_create(&threads[k], NULL, work, &numbers[k]) == 0);
    }
    for (int k = 0; k < used; k++) pthread_join(threads[k], NULL);
    REQUIRE(glu_unload() == OPC_OK);
    puts("right");
    return 0;
}
