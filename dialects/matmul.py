"""The matmul."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from xdsl.irdl import irdl_op_definition, operand_def

from opc.dialects.attributes import ArrayType
from opc.dialects.base import ArrayOp, Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import broadcast_requirements, convert
from opc.dialects.expr import ONE, ZERO, Condition, Expr, apply, equal, product
from opc.runtime.types import dtypes

if TYPE_CHECKING:
    from opc.dialects.builder import Value


@irdl_op_definition
class MatmulOp(ArrayOp):
    """Multiplies the matrices in the last two axes. The others broadcast from static size 1."""

    name = "graph.matmul"
    left = operand_def(ArrayType)
    right = operand_def(ArrayType)

    @property
    def depth(self) -> Expr:
        """How many terms each element sums."""
        return self.inputs[0].shape[-1]

    def check(self) -> None:
        array = self.array
        alike = all((x.dtype, x.rank) == (array.dtype, array.rank) for x in self.inputs)
        self.expect(alike, "the dtypes and ranks must agree")
        self.expect(array.rank >= 2, "it needs at least two axes")
        self.expect(array.dtype is not dtypes.BOOL, "it is defined for numbers")

    def requirements(self) -> Iterator[Condition]:
        left, right, result = (x.shape for x in (*self.inputs, self.array))
        yield from map(equal, (left[-2], left[-1], right[-1]), (result[-2], right[-2], result[-1]))
        for operand in (left, right):
            yield from broadcast_requirements(operand[:-2], result[:-2])

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        dtype = operands[0].dtype
        exact = np.promote_types(dtype, np.float64) if dtype.kind in "fc" else dtype
        found = np.matmul(*as_factors(operands, self.array.dtype), dtype=exact).astype(dtype)
        return np.broadcast_to(found, self.concrete_shape(sizes))

    def gradients(self, at: Backward) -> Gradients:
        grad, (left, right) = at.grad, (x.conj() for x in at.operands)
        if is_one_matrix(right) and not is_one_matrix(grad):
            # One deep matmul sums over the batch, and no matrix is made for each member of it.
            rows = left.broadcast((*grad.shape[:-1], left.shape[-1]))
            return [grad @ right.mT, as_one_matrix(rows).mT @ as_one_matrix(grad)]
        return [grad @ right.mT, left.mT @ grad]

    def batched(self, at: Batch) -> Batched:
        (left, right), (is_left_mapped, is_right_mapped) = at.lifted, at.is_mapped
        if not is_right_mapped and left.shape[-2] == 1:
            return [_as_rows(left, right)]
        if not is_left_mapped and right.shape[-1] == 1:
            return [_as_rows(right.mT, left.mT).mT]
        return [left @ right]


def as_factors(operands: Iterable[NDArray[Any]], dtype: dtypes.DType) -> list[NDArray[Any]]:
    """A 16-bit matmul rounds its operands."""
    return [convert(x, dtype).astype(x.dtype) if dtype.is_half else x for x in operands]


def _as_rows(vectors: Value, shared: Value) -> Value:
    """A batch of matmuls with one row each, as one matmul with a row for each member."""
    swapped = [vectors.rank - 2, *range(1, vectors.rank - 2), 0, vectors.rank - 1]
    return (vectors.transpose(swapped) @ shared).transpose(swapped)


def in_runs(left: Value, right: Value, *, run: int, most: Expr | None = None) -> Value:
    """Their matmul, as the sum of a batch that has a matrix for each run of the depth.

    What is left after the last whole run, or after the `most`, is one more matmul.
    """
    axis, depth = left.rank - 2, left.shape[-1]
    runs = depth // run if most is None else apply("min", depth // run, most)

    def stacked(x: Value) -> Value:
        shape = (*x.shape[:axis], runs, Expr.of(run), x.shape[-1])
        return x.narrow(axis, ZERO, runs * run).reshape(shape)

    def rest(x: Value) -> Value:
        return x.narrow(axis, runs * run, depth - runs * run)

    total = (stacked(left.mT).mT @ stacked(right)).reduce("sum", [axis])
    total = total.reshape((*total.shape[:axis], *total.shape[-2:]))
    return total if runs * run == depth else total + rest(left.mT).mT @ rest(right)


def off_centre(
    sums: Value,
    depth: Expr,
    p: Value | None,
    q: Value | None,
    sum_of_a: Callable[[], Value],
    sum_of_b: Callable[[], Value],
) -> Value:
    """From sums of `a * b`, those of `(a - p) * (b - q)`. Integers wrap, so that is exact."""
    if p:
        sums -= p * sum_of_b()
    if q:
        sums -= q * (sum_of_a() - p * p.builder.size(depth).cast(p.dtype) if p else sum_of_a())
    return sums


def is_one_matrix(x: Value) -> bool:
    return all(size == 1 for size in x.shape[:-2])


def as_one_matrix(x: Value) -> Value:
    """The rows of all of its matrices together, at the same rank."""
    return x.reshape((*(ONE,) * (x.rank - 2), product(x.shape[:-1]), x.shape[-1]))


OPERATIONS = (MatmulOp,)
