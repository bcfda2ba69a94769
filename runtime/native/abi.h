/* The interface between a compiled program and the runtime that runs it. */
#ifndef OPC_ABI_H
#define OPC_ABI_H

/* An argument, a constant or a result, with strides in bytes. A Python number has rank 0. */
typedef struct {
    char *data;
    const __INTPTR_TYPE__ *shape, *strides;
} opc_array;

/* Does the share `first / chunks` to `last / chunks` of a kernel's work. */
typedef void opc_kernel(const void *args, __INT64_TYPE__ first, __INT64_TYPE__ last,
                        __INT64_TYPE__ chunks);

/* A user's external kernel, which gives 0 or its own code for a failure. See docs/extending.md. */
typedef int opc_external_kernel(void *const *data, const __INT64_TYPE__ *const *strides,
                                const __INT64_TYPE__ *shape, int rank, __INT64_TYPE__ count,
                                int device, void *stream);

/* A call of the program's external kernel number `entry`. The last of its arrays is the result.
 * For a gufunc, `shape` has that of each array in turn, `rank` is its length, and `count` is 1. */
typedef struct {
    int entry, arrays, rank;
    void *const *data;
    const __INT64_TYPE__ *const *strides, *shape, count;
} opc_step;

/* A fault is one of these, or OPC_RAISED plus the number of the program's own error. */
enum { OPC_STOPPED = -1, OPC_BAD_INDEX = 1, OPC_RAISED = 2 };

typedef struct opc_runtime opc_runtime;
struct opc_runtime {
    void (*launch)(opc_runtime *self, opc_kernel *kernel, const void *args, __INT64_TYPE__ chunks);
    int fault; /* 0 before a run. A kernel that meets a bad index skips the access and sets it. */

    /* The same two for a GPU. A kernel's one parameter is the struct at `args`; or, if that is over
     * 4096 bytes, a struct that holds only a pointer to a copy of it in device memory. No blocks
     * is no launch. A failure gives a status that is not 0, and the run returns it. */
    int (*launch_grid)(opc_runtime *self, int entry, const void *args, __SIZE_TYPE__ bytes,
                       __INT64_TYPE__ blocks, int threads);
    int *device_fault;

    /* On any device. A failure gives a status that is not 0, and the run returns it. */
    int (*call_out)(opc_runtime *self, const opc_step *step);

    /* The rest serve loops and branches. A function here that fails sets `fault` to OPC_STOPPED,
     * and keeps the reason. Once it sees any fault, the run returns 0 without finishing. */
    int step; /* The number of the next launch. Each adds 1, and a loop or a branch may set it. */
    /* For a CPU's kernels and any plan, on any thread, about once a millisecond. It gives `fault`,
     * after looking for an interrupt. */
    int (*poll)(opc_runtime *self);
    /* For a GPU. It waits for the launches, moves their fault into `fault`, and gives that. If
     * there is none, it has copied that many bytes, which may be 0, from the device. */
    int (*fetch)(opc_runtime *self, void *to, const char *from, __SIZE_TYPE__ bytes);
    /* Memory on the device for a temporary that has no bound, aligned to 64 bytes; or NULL. It lasts
     * until the run ends or the slot is asked for again, and starts with the slot's `kept` bytes. */
    char *(*reserve)(opc_runtime *self, int slot, __INT64_TYPE__ bytes, __INT64_TYPE__ kept);
    /* The same for a result whose shape the plan could not give, in C order. It is asked once. */
    char *(*place)(opc_runtime *self, int result, const __INT64_TYPE__ *shape);
    /* For a CPU's kernel, on any thread: a routine that needs no Python. It gives any `fault`. */
    int (*call_native)(opc_runtime *self, const opc_step *step);

    /* The processor's own, as machine.h numbers them. They may change speed, but never a result. */
    unsigned features;
};

/* Checks the arguments and gives the number of the check that failed, or else 0. Then `shapes`
 * holds the sizes of each result in turn, and `workspace` the bytes that a run needs. */
typedef int opc_plan_fn(const opc_array *arrays, __INTPTR_TYPE__ *shapes,
                        __INT64_TYPE__ *workspace);

/* Runs the kernels on arguments that passed. Constants follow the arguments, and then results. */
typedef int opc_run_fn(opc_runtime *runtime, const opc_array *arrays, char *workspace);

#endif
