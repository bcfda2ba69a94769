"""What each operator takes and gives: ONNX's own schemas, and ours for its other domains."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from opc.runtime.types.dtypes import DType

Groups = Mapping[str, Sequence[DType]]
"""From the names of inputs that share one dtype, with spaces between, to what that may be."""

_DECLARED: dict[str, OpSchema] = {}
"""They are not registered with the onnx package, where its other users would see them."""

_ATTRIBUTE_KINDS = {int: "INT", float: "FLOAT", str: "STRING"}


def schema_of(operator: str, opset: int) -> OpSchema | None:
    if declared := _DECLARED.get(operator):
        return declared if opset == declared.since_version else None
    return _standard(operator, opset)


@functools.cache
def _standard(operator: str, opset: int) -> OpSchema | None:
    return onnx.defs.get_schema(operator, opset) if onnx.defs.has(operator, opset) else None


def attribute_kind(schema: OpSchema, name: str) -> str:
    """Such as `INTS`."""
    return str(schema.attributes[name].type).rpartition(".")[2]


def spelling(dtype: DType) -> str:
    """Such as `tensor(float)`."""
    number = onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)
    return f"tensor({onnx.TensorProto.DataType.Name(number).lower()})"


def declare(operator: str, function: Callable[..., Any], groups: Groups) -> None:
    """Gives an operator of another domain the schema that its function's signature implies.

    That is at version 1 of the domain, and has one output. What has no default is required.
    """
    domain, _, name = operator.rpartition(".")
    variables = {each: f"T{k}" for k, group in enumerate(groups) for each in group.split()}
    option, inputs, attributes = OpSchema.FormalParameterOption, [], []
    for p in inspect.signature(function, eval_str=True).parameters.values():
        is_required = p.default is p.empty
        if p.kind is p.KEYWORD_ONLY:
            kind = getattr(OpSchema.AttrType, _kind_of(p.annotation))
            attributes.append(OpSchema.Attribute(p.name, kind, required=is_required))
        else:
            how = option.Single if is_required else option.Optional
            inputs.append(OpSchema.FormalParameter(p.name, variables[p.name], param_option=how))
    _DECLARED[operator] = OpSchema(
        name,
        domain,
        1,
        inputs=inputs,
        outputs=[OpSchema.FormalParameter("y", "T0")],
        type_constraints=[
            (f"T{k}", list(map(spelling, allowed)), "") for k, allowed in enumerate(groups.values())
        ],
        attributes=attributes,
    )


def _kind_of(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return _ATTRIBUTE_KINDS[type(arguments[0])]
    return _ATTRIBUTE_KINDS[arguments[0]] + "S" if origin else _ATTRIBUTE_KINDS[annotation]
