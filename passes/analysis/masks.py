"""Which keys a mask of indices hides from a block of rows, so that a sweep can skip them.

A hidden score is taken to be finite, as is what its weight of 0 multiplies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from opc.dialects.base import Op
from opc.dialects.custom import needs
from opc.dialects.elementwise import ElementwiseOp, PointwiseOp, WhereOp
from opc.dialects.expr import ZERO, Expr, ceil_div
from opc.dialects.facts import Facts
from opc.dialects.sources import FullOp
from opc.passes.analysis.integers import index_expressions

_ORDERS = {"less": (-1, 1), "less_equal": (-1, 0), "greater": (1, 1), "greater_equal": (1, 0)}
"""Each holds where `sign * (a - b) >= least`."""


def visible_keys(
    ops: Sequence[Op],
    identities: Mapping[SSAValue, float],
    key: tuple[str, Expr],
    rows: tuple[str, Expr, Expr],
    facts: Facts,
) -> tuple[Expr, Expr]:
    """The first key, and the one after the last, at which a term may not be its identity.

    `key` is a variable and its extent; `rows` is a variable, and its first and last values.
    """
    (name, end), (row, first, last), start = key, rows, ZERO
    for slack in _necessary(ops, identities):
        (slope, rest), (rise, _) = (slack.linear_in(x) or (slack, ZERO) for x in (name, row))
        if slope.is_constant and slope != 0 and rise.is_constant:
            most = rest.substitute({row: last if rise.offset > 0 else first})
            if slope.offset > 0:
                start = facts.maximum(start, ceil_div(-most, slope))
            else:
                end = facts.minimum(end, most // -slope + 1)
    return start, end


def _necessary(ops: Sequence[Op], identities: Mapping[SSAValue, float]) -> Iterator[Expr]:
    """Expressions that are at least 0 wherever a term matters."""
    defined = {name for op in ops for name in op.defines()}
    indices = index_expressions(ops, lambda op: defined.isdisjoint(op.value.data.names))
    for op in ops:
        if isinstance(op, ElementwiseOp) and op.row.name in _ORDERS:
            for outcome in (False, True):
                slacks = _slacks(op, not outcome, indices)
                known = _constants(ops, {op.result: np.array(outcome)}) if slacks else {}
                if all(known.get(x) == identity for x, identity in identities.items()):
                    yield from slacks


def _slacks(test: ElementwiseOp, outcome: bool, indices: Mapping[SSAValue, Expr]) -> list[Expr]:
    """Expressions that are at least 0 wherever the comparison has that outcome."""
    sign, least = _ORDERS[test.row.name]
    sign, least = (sign, least) if outcome else (-sign, 1 - least)
    larger, smaller = test.args[::sign]
    lower = [indices[smaller]] if smaller in indices else []
    if isinstance(op := smaller.owner, ElementwiseOp) and op.row.name == "abs":
        lower = [indices[x] * side for x in op.args if x in indices for side in (1, -1)]
    return [indices[larger] - x - least for x in lower] if larger in indices else []


def _constants(ops: Sequence[Op], assumed: Mapping[SSAValue, Any]) -> dict[SSAValue, Any]:
    """The values that follow from the assumed ones."""
    known = dict(assumed)
    for op in ops:
        if isinstance(op, FullOp):
            known[op.result] = op.scalar()
        elif isinstance(op, PointwiseOp) and op.result not in known and not needs(op):
            if (value := _folded(op, [known.get(x) for x in op.args])) is not None:
                known[op.result] = value
    return known


def _folded(op: PointwiseOp, operands: list[Any]) -> Any:
    if isinstance(op, WhereOp):
        condition, yes, no = operands
        if condition is None:
            return yes if yes is not None and yes == no else None
        return yes if condition else no
    if all(x is not None for x in operands):
        with np.errstate(all="ignore"):
            return op.compute(*operands)
    name = op.row.name if isinstance(op, ElementwiseOp) else ""
    absorbing = {
        "multiply": 0,
        "divide": 0,
        "bitwise_and": 0,
        "add": -math.inf,
        "subtract": -math.inf,
    }
    if name == "bitwise_or" and op.array.dtype.kind == "b":
        absorbing[name] = True
    candidates = operands[:1] if name in ("divide", "subtract") else operands
    return next((x for x in candidates if x is not None and x == absorbing.get(name)), None)
