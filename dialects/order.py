"""Sorting and searching, in NumPy's order: NaN comes last, and the two zeros are equal."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from opc.dialects.attributes import ArrayType, Int, Size, Text
from opc.dialects.base import ArrayOp, Backward, Gradients, OpaqueOp, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import broadcast_requirements
from opc.dialects.expr import ZERO, Condition, Expr, apply, at_least, equal, product
from opc.dialects.gufunc import Delegating, call_routine
from opc.dialects.views import SliceOp
from opc.runtime.routines import order as routines
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from opc.dialects.builder import Value

SHORT_ROW = 32
"""The longest that a network sorts. Fusion computes a value at no more indices than this."""

_LONG_ROW = 1024


def precedes(a: Value, b: Value) -> Value:
    """Whether a sort must put `a` before `b`."""
    if a.dtype.kind != "f":
        return a.apply("less", b)
    return (a.apply("greater_equal", b) | a.apply("isnan")).apply("bitwise_invert")


class OrderOp(OpaqueOp, ABC):
    """Rearranges each row along `axis`, and gives its elements or else their indices."""

    TITLE: ClassVar[str] = "a sort"
    GIVES_INDICES: ClassVar[bool] = False

    axis = prop_def(Int)

    @property
    def since(self) -> int:
        return 5

    @property
    def length(self) -> Expr:
        return self.inputs[0].shape[self.axis.data]

    @property
    def first(self) -> Expr:
        """The rank of the result's first element."""
        return ZERO

    def check(self) -> None:
        source = self.inputs[0]
        self.expect(source.dtype.kind in "biuf", "it is defined for real numbers")
        self.expect(self.array.rank == source.rank, "it keeps the rank")
        self.expect(0 <= self.axis.data < source.rank, "the axis is out of range")
        wanted = dtypes.I64 if self.GIVES_INDICES else source.dtype
        self.expect(self.array.dtype is wanted, f"the result must be {wanted.name}")

    def requirements(self) -> Iterator[Condition]:
        return map(equal, self.inputs[0].shape, self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        axis, first = self.axis.data, self.first.evaluate(sizes)
        ranks = np.arange(first, first + self.concrete_shape(sizes)[axis])
        order = np.argsort(operands[0], axis, stable=True).take(ranks, axis)
        return order if self.GIVES_INDICES else np.take_along_axis(operands[0], order, axis)


class SortingOp(OrderOp, ABC):
    """With `start`, the result is the slice of each sorted row that begins there, as in a top-k."""

    source = operand_def(ArrayType)
    start = opt_prop_def(Size)

    @property
    def first(self) -> Expr:
        return self.start.data if self.start else ZERO

    def requirements(self) -> Iterator[Condition]:
        for axis, whole in enumerate(super().requirements()):
            if self.start and axis == self.axis.data:
                count = self.array.shape[axis]
                spare = apply("min", self.first, self.length - self.first - count)
                yield at_least(apply("max", -count, spare), 0)  # An empty slice may start anywhere.
            else:
                yield whole

    def batched(self, at: Batch) -> Batched:
        return at.along(self)


@irdl_op_definition
class SortOp(SortingOp, Delegating):
    """The two zeros may come in either order."""

    name = "graph.sort"

    def delegated(
        self, operands: Sequence[Value], likely: Callable[[Expr], int]
    ) -> Sequence[Value] | None:
        is_sliced = all(isinstance(use.operation, SliceOp) for use in self.result.uses)
        if self.array.dtype not in (dtypes.I16, dtypes.U16) or self.start or is_sliced:
            return None
        if likely(self.length) < _LONG_ROW or not routines.has_narrow_vectors():
            return None
        return call_routine(routines.sort, operands, self.arrays, [self.axis.data])

    def gradients(self, at: Backward) -> Gradients:
        (x,), axis = at.operands, self.axis.data
        order = x.argsort(axis).narrow(axis, self.first, at.grad.shape[axis])
        return [x.zeros().scatter("sum", at.grad, {axis: order})]


@irdl_op_definition
class ArgsortOp(SortingOp):
    """It is stable."""

    name = "graph.argsort"
    GIVES_INDICES: ClassVar[bool] = True


class PartitioningOp(OrderOp, ABC):
    """At each of the `ranks` stands what a sort would put there, with nothing greater before it
    and nothing less after. A rank that is outside the row asks for nothing."""

    source = operand_def(ArrayType)
    ranks = operand_def(ArrayType)

    def check(self) -> None:
        super().check()
        ranks = self.inputs[1]
        self.expect((ranks.dtype, ranks.rank) == (dtypes.I64, 1), "the ranks are a vector of i64")

    def batched(self, at: Batch) -> Batched:
        """A row that is partitioned at every member's ranks is so at its own."""
        ranks = at.operands[1]
        return at.remake(self, [at.spread[0], ranks.reshape((product(ranks.shape),))])


@irdl_op_definition
class PartitionOp(PartitioningOp):
    name = "graph.partition"

    def gradients(self, at: Backward) -> Gradients:
        """Whichever order the result has, it sorts to the same row as the source."""
        x, axis = at.operands[0], self.axis.data
        by_rank = at.grad.gather({axis: at.result.argsort(axis)})
        return [x.zeros().scatter("sum", by_rank, {axis: x.argsort(axis)}), None]


@irdl_op_definition
class ArgpartitionOp(PartitioningOp):
    name = "graph.argpartition"
    GIVES_INDICES: ClassVar[bool] = True


@irdl_op_definition
class SearchsortedOp(ArrayOp):
    """Where each value would go in the sorted row of the table: left or right of its equals.

    The rows lie along the last axis, and the table's other axes broadcast to those of the values.
    """

    name = "graph.searchsorted"

    table = operand_def(ArrayType)
    values = operand_def(ArrayType)
    side = prop_def(Text)

    @property
    def since(self) -> int:
        return 5

    def check(self) -> None:
        table, values = self.inputs
        self.expect(self.side.data in ("left", "right"), "the sides are left and right")
        self.expect(table.dtype.kind in "biuf", "it is defined for real numbers")
        self.expect(table.dtype is values.dtype, "the dtypes must agree")
        self.expect(0 < table.rank == values.rank == self.array.rank, "the ranks must agree")
        self.expect(self.array.dtype is dtypes.I64, "the result must be i64")

    def requirements(self) -> Iterator[Condition]:
        yield from map(equal, self.inputs[1].shape, self.array.shape)
        yield from broadcast_requirements(self.inputs[0].shape[:-1], self.array.shape[:-1])

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        table, values = operands
        side: Literal["left", "right"] = "left" if self.side.data == "left" else "right"
        rows = np.broadcast_to(table, values.shape[:-1] + table.shape[-1:])
        found = np.empty(values.shape, np.int64)
        for row in np.ndindex(values.shape[:-1]):
            found[row] = np.searchsorted(rows[row], values[row], side)
        return found

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, [at.lifted[0], at.spread[1]])


OPERATIONS = (SortOp, ArgsortOp, PartitionOp, ArgpartitionOp, SearchsortedOp)
