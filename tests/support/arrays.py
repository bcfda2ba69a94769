"""Random arrays, in every layout, and beside pages that cannot be touched."""

import ctypes
import mmap

import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16".)
import numpy as np
from numpy.lib.array_utils import byte_bounds

from support import interesting

SIZES = (0, 1, 2, 3, 4, 6, 8, 12, 17, 32, 36, 67)
LAYOUTS = ("c", "c", "c", "fortran", "permuted", "strided", "unaligned", "broadcast")

_mprotect = ctypes.CDLL(None).mprotect


def array(rng, shape, dtype):
    """A tenth, a hundredth or none of its elements are special values."""
    numbers, kind = np.random.default_rng(rng.getrandbits(32)), np.dtype(dtype).kind
    x = np.asarray(numbers.standard_normal(shape) * 9)
    x = x + 9j * numbers.standard_normal(shape) if kind == "c" else x
    x = x > 0 if kind == "b" else (abs(x) if kind == "u" else x).astype(dtype)
    is_special = numbers.random(shape) < rng.choice([0.1, 0.1, 0.01, 0])
    return np.where(is_special, numbers.choice(interesting(dtype), shape), x)


def relaid(rng, x, layout=None):
    """The same shape and dtype, somewhere else in memory. A broadcast changes the values."""
    layout = layout or rng.choice(LAYOUTS)
    if x.ndim == 0 or layout == "c":
        return x
    if layout == "fortran":
        return np.asfortranarray(x)
    if layout == "broadcast":
        return np.broadcast_to(x[(*(slice(rng.choice([1, None])) for _ in x.shape),)], x.shape)
    if layout == "unaligned":
        moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    elif layout == "permuted":
        order = rng.sample(range(x.ndim), x.ndim)
        moved = np.empty([x.shape[k] for k in order], x.dtype).transpose(np.argsort(order))
    else:
        steps = [rng.choice([1, 2, -1, -3]) for _ in x.shape]
        whole = np.empty(
            [abs(step) * n + 1 for step, n in zip(steps, x.shape, strict=True)], x.dtype
        )
        moved = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, x.shape))]
    moved[...] = x
    return moved


class Fenced:
    """A copy with the same strides, that begins or ends right beside a page that faults."""

    FILL = 0xA5

    def __init__(self, x, *, at_end):
        low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
        page = mmap.PAGESIZE
        capacity = -(-(high - low) // page) * page
        memory = np.frombuffer(mmap.mmap(-1, capacity + 2 * page), np.uint8)
        for fence in (0, page + capacity):
            assert _mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
        self.pages = memory[page : page + capacity]
        self.pages[...] = self.FILL
        self.offset = (capacity - (high - low)) * at_end + x.ctypes.data - low
        self.array = np.ndarray(x.shape, x.dtype, memory, page + self.offset, x.strides)
        self.array[...] = x

    def is_alone(self):
        """Whether the bytes around and between its elements are as they were."""
        x, rest = self.array, self.pages.copy()
        if x.size:
            shape, strides = (*x.shape, x.itemsize), (*x.strides, 1)
            np.ndarray(shape, np.uint8, rest, self.offset, strides)[...] = self.FILL
        return bool((rest == self.FILL).all())
