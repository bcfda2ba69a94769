/* Compares the table of entry points with the declarations before it, given its types. */
#include "entry_points.h"

#define COMPARE(result, name, symbol, ...) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), result(__VA_ARGS__)), #symbol);
#define IGNORE(...)

#ifdef IS_HIP
#define COMPARE_SHARED(name, hip, cuda, ...) COMPARE(opc_result, name, hip, __VA_ARGS__)
OPC_ENTRY_POINTS(COMPARE_SHARED, COMPARE, IGNORE)
#else
#define COMPARE_SHARED(name, hip, cuda, ...) COMPARE(opc_result, name, cuda, __VA_ARGS__)
OPC_ENTRY_POINTS(COMPARE_SHARED, IGNORE, COMPARE)
#endif

/* driver.h passes each of these as a pointer, and a result as an unsigned int. */
#define IS_POINTER_SIZED(type) _Static_assert(sizeof(type) == sizeof(void *), #type);
IS_POINTER_SIZED(opc_stream)
IS_POINTER_SIZED(opc_event)
IS_POINTER_SIZED(opc_module)
IS_POINTER_SIZED(opc_function)
IS_POINTER_SIZED(opc_address)
IS_POINTER_SIZED(opc_source)
IS_POINTER_SIZED(opc_context)
_Static_assert(sizeof(opc_result) == sizeof(unsigned), "opc_result");
