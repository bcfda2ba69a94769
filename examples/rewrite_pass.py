"""A pass that turns `log(1 + x)` into `log1p(x)`, which keeps the digits of a small `x`.

Run it, or see what it does:
    opc emit examples/rewrite_pass.py:growth --arg 'f32[n]' --stage graph \\
        --pass examples/rewrite_pass.py:UseLog1p
"""

from dataclasses import dataclass

import numpy as np
from xdsl.passes import ModulePass

import opc
from opc.dialects.builder import Builder
from opc.dialects.sources import FullOp


def is_one(value):
    return isinstance(value.owner, FullOp) and value.owner.scalar() == 1


@dataclass(frozen=True)
class UseLog1p(ModulePass):
    name = "use-log1p"

    def apply(self, ctx, module):
        for log in [op for op in module.walk() if op.name == "graph.log"]:
            add = log.operands[0].owner
            if getattr(add, "name", None) != "graph.add":  # An argument's owner is a block.
                continue
            x, one = sorted(add.operands, key=is_one)
            if is_one(one):
                (x,) = Builder.replacing(log).wrap([x])
                log.result.replace_all_uses_with(x.apply("log1p").broadcast(log.array.shape).ssa)
                log.parent.erase_op(log)


def growth(rate):
    return np.log(1 + rate)


def main():
    rate = np.float32([1e-9, 0.5])
    print(opc.jit(growth)(rate), opc.jit(growth, passes=[UseLog1p()])(rate))


if __name__ == "__main__":
    main()
