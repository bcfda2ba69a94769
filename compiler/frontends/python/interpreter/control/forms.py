"""What a variable may hold where paths meet: its form, with a hole for each run-time value.

`join` gives the form that covers several. `describing.py` gives a value's form.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter.control.decisions import Aliasing
from opc.compiler.frontends.python.interpreter.values import (
    PLAIN,
    Clash,
    Late,
    example,
    session,
)
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.expr import Expr, Shape, equal
from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, I64

Key = tuple[Hashable, ...]
"""The way to a hole. That of a column ends with its type."""


@dataclass(frozen=True)
class Hole:
    kind: type
    """`bool`, `int`, `float`, `complex`, `np.generic` or `np.ndarray`."""
    array: Array
    bound: int = 0
    """On an `int`'s magnitude."""
    is_signed: bool = False
    in_order: bool = True
    is_swapped: bool = False
    may_be_scalar: bool = False
    """It is an array with no axes on only some paths, so only there is `+=` an update."""
    may_be_read_only: bool = False
    """Then a column tells whether it is."""
    is_detached: bool = False
    ragged: frozenset[int] = frozenset()
    """The axes whose lengths depend on values. `array` has the bounds, and columns the lengths."""


@dataclass(frozen=True, eq=False)
class Same:
    """A value that outlives the paths."""

    value: Any
    widened: Form | None = None
    """What it becomes if another path has another value."""

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and _identity(self.value) == _identity(other.value)

    def __hash__(self) -> int:
        return hash(_identity(self.value))


@dataclass(frozen=True)
class Nested:
    """A tuple, or a container or an object that each path has made for itself."""

    kind: type
    keys: tuple[Hashable, ...]
    parts: tuple[Form, ...]


@dataclass(frozen=True)
class Either:
    """Such as None or a number, arrays of two dtypes, or a variable that is not always bound."""

    options: tuple[Form, ...]


@dataclass(frozen=True)
class Stack:
    """That of `Rows`."""

    item: Form
    count: Expr
    is_masked: bool


@dataclass(frozen=True)
class Conflict:
    """No program can hold both."""

    first: str = field(compare=False)
    second: str = field(compare=False)
    known: Clash | None = field(default=None, compare=False)


Form = Hole | Same | Nested | Either | Stack | Conflict


def _identity(value: Any) -> Any:
    if type(value) in PLAIN or type(value) is range:
        return type(value), repr(value) if type(value) in (float, complex) else value
    return value.place.outline() if type(value) is Tracer else id(value)


def spelled(form: Form) -> str:
    match form:
        case Hole(kind=kind, array=array):
            if kind is np.ndarray:
                most = "at most " * bool(form.ragged)
                return f"an array of {most}shape {session().trace.show(array.shape)}"
            return "a scalar" if kind is np.generic else f"a Python {kind.__name__}"
        case Same(widened=None):
            return f"a {type(example(form.value)).__name__}"
        case Same(widened=widened) if widened:
            return spelled(widened)
        case Nested() if form.kind is Late:
            return "a Python object"
        case Nested():
            return f"a {form.kind.__name__} of {len(form.parts)}"
        case Conflict():
            return form.first
    return "something else"


# Joining


def _options(form: Form) -> Iterator[Form]:
    if type(form) is Same and type(form.widened) is Either:
        form = form.widened
    yield from form.options if type(form) is Either else [form]


def _widened(form: Form) -> Form:
    return form.widened or form if type(form) is Same else form


def category(form: Form) -> Any:
    """Forms of one category join into one. Those of several stay options."""
    form = _widened(form)
    if type(form) is Nested:
        return form.kind, form.keys
    if type(form) is Hole and form.array.rank:
        return form.array.dtype
    if type(form) is Hole and form.kind is np.ndarray:
        return np.ndarray if session().choices.aliasing is Aliasing.SPLIT else Hole
    return form if type(form) is Same else type(form)


