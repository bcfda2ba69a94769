"""Patterns that make a scatter through a view, such as `a.flat[ids] = v`, one of the array itself.

Each matches the operation that puts the view back, and maps the indices to the view's source.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, pairwise

from xdsl.ir import BlockArgument, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Builder, Value
from opc.dialects.control import ControlOp
from opc.dialects.expr import ONE, ZERO, Expr, Shape, product
from opc.dialects.indexed import ScatterOp
from opc.dialects.views import ReshapeOp, SliceOp, TransposeOp, UpdateSliceOp, matching_runs

_SPARSE = 4
"""Indexing one more axis costs each value about as much as copying this many elements twice."""


@dataclass
class _Scatter:
    """What a scatter does, apart from its table."""

    values: Value
    indices: dict[int, Value]

    def position(self, axis: int, size: Expr) -> Value:
        """On an axis of the table, from the start. One that is out of range is negative."""
        if axis not in self.indices:
            at = self.values.coordinates(axis)
            return at.zeros() if size == 1 else at
        at, length = self.indices[axis], self.values.builder.size(size)
        return at.apply("less", 0).where(at + length, at.apply("less", length).where(at, -1))

    def unless_outside(self, axis: int, at: Value, mapped: Value, beyond: Expr) -> Value:
        if axis not in self.indices:
            return mapped
        return at.apply("greater_equal", 0).where(mapped, at.builder.size(beyond))


@dataclass
class ScatterThroughView(RewritePattern):
    likely: Mapping[str, int]
    given: set[str]
    """The names that data has no part in."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: ReshapeOp | TransposeOp | UpdateSliceOp, rewriter: PatternRewriter
    ) -> None:
        chain = _scatters_behind(op.operands[-1])
        view = chain[0].operands[0].owner if chain else None
        if not isinstance(view, ReshapeOp | TransposeOp | SliceOp) or not _undoes(op, view):
            return
        if not (isinstance(op.parent_op(), ControlOp) or _is_in_memory(view.source)):
            return
        whole = view.source
        for inner in chain:
            if not (new := self._of_source(inner, view, whole, rewriter)):
                return
            whole = new.ssa
            # Whatever reads the table in between now reads the same view of the new one.
            again = view.clone({view.source: whole})
            rewriter.replace(inner, [again])
        rewriter.replace(op, (), [whole])

    def _of_source(
        self,
        op: ScatterOp,
        view: ReshapeOp | TransposeOp | SliceOp,
        source: SSAValue,
        rewriter: PatternRewriter,
    ) -> Value | None:
        whole, values, *indices = Builder.replacing(op, rewriter).wrap([source, *op.operands[1:]])
        scatter = _Scatter(values, op.by_axis(indices))
        is_sparse = not product(op.walked).names <= self.given or (
            _SPARSE * product(op.walked).evaluate(self.likely)
            <= op.array.size.evaluate(self.likely)
        )
        if isinstance(view, TransposeOp):
            found = _before_transpose(scatter, view, op)
        elif isinstance(view, SliceOp):
            found = _before_slice(scatter, view) if is_sparse else None
        else:
            shapes = view.inputs[0].shape, view.array.shape
            found = _in_rows(scatter, *shapes) or _before_reshape(scatter, *shapes, is_sparse)
        if not found:
            return None
        return whole.scatter(op.kind.data, found.values, dict(sorted(found.indices.items())))


def _scatters_behind(value: SSAValue) -> list[ScatterOp]:
    """Those that lead to it, each the table of the next, first to last."""
    chain: list[ScatterOp] = []
    while isinstance(op := value.owner, ScatterOp) and not op.grouped:
        chain.append(op)
        value = op.operands[0]
    return chain[::-1]


def _undoes(
    op: ReshapeOp | TransposeOp | UpdateSliceOp, view: ReshapeOp | TransposeOp | SliceOp
) -> bool:
    if isinstance(op, UpdateSliceOp):
        is_same = view.source is op.whole and view.properties == op.properties
        return isinstance(view, SliceOp) and is_same
    if isinstance(op, TransposeOp):
        axes = [view.axes.data[k] for k in op.axes.data] if isinstance(view, TransposeOp) else None
        return axes == list(range(op.array.rank))
    return isinstance(view, ReshapeOp) and view.inputs[0] == op.array


def _is_in_memory(value: SSAValue) -> bool:
    """Any other array is made for the scatter, and so may as well be made in the view's shape."""
    while isinstance(op := value.owner, ReshapeOp | TransposeOp | SliceOp):
        value = op.source
    return isinstance(value, BlockArgument) or isinstance(op, ScatterOp | UpdateSliceOp | ControlOp)


