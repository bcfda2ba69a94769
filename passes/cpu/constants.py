"""Constants that are packed when a program is loaded, in the order in which a kernel reads them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Array, Size, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.builder import Builder
from opc.dialects.expr import ZERO, Expr, ceil_div, dense_strides, dot, product, unravel
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LoadOp, PanelsOp
from opc.dialects.sources import ConstantOp
from opc.passes.analysis.domain import Axis, Domain, factorise
from opc.passes.analysis.matmul_nests import Factor
from opc.passes.base import outermost

_MOST_STEPS = 8
"""The most terms that may come from one element, as two do from a byte of 4-bit weights."""


@dataclass(frozen=True)
class Packing:
    """A load's elements, as matrices in panels. Their rows and columns may have several axes."""

    load: LoadOp
    offset: int
    batch: Mapping[str, Expr]
    rows: Mapping[str, Expr]
    columns: Mapping[str, Expr]
    strides: tuple[int, ...]

    @staticmethod
    def of(
        load: LoadOp,
        batch: Mapping[str, Expr],
        rows: Mapping[str, Expr],
        column: Axis,
        facts: Facts,
    ) -> Packing | None:
        """If it reads a constant through static strides. Axes that it ignores are left out."""
        if load.mask or load.narrow or not isinstance(load.buffer.owner, ConstantOp):
            return None
        columns, value = factorise(column, [load.offset.data], facts, load.offset.data.names)
        offset = facts.inside(columns).simplify(load.offset.data.substitute({column[0]: value}))
        batch, rows = ({k: n for k, n in x.items() if k in offset.names} for x in (batch, rows))
        extents = {**batch, **rows, **columns}
        strides = [(offset.linear_in(name) or (offset,))[0] for name in extents]
        is_static = all(x.is_constant for x in (*extents.values(), *strides))
        # A broadcast would grow by being packed.
        if offset.names != extents.keys() or not is_static or 0 in extents.values():
            return None
        return Packing(load, offset.offset, batch, rows, columns, tuple(x.offset for x in strides))

    @property
    def row(self) -> Expr:
        return dot(map(Expr.of, self.rows), dense_strides(tuple(self.rows.values()), 1))

    def panels(self, user: Operation, width: int, group: int = 1) -> SSAValue:
        """`[..., panel, row, column]`, or with a `group` that many rows in each column."""
        rows, columns = list(self.rows.values()), list(self.columns.values())
        shape = ceil_div(product(columns), width), ceil_div(product(rows), group)
        source = self.load.buffer.owner
        assert isinstance(source, ConstantOp)
        array = Array(
            self.load.element.dtype, (*self.batch.values(), *shape, Expr.of(width * group))
        )
        op = PanelsOp.make(
            results=[array],
            source=source.key.data,
            offset=self.offset,
            shape=tuple(n.offset for n in (*self.batch.values(), *rows, *columns)),
            strides=self.strides,
            axes=None if len(rows) == len(columns) == 1 else (len(rows), len(columns)),
            group=None if group == 1 else group,
        )
        Builder.replacing(outermost(user)).insert(op)
        return op.result

    def offset_in(self, panels: SSAValue, panel: Expr, row: Expr, column: Expr = ZERO) -> Expr:
        strides = dense_strides(array_of(panels).shape, array_of(panels).dtype.size)
        return dot((*map(Expr.of, self.batch), panel, row, column), strides)


def share_panels(func: FuncOp) -> None:
    first: dict[str, PanelsOp] = {}
    for op in [op for op in func.block.ops if isinstance(op, PanelsOp)]:
        if (same := first.setdefault(op.key, op)) is not op:
            op.result.replace_all_uses_with(same.result)
            func.block.erase_op(op)


@dataclass(frozen=True)
class ConstantFactor:
    """A matmul's right operand, of which all that differs from column to column is constant.

    Each such load has panels in its own dtype. So weights that are decoded stay narrow in memory.
    """

    axes: Mapping[str, Expr]
    """They count the steps down the terms."""
    steps: tuple[Factor, ...]
    """Each term of a step."""
    packings: Mapping[Op, Packing]

    @staticmethod
    def of(
        factor: Factor, terms: Axis, nest: Domain, taken: Iterable[str]
    ) -> ConstantFactor | None:
        *batch, _, column = nest.axes
        if not terms[1].is_constant or not all(
            isinstance(op, ArrayOp | LoadOp) for op in factor.ops
        ):
            return None
        axes, value = factorise(terms, factor.expressions, nest.facts, {*taken})
        facts, values = nest.facts.inside(axes), [value]
        if len(factor.ops) > 1 and len(axes) > 1:
            name, extent = list(axes.items())[-1]
            if extent.is_constant and _MOST_STEPS % extent.offset == 0:
                values = [value.substitute({name: k}) for k in range(axes.pop(name).offset)]
        steps = tuple(factor.at({terms[0]: each}, facts) for each in values)
        packings = {}
        for load in (op for step in steps for op in step.ops if isinstance(op, LoadOp)):
            if any(column[0] in expr.names for expr in load.expressions()):
                if (packing := Packing.of(load, dict(batch), axes, column, facts)) is None:
                    return None
                packings[load] = packing
        is_whole = any(len(each.rows) == len(axes) for each in packings.values())
        return ConstantFactor(axes, steps, packings) if is_whole else None  # type: ignore[arg-type]

    @property
    def plain(self) -> Packing | None:
        """That of its only operation, if it is in memory as it is."""
        first, *others = (op for step in self.steps for op in step.ops)
        return None if others else self.packings[first]

    @property
    def largest(self) -> Packing:
        def size(packing: Packing) -> int:
            return product(packing.rows.values()).offset * packing.load.element.dtype.size

        return max(self.packings.values(), key=size)

    def row_of(self, packing: Packing, step: Expr) -> Expr:
        return packing.row.substitute(self._index(step))

    def _index(self, step: Expr) -> dict[str, Expr]:
        return dict(zip(self.axes, unravel(step, tuple(self.axes.values())), strict=True))

    def decode(
        self, user: Operation, width: int, panel: Expr, step: Expr, column: tuple[str, Expr]
    ) -> tuple[list[Operation], list[SSAValue]]:
        """The operations that give each term of a step, at that column of the panel."""
        ops: list[Operation] = []
        values: dict[SSAValue, SSAValue] = {}
        variables = self._index(step) | {column[0]: panel * width + column[1]}
        for op in (op for each in self.steps for op in each.ops):
            ops.append(copy := op.clone(values))
            if packing := self.packings.get(op):
                assert isinstance(copy, LoadOp)
                copy.operands = [panels := packing.panels(user, width)]
                row = self.row_of(packing, step)
                copy.offset = Size(packing.offset_in(panels, panel, row, column[1]))
                copy.imag = None
            else:
                copy.map_properties(lambda expr: expr.substitute(variables))
        return ops, [values[each.value] for each in self.steps]
