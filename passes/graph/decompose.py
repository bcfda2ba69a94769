"""From here on nothing knows an operator by name: a user's own GLU is compiled like `nn.glu`."""

from dataclasses import dataclass

from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.function import FuncOp
from opc.dialects.nn import NamedOp
from opc.passes.base import FunctionPass, rewrite


@dataclass(frozen=True)
class Decompose(FunctionPass):
    """Replaces `nn` operators with `graph` primitives."""

    name = "decompose"

    def run(self, func: FuncOp) -> None:
        # A decomposition may use simpler named operators.
        while any(isinstance(op, NamedOp) for op in func.block.ops):
            rewrite(func, _decompose)


def _decompose(op: ArrayOp, operands: list[Value]) -> Value | None:
    return op.decompose(*operands).reshape(op.array.shape) if isinstance(op, NamedOp) else None
