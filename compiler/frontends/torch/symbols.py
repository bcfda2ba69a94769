"""Where the symbols in a graph's sizes get their values."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_int
from torch.fx.node import map_arg

from opc.compiler.frontends.torch.tensors import fake, is_hinted


@dataclass(frozen=True)
class Symbol:
    source: Node
    """An input of the graph: the number itself, or else a tensor."""
    measure: tuple[str, int] | None
    """The tensor's method that gives it, and the axis."""
    example: int
    least: int | None
    """PyTorch compiles again for anything less."""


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


def _sizes(node: Node) -> Iterator[tuple[tuple[str, int] | None, object]]:
    value = fake(node)
    if not isinstance(value, torch.Tensor):
        yield None, value
    elif value.layout is torch.strided:
        for method in ("size", "stride"):
            yield from (((method, k), size) for k, size in enumerate(getattr(value, method)()))
