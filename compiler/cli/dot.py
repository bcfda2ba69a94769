"""A graph in Graphviz's DOT language, with each kernel as a cluster."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from pathlib import PurePath

from xdsl.ir import SSAValue

from opc.dialects.attributes import Bare, array_of
from opc.dialects.base import ArrayOp, source_line
from opc.dialects.function import FuncOp, FusionOp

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

    def statements(self) -> Iterator[str]:
        func = self.func
        yield "  node [shape=box, style=filled, fillcolor=white]"
        for argument, parameter in zip(func.block.args, func.parameters.data, strict=True):
            yield f"  {self._node(argument, parameter.name, str(parameter), shape='ellipse')}"
        for op in func.block.ops:
            if isinstance(op, FusionOp):
                yield from self._cluster(op)
            elif isinstance(op, ArrayOp):
                yield f"  {self._operation(op)}"
        for k, (value, output) in enumerate(
            zip(func.returns.operands, func.outputs(), strict=True)
        ):
            yield f"  result{k} [label={_quoted(output.name, str(output))}, shape=ellipse]"
            self.edges.append(f"  {self.nodes[value]} -> result{k}")
        # Last, because an edge that is written inside a cluster pulls both its ends in.
        yield from self.edges

    def _cluster(self, fusion: FusionOp) -> Iterator[str]:
        notes = fusion.notes.data if fusion.notes else ()
        reasons = (line for note in notes for line in textwrap.wrap(note, 60))
        yield f"  subgraph cluster_{len(self.nodes)} {{"
        yield f"    graph [label={_quoted('kernel', *reasons)}, bgcolor=gray92]"
        for op in fusion.block.ops:
            if isinstance(op, ArrayOp):
                yield f"    {self._operation(op, is_stored=op.result in fusion.yielded)}"
        yield "  }"
        for result, value in zip(fusion.results, fusion.yielded, strict=True):
            self.nodes[result] = self.nodes[value]

    def _operation(self, op: ArrayOp, *, is_stored: bool = False) -> str:
        details = (f"{k} {v.bare()}" for k, v in op.properties.items() if isinstance(v, Bare))
        title = " ".join([op.name.removeprefix("graph."), *details])
        lines = title, str(array_of(op.result)), PurePath(source_line(op)).name
        statement = self._node(op.result, *lines, shape="cylinder" if is_stored else "box")
        self.edges += [f"  {self.nodes[x]} -> {self.nodes[op.result]}" for x in op.operands]
        return statement

    def _node(self, value: SSAValue, *lines: str, shape: str) -> str:
        self.nodes[value] = f"v{len(self.nodes)}"
        return f"{self.nodes[value]} [label={_quoted(*lines)}, shape={shape}]"
