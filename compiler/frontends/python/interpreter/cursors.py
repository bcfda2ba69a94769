"""The iterators that a loop can be compiled over: each has a length, and its item at any index."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from opc.compiler.frontends.python import computed, operands
from opc.compiler.frontends.python.interpreter import array_methods, arrays, lifting, tables
from opc.compiler.frontends.python.interpreter.flat import FlatIterator
from opc.compiler.frontends.python.interpreter.heap import pin
from opc.compiler.frontends.python.interpreter.values import (
    TRACED,
    Collected,
    Lazy,
    Proxy,
    call,
    example,
    has_type,
    resolved,
    session,
)
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.expr import Expr, at_least
from opc.runtime import limits
from opc.runtime.errors import TraceError


class Range(Lazy):
    """`range` with a bound that is a run-time value. Any use but a loop needs its bounds."""

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def resolve(self) -> range:
        return range(*map(pin, (self.start, self.stop, self.step)))

    def __iter__(self) -> Iterator[int]:
        return iter(self.resolve())


def make_range(*args: Any) -> range | Range:
    if not 0 < len(args) < 4 or not any(has_type(x, (Proxy, *TRACED)) for x in args):
        return range(*args)
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    bounds = start, stop, step = tuple(map(_integer, (start, stop, step)))
    if any(type(x) is int and abs(x) >= operands.LONGEST for x in bounds):
        return range(*map(pin, bounds))
    computed.require(step != 0, ValueError, "range() arg 3 must not be zero")
    return Range(*bounds) if any(has_type(x, TRACED) for x in bounds) else range(*bounds)


def _integer(value: Any) -> Any:
    if type(value) is Proxy and hasattr(type(value.example), "__index__"):
        value = lifting.lift(call(operator.index, value))
    if type(value) is Tracer and not value.ndim and value.dtype.kind in "iu":
        return computed.as_integer(value.value)
    is_symbolic = has_type(value, TRACED) and value.__class__ is int
    return value if is_symbolic else operator.index(value)


class Cursor(Iterator[Any]):
    """Unrolled, it is an ordinary iterator."""

    def __init__(self) -> None:
        self.position = 0
        self.spent_at: Hashable = None
        """The site of the compiled loop which has taken some of its items."""

    def remaining(self) -> Expr:
        """How many items are left, if it is not below 0."""
        raise NotImplementedError

    def item(self, ahead: Any) -> Any:
        raise NotImplementedError

    def skip(self) -> None:
        self.position += 1

    def spend(self, site: Hashable) -> None:
        self.spent_at = site

    def take(self) -> Any:
        """The next item, which is known to be there."""
        found = resolved(self.item(0))
        self.skip()
        return found

    def __next__(self) -> Any:
        if (left := session().trace.specialise(self.remaining())) <= 0:
            raise StopIteration
        if not self.position and isinstance(self, Indexed) and self.is_array:
            limits.check_operations(left)
        return self.take()


class Indexed(Cursor):
    def __init__(
        self,
        length: Expr,
        at: Callable[[Any], Any],
        *,
        is_array: bool = True,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """`check` refuses to go on over a list whose length has changed."""
        super().__init__()
        self.length, self.at, self.is_array, self.check = length, at, is_array, check

    def remaining(self) -> Expr:
        if self.spent_at is not None:
            reason = "an iterator is used after a compiled loop has taken some of its items"
            session().control.unroll([self.spent_at], reason)
            raise TraceError(f"{reason}; loop over it once, or use an index")
        self.check()
        return self.length - self.position

    def item(self, ahead: Any) -> Any:
        self.check()
        return self.at(ahead + self.position if self.position else ahead)

    def reversed(self) -> Indexed:
        last = computed.size(session().trace, self.length - 1)
        return Indexed(self.length, lambda k: self.at(last - k), is_array=self.is_array)


class _Listed(Indexed):
    """Unrolled, it sees what is appended meanwhile, as a list's own iterator does."""

    def __init__(self, items: Any) -> None:
        at = functools.partial(call, operator.getitem, items)
        super().__init__(_length_of(items), at, is_array=False)
        self.items = items

    def remaining(self) -> Expr:
        if type(now := resolved(self.items)) is Collected:
            session().lists.refuse(now.pieces, session().lists.WORK_LIST)
        self.length = _length_of(now)
        return super().remaining()

    def item(self, ahead: Any) -> Any:
        self.remaining()
        return super().item(ahead)


