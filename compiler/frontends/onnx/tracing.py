"""Walks a model's nodes, and emits each into the trace in progress."""

from __future__ import annotations

import functools
import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx.defs import OpSchema
from xdsl.ir import Operation, SSAValue

from opc.compiler.frontends.onnx import functions, known
from opc.compiler.frontends.onnx.draws import Draws, key_name
from opc.compiler.frontends.onnx.graph import DTYPES, Document, Function, Graph, Node
from opc.compiler.frontends.onnx.operators import OPERATORS
from opc.compiler.frontends.onnx.operators.control import Body, as_output
from opc.compiler.frontends.onnx.schemas import spelling
from opc.compiler.frontends.onnx.unrolling import Site, Unrolling
from opc.compiler.frontends.python.locations import location
from opc.compiler.frontends.python.operands import trace
from opc.dialects import faults
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp
from opc.dialects.indexed import GatherOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.runtime.errors import (
    DTypeError,
    Error,
    LimitError,
    OutOfMemoryError,
    ShapeError,
    TraceError,
)
from opc.runtime.types.dtypes import DType

Scope = MutableMapping[str, Any]
"""By name: a value, a weight that is not yet in the trace, or None for an input left out."""

_MOST_BYTES = 1 << 62


def trace_document(document: Document, inputs: Mapping[str, Any]) -> list[Value]:
    """Each input is a value, or an array to compile in."""
    graph, builder = document.graph, trace().builder
    scope, outer, name = {**graph.weights, **inputs}, builder.location, key_name(document)
    key = _read(name, scope) if name in scope else None
    when_empty: dict[SSAValue, Array] = {}
    results: list[Value] = []

    def emit(node: Node, site: Site) -> None:
        builder.location = location(document.title, site.step + 1)
        _Walk(document.functions, site, when_empty, Draws(name, key)).node(node, scope)

    def finish(_: Site) -> None:
        builder.location = outer
        results[:] = [as_output(x, when_empty) for x in _outputs(graph, scope)]

    Unrolling().run([*(functools.partial(emit, node) for node in graph.nodes), finish])
    return results


@contextmanager
def only_own_errors() -> Iterator[None]:
    """A model is data, and no code of the user's runs. So any other exception is opc's fault."""
    try:
        with faults.own_work("the ONNX importer"):
            yield
    except MemoryError as error:
        raise OutOfMemoryError(f"the host has too little memory: {error}") from None


def _outputs(graph: Graph, scope: Scope) -> list[Value]:
    results = _results((port.name for port in graph.outputs), scope)
    for port, result in zip(graph.outputs, results, strict=True):
        if port.dtype not in (None, result.dtype):
            raise DTypeError(f"the output {port} is computed as {result.dtype}; export it again")
    return results


def _read(name: str, scope: Scope) -> Value | None:
    if name and name not in scope:
        raise TraceError(f"nothing before it gives the tensor {name!r}; export the model again")
    value = scope[name] if name else None
    return known.constant(value) if isinstance(value, np.ndarray) else value


def _results(names: Iterable[str], scope: Scope) -> list[Value]:
    results = []
    for name in names:
        if name not in scope or (value := _read(name, scope)) is None:
            raise TraceError(f"no node gives the output {name!r}; export the model again")
        results.append(value)
    return results


