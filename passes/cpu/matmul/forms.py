"""What the operands of a CPU's matmul are like, as far as that decides how they are read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr
from opc.dialects.kernel import LoadOp
from opc.passes.analysis.domain import Domain, factorise
from opc.passes.analysis.matmul_nests import Factor, Matmul
from opc.passes.cpu.matmul.blocks import LaunchScope
from opc.passes.cpu.matmul.packed import PackedFactor
from opc.passes.cpu.packing import is_constant, may_pack_ahead
from opc.runtime.types.dtypes import I8, I32, U8

QUAD = 4
"""The bytes that one lane multiplies and sums in a step."""


@dataclass(frozen=True)
class Runs:
    """The terms of a left operand, as runs that each lie together in memory.

    A convolution has a run of channels for each tap.
    """

    variable: str
    count: Expr
    length: Expr
    factor: Factor
    """In terms of the run's number, with the matmul's own variable counting within the run."""

    @property
    def load(self) -> LoadOp | None:
        """Its only operation, if a table of addresses can stand for it."""
        first, *others = self.factor.ops
        return first if isinstance(first, LoadOp) and not others else None


@dataclass(frozen=True)
class Form(Matmul):
    """Its factors may be bytes, which were only widened to be multiplied."""

    runs: Runs | None
    packed: PackedFactor | None

    @property
    def group(self) -> int:
        """How many terms a lane takes at a time."""
        return 1 if self.left.dtype is self.dtype else QUAD


def form_of(matmul: Matmul, nest: Domain, scope: LaunchScope) -> Form:
    """`nest` ends in the rows and the columns."""
    left, right, terms = matmul.left, matmul.right, (matmul.variable, matmul.depth)
    if matmul.dtype is I32 and (a := _bytes(left)) and (b := _bytes(right)):
        left, right = a, b
    runs, packed = _runs(replace(matmul, left=left), nest, scope.taken), None
    loads = [op for op in right.ops if isinstance(op, LoadOp)]
    weights = [load for load in loads if nest.axes[-1][0] in load.offset.data.names]
    # A convolution's weights must be put in order anyway, and each of many tiles reads them.
    is_reused = runs and runs.count != 1 and runs.load and right is matmul.right
    if all(is_constant(x) or (is_reused and may_pack_ahead(x, scope.launch)) for x in weights):
        packed = PackedFactor.of(right, terms, nest, scope.taken)
    if runs and packed and runs.length % len(packed.steps) != 0:
        runs = None
    return Form(matmul.result, *terms, left, right, matmul.location, runs, packed)


def _bytes(factor: Factor) -> Factor | None:
    *ops, last = factor.ops
    if isinstance(last, CastOp) and last.inputs[0].dtype in (I8, U8):
        return Factor(tuple(ops), last.args[0])
    return None


def _runs(matmul: Matmul, nest: Domain, taken: set[str]) -> Runs | None:
    name, factor, facts = matmul.variable, matmul.left, nest.facts
    axes, _ = factorise((name, matmul.depth), factor.expressions, facts, taken)
    if not axes:
        return None
    length, number = list(axes.values())[-1], f"{name}_run"
    count, rest = matmul.depth.split_multiples(length)
    if rest != 0 or number in taken:
        return None
    within: Mapping[str, Expr] = {name: Expr.of(number) * length + Expr.of(name)}
    factor = factor.at(within, facts.inside({number: count, name: length}))
    loads = (op for op in factor.ops if isinstance(op, LoadOp))
    is_together = any(load.is_contiguous(name) for load in loads)
    return Runs(number, count, length, factor) if is_together else None
