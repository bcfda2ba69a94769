"""The operators that ONNX itself defines in terms of others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx.defs import OpSchema

from opc.compiler.frontends.onnx import reading, support
from opc.compiler.frontends.onnx.evaluation import fixed
from opc.compiler.frontends.onnx.graph import Function, Graph, Node
from opc.compiler.frontends.onnx.inference import REJECTIONS
from opc.compiler.frontends.onnx.operators import NEWEST, expanded
from opc.compiler.frontends.onnx.schemas import attribute_kind, schema_of
from opc.compiler.frontends.python.operands import trace
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.runtime.errors import Error, TraceError


@functools.cache
def defaults(schema: OpSchema) -> Mapping[str, Any]:
    return {
        name: reading.attribute(declared.default_value)
        for name, declared in schema.attributes.items()
        if declared.default_value.type
    }


def expansion(node: Node, schema: OpSchema, inputs: Sequence[Value | None]) -> Function:
    """Its body may depend on the node's attributes, and on the types of its inputs."""
    expanded.check_shapes(node.operator, inputs)
    source, call = _defining(schema), _as_proto(node, schema, inputs)
    try:
        types = {
            name: _type(x, trace().example) for name, x in zip(call.input, inputs, strict=True)
        }
        onnx.shape_inference.infer_node_outputs(schema, call, types)
        if source.has_function:
            opset = _nearest(source.function_opset_versions, node.opset)
            proto = onnx.FunctionProto.FromString(source.get_function_with_opset_version(opset))
        else:
            opset = _nearest(source.context_dependent_function_opset_versions, node.opset)
            proto = _built(source, opset, call, inputs)
    except REJECTIONS as error:
        if isinstance(error, Error):
            raise
        raise TraceError(f"ONNX rejects it: {error}") from None
    function = replace(reading.function(proto, {"": opset}), defaults=defaults(schema))
    support.report(
        "its definition", support.lacks(Graph((), (), tuple(function.body(node)), {}), {})
    )
    return function


def _built(
    source: Any, opset: int, call: onnx.NodeProto, inputs: Sequence[Value | None]
) -> onnx.FunctionProto:
    """Some bodies need numbers for sizes. Those of the weights are tried before the data's."""
    for symbolic in len(inputs), 1, 0:
        types = (_type(x, _constant if k < symbolic else fixed) for k, x in enumerate(inputs))
        text = source.get_context_dependent_function_with_opset_version(
            opset, call.SerializeToString(), [each.SerializeToString() for each in types]
        )
        if (proto := onnx.FunctionProto.FromString(text)).node:
            return proto
    raise TraceError("ONNX defines it for no such attributes and inputs")


def _defining(schema: OpSchema) -> Any:
    """The first version from this one on that has a body. ONNX often added one only later."""
    for opset in range(schema.since_version, NEWEST + 1):
        later: Any = schema_of(schema.name, opset)  # The package's stubs lack its methods.
        if later.has_function or later.has_context_dependent_function:
            return later
    raise TraceError("the installed onnx package has no definition of it; install a newer one")


def _as_proto(node: Node, schema: OpSchema, inputs: Sequence[Value | None]) -> onnx.NodeProto:
    # In a function, a node may name an input that the function's caller has left out.
    names = ["" if value is None else f"input{k}" for k, value in enumerate(inputs)]
    call = onnx.helper.make_node(node.operator, names, node.outputs)
    for name, value in node.attributes.items():
        kind = getattr(onnx.AttributeProto, attribute_kind(schema, name))
        call.attribute.append(onnx.helper.make_attribute(name, value, attr_type=kind))
    return call


def _nearest(opsets: Sequence[int], wanted: int) -> int:
    """The bodies mean the same, and differ in the opset that they are written in."""
    return max((opset for opset in opsets if opset <= wanted), default=min(opsets))


def _constant(size: Expr) -> int | None:
    return size.offset if size.is_constant else None


def _type(value: Value | None, number_for: Callable[[Expr], int | None]) -> onnx.TypeProto:
    """A size that gets no number is given by name."""
    if value is None:
        return onnx.TypeProto()
    shape = [str(size) if (n := number_for(size)) is None else n for size in value.shape]
    number = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(number, shape)
