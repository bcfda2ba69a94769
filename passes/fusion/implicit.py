"""The values that are never stored, since memory holds the same in far fewer bytes.

Those are a window's taps, which overlap; the padding around them; and a matmul's operand that is
narrow in memory. Their readers find each element for themselves. Nor is a view of weights stored
where the schedule will pack it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from xdsl.ir import Block, SSAValue

from opc.dialects.elementwise import CastOp
from opc.dialects.expr import product
from opc.dialects.matmul import MatmulOp
from opc.dialects.views import ConcatOp, ViewOp, WindowOp, behind_views
from opc.passes.analysis import costs
from opc.passes.analysis.decoding import decoding
from opc.passes.analysis.layouts import back_to_windows, padded_piece, taps_lie_along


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
                self._taps(op, packs_constants)
                self.operands.update(x for each in op.operands for x in _cast_of_bytes(each))
                if packs_constants:
                    self.operands.update(decoding(op.right, likely))
                else:
                    self.operands.update(filter(_widens_half, op.operands))

    def _taps(self, op: MatmulOp, packs_weights: bool) -> None:
        """Where neither terms nor rows lie together, an unfolded copy is the faster."""
        if not (taps := back_to_windows(op.left)):
            return
        has_runs, has_rows = (taps_lie_along(op.left, op.array.rank - k) for k in (1, 2))
        if has_runs or has_rows:
            self.values.update(taps)
        if (
            has_runs
            and packs_weights
            and op.inputs[1].size.is_constant
            and op.array.dtype.kind == "f"
        ):
            self.operands.update(_views_behind(op.right))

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


def _views_behind(value: SSAValue) -> Iterator[SSAValue]:
    while isinstance(op := value.owner, ViewOp):
        yield value
        value = op.source


def _widens_half(value: SSAValue) -> bool:
    return isinstance(op := value.owner, CastOp) and op.inputs[0].dtype.is_half


def _cast_of_bytes(value: SSAValue) -> list[SSAValue]:
    """The cast behind its views, if that widens bytes to integers."""
    op = (value := behind_views(value)).owner
    is_cast = isinstance(op, CastOp) and op.array.dtype.is_integer and op.inputs[0].dtype.size == 1
    return [value] * is_cast
