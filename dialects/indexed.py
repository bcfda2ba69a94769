"""Reading and writing at indices that are data.

Both operations walk one shape. Along each of `axes`, the table's index is the element of an `i64`
operand; along the others it is the walk's own index, or 0 where the table has static size 1. A
negative index counts from the end. One that is out of range raises `IndexError`.
"""

from __future__ import annotations

import math
from abc import ABC
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def

from opc.dialects import scaled_products
from opc.dialects.attributes import ArrayType, Int, Ints, Text, array_of
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import broadcast_requirements, working_dtype
from opc.dialects.expr import Condition, Shape, equal, product
from opc.dialects.operators import ROWS
from opc.dialects.reductions import COMBINERS
from opc.runtime.errors import BoundsError
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from opc.dialects.builder import Value


class IndexedOp(ArrayOp, ABC):
    """The first operand is the table, and the last ones are the indices."""

    args = var_operand_def(ArrayType)
    axes = prop_def(Ints)

    @property
    def cost(self) -> int:
        return 8

    @property
    def walked(self) -> Shape:
        raise NotImplementedError

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.args[len(self.args) - len(self.axes.data) :]

    def by_axis(self, operands: Sequence[Value]) -> dict[int, Value]:
        return dict(zip(self.axes.data, operands[-len(self.axes.data) :], strict=True))

    def check_operands(self, others: int, extra: int = 0) -> None:
        axes, rank = self.axes.data, self.array.rank
        count = len(axes) + extra
        self.expect(len(self.args) == others + count, "it needs indices for each of its axes")
        self.expect(all(x.rank == rank for x in self.inputs), "the ranks must agree")
        in_range = set(axes) <= set(range(rank))
        self.expect(in_range and 0 < len(axes) == len(set(axes)), "it needs distinct axes in range")
        wanted = [self.array.dtype] * others + [dtypes.I64] * count
        self.expect([x.dtype for x in self.inputs] == wanted, "indices are i64, and dtypes agree")

    def requirements(self) -> Iterator[Condition]:
        for index in self.indices:
            yield from broadcast_requirements(array_of(index).shape, self.walked)
        for axis, (size, walked) in enumerate(zip(self.inputs[0].shape, self.walked, strict=True)):
            if axis not in self.axes.data and size != 1:
                yield equal(size, walked)

    def numpy_index(self, sizes: Sizes, operands: Sequence[NDArray[Any]]) -> tuple[Any, ...]:
        table, shape = operands[0], [size.evaluate(sizes) for size in self.walked]
        index: list[Any] = list(np.indices(table.shape, sparse=True))
        for axis, at in zip(self.axes.data, operands[-len(self.axes.data) :], strict=True):
            index[axis], size = np.broadcast_to(at, shape), table.shape[axis]
            if ((index[axis] < -size) | (index[axis] >= size)).any():
                raise BoundsError(f"an index is out of range for an axis of length {size}")
        return tuple(index)

    @property
    def is_linear(self) -> bool:
        return True


@irdl_op_definition
class GatherOp(IndexedOp):
    """`graph.gather %table, %indices...` walks its result."""

    name = "graph.gather"

    @property
    def walked(self) -> Shape:
        return self.array.shape

    def check(self) -> None:
        self.check_operands(1)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(operands[0][self.numpy_index(sizes, operands)])

    def gradients(self, at: Backward) -> Gradients:
        indices = self.by_axis(at.operands)
        return [at.operands[0].zeros().scatter("sum", at.grad, indices), *[None] * len(indices)]

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.lifted)


@irdl_op_definition
class ScatterOp(IndexedOp):
    """`graph.scatter %table, %values, %indices...` walks `values`, in C order.

    The result is the table with each value put in its place (`kind "set"`), or combined with what
    is there as a reduction of that kind would.

    A pass may say that values share a place only along the axis `grouped`, and which do, with two
    `i64` operands before the indices. The first lists each place's values together, in order. The
    second has the length of each such group where it starts, and 0 elsewhere.
    """

    name = "graph.scatter"
    kind = prop_def(Text)
    grouped = opt_prop_def(Int)

    @property
    def is_linear(self) -> bool:
        return self.kind.data in ("set", "sum")

    @property
    def since(self) -> int:
        return 1 if self.is_linear and self.grouped is None else 6

    @property
    def walked(self) -> Shape:
        return self.inputs[1].shape

    @property
    def independent(self) -> int:
        """How many leading axes have a part of the table to themselves at each index."""
        pairs = enumerate(zip(self.array.shape, self.walked, strict=True))
        return next(
            k
            for k, (size, walked) in pairs
            if k == max(self.axes.data) or (walked != 1 and (size == 1 or k in self.axes.data))
        )

    def check(self) -> None:
        self.check_operands(2, extra=2 if self.grouped else 0)
        is_axis = not self.grouped or 0 <= self.grouped.data < self.array.rank
        self.expect(is_axis, "`grouped` must be an axis")
        dtype, kinds = self.array.dtype, ["set", "sum", "prod", "max", "min"]
        kinds = kinds[:1] if dtype is dtypes.BOOL else kinds[:2] if dtype.is_complex else kinds
        self.expect(self.kind.data in kinds, f"the kinds are {', '.join(kinds)}")

    def requirements(self) -> Iterator[Condition]:
        yield from super().requirements()
        yield from map(equal, self.inputs[0].shape, self.array.shape)
        for groups in self.inputs[2:4] if self.grouped else ():
            yield from broadcast_requirements(groups.shape, self.walked)

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        result, index = operands[0].copy(), self.numpy_index(sizes, operands)
        if self.kind.data == "set":
            result[index] = operands[1]
        else:
            ROWS[COMBINERS[self.kind.data]].ufunc.at(result, index, operands[1])
        return result

    def gradients(self, at: Backward) -> Gradients:
        (table, values), indices = at.operands[:2], self.by_axis(at.operands)
        if self.kind.data == "prod":
            to_table, to_values = scaled_products.scatter_gradients(at.grad, table, values, indices)
        elif self.kind.data in ("max", "min"):
            to_table, to_values = self._among_ties(at)
        else:
            to_table, to_values = at.grad, at.grad.gather(indices).broadcast(values.shape)
        if self.kind.data == "set":
            to_table = to_table.scatter("set", values.zeros(), indices)
            # Of the values that are put in one place, only the last is in the result.
            order = values.builder.iota(product(values.shape)).reshape(values.shape)
            last = values.builder.full(0, dtypes.I64, self.array.shape)
            last = last.scatter("set", order, indices).gather(indices)
            to_values = last.apply("equal", order).where(to_values, 0)
        return [to_table, to_values, *[None] * len(at.operands[2:])]

    def _among_ties(self, at: Backward) -> tuple[Value, Value]:
        """As for a reduction, all that equal the extreme share its gradient."""
        (table, values), indices = at.operands[:2], self.by_axis(at.operands)
        pairs = (table, at.result), (values, at.result.gather(indices))
        own, others = (x.apply("equal", extreme).cast(dtypes.I64) for x, extreme in pairs)
        ties = own.scatter("sum", others, indices).cast(working_dtype(table.dtype))
        share = at.grad.over(ties.demote(table.dtype).unless(at.result.apply("isnan"), math.nan))
        beaten = "less" if self.kind.data == "max" else "greater"
        in_table, in_values = (x.apply(beaten, extreme) for x, extreme in pairs)
        return share.unless(in_table, 0), share.gather(indices).unless(in_values, 0)

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, [*at.spread[:2], *at.lifted[-len(self.indices) :]], grouped=None)


OPERATIONS = (GatherOp, ScatterOp)
