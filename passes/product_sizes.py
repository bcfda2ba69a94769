"""How large a CPU's tiles of a matrix product are, and where each operand is read from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from opc.dialects.expr import Expr
from opc.dialects.kernel import LoadOp
from opc.dialects.sources import ConstantOp
from opc.passes import costs
from opc.passes.products import Factor, Product
from opc.runtime.targets import Target

HEIGHT = 6
"""Rows of sums in registers. Two vectors in each fill 12 of 16, and four fill 24 of 32."""

BLOCK_ROWS = 132
"""Enough rows to share a panel that fetching it costs little."""

_DEPTH = 384
"""Terms that are summed in registers. So many of each row, and of one panel, fit in L1."""

_TASK = 1 << 17
"""Multiplications that are worth a tile of their own."""

Source = Literal["in place", "packed", "constant"]


def balanced(extent: Expr, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts the extent into even blocks of about `most` or less."""
    most = max(most // unit, 1) * unit
    if not extent.is_constant:
        return most
    size = max(extent.offset, 1)
    return math.ceil(size / math.ceil(size / most) / unit) * unit


def panel_width(columns: Expr, lanes: int, target: Target) -> int:
    """As wide as the registers allow, unless that wastes too much of the last panel."""
    widths = [n * lanes for n in (4, 2, 1) if n < 4 or target.vector_registers >= 32]
    if not columns.is_constant:
        return widths[0]
    slowness = {4: 1.0, 2: 1.1, 1: 1.7}
    return min(widths, key=lambda w: math.ceil(columns.offset / w) * w * slowness[w // lanes])


@dataclass(frozen=True)
class Blocks:
    """The plan for one product of a nest."""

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
        products: list[Product],
        axes: dict[str, Expr],
        target: Target,
        likely: dict[str, int],
        *,
        is_parallel: bool,
    ) -> None:
        self.target, self.likely, self.axes = target, likely, axes
        *batch, self.row, self.column = axes
        rows, columns = axes[self.row], axes[self.column]
        self.blocks = [self._blocks(product) for product in products]
        unit = max(blocks.width for blocks in self.blocks)
        pairs = list(zip(products, self.blocks, strict=True))
        size = max(product.dtype.size for product in products)
        if all(blocks.right == "constant" for blocks in self.blocks):
            height, breadth = BLOCK_ROWS, 512
        else:
            # A block of the right operand and a tile of sums stay in L2, and the left streams by.
            deepest = max(blocks.depth for blocks in self.blocks)
            breadth = min(target.l2_bytes * 3 // 8 // (deepest * size), 512)
            height = min(target.l2_bytes // 2 // (breadth * size), 512) + HEIGHT
        if all(blocks.right == "in place" for blocks in self.blocks) and self._is_flat():
            breadth = 1024
        self.height, self.breadth = balanced(rows, height, HEIGHT), balanced(columns, breadth, unit)

        matrices = math.prod(self._count(axes[name]) for name in batch)
        terms = sum(self._count(product.depth) for product in products)
        # Narrower tiles pack the left operand more often, and lower ones the right.
        narrowest = unit * (2 if all(b.left == "in place" for _, b in pairs) else 8)
        while is_parallel:
            down, across = (
                min(self.height, self._count(rows)),
                min(self.breadth, self._count(columns)),
            )
            tiles = math.ceil(self._count(rows) / down) * math.ceil(self._count(columns) / across)
            wanted = target.cores * (2 if self._is_flat() else 4)
            if matrices * tiles >= wanted or max(down, HEIGHT) * across * terms < 2 * _TASK:
                break
            if across >= 2 * narrowest:
                self.breadth = balanced(columns, across // 2 + unit - 1, unit)
            elif down >= 8 * HEIGHT:
                self.height = balanced(rows, down // 2 + HEIGHT - 1, HEIGHT)
            elif across >= 2 * unit:
                self.breadth = balanced(columns, across // 2 + unit - 1, unit)
            else:
                break

    def _count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 1)

    def _is_flat(self) -> bool:
        """Whether one tile in registers takes all the rows, so that no panel is read twice."""
        rows = self.axes[self.row]
        return rows.is_constant and rows.offset <= HEIGHT

    def _blocks(self, product: Product) -> Blocks:
        size, columns = product.dtype.size, self.axes[self.column]
        lanes = self.target.vector_bytes // size
        width = panel_width(columns, lanes, self.target)
        left, right, depth = product.left.load, product.right.load, _DEPTH
        is_direct = left and left.stride(self.row) is not None and self._is_near(left, product, 64)
        source: Source = "packed"
        if constant_load(product.right, self.axes, product):
            source = "constant"
        elif right and right.stride(self.column) == size and columns % width == 0:
            if self._is_near(right, product, 256):
                source = "in place"
            elif self._is_flat() and right.stride(product.variable) is not None:
                # Each row of a block is a stream, and few of those fit in the same sets of L1.
                source, depth = "in place", 8
        elif is_direct and columns.is_constant and columns.offset <= 4 * width:
            depth *= 2
        left_source: Source = "in place" if is_direct else "packed"
        return Blocks(lanes, width, balanced(product.depth, depth, 8), left_source, source)

    def _is_near(self, load: LoadOp, product: Product, limit: int) -> bool:
        """Whether a step in depth moves at most this many bytes."""
        stride = load.stride(product.variable)
        return stride is not None and abs(stride.evaluate(self.likely)) <= limit


def constant_load(factor: Factor, axes: dict[str, Expr], product: Product) -> LoadOp | None:
    """The load of a right factor that is a view of a constant, and so can be packed beforehand."""
    load, (*batch, _, column) = factor.widened_load, axes
    if load is None or not isinstance(load.buffer.owner, ConstantOp):
        return None
    extents = {name: axes[name] for name in batch if name in load.offset.data.names}
    extents |= {product.variable: product.depth, column: axes[column]}
    numbers = (*extents.values(), *map(load.stride, extents))
    if load.offset.data.names <= extents.keys() and all(
        x is not None and x.is_constant for x in numbers
    ):
        # A broadcast would grow by being packed.
        is_once = all(load.stride(name) != 0 for name in extents)
        return load if is_once else None
    return None


def prefers_transposed(
    products: list[Product], axes: dict[str, Expr], likely: dict[str, int]
) -> bool:
    """Whether to exchange rows and columns, as for a few rows times a transposed matrix.

    That matrix is then read as it lies, and only the other one and the result are turned around.
    """
    *_, row, _ = axes
    for product in products:
        load = product.right.load
        if load is None or constant_load(product.right, axes, product):
            return False
        depth = product.depth.evaluate(likely)
        is_cheaper = axes[row].evaluate(likely) * (depth + 4 * costs.PRODUCT_TILE) < (
            2 * depth * costs.PRODUCT_TILE
        )
        if load.stride(product.variable) != product.dtype.size or not is_cheaper:
            return False
    return True