def _length_of(sequence: Any) -> Expr:
    return operands.expr(lifting.lift(call(len, sequence)), "a length")


class Zipped(Cursor):
    def __init__(
        self, parts: Sequence[Cursor], make: Callable[[Any, tuple[Any, ...]], Any], shared: int = 0
    ) -> None:
        super().__init__()
        self.parts, self.make = parts, make
        self.shared = shared
        """The function itself may hold any of the first so many parts."""

    def remaining(self) -> Expr:
        return session().trace.facts.minimum(*(part.remaining() for part in self.parts))

    def item(self, ahead: Any) -> Any:
        return self.make(ahead + self.position, tuple(part.item(ahead) for part in self.parts))

    def skip(self) -> None:
        super().skip()
        for part in self.parts:
            part.skip()

    def __next__(self) -> Any:
        t = session().trace
        if t.specialise(self.remaining()) <= 0:
            for part in self.parts[: self.shared]:  # `zip` drops the items that it has by then.
                if not t.decide(at_least(part.remaining(), 1), "for what is left of an iterator"):
                    break
                part.skip()
        return super().__next__()

    def spend(self, site: Hashable) -> None:
        for part in self.parts:
            part.spend(site)


def over(value: Any) -> Indexed | None:
    """For a range, an array, or a long list of numbers."""
    t = session().trace
    if type(value) is range or type(value) is Range:
        bounds = value.start, value.stop, value.step
        if any(type(x) is int and abs(x) >= operands.LONGEST for x in bounds):
            return None
        start, stop, step = (operands.expr(x, "a bound of range") for x in bounds)

        def at(k: Any) -> Any:
            return computed.size(t, start + step * operands.expr(k, "an index"))

        return Indexed(computed.range_length(start, stop, step), at, is_array=False)
    if type(value) is Collected:
        return session().lists.cursor(value)  # type: ignore[no-any-return]
    if tables.is_long(value):
        return _Listed(value)
    if type(value) is Tracer and value.ndim:
        array_methods.refuse_pair(value)
        return _by_index(value, value.place.latest.shape[0])
    if type(value) is FlatIterator:
        value._start_loop()
        return _by_index(value, _length_of(value))
    if type(value) is Proxy and arrays.is_any_array(held := example(value)) and len(held.shape):
        return _by_index(value, _length_of(value))
    return None


def _by_index(sequence: Any, length: Expr) -> Indexed:
    return Indexed(length, lambda k: call(operator.getitem, sequence, k))


def _cursors(values: Sequence[Any]) -> list[Cursor] | None:
    found = [x if has_type(x, Cursor) else over(x) for x in values]
    is_distinct = len(set(map(id, found))) == len(found)
    return [x for x in found if x] if found and all(found) and is_distinct else None


def zipped(*iterables: Any, strict: Any = False) -> Cursor | None:
    if (parts := _cursors(iterables)) is None:
        return None
    if strict is not False:
        first, *others = (computed.size(session().trace, x.remaining()) for x in parts)
        if strict is not True or not all((x == first) is True for x in others):
            return None
    shared = max((k for k, x in enumerate(iterables, 1) if has_type(x, Cursor)), default=0)
    return Zipped(parts, lambda _, items: items, shared)


def enumerated(iterable: Any, start: Any = 0) -> Cursor | None:
    if (parts := _cursors([iterable])) is None:
        return None
    first = _integer(resolved(start))
    return Zipped(parts, lambda k, items: (call(operator.add, k, first), *items))


def backwards(sequence: Any) -> Cursor | None:
    return None if (found := over(sequence)) is None else found.reversed()


def _length(value: Any) -> Any:
    if type(value) is not Range or (found := over(value)) is None:
        return None
    return computed.size(session().trace, session().trace.facts.maximum(found.length, 0))


MAKERS: dict[int, Callable[..., Any]] = {
    id(range): make_range,
    id(iter): lambda value, *sentinel: None if sentinel else over(value),
    id(enumerate): enumerated,
    id(zip): zipped,
    id(reversed): backwards,
    id(len): _length,
}
"""By the id of the function that each stands for. It takes a `Range` as it is, or gives None."""
