"""Checks matrices, and calls an operation on them in double precision, as NumPy does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.linalg import _linalg

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import reductions
from opc.dialects.builder import Value
from opc.dialects.expr import equal
from opc.dialects.linalg.base import LinalgOp
from opc.runtime.errors import DTypeError, LinAlgError, MatrixShapeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import C128, F64, DType

RESULTS: Any = _linalg
"""It has the named tuples of NumPy's results, which hold traced values here."""


def matrices(x: Any, name: str) -> Value:
    value = operands.built_in(x, name)
    if value.rank < 2:
        shape = trace().show(value.shape)
        raise MatrixShapeError(f"{name}: the shape {shape} holds no matrix; it needs two axes")
    return value


def squares(x: Any, name: str) -> Value:
    value = matrices(x, name)
    problem = f"the last two sizes of {trace().show(value.shape)} must be equal"
    trace().require(equal(*value.shape[-2:]), name, problem, MatrixShapeError)
    return value


def result_dtype(name: str, *values: Value) -> DType:
    for x in (x for x in values if x.dtype.is_half):
        raise DTypeError(f"{name} does not take {x.dtype}; convert it with astype(np.float32)")
    return operands.result_type(x.dtype if x.dtype.is_inexact else F64 for x in values)


def in_double(x: Value, dtype: DType) -> Value:
    return x.promote(C128 if dtype.is_complex else F64)


def in_precision(x: Value, dtype: DType) -> Value:
    if not x.dtype.is_inexact:
        return x
    return x.promote(dtypes.complex_of(dtype) if x.dtype.is_complex else dtype.real)


def apply(
    kind: type[LinalgOp],
    name: str,
    failure: str,
    given: Sequence[Value],
    cutoff: Value | None = None,
    **flags: bool,
) -> list[Value]:
    """Its results. If it can fail, the program then raises `LinAlgError` with that message."""
    dtype, t = result_dtype(name, *given), trace()
    if kind.NEEDS_NUMPY and t.session:  # Then it is no obstacle on any target.
        t.session.leave_to_numpy(given[0].ssa)
    extra = [cutoff.promote(F64)] if cutoff else []
    *results, ok = kind.of(*(in_double(x, dtype) for x in given), *extra, **flags)
    if failure:
        t.check((reductions.all_(ok) if ok.rank else ok).ssa, LinAlgError, failure)
    return [in_precision(x, dtype) for x in results]
