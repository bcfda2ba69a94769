/* Runs a call on the CPU, with the code that suits the processor. */
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "library.h"
#include "machine.h"
#include "threads.h"

static _Atomic(const opc_target *) chosen;
static atomic_bool has_thread_count;

/* The first use of a thread-local variable may allocate, so it waits for the first fault. */
static atomic_bool has_ever_faulted;
static _Thread_local struct Fault {
    const opc_program *program;
    int code;
} last_fault;

static unsigned missing_features(const opc_target *target) {
    return target->cpu_features & ~opc_cpu_features();
}

int opc_find_targets(const opc_target **first, int *count) {
    for (int k = 0; !chosen && k < opc_this.target_count; k++) {
        if (!missing_features(&opc_this.targets[k])) chosen = &opc_this.targets[k];
    }
    *first = chosen;
    *count = 1;
    if (*first) return OPC_OK;
    const opc_target *least = &opc_this.targets[opc_this.target_count - 1];
    opc_fail(OPC_ERROR_NO_CODE, "the library needs %s, and this processor lacks", least->name);
#define NAME_IF_MISSING(name, bit)                                                                 \
    if (missing_features(least) & OPC_CPU_##name) opc_add_text(" " #name);
    OPC_CPU_FEATURES(NAME_IF_MISSING)
    opc_add_text("; build it with --target cpu");
    return OPC_ERROR_NO_CODE;
}

int opc_find_device(int *id) {
    *id = -1;
    return OPC_OK;
}

static int count_threads(void) {
    if (has_thread_count) return OPC_OK;
    int count = opc_thread_count();
    if (!count) {
        return opc_fail(OPC_ERROR_ENVIRONMENT, "OPC_NUM_THREADS is '%s'; set it to a positive "
                        "whole number, or unset it", getenv("OPC_NUM_THREADS"));
    }
    opc_set_threads(count);
    has_thread_count = true;
    return OPC_OK;
}

static void launch(opc_runtime *runtime, opc_kernel *kernel, const void *args, int64_t chunks) {
    (void)runtime;
    opc_run_chunks(kernel, args, chunks, NULL);
}

typedef struct {
    opc_runtime table;
    const opc_program *program;
} Runtime;

static int call_out(opc_runtime *table, const opc_step *step) {
    return opc_take_step(((Runtime *)table)->program, step, -1, NULL);
}

int opc_execute(const opc_call *call) {
    int error = count_threads();
    if (error || (error = opc_hold_panels(chosen))) return error;
    Runtime runtime = {
        {.launch = launch, .call_out = call_out, .poll = opc_poll, .features = opc_cpu_features()},
        NULL};
    const opc_program *const *programs = chosen->programs[call->is_strided];
    for (int k = 0; !error && runtime.table.fault < OPC_RAISED && k < 2 && programs[k]; k++) {
        runtime.program = programs[k];
        error = opc_run_program(programs[k], call, &runtime.table, opc_this.constants);
    }
    opc_release_panels();
    int fault = runtime.table.fault;
    if (fault) has_ever_faulted = true;
    if (has_ever_faulted) last_fault = (struct Fault){programs[0], fault};
    return fault ? opc_report_fault(programs[0], fault) : error;
}

int opc_load(void) {
    const opc_target *target;
    int count, error = opc_find_targets(&target, &count);
    if (error || (error = count_threads()) || (error = opc_hold_panels(target))) return error;
    opc_release_panels();
    opc_start_threads();
    return OPC_OK;
}

int opc_unload(void) {
    opc_free_panels();
    opc_stop_threads();
    has_thread_count = false;
    return OPC_OK;
}

int opc_check(void *stream) {
    (void)stream;
    if (!has_ever_faulted || !last_fault.code) return OPC_OK;
    struct Fault fault = last_fault;
    last_fault.code = 0;
    return opc_report_fault(fault.program, fault.code);
}
