"""Gradients have been taken by now, so a routine of NumPy's needs none."""

from dataclasses import dataclass

from xdsl.rewriter import Rewriter

from opc.dialects.base import statements
from opc.dialects.builder import Builder
from opc.dialects.function import FuncOp
from opc.dialects.gufunc import Delegating
from opc.passes.base import FunctionPass, erase_unused


@dataclass(frozen=True)
class Delegate(FunctionPass):
    """Replaces operations with calls of NumPy's routines, where those are faster or needed."""

    name = "delegate"

    calls_numpy: bool = True
    """Without it, only what has no other way is replaced."""

    def run(self, func: FuncOp) -> None:
        if not any(isinstance(op, Delegating) for op in statements(func.block)):
            return
        erase_unused(func)
        likely = func.likely_values()
        for op in statements(func.block):
            if isinstance(op, Delegating) and (self.calls_numpy or op.NEEDS_NUMPY):
                operands = Builder.replacing(op).wrap(op.operands)
                if found := op.delegated(operands, lambda size: size.evaluate(likely)):
                    pairs = zip(found, op.arrays, strict=True)
                    Rewriter.replace_op(op, (), [x.reshape(array.shape).ssa for x, array in pairs])
