"""`a.T @ a` and `a @ a.T` are symmetric, so a tile off the diagonal gives its mirror image too."""

from __future__ import annotations

from xdsl.ir import SSAValue

from opc.dialects.expr import Expr
from opc.passes.analysis.matmul_nests import Matmul, copies
from opc.passes.cpu.matmul.blocks import Span


def is_symmetric(matmul: Matmul, row: str, column: str) -> bool:
    """Whether its left factor is for a row what its right one is for that column."""
    left, right = matmul.left, matmul.right
    if len(left.ops) != len(right.ops):
        return False
    values: dict[SSAValue, SSAValue] = {}
    mirrored = copies(left.ops, values, {row: Expr.of(column)})
    twins: dict[SSAValue, SSAValue] = {}
    is_alike = True
    for op, other in zip(mirrored, right.ops, strict=True):
        is_alike &= (type(op), op.properties) == (type(other), other.properties)
        is_alike &= op.result_types == other.result_types
        is_alike &= [twins.get(x, x) for x in op.operands] == list(other.operands)
        twins.update(zip(op.results, other.results, strict=False))
    for op in reversed(mirrored):
        op.erase()
    return is_alike and twins[values[left.value]] is right.value


def half_of_the_tiles(
    rows: Span, columns: Span, loops: dict[str, Expr], name: str
) -> tuple[Span, Span, dict[str, Expr]]:
    """In place of a square of tiles, one loop that has each pair of blocks once.

    It goes down the diagonal, and then down those to its right, which wrap around.
    """
    (down, count), (across, _) = loops.items()
    tile = Expr.of(name)
    blocks = {down: tile % count, across: (tile + tile // count) % count}
    rows, columns = (span.substituted(blocks) for span in (rows, columns))
    return rows, columns, {name: count * (count + 1) // 2}
