"""Powers and chains of matrices, and the standard's stricter products of vectors."""

from __future__ import annotations

import itertools
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library import building
from opc.compiler.frontends.python.library.linalg.matrices import squares
from opc.compiler.frontends.python.library.linalg.solving import inv
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import einsum, manipulation, matmuls, vectors
from opc.dialects.builder import Value
from opc.dialects.expr import equal
from opc.dialects.linalg.base import identity_like
from opc.runtime.errors import MatrixShapeError, ShapeError


def matrix_power(a: Any, n: Any) -> Value:
    """By squaring."""
    value, power = squares(a, "matrix_power"), operands.integer(n, "the exponent of matrix_power")
    if power == 0:
        return identity_like(value).broadcast(value.shape)
    found = square = inv(value) if power < 0 else value
    for bit in f"{abs(power):b}"[1:]:
        found = matmuls.of_matrices(found, found)
        found = matmuls.of_matrices(found, square) if bit == "1" else found
    return found


def multi_dot(arrays: Any) -> Value:
    """In the order that is cheapest."""
    values = manipulation.pieces(arrays, "multi_dot")
    if len(values) < 2:
        raise ShapeError("multi_dot takes at least two arrays")
    if len(values) == 2:
        return matmuls.dot(*values)
    first, *middle, last = values
    if any(x.rank != 2 for x in middle) or not {first.rank, last.rank} <= {1, 2}:
        raise MatrixShapeError("multi_dot takes matrices, of which the ends may be vectors")
    for left, right in itertools.pairwise(values):
        problem = f"{matmuls.shapes_of(left, right)} do not fit"
        trace().require(equal(left.shape[-1], right.shape[0]), "multi_dot", problem)
    labels = [[k, k + 1] for k in range(len(values))]
    labels[0], labels[-1] = labels[0][-first.rank :], labels[-1][: last.rank]
    kept = [*labels[0][:-1], *labels[-1][1:]]
    return einsum.einsum(*itertools.chain(*zip(values, labels, strict=True)), kept)


def outer(x1: Any, x2: Any, /) -> Value:
    a, b = array(x1), array(x2)
    if (a.rank, b.rank) != (1, 1):
        raise ShapeError(f"outer: {matmuls.shapes_of(a, b)} must be vectors; np.outer flattens")
    return vectors.outer(a, b)


def cross(x1: Any, x2: Any, /, *, axis: Any = -1) -> Value:
    a, b = array(x1), array(x2)
    problem = f"{matmuls.shapes_of(a, b)} must have 3 elements on axis {axis}"
    for x in (a, b):
        trace().require(equal(x.shape[operands.axis(axis, x.rank, "cross")], 3), "cross", problem)
    return building.cross(a, b, axis=axis)
