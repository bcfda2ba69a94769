"""The values that are never stored, since memory holds the same in far fewer bytes.

Those are a window's taps, which overlap; the padding around them; and a matmul's operand that is
narrow in memory. Their readers find each element for themselves.
"""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import Block, SSAValue

from opc.dialects.elementwise import CastOp
from opc.dialects.expr import product
from opc.dialects.matmul import MatmulOp
from opc.dialects.views import ConcatOp, ViewOp, WindowOp
from opc.passes.analysis import costs
from opc.passes.analysis.decoding import decoding
from opc.passes.analysis.layouts import back_to_windows, padded_piece


class Implicit:
    def __init__(self, block: Block, likely: Mapping[str, int], packs_constants: bool) -> None:
        self.likely = likely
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
                self.operands.update(decoding(op.right, likely) if packs_constants else ())

    def _window(self, op: WindowOp) -> None:
        value = op.source
        while isinstance(inner := value.owner, ViewOp | ConcatOp):
            if isinstance(inner, ViewOp):
                value = inner.source
                continue
            # A mask must hold for whole vectors, or a padded copy is the faster.
            run = product(inner.array.shape[inner.axis.data + 1 :]).evaluate(self.likely)
            if (piece := padded_piece(inner)) is None or run < costs.MASKED_RUN:
                return
            self.values.update((op.result, value))
            value = inner.operands[piece]
        self.under_windows.add(value)


def _cast_of_bytes(value: SSAValue) -> list[SSAValue]:
    """The cast behind its views, if that widens bytes to integers."""
    while isinstance(op := value.owner, ViewOp):
        value = op.source
    is_cast = isinstance(op, CastOp) and op.array.dtype.is_integer and op.inputs[0].dtype.size == 1
    return [value] * is_cast
