"""What the interpreter's stack holds.

| Value | Is |
| --- | --- |
| A number, a string, a dtype, a library's function | Itself: a constant of the trace |
| A tuple, list, dict, set or iterator that the function made | Itself, holding such values |
| An array or a number of the compiled program | A `Tracer` or a `Symbolic` |
| Anything that the script reads or computes on each call | A `Proxy` with an operand |
| An object, a function or a constant array that the function made | A local `Proxy`, with none |
| What Python makes from the program's results, as `float(loss)` | `Late` |
| What differs in kind from one path to another, as None and a number do | A `Choice` |
| A list that a compiled loop or a traced branch appends to | `Collected` |
"""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, TypeGuard

import numpy as np

from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.computed import ComputedBool, Flag
from opc.compiler.frontends.python.interpreter import purity
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.scopes import Source, tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.builder import Value
from opc.runtime import tree
from opc.runtime.errors import DTypeError, TraceError

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.overlap import Buffer
    from opc.compiler.frontends.python.interpreter.session import Session


class _Missing:
    """What a lookup gives for a name or a key that is not there."""


MISSING = _Missing()


class Restart(BaseException):
    """Ends an attempt to trace, so that another may start. No `finally` block runs for it."""


class Retry(Restart):
    """The attempt's `Choices` have turned out wrong."""


def session() -> Session:
    trace = context.current()
    if trace is None or trace.session is None:
        raise TraceError("a value from a trace is used outside it; return it from that function")
    return trace.session


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls anything, as the function being traced would."""
    return session().call(function, args, kwargs)


class Proxy:
    """Stands for a Python object. Its special methods go back to the interpreter, so that `zip`,
    `sorted` and the like work on it."""

    __slots__ = (
        "born",
        "example",
        "is_fresh",
        "memory",
        "operand",
        "replacement",
        "source",
        "view",
    )
    __array_ufunc__ = None

    def __init__(
        self, example: Any, operand: Any = None, source: str = "", *, is_fresh: bool = True
    ) -> None:
        self.example = example
        """The object in the call being traced."""
        self.operand = operand
        """Where the script has it. With None it is local, and only the trace has it."""
        self.source = source or f"a {type(example).__name__}"
        self.is_fresh = is_fresh
        """The call has made it, so changing it is no effect."""
        self.born = tick()
        self.replacement: Any = None
        """What stands for it from now on, such as the tracer of an array."""
        self.memory: Memory | None = None
        self.view: View | None = None

    @property
    def is_local(self) -> bool:
        return self.operand is None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call(self, *args, **kwargs)

    def __hash__(self) -> int:
        return session().hash_of(self)

    def __iter__(self) -> Any:
        return call(iter, self)

    def __next__(self) -> Any:
        return call(next, self)

    def __repr__(self) -> str:
        return f"<{self.source}>"


class Late(Proxy):
    """A value that the script has only after the program has run.

    One that a compiled loop makes is another in each iteration. The script keeps all of those in a
    table, and what the program carries, yields and collects is the key.
    """

    __slots__ = ("key", "kind", "needs", "origin")

    def __init__(self, source: str, needs: Iterable[Source], origin: str) -> None:
        super().__init__(None, None, source)
        self.needs = tuple(dict.fromkeys(needs))
        """The values of the program that it waits for."""
        self.origin = origin
        self.kind: Any = None
        """Its class, if it is an exception."""
        self.key: Any = None
        """The table, the number of the call, and the iteration of each loop around that."""

    @property
    def is_local(self) -> bool:
        return False

    def refuse(self) -> TraceError:
        session().trace.wanted = self.needs
        return TraceError(
            f"{self.source} has no value while the function is traced, since it waits for "
            f"{self.origin}. It can be returned, stored or printed; to compute with it or branch "
            "on it, keep it an array, or move it before the array's value is needed"
        )


class Lazy:
    """It becomes another value when it is used."""

    def resolve(self) -> Any:
        raise NotImplementedError


class Clash(Lazy):
    """What a variable holds where no one program can describe it. Only using it is refused."""

    def __init__(self, problem: str, site: Hashable) -> None:
        self.problem, self.site = problem, site

    def resolve(self) -> NoReturn:
        session().control.reshape(self.site, self.problem)
        raise TraceError(
            f"{self.problem}; one program cannot hold both, so give it the same rank and shape, or "
            "the same items, on every path and in every iteration"
        )


class Choice(Lazy, TracedArray):
    """One of several options, by its number. A path that loads it is split, one for each."""

    def __init__(self, selector: Value, options: Sequence[Any]) -> None:
        self.selector, self.options = selector, options
        self.needs = [selector.ssa]

    def possible(self) -> Sequence[int]:
        """On the present path."""
        scopes = (x for x in session().trace.scope.chain() if self in x.made)
        return next((x.made[self] for x in scopes), range(len(self.options)))

    def narrow(self, numbers: Sequence[int]) -> None:
        session().trace.scope.made[self] = numbers

    def resolve(self) -> Any:
        return self.options[found[0]] if len(found := self.possible()) == 1 else self

    def is_other_than(self, absent: Any) -> Flag:
        numbers = [k for k in self.possible() if self.options[k] is absent]
        return ComputedBool(self.selector.apply("not_equal", numbers[0])) if numbers else True

    def refuse(self, *_: Any) -> NoReturn:
        session().trace.wanted = self.needs
        raise TraceError(
            "what kind of value this is depends on an array's values; bind it to a variable first"
        )

    value = property(refuse)
    __bool__ = __iter__ = __len__ = __getitem__ = __setitem__ = refuse


class Collected(TracedArray):
    """Its pieces are items, and `Rows` of them. `control/lists.py` has what it can do."""

    needs = ()

    def __init__(self, pieces: list[Any]) -> None:
        self.pieces = pieces

    @classmethod
    def of(cls, pieces: list[Any]) -> Any:
        """From now on, it stands for that list."""
        return session().moved.setdefault(id(pieces), (pieces, cls(pieces)))[1]

    @property
    def value(self) -> Value:
        return session().lists.stacked(self.pieces)  # type: ignore[no-any-return]


class Memory:
    """That of an array on the host, which its views share."""

    def __init__(self, owner: Proxy) -> None:
        self.owner = owner
        self.version = 0
        """It grows when the owner moves, to the script or to the program. Views then follow."""
        self.copies: dict[int, tuple[Any, Proxy]] = {}
        """What the script has of its constant contents, by the id of each proxy that it read."""
        self.views: list[Proxy] = []
        self.has_script_views = False
        self.created_at: Hashable = None
        """The site of the `np.zeros` or the like that made it, while the program could as well."""
        self.writes = 0
        self.buffer: Buffer | None = None
        """If it comes from outside."""


class Facet:
    """An attribute of an array that is an object in its own right, and refers to the array."""

    _NAME: ClassVar[str]
    _array: Any

    def __init__(self, array: Any) -> None:
        vars(self)["_array"] = array

    def _as_operand(self) -> Any:
        """What NumPy's functions make of it."""
        raise DTypeError(f"expected an array or a number, not an array's .{self._NAME}")


