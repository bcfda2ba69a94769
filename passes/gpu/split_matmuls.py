"""Gives a deep matmul with a small result enough tiles for a GPU.

Each run of the depth becomes one matrix of a batch, and a reduction adds them up. The gradient of a
weight is such a matmul, and so is a layer that is given a few rows.
"""

import math
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp, in_runs
from opc.passes.analysis.scores import sinks_in
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with
from opc.passes.gpu.plan import power_of_two_above

_TILE = 64
_ENOUGH_TILES = 512

_SHORTEST_RUN = 128
_FEWEST_RUNS = 8
"""With fewer or shorter runs, the second kernel costs more than the split saves."""


@dataclass(frozen=True)
class SplitMatmuls(FunctionPass):
    """Sums a matmul in runs of its depth, if its tiles alone would leave a GPU idle."""

    name = "split-products"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _SplitMatmul(func.likely_values(), sinks_in(func)))


@dataclass
class _SplitMatmul(RewritePattern):
    likely: dict[str, int]
    whole: set[Operation]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        *batch, rows, columns = (size.evaluate(self.likely) for size in op.array.shape)
        tiles = math.prod(batch) * math.ceil(rows / _TILE) * math.ceil(columns / _TILE)
        depth = op.depth.evaluate(self.likely)
        run = max(power_of_two_above(depth * tiles / _ENOUGH_TILES), _SHORTEST_RUN)
        if tiles and depth >= _FEWEST_RUNS * run and op not in self.whole:
            replace_with(op, in_runs(*operands_of(op, rewriter), run=run), rewriter)
