"""Builds the backward pass for IR that holds `graph.vjp`.

The tracer builds its own as it records, because `opc.custom_vjp` calls back into Python.
"""

from dataclasses import dataclass

from opc.dialects.backward import expand_vjps
from opc.dialects.function import FuncOp
from opc.passes.base import FunctionPass


@dataclass(frozen=True)
class Differentiate(FunctionPass):
    """Replaces each `graph.vjp` with the operations that compute that gradient."""

    name = "differentiate"

    def run(self, func: FuncOp) -> None:
        expand_vjps(func)
