"""Keeps each member's share of a row in registers, as scratch that unrolling indexes by constants.

Three things are kept. A row is loaded by a sweep of its own, so that all of its loads are in flight
at once and none is repeated. A costly value stays for the later sweeps that need it. Sums down the
columns grow in registers, and are stored once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects.attributes import Array, Size, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.expr import Expr
from opc.dialects.kernel import (
    AccessOp,
    ForOp,
    LoadOp,
    LoopOp,
    ParallelOp,
    ScratchOp,
    StoreOp,
    accesses,
)
from opc.passes.analysis.loop_costs import LONG_BODY, inside
from opc.passes.gpu.plan import Plan, arithmetic
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import F64, DType

_COSTLY = 10

_MOST_KEPT = 128
"""In words. With more, an unrolled sweep is too long for a compiler to schedule well."""


def words(value: SSAValue, lanes: int) -> float:
    """The registers for each of its elements. Only those of one vector can share a register."""
    return max(array_of(value).dtype.size / 4, 1 / lanes)


def _spare_words(
    target: Target, block: int, *, has_batches: bool, is_costly: bool, is_heavy: bool
) -> int:
    """The most that each thread can keep, if its block has a compute unit to itself.

    What its sweeps need for themselves is as measured with each vendor's compiler.
    """
    if target.has(Feature.CUDA):
        words, working = 1 << 16, 28 + 12 * has_batches
    else:
        is_old = 0 < target.isa < 0x940 and target.isa != 0x90A
        words, working = 1 << 16 if is_old else 1 << 17, 64 if has_batches or is_costly else 40
    return min(min(words // block, 256) - working - 24 * is_heavy, _MOST_KEPT)


def longest_row(target: Target, dtype: DType) -> int:
    """That of which a block can keep one costly value for each element, as softmax does."""
    needs = {"has_batches": False, "is_costly": True, "is_heavy": dtype is F64}
    words = max(block * _spare_words(target, block, **needs) for block in (512, 1024))
    return 4 * words // dtype.size


class Registers:
    def __init__(self, plan: Plan, sweeps: Sequence[LoopOp], contested: Set[SSAValue]) -> None:
        self.plan, self.sweeps = plan, sweeps
        self.stored = {op.buffer for op in plan.ops if isinstance(op, StoreOp)}
        same = self._same_values()
        self.rows = [ops for ops in same if isinstance(ops[0], LoadOp) and self._is_row(ops[0])]
        self.costly = self._costly([ops for ops in same if len(ops) > 1])
        self.sums = [ops for buffer, ops in self._sums().items() if buffer not in contested]
        self.saves_reads = any(len({*map(_sweep_of, ops)}) > 1 for ops in self.rows)
        self.peak_words = self._peak_words()

    def words(self, lanes: int) -> float:
        """Registers for one element of everything that is kept."""
        kept = (*(ops[0].results[0] for ops in (*self.rows, *self.costly)), *self._summed())
        return max(sum(words(value, lanes) for value in kept), 1)

    def spare_words(self, block: int) -> int:
        ops = [op for sweep in self.sweeps for op in inside(sweep)]
        kept = {op for same in self.rows for op in same}
        is_long = any(arithmetic(inside(sweep)) >= LONG_BODY for sweep in self.sweeps)
        return _spare_words(
            self.plan.target,
            block,
            has_batches=any(isinstance(op, LoadOp) and op not in kept for op in ops),
            is_costly=any(arithmetic([op]) >= _COSTLY for op in ops),
            is_heavy=is_long or any(array_of(x).dtype is F64 for op in ops for x in op.results),
        )

    def _peak_words(self) -> float:
        """The same, where a value may take the place of one that its sweep uses last.

        A narrow one counts as a word, since a compiler keeps what it has widened.
        """
        number = {sweep: k for k, sweep in enumerate(self.sweeps)}
        superseded = {op for _, *later in self.costly for op in later}
        for op in reversed(self.plan.ops):
            users = [use.operation for result in op.results for use in result.uses]
            if users and not op.regions and superseded.issuperset(users):
                superseded.add(op)
        live = [sum(words(x, 1) for x in self._summed())] * (len(self.sweeps) + 1)
        """The words that are kept as each sweep starts."""
        for ops in self.rows:
            needed = [number[_sweep_of(op)] for op in ops if op not in superseded]
            for k in range(min(needed, default=0), max(needed, default=-1) + 1):
                live[k] += words(ops[0].results[0], 1)
        for first, *later in self.costly:
            for k in range(number[_sweep_of(first)], number[_sweep_of(later[-1])]):
                live[k + 1] += words(first.results[0], 1)
        return max(*live, 1)

    def _summed(self) -> Iterable[SSAValue]:
        return (ops[0].buffer for ops in self.sums)

    def _same_values(self) -> list[list[Op]]:
        """The operations that give the same value in sweeps over the same row, in order."""
        numbers: dict[Hashable, int] = {}
        number: dict[SSAValue, int] = {}
        same: dict[int, list[Op]] = defaultdict(list)
        for sweep in self.sweeps:
            for op in sweep.block.ops:
                if not isinstance(op, ArrayOp | LoadOp) or not self.stored.isdisjoint(op.operands):
                    continue
                if any(self.plan.data_indices.keys() & expr.names for expr in op.expressions()):
                    continue
                operands = tuple(number.get(x, x) for x in op.operands)
                what = op.name, op.result.type, tuple(op.properties.items()), operands
                key = sweep.parent, sweep.over, what
                number[op.result] = numbers.setdefault(key, len(numbers))
                same[number[op.result]].append(op)
        return list(same.values())

    def _is_row(self, load: LoadOp) -> bool:
        """What every row reads again, such as a bias, is in the cache already."""
        sweep = _sweep_of(load)
        around = (loop for loop in (self.plan.nest, *self.plan.loops) if loop.is_ancestor(load))
        is_new = all(loop.extents.keys() <= self.plan.uses[load] for loop in around)
        return (
            is_new and not load.mask and self.plan.stride(load, sweep.over.data[-1][0]) is not None
        )

    def _costly(self, repeated: list[list[Op]]) -> list[list[Op]]:
        """Users first, since a value is not kept only to feed one that is."""
        chosen: list[list[Op]] = []
        unneeded: set[Operation] = set()
        for first, *later in reversed(repeated):
            needed = [
                op
                for op in later
                if op.parent is not first.parent
                and not all(use.operation in unneeded for use in op.results[0].uses)
            ]
            if needed and isinstance(first, ArrayOp) and first.cost >= _COSTLY:
                chosen.append([first, *needed])
                unneeded.update(needed)
            unneeded.update(
                op for op in later if op not in needed and op.parent is not first.parent
            )
        return chosen

    def _sums(self) -> dict[SSAValue, list[AccessOp]]:
        """The buffers of which the nest clears one row, and then adds into it."""
        touching: dict[SSAValue, list[AccessOp]] = defaultdict(list)
        for access in accesses(self.plan.nest):
            touching[access.buffer].append(access)
        return {
            buffer: ops
            for buffer, ops in touching.items()
            if len(ops) > 1
            and isinstance(ops[0], StoreOp)
            and ops[0].parent_op() in self.plan.nest.block.ops
            and all(op.parent_op() in self.sweeps and op.offset == ops[0].offset for op in ops)
            and any(isinstance(op, LoadOp) for op in ops)
        }

    def keep(
        self, nest: ParallelOp, copies: Mapping[Operation, Operation], share: Mapping[LoopOp, int]
    ) -> dict[Operation, LoopOp]:
        """Changes a copy of the nest. Gives the sweeps that it adds, each with one that it is like.

        Scratch is indexed by a sweep's own variable, until the sweep is dealt.
        """
        added: dict[Operation, LoopOp] = {}
        loading: dict[Hashable, ForOp] = {}

        def scratch(model: Op, value: SSAValue) -> tuple[LoopOp, SSAValue, Expr]:
            sweep, dtype = _sweep_of(model), array_of(value).dtype
            op = ScratchOp.make(results=[Array(dtype, (Expr.of(share[sweep]),))])
            op.buffer.name_hint = value.name_hint and f"{value.name_hint}_row"
            Rewriter.insert_op(op, InsertPoint.at_start(nest.block))
            return sweep, op.buffer, Expr.of(sweep.over.data[-1][0]) * dtype.size

        for ops in self.rows:
            sweep, buffer, offset = scratch(ops[0], ops[0].operands[0])
            if (key := (sweep.parent, sweep.over)) not in loading:
                loading[key] = ForOp.make(body=(), over=sweep.over.data)
                Rewriter.insert_op(loading[key], InsertPoint.before(copies[sweep]))
                added[loading[key]] = sweep
            load = copies[ops[0]].clone()
            store = StoreOp.make([buffer, load.results[0]], offset=offset, aligned=True)
            loading[key].block.add_ops([load, store])
            reload((copies[op] for op in ops), buffer, offset)

        for first, *later in self.costly:
            value = copies[first].results[0]
            _, buffer, offset = scratch(first, value)
            store = StoreOp.make([buffer, value], offset=offset, aligned=True)
            Rewriter.insert_op(store, InsertPoint.after(copies[first]))
            reload((copies[op] for op in later), buffer, offset)

        for touching in self.sums:
            sweep, buffer, offset = scratch(touching[0], touching[0].buffer)
            load = LoadOp.make([buffer], [touching[0].element], offset=offset, aligned=True)
            final = copies[touching[0]].clone()
            final.operands = [touching[0].buffer, load.result]
            nest.block.add_op(storing := ForOp.make(body=[load, final], over=sweep.over.data))
            added[storing] = sweep
            for op in (copies[access] for access in touching):
                op.operands = [buffer, *op.operands[1:]]
                op.properties |= {"offset": Size(offset), "aligned": load.properties["aligned"]}

        for op in reversed(list(nest.walk())):
            if isinstance(op, ArrayOp | LoadOp) and not op.result.uses and op.parent:
                op.parent.erase_op(op)
        return added


def _sweep_of(op: Operation) -> LoopOp:
    sweep = op.parent_op()
    assert isinstance(sweep, LoopOp)
    return sweep


def reload(ops: Iterable[Operation], scratch: SSAValue, offset: Expr) -> None:
    for op in ops:
        (value,) = op.results
        load = LoadOp.make([scratch], [array_of(value)], offset=offset, aligned=True)
        Rewriter.insert_op(load, InsertPoint.before(op))
        value.replace_all_uses_with(load.result)
