"""What the compiler did with a graph, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from opc.compiler import pipeline
from opc.compiler.emit.kernels import operations
from opc.compiler.reports.kernel_info import KernelInfo
from opc.compiler.reports.loops import LoopInfo
from opc.compiler.reports.traffic import Traffic
from opc.compiler.source_map import by_line
from opc.dialects import kernel
from opc.dialects.expr import Expr, total
from opc.dialects.kernel import LaunchOp
from opc.passes.base import FunctionPass
from opc.runtime import routines
from opc.runtime.formatting import counted, show_bytes
from opc.runtime.targets import Target


@dataclass(frozen=True)
class KernelReport:
    name: str
    operations: dict[str, list[str]]
    """By the user's line."""
    traffic: Traffic
    schedule: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Report:
    heading: str
    guards: list[str]
    kernels: list[KernelReport]
    workspace: Expr
    loops: list[str]
    state: Sequence[str] = ()

    def __str__(self) -> str:
        moved = total(each.traffic.bytes for each in self.kernels)
        count = counted(len(self.kernels), "kernel")
        lines = [
            self.heading,
            f"{count}, {_bytes(moved)} moved, {_bytes(self.workspace)} of workspace",
        ]
        lines += [f"valid where {guard}" for guard in self.guards]
        lines += [*self.state, *self.loops]
        for each in self.kernels:
            rows = [
                ("fuses", ", ".join(names) + (f"  ({line})" if line else ""))
                for line, names in each.operations.items()
            ]
            rows += [
                (verb, ", ".join(f"{name} ({_bytes(n)})" for name, n in buffers.items()))
                for verb, buffers in zip(("reads", "writes"), each.traffic, strict=True)
                if buffers
            ]
            rows += [("runs", ", ".join(each.schedule))] + [("apart", note) for note in each.notes]
            lines += ["", f"kernel {each.name}", *(f"  {label:<7}{row}" for label, row in rows)]
        return "\n".join(lines)


def _bytes(count: Expr) -> str:
    return show_bytes(count.offset) if count.is_constant else f"{count} bytes"


def report(module: ModuleOp, target: Target, *, calls_numpy: bool = False) -> Report:
    """Lowers the module, which must be at stage `graph`."""
    info = KernelInfo(module)
    loops = LoopInfo(info.func)

    def observe(coming: FunctionPass) -> None:
        info.observe(coming)
        loops.observe(coming)

    pipeline.lower(module, target, calls_numpy=calls_numpy, before=observe)
    func, traffic = info.func, info.traffic
    kernels = [
        KernelReport(
            launch.title.data,
            by_line(operations(launch)),
            traffic[launch],
            _schedule(launch),
            list(launch.notes.data)
            if launch.notes
            else []
            if func.returns.in_place
            else _plain_reason(launch, traffic),
        )
        for launch in traffic
    ]
    inputs = ", ".join(f"{parameter.name}: {parameter}" for parameter in func.parameters.data)
    heading = f"{func.title.data}({inputs}) -> {', '.join(map(str, func.outputs())) or 'nothing'}"
    workspace = next(op.bytes.data for op in func.block.ops if isinstance(op, kernel.WorkspaceOp))
    return Report(heading, list(map(str, func.guards())), kernels, workspace, list(loops.lines()))


def _plain_reason(launch: LaunchOp, traffic: dict[LaunchOp, Traffic]) -> list[str]:
    """Why a kernel stands alone, where fusion had no choice to make and so left no note."""
    order, (reads, writes) = list(traffic), traffic[launch]
    for later in order[order.index(launch) + 1 :]:
        for name in writes:
            if name in traffic[later][1]:
                return [f"{later.title.data} updates parts of {name}, which must be filled first"]
    others = [traffic[other] for other in order if other is not launch]
    if not others or any(writes.keys() & r.keys() or reads.keys() & w.keys() for r, w in others):
        return []
    return ["no other kernel has its shape and reads the same elements"]


def _schedule(launch: LaunchOp) -> list[str]:
    if call := kernel.call_in(launch):
        if not call.gufunc:
            return ["as a user's external kernel"]
        return [f"in {'C' if call.is_native else 'Python'}, as {routines.title(call.named.data)}"]
    return list(dict.fromkeys(_gpu_schedule(launch) if launch.threads else _cpu_schedule(launch)))


def _cpu_schedule(launch: LaunchOp) -> Iterator[str]:
    chunks = launch.chunks.data if launch.chunks else Expr.of(1)
    yield (
        "on one thread"
        if chunks.is_constant and chunks.offset < 4
        else "on all threads" + " if large" * (not chunks.is_constant)
    )
    for op in launch.walk():
        if isinstance(op, kernel.ForOp | kernel.ReduceOp) and op.lanes:
            yield f"in vectors of {op.lanes.data}"
        elif isinstance(op, kernel.SortOp):
            is_whole = op.source.shape == op.target.shape and not op.ranks
            yield "sorting each row" if is_whole else "selecting the ranks that are used"
        elif isinstance(op, kernel.FftOp) and op.lanes:
            yield f"with butterflies in vectors of {op.lanes.data}"
        elif isinstance(op, kernel.ParallelOp) and op.slots and not _takes_whole_rows(op):
            yield "by blocks of rows that stay in the cache"
        elif isinstance(op, kernel.MultiplyOp):
            is_packed = isinstance(op.matrices[1].buffer.owner, kernel.PanelsOp)
            yield "multiplying in register tiles" + " by a constant that is packed once" * is_packed
        elif isinstance(op, kernel.TransposeOp):
            yield "in transposed tiles"
        elif isinstance(op, kernel.StoreOp) and op.stream:
            yield "streaming large results past the cache"


def _takes_whole_rows(nest: kernel.ParallelOp) -> bool:
    return isinstance(nest.block.last_op, kernel.SortOp | kernel.FftOp)


def _gpu_schedule(launch: LaunchOp) -> Iterator[str]:
    assert launch.threads is not None
    yield f"in blocks of {launch.threads.data} threads"
    for op in launch.walk():
        if isinstance(op, kernel.ParallelOp) and not op.extents:
            yield "on one thread"
        elif isinstance(op, kernel.ReduceOp) and op.team:
            yield f"with {op.team.data} threads to a reduction"
        elif isinstance(op, kernel.ScanOp) and op.team.data > 1:
            yield f"with {op.team.data} threads to a scan"
        elif isinstance(op, kernel.MergeSortOp):
            yield "merging sorted runs in pairs" if op.level else "sorting tiles in shared memory"
        elif isinstance(op, kernel.StoreOp) and op.adds:
            yield "adding atomically"
        elif isinstance(op, kernel.ScratchOp):
            yield "through tiles in shared memory" if op.shared else "keeping rows in registers"
        elif isinstance(op, kernel.AccessOp) and op.aligned and not kernel.is_scratch(op.buffer):
            yield "in vectors where aligned"
