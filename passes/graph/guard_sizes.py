"""Makes sure that no size can take an operation outside its arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder
from opc.dialects.control import ControlOp, make_check
from opc.dialects.expr import Condition, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp, GuardOp
from opc.passes.base import FunctionPass


@dataclass(frozen=True)
class GuardSizes(FunctionPass):
    """Turns each requirement on sizes that cannot be proved into a guard, or else a check."""

    name = "guard-sizes"

    def run(self, func: FuncOp) -> None:
        _guard(func.block, func.facts(), set(func.names()))


def requirements(op: Op) -> Iterator[Condition]:
    """All that must hold before it runs."""
    sizes = (size for result in op.results for size in array_of(result).shape)
    yield from (at_least(size, 0) for size in sizes if size.names.isdisjoint(op.defines()))
    yield from op.requirements()


def _guard(block: Block, facts: Facts, given: set[str] | None) -> None:
    """`given` has the names of the call, unless the block may never run and so cannot refuse it."""
    seen: set[Condition] = set()
    for op in [op for op in block.ops if isinstance(op, Op)]:
        for condition in requirements(op):
            if condition not in seen and not facts.decide(condition):
                if given is not None and condition.slack.names <= given:
                    test: Op = GuardOp.make(at=op.location, that=(condition,), why=f"for {op.name}")
                else:
                    problem = f"{op.name} needs {condition}, which does not hold"
                    test = make_check([condition], "ShapeError", problem, at=op.location)
                Builder.replacing(op).insert(test)
                facts = facts.given(condition)
            seen.add(condition)
        if isinstance(op, ControlOp):
            for body in op.bodies:
                _guard(body, op.facts_in(body, facts), None)
        facts = facts if isinstance(op, GuardOp) else op.facts_after(facts)
