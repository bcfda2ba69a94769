"""A view as a narrower dtype is shifts and casts. Of an array in memory, it is only a load."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.base import ArrayOp
from opc.dialects.elementwise import BitcastOp, CastOp, ElementwiseOp
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LoadOp, ParallelOp, accesses, is_scratch, is_write, loops_around
from opc.dialects.sources import SizeOp
from opc.passes.base import FunctionPass


@dataclass(frozen=True)
class NarrowLoads(FunctionPass):
    """In an elementwise nest, loads just those bytes of an element that a shift and a cast keep."""

    name = "narrow-loads"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        for nest in [op for op in func.walk() if isinstance(op, ParallelOp)]:
            ops = list(nest.block.ops)
            if any(op.regions for op in ops):
                continue
            if [op for op in ops if isinstance(op, CastOp) and _narrow(op, nest, func)]:
                for op in reversed(list(nest.block.ops)):
                    if isinstance(op, ArrayOp | LoadOp) and not op.results[0].uses:
                        Rewriter.erase_op(op)


def _with_same_bits(value: SSAValue) -> object:
    """The operation that it comes from, through conversions that change no bit."""
    while isinstance(op := value.owner, BitcastOp | CastOp):
        old, new = op.inputs[0].dtype, op.array.dtype
        if isinstance(op, CastOp) and not (old.is_integer and new.is_integer):
            break
        if old.size != new.size:
            break
        value = op.operands[0]
    return op


def _narrow(cast: CastOp, nest: ParallelOp, func: FuncOp) -> bool:
    shift = cast.operands[0].owner
    if not isinstance(shift, ElementwiseOp) or shift.row.name != "bitwise_right_shift":
        return False
    load, amount = _with_same_bits(shift.operands[0]), shift.operands[1].owner
    while isinstance(amount, CastOp) and amount.array.dtype.is_integer:
        amount = amount.operands[0].owner  # It is used only if it is small enough for any of them.
    if not (isinstance(load, LoadOp) and isinstance(amount, SizeOp) and _may_narrow(load, nest)):
        return False
    facts = func.facts().inside(loops_around(load))
    start = _first_byte(amount.value.data, load.element.dtype.size - cast.array.dtype.size, facts)
    is_visible = amount.value.data.names <= {*nest.extents, *load.offset.data.names}
    if start is None or not (is_visible and cast.array.dtype.is_integer):
        return False
    narrow = LoadOp.make(
        [load.buffer],
        [cast.array],
        offset=facts.simplify(load.offset.data + start),
        mask=load.mask.data if load.mask else None,
        narrow=True,
    )
    Rewriter.insert_op(narrow, InsertPoint.before(load))
    Rewriter.replace_op(cast, (), [narrow.result])
    return True


def _may_narrow(load: LoadOp, nest: ParallelOp) -> bool:
    """What finds that a store and a load meet takes them to be of one size."""
    is_written = any(is_write(op) and op.buffer is load.buffer for op in accesses(nest))
    is_plain = not (
        is_written or load.fill or is_scratch(load.buffer) or load.element.dtype.is_half
    )
    return is_plain and load.parent is nest.block


def _first_byte(bits: Expr, most: int, facts: Facts) -> Expr | None:
    start, rest = bits.split_multiples(Expr.of(8))
    is_inside = facts.nonnegative(start) and facts.nonnegative(most - start)
    return start if rest == 0 and is_inside else None
