"""What a variable may hold where paths meet: its form, with a hole for each run-time value.

`describe` gives the form of one path's value, and `join` the form that covers several. Each path
then flattens its value into columns, which a branch yields or a loop carries, and `build` makes a
value of those again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opc.compiler.frontends.python import computed, integers, operands
from opc.compiler.frontends.python.computed import ComputedBool, ComputedFloat, ComputedInt
from opc.compiler.frontends.python.interpreter import arrays, heap, lifting
from opc.compiler.frontends.python.interpreter.control.states import Items, fill, items_of
from opc.compiler.frontends.python.interpreter.values import (
    PLAIN,
    TRACED,
    Choice,
    Clash,
    Collected,
    Lazy,
    Proxy,
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.operands import Computed
from opc.compiler.frontends.python.scopes import Scope
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, equal
from opc.runtime import tree
from opc.runtime.errors import DTypeError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import BOOL, F64, I64

Key = tuple[Hashable, ...]
"""The way to a hole. That of a column ends with its type."""


@dataclass(frozen=True)
class Hole:
    kind: type
    """`bool`, `int`, `float`, `np.generic` or `np.ndarray`."""
    array: Array
    bound: int = 0
    """On an `int`'s magnitude."""
    is_signed: bool = False
    in_order: bool = True
    is_swapped: bool = False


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
    """Such as None or a number, or a variable that only some paths have bound."""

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


@dataclass(frozen=True, eq=False)
class Rows:
    """Stands in a list for the items that a loop or a branch has appended."""

    form: Stack
    columns: Mapping[Key, Value]
    """Each has a row for each item."""
    mask: Value | None
    """Which rows are items, unless all are."""
    place: Place
    """It goes stale if an array that was appended is updated."""
    site: Hashable


def _identity(value: Any) -> Any:
    if type(value) in PLAIN or type(value) is range:
        return type(value), repr(value) if type(value) in (float, complex) else value
    return id(value)


class Describer:
    """For values that must outlive the bodies which began at `since`, inside `scope`."""

    def __init__(
        self, scope: Scope, since: int, common: Container[int] = (), shared: Container[int] = ()
    ) -> None:
        self.scope, self.since, self.shared = scope, since, shared
        self.common = common
        """The holders that all the paths have."""
        self._seen = set[int]()

    def describe(self, value: Any) -> Form:
        if type(value) is Clash:
            return Conflict("", "", value)
        if type(value := traceable(value)) is Choice:
            either = Either(tuple(map(self.describe, value.options)))
            return Same(value, either) if self._sees(value.selector.ssa) else either
        if type(value) is Rows:
            is_older = value.place.born < self.since
            return Same(value, value.form) if is_older else self._stack(value)
        if (hole := hole_of(value)) is not None:
            if self._lasts(value):
                return Same(value, hole)
            shape = tuple(map(self._outer_size, hole.array.shape))
            hole = replace(hole, array=Array(hole.array.dtype, shape))
            return hole if self._sees(*shape) else Conflict(spelled(hole), "")
        if (items := _parts(value)) is None:
            return Same(value)
        is_mutable = not has_type(value, tuple | slice)
        if is_mutable and id(value) in self.common and id(value) in self.shared:
            return Same(value)
        if is_mutable and id(value) in self._seen:
            return Conflict(f"a {_kind(value).__name__} that is shared", "")
        self._seen.add(id(value))
        nested = Nested(_kind(value), tuple(items), tuple(map(self.describe, items.values())))
        pairs = zip(nested.parts, items.values(), strict=True)
        lasts = id(value) in self.common if is_mutable else all(x == Same(y) for x, y in pairs)
        return Same(value, nested) if lasts else nested

    def _stack(self, rows: Rows) -> Form:
        shapes = (size for column in rows.columns.values() for size in column.shape)
        is_fixed = self._sees(rows.form.count, *shapes)
        return rows.form if is_fixed else Conflict("a list whose length varies", "")

    def _sees(self, *things: Any) -> bool:
        return session().trace.sees(*things, scope=self.scope)

    def _lasts(self, value: Any) -> bool:
        if isinstance(value, Computed):
            return (value.known is not None and self._sees(value.known.ssa)) or (
                type(value) is ComputedInt
                and value.formula is not None
                and self._sees(value.formula)
            )
        if type(value) is not Tracer:
            return True
        if (place := value.place).is_scalar:
            return self._sees(place.latest.ssa)
        return place.owner().born < self.since and self._sees(*place.dependencies())

    def _outer_size(self, size: Expr) -> Expr:
        """A check may have shown it to equal one that is known outside."""
        if self._sees(size):
            return size
        facts = session().trace.facts
        others = (size - fact for fact in facts.known if size.names <= fact.names)
        return next((x for x in others if self._sees(x) and facts.decide(equal(x, size))), size)


