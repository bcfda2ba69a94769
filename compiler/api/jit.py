"""`opc.jit`: decides when a call needs a new program, and what that program is specialised on."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, cast, overload

import numpy as np

from opc.compiler import driver
from opc.compiler.api import user_passes
from opc.compiler.api.jit_types import Decorator, JittedFunction, P, T
from opc.compiler.api.user_passes import Passes
from opc.compiler.frontends.python import captured, context, inputs, operands
from opc.compiler.frontends.python.captured import Constants, Watch
from opc.compiler.frontends.python.function import (
    let_results_be_strided,
    refuse_lost_items,
    title_of,
    trace_function,
)
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer, apart, assign, record
from opc.dialects.function import functions
from opc.runtime import _native, foreign, targets, tree
from opc.runtime.calls import placement
from opc.runtime.calls.arguments import identity
from opc.runtime.calls.convention import Call, with_optional
from opc.runtime.calls.program import Program, Route, dispatch_rules, outs_by_result
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.observe import events
from opc.runtime.system import forks
from opc.runtime.targets import Target
from opc.runtime.tree import Path
from opc.runtime.types import registry
from opc.runtime.types.arrays import checked_descriptor, descriptor, is_array, is_on_device
from opc.runtime.types.dtypes import DType

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

RECOMPILATIONS = 8
"""How many programs one function may have before it warns."""

_REPLACED = "a dtype, an operator or a kernel was replaced"

_TARGET = ("the target",)

_RECEIVERS = ("self",), ("cls",)
"""The arguments that are static without being declared so."""


@overload
def jit(
    fn: Callable[P, T],
    *,
    target: str | None = None,
    static: Iterable[str] = (),
    passes: Passes = (),
) -> JittedFunction[P, T]: ...
@overload
def jit(
    *, target: str | None = None, static: Iterable[str] = (), passes: Passes = ()
) -> Decorator: ...
def jit(
    fn: Callable[..., Any] | None = None,
    *,
    target: str | None = None,
    static: Iterable[str] = (),
    passes: Passes = (),
) -> Any:
    """Compiles `fn` when it is first called, and again for arguments of another kind.

    With no `target`, it runs where its arguments are.

    `static` names arguments that are compile-time values. So are None, bools, strings, dtypes and
    omitted defaults; other Python numbers are passed at run time. Without `fn`, gives a decorator.

    `passes` are xDSL passes to run on stage `graph` of each program.
    """
    if fn is None:
        return functools.partial(jit, target=target, static=static, passes=passes)
    names = frozenset([static] if isinstance(static, str) else static)
    chosen, steps = targets.parse_optional(target), user_passes.checked(passes)
    if isinstance(fn, Jitted):
        steps = fn._passes + steps
        names, chosen, fn = names | fn._static, chosen or fn._target, fn.__wrapped__
    return Jitted(fn, chosen, names, passes=steps)


def signature_of(function: Callable[..., Any], static: Collection[str]) -> inspect.Signature:
    if not callable(function):
        raise DTypeError(f"opc compiles a function, not a {type(function).__name__}")
    kind = inspect.Parameter
    if isinstance(function, np.ufunc):
        signature = inspect.Signature(
            [kind(f"x{k + 1}", kind.POSITIONAL_ONLY) for k in range(function.nin)]
        )
    else:
        try:
            signature = inspect.signature(function)
        except ValueError:
            signature = inspect.signature(lambda *args, **kwargs: None)
    named = [p.name for p in signature.parameters.values() if p.kind is not kind.VAR_KEYWORD]
    if unknown := set(static) - set(named):
        raise TraceError(
            f"{title_of(function)} has no parameter {min(map(repr, unknown))} to make static; "
            f"it has {', '.join(named) or 'none'}"
        )
    return signature


def check_compile_time(path: Path, value: Any, *, is_declared: bool) -> None:
    """A value that is compiled in must be one that a later call's can be compared with."""
    if isinstance(value, Tracer | Symbolic):
        context.owned(value._trace)
    what, kind = tree.show(path), type(value).__name__
    if not is_declared and not isinstance(value, str | int | np.dtype | DType | type | None):
        raise DTypeError(
            f"the argument {what} is a {kind}; pass a NumPy array or a real number, "
            f"or name it in static=({path[0]!r},) to compile its value in"
        )
    try:
        hash(value)
        if hasattr(type(value), "__dlpack__"):  # A tensor's hash is of its identity.
            raise TypeError
    except TypeError:
        raise DTypeError(
            f"the static argument {what} is a {kind}, which could change unnoticed; "
            "pass something hashable, or do not make it static"
        ) from None


class _Specialization(NamedTuple):
    program: Program
    kinds: dict[Path, Hashable]
    """What it is specialised on for each argument, besides what its own checks cover."""
    watches: tuple[Watch, ...]


