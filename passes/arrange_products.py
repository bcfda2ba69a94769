"""Brings matrix products to the forms that kernels have."""

from dataclasses import dataclass

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.expr import ONE
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.passes.base import FunctionPass, rewrite


@dataclass(frozen=True)
class ArrangeProducts(FunctionPass):
    """Stacks the rows that share one right operand, and turns thin products into sums."""

    name = "arrange-products"

    def run(self, func: FuncOp) -> None:
        rewrite(func, _arrange)


def _arrange(op: ArrayOp, operands: list[Value]) -> Value | None:
    return _as_sum(*operands).broadcast(op.array.shape) if isinstance(op, MatmulOp) else None


def _as_sum(left: Value, right: Value) -> Value:
    rows = left.reshape((*left.shape[:-1], ONE, left.shape[-1]))
    columns = right.mT.reshape((*right.shape[:-2], ONE, *right.mT.shape[-2:]))
    sums = (rows * columns).reduce("sum", [left.rank])
    return sums.reshape(sums.shape[:-1])
