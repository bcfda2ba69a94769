"""Users' own kernels and bodies, which replace common operators and keep their meaning.

Any graph then calls them, on whatever views it has, and the judge needs to know nothing of it.
"""

import contextlib
import ctypes
from unittest import mock

import numpy as np

import opc
from opc.runtime import _native, targets
from opc.runtime.types import dtypes, registry

_EXPRESSIONS = {
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "negative": "-a",
    "less": "a < b",
    "greater": "a > b",
    "equal": "a == b",
}
_FLOATS = "float32", "float64"

_integers = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(_integers), _integers, ctypes.c_int),
    *(ctypes.c_int64, ctypes.c_int, ctypes.c_void_p),
)


def _python_kernel(ufunc):
    def kernel(*arrays):
        with np.errstate(all="ignore"):
            ufunc(*arrays)

    return kernel


def _c_kernel(ufunc, dtype):
    """A simulator's memory is the host's, so NumPy can work on it."""
    elements = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, None))

    def kernel(data, strides, shape, rank, *_):
        arrays = (
            _native.array_at(np.ndarray, element, shape[:rank], strides[k][:rank], data[k], data)
            for k, element in enumerate(elements)
        )
        _python_kernel(ufunc)(*arrays)
        return 0

    return _KERNEL(kernel)


@contextlib.contextmanager
def _restoring():
    with mock.patch.dict(registry.implementations), mock.patch.dict(registry.operators):
        yield
    registry.supersede()


@contextlib.contextmanager
def external_kernels(target):
    device = targets.parse(target).device
    integers = (str(dtype) for dtype in dtypes.ALL if dtype.is_integer)
    with _restoring():
        for dtype in (*_FLOATS, *integers):
            for name in _EXPRESSIONS:
                ufunc = getattr(np, name)
                is_python = device == "cpu" and dtype.endswith("32")
                kernel = _python_kernel(ufunc) if is_python else _c_kernel(ufunc, dtype)
                opc.register_kernel(name, dtype, device, kernel, replace=True)
        yield


@contextlib.contextmanager
def bodies():
    """Of the dtypes in which C's arithmetic is NumPy's."""
    with _restoring():
        for dtype in (*_FLOATS, "uint8", "uint32", "uint64"):
            for name, expression in _EXPRESSIONS.items():
                opc.register_op(name, dtype, f"out = {expression};", replace=True)
        yield
