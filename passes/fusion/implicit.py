"""The values that are never stored, since memory holds the same in far fewer bytes.

Those are a window's taps, which overlap; the padding around them; and a matmul's operand that is
narrow in memory. Their readers find each element for themselves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import CastOp, PointwiseOp
from opc.dialects.expr import Expr, product
from opc.dialects.matmul import MatmulOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import ConcatOp, ViewOp, WindowOp
from opc.passes.analysis import costs
from opc.passes.analysis.layouts import back_to_windows, padded_piece

_LONGEST_DECODING = 48
"""The most operations that make a matmul's operand from narrow constants."""


class Implicit:
    def __init__(self, block: Block, count: Callable[[Expr], int], packs_constants: bool) -> None:
        self.count = count
        self.values: set[SSAValue] = set()
        self.operands: set[SSAValue] = set()
        """Those that a matmul, at least, has no need to find stored."""
        self.under_windows: set[SSAValue] = set()
        """What a window slides over, behind any views and padding."""
        for op in block.ops:
            if isinstance(op, WindowOp):
                self._window(op)
            elif isinstance(op, MatmulOp):
                self.values.update(back_to_windows(op.left))
                self.operands.update(x for each in op.operands for x in _cast_of_bytes(each))
                self.operands.update(self._decoding(op.right) if packs_constants else ())

    def _window(self, op: WindowOp) -> None:
        value = op.source
        while isinstance(inner := value.owner, ViewOp | ConcatOp):
            if isinstance(inner, ViewOp):
                value = inner.source
                continue
            # A mask must hold for whole vectors, or a padded copy is the faster.
            run = self.count(product(inner.array.shape[inner.axis.data + 1 :]))
            if (piece := padded_piece(inner)) is None or run < costs.MASKED_RUN:
                return
            self.values.update((op.result, value))
            value = inner.operands[piece]
        self.under_windows.add(value)

    def _decoding(self, operand: SSAValue) -> Iterator[SSAValue]:
        """All that makes it, if it is a view of a constant, or is much wider than its constants."""
        found, pending, size = {operand}, [operand], 0
        while pending:
            op = pending.pop().owner
            if not isinstance(op, ArrayOp) or len(found) > _LONGEST_DECODING:
                return
            if isinstance(op, ConstantOp):
                size += op.array.bytes.offset
            elif op.operands and not isinstance(op, PointwiseOp | ViewOp | ConcatOp):
                return
            pending += set(op.operands) - found
            found.update(op.operands)
        is_view = all(isinstance(x.owner, ViewOp | ConstantOp) for x in found)
        if is_view or 0 < 3 * size <= 2 * self.count(array_of(operand).bytes):
            yield from found


def _cast_of_bytes(value: SSAValue) -> list[SSAValue]:
    """The cast behind its views, if that widens bytes to integers."""
    while isinstance(op := value.owner, ViewOp):
        value = op.source
    is_cast = isinstance(op, CastOp) and op.array.dtype.is_integer and op.inputs[0].dtype.size == 1
    return [value] * is_cast
