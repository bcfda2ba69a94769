"""Makes sure that no size can take an operation outside its arrays."""

from dataclasses import dataclass

from opc.dialects.base import PureOp
from opc.dialects.expr import Condition, at_least
from opc.dialects.function import FuncOp, GuardOp
from opc.passes.base import FunctionPass


@dataclass(frozen=True)
class GuardSizes(FunctionPass):
    """Turns each requirement on sizes that cannot be proved into a guard."""

    name = "guard-sizes"

    def run(self, func: FuncOp) -> None:
        facts = func.facts()
        seen: set[Condition] = set()
        for op in list(func.block.ops):
            if not isinstance(op, PureOp):
                continue
            sizes = (size for array in op.arrays for size in array.shape)
            for condition in (*(at_least(size, 0) for size in sizes), *op.requirements()):
                if condition not in seen and not facts.decide(condition):
                    guard = GuardOp.make(at=op.location, that=(condition,), why=f"for {op.name}")
                    func.block.insert_op_before(guard, op)
                    facts = facts.given(condition)
                seen.add(condition)
