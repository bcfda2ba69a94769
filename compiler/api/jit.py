"""`opc.jit`: decides when a call needs a new program, and what that program is specialised on."""

from __future__ import annotations

import copy
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from opc.compiler.api import specializations, user_passes
from opc.compiler.api.jit_types import Decorator, JittedFunction, P, T
from opc.compiler.api.requests import Request
from opc.compiler.api.specializations import Builds, Snapshot, Specialization
from opc.compiler.api.user_passes import Passes
from opc.compiler.frontends.python import context, inputs, operands
from opc.compiler.frontends.python.function import (
    let_results_be_strided,
    title_of,
    trace_call,
)
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.bins import Bins
from opc.compiler.frontends.python.interpreter.session import NeedsReferences
from opc.dialects.function import functions
from opc.runtime import _native, foreign, targets
from opc.runtime.calls.convention import Call, with_optional
from opc.runtime.calls.program import Decision, Program, dispatch_rules, outs_by_result
from opc.runtime.calls.script import Record, References
from opc.runtime.errors import DTypeError, Error, TraceError
from opc.runtime.observe import events
from opc.runtime.system import forks, signatures
from opc.runtime.targets import Target
from opc.runtime.types import registry
from opc.runtime.types.arrays import descriptor

if TYPE_CHECKING:
    from xdsl.passes import ModulePass

RECOMPILATIONS = 8
"""How many programs one function may have before it warns."""

SPECIALIZATIONS = 64
"""How many it keeps. The oldest makes room."""

_ROUTES = 4 * SPECIALIZATIONS

