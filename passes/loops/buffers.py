"""Buffers at stage `kernel`: their layouts, and the plain launches that fill them."""

from __future__ import annotations

from collections.abc import Container, Mapping

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, Text, array_of
from opc.dialects.builder import Builder
from opc.dialects.expr import Expr, Index, dense_strides, dot
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, LaunchOp, LoadOp, ParallelOp, StoreOp
from opc.passes.analysis.domain import Point

Strides = Mapping[SSAValue, tuple[Expr, ...]]
"""Of the buffers that the caller lays out. The others are in C order."""


def layouts(func: FuncOp) -> Strides:
    described = (*func.parameters.data, *func.outputs())
    values = (*func.block.args, *func.returns.operands)
    return {value: each.strides for value, each in zip(values, described, strict=True)}


def follows(launch: LaunchOp, before: LaunchOp) -> bool:
    """Whether only allocations stand between them."""
    op = launch.prev_op
    while isinstance(op, AllocOp):
        op = op.prev_op
    return op is before


def parts_of(value: SSAValue) -> range:
    """A complex number has two, which kernels load, compute and store as real ones."""
    return range(1 + array_of(value).dtype.is_complex)


def offset_in(buffer: SSAValue, index: Index, strides: Strides, part: int = 0) -> Expr:
    array = array_of(buffer)
    whole = dot(index, strides.get(buffer) or dense_strides(array.shape, array.dtype.size))
    return whole + array.dtype.real.size if part else whole


def allocate(array: Array, before: Operation) -> SSAValue:
    Builder.replacing(before).insert(alloc := AllocOp.make(results=[array], at=before.location))
    return alloc.buffer


def copy_launch(
    source: SSAValue,
    target: SSAValue,
    strides: Strides,
    taken: Container[str],
    at: LocationAttr,
    *,
    row: Index = (),
) -> LaunchOp:
    """Fills the target, or one row of it, from the start of the source."""
    array = array_of(target)
    whole = Point.covering(array.shape[len(row) :], Facts(), taken)
    index, place = whole.index, (*row, *whole.index)
    loads, stores, element = list[LoadOp](), list[StoreOp](), Array(array.dtype.real)
    for part in parts_of(target):
        start, end = (
            offset_in(source, index, strides, part),
            offset_in(target, place, strides, part),
        )
        imag = bool(part) or None
        loads.append(load := LoadOp.make([source], [element], offset=start, index=index, imag=imag))
        stores.append(
            StoreOp.make([target, load.result], at=at, offset=end, index=place, imag=imag)
        )
    nest = ParallelOp.make(body=[*loads, *stores], over=whole.domain.axes)
    return LaunchOp.make(body=[nest], title="")


def transfer(
    source: SSAValue, start: Expr, target: SSAValue, offset: Expr, part: int = 0
) -> list[Operation]:
    """Copies one element, or that part of a complex one."""
    element, imag = Array(array_of(source).dtype.real), bool(part) or None
    load = LoadOp.make([source], [element], offset=start, imag=imag)
    return [load, StoreOp.make([target, load.result], offset=offset, imag=imag)]


def size_launch(cell: SSAValue, value: Expr) -> LaunchOp:
    """Stores a size in a cell."""
    nest = ParallelOp.make(body=(), over=())
    number = Builder(nest.block).size(value)
    nest.block.add_op(StoreOp.make([cell, number.ssa], offset=Expr.of(0), index=()))
    return LaunchOp.make(body=[nest], title="")


def name_launches(func: FuncOp) -> None:
    launches = kernel.launches(func)
    for number, launch in enumerate(launches):
        launch.title = Text(kernel.title(func, number, len(launches), launch.block.last_op))
