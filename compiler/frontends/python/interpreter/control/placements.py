"""Where an array lies in another, of which only some paths through a merge make it a view.

The program works on a copy. But if the caller gets both, the script takes the view from these
numbers, so that the two share memory as the plain function's would.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from opc.compiler.frontends.python import strides
from opc.compiler.frontends.python.interpreter.control.aliases import Link
from opc.compiler.frontends.python.interpreter.control.forms import Key
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.memory import Place, Placement, Sharing
from opc.dialects.attributes import Array
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, dense_strides, dot
from opc.dialects.indexed import GatherOp
from opc.dialects.views import SliceOp, ViewOp
from opc.runtime.types.dtypes import I64


def keys(link: Link, rank: int) -> list[Key]:
    """Of the columns that hold a `Placement`."""
    return [(link, "placement", k, Array(I64)) for k in range(rank + 2)]


def attach(
    ranks: Mapping[Link, int], columns: Mapping[Key, Value], made: Mapping[Key, Place]
) -> None:
    """After the merge, which has `made` those arrays."""
    for link, rank in ranks.items():
        view, base = (x if isinstance(x, Place) else made.get(x) for x in link)
        if view and base:
            view.placements[base] = tuple(columns[key] for key in keys(link, rank))


def among(
    held: Mapping[Key, Place], is_older: Callable[[Place], bool]
) -> Iterator[tuple[Link, Placement]]:
    """Of the arrays that one path gives to the columns, in each other and in older ones."""
    for key, place in held.items():
        for base, placement in _of(place):
            if is_older(base):
                yield (key, base), placement
            others = (other for other, x in held.items() if x is base and other != key)
            yield from (((key, other), placement) for other in others)


def apart() -> Value:
    """The first column, for a path on which two arrays share nothing."""
    return session().trace.builder.full(int(Sharing.NONE), I64)


def _of(place: Place) -> Iterator[tuple[Place, Placement]]:
    """In its owner, and in all that its owner may be, or be a view of."""
    t, owner, steps = session().trace, place.owner(), place.steps()
    if any(map(strides.regroups, steps)) and not owner.is_dense:
        return
    most = t.builder.full(int(Sharing.SAME if place is owner else Sharing.VIEW), I64)
    if not (own := _after(t.builder.size(ZERO), dense_strides(owner.latest.shape, 1), steps)):
        return
    yield owner, (most, *own)
    for other, (flag, _) in owner.aliases.items():
        if flag is not None and t.sees(flag.ssa):
            yield other, (flag.where(most, apart()), *own)
    for base, (sharing, offset, *along) in owner.placements.items():
        found = _after(offset, tuple(map(t.bind, along)), steps) if steps else (offset, *along)
        if found:
            yield base, (sharing if place is owner else sharing.apply("minimum", most), *found)


def _after(
    offset: Value, along: strides.Strides | None, steps: Sequence[ArrayOp]
) -> tuple[Value, ...] | None:
    """A view's offset and strides, or None where its elements may not be evenly spaced."""
    t = session().trace
    for step in steps:
        shape = step.inputs[0].shape
        if along is None or (strides.regroups(step) and along != dense_strides(shape, 1)):
            return None
        if isinstance(step, SliceOp):
            offset += t.builder.size(dot(step.start.data, along))
        elif isinstance(step, GatherOp) and not strides.is_diagonal(step):
            for axis, index in zip(step.axes.data, t.builder.wrap(step.operands[1:]), strict=True):
                if any(size != 1 for size in index.shape):
                    return None
                at = index.reshape(()).apply("remainder", t.builder.size(shape[axis]))
                offset += at * t.builder.size(along[axis])
        elif not isinstance(step, ViewOp | GatherOp):
            return None
        is_dense = strides.regroups(step)
        along = dense_strides(step.array.shape, 1) if is_dense else strides.after(step, along)
    return None if along is None else (offset, *map(t.builder.size, along))
