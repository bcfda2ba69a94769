"""The functions that keep the elements at which a mask is true, or find their indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import manipulation, masks, updates
from opc.compiler.frontends.python.operations.masks import Masked
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, product
from opc.runtime.errors import BoundsError, ShapeError
from opc.runtime.types.dtypes import BOOL, I64


def _truth(x: Any) -> Value:
    return operands.built_in(x, "a test for zero").promote(BOOL)


def flat(value: Value) -> Value:
    return value.reshape((product(value.shape),))


def along(value: Value, axis: int, mask: Value) -> Value:
    """The slices along an axis at which a vector of bools is true."""
    return Masked(value, mask, value.rank - axis - 1).selected()


def nonzero(a: Any) -> tuple[Value, ...]:
    if not (mask := _truth(a)).rank:
        raise ShapeError("nonzero: an array with no axes has no indices; use np.atleast_1d")
    return tuple(masks.true_coordinates(mask))


def _argwhere(a: Any) -> Value:
    if not (mask := _truth(a)).rank:
        return mask.builder.full(0, I64, (*masks.true_indices(mask).shape, ZERO))
    columns = [x.reshape((*x.shape, ONE)) for x in masks.true_coordinates(mask)]
    return mask.builder.concat(columns, 1)


def _compress(condition: Any, a: Any, axis: Any = None) -> Value:
    """The condition may be shorter than the axis, or longer if the rest of it is false."""
    (value, k), mask, t = manipulation.with_axis(a, axis, "compress"), _truth(condition), trace()
    if mask.rank != 1:
        raise ShapeError(f"compress: the condition must be a vector, not {t.show(mask.shape)}")
    (given,), length = mask.shape, t.facts.minimum(mask.shape[0], value.shape[k])
    if length != given:
        rest = mask.narrow(0, length, given - length).cast(I64).reduce("sum", [0]).reshape(())
        problem = "compress: the condition is true beyond the end of the axis"
        computed.require(rest.apply("equal", 0), BoundsError, problem)
        mask = mask.narrow(0, ZERO, length)
    return along(value if length == value.shape[k] else value.narrow(k, ZERO, length), k, mask)


def _place(arr: Any, mask: Any, vals: Any) -> None:
    place, chosen = updates.place_of(arr, "np.place"), flat(_truth(mask))
    old, builder = place.read(), chosen.builder
    problem = "the mask must have as many elements as the array"
    operands.require_shape("place", chosen, (product(old.shape),), problem)
    values = flat(operands.converted(vals, old.dtype))
    (count,), given = masks.true_indices(chosen).shape, builder.size(values.shape[0])
    is_enough = given.apply("greater", 0) | builder.size(count).apply("equal", 0)
    computed.require(is_enough, ShapeError, "place: there are no values to put in")
    repeated = values.gather({0: builder.iota(count).apply("remainder", given)})
    place.write(Masked(flat(old), chosen, 0).replaced(repeated).reshape(old.shape), "np.place")


def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Value:
    value, mask, t = array(filt), _truth(filt), trace()
    if (ends := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ShapeError(f"trim_zeros: trim is 'f', 'b' or 'fb', not {trim!r}")
    for k in operands.axes(axis, value.rank, "trim_zeros"):
        at, length, every = mask.coordinates(k), value.shape[k], range(value.rank)
        size = t.builder.size(length)
        first = mask.where(at, size).reduce("min", every).reshape(()).apply("minimum", size)
        last = mask.where(at + 1, 0).reduce("max", every).reshape(())
        start = t.length_from(first, length) if "f" in ends else ZERO
        stop = last.apply("maximum", 0) if "b" in ends else size
        value = value.narrow(k, start, t.length_from(stop - t.builder.size(start), length - start))
    return value


VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {np.trim_zeros: _trim_zeros}

FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.nonzero: nonzero,
    np.flatnonzero: lambda a: masks.true_indices(_truth(a)),
    np.argwhere: _argwhere,
    np.compress: _compress,
    np.extract: lambda condition, arr: _compress(flat(array(condition)), arr),
    np.place: _place,
}
