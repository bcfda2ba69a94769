"""Turns one node of PyTorch's graph into opc's operations. Each file has a family of operators."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from opc.compiler.frontends.torch import tensors
from opc.compiler.frontends.torch.lowerings import (
    attention,
    elementwise,
    indexing,
    layers,
    movement,
    reductions,
)
from opc.compiler.frontends.torch.lowerings.table import LOWERINGS, LoweringContext
from opc.compiler.frontends.torch.symbols import Symbol
from opc.compiler.frontends.torch.tensors import Unsupported, fake
from opc.dialects.builder import Builder, Value

__all__ = ["LOWERINGS", "Lowered", "is_item", "lower", "operands_of"]

_FAMILIES = attention, elementwise, indexing, layers, movement, reductions

_IN_THE_RESULT = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
"""Arguments that only decide what the result's fake tensor already says."""

Lowered = Value | Sequence[Value | None]


def is_item(node: Node) -> bool:
    """Whether it picks one result of an operator that has several."""
    return node.target is operator.getitem


def operands_of(node: Node) -> list[Node]:
    """The nodes whose values its lowering reads. Integers are read as expressions instead."""
    if str(node.target) in movement.LIKE:
        return [x for x in node.all_input_nodes if isinstance(fake(x), torch.SymFloat)]
    return [x for x in node.all_input_nodes if not isinstance(fake(x), torch.SymInt | int)]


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
        return None if isinstance(size, torch.Tensor) else size

    if is_item(node):
        whole, position = map_arg(node.args, argument)
        return whole[position]  # type: ignore[index, return-value]
    args, kwargs = map_arg(_with_defaults(node), argument)
    wanted = fake(node) if isinstance(fake(node), tuple | list) else [fake(node)]
    arrays = [x if x is None else tensors.array_of(x) for x in wanted]
    given = LOWERINGS[str(node.target)](
        LoweringContext(node, builder, arrays, symbols), *args, **kwargs
    )
    # The cast is where a 16-bit result is rounded, as it is after each of PyTorch's operators.
    results = [
        x.promote(array.dtype).reshape(array.shape) if x and array else None
        for x, array in zip([given] if isinstance(given, Value) else given, arrays, strict=True)
    ]
    if any(is_item(user) and user.users and not results[user.args[1]] for user in node.users):  # type: ignore[index]
        raise Unsupported("opc does not compute all of the results that are used")
    return results[0] if isinstance(fake(node), torch.Tensor) else results  # type: ignore[return-value]


def _with_defaults(node: Node) -> tuple[list[Any], dict[str, Any]]:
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
