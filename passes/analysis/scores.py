"""Finds attention by its structure, so that a user's own masks and biases are part of it.

*Scores* are the result of a shallow matmul with two long axes, and all that follows from it element
by element. They need not be stored if they end only in *sinks*: reductions along a long axis, and
matmuls that contract one. Each sink can then compute again the scores that it reads.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import ElementwiseOp, PointwiseOp, operation
from opc.dialects.expr import Expr, Shape
from opc.dialects.function import FuncOp
from opc.dialects.indexed import GatherOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.reverse.activity import reachable
from opc.dialects.sources import IotaOp
from opc.dialects.views import BroadcastOp, ReshapeOp, TransposeOp, ViewOp, behind_views
from opc.runtime.types.dtypes import F32

WIDEST_HEAD = 256
"""The most terms in a score, and the most columns in a matmul that reads scores."""

_SHORTEST = 16
"""Fewer queries or keys than this, as in decoding, fill too little of a tile."""

_LONG = 1024
"""From this length on, scores are worth avoiding even if no softmax marks them as attention."""

_ENOUGH_ROWS = 4096
"""With fewer, a long sum over the scores is better shared among threads."""

_MOST_OPERATIONS = 200

_MANY = 1 << 20
"""So many scores no longer stay in a core's own cache."""


@dataclass(frozen=True)
class Attention:
    """The operations that have one array of scores in common, each kind in the block's order."""

    scores: tuple[ArrayOp, ...]
    statistics: tuple[ReduceOp, ...]
    """The sinks that are reductions."""
    matmuls: tuple[MatmulOp, ...]
    """The other sinks."""

    @property
    def sinks(self) -> tuple[ArrayOp, ...]:
        return *self.statistics, *self.matmuls

    @property
    def values(self) -> set[SSAValue]:
        return {op.result for op in self.scores}


def attentions(block: Block, likely: Mapping[str, int]) -> list[Attention]:
    found: list[Attention] = []
    taken: set[Operation] = set()
    for scores in _candidates(block, likely):
        attention = _with_sinks(scores)
        if attention and taken.isdisjoint(scores) and _pays(attention, likely):
            found.append(attention)
            taken.update(attention.sinks)
    return found


def are_many(shape: Shape, likely: Mapping[str, int]) -> bool:
    """Whether scores of that shape have long rows, and do not stay in a core's cache."""
    *_, queries, keys = lengths = [size.evaluate(likely) for size in shape]
    return min(queries, keys) > WIDEST_HEAD and math.prod(lengths) >= _MANY


def in_blocks(block: Block, likely: Mapping[str, int]) -> list[Attention]:
    """The attention that a CPU takes by blocks of rows, in its gradient too."""
    return [attention for attention in attentions(block, likely) if _is_blocked(attention, likely)]


def _is_blocked(attention: Attention, likely: Mapping[str, int]) -> bool:
    """Short rows are cheaper to store than to compute twice, unless a mask saves half the work."""
    shape = attention.scores[0].array.shape
    is_by_rows = all(op.axes.data == (op.array.rank - 1,) for op in attention.statistics)
    if not (is_by_rows and are_many(shape, likely)):
        return False
    operands = (x for op in attention.scores for x in op.operands)
    is_masked = any(isinstance(x.owner, IotaOp) for x in reachable(operands, elementwise_sources))
    return is_masked or min(size.evaluate(likely) for size in shape[-2:]) >= _LONG


def elementwise_sources(value: SSAValue) -> Sequence[SSAValue]:
    return op.operands if isinstance(op := value.owner, PointwiseOp | ViewOp | GatherOp) else ()


def sinks_in(func: FuncOp) -> set[Operation]:
    """Those of all its attention, which no pass may cut into runs."""
    likely = func.likely_values()
    return {op for block in func.blocks() for x in attentions(block, likely) for op in x.sinks}


def _candidates(block: Block, likely: Mapping[str, int]) -> Iterator[list[ArrayOp]]:
    links: nx.Graph[ArrayOp] = nx.Graph()
    for op in block.ops:
        if isinstance(op, MatmulOp):
            is_long = min(size.evaluate(likely) for size in op.array.shape[-2:]) >= _SHORTEST
            if is_long and _is_head(op.depth) and op.array.dtype is F32:
                links.add_node(op)
        elif isinstance(op, ArrayOp):
            sources = [x.owner for x in op.operands if x.owner in links]
            if all(_keeps_long_axes(op, source) for source in sources):  # type: ignore[arg-type]
                links.add_edges_from((source, op) for source in sources)  # type: ignore[misc]
    position = {op: k for k, op in enumerate(links)}
    return (sorted(ops, key=position.__getitem__) for ops in nx.connected_components(links))


