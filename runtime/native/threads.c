/* Each thread is dealt one run of a launch's chunks, the same run on every call, so its data stays
 * in its own cache. A thread that finishes takes from the ends of the others' runs. The caller
 * waits for chunks and not for threads, so a worker that is asleep or descheduled delays nobody. */
#include "threads.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

enum {
    MAX_THREADS = 256,
    MOST_CHUNKS = 1 << 30,
    CHUNKS_PER_THREAD = 2, /* With fewer, the hand-over costs more than it saves. */
    CHUNKS_WORTH_A_WAKE = 128,
    CHUNKS_WORTH_A_POLL = 256, /* With fewer, a launch is known to be short. */
    FIRST_PIECE = 4,           /* In chunks. */
    PIECE_NANOSECONDS = 10 * 1000 * 1000,
    SPIN_NANOSECONDS = 100 * 1000,
    SELFISH_NANOSECONDS = 4 * 1000, /* Longer than the gap between the calls of a tight loop. */
    STACK_BYTES = 4 << 20,
};

/* One cache line carries all that a worker needs to start. */
typedef struct {
    alignas(128) _Atomic uint64_t run; /* The next chunk, and above bit 32 the end. */
    _Atomic(opc_runtime *) polled;     /* If the launch may be long. */
    /* These may be read only after claiming a chunk, which keeps the launch from ending. */
    opc_kernel *kernel;
    const void *args;
    int64_t chunks;
    int team;
} Slot;

static Slot slots[MAX_THREADS];
static alignas(128) _Atomic int64_t unfinished;
static alignas(128) atomic_flag busy = ATOMIC_FLAG_INIT;
static atomic_int wanted = 1, sleepers;
static atomic_bool stopping;
static int started = 1; /* Guarded by `busy`, as are the next two. */
static pthread_t workers[MAX_THREADS];
static int64_t last_unaided; /* When a launch last let the workers sleep on. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static opc_openmp openmp;
static _Thread_local int borrowed; /* How many of its threads this one's launches may use. */

int64_t opc_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static uint64_t pack(uint64_t next, uint64_t end) { return end << 32 | next; }

static bool has_work(Slot *slot) {
    uint64_t run = atomic_load(&slot->run);
    return (uint32_t)run < run >> 32;
}

/* A chunk may take a microsecond or a second. This runs some, and gives how many to take next so
 * that polls stay a few milliseconds apart. Growth is slow, since these may have been empty. */
static uint32_t run_piece(Slot *slot, uint32_t first, uint32_t count) {
    opc_runtime *runtime = slot->polled;
    if (runtime->poll(runtime) == OPC_STOPPED) return UINT32_MAX;
    int64_t start = opc_nanoseconds();
    slot->kernel(slot->args, first, first + count, slot->chunks);
    int64_t next = count * (int64_t)PIECE_NANOSECONDS / (opc_nanoseconds() - start + 1);
    return next < 1 ? 1 : next / 4 < count ? (uint32_t)next : 4 * count;
}

/* Runs a slot's chunks, at most half of what is left at a time, and counts them. */
static int64_t drain(Slot *slot, bool from_front, int *team) {
    int64_t done = 0;
    uint32_t piece = FIRST_PIECE;
    uint64_t run = atomic_load(&slot->run);
    for (uint32_t next, end; (next = (uint32_t)run) < (end = (uint32_t)(run >> 32));) {
        uint32_t count = (end - next + 1) / 2;
        if (count > piece && slot->polled) count = piece;
        uint32_t first = from_front ? next : end - count;
        uint64_t rest = from_front ? pack(next + count, end) : pack(next, first);
        if (atomic_compare_exchange_weak(&slot->run, &run, rest)) {
            *team = slot->team;
            if (slot->polled) piece = run_piece(slot, first, count);
            else slot->kernel(slot->args, first, first + count, slot->chunks);
            done += count;
            run = rest;
        }
    }
    return done;
}

static void work(int self, int team) {
    int64_t done = drain(&slots[self], true, &team);
    if (done && atomic_fetch_sub(&unfinished, done) == done) return;
    for (int k = 1, size = team; k < size; k++) {
        done = drain(&slots[(self + k) % size], false, &team);
        if (done) atomic_fetch_sub(&unfinished, done);
    }
}

/* Spins, since a wake-up takes longer than a short kernel, and then sleeps. False if the worker is
 * to end. */
static bool wait_for_work(Slot *slot) {
    for (int64_t until = opc_nanoseconds() + SPIN_NANOSECONDS, spins = 1; !has_work(slot);
         spins++) {
        relax();
        if (spins % 64) continue;
        if (stopping) return false;
        int64_t left = until - opc_nanoseconds();
        /* The thread that would bring work, or another process, may be waiting for this core. */
        if (left < SPIN_NANOSECONDS - SELFISH_NANOSECONDS) sched_yield();
        if (left > 0) continue;
        pthread_mutex_lock(&lock);
        sleepers++;
        if (!has_work(slot) && !stopping) pthread_cond_wait(&wake, &lock);
        sleepers--;
        pthread_mutex_unlock(&lock);
        until = opc_nanoseconds() + SPIN_NANOSECONDS;
    }
    return true;
}