class Jitted(_native.Dispatcher):
    """A function that compiles itself. `out=` writes its results into existing arrays."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        target: Target | None,
        static: frozenset[str],
        *,
        warn: bool = True,
        passes: tuple[ModulePass, ...] = (),
    ) -> None:
        self._signature = signature_of(function, static)
        functools.update_wrapper(self, function, updated=())
        self._target, self._static = target, static
        self._warns = self._will_warn = warn
        self._passes, self._generation = passes, registry.generation
        self._lock = forks.Lock()
        self._routes: list[Any] = []
        self.clear()
        super().__init__(self._routes, *dispatch_rules(self._signature, static))

    @property
    def programs(self) -> list[Program]:
        """Those compiled so far, oldest first."""
        return [entry.program for entry in self._entries]

    def clear(self) -> None:
        """Forgets the programs, the sizes seen and the arrays captured."""
        with self._lock:
            self._routes.clear()
            self._entries: list[_Specialization] = []
            self._sizes: dict[tuple[Path, int], tuple[int | None, ...]] = {}
            self._constants = Constants()
            self._first_reason = "it was called for the first time"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        with forks.importing("opc.compiler"):
            from opc.compiler.api import pickling

        return pickling.reduce_jitted(self)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What `__init__` was given, for `pickling`."""
        options = {"warn": self._warns, "passes": self._passes}
        return (self.__wrapped__, self._target, self._static), options

    def __deepcopy__(self, _: object = None) -> Jitted:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<opc.jit of {self.__wrapped__!r}>"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Call:
        return Call.bind(title_of(self.__wrapped__), self._signature, args, kwargs)

    def _route(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Route | tuple[Any]:
        """Called by the dispatcher for a call that is unlike any before it."""
        call = self._bind(args, kwargs)
        if trace := context.current():
            trace.watch((*captured.watches(self.__wrapped__), *self._attributes(call)))
            trace.inlined_passes += ((title_of(self.__wrapped__), step) for step in self._passes)
            return (self._inline(call, args, kwargs or {}),)
        entry = self._entry_for(call)
        shapes, _ = entry.program._plan(_inputs(entry.program, call))
        route = entry.program._route_for(call, self._static, shapes, entry.watches)
        leaves = tree.leaves(call.arguments)
        return route._replace(receivers=tuple(x for path, x in leaves if is_receiver(path, x)))

    def _program_for(self, *args: Any) -> Program:
        """The program that this call would run now."""
        return self._entry_for(self._bind(args, None)).program

    def _entry_for(self, call: Call) -> _Specialization:
        kinds = self._kinds(call)
        with self._lock:
            if self._generation != registry.generation:
                self._first_reason = _REPLACED if self._entries else self._first_reason
                self._generation, self._entries = registry.generation, []
            entry = next((e for e in self._entries if not self._objection(e, call, kinds)), None)
            if entry is None:
                with events.compiling(title_of(self.__wrapped__), lambda: self._why(call, kinds)):
                    entry = self._compile(call, kinds)
        return entry

    def _call_foreign(
        self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *arrays: Sequence[Any]
    ) -> Any:
        """Called by the dispatcher for a call that has arrays of other libraries."""
        if context.current():  # They are captured, like any array.
            return self._route(args, kwargs)[0]
        return foreign.call(self, args, kwargs, *arrays)

    def _attributes(self, call: Call) -> Iterator[Watch]:
        """As a method, it depends on its object's attributes as it does on its variables."""
        for (name,) in _RECEIVERS:
            if name in call.arguments:
                yield from captured.attribute_watches(self.__wrapped__, call.arguments[name])

    def _keywords(self, call: Call) -> frozenset[str]:
        """Those that must stay keywords, since a decorator's wrapper sees how each is passed."""
        function = getattr(self.__wrapped__, "func", self.__wrapped__)
        # A wrapper's `__module__` is that of the function inside it.
        home = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        return call.keywords if hasattr(function, "__wrapped__") and home != "opc" else frozenset()

    def _inline(self, call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        keywords = {
            k: v for k, v in kwargs.items() if k != "out" or "out" in self._signature.parameters
        }
        with apart((args, keywords)) as (args, keywords):
            passed = self._bind(args, keywords).arguments
            before = dict(tree.leaves(passed))
            result = self.__wrapped__(*args, **keywords)
            refuse_lost_items(before, passed, result)
            # As after any call, a result shares no memory with an argument.
            result = tree.map_leaves(lambda _, x: x.copy() if isinstance(x, Tracer) else x, result)
        if call.out is None:
            return result
        outs = (leaf for _, leaf in tree.leaves(call.out))
        return tree.map_leaves(
            lambda _, x: assign(next(outs), record(operands.array, x), "out="), result
        )

    def _kinds(self, call: Call) -> dict[Path, Hashable]:
        data = call.data(self._static)
        kinds: dict[Path, Hashable] = {("the nesting",): tree.outline(call.arguments, identity)}
        kinds[("the set of keywords",)] = self._keywords(call)
        target = placement.target_for(self._target, call.placed(self._static))
        kinds[_TARGET] = placement.of_device(target)
        for path, leaf in tree.leaves(call.arguments):
            if is_receiver(path, leaf) and path not in data:
                # The program keeps it alive, and its attributes are watched.
                kinds[path] = id(leaf)
            elif path not in data:
                is_declared = path[0] in self._static or path in _RECEIVERS
                check_compile_time(path, leaf, is_declared=is_declared)
                kinds[path] = identity(leaf)
            elif is_array(leaf):
                array = checked_descriptor(leaf, f"the argument {tree.show(path)}")
                kinds[path] = (
                    array.dtype,
                    isinstance(leaf, np.generic),
                    tuple(n == 1 for n in array.shape),
                    _native.describe_layout(array),
                )
            else:
                kinds[path] = type(leaf).__name__
        for path, given in tree.leaves(call.out, ("out=",)):
            if isinstance(out := descriptor(given), np.ndarray) and (
                layout := _native.describe_layout(out)
            ):
                kinds[path] = layout
        return kinds

    def _objection(
        self, entry: _Specialization, call: Call, kinds: dict[Path, Hashable]
    ) -> str | None:
        """Why the entry does not serve this call, if it does not."""
        for path in kinds | entry.kinds:
            if kinds.get(path) != entry.kinds.get(path):
                aspect = (
                    "dtype, rank or layout"
                    if is_array(call.data(self._static).get(path))
                    else "value or type"
                )
                return f"{tree.show(path)} changed in {aspect}"
        for watch in entry.watches:
            if not watch.is_unchanged():
                return f"the variable {watch.name} was rebound; pass it as an argument instead"
        need = entry.program._refusal(_inputs(entry.program, call))
        return need and f"the last program needs {need}"

    def _why(self, call: Call, kinds: dict[Path, Hashable]) -> str:
        """Why a call needs a new program. The nearest earlier one says the most."""
        if not self._entries:
            return self._first_reason
        nearest = max(
            reversed(self._entries),
            key=lambda entry: sum(entry.kinds.get(path) == kind for path, kind in kinds.items()),
        )
        return self._objection(nearest, call, kinds) or "a variable was rebound and then restored"

    def _compile(self, call: Call, kinds: dict[Path, Hashable]) -> _Specialization:
        data = call.data(self._static)
        given = {path: leaf for path, leaf in tree.leaves(call.arguments) if path in data}
        sizes, described = dict(self._sizes), []
        for (path, leaf), name in zip(given.items(), inputs.names_for(given).values(), strict=True):
            shape = np.shape(descriptor(leaf))
            before = sizes.get((path, len(shape)), shape)
            seen = sizes[path, len(shape)] = tuple(
                n if n == m else None for n, m in zip(shape, before, strict=True)
            )
            symbolic = [axis for axis, size in enumerate(seen) if size is None and shape[axis] != 1]
            described.append(inputs.from_example(path, name, leaf, symbolic))

        self._constants.thaw_rebound(self._attributes(call))
        traced = trace_function(
            self.__wrapped__,
            self._signature,
            call.arguments,
            dict(zip(given, inputs.with_distinct_symbols(described), strict=True)),
            self._constants,
            keywords=self._keywords(call),
        )
        traced = user_passes.apply(self._passes, traced)
        if call.out is not None:
            outs = [
                descriptor(out) for _, out in outs_by_result(call.out, traced.convention.results)
            ]
            let_results_be_strided(functions(traced.module)[0], list(map(_rough_strides, outs)))
        traced = replace(traced, convention=with_optional(traced.convention, self._static))
        watches = (*traced.watches, *self._attributes(call))
        entry = _Specialization(driver.build(traced, cast(Target, kinds[_TARGET])), kinds, watches)

        if self._will_warn and len(self._entries) >= RECOMPILATIONS:
            self._will_warn = False
            warnings.warn(
                f"{title_of(self.__wrapped__)} has been compiled {len(self._entries) + 1} times, "
                f"this time because {self._why(call, kinds)}",
                RuntimeWarning,
                stacklevel=4,
            )
        self._entries.append(entry)
        self._sizes = sizes
        return entry


def is_receiver(path: Path, leaf: Any) -> bool:
    return path in _RECEIVERS and hasattr(leaf, "__dict__")


def _inputs(program: Program, call: Call) -> list[Any]:
    leaves = dict(tree.leaves(call.arguments))
    values = (leaves[path] for path in program._convention.inputs)
    return [np.asarray(x) if is_array(x) and not is_on_device(x) else x for x in values]


def _rough_strides(out: Any) -> list[int] | None:
    is_strided = isinstance(out, np.ndarray) and not out.flags.c_contiguous
    return [inputs.rough(stride) for stride in out.strides] if is_strided else None
