"""The operators that ONNX itself defines in terms of others."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from opc.compiler.frontends.onnx import reading, support
from opc.compiler.frontends.onnx.graph import Function, Graph, Node, attribute_kind
from opc.dialects.builder import Value
from opc.runtime.errors import TraceError


@functools.cache
def defaults(schema: OpSchema) -> Mapping[str, Any]:
    return {
        name: reading.attribute(declared.default_value)
        for name, declared in schema.attributes.items()
        if declared.default_value.type
    }


def expansion(node: Node, schema: OpSchema, inputs: Sequence[Value | None]) -> Function:
    """Its body may depend on the node's attributes, and on the types of its inputs."""
    source: Any = schema  # The package's stubs lack these methods.
    if source.has_function:
        opset = _nearest(source.function_opset_versions, node.opset)
        text = source.get_function_with_opset_version(opset)
    else:
        opset = _nearest(source.context_dependent_function_opset_versions, node.opset)
        call = onnx.helper.make_node(node.operator, node.inputs, node.outputs)
        for name, value in node.attributes.items():
            kind = getattr(onnx.AttributeProto, attribute_kind(schema, name))
            call.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
        types = [_type(value).SerializeToString() for value in inputs]
        try:
            text = source.get_context_dependent_function_with_opset_version(
                opset, call.SerializeToString(), types
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise TraceError(f"ONNX rejects it: {error}") from None
    if not (proto := onnx.FunctionProto.FromString(text)).node:
        raise TraceError("ONNX defines it for no such attributes and inputs")
    function = replace(reading.function(proto, {"": opset}), defaults=defaults(schema))
    support.report(
        "its definition", support.lacks(Graph((), (), tuple(function.body(node)), {}), {})
    )
    return function


def _nearest(opsets: Sequence[int], wanted: int) -> int:
    """The bodies mean the same, and differ in the opset that they are written in."""
    return max((opset for opset in opsets if opset <= wanted), default=min(opsets))


def _type(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size.offset if size.is_constant else str(size) for size in value.shape]
    number = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(number, shape)
