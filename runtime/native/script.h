/* A jitted call's script, and one run of it. */
#ifndef OPC_SCRIPT_H
#define OPC_SCRIPT_H

#include "extension.h"

typedef struct Step Step;

/* An operand is a register's number, or the complement of a constant's. The roots have the first
 * registers, and each step one more. */
typedef struct {
    PyObject_HEAD
    PyObject *description; /* It keeps the next three alive. */
    PyObject *constants, *keys, *to_record;
    Step *steps;
    int *inputs;
    int roots, count, before, input_count, result, backup;
} Script;

typedef struct {
    Script *script;
    int done;        /* The steps that have run. Their registers are owned. */
    int last_effect; /* Or -1. */
    bool has_raised; /* Whether that one did. */
    Bytes registers;
} Run;

/* Calls a method of the record, if there is one. */
static inline int tell(PyObject *record, const char *method) {
    if (!record) return 0;
    PyObject *answer = PyObject_CallMethod(record, method, NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

/* Runs the steps before the program: 1 if all pass, 0 if a guard fails, -1 with an exception set.
 * `record` may be NULL. Call `run_free` in every case. */
int run_begin(Run *run, Script *script, PyObject *const *roots, PyObject *record);
void run_inputs(const Run *run, PyObject **inputs);
/* What has happened so far, for a run with effects that cannot go on. */
PyObject *run_record(const Run *run);
/* For a program that has raised: whether the call is to start again, with this record and no
 * exception set. */
bool run_again(const Run *run, PyObject **record);
/* Runs the other steps, and gives the call's value. `results` is NULL if the program raised. */
PyObject *run_finish(Run *run, const Call *call, PyObject *results);
void run_free(Run *run);

#endif
