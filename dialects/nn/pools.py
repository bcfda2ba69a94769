"""Pooling: the maximum, the sum or the mean of each window over an array's last axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from opc.dialects.attributes import Array, ArrayType, Ints, Text
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, ZERO, Condition, Expr, at_least, ceil_div, equal, product
from opc.dialects.facts import Facts
from opc.dialects.nn.base import Numbers, same
from opc.dialects.nn.windows import SlidingOp, Window, numpy_taps, patches, settings
from opc.dialects.reductions import identity

_MOST_TAPS = 27
"""Larger windows that overlap are reduced one axis at a time."""


def pool(kind: str, x: Value, windows: Sequence[Window]) -> Value:
    """The "max" or the "sum" of each window. Padding takes no part."""
    array = Array(x.dtype, (*x.shape[: -len(windows)], *(window.count for window in windows)))
    taps = tuple(window.taps for window in windows)
    return x.builder.make(PoolOp, [x], array, **settings(windows), kind=kind, taps=taps)


def average(
    x: Value, windows: Sequence[Window], facts: Facts, after: Sequence[Expr] | None = None
) -> Value:
    """The mean of the taps inside `x`. Given the padding `after` each axis, padding counts too."""
    dtype = working_dtype(x.dtype)
    count = x.builder.full(1, dtype)
    for k, window in enumerate(windows):
        axis = x.rank - len(windows) + k
        end = x.shape[axis] + (0 if after is None else after[k])
        taps = x.builder.size(Expr.of(window.taps))
        if not facts.decide(at_least(end, window.end)):
            taps = window.taps_before(x, axis, end)
        if after is None and window.padding != 0:
            taps -= window.taps_before(x, axis, ZERO)
        count *= taps.cast(dtype)
    return pool("sum", x, windows) / count.demote(x.dtype)


def adaptive_average(x: Value, lengths: Sequence[Expr], facts: Facts) -> Value:
    """Element `i` of `n` is the mean from `i * size / n` to `(i + 1) * size / n`, rounded out."""
    axes = dict(enumerate(lengths, x.rank - len(lengths)))
    count = x.builder.size(product(x.shape[k] for k, length in axes.items() if length == 1))
    x = x.reduce("sum", [k for k, length in axes.items() if length == 1])
    for axis, length in axes.items():
        if (size := x.shape[axis]) == length:
            continue
        taps = facts.floordiv(size, length)
        if taps.is_constant and taps.offset > 0 and facts.decide(equal(taps * length, size)):
            x = x.windows(axis, length, taps, taps.offset)
            count *= taps.offset
        else:
            x, taps_inside = _uneven_windows(x, axis, length)
            count *= taps_inside
        x = x.reduce("sum", [x.rank - 1]).reshape(x.shape[:-1])
    return x / count.cast(working_dtype(x.dtype)).demote(x.dtype)


def _uneven_windows(x: Value, axis: int, length: Expr) -> tuple[Value, Value]:
    """Each along a new last axis, filled up with zeros; and their lengths."""
    size, parts = (x.builder.size(n) for n in (x.shape[axis], length))
    number = x.filler(0, axis, length).coordinates(axis)
    start = (number * size).apply("floor_divide", parts)
    count = -(-(number + 1) * size).apply("floor_divide", parts) - start
    x, first, taps = (v.reshape((*v.shape, ONE)) for v in (x, start, count))
    longest = ceil_div(x.shape[axis], length) + 1
    tap = x.filler(0, x.rank - 1, longest).coordinates(x.rank - 1)
    found = x.gather({axis: first + tap.apply("minimum", taps - 1)})
    return tap.apply("less", taps).where(found, 0), count


def places_of_maxima(x: Value, windows: Sequence[Window]) -> dict[int, Value]:
    """For each window's axis, the index in `x` of its first maximum.

    It is outside `x` only for a window that holds nothing but padding.
    """
    first, seen = x.rank - len(windows), _patches("max", x, x.rank - len(windows), windows)
    shape = seen.shape[: x.rank]
    tap = seen.reshape((*shape, product(seen.shape[x.rank :]))).reduce("argmax", [x.rank])
    tap, places = tap.reshape(shape), {}
    for axis, window in reversed(list(enumerate(windows, first))):
        own, tap = (tap.apply(name, window.taps) for name in ("remainder", "floor_divide"))
        if window.padding != 0:  # It ties with elements that are as low as can be.
            own = own.apply("maximum", window.taps_before(x, axis, ZERO))
        places[axis] = window.starts(x, axis) + own * window.dilation
    return dict(sorted(places.items()))


def _patches(kind: str, x: Value, first: int, windows: Sequence[Window]) -> Value:
    return patches(x, first, windows, identity(kind, x.dtype))


def reduce_windows(kind: str, x: Value, first: int, windows: Sequence[Window]) -> Value:
    """Of the windows on the axes from `first` on."""
    seen = _patches(kind, x, first, windows)
    return seen.reduce(kind, range(x.rank, seen.rank)).reshape(seen.shape[: x.rank])


@irdl_op_definition
class PoolOp(SlidingOp):
    """A window with nothing but padding gives the identity of its `kind`."""

    name = "nn.pool"
    x = operand_def(ArrayType)
    kind = prop_def(Text)
    taps = prop_def(Ints)

    @property
    def first(self) -> int:
        return self.array.rank - len(self.taps.data)

    @property
    def windows(self) -> list[Window]:
        return self.slide(self.array.shape[self.first :], tuple(map(Expr.of, self.taps.data)))

    def check(self) -> None:
        (x,), array = self.inputs, self.array
        self.expect(array.dtype.kind in "fiu", "it is defined for floats and integers")
        self.expect((x.dtype, x.rank) == (array.dtype, array.rank), "it keeps the dtype and rank")
        self.expect(self.kind.data in ("max", "sum"), "the kinds are max and sum")
        self.expect(self.first >= 0, "it has more windows than axes")
        self.check_windows(tuple(map(Expr.of, self.taps.data)))

    def requirements(self) -> Iterator[Condition]:
        yield from super().requirements()
        yield from same(self.inputs[0].shape[: self.first], self.array.shape[: self.first])

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        (x,), kind, shape = operands, self.kind.data, self.concrete_shape(sizes)
        dtype = np.float64 if x.dtype.kind == "f" else x.dtype
        y = np.full(shape, identity(kind, self.array.dtype), dtype)
        for _, windows, places in numpy_taps(x, self.windows, sizes):
            y[windows] = (np.add if kind == "sum" else np.maximum)(y[windows], x[places])
        return y

    def decompose(self, *operands: Value) -> Value:
        (x,), kind, windows = operands, self.kind.data, self.windows
        overlap = any(window.span > window.stride for window in windows)
        if not overlap or math.prod(self.taps.data) <= _MOST_TAPS:
            return reduce_windows(kind, x, self.first, windows)
        for axis, window in enumerate(windows, self.first):
            x = reduce_windows(kind, x, axis, [window])
        return x

    def gradients(self, at: Backward) -> Gradients:
        (x,), grad = at.operands, at.grad
        if self.kind.data == "sum":
            return super().gradients(at)
        places = places_of_maxima(x, self.windows)
        for (axis, index), window in zip(list(places.items()), self.windows, strict=True):
            if not _always_inside(window, x.shape[axis], at.facts):
                last = x.builder.size(x.shape[axis] - 1)
                grad = grad.unless(index.apply("less", 0) | index.apply("greater", last), 0)
                places[axis] = index.apply("maximum", 0).apply("minimum", last)
        return [x.zeros().scatter("sum", grad, places)]

    @property
    def is_linear(self) -> bool:
        return self.kind.data == "sum"

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


def _always_inside(window: Window, size: Expr, facts: Facts) -> bool:
    """Whether each window has a tap that is not padding."""
    ends = at_least(window.taps - 1, window.padding), at_least(size - 1, window.end - window.span)
    return window.dilation == 1 and all(map(facts.decide, (*ends, at_least(size, 1))))


OPERATIONS = (PoolOp,)
