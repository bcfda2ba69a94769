"""Reads a model's file, and its external data, into the records of `graph.py`."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from opc.compiler.frontends.onnx import inference
from opc.compiler.frontends.onnx.graph import (
    Document,
    Function,
    Graph,
    Lacking,
    Node,
    Reference,
    ValueInfo,
    dtype_of,
    in_order,
)
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.types.dtypes import DType


def read(source: str | os.PathLike[str] | onnx.ModelProto) -> Document:
    if isinstance(source, onnx.ModelProto):
        return _document(source, "model", None)
    if not isinstance(source, str | os.PathLike):
        raise DTypeError(f"give a path or an onnx.ModelProto, not a {type(source).__name__}")
    path = Path(source)
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except (OSError, ValueError) as error:
        raise TraceError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    except DecodeError:
        raise _damaged(path.name, "it does not parse") from None
    return _document(model, path.name, path.parent)


def _damaged(title: str, sign: str) -> TraceError:
    return TraceError(
        f"{title} is truncated, or is not an ONNX model: {sign}; download or export it again"
    )


def _document(model: onnx.ModelProto, title: str, folder: Path | None) -> Document:
    # A file that is cut between two fields still parses.
    if not model.graph.output or not model.opset_import:
        raise _damaged(title, f"it has no {'opset' if model.graph.output else 'outputs'}")
    opsets = _opsets(model.opset_import)
    functions = {
        _operator(f.domain, f.name, f.overload): function(f, opsets, folder)
        for f in model.functions
    }
    graph = _Reader(opsets, folder).graph(model.graph, inference.typed_nodes(model))
    return Document(title, graph, functions)


def function(
    proto: onnx.FunctionProto, opsets: Mapping[str, int], folder: Path | None = None
) -> Function:
    """`opsets` are for the domains that it does not import itself."""
    reader = _Reader({**opsets, **_opsets(proto.opset_import)}, folder)
    defaults = {default.name: reader.attribute(default) for default in proto.attribute_proto}
    nodes = tuple(map(reader.node, proto.node))
    return Function(tuple(proto.input), tuple(proto.output), nodes, defaults)


def attribute(proto: onnx.AttributeProto) -> Any:
    return _Reader({}, None).attribute(proto)


def _text(text: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): min(max(each.version, 0), 1 << 30) for each in imports}


def _operator(domain: str, name: str, overload: str) -> str:
    return ".".join(map(_text, filter(None, (_domain(domain), name, overload))))


def _port(proto: onnx.ValueInfoProto) -> ValueInfo:
    name, kind, tensor = _text(proto.name), proto.type.WhichOneof("value"), proto.type.tensor_type
    if kind not in ("tensor_type", None):
        return ValueInfo(name, Lacking(f"type {kind.removesuffix('_type').replace('_', ' ')}"))
    shape = tuple(
        n.dim_value if n.HasField("dim_value") and n.dim_value >= 0 else _text(n.dim_param)
        for n in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return ValueInfo(name, dtype, shape if tensor.HasField("shape") else None)


@dataclass(frozen=True)
class _Reader:
    """Protobuf refuses deep nesting, which bounds the recursion into subgraphs."""

    opsets: Mapping[str, int]
    folder: Path | None

    def graph(self, proto: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> Graph:
        weights = {_text(tensor.name): self.tensor(tensor) for tensor in proto.initializer}
        for sparse in proto.sparse_initializer:
            weights[sparse.values.name] = Lacking("type sparse tensor")
        inputs, outputs = tuple(map(_port, proto.input)), tuple(map(_port, proto.output))
        return Graph(inputs, outputs, in_order(tuple(map(self.node, nodes))), weights)

    def node(self, proto: onnx.NodeProto) -> Node:
        attributes = {_text(each.name): self.attribute(each) for each in proto.attribute}
        node = Node(
            _operator(proto.domain, proto.op_type, proto.overload),
            self.opsets.get(_domain(proto.domain), 0),
            tuple(map(_text, proto.input)),
            tuple(map(_text, proto.output)),
            attributes,
            _text(proto.name),
        )
        if len(attributes) < len(proto.attribute):
            raise TraceError(
                f"{node} is malformed: it repeats an attribute; export the model again"
            )
        return node

    def attribute(self, proto: onnx.AttributeProto) -> Any:
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        match proto.type:
            case proto.INT:
                return proto.i
            case proto.FLOAT:
                return proto.f
            case proto.STRING:
                return _text(proto.s)
            case proto.INTS:
                return tuple(proto.ints)
            case proto.FLOATS:
                return tuple(proto.floats)
            case proto.STRINGS:
                return tuple(map(_text, proto.strings))
            case proto.TENSOR:
                return self.tensor(proto.t)
            case proto.GRAPH:
                return self.graph(proto.g, proto.g.node)
        return Lacking(f"type {proto.AttributeType.Name(proto.type).lower().replace('_', ' ')}")

    def tensor(self, proto: onnx.TensorProto) -> NDArray[Any] | Lacking:
        if isinstance(dtype := dtype_of(proto.data_type), Lacking):
            return dtype
        try:
            if min(proto.dims, default=0) < 0:
                raise ValueError("a size is negative")
            is_external = proto.data_location == proto.EXTERNAL
            array = (
                self._external(proto, dtype) if is_external else onnx.numpy_helper.to_array(proto)
            )
        except ValueError as error:
            raise _damaged("the model", f"its tensor {proto.name!r} is bad ({error})") from None
        if array.dtype == bool and array.view(np.uint8).max(initial=0) > 1:
            array = np.array(array.view(np.uint8) != 0)  # Kernels take a bool to be 0 or 1.
        array.flags.writeable = False
        return array

    def _external(self, proto: onnx.TensorProto, dtype: DType) -> NDArray[Any]:
        fields = {entry.key: entry.value for entry in proto.external_data}
        location, offset = os.fsdecode(fields.get("location", "")), int(fields.get("offset", 0))
        subject = f"the external data {location!r} of the tensor {proto.name!r}"
        if self.folder is None:
            raise TraceError(f"{subject} is not loaded; give the model's path, not its ModelProto")
        path = Path(os.path.realpath(self.folder / location))
        if not path.is_relative_to(os.path.realpath(self.folder)):
            raise TraceError(
                f"{subject} is outside the model's folder, or is a link that leaves it; "
                "copy it into the folder, and name it by a relative path"
            )
        length = math.prod(proto.dims) * dtype.size
        if offset < 0 or int(fields.get("length", length)) != length:
            raise ValueError(f"its external data must be {length} bytes, at an offset from 0")
        try:
            if not path.is_file():
                raise TraceError(f"{subject} is missing; put that file beside the model")
            if (size := path.stat().st_size) < offset + length:
                raise TraceError(
                    f"{subject} is truncated: it has {size} bytes, and needs {offset + length}; "
                    "download or export it again"
                )
            with path.open("rb") as file:
                file.seek(offset)
                return np.frombuffer(file.read(length), dtype.numpy).reshape(proto.dims)
        except OSError as error:
            raise TraceError(f"cannot read {subject}: {error.strerror}") from None
