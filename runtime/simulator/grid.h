/* Runs a kernel's blocks. Calls must not overlap. */
#ifndef OPC_SIM_GRID_H
#define OPC_SIM_GRID_H

#include "module.h"

enum { MOST_THREADS = 1024, JUNK = 0xff /* A NaN in every float type. */ };

/* NULL, or what went wrong, which is good until the next call. */
const char *run_grid(const opc_sim_kernel *kernel, const void *args, unsigned blocks,
                     unsigned threads, unsigned warp);

#endif
