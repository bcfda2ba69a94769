"""Functions that pick, repeat or count elements by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import Computed, TracedArray, array, trace
from opc.compiler.frontends.python.operations import creation, manipulation
from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr, at_least, equal
from opc.runtime import limits
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.types.dtypes import BOOL, F64, I64


def _integers(indices: Any, operation: str) -> Value:
    found = array(indices)
    if not found.dtype.is_integer:
        raise DTypeError(f"{operation}: indices must be integers, not {found.dtype}; use astype")
    return found


def take_along_axis(x: Any, indices: Any, axis: Any = -1) -> Value:
    name, t = "take_along_axis", trace()
    table, at = array(x), operands.as_indices(_integers(indices, name))
    if axis is None:
        table, axis = manipulation.reshape(table, -1), 0
    k = operands.axis(axis, table.rank, name)
    shapes = f"the array has shape {t.show(table.shape)} and the indices {t.show(at.shape)}"
    if at.rank != table.rank:
        raise ShapeError(f"{name}: {shapes}; give them as many axes, as with [:, None]")
    common = tuple(
        next((size for size in sizes if t.example(size) != 1), ONE)
        for sizes in zip(table.shape, at.shape, strict=True)
    )
    ready, conformed = (
        operands.conform(value, with_size(common, k, value.shape[k]), name) for value in (table, at)
    )
    if ready is None or conformed is None:
        raise ShapeError(f"{name}: {shapes}; on each axis but {k}, sizes must be equal or 1")
    return ready.gather({k: operands.checked(conformed, ready.shape[k])})


def take(x: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Value:
    table, k = manipulation.with_axis(x, axis, "take")
    at, t = _integers(indices, "take"), trace()
    at = operands.checked(at, table.shape[k]) if mode == "raise" else at.promote(I64)
    before, length, after = table.shape[:k], table.shape[k], table.shape[k + 1 :]
    if mode == "wrap":
        at = at.apply("remainder", t.builder.size(length))
    elif mode == "clip":
        at = at.apply("minimum", t.builder.size(length - 1)).apply("maximum", 0)
    elif mode != "raise":
        raise TraceError(f"take: the mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    middle = at.shape or (ONE,)
    table = table.reshape((*before, length, *(ONE,) * (len(middle) - 1), *after))
    placed = at.reshape((*(ONE,) * len(before), *middle, *(ONE,) * len(after)))
    return table.gather({k: placed}).reshape((*before, *at.shape, *after))


def repeat(x: Any, repeats: Any, axis: Any = None) -> Value:
    value, k = manipulation.with_axis(x, axis, "repeat")
    counts, t = operands.listed(repeats), trace()
    if any(isinstance(x, TracedArray | Value) and not isinstance(x, Computed) for x in counts):
        return _repeat_by(value, array(repeats), k)
    before, length, after = value.shape[:k], value.shape[k], value.shape[k + 1 :]
    if len(counts) == 1:
        count = operands.expr(counts[0], "the count of repeat")
        t.require(at_least(count, 0), "repeat", "a count cannot be negative")
        copies = value.reshape((*before, length, ONE, *after))
        copies = copies.broadcast((*before, length, count, *after))
        return copies.reshape((*before, length * count, *after))
    numbers = [operands.integer(count, "each count of repeat") for count in counts]
    problem = f"{len(counts)} counts do not match axis {k} of shape {t.show(value.shape)}"
    t.require(equal(length, len(counts)), "repeat", problem)
    if any(number < 0 for number in numbers):
        raise ShapeError("repeat: a count cannot be negative")
    return take(value, np.repeat(np.arange(len(numbers)), np.array(numbers, np.intp)), k)


def _repeat_by(value: Value, given: Value, axis: int) -> Value:
    """With counts that are data. Each element of the result counts the runs that have ended."""
    t, length = trace(), value.shape[axis]
    if given.rank > 1:
        raise ShapeError(f"repeat: the counts must be a vector, not of shape {t.show(given.shape)}")
    counts = manipulation.spread(_counts(given, "repeat", "a count"), (length,), "repeat")
    ends, most = counts.scan("sum", 0), _largest(given)
    total = t.length_from(counts.reduce("sum", [0]).reshape(()), most and length * most)
    ended = t.builder.full(0, I64, (total + 1,))
    ended = ended.scatter("sum", t.builder.full(1, I64, (length,)), {0: ends})
    return take(value, ended.narrow(0, ZERO, total).scan("sum", 0), axis)


def _counts(given: Value, operation: str, what: str) -> Value:
    """In int64, and checked not to be negative."""
    found = operands.as_indices(given if given.dtype is BOOL else _integers(given, operation))
    if given.dtype.kind == "i":
        least = found.reduce("min", range(found.rank)).reshape(())
        problem = f"{operation}: {what} cannot be negative"
        trace().check(least.apply("greater_equal", 0).ssa, ShapeError, problem)
    return found


def _largest(counts: Value) -> Expr | None:
    """The largest that their dtype allows, if that is a bound worth having."""
    if counts.dtype.size > 2:
        return None
    return Expr.of(1 if counts.dtype is BOOL else counts.dtype.limits[1])


def tile(x: Any, repetitions: Any) -> Value:
    counts = operands.shape(repetitions, "tile")
    value = manipulation.at_least_rank(x, len(counts))
    pairs = list(zip((ONE,) * (value.rank - len(counts)) + counts, value.shape, strict=True))
    copies = value.reshape(tuple(n for _, size in pairs for n in (ONE, size)))
    copies = copies.broadcast(tuple(n for pair in pairs for n in pair))
    return copies.reshape(tuple(count * size for count, size in pairs))


def triangle(name: str, x: Any, k: Any = 0) -> Value:
    """The tril or triu. As in NumPy, a vector stands for a square whose every row it is."""
    value = array(x)
    if not value.rank:
        raise ShapeError(f"{name}: an array with no axes has no diagonal; pass a matrix")
    rows, columns = value.shape[-2:] if value.rank > 1 else value.shape * 2
    relation = "less_equal" if name == "tril" else "greater_equal"
    return creation.beside_diagonal(rows, columns, relation, k).where(value, 0)


def along_diagonal(value: Value, i: int, j: int) -> Value:
    """The elements whose indices on two equally long axes agree. Axis `j` is gone."""
    at = value.coordinates(i)
    found = value.gather({i: at, j: at})
    return found.reshape(found.shape[:j] + found.shape[j + 1 :])


def diagonal(x: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Value:
    value, facts = array(x), trace().facts
    if value.rank < 2:
        raise ShapeError(f"diagonal: shape {trace().show(value.shape)} has none; pass a matrix")
    value = manipulation.moveaxis(value, (axis1, axis2), (-2, -1))
    shift, (rows, columns) = operands.expr(offset, "the offset of a diagonal"), value.shape[-2:]
    top = facts.minimum(facts.maximum(-shift, 0), rows)
    left = facts.minimum(facts.maximum(shift, 0), columns)
    length, k = facts.minimum(rows - top, columns - left), value.rank - 2
    return along_diagonal(value.narrow(k, top, length).narrow(k + 1, left, length), k, k + 1)


def diff(x: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Value:
    value, order = array(x), operands.integer(n, "the order of diff")
    if order < 0:
        raise ShapeError(f"diff: the order cannot be negative, and it is {order}")
    if order == 0:
        return value
    k = operands.axis(axis, value.rank, "diff")
    if prepend is not None or append is not None:
        edge = with_size(value.shape, k, ONE)
        pieces = [array(piece) for piece in (prepend, value, append) if piece is not None]
        value = manipulation.concat([p if p.rank else p.broadcast(edge) for p in pieces], k)
    limits.check_operations(order)
    for _ in range(order):
        length = trace().facts.maximum(value.shape[k] - 1, 0)
        later, earlier = value.narrow(k, ONE, length), value.narrow(k, ZERO, length)
        value = later.apply("bitwise_xor" if value.dtype is BOOL else "subtract", earlier)
    return value


def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Value:
    value, t = array(x), trace()
    at = operands.as_indices(value if value.dtype is BOOL else _integers(value, "bincount"))
    if at.rank != 1:
        raise ShapeError(f"bincount: it counts a vector, not shape {t.show(at.shape)}; use ravel")
    length = operands.expr(minlength, "minlength")
    t.require(at_least(length, 0), "bincount", "minlength cannot be negative")
    most = _largest(value)
    may_grow = not (most and t.facts.decide(at_least(length, most + 1)))
    guesses = t.session.bins if t.session and may_grow else None
    is_open = t.foresee(at_least(0, length), "for bincount")
    if is_measured := is_open or (guesses is not None and guesses.must_measure()):
        last = _counts(value, "bincount", "a value").reduce("max", [0]).reshape(())
        needed = t.length_from(last.apply("minimum", operands.LONGEST) + 1, most and most + 1)
        length = needed if is_open else t.facts.maximum(needed, length)
    amounts = t.builder.full(1, I64, at.shape)
    if weights is not None:
        amounts = operands.same_kind("bincount", array(weights), F64)
    operands.require_shape("bincount", amounts, at.shape)
    if value.dtype.kind == "i" and not is_measured:
        # A negative index would count from the end, so it is moved out of range.
        at = at.apply("less", 0).where(t.builder.size(length), at)
    counts = t.builder.full(0, amounts.dtype, (length,)).scatter("sum", amounts, {0: at})
    if guesses and not is_measured:
        guesses.counts.append(counts.ssa)
    return counts
