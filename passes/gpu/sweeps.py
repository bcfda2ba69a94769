"""Makes one long sweep of nested loops, so that all of a team has a part in it."""

from opc.dialects.expr import ZERO, Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import Axes, ForOp, ParallelOp, ReduceOp
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import substitute
from opc.passes.loops.coalesce import walks_as_one


def merge_sweeps(nest: ParallelOp, facts: Facts) -> None:
    """One as long as a reduction beside it takes that one's variable, and so shares its row."""
    for outer in [op for op in nest.walk(region_first=True) if isinstance(op, ForOp)]:
        inner = outer.block.first_op
        if not isinstance(inner, ForOp) or inner.next_op or len(outer.over.data) != 1:
            continue
        (row, rows), (column, columns), *others = (*outer.over.data, *inner.over.data)
        if others or row in columns.names or not facts.nonnegative(columns):
            continue
        body = inside(inner)
        if not all(walks_as_one(e, row, column, columns) for op in body for e in op.expressions()):
            continue
        assert outer.parent is not None
        beside = (op.over.data[0] for op in outer.parent.ops if isinstance(op, ReduceOp))
        taken = {name for op in body for name in op.variables()}
        length = rows * columns
        name = next((n for n, extent in beside if extent == length and n not in taken), column)
        substitute(body, {row: ZERO, column: Expr.of(name)})
        inner.over = Axes(((name, length),))
        outer.parent.insert_op_before(outer.block.detach_op(inner), outer)
        outer.parent.erase_op(outer)
