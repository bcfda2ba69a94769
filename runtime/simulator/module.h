/* The interface between the simulator and the device code that it has loaded. */
#ifndef OPC_SIM_MODULE_H
#define OPC_SIM_MODULE_H

/* What the running thread sees. `site` tells one place in the source from another. A `mask` names
 * the lanes that must take part, and is 0 for HIP, which names none. */
typedef struct {
    struct {
        unsigned x;
    } thread, block;
    void (*barrier)(int site);
    void (*warp_barrier)(unsigned mask, int site);
    unsigned (*shuffle)(unsigned mask, unsigned value, unsigned lane, int site);
} opc_sim_thread;

/* A module exports one of these for each kernel, under the kernel's name and `_simulated`. */
typedef struct {
    void (*run)(const opc_sim_thread *thread, const void *args);
    const char *name;
    __SIZE_TYPE__ bytes; /* Of its one parameter. */
    unsigned most_threads;
    char *shared, *shared_end;
} opc_sim_kernel;

#endif
