/* What this machine can run, and on how many threads. It knows nothing of Python. */
#ifndef OPC_MACHINE_H
#define OPC_MACHINE_H

/* Each is X(name, bit), as `Feature` in targets.py has them. */
#define OPC_CPU_FEATURES(X) X(SSE2, 0) X(SSE4, 1) X(AVX2, 2) X(FMA, 3) X(AVX512, 4) X(NEON, 5)

#define OPC_CPU_FEATURE(name, bit) OPC_CPU_##name = 1 << bit,
enum { OPC_CPU_FEATURES(OPC_CPU_FEATURE) };

/* No target has these, since a kernel asks as it runs. They sum the products of four bytes in a
 * lane: AVX-512 VNNI or NEON's dot product; and AVX-VNNI, which has another encoding. */
enum { OPC_CPU_DOT = 1 << 16, OPC_CPU_AVX_DOT = 1 << 17 };

/* Those that this processor has. */
unsigned opc_cpu_features(void);

/* The cores that this process may run on. */
int opc_allowed_cores(void);

/* As many of `cores` as the quotas of this process's cgroup can keep busy. `root` is "" but in
 * tests, where it is the folder that holds proc/ and sys/. */
int opc_within_quota(int cores, const char *root);

/* OPC_NUM_THREADS, or else OMP_NUM_THREADS, or else the cores that affinity and quotas allow.
 * 0 if the first is bad. */
int opc_thread_count(void);

#endif
