"""`opc.check_numerics`: stops at the first kernel that makes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from opc.runtime import _native
from opc.runtime.compiled import compiler
from opc.runtime.compiled.interface import Interface, Kernel, Operand
from opc.runtime.errors import BoundsError, NumericsError
from opc.runtime.observe import contents
from opc.runtime.observe.calls import Launch, ObservedCall, Tool
from opc.runtime.types.arrays import is_array

_TOO_LONG = "the loops are too long for opc to"


@dataclass(frozen=True)
class Cause:
    """Where one element of a buffer stopped being finite."""

    index: tuple[int, ...]
    operation: str
    line: str
    detail: str


class Blame(Protocol):
    """What the compiler finds by evaluating a call one operation at a time."""

    is_whole: bool
    """If not, its loops were too long, and it blames the first operation that it saw make one."""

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
        evidence = self._evidence[call] = _Evidence()
        try:
            yield
        finally:
            del self._evidence[call]
        if evidence.overwritten is not None and _waits_for_the_end(call.about.interface):
            _examine_outputs(call, evidence)

    def _at_start(self, call: ObservedCall) -> bool:
        if (evidence := self._evidence.get(call)) is None:  # It was removed as the call began.
            return False
        evidence.overwritten = {
            k: contents.snapshot(x)
            for k, x in enumerate(call.inputs)
            if any(contents.may_overlap(x, output) for output in call.outputs)
        }
        return not _waits_for_the_end(call.about.interface)

    @contextmanager
    def _around_launch(self, launch: Launch) -> Iterator[None]:
        call, evidence = launch._call, self._evidence[launch._call]
        yield
        kernel, later = launch._kernel, call.about.interface.kernels[launch._step + 1 :]
        unfinished = {x.name for each in later for x in each.operands if x.is_written}
        for operand in kernel.operands:
            if operand.is_written and operand.name not in unfinished:
                read = [x for x in kernel.operands if not x.is_written]
                _examine(call, evidence, operand, read, [kernel])


def _waits_for_the_end(interface: Interface) -> bool:
    """A loop fills its arrays by parts, and reading them whole each time would never finish."""
    return interface.has_loops or any(port.is_late for port in interface.results)


def _examine_outputs(call: ObservedCall, evidence: _Evidence) -> None:
    interface = call.about.interface
    read = [Operand(port.name, True, False, "", k) for k, port in enumerate(interface.inputs)]
    read += [
        Operand(key, True, False, "", k) for k, key in enumerate(interface.constants, len(read))
    ]
    for k, port in enumerate((*interface.results, *interface.updates), call.first_output):
        _examine(call, evidence, Operand(port.name, False, True, "", k), read, interface.kernels)


def _examine(
    call: ObservedCall,
    evidence: _Evidence,
    operand: Operand,
    read: Sequence[Operand],
    kernels: Sequence[Kernel],
) -> None:
    """Those kernels have made the operand from what they read."""
    overwritten, written = evidence.overwritten or {}, contents.on_host(call.view(operand))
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

    blame = evidence.blame
    given = (overwritten[x.position] if x.position in overwritten else call.view(x) for x in read)
    # A mask that waits in a temporary has yet to be used or discarded.
    cause = blame.find(operand.name, suspects, masks=operand.position is not None)
    if cause is None:
        # The kernel sums in another order, and may overflow where the evaluation did not.
        suspects &= ~blame.explained(operand.name)
        if not suspects.any() or not all(map(_is_finite, given)):
            return
        index = tuple(map(int, np.argwhere(suspects)[0]))
        detail = "a partial result overflowed" if blame.is_whole else f"{_TOO_LONG} say why"
        cause = Cause(index, "", operand.line, detail)
    elif not blame.is_whole:
        if not all(map(_is_finite, given)):
            return
        cause = replace(cause, detail=f"{cause.detail}, but {_TOO_LONG} show that this is why")
    kernel = next((each for each in kernels if cause.line in each.lines), kernels[-1])
    line = cause.line or _native.user_line()
    element = operand.name + (str(list(cause.index)) if cause.index else "")
    raise NumericsError(
        f"the kernel {kernel.name} wrote {written[cause.index]} to {element}: {cause.detail}\n"
        f"  at {line}\n"
        "Clip or rescale the operands there, or discard the value with opc.where",
        kernel.name,
        cause.operation,
        line,
    )


def _is_finite(value: Any) -> bool:
    array = contents.on_host(value) if is_array(value) else np.asarray(value)
    return not contents.not_finite(array).any()


def check_numerics() -> Tool:
    """Raises at the first kernel that makes a NaN or an infinity from finite inputs.

    Use it in a `with`. The `NumericsError` has the `.kernel`, the `.operation` and the `.line`.
    """
    return _NumericsChecker()
