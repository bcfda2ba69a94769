"""Gives a deep product with a small result enough tiles for a GPU.

Each run of the depth becomes one matrix of a batch, and a reduction adds them up. The gradient of a
weight is such a product, and so is a layer that is given a few rows.
"""

import math
from dataclasses import dataclass

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.passes.base import FunctionPass, rewrite
from opc.passes.gpu.plan import power_of_two_above

_TILE = 64
_ENOUGH_TILES = 512

_SHORTEST_RUN = 128
_FEWEST_RUNS = 8
"""With fewer or shorter runs, the second kernel costs more than the split saves."""


@dataclass(frozen=True)
class SplitProducts(FunctionPass):
    """Sums a product in runs of its depth, if its tiles alone would leave a GPU idle."""

    name = "split-products"

    def run(self, func: FuncOp) -> None:
        likely = func.likely_values()

        def split(op: ArrayOp, operands: list[Value]) -> Value | None:
            if not isinstance(op, MatmulOp):
                return None
            *batch, rows, columns = op.array.shape
            tiles = math.prod(math.ceil(n.evaluate(likely) / _TILE) for n in (rows, columns))
            tiles *= product(batch).evaluate(likely)
            depth = op.depth.evaluate(likely)
            run = max(power_of_two_above(depth * tiles / _ENOUGH_TILES), _SHORTEST_RUN)
            if not tiles or depth < _FEWEST_RUNS * run:
                return None
            return _in_runs(*operands, run=run).broadcast(op.array.shape)

        rewrite(func, split)


def _in_runs(left: Value, right: Value, *, run: int) -> Value:
    axis, depth = left.rank - 2, left.shape[-1]
    runs = depth // run

    def stacked(x: Value) -> Value:
        shape = (*x.shape[:axis], runs, Expr.of(run), x.shape[-1])
        return x.narrow(axis, ZERO, runs * run).reshape(shape)

    def rest(x: Value) -> Value:
        return x.narrow(axis, runs * run, depth - runs * run)

    total = (stacked(left.mT).mT @ stacked(right)).reduce("sum", [axis])
    total = total.reshape((*total.shape[:axis], *total.shape[-2:]))
    return total if runs * run == depth else total + rest(left.mT).mT @ rest(right)
