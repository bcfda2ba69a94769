"""Operations that combine the elements along an axis."""

from __future__ import annotations

import math
from abc import ABC
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from opc.dialects import scaled_products
from opc.dialects.attributes import ArrayType, Flag, Int, Ints, Text
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.expr import Condition, Shape, at_least, ceil_div, equal, reduced_shape
from opc.dialects.operators import ROWS
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor"
"""The kinds that only integers have."""

COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}
COMBINERS |= {kind: kind for kind in BITWISE}
"""The elementwise operation that each kind of reduction combines elements with."""

SEARCHES = {"argmax": "max", "argmin": "min"}
"""The kinds that give the first index of an extreme. A NaN is the most extreme of all."""


def identity(kind: str, dtype: DType) -> Any:
    """The result for no elements, as a Python number."""
    far = complex(math.inf, math.inf) if dtype.is_complex else math.inf
    low, high = (-far, far) if dtype.is_inexact else dtype.limits
    if kind in BITWISE:
        return (-1 if low else high) if kind == "bitwise_and" else 0
    return {"sum": 0, "prod": 1, "max": low, "min": high}[SEARCHES.get(kind, kind)]


def is_ordered(kind: str, dtype: DType) -> bool:
    """Whether a reduction must take its elements in turn, as NumPy's does.

    In any other order, a part of a product might overflow or underflow where the whole does not.
    """
    return kind == "prod" and dtype.kind in "fcV"


class _CombiningOp(ArrayOp, ABC):
    source = operand_def(ArrayType)
    kind = prop_def(Text)

    @property
    def cost(self) -> int:
        return 1

    @property
    def since(self) -> int:
        return 5 if self.kind.data in BITWISE else 1

    def check(self) -> None:
        dtype = self.inputs[0].dtype
        self.expect(dtype.is_integer or self.kind.data not in BITWISE, "it is defined for integers")
        self.expect(dtype is not dtypes.BOOL, "it is defined for numbers")
        self.expect(not (dtype.is_custom and self.kind.data in SEARCHES), "it needs an order")
        self.expect(self.array.rank == self.inputs[0].rank, "it keeps the rank")
        wanted = dtypes.I64 if self.kind.data in SEARCHES else dtype
        self.expect(self.array.dtype is wanted, f"the result must be {wanted.name}")

    @property
    def is_linear(self) -> bool:
        return self.kind.data == "sum"

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


@irdl_op_definition
class ReduceOp(_CombiningOp):
    """Each of `axes` stays, with size 1.

    With `every`, each run of that many elements along the one axis is reduced by itself. That is
    how a long reduction is shared among threads. A pass may say that it is `partial`: it is then
    stored for a later stage, and computed by sweeps, whichever axis it has.
    """

    name = "graph.reduce"
    axes = prop_def(Ints)
    every = opt_prop_def(Int)
    partial = opt_prop_def(Flag)

    @property
    def since(self) -> int:
        return 6 if self.partial else super().since

    def check(self) -> None:
        super().check()
        kind, axes = self.kind.data, self.axes.data
        self.expect(
            kind in COMBINERS | SEARCHES, f"the kinds are {', '.join(COMBINERS | SEARCHES)}"
        )
        in_range = set(axes) <= set(range(self.array.rank))
        self.expect(in_range and 0 < len(axes) == len(set(axes)), "it needs distinct axes in range")
        self.expect(len(axes) == 1 or not (self.run or kind in SEARCHES), "it takes only one axis")
        self.expect(
            self.run is None or (self.run > 0 and kind in COMBINERS),
            "`every` must be positive, and is not for a search",
        )

    @property
    def is_ordered(self) -> bool:
        return is_ordered(self.kind.data, self.array.dtype)

    @property
    def run(self) -> int | None:
        return self.every.data if self.every else None

    def reduced_shape(self) -> Shape:
        shape, axes = self.inputs[0].shape, self.axes.data
        if self.run:
            return tuple(ceil_div(n, self.run) if k in axes else n for k, n in enumerate(shape))
        return reduced_shape(shape, axes)

    def requirements(self) -> Iterator[Condition]:
        yield from map(equal, self.reduced_shape(), self.array.shape)
        if self.kind.data in SEARCHES:
            yield at_least(self.inputs[0].shape[self.axes.data[0]], 1)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        x, kind, axes = operands[0], self.kind.data, self.axes.data
        if kind in SEARCHES:
            return getattr(np, kind)(x, axes[0], keepdims=True)  # type: ignore[no-any-return]
        # Wider partial sums, since NumPy adds one by one along every axis but the last.
        is_rounded = kind == "sum" and x.dtype.kind in "fc"
        exact = np.promote_types(x.dtype, np.float64) if is_rounded else x.dtype
        ufunc, start = ROWS[COMBINERS[kind]].ufunc, identity(kind, self.array.dtype)
        if self.run and x.size:
            starts = range(0, x.shape[axes[0]], self.run)
            return ufunc.reduceat(x, starts, axes[0], exact).astype(x.dtype)
        found = ufunc.reduce(x, axes, exact, keepdims=True, initial=start).astype(x.dtype)
        return np.broadcast_to(found, self.concrete_shape(sizes))

    def gradients(self, at: Backward) -> Gradients:
        grad, (x,), axes = at.grad, at.operands, self.axes.data
        if self.run:
            return super().gradients(at)
        if self.kind.data == "sum":
            return [grad.broadcast(x.shape)]
        if self.kind.data == "prod":
            return [scaled_products.gradient(grad, x.conj(), axes)]
        ties = x.apply("equal", at.result).cast(x.dtype).reduce("sum", axes)
        share = grad.over(ties.unless(at.result.apply("isnan"), math.nan))
        return [
            share.unless(x.apply("less" if self.kind.data == "max" else "greater", at.result), 0)
        ]


@irdl_op_definition
class ScanOp(_CombiningOp):
    """Each element is the reduction, in order, of the source's elements up to it along `axis`.

    A pass may have it start again after `every` so many.
    """

    name = "graph.scan"
    axis = prop_def(Int)
    every = opt_prop_def(Int)

    @property
    def since(self) -> int:
        return 6 if self.every is not None else super().since

    def check(self) -> None:
        super().check()
        self.expect(self.kind.data in COMBINERS, f"the kinds are {', '.join(COMBINERS)}")
        self.expect(0 <= self.axis.data < self.array.rank, "the axis is out of range")
        self.expect(self.every is None or self.every.data > 0, "`every` must be positive")

    def requirements(self) -> Iterator[Condition]:
        return map(equal, self.inputs[0].shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        (x,), axis, ufunc = operands, self.axis.data, ROWS[COMBINERS[self.kind.data]].ufunc
        cuts = range(self.every.data, x.shape[axis], self.every.data) if self.every else ()
        runs = [ufunc.accumulate(run, axis, x.dtype) for run in np.split(x, [*cuts], axis)]
        return np.concatenate(runs, axis)

    def gradients(self, at: Backward) -> Gradients:
        (x,), axis = at.operands, self.axis.data
        if self.every:
            return super().gradients(at)
        if self.kind.data == "sum":
            return [at.grad.scan_back("sum", axis)]
        if self.kind.data == "prod":
            return [scaled_products.running_gradient(at.grad, x.conj(), axis)]
        leads = x.apply("equal", at.result) | x.apply("isnan")
        leader = leads.where(x.coordinates(axis), 0).scan("max", axis)
        return [x.zeros().scatter("sum", at.grad, {axis: leader})]


OPERATIONS = (ReduceOp, ScanOp)
