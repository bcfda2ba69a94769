"""Decides which of a graph's nodes opc can compute, and gives the reason for each other."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.fx import Graph, Node
from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from opc.compiler.frontends.torch import lowerings, tensors
from opc.compiler.frontends.torch.symbols import Symbol
from opc.compiler.frontends.torch.tensors import Unsupported, fake
from opc.dialects.attributes import Array, ArrayType, array_of
from opc.dialects.base import Op
from opc.dialects.builder import Builder, Value
from opc.runtime.errors import LimitError
from opc.runtime.types import dtypes


def is_random(target: object) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def writes(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def refusals(graph: Graph, symbols: Mapping[str, Symbol]) -> dict[Node, str]:
    found: dict[Node, str] = {}
    calls = [node for node in graph.nodes if node.op == "call_function"]
    for node in calls:
        if lowerings.is_item(node):
            if (source := node.all_input_nodes[0]) in found or source.op != "call_function":
                found[node] = "it is a result of an operator that is left to PyTorch"
            continue
        try:
            _try(node, symbols)
        except (Unsupported, LimitError) as reason:
            found[node] = str(reason)
    # AOTAutograd puts updates of inputs last, where nothing can see when each is done.
    are_last = True
    for node in reversed(calls):
        are_last = are_last and writes(node)
        if writes(node) and node not in found and not (are_last and _is_plain_update(node)):
            found[node] = "it writes memory that something else may read"
    return found


def _is_plain_update(node: Node) -> bool:
    destination = node.all_input_nodes[0]
    return destination.op == "placeholder" and not node.users


def _check_body(graph: Graph, symbols: Mapping[str, Symbol]) -> None:
    """A loop or a branch is compiled whole, or not at all."""
    found = dict.fromkeys(filter(writes, graph.nodes), "it writes memory")
    for node, reason in (found | refusals(graph, symbols)).items():
        if not (lowerings.is_size(node) and tensors.is_hinted(fake(node))):
            raise Unsupported(f"its body has {node.target}, and {reason}")


def _try(node: Node, symbols: Mapping[str, Symbol]) -> None:
    """Lowers the node by itself, and throws the result away."""
    if str(node.target) in ("opc.function.default", "opc.program.default"):
        raise Unsupported("it runs as a program of its own")
    if str(node.target) not in lowerings.LOWERINGS:
        raise Unsupported("it draws random numbers" if is_random(node.target) else "opc lacks it")
    for body in filter(tensors.is_body, node.all_input_nodes):
        _check_body(tensors.attribute(body).graph, symbols)
    operands = lowerings.operands_of(node)
    touched = [x for source in (node, *operands) for x in tensors.tensors_of(source)]
    if len({x.device for x in touched}) > 1:
        raise Unsupported("its tensors are on different devices")
    block = Block()
    builder = Builder(block)

    def placeholder(source: Node) -> Value:
        value = fake(source)
        if not isinstance(value, torch.Tensor | torch.SymFloat | float):
            raise Unsupported(f"it takes a {type(value).__name__}")
        array = tensors.array_of(value) if isinstance(value, torch.Tensor) else Array(dtypes.F64)
        return Value(builder, block.insert_arg(ArrayType(array), len(block.args)))

    lowerings.lower(node, builder, placeholder, symbols)
    sizes = [size for x in touched for size in tensors.layout_of(x) or ()]
    sizes += [size for argument in block.args for size in array_of(argument).shape]
    for op in block.walk():
        assert isinstance(op, Op)
        sizes += op.expressions()
        try:
            op.verify_()
        except VerifyException as error:
            raise Unsupported(f"opc refuses it as {error}") from None
    if unknown := {name for size in sizes for name in size.names} - symbols.keys():
        raise Unsupported(f"no input of the graph reveals the size {min(unknown)}")