@dataclass(frozen=True)
class _Walk:
    functions: Mapping[str, Function]
    site: Site
    when_empty: dict[SSAValue, Array]
    draws: Draws

    def _at(self, name: Hashable) -> _Walk:
        return _Walk(self.functions, self.site.at(name), self.when_empty, self.draws)

    def node(self, node: Node, scope: Scope) -> None:
        inputs: list[Value | None] = []
        try:
            with only_own_errors():
                inputs = [_read(name, scope) for name in node.inputs]
                results = self._at(node.outputs)._apply(node, inputs, scope)
                if any(node.outputs[len(results) :]):
                    raise ShapeError(f"it gives {len(results)} output(s), not {len(node.outputs)}")
                for name, result in zip(node.outputs, results, strict=False):
                    if name and result is not None:
                        _check_size(result)
                        scope[name] = known.folded(_rounded(result, inputs))
        except Error as error:
            given = (f"{x.dtype}{trace().show(x.shape)}" for x in inputs if x is not None)
            error.args = (f"{error}\n  in {node}, given {', '.join(given) or 'nothing'}",)
            raise

    def _apply(
        self, node: Node, inputs: Sequence[Value | None], scope: Scope
    ) -> Sequence[Value | None]:
        if function := self.functions.get(node.operator):
            return self._call(function, node, inputs)
        schema = node.schema
        assert schema is not None
        _check_dtypes(schema, inputs)
        if (operator := OPERATORS.get(node.operator)) is None:
            function = functions.expansion(node, schema, inputs)
            return replace(self, functions={})._call(function, node, inputs)
        attributes = {
            name: self._body(name, value, scope) if isinstance(value, Graph) else value
            for name, value in {**functions.defaults(schema), **node.attributes}.items()
        }
        about = {"version": schema.since_version, "outputs": len(node.outputs), "site": self.site}
        key = functools.partial(self.draws.key_for, self.site.path)
        return operator.apply(inputs, attributes | about | {"key": key})

    def _call(
        self, function: Function, call: Node, inputs: Sequence[Value | None]
    ) -> list[Value | None]:
        if any(inputs[len(function.inputs) :]):
            raise ShapeError(f"it takes {len(function.inputs)} input(s), not {len(inputs)}")
        scope: Scope = dict.fromkeys(function.inputs)
        scope.update(zip(function.inputs, inputs, strict=False))
        for node in function.body(call):
            self.node(node, scope)
        wanted = zip(function.outputs, call.outputs, strict=False)
        return [_results([own], scope)[0] if name else None for own, name in wanted]

    def _body(self, name: str, graph: Graph, scope: Scope) -> Body:
        run = functools.partial(self._at(name)._subgraph, graph, scope)
        return Body(graph, run, self.site, self.when_empty)

    def _subgraph(self, graph: Graph, outer: Scope, *inputs: Value) -> list[Value]:
        ports = graph.inputs
        if len(inputs) != len(ports):  # Older exporters list each initializer as an input too.
            ports = tuple(port for port in ports if port.name not in graph.weights)
        if len(inputs) != len(ports):
            raise ShapeError(f"its body takes {len(ports)} input(s), not {len(inputs)}")
        given = {port.name: value for port, value in zip(ports, inputs, strict=True)}
        scope: Scope = ChainMap({**graph.weights, **given}, outer)
        for node in graph.nodes:
            self.node(node, scope)
        return _outputs(graph, scope)


def _check_size(result: Value) -> None:
    """As in NumPy, an empty axis does not excuse the others."""
    sizes = (trace().example(size) or 1 for size in result.shape)
    if math.prod(sizes) * result.dtype.size > _MOST_BYTES:
        raise LimitError(f"its result of shape {trace().show(result.shape)} has over 2**62 bytes")


def _rounded(result: Value, inputs: Sequence[Value | None]) -> Value:
    """opc computes 16-bit floats in float32, but in ONNX each node's result has only 16 bits."""
    if not result.dtype.is_half:
        return result
    pending, seen = [result.ssa], {x.ssa for x in inputs if x is not None}
    while pending:
        if (value := pending.pop()) in seen or not array_of(value).dtype.is_half:
            continue
        seen.add(value)
        if isinstance(op := value.owner, ViewOp | ConcatOp | GatherOp):
            pending += op.operands
        elif isinstance(op, Operation) and op.operands and not isinstance(op, CastOp):
            return result.cast(result.dtype)
    return result


def _check_dtypes(schema: OpSchema, inputs: Sequence[Value | None]) -> None:
    bound: dict[str, DType] = {}
    formals = _formals(schema)
    for k, value in enumerate(inputs):
        name, variable, allowed = formals[k := min(k, len(formals) - 1)]
        if value is None and schema.inputs[k].option != schema.FormalParameterOption.Optional:
            raise TraceError(f"its input {name} is left out; export the model again")
        if value is not None and value.dtype not in allowed:
            raise DTypeError(f"ONNX does not let its input {name} be {value.dtype}; add a Cast")
        if value and variable and bound.setdefault(variable, value.dtype) is not value.dtype:
            raise DTypeError(f"its input {name} must be {bound[variable]} too; add a Cast")


@functools.cache
def _formals(schema: OpSchema) -> list[tuple[str, str | None, list[DType]]]:
    """Each input's name, the variable that ties its dtype to others', and the dtypes it takes."""
    spelled = {spelling(dtype): dtype for dtype in DTYPES.values()}
    return [
        (
            formal.name,
            formal.type_str if formal.is_homogeneous else None,
            [spelled[name] for name in formal.types if name in spelled],
        )
        for formal in schema.inputs
    ]