class View(NamedTuple):
    again: Callable[[], Any]
    """Repeats the call that made it."""
    version: int


BINARY = purity.words("add sub mul truediv floordiv mod pow matmul lshift rshift and or xor")
COMPARISONS = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
"""Each with its reflection."""


def _install_special_methods() -> None:
    def install(name: str, function: Any, *, is_reflected: bool = False) -> None:
        def method(*args: Any) -> Any:
            return call(function, *(args[::-1] if is_reflected else args))

        setattr(Proxy, f"__{name}__", method)

    def install_exact(name: str, function: Any) -> None:
        setattr(Proxy, f"__{name}__", lambda *args: session().pin(call(function, *args)))

    for name in (
        *BINARY,
        *COMPARISONS,
        *purity.words("neg pos abs invert getitem setitem contains"),
    ):
        install(name, getattr(operator, f"__{name}__"))
    for name in BINARY:
        install(f"r{name}", getattr(operator, f"__{name}__"), is_reflected=True)
    install("reversed", reversed)
    for function in (bool, int, float, len, operator.index, math.floor, math.ceil):
        install_exact(function.__name__, function)


_install_special_methods()

ATOMS = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)),
    *(np.generic, np.dtype, types.CodeType, _Missing),
)
PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
TRACED = TracedArray, Symbolic


def has_type(value: Any, kinds: Any) -> bool:
    """`isinstance`, which a `Symbolic` does not pass for a number."""
    return issubclass(type(value), kinds)


def is_routine(value: Any) -> bool:
    """A class or a function of a library, which is the same on each call."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        return value.__self__ is None or isinstance(value.__self__, types.ModuleType | type)
    if kind is types.FunctionType or isinstance(value, type):
        # A library's decorator may have wrapped a user's function, whose module it then shows.
        is_own = purity.is_library_module(str(value.__module__)) or isinstance(value, type)
        return purity.is_library(value) and is_own and "<locals>" not in value.__qualname__
    return kind in (
        np.ufunc,
        type(np.sum),
        *purity.NATIVE_METHODS,
        types.ClassMethodDescriptorType,
    ) or purity.is_compiled_function(value)


def is_opcs(value: Any) -> bool:
    """A function or an object of opc's, which the interpreter uses as it is."""
    return not has_type(value, (Proxy, *TRACED)) and purity.package(value) == "opc"