def _before_transpose(scatter: _Scatter, view: TransposeOp, op: ScatterOp) -> _Scatter | None:
    axes = view.axes.data
    order = [axes.index(k) for k in range(len(axes))]
    # Values for one place must keep their order.
    shared = [
        k for k in order if op.walked[k] != 1 and (k in op.axes.data or op.array.shape[k] == 1)
    ]
    if shared != sorted(shared):
        return None
    indices = {axes[k]: at.transpose(order) for k, at in scatter.indices.items()}
    return _Scatter(scatter.values.transpose(order), indices)


def _before_slice(scatter: _Scatter, view: SliceOp) -> _Scatter:
    indices, builder = dict(scatter.indices), scatter.values.builder
    runs = zip(view.start.data, view.step.data, view.array.shape, view.inputs[0].shape, strict=True)
    for axis, (start, step, length, size) in enumerate(runs):
        if (start, step, length) != (ZERO, 1, size):
            at = scatter.position(axis, length)
            indices[axis] = scatter.unless_outside(axis, at, at * step + builder.size(start), size)
    return _Scatter(scatter.values, indices)


def _in_rows(scatter: _Scatter, old: Shape, new: Shape) -> _Scatter | None:
    """Where the view cuts the source's rows into shorter ones, each is located only once."""
    builder, axis = scatter.values.builder, len(old) - 1
    if axis < 1 or not new or len(new) - 1 in scatter.indices:
        return None
    width = new[-1]
    count, rest = old[-1].split_multiples(width) if width != 0 else (ONE, ZERO)
    if rest != 0 or count == 1 or width == 1 or scatter.values.shape[-1] != width:
        return None
    cut = _before_reshape(scatter, (*old[:-1], count, width), new, True)
    if not cut or not {axis - 1, axis} <= cut.indices.keys() or axis + 1 in cut.indices:
        return None
    if ONE not in cut.values.shape[axis - 1 : axis + 1]:
        return None

    def merged(x: Value) -> Value:
        return x.reshape((*x.shape[: axis - 1], x.shape[axis - 1] * x.shape[axis], x.shape[-1]))

    at = cut.position(axis, count)
    start = cut.unless_outside(axis, at, at * builder.size(width), old[-1])
    indices = cut.indices | {axis: start + cut.values.coordinates(axis + 1)}
    return _Scatter(merged(cut.values), {k: merged(x) for k, x in indices.items()})


def _before_reshape(scatter: _Scatter, old: Shape, new: Shape, is_sparse: bool) -> _Scatter | None:
    """Each run of axes that has an index is walked as one, along the last of the source's."""
    builder = scatter.values.builder
    walked, runs = scatter.values.shape, _runs(old, new)
    indexed = [any(k in scatter.indices or walked[k] != new[k] for k in after) for _, after in runs]
    if not old or (not is_sparse and any(_splits(old, x) for x, _ in compress(runs, indexed))):
        return None

    def reshaped(x: Value) -> Value:
        shape, wanted = list(x.shape), [ONE] * len(old)
        for (before, after), has_index in zip(runs, indexed, strict=True):
            if any(x.shape[k] != 1 for k in after):
                shape[after.start : after.stop] = walked[after.start : after.stop]
                if has_index:
                    wanted[_last(old, before)] = product(walked[k] for k in after)
                else:
                    wanted[before.start : before.stop] = old[before.start : before.stop]
        return x.broadcast(tuple(shape)).reshape(tuple(wanted))

    indices: dict[int, Value] = {}
    for before, after in compress(runs, indexed):
        long = [k for k in before if old[k] != 1] or [before[-1]]
        used = [k for k in after if new[k] != 1 or k in scatter.indices]
        if len(long) == len(used) == 1 and used[0] in scatter.indices:
            indices[long[0]] = reshaped(scatter.indices[used[0]])
            continue
        flat = builder.size(ZERO).reshape((ONE,) * len(new))
        for axis in used:
            at = scatter.position(axis, new[axis])
            start = at * builder.size(product(new[axis + 1 : after.stop]))
            flat += scatter.unless_outside(axis, at, start, product(new[k] for k in after))
        rest = reshaped(flat)
        for axis in reversed(long[1:]):
            outer = rest.apply("floor_divide", size := builder.size(old[axis]))
            indices[axis], rest = rest - outer * size, outer
        indices[long[0]] = rest
    return _Scatter(reshaped(scatter.values), indices)


_Run = tuple[range, range]


def _runs(old: Shape, new: Shape) -> list[_Run]:
    """As `matching_runs`, but each also has the axes of size 1 in front of it."""
    ends = [(a[-1] + 1, b[-1] + 1) for a, b in matching_runs(old, new) if a and b][:-1]
    bounds = [(0, 0), *ends, (len(old), len(new))]
    return [(range(a, c), range(b, d)) for (a, b), (c, d) in pairwise(bounds)]


def _splits(shape: Shape, axes: range) -> bool:
    return sum(shape[k] != 1 for k in axes) > 1


def _last(shape: Shape, axes: range) -> int:
    return max((k for k in axes if shape[k] != 1), default=axes[-1])
