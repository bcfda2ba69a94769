"""What `x[key]` names. Lengths are exact for every size, so a slice never needs a guard on one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.operands import Computed, TracedArray, trace
from opc.compiler.frontends.python.operations.masks import Masked, true_coordinates
from opc.compiler.frontends.python.scalars import Symbolic
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, Shape, at_least, equal
from opc.runtime import foreign, tree
from opc.runtime.errors import BoundsError, IndexTypeError, ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL, I64


def getitem(x: Any, key: Any) -> Value:
    found = select(operands.array(x), key)
    return found.selected() if isinstance(found, Masked) else found


def select(value: Value, key: Any) -> Value | Masked:
    """Made only of views and at most one gather, so that it can be undone by an assignment."""
    items = [_parsed(item) for item in items_of(key)]
    view, arrays, first = _basic(value, items)
    if not arrays:
        return view
    # NumPy puts the arrays' axes where they stood if they stood together, and otherwise in front.
    # Beside an array, an integer counts as one.
    stood = [k for k, item in enumerate(items) if not _is_basic(item)]
    at = first if stood[-1] - stood[0] < len(stood) else 0
    covered = [axis for start, item in arrays for axis in range(start, start + item.covers)]
    order = [axis for axis in range(view.rank) if axis not in covered]
    order[at:at] = covered
    view = view if order == sorted(order) else view.transpose(order)
    axes = range(at, at + len(covered))

    indices: list[Value] = []
    for start, item in arrays:
        sizes = tuple(view.shape[order.index(start + k)] for k in range(item.covers))
        if item.is_mask:
            _check_mask(item.shape, sizes)
        if item.is_mask and isinstance(item.data, Value):
            if len(arrays) == 1:
                return Masked(view, item.data, view.rank - axes.stop)
            if not item.covers:
                raise TraceError("a single bool cannot share an index with an array; use opc.where")
            indices += true_coordinates(item.data)
        else:
            indices += _index_arrays(item.data, sizes)
    return _gather(view, axes, indices)


def items_of(key: Any) -> list[Any]:
    return list(key) if isinstance(key, tuple) else [key]


def is_advanced(item: Any) -> bool:
    """Whether this item of an index is an array to NumPy, which then copies."""
    if isinstance(item, Computed):
        return isinstance(item, bool)
    kinds = TracedArray, Value, list, tuple, range, np.ndarray, bool, np.bool_
    return isinstance(item, kinds) or foreign.is_foreign(item)


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice)


@dataclass(frozen=True)
class _Array:
    """An item of an index that is an array of integers, or a mask."""

    data: Value | NDArray[Any]
    is_mask: bool

    @property
    def shape(self) -> Shape:
        return tuple(map(Expr.of, self.data.shape))

    @property
    def covers(self) -> int:
        """How many axes it indexes."""
        return len(self.data.shape) if self.is_mask else 1


def _parsed(item: Any) -> Any:
    if not is_advanced(item) or (trace().is_in_body and operands.data_integer(item)):
        return item
    data: Value | NDArray[Any]
    if any(isinstance(x, TracedArray | Value | Symbolic) for _, x in tree.leaves(item)):
        data = operands.array(item)
    else:
        data = operands.frozen(item)
        if not data.size and not isinstance(item, np.ndarray):
            data = data.astype(np.int64)
    if data.dtype.kind not in "biu":
        raise IndexTypeError(
            f"an array of indices must hold integers or bools, not {data.dtype}; "
            "convert it with astype"
        )
    if data.dtype.kind == "b" and not data.shape and not isinstance(data, Value):
        data = trace().builder.full(bool(data), BOOL)
    if data.dtype.kind == "b" and not isinstance(data, Value):
        if (session := trace().session) and session.takes_mask_for_data():
            data = operands.array(data)
    return _Array(data, data.dtype.kind == "b")


def _basic(value: Value, items: list[Any]) -> tuple[Value, list[tuple[int, _Array]], int]:
    """Applies every item but the arrays.

    Gives the view, each array with its first axis there, and the place of the first item that is
    an array or an integer.
    """
    starts, steps, lengths, shape = list[Expr](), [], [], list[Expr]()
    arrays, places = [], []
    sizes = iter(value.shape)
    for item in _spelled_out(items, value.rank):
        places += [] if _is_basic(item) else [len(shape)]
        if item is None:
            shape.append(ONE)
            continue
        if isinstance(item, _Array):
            arrays.append((len(shape), item))
        for part in [slice(None)] * item.covers if isinstance(item, _Array) else [item]:
            size = next(sizes)
            if isinstance(part, slice) and _has_varying_step(part):
                value, part = _every(value, len(starts), part), slice(None)
                size = value.shape[len(starts)]
            start, step, length = (
                span(part, size) if isinstance(part, slice) else (scalar_index(part, size), 1, ONE)
            )
            starts.append(start)
            steps.append(step)
            lengths.append(length)
            shape += [length] if isinstance(part, slice) else []
    if any(start != 0 for start in starts) or set(steps) - {1} or tuple(lengths) != value.shape:
        value = value.slice(starts, steps, tuple(lengths))
    return value.reshape(tuple(shape)), arrays, min(places, default=0)


def _has_varying_step(item: slice) -> bool:
    is_traced = isinstance(item.step, Computed) or operands.data_integer(item.step) is not None
    return is_traced and trace().is_in_body


def _every(value: Value, axis: int, item: slice) -> Value:
    """A `graph.slice` has a constant step, so this one is a gather."""
    t, builder, size = trace(), value.builder, value.shape[axis]
    step = computed.expr_of(item.step)
    if step is not None and t.promise(at_least(step, 1), "for a slice's step"):
        start, _, length = span(slice(item.start, item.stop), size)
        first, count = builder.size(start), t.facts.floordiv(length + step - 1, step)
        by = builder.size(step)
    else:
        by = _integer(item.step)
        computed.require(by.apply("not_equal", 0), ValueError, "slice step cannot be zero")
        first, count = t.scope.remember(
            (by.ssa, size, *(x if x is None else _integer(x).ssa for x in (item.start, item.stop))),
            lambda: _strided(item, by, size),
        )
    indices = builder.iota(count) * by + first
    return value.gather({axis: _placed(indices, axis + 1, value.rank)})


def _integer(item: Any) -> Value:
    if (value := operands.data_integer(item)) is not None:
        return value
    t, given = trace(), operands.expr(item, "a slice's bound")
    return t.scope.remember(given, lambda: t.builder.size(given))


def _strided(item: slice, step: Value, size: Expr) -> tuple[Value, Expr]:
    """The first index and the length, as from `slice.indices`, for a step of either sign."""
    is_falling, length = step.apply("less", 0), step.builder.size(size)
    low = -is_falling.cast(I64)
    high = length + low

    def end(given: Any, default: Value) -> Value:
        if given is None:
            return default
        return _from_start(_integer(given), size).apply("maximum", low).apply("minimum", high)

    first = end(item.start, is_falling.where(high, low))
    stop = end(item.stop, is_falling.where(low, high))
    return first, trace().bind(-(first - stop).apply("floor_divide", step), size)


def _spelled_out(items: list[Any], rank: int) -> list[Any]:
    """The index with whole slices in place of its `...`, so that it covers every axis."""
    ellipses = [k for k, item in enumerate(items) if item is Ellipsis]
    used = sum(x.covers if isinstance(x, _Array) else x is not None for x in items) - len(ellipses)
    if len(ellipses) > 1:
        raise BoundsError("an index can have only one '...'")
    if used > rank:
        raise BoundsError(f"{used} indices are too many for an array of {rank} axes")
    at = ellipses[0] if ellipses else len(items)
    return [*items[:at], *[slice(None)] * (rank - used), *items[at + 1 :]]


def _check_mask(shape: Shape, sizes: Shape) -> None:
    problem = (
        f"the mask has shape {trace().show(shape)}, but the axes that it indexes have "
        f"{trace().show(sizes)}; they must be the same"
    )
    for size, wanted in zip(shape, sizes, strict=True):
        trace().require(equal(size, wanted), "indexing", problem, BoundsError)


def _index_arrays(data: Value | NDArray[Any], sizes: Shape) -> list[Value]:
    """In int64, for each axis that an array or a constant mask covers."""
    if not isinstance(data, Value):
        if data.dtype.kind == "b":
            return [operands.array(along) for along in np.nonzero(data)]
        if data.size and (length := trace().example(sizes[0])) is not None:
            for extreme in (int(data.min()), int(data.max())):
                if not -length <= extreme < length:
                    _out_of_range(extreme, trace().specialise(sizes[0]))
        return [operands.as_indices(operands.array(data))]
    return [operands.checked(data, sizes[0])]


def _placed(value: Value, end: int, rank: int) -> Value:
    """With new axes around its own, which then end at `end`."""
    return value.reshape((ONE,) * (end - value.rank) + value.shape + (ONE,) * (rank - end))


def _gather(table: Value, axes: range, indices: list[Value]) -> Value:
    """The indices' common shape takes the place of `axes`."""
    indices = operands.broadcast("indexing with arrays", indices, BoundsError)
    # A gather keeps the rank, so either the table or the result has axes of size 1 to spare.
    spare = max(index.rank for index in indices) - len(axes)
    at, added = axes.start, max(spare, 0)
    table = table.reshape((*table.shape[:at], *(ONE,) * added, *table.shape[at:]))
    found = table.gather(
        {
            axis + added: _placed(index, axes.stop + added, table.rank)
            for axis, index in zip(axes, indices, strict=True)
        }
    )
    return found.reshape(found.shape[:at] + found.shape[at + added - spare :])


