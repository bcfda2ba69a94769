"""Embeddings: of tokens, by looking them up, and of positions, by rotation."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def

from opc.dialects.attributes import ArrayType, Flag, Int
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_requirements
from opc.dialects.expr import ONE, Condition, Expr, equal
from opc.dialects.nn.base import NamedOp, Numbers, StopGradientOp, same
from opc.dialects.nn.halves import Halves
from opc.runtime.errors import BoundsError
from opc.runtime.types import dtypes


def from_start(indices: Value, length: Expr) -> Value:
    """For a gather that must refuse a negative index, and not count it from the end."""
    return indices.apply("less", 0).where(indices.builder.size(length), indices)


def numpy_from_start(indices: Numbers, length: int) -> Numbers:
    if ((indices < 0) | (indices >= length)).any():
        raise BoundsError(f"an index is out of range for an axis of length {length}")
    return indices


@irdl_op_definition
class EmbeddingOp(NamedOp):
    """The row of `weight` for each index. Row `padding` gets no gradient."""

    name = "nn.embedding"
    indices = operand_def(ArrayType)
    weight = operand_def(ArrayType)
    padding = opt_prop_def(Int)

    def check(self) -> None:
        indices, weight = self.inputs
        self.expect(indices.dtype is dtypes.I64, "the indices must be i64")
        self.expect(weight.dtype.kind == "f" and weight.rank == 2, "the weight is a float matrix")
        self.expect(self.array.dtype is weight.dtype, "the result has the dtype of the weight")
        self.expect(self.array.rank == indices.rank + 1, "it adds one axis to the indices")
        self.expect(not self.padding or 0 <= self.padding.data < 1 << 63, "`padding` is a row")

    def requirements(self) -> Iterator[Condition]:
        indices, weight = self.inputs
        return same((*indices.shape, weight.shape[1]), self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        indices, weight = operands
        return weight.take(numpy_from_start(indices, len(weight)), 0)

    def decompose(self, *operands: Value) -> Value:
        indices, weight = operands
        count, width = weight.shape
        at = indices.reshape((*(indices.shape or (ONE,)), ONE))
        table = weight.reshape((count, *(ONE,) * (at.rank - 2), width))
        rows = table.gather({0: from_start(at, count)})
        if self.padding is None:
            return rows
        return at.apply("equal", self.padding.data).where(StopGradientOp.of(rows), rows)

    def batched(self, at: Batch) -> Batched:
        return None if at.is_mapped[1] else at.remake(self, at.operands)


@irdl_op_definition
class RopeOp(NamedOp):
    """Rotates pairs on the last axis. `cos` and `sin` broadcast to half of `x`."""

    name = "nn.rope"
    x = operand_def(ArrayType)
    cos = operand_def(ArrayType)
    sin = operand_def(ArrayType)
    interleaved = opt_prop_def(Flag)

    def halves(self) -> Halves:
        return Halves(self.array.rank - 1, self.interleaved is not None)

    def check(self) -> None:
        super().check()
        self.expect(self.array.rank > 0, "it needs an axis to rotate")

    def requirements(self) -> Iterator[Condition]:
        x, *factors = self.inputs
        yield from same(x.shape, self.array.shape)
        yield equal(x.shape[-1] % 2, 0)
        for factor in factors:
            yield from broadcast_requirements(factor.shape, (*x.shape[:-1], x.shape[-1] // 2))

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        x, cos, sin = operands
        a, b = self.halves().numpy_split(x)
        return self.halves().numpy_join(a * cos - b * sin, b * cos + a * sin)

    def decompose(self, *operands: Value) -> Value:
        x, cos, sin = operands
        a, b = self.halves().split(x, x.shape[-1] // 2)
        return self.halves().join(a * cos - b * sin, b * cos + a * sin)

    def gradients(self, at: Backward) -> Gradients:
        x, cos, sin = at.operands
        (a, b), (to_a, to_b) = (self.halves().split(y, x.shape[-1] // 2) for y in (x, at.grad))

        def rotated_back(c: Value, s: Value) -> tuple[Value, Value]:
            return to_a.times(c) + to_b.times(s), to_b.times(c) - to_a.times(s)

        to_x = self.halves().join(*rotated_back(cos, sin)).reshape(x.shape)
        return [to_x, *rotated_back(a, b)]

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, [at.spread[0], *at.lifted[1:]])


OPERATIONS = (EmbeddingOp, RopeOp)