def _is_head(size: Expr) -> bool:
    return size.is_constant and 0 < size.offset <= WIDEST_HEAD


def _keeps_long_axes(op: ArrayOp, source: ArrayOp) -> bool:
    """Whether they stay the last two. A reshape may join the first of them to the batch."""
    rank, before, after = op.array.rank, source.array.shape, op.array.shape
    if isinstance(op, TransposeOp):
        return set(op.axes.data[-2:]) == {rank - 2, rank - 1}
    if isinstance(op, ReshapeOp):
        return rank >= 2 and before[-1] == after[-1] and after[-2] != 1
    is_real = op.array.dtype.kind not in "cV"
    return isinstance(op, PointwiseOp | BroadcastOp) and is_real and before[-2:] == after[-2:]


def _with_sinks(scores: list[ArrayOp]) -> Attention | None:
    """None if anything else reads the scores."""
    block, values = scores[0].parent, set[SSAValue](op.result for op in scores)
    readers = {use.operation for value in values for use in value.uses}
    sinks = readers - {op for op in scores if not isinstance(op, MatmulOp)}
    if not sinks.isdisjoint(scores):
        return None
    if not all(op.parent is block and _is_sink(op, values) for op in sinks):
        return None
    assert block is not None
    statistics = tuple(op for op in block.ops if op in sinks and isinstance(op, ReduceOp))
    matmuls = tuple(op for op in block.ops if op in sinks and isinstance(op, MatmulOp))
    return Attention(tuple(scores), statistics, matmuls)


def _is_sink(op: Operation, scores: set[SSAValue]) -> bool:
    if isinstance(op, MatmulOp):
        width = op.array.shape[-1 if op.left in scores else -2]
        is_once = (op.left in scores) != (op.right in scores)
        return is_once and width != 1 and _is_head(width) and op.array.dtype is F32
    if not isinstance(op, ReduceOp) or op.run or op.kind.data not in ("sum", "max", "min"):
        return False
    return max(op.axes.data) >= op.array.rank - 2


def _pays(attention: Attention, likely: Mapping[str, int]) -> bool:
    """Two layers with an activation between them have the same structure, but few rows to share."""
    values = attention.values
    seeds = [op for op in attention.scores if isinstance(op, MatmulOp)]
    read = [x for op in attention.matmuls for x in op.operands if x in values]
    if not read or len(values) > _MOST_OPERATIONS or _tests_for_extreme(attention):
        return False
    if len({frozenset(array_of(x).shape[-2:]) for x in (*read, *(s.result for s in seeds))}) > 1:
        return False
    for op in attention.matmuls:
        width = op.array.shape[-1 if op.left in values else -2]
        rows, sweep = op.array.size.evaluate(likely) // width.offset, op.depth.evaluate(likely)
        if rows < _ENOUGH_ROWS and sweep > max(4 * rows, _LONG):
            return False
    shortest = min(size.evaluate(likely) for size in seeds[0].array.shape[-2:])
    is_large = shortest >= max(_LONG, 8 * seeds[0].depth.offset)
    return is_large or any(shift_of(op) for op in attention.scores)


def following(ops: Iterable[Operation]) -> set[Operation]:
    """These, and all that is computed from them."""
    return reachable(ops, lambda op: (use.operation for x in op.results for use in x.uses))


def exp_of_difference(op: object) -> Sequence[SSAValue]:
    """`a` and `b`, if this is `exp(a - b)`; or else nothing."""
    inner = op.args[0].owner if isinstance(op, operation("exp")) else None
    return inner.args if isinstance(inner, operation("subtract")) else ()


def shift_of(op: object) -> SSAValue | None:
    """What is taken from each row, if this is `exp(scores - that)`."""
    terms = exp_of_difference(op)
    return terms[1] if terms and is_row_value(terms[1]) else None


def is_row_value(value: SSAValue) -> bool:
    """Whether it is the same along the last axis."""
    return array_of(unbroadcast(value)).shape[-1:] in ((), (1,))


def unbroadcast(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, BroadcastOp):
        value = op.source
    return value


def _tests_for_extreme(attention: Attention) -> bool:
    """Which score is the largest cannot be asked of a copy, which may round differently."""
    extremes = {op for op in attention.statistics if op.kind.data != "sum"}
    tests = (op for op in attention.scores if isinstance(op, ElementwiseOp) and op.row.predicate)
    return not extremes.isdisjoint(behind_views(x).owner for op in tests for x in op.operands)
