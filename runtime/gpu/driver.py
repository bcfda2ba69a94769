"""A vendor's driver, loaded at run time. All that differs between HIP and CUDA is here."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from opc.runtime.errors import DeviceError
from opc.runtime.gpu import entry_points
from opc.runtime.targets import Feature, Target

FILES = {"hip": [f"libamdhip64.so.{version}" for version in (7, 6, 5)], "cuda": ["libcuda.so.1"]}


class Driver:
    """Calls the functions of `entry_points.CALLS`, by their names there."""

    vendor: ClassVar[str]
    get_current: ClassVar[str]
    set_current: ClassVar[str]
    """These two take whatever `token` gives."""

    def __init__(self, platform: str, library: ctypes.CDLL) -> None:
        self.platform, self.library = platform, library
        self.is_simulated = platform != self.vendor
        self.functions: dict[str, Any] = {}
        for name, call in entry_points.CALLS.items():
            if not (symbols := getattr(call, self.vendor).split()):
                continue
            symbol = next((each for each in symbols if hasattr(library, each)), None)
            if symbol is None:
                raise DeviceError(f"{platform}: the driver lacks {symbols[0]}; install a newer one")
            function = self.functions[name] = library[symbol]
            function.argtypes, function.restype = call.parameters, call.result
        self._token_type = entry_points.CALLS[self.get_current].parameters[0]._type_
        self.call("start", 0)

    def call(self, name: str, *args: Any) -> None:
        if status := self.functions[name](*args):
            raise self.error(name, status)

    def get(self, name: str, *args: Any) -> Any:
        """Calls a function that answers through its first parameter."""
        answer = entry_points.CALLS[name].parameters[0]._type_()
        self.call(name, answer, *args)
        return answer.value or 0

    def current(self) -> int:
        """The token of this thread's device. Every launch asks, so this is `get` written out."""
        if status := self.functions[self.get_current](token := self._token_type()):
            raise self.error(self.get_current, status)
        return token.value or 0

    def attempt(self, name: str, *args: Any, unless: int) -> bool:
        """False if the call gave that status, which is no error here."""
        status = self.functions[name](*args)
        if status not in (0, unless):
            raise self.error(name, status)
        if status:
            self.forget_error()
        return not status

    def error(self, name: str, status: int) -> DeviceError:
        text = (self.describe(status) or b"unknown error").decode(errors="replace")
        self.forget_error()
        symbol = self.functions[name].__name__
        return DeviceError(f"{self.platform}: {symbol} failed: {text} (error {status})")

    def address(self, name: str) -> int:
        return ctypes.cast(self.functions[name], ctypes.c_void_p).value or 0

    def name(self, device: int) -> str:
        self.call("name", text := ctypes.create_string_buffer(256), len(text), device)
        return text.value.decode(errors="replace")

    def forget_error(self) -> None:
        """Keeps another library in the process from taking opc's error for its own."""

    def describe(self, status: int) -> bytes | None:
        raise NotImplementedError

    def architecture(self, device: int) -> str:
        raise NotImplementedError

    def token(self, device: int) -> int:
        """What makes the device current."""
        raise NotImplementedError


class Hip(Driver):
    vendor, get_current, set_current = "hip", "get_device", "set_device"

    def forget_error(self) -> None:
        self.functions["clear_error"]()

    def describe(self, status: int) -> bytes | None:
        return self.functions["error_text"](status)  # type: ignore[no-any-return]

    def architecture(self, device: int) -> str:
        # `gcnArchName` has moved between versions, but no other field after the name reads so.
        properties = ctypes.create_string_buffer(entry_points.HIP_PROPERTIES_BYTES)
        self.call("properties", properties, device)
        found = re.search(rb"gfx[0-9a-f]{3,}", properties.raw[entry_points.HIP_NAME_BYTES :])
        return found[0].decode() if found else "unknown"

    def token(self, device: int) -> int:
        return device


class Cuda(Driver):
    vendor, get_current, set_current = "cuda", "get_context", "set_context"

    def describe(self, status: int) -> bytes | None:
        self.functions["get_error_text"](status, text := ctypes.c_char_p())
        return text.value

    def architecture(self, device: int) -> str:
        parts = entry_points.CUDA_CAPABILITY_MAJOR, entry_points.CUDA_CAPABILITY_MINOR
        return "sm_" + "".join(str(self.get("attribute", part, device)) for part in parts)

    def token(self, device: int) -> int:
        """The primary context, which PyTorch and other users of the CUDA runtime share."""
        return int(self.get("primary_context", device))


def simulator_path() -> str:
    """A library that has the entry points of both drivers."""
    found = importlib.util.find_spec("opc.runtime._simulator")
    if found is None or found.origin is None:
        raise DeviceError("opc was installed without its GPU simulator; install it again")
    return found.origin


def rocm_folder() -> str:
    return os.environ.get("ROCM_PATH") or "/opt/rocm"


def load(target: Target) -> Driver:
    kind, platform = Hip if target.has(Feature.HIP) else Cuda, target.device
    if target.has(Feature.SIMULATED):
        return kind(platform, _open(platform, [], [simulator_path()], "install opc again"))
    names = FILES[platform]
    if target.has(Feature.CUDA):
        return kind(platform, _open(platform, names, [], "install NVIDIA's driver"))
    paths = [os.path.join(rocm_folder(), "lib", name) for name in names]
    return kind(platform, _open(platform, names, paths, "install ROCm, or set ROCM_PATH to it"))


def _open(platform: str, names: Sequence[str], paths: Sequence[str], remedy: str) -> ctypes.CDLL:
    """One that the process has already comes first: two runtimes cannot share streams."""
    attempts = [(name, os.RTLD_NOLOAD) for name in names]
    attempts += [(name, os.RTLD_LOCAL) for name in (*filter(os.path.exists, paths), *names)]
    problems = []
    for name, mode in attempts:
        try:
            return ctypes.CDLL(name, mode)
        except OSError as error:
            problems.append(error)
    raise DeviceError(f"{platform}: no driver was found ({problems[len(names)]}); {remedy}")