def join(a: Form, b: Form) -> Form:
    if type(a) is Conflict or type(b) is Conflict:
        return a if type(a) is Conflict else b
    if a == b:
        return a
    if any(type(_widened(x)) is Conflict for x in (a, b)):
        return Conflict(spelled(a), spelled(b))
    found: dict[Hashable, Form] = {}
    for option in (*_options(a), *_options(b)):
        known = found.setdefault(category(option), option)
        found[category(option)] = known if known == option else _join_alike(known, option)
    options = tuple(found.values())
    conflict = next((x for x in options if type(x) is Conflict), None)
    return conflict or _two_shapes(options) or (Either(options) if options[1:] else options[0])


def _two_shapes(options: Sequence[Form]) -> Conflict | None:
    """A variable has one shape, whatever its dtypes."""
    for a, b in itertools.pairwise(x for x in map(_widened, options) if type(x) is Hole):
        if _join_shapes(a, b) is None:
            return Conflict(spelled(a), spelled(b))
    return None


def join_all(found: Iterable[Form]) -> Form:
    return functools.reduce(join, found)


def _join_alike(first: Form, second: Form) -> Form:
    match _widened(first), _widened(second):
        case Nested() as a, Nested() as b:
            return replace(a, parts=tuple(map(join, a.parts, b.parts)))
        case Hole() as x, Hole() as y:
            return _join_holes(x, y)
        case one, other:
            return one if one == other else Conflict(spelled(one), spelled(other))


_KINDS = bool, int, float, complex, np.generic, np.ndarray


def _join_holes(a: Hole, b: Hole) -> Form:
    """The dtype of two scalars is NumPy's promotion of both, where a Python number is weak."""
    if (joined := _join_shapes(a, b)) is None:
        return Conflict(spelled(a), spelled(b))
    shape, ragged = joined
    low, high = sorted((a, b), key=lambda hole: _KINDS.index(hole.kind))
    dtype = high.array.dtype
    if high.kind in (np.generic, np.ndarray):
        weak: Any = {int: 0, float: 0.0, complex: 0j}.get(low.kind, low.array.dtype)
        if low.kind is int and dtype.is_integer and not _fits(low, dtype):
            weak = I64
        try:
            dtype = operands.result_type([weak, dtype])
        except DTypeError:
            return Conflict(f"of dtype {a.array.dtype}", f"of dtype {b.array.dtype}")
    is_int = high.kind is int
    return Hole(
        high.kind,
        Array(dtype, shape),
        max(a.bound, b.bound) if is_int else int(high.kind in (bool, float, complex)),
        is_int and (a.is_signed or b.is_signed),
        a.in_order and b.in_order,
        a.is_swapped and b.is_swapped,
        high.kind is np.ndarray
        and (low.kind is not np.ndarray or a.may_be_scalar or b.may_be_scalar),
        a.may_be_read_only or b.may_be_read_only,
        a.is_detached or b.is_detached,
        ragged,
    )


def _join_shapes(a: Hole, b: Hole) -> tuple[Shape, frozenset[int]] | None:
    """Sizes may differ only along an axis whose length depends on values, which is then ragged."""
    t, shape, ragged = session().trace, list(a.array.shape), set(a.ragged | b.ragged)
    if a.array.rank != b.array.rank:
        return None
    for axis, sizes in enumerate(zip(a.array.shape, b.array.shape, strict=True)):
        if axis not in ragged and _are_equal(*sizes):
            continue
        if axis not in ragged and not any(map(t.depends_on_values, sizes)):
            return None
        ragged.add(axis)
        shape[axis] = t.facts.maximum(*sizes)
    return tuple(shape), frozenset(ragged)


def have_one_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(_are_equal, a, b))


def _are_equal(a: Expr, b: Expr) -> bool:
    """Two names that a spec leaves open are taken to be, as they are beside an operator."""
    t, why = session().trace, "for a variable's shape"
    if t.is_snapshot and a.name and b.name and not t.varies(a, b):
        return t.can_assume(equal(a, b), why)
    return t.promise(equal(a, b), why)


