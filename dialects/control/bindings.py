"""`graph.bind`, which gives a name to a size that is data."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator

from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import Array, ArrayType, Size, Text, array_of
from opc.dialects.base import Op, Range
from opc.dialects.control.base import Statement
from opc.dialects.expr import Condition, at_least
from opc.dialects.facts import Facts
from opc.runtime.types.dtypes import I64


class Binding(Op, ABC):
    """Lets the sizes after it use an `i64[]` by name.

    With `clamp`, the name is the nearest number from 0 to that size, which is not negative.
    """

    value = operand_def(ArrayType)
    named = prop_def(Text)
    clamp = opt_prop_def(Size)

    def defines(self) -> Iterable[str]:
        return (self.named.data,)

    def ranges(self) -> Iterator[Range]:
        extent = self.clamp.data + 1 if self.clamp else None
        yield Range(self.named.data, extent, is_signed=extent is None)

    def facts_after(self, before: Facts) -> Facts:
        if self.clamp:
            return before.inside({self.named.data: self.clamp.data + 1})
        return Facts(before.signed | {self.named.data}, before.known, before.extents)

    def requirements(self) -> Iterable[Condition]:
        return [at_least(self.clamp.data, 0)] if self.clamp else []

    def verify_(self) -> None:
        if array_of(self.value) != Array(I64):
            raise VerifyException(f"{self.name} takes an i64[]")
        if not (self.named.data.isascii() and self.named.data.isidentifier()):
            raise VerifyException(f"{self.name} needs a name such as k, not {self.named.bare()}")
        if self.clamp and self.named.data in self.clamp.data.names:
            raise VerifyException(f"the clamp of {self.name} cannot use the name that it defines")


@irdl_op_definition
class BindOp(Binding, Statement):
    name = "graph.bind"
