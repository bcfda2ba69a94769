"""Evaluates IR while it is traced, with each size as an `Expr` in an array of objects.

ONNX computes shapes as tensors. Operators emit that arithmetic as they would any other, and this
evaluates it. So no operator is defined twice.
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.scopes import Scope
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp, PureOp
from opc.dialects.builder import Value
from opc.dialects.custom import needs
from opc.dialects.elementwise import CastOp, ElementwiseOp, WhereOp, working_dtype
from opc.dialects.expr import Condition, Expr, at_least, equal
from opc.dialects.indexed import GatherOp
from opc.dialects.reductions import ReduceOp
from opc.dialects.sources import ConstantOp, SizeOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.runtime.errors import TraceError
from opc.runtime.types import dtypes, registry

SMALL = 64
"""The most elements in a value that is folded unasked, or in an input that is specialised on."""

Known = NDArray[Any]

_found: weakref.WeakKeyDictionary[Scope, dict[SSAValue, Known | None]] = weakref.WeakKeyDictionary()
"""By scope, since a body may know more of the sizes than what is around it."""


class _NeedsGuard(Exception):
    pass


def fixed(size: Expr) -> int:
    """The size's value. The program is then only for calls in which it has that value."""
    if trace().varies(size):
        refuse_hidden(trace().builder.size(size))
    if trace().example(size) is None:
        raise TraceError(
            f"it needs the value of {size}; give the inputs specs with that as a number"
        )
    return trace().specialise(size)


def refuse_hidden(value: Value) -> NoReturn:
    trace().wanted = [value.ssa]
    raise TraceError("a shape depends on what a loop, a branch or the data gives at run time")


def is_small(array: Array) -> bool:
    return array.size.is_constant and array.size.offset <= SMALL


