"""The table of lowerings, and what each is given.

A lowering takes a `LoweringContext` and then the operator's arguments. A tensor comes as a
`Value`, and a symbolic integer as an `Expr`. What it gives is then cast and reshaped to what
PyTorch expects. If it raises `Unsupported`, that call is left to PyTorch, with the reason. PyTorch
does not decompose an operator that has a lowering.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch.fx import Node

from opc.compiler.frontends.torch.symbols import Symbol
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects.attributes import Array
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import working_dtype
from opc.dialects.expr import ONE, Expr, Shape
from opc.dialects.facts import Facts
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

Size = int | Expr
Number = bool | int | float | Expr
Operand = Value | Number
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}


def full_names(names: str) -> list[str]:
    """`"exp add.Tensor"` stands for `aten.exp.default` and `aten.add.Tensor`."""
    return [f"aten.{name}" if "." in name else f"aten.{name}.default" for name in names.split()]


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    def add(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(full_names(names), lowering))
        return lowering

    return add


@dataclass(frozen=True)
class LoweringContext:
    node: Node
    builder: Builder
    results: Sequence[Array | None]
    symbols: Mapping[str, Symbol]

    @property
    def dtype(self) -> DType:
        """Of the first result. It comes from PyTorch, and so follows PyTorch's promotion."""
        assert self.results[0]
        return self.results[0].dtype

    @property
    def shape(self) -> Shape:
        assert self.results[0]
        return self.results[0].shape

    @property
    def facts(self) -> Facts:
        """What PyTorch knows of the symbols."""
        limits = {name: symbol.least for name, symbol in self.symbols.items()}
        known = (Expr.of(name) - least for name, least in limits.items() if least is not None)
        return Facts((name for name, least in limits.items() if least is None or least < 0), known)

    def is_used(self, position: int) -> bool:
        """Of the results of an operator that has several."""
        items = (user for user in self.node.users if user.target is operator.getitem)
        return any(item.args[1] == position and item.users for item in items)

    def stored(self, x: Operand, dtype: DType | None = None) -> Value:
        """As a tensor of that dtype would hold it, by default the result's."""
        dtype = dtype or self.dtype
        if isinstance(x, Expr):
            x = self.builder.size(x)
        elif isinstance(x, complex):
            raise Unsupported("the backend takes no complex numbers")
        elif not isinstance(x, Value):
            if not dtype.is_integer:
                return self.builder.full(x, dtype)
            x = self.builder.full(x, dtypes.F64 if isinstance(x, float) else _holding(x))
        if x.dtype.kind == "f" and dtype.is_integer and dtype.size < 4:
            x = x.cast(dtypes.I32)  # So -1.0 wraps around to 255, where opc would saturate.
        return x.promote(dtype)

    def operand(self, x: Operand, dtype: DType | None = None) -> Value:
        """The same, in the dtype that arithmetic on it is done in."""
        dtype = dtype or self.dtype
        return self.stored(x, dtype).promote(arithmetic_dtype(dtype))

    def factor(self, x: Operand) -> Value:
        """An operand, except that a lone number beside 16-bit floats keeps its precision."""
        is_number = not isinstance(x, Value) or not x.rank
        return self.operand(x, working_dtype(self.dtype) if is_number else self.dtype)

    def example(self, size: Size) -> int:
        """Its value in the call being compiled, whose sign PyTorch has guarded if it matters."""
        size = Expr.of(size)
        if not size.names <= self.symbols.keys():
            raise Unsupported(f"no input of the graph reveals the size {size}")
        return size.evaluate({name: self.symbols[name].example for name in size.names})


def arithmetic_dtype(dtype: DType) -> DType:
    return dtypes.U8 if dtype is dtypes.BOOL else working_dtype(dtype)


def _holding(number: int) -> DType:
    return dtypes.I64 if number <= dtypes.I64.limits[1] else dtypes.U64


def static(number: Operand) -> Any:
    """For an argument that must be known when compiling."""
    if isinstance(number, Value) or (isinstance(number, Expr) and not number.is_constant):
        raise Unsupported("one of its options varies between calls")
    return number.offset if isinstance(number, Expr) else number


def along(x: Value, dim: int) -> tuple[Value, int]:
    """PyTorch lets a tensor with no axes stand for one with a single element."""
    x = x if x.rank else x.reshape((ONE,))
    return x, static(dim) % x.rank
