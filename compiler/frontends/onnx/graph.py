"""A model as plain data. Nothing here refers to its protobuf, so the weights are held once."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx.defs import OpSchema

from opc.compiler.frontends.onnx.schemas import schema_of
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

DTYPES: Mapping[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in dtypes.REAL
}
"""By ONNX's number for each."""

_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


@dataclass(frozen=True)
class Lacking:
    """Stands for a type or a value that opc cannot represent."""

    what: str


def dtype_of(number: int) -> DType | Lacking:
    return DTYPES.get(number) or Lacking(f"dtype {_NAMES.get(number, number)}")


@dataclass(frozen=True)
class Reference:
    """In a function, an attribute that takes the value of one of the caller's."""

    name: str


@dataclass(frozen=True)
class Node:
    operator: str
    """With its domain in front, unless that is ONNX's own."""
    opset: int
    inputs: tuple[str, ...]
    """An optional one that is left out has no name."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    name: str = ""

    def __post_init__(self) -> None:
        if any(_is_unset(self.operator, *item) for item in self.attributes.items()):
            kept = {k: v for k, v in self.attributes.items() if not _is_unset(self.operator, k, v)}
            object.__setattr__(self, "attributes", kept)

    @property
    def schema(self) -> OpSchema | None:
        return schema_of(self.operator, self.opset)

    def called_with(self, given: Mapping[str, Any]) -> Node:
        """This node of a function, in a call that has those attributes."""
        attributes = {
            name: given.get(value.name) if isinstance(value, Reference) else value
            for name, value in self.attributes.items()
        }
        for name, value in self.attributes.items():
            if isinstance(value, Graph):
                nodes = tuple(node.called_with(given) for node in value.nodes)
                attributes[name] = replace(value, nodes=nodes)
        return replace(self, attributes={k: v for k, v in attributes.items() if v is not None})

    def __str__(self) -> str:
        label = self.name or next(filter(None, self.outputs), "")
        return f"the {self.operator} node {label!r}"


def _is_unset(operator: str, name: str, value: Any) -> bool:
    """Whether ONNX Runtime runs one of ONNX's own operators as if it lacked this attribute."""
    if "." in operator:
        return False
    may_be_empty = name == "auto_pad" or (name == "reduction" and operator.startswith("Scatter"))
    # ONNX reserves names with two underscores for a tool's own notes.
    return name.startswith("__") or (may_be_empty and isinstance(value, str) and not value)


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output, as it is declared."""

    name: str
    dtype: DType | Lacking | None = None
    shape: tuple[int | str, ...] | None = None
    """A size is a number or a name. The name is empty if it has none."""

    def __str__(self) -> str:
        sizes = "..." if self.shape is None else ",".join(str(n) or "?" for n in self.shape)
        return f"{self.name}: {getattr(self.dtype, 'name', '?')}[{sizes}]"


@dataclass(frozen=True)
class Graph:
    inputs: tuple[ValueInfo, ...]
    outputs: tuple[ValueInfo, ...]
    nodes: tuple[Node, ...]
    weights: Mapping[str, NDArray[Any] | Lacking]
    """One that is an input too is that input's default."""


def _reads(node: Node) -> Iterator[str]:
    yield from node.inputs
    for graph in (x for x in node.attributes.values() if isinstance(x, Graph)):
        yield from (port.name for port in graph.outputs)
        yield from (name for inner in graph.nodes for name in _reads(inner))


def in_order(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """Each after those that it reads. ONNX asks for that, but some tools append their casts."""
    makers = {
        name: k for k, node in reversed(list(enumerate(nodes))) for name in node.outputs if name
    }
    needs = {k: {makers[x] for x in _reads(node) if x in makers} for k, node in enumerate(nodes)}
    if all(other < k for k, others in needs.items() for other in others):
        return nodes
    try:
        return tuple(nodes[k] for k in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        return nodes  # Tracing names the tensor that nothing before it gives.


@dataclass(frozen=True)
class Function:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    defaults: Mapping[str, Any]

    def body(self, call: Node) -> list[Node]:
        given = {**self.defaults, **call.attributes}
        return [node.called_with(given) for node in self.nodes]


@dataclass(frozen=True)
class Document:
    """All that a model's file holds."""

    title: str
    graph: Graph
    functions: Mapping[str, Function]
    """The model's own, by the operator that calls each."""

    def all_nodes(self) -> Iterator[Node]:
        """Those of its functions and subgraphs too."""
        pending = [self.graph.nodes, *(function.nodes for function in self.functions.values())]
        while pending:
            for node in pending.pop():
                yield node
                pending += [x.nodes for x in node.attributes.values() if isinstance(x, Graph)]
