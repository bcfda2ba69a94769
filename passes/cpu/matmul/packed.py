"""A matmul's right operand that is packed beforehand, and perhaps decoded as it is read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import Size
from opc.dialects.base import ArrayOp, Op
from opc.dialects.custom import CustomOp, needs
from opc.dialects.expr import Expr, product, unravel
from opc.dialects.kernel import LaunchOp, LoadOp
from opc.passes.analysis.domain import Axis, Domain, factorise
from opc.passes.analysis.matmul_nests import Factor
from opc.passes.cpu.packing import Packing

_MOST_STEPS = 8
"""The most terms that may come from one element, as two do from a byte of 4-bit weights."""


@dataclass(frozen=True)
class PackedFactor:
    """Each load that differs from column to column has panels, in its own dtype."""

    axes: Mapping[str, Expr]
    """They count the steps down the terms."""
    steps: tuple[Factor, ...]
    """Each term of a step."""
    packings: Mapping[Op, Packing]

    @staticmethod
    def of(factor: Factor, terms: Axis, nest: Domain, taken: Iterable[str]) -> PackedFactor | None:
        *batch, _, column = nest.axes
        if not terms[1].is_constant or not all(map(_takes_any_column, factor.ops)):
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
        return PackedFactor(axes, steps, packings) if is_whole else None  # type: ignore[arg-type]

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
        self, user: LaunchOp, width: int, panel: Expr, step: Expr, column: tuple[str, Expr]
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


def _takes_any_column(op: Op) -> bool:
    """Whether it may also run on the zeros that fill the last panel. A user's body may divide."""
    is_own = isinstance(op, CustomOp) or needs(op)
    return isinstance(op, ArrayOp | LoadOp) and not is_own
