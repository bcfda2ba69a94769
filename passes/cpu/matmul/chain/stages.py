"""The kernels of a chain, and how to find those in which each reads the one before."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import statements
from opc.dialects.expr import Expr, ceil_div, dense_strides, dot, product
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, ParallelOp
from opc.passes.analysis.matmul_nests import MatmulNest, has_matmuls
from opc.passes.cpu.matmul.sizes import BLOCK_ROWS, HEIGHT
from opc.runtime.system.forks import cached_property
from opc.runtime.targets import Target

_LONGEST = 6
"""The most kernels in a chain."""

FEWEST_ROWS = 4 * HEIGHT


@dataclass(frozen=True)
class Stage:
    launch: LaunchOp
    nests: tuple[ParallelOp, ...]
    """Variants, of which one runs."""
    is_total: bool = False
    """Whether it is a matmul whose terms are the chain's rows."""

    @property
    def is_matmul(self) -> bool:
        return has_matmuls(self.nests[0])

    @cached_property
    def axes(self) -> tuple[tuple[str, Expr], ...]:
        """Those that count its rows."""
        if self.is_total:
            (matmul,) = MatmulNest(self.nests[0]).matmuls
            return *self.nests[0].over.data[:-2], (matmul.variable, matmul.depth)
        return self.nests[0].over.data[: -1 if self.is_matmul else None]

    @property
    def rows(self) -> Expr:
        return product(extent for _, extent in self.axes)

    @property
    def row(self) -> Expr:
        strides = dense_strides(tuple(extent for _, extent in self.axes), 1)
        return dot((Expr.of(name) for name, _ in self.axes), strides)

    def keeps_step_with(self, first: Stage) -> bool:
        """A block of a matmul cannot span two matrices. One dtype lets them share scratch."""
        if self.rows != first.rows or not self.is_matmul:
            return self.rows == first.rows
        kinds = {MatmulNest(stage.nests[0]).matmuls[0].dtype for stage in (self, first)}
        return self.axes[-1][1] == first.axes[-1][1] and len(kinds) == 1

    @staticmethod
    def of(launch: LaunchOp) -> Stage | None:
        nests = tuple(op for op in launch.walk() if isinstance(op, ParallelOp))
        has_rows = all(any(op.regions for op in nest.block.ops) for nest in nests)
        is_alike = len({nest.over for nest in nests}) == 1
        is_plain = launch.chunks is None and not launch.inlined
        return Stage(launch, nests) if has_rows and is_alike and is_plain else None


@dataclass(frozen=True)
class Chain:
    stages: tuple[Stage, ...]
    private: dict[SSAValue, Expr]
    """What nothing else touches, and the bytes in a row of each."""


