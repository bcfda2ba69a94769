"""From here on nothing knows an operator by name: a user's own GLU is compiled like `nn.glu`."""

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.base import statements
from opc.dialects.chain import ChainOp
from opc.dialects.function import FuncOp
from opc.dialects.nn.base import CompositeOp
from opc.passes.base import FunctionPass, apply_patterns, operands_of, replace_with


@dataclass(frozen=True)
class Decompose(FunctionPass):
    """Replaces `nn` operators, and the chain rule's arithmetic, with `graph` primitives."""

    name = "decompose"

    def run(self, func: FuncOp) -> None:
        # A decomposition may use simpler named operators.
        while any(isinstance(op, CompositeOp) for op in statements(func.block)):
            apply_patterns(func, ExpandComposite())
        if any(isinstance(op, ChainOp) for op in statements(func.block)):
            apply_patterns(func, ExpandChain())


class ExpandComposite(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CompositeOp, rewriter: PatternRewriter) -> None:
        rewriter.replace(op, (), [value.ssa for value in op.expand(operands_of(op, rewriter))])


class ExpandChain(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ChainOp, rewriter: PatternRewriter) -> None:
        replace_with(op, op.decompose(*operands_of(op, rewriter)), rewriter)
