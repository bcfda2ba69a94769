"""Users' own dtypes and operators. A module defines those that it uses, ahead of its function.

An operation on a custom dtype keeps its usual name, and the module's `graph.body` says what it
means. So the text alone decides the program, and whatever is keyed on it cannot go stale.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Self

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def, var_operand_def
from xdsl.traits import HasParent
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import ArrayType, Blob, Conditions, Int, Text, declared_dtypes
from opc.dialects.base import Backward, Gradients, Op, OpaqueOp
from opc.dialects.batch import Batch, Batched
from opc.dialects.elementwise import (
    CastOp,
    ElementwiseOp,
    PointwiseOp,
    broadcast_requirements,
    working_dtype,
)
from opc.dialects.expr import Condition
from opc.dialects.function import FuncOp
from opc.dialects.indexed import ScatterOp
from opc.dialects.reductions import COMBINERS, ReduceOp, ScanOp
from opc.runtime.errors import DTypeError, Error, TraceError
from opc.runtime.types import c_text, dtypes, plugins, registry
from opc.runtime.types.dtypes import F32, F64, I64, DType
from opc.runtime.types.registry import Key

if TYPE_CHECKING:
    from xdsl.parser import Parser


@irdl_op_definition
class DTypeOp(Op):
    """Defines a dtype for the text that follows."""

    name = "graph.dtype"
    named = prop_def(Text)
    layout = prop_def(Text)
    traits = traits_def(HasParent(ModuleOp))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        try:
            dtype = dtypes.declared(op.named.data, op.layout.data)
        except DTypeError as error:
            parser.raise_error(str(error))
        declared_dtypes(parser)[dtype.name.lower()] = dtype
        return op


@irdl_op_definition
class BodyOp(Op):
    """The C of an operator on one dtype. `origin` is the line that registered it."""

    name = "graph.body"
    named = prop_def(Text)
    arity = prop_def(Int)
    takes = prop_def(ArrayType)
    gives = prop_def(ArrayType)
    code = prop_def(Text)
    identity = opt_prop_def(Blob)
    origin = opt_prop_def(Text)
    traits = traits_def(HasParent(ModuleOp))

    @property
    def key(self) -> Key:
        return Key.of(self.named.data, self.takes.data.dtype, self.gives.data.dtype)

    def verify_(self) -> None:
        takes, gives = self.takes.data.dtype, self.gives.data.dtype
        try:
            c_text.check_name(self.named.data, "an operator")
            c_text.statements(self.code.data)
        except Error as error:
            raise VerifyException(str(error)) from None
        if not 1 <= self.arity.data <= len(c_text.OPERANDS) or takes.is_half or gives.is_half:
            raise VerifyException(
                f"a body has 1 to {len(c_text.OPERANDS)} operands, and no 16-bit floats"
            )
        if takes.is_complex or gives.is_complex:
            raise VerifyException("a body takes and gives no built-in complex dtype")
        if self.identity and len(self.identity.data) != gives.size:
            raise VerifyException(f"the identity of {self.key} needs {gives.size} bytes")


@irdl_op_definition
class CustomOp(PointwiseOp):
    """An operator by name. Inside a kernel it is skipped, and gives 0, where `mask` fails."""

    name = "graph.custom"
    named = prop_def(Text)
    mask = opt_prop_def(Conditions)

    @property
    def cost(self) -> int:
        return 10

    @property
    def arity(self) -> int:
        return max(len(self.args), 1)

    def check(self) -> None:
        super().check()
        self.expect(len({x.dtype for x in self.inputs}) == 1, "cast the operands to one dtype")
        self.expect(not (self.mask and isinstance(self.parent_op(), FuncOp)), "it takes no mask")

    def gradients(self, at: Backward) -> Gradients:
        raise TraceError(
            f"{self.named.data} has no gradient; give opc.define_op a grad=, or use "
            "opc.custom_vjp or opc.stop_gradient"
        )

    def batched(self, at: Batch) -> Batched:
        """An external kernel sees whole arrays, and so must get one member at a time."""
        keys = (Key(self.named.data, self.inputs[0].dtype, None, x) for x in registry.DEVICES)
        return None if any(key in registry.implementations for key in keys) else super().batched(at)


@irdl_op_definition
class CallOp(OpaqueOp):
    """An external kernel. Its operands broadcast, but an element may depend on any of theirs."""

    name = "graph.call"
    TITLE: ClassVar[str] = "an external kernel"
    args = var_operand_def(ArrayType)
    named = prop_def(Text)

    def check(self) -> None:
        self.expect(len({x.dtype for x in self.inputs}) == 1, "it takes operands of one dtype")
        self.expect(all(x.rank <= self.array.rank for x in self.inputs), "the rank is too low")

    def requirements(self) -> Iterator[Condition]:
        for operand in self.inputs:
            yield from broadcast_requirements(operand.shape, self.array.shape)


def needs(op: Operation) -> Key | None:
    """The operator that an operation applies, if opc has no meaning of its own for it."""
    match op:
        case CustomOp() | CallOp():
            name = op.named.data
        case CastOp() if op.array.dtype.is_custom or op.inputs[0].dtype.is_custom:
            if op.array.dtype is op.inputs[0].dtype:
                return None
            name = "cast"
        case ElementwiseOp() if op.inputs[0].dtype.is_custom:
            name = op.row.name
        case ReduceOp() | ScanOp() | ScatterOp() if op.array.dtype.is_custom:
            if (name := COMBINERS.get(op.kind.data, "")) == "":
                return None
        case _:
            return None
    return Key.of(name, op.inputs[0].dtype, op.array.dtype)


def widened(key: Key) -> Key:
    """16-bit floats are computed in float32, and so by its body."""
    return Key(key.operator, working_dtype(key.dtype), key.to and working_dtype(key.to))


def bodies(inside: Operation) -> dict[Key, BodyOp]:
    """Those of the module around an operation."""
    module = inside.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    return {op.key: op for op in module.ops if isinstance(op, BodyOp)}


def identity_of(inside: Operation, kind: str, dtype: DType) -> bytes:
    """What a reduction of a custom dtype starts from."""
    body = bodies(inside).get(key := Key(COMBINERS[kind], dtype))
    if body is None or body.identity is None:
        raise DTypeError(f"{kind} needs a graph.body with an identity, of {key}")
    return body.identity.data


def result_dtype(name: str, dtype: DType) -> DType | None:
    key = Key(name, dtype)
    found = plugins.look_up(
        lambda: registry.on_any_device(key) or registry.implementations.get(widened(key))
    )
    if found is None:
        return None
    return dtype if dtype.is_half and found.body and found.result is F32 else found.result


def number_dtype(dtype: DType, *, is_whole: bool) -> DType | None:
    """What a Python number is cast from, to stand beside a custom dtype."""
    sources = (I64, F64, F32)[not is_whole :]
    return next((s for s in sources if registry.on_any_device(Key("cast", s, dtype))), None)


OPERATIONS = (DTypeOp, BodyOp, CustomOp, CallOp)
