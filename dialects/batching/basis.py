"""The batch of unit arrays, whose derivatives are the rows or the columns of a Jacobian."""

from __future__ import annotations

from xdsl.ir import SSAValue

from opc.dialects.batching.batcher import Batcher
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, product
from opc.dialects.matmul import MatmulOp
from opc.dialects.reverse.activity import reachable
from opc.dialects.reverse.notes import Notes
from opc.dialects.views import ReshapeOp, TransposeOp


class Basis:
    """Build with `member`, which is 1 at one element and 0 elsewhere, and then `finish`."""

    def __init__(self, like: Value, notes: Notes) -> None:
        size = product(like.shape)
        index = like.builder.iota(size)
        self._identity = index.reshape((size, ONE)).apply("equal", index).cast(like.dtype)
        self._batcher = Batcher(like.builder, notes, size=size)
        self.member = self._batcher.member(self._identity.reshape((size, *like.shape)))

    def finish(self, outputs: list[Value]) -> list[Value]:
        """The outputs for all of the members."""
        self._batcher.finish()
        self._skip_matmuls()
        return [self._batcher.of(y.ssa) for y in outputs]

    def _skip_matmuls(self) -> None:
        """A function often starts or ends with a matmul, which has become one by the identity."""
        square = [size for size in self._identity.shape if size != 1]

        def views(x: SSAValue) -> list[SSAValue]:
            ops = (use.operation for use in x.uses)
            found = (op for op in ops if isinstance(op, ReshapeOp | TransposeOp))
            return [op.result for op in found if [n for n in op.array.shape if n != 1] == square]

        for use in [use for x in reachable([self._identity.ssa], views) for use in x.uses]:
            op = use.operation
            if isinstance(op, MatmulOp) and op.inputs[use.index].shape[-2:] == self._identity.shape:
                other = Value(Builder.replacing(op), op.operands[1 - use.index])
                op.result.replace_all_uses_with(other.broadcast(op.array.shape).ssa)