def traceable(value: Any) -> Any:
    """A number or an array that the script or the trace has becomes the program's."""
    value = value if has_type(value, Lazy) else resolved(value)
    if type(value) is not Proxy:
        return value.pieces if type(value) is Collected else value
    if has_type(value.example, heap.NUMBERS):
        return lifting.lift(value, is_operand=True)
    if not (arrays.is_any_array(value.example) and arrays.can_be_traced(value.example)):
        return value
    return arrays.promote(value) if lifting.may_be_written(value) else value


def hole_of(value: Any) -> Hole | None:
    if type(value) is Tracer:
        place = value.place
        kind: type = np.generic if place.is_scalar else np.ndarray
        array = Array(place.latest.dtype, place.latest.shape)
        return Hole(kind, array, in_order=place.in_order, is_swapped=place.is_swapped)
    if type(value) is Proxy and isinstance(value.example, np.ndarray):
        found = lifting.lift(value) if arrays.can_be_traced(value.example) else None
        if type(found) is np.ndarray:
            array = Array(dtypes.from_numpy(found.dtype), tuple(map(Expr.of, found.shape)))
            return Hole(np.ndarray, array, in_order=found.flags.c_contiguous)
        return hole_of(found)
    if has_type(value, np.generic):
        return (
            Hole(np.generic, Array(dtypes.from_numpy(value.dtype)))
            if arrays.can_be_traced(value)
            else None
        )
    kind = value.__class__ if has_type(value, TRACED) else type(value)
    if kind is int and (type(value) is not int or abs(value) < integers.ANY):
        return Hole(int, Array(I64), computed.bound_of(value), type(value) is not int or value < 0)
    return Hole(kind, Array(BOOL if kind is bool else F64), 1) if kind in (bool, float) else None


def _kind(value: Any) -> type:
    return type(value.example if type(value) is Proxy else value)


def _parts(value: Any) -> Items | None:
    if has_type(value, tuple):
        return dict(enumerate(value))
    if type(value) is slice:
        return dict(enumerate((value.start, value.stop, value.step)))
    return items_of(value) if type(value) in (list, dict, Proxy) else None


def spelled(form: Form) -> str:
    match form:
        case Hole(kind=kind, array=array):
            if kind is np.ndarray:
                return f"an array of shape {session().trace.show(array.shape)}"
            return "a scalar" if kind is np.generic else f"a Python {kind.__name__}"
        case Same(widened=None):
            return f"a {_kind(form.value).__name__}"
        case Same(widened=widened) if widened:
            return spelled(widened)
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
    return form if type(form) is Same else type(form)


def join(a: Form, b: Form) -> Form:
    if type(a) is Conflict or type(b) is Conflict:
        return a if type(a) is Conflict else b
    if a == b:
        return a
    found: dict[Hashable, Form] = {}
    for option in (*_options(a), *_options(b)):
        known = found.setdefault(category(option), option)
        found[category(option)] = known if known == option else _join_alike(known, option)
    options = tuple(found.values())
    conflict = next((x for x in options if type(x) is Conflict), None)
    return conflict or (Either(options) if len(options) > 1 else options[0])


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


