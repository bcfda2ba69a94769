#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "machine.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

enum { LONGEST_PATH = 4096 };

static unsigned ask_processor(void) {
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    __builtin_cpu_init(); /* The caller may be a constructor. */
    unsigned features = OPC_CPU_SSE2;
    if (HAS("sse4.2")) features |= OPC_CPU_SSE4;
    /* Not every compiler can ask for F16C, which came before AVX2 on every processor. */
    if (HAS("avx2") && HAS("bmi2")) features |= OPC_CPU_AVX2;
    if (HAS("fma")) features |= OPC_CPU_FMA;
    if (HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl")) {
        features |= OPC_CPU_AVX512 | (HAS("avx512vnni") ? OPC_CPU_DOT : 0);
    }
    unsigned a, b, c, d; /* Not every compiler can ask for AVX-VNNI either. */
    if (HAS("avx2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1) {
        features |= OPC_CPU_AVX_DOT;
    }
    return features;
#elif defined(__aarch64__) && defined(__linux__)
    return OPC_CPU_NEON | OPC_CPU_FMA | (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? OPC_CPU_DOT : 0);
#elif defined(__aarch64__)
    return OPC_CPU_NEON | OPC_CPU_FMA;
#else
    return 0;
#endif
}

unsigned opc_cpu_features(void) {
    static _Atomic unsigned known; /* Asking may trap into a hypervisor. */
    unsigned features = known;
    if (!features) known = features = ask_processor();
    return features;
}

int opc_allowed_cores(void) {
#ifdef CPU_COUNT_S
    cpu_set_t allowed[8]; /* One set is too small for the largest machines. */
    if (sched_getaffinity(0, sizeof allowed, allowed) == 0) {
        return CPU_COUNT_S(sizeof allowed, allowed);
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

static FILE *open_in(const char *folder, const char *name) {
    char path[LONGEST_PATH];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < LONGEST_PATH ? fopen(path, "re") : NULL;
}

/* How many numbers the file starts with, up to two. */
static int read_numbers(const char *folder, const char *name, long *first, long *second) {
    FILE *file = open_in(folder, name);
    if (!file) return 0;
    int count = fscanf(file, "%ld %ld", first, second);
    fclose(file);
    return count;
}

/* Under either version of cgroups. A quota of "max" or -1 is none. */
static int within_group(int cores, const char *folder) {
    long quota = 0, period = 0, unused;
    if (read_numbers(folder, "cpu.max", &quota, &period) < 2) {
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
    }
    long allowed = quota > 0 && period > 0 ? (quota - 1) / period + 1 : cores;
    return allowed < cores ? (int)allowed : cores;
}

int opc_within_quota(int cores, const char *root) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) return cores;
    /* Each line is `id:controllers:group`, with no controllers in version 2. */
    for (char line[LONGEST_PATH], folder[2 * LONGEST_PATH]; fgets(line, sizeof line, groups);) {
        char *group = line;
        strsep(&group, ":");
        const char *controllers = strsep(&group, ":");
        if (!group || (*controllers && !strstr(controllers, "cpu"))) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            *end = '\0'; /* The group, and then each above it. */
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s%s", root, controllers, group);
            cores = within_group(cores, folder);
        }
    }
    fclose(groups);
    return cores;
}

/* OpenMP's variable may list a count for each level of nesting. A bad one is not opc's to judge. */
static int openmp_thread_count(void) {
    const char *setting = getenv("OMP_NUM_THREADS");
    char *end;
    long count = setting ? strtol(setting, &end, 10) : 0;
    return count > 0 && count <= INT_MAX && strchr(", \t\r\n", *end) ? (int)count : 0;
}

int opc_thread_count(void) {
    const char *setting = getenv("OPC_NUM_THREADS"), *blank = " \t\r\n";
    if (!setting || !setting[strspn(setting, blank)]) {
        int shared = openmp_thread_count();
        return shared ? shared : opc_within_quota(opc_allowed_cores(), "");
    }
    char *end;
    long count = strtol(setting, &end, 10);
    return count > 0 && count <= INT_MAX && !end[strspn(end, blank)] ? (int)count : 0;
}
