/* All that a library uses of the HIP or the CUDA driver, which it opens at run time. So building
 * needs neither. With -DOPC_VENDOR_HEADERS, the compiler compares this with the vendor's header. */
#ifndef OPC_DRIVER_H
#define OPC_DRIVER_H

#include <stddef.h>

#ifdef OPC_VENDOR_HEADERS
#ifdef OPC_HIP
#include <hip/hip_runtime_api.h>
#else
#include <cuda.h>
#endif
#endif

typedef unsigned Status; /* An enum, in which 0 is success. */

enum { DEFAULT_STREAM = 1, THREADS_OWN_STREAM = 2 }; /* Handles that both vendors reserve. */

#ifdef OPC_HIP

typedef struct ihipStream_t *Stream;
typedef struct ihipModule_t *Module;
typedef struct ihipModuleSymbol_t *Function;
typedef void *Address;
typedef int Context; /* What is current: the device's number. */
#if defined(HIP_VERSION_MAJOR) && HIP_VERSION_MAJOR < 7
typedef void *Source;
#else
typedef const void *Source;
#endif

#define BOTH(X, name, hip, cuda, ...) X(Status, name, hip, __VA_ARGS__)
#define OWN_CALLS(X)                                                                               \
    X(const char *, describe, hipGetErrorString, Status)                                           \
    X(Status, forget_error, hipGetLastError, void)

#else

typedef struct CUstream_st *Stream;
typedef struct CUmod_st *Module;
typedef struct CUfunc_st *Function;
typedef unsigned long long Address;
typedef struct CUctx_st *Context;
typedef const void *Source;

enum { CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };

#define BOTH(X, name, hip, cuda, ...) X(Status, name, cuda, __VA_ARGS__)
#define OWN_CALLS(X)                                                                               \
    X(Status, describe, cuGetErrorString, Status, const char **)                                   \
    X(Status, attribute, cuDeviceGetAttribute, int *, unsigned, int)                               \
    X(Status, primary_context, cuDevicePrimaryCtxRetain, Context *, int)

#endif

/* Each is X(result, our name, symbol, parameters). */
#define CALLS(X)                                                                                   \
    BOTH(X, start, hipInit, cuInit, unsigned)                                                      \
    BOTH(X, get_context, hipGetDevice, cuCtxGetCurrent, Context *)                                 \
    BOTH(X, set_context, hipSetDevice, cuCtxSetCurrent, Context)                                   \
    BOTH(X, get_device, hipGetDevice, cuCtxGetDevice, int *)                                       \
    BOTH(X, finish_device, hipDeviceSynchronize, cuCtxSynchronize, void)                           \
    BOTH(X, finish_stream, hipStreamSynchronize, cuStreamSynchronize, Stream)                      \
    BOTH(X, is_capturing, hipStreamIsCapturing, cuStreamIsCapturing, Stream, unsigned *)           \
    BOTH(X, allocate, hipMalloc, cuMemAlloc_v2, Address *, size_t)                                 \
    BOTH(X, release, hipFree, cuMemFree_v2, Address)                                               \
    BOTH(X, upload, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, Address, Source, size_t, Stream)     \
    BOTH(X, download, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void *, Address, size_t, Stream)   \
    BOTH(X, fill, hipMemsetD8Async, cuMemsetD8Async, Address, unsigned char, size_t, Stream)       \
    BOTH(X, load, hipModuleLoadData, cuModuleLoadData, Module *, const void *)                     \
    BOTH(X, unload, hipModuleUnload, cuModuleUnload, Module)                                       \
    BOTH(X, find, hipModuleGetFunction, cuModuleGetFunction, Function *, Module, const char *)     \
    BOTH(X, launch, hipModuleLaunchKernel, cuLaunchKernel, Function, unsigned, unsigned, unsigned, \
         unsigned, unsigned, unsigned, unsigned, Stream, void **, void **)                         \
    OWN_CALLS(X)

#ifdef OPC_VENDOR_HEADERS
#define COMPARE(result, name, symbol, ...)                                                         \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), result(__VA_ARGS__)), #symbol);
CALLS(COMPARE)
#ifdef OPC_HIP
_Static_assert(sizeof(hipDeviceProp_t) < 4096 && offsetof(hipDeviceProp_t, gcnArchName) >= 256,
               "hipDeviceProp_t");
#else
_Static_assert(+CAPABILITY_MAJOR == +CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR &&
                   +CAPABILITY_MINOR == +CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
               "CUdevice_attribute");
#endif
#endif

typedef struct {
#define MEMBER(result, name, symbol, ...) result (*name)(__VA_ARGS__);
    CALLS(MEMBER)
} Driver;

/* driver.c. Each function gives OPC_OK, or sets the error text. */

extern Driver opc_driver;

/* Turns a status into `error`, with the vendor's message. */
int opc_report(Status status, int error, const char *doing);

/* Opens the driver if need be, and gives this thread's context. Nothing else works before it. */
int opc_get_context(Context *context);

/* The best that the current device runs. */
int opc_choose_target(const opc_target **target);

#endif
