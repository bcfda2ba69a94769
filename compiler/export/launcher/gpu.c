/* Runs a call on a GPU, and keeps what has been loaded onto each. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "devices.h"

#define CALL(name, ...) OPC_CALL(&opc_gpu, name, __VA_ARGS__)

/* A kernel reports a bad index in its stream's word, so that no other stream's check takes it.
 * Word 0 is for work that is captured, and may be replayed anywhere, and for any more streams. */
enum { FAULT_WORDS = 1024 };

enum { DEFAULT_STREAM = 1, THREADS_OWN_STREAM = 2 }; /* Handles that the vendors reserve. */

typedef struct Loaded {
    struct Loaded *next;
    opc_context context;
    const opc_target *target;
    opc_code code[2][2]; /* As the target's programs. */
    char *memory;        /* The constants, and then the fault words. */
    _Atomic uintptr_t streams[FAULT_WORDS];
} Loaded;

static _Atomic(Loaded *) loaded;
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER; /* Only unloading is a writer. */
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static int *fault_word(const Loaded *on, int word) {
    return (int *)(on->memory + opc_this.constant_bytes) + word;
}

/* The stream's own word, or else 0. */
static int word_of(Loaded *on, opc_stream stream, bool may_claim) {
    uintptr_t key = stream ? (uintptr_t)stream : DEFAULT_STREAM;
    if (key == THREADS_OWN_STREAM) key = (uintptr_t)pthread_self();
    for (int k = 0; k < FAULT_WORDS - 1; k++) {
        int word = 1 + (key / 16 + k) % (FAULT_WORDS - 1);
        uintptr_t owner = on->streams[word];
        if (!owner && !may_claim) return 0;
        if (!owner && atomic_compare_exchange_strong(&on->streams[word], &owner, key)) return word;
        if (owner == key) return word;
    }
    return 0;
}

static opc_status first_of(opc_status status, opc_status next) { return status ? status : next; }

/* It goes on after a failure, and gives the first. */
static opc_status discard(Loaded *on) {
    opc_status status = on->memory ? CALL(release, on->memory) : 0;
    for (int k = 0; k < 4; k++) {
        status = first_of(status, opc_unload_code(&opc_gpu, &on->code[k / 2][k % 2]));
    }
    free(on);
    return status;
}

static int load_code(opc_code *code, const opc_program *program) {
    opc_status status = opc_load_code(&opc_gpu, code, program->image, program->entries);
    return opc_report(status, OPC_ERROR_DRIVER, "loading the kernels");
}

static int load_memory(Loaded *on) {
    size_t constants = opc_this.constant_bytes;
    size_t faults = opc_this.bad_index ? FAULT_WORDS * sizeof(int) : 0;
    if (!constants && !faults) return OPC_OK;
    opc_address memory;
    opc_status status = CALL(allocate, &memory, constants + faults);
    if (status) return opc_report(status, OPC_ERROR_DRIVER, "allocating device memory");
    on->memory = memory;
    if (constants) status = CALL(upload, memory, opc_this.constants, constants, NULL);
    if (faults) status = first_of(status, CALL(fill, fault_word(on, 0), 0, faults, NULL));
    status = first_of(status, CALL(finish_stream, NULL));
    return opc_report(status, OPC_ERROR_DRIVER, "loading the constants");
}

static int load(opc_context context, Loaded **made) {
    Loaded *on = calloc(1, sizeof *on);
    if (!on) return opc_fail(OPC_ERROR_DRIVER, "the host is out of memory");
    int error = opc_choose_target(&on->target);
    for (int k = 0; !error && k < 4; k++) {
        const opc_program *program = on->target->programs[k / 2][k % 2];
        if (program) error = load_code(&on->code[k / 2][k % 2], program);
    }
    if (error || (error = load_memory(on))) {
        discard(on);
        return error;
    }
    on->context = context;
    on->next = loaded;
    loaded = *made = on;
    return OPC_OK;
}

static Loaded *find(opc_context context) {
    Loaded *on = loaded;
    while (on && on->context != context) on = on->next;
    return on;
}

/* What is loaded on the current device. The caller holds `in_use`. */
static int find_or_load(Loaded **on) {
    opc_context context;
    int error = opc_find_context(&context);
    if (error || (*on = find(context))) return error;
    pthread_mutex_lock(&loading);
    if (!(*on = find(context))) error = load(context, on);
    pthread_mutex_unlock(&loading);
    return error;
}

typedef struct {
    opc_runtime table;
    opc_launcher launcher;
    const opc_program *program;
    int error; /* Of a fetch that failed. */
} Runtime;

static int launch_grid(opc_runtime *table, int entry, const void *args, size_t bytes,
                       int64_t blocks, int threads) {
    (void)bytes; /* The build refuses a kernel whose arguments do not fit in a launch. */
    opc_status status = opc_launch(&((Runtime *)table)->launcher, entry, args, blocks, threads);
    return opc_report(status, OPC_ERROR_LAUNCH, "launching a kernel");
}

