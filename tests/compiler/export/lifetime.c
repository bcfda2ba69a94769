/* lifetime PATH: opens and closes libglu.so, and prints the threads and allocations it sees. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

#include "glu.h"

static atomic_int allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }
void *calloc(size_t count, size_t bytes) { return allocations++, __libc_calloc(count, bytes); }

static int workers(void) {
    DIR *tasks = opendir("/proc/self/task");
    int count = -3; /* ".", ".." and this thread. */
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

#define FIND(name) ((__typeof__(&name))dlsym(library, #name))

int main(int count, char **arguments) {
    enum { HALF = 1 << 20 };
    static float memory[5 * HALF];
    int64_t one[] = {1, 1024, 1024}, two[] = {2, 1024, 1024};
    opc_tensor grad = {memory, {OPC_DEVICE_CPU, 0}, 3, {OPC_DTYPE_FLOAT, 32, 1}, one, NULL, 0};
    opc_tensor x = grad, out = grad;
    x.shape = out.shape = two;
    x.byte_offset = HALF * sizeof(float);
    out.byte_offset = 3 * HALF * sizeof(float);

    for (int round = 0; round < 2; round++) {
        void *library = dlopen(arguments[count - 1], RTLD_NOW);
        __typeof__(&glu) run = FIND(glu);
        int status = FIND(glu_load)(), loaded = workers(), before = allocations;
        if (status) return printf("%d %s\n", status, FIND(glu_last_error)()) < 0;
        status |= run(&grad, &x, &out, NULL, 0, NULL);
        int made = allocations - before;
        status |= FIND(glu_unload)() | run(&grad, &x, &out, NULL, 0, NULL) | FIND(glu_unload)();
        dlclose(library);
        while (workers()) sched_yield(); /* One that was joined stays listed for a moment. */
        printf("status %d, %d workers, %d allocations\n", status, loaded, made);
    }
    return 0;
}
