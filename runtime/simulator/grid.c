/* Each thread runs until it has to wait, and each warp until all of it is at a barrier. That is
 * as far apart as a GPU may let them drift, so a missing barrier gives a wrong answer. */
#include "grid.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "fibers.h"

typedef enum { EXITED, READY, AT_BARRIER, AT_WARP_BARRIER, AT_SHUFFLE, STATES } State;
typedef uint64_t Lanes;

typedef struct {
    Fiber *fiber; /* Only from its start to its exit. */
    State state;
    int site;
    unsigned mask, source, offered, received;
} Thread;

static struct {
    const opc_sim_kernel *kernel;
    const void *args;
    unsigned count, warp;
    opc_sim_thread seen;
    Thread threads[MOST_THREADS];
    Fiber *idle[MOST_THREADS];
    unsigned idle_count;
    uint32_t random;
    char failure[256];
} grid;

#define EACH(lane, lanes) \
    for (Lanes rest = (lanes), lane; rest && (lane = __builtin_ctzll(rest), 1); rest &= rest - 1)

static unsigned draw(void) { return (grid.random = grid.random * 1664525 + 1013904223) >> 16; }

static bool fail(const Thread *thread, const char *problem) {
    snprintf(grid.failure, sizeof grid.failure, "in %.80s, thread %d of block %u %s (line %d)",
             grid.kernel->name, (int)(thread - grid.threads), grid.seen.block.x, problem,
             thread->site);
    return false;
}

/* What the threads call. */

static Thread *running(void) { return &grid.threads[grid.seen.thread.x]; }

static void stop(State state, unsigned mask, int site) {
    Thread *self = running();
    self->state = state, self->mask = mask, self->site = site;
    fiber_yield(self->fiber);
}

static void barrier(int site) { stop(AT_BARRIER, 0, site); }

static void warp_barrier(unsigned mask, int site) { stop(AT_WARP_BARRIER, mask, site); }

static unsigned shuffle(unsigned mask, unsigned value, unsigned lane, int site) {
    Thread *self = running();
    self->offered = value, self->source = lane & (grid.warp - 1);
    stop(AT_SHUFFLE, mask, site);
    return self->received;
}

static void body(void) {
    for (;;) {
        grid.kernel->run(&grid.seen, grid.args);
        stop(EXITED, 0, 0);
    }
}

/* The scheduler. */

static bool step(Thread *thread) {
    if (!thread->fiber) {
        thread->fiber = grid.idle_count ? grid.idle[--grid.idle_count] : fiber_new(body);
        if (!thread->fiber) return fail(thread, "has no memory for its stack");
    }
    grid.seen.thread.x = thread - grid.threads;
    fiber_resume(thread->fiber);
    if (thread->state == EXITED) {
        grid.idle[grid.idle_count++] = thread->fiber;
        thread->fiber = NULL;
    }
    return true;
}

/* Those of `waiting` that are at the same place as `lane`, with the same mask. */
static Lanes beside(const Thread *warp, Lanes waiting, unsigned lane) {
    Lanes found = 0;
    EACH(other, waiting) {
        if (warp[other].site == warp[lane].site && warp[other].mask == warp[lane].mask) {
            found |= 1ull << other;
        }
    }
    return found;
}

/* CUDA names the lanes that take part. All must be there, and the caller must be one. */
static Lanes admitted(Lanes group, Lanes mask, Lanes excused) {
    if (grid.warp == 64) return group;
    return mask & ~group & ~excused ? 0 : group & mask;
}

/* Gives the lanes that may go on. One whose source must wait has to wait with it. */
static Lanes exchange(Thread *warp, Lanes waiting) {
    Lanes done = 0;
    while (waiting) {
        unsigned first = __builtin_ctzll(waiting);
        Lanes group = beside(warp, waiting, first), before;
        waiting &= ~group;
        group = admitted(group, warp[first].mask, 0);
        do {
            before = group;
            EACH(lane, before) {
                if (group >> warp[lane].source & 1) {
                    warp[lane].received = warp[warp[lane].source].offered;
                } else {
                    group &= ~(1ull << lane);
                }
            }
        } while (group != before);
        done |= group;
    }
    return done;
}

static Lanes meet(const Thread *warp, Lanes waiting, Lanes exited) {
    Lanes done = 0;
    while (waiting) {
        unsigned first = __builtin_ctzll(waiting);
        Lanes group = beside(warp, waiting, first);
        waiting &= ~group;
        done |= admitted(group, warp[first].mask, exited);
    }
    return done;
}

/* Until every lane has exited or is at a barrier of the block. */
static bool run_warp(Thread *warp) {
    for (;;) {
        Lanes in[STATES] = {0};
        for (unsigned k = 0, order = draw() & (grid.warp - 1); k < grid.warp; k++) {
            Thread *thread = &warp[k ^ order];
            if (thread->state == READY && !step(thread)) return false;
            in[thread->state] |= 1ull << (k ^ order);
        }
        /* Shuffles go first, so that their lanes catch up with those at a barrier of the warp. */
        Lanes released = exchange(warp, in[AT_SHUFFLE]);
        if (!released) released = meet(warp, in[AT_WARP_BARRIER], in[EXITED]);
        EACH(lane, released) warp[lane].state = READY;
        if (released) continue;
        EACH(lane, in[AT_SHUFFLE]) {
            return fail(&warp[lane], "shuffles with a lane that does not take part");
        }
        EACH(lane, in[AT_WARP_BARRIER]) {
            return fail(&warp[lane], "is at a divergent barrier of its warp");
        }
        return true;
    }
}

static bool run_block(void) {
    const opc_sim_kernel *kernel = grid.kernel;
    if (kernel->shared) memset(kernel->shared, JUNK, kernel->shared_end - kernel->shared);
    unsigned warps = (grid.count + grid.warp - 1) / grid.warp;
    for (;;) {
        for (unsigned k = 0; k < grid.count; k++) grid.threads[k].state = READY;
        unsigned first = draw(), stride = draw() & 1 ? 1 : warps - 1;
        for (unsigned k = 0; k < warps; k++) {
            if (!run_warp(&grid.threads[(first + k * stride) % warps * grid.warp])) return false;
        }
        const Thread *leader = grid.threads;
        for (const Thread *other = leader; other < leader + grid.count; other++) {
            if (other->state == leader->state && other->site == leader->site) continue;
            return fail(leader->state == EXITED ? other : leader,
                        "is at a divergent barrier, which others of the block do not reach");
        }
        if (leader->state == EXITED) return true;
    }
}

static void abandon_threads(void) {
    for (Thread *thread = grid.threads; thread < grid.threads + grid.count; thread++) {
        if (thread->fiber) fiber_free(thread->fiber);
        *thread = (Thread){0};
    }
}

const char *run_grid(const opc_sim_kernel *kernel, const void *args, unsigned blocks,
                     unsigned threads, unsigned warp) {
    grid.kernel = kernel, grid.args = args, grid.count = threads, grid.warp = warp;
    grid.seen = (opc_sim_thread){{0}, {0}, barrier, warp_barrier, shuffle};
    bool backwards = draw() & 1;
    for (unsigned k = 0; k < blocks; k++) {
        grid.seen.block.x = backwards ? blocks - 1 - k : k;
        if (!run_block()) {
            abandon_threads();
            return grid.failure;
        }
    }
    return NULL;
}
