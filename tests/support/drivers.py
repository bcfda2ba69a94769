"""Calls a GPU's driver as another library in the process would, without opc knowing."""

import ctypes
import re
from contextlib import contextmanager
from importlib import resources

from opc.runtime import targets
from opc.runtime.gpu import driver

TABLE = (resources.files("opc.runtime") / "native/gpu/entry_points.h").read_text()


def symbols(vendor):
    """By opc's name for each."""
    shared = re.findall(r"\bBOTH\((\w+), (hip\w+), (cu\w+),", TABLE)
    own = re.findall(rf"\b{vendor.upper()}\([\w *]+, (\w+), ((?:hip|cu)\w+),", TABLE)
    return {name: both[vendor == "cuda"] for name, *both in shared} | dict(own)


class Failure(Exception):
    pass


class Outsider:
    def __init__(self, target):
        loaded = driver.load(targets.parse(target))
        self.library, self.is_hip = ctypes.CDLL(loaded.path), loaded.is_hip
        self.symbols = symbols("hip" if self.is_hip else "cuda")

    def call(self, name, *args):
        args = [ctypes.c_void_p(x) if isinstance(x, int) else x for x in args]
        if status := self.library[self.symbols[name]](*args):
            raise Failure(self._describe(status))

    def get(self, name, *args):
        """For a function that answers through its first parameter."""
        self.call(name, ctypes.byref(answer := ctypes.c_void_p()), *args)
        return answer.value or 0

    def stream(self):
        return self.get("create_stream", 1)

    def context_of(self, index):
        return index if self.is_hip else self.get("primary_context", index)

    @property
    def context(self):
        return self.get("current_device" if self.is_hip else "get_context")

    @context.setter
    def context(self, context):
        self.call("set_device" if self.is_hip else "set_context", context)

    @contextmanager
    def on(self, index):
        before, self.context = self.context, self.context_of(index)
        try:
            yield self
        finally:
            self.context = before

    def _describe(self, status):
        if not self.is_hip:
            self.library.cuGetErrorString(status, ctypes.byref(text := ctypes.c_char_p()))
            return text.value.decode()
        self.library.hipGetErrorString.restype = ctypes.c_char_p
        return self.library.hipGetErrorString(status).decode()
