"""Asks ONNX for the types in a `Loop`'s body. With no steps, they give its results' shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import onnx
from google.protobuf.message import Error as ProtobufError

REJECTIONS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    # The bindings turn C++'s own exceptions into these.
    *(IndexError, OverflowError, RuntimeError, ValueError),
)
"""What the onnx package raises for a node or a model that it finds wrong."""

_SHAPE_LENGTH = 128
"""A larger initializer is no shape, so its values are not copied."""


def typed_nodes(model: onnx.ModelProto) -> Sequence[onnx.NodeProto]:
    """The graph's nodes. If a loop needs it, their subgraphs declare all that ONNX can infer."""
    graph = model.graph
    if not _has_scan_outputs(graph):
        return graph.node
    outline = onnx.GraphProto(
        node=graph.node, input=graph.input, output=graph.output, value_info=graph.value_info
    )
    inputs = {port.name for port in graph.input}
    try:
        for tensor in graph.initializer:
            if math.prod(tensor.dims) <= _SHAPE_LENGTH and tensor.data_location != tensor.EXTERNAL:
                outline.initializer.append(tensor)
            elif tensor.name not in inputs:
                outline.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
        inferred = onnx.shape_inference.infer_shapes(
            onnx.ModelProto(
                ir_version=model.ir_version,
                opset_import=model.opset_import,
                functions=model.functions,
                graph=outline,
            )
        )
    except (*REJECTIONS, ProtobufError):
        # The model is malformed. opc's own checks say how, and name the node.
        return graph.node
    return inferred.graph.node


def _has_scan_outputs(top: onnx.GraphProto) -> bool:
    pending = [top]
    while pending:
        for node in pending.pop().node:
            if node.op_type == "Loop" and len(node.output) > len(node.input[2:]):
                return True
            pending += [each.g for each in node.attribute if each.type == each.GRAPH]
    return False
