"""`opc.jit`: decides when a call needs a new program, and what that program is specialised on."""

from __future__ import annotations

import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, cast, overload

import numpy as np

from opc.compiler import driver
from opc.compiler.api import specializations, user_passes
from opc.compiler.api.jit_types import Decorator, JittedFunction, P, T
from opc.compiler.api.specializations import Builds, Specialization
from opc.compiler.api.user_passes import Passes
from opc.compiler.frontends.python import context, inputs, operands
from opc.compiler.frontends.python.function import (
    Invocation,
    let_results_be_strided,
    title_of,
    trace_call,
    trace_function,
)
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.session import Attempts, NeedsReferences
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.function import functions
from opc.runtime import _native, foreign, targets, tree
from opc.runtime.calls import placement
from opc.runtime.calls.arguments import identity
from opc.runtime.calls.convention import Call, Reference, with_optional
from opc.runtime.calls.program import Decision, Program, Route, dispatch_rules, outs_by_result
from opc.runtime.calls.script import Record, References
from opc.runtime.errors import DTypeError, Error, TraceError
from opc.runtime.observe import events
from opc.runtime.system import forks
from opc.runtime.targets import Target
from opc.runtime.tree import Path
from opc.runtime.types import registry
from opc.runtime.types.arrays import checked_descriptor, descriptor, is_array

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

    from opc.runtime.gpu.devices import Device

RECOMPILATIONS = 8
"""How many programs one function may have before it warns."""

SPECIALIZATIONS = 64
"""How many it keeps. The oldest makes room."""

_ROUTES = 4 * SPECIALIZATIONS

_REPLACED = "a dtype, an operator or a kernel was replaced"

_TARGET = ("the target",)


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

    It changes the function's speed and nothing else: each call sees the present state, and has
    the plain function's effects.

    `static` names arguments that are compile-time values. So are None, bools, strings and dtypes;
    other Python numbers are passed at run time. Without `fn`, gives a decorator.

    `passes` are xDSL passes to run on stage `graph` of each program.
    """
    if fn is None:
        return functools.partial(jit, target=target, static=static, passes=passes)
    static, target = follow.constant((static, target))
    names = frozenset([static] if isinstance(static, str) else static)
    chosen, steps = targets.parse_optional(target), user_passes.checked(passes)
    if isinstance(fn, Jitted):
        steps = fn._passes + steps
        names, chosen, fn = names | fn._static, chosen or fn._target, fn.__wrapped__
    return Jitted(fn, chosen, names, passes=steps)


def signature_of(function: Callable[..., Any], static: Collection[str]) -> inspect.Signature:
    if not callable(function := follow.real(function)):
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


def check_compile_time(path: Path, value: Any) -> None:
    """A value that is compiled in must be one that a later call's can be compared with."""
    if isinstance(value, Tracer | Symbolic):
        context.owned(value._trace)
    try:
        hash(value)
        if hasattr(type(value), "__dlpack__"):  # A tensor's hash is of its identity.
            raise TypeError
    except TypeError:
        raise DTypeError(
            f"the static argument {tree.show(path)} is a {type(value).__name__}, which could "
            "change unnoticed; pass something hashable, or do not make it static"
        ) from None


class Options(NamedTuple):
    """Those that only opc's own functions set."""

    warns: bool = True
    passes: tuple[ModulePass, ...] = ()
    gives_new_arrays: bool = False
    """As a Program does: never a view, an argument or a NumPy scalar."""
    owns_arguments: bool = False
    """Their lists and dicts are opc's, and not the caller's."""


