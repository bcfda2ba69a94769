"""Runs matmuls, and the work on rows between them, together by blocks of rows.

That covers attention, with any mask or score function. It needs only that each kernel reads just
its own rows of those before. What passes between them is then never stored whole: each thread keeps
one block of it, in the cache.

- `stages.py` finds a matmul, what reads its rows, and a second matmul.
- `scores.py` finds all the kernels around long rows of scores, those of a gradient too.
- `totals.py` has each block add its share to a matmul that sums over the rows.
- `hidden.py` leaves out the columns that a mask hides from a block.
- `join.py` makes one kernel of them.
"""

from __future__ import annotations

from dataclasses import dataclass

from opc.dialects.function import FuncOp
from opc.passes.base import TargetPass
from opc.passes.cpu.matmul.chain.join import join
from opc.passes.cpu.matmul.chain.scores import chains_of_scores
from opc.passes.cpu.matmul.chain.stages import Finder
from opc.passes.loops.buffers import name_launches


@dataclass(frozen=True)
class ChainMatmuls(TargetPass):
    """Joins matmuls and the row kernels between them, as in attention."""

    name = "chain-products"

    def run(self, func: FuncOp) -> None:
        finder = Finder(func)
        around_scores = list(chains_of_scores(finder))
        taken = {stage.launch for chain in around_scores for stage in chain.stages}
        chains = [*around_scores, *finder.chains(self.target, taken)]
        for chain in chains:
            join(chain, finder, self.target)
        if chains:
            name_launches(func)
