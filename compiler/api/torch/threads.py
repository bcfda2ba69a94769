"""Runs opc's kernels on PyTorch's OpenMP threads.

Each pool spins for a while after its work, so two of them would take the cores from each other.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator

import torch

from opc.runtime import _native


def _find_openmp() -> None:
    """GNU's, LLVM's and Intel's runtimes all have these two."""
    libraries = ctypes.CDLL(torch._C.__file__)
    names = "GOMP_parallel", "omp_get_thread_num"
    if torch._C.has_openmp and all(hasattr(libraries, name) for name in names):
        _native.set_openmp(*(ctypes.cast(libraries[n], ctypes.c_void_p).value or 0 for n in names))


_find_openmp()


def borrow() -> int:
    """Lasts for this thread, until what it gives is passed to `give_back`."""
    return _native.borrow_threads(torch.get_num_threads())


give_back = _native.borrow_threads


@contextlib.contextmanager
def borrowed() -> Iterator[None]:
    before = borrow()
    try:
        yield
    finally:
        give_back(before)
