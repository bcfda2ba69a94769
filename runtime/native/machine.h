/* What this machine can run, and on how many threads. It knows nothing of Python. */
#ifndef OPC_MACHINE_H
#define OPC_MACHINE_H

/* The widest that the processor has, as a target's name spells it after `cpu:`. */
const char *opc_instruction_set(void);

/* The cores that this process may run on. */
int opc_allowed_cores(void);

/* As many of `cores` as the quotas of this process's cgroup can keep busy. `root` is "" but in
 * tests, where it is the folder that holds proc/ and sys/. */
int opc_within_quota(int cores, const char *root);

/* OPC_NUM_THREADS, or else OMP_NUM_THREADS, or else the cores that affinity and quotas allow.
 * 0 if the first is bad. */
int opc_thread_count(void);

#endif
