"""Lowers loops and branches to stage `kernel`, where they pass values through buffers.

Every value gets a buffer of its own, and each passing is a copy. That is plainly right, and
`share-buffers` then removes the copies that nothing needs.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import control, kernel
from opc.dialects.attributes import Array, Flag, array_of
from opc.dialects.base import statements
from opc.dialects.builder import Builder
from opc.dialects.control import UNBOUNDED
from opc.dialects.expr import ZERO, Expr, dense_strides
from opc.dialects.function import FuncOp
from opc.dialects.gufunc import GufuncOp
from opc.passes.analysis import costs
from opc.passes.loops.buffers import Strides, allocate, copy_launch, layouts, size_launch
from opc.runtime.types.dtypes import I64


def lower_statements(func: FuncOp, taken: set[str], *, may_allocate: bool) -> None:
    """An updated argument lives in its output's memory, which starts with its elements."""
    first = next(iter(func.block.ops))
    homes = {k: allocate(array_of(func.block.args[k]), first) for k in func.returns.updated}
    for position, home in homes.items():
        func.block.args[position].replace_all_uses_with(home)
    lowering = _Lowering(func, taken, may_allocate)
    for op in reversed(list(statements(func.block))):
        match op:
            case control.LoopOp():
                lowering.loop(op)
            case control.IfOp():
                lowering.branch(op)
            case GufuncOp():
                lowering.call(op)
            case control.BindOp():
                _replace(op, kernel.BindOp.create(operands=op.operands, properties=op.properties))
            case control.RaiseOp():
                _assign(op.values, [homes[k] for k in op.updated], op)
                message = op.message.data if op.message else None
                _replace(op, kernel.RaiseOp.make(error=op.error.data, message=message))
    outputs = [
        *(allocate(array_of(x), func.returns) for x in func.returns.returned),
        *homes.values(),
    ]
    _assign(func.returns.operands, outputs, func.returns)
    func.returns.operands = outputs
    func.returns.in_place = Flag(True)
    lowering.finish(layouts(func))


def _replace(op: Operation, new: Operation, results: Sequence[SSAValue] = ()) -> None:
    new.location = op.location
    Rewriter.replace_op(op, new, results)


def _assign(sources: Sequence[SSAValue], targets: Sequence[SSAValue], before: Operation) -> None:
    """All at once, as in `a, b = b, a`."""
    builder, pairs = Builder.replacing(before), []
    for source, target in zip(sources, targets, strict=True):
        if source is not target and source in targets:
            saved = allocate(array_of(source), before)
            builder.insert(kernel.CopyOp.make([source, saved], at=before.location))
            source = saved
        if source is not target:
            pairs.append([source, target])
    for pair in pairs:
        builder.insert(kernel.CopyOp.make(pair, at=before.location))


def _moved(body: Block, targets: Sequence[SSAValue], at: Operation) -> Region:
    """The body, with copies in place of its yield."""
    end = body.last_op
    assert end is not None and body.parent is not None
    end.location = at.location
    _assign(end.operands[: len(targets)], targets, end)
    body.erase_op(end)
    return Region(body.parent.detach_block(body))