_KINDS = bool, int, float, np.generic, np.ndarray


def _join_holes(a: Hole, b: Hole) -> Form:
    """The dtype is NumPy's promotion of both, where a Python number is weak."""
    shapes = a.array.shape, b.array.shape
    if len(shapes[0]) != len(shapes[1]) or not all(map(_are_equal, *shapes)):
        return Conflict(spelled(a), spelled(b))
    low, high = sorted((a, b), key=lambda hole: _KINDS.index(hole.kind))
    dtype = high.array.dtype
    if high.kind in (np.generic, np.ndarray):
        weak: Any = {int: 0, float: 0.0}.get(low.kind, low.array.dtype)
        if low.kind is int and dtype.is_integer and not _fits(low, dtype):
            weak = I64
        try:
            dtype = operands.result_type([weak, dtype])
        except DTypeError:
            return Conflict(f"of dtype {a.array.dtype}", f"of dtype {b.array.dtype}")
    is_int = high.kind is int
    return Hole(
        high.kind,
        Array(dtype, shapes[0]),
        max(a.bound, b.bound) if is_int else int(high.kind in (bool, float)),
        is_int and (a.is_signed or b.is_signed),
        a.in_order and b.in_order,
        a.is_swapped and b.is_swapped,
    )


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
        case Nested():
            for name, part in zip(form.keys, form.parts, strict=True):
                yield from holes(part, (*key, name))
        case Either():
            yield _selector(form, key), Hole(int, Array(I64), len(form.options))
            for option in form.options:
                yield from holes(option, (*key, category(option)))
        case Stack():
            for inner, hole in holes(form.item):
                yield column(key, inner, form.count), hole
            if form.is_masked:
                yield column(key, MASK, form.count), Hole(bool, Array(BOOL))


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


def is_promotion(part: Form, whole: Form) -> bool:
    """Whether joining has changed the type of a number or an array."""
    for a in map(_widened, _options(part)):
        for b in (x for x in _options(whole) if category(x) == category(a)):
            if type(a) is Nested and type(b) is Nested and any(map(is_promotion, a.parts, b.parts)):
                return True
            if (
                type(a) is Hole
                and type(b) is Hole
                and (a.kind, a.array.dtype) != (b.kind, b.array.dtype)
            ):
                return True
    return False


def has_arrays(form: Form) -> bool:
    return any(hole.kind is np.ndarray for _, hole in holes(_widened(form)))


MASK: Key = ("mask", Array(BOOL))


def array_at(key: Key) -> Array:
    array = key[-1]
    assert isinstance(array, Array)
    return array


def column(key: Key, inner: Key, count: Expr) -> Key:
    array = array_at(inner)
    return *key, inner, Array(array.dtype, (count, *array.shape))


def _selector(form: Either, key: Key) -> Key:
    return *key, tuple(map(category, form.options)), Array(I64)


# Columns


@dataclass
class Flat:
    """One path's share of the columns. Where it has none, any value will do."""

    columns: dict[Key, Value] = field(default_factory=dict)
    sources: dict[Key, list[Place]] = field(default_factory=dict)
    """The arrays that each is a copy of."""

    def add(self, form: Form, value: Any, key: Key) -> None:
        if type(form) is Same or type(form) is Conflict:
            return
        value = traceable(value)
        match form:
            case Hole():
                key = *key, form.kind, form.array
                if key not in self.columns:
                    self.columns[key] = _converted(value, form.array)
                if type(value) is Tracer and not value.place.is_scalar:
                    self.sources[key] = [value.place]
            case Nested():
                for name, part, item in zip(
                    form.keys, form.parts, (_parts(value) or {}).values(), strict=True
                ):
                    self.add(part, item, (*key, name))
            case Either():
                self._add_either(form, value, key)
            case Stack():
                value.place.read()
                self.sources[key] = [value.place]
                masks = {} if value.mask is None else {MASK: value.mask}
                for inner, rows in (dict(value.columns) | masks).items():
                    self.columns[column(key, inner, form.count)] = rows

    def _add_either(self, form: Either, value: Any, key: Key) -> None:
        builder, numbers = session().trace.builder, []
        for option in map(traceable, value.options if type(value) is Choice else [value]):
            numbers.append(number := _option_for(form, option))
            self.add(form.options[number], option, (*key, category(form.options[number])))
        if type(value) is Choice and numbers == list(range(len(numbers))):
            selector = value.selector
        else:
            selector = builder.full(numbers[0], I64)
            for old, new in enumerate(numbers[1:], 1):
                selector = selector.unless(value.selector.apply("equal", old), new)
        self.columns[_selector(form, key)] = selector


