/* What the parts of an exported library share. */
#ifndef OPC_LIBRARY_H
#define OPC_LIBRARY_H

#include "abi.h"
#include "tensor.h"

/* The generated tables. A list of numbers ends with -1. */

typedef enum {
    OPC_FLOAT,      /* A double, passed by value. */
    OPC_INT,        /* An int64_t, likewise. */
    OPC_COMPLEX,    /* An opc_complex, likewise. */
    OPC_CONTIGUOUS, /* A tensor in C order. */
    OPC_STRIDED,    /* A tensor with any strides. */
    OPC_LAID_OUT    /* A tensor with particular strides, which the plan checks. */
} opc_kind;

typedef enum {
    OPC_READ,
    OPC_RESULT,
    OPC_UPDATED,
    OPC_STAGED /* Updated, but its new elements may have to wait in the workspace. */
} opc_use;

/* An argument or a result. */
typedef struct {
    const char *name, *spec;
    opc_kind kind;
    opc_use use;
    opc_dtype dtype;
    int rank;
    const int *aliases; /* The ports whose very memory it may be given in a contiguous call. */
} opc_port;

typedef struct {
    int error;
    const char *what;
} opc_need;

typedef struct {
    opc_external_kernel *function;
    const char *name;
} opc_callee;

/* A view of a stored constant, whose matrices are packed in strips of columns on loading. */
typedef struct {
    unsigned targets;     /* A bit for each that reads it. */
    size_t offset, bytes; /* Of the view among the constants, and of its panels. */
    int size, width;      /* The bytes of an element, and the columns of a panel. */
    int group;            /* How many rows each column holds side by side. */
    int rank, row_axes, column_axes;
    const int64_t *shape, *strides;
} opc_panels;

/* An emitted host plan. Operands are numbered: the ports, their staged copies, the stored
 * constants, and those that are packed on loading. */
typedef struct {
    opc_plan_fn *plan;
    opc_run_fn *run;
    const opc_need *needs;    /* For each status of the plan, from 1 up. */
    const opc_need *failures; /* For each fault, from OPC_RAISED up. */
    const int *operands;
    int operand_count;
    const opc_callee *callees;
    const char *image;          /* For a GPU, the code object, */
    const char *const *entries; /* and its kernels' symbols, followed by null. */
} opc_program;

typedef struct {
    const char *name;      /* Only for messages. */
    unsigned cpu_features; /* Those of machine.h that its code needs. */
    unsigned gpu_isa;      /* 90 for sm_90, and 0x90a for gfx90a. */
    /* For a contiguous call and for a strided one: the graph, then any copy of what it staged. */
    const opc_program *programs[2][2];
} opc_target;

typedef struct {
    const char *name;
    int device_type;
    int inputs, port_count, total_rank, target_count;
    const opc_port *ports;     /* The inputs, and then the results. */
    const opc_target *targets; /* The best first. */
    const char *constants;
    size_t constant_bytes;
    int constant_count, panel_count;
    const size_t *offsets; /* Of each constant. */
    const opc_panels *panels;
    void **packed; /* Where each of those is, once it is loaded. */
    /* Enough for every program's temporaries, at these sizes and at any smaller ones. */
    int64_t (*temporaries)(const opc_array *inputs);
    const char *bad_index; /* The message, or null if no kernel takes indices from an array. */
    const char *const *drivers; /* For a GPU, the files to try, followed by null. */
    int is_simulated;
    int synchronizes; /* Whether a GPU's host plan may wait for the device. */
} opc_library;

extern const opc_library opc_this;

/* Declares `symbol`, and has the assembler fill it from a file. */
#define OPC_EMBED(symbol, file)                                                                    \
    extern const char symbol[] __attribute__((visibility("hidden")));                              \
    __asm__(".pushsection .rodata\n.balign 256\n" #symbol ":\n.incbin \"" file "\"\n.popsection")

/* Arithmetic on bytes, which stops at INT64_MAX. */

static inline int64_t opc_sum(int64_t a, int64_t b) {
    return __builtin_add_overflow(a, b, &a) ? INT64_MAX : a;
}

static inline int64_t opc_product(int64_t a, int64_t b) {
    return __builtin_mul_overflow(a, b, &a) ? INT64_MAX : a;
}

static inline int64_t opc_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t opc_most(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t opc_above_0(int64_t a) { return a > 0 ? a : 0; }
static inline int64_t opc_below_0(int64_t a) { return a < 0 ? opc_product(a, -1) : 0; }

/* errors.c */

/* Sets this thread's error text, and gives `error` back. */
int opc_fail(int error, const char *format, ...) __attribute__((format(printf, 2, 3), cold));
void opc_add_text(const char *format, ...) __attribute__((format(printf, 1, 2), cold));
const char *opc_error_text(void);

/* call.c */

typedef enum { OPC_FIND_SHAPES, OPC_FIND_WORKSPACE, OPC_RUN } opc_phase;

/* `arguments` points to each port's tensor or number. `bytes` is the size of the workspace, which
 * OPC_FIND_WORKSPACE writes and OPC_RUN reads. */
int opc_enter(opc_phase phase, const void *const *arguments, void *workspace, size_t *bytes,
              void *stream);

/* A call that has passed its checks. */
typedef struct {
    opc_array *arrays; /* The ports, and then their staged copies. */
    int is_strided;
    char *temporaries;
    int *fault; /* If the library synchronises, this call's own word in the workspace. */
    void *stream;
} opc_call;

int opc_run_program(const opc_program *program, const opc_call *call, opc_runtime *runtime,
                    const char *constants);

int opc_take_step(const opc_program *program, const opc_step *step, int device, void *stream);

/* Gives the error that a fault stands for. The program is needed from OPC_RAISED up. */
int opc_report_fault(const opc_program *program, int fault);

/* For a plan or a kernel that loops. Nothing interrupts a library. */
int opc_poll(opc_runtime *runtime);

/* panels.c */

/* Packs them if need be. Unless it fails, they stay until they are released. */
int opc_hold_panels(const opc_target *target);
void opc_release_panels(void);
/* Waits until no thread holds them. */
void opc_free_panels(void);

/* cpu.c, or gpu.c and devices.c */

/* The targets of which a call here will use one. It loads nothing. */
int opc_find_targets(const opc_target **first, int *count);
/* The device that tensors must be on, or -1 for any. */
int opc_find_device(int *id);
int opc_execute(const opc_call *call);
int opc_load(void);
int opc_unload(void);
int opc_check(void *stream);

#endif
