"""Short ways to build a tile's scratch, its accesses, and loops that unroll."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Array, Number, array_of
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import ForOp, IfOp, LoadOp, ScratchOp, StoreOp, ViewOp
from opc.dialects.sources import FullOp
from opc.runtime.types.dtypes import DType


def scratch(name: str, dtype: DType, count: int, *, shared: bool = False) -> ScratchOp:
    op = ScratchOp.make(results=[Array(dtype, (Expr.of(count),))], shared=shared or None)
    op.buffer.name_hint = name
    return op


def load(buffer: SSAValue, at: Expr, *, aligned: bool = True) -> LoadOp:
    dtype = array_of(buffer).dtype
    return LoadOp.make([buffer], [Array(dtype)], offset=at * dtype.size, aligned=aligned or None)


def store(
    buffer: SSAValue, at: Expr, value: SSAValue, *, aligned: bool = True, swizzled: bool = False
) -> StoreOp:
    offset = at * array_of(buffer).dtype.size
    return StoreOp.make(
        [buffer, value], offset=offset, aligned=aligned or None, swizzled=swizzled or None
    )


def fill(buffer: SSAValue, at: Expr, value: float = 0) -> list[Op]:
    dtype = array_of(buffer).dtype
    number = Number.spell(float(value) if dtype.kind == "f" else int(value))
    full = FullOp.make(results=[Array(dtype)], value=number)
    return [full, store(buffer, at, full.result)]


def matrix(buffer: SSAValue, at: Expr, shape: tuple[int, int], steps: tuple[int, int]) -> ViewOp:
    dtype = array_of(buffer).dtype
    array = Array(dtype, tuple(map(Expr.of, shape)))
    strides = tuple(Expr.of(step * dtype.size) for step in steps)
    return ViewOp.make([buffer], [array], offset=at * dtype.size, strides=strides)


def unrolled(counts: Mapping[str, Expr], body: Sequence[Operation]) -> Op:
    most = max(count.offset for count in counts.values())
    return ForOp.make(body=body, over=tuple(counts.items()), unroll=most)


def guarded(facts: Facts, conditions: Sequence[Condition], body: list[Op]) -> list[Op]:
    unsure = tuple(condition for condition in conditions if not facts.decide(condition))
    return [IfOp.make(body=body, that=unsure)] if unsure else body