def _fits(number: Hole, dtype: dtypes.DType) -> bool:
    """Or may be taken to: a count or an index beside int32 is checked, rather than widen that."""
    low, high = dtype.limits
    if not number.is_signed:
        return number.bound <= high
    return bool(low) and (number.bound <= high or (dtype.size >= 4 and number.bound > 1 << 40))


def holes(form: Form, key: Key = ()) -> Iterator[tuple[Key, Hole]]:
    """Each with the key of its column."""
    match form:
        case Hole():
            yield (*key, form.kind, form.array), form
            if form.may_be_read_only:
                yield (*key, *READ_ONLY), Hole(bool, Array(BOOL))
            for axis in sorted(form.ragged):
                yield length_key(key, axis), Hole(int, Array(I64))
        case Nested():
            for name, part in zip(form.keys, form.parts, strict=True):
                yield from holes(part, (*key, name))
        case Either():
            yield selector(form, key), Hole(int, Array(I64), len(form.options))
            for option in form.options:
                yield from holes(option, (*key, category(option)))
        case Stack():
            for inner, hole in holes(form.item):
                yield column(key, inner, form.count), hole
            if form.is_masked:
                yield column(key, MASK, form.count), Hole(bool, Array(BOOL))


def kept_values(form: Form) -> Iterator[Any]:
    """Those that it has as they are, with no hole."""
    match form:
        case Same():
            yield form.value
        case Nested(parts=inner) | Either(options=inner):
            yield from form.keys if type(form) is Nested else ()
            for part in inner:
                yield from kept_values(part)
        case Stack():
            yield from kept_values(form.item)


def map_holes(form: Form, key: Key, change: Callable[[Key, Hole], Hole]) -> Form:
    match form:
        case Hole():
            return change((*key, form.kind, form.array), form)
        case Nested():
            pairs = zip(form.keys, form.parts, strict=True)
            return replace(form, parts=tuple(map_holes(x, (*key, k), change) for k, x in pairs))
        case Either():
            return Either(tuple(map_holes(x, (*key, category(x)), change) for x in form.options))
    return form


def _other_types(part: Form, whole: Form) -> Iterator[tuple[Hole, Hole]]:
    """Each hole of the part, with any of another type that is in its place in the whole."""
    for a in map(_widened, _options(part)):
        for b in map(_widened, _options(whole)):
            if type(a) is Nested and type(b) is Nested and category(a) == category(b):
                for inner in zip(a.parts, b.parts, strict=True):
                    yield from _other_types(*inner)
            elif type(a) is Hole and type(b) is Hole:
                is_alike = category(a) == category(b) or (a.array.rank and b.array.rank)
                if is_alike and (a.kind, a.array.dtype) != (b.kind, b.array.dtype):
                    yield a, b


def is_promotion(part: Form, whole: Form) -> bool:
    """Whether joining has changed the type of a number."""
    return any(category(a) == category(b) for a, b in _other_types(part, whole))


def changes_type(part: Form, whole: Form) -> bool:
    """Whether joining has promoted a number, or has given an array options of other dtypes."""
    return any(_other_types(part, whole))


def has_arrays(form: Form) -> bool:
    return any(hole.kind is np.ndarray for _, hole in holes(_widened(form)))


MASK: Key = ("mask", Array(BOOL))
READ_ONLY: Key = ("read-only", Array(BOOL))


def array_at(key: Key) -> Array:
    array = key[-1]
    assert isinstance(array, Array)
    return array


def column(key: Key, inner: Key, count: Expr) -> Key:
    array = array_at(inner)
    return *key, inner, Array(array.dtype, (count, *array.shape))


def selector(form: Either, key: Key) -> Key:
    return *key, tuple(map(category, form.options)), Array(I64)


def length_key(key: Key, axis: int) -> Key:
    return *key, "length", axis, Array(I64)


def place_key_of(hole: Hole, key: Key) -> Key:
    """That of its column; but a ragged array is only a part of that, and so is never its alias."""
    return (*key, "ragged") if hole.ragged else (*key, hole.kind, hole.array)
