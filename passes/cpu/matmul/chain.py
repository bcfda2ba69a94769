"""Runs a matmul, work on its rows and a second matmul together, by blocks of rows.

That covers attention, with any mask or score function, though no pass knows attention by name. It
needs only that each kernel reads just its own rows of the one before. What passes between them is
then never stored whole: each thread keeps one block of it, in the cache.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import Array, Size, Texts, array_of
from opc.dialects.base import Op, statements
from opc.dialects.builder import Builder
from opc.dialects.expr import ZERO, Expr, ceil_div, dense_strides, dot, product, unravel
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AllocOp, Axes, LaunchOp, ParallelOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis import loop_costs
from opc.passes.analysis.matmul_nests import MatmulNest, chunks_for, has_matmuls
from opc.passes.base import TargetPass, substitute
from opc.passes.cpu.matmul.sizes import BLOCK_ROWS, HEIGHT, balanced
from opc.passes.loops.buffers import name_launches
from opc.runtime.targets import Target

_LONGEST = 6
"""The most kernels in a chain."""

_FEWEST_ROWS = 4 * HEIGHT

_WIDEST_PANEL = 256
"""In bytes."""


@dataclass(frozen=True)
class ChainMatmuls(TargetPass):
    """Joins matmuls and the row kernels between them, as in attention."""

    name = "chain-products"

    def run(self, func: FuncOp) -> None:
        target, finder = self.target, _Finder(func)
        chains = list(finder.chains(target))
        for chain in chains:
            _join(chain, finder, target)
        if chains:
            name_launches(func)


@dataclass(frozen=True)
class _Stage:
    launch: LaunchOp
    nests: tuple[ParallelOp, ...]
    """Variants, of which one runs."""

    @property
    def is_matmul(self) -> bool:
        return has_matmuls(self.nests[0])

    @property
    def axes(self) -> tuple[tuple[str, Expr], ...]:
        """Those that count its rows."""
        return self.nests[0].over.data[: -1 if self.is_matmul else None]

    @property
    def rows(self) -> Expr:
        return product(extent for _, extent in self.axes)

    @property
    def row(self) -> Expr:
        strides = dense_strides(tuple(extent for _, extent in self.axes), 1)
        return dot((Expr.of(name) for name, _ in self.axes), strides)

    def keeps_step_with(self, first: _Stage) -> bool:
        """A block of a matmul cannot span two matrices. One dtype lets them share scratch."""
        if self.rows != first.rows or not self.is_matmul:
            return self.rows == first.rows
        kinds = {MatmulNest(stage.nests[0]).matmuls[0].dtype for stage in (self, first)}
        return self.axes[-1][1] == first.axes[-1][1] and len(kinds) == 1

    @staticmethod
    def of(launch: LaunchOp) -> _Stage | None:
        nests = tuple(op for op in launch.walk() if isinstance(op, ParallelOp))
        has_rows = all(any(op.regions for op in nest.block.ops) for nest in nests)
        is_alike = len({nest.over for nest in nests}) == 1
        is_plain = launch.chunks is None and not launch.inlined
        return _Stage(launch, nests) if has_rows and is_alike and is_plain else None


@dataclass(frozen=True)
class _Chain:
    stages: tuple[_Stage, ...]
    private: dict[SSAValue, Expr]
    """What nothing else touches, and the bytes in a row of each."""


class _Finder:
    def __init__(self, func: FuncOp) -> None:
        self.facts, self.likely = func.facts(), func.likely_values()
        self.results = set(func.returns.operands)
        self.launches = {launch: k for k, launch in enumerate(kernel.launches(func))}
        self.users: dict[SSAValue, set[LaunchOp]] = defaultdict(set)
        self.writers: dict[SSAValue, set[LaunchOp]] = defaultdict(set)
        for launch in self.launches:
            for buffer in kernel.buffers(launch):
                self.users[buffer].add(launch)
            for access in filter(kernel.is_write, kernel.accesses(launch)):
                self.writers[access.buffer].add(launch)
        own = (op for op in statements(func.block) if isinstance(op, kernel.Statement))
        self.results.update(x for op in own for x in op.operands)

    def count(self, size: Expr) -> int:
        return max(size.evaluate(self.likely), 1)

    def chains(self, target: Target) -> Iterator[_Chain]:
        taken: set[LaunchOp] = set()
        for launch in self.launches:
            if launch not in taken and (first := _Stage.of(launch)) and first.is_matmul:
                if found := [c for c in self._growing(first, taken) if self._pays(c, target)]:
                    taken.update(stage.launch for stage in found[-1].stages)
                    yield found[-1]

    def _growing(self, first: _Stage, taken: set[LaunchOp]) -> Iterator[_Chain]:
        """Each chain that ends in a matmul.

        A chain runs in its last stage's place, so every reader before that must be part of it.
        """
        stages, written = [first], dict(self._written(first))
        while len(stages) < _LONGEST:
            inside = {stage.launch for stage in stages}
            readers = {x for buffer in written for x in self.users[buffer]} - inside
            launch = min(readers, key=self.launches.__getitem__, default=None)
            if launch is None or launch in taken or not (stage := _Stage.of(launch)):
                return
            shared = {b: size for b, size in written.items() if launch in self.users[b]}
            if (
                self.launches[launch] < self.launches[stages[-1].launch]
                or not stage.keeps_step_with(first)
                or not self._may_wait([*stages, stage])
                or not all(size and self._by_rows(stage, b, size) for b, size in shared.items())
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
                yield _Chain(tuple(stages), private)
            written.update(self._written(stage))

    def _may_wait(self, stages: Sequence[_Stage]) -> bool:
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

    def _written(self, stage: _Stage) -> Iterator[tuple[SSAValue, Expr | None]]:
        """Each buffer that it writes, with the bytes of a row if it does so row by row."""
        for buffer in kernel.buffers(stage.launch):
            if any(kernel.is_write(x) for x in kernel.accesses(stage.launch) if x.buffer is buffer):
                length, rest = array_of(buffer).size.split_multiples(stage.rows)
                size = length * array_of(buffer).dtype.size
                yield buffer, size if rest == 0 and self._by_rows(stage, buffer, size) else None

    def _by_rows(self, stage: _Stage, buffer: SSAValue, size: Expr) -> bool:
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

    def _pays(self, chain: _Chain, target: Target) -> bool:
        """Each block reads every right operand again, and there must be blocks for all threads."""
        first, again = chain.stages[0], 0
        for nest in (stage.nests[0] for stage in chain.stages if stage.is_matmul):
            columns = self.count(nest.over.data[-1][1])
            again += sum(
                self.count(m.depth) * columns * m.dtype.size for m in MatmulNest(nest).matmuls
            )
        saved = max(map(self.count, chain.private.values()), default=0)
        matrices = product(extent for _, extent in first.axes[:-1])
        blocks = matrices * ceil_div(first.axes[-1][1], _FEWEST_ROWS)
        has_blocks = not blocks.is_constant or blocks.offset >= min(target.cores, 8)
        return has_blocks and again <= 4 * BLOCK_ROWS * saved


def _height(chain: _Chain, finder: _Finder, target: Target) -> int:
    """As many rows as stay in the cache, while that leaves enough blocks."""
    *batch, (_, rows) = chain.stages[0].axes
    fitting = target.l2_bytes // max(map(finder.count, chain.private.values()))
    matrices = finder.count(product(extent for _, extent in batch))
    sharing = (
        finder.count(rows) * matrices // (4 * target.cores) if rows.is_constant else BLOCK_ROWS
    )
    return balanced(rows, max(min(fitting, sharing, BLOCK_ROWS), _FEWEST_ROWS), HEIGHT)


def _join(chain: _Chain, finder: _Finder, target: Target) -> None:
    stages, facts, last = chain.stages, finder.facts, chain.stages[-1].launch
    ops = [op for stage in stages for op in stage.launch.walk() if isinstance(op, Op)]
    taken = {*finder.likely, *(name for op in ops for name in (*op.variables(), *op.defines()))}
    rows, height = stages[0].axes[-1][1], _height(chain, finder, target)
    shapes = [[extent for _, extent in stage.axes] for stage in stages]
    finest = max((shape[:-1] for shape in shapes if shape[-1:] == [rows]), key=len)
    batch = {fresh_name(f"matrix{k}", taken): extent for k, extent in enumerate(finest)}
    block, row, slot = (fresh_name(name, taken) for name in ("block", "row", "slot"))
    loops, start = dict(batch), ZERO
    if not facts.nonnegative(height - rows):
        loops[block], start = ceil_div(rows, height), Expr.of(block) * height
    count = facts.inside(loops).minimum(rows - start, height)
    slots = facts.minimum(product(loops.values()), 4 * target.cores)
    matrix = dot(map(Expr.of, batch), dense_strides(tuple(batch.values()), 1))
    inside = facts.inside(loops | {row: count})

    chunks = chunks_for([stage.nests[0] for stage in stages if stage.is_matmul], facts)
    for buffer, size in chain.private.items():
        _keep_one_block(buffer, size, stages, slots, facts.minimum(rows, height), slot, row)
    blocks = ParallelOp.make(body=(), over=tuple(loops.items()), slots=((slot, slots),))
    for stage, shape in zip(stages, shapes, strict=True):
        row_index = start + Expr.of(row)
        if shape[-1:] == [rows]:
            index = (*unravel(matrix, tuple(shape[:-1])), row_index)
        else:
            index = unravel(matrix * rows + row_index, tuple(shape))
        old = dict(zip(dict(stage.axes), map(inside.simplify, index), strict=True))
        for nest in stage.nests:
            nest.over = Axes(((row, count), *nest.over.data[len(shape) :]))
            substitute(loop_costs.inside(nest), old)
        source = stage.launch.block
        blocks.block.add_ops([source.detach_op(op) for op in list(source.ops)])
    nonempty = kernel.nonempty(loops.values(), facts)
    last.block.add_op(kernel.IfOp.make(body=[blocks], that=nonempty) if nonempty else blocks)
    last.chunks = chunks
    notes = last.notes.data if last.notes else ()
    for stage in stages[:-1]:
        is_hidden = all(
            kernel.is_private(x.buffer) or kernel.is_scratch(x.buffer)
            for nest in stage.nests
            for x in kernel.accesses(nest)
            if kernel.is_write(x)
        )
        notes += () if is_hidden or not stage.launch.notes else stage.launch.notes.data
        assert stage.launch.parent is not None
        stage.launch.parent.erase_op(stage.launch)
    last.notes = Texts(notes) if notes else None


def _keep_one_block(
    buffer: SSAValue,
    size: Expr,
    stages: Sequence[_Stage],
    slots: Expr,
    height: Expr,
    slot: str,
    row: str,
) -> None:
    """Replaces a buffer by one block for each slot. Its rows have room for whole panels."""
    dtype, alloc = array_of(buffer).dtype, buffer.owner
    assert isinstance(alloc, AllocOp) and alloc.parent is not None
    unit = max(_WIDEST_PANEL // dtype.size, 1)
    pitch = ceil_div(size // dtype.size, unit) * unit + max(64 // dtype.size, 1)
    blocks = AllocOp.make(results=[Array(dtype, (slots, height, pitch))], private=True)
    Builder.replacing(alloc).insert(blocks)
    start = (Expr.of(slot) * height + Expr.of(row)) * pitch * dtype.size
    for stage in stages:
        for access in (x for x in kernel.accesses(stage.launch) if x.buffer is buffer):
            access.offset = Size(access.offset.data - stage.row * size + start)
    buffer.replace_all_uses_with(blocks.buffer)
    alloc.parent.erase_op(alloc)
