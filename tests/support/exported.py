"""Builds a library and calls it through ctypes, as a C program would."""

import ctypes
import os
import re
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np

import opc
from opc.runtime import targets

HERE = targets.host().name
STRICT = "-Wall -Wextra -Werror"


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Complex(ctypes.Structure):
    _fields_ = (("real", ctypes.c_double), ("imag", ctypes.c_double))


def numbers(*values):
    return (ctypes.c_int64 * len(values))(*values)


def tensor(array, **changes):
    """Over the array's own memory."""
    fields = {
        "data": array.ctypes.data,
        "device_type": 1,
        "ndim": array.ndim,
        "code": {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}[array.dtype.kind],
        "bits": 8 * array.itemsize,
        "lanes": 1,
        "shape": numbers(*array.shape),
        "strides": numbers(*(stride // array.itemsize for stride in array.strides)),
    }
    if array.dtype.names:
        fields |= {"code": 3, "bits": 8, "lanes": array.itemsize}
    made = Tensor(**fields | changes)
    made.array = array
    return made


def build(fn, *specs, compiler="cc", **options):
    """With every warning an error."""
    with mock.patch.dict(os.environ, CC=f"{compiler} {STRICT}"):
        return opc.build(fn, *specs, **options)


def run(*command, **environment):
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Library:
    """Each method gives the name of the code that it got, such as `OK` or `RANK`.

    A simulated GPU can reach the host's memory, so NumPy arrays serve as its tensors too.
    """

    def __init__(self, path):
        self.folder, self.name = Path(path).parent, Path(path).stem.removeprefix("lib")
        self.header = (self.folder / f"{self.name}.h").read_text()
        found = re.search(
            r"device_type = OPC_DEVICE_(\w+)", (self.folder / f"{self.name}.c").read_text()
        )
        self.device_type = {"CPU": 1, "CUDA": 2, "HIP": 10}[found[1]]
        self._handle = ctypes.CDLL(path)
        self._codes = {
            int(n): c
            for c, n in re.findall(r"OPC_(?:ERROR_|(?=OK))(\w+)(?: =)? (\d+)", self.header)
        }

    @classmethod
    def of(cls, fn, *specs, out, name="graph", target=HERE, **options):
        return cls(build(fn, *specs, name=name, out=out, target=target, **options))

    def invoke(self, suffix, *args):
        def passed(x):
            x = tensor(x, device_type=self.device_type) if isinstance(x, np.ndarray) else x
            if isinstance(x, complex):
                return Complex(x.real, x.imag)
            if isinstance(x, int | float):
                return (ctypes.c_double if isinstance(x, float) else ctypes.c_int64)(x)
            return ctypes.byref(x) if isinstance(x, Tensor) else x

        return self._codes[self._handle[self.name + suffix](*map(passed, args))]

    @property
    def message(self):
        last_error = self._handle[f"{self.name}_last_error"]
        last_error.restype = ctypes.c_char_p
        return last_error().decode()

    def workspace_size(self, *args):
        size = ctypes.c_size_t()
        assert self.invoke("_workspace_size", *args, ctypes.byref(size)) == "OK", self.message
        return size.value

    def status(self, *args):
        """Of a call with exactly the workspace that it asks for. Both phases must agree."""
        size = ctypes.c_size_t()
        if (code := self.invoke("_workspace_size", *args, ctypes.byref(size))) != "OK":
            assert self.invoke("", *args, None, 0, None) == code
            return code
        memory = np.full(size.value + 2, 0xA5, np.uint8)
        start = memory.ctypes.data
        if is_fetched := "It synchronises" in self.header:  # The driver copies only its own memory.
            memory = opc.to_device(memory, f"gpu-sim:{32 if self.device_type == 2 else 64}")
            start = memory._descriptor.ctypes.data
        code = self.invoke("", *args, start + 1 if size.value else None, size, None)
        if code == "OK" and self.device_type != 1:
            code = self.invoke("_check", None)
        memory = memory.numpy() if is_fetched else memory
        assert memory[0] == memory[-1] == 0xA5
        return code

    def __call__(self, *inputs):
        """Allocates the results that the library describes, and runs it."""
        count = len(re.findall(r"^ \*   out ", self.header, re.MULTILINE))
        described = [Tensor(shape=numbers(*[0] * 8)) for _ in range(count)]
        assert self.invoke("_output_shapes", *inputs, *described) == "OK", self.message
        kinds = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat16", 5: "complex{}", 6: "bool"}
        results = [
            np.empty(t.shape[: t.ndim], getattr(opc, kinds[t.code].format(t.bits)))
            for t in described
        ]
        assert self.status(*inputs, *results) == "OK", self.message
        return results
