"""Finds the kernels around one array of long rows of scores, whatever their number.

In attention's gradient, two matmuls make such rows and three read them. Two of those sum over the
rows, and so are *totals*. Other kernels that stand between them are moved after the last.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.expr import Expr, product
from opc.dialects.kernel import AllocOp, LaunchOp
from opc.passes.analysis.matmul_nests import MatmulNest
from opc.passes.analysis.scores import WIDEST_HEAD, are_many
from opc.passes.base import move
from opc.passes.cpu.matmul.chain.stages import Chain, Finder, Stage


def chains_of_scores(finder: Finder) -> Iterator[Chain]:
    taken: set[LaunchOp] = set()
    for launch in list(finder.launches):
        if launch not in taken and (first := Stage.of(launch)) and _makes_scores(first, finder):
            if (chain := _Group(first, finder).chain()) is None:
                continue
            launches = [stage.launch for stage in chain.stages]
            after = _in_the_way(launches, finder)
            if after is not None and taken.isdisjoint((*launches, *after)):
                _bring_together(launches, after, finder)
                taken.update(launches)
                yield chain


def _makes_scores(stage: Stage, finder: Finder) -> bool:
    if not stage.is_matmul or not are_many(tuple(stage.nests[0].extents.values()), finder.likely):
        return False
    return all(finder.count(x.depth) <= WIDEST_HEAD for x in MatmulNest(stage.nests[0]).matmuls)


class _Group:
    def __init__(self, first: Stage, finder: Finder) -> None:
        self.first, self.finder = first, finder
        self.keys = first.nests[0].over.data[-1][1]
        self.stages = {first.launch: first}
        self.private: dict[SSAValue, Expr] = {}

    def chain(self) -> Chain | None:
        finder, pending = self.finder, [self.first]
        while pending:
            for buffer in filter(self._is_scores, finder.buffers[pending.pop().launch]):
                users = {x: self._stage(x, buffer) for x in finder.users[buffer]}
                found = {launch: stage for launch, stage in users.items() if stage}
                if len(found) == len(users):
                    self.private[buffer] = self._row_bytes(buffer)
                    new = sorted(found.keys() - self.stages.keys(), key=finder.launches.__getitem__)
                    pending += (found[launch] for launch in new)
                    self.stages |= found
        stages = sorted(self.stages.values(), key=lambda stage: finder.launches[stage.launch])
        is_closed = stages[0].is_matmul and stages[-1].is_matmul and len(stages) > 1
        is_valid = is_closed and all(map(self._passes_on_rows, stages))
        return Chain(tuple(stages), self.private) if is_valid else None

    def _is_scores(self, buffer: SSAValue) -> bool:
        is_temporary = isinstance(buffer.owner, AllocOp) and buffer not in self.finder.results
        is_new = is_temporary and buffer not in self.private
        size = product(self.first.nests[0].extents.values())
        return is_new and array_of(buffer).size == size and len(self.finder.writers[buffer]) == 1

    def _row_bytes(self, buffer: SSAValue) -> Expr:
        return self.keys * array_of(buffer).dtype.size

    def _stage(self, launch: LaunchOp, buffer: SSAValue) -> Stage | None:
        """The launch, if it touches the buffer row by row."""
        if (stage := self.stages.get(launch) or Stage.of(launch)) is None:
            return None
        forms = [stage]
        if launch not in self.stages and stage.is_matmul:
            parts = MatmulNest(stage.nests[0])
            read = [x.buffer for x in parts.epilogue if isinstance(x, kernel.AccessOp)]
            if len(parts.matmuls) == 1 and not any(map(self._is_scores, read)):
                forms.append(replace(stage, is_total=True))
        for form in forms:
            if form.keeps_step_with(self.first):
                if self.finder.by_rows(form, buffer, self._row_bytes(buffer)):
                    return form
        return None

    def _passes_on_rows(self, writer: Stage) -> bool:
        """Whether the others read only their own rows of what it writes."""
        for buffer, size in self.finder.written(writer):
            for launch in self.finder.users[buffer] & self.stages.keys() - {writer.launch}:
                reader = self.stages[launch]
                if writer.is_total or not (size and self.finder.by_rows(reader, buffer, size)):
                    return False
                if reader.is_total and _is_in_epilogue(reader, buffer):
                    return False
        return True


def _is_in_epilogue(stage: Stage, buffer: SSAValue) -> bool:
    return any(buffer in op.operands for op in MatmulNest(stage.nests[0]).epilogue)


def _in_the_way(launches: list[LaunchOp], finder: Finder) -> list[LaunchOp] | None:
    """The other launches between them that must follow them; None if they need one of those."""
    passed, after = launches[:1], list[LaunchOp]()
    op = launches[0].next_op
    while len(passed) < len(launches):
        if op is None or isinstance(op, kernel.Statement):
            return None
        if isinstance(op, LaunchOp):
            must_wait = any(_conflict(op, other, finder) for other in after)
            if op in launches and must_wait:
                return None
            if op in launches:
                passed.append(op)
            elif must_wait or any(_conflict(op, other, finder) for other in passed):
                after.append(op)
        op = op.next_op
    return after


def _bring_together(launches: list[LaunchOp], after: list[LaunchOp], finder: Finder) -> None:
    for launch in launches[:-1]:
        move(launch, InsertPoint.before(launches[-1]))
    for launch in reversed(after):
        move(launch, InsertPoint.after(launches[-1]))
    finder.number_launches()


def _conflict(a: LaunchOp, b: LaunchOp, finder: Finder) -> bool:
    """Whether one writes what the other touches."""
    shared = set(finder.buffers[a]).intersection(finder.buffers[b])
    return any(not finder.writers[buffer].isdisjoint((a, b)) for buffer in shared)