class Finder:
    def __init__(self, func: FuncOp) -> None:
        self.facts, self.likely = func.facts(), func.likely_values()
        self.results = set(func.returns.operands)
        self.func = func
        self.number_launches()
        self.buffers = {launch: kernel.buffers(launch) for launch in self.launches}
        self.users: dict[SSAValue, set[LaunchOp]] = defaultdict(set)
        self.writers: dict[SSAValue, set[LaunchOp]] = defaultdict(set)
        for launch in self.launches:
            for buffer in self.buffers[launch]:
                self.users[buffer].add(launch)
            for access in filter(kernel.is_write, kernel.accesses(launch)):
                self.writers[access.buffer].add(launch)
        own = (op for op in statements(func.block) if isinstance(op, kernel.Statement))
        self.results.update(x for op in own for x in op.operands)

    def number_launches(self) -> None:
        self.launches = {launch: k for k, launch in enumerate(kernel.launches(self.func))}

    def count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 1)

    def chains(self, target: Target, taken: set[LaunchOp]) -> Iterator[Chain]:
        for launch in self.launches:
            if launch not in taken and (first := Stage.of(launch)) and first.is_matmul:
                if found := [c for c in self._growing(first, taken) if self._pays(c, target)]:
                    taken.update(stage.launch for stage in found[-1].stages)
                    yield found[-1]

    def _growing(self, first: Stage, taken: set[LaunchOp]) -> Iterator[Chain]:
        """Each chain that ends in a matmul.

        A chain runs in its last stage's place, so every reader before that must be part of it.
        """
        stages, written = [first], dict(self.written(first))
        while len(stages) < _LONGEST:
            inside = {stage.launch for stage in stages}
            readers = {x for buffer in written for x in self.users[buffer]} - inside
            launch = min(readers, key=self.launches.__getitem__, default=None)
            if launch is None or launch in taken or not (stage := Stage.of(launch)):
                return
            shared = {b: size for b, size in written.items() if launch in self.users[b]}
            if (
                self.launches[launch] < self.launches[stages[-1].launch]
                or not stage.keeps_step_with(first)
                or not self._may_wait([*stages, stage])
                or not all(size and self.by_rows(stage, b, size) for b, size in shared.items())
            ):
                return
            stages.append(stage)
            if stage.is_matmul:
                private = {
                    buffer: size
                    for buffer, size in written.items()
                    if size and buffer not in self.results
                    if self.users[buffer] <= {*inside, launch}
                }
                yield Chain(tuple(stages), private)
            written.update(self.written(stage))

    def _may_wait(self, stages: Sequence[Stage]) -> bool:
        """Whether all may run in the last one's place, though buffers may be written many times."""
        launches, op = [stage.launch for stage in stages], stages[0].launch.next_op
        while op is not launches[-1]:
            if op is None or isinstance(op, kernel.Statement):
                return False
            op = op.next_op
        for launch in launches:
            later = range(self.launches[launch] + 1, self.launches[launches[-1]] + 1)
            for buffer in kernel.buffers(launch):
                writers = self.writers[buffer]
                is_late = any(self.launches[x] in later for x in writers)
                if is_late or (launch in writers and len(writers) > 1):
                    return False
        return True

    def written(self, stage: Stage) -> Iterator[tuple[SSAValue, Expr | None]]:
        """Each buffer that it writes, with the bytes of a row if it does so row by row."""
        for buffer in kernel.buffers(stage.launch):
            if any(kernel.is_write(x) for x in kernel.accesses(stage.launch) if x.buffer is buffer):
                length, rest = array_of(buffer).size.split_multiples(stage.rows)
                size = length * array_of(buffer).dtype.size
                yield buffer, size if rest == 0 and self.by_rows(stage, buffer, size) else None

    def by_rows(self, stage: Stage, buffer: SSAValue, size: Expr) -> bool:
        """Whether each of its rows touches only the buffer's row of the same number."""
        for access in (x for x in kernel.accesses(stage.launch) if x.buffer is buffer):
            within = access.offset.data - stage.row * size
            facts = self.facts.inside(kernel.loops_around(access))
            known = facts.extents.keys() - dict(stage.axes).keys() | self.likely.keys()
            if not within.names <= known:
                return False
            if not (facts.nonnegative(within) and facts.nonnegative(size - 1 - within)):
                return False
        return True

    def _pays(self, chain: Chain, target: Target) -> bool:
        """Each block reads every right operand again, and there must be blocks for all threads."""
        first, again = chain.stages[0], 0
        for nest in (stage.nests[0] for stage in chain.stages if stage.is_matmul):
            columns = self.count(nest.over.data[-1][1])
            again += sum(
                self.count(m.depth) * columns * m.dtype.size for m in MatmulNest(nest).matmuls
            )
        saved = max(map(self.count, chain.private.values()), default=0)
        matrices = product(extent for _, extent in first.axes[:-1])
        blocks = matrices * ceil_div(first.axes[-1][1], FEWEST_ROWS)
        has_blocks = not blocks.is_constant or blocks.offset >= min(target.cores, 8)
        return has_blocks and again <= 4 * BLOCK_ROWS * saved