def resolved(value: Any) -> Any:
    """What stands for the value now."""
    while type(value) is not Tracer:
        if has_type(value, Proxy):
            if value.view and value.memory and value.view.version != value.memory.version:
                with session().early():
                    again, value.view = value.view.again, None
                    value.replacement = again()
            if value.replacement is None:
                return value
            value = value.replacement
        elif type(value) not in PLAIN and (moved := session().moved.get(id(value))):
            value = moved[1]
        elif has_type(value, Lazy) and (found := value.resolve()) is not value:
            value = found
        else:
            break
    return value


def is_present(value: Any, absent: Any = MISSING) -> Flag:
    """For a variable, an attribute or an item that only some paths may have set."""
    value = resolved(value) if type(value) is Choice else value
    return value.is_other_than(absent) if type(value) is Choice else value is not absent


def example(value: Any) -> Any:
    return value.example if type(value) is Proxy else value


def type_of(value: Any) -> type:
    """The class that the plain function would see."""
    if type(value) is Tracer:
        if value.place.is_scalar:
            return value.dtype.type
        origin = session().origins.get(id(value))
        return type(origin.example) if is_host_array(origin) else np.ndarray
    if type(value) is Choice:
        value.refuse()
    if type(value) is Collected:
        return list
    if has_type(value, Facet):
        return type(getattr(np.empty(0), value._NAME))
    if has_type(value, TRACED):
        return value.__class__ if has_type(value, Symbolic) else np.ndarray
    if type(value) is Late:
        raise value.refuse()
    return type(example(value))


def is_own_iterator(value: Any) -> bool:
    """Whether it is one that the trace advances, and not the script."""
    return has_type(value, Iterator) and not has_type(value, Proxy)


def is_host_array(value: Any) -> TypeGuard[Proxy]:
    return type(value) is Proxy and has_type(value.example, np.ndarray)


def is_instance(value: Any) -> bool:
    """A proxy of an object that is no more than its class and its fields."""
    return type(value) is Proxy and tree.is_record(value.example)


def is_users_instance(value: Any) -> bool:
    return is_instance(value) and not purity.is_library(type(value.example))


def is_mutable_object(proxy: Proxy) -> bool:
    """Whether the call has made it, and it is more than a value, as a date or a fraction is."""
    method: Any = type(proxy.example).__hash__
    return proxy.is_fresh and method in (None, object.__hash__)


def cell_value(cell: types.CellType) -> Any:
    with contextlib.suppress(ValueError):
        return cell.cell_contents
    return MISSING


def parts(value: Any) -> Iterable[Any] | None:
    """What something that the function made holds, or None for a leaf."""
    kind = type(value)
    if kind is Proxy:
        held = value.example
        if not value.is_local:
            return None
        if type(held) is types.FunctionType:
            cells = (session().heap.proxies.get(id(cell), cell) for cell in held.__closure__ or ())
            scope = session().own_scopes.get(id(held.__globals__))
            return [held.__defaults__, held.__kwdefaults__, vars(held), scope, *cells]
        return tree.fields_of(held).values() if tree.is_record(held) else None
    if issubclass(kind, dict):
        return [*value, *value.values()]
    if issubclass(kind, tuple | list | set | frozenset | collections.deque):
        return value  # type: ignore[no-any-return]
    if issubclass(kind, Facet):
        return [value._array]
    if kind is slice:
        return value.start, value.stop, value.step
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    return [cell_value(value)] if kind is types.CellType else None


def leaves(*values: Any) -> Iterator[Any]:
    """All that these hold, but for plain constants. Local objects and functions are leaves too."""
    pending, seen = list(values), dict[int, Any]()
    while pending:
        if type(value := pending.pop()) in PLAIN or id(value) in seen:
            continue
        if id(value := resolved(value)) in seen:
            continue
        seen[id(value)] = value
        if (held := parts(value)) is None or type(value) is Proxy:
            yield value
        pending += held or ()


def contents(value: Any) -> list[Any]:
    """All that it holds at any depth: containers, constants, options and a list's rows too."""
    found, seen = [value], set[int]()
    for x in found:
        if type(x) not in PLAIN and id(x) not in seen:
            seen.add(id(x))
            held = (
                x.options if type(x) is Choice else x.pieces if type(x) is Collected else parts(x)
            )
            found += held or ()
    return found


def rebuilt(container: Any, change: Callable[[Any], Any]) -> Any:
    """A tuple, list, dict or slice with each item changed. Anything else is left as it is."""
    kind = type(container)
    if kind is slice:
        return slice(*map(change, (container.start, container.stop, container.step)))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, map(change, container))
    if issubclass(kind, list | collections.deque):
        return list(map(change, container))
    if issubclass(kind, dict):
        return tree.like(container, {key: change(item) for key, item in container.items()})
    return container
