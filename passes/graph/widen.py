"""Decides where 16-bit floats round before fusion does, so that fusion cannot change a result."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp, PureOp
from opc.dialects.builder import Builder, Value
from opc.dialects.custom import CallOp
from opc.dialects.elementwise import BitcastOp, CastOp, DemoteOp, ElementwiseOp, working_dtype
from opc.dialects.function import FuncOp
from opc.dialects.gufunc import GufuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.sources import ConstantOp, FullOp
from opc.dialects.views import SliceOp, UpdateSliceOp, ViewOp
from opc.passes.analysis.movements import Movements
from opc.passes.base import FunctionPass, apply_patterns, erase_unused
from opc.runtime.types.dtypes import F32


@dataclass(frozen=True)
class Widen(FunctionPass):
    """Computes 16-bit floats in float32, rounding at casts, stores, matmuls and `isinf`."""

    name = "widen"

    def run(self, func: FuncOp) -> None:
        apply_patterns(func, _RoundOperands())
        _widen(func.block, {})
        erase_unused(func)


class _RoundOperands(RewritePattern):
    """Matrix cores take 16 bits, and so that a result does not depend on the target, all do.

    An element is rounded once, before any view repeats it.
    """

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter: PatternRewriter) -> None:
        for k, operand in enumerate(op.operands if op.array.dtype.is_half else ()):
            movements = Movements(operand)
            rounded = {x: _rounded(x) for x in movements.sources}
            if any(old is not new for old, new in rounded.items()):
                op.operands[k] = movements.repeated(rounded)


def _rounded(value: SSAValue) -> SSAValue:
    op = value.owner
    if not isinstance(op, PureOp) or isinstance(op, FullOp) or op.parent is None:
        return value
    return Value(Builder(op.parent, op.next_op, op.location), value).rounded().ssa


def _widen(block: Block, outer: Mapping[SSAValue, SSAValue]) -> None:
    wide = dict(outer)
    computed = set(outer)
    """Those whose 16-bit value is not to be used, since the wide one takes its place."""

    def widened(builder: Builder, value: SSAValue) -> Value:
        if array_of(value).dtype.is_half and value not in wide:
            wide[value] = Value(builder, value).cast(F32).ssa
        return Value(builder, wide.get(value, value))

    for op in list(block.ops):
        builder = Builder.replacing(op)
        is_narrow = isinstance(op, ConstantOp | UpdateSliceOp | GufuncOp)
        if not isinstance(op, PureOp) or is_narrow or _only_stores(op, computed):
            view = _view_of_memory(op.part, computed) if isinstance(op, UpdateSliceOp) else None
            op.operands = [_narrowed(wide[x], x, op) if x in computed else x for x in op.operands]
            if view:
                op.operands[1] = view
            for region in op.regions:
                _widen(region.block, {x: wide[x] for x in computed})
        elif any(array.dtype.is_half for array in (*op.arrays, *op.inputs)):
            found = _all_in_float32(op, builder, [widened(builder, x) for x in op.operands])
            for old, new in zip(op.results, found, strict=True):
                if array_of(old).dtype.is_half:
                    wide[old] = new.ssa
                    computed.add(old)
                else:
                    old.replace_all_uses_with(new.ssa)


def _view_of_memory(value: SSAValue, computed: set[SSAValue]) -> SSAValue | None:
    """The slice of a stored array that it is, which can be copied with no conversion."""
    if isinstance(op := value.owner, CastOp) and op.inputs[0] == op.array:
        value = op.operands[0]
    is_stored = isinstance(view := value.owner, SliceOp) and view.source not in computed
    return value if is_stored else None


def _only_stores(op: Operation, computed: set[SSAValue]) -> bool:
    """Whether it puts rounded values in an array in memory, which need not be converted whole."""
    if not isinstance(op, ScatterOp) or op.kind.data != "set" or op.operands[0] in computed:
        return False
    values = op.operands[1]
    while isinstance(values.owner, ViewOp):
        values = values.owner.source
    return Value(Builder.replacing(op), values).is_rounded


def _narrowed(wide: SSAValue, like: SSAValue, user: Operation) -> SSAValue:
    """At the line that computed it, since a yield has none."""
    assert user.parent is not None and isinstance(like.owner, Operation)
    builder = Builder(user.parent, user, like.owner.location)
    return Value(builder, wide).cast(array_of(like).dtype).ssa


def _all_in_float32(op: PureOp, builder: Builder, operands: list[Value]) -> list[Value]:
    if isinstance(op, ArrayOp):
        return [_in_float32(op, builder, operands)]
    arrays = [Array(working_dtype(array.dtype), array.shape) for array in op.arrays]
    return builder.remake_all(op, operands, arrays)


def _in_float32(op: ArrayOp, builder: Builder, operands: list[Value]) -> Value:
    dtype, shape = op.array.dtype, op.array.shape
    if isinstance(op, DemoteOp):
        return operands[0].broadcast(shape)
    if isinstance(op, FullOp):
        return builder.full(op.scalar().item(), F32, shape)
    if isinstance(op, CastOp) and dtype.is_half:
        return operands[0].cast(dtype).cast(F32).broadcast(shape)
    if isinstance(op, ElementwiseOp) and op.keeps_16_bits:
        rounded = [x.cast(op.inputs[0].dtype) for x in operands]
        if op.row.predicate:
            return builder.remake(op, [x.cast(F32) for x in rounded], op.array)
        return builder.remake(op, rounded, op.array).cast(F32)
    if isinstance(op, CallOp | BitcastOp):  # These see memory, in the dtype that they asked for.
        narrow = (x.promote(given.dtype) for x, given in zip(operands, op.inputs, strict=True))
        return builder.remake(op, narrow, op.array).promote(working_dtype(dtype))
    return builder.remake(op, operands, Array(working_dtype(dtype), shape))
