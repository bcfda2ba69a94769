"""Runs a program for aarch64 under qemu, through `emulated.c`."""

import atexit
import ctypes
import functools
import mmap
import shutil
import subprocess
import tempfile
from importlib import resources
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

import opc
from opc.compiler import driver
from opc.runtime.compiled import panels
from opc.runtime.types import dtypes
from support.arrays import Fenced

TOOLS = GCC, QEMU = "aarch64-linux-gnu-gcc", "qemu-aarch64"
CLANG = "clang --target=aarch64-linux-gnu"

_PAGE = mmap.PAGESIZE
_PLACE = [("first_page", int), ("bytes", int), ("offset", int), ("shape", int, 8)]
_HEADER = np.dtype(
    [
        *((name, int) for name in ("runs", "status", "count")),
        ("sizes", int, 512 * 8),
        ("places", [*_PLACE, ("strides", int, 8)], 512),
    ]
)


@functools.cache
def _folder():
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp(prefix="opc-fuzz-")))
    native, source = resources.files("opc.runtime") / "native", Path(__file__).with_suffix(".c")
    sources = source, native / "machine.c"
    subprocess.run([GCC, f"-I{native}", *sources, "-ldl", "-o", folder / "run"], check=True)
    return folder


def _in_pages(size):
    return -(-size // _PAGE) * _PAGE


class Program:
    """Stands for an `opc.Program` that takes and gives a list of lists."""

    def __init__(self, program):
        self.program, self.interface = program, program._interface
        self.library = driver.compile_source(self.interface).library
        self.constants = panels.constants_of(self.interface, program._graph.constants)

    def workspace_size(self, arguments):
        self._run(_flat(arguments), only_plan=True)

    def __call__(self, arguments, out=None):
        inputs = _flat(arguments)
        if out is None:
            sizes = iter(self._run(inputs, only_plan=True))
            results = [
                np.empty([next(sizes) for _ in range(port.rank)], dtypes.spelled(port.dtype).numpy)
                for port in self.interface.results
            ]
        else:
            results = _flat(out)
        updates = {k: Fenced(inputs[k], at_end=True).array for k in self.interface.updated}
        self._run([*inputs, *(x.copy() for x in self.constants), *results, *updates.values()])
        for k, new in updates.items():
            inputs[k][...] = new
        return self.program._convention.rebuild(results)

    def _run(self, arrays, only_plan=False):
        """Each array keeps its place within its pages, so one beside a guard page is so again."""
        header, spans, end = np.zeros((), _HEADER), [], _in_pages(_HEADER.itemsize)
        header["runs"], header["count"] = not only_plan, len(arrays)
        for x, place in zip(arrays, header["places"], strict=False):
            low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
            capacity = _in_pages(low % _PAGE + high - low)
            place["first_page"], place["bytes"] = end, capacity
            place["offset"] = x.ctypes.data - low + low % _PAGE
            place["shape"][: x.ndim], place["strides"][: x.ndim] = x.shape, x.strides
            spans.append((low, end + low % _PAGE, high - low))
            end += capacity
        memory = np.memmap(_folder() / "arrays", np.uint8, "w+", shape=end)
        memory[: _HEADER.itemsize] = header.reshape(1).view(np.uint8)
        for address, start, length in spans:
            ctypes.memmove(memory.ctypes.data + start, address, length)
        (_folder() / "program.so").write_bytes(self.library)
        command = [QEMU, "-L", "/usr/aarch64-linux-gnu", "./run", "./program.so", "arrays"]
        subprocess.run(command, cwd=_folder(), check=True, timeout=600)
        for address, start, length in spans:
            ctypes.memmove(address, memory.ctypes.data + start, length)
        (header,) = memory[: _HEADER.itemsize].view(_HEADER)
        if status := header["status"]:
            raise opc.ShapeError(f"it needs {self.interface.checks[status - 1].need}")
        return header["sizes"].tolist()


def _flat(nested):
    return [np.asarray(x) for each in nested for x in each]
