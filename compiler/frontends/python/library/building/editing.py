"""Functions that put, insert, delete or choose elements by index."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.library import filtering
from opc.compiler.frontends.python.library.building.grids import confined
from opc.compiler.frontends.python.library.building.rearranging import cycled
from opc.compiler.frontends.python.operands import TracedArray, array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import (
    indexing,
    manipulation,
    masks,
    selection,
    updates,
)
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal, product
from opc.runtime import limits, tree
from opc.runtime.errors import BoundsError, DTypeError, IndexTypeError, ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL, I32, I64, U8

_FEW = 8
"""Up to this many places that are known, the array is cut into slices, which fuse."""

_SPARSE = 32
"""With so many elements to each place, sorting the places is cheaper than searching a mask."""


def _repeated(values: Any, like: Value, length: Expr) -> Value | None:
    """None if there are no values, for which NumPy writes nothing."""
    new = operands.converted(values, like.dtype)
    is_empty = trace().settle(at_least(product(new.shape), 1), "for repeating values") is False
    return None if is_empty else cycled(new, length)


def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    name = "np.put"
    old, at = updates.place_of(a, name).read(), manipulation.reshape(ind, -1)
    if at.shape == (ZERO,) or (new := _repeated(v, old, at.shape[0])) is None:
        return
    size = product(old.shape)
    is_plain = mode == "raise" and at.dtype.is_integer
    at = operands.checked(at, size) if is_plain else confined(at, size, mode, name)
    a.place.write(old.reshape((size,)).scatter("set", new, {0: at}).reshape(old.shape), name)


def assign_flat(a: Any, key: Any, values: Any) -> None:
    """`a.flat[key] = values`, which repeats the values and does not broadcast them."""
    at = indexing.getitem(trace().builder.iota(product(array(a).shape)), key)
    if not at.rank and product(array(values).shape) != 1:
        raise ShapeError("one element of .flat takes one number")
    put(a, at, values)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    name = "np.putmask"
    old, chosen = updates.place_of(a, name).read(), array(mask).promote(BOOL)
    size = product(old.shape)
    trace().require(equal(product(chosen.shape), size), name, "the mask must have the array's size")
    if isinstance(values, TracedArray | np.ndarray) and isinstance(given := operand(values), Value):
        if given.rank and operands.result_type([given, old]) is not old.dtype:
            raise DTypeError(f"{name} cannot store {given.dtype} in {old.dtype}; use astype")
    if (new := _repeated(values, old, size)) is not None:
        a.place.write(chosen.reshape(old.shape).where(new.reshape(old.shape), old), name)


def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    name = "np.put_along_axis"
    old, at = updates.place_of(arr, name).read(), _indices(array(indices), name)
    if at.rank != (1 if axis is None else old.rank):
        raise ShapeError(f"{name}: the indices need the array's axes, or with no axis just one")
    view = arr.place.view(selection.take_along_axis(old, at, axis))
    view.write(updates.fitted(operands.converted(values, old.dtype), view.read(), name), name)
    view.discard()


def fill_diagonal(a: Any, val: Any, wrap: Any = False) -> None:
    name, t = "np.fill_diagonal", trace()
    old = updates.place_of(a, name).read()
    if old.rank < 2:
        raise ShapeError(f"{name}: shape {t.show(old.shape)} has no diagonal; pass a matrix")
    rows, columns = old.shape[:2]
    if old.rank > 2:
        operands.require_shape(name, old, (rows,) * old.rank, "its axes must be equally long")
    if wrap and old.rank == 2:
        steps = t.builder.iota(t.facts.floordiv(rows * columns + columns, columns + 1))
        flat = steps * t.builder.size(columns + 1)
        key = [flat.apply(x, t.builder.size(columns)) for x in ("floor_divide", "remainder")]
    else:
        key = [t.builder.iota(t.facts.minimum(rows, columns))] * old.rank
    if (new := _repeated(val, old, key[0].shape[0])) is not None:
        updates.setitem(a, tuple(key), new)


def choose(a: Any, choices: Any, out: None = None, mode: Any = "raise") -> Value:
    if out is not None:
        raise TraceError("np.choose traces with out only as a keyword; write out=...")
    given = choices if isinstance(choices, Sequence) else manipulation.pieces(choices, "choose")
    if not given:
        raise ShapeError("choose needs at least one choice")
    limits.check_operations(len(given))
    dtype = operands.result_type(options := [operand(x) for x in given])
    at = confined(a, Expr.of(len(options)), mode, "choose")
    at, found, *rest = manipulation.broadcast_arrays(at, *(as_dtype(x, dtype) for x in options))
    for k, option in enumerate(rest, 1):
        found = at.apply("equal", k).where(option, found)
    return found


def _is_traced(places: Any) -> bool:
    return any(isinstance(x, TracedArray) for _, x in tree.leaves(places))


def _known(places: Any, length: int, operation: str, *, may_append: bool) -> Any:
    """The indices that a slice, a mask or an array names, counted from the start."""
    if isinstance(places, slice):
        return np.arange(*places.indices(length))
    at = operands.frozen(places)
    if at.dtype == bool:
        if at.ndim != 1 or not (may_append or len(at) == length):
            raise ShapeError(f"{operation}: a mask must be a vector that fits the axis")
        at = np.flatnonzero(at)
    if at.size and at.dtype.kind not in "iu":
        raise IndexTypeError(f"{operation}: indices must be integers, not {at.dtype}; use astype")
    if at.size and not (-length <= int(at.min()) and int(at.max()) < length + may_append):
        raise BoundsError(f"{operation}: an index is out of range for an axis of length {length}")
    at = at.astype(np.int64)
    return np.where(at < 0, at + length, at)


def _one_place(places: Any) -> Any:
    """The integer, if there is exactly one; or else None."""
    if isinstance(places, slice):
        return None
    if isinstance(places, int) and not isinstance(places, bool):
        return places
    if not _is_traced(places):
        at = operands.frozen(places)
        return at.item() if at.size == 1 and at.dtype.kind in "iu" else None
    value = array(places)
    if product(value.shape) != 1 or not value.dtype.is_integer:
        return None
    return ComputedInt(operands.as_indices(value.reshape(())))


def delete(arr: Any, obj: Any, axis: Any = None) -> Value:
    value, k = manipulation.with_axis(arr, axis, "delete")
    length, t = value.shape[k], trace()
    if (place := _one_place(obj)) is not None:
        return _without(value, k, [(indexing.scalar_index(place, length), ONE)])
    if isinstance(obj, slice) and obj.step is None:
        start, _, count = indexing.span(obj, length)
        return _without(value, k, [(t.facts.minimum(start, length), count)])
    if _is_traced(obj) and not isinstance(obj, slice):
        given = array(obj)
        if given.dtype is not BOOL and _SPARSE * t.likely(product(given.shape)) < t.likely(length):
            at = _places(manipulation.reshape(given, -1), length, "delete", spare=0)
            return selection.take(value, _skipping(at, length), k)
        return filtering.along(value, k, _kept(given, length))
    size = t.specialise(length)
    dropped = np.unique(_known(obj, size, "delete", may_append=False))
    if len(dropped) <= _FEW:
        return _without(value, k, [(Expr.of(int(at)), ONE) for at in dropped])
    return selection.take(value, np.delete(np.arange(size), dropped), k)


def _kept(places: Value, length: Expr) -> Value:
    """The mask of what is left when these are deleted."""
    if places.dtype is BOOL:
        operands.require_shape("delete", places, (length,), "a mask must be a vector that fits")
        return places.apply("bitwise_invert")
    at, builder = _indices(manipulation.reshape(places, -1), "delete"), places.builder
    everything = builder.full(True, BOOL, (length,))
    return everything.scatter("set", builder.full(False, BOOL, at.shape), {0: at})


def _skipping(places: Value, length: Expr) -> Value:
    """The indices that are left when these are deleted."""
    builder, at = places.builder, places.sort(0)
    is_first = at.apply("not_equal", at.shifted(0, -1)).cast(I64)
    left = builder.size(length) - is_first.reduce("sum", [0]).reshape(())
    count = trace().length_from(left, length)
    gaps = builder.full(0, I32, (length + 1,))
    gaps = gaps.scatter("sum", is_first.cast(I32), {0: at - is_first.scan("sum", 0) + 1})
    return builder.iota(count) + gaps.narrow(0, ZERO, count).scan("sum", 0).cast(I64)


def _indices(places: Value, operation: str) -> Value:
    if not places.dtype.is_integer:
        raise IndexTypeError(f"{operation}: indices must be integers, not {places.dtype}")
    return operands.as_indices(places)


def _without(value: Value, axis: int, gaps: Sequence[tuple[Expr, Expr]]) -> Value:
    """Each gap is a start and a length, and they are in order."""
    starts = [ZERO, *(start + length for start, length in gaps)]
    stops = [*(start for start, _ in gaps), value.shape[axis]]
    kept = [value.narrow(axis, a, b - a) for a, b in zip(starts, stops, strict=True)]
    return value.builder.concat(kept, axis)


def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Value:
    value, k = manipulation.with_axis(arr, axis, "insert")
    length, new = value.shape[k], operands.converted(values, value.dtype)

    def fitted(new: Value, count: Expr) -> Value:
        return updates.fitted(new, value.filler(0, k, count), "insert")

    if (place := _one_place(obj)) is not None:
        at, new = (
            indexing.scalar_index(place, length, 1),
            manipulation.at_least_rank(new, value.rank),
        )
        if not array(obj).rank:  # The values' first axis is then the one to insert along.
            new = manipulation.moveaxis(new, 0, k)
        return _with(value, k, [(at, fitted(new, new.shape[k]))])
    if _is_traced(obj) and not isinstance(obj, slice):
        given = _places(array(obj), length, "insert", spare=1)
        return _interleaved(value, k, given, fitted(new, given.shape[0]))
    size = trace().specialise(length)
    if (places := _known(obj, size, "insert", may_append=True)).ndim != 1:
        raise ShapeError("insert: the indices must be one integer, or a vector")
    new, order = fitted(new, Expr.of(len(places))), np.argsort(places, kind="stable").tolist()
    if len(places) <= _FEW:
        items = [(Expr.of(int(places[n])), new.narrow(k, Expr.of(n), ONE)) for n in order]
        return _with(value, k, items)
    sources = np.insert(np.arange(size), places, size + np.arange(len(places)))
    return selection.take(value.builder.concat([value, new], k), sources, k)


def _places(given: Value, length: Expr, operation: str, *, spare: int) -> Value:
    """Counted from the start, and checked. One may be among the `spare` ones after the end."""
    if given.rank != 1:
        raise ShapeError("insert: the indices must be one integer, or a vector")
    at = masks.true_indices(given) if given.dtype is BOOL else _indices(given, operation)
    size = at.builder.size(length)
    at = at.apply("less", 0).where(at + size, at)
    is_inside = at.apply("greater_equal", 0) & at.apply("less", size + spare)
    operands.require_all(is_inside, f"{operation}: an index is out of range", BoundsError)
    return at


def _interleaved(value: Value, axis: int, at: Value, new: Value) -> Value:
    """Each new item moves on by those that go in before it, and the old ones fill the rest."""
    builder, length, (count,) = at.builder, value.shape[axis], at.shape
    order, shape = at.argsort(0), with_size(value.shape, axis, length + count)
    targets = at.gather({0: order}) + builder.iota(count)
    is_new = builder.full(0, U8, (length + count,))
    is_new = is_new.scatter("set", builder.full(1, U8, (count,)), {0: targets})
    sources = (builder.iota(length + count) - is_new.cast(I64).scan("sum", 0)).apply("maximum", 0)
    if not trace().promise(at_least(length, 1), "for insert"):
        value = value.pad(axis, ZERO, ONE, 0)
    placed = targets.reshape(with_size((ONE,) * len(shape), axis, count))
    spread = selection.take(value, sources, axis)
    return spread.scatter("set", selection.take(new, order, axis), {axis: placed})


def _with(value: Value, axis: int, items: Sequence[tuple[Expr, Value]]) -> Value:
    """Each item goes in before its index, and they are in order."""
    pieces, done = [], ZERO
    for at, item in items:
        pieces += [value.narrow(axis, done, at - done), item]
        done = at
    return value.builder.concat([*pieces, value.narrow(axis, done, value.shape[axis] - done)], axis)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.put: put,
    np.putmask: putmask,
    np.put_along_axis: put_along_axis,
    np.fill_diagonal: fill_diagonal,
    np.choose: choose,
    np.delete: delete,
    np.insert: insert,
}
