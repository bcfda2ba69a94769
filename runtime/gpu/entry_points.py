"""All that opc uses of the vendors' drivers. A test checks it against their headers."""

import ctypes
from typing import Any, NamedTuple

_int, _uint, _byte, _size = ctypes.c_int, ctypes.c_uint, ctypes.c_ubyte, ctypes.c_size_t
_text, _pointer, _out = ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER
_new = _out(_pointer)
_COPY = (_pointer, _pointer, _size, _pointer)


class EntryPoint(NamedTuple):
    """Where a vendor has renamed a function, both names are given, the newer first."""

    hip: str
    cuda: str
    parameters: tuple[Any, ...]
    result: Any = _int


CALLS = {
    "start": EntryPoint("hipInit", "cuInit", (_uint,)),
    "count": EntryPoint("hipGetDeviceCount", "cuDeviceGetCount", (_out(_int),)),
    "device": EntryPoint("hipDeviceGet", "cuDeviceGet", (_out(_int), _int)),
    "name": EntryPoint("hipDeviceGetName", "cuDeviceGetName", (_text, _int, _int)),
    "capacity": EntryPoint("hipDeviceTotalMem", "cuDeviceTotalMem_v2", (_out(_size), _int)),
    "allocate": EntryPoint("hipMalloc", "cuMemAlloc_v2", (_new, _size)),
    "free": EntryPoint("hipFree", "cuMemFree_v2", (_pointer,)),
    "upload": EntryPoint("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2", _COPY),
    "download": EntryPoint("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2", _COPY),
    "copy": EntryPoint("hipMemcpyDtoDAsync", "cuMemcpyDtoDAsync_v2", _COPY),
    "fill": EntryPoint("hipMemsetD8Async", "cuMemsetD8Async", (_pointer, _byte, _size, _pointer)),
    "create_stream": EntryPoint("hipStreamCreateWithFlags", "cuStreamCreate", (_new, _uint)),
    "destroy_stream": EntryPoint("hipStreamDestroy", "cuStreamDestroy_v2", (_pointer,)),
    "finish_device": EntryPoint("hipDeviceSynchronize", "cuCtxSynchronize", ()),
    "finish_stream": EntryPoint("hipStreamSynchronize", "cuStreamSynchronize", (_pointer,)),
    "is_capturing": EntryPoint(
        "hipStreamIsCapturing", "cuStreamIsCapturing", (_pointer, _out(_uint))
    ),
    "wait": EntryPoint("hipStreamWaitEvent", "cuStreamWaitEvent", (_pointer, _pointer, _uint)),
    "create_event": EntryPoint("hipEventCreateWithFlags", "cuEventCreate", (_new, _uint)),
    "destroy_event": EntryPoint("hipEventDestroy", "cuEventDestroy_v2", (_pointer,)),
    "record": EntryPoint("hipEventRecord", "cuEventRecord", (_pointer, _pointer)),
    "query": EntryPoint("hipEventQuery", "cuEventQuery", (_pointer,)),
    "finish_event": EntryPoint("hipEventSynchronize", "cuEventSynchronize", (_pointer,)),
    "elapsed": EntryPoint(
        "hipEventElapsedTime",
        "cuEventElapsedTime_v2 cuEventElapsedTime",
        (_out(ctypes.c_float), _pointer, _pointer),
    ),
    "load": EntryPoint("hipModuleLoadData", "cuModuleLoadData", (_new, _text)),
    "unload": EntryPoint("hipModuleUnload", "cuModuleUnload", (_pointer,)),
    "function": EntryPoint("hipModuleGetFunction", "cuModuleGetFunction", (_new, _pointer, _text)),
    "launch": EntryPoint(
        "hipModuleLaunchKernel", "cuLaunchKernel", (_pointer, *[_uint] * 7, _pointer, _new, _new)
    ),
    # Only HIP.
    "error_text": EntryPoint("hipGetErrorString", "", (_int,), _text),
    "clear_error": EntryPoint("hipGetLastError", "", ()),
    "properties": EntryPoint(
        "hipGetDevicePropertiesR0600 hipGetDeviceProperties", "", (_text, _int)
    ),
    "get_device": EntryPoint("hipGetDevice", "", (_out(_int),)),
    "set_device": EntryPoint("hipSetDevice", "", (_int,)),
    # Only CUDA.
    "get_error_text": EntryPoint("", "cuGetErrorString", (_int, _out(_text))),
    "attribute": EntryPoint("", "cuDeviceGetAttribute", (_out(_int), _int, _int)),
    "primary_context": EntryPoint("", "cuDevicePrimaryCtxRetain", (_new, _int)),
    "get_context": EntryPoint("", "cuCtxGetCurrent", (_new,)),
    "set_context": EntryPoint("", "cuCtxSetCurrent", (_pointer,)),
}

# The vendors agree on these.
OUT_OF_MEMORY, NOT_READY = 2, 600
STREAM_NON_BLOCKING, EVENT_DISABLE_TIMING = 1, 2

CUDA_CAPABILITY_MAJOR, CUDA_CAPABILITY_MINOR = 75, 76
HIP_PROPERTIES_BYTES = 4096
"""More than any version's `hipDeviceProp_t`."""
HIP_NAME_BYTES = 256
"""That struct starts with the device's name."""
