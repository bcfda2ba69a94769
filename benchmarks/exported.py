"""A formula as an exported library, called from C."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import opc
from benchmarks.engine import Arrays, Run
from benchmarks.workloads import Formula
from opc.compiler.toolchain import Toolchain

CALLS = 8

_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@contextmanager
def loop(formula: Formula, inputs: Arrays, results: Arrays) -> Iterator[Run]:
    """Gives a function that makes `CALLS` calls. The library takes these shapes, at any strides."""
    capsules = [array.__dlpack__() for array in (*inputs, *results)]
    tensors = (ctypes.c_void_p * len(capsules))(*(_address(c, b"dltensor") for c in capsules))
    with tempfile.TemporaryDirectory() as folder:
        specs = (f"{x.dtype}{list(x.shape)}:strided" for x in inputs)
        archive = opc.build(formula, *specs, name="timed", out=folder).with_suffix(".a")
        listed = ",".join(f"tensors[{k}]" for k in range(len(capsules)))
        flags = "-O2", "-shared", "-fPIC", "-pthread", f"-DTENSORS={listed}", f"-I{folder}"
        files = Path(__file__).with_suffix(".c"), archive, "-o", f"{folder}/loop.so"
        subprocess.run([*Toolchain.find().command, *flags, *files], check=True)
        library = ctypes.CDLL(f"{folder}/loop.so")
    library.workspace_size.restype = ctypes.c_size_t
    workspace = np.empty(library.workspace_size(tensors), np.uint8)
    memory = ctypes.c_void_p(workspace.ctypes.data), ctypes.c_size_t(workspace.nbytes)

    def run() -> None:
        if status := library.repeat(CALLS, tensors, *memory):
            raise RuntimeError(f"the library returned {status}")

    try:
        yield run
    finally:
        library.timed_unload()
