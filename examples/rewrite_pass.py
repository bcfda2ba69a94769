"""A pass that turns `log(1 + x)` into `log1p(x)`, which keeps the digits of a small `x`.

Run it, or see what it does:
    opc emit examples/rewrite_pass.py:growth --arg 'f32[n]' --stage graph \\
        --pass examples/rewrite_pass.py:UseLog1p
"""

from dataclasses import dataclass

import numpy as np
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

import opc
from opc.dialects.builder import Builder
from opc.dialects.elementwise import operation
from opc.dialects.sources import FullOp

AddOp, LogOp = operation("add"), operation("log")


def is_one(value):
    return isinstance(value.owner, FullOp) and value.owner.scalar() == 1


class LogOfOnePlus(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, log: LogOp, rewriter: PatternRewriter):
        add = log.operands[0].owner
        if not isinstance(add, AddOp):
            return
        x, one = sorted(add.operands, key=is_one)
        if is_one(one):
            # What is computed from a wrapped value goes in front of the log, with its source line.
            (x,) = Builder.replacing(log, rewriter).wrap([x])
            rewriter.replace(log, [], [x.apply("log1p").broadcast(log.array.shape).ssa])


@dataclass(frozen=True)
class UseLog1p(ModulePass):
    name = "use-log1p"

    def apply(self, ctx, module):
        PatternRewriteWalker(LogOfOnePlus()).rewrite_module(module)


def growth(rate):
    return np.log(1 + rate)


def main():
    rate = np.float32([1e-9, 0.5])
    print(opc.jit(growth)(rate), opc.jit(growth, passes=[UseLog1p()])(rate))


if __name__ == "__main__":
    main()
