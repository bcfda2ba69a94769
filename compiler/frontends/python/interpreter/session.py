"""One attempt to trace a call: the state that the rest of the interpreter shares."""

from __future__ import annotations

import re
import types
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from opc.compiler.frontends.python.context import Trace
from opc.compiler.frontends.python.interpreter import calls, heap, intrinsics
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.bins import Guesses
from opc.compiler.frontends.python.interpreter.control import lists, unrolling
from opc.compiler.frontends.python.interpreter.control.decisions import Control, Site
from opc.compiler.frontends.python.interpreter.control.failures import Failures
from opc.compiler.frontends.python.interpreter.flow import Flow
from opc.compiler.frontends.python.interpreter.frames import Frame
from opc.compiler.frontends.python.interpreter.generators import Generators
from opc.compiler.frontends.python.interpreter.heap import Heap
from opc.compiler.frontends.python.interpreter.overlap import Overlap
from opc.compiler.frontends.python.interpreter.parameters import Parameters
from opc.compiler.frontends.python.interpreter.recorder import Recorder, Register
from opc.compiler.frontends.python.interpreter.results import Results
from opc.compiler.frontends.python.interpreter.values import Collected, Proxy, Restart, Retry
from opc.compiler.frontends.python.scopes import Test, sources_of
from opc.compiler.frontends.python.tracer import Tracer
from opc.runtime import foreign
from opc.runtime.calls.script import Record
from opc.runtime.errors import Error, InternalError, LimitError, ShapeError, TraceError
from opc.runtime.types.arrays import is_on_device

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Device

E = TypeVar("E", bound=BaseException)


class NeedsReferences(Restart):
    """The function must get the caller's own lists and dicts, and not copies."""


class _Place(NamedTuple):
    code: types.CodeType
    module: object
    line: int


class _Copy(NamedTuple):
    container: Any
    contents: list[Any]


