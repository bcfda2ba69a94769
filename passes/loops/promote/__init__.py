"""Keeps a kernel's scalars and tiny arrays in variables, and finds room for the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, Size, array_of
from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Expr, ceil_div, dense_strides, dot, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AccessOp,
    AllocOp,
    Axes,
    LaunchOp,
    LoadOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
)
from opc.dialects.signature import fresh_name
from opc.passes.analysis import costs
from opc.passes.analysis.bounds import Bounds, ranges_in
from opc.passes.analysis.iterations import is_local
from opc.passes.base import TargetPass
from opc.passes.loops.buffers import transfer
from opc.passes.loops.promote.chains import shorten_chains
from opc.passes.loops.promote.forward import forward_stores
from opc.passes.loops.promote.recurrences import carry_in_variables
from opc.passes.loops.promote.unroll import unroll_tiny_loops
from opc.passes.loops.promote.wrapping import wrap_in_bindings
from opc.runtime.targets import Target

_ON_STACK, _IN_A_THREAD = 8192, 256
"""The most bytes of a temporary that is scratch, on a CPU and on a GPU."""
_LINE = 64


@dataclass(frozen=True)
class Promote(TargetPass):
    """Moves the temporaries of a kernel that holds loops into variables, scratch or workspace."""

    name = "promote"

    def run(self, func: FuncOp) -> None:
        if not (launches := [launch for launch in kernel.launches(func) if launch.inlined]):
            return
        facts, likely = func.facts(), func.likely_values()
        for launch in launches:
            ops = [op for op in launch.walk() if isinstance(op, Op)]
            taken = {*likely, *(n for op in ops for n in (*op.variables(), *op.defines()))}
            nest = next(op for op in ops if isinstance(op, ParallelOp))
            unroll_tiny_loops(nest, taken)
            forward_stores(nest)
            _make_variables(nest, func.returns.updated.values())
            wrap_in_bindings(nest)
            forward_stores(nest)
            carry_in_variables(nest, facts)
            shorten_chains(nest)
            _place_temporaries(launch, nest, facts, self.target, fresh_name("slot", taken))


def _make_variables(nest: ParallelOp, updates: Container[SSAValue]) -> None:
    """An argument that is updated stays in memory, where an error must leave it."""
    users: dict[SSAValue, list[Op]] = defaultdict(list)
    for op in nest.block.walk():
        if isinstance(op, AccessOp | kernel.Statement) and op.operands:
            users[op.operands[0]].append(op)
    for buffer, ops in users.items():
        is_written = any(isinstance(op, StoreOp) for op in ops)
        is_shared = (
            is_written and not is_local(buffer, nest) and (nest.extents or buffer in updates)
        )
        if not is_shared and _is_in_pieces(buffer, ops):
            _split(buffer, ops, nest)
            continue
        for op in (op for op in ops if isinstance(op, kernel.Statement)):
            op.operands = [variable := _declare(buffer, InsertPoint.before(op))]
            Rewriter.insert_op(transfer(buffer, ZERO, variable, ZERO), InsertPoint.before(op))


def _is_in_pieces(buffer: SSAValue, ops: Sequence[Op]) -> bool:
    """Whether it is tiny, and each use names one element outright."""
    array, accesses = array_of(buffer), [op for op in ops if isinstance(op, AccessOp)]
    if array.dtype.is_custom or not costs.is_tiny(array.size) or array.size == 0:
        return False
    if any(isinstance(x, kernel.ViewOp) for x in accesses):
        return False
    return all(
        x.offset.data.is_constant and not (isinstance(x, LoadOp) and x.mask) for x in accesses
    )


def _declare(buffer: SSAValue, place: InsertPoint) -> SSAValue:
    Rewriter.insert_op(
        variable := ScratchOp.make(results=[Array(array_of(buffer).dtype.real)]), place
    )
    variable.buffer.name_hint = buffer.name_hint
    return variable.buffer


def _split(buffer: SSAValue, ops: Sequence[Op], nest: ParallelOp) -> None:
    """One from outside the nest is read at its start, and written back at its end."""
    elements: dict[Expr, list[Op]] = defaultdict(list)
    for op in ops:
        elements[op.offset.data if isinstance(op, AccessOp) else ZERO].append(op)
    home = buffer.owner if is_local(buffer, nest) else None
    for offset, users in elements.items():
        place = (
            InsertPoint.before(home)
            if isinstance(home, Operation)
            else InsertPoint.at_start(nest.block)
        )
        variable = _declare(buffer, place)
        if home is None:
            Rewriter.insert_op(transfer(buffer, offset, variable, ZERO), place)
            if any(isinstance(op, StoreOp) for op in users):
                nest.block.add_ops(transfer(variable, ZERO, buffer, offset))
        for op in users:
            op.operands[0] = variable
            if isinstance(op, AccessOp):
                op.offset = Size(ZERO)
    if isinstance(home, Operation):
        Rewriter.erase_op(home)


def _place_temporaries(
    launch: LaunchOp, nest: ParallelOp, facts: Facts, target: Target, slot: str
) -> None:
    """What is too large for scratch has a share of the workspace for each thread."""
    bounds, iterations = Bounds(ranges_in(launch), facts), product(nest.extents.values())
    shares, share = (
        iterations,
        dot(map(Expr.of, nest.extents), dense_strides(tuple(nest.extents.values()), 1)),
    )
    if nest.extents and not target.is_gpu:
        shares, share = facts.minimum(iterations, 4 * target.cores), Expr.of(slot)
    for alloc in [op for op in launch.walk() if isinstance(op, AllocOp)]:
        dtype, size = array_of(alloc.buffer).dtype, bounds.most_bytes(array_of(alloc.buffer))
        assert size is not None
        if size.is_constant and size.offset <= (_IN_A_THREAD if target.is_gpu else _ON_STACK):
            length = Expr.of(max(size.offset // dtype.real.size, 1))
            Rewriter.replace_op(alloc, ScratchOp.make(results=[Array(dtype.real, (length,))]))
            continue
        pitch = ceil_div(size, _LINE * dtype.size) * _LINE
        room = Array(dtype, (facts.maximum(shares, 0), pitch))
        Rewriter.insert_op(
            new := AllocOp.make(results=[room], at=alloc.location, private=True),
            InsertPoint.before(launch),
        )
        for access in (use.operation for use in alloc.buffer.uses):
            assert isinstance(access, AccessOp)
            access.offset = Size(access.offset.data + share * pitch * dtype.size)
        Rewriter.replace_op(alloc, (), [new.buffer])
        nest.slots = Axes(((slot, shares),)) if share.name == slot else None
