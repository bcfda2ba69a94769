"""Turns one node of PyTorch's graph into opc's operations. Each file has a family of operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from opc.compiler.frontends.python.locations import location
from opc.compiler.frontends.torch import tensors
from opc.compiler.frontends.torch.lowerings import (  # noqa: F401  Each fills the table.
    attention,
    control,
    elementwise,
    indexing,
    layers,
    matmuls,
    movement,
    order,
    reductions,
    windows,
)
from opc.compiler.frontends.torch.lowerings.table import LOWERINGS, LoweringContext
from opc.compiler.frontends.torch.symbols import Symbol
from opc.compiler.frontends.torch.tensors import Unsupported, fake
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE

__all__ = ["LOWERINGS", "Lowered", "is_item", "is_size", "lower", "lower_all", "operands_of"]

_IN_THE_RESULT = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
"""Arguments that only decide what the result's fake tensor already says."""

_MOST_ELEMENTS = 64
"""Of a `torch.tensor(...)` in a body, which is compiled in."""

Lowered = Value | Sequence[Value | None]


def is_item(node: Node) -> bool:
    """Whether it picks one result of an operator that has several."""
    return node.target is operator.getitem


def is_size(node: Node) -> bool:
    """Whether it is an integer, or a comparison of integers."""
    return isinstance(fake(node), torch.SymInt | torch.SymBool | int)


def operands_of(node: Node) -> list[Node]:
    """The nodes whose values its lowering reads. Integers are read as expressions instead."""
    if str(node.target) in movement.LIKE:
        return [x for x in node.all_input_nodes if isinstance(fake(x), torch.SymFloat)]
    found = [x for x in node.all_input_nodes if not is_size(x) and not tensors.is_body(x)]
    if windows.takes_shape_only(str(node.target)) and node.args[1] is not node.args[0]:
        return [x for x in found if x is not node.args[1]]
    return found


def lower_all(
    nodes: Iterable[Node],
    builder: Builder,
    values: dict[Node, Lowered],
    symbols: Mapping[str, Symbol],
) -> None:
    """Adds each to `values`, which has their operands."""
    outer = builder.location
    for node in nodes:
        source = tensors.source_of(node)
        builder.location = source and location(*source)
        values[node] = lower(node, builder, values.__getitem__, symbols)
    builder.location = outer


def lower(
    node: Node, builder: Builder, value_of: Callable[[Node], Lowered], symbols: Mapping[str, Symbol]
) -> Lowered:
    """A result is None if it has no lowering."""
    operands = operands_of(node)

    def argument(source: Node) -> Any:
        if source in operands:
            return value_of(source)
        if isinstance(size := fake(source), torch.SymInt):
            return tensors.expression(size)
        if isinstance(size, torch.SymBool):
            return tensors.condition(size)
        if tensors.is_body(source):
            return partial(_lower_body, tensors.attribute(source), builder, symbols)
        return None if isinstance(size, torch.Tensor) else size

    if is_item(node):
        whole, position = map_arg(node.args, argument)
        return whole[position]  # type: ignore[index, return-value]
    args, kwargs = map_arg(_with_defaults(node), argument)
    wanted = fake(node) if isinstance(fake(node), tuple | list) else [fake(node)]
    arrays = [x if x is None else tensors.array_of(x) for x in wanted]
    at = LoweringContext(node, builder, arrays, symbols)
    given = LOWERINGS[str(node.target)](at, *args, **kwargs)
    # The cast is where a 16-bit result is rounded, as it is after each of PyTorch's operators.
    results = [
        x.promote(array.dtype).reshape(array.shape) if x and array else None
        for x, array in zip([given] if isinstance(given, Value) else given, arrays, strict=True)
    ]
    if any(at.is_used(k) and not result for k, result in enumerate(results)):
        raise Unsupported("opc does not compute all of the results that are used")
    return results[0] if isinstance(fake(node), torch.Tensor) else results  # type: ignore[return-value]


def _lower_body(
    body: GraphModule, builder: Builder, symbols: Mapping[str, Symbol], *arguments: Any
) -> list[Lowered | None]:
    graph = body.graph
    values = dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in graph.find_nodes(op="get_attr", sort=False):
        if not tensors.is_body(node):
            values[node] = _literal(node, builder)
    calls = [node for node in graph.nodes if node.op == "call_function" and not is_size(node)]
    lower_all(calls, builder, values, symbols)
    (results,) = graph.output_node().args
    return [values.get(x) for x in (results if isinstance(results, list | tuple) else [results])]


def _literal(node: Node, builder: Builder) -> Value:
    """Only the operand of `lift_fresh_copy` is sure never to change."""
    array = tensors.array_of(fake(node))
    is_fresh = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
    if not is_fresh or not 0 < array.size.offset <= _MOST_ELEMENTS:
        raise Unsupported("a body holds a constant tensor")
    with unset_fake_temporarily():
        numbers = tensors.attribute(node).flatten().tolist()
    elements = [builder.full(number, array.dtype, (ONE,)) for number in numbers]
    return builder.concat(elements, 0).reshape(array.shape)


def _with_defaults(node: Node) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node.target, HigherOrderOperator):
        if node.kwargs:
            raise Unsupported(f"opc lacks its option {next(iter(node.kwargs))}")
        return list(node.args), {}
    args, kwargs = [], {}
    for position, parameter in enumerate(node.target._schema.arguments):  # type: ignore[union-attr]
        given = node.kwargs.get(parameter.name, parameter.default_value)
        if parameter.name in _IN_THE_RESULT:
            continue
        if parameter.kwarg_only:
            kwargs[parameter.name] = given
        else:
            args.append(node.args[position] if position < len(node.args) else given)
    return args, kwargs
