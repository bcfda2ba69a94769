"""Makes one kernel of a chain's stages.

A task is a block of one matrix's rows. Where blocks differ in cost or add to the same totals, it is
instead a *share* of the blocks, taken at even steps from the last one down.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, Size, Texts, array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder
from opc.dialects.expr import ZERO, Expr, ceil_div, dense_strides, dot, equal, product, unravel
from opc.dialects.kernel import AllocOp, Axes, LaunchOp, ParallelOp, ReduceOp, StoreOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis import loop_costs
from opc.passes.analysis.matmul_nests import chunks_for
from opc.passes.base import substitute
from opc.passes.cpu.matmul.chain import hidden
from opc.passes.cpu.matmul.chain.stages import FEWEST_ROWS, Chain, Finder, Stage
from opc.passes.cpu.matmul.chain.totals import add_by_blocks
from opc.passes.cpu.matmul.sizes import BLOCK_ROWS, HEIGHT, balanced
from opc.runtime.targets import Target

_WIDEST_PANEL = 256
"""In bytes."""

_BYTES_PER_CORE = 3 << 19
"""While they fit in this, a core has several slots, so that a slow thread can take fewer."""

_WELL_SHARED = 0.85
"""The part of the cores' time that tasks should fill."""


def join(chain: Chain, finder: Finder, target: Target) -> None:
    stages, facts, last = chain.stages, finder.facts, chain.stages[-1].launch
    ops = [op for stage in stages for op in stage.launch.walk() if isinstance(op, Op)]
    taken = {*finder.likely, *(name for op in ops for name in (*op.variables(), *op.defines()))}
    rows, height = stages[0].axes[-1][1], _height(chain, finder, target)
    shapes = [[extent for _, extent in stage.axes] for stage in stages]
    finest = max((shape[:-1] for shape in shapes if shape[-1:] == [rows]), key=len)
    batch = {fresh_name(f"matrix{k}", taken): extent for k, extent in enumerate(finest)}
    block, share, row, slot = (fresh_name(x, taken) for x in ("block", "share", "row", "slot"))
    matrix = dot(map(Expr.of, batch), dense_strides(tuple(batch.values()), 1))
    chunks = chunks_for([stage.nests[0] for stage in stages if stage.is_matmul], facts)
    totals = [stage for stage in stages if stage.is_total]
    is_tall = finder.count(rows) > 2 * height
    visible = hidden.visible(chain, set(finder.likely), facts) if is_tall else None

    tasks, steps, start = dict(batch), dict[str, Expr](), ZERO
    blocks, shares = ceil_div(rows, height), Expr.of(1)
    if totals or visible:
        wanted = _shares(product(finest), finder, target.cores * (1 if totals else 4))
        shares = facts.maximum(facts.minimum(wanted, blocks), 1)
        tasks |= {share: shares} if shares != 1 else {}
        steps[block] = blocks
        around, end = facts.inside(batch | steps), rows - Expr.of(block) * height
        count = around.minimum(end, height)
        start = end - count
    else:
        if not facts.nonnegative(height - rows):
            tasks[block], start = blocks, Expr.of(block) * height
        around = facts.inside(tasks)
        count = around.minimum(rows - start, height)
    inside = around.inside({row: count})

    task = ParallelOp.make(body=(), over=tuple(tasks.items()))
    for stage in totals:
        task.block.add_op(clear := add_by_blocks(stage, chain, share, shares))
        names, extents = zip(*stage.axes[:-1], strict=True) if stage.axes[:-1] else ((), ())
        index = map(inside.simplify, unravel(matrix, extents))
        substitute(loop_costs.inside(clear), dict(zip(names, index, strict=True)))
    private = _overwriting(chain)
    pitches = {buffer: _pitch(size, buffer) for buffer, size in private.items()}
    lines = facts.minimum(rows, height)
    each = sum(finder.count(lines * n) * array_of(x).dtype.size for x, n in pitches.items())
    per_core = min(max(_BYTES_PER_CORE // max(each, 1), 1), 4)
    slots = facts.minimum(product(tasks.values()), per_core * target.cores)
    task.slots = Axes(((slot, slots),))
    for buffer, size in private.items():
        _keep_one_block(buffer, size, stages, (slots, lines, pitches[buffer]), slot, row)
    if visible:
        visible.shorten(start, start + count - 1, around)

    body = task.block
    if steps:  # Such a task may be too long to keep an interrupt waiting.
        body.add_op(loop := kernel.ForOp.make(body=(), over=tuple(steps.items()), polls=1))
        body = loop.block
    if share in tasks:  # A test, and not a step, so that all within has the block's own number.
        is_own = equal(Expr.of(block) % shares, Expr.of(share))
        body.add_op(test := kernel.IfOp.make(body=(), that=(is_own,)))
        body = test.block
    for stage, shape in zip(stages, shapes, strict=True):
        row_index = start + Expr.of(row)
        if shape[-1:] == [rows]:
            place = (*unravel(matrix, tuple(shape[:-1])), row_index)
        else:
            place = unravel(matrix * rows + row_index, tuple(shape))
        old = dict(zip(dict(stage.axes), map(inside.simplify, place), strict=True))
        _take_one_block(stage, (row, count), old)
        source = stage.launch.block
        body.add_ops([source.detach_op(op) for op in list(source.ops)])
    nonempty = kernel.nonempty(tasks.values(), facts)
    last.block.add_op(kernel.IfOp.make(body=[task], that=nonempty) if nonempty else task)
    last.chunks = chunks
    _erase_all_but(last, stages)


def _height(chain: Chain, finder: Finder, target: Target) -> int:
    """As many rows as stay in the cache, while that leaves enough blocks."""
    *batch, (_, rows) = chain.stages[0].axes
    fitting = target.l2_bytes // max(map(finder.count, chain.private.values()))
    matrices = finder.count(product(extent for _, extent in batch))
    sharing = (
        finder.count(rows) * matrices // (4 * target.cores) if rows.is_constant else BLOCK_ROWS
    )
    return balanced(rows, max(min(fitting, sharing, BLOCK_ROWS), FEWEST_ROWS), HEIGHT)


def _shares(matrices: Expr, finder: Finder, tasks: int) -> Expr:
    """The fewest for each matrix that give about a multiple of that many tasks."""
    if not matrices.is_constant:
        return ceil_div(Expr.of(tasks), finder.facts.maximum(matrices, 1))
    counts = (k * finder.count(matrices) for k in range(1, tasks + 1))
    even = next(n for n in counts if n >= _WELL_SHARED * (n + -n % tasks))
    return Expr.of(even // finder.count(matrices))


def _overwriting(chain: Chain) -> dict[SSAValue, Expr]:
    """The private buffers that are left, once each takes the place of one that it ends."""
    private = dict(chain.private)
    for k, stage in enumerate(chain.stages):
        later = {x for other in chain.stages[k + 1 :] for x in kernel.buffers(other.launch)}
        own = [x for x in kernel.buffers(stage.launch) if x in private]
        written = {x.buffer for x in kernel.accesses(stage.launch) if kernel.is_write(x)}
        ended = [x for x in own if x not in later and x not in written]
        for new in (x for x in own if x in written and not stage.is_matmul):
            if old := next((x for x in ended if _may_overwrite(new, x, stage)), None):
                ended.remove(old)
                del private[new]
                new.replace_all_uses_with(old)
                assert isinstance(new.owner, AllocOp)
                Rewriter.erase_op(new.owner)
    return private


def _may_overwrite(new: SSAValue, old: SSAValue, stage: Stage) -> bool:
    """Whether each element of the old is read for the last time as the new one's is computed."""
    if array_of(new) != array_of(old):
        return False
    for nest in stage.nests:
        accesses = [x for x in kernel.accesses(nest) if x.buffer in (new, old)]
        *loads, store = accesses
        if not isinstance(store, StoreOp) or any(x.buffer is new for x in loads):
            return False
        loop = store.parent_op()
        if not isinstance(loop, kernel.ForOp) or loop.parent is not nest.block:
            return False
        if any(loop.is_ancestor(x) and x.offset != store.offset for x in loads):
            return False
    return True


def _pitch(size: Expr, buffer: SSAValue) -> Expr:
    """The elements in a row of a block, which has room for whole panels."""
    dtype = array_of(buffer).dtype
    unit = max(_WIDEST_PANEL // dtype.size, 1)
    return ceil_div(size // dtype.size, unit) * unit + max(64 // dtype.size, 1)


def _keep_one_block(
    buffer: SSAValue,
    size: Expr,
    stages: Sequence[Stage],
    shape: tuple[Expr, Expr, Expr],
    slot: str,
    row: str,
) -> None:
    """Replaces a buffer, whose rows have that many bytes, by one block for each slot."""
    dtype, alloc = array_of(buffer).dtype, buffer.owner
    assert isinstance(alloc, AllocOp) and alloc.parent is not None
    blocks = AllocOp.make(results=[Array(dtype, shape)], private=True)
    Builder.replacing(alloc).insert(blocks)
    start = dot((Expr.of(slot), Expr.of(row), ZERO), dense_strides(shape, dtype.size))
    for stage in stages:
        for access in (x for x in kernel.accesses(stage.launch) if x.buffer is buffer):
            access.offset = Size(access.offset.data - stage.row * size + start)
    buffer.replace_all_uses_with(blocks.buffer)
    alloc.parent.erase_op(alloc)


def _take_one_block(stage: Stage, rows: tuple[str, Expr], old: Mapping[str, Expr]) -> None:
    for nest in stage.nests:
        substitute(loop_costs.inside(nest), old)
        if stage.is_total:
            (terms,) = (op for op in nest.block.ops if isinstance(op, ReduceOp))
            nest.over, terms.over = Axes(nest.over.data[-2:]), Axes((rows,))
        else:
            nest.over = Axes((rows, *nest.over.data[len(old) :]))


def _erase_all_but(last: LaunchOp, stages: Iterable[Stage]) -> None:
    """It takes over their notes on what is still stored."""
    notes = last.notes.data if last.notes else ()
    for stage in (stage for stage in stages if stage.launch is not last):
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
