"""How large a CPU's tiles of a matmul are, and where each operand is read from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from opc.dialects.expr import Expr
from opc.dialects.kernel import LoadOp
from opc.passes.analysis import costs
from opc.passes.analysis.matmul_nests import Matmul
from opc.passes.cpu.matmul.blocks import fewest
from opc.passes.cpu.matmul.forms import Form
from opc.runtime.targets import Target

HEIGHT = 6
"""Rows of sums in registers. Two vectors in each fill 12 of 16, and four fill 24 of 32."""

_NARROW_HEIGHT = 16
"""Two tiles in registers, where a panel is one vector wide."""

BLOCK_ROWS = 132
"""Enough rows to share a panel that fetching it costs little."""

MOST_RUNS = 64
"""In a block of terms. Each row has an address for each, on the stack."""

_RUN = 2048
"""The bytes of each of those rows that are summed at a time, and so stay in L1."""

_PANEL_DEPTH = 384
"""The terms that are summed at a time, where it is a panel that stays."""

_BROADEST = 512

_SQUARE_SIDE = 192

_BLOCK_BYTES = 256 << 10
"""The most bytes that are aimed at for one block, since they are on the stack."""

_FEW = 64

_TASK = 1 << 17
"""Multiplications that are worth a tile of their own."""

Source = Literal["in place", "indirect", "packed", "beforehand"]


def balanced(extent: Expr, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts the extent into even blocks of about `most` or less."""
    most = max(most // unit, 1) * unit
    if not extent.is_constant:
        return most
    size = max(extent.offset, 1)
    return math.ceil(size / math.ceil(size / most) / unit) * unit


def panel_width(columns: Expr, lanes: int, target: Target) -> int:
    """As wide as the registers allow, unless that wastes too much of the last panel."""
    widths = [n * lanes for n in (4, 3, 2, 1) if n < 3 or target.vector_registers >= 32]
    if not columns.is_constant:
        return widths[0]
    slowness = {4: 1.0, 3: 1.03, 2: 1.1, 1: 1.3}
    return min(widths, key=lambda w: math.ceil(columns.offset / w) * w * slowness[w // lanes])


@dataclass(frozen=True)
class Blocks:
    """The plan for one matmul of a nest."""

    lanes: int
    width: int
    """Of a panel."""
    depth: int
    left: Source
    right: Source


class Sizes:
    """The plan for a nest, whose tiles are `height` by `breadth`."""

    def __init__(
        self,
        matmuls: list[Form],
        axes: dict[str, Expr],
        target: Target,
        likely: dict[str, int],
        *,
        is_parallel: bool,
    ) -> None:
        self.matmuls, self.target, self.likely, self.axes = matmuls, target, likely, axes
        *self.batch, self.row, self.column = axes
        self.rows, self.columns = axes[self.row], axes[self.column]
        self.is_flat = self.rows.is_constant and self.rows.offset <= HEIGHT
        """One tile in registers takes all the rows, so that no panel is read twice."""
        self.is_low = is_parallel and self.rows.is_constant and self.rows.offset <= _FEW
        """Reading the right operand takes about as long as multiplying by it."""
        self.is_narrow = is_parallel and self.columns.is_constant and self.columns.offset <= _FEW
        """Likewise the left."""
        self.is_streamed = self._is_streamed()
        """All the constants stay in L2, so a tile is whole rows, as few as the registers take.

        Its epilogue then finds the sums in L1, and its stores drain while the next tile is summed.
        """
        self.blocks = [self._blocks(matmul) for matmul in matmuls]
        self.unit = max(blocks.width for blocks in self.blocks)
        if self.is_streamed:
            self.height = HEIGHT if self.unit > self.blocks[0].lanes else _NARROW_HEIGHT
            self.breadth = balanced(self.columns, 2 * _BROADEST + self.unit, self.unit)
            return
        height, breadth = self._largest()
        self.height = balanced(self.rows, height, HEIGHT)
        self.breadth = balanced(self.columns, breadth, self.unit)
        while is_parallel and self._halve():
            pass

    def square_side(self) -> int | None:
        """That of the tiles of a symmetric result, if leaving out half of them pays.

        Small ones leave out the most, and large ones pack their operands the least often.
        """
        length, (matmul,) = self._count(self.rows), self.matmuls
        if self._count(matmul.depth) < _FEW or matmul.packed:
            return None
        most = min(max(length // 4, _FEW), _SQUARE_SIDE, self._largest()[1])
        side = balanced(self.rows, most, self.unit)
        return side if length >= 2 * side else None

    def _is_streamed(self) -> bool:
        size = 0
        for matmul in self.matmuls:
            if not (matmul.packed and matmul.packed.plain) or matmul.depth == 0:
                return False
            if matmul.runs and matmul.runs.count.offset > MOST_RUNS:
                return False
            columns = max(self.columns.offset, self.target.vector_bytes // matmul.dtype.size)
            size += matmul.depth.offset * columns * matmul.right.dtype.size
        is_resident = size <= self._budget and self.columns.offset <= 2 * _BROADEST
        return is_resident and self._count(self.rows) >= 8 * HEIGHT

    @property
    def _budget(self) -> int:
        return min(self.target.l2_bytes // 4, _BLOCK_BYTES)

    def _count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 1)

    def _left(self, matmul: Form) -> Source:
        load, runs, group = matmul.left.load, matmul.runs, matmul.group
        if load and load.stride(self.row) is not None and self._is_near(load, matmul, 64):
            if group == 1 or (load.is_contiguous(matmul.variable) and matmul.depth % group == 0):
                return "in place"
        return "indirect" if runs and runs.load and runs.length % group == 0 else "packed"

    def _blocks(self, matmul: Form) -> Blocks:
        size, left, right = matmul.dtype.size, self._left(matmul), matmul.right.load
        lanes = self.target.vector_bytes // size
        width = panel_width(self.columns, lanes, self.target)
        is_direct = left != "packed"
        is_in_rows = right and right.stride(self.column) == size and self.columns % width == 0
        is_in_rows = is_in_rows and matmul.group == 1
        source: Source = "packed"
        depth = _RUN // max(size, 4)
        if matmul.packed:
            source, depth = (
                "beforehand",
                matmul.depth.offset + 8 if self.is_streamed else _PANEL_DEPTH,
            )
        elif right and is_in_rows and self._is_near(right, matmul, 256) and self._stays(matmul):
            source = "in place"
        elif right and is_in_rows and self.is_flat and right.stride(matmul.variable) is not None:
            # Each row of a block is a stream, and few of those fit in the same sets of L1.
            source, depth = "in place", 8
        elif is_direct and self.columns.is_constant and self.columns.offset <= 2 * width:
            depth *= 2
        elif self.is_low:
            # The next block is fetched meanwhile, and must fit in L2 whatever its stride.
            depth = 64 if self.rows.offset <= _FEW // 2 else 128
        elif not is_direct:
            depth = depth * 3 // 8  # Which leaves room for tiles that are broad.
        depth = balanced(matmul.depth, depth * matmul.group, 8)
        return Blocks(lanes, width, depth, left, source)

    def _is_near(self, load: LoadOp, matmul: Matmul, limit: int) -> bool:
        """Whether a step in depth moves at most this many bytes."""
        stride = load.stride(matmul.variable)
        return stride is not None and abs(stride.evaluate(self.likely)) <= limit

    def _stays(self, matmul: Matmul) -> bool:
        """Whether the right operand is as well read where it is, with its lines split as they are.

        Fetching it from L2 for each few rows is not: that goes at half the speed of a packed copy.
        """
        size = self._count(matmul.depth * self.columns) * matmul.dtype.size
        return size <= self.target.l1_bytes or self._count(self.rows) <= _FEW // 2

    def _largest(self) -> tuple[int, int]:
        """A block of the right operand and a tile of sums stay in L2, and the left streams by."""
        size, budget = self.matmuls[0].dtype.size, self._budget
        sources = {blocks.right for blocks in self.blocks}
        if sources == {"beforehand"}:
            return BLOCK_ROWS, max(min(budget // (BLOCK_ROWS * size), _BROADEST), self.unit)
        if sources == {"in place"} and self.is_flat:
            return HEIGHT, 2 * _BROADEST
        terms = (
            b.depth * m.right.dtype.size for b, m in zip(self.blocks, self.matmuls, strict=True)
        )
        breadth = min(budget // max(terms), _BROADEST)
        if any(blocks.left == "packed" for blocks in self.blocks):
            breadth = max(breadth, _RUN // 2 // max(size, 4))  # It is packed again for each tile.
        if self.columns.is_constant:
            breadth = min(breadth, self.columns.offset)
        breadth = max(breadth, self.unit)
        height = 2 * budget // (breadth * size * len(self.matmuls))
        return max(min(height, 512), 2 * _FEW) + HEIGHT, breadth

    def _halve(self) -> bool:
        """Makes tiles smaller, if that gives idle threads work that is worth handing over."""
        rows, columns = self._count(self.rows), self._count(self.columns)
        # Another call may have few rows, unless even a batch of one has many.
        if is_sure := self.rows.is_constant or fewest(self.rows) > _FEW:
            rows = min(rows, fewest(self.rows))
        down, across = min(self.height, rows), min(self.breadth, columns)
        tiles = math.prod(self._count(self.axes[name]) for name in self.batch)
        # Narrower tiles pack the left operand more often, and lower ones the right.
        is_free = all(blocks.left != "packed" for blocks in self.blocks)
        may_narrow = across >= self.unit * (4 if is_free else 16)
        tiles *= math.ceil(rows / down) if is_sure or not may_narrow else 1
        tiles *= math.ceil(columns / across)
        terms = sum(self._count(matmul.depth) for matmul in self.matmuls)
        is_enough = tiles >= self.target.cores * (2 if self.is_low else 4)
        if is_enough or max(down, HEIGHT) * across * terms < 2 * _TASK:
            return False
        if down >= 8 * HEIGHT and not may_narrow:
            self.height = balanced(self.rows, down // 2 + HEIGHT - 1, HEIGHT)
        elif across >= 2 * self.unit:
            self.breadth = balanced(self.columns, across // 2 + self.unit - 1, self.unit)
        return min(self.height, rows) * min(self.breadth, columns) < down * across


def prefers_transposed(matmuls: list[Form], axes: dict[str, Expr], likely: dict[str, int]) -> bool:
    """Whether to exchange rows and columns, as for a few rows times a transposed matrix.

    That matrix is then read in place, and only the other one and the result are transposed. A
    transposed matrix times a few columns likewise gets vectors that it fills.
    """
    *_, row, column = axes
    has_few_columns = axes[column].is_constant and axes[column].offset <= HEIGHT
    if has_few_columns and axes[row].evaluate(likely) > _FEW:
        loads = (None if matmul.packed else matmul.left.load for matmul in matmuls)
        if all(load and load.is_contiguous(row) for load in loads):
            return True
    for matmul in matmuls:
        load = matmul.right.load
        if load is None or matmul.packed or (matmul.runs and not matmul.left.load):
            return False
        depth = matmul.depth.evaluate(likely)
        is_cheaper = axes[row].evaluate(likely) * (depth + 4 * costs.MATMUL_TILE) < (
            2 * depth * costs.MATMUL_TILE
        )
        if not (load.is_contiguous(matmul.variable) and is_cheaper):
            return False
    return True
