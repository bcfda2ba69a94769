#define _GNU_SOURCE
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include "fibers.h"

#include <stddef.h>
#include <sys/mman.h>

/* CUDA allows a thread 512 KiB. Pages that are never touched cost nothing. */
enum { STACK = 1 << 20, GUARD = 64 << 10 };

#if defined __x86_64__ && defined __ELF__
/* `swapcontext` saves the signal mask, and that system call makes it ten times slower. */
typedef void *Context;
void opc_sim_switch(Context *from, Context *to);
__asm__(".pushsection .text\n"
        ".globl opc_sim_switch\n"
        ".hidden opc_sim_switch\n"
        "opc_sim_switch:\n"
        "  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
        "  pop %rax; jmp *%rax\n"
        ".popsection");

static void prepare(Context *context, char *bottom, char *top, void (*body)(void)) {
    (void)bottom;
    void **frame = (void **)top - 8; /* Six registers, where to go, and a return address. */
    frame[6] = (void *)body;
    *context = frame;
}
#else
#include <ucontext.h>
typedef ucontext_t Context;
#define opc_sim_switch swapcontext

static void prepare(Context *context, char *bottom, char *top, void (*body)(void)) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = bottom, .ss_size = top - bottom};
    makecontext(context, body, 0);
}
#endif

/* It lives at the top of its own stack. */
struct Fiber {
    _Alignas(64) Context own;
    Context caller;
    char *mapping;
};

Fiber *fiber_new(void (*body)(void)) {
    static unsigned count;
    char *mapping = mmap(NULL, STACK, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    mprotect(mapping, GUARD, PROT_NONE);
    /* Stacks that all began at the same place in a page would share a few lines of cache. */
    Fiber *fiber = (Fiber *)(mapping + STACK - count++ % 64 * 320) - 1;
    fiber->mapping = mapping;
    prepare(&fiber->own, mapping + GUARD, (char *)fiber, body);
    return fiber;
}

#ifdef __ELF__
void __asan_unpoison_memory_region(const volatile void *start, size_t bytes) __attribute__((weak));
#endif

void fiber_free(Fiber *fiber) {
#ifdef __ELF__
    /* Frames that never returned leave their guards behind. */
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(fiber->mapping, STACK);
#endif
    munmap(fiber->mapping, STACK);
}

void fiber_resume(Fiber *fiber) { opc_sim_switch(&fiber->caller, &fiber->own); }

void fiber_yield(Fiber *fiber) { opc_sim_switch(&fiber->own, &fiber->caller); }
