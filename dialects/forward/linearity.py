"""Whether operations are linear in some values, as a backward rule must be to be transposed.

It goes by their form. So it may miss that a function is linear, but never takes one for linear
that is not, as `g + 1` is not, although its slope is constant.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence

from xdsl.ir import Operation, SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.base import PureOp
from opc.dialects.chain import ChainDivideOp, ChainMultiplyOp
from opc.dialects.complex_parts import ComplexOp, PartOp
from opc.dialects.elementwise import ElementwiseOp
from opc.dialects.linalg.factorizations import SolveOp
from opc.dialects.matmul import MatmulOp
from opc.dialects.nn.gated import BackwardOp
from opc.dialects.nn.positions import RopeOp
from opc.dialects.nn.products import LinearOp
from opc.dialects.reinterpret import ReinterpretOp
from opc.dialects.reverse.activity import active_values, flow_of, forwarded, reachable
from opc.dialects.reverse.editing import dependencies
from opc.dialects.sources import FullOp
from opc.dialects.views import ViewOp


def is_linear(
    ops: Sequence[Operation], inputs: Collection[SSAValue], outputs: Collection[SSAValue]
) -> bool:
    """Each output must be made of the inputs and zeros, with coefficients that depend on none."""
    every = [inner for op in ops for inner in op.walk()]
    copies = {value: (op, sources) for op in every for value, sources in forwarded(op)}
    active = active_values(flow_of(ops, {}), inputs, outputs)
    coefficients: list[SSAValue | Operation] = []
    others: list[SSAValue] = []

    def terms(value: SSAValue) -> Sequence[SSAValue]:
        if value in inputs or _is_zero(value):
            return ()
        if value in copies:
            control, sources = copies[value]
            coefficients.append(control)
            return sources
        if isinstance(op := value.owner, PureOp) and (positions := _linear_operands(op, active)):
            coefficients.extend(x for k, x in enumerate(op.operands) if k not in positions)
            return [op.operands[k] for k in positions]
        others.append(value)
        return ()

    reachable(outputs, terms)
    needs = dependencies(ops)
    needs.update((op, []) for op in every if _is_guard(op, inputs))
    return not others and reachable(coefficients, lambda x: needs.get(x, ())).isdisjoint(inputs)


def _linear_operands(op: PureOp, active: Container[SSAValue]) -> list[int]:
    """The positions of those in which it is linear together, if the rest are held fixed."""
    name = _name_of(op)
    is_sum = name in ("add", "subtract", "negative") or isinstance(op, ComplexOp | PartOp)
    if op.is_linear or is_sum:
        return [k for k, x in enumerate(op.operands) if array_of(x).dtype.is_inexact]
    if name == "multiply" or isinstance(op, ChainMultiplyOp | MatmulOp | LinearOp):
        return [k for k, x in enumerate(op.operands) if x in active or _is_zero(x)][:1]
    if name == "divide" or isinstance(op, ChainDivideOp | BackwardOp | RopeOp):
        return [0]
    if isinstance(op, ReinterpretOp) and op.inputs[0].dtype.real is op.array.dtype.real:
        return [0]
    return [1] if isinstance(op, SolveOp) else []


def _is_guard(op: Operation, inputs: Container[SSAValue]) -> bool:
    """A rule may test a cotangent for 0, so that 0 gives 0 even beside infinity."""
    if _name_of(op) == "bitwise_and":
        tests = (x.owner for x in op.operands if isinstance(x.owner, Operation))
        return any(_name_of(x) == "equal" and _is_guard(x, inputs) for x in tests)
    if _name_of(op) not in ("equal", "not_equal"):
        return False
    tested, other = op.operands
    while tested not in inputs and isinstance(tested.owner, ViewOp):
        tested = tested.owner.source
    return tested in inputs and _is_zero(other)


def _is_zero(value: SSAValue) -> bool:
    if isinstance(op := value.owner, ViewOp):
        return _is_zero(op.source)
    return isinstance(op, FullOp) and op.value.value == 0


def _name_of(op: Operation) -> str | None:
    return op.row.name if isinstance(op, ElementwiseOp) else None
