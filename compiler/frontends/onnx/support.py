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
    attribute_kind,
    dtype_of,
    schema_of,
)
from opc.compiler.frontends.onnx.operators import EXPANDED, NEWEST, OLDEST, OPERATORS
from opc.runtime.errors import LimitError, TraceError

_DEEPEST = 32
"""How far functions and subgraphs may nest. Tracing recurses that far."""

_NAME_A_DTYPE = ("to", "dtype", "output_dtype", "output_datatype", "precision", "stash_type")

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
    pending = [(top, 0)]
    while pending:
        graph, depth = pending.pop()
        if depth > _DEEPEST:
            raise LimitError(
                f"the model's functions and subgraphs call themselves, or nest over {_DEEPEST} deep"
            )
        tensors = {port.name: port.dtype for port in (*graph.inputs, *graph.outputs)}
        for name, kind in (*tensors.items(), *graph.weights.items()):
            if isinstance(kind, Lacking):
                yield kind.what, f"the tensor {name!r}"
        for node in graph.nodes:
            if function := functions.get(node.operator):
                pending.append((Graph((), (), tuple(function.body(node)), {}), depth + 1))
            else:
                yield from ((what, str(node)) for what in _of_node(node))
                pending += [
                    (x, depth + 1) for x in node.attributes.values() if isinstance(x, Graph)
                ]


def _of_node(node: Node) -> Iterator[str]:
    name, schema, operator = node.operator, node.schema, OPERATORS.get(node.operator)
    if operator is None and name not in EXPANDED:
        yield f"operator {name}"
        return
    if schema is None or not _is_in_range(node, schema):
        yield f"operator {name} at opset {node.opset}"
        return
    _check_form(node, schema)
    if operator and any(node.outputs[operator.outputs or len(node.outputs) :]):
        yield f"output {schema.outputs[operator.outputs or 0].name} of {name}"
    for key, value in node.attributes.items():
        if isinstance(value, Lacking):
            yield value.what
        elif key not in schema.attributes or (operator and key not in operator.attributes):
            yield f"attribute {key} of {name}"
        elif not _is_of_kind(value, kind := attribute_kind(schema, key)):
            raise TraceError(f"{node} is malformed: its attribute {key} must be of type {kind}")
        elif key in _NAME_A_DTYPE and value and isinstance(dtype := dtype_of(value), Lacking):
            yield dtype.what
        elif operator and (choices := operator.attributes[key]) and value not in choices:
            yield f"attribute {key}={value!r} of {name}"


def _is_in_range(node: Node, schema: onnx.defs.OpSchema) -> bool:
    """An opset that is older or newer will do, for an operator that is the same in it."""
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
        raise TraceError(f"{node} is malformed: {problem}; export the model again")


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind.endswith("S"):
        return isinstance(value, tuple) and all(_is_of_kind(each, kind[:-1]) for each in value)
    return isinstance(value, _KINDS.get(kind, ()))
