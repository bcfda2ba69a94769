"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opc.compiler.frontends.torch.lowerings.table import (
    LoweringContext,
    Operand,
    along,
    lowers,
    static,
)
from opc.compiler.frontends.torch.tensors import tensors_of
from opc.dialects.builder import Value
from opc.dialects.expr import product
from opc.dialects.nn.norms import squared_deviations
from opc.runtime.types.dtypes import BOOL, F32, F64, I64

Dims = Sequence[int] | int | None


def _axes(x: Value, dims: Dims) -> list[int]:
    """None and an empty list both mean every axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(dim % x.rank for dim in listed) if x.rank else []


def _reduction(kind: str) -> Callable[..., Value]:
    def lowering(at: LoweringContext, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
        x = at.operand(x)
        if kind == "sum" and at.dtype is BOOL:  # In a byte, a count of 256 would be false.
            x = x.cast(I64)
        return x.reduce(kind, _axes(x, dims))

    return lowering


def _search(kind: str) -> Callable[..., Value]:
    def lowering(at: LoweringContext, x: Value, dim: int | None, keepdim: bool) -> Value:
        x, axis = along(x.reshape((product(x.shape),)), 0) if dim is None else along(x, dim)
        return at.operand(x, x.dtype).reduce(kind, [axis])

    return lowering


def _with_indices(kind: str) -> Callable[..., list[Value]]:
    return lambda *args: [_reduction(kind)(*args), _search(f"arg{kind}")(*args)]


def _scan(kind: str) -> Callable[..., Value]:
    def lowering(at: LoweringContext, x: Value, dim: int) -> Value:
        x, axis = along(at.operand(x), dim)
        # A scan has no tree to keep its error small, so PyTorch's runs in float64 too.
        return (x.promote(F64) if x.dtype.kind == "f" else x).scan(kind, axis)

    return lowering


lowers("sum sum.dim_IntList")(_reduction("sum"))
lowers("prod prod.dim_int")(_reduction("prod"))
for _kind in ("max", "min"):
    lowers(f"{_kind} a{_kind}")(_reduction(_kind))
    lowers(f"arg{_kind}")(_search(f"arg{_kind}"))
    lowers(f"{_kind}.dim")(_with_indices(_kind))
for _kind in ("sum", "prod"):
    lowers(f"cum{_kind}")(_scan(_kind))


@lowers("any any.dim any.dims")
def _any(at: LoweringContext, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    truths = at.operand(at.operand(x, x.dtype).apply("not_equal", 0))
    return truths if dims == [] else truths.reduce("max", _axes(x, dims))


@lowers("mean mean.dim")
def _mean(at: LoweringContext, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return at.operand(x).mean(_axes(x, dims))


@lowers("var_mean.correction")
def _variance_and_mean(
    at: LoweringContext, x: Value, dims: Dims, correction: Operand | None, keepdim: bool
) -> list[Value]:
    x, axes = at.operand(x), _axes(x, dims)
    if at.dtype is F32 and tensors_of(at.node)[0].is_cpu:
        x = x.promote(F64)  # As PyTorch does there, so that no square overflows or vanishes.
    count = at.stored(product(x.shape[k] for k in axes), x.dtype)
    freedom = count - at.stored(1 if correction is None else correction, x.dtype)
    mean, squares = squared_deviations(x, axes)
    return [squares.reduce("sum", axes) / freedom.apply("maximum", 0), mean]


@lowers("var.correction")
def _variance(
    at: LoweringContext, x: Value, dims: Dims, correction: Operand | None, keepdim: bool
) -> Value:
    return _variance_and_mean(at, x, dims, correction, keepdim)[0]


@lowers("std_mean.correction")
def _deviation_and_mean(
    at: LoweringContext, x: Value, dims: Dims, correction: Operand | None, keepdim: bool
) -> list[Value]:
    """PyTorch's decomposition would round the variance first."""
    variance, mean = _variance_and_mean(at, x, dims, correction, keepdim)
    return [variance.apply("sqrt"), mean]


@lowers("std.correction")
def _deviation(
    at: LoweringContext, x: Value, dims: Dims, correction: Operand | None, keepdim: bool
) -> Value:
    return _deviation_and_mean(at, x, dims, correction, keepdim)[0]


@lowers("linalg_vector_norm")
def _norm(at: LoweringContext, x: Value, order: Operand, dims: Dims, keepdim: bool) -> Value:
    x, axes, power = at.operand(x).apply("abs"), _axes(x, dims), static(order)
    if math.isinf(power):
        return x.reduce("max" if power > 0 else "min", axes)
    if power == 0:
        return x.apply("not_equal", 0).cast(x.dtype).reduce("sum", axes)
    total = x.apply("pow", power).reduce("sum", axes)
    return total.apply("sqrt") if power == 2 else total.apply("pow", 1 / power)
