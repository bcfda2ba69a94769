"""Activity analysis: which values a gradient passes through, in bodies too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import PureOp
from opc.dialects.control import IfOp, LoopOp, yielded
from opc.dialects.reverse.notes import CustomRule

T = TypeVar("T", bound=Hashable)
Flow = dict[SSAValue, Sequence[SSAValue]]
"""For each value, those that its gradient goes on to."""


def reachable(roots: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    found = set(roots)
    pending = list(found)
    while pending:
        for node in following(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def forwarded(op: Operation) -> Iterator[tuple[SSAValue, Sequence[SSAValue]]]:
    """Each value that a loop or a branch defines, with those that it may be a copy of."""
    if isinstance(op, IfOp):
        for result, *choices in zip(op.results, *map(yielded, op.bodies), strict=True):
            yield result, choices
    elif isinstance(op, LoopOp):
        for argument, *choices in zip(op.carried, op.initial, op.following, strict=True):
            yield argument, choices
        for result, source in zip(op.results, (*op.carried, *op.collected), strict=True):
            yield result, [source]


def _has_gradient(value: SSAValue) -> bool:
    """A custom dtype does, so that a gradient which reaches one is an error and not zero."""
    return array_of(value).dtype.kind in "fcV"


def flow_of(ops: Iterable[Operation], rules: Mapping[SSAValue, CustomRule]) -> Flow:
    flow: Flow = {}
    for op in (inner for outer in ops for inner in outer.walk()):
        if not isinstance(op, PureOp):
            flow.update(pair for pair in forwarded(op) if _has_gradient(pair[0]))
        elif not op.STOPS_GRADIENT:
            rule = rules.get(op.results[0])
            sources = (*rule.inputs, *rule.captured) if rule else op.operands
            flow.update((result, sources) for result in op.results if _has_gradient(result))
    return flow


def active_values(
    flow: Flow, inputs: Iterable[SSAValue], outputs: Iterable[SSAValue]
) -> set[SSAValue]:
    """Those on a path from an input to an output."""
    useful = reachable(outputs, lambda value: flow.get(value, ()))
    users: dict[SSAValue, list[SSAValue]] = defaultdict(list)
    for value in useful:
        for source in flow.get(value, ()):
            users[source].append(value)
    return reachable(useful.intersection(inputs), users.__getitem__)
