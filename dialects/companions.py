"""What forward mode and batching share: both build a second value beside some of a function's.

That **companion** is a tangent, or a batch. Loops and branches are changed in place to pass
companions on, so every value that has none stays what it was, and a trace may go on using it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from xdsl.ir import Block, Operation, SSAValue

from opc.dialects.builder import Builder, Value
from opc.dialects.control import ControlOp, IfOp, LoopOp, yielded
from opc.dialects.facts import Facts
from opc.dialects.loops import building
from opc.dialects.reverse.editing import carry, choose, collect
from opc.dialects.reverse.notes import Notes


@dataclass
class Companions(ABC):
    builder: Builder
    notes: Notes
    found: dict[SSAValue, Value] = field(default_factory=dict)

    @abstractmethod
    def default(self, value: Value) -> Value:
        """What stands for the companion of a value that has none."""

    @abstractmethod
    def run(self, ops: Sequence[Operation], facts: Facts) -> None:
        """Builds the companions of the results of consecutive operations."""

    def of_stack(self, stack: Value) -> Value:
        """The companion of what a loop collects, given the stack of those of its rows."""
        return stack

    def of(self, value: SSAValue) -> Value:
        return self.found.get(value) or self.default(Value(self.builder, value))

    @contextmanager
    def beside(self, op: Operation, *, after: bool) -> Iterator[None]:
        """What is built meanwhile is next to `op`, has its line, and is in its checkpoints."""
        builder, checkpoints, location = self.builder, self.notes.checkpoints, self.builder.location
        assert op.parent is not None
        with building(builder, op.parent, op.next_op if after else op):
            last, builder.location = builder.last, op.location
            yield
            for made in builder.inserted_after(last) if op in checkpoints else ():
                checkpoints[made] = (*checkpoints[op], *checkpoints.get(made, ()))
        builder.location = location

    def pass_on(self, op: ControlOp, wanted: Container[SSAValue], facts: Facts) -> None:
        """Makes a loop or a branch give the companions of those results that are `wanted`."""
        positions = [k for k, result in enumerate(op.results) if result in wanted]
        if isinstance(op, IfOp):
            results, choices = [op.results[k] for k in positions], []
            for body in op.bodies:
                self.run(list(body.ops)[:-1], op.facts_in(body, facts))
                choices.append(self._at_end(body, [yielded(body)[k] for k in positions]))
            self.found.update(zip(results, self.builder.wrap(choose(op, choices)), strict=True))
        else:
            assert isinstance(op, LoopOp)
            self._loop(op, wanted, facts)

    def _at_end(self, body: Block, values: Sequence[SSAValue]) -> list[SSAValue]:
        assert body.last_op is not None
        with self.beside(body.last_op, after=False):
            return [self.of(x).ssa for x in values]

    def _loop(self, op: LoopOp, wanted: Container[SSAValue], facts: Facts) -> None:
        builder, positions = self.builder, [k for k, x in enumerate(op.carried) if x in wanted]
        arguments, following, results = (
            [values[k] for k in positions] for values in (op.carried, op.following, op.results)
        )
        stacks = zip(op.final[len(op.initial) :], op.collected, strict=True)
        rows = {stack: row for stack, row in stacks if stack in wanted}
        with self.beside(op, after=False):
            initial = [self.of(op.initial[k]).ssa for k in positions]

        def advance(carried: Sequence[SSAValue]) -> list[SSAValue]:
            self.found.update(zip(arguments, builder.wrap(carried), strict=True))
            self.run(list(op.block.ops)[:-1], op.facts_in(op.block, facts))
            return self._at_end(op.block, following)

        self.found.update(zip(results, builder.wrap(carry(op, initial, advance)), strict=True))
        for stack, row in zip(rows, self._at_end(op.block, list(rows.values())), strict=True):
            with self.beside(op, after=True):
                self.found[stack] = self.of_stack(Value(builder, collect(op, row, facts)))
