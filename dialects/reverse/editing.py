"""Adds values to a loop or a branch, and takes unused ones away.

The operation is changed in place, since a trace still holds its other results.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress

from xdsl.ir import Block, Operation, OpResult, SSAValue, SSAValues

from opc.dialects.attributes import Array, Size, Text, array_of, array_type
from opc.dialects.base import Op
from opc.dialects.control import ControlOp, ForOp, IfOp, LoopOp, RaiseOp, yielded
from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.reverse.activity import forwarded, reachable
from opc.dialects.reverse.notes import Notes

Live = set[SSAValue | Operation]
Needs = dict[SSAValue | Operation, list[SSAValue | Operation]]


def _set_results(op: Operation, results: Iterable[OpResult]) -> None:
    op.results = SSAValues(tuple(results))
    for position, result in enumerate(op.results):
        result.index = position


def _set_yielded(body: Block, values: Iterable[SSAValue]) -> None:
    assert body.last_op is not None
    body.last_op.operands = list(values)


def _add_result(op: Operation, position: int, array: Array) -> SSAValue:
    result = OpResult(array_type(array), op, position)
    _set_results(op, (*op.results[:position], result, *op.results[position:]))
    return result


def iterations(loop: LoopOp, fresh_name: Callable[[str], str]) -> Expr:
    """How many it took. Below 0 it took none."""
    if loop.iterations is None:
        loop.counted = Text(fresh_name("count"))
    assert loop.iterations is not None
    return loop.iterations


def collect(loop: LoopOp, value: SSAValue, facts: Facts) -> SSAValue:
    """The stack of what a value of the body was in each iteration, which must be countable."""
    if value in loop.collected:
        return loop.results[len(loop.initial) + list(loop.collected).index(value)]
    if isinstance(loop, ForOp) and not (loop.collected or loop.counted):
        # The facts are from a later place, and only the signs are sure to hold here.
        loop.count = Size(Facts(facts.signed).maximum(loop.limit, 0))
    rows, array = loop.iterations, array_of(value)
    assert rows is not None
    _set_yielded(loop.block, (*yielded(loop.block), value))
    return _add_result(loop, len(loop.results), Array(array.dtype, (rows, *array.shape)))


def carry(
    loop: LoopOp,
    initial: Sequence[SSAValue],
    advance: Callable[[Sequence[SSAValue]], Sequence[SSAValue]],
) -> list[SSAValue]:
    """The last of some more carried values. `advance` builds their next ones in the body."""
    count, collected = len(loop.initial), list(loop.collected)
    places = list(enumerate(initial, count))
    following = list(loop.following)
    following += advance([loop.block.insert_arg(x.type, k) for k, x in places])
    loop.operands = [*loop.initial, *initial]
    _set_yielded(loop.block, (*following, *collected))
    return [_add_result(loop, k, array_of(x)) for k, x in places]


def choose(branch: IfOp, choices: Sequence[Sequence[SSAValue]]) -> list[SSAValue]:
    """More results, given what each body is to yield for them."""
    for body, values in zip(branch.bodies, choices, strict=True):
        _set_yielded(body, (*yielded(body), *values))
    return [_add_result(branch, len(branch.results), array_of(x)) for x in choices[0]]


def dependencies(ops: Iterable[Operation]) -> Needs:
    """What each value and operation, in bodies too, depends on directly."""
    every = [inner for op in ops for inner in op.walk() if isinstance(inner, Op)]
    definers = {name: op for op in every for name in op.defines()}
    needs: Needs = {}

    def defining(sizes: Iterable[Expr]) -> list[Op]:
        return [definers[name] for size in sizes for name in size.names if name in definers]

    for op in every:
        needs[op] = [*defining(op.expressions()), *filter(None, [op.parent_op()])]
        if isinstance(op, ControlOp):
            needs.update((value, [op, *sources]) for value, sources in forwarded(op))
        else:
            needs.update((result, [op]) for result in op.results)
        if isinstance(op, LoopOp):
            needs[op] += op.carried[: op.is_conditional]
            for argument, result in zip(op.carried, op.results, strict=False):
                needs[argument].append(result)
        else:
            needs[op] += op.operands
    return needs


def liveness(ops: Iterable[Operation], roots: Iterable[SSAValue], notes: Notes) -> Live:
    """The values and operations, in bodies too, that the roots or an error depend on."""
    needs = dependencies(ops)
    kept = [node for node in needs if notes.keeps_unused or isinstance(node, RaiseOp)]
    return reachable([*roots, *kept], lambda node: needs.get(node, ()))


def prune(ops: Sequence[Operation], live: Live) -> None:
    """Erases what is not live, with the values that loops and branches pass on for it."""
    for op in reversed(ops):
        assert op.parent is not None
        if op not in live:
            op.parent.erase_op(op)
        elif isinstance(op, ControlOp):
            keep_results(op, [result in live for result in op.results])
            for body in op.bodies:
                prune(list(body.ops)[:-1], live)


def keep_results(op: ControlOp, kept: Sequence[bool]) -> None:
    """Drops the others, with what is yielded and carried for them. Their users must go too."""
    for body in op.bodies:
        _set_yielded(body, compress(yielded(body), kept))
    if isinstance(op, LoopOp):
        op.operands = list(compress(op.initial, kept))
        for argument in [x for x in op.block.args if not kept[x.index]]:
            op.block.erase_arg(argument, safe_erase=False)
    _set_results(op, compress(op.results, kept))
