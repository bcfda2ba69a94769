/* All that opc uses of the HIP and CUDA drivers. It finds them at run time, so building needs no
 * vendor's header. Tests compare this table with those headers, and with the simulator. */
#ifndef OPC_ENTRY_POINTS_H
#define OPC_ENTRY_POINTS_H

/* BOTH(our name, HIP's, CUDA's, parameters), which gives an `opc_result`; or, for a function that
 * one vendor has, HIP(result, our name, symbol, parameters) or CUDA(likewise). */
#define OPC_ENTRY_POINTS(BOTH, HIP, CUDA)                                                          \
    BOTH(start, hipInit, cuInit, unsigned)                                                         \
    BOTH(count, hipGetDeviceCount, cuDeviceGetCount, int *)                                        \
    BOTH(device, hipDeviceGet, cuDeviceGet, int *, int)                                            \
    BOTH(current_device, hipGetDevice, cuCtxGetDevice, int *)                                      \
    BOTH(name, hipDeviceGetName, cuDeviceGetName, char *, int, int)                                \
    BOTH(capacity, hipDeviceTotalMem, cuDeviceTotalMem_v2, size_t *, int)                          \
    BOTH(finish_device, hipDeviceSynchronize, cuCtxSynchronize, void)                              \
                                                                                                   \
    BOTH(allocate, hipMalloc, cuMemAlloc_v2, opc_address *, size_t)                                \
    BOTH(release, hipFree, cuMemFree_v2, opc_address)                                              \
    BOTH(upload, hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, opc_address, opc_source, size_t,        \
         opc_stream)                                                                               \
    BOTH(download, hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, void *, opc_address, size_t,          \
         opc_stream)                                                                               \
    BOTH(copy, hipMemcpyDtoDAsync, cuMemcpyDtoDAsync_v2, opc_address, opc_address, size_t,         \
         opc_stream)                                                                               \
    BOTH(fill, hipMemsetD8Async, cuMemsetD8Async, opc_address, unsigned char, size_t, opc_stream)  \
                                                                                                   \
    BOTH(create_stream, hipStreamCreateWithFlags, cuStreamCreate, opc_stream *, unsigned)          \
    BOTH(destroy_stream, hipStreamDestroy, cuStreamDestroy_v2, opc_stream)                         \
    BOTH(finish_stream, hipStreamSynchronize, cuStreamSynchronize, opc_stream)                     \
    BOTH(is_capturing, hipStreamIsCapturing, cuStreamIsCapturing, opc_stream, unsigned *)          \
    BOTH(wait, hipStreamWaitEvent, cuStreamWaitEvent, opc_stream, opc_event, unsigned)             \
                                                                                                   \
    BOTH(create_event, hipEventCreateWithFlags, cuEventCreate, opc_event *, unsigned)              \
    BOTH(destroy_event, hipEventDestroy, cuEventDestroy_v2, opc_event)                             \
    BOTH(record, hipEventRecord, cuEventRecord, opc_event, opc_stream)                             \
    BOTH(query, hipEventQuery, cuEventQuery, opc_event)                                            \
    BOTH(finish_event, hipEventSynchronize, cuEventSynchronize, opc_event)                         \
    BOTH(elapsed, hipEventElapsedTime, cuEventElapsedTime_v2, float *, opc_event, opc_event)       \
                                                                                                   \
    BOTH(load, hipModuleLoadData, cuModuleLoadData, opc_module *, const void *)                    \
    BOTH(unload, hipModuleUnload, cuModuleUnload, opc_module)                                      \
    BOTH(find, hipModuleGetFunction, cuModuleGetFunction, opc_function *, opc_module,              \
         const char *)                                                                             \
    BOTH(launch, hipModuleLaunchKernel, cuLaunchKernel, opc_function, unsigned, unsigned,          \
         unsigned, unsigned, unsigned, unsigned, unsigned, opc_stream, void **, void **)           \
                                                                                                   \
    HIP(const char *, hip_error_text, hipGetErrorString, opc_result)                               \
    HIP(opc_result, clear_error, hipGetLastError, void)                                            \
    HIP(opc_result, properties, hipGetDevicePropertiesR0600, opc_properties *, int)                \
    HIP(opc_result, set_device, hipSetDevice, int)                                                 \
                                                                                                   \
    CUDA(opc_result, cuda_error_text, cuGetErrorString, opc_result, const char **)                 \
    CUDA(opc_result, attribute, cuDeviceGetAttribute, int *, unsigned, int)                        \
    CUDA(opc_result, primary_context, cuDevicePrimaryCtxRetain, opc_context *, int)                \
    CUDA(opc_result, get_context, cuCtxGetCurrent, opc_context *)                                  \
    CUDA(opc_result, set_context, cuCtxSetCurrent, opc_context)

/* X(a symbol above, what an older driver has in its place) */
#define OPC_OLDER_SYMBOLS(X)                                                                       \
    X(hipGetDevicePropertiesR0600, hipGetDeviceProperties)                                         \
    X(cuEventElapsedTime_v2, cuEventElapsedTime)

/* The vendors agree on these. */
enum { OPC_OUT_OF_MEMORY = 2, OPC_NOT_READY = 600 };
enum { OPC_STREAM_NON_BLOCKING = 1, OPC_EVENT_DISABLE_TIMING = 2 };

enum { OPC_CAPABILITY_MAJOR = 75, OPC_CAPABILITY_MINOR = 76 }; /* Attributes of a CUDA device. */
/* More than any version's `hipDeviceProp_t`, and the device's name, with which that starts. */
enum { OPC_PROPERTIES_BYTES = 4096, OPC_NAME_BYTES = 256 };

#endif
