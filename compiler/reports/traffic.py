"""Which memory each kernel touches, and how many bytes of it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from xdsl.ir import SSAValue

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.expr import ZERO, Application, Expr, product, total
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp


class Traffic(NamedTuple):
    """In bytes, by buffer."""

    reads: dict[str, Expr]
    writes: dict[str, Expr]

    @property
    def bytes(self) -> Expr:
        return total((*self.reads.values(), *self.writes.values()))


def traffic_by_title(
    launches: list[LaunchOp], func: FuncOp, names: dict[SSAValue, str]
) -> dict[str, Traffic]:
    """A size that changes as the program runs is taken at a typical value."""
    facts, likely = func.facts(), func.likely_values()
    typical = {name: Expr.of(likely[name]) for name in func.inner_names()}
    found = {launch.title.data: _traffic(launch, names, facts) for launch in launches}
    return {
        title: Traffic(*({k: n.substitute(typical) for k, n in side.items()} for side in traffic))
        for title, traffic in found.items()
    }


def buffer_uses(launch: LaunchOp) -> dict[SSAValue, set[bool]]:
    """For each buffer, whether its accesses write."""
    uses = defaultdict(set)
    for access in kernel.accesses(launch):
        if _is_kept(access.buffer):
            uses[access.buffer].add(kernel.is_write(access))
    return uses


def _is_kept(buffer: SSAValue) -> bool:
    return not kernel.is_scratch(buffer) and not kernel.is_private(buffer)


def _traffic(launch: LaunchOp, names: dict[SSAValue, str], facts: Facts) -> Traffic:
    """An element that is read again counts once."""
    touched: dict[tuple[bool, SSAValue], Expr] = defaultdict(lambda: ZERO)
    data_indices: set[str] = {
        op.named.data for op in launch.walk() if isinstance(op, kernel.IndexOp)
    }
    # Two variants of the loops do the same work, and the second is for unusual sizes.
    variants = [op for op in launch.block.ops if isinstance(op, kernel.IfOp)]
    footprints = {
        (kernel.is_write(access), access.buffer, *_footprint(access, data_indices)): None
        for access in kernel.accesses(variants[0] if variants else launch)
        if _is_kept(access.buffer)
    }
    for is_write, buffer, _, elements in footprints:
        touched[is_write, buffer] += elements * array_of(buffer).dtype.size
    reads, writes = (
        {
            names[b]: facts.minimum(n, array_of(b).bytes)
            for (is_store, b), n in touched.items()
            if is_store == wanted
        }
        for wanted in (False, True)
    )
    return Traffic(reads, writes)


def _footprint(access: kernel.AccessOp, data_indices: set[str]) -> tuple[Expr, Expr]:
    """Its offset, spelled alike in each sweep of a row, and how many elements it touches.

    At an index that is data, it may touch a new one each time.
    """
    if isinstance(access, kernel.ViewOp):
        nest = access.parent_op()
        rows = nest.extents if isinstance(nest, kernel.LoopOp) else {}
        users = (use.operation for use in access.result.uses)
        if not any(
            isinstance(op, kernel.SortOp | kernel.MergeSortOp | kernel.FftOp | kernel.MoveOp)
            for op in users
        ):
            rows = {}
        count = product(n for k, n in rows.items() if k in access.offset.data.names)
        each = array_of(access.result).size.substitute(dict.fromkeys(rows, ZERO))
        return access.offset.data, each * count
    extents: dict[str, Expr] = {}
    op, is_in_kernel, own = access.parent_op(), True, list[str]()
    while op is not None:
        extents |= op.extents if isinstance(op, kernel.LoopOp) else {}
        if isinstance(op, kernel.RepeatOp) and op.count and is_in_kernel:
            extents[op.index.data] = op.count.data
        if isinstance(op, LaunchOp):
            is_in_kernel, own = False, [*op.inlined.data] if op.inlined else []
        op = op.parent_op()
    used = access.offset.data.names
    counted = {name: size for name, size in extents.items() if name in used or used & data_indices}
    for name, size in list(counted.items()):
        # A loop over blocks, and the one within a block, cover what is left before the first.
        if (
            isinstance(call := size.factor, Application)
            and len(outer := size.names & counted.keys()) == 1
        ):
            counted[name] = next(arg for arg in call.args if arg.names & outer)
            del counted[min(outer)]
    count = product(counted.values())
    for name in (name for name in extents if name in own):  # As in a triangle, half way is typical.
        count = count.substitute({name: extents[name] // 2})
    # A schedule's loop whose length depends on an outer one is at its longest the first time.
    count = count.substitute(dict.fromkeys(extents, ZERO))
    count = count.substitute(dict.fromkeys(data_indices, 1))  # A scatter's groups, on average.
    by_depth = {name: Expr.of(f"<{k}>") for k, name in enumerate(x for x in extents if x in used)}
    return access.offset.data.substitute(by_depth), count
