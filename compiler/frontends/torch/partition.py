"""Cuts a graph into as few regions for opc as it can, with PyTorch's operators between them.

Each node gets a stage: PyTorch's are even, and opc's are odd. Views and constants are free. They
belong to no stage and are repeated wherever they are needed, so only whole tensors leave a region,
and every alias that PyTorch sees is one that PyTorch made.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import torch
from torch.fx import Graph, Node

from opc.compiler.frontends.torch import support, tensors
from opc.compiler.frontends.torch.lowerings import is_item, operands_of
from opc.compiler.frontends.torch.lowerings.movement import COPIES


@dataclass(frozen=True)
class Region:
    nodes: tuple[Node, ...]
    """In order, with the free ones that it repeats."""
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    device: torch.device


@dataclass(frozen=True)
class Partition:
    steps: tuple[Node | Region, ...]
    """In an order in which they can run. A node here is run by PyTorch."""
    reasons: dict[Node, str]
    """Why each of those is not in a region, unless it is free."""


def partition(graph: Graph, refused: dict[Node, str]) -> Partition:
    reasons = dict(refused)
    while second_thoughts := (stages := _Stages(graph, reasons)).second_thoughts():
        reasons |= second_thoughts
    return Partition(stages.steps(), reasons)


def _is_free(node: Node) -> bool:
    if is_item(node):
        return _is_free(node.all_input_nodes[0])
    if any(map(tensors.is_body, node.all_input_nodes)):
        return False
    is_view = node.target.is_view or node.target is torch.ops.aten._unsafe_view.default  # type: ignore[union-attr]
    return is_view or not any(map(tensors.tensors_of, node.all_input_nodes))


def _bytes(node: Node) -> int:
    return sum(x.element_size() * tensors.hint(x.numel()) for x in tensors.tensors_of(node))


class _Stages:
    def __init__(self, graph: Graph, reasons: dict[Node, str]) -> None:
        lowered = {n for n in graph.nodes if n.op == "call_function" and n not in reasons}
        self.free = {node for node in lowered if _is_free(node)}
        self.computed = lowered - self.free
        self.needs = {n: operands_of(n) if n in lowered else n.all_input_nodes for n in graph.nodes}
        self.seen, self.nodes = self._liveness(graph)
        self.waits = self.needs | {n: n.all_input_nodes for n in self.seen - self.computed}
        self.stage: dict[Node, int] = {}
        self._as_early_as_possible()
        self._sink()
        self.members: dict[tuple[int, torch.device], list[Node]] = defaultdict(list)
        for node in self.nodes:
            if node in self.computed:
                self.members[self.stage[node], tensors.tensors_of(node)[0].device].append(node)

    def _liveness(self, graph: Graph) -> tuple[set[Node], list[Node]]:
        """The nodes whose values PyTorch must have, and in order all that have any use."""
        seen: set[Node] = set()
        live: set[Node] = set()
        for node in reversed(graph.nodes):
            if node not in live and not node.is_impure():
                continue
            live.update((node, *self.needs[node]))
            if node not in self.computed and (node in seen or node not in self.free):
                seen.update((node, *node.all_input_nodes))
                live.update(node.all_input_nodes)
        return seen, [node for node in graph.nodes if node in live]

    def _as_early_as_possible(self) -> None:
        """Random draws keep their order, and nothing moves across a write."""
        latest = written = drawn = 0
        for node in self.nodes:
            stage = max([written, *(self.stage[x] for x in self.waits[node])])
            if support.writes(node):
                stage = latest
            if node not in self.computed and node.is_impure():
                stage = max(stage, drawn)
            if node not in self.free:
                stage += stage % 2 != (node in self.computed)
            if node not in self.computed and node.is_impure():
                drawn = stage
            self.stage[node], latest = stage, max(latest, stage)
            written = stage if support.writes(node) else written

    def _sink(self) -> None:
        """Moves work to the region that needs it, unless that would keep more in memory."""
        due: dict[Node, float] = defaultdict(lambda: math.inf)
        next_write = math.inf
        for node in reversed(self.nodes[:-1]):
            follows_users = node in self.free or (is_item(node) and node in self.computed)
            if support.writes(node):
                next_write = self.stage[node]
            elif node in self.computed and not follows_users and due[node] < math.inf:
                held = sum(_bytes(x) for x in self.needs[node] if not self._costs_nothing(x))
                if held < 2 * _bytes(node):
                    stage = int(min(due[node], next_write))
                    self.stage[node] = stage - (stage % 2 == 0)
            for x in self.waits[node]:
                due[x] = min(due[x], due[node] if follows_users else self.stage[node])
        for node in self.nodes:
            if node in self.free:
                stage = max((self.stage[x] for x in self.waits[node]), default=0)
                self.stage[node] = stage + stage % 2
            elif is_item(node):
                self.stage[node] = self.stage[node.all_input_nodes[0]]

    def _costs_nothing(self, node: Node) -> bool:
        while node in self.free and self.needs[node]:
            node = self.needs[node][0]
        return node in self.free or node.op != "call_function"

    def second_thoughts(self) -> dict[Node, str]:
        """Nodes that opc could compute, but should not where they now are."""
        found: dict[Node, str] = {}
        for node in self.computed & self.seen:
            if not all(map(tensors.is_dense, tensors.tensors_of(node))):
                whole = node.all_input_nodes[0] if is_item(node) else node
                parts = [whole, *filter(is_item, whole.users)]
                found |= dict.fromkeys(parts, "PyTorch expects gaps in its result")
        for nodes in self.members.values():
            if all(str(node.target) in COPIES for node in nodes):
                found |= dict.fromkeys(nodes, "it is a copy with nothing to be fused with")
        return found

    def steps(self) -> tuple[Node | Region, ...]:
        node_index = {node: k for k, node in enumerate(self.nodes)}
        contents = {key: self._with_free(nodes) for key, nodes in self.members.items()}
        inputs = {
            key: {x for n in inside for x in self.needs[n]} - inside
            for key, inside in contents.items()
        }
        leaving = self.seen.union(*inputs.values())
        staged: list[tuple[float, Node | Region]] = [
            (math.inf if node.op == "output" else self.stage[node], node)
            for node in self.nodes
            if node in self.seen and node not in self.computed
        ]
        for key, nodes in self.members.items():
            inside, given = (
                tuple(sorted(x[key], key=node_index.__getitem__)) for x in (contents, inputs)
            )
            outputs = tuple(node for node in nodes if node in leaving)
            staged.append((key[0], Region(inside, given, outputs, key[1])))
        return tuple(step for _, step in sorted(staged, key=lambda pair: pair[0]))

    def _with_free(self, nodes: list[Node]) -> set[Node]:
        inside, pending = set(nodes), list(nodes)
        while pending:
            more = self.free.intersection(self.needs[pending.pop()]) - inside
            inside |= more
            pending += more
        return inside
