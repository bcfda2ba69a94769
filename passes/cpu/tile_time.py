"""Takes several steps of a stencil loop in each pass over memory, which is temporal blocking.

The rows are cut into bands that stay in the cache. A band goes through the steps alone, and gives
up a few rows at each end for every step, since those would need its neighbours. A second launch
then fills the gaps that have grown around the cuts:

    step 2    ..AAAA....BBBB..      --....----....--
    step 1    .AAAAAA..BBBBBB.      -......--......-
    step 0    AAAAAAAABBBBBBBB      ................

This is split tiling. No element is computed twice, and each after all that it needs and before
those are overwritten, so the loop keeps its own buffers and its bits.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Size, Text, Texts, array_of
from opc.dialects.base import Op, statements
from opc.dialects.expr import Expr, apply, at_least, ceil_div, dense_strides, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import (
    AllocOp,
    Axes,
    ForOp,
    IfOp,
    LaunchOp,
    ParallelOp,
    RepeatOp,
    SwapOp,
    accesses,
    is_write,
)
from opc.dialects.signature import claim_name
from opc.passes.analysis.loop_costs import chunks, likely_value
from opc.passes.analysis.stencils import Stencil, distance, stencils_of
from opc.passes.base import TargetPass, map_expressions, move, substitute
from opc.passes.loops.buffers import Strides, layouts, name_launches
from opc.runtime.targets import Target

_MOST_OPERATIONS = 600
"""In all the steps that are written out."""

_MOST_ROUNDS = 16

_WORTH_COMPILING = 256 << 10
"""Bytes in a loop's arrays. Even those that stay in the cache gain, by far fewer launches."""

_LEAST_SIZE = 16
"""From here up, a symbolic size has plain slices. A smaller grid takes one step at a time."""

_IN_A_CHUNK = 1024
"""Bytes, each of which goes through many steps."""

_Names = dict[SSAValue, SSAValue]


@dataclass(frozen=True)
class _Stage:
    """A stencil in one step of a round. After a round, swaps have put every buffer back."""

    stencil: Stencil
    step: int
    buffers: _Names
    """Whose memory each of the body's buffers has by then."""
    lag: int = 0
    """The rows that a band has given up at each end, since the round began."""

    def distance_to(self, other: _Stage) -> int | None:
        a, b = (
            [replace(x, buffer=each.buffers.get(x.buffer, x.buffer)) for x in each.stencil.touches]
            for each in (self, other)
        )
        return distance(a, b)


@dataclass(frozen=True)
class _Plan:
    stages: Sequence[_Stage]
    steps: int
    """In a round."""
    lag: int
    """Of a round."""
    rounds: int
    """In a pass over memory."""
    band: int
    rows: Expr
    bytes: Expr
    sizes: Sequence[Expr]
    """The names that must be at least `_LEAST_SIZE`."""
    facts: Facts
    """Given that they are."""


@dataclass(frozen=True)
class TileTime(TargetPass):
    """Takes bands of a large grid through several steps of a stencil loop at a time."""

    name = "tile-time"

    def run(self, func: FuncOp) -> None:
        loops = [op for op in statements(func.block) if isinstance(op, RepeatOp) and op.count]
        if not loops:
            return
        facts, likely, strides = func.facts(), func.likely_values(), layouts(func)
        found = ((op, _plan(op, facts, likely, strides, self.target)) for op in loops)
        if not (plans := {op: plan for op, plan in found if plan}):
            return
        taken = set(likely)
        taken.update(name for op in func.walk() if isinstance(op, Op) for name in op.variables())
        for loop, plan in plans.items():
            _tile(loop, plan, facts, taken)
        name_launches(func)


