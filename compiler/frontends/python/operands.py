"""Turns what a user passes to an operation into IR values, dtypes, sizes and axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.bands import as_band
from opc.compiler.frontends.python.constants import is_transposed_constant, on_host
from opc.compiler.frontends.python.context import Trace
from opc.compiler.frontends.python.scalars import Symbolic, SymbolicFloat, SymbolicInt, is_number
from opc.dialects.attributes import Array
from opc.dialects.builder import Value, with_size
from opc.dialects.custom import number_dtype
from opc.dialects.expr import ONE, ZERO, Expr, Shape, at_least, equal
from opc.dialects.sources import ConstantOp
from opc.runtime import foreign, limits, tree
from opc.runtime.compiled.failures import BAD_INDEX
from opc.runtime.errors import BoundsError, DTypeError, RangeError, ShapeError, TraceError
from opc.runtime.types import dtypes
from opc.runtime.types.arrays import checked_array, from_lists, is_array
from opc.runtime.types.dtypes import BF16, BOOL, C128, F16, F32, F64, I64, U64, DType


class TracedArray:
    """An array being traced. `Tracer` gives it NumPy's operators and methods."""

    @property
    def value(self) -> Value:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype[Any]:
        raise NotImplementedError


class Computed(Symbolic, TracedArray):
    """A Python number that only the program has. `computed.py` has its kinds."""

    ndim = 0

    def __init__(self, value: Value | None) -> None:
        super().__init__(trace())
        self.known = value
        """Unless it is made of names, and so is computed where it is used."""

    def _compute(self) -> Value:
        raise NotImplementedError

    def _require_visible(self, thing: SSAValue | Expr) -> None:
        if not self.trace.sees(thing):
            raise escaped()

    @property
    def value(self) -> Value:
        if self.known is None:
            return self._compute()
        self._require_visible(self.known.ssa)
        return self.known

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.__class__)

    @property
    def expr(self) -> Expr:
        raise DTypeError(f"a size or an index must be an integer, not a {self.__class__.__name__}")

    def fits(self, dtype: DType) -> bool:
        """The program raises where it does not."""
        return True

    def specialise(self) -> NoReturn:
        self.trace.needs(self.value.ssa)

    __bool__ = specialise
    __hash__ = Symbolic.__hash__

    def __repr__(self) -> str:
        return f"<run-time {self.__class__.__name__}>"


def escaped() -> TraceError:
    return TraceError(
        "a value from inside a compiled loop or a traced branch is used after it, by way of a "
        "generator or of native code; keep it in a variable, a list or an attribute"
    )


LONGEST = 1 << 56
"""No axis is this long, so a larger bound means the same and could only overflow."""

Operand = Value | int | float | complex | Symbolic
"""An array, or a weak number: one that takes its dtype from the arrays beside it."""


def trace() -> Trace:
    found = context.current()
    assert found is not None
    return found


def operand(x: Any) -> Operand:
    if isinstance(x, Computed) and not isinstance(x, bool):
        return x
    if isinstance(x, TracedArray):
        return x.value
    if isinstance(x, Value):
        return x
    if type(x) is bool:
        return trace().builder.full(x, BOOL)
    if is_number(x):
        return x  # type: ignore[no-any-return]
    if isinstance(x, list | tuple) and _has_traced_items(x):
        return _from_nested(x)
    if not (
        is_array(x)
        or foreign.is_foreign(x)
        or isinstance(x, list | tuple | range | int | float | complex)
    ):
        raise DTypeError(f"expected an array or a number, not a {type(x).__name__}")
    return _constant(x)


def array(x: Any) -> Value:
    """An operand with a dtype of its own, as from `np.asarray`."""
    found = operand(x)
    if type(found) is int and not -(1 << 63) <= found < 1 << 63:
        return _constant(found)
    return as_dtype(found, result_type([found]))


def built_in(x: Any, operation: str) -> Value:
    """An array, for a formula that is right only for real or complex numbers."""
    if (value := array(x)).dtype.is_custom:
        raise DTypeError(
            f"{operation} is not defined for {value.dtype}, on any device; write it out, or "
            "convert with astype"
        )
    return value


def real(x: Any, operation: str) -> Value:
    """An array, for a formula that is right only for real numbers."""
    if (value := built_in(x, operation)).dtype.is_complex:
        raise DTypeError(f"{operation} is not defined for {value.dtype}; use .real, .imag or abs")
    return value


def _has_traced_items(items: Sequence[Any]) -> bool:
    return any(isinstance(x, TracedArray | Symbolic) for _, x in tree.leaves(items))