def _option_for(form: Either, value: Any) -> int:
    if (same := Same(value)) in form.options:
        return form.options.index(same)
    items = _parts(value)
    wanted = (
        Stack if type(value) is Rows else Hole if items is None else (_kind(value), tuple(items))
    )
    return list(map(category, form.options)).index(wanted)


def _converted(value: Any, array: Array) -> Value:
    found = operands.operand(lifting.lift(value))
    return operands.as_dtype(found, array.dtype).reshape(array.shape)


@dataclass
class Building:
    columns: Mapping[Key, Value]
    site: Hashable
    places: dict[Key, Place] = field(default_factory=dict)
    """The arrays that it has made."""

    def build(self, form: Form, key: Key) -> Any:
        match form:
            case Same():
                return form.value
            case Hole():
                return self._filled(form, (*key, form.kind, form.array))
            case Nested():
                pairs = zip(form.keys, form.parts, strict=True)
                return _made(form.kind, {name: self.build(x, (*key, name)) for name, x in pairs})
            case Either():
                options = [self.build(x, (*key, category(x))) for x in form.options]
                return Choice(self.columns[_selector(form, key)], options)
            case Stack():
                found = {x: self.columns[column(key, x, form.count)] for x, _ in holes(form.item)}
                mask = self.columns[column(key, MASK, form.count)] if form.is_masked else None
                return Rows(form, found, mask, self.witness(key), self.site)
        return form.known or Clash(
            f"one path gives {form.first}, and another {form.second or 'not'}", self.site
        )

    def witness(self, key: Key) -> Place:
        """An array that holds nothing, and only shows whether its aliases have been written."""
        self.places[key] = place = Place(session().trace.builder.full(False, BOOL, (Expr.of(0),)))
        return place

    def _filled(self, hole: Hole, key: Key) -> Any:
        value = self.columns[key]
        if hole.kind is int:
            return ComputedInt(value, hole.bound)
        if hole.kind in (bool, float):
            return (ComputedBool if hole.kind is bool else ComputedFloat)(value)
        place = Place(value, in_order=hole.in_order, is_scalar=hole.kind is np.generic)
        place.is_swapped = hole.is_swapped
        if not place.is_scalar:
            self.places[key] = place
        return Tracer(session().trace, place)


def _made(kind: type, items: Items) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items.values())
    if kind is slice:
        return slice(*items.values())
    made: Any = kind() if kind in (list, dict) else heap.adopt(tree.new_record(kind))
    fill(made, items)
    if kind is list and any(type(x) is Rows for x in made):
        Collected.of(made)
    return made


def select(flag: Value, yes: Any, no: Any) -> Any:
    """`yes if flag else no`, for scalars and for what holds only those; or else a `Clash`."""
    t, flats = session().trace, (Flat(), Flat())
    form = join(*(Describer(t.scope, 0).describe(x) for x in (yes, no)))
    for flat, value in zip(flats, (yes, no), strict=True):
        flat.add(form, value, ())
    first, second = (flat.columns for flat in flats)
    chosen = {key: flag.where(first[key], second[key]) for key in first if key in second}
    return Building(first | second | chosen, None).build(form, ())
