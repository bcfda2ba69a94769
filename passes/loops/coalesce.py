"""Makes the innermost loop as long as memory allows."""

from dataclasses import dataclass

from opc.dialects.base import Op
from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AccessOp, Axes, ParallelOp, StoreOp, accesses, launches
from opc.passes.analysis.iterations import is_reorderable
from opc.passes.base import FunctionPass, map_expressions


@dataclass(frozen=True)
class Coalesce(FunctionPass):
    """Orders each nest's axes by stride, and merges those that every access walks as one."""

    name = "coalesce"
    stage = "kernel"

    def run(self, func: FuncOp) -> None:
        facts, likely = func.facts(), func.likely_values()
        for launch in launches(func):
            for nest in list(launch.walk()):
                if isinstance(nest, ParallelOp) and not any(op.regions for op in nest.block.ops):
                    if launch.inlined and not is_reorderable(nest):
                        continue
                    coalesce(nest, facts, likely)


def coalesce(nest: ParallelOp, facts: Facts, likely: dict[str, int]) -> None:
    _order(nest, likely)
    _merge(nest, facts.inside(nest.extents))


def _order(nest: ParallelOp, likely: dict[str, int]) -> None:
    """Stores decide, because a scattered store costs more than a scattered load."""
    stores = [access for access in accesses(nest) if isinstance(access, StoreOp)]

    def distance(store: AccessOp, name: str) -> int:
        stride = store.stride(name) or ZERO
        return abs(stride.evaluate(dict.fromkeys(stride.names, 0) | likely))

    axes = sorted(nest.over.data, key=lambda axis: -sum(distance(s, axis[0]) for s in stores))
    nest.over = Axes(tuple(axes))


def _merge(nest: ParallelOp, facts: Facts) -> None:
    axes = list(nest.over.data)
    for k in reversed(range(len(axes) - 1)):
        (outer, rows), (inner, columns) = axes[k : k + 2]
        body = [op for op in nest.block.ops if isinstance(op, Op)]
        width = facts.simplify(columns)
        if all(walks_as_one(e, outer, inner, width) for op in body for e in op.expressions()):
            axes[k : k + 2] = [(inner, rows * columns)]
            for op in body:
                map_expressions(op, lambda expr, gone=outer: expr.substitute({gone: 0}))  # type: ignore[misc]
    nest.over = Axes(tuple(axes))


def walks_as_one(expr: Expr, outer: str, inner: str, width: Expr) -> bool:
    """Whether the expression depends on the two variables only through `outer*width + inner`."""
    if outer not in expr.names and inner not in expr.names:
        return True
    flat = Expr.of(inner) + Expr.of(outer) * width
    return expr.substitute({outer: 0}).substitute({inner: flat}) == expr
