"""Every dtype and operator that opc knows, built in or not. It is plain data.

`compiler/binding.py` copies the definitions that a graph uses into its module before the cache is
asked, so that the text alone identifies a program.

Whoever changes it holds `lock`. Reading needs no lock, since each change is one dictionary store.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from opc.runtime import _native
from opc.runtime.errors import DTypeError
from opc.runtime.system import forks
from opc.runtime.types import plugins

if TYPE_CHECKING:
    from opc.runtime.types.dtypes import DType

DEVICES = ("cpu", "hip", "cuda", "gpu-sim:32", "gpu-sim:64")


@dataclass(frozen=True)
class Operator:
    name: str
    arity: int
    is_built_in: bool = False
    definition: tuple[Any, ...] | None = None
    """What `define_op` was given, if that made it."""
    gradient: Callable[..., Any] | None = None
    origin: str = field(default="", compare=False)


class Key(NamedTuple):
    operator: str
    dtype: DType
    to: DType | None = None
    """For a cast, which has one implementation for each result."""
    device: str | None = None
    """None for what serves every device."""

    @classmethod
    def of(cls, operator: str, dtype: DType, result: DType, device: str | None = None) -> Key:
        return cls(operator, dtype, result if operator == "cast" else None, device)

    def __str__(self) -> str:
        what = f"from {self.dtype} to {self.to}" if self.to else f"for {self.dtype}"
        return f"{self.operator} {what}" + (f" on {self.device}" if self.device else "")


@dataclass(frozen=True)
class Implementation:
    """A C body or an external kernel. With neither, it is built in."""

    result: DType
    body: str | None = None
    identity: bytes | None = None
    kernel: Callable[..., Any] | None = field(default=None, compare=False)
    """For a C function, this keeps it loaded."""
    same_as: object = None
    """What tells external kernels apart: a C function's address, or else the callable."""
    origin: str = field(default="", compare=False)
    """The `file:line` that registered it."""

    @property
    def address(self) -> int:
        return self.same_as if isinstance(self.same_as, int) else 0

    @property
    def is_built_in(self) -> bool:
        return self.body is None and self.kernel is None


lock = forks.Lock()

dtypes_by_id: dict[int, DType] = {}
dtypes_by_name: dict[str, DType] = {}
"""In lower case."""
dtypes_by_layout: dict[str, DType] = {}
"""The custom ones, by the layout of their arrays. That of a loaded program need not have a name."""
operators: dict[str, Operator] = {}
implementations: dict[Key, Implementation] = {}

generation = 0
"""How often something that a program may have been compiled from has been superseded."""


def supersede() -> None:
    """Call it after the change, so that whatever is compiled from then on has seen that."""
    global generation
    generation += 1
    _native.forget_routes()


def refuse(what: str, origin: str = "") -> DTypeError:
    where = f" at {origin}" if origin else ""
    return DTypeError(
        f"{what} is already registered{where}, with another definition; pass replace=True to "
        "take its place"
    )


def discard(is_stale: Callable[[Key, Implementation], bool]) -> None:
    for key in [key for key, old in implementations.items() if is_stale(key, old)]:
        del implementations[key]


def implement(key: Key, new: Implementation, *, replace: bool) -> None:
    with lock:
        if implementations.get(key) == new:
            return
        others = {k: implementations[k] for k in _on_each_device(key) if k in implementations}
        # A trace knows no device, so the result's dtype must be the same on all of them.
        clashes = {
            k: old
            for k, old in others.items()
            if k == key or old.result is not new.result or old.is_built_in
        }
        for other, old in clashes.items():
            if old.is_built_in and (plugins.is_loading() or old.result is not new.result):
                rule = "in a plug-in" if plugins.is_loading() else f"to give {new.result}"
                raise DTypeError(f"{other} is built in, and cannot be replaced {rule}")
            if not replace:
                raise refuse(str(other), old.origin)
        implementations[key] = new
        discard(lambda k, old: k in clashes and old.result is not new.result)
        # A kernel also takes the place of a body, which for 16 bits is that of float32.
        bodies = (k for k in implementations if k.operator == key.operator and not k.device)
        if clashes or (key.device and any(k in others or key.dtype.is_half for k in bodies)):
            supersede()


def _on_each_device(key: Key) -> list[Key]:
    return [key._replace(device=device) for device in (None, *DEVICES)]


def on_any_device(key: Key) -> Implementation | None:
    return next(filter(None, map(implementations.get, _on_each_device(key))), None)


def is_replaced(key: Key) -> bool:
    """Whether, on any device, a user's own operator replaces a built-in one."""
    found = filter(None, map(implementations.get, _on_each_device(key)))
    return any(not each.is_built_in for each in found)


def find(key: Key) -> Implementation | None:
    """A device's external kernel comes before a body."""
    return implementations.get(key) or implementations.get(key._replace(device=None))