class Session:
    hash_of = staticmethod(intrinsics.hash_of)
    pin = staticmethod(heap.pin)
    call = staticmethod(calls.complete)
    begin_call = staticmethod(calls.begin)
    lists = lists

    def __init__(self, trace: Trace, attempts: Attempts) -> None:
        self.trace: Trace = trace
        self.attempts, self.choices = attempts, attempts.choices
        self.is_snapshot = attempts.is_snapshot
        self.recorder: Recorder = Recorder(attempts.record, self.moment, is_frozen=self.is_snapshot)
        self.parameters = Parameters(trace, self.recorder, attempts)
        self.overlap, self.heap, self.results = Overlap(self.recorder), Heap(), Results()
        self.generators, self.bins = Generators(), Guesses()
        self.control: Control = Control(self.choices.loops)
        trace.binds_data = self.choices.binds_data
        self.has_waiting_numbers = False
        """Whether Python is to make one of an array's element, once the program has run."""
        self.failures = Failures(is_rerun=attempts.is_rerun)
        self.device, self.errstate = attempts.device, np.geterr()
        self.is_open = True
        self.is_repeating = False
        """The function is being run a second time, for a pullback, from the first one's record."""

        self.frames: list[Frame] = []
        self.visits: dict[Flow, list[int]] = {}
        """How often each instruction has run."""

        # Each of these is by the id of a value, and holds the value too unless something else does.
        self.moved: dict[int, tuple[Any, Proxy | Collected]] = {}
        """The containers that the function made, and what now stands for each."""
        self.origins: dict[int, Proxy] = {}
        """The array from outside that a tracer is."""
        self.host_views: dict[int, list[Proxy]] = {}
        """Those that were taken of a constant array, before a tracer took its place."""
        self.lifts: dict[int, tuple[Proxy, Any]] = {}
        """The input through which the program reads a proxy."""
        self.handles: dict[int, Register] = {}
        """The step that gives an object which the trace uses as it is."""
        self.iterators: dict[int, Hashable] = {}
        """The site that made an iterator."""
        self.pairs: dict[int, tuple[Any, Tracer, str]] = {}
        """What would be values and indices in PyTorch, with the array and the method."""
        self.argument_containers: dict[int, _Copy] = {}
        self.own_scopes: dict[int, dict[str, Any]] = {}
        """The dicts of the function's own that it has given to `eval` as globals."""
        self.kept: list[Any] = []

        self.borrowed: dict[Register, Proxy] = {}
        """The views that the script takes of other libraries' arrays."""
        self.yielded: list[Any] = []
        """What effects have given, and later ones may fill again."""
        self.unopened: set[Hashable] = set()
        """Where a list is sliced after the program, so that its length need not be guarded."""
        self.also_arguments: set[Hashable] = set()
        """Where what is read from outside has turned out to be an argument."""
        self.constant_masks: set[Hashable] = set()
        """Where an array is indexed with one."""
        self.state: dict[str, dict[str, None]] = {}
        """For `explain`: the things that are read, written and so on, by verb."""
        self.refuses_tensors = False
        self.may_have_raised: bool = False
        """Whether an operation so far can fail at run time."""

        self.handling: list[BaseException | None] = [None]
        """The exception that is being handled, by the function and by each running generator."""
        self.thrown: dict[int, tuple[BaseException, Any]] = {}
        """The value that stands for an exception."""
        self.stacks: dict[int, tuple[BaseException, list[_Place]]] = {}
        """Where an exception was raised."""
        self.last_stack: list[_Place] = []
        """Where the function returned, or deferred the step that is being added."""
        self.genuine: list[BaseException] = []
        """Those of opc's errors that the plain function raises too."""
        self.refusal: BaseException | None = None

    # Where it is

    @property
    def site(self) -> Hashable:
        return (id(self.frames[-1].code), self.frames[-1].at) if self.frames else None

    def moment(self) -> Hashable:
        if not self.frames:
            return None
        frame = self.frames[-1]
        return id(frame.code), frame.at, frame.visit

    def stack(self) -> list[_Place]:
        return [_Place(x.code, x.scope.get("__name__"), x.line) for x in self.frames]

    def visits_of(self, flow: Flow) -> list[int]:
        if flow not in self.visits:
            self.visits[flow] = [0] * flow.end
        return self.visits[flow]

    def early(self) -> AbstractContextManager[None]:
        """Meanwhile, new steps come before the program."""
        return self.recorder.adding(is_late=False)

    def late(self) -> AbstractContextManager[None]:
        return self.recorder.adding(is_late=True)

    # Choices

    def is_hosted(self) -> bool:
        return self.site in self.choices.hosted

    def is_pinned(self) -> bool:
        return self.site in self.choices.pinned

    def makes_escaping(self) -> bool:
        return self.site in self.choices.escaping

    def takes_mask_for_data(self) -> bool:
        self.constant_masks.add(self.site)
        return self.site in self.choices.data_masks

    def choose(self, choice: set[Hashable], sites: set[Hashable]) -> None:
        """Starts again, unless that has been tried."""
        if self.refusal is None and not sites <= choice:
            choice |= sites
            raise Retry

    def escalate(
        self, *, can_pin: bool = False, only_for_all: bool = False, reason: str = ""
    ) -> None:
        """Starts again, if NumPy could have had any of the values that the trace wanted."""
        self.choose(self.choices.opened, self.unopened)
        if self.trace.wanted:
            unrolling.roll(whiles_only=True)
        if self.trace.blamed is not None:
            self.control.untangle(self.trace.blamed)
        found = [self.parameters.sites_behind(value) for value in self.trace.wanted]
        if all(found) or not only_for_all:
            sites = set().union(*found)
            self.control.unroll(sites, reason)
            arrays = {site for site in sites if not isinstance(site, Site)}
            if arrays == sites:
                self.choose(self.choices.hosted, arrays - self.choices.settled)
        if not all(found):
            self.choose(self.choices.apart, self.also_arguments)
        if can_pin:
            self.choose(self.choices.pinned, {self.site})

    def bind_data(self) -> None:
        """For a loop or a branch, which could neither test nor carry a number that waits."""
        if self.has_waiting_numbers and self.refusal is None:
            self.choices.binds_data = True
            raise Retry
        self.trace.binds_data = True

    def avoid(self, refusal: BaseException) -> None:
        """Starts again, if there is any way left to try."""
        if isinstance(refusal, InternalError | LimitError):
            return
        self.generators.release_optional()
        self.control.drop_guesses()
        self.escalate(reason=str(refusal))
        if self.trace.wanted and not self.trace.binds_data:
            self.choices.binds_data = True
            raise Retry
        self.control.unroll(self.control.active[-1:], str(refusal))
        self.control.unroll(self.control.repeating, str(refusal))
        self.trace.wanted = self.control.conditions()
        self.escalate(reason=str(refusal))
        for length in self.trace.lengths.values():
            self.leave_to_numpy(length)
        if self.control.has_clashed:
            self.choose(self.choices.data_masks, self.constant_masks)
        self.bins.insist()
        if isinstance(refusal, ShapeError):
            self.bins.doubt()

    def keep_shapes_static(self, length: SSAValue) -> None:
        """A Program's results have a known shape wherever its constants alone decide that."""
        if self.is_snapshot and not self.trace.is_in_body:
            self.leave_to_numpy(length)

    def leave_to_numpy(self, value: SSAValue) -> None:
        sites = self.parameters.sites_behind(value)
        if not any(isinstance(site, Site) for site in sites):
            self.choose(self.choices.hosted, sites - self.choices.settled)

    def need_references(self) -> None:
        if self.argument_containers and self.attempts.may_take_references and not self.refusal:
            raise NeedsReferences

    def copy_of_argument(self, container: Any) -> Any:
        self.argument_containers[id(container)] = _Copy(container, _contents(container))
        return container

    def check_argument_containers(self) -> None:
        """A copy will do only as long as it is neither changed nor handed on."""
        for key, (container, before) in self.argument_containers.items():
            if key in self.moved or list(map(id, _contents(container))) != list(map(id, before)):
                self.need_references()

    def runs_on(self, device: Device) -> bool:
        if self.device is None and self.attempts.takes_device(device):
            self.device = device
        return self.device is device

    @property
    def has_tensors(self) -> bool:
        return self.attempts.has_tensors

    def is_from_library(self, array: Tracer, *, only_torch: bool = False) -> bool:
        """Whether it is made from an array from outside that is not NumPy's."""
        views = {
            view
            for view, proxy in self.borrowed.items()
            if not only_torch or foreign.library_of(proxy.example).is_torch
        }
        bindings = () if only_torch else self.parameters.bindings
        views.update(x.register for x in bindings if x.is_copy or is_on_device(x.register.example))
        inputs = (x.argument for x in self.parameters.bindings if x.register in views)
        sites = {self.parameters.sites[x] for x in inputs if x in self.parameters.sites}
        return bool(sites) and not sites.isdisjoint(self.parameters.sites_behind(array.value.ssa))

    # Effects

    def note(self, verb: str, what: str) -> None:
        self.state.setdefault(verb, {})[what] = None

    def describe(self) -> tuple[str, ...]:
        """What `explain` says of the world outside."""
        endings = {"reads": "once, as constants" if self.is_snapshot else "on each call, as data"}
        endings["compiles in"] = "from opc.constant"
        lines = [
            f"{verb} {_listed(list(things))} {endings.get(verb, 'on each call')}"
            for verb, things in self.state.items()
        ]
        if guards := dict.fromkeys(step.guards for step in self.recorder.before if step.guards):
            lines += ["compiles again at a change in", *(f"  {what}" for what in guards)]
        return (*lines, *self.control.describe())

    def allow_effect(self, verb: str, what: str) -> None:
        if self.trace.seal:
            raise self.trace.seal.refusal(f"{verb} {what}")
        if self.is_snapshot and not self.is_repeating:
            raise TraceError(
                f"the function {verb} {what}, which a Program would never do again, since it is a "
                "snapshot; use opc.jit, or pass such values as arguments and return the new ones"
            )
        self.note(verb, what)

    def guard_all(self) -> None:
        """So that the script is sure to be on this trace's path, up to here."""
        self.check_argument_containers()
        if not self.overlap.guard():
            if self.choices.merges_views:
                raise TraceError(
                    "an array is updated, and NumPy reads its memory through another; use one name "
                    "for both, or a copy"
                )
            self.choices.merges_views = True
            raise Retry
        heap.guard_distinct()
        self.generators.guard()

    def before_effect(self) -> None:
        self.guard_all()
        self.parameters.guard_assumptions()

    def is_cleaning_up(self) -> bool:
        return any(x.instruction.span in x.flow.cleanups for x in self.frames)

    # Exceptions

    def must_run(self) -> bool:
        """Whether a call that raises here has left anything behind, or may have raised earlier."""
        has_writes = self.heap.deferred or self.attempts.undo or self.control.may_raise
        return not self.is_snapshot and bool(
            has_writes or any(x.is_updated for x in self.parameters.bindings)
        )

    def stop_at_bad_index(self) -> None:
        """A gather goes on past one, where a compiled loop stops with the writes made so far."""
        if not self.trace.is_in_body:
            unrolling.roll(whiles_only=False)

    def has_handlers(self) -> bool:
        return any(True for frame in self.frames for _ in frame.handlers())

    def catches(self, kind: type, *, exactly: bool = True) -> bool:
        """Whether one of the user's `except` clauses would catch it; or else, any kind of it."""
        found = (x for frame in tuple(self.frames) if frame.is_users for x in frame.caught())
        return any(issubclass(kind, x) or (not exactly and issubclass(x, kind)) for x in found)

    def may_fail(self, kind: type[Exception], test: Test) -> dict[int, SSAValue]:
        """For a check in the program. Gives the inputs that have been updated by now."""
        self.may_have_raised = self.control.may_raise = True
        if self.catches(kind):
            self.trace.wanted = sources_of(test)
            raise TraceError(
                f"a {kind.__name__} may come here, which is found only when the program runs, too "
                "late for the `except` around it; test for it with `if`, or move the `try` outside"
            )
        self.failures.note()
        return self.parameters.updated()

    def handled(self) -> BaseException | None:
        return next((x for x in reversed(self.handling) if x is not None), None)

    def is_refusal(self, error: BaseException) -> bool:
        is_genuine = id(error) in self.recorder.raised or any(x is error for x in self.genuine)
        return isinstance(error, Error) and not is_genuine

    def note_raised(self, error: BaseException) -> None:
        if id(error) in self.stacks:
            return
        if isinstance(error, TypeError | AttributeError) and _OWN_CLASSES.search(str(error)):
            self.note_raised(
                TraceError("opc cannot follow this; move it out of the jitted function")
            )
        self.stacks[id(error)] = error, self.stack()
        if not self.is_refusal(error):
            if isinstance(error, ShapeError) or not self.trace.is_in_body:
                self.bins.doubt()
            error.__context__ = None if self.handled() is error else self.handled()
        elif self.refusal is None:
            self.avoid(error)
            self.refusal = error

    def value_of(self, error: BaseException) -> Any:
        if id(error) not in self.thrown:
            step = self.recorder.raised.get(id(error))
            self.thrown[id(error)] = error, Proxy(error, step) if step else error
        return self.thrown[id(error)][1]

    def with_users_traceback(self, error: E) -> E:
        """The frames that were interpreted take the place of the interpreter's own."""
        stack = self.stacks[id(error)][1] if id(error) in self.stacks else self.last_stack
        if not stack or isinstance(error, InternalError):
            return error
        traceback = None
        for code, module, line in reversed(stack):
            named = _GENERATOR.replace(co_filename=code.co_filename, co_name=code.co_name)
            frame = types.FunctionType(named, {"__name__": module})().gi_frame
            traceback = types.TracebackType(traceback, frame, -1, line)
        if (earlier := error.__context__) is not None and id(earlier) in self.stacks:
            self.with_users_traceback(earlier)
        return error.with_traceback(traceback)

    def close(self) -> None:
        """Lets go of the user's arrays and objects now, and not at the next garbage collection."""
        self.is_open, self.trace.session = False, None
        for register in (*self.recorder.roots, *self.recorder.before):
            register.example = None
        for proxy in (*self.heap.proxies.values(), *self.origins.values()):
            proxy.example = None
        state, self.__dict__ = vars(self), {"is_open": False}
        state["recorder"].record = Record()


_OWN_CLASSES = re.compile(
    r"\b(Proxy|Late|Register|Tracer|Symbolic(Int|Float|Complex)|"
    r"Computed(Int|Float|Complex|Bool)|"
    r"Collected|Choice|Clash|Range|Rows|Earlier|Indexed|Zipped|_Listed)\b"
)
"""An error that names one is about what stands for a value, and so is no error of the user's."""

_GENERATOR = (lambda: (yield)).__code__
"""Its frame has no caller, and so keeps nothing alive."""


def _contents(container: Sequence[Any] | Mapping[Any, Any]) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


def _listed(names: Sequence[str], most: int = 24) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
