"""The functions of `opc.random`. Each is a pure function of its key."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from opc.compiler.api.functions import computed
from opc.compiler.api.functions.wrappers import Shape
from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.computed import require
from opc.compiler.frontends.python.operands import as_dtype, operand, trace
from opc.compiler.frontends.python.operations import arithmetic, reductions
from opc.compiler.frontends.python.operations.manipulation import moveaxis, spread
from opc.dialects import distributions, expr
from opc.dialects.builder import Value
from opc.runtime.errors import DTypeError, RangeError, ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import F32, I64, U64, DType


def key(seed: Any) -> Any:
    """A key, which is a uint64 with no axes, from an integer of up to 64 bits."""
    if context.current() is None and isinstance(seed, int | np.integer):
        return np.uint64(_wrapped(operator.index(seed), "key"))
    return _key(seed)


@computed()
def _key(seed: Any) -> Any:
    return _word(seed, "key")


def _wrapped(number: int, operation: str) -> int:
    if not I64.limits[0] <= number <= U64.limits[1]:
        raise RangeError(f"{operation}: {number} has more than 64 bits; take it modulo 2**64")
    return number % (1 << 64)


def _word(number: Any, operation: str) -> Value:
    if type(number) is int:
        return trace().builder.full(_wrapped(number, operation), U64)
    value = operands.array(number)
    if value.rank or not value.dtype.is_integer:
        given = f"{value.dtype} of shape {trace().show(value.shape)}"
        raise DTypeError(f"{operation} takes one integer, not {given}")
    return value.promote(U64)


def checked_key(key: Any, operation: str) -> Value:
    value = operand(key)
    if not isinstance(value, Value) or value.dtype is not U64:
        raise DTypeError(f"{operation}: a key is a uint64; make one with opc.random.key(seed)")
    if value.rank:
        raise ShapeError(
            f"{operation} takes one key, not {trace().show(value.shape)} of them; index them, or "
            "use opc.vmap"
        )
    return value


def _dtype(dtype: Any, kinds: str, operation: str) -> DType:
    if (found := dtypes.from_numpy(dtype)).kind not in kinds:
        raise DTypeError(
            f"{operation} gives {'floats' if kinds == 'f' else 'integers'}, not {found}"
        )
    return found


@computed("num")
def split(key: Any, num: Shape = 2) -> Any:
    """That many new keys. Draws from different keys are independent."""
    return distributions.split(checked_key(key, "split"), operands.shape(num, "split"))


@computed()
def fold_in(key: Any, data: Any) -> Any:
    """A new key for an integer, such as a step's number. It is `split(key, data + 1)[data]`."""
    return distributions.fold_in(checked_key(key, "fold_in"), _word(data, "fold_in"))


@computed("shape", "dtype")
def uniform(
    key: Any, shape: Shape = (), dtype: Any = np.float32, minval: Any = 0.0, maxval: Any = 1.0
) -> Any:
    """`minval + u * (maxval - minval)`, where `u` is at least 0 and below 1."""
    name = "uniform"
    sizes, result = operands.shape(shape, name), _dtype(dtype, "f", name)
    found = distributions.uniform(checked_key(key, name), sizes, result)
    ends = (operands.same_kind(name, operand(x), found.dtype) for x in (minval, maxval))
    low, high = (spread(x, sizes, name) for x in ends)
    return (low + found * (high - low)).promote(result)


@computed("shape", "dtype")
def normal(key: Any, shape: Shape = (), dtype: Any = np.float32) -> Any:
    """Draws with mean 0 and variance 1."""
    name = "normal"
    sizes, result = operands.shape(shape, name), _dtype(dtype, "f", name)
    return distributions.normal(checked_key(key, name), sizes, result).promote(result)


@computed("shape", "dtype")
def integers(key: Any, shape: Shape, minval: Any, maxval: Any, dtype: Any = np.int64) -> Any:
    """Draws that are at least `minval`, and below `maxval`."""
    name = "integers"
    sizes, result = operands.shape(shape, name), _dtype(dtype, "iu", name)
    low, high = list[Any](map(operand, (minval, maxval)))
    if not all(operands.result_type([x]).is_integer for x in (low, high)):
        raise DTypeError(f"{name}: minval and maxval must be integers; convert them with astype")
    _check_bounds(low, high, result)
    # The end may be one more than the dtype holds.
    last = high.promote(result) - 1 if isinstance(high, Value) else as_dtype(high - 1, result)
    ends = (spread(x, sizes, name) for x in (as_dtype(low, result), last))
    return distributions.integers(checked_key(key, name), sizes, *ends)


def _check_bounds(low: Any, high: Any, dtype: DType) -> None:
    """Where the program has a bound, it raises as it runs."""
    least, most = dtype.limits
    problem = f"integers: minval must be below maxval, and {dtype} must hold what is between them"
    low, high = (x if type(x) is int else operands.array(x) for x in (low, high))
    for a, b in ((high, low), (low, least - 1), (most + 2, high)):
        if type(a) is int and type(b) is int:
            require(a > b, ShapeError, problem)
        else:
            holds = reductions.reduce("prod", arithmetic.apply("greater", a, b), dtype=bool)
            require(holds, ShapeError, problem)


@computed("shape")
def bernoulli(key: Any, p: Any = 0.5, shape: Shape | None = None) -> Any:
    """Each is true with probability `p`. The shape is by default that of `p`."""
    name = "bernoulli"
    chance = operands.real(p, name)
    sizes = chance.shape if shape is None else operands.shape(shape, name)
    return distributions.bernoulli(checked_key(key, name), sizes, spread(chance, sizes, name))


@computed("axis", "shape")
def categorical(key: Any, logits: Any, axis: int = -1, shape: Shape | None = None) -> Any:
    """Indices along an axis, with the probabilities `softmax(logits, axis)`.

    The shape is by default that of the other axes, which must broadcast to it.
    """
    name = "categorical"
    scores = operands.real(logits, name)
    scores = moveaxis(scores, operands.axis(axis, scores.rank, name), -1)
    scores = scores.promote(operands.result_type([scores, F32]))
    *others, classes = scores.shape
    trace().require(expr.at_least(classes, 1), name, "the axis of classes is empty")
    sizes = tuple(others) if shape is None else operands.shape(shape, name)
    scores = spread(scores, (*sizes, classes), name)
    return distributions.categorical(checked_key(key, name), scores).reshape(sizes)
