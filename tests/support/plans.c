/* A host plan that uses all of the runtime table, as `plans.py` describes. Its inputs are
 * `i64 x[n]`, which it updates, a mode and a count. Its result is late. */
typedef __INT64_TYPE__ i64;

enum { COLLECT, RAISE, BAD_INDEX, SPIN, SPIN_IN_A_WORKER, SLEEP, REPEAT, RESERVE, PLACE };
enum { ADD, WAIT };

typedef struct {
    i64 *to, value;
    int *fault, code;
    opc_runtime *runtime;
} Args;

int opc_plan(const opc_array *arrays, __INTPTR_TYPE__ *shapes, i64 *workspace) {
    shapes[0] = *workspace = 0;
    shapes[1] = arrays[0].shape[0];
    return 0;
}

#define KERNEL(name) static void name(const void *packed, i64 first, i64 last, i64 chunks)
#define ARGS ((const Args *)packed)

KERNEL(add) {
    *ARGS->to += ARGS->value;
    if (ARGS->code) __atomic_store_n(ARGS->fault, ARGS->code, __ATOMIC_RELAXED);
}

int usleep(unsigned);

/* The caller's chunks end once a worker has one, and that takes `value` milliseconds. */
KERNEL(spin) {
    if (last <= chunks / 2) {
        for (int k = 0; k < 200 && !__atomic_load_n(ARGS->to, __ATOMIC_RELAXED); k++) usleep(100);
        return;
    }
    __atomic_store_n(ARGS->to, 1, __ATOMIC_RELAXED);
    for (i64 k = 0; k < ARGS->value && !ARGS->runtime->poll(ARGS->runtime); k++) usleep(1000);
}

/* As an ordinary kernel, it never polls. */
KERNEL(sleep_through) { usleep((last - first) * ARGS->value); }

static int increase(opc_runtime *runtime, i64 *to, i64 value, int code) {
    Args args = {to, value, runtime->device_fault ? runtime->device_fault : &runtime->fault, code};
    runtime->step = ADD;
    if (runtime->device_fault) return runtime->launch_grid(runtime, 0, &args, sizeof args, 1, 1);
    runtime->launch(runtime, add, &args, 1);
    return 0;
}

static int fetch(opc_runtime *runtime, i64 *to, const i64 *from) {
    if (runtime->device_fault) return runtime->fetch(runtime, to, (const char *)from, 8);
    *to = *from;
    return runtime->fault;
}

static int set(opc_runtime *runtime, i64 *to, i64 value) {
    i64 before;
    return fetch(runtime, &before, to) || increase(runtime, to, value - (unsigned long)before, 0);
}

/* Gives the squares below `count`, by way of a slot that grows. */
static void collect(opc_runtime *runtime, i64 count) {
    i64 *rows = 0, *result, value;
    for (i64 k = 0; k < count; k++) {
        rows = (i64 *)runtime->reserve(runtime, 1, 8 * (k + 1), 8 * k);
        if (!rows || (unsigned long)rows % 64 || set(runtime, &rows[k], k * k)) return;
    }
    if (!(result = (i64 *)runtime->place(runtime, 0, &count))) return;
    for (i64 k = 0; k < count; k++) {
        if (fetch(runtime, &value, &rows[k]) || set(runtime, &result[k], value)) return;
    }
}

int opc_run(opc_runtime *runtime, const opc_array *arrays, char *workspace) {
    i64 mode = *(i64 *)arrays[1].data, count = *(i64 *)arrays[2].data, started = 0;
    i64 *x = (i64 *)arrays[4].data;
    Args args = {&started, count, .runtime = runtime};
    int status = increase(runtime, x, 1, 0);
    if (status) return status;
    switch (mode) {
    case COLLECT: collect(runtime, count); return 0;
    case RAISE: return increase(runtime, x, 1, OPC_RAISED + count);
    case BAD_INDEX: return increase(runtime, x, 1, OPC_BAD_INDEX);
    case SPIN: runtime->launch(runtime, spin, &args, 1); break;
    case SPIN_IN_A_WORKER: runtime->launch(runtime, spin, &args, 128); break;
    case SLEEP: runtime->launch(runtime, sleep_through, &args, 1024); break;
    case REPEAT:
        for (i64 k = 0; k < count; k++) {
            if ((status = increase(runtime, x, 1, 0))) return status;
            if (k % 1024 == 0 && runtime->poll(runtime)) return 0;
            if (k % 2 || runtime->device_fault) continue;
            runtime->launch(runtime, add, &(Args){&started, 1}, 1);
        }
        return 0;
    case RESERVE: runtime->reserve(runtime, 0, 8, 0), runtime->reserve(runtime, 0, count, 8); break;
    case PLACE: runtime->place(runtime, 0, &count); return 0;
    }
    return runtime->fault ? 0 : increase(runtime, x, 1, 0);
}
