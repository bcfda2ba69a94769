"""Finds all that a model needs and opc lacks, before any of it is traced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from opc.compiler.frontends.onnx.graph import (
    Document,
    Function,
    Graph,
    Lacking,
    Node,
    ValueInfo,
    dtype_of,
)
from opc.compiler.frontends.onnx.operators import CHOICES, EXPANDED, NEWEST, OLDEST, OPERATORS
from opc.compiler.frontends.onnx.schemas import attribute_kind, schema_of
from opc.runtime import limits
from opc.runtime.errors import LimitError, TraceError

_DEEPEST = 32
"""How far functions and subgraphs may nest. Tracing recurses that far."""

_NAME_A_DTYPE = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type")

_FLAGS = frozenset(
    """
    align_corners allowzero antialias ceil_mode exclude_outside exclusive interleaved is_causal
    keepdims noop_with_empty_axes periodic reverse training_mode
    """.split()  # noqa: SIM905
)
"""These must be 0 or 1. Runtimes differ on whether any other number is true."""

_KINDS = {"INT": int, "FLOAT": float, "STRING": str, "TENSOR": np.ndarray, "GRAPH": Graph}

Lack = tuple[str, str]
"""What is lacking, and one place that needs it."""


def check(document: Document) -> None:
    report(document.title, lacks(document.graph, document.functions))


def report(title: str, found: Iterable[Lack]) -> None:
    places: dict[str, list[str]] = {}
    for what, where in found:
        places.setdefault(what, []).append(where)
    lines = [
        f"\n  {what}, for {first}" + (f" and {len(others)} more" if others else "")
        for what, (first, *others) in sorted(places.items())
    ]
    if lines:
        raise TraceError(
            f"{title} needs what opc lacks:{''.join(lines)}\n"
            "docs/onnx.md lists what it has; export the model without the rest"
        )


def lacks(top: Graph, functions: Mapping[str, Function]) -> Iterator[Lack]:
    pending, count = [(top, 0)], 0
    while pending:
        graph, depth = pending.pop()
        if depth > _DEEPEST:
            raise LimitError(
                f"the model's functions and subgraphs call themselves, or nest over {_DEEPEST} deep"
            )
        # Functions that each call the next twice make a few nodes stand for billions.
        if depth and (count := count + len(graph.nodes)) > limits.OPERATIONS:
            raise LimitError(
                f"the model's functions and subgraphs come to over {limits.OPERATIONS:,} nodes"
            )
        _check_names(graph)
        tensors = {port.name: port.dtype for port in (*graph.inputs, *graph.outputs)}
        for name, kind in (*tensors.items(), *graph.weights.items()):
            if isinstance(kind, Lacking):
                yield kind.what, f"the tensor {name!r}"
        for node in graph.nodes:
            if function := functions.get(node.operator):
                inputs = tuple(map(ValueInfo, function.inputs))
                pending.append((Graph(inputs, (), tuple(function.body(node)), {}), depth + 1))
            else:
                yield from ((what, str(node)) for what in _of_node(node))
                pending += [
                    (x, depth + 1) for x in node.attributes.values() if isinstance(x, Graph)
                ]


def _check_names(graph: Graph) -> None:
    taken = {port.name for port in graph.inputs}
    if len(taken) < len(graph.inputs):
        names = ", ".join(repr(port.name) for port in graph.inputs)
        raise TraceError(f"the inputs {names} repeat a name; export the model again")
    taken.update(graph.weights)
    for node in graph.nodes:
        for name in filter(None, node.outputs):
            if name in taken:
                raise _malformed(node, f"the tensor {name!r} has a value already")
            taken.add(name)


def _malformed(node: Node, problem: str) -> TraceError:
    return TraceError(f"{node} is malformed: {problem}; export the model again")


def _of_node(node: Node) -> Iterator[str]:
    name, schema, operator = node.operator, node.schema, OPERATORS.get(node.operator)
    if operator is None and name not in EXPANDED:
        yield f"operator {name}"
        return
    if schema is None or not _is_in_range(node, schema):
        yield f"operator {name} at opset {node.opset}"
        return
    _check_form(node, schema)
    choices = operator.attributes if operator else CHOICES.get(name, {})
    for key, value in node.attributes.items():
        if isinstance(value, Lacking):
            yield value.what
        elif key not in schema.attributes or (operator and key not in operator.attributes):
            yield f"attribute {key} of {name}"
        elif not _is_of_kind(value, kind := attribute_kind(schema, key)):
            raise _malformed(node, f"its attribute {key} must be of type {kind}")
        elif key in _FLAGS and value not in (0, 1):
            raise _malformed(node, f"its attribute {key} must be 0 or 1, not {value}")
        elif key in _NAME_A_DTYPE and value and isinstance(dtype := dtype_of(value), Lacking):
            yield dtype.what
        elif allowed := choices.get(key):
            items = value if isinstance(value, tuple) else [value]
            yield from (f"attribute {key}={x!r} of {name}" for x in items if x not in allowed)


def _is_in_range(node: Node, schema: onnx.defs.OpSchema) -> bool:
    """An opset that is older or newer will do, for an operator that is the same in it."""
    if schema.domain:
        return True  # Another domain's operator has a schema at its one version alone.
    oldest = schema_of(node.operator, OLDEST)
    return (
        node.opset <= onnx.defs.onnx_opset_version()
        and schema.since_version >= (oldest.since_version if oldest else 0)
        and schema.since_version <= NEWEST
    )


def _check_form(node: Node, schema: onnx.defs.OpSchema) -> None:
    problem = None
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        problem = f"it cannot take {len(node.inputs)} input(s)"
    elif not schema.min_output <= len(node.outputs) <= schema.max_output:
        problem = f"it cannot give {len(node.outputs)} output(s)"
    for key, declared in schema.attributes.items():
        if declared.required and key not in node.attributes:
            problem = f"it needs the attribute {key}"
    if problem:
        raise _malformed(node, problem)


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind.endswith("S"):
        return isinstance(value, tuple) and all(_is_of_kind(each, kind[:-1]) for each in value)
    return isinstance(value, _KINDS.get(kind, ()))
