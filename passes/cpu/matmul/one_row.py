"""The variant of a matmul for a call in which its open number of rows is 1.

It then only reads its right operand, which would take longer to pack than to use. So that is summed
where it lies: by dot products if its columns lie together, and else row by row into the sums.
"""

from __future__ import annotations

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import LoadOp, ParallelOp, StoreOp
from opc.passes.analysis.matmul_nests import Factor, Matmul, MatmulNest, copies
from opc.passes.cpu.matmul.blocks import LaunchScope, absolute_indices, fewest, looped
from opc.passes.cpu.matmul.forms import Form
from opc.passes.cpu.matmul.sizes import balanced
from opc.runtime.targets import Target

_TERMS = 8
"""Rows of the right operand that are added to the sums at a time."""

_DOTS = 64
"""Columns in a share of the work, where each is a dot product."""

_BROADEST = 4096
_DEEPEST = 16384


def suits_one_row(parts: MatmulNest, forms: list[Form]) -> bool:
    """Whether its rows may be a batch of 1, by weights that are not packed beforehand."""
    *batch, rows, columns = parts.nest.extents.values()
    if batch or rows.is_constant or fewest(rows) > 1 or not columns.is_constant:
        return False
    return all(
        form.depth.is_constant
        and 0 < form.depth.offset <= _DEEPEST
        and not form.packed
        and form.dtype.kind == "f"
        and _lies_in(form.right, form.variable, parts.columns)
        for form in forms
    )


def _lies_in(factor: Factor, *variables: str) -> str | None:
    """The one of them along which a load of the whole operand reads neighbours."""
    loads = (op for op in factor.ops if isinstance(op, LoadOp))
    whole = (load for load in loads if load.offset.data.names >= {*variables})
    return next((name for load in whole for name in variables if load.is_contiguous(name)), None)


class OneRow:
    def __init__(self, parts: MatmulNest, scope: LaunchScope, target: Target, facts: Facts) -> None:
        self.parts, self.scope, extent = parts, scope, parts.nest.extents[parts.columns]
        lies = (_lies_in(each.right, each.variable, parts.columns) for each in parts.matmuls)
        most = min(extent.offset // target.cores + 1, _BROADEST) if parts.columns in lies else _DOTS
        self.columns, blocks = scope.cut(
            parts.columns, extent, balanced(extent, most, _DOTS), facts
        )
        self.at = absolute_indices(self.columns) | {parts.rows: ZERO}
        self.nest = ParallelOp.make(body=(), over=tuple(blocks.items()))
        scope.home = self.nest.block

    def build(self) -> Operation:
        values: dict[SSAValue, SSAValue] = {}
        loads: list[Operation] = []
        for number, matmul in enumerate(self.parts.matmuls):
            size = self.columns.most * matmul.dtype.size
            sums = self.scope.scratch(f"sums{number or ''}", matmul.dtype, size)
            by_dots = _lies_in(matmul.right, matmul.variable, self.parts.columns) == matmul.variable
            (self._by_dots if by_dots else self._by_rows)(matmul, self._left(matmul), sums)
            loads.append(load := _load(sums, matmul, Expr.of(self.parts.columns)))
            values[matmul.result] = load.result
        self._across(self.nest.block).block.add_ops(
            [*loads, *copies(self.parts.epilogue, values, self.at)]
        )
        return self.nest

    def _across(self, block: Block) -> ParallelOp:
        block.add_op(nest := ParallelOp.make(body=(), over=(self.columns.axis,)))
        return nest

    def _factor(self, block: Block, factor: Factor, term: tuple[str, Expr]) -> Value:
        values: dict[SSAValue, SSAValue] = {}
        block.add_ops(copies(factor.ops, values, self.at | dict([term])))
        return Value(Builder(block), values[factor.value])

    def _left(self, matmul: Matmul) -> Factor:
        """In memory, so that it is computed only once."""
        if matmul.left.load and matmul.left.load.is_contiguous(matmul.variable):
            return matmul.left
        term, size = Expr.of(matmul.variable), matmul.dtype.size
        row = self.scope.scratch("left", matmul.dtype, matmul.depth.offset * size)
        nest = ParallelOp.make(body=(), over=((matmul.variable, matmul.depth),))
        value = self._factor(nest.block, matmul.left, (matmul.variable, term))
        nest.block.add_op(StoreOp.make([row, value.ssa], offset=term * size))
        self.nest.block.add_op(nest)
        return Factor((load := _load(row, matmul, term),), load.result)

    def _store(self, block: Block, sums: SSAValue, total: Value) -> None:
        offset = Expr.of(self.parts.columns) * total.dtype.size
        block.add_op(StoreOp.make([sums, total.ssa], offset=offset))

    def _by_dots(self, matmul: Matmul, left: Factor, sums: SSAValue) -> None:
        block, scalar, name = (
            self._across(self.nest.block).block,
            Array(matmul.dtype),
            matmul.variable,
        )
        loop = kernel.ReduceOp.make(
            results=[scalar], at=matmul.location, body=(), over=((name, matmul.depth),)
        )
        a, b = (self._factor(loop.block, x, (name, Expr.of(name))) for x in (left, matmul.right))
        loop.block.add_op(kernel.AccumulateOp.make([(a * b).ssa], [scalar], kind="sum"))
        block.add_op(loop)
        self._store(block, sums, Value(Builder(block), loop.results[0]))

    def _by_rows(self, matmul: Matmul, left: Factor, sums: SSAValue) -> None:
        name, (steps, first) = matmul.variable, divmod(matmul.depth.offset, _TERMS)
        self._add_rows(
            self.nest.block, matmul, left, sums, [*map(Expr.of, range(first))], adds=False
        )
        terms = [Expr.of(name) * _TERMS + first + k for k in range(_TERMS)]
        self._add_rows(
            looped(self.nest.block, {name: ONE * steps}), matmul, left, sums, terms, adds=True
        )

    def _add_rows(
        self,
        block: Block,
        matmul: Matmul,
        left: Factor,
        sums: SSAValue,
        terms: list[Expr],
        *,
        adds: bool,
    ) -> None:
        builder = Builder(block := self._across(block).block, location=matmul.location)
        total = builder.full(0, matmul.dtype)
        for term in terms:
            a, b = (self._factor(block, x, (matmul.variable, term)) for x in (left, matmul.right))
            operands = [a.ssa, b.ssa, total.ssa]
            builder.insert(step := kernel.MultiplyAddOp.make(operands, [Array(matmul.dtype)]))
            total = Value(builder, step.result)
        if adds:
            builder.insert(load := _load(sums, matmul, Expr.of(self.parts.columns)))
            total += Value(builder, load.result)
        self._store(block, sums, total)


def _load(scratch: SSAValue, matmul: Matmul, index: Expr) -> LoadOp:
    return LoadOp.make([scratch], [Array(matmul.dtype)], offset=index * matmul.dtype.size)
