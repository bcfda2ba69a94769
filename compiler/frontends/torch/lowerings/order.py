"""Sorting, and what is read off a sorted row. As in PyTorch, NaN is the greatest."""

from __future__ import annotations

from collections.abc import Callable

from opc.compiler.frontends.torch.lowerings.table import LoweringContext, Size, along, lowers
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.runtime.types.dtypes import I64


def _ranked(
    at: LoweringContext,
    x: Value,
    axis: int,
    start: Expr,
    count: Expr,
    descending: bool = False,
    stable: bool = False,
) -> list[Value]:
    """A slice of each sorted row, and its indices. Equal elements keep their order."""
    length = x.shape[axis]
    if descending:
        start = length - start - count
        values = x.sort(axis).narrow(axis, start, count).flip(axis)
        reversed_indices = x.flip(axis).argsort(axis).narrow(axis, start, count).flip(axis)
        indices = at.builder.size(length - 1) - reversed_indices
    else:
        values, indices = (y.narrow(axis, start, count) for y in (x.sort(axis), x.argsort(axis)))
    # Sorting only the values is faster, and may swap only the two zeros.
    if at.is_used(1) or (stable and x.dtype.kind == "f"):
        values = x.gather({axis: indices})
    return [values, indices]


@lowers("sort sort.stable")
def _sort(
    at: LoweringContext, x: Value, dim: int, descending: bool, stable: bool | None = None
) -> list[Value]:
    x, axis = along(x, dim)
    return _ranked(at, x, axis, ZERO, x.shape[axis], descending, bool(stable))


@lowers("topk")
def _top_k(
    at: LoweringContext, x: Value, k: Size, dim: int, largest: bool, sorted: bool
) -> list[Value]:
    return _ranked(at, *along(x, dim), ZERO, Expr.of(k), largest)


@lowers("kthvalue")
def _kth(at: LoweringContext, x: Value, k: Size, dim: int, keepdim: bool) -> list[Value]:
    x, axis = along(x, dim)
    if not isinstance(k, int) or k < 1 or k > at.example(x.shape[axis]):
        raise Unsupported("its rank varies, or is out of range")
    return _ranked(at, x, axis, Expr.of(k - 1), ONE)


def _median(*, skips_nan: bool) -> Callable[..., list[Value]]:
    """Of an even number it is the lower one."""

    def lowering(
        at: LoweringContext, x: Value, dim: int | None = None, keepdim: bool = False
    ) -> list[Value]:
        x, axis = along(x.reshape((product(x.shape),)), 0) if dim is None else along(x, dim)
        if (length := x.shape[axis]) == 0:
            raise Unsupported("it has no elements")
        found = _ranked(at, x, axis, (length - 1) // 2, ONE)
        if x.dtype.kind == "f":
            is_nan = x.apply("isnan").cast(I64)
            nans = is_nan.reduce("sum", [axis])
            if skips_nan:
                size = at.builder.size(length)
                numbers = nans.apply("less", size).where(size - nans, size)
                rank = {axis: (numbers - 1).apply("floor_divide", 2)}
                found = [y.gather(rank) for y in _ranked(at, x, axis, ZERO, length)]
            else:
                first, has_nan = is_nan.reduce("argmax", [axis]), nans.apply("greater", 0)
                found = list(map(has_nan.where, (x.gather({axis: first}), first), found))
        return found[: len(at.results)]

    return lowering


lowers("median median.dim")(_median(skips_nan=False))
lowers("nanmedian nanmedian.dim")(_median(skips_nan=True))
