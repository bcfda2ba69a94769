"""Finds the one slice of an array that a chain of views, such as `a[i][j]` or `a.T[i]`, shows."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Exprs, Ints
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO, Expr, Index, Shape
from opc.dialects.facts import Facts
from opc.dialects.reverse.updates import Chains
from opc.dialects.views import SliceOp, UpdateSliceOp


class Window(NamedTuple):
    start: Sequence[Expr]
    step: Sequence[int]
    shape: Shape
    axes: Sequence[int]
    """Those of the view's that are longer than 1, in the order that the slice has them."""

    def arranged(self, part: Value) -> Value:
        """From the shape of the view to that of the slice."""
        if list(self.axes) != sorted(self.axes):
            part = part.transpose([*self.axes, *(k for k, n in enumerate(part.shape) if n == 1)])
        return part.reshape(self.shape)


def every_index(shape: Shape) -> Index:
    """One with a variable for each axis, which no size can be named like."""
    return tuple(ZERO if size == 1 else Expr.of(f"#{axis}") for axis, size in enumerate(shape))


def window(index: Index, shape: Shape) -> Window | None:
    """Given where `every_index(shape)` is in an array. Each variable must move along one axis."""
    variables = {at.name: axis for axis, at in enumerate(every_index(shape)) if at.name}
    start, step, lengths, axes = [], [], [], []
    for position in index:
        slope, rest, length = ONE, position, ONE
        if moving := position.names & variables.keys():
            name = min(moving)
            if len(moving) > 1 or not (parts := position.linear_in(name)):
                return None
            (slope, rest), length = parts, shape[variables[name]]
            axes.append(variables[name])
        if not slope.is_constant:
            return None
        start.append(rest)
        step.append(slope.offset)
        lengths.append(length)
    is_whole = sorted(axes) == list(variables.values())
    return Window(start, step, tuple(lengths), axes) if is_whole else None


def narrow_updates(root: Operation, facts: Facts, opaque: Container[SSAValue]) -> None:
    """An update that puts back a slice, of which only a part has changed, now writes that part.

    So `a[i][j] = v` logs one element and not a row. Each update keeps its result.
    """
    ranges = (own for op in root.walk() if isinstance(op, Op) for own in op.ranges())
    signs = Facts(facts.signed | {own.name for own in ranges if own.is_signed})
    chains = Chains(opaque)
    for op in [op for op in root.walk() if isinstance(op, UpdateSliceOp)]:
        assert op.parent is not None
        inner = chains.update(chains.unaliased(op.part), op.parent)
        if inner is None or not isinstance(inner.op, UpdateSliceOp):
            continue
        view = inner.before.owner
        if not isinstance(view, SliceOp) or view.properties != op.properties:
            continue
        part = Value(Builder.replacing(op), inner.op.part)
        index = inner.op.target_index(every_index(part.shape), signs)
        for step in (*reversed(inner.views), view):
            index = step.source_index(index, signs)
        if view.source is op.whole and (found := window(index, part.shape)):
            op.operands = [op.whole, found.arranged(part).ssa]
            op.start, op.step = Exprs(tuple(found.start)), Ints(tuple(found.step))
