"""What the runtime knows of a compiled program: plain data, which the cache stores as JSON."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

TOO_LARGE = "sizes whose arithmetic fits in 64 bits"
"""The message of the check that guards against overflow."""


@dataclass(frozen=True)
class Port:
    """An input, a result, or the new elements of an input that is updated."""

    name: str
    spec: str
    """For messages: `f32[n, 2*h] strided`."""
    dtype: str
    rank: int
    weak: Literal["float", "int"] | None = None
    strided: bool = False
    may_overwrite: tuple[int, ...] = ()
    """For a result or an update: the inputs whose very memory it may be given."""
    argument: int | None = None
    """For an update: the input that it replaces, and whose strides it has."""
    prefilled: bool = False
    """For an update: its memory must start with that input's elements, as not all are stored."""


@dataclass(frozen=True)
class Kernel:
    """One launch of a call."""

    name: str
    lines: tuple[str, ...]
    """The `file:line` of each statement that it computes."""


@dataclass(frozen=True)
class Interface:
    name: str
    target: str
    inputs: tuple[Port, ...]
    results: tuple[Port, ...]
    updates: tuple[Port, ...]
    constants: tuple[str, ...]
    """The keys of the constant arrays that the kernels read, in the order they are passed."""
    kernels: tuple[Kernel, ...]
    checks: tuple[str, ...]
    """What the program needs, for each status of its plan from 1 up."""
    source: str
    """For a CPU, the kernels and the host plan. For a GPU, the kernels alone."""
    host_source: str = ""
    """For a GPU, the host plan in C."""
    entries: tuple[str, ...] = ()
    """For a GPU, the symbol of each kernel, in the order in which the host plan numbers them."""

    @property
    def updated(self) -> list[int]:
        """The inputs that a call writes."""
        return [port.argument for port in self.updates if port.argument is not None]

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Interface:
        def frozen(record: dict[str, object]) -> object:
            kind = cls if "source" in record else Port if "spec" in record else Kernel
            return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in record.items()})  # type: ignore[arg-type]

        interface = json.loads(text, object_hook=frozen)
        assert isinstance(interface, cls)
        return interface


class Compiled(NamedTuple):
    """All that the toolchains make of a program."""

    library: bytes
    """A shared library. For a GPU, it holds only the host plan."""
    code: bytes
    """For a GPU, what its driver loads."""
    interface: Interface