def _from_nested(items: Sequence[Any]) -> Value:
    values = [array(item) for item in items]
    dtype, shape = result_type(values), values[0].shape
    for value in values:
        require_shape("asarray", value, shape)
    rows = [value.promote(dtype).reshape((ONE, *shape)) for value in values]
    return trace().builder.concat(rows, 0)


def frozen(x: Any) -> NDArray[Any]:
    """The function's own copy of an array that is compiled in, or of nested lists of numbers."""
    return trace().constants.freeze(on_host(x, "an operand"))


def _constant(x: Any) -> Value:
    data, t = on_host(x, "an operand"), trace()
    if is_transposed_constant(data):  # As in `x @ w.T`, whose panels are as well packed from `w`.
        return _constant(data.mT).mT
    dtype, shape = dtypes.from_numpy(data.dtype), tuple(map(Expr.of, data.shape))
    if data.size <= 1 and dtype.is_custom:
        return t.builder.bits(data.tobytes() or bytes(dtype.size), Array(dtype, shape))
    if data.size <= 1:
        return t.builder.full(data.item() if data.size else 0, dtype, shape)
    parts = (data.real, data.imag) if dtype.is_complex else (data,)
    if not (dtype.is_custom or any(x.view(f"u{x.itemsize}").any() for x in parts)):  # np.zeros
        return t.builder.full(0, dtype, shape)
    if band := as_band(t.builder, data):
        return band
    key = t.constants.key(t.constants.freeze(data), data)
    return t.builder.make(ConstantOp, (), Array(dtype, shape), key=key)


def numpy_kinds(operands: Iterable[Operand | DType]) -> tuple[list[Any], dict[Any, DType]]:
    """What to ask NumPy's promotion about, and how to read its answer where that is not plain.

    NumPy does not know bfloat16, which promotes as float16 does; together they give float32.
    """
    kinds = [
        x.dtype if isinstance(x, Value) else x if isinstance(x, DType) else x.__class__
        for x in operands
    ]
    placeholder = F32 if F16 in kinds else F16
    asked = [(placeholder if k is BF16 else k).numpy if isinstance(k, DType) else k for k in kinds]
    return asked, {F16.numpy: BF16} if BF16 in kinds and placeholder is F16 else {}


def custom_dtype(operands: Iterable[Operand | DType]) -> DType | None:
    """The one among them, to which the others are cast. NumPy knows nothing of its promotion."""
    kinds = (x.dtype if isinstance(x, Value) else x for x in operands)
    found = list(dict.fromkeys(k for k in kinds if isinstance(k, DType) and k.is_custom))
    if len(found) > 1:
        raise DTypeError(f"{found[0]} and {found[1]} do not promote; convert one with astype")
    return found[0] if found else None


def result_type(operands: Iterable[Operand | DType]) -> DType:
    if found_custom := custom_dtype(operands := list(operands)):
        return found_custom
    asked, renamed = numpy_kinds(operands)
    found = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in asked))
    return renamed.get(found) or dtypes.from_numpy(found)


def fits(number: Any, dtype: DType) -> bool:
    """Whether a weak integer is in range. For one known only at run time this records a guard."""
    if isinstance(number, Computed):
        return number.fits(dtype)
    low, high = dtype.limits
    if type(number) is not SymbolicInt:
        return bool(low <= number <= high)
    bounds = [at_least(number.expr, low)] * (dtype is not I64) + [at_least(high, number.expr)] * (
        dtype.size < 8
    )
    return all(trace().can_assume(bound, f"to fit {dtype}", RangeError) for bound in bounds)


def is_negative(number: Any) -> bool:
    return bool(number < 0)


def as_dtype(x: Operand, dtype: DType) -> Value:
    """Promotes an array, or rounds a weak number."""
    builder = trace().builder
    if isinstance(x, Value):
        return x.promote(dtype)
    if isinstance(x, complex) and dtype.kind in "iuf":
        raise DTypeError(f"a Python complex cannot become {dtype}; use its .real, or abs")
    if isinstance(x, Symbolic) and dtype.is_custom:
        source = number_dtype(dtype, is_whole=isinstance(x, int))
        return as_dtype(x, C128 if isinstance(x, complex) else source or F64).cast(dtype)
    if isinstance(x, SymbolicFloat):
        return x.value.promote(dtype)
    if isinstance(x, int) and dtype.is_integer and not fits(x, dtype):
        raise RangeError(
            f"the Python integer {x} is out of range for {dtype}; convert the array with astype"
        )
    if isinstance(x, SymbolicInt | Computed):
        whole = x.value if isinstance(x, Computed) else builder.size(x.expr)
        is_real = dtype.is_inexact and not whole.dtype.is_complex
        return (whole.promote(F64) if is_real else whole).promote(dtype)
    assert not isinstance(x, Symbolic)
    if isinstance(x, float) and dtype.is_integer:
        return builder.full(x, F64).cast(dtype)
    try:
        return builder.full(x, dtype)
    except OverflowError:
        raise RangeError(f"a Python integer is too large for {dtype}") from None


