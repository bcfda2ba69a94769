"""Brings attention to the form in which a row of scores is read once, from start to end.

Each matmul takes the scores on its left, and each reduction runs along one axis. The division by a
row's sum moves after the matmul on a GPU, which then need not wait for that sum. On a CPU, the
backward pass gets scores of its own, so that those of the forward pass need not be kept for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Builder, Value
from opc.dialects.control import ControlOp
from opc.dialects.elementwise import CastOp, WhereOp, operation
from opc.dialects.expr import ONE
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.reverse.activity import reachable
from opc.dialects.views import BroadcastOp, ReshapeOp
from opc.passes.analysis.scores import (
    Attention,
    attentions,
    in_blocks,
    is_row_value,
    shift_of,
    unbroadcast,
)
from opc.passes.base import TargetPass, erase_unused
from opc.passes.graph.shorten_sums import shortened

_SCALING = operation("multiply"), operation("divide")


@dataclass(frozen=True)
class ArrangeAttention(TargetPass):
    """Puts scores on the left of their matmuls, and frees each pass from waiting for them."""

    name = "arrange-attention"
    stage = "graph"

    def run(self, func: FuncOp) -> None:
        steps: list[Callable[[Attention], None]] = [_standardise]
        if self.target.is_gpu:
            steps += _shorten_sums, partial(_normalise_afterwards, facts=func.facts())
        else:
            steps.append(_copy_for_later_passes)
        find, likely = attentions if self.target.is_gpu else in_blocks, func.likely_values()
        for step in steps:
            if not (found := [x for block in func.blocks() for x in find(block, likely)]):
                return
            for attention in found:
                step(attention)
            erase_unused(func)


def _standardise(attention: Attention) -> None:
    scores = attention.values
    for statistic in attention.statistics:
        _along_one_axis(statistic)
    for op in (op for op in attention.matmuls if op.right in scores):
        left, right = Builder.replacing(op).wrap(op.operands)
        _replace(op, (right.mT @ left.mT).mT)
    for total in filter(_is_total, attention.statistics):
        _multiply_by_reciprocal(total, scores)


def _shorten_sums(attention: Attention) -> None:
    for total in attention.statistics:
        if found := shortened(total, attention):
            _replace(total, found)


def _normalise_afterwards(attention: Attention, facts: Facts) -> None:
    scores = attention.values
    for op in attention.matmuls:
        if path := _from_normalisation(op.left, scores):
            _replace(op, _normalised_afterwards(op, path, scores, facts))


def _replace(op: ArrayOp, value: Value) -> None:
    op.result.replace_all_uses_with(value.broadcast(op.array.shape).ssa)


def _along_one_axis(op: ReduceOp) -> None:
    *others, last = sorted(op.axes.data)
    if others:
        source, kind = Value(Builder.replacing(op), op.source), op.kind.data
        _replace(op, source.reduce(kind, [last]).reduce(kind, others))


def _copy_for_later_passes(attention: Attention) -> None:
    """A pass is the sinks that can run together: none needs the result of another's matmul."""
    block, scores = attention.scores[0].parent, set(attention.scores)
    assert block is not None
    number: dict[object, int] = defaultdict(int)
    for op in block.ops:
        read = (*op.operands, *op.captured()) if isinstance(op, ControlOp) else op.operands
        sources = (number[x.owner] + (x.owner in attention.matmuls) for x in read)
        number[op] = max(sources, default=0)
    copies: dict[int, dict[SSAValue, SSAValue]] = defaultdict(dict)
    for sink in [op for op in block.ops if op in attention.sinks and number[op]]:
        own = copies[number[sink]]
        needed = reachable([sink], lambda op: (x.owner for x in op.operands if x.owner in scores))
        for op in attention.scores:
            if op in needed and op.result not in own:
                block.insert_op_before(op.clone(own), sink)
        sink.operands = [own.get(x, x) for x in sink.operands]


def _is_total(op: ReduceOp) -> bool:
    """That of a softmax, which is at least 1."""
    return op.kind.data == "sum" and _peaks_at_one(op.source)


def _peaks_at_one(value: SSAValue) -> bool:
    """Whether it is `exp(s - max(s))`, perhaps with 0 for a maximum that is infinite."""
    if not isinstance(op := value.owner, ArrayOp) or (shift := shift_of(op)) is None:
        return False
    difference = op.operands[0].owner
    assert isinstance(difference, ArrayOp)
    peaks = (x.owner for x in reachable([shift], _choices))
    return any(
        isinstance(x, ReduceOp) and x.kind.data == "max" and x.source is difference.operands[0]
        for x in peaks
    )


def _choices(value: SSAValue) -> Sequence[SSAValue]:
    return op.operands if isinstance(op := value.owner, WhereOp | ReshapeOp | BroadcastOp) else ()


def _multiply_by_reciprocal(total: ReduceOp, scores: Container[SSAValue]) -> None:
    assert total.parent is not None
    reciprocal = 1 / Value(Builder(total.parent, total.next_op, total.location), total.result)
    for op in [use.operation for use in total.result.uses if use.index == 1]:
        if isinstance(op, operation("divide")) and op.result in scores:
            _replace(op, Value(Builder.replacing(op), op.args[0]) * reciprocal)


def _from_normalisation(weights: SSAValue, scores: Container[SSAValue]) -> list[ArrayOp]:
    """The operations from `exp(s - peak) / total` to the weights, if the rest are linear."""
    path: list[ArrayOp] = []
    while isinstance(op := weights.owner, ArrayOp) and (k := _linear_in(op, scores)) is not None:
        path.append(op)
        weights = op.operands[k]
        if isinstance(op, _SCALING) and _peaks_at_one(weights):
            is_whole = op.inputs[k] == op.array and op.array.dtype is path[0].array.dtype
            return path[::-1] if is_whole and is_row_value(op.operands[1 - k]) else []
    return []


def _linear_in(op: ArrayOp, scores: Container[SSAValue]) -> int | None:
    """The position of its only operand among the scores, if scaling that scales the result.

    A `where` does not, since the 0 that it chooses stays 0 under a scale that is not finite.
    """
    places = [k for k, x in enumerate(op.operands) if x in scores]
    if len(places) != 1 or op.inputs[k := places[0]].dtype.kind != "f":
        return None
    is_first = isinstance(op, CastOp | ReshapeOp | BroadcastOp | operation("divide")) and k == 0
    return k if is_first or isinstance(op, operation("multiply")) else None


def _normalised_afterwards(
    matmul: MatmulOp, path: list[ArrayOp], scores: Container[SSAValue], facts: Facts
) -> Value:
    builder, (normalisation, *rest) = Builder.replacing(matmul), path
    weights, factor = builder.wrap(sorted(normalisation.operands, key=lambda x: x not in scores))
    factor = Value(builder, unbroadcast(factor.ssa))
    if isinstance(normalisation, operation("divide")):
        factor = 1 / factor
    factor = factor.broadcast((*weights.shape[:-1], ONE))
    for op in rest:
        operands = (weights if x in scores else Value(builder, x) for x in op.operands)
        weights = builder.remake(op, operands, op.array)
        rows = (*weights.shape[:-1], ONE)
        factor = factor.reshape(rows) if isinstance(op, ReshapeOp) else factor.broadcast(rows)
    # A row with no weights sums to 0 whatever its total is.
    if not facts.nonnegative(matmul.depth - 1):
        factor = factor.unless(builder.size(matmul.depth).apply("equal", 0), 1)
    return builder.remake(matmul, [weights, Value(builder, matmul.right)], matmul.array) * factor
