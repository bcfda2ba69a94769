"""What `explain` says of each of a program's loops, which is gathered between the passes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation

from opc.dialects import kernel
from opc.dialects.base import enclosing, source_line, statements
from opc.dialects.function import FuncOp
from opc.dialects.kernel import LaunchOp, ParallelOp, RepeatOp
from opc.passes.analysis.iterations import is_reorderable
from opc.passes.base import FunctionPass
from opc.passes.cpu.lanes import obstacle_to_lanes
from opc.passes.graph.unroll_loops import UnrollLoops, worth_unrolling
from opc.passes.loops.coalesce import Coalesce
from opc.passes.loops.nests import outermost_nests
from opc.passes.loops.place_loops import PlaceLoops


@dataclass(frozen=True)
class _Axis:
    """A loop whose iterations are independent, before it is scheduled."""

    launch: LaunchOp
    is_outermost: bool
    is_elementwise: bool
    obstacle_to_lanes: str | None


class LoopInfo:
    def __init__(self, func: FuncOp) -> None:
        self.func = func
        self._loops: dict[tuple[str, str], RepeatOp] = {}
        """By index and line. Of a loop with and without its checks, the first is the usual one."""
        self._unrolled: list[tuple[str, str]] = []
        self._axes: dict[str, _Axis] = {}

    def observe(self, coming: FunctionPass) -> None:
        if isinstance(coming, UnrollLoops):
            self._unrolled = [(op.index.data, source_line(op)) for op in worth_unrolling(self.func)]
        elif isinstance(coming, PlaceLoops):
            for op in statements(self.func.block):
                if isinstance(op, RepeatOp):
                    self._loops.setdefault((op.index.data, source_line(op)), op)
        elif isinstance(coming, Coalesce):
            for launch in (launch for launch in kernel.launches(self.func) if launch.inlined):
                for nest in (op for op in launch.walk() if isinstance(op, ParallelOp)):
                    is_flat = is_reorderable(nest) and not any(op.regions for op in nest.block.ops)
                    for name in nest.extents:
                        self._axes[name] = _Axis(
                            launch,
                            nest in outermost_nests(launch),
                            is_flat,
                            obstacle_to_lanes(nest, name),
                        )

    def lines(self) -> Iterator[str]:
        said = dict.fromkeys(self._unrolled, "unrolled, so that its iterations fuse")
        for (name, line), loop in self._loops.items():
            said[name, line] = "; ".join(self._describe(loop, name))
        for (name, line), text in said.items():
            yield f"loop {f'at {line}' if line else name}: {text}"

    def _describe(self, loop: RepeatOp, name: str) -> Iterator[str]:
        if self.func.is_ancestor(loop):
            yield from _in_order(loop)
        elif axis := self._axes.get(name):
            yield from _independent(axis, name)
        else:
            yield "compiled, and so short that it is written out"


def _has_vectors(root: Operation) -> bool:
    return any(isinstance(op, kernel.MultiplyOp) or _lanes(op) for op in root.walk())


def _lanes(op: Operation) -> bool:
    return isinstance(op, kernel.ForOp | kernel.ReduceOp) and bool(op.lanes and op.lanes.data > 1)


def _in_order(loop: RepeatOp) -> Iterator[str]:
    around = list(enclosing(loop))
    launch = next((op for op in around if isinstance(op, LaunchOp)), None)
    yield f"compiled in kernel {launch.title.data}" if launch else "compiled as a loop of launches"
    if loop.notes:
        yield f"not parallel, since {loop.notes.data[0]}"
        yield from loop.notes.data[1:]
    if any(map(_lanes, around)):
        yield "vectorised across the loop around it"
    else:
        yield "its array statements are vectorised" if _has_vectors(loop) else "not vectorised"


def _independent(axis: _Axis, name: str) -> Iterator[str]:
    launch = axis.launch
    yield f"compiled in kernel {launch.title.data}"
    if not axis.is_outermost:
        yield "independent, but within one thread of the loop around it"
    elif launch.chunks and launch.chunks.data in range(4) and not launch.threads:
        yield "parallel, though too short for threads"
    else:
        yield "parallel"
    if launch.threads:
        return
    vectors = [op for op in launch.walk() if isinstance(op, kernel.LoopOp) and _lanes(op)]
    if any(name in op.extents or axis.is_elementwise for op in vectors):
        yield "vectorised"
    elif vectors:
        yield "what it holds is vectorised"
    else:
        yield f"not vectorised, since {axis.obstacle_to_lanes or 'that would be slower'}"
