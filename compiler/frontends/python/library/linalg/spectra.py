"""Eigenvalues, singular values, and what is computed from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import ComputedInt
from opc.compiler.frontends.python.library.linalg.matrices import (
    RESULTS,
    apply,
    matrices,
    result_dtype,
    squares,
)
from opc.compiler.frontends.python.operands import array, trace
from opc.compiler.frontends.python.operations import arithmetic, manipulation, matmuls, reductions
from opc.dialects import expr
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, at_least, equal
from opc.dialects.linalg.base import as_matrix, hermitian_of
from opc.dialects.linalg.spectra import EighOp, EigOp, LstsqOp, PinvOp, SvdOp
from opc.runtime.errors import MatrixShapeError, ShapeError
from opc.runtime.types.dtypes import BOOL, F64, I64, DType

_NO_SVD = "SVD did not converge"


def eigh(a: Any, UPLO: str = "L") -> Any:
    if (triangle := UPLO.upper()) not in ("L", "U"):
        raise ShapeError(f"eigh: UPLO is 'L' or 'U', not {UPLO!r}")
    failure = "Eigenvalues did not converge"
    return RESULTS.EighResult(
        *apply(EighOp, "eigh", failure, [squares(a, "eigh")], upper=triangle == "U")
    )


def eig(a: Any) -> Any:
    failure = "Eigenvalues did not converge, or the array contains infs or NaNs"
    return RESULTS.EigResult(*apply(EigOp, "eig", failure, [squares(a, "eig")]))


def _taken_as(a: Any, name: str, is_hermitian: Any) -> Value:
    return hermitian_of(squares(a, name)) if is_hermitian else matrices(a, name)


def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False) -> Any:
    flags = {"full": bool(full_matrices and compute_uv), "hermitian": bool(hermitian)}
    found = apply(SvdOp, "svd", _NO_SVD, [_taken_as(a, "svd", hermitian)], None, **flags)
    return RESULTS.SVDResult(*found) if compute_uv else found[1]


def svdvals(x: Any, /, hermitian: Any = False) -> Value:
    values: Value = svd(x, compute_uv=False, hermitian=hermitian)
    return values


def _usual_tolerance(a: Value, dtype: DType) -> Value:
    longer = trace().builder.size(expr.apply("max", *a.shape[-2:])).cast(dtype.real)
    return longer * float(np.finfo(dtype.numpy).eps)


def matrix_rank(A: Any, tol: Any = None, hermitian: Any = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ShapeError("matrix_rank: pass only one of tol and rtol")
    if (a := array(A)).rank < 2:
        return ComputedInt(reductions.any_(a.promote(BOOL)).cast(I64))
    values = svdvals(a, hermitian)
    if tol is None:
        share = _usual_tolerance(a, values.dtype) if rtol is None else array(rtol)
        tol = arithmetic.apply("multiply", reductions.reduce("max", values, -1, initial=0), share)
    is_large = arithmetic.apply("greater", values, manipulation.expand_dims(array(tol), -1))
    return reductions.count_nonzero(is_large, -1)


def pinv(a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = ...) -> Value:
    if rcond is not None and rtol is not ...:
        raise ShapeError("pinv: pass only one of rcond and rtol")
    value = _taken_as(a, "pinv", hermitian)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else rtol
    if rcond is None:
        rcond = _usual_tolerance(value, result_dtype("pinv", value))
    given = [value, as_matrix(operands.real(rcond, "pinv"))]
    value, cutoff = matmuls.batched("pinv", given, "the matrices and the tolerance")
    return apply(PinvOp, "pinv", _NO_SVD, [value], cutoff, hermitian=bool(hermitian))[0]


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, ...]:
    t, left, right = trace(), operands.built_in(a, "lstsq"), operands.built_in(b, "lstsq")
    columns = right.reshape((*right.shape, ONE)) if right.rank == 1 else right
    problem = f"{matmuls.shapes_of(left, right)} must be a matrix, and one or a vector as tall"
    if (left.rank, columns.rank) != (2, 2):
        raise MatrixShapeError(f"lstsq: {problem}")
    (m, n), count = left.shape, columns.shape[1]
    t.require(equal(m, columns.shape[0]), "lstsq", problem, MatrixShapeError)
    cutoff = _usual_tolerance(left, F64) if rcond is None else operands.real(rcond, "lstsq")
    operands.require_shape("lstsq", cutoff, (), "rcond must be a number")
    failure = f"{_NO_SVD} in Linear Least Squares"
    x, residuals, rank, values = apply(
        LstsqOp, "lstsq", failure, [left, columns], as_matrix(cutoff)
    )
    length = ZERO
    if not t.facts.decide(at_least(n, m)):  # NumPy gives none unless the solution is unique.
        size = t.builder.size
        is_unique = rank.cast(I64).apply("equal", size(n)) & size(m).apply("greater", size(n))
        length = t.length_from(is_unique.where(size(count), 0), count)
    x = x.reshape((n,)) if right.rank == 1 else x
    return x, residuals.narrow(0, ZERO, length), rank, values
