"""Outlines the kernels that `planner.py` chooses."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import PassFailedException

from opc.dialects.attributes import array_of
from opc.dialects.backward import VjpOp
from opc.dialects.base import ArrayOp, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.custom import CallOp
from opc.dialects.elementwise import PointwiseOp
from opc.dialects.function import FuncOp, FusionOp, YieldOp
from opc.dialects.masks import NonzeroOp
from opc.dialects.nn.base import CompositeOp
from opc.dialects.order import OrderOp, SearchsortedOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import BroadcastOp, StridedView
from opc.passes.analysis.overwrites import has_statements
from opc.passes.base import TargetPass, erase_unused, move, outermost
from opc.passes.fusion.groups import FusionGroup
from opc.passes.fusion.planner import Planner, producer
from opc.passes.fusion.segments import Segments
from opc.passes.fusion.sink import sink_cheap_values


@dataclass(frozen=True)
class Fuse(TargetPass):
    """Groups operations into kernels, through views, concats and reductions."""

    name = "fuse"
    stage = "graph"
    lowers_to = "fused"

    def run(self, func: FuncOp) -> None:
        for op in statements(func.block):
            if earlier := _pass_needed_by(op):
                raise PassFailedException(f"fuse cannot take {op.name} yet; run {earlier} first")
        erase_unused(func)
        facts, likely, in_place = func.facts(), func.likely_values(), has_statements(func)
        if in_place:
            sink_cheap_values(func, likely)
            erase_unused(func)
        _gather_constants(func)
        if not in_place:
            _give_results_their_own_values(func)
        _copy_numbers_for_calls(func)
        for block in func.blocks():
            segments = Segments(block, facts, likely, in_place=in_place)
            _fuse(segments, Planner(segments, self.target))


def _fuse(segments: Segments, planner: Planner) -> None:
    block, ops = segments.block, list(segments.block.ops)
    position = {op: k for k, op in enumerate(ops)}
    stored: dict[SSAValue, SSAValue] = {}
    for kernel in planner.plan():
        fusion = _outline(kernel, block, position, stored)
        block.insert_op_before(fusion, segments.ends[kernel.segment])
    for value, result in stored.items():
        value.replace_all_uses_with(result)
    for op in reversed(ops):
        if isinstance(op, ArrayOp) and op.is_unused:
            block.erase_op(op)


def _pass_needed_by(op: Operation) -> str | None:
    if isinstance(op, VjpOp):
        return "differentiate"
    if isinstance(op, CompositeOp):
        return "decompose"
    if isinstance(op, NonzeroOp):
        return "expand-nonzero"
    if isinstance(op, SearchsortedOp) or (isinstance(op, OrderOp) and op.inputs[0].dtype.size < 4):
        return "lower-sorts"
    if isinstance(op, PointwiseOp) and op.array.dtype.is_half and not op.keeps_16_bits:
        return "widen"
    return "split-reductions" if isinstance(op, ReduceOp) and len(op.axes.data) > 1 else None


def _gather_constants(func: FuncOp) -> None:
    """A call passes each to the function as a whole."""
    for op in statements(func.block):
        if isinstance(op, ConstantOp) and op.parent is not func.block:
            move(op, InsertPoint.before(outermost(op)))


def _give_results_their_own_values(func: FuncOp) -> None:
    """A result never shares memory with an argument, a constant or another result."""
    builder = Builder.replacing(func.returns)
    results: dict[SSAValue, None] = {}
    for value in func.returns.operands:
        if value in results or producer(value, func.block) is None:
            value = builder.make(BroadcastOp, [Value(builder, value)], array_of(value)).ssa
        results[value] = None
    func.returns.operands = list(results)


def _copy_numbers_for_calls(func: FuncOp) -> None:
    """A Python number is on the host's stack, where an external kernel may be unable to read it."""
    parameters = zip(func.block.args, func.parameters.data, strict=True)
    numbers: set[SSAValue] = {argument for argument, parameter in parameters if parameter.weak}
    for op in statements(func.block):
        if isinstance(op, StridedView) and op.source in numbers:
            numbers.add(op.result)
        elif isinstance(op, CallOp):
            operands = Builder.replacing(op).wrap(op.operands)
            op.operands = [(x.alias() if x.ssa in numbers else x).ssa for x in operands]


def _outline(
    kernel: FusionGroup,
    block: Block,
    position: dict[Operation, int],
    stored: dict[SSAValue, SSAValue],
) -> FusionOp:
    """`stored` maps what earlier kernels store to their results, and gains this one's."""
    stores = sorted(kernel.stores, key=lambda value: position[value.owner])  # type: ignore[index]
    is_plain = all(array_of(value).shape == kernel.shape for value in stores)
    fusion = FusionOp.make(
        results=map(array_of, stores),
        body=(),
        over=None if is_plain else kernel.shape,
        rows=kernel.rows,
        notes=tuple(dict.fromkeys(kernel.notes)) or None,
    )
    values: dict[SSAValue, SSAValue] = {}
    for op in sorted(kernel.ops, key=position.__getitem__):
        assert isinstance(op, ArrayOp)
        for x in (x for x in op.operands if x not in values and producer(x, block)):
            # What is neither computed here nor stored is a piece of a concat that is never read.
            values[x] = stored.get(x) or Builder(fusion.block).blank(array_of(x)).ssa
        fusion.block.add_op(op.clone(values))
    fusion.block.add_op(YieldOp.make([values[value] for value in stores]))
    stored.update(zip(stores, fusion.results, strict=True))
    return fusion
