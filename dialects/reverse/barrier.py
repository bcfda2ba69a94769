"""What keeps a checkpoint's recomputation apart from the forward pass."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition

from opc.dialects.attributes import array_of
from opc.dialects.base import Backward, Gradients, Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.expr import Condition, Index, equal
from opc.dialects.facts import Facts
from opc.dialects.views import ViewOp


@irdl_op_definition
class BarrierOp(ViewOp):
    """Its operand, as a view that is never dropped, and whose source is always stored.

    So work on it is neither merged with the same work on the operand, nor fused with the operand's.
    """

    name = "graph.barrier"

    @classmethod
    def of(cls, x: Value) -> Value:
        return x.builder.make(cls, [x], array_of(x.ssa))

    @property
    def since(self) -> int:
        return 4

    @property
    def stored(self) -> SSAValue:
        """The value that it is a view of, through any other views."""
        value = self.source
        while isinstance(value.owner, ViewOp):
            value = value.owner.source
        return value

    def check(self) -> None:
        super().check()
        self.expect(self.inputs[0].rank == self.array.rank, "it keeps the rank")

    def requirements(self) -> Iterator[Condition]:
        return map(equal, self.inputs[0].shape, self.array.shape)

    def source_index(self, index: Index, facts: Facts) -> Index:
        return index

    def evaluate(self, sizes: Sizes, *operands: NDArray[Any]) -> NDArray[Any]:
        return operands[0]

    def gradients(self, at: Backward) -> Gradients:
        return [at.grad]

    def batched(self, at: Batch) -> Batched:
        return at.along(self)
