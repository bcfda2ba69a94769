"""Keeps what a convolution gives channels-last, between the forward graph and the backward one.

Inside a region, `choose-layouts` does that. But PyTorch expects each saved tensor to have eager
mode's strides, which would cost a transpose in each graph.
"""

from __future__ import annotations

from collections.abc import Container

import torch
from torch.fx import Graph, Node

from opc.compiler.frontends.torch import lowerings, tensors
from opc.compiler.frontends.torch.tensors import fake

aten = torch.ops.aten


@torch.library.custom_op("opc::relayout", mutates_args=())
def _relayout(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    """A copy, with its axes in that order in memory. `clone` has such a format for some ranks."""
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def save_channels_last(forward: Graph, backward: Graph, results: int) -> None:
    """`forward` gives that many results, and then what it saves.

    Each graph gets a copy, which costs nothing in a region. An operator that turns out to stay in
    PyTorch so sees the strides that it expects.
    """
    output = forward.output_node()
    returned: list[Node] = list(output.args[0])  # type: ignore[arg-type]
    placeholders = {node.name: node for node in backward.find_nodes(op="placeholder")}
    wanted = _after_convolutions(forward).difference(returned[:results])
    for k, node in enumerate(returned[results:], results):
        if node not in wanted or node.name not in placeholders:
            continue
        usual, order = fake(node), channels_last(fake(node).ndim)
        given = placeholders[node.name]
        if tensors.memory_order(usual) == order or not all(map(_has_lowering, given.users)):
            continue
        with usual.fake_mode:
            saved = torch.empty_permuted(usual.shape, order, dtype=usual.dtype, device=usual.device)
        with forward.inserting_after(node):
            returned[k] = _copy(forward, node, saved)
        with backward.inserting_after(next(reversed(placeholders.values()))):
            users, restored = list(given.users), _copy(backward, given, fake(given))
        for user in users:
            user.replace_input_with(given, restored)
        given.meta = given.meta | {"val": saved}
    output.args = (tuple(returned),)


def _after_convolutions(graph: Graph) -> set[Node]:
    """The tensors that follow from one by opc's operators that keep its axes."""
    found: set[Node] = set()
    for node in filter(_has_lowering, graph.nodes):
        if node.target is aten.convolution.default or _keeps_axes(node, found):
            found.add(node)
    return {node for node in found if isinstance(fake(node), torch.Tensor) and fake(node).ndim > 2}


def _has_lowering(node: Node) -> bool:
    is_known = str(node.target) in lowerings.LOWERINGS or lowerings.is_item(node)
    return is_known and all(x.dtype in tensors.DTYPES for x in tensors.tensors_of(node))


def _keeps_axes(node: Node, found: Container[Node]) -> bool:
    ranks = {x.ndim for x in tensors.tensors_of(node)}
    sources = (x for x in node.all_input_nodes if x in found)
    moves_axes = getattr(node.target, "is_view", False) and node.target is not aten.alias.default
    return not moves_axes and any(tensors.tensors_of(x)[0].ndim in ranks for x in sources)


def _copy(graph: Graph, source: Node, value: torch.Tensor) -> Node:
    """With the strides of `value`."""
    node = graph.call_function(
        torch.ops.opc.relayout.default, (source, tensors.memory_order(value))
    )
    node.meta = source.meta | {"val": value}
    return node
