"""Linear systems, determinants, and the factorisations that run on every target."""

from __future__ import annotations

from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.library.linalg.matrices import RESULTS, apply, matrices, squares
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import manipulation, matmuls
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Shape, equal, product
from opc.dialects.linalg.base import adjoint, identity_like
from opc.dialects.linalg.factorizations import CholeskyOp, QrOp, SlogdetOp, SolveOp
from opc.runtime.errors import MatrixShapeError, ShapeError, TraceError

_SINGULAR = "Singular matrix"


def solve(a: Any, b: Any) -> Value:
    left, right = squares(a, "solve"), operands.built_in(b, "solve")
    shapes = matmuls.shapes_of(left, right)
    problem = f"{shapes} do not fit; the second must be a vector, or matrices, with as many rows"
    if not right.rank:
        raise ShapeError(f"solve: {problem}")
    columns = right.reshape((*right.shape, ONE)) if right.rank == 1 else right
    trace().require(equal(left.shape[-1], columns.shape[-2]), "solve", problem)
    (x,) = apply(SolveOp, "solve", _SINGULAR, matmuls.batched("solve", [left, columns], shapes))
    return x.reshape(x.shape[:-1]) if right.rank == 1 else x


def inv(a: Any) -> Value:
    value = squares(a, "inv")
    return apply(SolveOp, "inv", _SINGULAR, [value, identity_like(value)])[0]


def slogdet(a: Any) -> Any:
    return RESULTS.SlogdetResult(*apply(SlogdetOp, "slogdet", "", [squares(a, "slogdet")])[:2])


def det(a: Any) -> Value:
    return apply(SlogdetOp, "det", "", [squares(a, "det")])[2]


def cholesky(a: Any, /, *, upper: Any = False) -> Value:
    value, failure = squares(a, "cholesky"), "Matrix is not positive definite"
    (lower,) = apply(CholeskyOp, "cholesky", failure, [adjoint(value) if upper else value])
    return adjoint(lower) if upper else lower


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        error = TraceError if mode in ("raw", "f", "full", "e", "economic") else ShapeError
        raise error(f"qr does not trace with mode={mode!r}; use 'reduced', 'complete' or 'r'")
    q, r = apply(QrOp, "qr", "", [matrices(a, "qr")], complete=mode == "complete")
    return r if mode == "r" else RESULTS.QRResult(q, r)


def _as_square(x: Value, count: int, name: str) -> tuple[Value, Shape, Shape]:
    """Its first `count` axes as rows and the others as columns, with those two shapes."""
    rows, columns = x.shape[:count], x.shape[count:]
    problem = f"the sizes {trace().show(rows)} and {trace().show(columns)} must have one product"
    trace().require(equal(product(rows), product(columns)), name, problem, MatrixShapeError)
    return x.reshape((product(rows), product(columns))), rows, columns


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Value:
    left, right = operands.array(a), operands.array(b)
    if axes is not None:
        moved = operands.axes(axes, left.rank, "tensorsolve")
        left = manipulation.moveaxis(left, moved, range(-len(moved), 0))
    square, _, columns = _as_square(left, right.rank, "tensorsolve")
    return solve(square, right.reshape((product(right.shape),))).reshape(columns)


def tensorinv(a: Any, ind: Any = 2) -> Value:
    if (count := operands.integer(ind, "ind of tensorinv")) < 1:
        raise ShapeError(f"tensorinv: ind must be positive, not {count}")
    square, rows, columns = _as_square(operands.array(a), count, "tensorinv")
    return inv(square).reshape(columns + rows)