_REPLACED = "a dtype, an operator or a kernel was replaced"
_FAILED = "its program raised before the call's writes and output could be made"
_LENGTHENED = "a bincount may be longer than its minlength"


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
            signature = signatures.signature(function)
        except ValueError:
            signature = inspect.signature(lambda *args, **kwargs: None)
    named = [p.name for p in signature.parameters.values() if p.kind is not kind.VAR_KEYWORD]
    if unknown := set(static) - set(named):
        raise TraceError(
            f"{title_of(function)} has no parameter {min(map(repr, unknown))} to make static; "
            f"it has {', '.join(named) or 'none'}"
        )
    return signature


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
        if context.current():  # `inspect` cannot read what stands for the function in a trace.
            self.__signature__ = self._signature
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
        self._first_reason, self._bins = "it was called for the first time", Bins.GUESSED

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        with forks.importing("opc.compiler"):
            from opc.compiler.api import pickling

        return pickling.reduce_jitted(self)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """What `__init__` was given, for `pickling`."""
        return (self.__wrapped__, self._target, self._static), self._options._asdict()

    def __copy__(self) -> Jitted:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        """A function is its own copy, but a method is bound to a copy of its object."""
        if (function := copy.deepcopy(self.__wrapped__, memo)) is self.__wrapped__:
            return self
        twin = Jitted(function, self._target, self._static, **self._options._asdict())
        twin._builds = self._builds
        return twin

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
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None,
        done: Record | None,
        loans: foreign.Loans | None,
        references: int,
    ) -> Decision | tuple[Any]:
        """The dispatcher calls it if no route takes a call, which may have `done` some effects."""
        if context.current():
            return (self._inline(args, kwargs or {}),)
        attempts = Attempts(done or Record(), has_tensors=bool(loans and loans.has_tensors))
        call = self._bind(args, kwargs).by_reference(self._static, References(references))
        try:
            return self._decide(
                Request(call, self._static, self._keywords(call), self._target, attempts)
            )
        except NeedsReferences:
            self._references = References.OBJECTS_AND_CONTAINERS
            self._forget(self._entries)
            args, kwargs = loans.arguments if loans else (args, kwargs)
        except Error:
            attempts.take_back()
            raise
        except KeyboardInterrupt:
            attempts.record.abandon()
            raise
        try:
            return (self._call_with(tuple(args), dict(kwargs or {}), attempts.record, None),)
        except TraceError:
            attempts.take_back()
            raise

    def _decide(self, request: Request) -> Decision:
        if self._generation != registry.generation:
            self._first_reason = _REPLACED if self._entries else self._first_reason
            self._generation = registry.generation
            self._forget(self._entries)
        known, has_failed = self._entries, request.attempts.record.has_failed
        if has_failed or (entry := request.find(known)) is None:
            why = self._blame(request) if has_failed else request.reason() or self._first_reason
            with events.compiling(title_of(self.__wrapped__), lambda: why):
                entry = self._compile(request, known, why)
        del self._routes[:-_ROUTES]
        return Decision(request.route(entry), request.attempts.record, entry in self._entries)

    def _blame(self, request: Request) -> str:
        """For a program that has raised. A guess is doubted first, since the call may be fine."""
        if not (doubted := [x for x in self._entries if x.scripted.has_guessed]):
            return _FAILED
        request.attempts.record.error = None
        self._first_reason, self._bins = _LENGTHENED, Bins.MEASURED
        self._forget(doubted)
        return _LENGTHENED

    def _keywords(self, call: Call) -> frozenset[str]:
        """Those that must stay keywords, since a decorator's wrapper sees how each is passed."""
        function = getattr(self.__wrapped__, "func", self.__wrapped__)
        # A wrapper's `__module__` is that of the function inside it.
        home = getattr(function, "__globals__", {}).get("__name__", "").partition(".")[0]
        return call.keywords if hasattr(function, "__wrapped__") and home != "opc" else frozenset()

    def _compile(self, request: Request, known: list[Specialization], why: str) -> Specialization:
        attempts, builds, out = request.attempts, self._builds, request.call.out
        # After an effect, the trace must begin as the script that had it did.
        progress, seen = attempts.record.progress, dict(self._history.seen)
        origin = next((x for x in known if x.keys is progress.keys and progress.length), None)
        if origin is not None:
            attempts.choices, seen = origin.choices.for_another_call(), seen | origin.history.seen
        attempts.history = inputs.History(dict(seen))
        attempts.may_take_references = not self._options.owns_arguments
        attempts.is_rerun = attempts.record.has_failed
        if origin is None or attempts.choices.bins is Bins.GUESSED:
            attempts.choices.bins = self._bins
        invocation = request.invocation(self.__wrapped__, self._signature, builds.constants)
        traced, scripted = trace_call(
            invocation, attempts, out=out, gives_new_arrays=self._options.gives_new_arrays
        )
        attempts.record.hand_to(keys := scripted.assembled.script.keys)
        traced = user_passes.apply(self._passes, traced)
        if out is not None and not (scripted.takes_outs or scripted.raises):
            outs = outs_by_result(out, traced.convention.results)
            strides = [_rough_strides(descriptor(x)) for _, x in outs]
            let_results_be_strided(functions(traced.module)[0], strides)
        traced = replace(traced, convention=with_optional(traced.convention, self._static))
        target = scripted.device._target if scripted.device else request.target
        snapshot = None if scripted.stands_alone else Snapshot(invocation, self._passes, target)

        with builds.lock:  # Not before, since the trace has run the user's effects.
            if twin := request.find(x for x in self._entries if x not in known):
                return twin
            built = builds.build(traced, target)
            program = specializations.program_of(built, traced, snapshot)
            learnt = attempts.choices, attempts.history
            entry = Specialization(program, built, scripted, request.kinds, *learnt)
            if not (scripted.raises or attempts.record.has_failed):
                self._keep(entry, why)
                self._history.seen.update(attempts.history.seen.items() - seen.items())
                if origin is not None and not progress.suits(keys):
                    self._forget([origin])  # No call could go on from it to the new one.
        return entry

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


def _rough_strides(out: Any) -> list[int] | None:
    is_strided = isinstance(out, np.ndarray) and not out.flags.c_contiguous
    return [inputs.rough(stride) for stride in out.strides] if is_strided else None
