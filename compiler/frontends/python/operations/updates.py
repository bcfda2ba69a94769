"""The ways to write into an array: assignment, `out=`, `ufunc.at` and `np.copyto`.

The IR stays pure: a write gives the array a new value, made by a concat, a `where` or a scatter.
`passes/memory/in_place.py` later finds what can be written over its own argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.memory import Place, Stored
from opc.compiler.frontends.python.numpy_versions import AT_KEEPS_INTEGERS_WEAK
from opc.compiler.frontends.python.operands import Operand, array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import folds, indexing
from opc.compiler.frontends.python.operations.manipulation import spread
from opc.compiler.frontends.python.operations.masks import Masked
from opc.compiler.frontends.python.scalars import Symbolic
from opc.dialects.builder import Value
from opc.dialects.expr import at_least, equal, product
from opc.runtime.errors import BoundsError, DTypeError, TraceError
from opc.runtime.types.dtypes import BOOL, DType

_ASSIGNMENT = "assignment"

_SPARSE = 1 / 8
"""A mask that selects at most this part takes less memory as indices."""

_EXTREMES: dict[np.ufunc, str] = {np.maximum: "max", np.minimum: "min"}


def place_of(x: Any, operation: str) -> Place:
    if not isinstance(x, Stored):
        raise TraceError(
            f"{operation} cannot write traced values into a {type(x).__name__} that is read-only, "
            "or is no array; give it a writable array"
        )
    return x.place


def _check_kind(source: DType, target: DType, operation: str) -> None:
    if not operands.keeps_kind(source, target):
        raise DTypeError(
            f"{operation} gives {source}, which cannot be stored in {target}; use astype"
        )


def fitted(new: Operand, old: Value, operation: str) -> Value:
    """With the dtype and the shape of `old`. Leading axes of size 1 may be dropped."""
    value = as_dtype(new, old.dtype)
    extra = max(value.rank - old.rank, 0)
    if all(trace().can_assume(equal(n, 1), f"for {operation}") for n in value.shape[:extra]):
        value = value.reshape(value.shape[extra:])
    return spread(value, old.shape, operation)


def _result_for(old: Value, new: Value, operation: str) -> Value:
    _check_kind(new.dtype, old.dtype, operation)
    return spread(new.promote(old.dtype), old.shape, operation)


def store(out: Any, result: Any, operation: str, where: Any = True) -> None:
    """What `out=` does with a result."""
    place = place_of(out, operation)
    new = _result_for(old := place.read(), array(result), operation)
    if where is not True:
        if (mask := array(where)).dtype is not BOOL:
            raise DTypeError(f"{operation}: where= must be bool, not {mask.dtype}; use astype")
        new = spread(mask, old.shape, operation).where(new, old)
    place.write(new, operation)


def accumulator_dtype(out: Any, inputs: Sequence[Any]) -> np.dtype[Any] | None:
    """The `dtype=` that `out=` implies for a sum or a product: NumPy promotes its dtype too."""
    if not isinstance(out, Stored):
        return None
    stored, given = out.value.dtype, [array(x).dtype for x in inputs]
    if any(dtype.is_custom for dtype in (stored, *given)):
        return None
    common = operands.result_type([stored, *given])
    return common.numpy if operands.keeps_kind(common, stored) else None


def require_out_shape(out: Any, result: Any, operation: str) -> None:
    given, wanted = place_of(out, operation).read(), array(result).shape
    problem = (
        f"a result of shape {trace().show(wanted)} cannot be stored in an array of shape "
        f"{trace().show(given.shape)}; bind it to a name instead"
    )
    operands.require_shape(operation, given, wanted, problem)


def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    name = "np.copyto"
    old, new = place_of(dst, name).read(), operand(src)
    if casting not in ("same_kind", "unsafe"):
        raise TraceError(f"{name} does not trace with casting={casting!r}; use 'same_kind'")
    if casting == "same_kind":
        given = new.dtype if isinstance(new, Value) else operands.result_type([old, new])
        _check_kind(given, old.dtype, name)
    store(dst, fitted(new, old, name), name, where)


def fill(x: Stored, value: Any) -> None:
    new = operand(value)
    if isinstance(new, Value):
        operands.require_shape("fill", new, (), "it takes one number; assign with x[...] = y")
    x.place.write(fitted(new, x.place.read(), "fill"), "fill")


def _target(place: Place, key: Any) -> tuple[Place, Masked | None]:
    """The view that `x[key]` writes through, and the mask to write it under."""
    found = indexing.select(place.read(), key)
    view = place.view(found.whole if isinstance(found, Masked) else found)
    assert view is not None
    view.is_scalar = place.is_scalar
    return view, found if isinstance(found, Masked) else None


def _under_mask(view: Place, masked: Masked, new: Value) -> Value:
    """The whole array, after the selected elements are assigned."""
    if not (view.owner().is_callers and masked.is_coarse) and (whole := masked.lined_up(new)):
        return masked.placed.where(fitted(whole, masked.whole, _ASSIGNMENT), masked.whole)
    return masked.replaced(fitted(new, masked.selected(), _ASSIGNMENT))


def _for_a_fill(key: Any) -> Any:
    """With a constant mask as an array, if it selects so much that a `where` beats a scatter."""
    items = indexing.items_of(key)
    arrays = [item for item in items if indexing.is_advanced(item)]
    if len(arrays) != 1 or not isinstance(mask := arrays[0], np.ndarray) or mask.dtype != bool:
        return key
    if np.count_nonzero(mask) <= mask.size * _SPARSE:
        return key
    return tuple(array(item) if item is mask else item for item in items)


def setitem(x: Stored, key: Any, value: Any) -> None:
    if isinstance(value, int | float | complex | np.generic | Symbolic):
        key = _for_a_fill(key)
    view, masked = _target(x.place, key)
    old = view.read()
    if masked:
        view.write(_under_mask(view, masked, operands.converted(value, old.dtype)), _ASSIGNMENT)
    # `x[1:] += y` ends by assigning the view to itself.
    elif not (isinstance(value, Stored) and value.place.is_same_view(view)):
        view.write(fitted(operands.converted(value, old.dtype), old, _ASSIGNMENT), _ASSIGNMENT)
    view.discard()


def at(ufunc: np.ufunc, function: Callable[..., Any], x: Any, key: Any, *others: Any) -> None:
    """`ufunc.at`: as `x[key] = ufunc(x[key], ...)`, but an index counts each time it occurs."""
    name = f"np.{ufunc.__name__}.at"
    view, masked = _target(place := place_of(x, name), key)
    old, terms = view.read(), [array(y) for y in others]

    def apply(part: Value, *terms: Value) -> Value:
        new = function(part, *terms)
        return spread(new.promote(part.dtype), part.shape, name)

    if masked:
        view.write(_under_mask(view, masked, apply(masked.selected(), *terms)), name)
    elif not view.is_gathered:
        view.write(apply(old, *terms), name)
    elif ufunc in (np.add, np.subtract) and (term := _term(old, operand(others[0]))):
        term = spread(term, old.shape, name)
        view.write(-term if ufunc is np.subtract else term, name, "sum")
    elif ufunc in _EXTREMES and _is_exact(old, terms[0]):
        view.write(spread(terms[0].promote(old.dtype), old.shape, name), name, _EXTREMES[ufunc])
    else:
        terms = [spread(y, old.shape, name) for y in terms]
        place.write(_one_by_one(place.read(), key, terms, apply, name), name)
    view.discard()


def _term(old: Value, given: Operand) -> Value | None:
    """What a scatter is to add, unless each sum must be converted."""
    if AT_KEEPS_INTEGERS_WEAK and old.dtype.is_integer and isinstance(given, int):
        return as_dtype(given, old.dtype)
    if old.dtype.is_integer and (whole := array(given)).dtype.is_integer:
        return whole.promote(old.dtype)  # Integers of any width and sign wrap around alike.
    common = operands.result_type([old, given])
    if old.dtype is BOOL or not operands.keeps_kind(common, old.dtype):
        return None
    return as_dtype(given, common).promote(old.dtype)


def _is_exact(old: Value, given: Value) -> bool:
    """Whether an extreme is the same if each term is converted first. Rounding keeps the order."""
    if old.dtype.kind not in "iuf" or given.dtype.kind not in "biuf":
        return False
    if old.dtype.kind == "f":
        return given.dtype.kind == "f"
    return operands.result_type([old, given]) is old.dtype


def _one_by_one(
    table: Value, key: Any, terms: Sequence[Value], apply: Callable[..., Value], operation: str
) -> Value:
    t, size = trace(), product(table.shape)
    places = indexing.getitem(t.builder.iota(size).reshape(table.shape), key)
    if t.settle(at_least(size, 1), f"for {operation}") is False:
        t.require(equal(product(places.shape), 0), operation, "the array is empty", BoundsError)
        return table
    return folds.at_each(table, places, terms, apply)