def _plan(
    loop: RepeatOp, facts: Facts, likely: dict[str, int], strides: Strides, target: Target
) -> _Plan | None:
    if not all(_fits_in_a_round(op, loop) for op in loop.block.ops):
        return None
    arrays = {op.buffer: array_of(op.buffer) for op in accesses(loop)}
    whole = total(array.bytes for array in arrays.values())
    if likely_value(whole, likely) < _WORTH_COMPILING or not (pitches := _pitches(loop, strides)):
        return None
    names = sorted({name for x in pitches for name in array_of(x).size.names})
    sizes = [Expr.of(name) for name in names if likely[name] >= _LEAST_SIZE]
    facts = facts.given(*(at_least(size, _LEAST_SIZE) for size in sizes))
    if not (stages := _round(loop, pitches, facts)):
        return None
    stages, lag = _skewed(stages)
    rows, steps = facts.maximum(*(array_of(x).shape[0] for x in pitches)), stages[-1].step + 1
    count = max(likely_value(rows, likely), 1)
    band = _band(likely_value(whole, likely) // count, count, lag, target)
    rounds = min((band // 2 - max(stage.lag for stage in stages)) // lag + 1, _MOST_ROUNDS)
    is_long = loop.count is not None and not facts.nonnegative(2 * steps - 1 - loop.count.data)
    gains = is_long and rounds >= 2 and rounds * steps >= 3
    return _Plan(stages, steps, lag, rounds, band, rows, whole, sizes, facts) if gains else None


def _pitches(loop: RepeatOp, strides: Strides) -> dict[SSAValue, Expr] | None:
    """The bytes in a row of each buffer that the loop changes, if all are arrays in C order."""
    written = [op.buffer for op in accesses(loop) if is_write(op)]
    written += (x for op in loop.block.ops if isinstance(op, SwapOp) for x in op.operands)
    dense = {x: dense_strides(array_of(x).shape, array_of(x).dtype.size) for x in written}
    if not all(own and strides.get(x, own) == own for x, own in dense.items()):
        return None
    return {x: own[0] for x, own in dense.items()}


def _fits_in_a_round(op: Operation, loop: RepeatOp) -> bool:
    if isinstance(op, AllocOp):
        return loop.index.data not in array_of(op.buffer).size.names
    if isinstance(op, LaunchOp):
        return not (op.inlined or op.chunks) and all(type(x) is ParallelOp for x in op.block.ops)
    return isinstance(op, SwapOp)


def _round(loop: RepeatOp, pitches: Mapping[SSAValue, Expr], facts: Facts) -> list[_Stage] | None:
    """The body, written out until its swaps have put every buffer back."""
    body: list[Stencil | SwapOp] = []
    for op in loop.block.ops:
        for nest in op.block.ops if isinstance(op, LaunchOp) else ():
            assert isinstance(nest, ParallelOp)
            if (found := stencils_of(nest, pitches, facts)) is None:
                return None
            body += found
        body += [op] if isinstance(op, SwapOp) else []
    stencils = [x for x in body if isinstance(x, Stencil)]
    if any(loop.index.data in stencil.row.names for stencil in stencils) or not stencils:
        return None
    stages: list[_Stage] = []
    buffers: _Names = {x: x for x in pitches}
    for step in range(_MOST_OPERATIONS // sum(len(stencil.ops) for stencil in stencils)):
        for each in body:
            if isinstance(each, SwapOp):
                a, b = each.operands
                buffers = buffers | {a: buffers[b], b: buffers[a]}
            else:
                stages.append(_Stage(each, step, buffers))
        if all(old is new for old, new in buffers.items()):
            return stages
    return None


def _skewed(stages: Sequence[_Stage]) -> tuple[list[_Stage], int]:
    """Each lags behind all that it waits for by their distance. Also gives the lag of a round."""

    def least_lag(stage: _Stage, after: Sequence[_Stage]) -> int:
        lags = (x.lag + d for x in after if (d := x.distance_to(stage)) is not None)
        return max(lags, default=0)

    done: list[_Stage] = []
    for stage in stages:
        done.append(replace(stage, lag=least_lag(stage, done)))
    return done, max(1, *(least_lag(stage, done) - stage.lag for stage in done))


def _band(row_bytes: int, rows: int, lag: int, target: Target) -> int:
    """Its rows: what L2 holds, if that is enough for several rounds, and else a share of L3."""
    in_l2, in_l3 = (
        n // max(row_bytes, 1) for n in (target.l2_bytes * 3 // 4, target.l3_bytes // 4)
    )
    return min(max(in_l2, min(16 * lag, in_l3)), rows // (2 * target.cores))


def _tile(loop: RepeatOp, plan: _Plan, facts: Facts, taken: set[str]) -> None:
    assert loop.count is not None
    index, count = loop.index.data, facts.maximum(loop.count.data, 0)
    for op in [op for op in loop.block.ops if isinstance(op, AllocOp)]:
        move(op, InsertPoint.before(loop))
    is_large = facts.minimum(1, *(facts.maximum(n, 0) // _LEAST_SIZE for n in plan.sizes))
    rounds = count // plan.steps * is_large
    if (left := count - rounds * plan.steps) != 0:
        rest, own = loop.clone(), claim_name(index, taken)
        ops = (op for op in rest.block.walk() if isinstance(op, Op))
        substitute(ops, {index: rounds * plan.steps + Expr.of(own)})
        rest.index, rest.count = Text(own), Size(left)
        Rewriter.insert_op(rest, InsertPoint.after(loop))

    gaps, band, round_ = (claim_name(name, taken) for name in ("gaps", "band", "round"))
    done = Expr.of(index) * plan.rounds
    first_step = (done + Expr.of(round_)) * plan.steps
    nests = [
        op
        for stage in plan.stages
        for op in _in_band(
            stage,
            plan.facts,
            *_rows(plan, stage, Expr.of(band), Expr.of(round_), Expr.of(gaps)),
            {index: first_step + stage.step},
        )
    ]
    steps = ForOp.make(
        body=nests, over=((round_, apply("min", rounds - done, Expr.of(plan.rounds))),)
    )
    bands = ParallelOp.make(body=[steps], over=((band, ceil_div(plan.rows, plan.band) + 1),))
    launch = LaunchOp.make(body=[bands], title="", chunks=chunks(plan.bytes // _IN_A_CHUNK, facts))
    for old in reversed(list(loop.block.ops)):
        Rewriter.erase_op(old)
    loop.block.add_op(RepeatOp.make(body=[launch], at=loop.location, index=gaps, count=Expr.of(2)))
    loop.count = Size(ceil_div(rounds, plan.rounds))
    note = f"bands of {plan.band} rows take {plan.rounds * plan.steps} steps at a time"
    loop.notes = Texts((*(loop.notes.data if loop.notes else ()), note))


def _rows(plan: _Plan, stage: _Stage, band: Expr, round_: Expr, gaps: Expr) -> tuple[Expr, Expr]:
    """Where a band starts and ends; or if `gaps` is 1, the gap at its start."""
    cut, lag = band * plan.band, round_ * plan.lag + stage.lag
    return cut + lag - gaps * lag * 2, cut + lag + (1 - gaps) * (plan.band - lag * 2)


def _in_band(
    stage: _Stage, facts: Facts, low: Expr, high: Expr, step: dict[str, Expr]
) -> Iterator[Operation]:
    stencil, values, zero = stage.stencil, dict(stage.buffers), Expr.of(0)
    ops = [op.clone(values) for op in stencil.ops]
    nest = ParallelOp.make(body=ops, over=stencil.nest.over.data)
    map_expressions(nest, lambda expr: facts.simplify(expr).substitute(step))
    if (axis := stencil.axis) is None:
        yield IfOp.make(
            body=[nest], that=(at_least(stencil.row, low), at_least(high - 1, stencil.row))
        )
        return
    start = apply("max", low - stencil.row, zero)
    count = apply("min", high - stencil.row, nest.extents[axis]) - start
    substitute((op for op in ops if isinstance(op, Op)), {axis: start + Expr.of(axis)})
    nest.over = Axes(tuple((nest.extents | {axis: apply("max", count, zero)}).items()))
    yield nest
