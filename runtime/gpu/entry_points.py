"""All that opc uses of the vendors' drivers. A test checks it against their headers."""

import ctypes
from typing import Any, NamedTuple

_int, _uint, _byte, _size = ctypes.c_int, ctypes.c_uint, ctypes.c_ubyte, ctypes.c_size_t
_text, _pointer, _out = ctypes.c_char_p, ctypes.c_void_p, ctypes.POINTER
_new = _out(_pointer)
_COPY = (_pointer, _pointer, _size, _pointer)


class Call(NamedTuple):
    """Where a vendor has renamed a function, both names are given, the newer first."""

    hip: str
    cuda: str
    parameters: tuple[Any, ...]
    result: Any = _int


CALLS = {
    "start": Call("hipInit", "cuInit", (_uint,)),
    "count": Call("hipGetDeviceCount", "cuDeviceGetCount", (_out(_int),)),
    "device": Call("hipDeviceGet", "cuDeviceGet", (_out(_int), _int)),
    "name": Call("hipDeviceGetName", "cuDeviceGetName", (_text, _int, _int)),
    "capacity": Call("hipDeviceTotalMem", "cuDeviceTotalMem_v2", (_out(_size), _int)),
    "allocate": Call("hipMalloc", "cuMemAlloc_v2", (_new, _size)),
    "free": Call("hipFree", "cuMemFree_v2", (_pointer,)),
    "upload": Call("hipMemcpyHtoDAsync", "cuMemcpyHtoDAsync_v2", _COPY),
    "download": Call("hipMemcpyDtoHAsync", "cuMemcpyDtoHAsync_v2", _COPY),
    "copy": Call("hipMemcpyDtoDAsync", "cuMemcpyDtoDAsync_v2", _COPY),
    "fill": Call("hipMemsetD8Async", "cuMemsetD8Async", (_pointer, _byte, _size, _pointer)),
    "create_stream": Call("hipStreamCreateWithFlags", "cuStreamCreate", (_new, _uint)),
    "destroy_stream": Call("hipStreamDestroy", "cuStreamDestroy_v2", (_pointer,)),
    "finish_device": Call("hipDeviceSynchronize", "cuCtxSynchronize", ()),
    "finish_stream": Call("hipStreamSynchronize", "cuStreamSynchronize", (_pointer,)),
    "is_capturing": Call("hipStreamIsCapturing", "cuStreamIsCapturing", (_pointer, _out(_uint))),
    "wait": Call("hipStreamWaitEvent", "cuStreamWaitEvent", (_pointer, _pointer, _uint)),
    "create_event": Call("hipEventCreateWithFlags", "cuEventCreate", (_new, _uint)),
    "destroy_event": Call("hipEventDestroy", "cuEventDestroy_v2", (_pointer,)),
    "record": Call("hipEventRecord", "cuEventRecord", (_pointer, _pointer)),
    "query": Call("hipEventQuery", "cuEventQuery", (_pointer,)),
    "finish_event": Call("hipEventSynchronize", "cuEventSynchronize", (_pointer,)),
    "elapsed": Call(
        "hipEventElapsedTime",
        "cuEventElapsedTime_v2 cuEventElapsedTime",
        (_out(ctypes.c_float), _pointer, _pointer),
    ),
    "load": Call("hipModuleLoadData", "cuModuleLoadData", (_new, _text)),
    "unload": Call("hipModuleUnload", "cuModuleUnload", (_pointer,)),
    "function": Call("hipModuleGetFunction", "cuModuleGetFunction", (_new, _pointer, _text)),
    "launch": Call(
        "hipModuleLaunchKernel", "cuLaunchKernel", (_pointer, *[_uint] * 7, _pointer, _new, _new)
    ),
    # Only HIP.
    "error_text": Call("hipGetErrorString", "", (_int,), _text),
    "clear_error": Call("hipGetLastError", "", ()),
    "properties": Call("hipGetDevicePropertiesR0600 hipGetDeviceProperties", "", (_text, _int)),
    "get_device": Call("hipGetDevice", "", (_out(_int),)),
    "set_device": Call("hipSetDevice", "", (_int,)),
    # Only CUDA.
    "get_error_text": Call("", "cuGetErrorString", (_int, _out(_text))),
    "attribute": Call("", "cuDeviceGetAttribute", (_out(_int), _int, _int)),
    "primary_context": Call("", "cuDevicePrimaryCtxRetain", (_new, _int)),
    "get_context": Call("", "cuCtxGetCurrent", (_new,)),
    "set_context": Call("", "cuCtxSetCurrent", (_pointer,)),
}

# The vendors agree on these.
OUT_OF_MEMORY, NOT_READY = 2, 600
STREAM_NON_BLOCKING, EVENT_DISABLE_TIMING = 1, 2

CUDA_CAPABILITY_MAJOR, CUDA_CAPABILITY_MINOR = 75, 76
HIP_PROPERTIES_BYTES = 4096
"""More than any version's `hipDeviceProp_t`."""
HIP_NAME_BYTES = 256
"""That struct starts with the device's name."""
