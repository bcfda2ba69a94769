"""The schedule of a pool or a depthwise convolution: a reduction over a window's few taps.

A vector takes neighbouring channels, or in an image that has those first, neighbouring windows. The
taps are written out, and so are a few windows along the next axis, which then share their loads.
Weights are brought into the order of the vectors first. What is left is an elementwise nest.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, Exprs, Size, array_of
from opc.dialects.base import ArrayOp, Op
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ZERO, Expr, ceil_div, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import AccumulateOp, LaunchOp, LoadOp, ParallelOp, ReduceOp, StoreOp
from opc.dialects.reductions import COMBINERS
from opc.dialects.sources import FullOp
from opc.passes.analysis import costs
from opc.passes.base import TargetPass, erase_unused, simplified_copy
from opc.passes.cpu.packing import Packing, is_constant, may_pack_ahead, share_panels

_MOST_OPERATIONS = 320
"""In the body that results."""

_MOST_ALONG_MEMORY = 15
"""More taps than that fill vectors of their own, if they lie together."""

_MOST_WINDOWS = 4


@dataclass(frozen=True)
class UnrollWindows(TargetPass):
    """Writes out the taps of pools and depthwise convolutions, for several windows at a time."""

    name = "unroll-windows"

    def run(self, func: FuncOp) -> None:
        launches = [launch for launch in kernel.launches(func) if not launch.inlined]
        nests = [(x, op) for x in launches for op in x.walk() if _has_windows(op)]
        for launch, nest in nests:
            assert isinstance(nest, ParallelOp)
            facts = func.facts().inside(nest.extents)
            for load in [op for op in nest.walk() if isinstance(op, LoadOp)]:
                _put_in_order(load, nest, launch, facts, self.target.vector_bytes)
            _unroll(nest, facts)
        if nests:
            erase_unused(func)
            share_panels(func)


def _has_windows(nest: Operation) -> bool:
    if not isinstance(nest, ParallelOp) or not nest.extents:
        return False
    loops = [op for op in nest.block.walk() if not isinstance(op, ArrayOp | LoadOp | StoreOp)]
    return bool(loops) and all(map(_is_of_taps, loops)) and _size(nest.block) <= _MOST_OPERATIONS


def _is_of_taps(op: Operation) -> bool:
    if isinstance(op, ReduceOp):
        name, taps = op.over.data[0]
        loads = (x for x in op.block.ops if isinstance(x, LoadOp))
        most = _MOST_ALONG_MEMORY if all(x.is_contiguous(name) for x in loads) else _MOST_OPERATIONS
        return op.taps is not None and taps.is_constant and 0 < taps.offset <= most
    return isinstance(op, AccumulateOp) and not (op.is_search or op.is_scan or op.dtype.is_custom)


def _size(block: Block) -> int:
    """Roughly, once its loops are written out."""
    return sum(
        op.over.data[0][1].offset * _size(op.block) if isinstance(op, ReduceOp) else 1
        for op in block.ops
        if not isinstance(op, AccumulateOp) or not op.may_contract
    )


def _put_in_order(
    load: LoadOp, nest: ParallelOp, launch: LaunchOp, facts: Facts, vector_bytes: int
) -> None:
    """If it reads weights, which have the taps of each channel together, it gets a copy."""
    name, length = nest.over.data[-1]
    taps = {k: n for k, n in kernel.loops_around(load).items() if k not in nest.extents}
    if load.offset.data.names & nest.extents.keys() != {name} or load.is_contiguous(name):
        return
    # Weights serve many windows. An image's own taps would grow by being packed.
    is_small = facts.nonnegative(array_of(load.buffer).size - product(taps.values()) * length)
    is_shared = is_small and len(nest.extents) > 1
    packing = Packing.of(load, {}, taps, (name, length), facts) if is_shared else None
    if packing and packing.rows and (is_constant(load) or may_pack_ahead(load, launch)):
        lanes = max(vector_bytes // load.element.dtype.size, 1)
        load.operands = [buffer := packing.panels(launch, ceil_div(length, lanes).offset * lanes)]
        load.offset = Size(packing.offset_in(buffer, ZERO, packing.row, Expr.of(name)))
        load.imag = None


def _unroll(nest: ParallelOp, facts: Facts) -> None:
    axes, variables = list(nest.over.data), [dict[str, Expr]()]
    if len(axes) > 1 and (count := _windows_at_a_time(nest)) > 1:
        name, extent = axes[-2]
        axes[-2] = name, extent // count
        variables = [{name: Expr.of(name) * count + k} for k in range(count)]
    unrolled = ParallelOp.make(body=(), over=tuple(axis for axis in axes if axis[1] != 1))
    once = {name: ZERO for name, extent in axes if extent == 1}
    writer = _Writer(unrolled.block, facts.inside(dict(axes)))
    for each in variables:
        writer.write(nest.block.ops, {k: x.substitute(once) for k, x in each.items()}, {})
    unrolled.block.add_ops(writer.stores)
    Rewriter.replace_op(nest, unrolled)


def _windows_at_a_time(nest: ParallelOp) -> int:
    (_, extent), (_, vector) = nest.over.data[-2:]
    if not extent.is_constant or (vector.is_constant and vector.offset < costs.MASKED_RUN):
        return 1
    most = _MOST_OPERATIONS // _size(nest.block)
    # Seven is the only way to divide many a network's last images.
    counts = (*range(_MOST_WINDOWS, 1, -1), 7)
    return next((n for n in counts if n <= most and extent.offset % n == 0), 1)


class _Writer:
    """Writes each operation once, however many taps and windows ask for it."""

    def __init__(self, block: Block, facts: Facts) -> None:
        self.builder, self.facts = Builder(block), facts
        self.stores: list[Operation] = []
        self._written: dict[Hashable, Op] = {}

    def write(
        self, ops: Iterable[Operation], at: Mapping[str, Expr], values: dict[SSAValue, SSAValue]
    ) -> None:
        for op in ops:
            assert isinstance(op, Op)
            if isinstance(op, ReduceOp):
                (step,) = op.accumulators
                total = self._reduce(op, at, values, None)
                values[step.final] = total.ssa
            elif isinstance(op, StoreOp):
                self.stores.append(simplified_copy(op, values, at, self.facts))
            else:
                values[op.results[0]] = self._once(simplified_copy(op, values, at, self.facts))

    def _once(self, op: Op) -> SSAValue:
        properties = dict(op.properties)
        if isinstance(op, LoadOp) and op.mask:
            properties["mask"] = Exprs(tuple(test.slack for test in op.mask.data))
        key = type(op), op.results[0].type, *op.operands, *sorted(properties.items())
        if (first := self._written.setdefault(key, op)) is op:
            self.builder.insert(op)
        else:
            op.erase()
        return first.results[0]

    def _reduce(
        self,
        loop: ReduceOp,
        at: Mapping[str, Expr],
        values: dict[SSAValue, SSAValue],
        total: Value | None,
    ) -> Value:
        """It goes on from a `total` that an outer loop of the same kind has reached."""
        (step,), (name, taps) = loop.accumulators, loop.over.data[0]
        kind, source = step.kind.data, step.value.owner
        is_nested = isinstance(source, ReduceOp) and source.accumulators[0].kind == step.kind
        is_inside = source in loop.block.ops and step.value.has_one_use()
        is_joined = is_inside and (is_nested or step.may_contract)
        body = [op for op in loop.block.ops if op is not step and not (is_joined and op is source)]
        if total is None and kind == "sum":
            total = Value(self.builder, self._once(_zero(step)))
        for tap in range(taps.offset):
            self.write(body, here := {**at, name: Expr.of(tap)}, values)
            self.builder.location = step.location
            if is_joined and isinstance(source, ReduceOp):
                total = self._reduce(source, here, values, total)
            elif is_joined and isinstance(source, Op) and total:
                terms = [*(values[x] for x in source.operands), total.ssa]
                fused = kernel.MultiplyAddOp.make(terms, [Array(step.dtype)], at=step.location)
                self.builder.insert(fused)
                total = Value(self.builder, fused.result)
            else:
                term = Value(self.builder, values[step.value])
                total = total.apply(COMBINERS[kind], term) if total else term
        assert total is not None
        return total


def _zero(step: AccumulateOp) -> Op:
    return FullOp.make(results=[Array(step.dtype)], value="0")
