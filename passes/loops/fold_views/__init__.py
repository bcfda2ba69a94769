"""Turns each fusion into loops in which no view is left, only byte offsets.

Each kind of nest has a module that chooses its loops. `elements.py` finds what each loop computes,
and `loop_builder.py` writes it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import statements
from opc.dialects.custom import CallOp
from opc.dialects.fourier import FftOp
from opc.dialects.function import FuncOp, FusionOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.kernel import LaunchOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.order import OrderOp
from opc.dialects.reductions import ScanOp
from opc.dialects.sources import FullOp
from opc.passes.analysis.overwrites import Update, has_statements
from opc.passes.base import FunctionPass
from opc.passes.loops.buffers import allocate, layouts, name_launches
from opc.passes.loops.fold_views.attention import attention_nest, matmul_of_rows
from opc.passes.loops.fold_views.control import lower_statements
from opc.passes.loops.fold_views.flat import flat_nests, matmul_nests
from opc.passes.loops.fold_views.lowering import Lowering
from opc.passes.loops.fold_views.opaque import external_call, fft_call, sort_nest
from opc.passes.loops.fold_views.rows import row_nests
from opc.passes.loops.fold_views.scans import scan_nest
from opc.passes.loops.fold_views.scatters import scatter_kernels


@dataclass(frozen=True)
class FoldViews(FunctionPass):
    """Lowers fusions to loops over buffers, with views and concats folded into strides."""

    name = "fold-views"
    stage = "fused"
    lowers_to = "kernel"

    scratch: bool = True
    """Whether a row's costly values are kept for later sweeps. A GPU's schedule keeps its own."""
    may_allocate: bool = True
    """A library may not, and so takes an `int` that limits a loop at its word."""

    def run(self, func: FuncOp) -> None:
        in_place, names = has_statements(func), {*func.names(), *func.inner_names()}
        facts = func.facts()
        fusions = [op for op in statements(func.block) if isinstance(op, FusionOp)]
        allocations: dict[SSAValue, SSAValue] = {}
        for fusion in fusions:
            for result in fusion.results:
                allocations[result] = allocate(array_of(result), fusion)
                result.replace_all_uses_with(allocations[result])
        if in_place:
            lower_statements(func, names, may_allocate=self.may_allocate)
        strides = layouts(func)
        for value, output in zip(func.returns.operands, func.outputs(), strict=True):
            value.name_hint = output.name

        for fusion in fusions:
            targets = [allocations[result] for result in fusion.results]
            lowering = Lowering(fusion, targets, strides, facts, names, in_place)
            copies = _copies(fusion, targets) if in_place else []
            bodies = filter(None, _kernels(lowering, self.scratch))
            notes = fusion.notes.data if fusion.notes else None
            made = [LaunchOp.make(body=x, title="", notes=notes) for x in bodies]
            _erase_replaced(made)
            Rewriter.insert_op([*copies, *made], InsertPoint.before(fusion))
        for fusion in fusions:
            Rewriter.erase_op(fusion)
        name_launches(func)


def _kernels(lowering: Lowering, has_scratch: bool) -> Iterator[list[Operation]]:
    """The body of each launch."""
    fusion, is_empty = lowering.fusion, lowering.whole.domain.is_empty
    op, target = fusion.yielded[0].owner, lowering.stores[0].target
    if isinstance(op, CallOp):
        yield external_call(lowering, op, target)
    elif isinstance(op, FftOp):
        yield fft_call(lowering, op, target)
    elif isinstance(op, ScatterOp):
        yield from scatter_kernels(lowering, op, target)
    elif is_empty and fusion.rows is None:
        return
    elif isinstance(op, OrderOp):
        yield [sort_nest(lowering, op, target)]
    elif isinstance(op, ScanOp):
        yield [scan_nest(lowering, op, target)]
    elif fusion.rows is None:
        has_matmuls = any(isinstance(op, MatmulOp) for op in fusion.block.ops)
        yield matmul_nests(lowering) if has_matmuls else flat_nests(lowering)
    elif sink := matmul_of_rows(fusion):
        yield [] if is_empty else [attention_nest(lowering, sink)]
    else:
        yield list(row_nests(lowering, fusion.rows.data, has_scratch))


def _copies(fusion: FusionOp, targets: Sequence[SSAValue]) -> list[Operation]:
    """What each update starts from."""
    return [
        kernel.CopyOp.make([op.operands[0], target], at=op.location)
        for value, target in zip(fusion.yielded, targets, strict=True)
        if isinstance(op := value.owner, Update)
    ]


def _erase_replaced(launches: Iterable[LaunchOp]) -> None:
    """A padded load leaves the plain one and the padding's constant unused."""
    for op in [op for launch in launches for op in launch.walk()]:
        if isinstance(op, kernel.LoadOp | FullOp) and not op.result.first_use:
            Rewriter.erase_op(op)
