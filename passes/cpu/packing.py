"""Brings weights into the order in which a kernel reads them.

A constant is packed when the program is loaded. Any other array takes a launch in front of its
reader, which is worth it only if that reads it many times.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Builder
from opc.dialects.expr import (
    ZERO,
    Expr,
    ceil_div,
    dense_strides,
    dot,
    product,
    unravel,
)
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, LoadOp, PanelsOp, ParallelOp, StoreOp
from opc.dialects.signature import fresh_name
from opc.dialects.sources import ConstantOp
from opc.passes.analysis.domain import Axis, factorise
from opc.passes.base import outermost
from opc.passes.loops.buffers import allocate, transfer

_PANEL, _COLUMN = "<panel>", "<column>"


def is_constant(load: LoadOp) -> bool:
    return isinstance(load.buffer.owner, ConstantOp)


def may_pack_ahead(load: LoadOp, launch: LaunchOp) -> bool:
    """Whether a launch in front of that one would find the same elements."""
    written = (x.buffer for x in kernel.accesses(launch) if kernel.is_write(x))
    return not (launch.inlined or load.is_of_complex) and load.buffer not in written


@dataclass(frozen=True)
class Packing:
    """A load's elements, as matrices in panels. Their rows and columns may have several axes."""

    load: LoadOp
    offset: int
    batch: Mapping[str, Expr]
    rows: Mapping[str, Expr]
    columns: Mapping[str, Expr]
    strides: Mapping[str, int]
    _made: dict[tuple[int, int], SSAValue] = field(default_factory=dict)

    @staticmethod
    def of(
        load: LoadOp,
        batch: Mapping[str, Expr],
        rows: Mapping[str, Expr],
        column: Axis,
        facts: Facts,
    ) -> Packing | None:
        """If it reads through static strides. Axes that it ignores are left out."""
        if load.mask or load.narrow or load.element.dtype.is_custom:
            return None
        columns, value = factorise(column, [load.offset.data], facts, load.offset.data.names)
        offset = facts.inside(columns).simplify(load.offset.data.substitute({column[0]: value}))
        batch, rows = ({k: n for k, n in x.items() if k in offset.names} for x in (batch, rows))
        extents = {**batch, **rows, **columns}
        strides = {name: (offset.linear_in(name) or (offset,))[0] for name in extents}
        is_static = all(x.is_constant for x in (*extents.values(), *strides.values()))
        # A broadcast would grow by being packed.
        if offset.names != extents.keys() or not is_static or 0 in extents.values():
            return None
        numbers = {name: stride.offset for name, stride in strides.items()}
        return Packing(load, offset.offset, batch, rows, columns, numbers)

    @property
    def row(self) -> Expr:
        return dot(map(Expr.of, self.rows), dense_strides(tuple(self.rows.values()), 1))

    def panels(self, reader: LaunchOp, width: int, group: int = 1) -> SSAValue:
        """`[..., panel, row, column]`, or with a `group` that many rows in each column."""
        if (width, group) not in self._made:
            rows, columns = (product(x.values()) for x in (self.rows, self.columns))
            shape = ceil_div(columns, width), ceil_div(rows, group), Expr.of(width * group)
            array = Array(self.load.element.dtype, (*self.batch.values(), *shape))
            pack = self._on_loading if is_constant(self.load) else self._on_each_call
            self._made[width, group] = pack(array, reader, group)
        return self._made[width, group]

    def offset_in(self, panels: SSAValue, panel: Expr, row: Expr, column: Expr = ZERO) -> Expr:
        strides = dense_strides(array_of(panels).shape, array_of(panels).dtype.size)
        return dot((*map(Expr.of, self.batch), panel, row, column), strides)

    def _on_loading(self, array: Array, reader: LaunchOp, group: int) -> SSAValue:
        source, axes = self.load.buffer.owner, (len(self.rows), len(self.columns))
        assert isinstance(source, ConstantOp)
        op = PanelsOp.make(
            results=[array],
            source=source.key.data,
            offset=self.offset,
            shape=tuple(
                n.offset for x in (self.batch, self.rows, self.columns) for n in x.values()
            ),
            strides=tuple(self.strides.values()),
            axes=None if axes == (1, 1) else axes,
            group=None if group == 1 else group,
        )
        Builder.replacing(outermost(reader)).insert(op)
        return op.result

    def _on_each_call(self, array: Array, reader: LaunchOp, group: int) -> SSAValue:
        assert group == 1
        panels, width = allocate(array, reader), array.shape[-1].offset
        whole, rest = divmod(product(self.columns.values()).offset, width)
        nests = [self._copy(panels, 0, whole, width)] if whole else []
        if rest:
            nests += [self._copy(panels, whole, 1, rest), self._clear(panels, whole, rest)]
        assert reader.parent is not None
        taken = {op.title.data for op in reader.parent.ops if isinstance(op, LaunchOp)}
        title = fresh_name(f"{reader.title.data}_weights", taken)
        launch = LaunchOp.make(
            body=nests,
            title=title,
            notes=("it packs weights, which the next kernel reads many times",),
        )
        Rewriter.insert_op(launch, InsertPoint.before(reader))
        return panels

    def _copy(self, panels: SSAValue, first: int, count: int, width: int) -> Operation:
        """That many columns of each of `count` panels. The source is read in its own order."""
        panel, column = self._names()
        loops, index = {panel: Expr.of(count)}, dict[str, Expr]()
        for run in self._dense_runs():
            shape = tuple({**self.batch, **self.rows}[name] for name in run)
            loops[run[-1]] = product(shape)
            for name, at, size in zip(run, unravel(Expr.of(run[-1]), shape), shape, strict=True):
                index[name] = at if self.strides[name] > 0 else size - 1 - at
        loops[column], number = Expr.of(width), Expr.of(panel) + first
        flat = number * array_of(panels).shape[-1] + Expr.of(column)
        index |= zip(self.columns, unravel(flat, tuple(self.columns.values())), strict=True)
        source = self.offset + dot(
            map(index.__getitem__, self.strides), map(Expr.of, self.strides.values())
        )
        target = self.offset_in(panels, Expr.of(_PANEL), self.row, Expr.of(_COLUMN))
        target = target.substitute(index | {_PANEL: number, _COLUMN: Expr.of(column)})
        source = Facts().inside(loops).simplify(source)
        return ParallelOp.make(
            body=transfer(self.load.buffer, source, panels, target), over=tuple(loops.items())
        )

    def _names(self) -> tuple[str, str]:
        column = next(iter(self.columns))
        return f"{column}_panel", column

    def _dense_runs(self) -> Iterator[list[str]]:
        """The axes before the columns, slowest first, with those together that memory has so."""
        extents, run = {**self.batch, **self.rows}, list[str]()
        for name in sorted(extents, key=lambda name: -abs(self.strides[name])):
            if run and abs(self.strides[run[-1]]) != extents[name] * abs(self.strides[name]):
                yield run
                run = []
            run.append(name)
        yield from [run] if run else ()

    def _clear(self, panels: SSAValue, panel: int, used: int) -> Operation:
        """What the last panel has to spare could be slow to multiply, as subnormals are."""
        (row, column), (*_, rows, width) = self._names(), array_of(panels).shape
        nest = ParallelOp.make(
            body=(), over=(*self.batch.items(), (row, rows), (column, width - used))
        )
        offset = self.offset_in(panels, Expr.of(panel), Expr.of(row), Expr.of(column) + used)
        zero = Builder(nest.block).full(0, self.load.element.dtype)
        nest.block.add_op(StoreOp.make([panels, zero.ssa], offset=offset))
        return nest


def share_panels(func: FuncOp) -> None:
    first: dict[str, PanelsOp] = {}
    for op in [op for op in func.block.ops if isinstance(op, PanelsOp)]:
        if (same := first.setdefault(op.key, op)) is not op:
            op.result.replace_all_uses_with(same.result)
            func.block.erase_op(op)
