/* Coroutines: each has its own stack, and all run on the caller's thread. */
#ifndef OPC_SIM_FIBERS_H
#define OPC_SIM_FIBERS_H

typedef struct Fiber Fiber;

/* A fiber that will start in `body`, which must not return. NULL if there is no memory. */
Fiber *fiber_new(void (*body)(void));
void fiber_free(Fiber *fiber);

/* Runs a fiber until it yields. */
void fiber_resume(Fiber *fiber);
void fiber_yield(Fiber *fiber);

#endif
