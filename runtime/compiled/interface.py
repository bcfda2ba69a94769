"""What the runtime knows of a compiled program: plain data, which the cache stores as JSON."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from opc.runtime import targets
from opc.runtime.targets import Target

ABI = "4c7a1fd2e08b3965"
"""Names what compiled code and the runtime expect of each other: `native/abi.h`, and the fields
below. Change it when their meaning does."""

RUNNABLE_ABIS = ABI, "11d7d3af2701cb08"
"""Those whose saved code is used. The second is release 0.1.0's, which has only been added to."""

Formula = tuple[int, ...]
"""A size in terms of a call's inputs, in postfix: a code and an operand for each step.

A measurement's operand is `FORMULA_AXES` times the input's position, plus the axis.
"""
FORMULA_CODES = (
    "number",
    "shape",
    "strides",
    "value",
    "add",
    "multiply",
    "floordiv",
    "min",
    "max",
    "mod",
)
FORMULA_AXES = 64


def packed(formula: Formula) -> bytes:
    """As the extension takes it."""
    return struct.pack(f"{len(formula)}q", *formula)


@dataclass(frozen=True)
class Port:
    """An input, a result, or the new elements of an input that is updated."""

    name: str
    spec: str
    """For messages: `f32[n, 2*h] strided`."""
    dtype: str
    """Its `spelling`."""
    rank: int
    weak: Literal["float", "int", "complex"] | None = None
    strided: bool = False
    may_overwrite: tuple[int, ...] = ()
    """For a result or an update: the inputs whose very memory it may be given."""
    argument: int | None = None
    """For an update: the input that it replaces, and whose strides it has."""
    prefilled: bool = False
    """For an update: its memory must start with that input's elements, as not all are stored."""
    is_late: bool = False
    """For a result: data gives its shape. The plan gives zeros, and the run asks for memory."""


@dataclass(frozen=True)
class Operand:
    """Memory that a kernel touches."""

    name: str
    is_read: bool
    is_written: bool
    line: str
    """The user's line that gives it its value, if the program computes it."""
    position: int | None
    """Among the inputs, constants, results and updates. A temporary has the next three instead."""
    dtype: str = ""
    offset: Formula = ()
    shape: tuple[Formula, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """One launch of a call."""

    name: str
    lines: tuple[str, ...]
    """The `file:line` of each statement that it computes."""
    moved: Formula = field(default=(), repr=False)
    """The bytes that it reads and writes."""
    operands: tuple[Operand, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class Step:
    """An external kernel that the host plan calls. The dtypes are given by their `spelling`."""

    operator: str
    arity: int
    dtype: str
    result: str


@dataclass(frozen=True)
class GufuncStep:
    """A routine that the host plan calls in Python."""

    routine: str
    arrays: tuple[tuple[str, int], ...]
    """The `spelling` of the dtype, and the rank, of each operand and then of each result."""
    arity: int
    options: tuple[int, ...]


@dataclass(frozen=True)
class Check:
    """Something that the host plan requires of a call."""

    about: Literal["size", "stride", "value", "limit"]
    need: str
    """It completes "the program needs"."""


@dataclass(frozen=True)
class Failure:
    """An error that the program may raise as it runs."""

    error: str
    """For `errors.by_name`."""
    message: str
    line: str


@dataclass(frozen=True)
class Panels:
    """A constant that is made from a view of another: its matrices, in strips of columns."""

    key: str
    source: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    width: int
    dtype: str
    axes: tuple[int, ...] = (1, 1)
    """How many of the view's last axes make up the rows, and then the columns."""
    group: int = 1
    """How many rows each column holds side by side."""

    @property
    def matrices(self) -> tuple[int, ...]:
        """The view's shape, with one axis for the rows and one for the columns."""
        last = len(self.shape) - self.axes[1]
        batch = last - self.axes[0]
        return *self.shape[:batch], prod(self.shape[batch:last]), prod(self.shape[last:])

    @property
    def packed(self) -> tuple[int, ...]:
        *batch, rows, columns = self.matrices
        return *batch, -(-columns // self.width), -(-rows // self.group), self.width, self.group


@dataclass(frozen=True)
class Interface:
    name: str
    target: Target
    inputs: tuple[Port, ...]
    results: tuple[Port, ...]
    updates: tuple[Port, ...]
    constants: tuple[str, ...]
    """The keys of the constant arrays that the kernels read, in the order they are passed."""
    kernels: tuple[Kernel, ...]
    checks: tuple[Check, ...]
    """One for each status of its plan from 1 up."""
    source: str
    """For a CPU, the kernels and the host plan. For a GPU, the kernels alone."""
    host_source: str = ""
    """For a GPU, the host plan in C."""
    entries: tuple[str, ...] = ()
    """For a GPU, the symbol of each kernel, in the order in which the host plan numbers them."""
    steps: tuple[Step | GufuncStep, ...] = ()
    """Likewise in that order."""
    panels: tuple[Panels, ...] = ()
    """How to make those of `constants` that the graph does not hold."""
    failures: tuple[Failure, ...] = ()
    """One for each fault from `OPC_RAISED` up. Updates keep what was stored before it."""
    unbounded: tuple[str, ...] = ()
    """For each slot that the host plan reserves, the user's line that needs it."""
    has_loops: bool = False
    """Whether a kernel may run any number of times, or for any length of time."""
    parts: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """A long `source` again, as files that compile side by side. They are not stored."""

    @property
    def updated(self) -> list[int]:
        """The inputs that a call writes."""
        return [port.argument for port in self.updates if port.argument is not None]

    @property
    def defers_bad_index(self) -> bool:
        """Whether a call may return before a GPU has found an index that is out of range."""
        return "runtime->device_fault" in self.host_source and not self.synchronizes

    @property
    def synchronizes(self) -> bool:
        """Whether its host plan waits for a GPU, to read a value or a fault."""
        return "runtime->fetch" in self.host_source

    def to_json(self) -> str:
        stored = {key: value for key, value in vars(self).items() if key != "parts"}
        return json.dumps(stored | {"target": self.target.name}, default=vars)

    @classmethod
    def from_json(cls, text: str | bytes) -> Interface:
        def tupled(value: object) -> object:
            return tuple(map(tupled, value)) if isinstance(value, list) else value

        def frozen(record: dict[str, object]) -> object:
            marks: dict[str, type] = {
                "width": Panels,
                "source": cls,
                "spec": Port,
                "lines": Kernel,
                "is_read": Operand,
                "operator": Step,
                "routine": GufuncStep,
                "need": Check,
                "error": Failure,
            }
            kind = next(marks[key] for key in marks if key in record)
            if kind is cls:
                record["target"] = targets.parse(str(record["target"]))
            return kind(**{key: tupled(value) for key, value in record.items()})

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


@dataclass(frozen=True)
class Graph:
    """A program at stage `graph`, from which every other stage can be made again."""

    text: str
    """Without the constants' data."""
    constants: Mapping[str, NDArray[Any]]
    target: Target
    calls_numpy: bool = False
    """Whether operations may leave their work to NumPy for speed, as they do under `jit`."""
    functions: tuple[tuple[str, Callable[..., object]], ...] = ()
    """Those from `opc.external`, by their names in the text."""


@dataclass(frozen=True, eq=False)
class About:
    """What an executable was made from, for those who observe it."""

    interface: Interface
    graph: Graph