def converted(x: Any, dtype: DType) -> Value:
    """As `np.asarray(x, dtype)`, which converts a list item by item.

    Their common dtype could lose digits: that of a uint64 and a Python integer is float64.
    """
    if not (dtype.is_integer and isinstance(x, list | tuple)):
        return as_dtype(operand(x), dtype)
    if _has_traced_items(x):
        return _from_nested([converted(item, dtype) for item in x])
    checked_array(from_lists(x, "an operand"), "a list")
    try:
        return _constant(np.asarray(x, dtype.numpy))
    except (OverflowError, ValueError) as error:
        raise RangeError(f"a list does not fit {dtype} ({error}); use a wider dtype") from None


def as_indices(x: Value) -> Value:
    """In int64. A plain cast would make the largest uint64s negative, and so count from the end."""
    return (x.apply("minimum", I64.limits[1]) if x.dtype is U64 else x).promote(I64)


def require_all(mask: Value, problem: str, error: type[Exception] = ShapeError) -> None:
    """The program raises unless each element holds."""
    least = mask.cast(I64).reduce("min", range(mask.rank)).reshape(())
    trace().check(least.cast(BOOL).ssa, error, problem)


def checked(at: Value, length: Expr) -> Value:
    """The user's indices, in int64. A kernel checks them, but a rerun cannot fork inside one."""
    at, session = as_indices(at), trace().session
    if session and session.failures.forks_at_checks:
        size = at.builder.size(length)
        is_inside = at.apply("greater_equal", -size) & at.apply("less", size)
        require_all(is_inside, BAD_INDEX, BoundsError)
    return at


def keeps_kind(source: DType, target: DType) -> bool:
    """NumPy's rule `same_kind`: a conversion may not drop a sign, a fraction or a part."""
    return "buifcV".index(source.kind) <= "buifcV".index(target.kind)


def same_kind(operation: str, x: Operand, dtype: DType) -> Value:
    """A conversion that `dtype=` asks for."""
    source = x.dtype if isinstance(x, Value) else dtype if isinstance(x, int) else array(x).dtype
    if not keeps_kind(source, dtype):
        raise DTypeError(f"{operation} cannot take {source} as {dtype}; convert it with astype")
    return as_dtype(x, dtype)


def expr(number: Any, what: str) -> Expr:
    """An integer that may stay unknown until run time."""
    if isinstance(number, SymbolicInt | Computed):
        return number.expr
    if (value := data_integer(number)) is not None:
        return trace().bind(value)
    return Expr.of(max(min(integer(number, what), LONGEST), -LONGEST))


def data_integer(number: Any) -> Value | None:
    """As an `i64[]`, if only the program has it, and no expression gives it.

    Outside a body, NumPy is first given the chance to have an array's element: see `Choices`.
    """
    if isinstance(number, Computed):
        return number.known if number.dtype.kind == "i" else None
    t = trace()
    if not (isinstance(number, TracedArray) and (t.is_in_body or t.binds_data)):
        return None
    value = number.value
    if value.rank or not value.dtype.is_integer:
        return None
    return t.scope.remember(("index", value.ssa), lambda: as_indices(value))


def integer(number: Any, what: str) -> int:
    """An integer that must be known now."""
    try:
        return operator.index(number)
    except TypeError:
        raise DTypeError(f"{what} must be an integer, not a {number.__class__.__name__}") from None


def is_sequence(items: Any) -> bool:
    return isinstance(items, tuple | list | range | np.ndarray) and getattr(items, "ndim", 1) > 0


def listed(items: Any) -> list[Any]:
    """One item or several, as NumPy takes shapes and axes."""
    return list(items) if is_sequence(items) else [items]


def lengths(given: Any, operation: str) -> list[Expr]:
    limits.check_rank(len(items := listed(given)), f"the result of {operation}")
    return [expr(size, f"a size for {operation}") for size in items]


def shape(given: Any, operation: str) -> Shape:
    found = tuple(lengths(given, operation))
    for size in found:
        trace().require(
            at_least(size, 0), operation, f"the shape {trace().show(found)} has a negative size"
        )
    return found


def axis(number: Any, rank: int, operation: str) -> int:
    found = integer(number, f"the axis of {operation}")
    if not -rank <= found < rank:
        hint = f"use one from {-rank} to {rank - 1}" if rank else "it has none"
        raise BoundsError(
            f"{operation}: axis {found} is out of range for an array of {rank} axes; {hint}"
        )
    return found % rank


