"""Lets a long scatter take a thread for each value, and still combine them in NumPy's order.

The values are sorted by their places, stably. The first of each place then combines all of that
place's in a register, so no two threads meet, and no float is added atomically.

The sort merges many runs at once: an element's rank is the number that precede it in each of them.
Its few rounds are fixed when compiling, so the host never has to read the device.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, Expr, Shape, ceil_div, product
from opc.dialects.function import FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.views import BroadcastOp
from opc.passes.analysis.costs import is_atomic
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.passes.gpu.plan import BUSY
from opc.runtime.types.dtypes import I64

_SHORT = 64
"""A thread combines this many values in about the time that the sort's kernels take to start."""

_SHORT_IN_A_LOOP = 1024
"""There, a short scatter may become part of one kernel that holds the whole loop."""

_FIRST_RUNS, _RUNS = 256, 32
"""How many runs a round merges. Those of the first have one element each."""


@dataclass(frozen=True)
class GroupScatters(FunctionPass):
    """Sorts a long scatter's values by their places, so that each place can have its own thread."""

    name = "group-scatters"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _GroupScatter(func))


class _GroupScatter(RewritePattern):
    def __init__(self, func: FuncOp) -> None:
        self.func, self.likely = func, func.likely_values()

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ScatterOp, rewriter: PatternRewriter) -> None:
        if op.grouped or is_atomic(op.kind.data, op.array.dtype) or op.array.size == 0:
            return
        if not self._pays(op):
            return
        table, values, *indices = operands_of(op, rewriter)
        indices = list(map(_before_broadcast, indices))
        # Only values that differ along these axes alone can share a place.
        axes = [k for k, size in enumerate(table.shape) if k in op.axes.data or size == 1]
        shape = tuple(
            size if k in axes or any(at.shape[k] != 1 for at in indices) else ONE
            for k, size in enumerate(op.walked)
        )
        axis = next((k for k in axes if shape[k] != 1), axes[0])
        values, *indices = (
            _joined(x, axes, axis) for x in (values, *(at.broadcast(shape) for at in indices))
        )
        rows = _places(table.shape, op.by_axis(indices)).merged([axis])
        groups = _groups(rows.reshape((product(rows.shape[:-1]), rows.shape[-1], ONE)), self.likely)
        order, counts = (_last_to(x.reshape(rows.shape), axis) for x in groups)
        operands = table, values, order, counts, *indices
        properties = {"axes": op.axes.data, "kind": op.kind.data, "grouped": axis}
        replace_with(op, table.builder.make(ScatterOp, operands, op.array, **properties), rewriter)

    def _pays(self, op: ScatterOp) -> bool:
        """As it is, threads share its independent axes, and a last one that is only a row's."""
        shared = op.walked[: op.independent]
        is_row = op.array.rank - 1 not in op.axes.data and op.array.shape[-1] != 1
        if is_row and all(indices.shape[-1] == 1 for indices in op.inputs[2:]):
            shared += op.walked[-1:]
        threads = product(shared).evaluate(self.likely)
        short = _SHORT if op.parent is self.func.block else _SHORT_IN_A_LOOP
        return threads < 4 * BUSY and product(op.walked).evaluate(self.likely) > threads * short


def _before_broadcast(x: Value) -> Value:
    while isinstance(op := x.ssa.owner, BroadcastOp):
        source = Value(x.builder, op.source)
        x = source.with_rank(x.rank)
    return x


def _last_to(x: Value, axis: int) -> Value:
    return x.transpose([*range(axis), x.rank - 1, *range(axis, x.rank - 1)])


def _joined(x: Value, axes: Sequence[int], axis: int) -> Value:
    """With all that lies along `axes` along that one of them, in C order."""
    if all(x.shape[k] == 1 for k in axes if k != axis):
        return x
    merged = x.merged(axes)
    others = (ONE if k in axes else size for k, size in enumerate(x.shape) if k != axis)
    return _last_to(merged.reshape((*others, merged.shape[-1])), axis)


def _places(table: Shape, indices: dict[int, Value]) -> Value:
    """A number for each place. Looking an index up checks it, and gives a bad one its own."""
    places = None
    for axis, at in indices.items():
        line = with_size((ONE,) * at.rank, axis, table[axis])
        found = at.builder.iota(table[axis]).reshape(line).gather({axis: at})
        places = places * at.builder.size(table[axis] + 1) + found if places else found
    assert places is not None
    return places


def _groups(places: Value, likely: dict[str, int]) -> tuple[Value, Value]:
    """For places `[rows, values, 1]`: their stable order, and `ScatterOp`'s counts."""
    builder, length = places.builder, places.shape[1]
    own, ones = places.coordinates(1), builder.full(1, I64, places.shape)
    order = own.broadcast(places.shape)
    if length == 1:
        return order, ones
    keys = places = BarrierOp.of(places)
    for width, runs in _rounds(length, likely):
        if width > 1:
            keys = BarrierOp.of(places.gather({1: order}))
        order = ones.zeros().scatter("sum", order, {1: _rank(keys, width, runs, stable=True)})
    return order, ones.zeros().scatter("sum", ones, {1: _rank(keys, width, runs, stable=False)})


def _rounds(length: Expr, likely: dict[str, int]) -> Iterator[tuple[int, Expr]]:
    """The width of each one's runs, and how many it merges. The last takes all that there are."""
    # A length that changes may be far beyond its hint, and the last round's work is quadratic.
    most = length.offset if length.is_constant else max(length.evaluate(likely), _FIRST_RUNS << 10)
    width, runs = 1, _FIRST_RUNS
    while width * runs < most:
        yield width, Expr.of(runs)
        width, runs = width * runs, _RUNS
    yield width, ceil_div(length, width)


def _rank(keys: Value, width: int, runs: Expr, *, stable: bool) -> Value:
    """Where each key goes when sorted runs are merged; or unless `stable`, its first equal."""
    builder, own = keys.builder, keys.coordinates(1)
    last = builder.size(keys.shape[1] - 1)
    first = own - own.apply("remainder", builder.size(runs * width))
    found = start = first + builder.iota(runs).reshape((ONE, ONE, runs)) * width
    for step in (*(width >> k for k in range(1, width.bit_length())), 1):
        probe = found + (step - 1)
        other = keys.gather({1: probe.apply("minimum", last)})
        bound = keys + probe.apply("less", own).cast(I64) if stable else keys
        precedes = probe.apply("less_equal", last) & other.apply("less", bound)
        found = precedes.where(found + step, found)
    return first + (found - start).reduce("sum", [2])