class _Lowering:
    def __init__(self, func: FuncOp, taken: set[str], may_allocate: bool) -> None:
        self.facts, self.likely, self.taken = func.facts(), func.likely_values(), taken
        self.may_allocate = may_allocate
        self._copies: list[tuple[kernel.CopyOp, tuple[Expr, ...]]] = []
        """Those of a row, or of the start of a buffer. They wait until every layout is known."""
        self._calls: list[tuple[kernel.CallOp, int]] = []
        """So do these, which take bare buffers until then. Each has its number of operands."""

    def call(self, op: GufuncOp) -> None:
        buffers = [allocate(array_of(result), op) for result in op.results]
        call = kernel.CallOp.create(operands=[*op.operands, *buffers])
        call.named, call.options, call.gufunc = op.named, op.options, Flag(True)
        self._calls.append((call, len(op.operands)))
        _replace(op, call, buffers)

    def branch(self, op: control.IfOp) -> None:
        chosen = [allocate(array_of(result), op) for result in op.results]
        new = kernel.BranchOp.make(op.flag, that=op.that.data if op.that else None)
        for body in op.bodies:
            new.add_region(_moved(body, chosen, op))
        _replace(op, new, chosen)

    def loop(self, op: control.LoopOp) -> None:
        body, index = op.block, Expr.of(op.index.data)
        end = body.last_op
        assert end is not None
        carried = [allocate(array_of(value), op) for value in op.initial]
        _assign(op.initial, carried, op)
        for argument, buffer in zip(body.args, carried, strict=True):
            argument.replace_all_uses_with(buffer)
            body.erase_arg(argument)
        stacks = [self._stack(op, value, end) for value in op.collected]
        if op.is_conditional:
            Builder(body, body.first_op).insert(kernel.BreakUnlessOp.make(carried[:1]))
        if op.counted:
            assert op.next_op is not None
            after, following = Builder.replacing(op.next_op), op.next_op
            counter = allocate(Array(I64), op)
            Builder.replacing(op).insert(size_launch(counter, ZERO))
            Builder.replacing(end).insert(size_launch(counter, index + 1))
            most = Expr.of(UNBOUNDED) if op.limit is None else self.facts.maximum(op.limit, 0)
            after.insert(kernel.BindOp.make([counter], named=op.counted.data, clamp=most))
            for position, final in enumerate(op.final[len(carried) :]):
                exact = allocate(array_of(final), following)
                self._copy(stacks[position], exact, after, op)
                stacks[position] = exact
        new = kernel.RepeatOp.make(index=op.index.data, count=op.limit)
        new.add_region(_moved(body, carried, op))
        _replace(op, new, [*carried, *stacks])

    def _stack(self, op: control.LoopOp, row: SSAValue, end: Operation) -> SSAValue:
        array, index, builder = array_of(row), Expr.of(op.index.data), Builder.replacing(end)
        rows = self.facts.maximum(op.limit, 0) if op.counted and op.limit else op.limit
        if rows is None or (op.is_conditional and not self._is_modest(rows, array)):
            stack = allocate(Array(array.dtype, (ZERO, *array.shape)), op)
            builder.insert(kernel.GrowOp.make([stack], at=op.location, rows=index))
        else:
            stack = allocate(Array(array.dtype, (rows, *array.shape)), op)
        self._copy(row, stack, builder, op, index)
        return stack

    def _is_modest(self, rows: Expr, row: Array) -> bool:
        """The limit of a loop that stops early is often a huge number, which stands for none."""
        fits = (rows * row.bytes).evaluate(self.likely) <= costs.MOST_SPARE
        return fits and (rows.names.isdisjoint(self.facts.signed) or not self.may_allocate)

    def _copy(
        self, source: SSAValue, target: SSAValue, builder: Builder, op: Operation, *row: Expr
    ) -> None:
        builder.insert(copy := kernel.CopyOp.make([source, target], at=op.location))
        self._copies.append((copy, row))

    def finish(self, strides: Strides) -> None:
        for copy, row in self._copies:
            launch = copy_launch(
                copy.source, copy.target, strides, self.taken, copy.location, row=row
            )
            Rewriter.replace_op(copy, launch)
        for call, count in self._calls:
            views = [_whole(x, strides, k >= count) for k, x in enumerate(call.operands)]
            Rewriter.replace_op(call, launch := kernel.LaunchOp.make(body=views, title=""))
            launch.block.add_op(
                kernel.CallOp.create(
                    operands=[view.result for view in views],
                    properties=call.properties,
                    location=call.location,
                )
            )


def _whole(buffer: SSAValue, strides: Strides, is_written: bool) -> kernel.ViewOp:
    array = array_of(buffer)
    own = strides.get(buffer) or dense_strides(array.shape, array.dtype.size)
    return kernel.ViewOp.make(
        [buffer], [array], offset=ZERO, strides=own, written=is_written or None
    )
