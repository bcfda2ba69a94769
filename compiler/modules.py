"""Modules at stage `graph` that come from text or from a user's pass, and not from the tracer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from opc.dialects import text
from opc.dialects.attributes import Array
from opc.dialects.custom import BodyOp, DTypeOp
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, functions, stage_of
from opc.dialects.sources import ConstantOp, ResourceOp
from opc.runtime.errors import TraceError
from opc.runtime.types import dtypes


def add_resources(module: ModuleOp, constants: Mapping[str, NDArray[Any]]) -> None:
    # The data does not show a custom dtype with a complex layout, unless that is registered.
    read_as = {op.key.data: op.array.dtype for op in module.walk() if isinstance(op, ConstantOp)}
    for key, data in constants.items():
        dtype = read_as.get(key)
        dtype = dtype if dtype and dtype.numpy == data.dtype else dtypes.from_numpy(data.dtype)
        array = Array(dtype, tuple(map(Expr.of, data.shape)))
        module.body.block.add_op(ResourceOp.make(key=key, type=array, data=data.tobytes()))


def check_stage(module: ModuleOp, name: str = "<IR>") -> None:
    """Whether IR that opc did not make is fit to compile."""
    try:
        text.verify(module, name)
    except (AssertionError, AttributeError, LookupError, ValueError) as error:
        # Verifiers take for granted what the parser ensures, such as opc's own types.
        raise TraceError(f"invalid IR in {name}: {error!r}; build it with opc's types") from None
    kinds = FuncOp | ResourceOp | DTypeOp | BodyOp
    if len(functions(module)) != 1 or not all(isinstance(op, kinds) for op in module.ops):
        raise TraceError(
            f"{name} must hold exactly one graph.func, and otherwise only resources and definitions"
        )
    if (stage := stage_of(module)) != "graph":
        raise TraceError(
            f"{name} is at stage {stage}, and only stage graph can be compiled; print that one "
            "with `opc emit --stage graph`"
        )
