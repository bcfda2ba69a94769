"""Shifts a part of an array within it, as `a[1:] = a[:-1]` does, in one pass over memory.

Such an update has become two launches: a copy into a temporary, and a copy back.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.expr import ONE, Expr, equal
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import ForOp, LaunchOp, LoadOp, MoveOp, ParallelOp, StoreOp, ViewOp
from opc.passes.base import FunctionPass
from opc.passes.loops.buffers import follows, name_launches, parts_of
from opc.passes.loops.coalesce import coalesce

_SHORTEST = 256
"""In bytes. A shorter run costs less than the call that would move it."""


@dataclass(frozen=True)
class FindMoves(FunctionPass):
    """Turns a copy out of a buffer, and one back into it, into a `kernel.move`."""

    name = "find-moves"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, likely, count = func.facts(), func.likely_values(), 0
        for first, second in pairwise(map(_as_copy, kernel.launches(func))):
            if first and second and _is_round_trip(first, second, facts):
                if launch := _as_move(first, second, facts, likely):
                    Rewriter.erase_op(first.launch)
                    Rewriter.replace_op(second.launch, launch)
                    count += 1
        if count:
            name_launches(func)


class _Copy(NamedTuple):
    launch: LaunchOp
    nest: ParallelOp
    load: LoadOp
    store: StoreOp
    """For complex numbers, these two are those of the real part."""


def _as_copy(launch: LaunchOp) -> _Copy | None:
    nest = launch.block.first_op
    if launch.inlined or not isinstance(nest, ParallelOp) or nest.next_op or not nest.extents:
        return None
    pairs = [(x.value.owner, x) for x in nest.block.ops if isinstance(x, StoreOp)]
    copies = [
        _Copy(launch, nest, load, store)
        for load, store in sorted(pairs, key=lambda pair: pair[1].part)
        if isinstance(load, LoadOp) and not (load.mask or load.narrow)
    ]
    if not copies or len(nest.block.ops) != 2 * len(copies):
        return None
    first = copies[0]
    found = [
        [(x.buffer, x.part, x.offset.data) for x in (copy.load, copy.store)] for copy in copies
    ]
    wanted = [
        [(x.buffer, k, x.offset.data + k * x.element.dtype.size) for x in (first.load, first.store)]
        for k in parts_of(first.load.buffer)
    ]
    return first if found == wanted else None


def _is_round_trip(out: _Copy, back: _Copy, facts: Facts) -> bool:
    """Whether the second puts back all that the first has taken, which nothing else then uses."""
    temporary = out.store.buffer
    return (
        follows(back.launch, out.launch)
        and out.load.buffer is back.store.buffer
        and back.load.buffer is temporary
        and all(use.operation.parent_op() in (out.nest, back.nest) for use in temporary.uses)
        and isinstance(temporary.owner, kernel.AllocOp)
        and list(out.nest.extents) == list(back.nest.extents)
        and all(facts.decide(equal(n, out.nest.extents[k])) for k, n in back.nest.extents.items())
        and out.store.offset == back.load.offset
    )


def _as_move(out: _Copy, back: _Copy, facts: Facts, likely: dict[str, int]) -> LaunchOp | None:
    """Rows go in the order that reads each before another lands on it."""
    load = LoadOp.make([out.load.buffer], [out.load.element], offset=out.load.offset.data)
    store = StoreOp.make([load.buffer, load.result], offset=back.store.offset.data)
    coalesce(direct := ParallelOp.make(body=[load, store], over=back.nest.over.data), facts, likely)
    *rows, (inner, length) = axes = direct.over.data
    source, target = load.offset.data, store.offset.data
    size = (dtype := array_of(load.buffer).dtype).size
    shift, reach, strides = target - source, length * size, {k: load.stride(k) for k, _ in axes}
    direct.erase()
    if shift.names & back.nest.extents.keys() or strides[inner] != size:
        return None
    if reach.evaluate(likely) < _SHORTEST:
        return None
    for name, count in reversed(rows):
        stride = strides[name]
        if stride is None or not facts.inside(dict(axes)).nonnegative(stride - reach):
            return None
        reach += (count - 1) * stride
    place: dict[str, Expr | int] = {inner: 0}
    if rows and not facts.nonnegative(-shift):
        if not facts.nonnegative(shift):
            return None
        place |= {name: count - 1 - Expr.of(name) for name, count in rows}
    run, step = Array(dtype, (length,)), (Expr.of(size),)
    views = [
        ViewOp.make([out.load.buffer], [run], offset=start.substitute(place), strides=step)
        for start in (source, target)
    ]
    body = [*views, MoveOp.make([view.result for view in views], at=back.store.location)]
    nest = ParallelOp.make(
        body=[ForOp.make(body=body, over=tuple(rows))] if rows else body, over=()
    )
    return LaunchOp.make(body=[nest], title="", chunks=ONE)