static int call_out(opc_runtime *table, const opc_step *step) {
    const Runtime *runtime = (Runtime *)table;
    opc_stream stream = runtime->launcher.stream;
    int device, error = opc_find_device(&device);
    if (!error && opc_this.is_simulated) { /* So that a CPU's kernel serves there too. */
        error = opc_report(CALL(finish_stream, stream), OPC_ERROR_LAUNCH, "waiting");
    }
    return error ? error : opc_take_step(runtime->program, step, device, stream);
}

static int fetch(opc_runtime *table, void *to, const char *from, size_t bytes) {
    Runtime *runtime = (Runtime *)table;
    if (table->fault) return table->fault;
    opc_status status =
        opc_fetch(&runtime->launcher, &table->fault, table->device_fault, to, from, bytes);
    runtime->error = opc_report(status, OPC_ERROR_LAUNCH, "the stream's work");
    if (status) table->fault = OPC_STOPPED;
    return table->fault;
}

/* Gives the kernels a word to report their faults in, if they need one. */
static int find_fault_word(Loaded *on, const opc_call *call, int **word) {
    if (!opc_this.bad_index && !opc_this.synchronizes) return OPC_OK;
    bool is_captured;
    opc_status status = opc_is_capturing(&opc_gpu, call->stream, &is_captured);
    if (status) return opc_report(status, OPC_ERROR_LAUNCH, "using the stream");
    if (!opc_this.synchronizes) {
        *word = fault_word(on, is_captured ? 0 : word_of(on, call->stream, true));
        return OPC_OK;
    }
    if (is_captured) {
        return opc_fail(OPC_ERROR_LAUNCH, "the stream is being captured, but this graph's loops or "
                        "branches must wait for the GPU; call it outside the capture");
    }
    *word = call->fault;
    status = CALL(fill, *word, 0, sizeof(int), call->stream);
    return opc_report(status, OPC_ERROR_LAUNCH, "using the stream");
}

static int enqueue(Loaded *on, const opc_call *call) {
    Runtime runtime = {
        {.launch_grid = launch_grid, .call_out = call_out, .poll = opc_poll, .fetch = fetch},
        .launcher = {.driver = &opc_gpu, .stream = call->stream}};
    opc_runtime *table = &runtime.table;
    int error = find_fault_word(on, call, &table->device_fault);
    const opc_program *const *programs = on->target->programs[call->is_strided];
    for (int k = 0; !error && !table->fault && k < 2 && programs[k]; k++) {
        runtime.program = programs[k];
        runtime.launcher.code = &on->code[call->is_strided][k];
        error = opc_run_program(programs[k], call, table, on->memory);
    }
    bool must_fetch = opc_this.synchronizes && runtime.launcher.has_launched;
    if (!error && must_fetch) fetch(table, NULL, NULL, 0);
    if (error || !table->fault) return error;
    return runtime.error ? runtime.error : opc_report_fault(programs[0], table->fault);
}

static int finish(Loaded *on, opc_stream stream) {
    int own = on ? word_of(on, stream, false) : 0, faults[2] = {0, 0};
    int count = on && opc_this.bad_index ? 1 + !!own : 0;
    opc_status status = 0;
    for (int k = 0; !status && k < count; k++) {
        status = CALL(download, &faults[k], fault_word(on, k * own), sizeof(int), stream);
    }
    status = first_of(status, CALL(finish_stream, stream));
    for (int k = 0; !status && k < count; k++) {
        if (!faults[k]) continue;
        status = CALL(fill, fault_word(on, k * own), 0, sizeof(int), stream);
        status = first_of(status, CALL(finish_stream, stream));
    }
    if (status) return opc_report(status, OPC_ERROR_LAUNCH, "the stream's work");
    return faults[0] || faults[1] ? opc_report_fault(NULL, OPC_BAD_INDEX) : OPC_OK;
}

int opc_find_targets(const opc_target **first, int *count) {
    *first = opc_this.targets;
    *count = opc_this.target_count;
    return OPC_OK;
}

int opc_execute(const opc_call *call) {
    Loaded *on;
    pthread_rwlock_rdlock(&in_use);
    int error = find_or_load(&on);
    if (!error) error = enqueue(on, call);
    pthread_rwlock_unlock(&in_use);
    return error;
}

int opc_load(void) {
    Loaded *on;
    pthread_rwlock_rdlock(&in_use);
    int error = find_or_load(&on);
    pthread_rwlock_unlock(&in_use);
    return error;
}

int opc_check(void *stream) {
    opc_context context;
    pthread_rwlock_rdlock(&in_use);
    int error = opc_find_context(&context);
    if (!error) error = finish(find(context), stream);
    pthread_rwlock_unlock(&in_use);
    return error;
}

int opc_unload(void) {
    opc_status status = 0;
    pthread_rwlock_wrlock(&in_use);
    for (Loaded *on; (on = loaded);) {
        loaded = on->next;
        opc_context before = on->context;
        status = first_of(status, opc_get_context(&opc_gpu, &before));
        status = first_of(status, opc_set_context(&opc_gpu, on->context));
        status = first_of(status, CALL(finish_device, ));
        status = first_of(status, discard(on));
        status = first_of(status, opc_set_context(&opc_gpu, before));
    }
    pthread_rwlock_unlock(&in_use);
    return opc_report(status, OPC_ERROR_DRIVER, "unloading");
}
