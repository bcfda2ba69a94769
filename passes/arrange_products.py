"""Brings matrix products to the forms that kernels have.

A product that reuses neither operand gains nothing by tiles. It becomes a sum of products, which
fuses and vectorises like any other reduction.
"""

from dataclasses import dataclass

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp, as_one_matrix, is_one_matrix
from opc.dialects.sources import ConstantOp
from opc.passes.base import FunctionPass, rewrite
from opc.passes.layouts import step_along

_TINY = 8
"""A right operand with no more rows and columns than this fills too little of a tile."""

_NARROW = 16
"""With fewer columns, one row is not worth a tile, however the other operand lies in memory."""


@dataclass(frozen=True)
class ArrangeProducts(FunctionPass):
    """Stacks the rows that share one right operand, and turns thin products into sums."""

    name = "arrange-products"

    single_rows: bool = True
    """Whether the target has a product kernel that suits one row."""

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()

        def arrange(op: ArrayOp, operands: list[Value]) -> Value | None:
            if not isinstance(op, MatmulOp):
                return None
            left, right = operands
            *batch, rows, columns = (*_batch(left, right), *op.array.shape[-2:])
            if is_one_matrix(right):
                left = as_one_matrix(left)
            found = multiply(right.mT, left.mT).mT if columns == 1 else multiply(left, right)
            return found.reshape((*batch, rows, columns)).broadcast(op.array.shape)

        def multiply(left: Value, right: Value) -> Value:
            return _as_sum(left, right) if is_thin(left, right) else left @ right

        def is_thin(left: Value, right: Value) -> bool:
            depth, columns = right.shape[-2:]
            if left.dtype.is_custom or _at_most(depth, 2) or _at_most(product(left.shape), 0):
                return True
            if left.shape[-2] != 1:
                return _at_most(depth, _TINY) and _at_most(columns, _TINY)
            if _at_most(columns, _NARROW - 1) or not self.single_rows:
                return True
            down = step_along(func, right.ssa, right.rank - 2, likely)
            return down.is_next and not isinstance(down.source.owner, ConstantOp)

        rewrite(func, arrange)


def _batch(left: Value, right: Value) -> list[Expr]:
    return [b if a == 1 else a for a, b in zip(left.shape[:-2], right.shape[:-2], strict=True)]


def _at_most(size: Expr, limit: int) -> bool:
    return size.is_constant and size.offset <= limit


def _as_sum(left: Value, right: Value) -> Value:
    rows = left.reshape((*left.shape[:-1], ONE, left.shape[-1]))
    columns = right.mT.reshape((*right.shape[:-2], ONE, *right.mT.shape[-2:]))
    sums = (rows * columns).reduce("sum", [left.rank])
    return sums.reshape(sums.shape[:-1])
