/* Runs a call on a GPU, and keeps what has been loaded onto each. */
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "library.h"

#include "driver.h"

/* A kernel reports a bad index in its stream's word, so that no other stream's check takes it.
 * Word 0 is for work that is captured, and may be replayed anywhere, and for any more streams. */
enum { FAULT_WORDS = 1024 };

typedef struct {
    Module module;
    Function *functions;
} Code;

typedef struct Loaded {
    struct Loaded *next;
    Context context;
    const opc_target *target;
    Code code[2][2]; /* As the target's programs. */
    Address memory;  /* The constants, and then the fault words. */
    _Atomic uintptr_t streams[FAULT_WORDS];
} Loaded;

static _Atomic(Loaded *) loaded;
static pthread_rwlock_t in_use = PTHREAD_RWLOCK_INITIALIZER; /* Only unloading is a writer. */
static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

static Address fault_word(const Loaded *on, int word) {
    return (Address)((uintptr_t)on->memory + opc_this.constant_bytes + word * sizeof(int));
}

/* The stream's own word, or else 0. */
static int word_of(Loaded *on, Stream stream, bool may_claim) {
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

static Status first_of(Status earlier, Status later) { return earlier ? earlier : later; }

/* It goes on after a failure, and gives the first. */
static Status discard(Loaded *on) {
    Status status = on->memory ? opc_driver.release(on->memory) : 0;
    for (int k = 0; k < 4; k++) {
        const Code *code = &on->code[k / 2][k % 2];
        if (code->module) status = first_of(status, opc_driver.unload(code->module));
        free(code->functions);
    }
    free(on);
    return status;
}

static int load_code(Code *code, const opc_program *program) {
    int count = 0;
    while (program->entries[count]) count++;
    if (!count) return OPC_OK;
    code->functions = calloc(count, sizeof *code->functions);
    if (!code->functions) return opc_fail(OPC_ERROR_DRIVER, "the host is out of memory");
    Module module;
    Status status = opc_driver.load(&module, program->image);
    if (!status) code->module = module;
    for (int k = 0; !status && k < count; k++) {
        status = opc_driver.find(&code->functions[k], module, program->entries[k]);
    }
    return opc_report(status, OPC_ERROR_DRIVER, "loading the kernels");
}

static int load_memory(Loaded *on) {
    size_t constants = opc_this.constant_bytes;
    size_t faults = opc_this.bad_index ? FAULT_WORDS * sizeof(int) : 0;
    if (!constants && !faults) return OPC_OK;
    Address memory;
    Status status = opc_driver.allocate(&memory, constants + faults);
    if (status) return opc_report(status, OPC_ERROR_DRIVER, "allocating device memory");
    on->memory = memory;
    if (constants) status = opc_driver.upload(memory, (Source)opc_this.constants, constants, NULL);
    if (faults) status = first_of(status, opc_driver.fill(fault_word(on, 0), 0, faults, NULL));
    status = first_of(status, opc_driver.finish_stream(NULL));
    return opc_report(status, OPC_ERROR_DRIVER, "loading the constants");
}

static int load(Context context, Loaded **made) {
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

static Loaded *find(Context context) {
    Loaded *on = loaded;
    while (on && on->context != context) on = on->next;
    return on;
}

/* What is loaded on the current device. The caller holds `in_use`. */
static int find_or_load(Loaded **on) {
    Context context;
    int error = opc_get_context(&context);
    if (error || (*on = find(context))) return error;
    pthread_mutex_lock(&loading);
    if (!(*on = find(context))) error = load(context, on);
    pthread_mutex_unlock(&loading);
    return error;
}

typedef struct {
    opc_runtime table;
    const Function *functions;
    Stream stream;
    const opc_program *program;
    bool has_launched; /* Since the last fetch. */
    int error;         /* Of a fetch that failed. */
} Runtime;

static int launch_grid(opc_runtime *table, int entry, const void *args, size_t bytes,
                       int64_t blocks, int threads) {
    Runtime *runtime = (Runtime *)table;
    void *parameter = (void *)args;
    (void)bytes; /* The build refuses a kernel whose arguments do not fit in a launch. */
    if (!blocks) return OPC_OK;
    runtime->has_launched = true;
    /* A count that does not fit must fail in the driver, and not wrap round to one that does. */
    Status status = opc_driver.launch(runtime->functions[entry], opc_least(blocks, UINT_MAX), 1, 1,
                                      threads, 1, 1, 0, runtime->stream, &parameter, NULL);
    return opc_report(status, OPC_ERROR_LAUNCH, "launching a kernel");
}

static int call_out(opc_runtime *table, const opc_step *step) {
    const Runtime *runtime = (Runtime *)table;
    int device, error = opc_find_device(&device);
    if (!error && opc_this.is_simulated) { /* So that a CPU's kernel serves there too. */
        error = opc_report(opc_driver.finish_stream(runtime->stream), OPC_ERROR_LAUNCH, "waiting");
    }
    return error ? error : opc_take_step(runtime->program, step, device, runtime->stream);
}

static int fetch(opc_runtime *table, void *to, const char *from, size_t bytes) {
    Runtime *runtime = (Runtime *)table;
    if (table->fault) return table->fault;
    Status status = 0;
    if (runtime->has_launched) {
        Address word = (Address)(uintptr_t)table->device_fault;
        status = opc_driver.download(&table->fault, word, sizeof(int), runtime->stream);
    }
    if (!status && bytes) {
        status = opc_driver.download(to, (Address)(uintptr_t)from, bytes, runtime->stream);
    }
    status = first_of(status, opc_driver.finish_stream(runtime->stream));
    runtime->has_launched = false;
    runtime->error = opc_report(status, OPC_ERROR_LAUNCH, "the stream's work");
    if (status) table->fault = OPC_STOPPED;
    return table->fault;
}

/* Gives the kernels a word to report their faults in, if they need one. */
static int find_fault_word(Loaded *on, const opc_call *call, int **word) {
    if (!opc_this.bad_index && !opc_this.synchronizes) return OPC_OK;
    unsigned is_captured = 0;
    Status status = call->stream ? opc_driver.is_capturing(call->stream, &is_captured) : 0;
    if (status) return opc_report(status, OPC_ERROR_LAUNCH, "using the stream");
    if (!opc_this.synchronizes) {
        *word = (int *)(uintptr_t)fault_word(on, is_captured ? 0 : word_of(on, call->stream, true));
        return OPC_OK;
    }
    if (is_captured) {
        return opc_fail(OPC_ERROR_LAUNCH, "the stream is being captured, but this graph's loops or "
                        "branches must wait for the GPU; call it outside the capture");
    }
    *word = call->fault;
    status = opc_driver.fill((Address)(uintptr_t)*word, 0, sizeof(int), call->stream);
    return opc_report(status, OPC_ERROR_LAUNCH, "using the stream");
}

static int enqueue(Loaded *on, const opc_call *call) {
    Runtime runtime = {
        {.launch_grid = launch_grid, .call_out = call_out, .poll = opc_poll, .fetch = fetch},
        .stream = call->stream};
    opc_runtime *table = &runtime.table;
    int error = find_fault_word(on, call, &table->device_fault);
    const opc_program *const *programs = on->target->programs[call->is_strided];
    for (int k = 0; !error && !table->fault && k < 2 && programs[k]; k++) {
        runtime.program = programs[k];
        runtime.functions = on->code[call->is_strided][k].functions;
        error = opc_run_program(programs[k], call, table, (char *)(uintptr_t)on->memory);
    }
    if (!error && opc_this.synchronizes && runtime.has_launched) fetch(table, NULL, NULL, 0);
    if (error || !table->fault) return error;
    return runtime.error ? runtime.error : opc_report_fault(programs[0], table->fault);
}

static int finish(Loaded *on, Stream stream) {
    int own = on ? word_of(on, stream, false) : 0, faults[2] = {0, 0};
    int count = on && opc_this.bad_index ? 1 + !!own : 0;
    Status status = 0;
    for (int k = 0; !status && k < count; k++) {
        status = opc_driver.download(&faults[k], fault_word(on, k * own), sizeof(int), stream);
    }
    status = first_of(status, opc_driver.finish_stream(stream));
    for (int k = 0; !status && k < count; k++) {
        if (!faults[k]) continue;
        status = opc_driver.fill(fault_word(on, k * own), 0, sizeof(int), stream);
        status = first_of(status, opc_driver.finish_stream(stream));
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
    Context context;
    pthread_rwlock_rdlock(&in_use);
    int error = opc_get_context(&context);
    if (!error) error = finish(find(context), stream);
    pthread_rwlock_unlock(&in_use);
    return error;
}

int opc_unload(void) {
    Status status = 0;
    pthread_rwlock_wrlock(&in_use);
    for (Loaded *on; (on = loaded);) {
        loaded = on->next;
        Context before = on->context;
        status = first_of(status, opc_driver.get_context(&before));
        status = first_of(status, opc_driver.set_context(on->context));
        status = first_of(status, opc_driver.finish_device());
        status = first_of(status, discard(on));
        status = first_of(status, opc_driver.set_context(before));
    }
    pthread_rwlock_unlock(&in_use);
    return opc_report(status, OPC_ERROR_DRIVER, "unloading");
}
