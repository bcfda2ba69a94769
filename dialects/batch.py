"""What an operation's batching rule is given. `batching/` applies the rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from opc.dialects.attributes import Array, Bare
from opc.dialects.expr import ONE, Expr
from opc.runtime import limits

if TYPE_CHECKING:
    from opc.dialects.base import PureOp
    from opc.dialects.builder import Value

Batched: TypeAlias = "Sequence[Value] | None"
"""Each result, with the batch along a new first axis; or None, to run in a loop over the batch."""


class Batch(NamedTuple):
    size: Expr
    operands: Sequence[Value]
    is_mapped: Sequence[bool]
    """Whether each operand has the batch along a new first axis. Any other is shared."""

    @property
    def lifted(self) -> list[Value]:
        """The operands, where a shared one has a first axis of size 1."""
        pairs = zip(self.operands, self.is_mapped, strict=True)
        return [x if is_mapped else x.reshape((ONE, *x.shape)) for x, is_mapped in pairs]

    @property
    def spread(self) -> list[Value]:
        """The operands, where a shared one is repeated for each member."""
        return [x.broadcast((self.size, *x.shape[1:])) for x in self.lifted]

    def aligned(self, rank: int) -> list[Value]:
        """For operands that broadcast to that rank: the batch is in front of all of its axes."""
        return [
            x.reshape((self.size, *(ONE,) * (rank + 1 - x.rank), *x.shape[1:])) if is_mapped else x
            for x, is_mapped in zip(self.operands, self.is_mapped, strict=True)
        ]

    def remake(self, op: PureOp, operands: Sequence[Value], **changed: Any) -> list[Value]:
        """`op`, whose results have the new axis. Its `axis` or `axes` move on by one."""
        properties = {key: x.data for key, x in op.properties.items() if isinstance(x, Bare)}
        if "axis" in properties:
            properties["axis"] += 1
        if "axes" in properties:
            properties["axes"] = tuple(axis + 1 for axis in properties["axes"])
        arrays = [Array(x.dtype, (self.size, *x.shape)) for x in op.arrays]
        limits.check_rank(max(x.rank for x in arrays), "vmap")
        return operands[0].builder.make_all(type(op), operands, arrays, **properties | changed)

    def along(self, op: PureOp) -> list[Value]:
        """The rule of an operation that takes one more axis in front of each operand's."""
        return self.remake(op, self.spread)