class Evaluator(Mapping[str, int]):
    """Evaluates operations. As a mapping, it gives them the value of any name they ask for."""

    def __init__(self, *, may_guard: bool) -> None:
        self._trace, self._may_guard = trace(), may_guard
        self.found = {} if may_guard else _found.setdefault(self._trace.scope, {})

    def __getitem__(self, name: str) -> int:
        return self._value(Expr.of(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._trace.examples)

    def __len__(self) -> int:
        return len(self._trace.examples)

    def find(self, wanted: SSAValue) -> Known | None:
        pending, found = [wanted], self.found
        while pending:
            op = (value := pending[-1]).owner
            if value in found:
                pending.pop()
            elif isinstance(op, ConstantOp):
                found[value] = self._trace.constants.by_key[op.key.data]
            elif not isinstance(op, PureOp) or needs(op) or not self._is_wanted(op):
                found[value] = None
            elif missing := [operand for operand in op.operands if operand not in found]:
                pending += missing
            else:
                operands = [x for operand in op.operands if (x := found[operand]) is not None]
                try:
                    is_known = len(operands) == len(op.operands)
                    found[value] = self._evaluate(value, op, operands) if is_known else None
                except _NeedsGuard:
                    found[value] = None
        return found[wanted]

    def _is_wanted(self, op: PureOp) -> bool:
        """A shape needs whatever it is made of. Otherwise only small built-in operations fold."""
        if self._may_guard:
            return True
        if isinstance(op, ElementwiseOp):
            if registry.is_replaced(registry.Key(op.row.name, op.inputs[0].dtype)):
                return False
        return all(map(is_small, op.arrays))

    def _evaluate(self, value: SSAValue, op: PureOp, operands: list[Known]) -> Known:
        dtype = working_dtype(array_of(value).dtype).numpy
        is_symbolic = isinstance(op, SizeOp) or any(x.dtype == object for x in operands)
        if (
            is_symbolic
            and isinstance(op, ArrayOp)
            and (result := self._symbolic(op, operands)) is not None
        ):
            exprs = np.array(np.frompyfunc(Expr.of, 1, 1)(result), object)
            exprs = np.broadcast_to(exprs, op.concrete_shape(self))
            is_constant = all(each.is_constant for each in exprs.flat)
            return self.concrete(exprs).astype(dtype) if is_constant else exprs
        arrays = [
            self.concrete(x).astype(working_dtype(array.dtype).numpy, copy=False)
            for x, array in zip(operands, op.inputs, strict=True)
        ]
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate_all(self, *arrays)[op.results.index(value)], dtype)

    def _symbolic(self, op: ArrayOp, operands: list[Known]) -> Any:
        """The result in terms of sizes, for the operations that can give one."""
        match op:
            case SizeOp():
                return op.value.data
            case ViewOp() | ConcatOp() | WhereOp():
                return op.evaluate(self, *operands)
            case GatherOp():
                return op.evaluate(self, operands[0], *map(self.concrete, operands[1:]))
            case ReduceOp() if op.kind.data in ("sum", "prod"):
                return getattr(np, op.kind.data)(operands[0], op.axes.data, keepdims=True)
            case ReduceOp() if op.kind.data in ("max", "min") and operands[0].size > 0:
                extreme = functools.partial(functools.reduce, self._rules()[f"{op.kind.data}imum"])
                return extreme(operands[0].flat) if op.array.size == 1 else None
            case CastOp() if op.array.dtype in (dtypes.I32, dtypes.I64):
                low, high = op.array.dtype.limits
                bounds = (at_least(n, 0) for x in operands[0].flat for n in (x - low, high - x))
                is_kept = op.array.dtype is dtypes.I64 or all(map(self._assume, bounds))
                return operands[0] if is_kept else None
            case ElementwiseOp() if rule := self._rules().get(op.row.name):
                each = np.frompyfunc(lambda *xs: rule(*map(Expr.of, xs)), len(operands), 1)
                return each(*(x.astype(object) for x in operands))
        return None

    def _rules(self) -> dict[str, Callable[..., Expr | int]]:
        facts, holds = self._trace.facts, self._decide

        def remainder(a: Expr, b: Expr) -> Expr | int:
            return facts.mod(a, b) if holds(equal(b, 0).negated()) else 0

        def fmod(a: Expr, b: Expr) -> Expr | int:
            divisor = b if holds(at_least(b, 0)) else -b
            return remainder(a, divisor) if holds(at_least(a, 0)) else -remainder(-a, divisor)

        return {
            "add": operator.add,
            "subtract": operator.sub,
            "multiply": operator.mul,
            "negative": operator.neg,
            "floor_divide": facts.floordiv,
            "remainder": remainder,
            "fmod": fmod,
            "maximum": facts.maximum,
            "minimum": facts.minimum,
            "abs": lambda a: facts.maximum(a, -a),
            "equal": lambda a, b: int(holds(equal(a, b))),
            "less": lambda a, b: int(holds(at_least(b, a + 1))),
            "less_equal": lambda a, b: int(holds(at_least(b, a))),
            "greater": lambda a, b: int(holds(at_least(a, b + 1))),
            "greater_equal": lambda a, b: int(holds(at_least(a, b))),
        }

    def _decide(self, condition: Condition) -> bool:
        if not self._may_guard and self._trace.facts.decide(condition) is None:
            raise _NeedsGuard
        return self._trace.decide(condition, "for shape arithmetic")

    def _assume(self, condition: Condition) -> bool:
        if self._may_guard:
            return self._trace.can_assume(condition, "for shape arithmetic")
        return self._decide(condition)

    def _value(self, size: Expr) -> int:
        if not size.is_constant and not self._may_guard:
            raise _NeedsGuard
        return fixed(size)

    def concrete(self, x: Known) -> Known:
        if x.dtype != object:
            return x
        # Wrapping around, as integer arithmetic in a kernel does.
        values = [self._value(size) % (1 << 64) for size in x.flat]
        return np.array(values, np.uint64).astype(np.int64).reshape(x.shape)
