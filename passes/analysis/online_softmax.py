"""Merges attention's sweeps over a row into as few as will do.

Sweeps that do not wait for each other merge at once. One that waits only for the row's maximum can
go with it too, if its term is `exp(score - shift)` times something that the maximum does not
change. It then takes the maximum so far as the shift, and is scaled whenever that rises. This is
the online softmax of Milakov and Gimelshein, as FlashAttention uses it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import Op
from opc.dialects.elementwise import CastOp, ElementwiseOp
from opc.dialects.expr import Expr
from opc.passes.analysis.attention_nests import AttentionNest, Reduction
from opc.passes.analysis.scores import exp_of_difference


@dataclass(frozen=True)
class Sweep:
    extent: Expr
    members: list[Reduction]
    peak: Reduction | None = None
    """The member that is the maximum, if others are scaled by it."""
    shifts: dict[Reduction, SSAValue] = field(default_factory=dict)
    """For each of those others, what its own term takes from the scores."""


def merged_sweeps(nest: AttentionNest) -> list[Sweep]:
    waits = {each: set(nest.read_by(each)).intersection(nest.sweeps) for each in nest.sweeps}
    found = []
    while waits:
        extent = next(each.extent for each, others in waits.items() if not others)
        alike = [each for each in waits if each.extent == extent]
        sweep = Sweep(extent, [each for each in alike if not waits[each]])
        for peak in (each for each in sweep.members if each.kind == "max"):
            followers = (each for each in alike if waits[each] == {peak})
            if shifts := {x: shift for x in followers if (shift := _shift(nest, x, peak))}:
                sweep = Sweep(extent, [*sweep.members, *shifts], peak, shifts)
                break
        found.append(sweep)
        done = set(sweep.members)
        waits = {each: others - done for each, others in waits.items() if each not in done}
    return found


def _shift(nest: AttentionNest, follower: Reduction, peak: Reduction) -> SSAValue | None:
    """What the term takes from the peak's scores, if it is in proportion to `exp(-that)`."""
    after_peak, powers, shifts = {peak.result}, dict[SSAValue, int](), set()
    for op in nest.needed_by(x.owner for x in follower.operands):
        if after_peak.isdisjoint(op.operands):
            continue
        if not op.results:  # An index.
            return None
        after_peak.update(op.results)
        terms = exp_of_difference(op)
        if terms and terms[0] is peak.operands[0] and nest.key not in nest.names_of(terms[1]):
            powers[op.results[0]] = 1
            shifts.add(terms[1])
        elif all(x in powers or x not in after_peak for x in op.operands):
            if (power := _power(op, [powers.get(x, 0) for x in op.operands])) is not None:
                powers[op.results[0]] = power
    term, *others = follower.operands
    is_linear = follower.kind == "sum" and powers.get(term) == 1 and after_peak.isdisjoint(others)
    is_alike = array_of(follower.result).dtype is array_of(peak.result).dtype
    return shifts.pop() if is_linear and is_alike and len(shifts) == 1 else None


def _power(op: Op, powers: list[int]) -> int | None:
    """Of a factor in the result, given its powers in the operands."""
    if isinstance(op, CastOp):
        return powers[0] if op.array.dtype.kind == "f" else None
    name = op.row.name if isinstance(op, ElementwiseOp) else None
    if name == "multiply":
        return sum(powers)
    if name == "divide":
        return None if powers[1] else powers[0]
    return powers[0] if name in ("negative", "add", "subtract") and len(set(powers)) == 1 else None