def _out_of_range(index: object, length: object) -> NoReturn:
    raise BoundsError(f"index {index} is out of range for an axis of length {length}")


def _signed(item: Any, what: str) -> tuple[Expr, bool] | Value:
    """An integer, and whether it counts from the start; or its value, if only that can tell."""
    if (value := operands.data_integer(item)) is not None:
        return value
    t, given = trace(), operands.expr(item, what)
    if (from_start := t.settle(at_least(given, 0), "for an index")) is None:
        return t.scope.remember(given, lambda: t.builder.size(given))
    return given, from_start


def _from_start(index: Value, size: Expr, shift: int = 0) -> Value:
    def make() -> Value:
        found = index.apply("less", 0).where(index + index.builder.size(size), index)
        return found.apply("minimum", operands.LONGEST) + shift if shift else found

    return trace().scope.remember((index.ssa, size, shift), make)


def scalar_index(item: Any, size: Expr, spare: int = 0) -> Expr:
    """Counted from the start, and checked. It may be one of the `spare` places after the end."""
    if isinstance(item, float | np.floating):
        raise IndexTypeError("an index must be an integer, not a float; divide with //, or use int")
    t, found = trace(), _signed(item, "an index")
    problem = "an index is out of range for an axis"
    problem += f" of length {size}" if size.is_constant else ""
    if isinstance(found, Value):
        index = t.bind(_from_start(found, size))
        if not all(
            map(t.facts.decide, bounds := [at_least(index, 0), at_least(size + spare, index + 1)])
        ):
            t.check(bounds, BoundsError, problem)
        return index
    given, from_start = found
    is_inside = at_least(size, given + 1 - spare if from_start else -given)
    if not t.can_assume(is_inside, "for an index", BoundsError, problem):
        if t.varies(given, size):
            raise BoundsError(problem)
        _out_of_range(*(t.show([e])[1:-2] for e in (given, size)))
    return given if from_start else size + given


