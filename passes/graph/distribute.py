"""Takes out of a recurrence the work that does not depend on it, as in `total += exp(x[i])`.

One loop computes the terms of a block of iterations, and can take threads and lanes. A second then
goes through them in order, so every bit stays. Where the order cannot matter, as in a count, a
reduction takes that one's place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Size, array_of
from opc.dialects.base import ArrayOp, Op, enclosing, statements
from opc.dialects.builder import Builder, Value
from opc.dialects.control import (
    UNBOUNDED,
    ControlOp,
    ForOp,
    LoopOp,
    RaiseOp,
    make_loop,
    new_body,
    with_facts,
)
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.expr import ONE, Expr, apply, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, YieldOp
from opc.dialects.reductions import COMBINERS, identity
from opc.dialects.signature import claim_name
from opc.dialects.views import ViewOp
from opc.passes.analysis import costs
from opc.passes.base import FunctionPass, map_expressions, move
from opc.passes.graph.simplify_control import SimplifyControl
from opc.passes.graph.speculate import cannot_fail

_BLOCK = 1 << 16
"""Iterations whose terms are held at once."""
_FEWEST = 32
_WORTH_A_TERM = 6
"""The work that a term must save, to pay for being stored and loaded."""
_KINDS = {combiner: kind for kind, combiner in COMBINERS.items()}


@dataclass(frozen=True)
class Distribute(FunctionPass):
    """Splits a loop that carries numbers into its independent work, and the recurrence."""

    name = "distribute"

    def run(self, func: FuncOp) -> None:
        if not any(isinstance(op, ForOp) for op in statements(func.block)):
            return
        for op in reversed(list(statements(func.block))):
            if isinstance(op, LoopOp):
                _start_afresh(op)
        likely = func.likely_values()
        taken = set(likely)
        for op, facts in reversed(list(with_facts(func.block, func.facts()))):
            if isinstance(op, ForOp) and _is_candidate(op, likely):
                _Split(op, facts, defaultdict(int, likely)).apply(taken)
        SimplifyControl().run(func)


def _order_free(loop: LoopOp, position: int) -> tuple[str, SSAValue] | None:
    """The kind and the term, if a carried integer does nothing but combine with one each time."""
    carried, step = loop.carried[position], loop.following[position].owner
    array = array_of(carried)
    if not (isinstance(step, ElementwiseOp) and step.row.name in _KINDS and array.dtype.is_integer):
        return None
    terms = [x for x in step.operands if x is not carried]
    is_private = carried.has_one_use() and step.result.has_one_use() and len(terms) == 1
    return (_KINDS[step.row.name], terms[0]) if is_private and not array.rank else None


def _start_afresh(loop: LoopOp) -> None:
    """An inner loop then gives the outer one a term, and no longer needs its total so far."""
    for position, first in enumerate(loop.initial):
        if (found := _order_free(loop, position)) and first.owner is loop.parent:
            before, dtype = Builder.replacing(loop), array_of(first).dtype
            loop.operands[position] = before.full(identity(found[0], dtype), dtype).ssa
            part, after = loop.final[position], Builder(before.block, loop.next_op, loop.location)
            users = list(part.uses)
            total = Value(after, first).apply(COMBINERS[found[0]], Value(after, part))
            for use in users:
                use.operation.operands[use.index] = total.ssa


def _carries_numbers(loop: LoopOp) -> bool:
    return any(costs.is_tiny(array_of(x).size) for x in loop.carried)


def _is_candidate(loop: ForOp, likely: dict[str, int]) -> bool:
    """Where the loop around it may be independent, that one is the better to vectorise."""
    if loop.is_conditional or loop.counted or loop.collected or not _carries_numbers(loop):
        return False
    outer = next((op for op in enclosing(loop) if isinstance(op, LoopOp)), None)
    is_long = loop.limit.evaluate(likely) >= _FEWEST or not loop.limit.is_constant
    return is_long and (outer is None or _carries_numbers(outer))


def _independent(loop: ForOp, may_move: Callable[[Operation], bool]) -> dict[Operation, None]:
    bound = {name for op in loop.block.ops if isinstance(op, Op) for name in op.defines()}
    later: set[SSAValue] = set(loop.carried)

    def waits(op: Operation) -> bool:
        names = (
            {*op.defines(), *(name for x in op.expressions() for name in x.names)}
            if isinstance(op, Op)
            else set()
        )
        return not (later.isdisjoint(op.operands) and bound.isdisjoint(names))

    found: dict[Operation, None] = {}
    for op in loop.block.ops:
        if isinstance(op, ArrayOp | ControlOp) and may_move(op) and not any(map(waits, op.walk())):
            found[op] = None
        else:
            later.update(op.results)
    return found


class _Split:
    def __init__(self, loop: ForOp, outside: Facts, likely: dict[str, int]) -> None:
        self.loop, self.outside, self.likely = loop, outside, likely
        facts = loop.facts_in(loop.block, outside)
        self.early = _independent(loop, lambda _: True)
        """What no iteration needs the one before for."""
        rest = (inner for op in loop.block.ops if op not in self.early for inner in op.walk())
        if any(isinstance(op, RaiseOp) for op in rest):  # It must come before what follows it.
            self.early = _independent(loop, lambda op: cannot_fail(op, facts))
        self.terms = self._terms()

    def _terms(self) -> list[SSAValue]:
        """What the recurrence needs of the early work. A view is as well made again."""
        rest = (inner for op in self.loop.block.ops if op not in self.early for inner in op.walk())
        pending, terms = [x for op in rest for x in op.operands], list[SSAValue]()
        self.repeated: set[Operation] = set()
        while pending:
            op = (value := pending.pop()).owner
            if op in self.early and op not in self.repeated and value not in terms:
                assert isinstance(op, Operation)
                if isinstance(op, ViewOp) or (isinstance(op, ArrayOp) and not op.operands):
                    self.repeated.add(op)
                    pending += op.operands
                else:
                    terms.append(value)
        return terms

    def _work(self, op: Operation) -> int:
        if isinstance(op, ArrayOp):
            return op.cost * max(x.size.evaluate(self.likely) for x in (op.array, *op.inputs))
        inner = sum(self._work(x) for region in op.regions for x in region.ops)
        return inner * _FEWEST if isinstance(op, LoopOp) else inner

    def apply(self, taken: set[str]) -> None:
        loop, sizes = self.loop, [array_of(x).size for x in self.terms]
        if not sizes or not all(map(costs.is_tiny, sizes)):
            return
        free = [_order_free(loop, k) for k in range(len(loop.carried))]
        is_reduction = all(found and found[1] in self.terms for found in free)
        work = sum(map(self._work, self.early))
        if not is_reduction and work < _WORTH_A_TERM * (1 + sum(size.offset for size in sizes)):
            return
        if not self.outside.nonnegative(_BLOCK - loop.limit):
            self._in_blocks(claim_name(f"{loop.index.data}_block", taken))
        elif not self.outside.nonnegative(loop.limit):
            loop.count = Size(self.outside.maximum(loop.limit, 0))
        self._read_terms(self._compute_terms(claim_name(loop.index.data, taken)), free)

    def _in_blocks(self, name: str) -> None:
        loop, start, index = self.loop, Expr.of(name) * _BLOCK, self.loop.index.data
        body = new_body(map(array_of, loop.initial))
        body.add_op(end := YieldOp.make(body.args))
        # Data may give any count, and rounding it up must not overflow.
        is_wild = not loop.limit.names.isdisjoint(self.outside.signed)
        limit = self.outside.minimum(loop.limit, UNBOUNDED) if is_wild else loop.limit
        blocks = make_loop(name, ceil_div(limit, _BLOCK), loop.initial, body, at=loop.location)
        Rewriter.insert_op(blocks, InsertPoint.before(loop))
        for old, new in zip(loop.results, blocks.results, strict=True):
            old.replace_all_uses_with(new)
        move(loop, InsertPoint.before(end))
        loop.operands, end.operands = body.args, loop.results
        for op in loop.block.ops:
            map_expressions(op, lambda expr: expr.substitute({index: start + Expr.of(index)}))
        loop.count = Size(apply("min", loop.limit - start, Expr.of(_BLOCK)))

    def _compute_terms(self, name: str) -> Sequence[SSAValue]:
        loop, values = self.loop, dict[SSAValue, SSAValue]()
        body = Block([op.clone(values) for op in self.early])
        body.add_op(YieldOp.make([values[term] for term in self.terms]))
        for op in body.ops:
            map_expressions(op, lambda expr: expr.substitute({loop.index.data: Expr.of(name)}))
        Builder.replacing(loop).insert(
            first := make_loop(name, loop.limit, (), body, at=loop.location)
        )
        return first.results

    def _read_terms(
        self, stacks: Sequence[SSAValue], free: list[tuple[str, SSAValue] | None]
    ) -> None:
        loop, by_term = self.loop, dict(zip(self.terms, stacks, strict=True))
        before, end = Builder.replacing(loop), loop.block.last_op
        assert end is not None
        for position, found in enumerate(free):
            if found and found[1] in by_term:
                total = Value(before, by_term[found[1]]).reduce(found[0], [0]).reshape(())
                loop.operands[position] = total.apply(
                    COMBINERS[found[0]], Value(before, loop.initial[position])
                ).ssa
                end.operands[position] = loop.carried[position]
        inside = Builder(loop.block, loop.block.first_op, loop.location)
        for term, stack in by_term.items():
            row = Value(inside, stack).narrow(0, Expr.of(loop.index.data), ONE)
            term.replace_all_uses_with(row.reshape(array_of(term).shape).ssa)
        for op in reversed(self.early):
            if op not in self.repeated:
                Rewriter.erase_op(op, safe_erase=False)