class Jitted(_native.Dispatcher):
    """A function that compiles itself. `out=` writes its results into existing arrays."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        target: Target | None,
        static: frozenset[str],
        **options: Any,
    ) -> None:
        self._signature = signature_of(function, static)
        functools.update_wrapper(self, function, updated=())
        self._target, self._static, self._options = target, static, Options(**options)
        self._passes, self._generation = self._options.passes, registry.generation
        self._routes: list[Any] = []
        self._references = References.OBJECTS
        self.clear()
        super().__init__(self._routes, *dispatch_rules(self._signature, static))

    @property
    def programs(self) -> list[Program]:
        """Those that it holds, oldest first."""
        firsts: dict[int, Program] = {}
        for entry in self._entries:
            firsts.setdefault(id(entry.built), entry.program)
        return list(firsts.values())

    def clear(self) -> None:
        """Forgets the programs, and the sizes seen."""
        self._routes.clear()
        self._entries: list[Specialization] = []
        self._history, self._builds, self._compilations = inputs.History(), Builds(), 0
        self._first_reason = "it was called for the first time"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        with forks.importing("opc.compiler"):
            from opc.compiler.api import pickling

        return pickling.reduce_jitted(self)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What `__init__` was given, for `pickling`."""
        return (self.__wrapped__, self._target, self._static), self._options._asdict()

    def __deepcopy__(self, _: object = None) -> Jitted:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        return f"<opc.jit of {self.__wrapped__!r}>"

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Call:
        return Call.bind(title_of(self.__wrapped__), self._signature, args, kwargs)

    def _call_foreign(
        self, args: Sequence[Any], kwargs: Mapping[str, Any] | None, *rest: Any
    ) -> Any:
        """Called by the dispatcher for a call that has arrays of other libraries."""
        if context.current():
            return self._inline(args, kwargs or {})
        return foreign.call(self, args, kwargs, *rest)

    def _inline(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Inside a trace, it is the plain function."""
        title, keywords = title_of(self.__wrapped__), dict(kwargs)
        operands.trace().inlined_passes += ((title, step) for step in self._passes)
        out = None if "out" in self._signature.parameters else keywords.pop("out", None)
        result = follow.call(self.__wrapped__, *args, **keywords)
        return result if out is None else follow.store(result, out)

    def _route(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None,
        done: Record | None,
        loans: foreign.Loans | None,
    ) -> Decision | tuple[Any]:
        """Called by the dispatcher for a call that no route takes. It may have `done` some effects."""
        if context.current():
            return (self._inline(args, kwargs or {}),)
        attempts = Attempts(done or Record(), has_tensors=bool(loans and loans.has_tensors))
        try:
            return self._decide(self._bind(args, kwargs), attempts)
        except NeedsReferences:
            self._references = References.OBJECTS_AND_CONTAINERS
            self._forget(self._entries)
            args, kwargs = loans.arguments if loans else (args, kwargs)
        except Error:
            attempts.take_back()
            raise
        try:
            return (self._call_with(args, kwargs or {}, attempts.record, None),)
        except TraceError:
            attempts.take_back()
            raise

    def _decide(self, call: Call, attempts: Attempts) -> Decision:
        call = call.by_reference(self._static, References(self._references))
        data, kinds = call.data(self._static), self._kinds(call)
        roots = [path for path, _ in tree.leaves(call.arguments) if path in data]
        request = _Request(kinds, tuple(_as_root(data[path]) for path in roots), attempts)
        if self._generation != registry.generation:
            self._first_reason = _REPLACED if self._entries else self._first_reason
            self._generation = registry.generation
            self._forget(self._entries)
        if (entry := self._find(self._entries, request, call)) is None:
            with events.compiling(title_of(self.__wrapped__), lambda: self._why(request)):
                entry = self._compile(call, request)
        program, scripted = entry.program, entry.scripted
        given = request.inputs(entry, call)
        if isinstance(given, str):
            raise TraceError(f"{given} while the call was being traced; call it again")
        attempts.record.commit()
        shapes, _ = program._plan(given)
        program._check_updated(given, scripted.sources)
        positions = {path: k for k, path in enumerate(data)}
        order = [positions[path] for path in roots]
        outs = (
            []
            if scripted.raises
            else program._outs(call, len(data), program._convention.results, shapes)
        )
        written = (*outs, *(order[k] for k in scripted.written_roots))
        if scripted.takes_outs:
            order, outs = [*order, *sorted(outs)], []
        executable: Any = program._loaded()
        if scripted.streams:
            executable = foreign.OnStreams(executable, len(given))
        route = Route(
            *(executable, (*order, *outs), len(order), None, written),
            *(scripted.assembled.script, scripted.refuses_tensors),
        )
        del self._routes[:-_ROUTES]
        return Decision(route, attempts.record, entry in self._entries)

    def _find(
        self, entries: Iterable[Specialization], request: _Request, call: Call
    ) -> Specialization | None:
        return next((x for x in entries if request.objection(x, call) is None), None)

    def _keywords(self, call: Call) -> frozenset[str]:
        """Those that must stay keywords, since a decorator's wrapper sees how each is passed."""
        function = getattr(self.__wrapped__, "func", self.__wrapped__)
        # A wrapper's `__module__` is that of the function inside it.
        home = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        return call.keywords if hasattr(function, "__wrapped__") and home != "opc" else frozenset()

    def _kinds(self, call: Call) -> dict[Path, Hashable]:
        data = call.data(self._static)
        kinds: dict[Path, Hashable] = {("the nesting",): tree.outline(call.arguments, identity)}
        kinds[("the registry",)] = registry.generation
        kinds[("the set of keywords",)] = self._keywords(call)
        kinds[("the use of out=",)] = call.out is not None
        target = placement.target_for(self._target, call.placed(self._static))
        kinds[_TARGET] = placement.of_device(target)
        kinds[("the device",)] = placement.device_of(call.placed(self._static), None)
        for path, leaf in tree.leaves(call.arguments):
            if type(leaf) is Reference:
                if foreign.is_foreign(leaf.value) and path[0] not in ("self", "cls"):
                    check_compile_time(path, leaf.value)
                kinds[path] = type(leaf.value)
            elif path not in data:
                check_compile_time(path, leaf)
                kinds[path] = identity(leaf)
            elif is_array(leaf):
                array = checked_descriptor(leaf, f"the argument {tree.show(path)}")
                kinds[path] = _ArrayKind(
                    type(leaf),
                    array.dtype,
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

    def _why(self, request: _Request) -> str:
        """Why a call needs a new program. The nearest earlier one says the most."""
        if not request.objections:
            return self._first_reason
        nearest = max(
            reversed(request.objections),
            key=lambda x: sum(x.kinds.get(path) == kind for path, kind in request.kinds.items()),
        )
        return request.objections[nearest]

    def _compile(self, call: Call, request: _Request) -> Specialization:
        attempts, builds, known = request.attempts, self._builds, self._entries
        history = attempts.history = inputs.History(dict(self._history.seen))
        invocation = self._invocation(call, history)
        attempts.may_take_references = not self._options.owns_arguments
        attempts.device = cast("Device | None", request.kinds["the device",])
        if not any(isinstance(x, np.ndarray) and x.ndim for _, x in call.placed(self._static)):
            attempts.takes_device = lambda x: self._target is None or x._runs(self._target)
        traced, scripted = trace_call(
            invocation, attempts, out=call.out, gives_new_arrays=self._options.gives_new_arrays
        )
        attempts.record.commit()
        traced = user_passes.apply(self._passes, traced)
        if call.out is not None and not (scripted.takes_outs or scripted.raises):
            outs = outs_by_result(call.out, traced.convention.results)
            strides = [_rough_strides(descriptor(out)) for _, out in outs]
            let_results_be_strided(functions(traced.module)[0], strides)
        traced = replace(traced, convention=with_optional(traced.convention, self._static))
        target = (
            scripted.device._target if scripted.device else cast(Target, request.kinds[_TARGET])
        )
        snapshot = None if scripted.stands_alone else _snapshots(invocation, self._passes, target)

        with builds.lock:  # Not before, since the trace has run the user's effects.
            if twin := self._find((x for x in self._entries if x not in known), request, call):
                return twin
            built = builds.build(traced, target)
            program = specializations.program_of(built, traced, snapshot)
            entry = Specialization(program, built, scripted, request.kinds)
            if not scripted.raises:
                self._keep(entry, self._why(request))
                self._history = history
        return entry

    def _invocation(self, call: Call, history: inputs.History) -> Invocation:
        data = call.data(self._static)
        leaves = tree.leaves(call.arguments)
        given = {path: x for path, x in leaves if path in data and type(x) is not Reference}
        described = [
            history.describe(path, name, given[path], path)
            for path, name in inputs.names_for(given).items()
        ]
        return Invocation(
            *(self.__wrapped__, self._signature, call.arguments),
            dict(zip(given, inputs.with_distinct_symbols(described), strict=True)),
            *(self._builds.constants, self._keywords(call), self._static),
        )

    def _keep(self, entry: Specialization, why: str) -> None:
        self._compilations += 1
        if self._options.warns and self._compilations == RECOMPILATIONS + 1:
            warnings.warn(
                f"{title_of(self.__wrapped__)} has been compiled {self._compilations} times, "
                f"this time because {why}",
                RuntimeWarning,
                stacklevel=5,
            )
        forget = functools.partial(_forget, weakref.ref(self), weakref.ref(entry))
        referents = (reference() for reference in entry.scripted.assembled.referents)
        entry.watchers += (weakref.ref(x, forget) for x in referents if x is not None)
        self._entries = [*self._entries, entry]
        self._forget(self._entries[:-SPECIALIZATIONS])

    def _forget(self, entries: Collection[Specialization]) -> None:
        """It takes no lock, since the garbage collector calls it too."""
        scripts = {id(entry.scripted.assembled.script) for entry in entries}
        self._entries = [entry for entry in self._entries if entry not in entries]
        self._routes[:] = [x for x in self._routes if scripts.isdisjoint(map(id, x))]


def _forget(jitted: weakref.ref[Jitted], entry: weakref.ref[Specialization], _: object) -> None:
    if (function := jitted()) is not None and (found := entry()) is not None:
        function._forget([found])


def _snapshots(
    invocation: Invocation, passes: tuple[ModulePass, ...], target: Target
) -> Callable[[], Program]:
    again = specializations.remembered(invocation)

    def snapshot() -> Program:
        traced = user_passes.apply(passes, trace_function(given := again()))
        fixed = given.static | {
            str(path[0]) for path in traced.convention.fixed if path[0] in ("self", "cls")
        }
        return driver.build(
            replace(traced, convention=with_optional(traced.convention, fixed)), target
        )

    return snapshot


class _ArrayKind(NamedTuple):
    kind: type
    dtype: np.dtype[Any]
    ones: tuple[bool, ...]
    layout: Hashable


@dataclass
class _Request:
    """A call that the dispatcher could not place, as it is tried on each specialisation."""

    kinds: dict[Path, Hashable]
    roots: tuple[Any, ...]
    attempts: Attempts
    objections: dict[Specialization, str] = field(default_factory=dict)

    def inputs(self, entry: Specialization, call: Call) -> Sequence[Any] | str:
        """Those of its program, or else what the script has found changed."""
        scripted = entry.scripted
        outs = [x for _, x in tree.leaves(call.out) if x is not None] * scripted.takes_outs
        found = scripted.assembled.script.begin((*self.roots, *outs), self.attempts.record)
        if isinstance(found, int):
            return f"{scripted.assembled.guards[found] or 'something that it reads'} changed"
        return found[: len(scripted.sources)]

    def objection(self, entry: Specialization, call: Call) -> str | None:
        if (found := self._objection(entry, call)) is not None:
            self.objections[entry] = found
        return found

    def _objection(self, entry: Specialization, call: Call) -> str | None:
        for path in self.kinds | entry.kinds:
            if (kind := self.kinds.get(path)) != entry.kinds.get(path):
                aspect = "dtype, rank or layout" if type(kind) is _ArrayKind else "value or type"
                return f"{tree.show(path)} changed in {aspect}"
        if entry.scripted.refuses_tensors and self.attempts.has_tensors:
            return "it was given tensors"
        if isinstance(given := self.inputs(entry, call), str):
            return given
        need = entry.program._refusal(given)
        return need and f"the last program needs {need}"


def _as_root(leaf: Any) -> Any:
    """As the dispatcher hands it to a script."""
    if isinstance(leaf, np.generic):
        (array := np.asarray(leaf).view()).flags.writeable = False
        return array
    return leaf.value if type(leaf) is Reference else leaf


def _rough_strides(out: Any) -> list[int] | None:
    is_strided = isinstance(out, np.ndarray) and not out.flags.c_contiguous
    return [inputs.rough(stride) for stride in out.strides] if is_strided else None
