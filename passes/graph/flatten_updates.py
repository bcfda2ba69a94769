"""Makes an update through a view, such as `a.T[i] = v` or `a[i][j] = v`, one of the array itself.

Written as it is traced, it would copy all that the view shows.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from opc.dialects.attributes import array_of
from opc.dialects.base import statements
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO, Index
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.views import ReshapeOp, SliceOp, TransposeOp, UpdateSliceOp
from opc.passes.analysis.domain import Point
from opc.passes.base import FunctionPass, apply_patterns, erase_unused
from opc.passes.graph.flatten_scatters import ScatterThroughView

_Rearranging = ReshapeOp | TransposeOp


@dataclass(frozen=True)
class FlattenUpdates(FunctionPass):
    """Folds reshapes, transposes and slices around an update into it."""

    name = "flatten-updates"

    def run(self, func: FuncOp) -> None:
        if any(isinstance(op, UpdateSliceOp | ScatterOp) for op in statements(func.block)):
            apply_patterns(
                func,
                _ThroughRearrangement(func.facts(), set(func.likely_values())),
                _ThroughSlice(),
                ScatterThroughView(func.likely_values(), set(func.names())),
            )
            erase_unused(func)


def _chain(value: SSAValue, longest: int = 4) -> tuple[list[_Rearranging], SSAValue]:
    """The rearrangements that lead to a value, last first, and what they start from."""
    views: list[_Rearranging] = []
    while len(views) < longest and isinstance(op := value.owner, _Rearranging):
        views.append(op)
        value = op.source
    return views, value


def _through(views: list[_Rearranging], index: Index, facts: Facts) -> Index:
    for view in views:
        index = view.source_index(index, facts)
    return index


@dataclass
class _ThroughRearrangement(RewritePattern):
    """Matches the view that undoes the one which was updated."""

    facts: Facts
    taken: set[str]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp | TransposeOp, rewriter: PatternRewriter) -> None:
        back, updated = _chain(op.result)
        if not isinstance(update := updated.owner, UpdateSliceOp):
            return
        every = Point.covering(op.array.shape, self.facts, self.taken)
        for length in range(1, len(back) + 3):
            forth, whole = _chain(update.whole, length)
            if array_of(whole) == op.array and self._cancel([*back, *forth], every):
                if found := self._rewritten(
                    update, forth, Value(Builder.replacing(op, rewriter), whole)
                ):
                    rewriter.replace(op, (), [found.ssa])
                return

    def _cancel(self, views: list[_Rearranging], every: Point) -> bool:
        if all(isinstance(view, ReshapeOp) for view in views):
            return True
        return _through(views, every.index, every.domain.facts) == every.index

    def _rewritten(
        self, update: UpdateSliceOp, views: list[_Rearranging], whole: Value
    ) -> Value | None:
        """None unless the part is a slice of the whole too."""
        part = Point.covering(update.inputs[1].shape, self.facts, self.taken)
        loops, facts = part.domain.extents, part.domain.facts
        starts, steps, names = [], [], []
        for index in _through(views, update.target_index(part.index, facts), facts):
            name, *others = sorted(index.names & loops.keys()) or [""]
            step, start = (index.linear_in(name) if name else (ONE, index)) or (ZERO, ZERO)
            if others or step == 0 or not step.is_constant or (name and name in names):
                return None
            starts.append(start)
            steps.append(step.offset)
            names.append(name)
        if {*names} - {""} != loops.keys():
            return None
        value = Value(whole.builder, update.part).reshape(tuple(loops.values()))
        value = value.transpose([[*loops].index(name) for name in names if name])
        return whole.updated(
            value.reshape(tuple(loops.get(name, ONE) for name in names)), starts, steps
        )


class _ThroughSlice(RewritePattern):
    """Matches the update that puts back a slice of which only a part has changed."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: UpdateSliceOp, rewriter: PatternRewriter) -> None:
        inner = op.part.owner
        if not isinstance(inner, UpdateSliceOp) or not isinstance(
            view := inner.whole.owner, SliceOp
        ):
            return
        if view.source is op.whole and view.properties == op.properties:
            whole, part = Builder.replacing(op, rewriter).wrap([op.whole, inner.part])
            starts = [
                a + b * step
                for a, b, step in zip(op.start.data, inner.start.data, op.step.data, strict=True)
            ]
            steps = [a * b for a, b in zip(op.step.data, inner.step.data, strict=True)]
            rewriter.replace(op, (), [whole.updated(part, starts, steps).ssa])
