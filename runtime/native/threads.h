/* The thread pool. It knows nothing of Python. */
#ifndef OPC_THREADS_H
#define OPC_THREADS_H

#include <stdint.h>

#include "abi.h"

/* How many threads, the caller's included, may share a launch. Workers start on first need. */
void opc_set_threads(int count);

/* Starts every worker now, so that no launch has to. */
void opc_start_threads(void);

/* Ends the workers, once any launch that has them is over. A later one starts them again. */
void opc_stop_threads(void);

/* An OpenMP runtime that is already loaded: its GOMP_parallel and omp_get_thread_num. */
typedef struct {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_number)(void);
} opc_openmp;

void opc_set_openmp(opc_openmp runtime);

/* The calling thread's launches now run on up to `count` of that runtime's threads, so that two
 * pools never spin on the same cores; or with 0, on this pool. It gives the count before. */
int opc_borrow_threads(int count);

/* Runs a kernel to its end. Any thread may call this: while the pool is busy, a second caller does
 * its own work. If there is a `runtime`, a long launch polls it every few milliseconds, and leaves
 * the rest undone once that gives OPC_STOPPED. */
void opc_run_chunks(opc_kernel *kernel, const void *args, int64_t chunks, opc_runtime *runtime);

/* A monotonic clock. */
int64_t opc_nanoseconds(void);

#endif
