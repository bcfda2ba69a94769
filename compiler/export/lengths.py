"""Results whose shapes depend on values. A library never allocates, so its caller is told a bound.

Such a result is padded with zeros to that bound, and one more result gives its true shape.
"""

from __future__ import annotations

from opc.dialects.attributes import Array
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO
from opc.dialects.function import FuncOp
from opc.passes.analysis.bounds import Bounds


def pad_results(func: FuncOp) -> list[int]:
    """Gives the positions of those that it pads. Their shapes follow all the others, in order."""
    inner, builder = func.inner_names(), Builder.replacing(func.returns)
    bounds, results = Bounds(inner, func.facts()), builder.wrap(func.returns.returned)
    shapes: dict[int, Value] = {}
    for position, value in enumerate(results):
        most = bounds.shape(value.shape)
        if most is None or all(size.names.isdisjoint(inner) for size in value.shape):
            continue
        whole = builder.blank(Array(value.dtype, most))
        results[position] = whole.updated(value, (ZERO,) * value.rank, (1,) * value.rank)
        shapes[position] = builder.concat([builder.size(n).reshape((ONE,)) for n in value.shape], 0)
    updated = func.returns.updated.values()
    func.returns.operands = [*(x.ssa for x in (*results, *shapes.values())), *updated]
    return list(shapes)
