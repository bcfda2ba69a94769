"""Labels are 64-bit integers, so a loop that looks for one would get half the lanes.

Two such integers are equal if both of their halves are, and each half is a load of its own.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Builder
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, LoadOp, accesses, is_scratch, is_write, launches
from opc.dialects.sources import FullOp
from opc.passes.base import FunctionPass
from opc.runtime.types.dtypes import I64, U32

_JOINS = {"equal": "bitwise_and", "not_equal": "bitwise_or"}

_WORTH_THE_LANES = 16
"""The cost of a kernel's arithmetic. With less, the shuffles take what the lanes give."""


@dataclass(frozen=True)
class HalveEqualities(FunctionPass):
    """Compares labels in halves, where nothing else in their loop is as wide."""

    name = "halve-equalities"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for launch in (launch for launch in launches(func) if not launch.inlined):
            tests = [op for op in launch.walk() if _is_wide_equality(op)]
            for block in dict.fromkeys(op.parent for op in tests if op.parent):
                own = [op for op in block.ops if _is_wide_equality(op)]
                if _gains(list(block.ops), own, launch):
                    for op in own:
                        assert isinstance(op, ElementwiseOp)
                        _halve(op)


def _is_wide_equality(op: Operation) -> bool:
    return isinstance(op, ElementwiseOp) and op.row.name in _JOINS and op.inputs[0].dtype is I64


def _gains(ops: list[Operation], tests: list[Operation], launch: LaunchOp) -> bool:
    written = {op.buffer for op in accesses(launch) if is_write(op)}

    def has_halves(op: object) -> bool:
        if not isinstance(op, LoadOp):
            return isinstance(op, FullOp)
        return not (op.mask or op.narrow or is_scratch(op.buffer) or op.buffer in written)

    if any(op.regions for op in ops) or not all(
        has_halves(x.owner) for t in tests for x in t.operands
    ):
        return False
    others = [op for op in ops if op not in tests]
    values = (x for op in others for x in op.operands if not array_of(x).rank)
    cost = sum(op.cost for op in launch.walk() if isinstance(op, ArrayOp))
    return cost >= _WORTH_THE_LANES and all(array_of(x).dtype.size <= 4 for x in values)


def _halve(test: ElementwiseOp) -> None:
    builder, operands = Builder.replacing(test), test.operands[:]
    low, high = (
        a.apply(test.row.name, b)
        for a, b in (builder.wrap(_half(x, k) for x in operands) for k in range(2))
    )
    Rewriter.replace_op(test, (), [low.apply(_JOINS[test.row.name], high).ssa])
    for x in dict.fromkeys(operands):
        if not x.uses and isinstance(x.owner, Operation):
            Rewriter.erase_op(x.owner)


def _half(value: SSAValue, k: int) -> SSAValue:
    """It stands where the whole does, which may be outside the loop."""
    op = value.owner
    assert isinstance(op, FullOp | LoadOp)
    builder = Builder.replacing(op)
    if isinstance(op, FullOp):
        return builder.full(int(op.value.value) >> 32 * k & 0xFFFFFFFF, U32).ssa
    offset = op.offset.data + 4 * k
    half = LoadOp.make([op.buffer], [Array(U32)], offset=offset, narrow=True, half=k)
    builder.insert(half)
    return half.result