static void *worker(void *slot) {
    while (wait_for_work(slot)) work((int)((Slot *)slot - slots), 0);
    return NULL;
}

/* Only the forking thread exists in a child, so the pool starts over. */
static void reset_in_child(void) {
    for (int k = 0; k < MAX_THREADS; k++) slots[k].run = 0;
    unfinished = 0; /* A signal handler may have forked in the middle of a launch. */
    started = 1;
    sleepers = 0;
    stopping = false;
    atomic_flag_clear(&busy);
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&wake, NULL);
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }

void opc_set_threads(int count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    wanted = count < MAX_THREADS ? count : MAX_THREADS;
}

/* If the system refuses a thread, the pool makes do with those it has. */
static void start_workers(int count) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all); /* Signals belong to the program's own threads. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (; started < count; started++) {
        if (pthread_create(&workers[started], &attributes, worker, &slots[started]) != 0) {
            wanted = started;
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
}

static void wake_all(void) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&lock);
}

void opc_start_threads(void) {
    while (atomic_flag_test_and_set(&busy)) sched_yield();
    start_workers(wanted);
    atomic_flag_clear(&busy);
}

void opc_stop_threads(void) {
    while (atomic_flag_test_and_set(&busy)) sched_yield();
    stopping = true;
    wake_all();
    while (started > 1) pthread_join(workers[--started], NULL);
    stopping = false;
    atomic_flag_clear(&busy);
}

/* Waking takes longer than a short kernel, so it pays only if more of them are likely to follow. */
static void wake_workers(int64_t chunks) {
    if (chunks < CHUNKS_WORTH_A_WAKE) {
        int64_t before = last_unaided;
        last_unaided = opc_nanoseconds();
        if (last_unaided - before > SPIN_NANOSECONDS) return;
    }
    wake_all();
}

void opc_set_openmp(opc_openmp runtime) { openmp = runtime; }

int opc_borrow_threads(int count) {
    int before = borrowed;
    borrowed = openmp.parallel ? count : 0;
    return before;
}

/* The caller's part. While it waits it polls, since a worker's chunk may be an endless loop. */
static void lead(int team, opc_runtime *runtime) {
    work(0, team);
    for (int spins = 0; atomic_load(&unfinished) > 0;) {
        if (spins < 1024) {
            spins++;
            relax();
        } else {
            sched_yield();
            if (runtime) runtime->poll(runtime);
        }
    }
}

typedef struct {
    int team;
    opc_runtime *runtime;
} Visit;

static void work_as_guest(void *data) {
    const Visit *visit = data;
    int self = openmp.thread_number();
    if (self == 0) lead(visit->team, visit->runtime);
    else if (self < visit->team) work(self, visit->team);
}

static void work_alone(opc_kernel *kernel, const void *args, int64_t chunks, opc_runtime *polled) {
    Slot own = {pack(0, chunks), polled, kernel, args, chunks, 1};
    drain(&own, true, &own.team);
}

void opc_run_chunks(opc_kernel *kernel, const void *args, int64_t chunks, opc_runtime *runtime) {
    /* In a library that was loaded late, the first use of a thread-local variable allocates. */
    int guests = openmp.parallel ? borrowed : 0, most = guests && guests < wanted ? guests : wanted;
    int team = chunks / CHUNKS_PER_THREAD < most ? (int)(chunks / CHUNKS_PER_THREAD) : most;
    opc_runtime *polled = chunks >= CHUNKS_WORTH_A_POLL && chunks <= MOST_CHUNKS ? runtime : NULL;
    if (team < 2 || chunks > MOST_CHUNKS || atomic_flag_test_and_set(&busy)) {
        if (polled) work_alone(kernel, args, chunks, polled);
        else kernel(args, 0, chunks, chunks);
        return;
    }
    if (!guests && started < team) start_workers(team);
    if (!guests && started < team) team = started;

    atomic_store_explicit(&unfinished, chunks, memory_order_relaxed);
    for (int k = team - 1; k >= 0; k--) {
        Slot *slot = &slots[k];
        slot->kernel = kernel;
        slot->args = args;
        slot->chunks = chunks;
        slot->team = team;
        atomic_store_explicit(&slot->polled, polled, memory_order_relaxed);
        uint64_t run = pack(chunks * k / team, chunks * (k + 1) / team);
        atomic_store_explicit(&slot->run, run, memory_order_release);
    }
    if (guests) {
        /* Always its whole team, since GNU's runtime ends the threads that a smaller one omits. */
        openmp.parallel(work_as_guest, &(Visit){team, runtime}, 0, 0);
    } else {
        /* A worker that is just falling asleep may be missed. The others then do its share. */
        if (atomic_load_explicit(&sleepers, memory_order_relaxed)) wake_workers(chunks);
        lead(team, runtime);
    }
    atomic_flag_clear(&busy);
}