def _is_ordered(low: Expr, high: Expr) -> bool:
    """In a loop, a guard that a slice is never clamped keeps its indices affine."""
    t = trace()
    return t.varies(low, high) and t.promise(at_least(high, low), "for a slice's bounds")


def _nonnegative(size: Expr) -> Expr:
    return size if _is_ordered(ZERO, size) else trace().facts.maximum(size, 0)


def _bound(item: Any, size: Expr, shift: int, *, is_end: bool) -> Expr:
    found = _signed(item, "a slice's bound")
    if isinstance(found, Value):
        return trace().bind(_from_start(found, size, shift), size)
    given, from_start = found
    given += shift
    if not from_start:
        return size + given if is_end else _nonnegative(size + given)
    return trace().facts.minimum(given, size) if is_end and not _is_ordered(given, size) else given


def span(item: slice, size: Expr) -> tuple[Expr, int, Expr]:
    """The start, step and length of a slice. Where the length is 0, the start may be anything."""
    step = 1 if item.step is None else operands.integer(item.step, "a slice's step")
    if step == 0:
        raise ShapeError("a slice's step cannot be 0")
    step = max(min(step, 1 << 40), -(1 << 40))
    low, high = (item.start, item.stop)[:: 1 if step > 0 else -1]
    # The ends, as the half-open range that the slice lies in. Going down, it is shifted by one.
    shift = int(step < 0)
    begin = ZERO if low is None else _bound(low, size, shift, is_end=False)
    end = size if high is None else _bound(high, size, shift, is_end=True)
    length = _nonnegative(trace().facts.floordiv(end - begin + abs(step) - 1, abs(step)))
    return begin if step > 0 else end - 1, step, length
