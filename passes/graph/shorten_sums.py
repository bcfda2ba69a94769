"""Replaces a sum along a row of scores by one along a row of attention's result.

The gradient of a softmax needs `sum(p * (grad @ v.mT))` for each row. That is
`sum(grad * (p @ v))`, and if the forward pass has computed `p @ v`, it takes no matmul.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from xdsl.ir import SSAValue

from opc.dialects.attributes import array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.elementwise import CastOp, WhereOp, operation
from opc.dialects.matmul import MatmulOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import FullOp
from opc.dialects.views import TransposeOp
from opc.passes.analysis.scores import Attention, is_row_value, unbroadcast


class _Product(NamedTuple):
    factors: Counter[SSAValue]
    tested: frozenset[SSAValue] = frozenset()
    """It is 0 where one of these is, which changes nothing if they are among its factors."""
    is_negated: bool = False


def shortened(total: ReduceOp, attention: Attention) -> Value | None:
    scores, products = attention.values, _products(attention)
    if (total.kind.data, total.axes.data) != ("sum", (total.array.rank - 1,)):
        return None
    if (terms := products.get(total.source)) is None:
        return None
    builder, matmuls = Builder.replacing(total), [x.owner for x in terms.factors if x in scores]
    for forward in (op for op in attention.matmuls if op.is_before_in_block(total)):
        weights = products.get(_unrounded(forward.left))
        for backward in (op for op in matmuls if isinstance(op, MatmulOp)):
            if not (weights and _are_transposes(forward, backward)):
                continue
            used = weights.factors + Counter([backward.result])
            rest = terms.factors - used
            if used <= terms.factors and rest.total() <= 1 and all(map(is_row_value, rest)):
                grad, result = builder.wrap([backward.left, forward.result])
                # As in the chain rule, a cotangent of 0 gives 0 beside any result.
                found = grad * grad.apply("not_equal", 0).where(result, 0)
                found = found.reduce("sum", total.axes.data)
                for factor in builder.wrap(map(unbroadcast, rest)):
                    found = found.apply("not_equal", 0).where(found * factor, 0)
                return -found if terms.is_negated != weights.is_negated else found
    return None


def _products(attention: Attention) -> dict[SSAValue, _Product]:
    """Each of its scores as a product, seen through the chain rule's `where(x != 0, y, 0)`."""
    found: dict[SSAValue, _Product] = {}

    def of(value: SSAValue) -> _Product:
        return found.get(value) or _Product(Counter([value]))

    for op in attention.scores:
        if isinstance(op, operation("multiply")):
            a, b = map(of, op.operands)
            is_negated = a.is_negated != b.is_negated
            found[op.result] = _Product(a.factors + b.factors, a.tested | b.tested, is_negated)
        elif isinstance(op, operation("negative")):
            a = of(op.args[0])
            found[op.result] = a._replace(is_negated=not a.is_negated)
        elif isinstance(op, WhereOp) and _is_zero(op.args[2]) and (x := _nonzero(op.args[0])):
            a, b = of(op.args[1]), of(x)
            found[op.result] = a._replace(tested=a.tested.union(b.factors, b.tested))
    return {value: x for value, x in found.items() if x.tested <= x.factors.keys()}


def _nonzero(test: SSAValue) -> SSAValue | None:
    op = test.owner
    return op.args[0] if isinstance(op, operation("not_equal")) and _is_zero(op.args[1]) else None


def _is_zero(value: SSAValue) -> bool:
    return isinstance(op := value.owner, FullOp) and bool(op.scalar() == 0)


def _unrounded(value: SSAValue) -> SSAValue:
    while isinstance(op := value.owner, CastOp) and op.inputs[0].dtype.kind == "f":
        value = op.args[0]
    return value


def _are_transposes(forward: MatmulOp, backward: MatmulOp) -> bool:
    """Whether their right operands are `v` and `v.mT`."""
    (v, axes), (other, swapped) = _source(forward.right), _source(backward.right)
    is_alike = forward.array == array_of(backward.left)
    return is_alike and v is other and axes == [*swapped[:-2], swapped[-1], swapped[-2]]


def _source(value: SSAValue) -> tuple[SSAValue, list[int]]:
    """What lies behind transposes and widening casts, and its axis for each of the value's."""
    axes = list(range(array_of(value).rank))
    while True:
        if isinstance(op := value.owner, TransposeOp):
            value, axes = op.source, [op.axes.data[axis] for axis in axes]
        elif isinstance(op, CastOp) and op.inputs[0].dtype.is_half:
            value = op.args[0]
        else:
            return value, axes
