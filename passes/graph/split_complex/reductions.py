"""The reductions of complex values that cannot take each part by itself: all but sums."""

from __future__ import annotations

import math
from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.builder import Value, with_size
from opc.dialects.expr import ONE, ZERO, Expr
from opc.dialects.loops import repeat
from opc.dialects.reductions import COMBINERS, SEARCHES, ReduceOp, ScanOp, identity
from opc.dialects.signature import claim_name
from opc.passes.base import operands_of, replace_with


@dataclass
class ExpandReduction(RewritePattern):
    taken: set[str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReduceOp | ScanOp, rewriter: PatternRewriter) -> None:
        kind = op.kind.data
        if kind == "sum" or not op.inputs[0].dtype.is_complex:
            return
        (z,) = operands_of(op, rewriter)
        if isinstance(op, ScanOp):
            replace_with(op, self._in_order(kind, z, op.axis.data, collects=True), rewriter)
            return
        axes = op.axes.data
        z, axis = (z, axes[0]) if len(axes) == 1 else (z.merged(axes), z.rank - len(axes))
        if kind == "prod":
            found = self._in_order(kind, z, axis, collects=False)
        else:
            found = _first_extreme(SEARCHES.get(kind, kind), z, axis)
            if kind not in SEARCHES:
                found = z.pad(axis, ZERO, ONE, identity(kind, z.dtype)).gather({axis: found})
        replace_with(op, found.reshape(op.array.shape), rewriter)

    def _in_order(self, kind: str, z: Value, axis: int, *, collects: bool) -> Value:
        """A loop along the axis. It gives the last value, or with `collects` all of them."""
        builder, shape = z.builder, (*z.shape[:axis], *z.shape[axis + 1 :])

        def combine(step: Expr, running: Value) -> list[Value]:
            term = z.narrow(axis, step, ONE).reshape(shape)
            running = running.apply(COMBINERS[kind], term)
            if collects:  # The first is itself, where 1 times an infinity would have a NaN.
                running = builder.size(step).apply("equal", 0).where(term, running)
            return [running] * (1 + collects)

        start = builder.full(identity(kind, z.dtype), z.dtype, shape)
        found = repeat(claim_name("step", self.taken), z.shape[axis], combine, start)[-1]
        if not collects:
            return found.reshape(with_size(z.shape, axis, ONE))
        return found.transpose([*range(1, axis + 1), 0, *range(axis + 1, z.rank)])


def _first_extreme(kind: str, z: Value, axis: int) -> Value:
    """Its index, or the length if there are no elements. A NaN is the most extreme of all."""
    is_nan, length = z.apply("isnan"), z.builder.size(z.shape[axis])
    real = z.real.unless(is_nan, math.nan)
    leads = real.apply("equal", real.reduce(kind, [axis]))
    imag = leads.where(z.imag, identity(kind, real.dtype))
    wins = is_nan | (leads & imag.apply("equal", imag.reduce(kind, [axis])))
    return wins.where(z.coordinates(axis), length).reduce("min", [axis]).apply("minimum", length)
