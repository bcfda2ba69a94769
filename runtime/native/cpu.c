/* What this processor can run. Feature flags decide, never its name. */
#include "extension.h"

#include <unistd.h>

static const char *instruction_set(void) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    if (!HAS("sse4.2")) return "x86-64";
    /* Not every compiler can ask for F16C, which came before AVX2 on every processor. */
    if (!HAS("avx2") || !HAS("fma") || !HAS("bmi2")) return "x86-64-v2";
    bool v4 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl");
    return v4 ? "x86-64-v4" : "x86-64-v3";
#elif defined(__aarch64__)
    return "aarch64";
#else
    return "generic";
#endif
}

PyObject *describe_cpu(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    long l1 = 0, l2 = 0, l3 = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    l3 = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return Py_BuildValue("slll", instruction_set(), Py_MAX(l1, 0), Py_MAX(l2, 0), Py_MAX(l3, 0));
}
