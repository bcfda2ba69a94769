"""The users' C kernels that a library calls, and so links to."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from opc.runtime.compiled.external_kernels import ExternalKernel, external_kernels
from opc.runtime.compiled.interface import Interface
from opc.runtime.errors import DTypeError, Error

_ENTRY_POINTS = "|_output_shapes|_workspace_size|_check|_load|_unload|_last_error"


class _Info(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


@dataclass(frozen=True)
class Linked:
    title: str
    symbol: str
    file: Path

    @classmethod
    def of(cls, kernel: ExternalKernel) -> Linked:
        info, address = _Info(), kernel.implementation.address
        ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
        if not address or info.address != address or not re.fullmatch(rb"\w+", info.symbol):
            raise DTypeError(
                f"the kernel {kernel.key}, registered at {kernel.implementation.origin}, cannot be "
                "called without Python; register a C function that a shared library exports, or a "
                "body"
            )
        return cls(str(kernel.key), info.symbol.decode(), Path(os.fsdecode(info.file)).resolve())


def linked(interface: Interface) -> list[Linked]:
    """In the order in which the host plan numbers them."""
    return list(map(Linked.of, external_kernels(interface)))


def check_symbols(name: str, kernels: Iterable[Linked]) -> None:
    """A linker knows a function only by its name, and would quietly take the wrong one."""
    files: dict[str, Path] = {}
    for kernel in kernels:
        is_own = re.fullmatch(rf"{name}({_ENTRY_POINTS})", kernel.symbol)
        if is_own or files.setdefault(kernel.symbol, kernel.file) != kernel.file:
            other = "the library itself" if is_own else files[kernel.symbol]
            raise Error(f"{kernel.file} and {other} both define {kernel.symbol}; rename one")
        if kernel.file.name == f"lib{name}.so":
            raise Error(f"the library would have the name of {kernel.file}; choose another")
