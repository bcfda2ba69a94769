"""A graph in Graphviz's DOT language, with each kernel, loop and branch as a cluster."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from xdsl.ir import Block, SSAValue

from opc.dialects.attributes import Bare, array_of
from opc.dialects.base import ArrayOp, Op, source_line
from opc.dialects.control import BindOp, IfOp, LoopOp, RaiseOp, yielded
from opc.dialects.function import FuncOp, FusionOp
from opc.dialects.gufunc import GufuncOp

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even between quotes."""
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines if line)
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in printable) + '"'


def draw(func: FuncOp) -> str:
    """The function must be at stage `fused`."""
    lines = [f"digraph {_quoted(func.title.data)} {{", *_Drawing(func).statements(), "}"]
    return "\n".join(lines)


class _Drawing:
    def __init__(self, func: FuncOp) -> None:
        self.func = func
        self.nodes: dict[SSAValue, str] = {}
        self.edges: list[str] = []
        self.numbers = itertools.count()

    def statements(self) -> Iterator[str]:
        func = self.func
        yield "  node [shape=box, style=filled, fillcolor=white]"
        for argument, parameter in zip(func.block.args, func.parameters.data, strict=True):
            yield f"  {self._join((), argument, parameter.name, str(parameter), shape='ellipse')}"
        yield from _indented(self._block(func.block))
        for k, (value, output) in enumerate(
            zip(func.returns.operands, func.outputs(), strict=True)
        ):
            yield f"  result{k} [label={_quoted(output.name, str(output))}, shape=ellipse]"
            self.edges.append(f"  {self.nodes[value]} -> result{k}")
        # Last, because an edge that is written inside a cluster pulls both its ends in.
        yield from self.edges

    def _block(self, block: Block) -> Iterator[str]:
        for op in block.ops:
            match op:
                case FusionOp():
                    yield from self._kernel(op)
                case LoopOp():
                    yield from self._loop(op)
                case IfOp():
                    yield from self._branch(op)
                case ArrayOp():
                    yield self._operation(op)
                case GufuncOp():
                    for x in op.results:
                        lines = op.title, str(array_of(x)), _line(op)
                        yield self._join(op.operands, x, *lines, shape="box3d")
                case BindOp() | RaiseOp():
                    yield self._join(op.operands, None, _title(op), _line(op), shape="octagon")

    def _cluster(self, lines: Iterable[str], look: str, inside: Iterable[str]) -> Iterator[str]:
        yield f"subgraph cluster_{next(self.numbers)} {{"
        yield f"  graph [label={_quoted(*lines)}, {look}]"
        yield from _indented(inside)
        yield "}"

    def _kernel(self, fusion: FusionOp) -> Iterator[str]:
        notes = fusion.notes.data if fusion.notes else ()
        reasons = (line for note in notes for line in textwrap.wrap(note, 60))
        ops = (op for op in fusion.block.ops if isinstance(op, ArrayOp))
        inside = (self._operation(op, is_stored=op.result in fusion.yielded) for op in ops)
        yield from self._cluster(["kernel", *reasons], "bgcolor=gray92", inside)
        for result, value in zip(fusion.results, fusion.yielded, strict=True):
            self.nodes[result] = self.nodes[value]

    def _loop(self, loop: LoopOp) -> Iterator[str]:
        """A dashed edge takes each carried value to the next iteration."""
        inside = [
            self._join([first], x, "carried", str(array_of(x)), shape="ellipse")
            for first, x in zip(loop.initial, loop.carried, strict=True)
        ]
        inside += self._block(loop.block)
        count = len(loop.initial)
        for following, x, final in zip(loop.following, loop.carried, loop.final, strict=False):
            self.edges.append(f"  {self.nodes[following]} -> {self.nodes[x]} [style=dashed]")
            self.nodes[final] = self.nodes[x]
        for row, rows in zip(loop.collected, loop.final[count:], strict=True):
            inside.append(self._join([row], rows, "collect", str(array_of(rows)), shape="cylinder"))
        title = "while" if loop.limit is None else f"for {loop.index.data} < {loop.limit}"
        yield from self._cluster([title, _line(loop)], "style=rounded", inside)

    def _branch(self, branch: IfOp) -> Iterator[str]:
        test = branch.that.bare() if branch.that else ""
        inside = [self._join(branch.flag, None, f"if {test}".strip(), shape="diamond")]
        for title, body in zip(("then", "else"), branch.bodies, strict=True):
            if len(body.ops) > 1:
                inside += self._cluster([title], "style=dashed", self._block(body))
        for chosen, *either in zip(branch.chosen, *map(yielded, branch.bodies), strict=True):
            inside.append(
                self._join(either, chosen, "either", str(array_of(chosen)), shape="ellipse")
            )
        yield from self._cluster([_line(branch)], "style=rounded", inside)

    def _operation(self, op: ArrayOp, *, is_stored: bool = False) -> str:
        lines = _title(op), str(array_of(op.result)), _line(op)
        return self._join(op.operands, op.result, *lines, shape="cylinder" if is_stored else "box")

    def _join(
        self, sources: Iterable[SSAValue], value: SSAValue | None, *lines: str, shape: str
    ) -> str:
        """A node, for the value if there is one, with an edge from each source."""
        node = f"v{next(self.numbers)}"
        self.edges += [f"  {self.nodes[x]} -> {node}" for x in sources]
        if value is not None:
            self.nodes[value] = node
        return f"{node} [label={_quoted(*lines)}, shape={shape}]"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _title(op: Op) -> str:
    details = (f"{k} {v.bare()}" for k, v in op.properties.items() if isinstance(v, Bare))
    return " ".join([op.name.removeprefix("graph."), *details])


def _line(op: Op) -> str:
    return PurePath(source_line(op)).name
