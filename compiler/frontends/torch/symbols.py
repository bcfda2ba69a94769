"""Where the symbols in a graph's sizes get their values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_int
from torch.fx.node import map_arg

from opc.compiler.frontends.torch.tensors import Unsupported, expression, fake, is_hinted
from opc.dialects.expr import Expr


@dataclass(frozen=True)
class Symbol:
    source: Node
    """An input of the graph: the number itself, or else a tensor."""
    measure: tuple[str, int] | None
    """The tensor's method that gives it, and the axis."""
    example: int
    least: int | None
    """PyTorch compiles again for anything less."""

    def read(self, graph: Graph, source: Node) -> Node:
        """A node for its value, in a graph that has that one for its `source`."""
        if self.measure is None:
            return source
        return graph.call_method(self.measure[0], (source, self.measure[1]))


def fix_windows(graph: Graph) -> None:
    """opc compiles a convolution's taps, steps and groups in, so PyTorch must guard them."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default):
        arguments: Any = map_arg(node.args, fake)
        _, weight, _, stride, _, dilation, _, _, groups = arguments
        for size in (*weight.shape[2:], *stride, *dilation, groups):
            if is_hinted(size):
                guard_int(size)


def symbols_of(graph: Graph) -> dict[str, Symbol]:
    found: dict[str, Symbol] = {}
    for node in graph.find_nodes(op="placeholder"):
        for measure, size in _sizes(node):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol and size.node.has_hint():
                lower = size.node.shape_env.bound_sympy(size.node.expr).lower
                least = int(lower) if lower.is_Integer else None
                found.setdefault(size.node.expr.name, Symbol(node, measure, size.node.hint, least))
    return found


def derive_sizes(graph: Graph, symbols: Mapping[str, Symbol]) -> None:
    """Computes a tensor's size from the inputs'. To measure that tensor would end its region."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sym_size.int):
        if node.all_input_nodes[0].op == "placeholder":
            continue
        try:
            size = expression(fake(node))
        except Unsupported:
            continue
        if size.names <= symbols.keys():
            names = sorted(size.names)
            with graph.inserting_before(node):
                values = [symbols[name].read(graph, symbols[name].source) for name in names]
                derived = graph.call_function(_evaluator(size, names), tuple(values))
            node.replace_all_uses_with(derived, propagate_meta=True)
            graph.erase_node(node)


def _evaluator(size: Expr, names: Sequence[str]) -> Callable[..., int]:
    def opc_size(*values: int) -> int:
        return size.evaluate(dict(zip(names, values, strict=True)))

    return opc_size


def _sizes(node: Node) -> Iterator[tuple[tuple[str, int] | None, object]]:
    value = fake(node)
    if not isinstance(value, torch.Tensor):
        yield None, value
    elif value.layout is torch.strided:
        for method in ("size", "stride"):
            yield from (((method, k), size) for k, size in enumerate(getattr(value, method)()))