def axes(numbers: Any, rank: int, operation: str) -> list[int]:
    """Distinct axes. None means all of them."""
    found = (
        list(range(rank))
        if numbers is None
        else [axis(n, rank, operation) for n in listed(numbers)]
    )
    if len(set(found)) < len(found):
        raise ShapeError(f"{operation}: an axis is repeated in {tuple(found)}; name each once")
    return found


def require_shape(operation: str, value: Value, wanted: Shape, problem: str = "") -> None:
    shapes = f"{trace().show(wanted)} and {trace().show(value.shape)}"
    problem = problem or f"the shapes {shapes} must be the same"
    if value.rank != len(wanted):
        raise ShapeError(f"{operation}: {problem}")
    for size, other in zip(value.shape, wanted, strict=True):
        trace().require(equal(size, other), operation, problem)


def conform(
    value: Value, target: Shape, operation: str, error: type[ShapeError] = ShapeError
) -> Value | None:
    """The value, made ready to broadcast to `target`; None if it cannot."""
    if value.rank > len(target):
        return None
    sizes = list(value.shape)
    for k in range(-value.rank, 0):
        if sizes[k] in (1, target[k]):
            continue
        if _may_stretch(sizes[k], target[k]):
            value = _stretched(value, value.rank + k, target[k], operation, error)
            sizes[k] = target[k]
            continue
        # A name never broadcasts, but a size such as n - 1 may happen to be 1 in this call.
        wanted = ONE if trace().example(sizes[k]) == 1 else target[k]
        problem = f"{operation}: the shapes differ along axis {k}, where only a fixed 1 broadcasts"
        if not trace().can_assume(equal(sizes[k], wanted), f"for {operation}", error, problem):
            return None
        sizes[k] = ONE if wanted == 1 else sizes[k]
    return value.reshape(tuple(sizes))


def _may_stretch(size: Expr, length: Expr) -> bool:
    return trace().depends_on_values(size) and not trace().facts.decide(equal(size, length))


def _stretched(
    value: Value, axis: int, length: Expr, operation: str, error: type[ShapeError]
) -> Value:
    """Along an axis whose length depends on values, and which broadcasts if that is 1.

    A branch leaves the usual case a copy, which costs far less than a gather.
    """
    t, own = trace(), value.builder.size(value.shape[axis])
    fits = own.apply("equal", t.builder.size(length)) | own.apply("equal", 1)
    problem = f"{operation}: a length that depends on values is neither 1 nor the other shape's"
    t.check(fits.ssa, error, problem)
    along = with_size((ONE,) * value.rank, axis, length)
    return t.either(
        [equal(value.shape[axis], length)],
        lambda: value.narrow(axis, ZERO, length),
        lambda: value.gather({axis: t.builder.full(0, I64, along)}),
    )


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What these broadcast to, if they do."""
    t, target = trace(), []

    def preference(size: Expr) -> tuple[bool, bool]:
        return t.example(size) != 1, not t.depends_on_values(size)

    for k in range(-max(map(len, shapes)), 0):
        sizes = [sizes[k] for sizes in shapes if len(sizes) >= -k and sizes[k] != 1]
        best = max(sizes, key=preference, default=ONE)
        if t.depends_on_values(best):
            best = functools.reduce(_common_length, filter(t.depends_on_values, sizes))
        target.append(best)
    return tuple(target)


def _common_length(first: Expr, second: Expr) -> Expr:
    """Of two that depend on values, either of which may turn out to be 1."""
    t = trace()

    def make() -> Expr:
        a, b = t.builder.size(first), t.builder.size(second)
        return t.length_from(a.apply("equal", 1).where(b, a), t.facts.maximum(first, second))

    is_same = t.facts.decide(equal(first, second))
    return first if is_same else t.scope.remember(frozenset((first, second)), make)


def broadcast(
    operation: str, values: Sequence[Value], error: type[ShapeError] = ShapeError
) -> list[Value]:
    """The values, made ready to broadcast together."""
    if len({value.shape for value in values if value.shape}) < 2:
        return list(values)
    target = common_shape([value.shape for value in values])
    ready = [found for value in values if (found := conform(value, target, operation, error))]
    if len(ready) < len(values):
        shapes = " and ".join(trace().show(value.shape) for value in values)
        raise error(
            f"{operation}: the shapes {shapes} do not broadcast; counting from the last axis, "
            "sizes must be equal or 1. Reshape one, or add axes with [:, None]"
        )
    return ready
