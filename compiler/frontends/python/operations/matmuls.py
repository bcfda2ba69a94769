"""Matmuls and tensor contractions, with NumPy's rules for shapes and dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, reductions
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, equal, product
from opc.runtime.errors import ShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F32


def alike(operation: str, given: Sequence[Any], dtype: Any = None) -> list[Value]:
    """The operands of a matmul, in its dtype. A Python number is not weak here."""
    values = [array(x) for x in given]
    common = operands.result_type(values) if dtype is None else dtypes.from_numpy(dtype)
    return [operands.same_kind(operation, x, common) for x in values]


def total(x: Value, axes: Sequence[int]) -> Value:
    """A sum that keeps its dtype, as those inside a matmul do."""
    return reductions.reduce("sum", x, axes, x.dtype.numpy) if axes else x


def of_matrices(a: Value, b: Value) -> Value:
    """`a @ b` in any dtype, for operands whose shapes are as `graph.matmul` wants them."""
    if a.dtype is BOOL:
        if b.shape[-1] == 1:  # Each row can end at its first hit.
            return reductions.any_(a & b.mT, -1, keepdims=True)
        # A count in floats may stop growing, but cannot wrap around to 0.
        return (a.cast(F32) @ b.cast(F32)).apply("not_equal", 0)
    if a.dtype.is_custom:
        rows, columns = manipulation.expand_dims(a, -1), manipulation.expand_dims(b, -3)
        return total(arithmetic.apply("multiply", rows, columns), [-2])
    return a @ b


def batched(operation: str, values: Sequence[Value], shapes: str) -> list[Value]:
    """Stacks of matrices at one rank, made ready to broadcast on their leading axes."""
    batch = operands.common_shape([x.shape[:-2] for x in values])
    ready = [
        found for x in values if (found := operands.conform(x, batch + x.shape[-2:], operation))
    ]
    if len(ready) < len(values):
        raise ShapeError(
            f"{operation}: the leading axes of {shapes} do not broadcast; counting from the "
            "matrices, sizes must be equal or 1. Reshape one, or add axes with [:, None]"
        )
    return [manipulation.at_least_rank(x, len(batch) + 2) for x in ready]


def shapes_of(*values: Value) -> str:
    return "the shapes " + " and ".join(trace().show(x.shape) for x in values)


def _require_pair(operation: str, a: Value, i: int, b: Value, j: int) -> None:
    problem = (
        f"{shapes_of(a, b)} do not fit; axis {i % a.rank} of the first must be as long as axis "
        f"{j % b.rank} of the second. Transpose or reshape one"
    )
    trace().require(equal(a.shape[i], b.shape[j]), operation, problem)


def _stacked(operation: str, a: Value, b: Value, *, is_row: bool, is_column: bool) -> Value:
    """The matmul of two stacks, each of matrices or else of vectors."""
    if a.rank < 2 - is_row or b.rank < 2 - is_column:
        way_out = "use * for a number" if operation == "matmul" else "add one with [None]"
        raise ShapeError(f"{operation}: one of {shapes_of(a, b)} has too few axes; {way_out}")
    _require_pair(operation, a, -1, b, -1 if is_column else -2)
    left = manipulation.expand_dims(a, -2) if is_row else a
    right = manipulation.expand_dims(b, -1) if is_column else b
    found = of_matrices(*batched(operation, [left, right], shapes_of(a, b)))
    *batch, rows, columns = found.shape
    return found.reshape((*batch, *[rows] * (not is_row), *[columns] * (not is_column)))


def matmul(x1: Any, x2: Any, dtype: Any = None) -> Value:
    a, b = alike("matmul", [x1, x2], dtype)
    return _stacked("matmul", a, b, is_row=a.rank == 1, is_column=b.rank == 1)


def matvec(x1: Any, x2: Any, dtype: Any = None) -> Value:
    return _stacked("matvec", *alike("matvec", [x1, x2], dtype), is_row=False, is_column=True)


def vecmat(x1: Any, x2: Any, dtype: Any = None) -> Value:
    a, b = alike("vecmat", [x1, x2], dtype)
    return _stacked("vecmat", arithmetic.conj(a), b, is_row=True, is_column=False)


def contract(a: Value, b: Value, batch: int, summed: int) -> Value:
    """The axes of `a` are (batch, own, summed), and those of `b` are (batch, summed, own).

    The result's are the batch, then those that only `a` has, then those that only `b` has.
    """
    shared, depth = a.shape[:batch], product(a.shape[a.rank - summed :])
    rows, columns = a.shape[batch : a.rank - summed], b.shape[batch + summed :]
    if not summed:
        left = a.reshape(a.shape + (ONE,) * len(columns))
        right = b.reshape(b.shape[:batch] + (ONE,) * len(rows) + columns)
        return arithmetic.apply("multiply", left, right)
    if not rows and not columns and a.rank > 1:  # That of two vectors is a matmul, for `vmap`.
        return total(arithmetic.apply("multiply", a, b), range(batch, a.rank))
    left = a.reshape((*shared, product(rows), depth))
    right = b.reshape((*shared, depth, product(columns)))
    return of_matrices(left, right).reshape((*shared, *rows, *columns))


def _over(operation: str, a: Value, b: Value, first: Any, second: Any) -> Value:
    """Sums the products over those axes of `a`, paired with those of `b`."""
    i, j = operands.axes(first, a.rank, operation), operands.axes(second, b.rank, operation)
    if len(i) != len(j):
        raise ShapeError(f"{operation}: {len(i)} axes cannot pair with {len(j)}; name as many")
    for own, other in zip(i, j, strict=True):
        _require_pair(operation, a, own, b, other)
    left = manipulation.moveaxis(a, i, range(-len(i), 0))
    return contract(left, manipulation.moveaxis(b, j, range(len(j))), 0, len(i))


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Value:
    a, b = alike("tensordot", [x1, x2])
    given = operands.listed(axes)
    if len(given) == 2:
        return _over("tensordot", a, b, *map(operands.listed, given))
    count = operands.integer(axes, "axes of tensordot, unless it is a pair,")
    if not 0 <= count <= min(a.rank, b.rank):
        raise ShapeError(
            f"tensordot: {shapes_of(a, b)} cannot be summed over {count} axes; "
            f"pass axes= from 0 to {min(a.rank, b.rank)}"
        )
    return _over("tensordot", a, b, range(-count, 0), range(count))


def dot(x1: Any, x2: Any) -> Value:
    a, b = alike("dot", [x1, x2])
    axes = ([-1], [max(b.rank - 2, 0)]) if a.rank and b.rank else ([], [])
    return _over("dot", a, b, *axes)


def inner(x1: Any, x2: Any) -> Value:
    a, b = alike("inner", [x1, x2])
    axes = [-1] if a.rank and b.rank else []
    return _over("inner", a, b, axes, axes)


def vdot(x1: Any, x2: Any) -> Value:
    a, b = alike("vdot", [x1, x2])
    sizes = product(a.shape), product(b.shape)
    trace().require(equal(*sizes), "vdot", f"{shapes_of(a, b)} must have as many elements")
    return contract(arithmetic.conj(a).reshape(sizes[:1]), b.reshape(sizes[1:]), 0, 1)
