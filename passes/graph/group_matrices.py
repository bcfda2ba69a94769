"""The rows of a small matrix are too short for vectors, and each step waits for the one before.

So a CPU takes a batch a group at a time, with a lane for each matrix. A GPU has a thread for each.
"""

from dataclasses import dataclass

from xdsl.rewriter import Rewriter

from opc.dialects.base import statements
from opc.dialects.builder import Builder
from opc.dialects.expr import product
from opc.dialects.function import FuncOp
from opc.dialects.linalg.factorizations import Factorization
from opc.passes.base import FunctionPass

_LANES = 32
"""A few vectors, whose steps overlap. `promote` would write out a group of 16 as scalars."""


@dataclass(frozen=True)
class GroupMatrices(FunctionPass):
    """Expands the factorisation of a batch of small matrices, with lanes across the batch."""

    name = "group-matrices"

    def run(self, func: FuncOp) -> None:
        for op in statements(func.block):
            if isinstance(op, Factorization) and op.is_small and not op.is_written_out:
                if product(op.batch).evaluate(func.likely_values()) >= _LANES:
                    found = op.side_by_side(Builder.replacing(op).wrap(op.operands), _LANES)
                    Rewriter.replace_op(op, (), [x.ssa for x in found])
