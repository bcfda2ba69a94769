/* The processor's features and caches. */
#include "extension.h"

#include <unistd.h>

#include "machine.h"

PyObject *describe_cpu(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
    long l1 = 0, l2 = 0, l3 = 0;
#ifdef _SC_LEVEL1_DCACHE_SIZE
    l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE);
    l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    l3 = sysconf(_SC_LEVEL3_CACHE_SIZE);
#endif
    return Py_BuildValue("Illl", opc_cpu_features(), Py_MAX(l1, 0), Py_MAX(l2, 0), Py_MAX(l3, 0));
}
