"""`opc.check_numerics`: stops at the first kernel that makes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.compiled import compiler
from opc.runtime.compiled.interface import Operand
from opc.runtime.errors import BoundsError, NumericsError
from opc.runtime.observe import contents
from opc.runtime.observe.calls import Launch, ObservedCall, Tool
from opc.runtime.types.arrays import is_array


@dataclass(frozen=True)
class Cause:
    """Where one element of a buffer stopped being finite."""

    index: tuple[int, ...]
    operation: str
    line: str
    detail: str


class Blame(Protocol):
    """What the compiler finds by evaluating a call one operation at a time."""

    def find(self, buffer: str, suspects: NDArray[np.bool_], *, masks: bool) -> Cause | None:
        """Of the earliest that an operation made; or with `masks`, that the program spells out."""

    def explained(self, buffer: str) -> NDArray[np.bool_]:
        """Where it is not finite there either."""


@dataclass
class _Evidence:
    overwritten: dict[int, Any] | None = None
    """The first contents of those inputs."""
    blame: Blame | None = None


class _NumericsChecker(Tool):
    """Attached until `.remove()`, or until the end of a `with`."""

    def __init__(self) -> None:
        self._evidence: dict[ObservedCall, _Evidence] = {}
        super().__init__()

    @contextmanager
    def _around_call(self, call: ObservedCall) -> Iterator[None]:
        self._evidence[call] = _Evidence()
        try:
            yield
        finally:
            del self._evidence[call]

    @contextmanager
    def _around_launch(self, launch: Launch) -> Iterator[None]:
        call, evidence = launch._call, self._evidence[launch._call]
        if evidence.overwritten is None:
            evidence.overwritten = {
                k: contents.snapshot(x)
                for k, x in enumerate(call.inputs)
                if any(contents.may_overlap(x, output) for output in call.outputs)
            }
        yield
        later = call.about.interface.kernels[launch._step + 1 :]
        unfinished = {x.name for kernel in later for x in kernel.operands if x.is_written}
        for operand in launch._kernel.operands:
            if operand.is_written and operand.name not in unfinished:
                _examine(launch, operand, evidence)


def _examine(launch: Launch, operand: Operand, evidence: _Evidence) -> None:
    call, overwritten = launch._call, evidence.overwritten or {}
    written = contents.on_host(launch.arguments[operand.name])
    if not (suspects := contents.not_finite(written)).any():
        return
    if evidence.blame is None:
        inputs = [
            overwritten[k] if k in overwritten else contents.on_host(x)
            for k, x in enumerate(call.inputs)
        ]
        try:
            evidence.blame = compiler.load().blame(call.about, inputs)
        except BoundsError:
            return  # The call is about to report it, and what it has written means nothing.

    # A mask that waits in a temporary has yet to be used or discarded.
    cause = evidence.blame.find(operand.name, suspects, masks=operand.position is not None)
    if cause is None:
        # The kernel sums in another order, and may overflow where the evaluation did not.
        suspects &= ~evidence.blame.explained(operand.name)
        if not suspects.any() or not _has_finite_inputs(launch, overwritten):
            return
        index = tuple(map(int, np.argwhere(suspects)[0]))
        cause = Cause(index, "", operand.line, "a partial result overflowed")
    line = cause.line or _native.user_line()
    element = operand.name + (str(list(cause.index)) if cause.index else "")
    raise NumericsError(
        f"the kernel {launch.name} wrote {written[cause.index]} to {element}: {cause.detail}\n"
        f"  at {line}\n"
        "Clip or rescale the operands there, or discard the value with opc.where",
        launch.name,
        cause.operation,
        line,
    )


def _has_finite_inputs(launch: Launch, overwritten: dict[int, Any]) -> bool:
    read = (
        overwritten[x.position] if x.position in overwritten else launch.arguments[x.name]
        for x in launch._kernel.operands
        if not x.is_written
    )
    arrays = (contents.on_host(x) if is_array(x) else np.asarray(x) for x in read)
    return not any(contents.not_finite(array).any() for array in arrays)


def check_numerics() -> Tool:
    """Raises at the first kernel that makes a NaN or an infinity from finite inputs.

    Use it in a `with`. The `NumericsError` has the `.kernel`, the `.operation` and the `.line`.
    """
    return _NumericsChecker()
