"""A formula as an exported library, called from C."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import opc
from benchmarks.engine import Arrays, Run
from benchmarks.workloads.table import Formula
from opc.compiler.api.compile import Source
from opc.compiler.toolchain import Toolchain

CALLS = 8

_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@contextmanager
def library_of(source: Source, specs: Iterable[str], *, tensors: int) -> Iterator[ctypes.CDLL]:
    """Linked with a loop that calls it. `tensors` counts its inputs and results."""
    with tempfile.TemporaryDirectory() as folder:
        archive = opc.build(source, *specs, name="timed", out=folder).with_suffix(".a")
        listed = ",".join(f"tensors[{k}]" for k in range(tensors))
        flags = "-O2", "-shared", "-fPIC", "-pthread", f"-DTENSORS={listed}", f"-I{folder}"
        files = Path(__file__).with_suffix(".c"), archive, "-o", f"{folder}/loop.so"
        subprocess.run([*Toolchain.find().command, *flags, *files], check=True)
        library = ctypes.CDLL(f"{folder}/loop.so")
    library.workspace_size.restype = ctypes.c_size_t
    try:
        yield library
    finally:
        library.timed_unload()


def calls(library: ctypes.CDLL, arrays: Arrays) -> Run:
    """A function that makes `CALLS` calls, on these inputs and results."""
    capsules = [array.__dlpack__() for array in arrays]
    tensors = (ctypes.c_void_p * len(capsules))(*(_address(c, b"dltensor") for c in capsules))
    workspace = np.empty(library.workspace_size(tensors), np.uint8)
    memory = ctypes.c_void_p(workspace.ctypes.data), ctypes.c_size_t(workspace.nbytes)

    def run(_owners: object = (capsules, workspace)) -> None:
        if status := library.repeat(CALLS, tensors, *memory):
            raise RuntimeError(f"the library returned {status}")

    return run


@contextmanager
def loop(formula: Formula, inputs: Arrays, results: Arrays) -> Iterator[Run]:
    """The library takes these shapes, at any strides."""
    specs = (f"{x.dtype}{list(x.shape)}:strided" for x in inputs)
    with library_of(formula, specs, tensors=len(inputs) + len(results)) as library:
        yield calls(library, [*inputs, *results])
