"""`x[mask]`, for a traced mask. Its shape depends on values, so it cannot be read as an array.

It can be assigned under the same mask, though, and so can elementwise functions of it. Those are
computed for every element, and the assignment is a `where`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from xdsl.ir import SSAValue

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.context import owned
from opc.compiler.frontends.python.indexing import Masked, refuse_mask
from opc.compiler.frontends.python.locations import user_location
from opc.compiler.frontends.python.operands import Operand, TracedArray
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.expr import ONE
from opc.runtime.errors import ShapeError, TraceError


class Selection(TracedArray, NDArrayOperatorsMixin):
    def __init__(self, masked: Masked) -> None:
        self._masked = masked
        self._trace = operands.trace()
        self._location = user_location()

    @classmethod
    def reading(cls, masked: Masked) -> Selection:
        # An element that is not selected must not put a NaN in a gradient, as in x[x > 0] ** 0.5.
        return cls(replace(masked, whole=masked.mask.where(masked.whole, 1)))

    @property
    def masked(self) -> Masked:
        owned(self._trace)
        return self._masked

    def overwrite(self, whole: Value) -> None:
        self._masked = replace(self.masked, whole=whole)

    @property
    def value(self) -> Value:
        self._refuse()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._masked.whole.dtype.numpy

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._trace.apply_ufunc(ufunc, method, inputs, kwargs)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        at, self._trace.wanted = self._location, [self._masked.mask.ssa]
        refuse_mask(f"\n  at {at.filename.data}:{at.line.data}" if at else "")

    __array__ = __array_function__ = __getitem__ = __setitem__ = __iter__ = __len__ = _refuse
    __bool__ = __int__ = __float__ = __index__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        self._refuse()


def beside(masked: Masked, x: Any, operation: str) -> Operand:
    """An operand that meets the selected elements, lined up with the whole array instead."""
    after = masked.whole.rank - masked.axes.stop
    if isinstance(x, Selection):
        other = x.masked
        if other.axes != masked.axes or not _are_equal(other.mask.ssa, masked.mask.ssa):
            raise TraceError(
                f"{operation}: two different masks may select different numbers of elements; "
                "use one mask for both, or opc.where"
            )
        return other.whole
    value = operands.operand(x)
    if not isinstance(value, Value) or value.rank <= after:
        return value
    axis = value.rank - after - 1
    if value.shape[axis] != 1:
        raise TraceError(
            f"{operation}: how many elements a boolean mask selects depends on values, so it "
            f"cannot be matched with shape {operands.trace().show(value.shape)}; give a scalar, "
            "or whole arrays to opc.where(mask, a, b)"
        )
    return value.reshape(value.shape[:axis] + (ONE,) * len(masked.axes) + value.shape[axis + 1 :])


def apply(function: Callable[..., Any], inputs: Sequence[Any], operation: str) -> Any:
    """An elementwise function of at least one selection."""
    masked = next(x.masked for x in inputs if isinstance(x, Selection))
    result = function(*(beside(masked, x, operation) for x in inputs))

    def selected(whole: Value) -> Selection:
        if whole.rank != masked.whole.rank:
            raise ShapeError(f"{operation} cannot add axes to what a mask selects; use opc.where")
        return Selection(replace(masked, whole=whole))

    return tuple(map(selected, result)) if isinstance(result, tuple) else selected(result)


def _are_equal(first: SSAValue, second: SSAValue) -> bool:
    """Whether two values are computed alike, as the masks of `x[x < 0] = -x[x < 0]` are."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        x, y = a.owner, b.owner
        if not (isinstance(x, ArrayOp) and isinstance(y, ArrayOp)):
            return False
        if (x.name, x.properties, x.array, x.inputs) != (y.name, y.properties, y.array, y.inputs):
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True
