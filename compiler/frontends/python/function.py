"""Traces a whole function: its arguments become parameters, and what it returns, results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.frontends.python import context, locations
from opc.compiler.frontends.python.constant_views import share_memory
from opc.compiler.frontends.python.context import Trace
from opc.compiler.frontends.python.dispatch.calls import apply_ufunc
from opc.compiler.frontends.python.interpreter import (
    effects,
    entry,
    follow,
    slots,
)
from opc.compiler.frontends.python.interpreter.attempts import Attempts
from opc.compiler.frontends.python.interpreter.bins import Bins
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.recorder import Assembled
from opc.compiler.frontends.python.interpreter.session import Session
from opc.compiler.frontends.python.interpreter.values import Retry
from opc.compiler.frontends.python.locations import located
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects import faults
from opc.dialects.attributes import Ints
from opc.dialects.control import RaiseOp
from opc.dialects.function import FuncOp
from opc.dialects.signature import Hints, fresh_name, own_strides
from opc.runtime import tree
from opc.runtime.calls.convention import Convention, Reference
from opc.runtime.errors import DeviceError, Error, TraceError
from opc.runtime.types.arrays import is_on_device

if TYPE_CHECKING:
    from opc.runtime.gpu.devices import Device

T = TypeVar("T")


@dataclass(frozen=True)
class Traced:
    module: ModuleOp
    """Its constants have no resources yet."""
    constants: Mapping[str, NDArray[Any]]
    convention: Convention
    inlined_passes: tuple[tuple[str, object], ...] = ()
    functions: tuple[tuple[str, Callable[..., object]], ...] = ()


@dataclass(frozen=True)
class Scripted:
    """What a jitted call needs besides its program."""

    assembled: Assembled
    sources: Sequence[str]
    """What to call each input of the program."""
    written_roots: Sequence[int]
    """The arguments that it updates."""
    device: Device | None
    stands_alone: bool
    """The program, with its convention, is all that there is to the function."""
    takes_outs: bool
    """The arrays of `out=` are the script's last roots, since the program has other results too."""
    streams: int
    """How many of the script's inputs, after the program's, are other libraries' device arrays."""
    refuses_tensors: bool
    """It calls a method that means something else in PyTorch."""
    has_effects: bool
    has_guessed: bool
    """It takes a `bincount`'s `minlength` for its length."""
    raises: bool = False
    """It serves one call, which ends in an exception."""


def title_of(function: Callable[..., Any]) -> str:
    function = follow.real(function)
    named = getattr(function, "func", function)
    return fresh_name(getattr(named, "__name__", type(named).__name__), ())


def trace_function(invocation: Invocation) -> Traced:
    """For a Program, which is a snapshot: all but the inputs is compiled in."""

    def finish(s: Session, returned: Any) -> Traced:
        return _traced(s, invocation, slots.as_new_arrays(s, returned)[0])

    return _attempt(invocation, Attempts(is_snapshot=True), finish)


def trace_call(
    invocation: Invocation, attempts: Attempts, *, out: Any = None, gives_new_arrays: bool = False
) -> tuple[Traced, Scripted]:
    """For a jitted function. The call's effects so far are in the record of `attempts`."""

    def finish(
        s: Session, returned: Any, error: BaseException | None = None
    ) -> tuple[Traced, Scripted]:
        results, takes_outs = s.results, False
        effects.finish()
        results.library = entry.library_of(s, invocation)
        raises = error is not None or s.failures.never_returns
        is_flat = not raises and (out is not None or gives_new_arrays)
        nesting, flat = (
            slots.as_new_arrays(s, returned, has_out=out is not None)
            if is_flat
            else (slots.NO_SLOTS, [])
        )
        with s.late():
            results.expect(None if is_flat else returned)
            s.failures.find_losses()
            results.run_deferred()
            results.mark_written()
            if error is not None:
                value = s.recorder.call(effects.throw, operand_of(s.value_of(error)))
            elif is_flat:
                takes_outs = out is not None and len(results.values) > len(flat)
                value = slots.rebuilt(s, nesting, flat, out, takes_outs=takes_outs)
            else:
                value, nesting = operand_of(returned), slots.as_they_are(s, returned)
        s.bins.check({*(x.ssa for x in results.values), *s.parameters.updated().values()})
        s.guard_all()
        s.generators.lend()
        traced, scripted = _scripted(
            s, invocation, value, nesting, takes_outs=takes_outs, has_out=out is not None
        )
        if not attempts.record.effects.issubset(scripted.assembled.script.keys):
            raise TraceError(
                "opc had to trace the function again, which would repeat an effect that it has "
                "had; make each generator or iterator that outlives the call outside it"
            )
        return traced, replace(scripted, raises=raises)

    return _attempt(invocation, attempts, finish, finish)


def _attempt(
    invocation: Invocation,
    attempts: Attempts,
    finish: Callable[[Session, Any], T],
    fail: Callable[[Session, Any, BaseException], T] | None = None,
) -> T:
    """`fail` serves a function that raises, after writes that the plain one would have left."""
    outer_frames, errstate = locations.interpreted.frames, np.geterr()
    choices = copy.deepcopy(attempts.choices) if attempts.is_rerun else attempts.choices
    while True:
        given = list(invocation.inputs.values())
        trace = Trace(
            title_of(invocation.function), given, invocation.constants, Tracer, apply_ufunc
        )
        trace.session = s = Session(trace, attempts)
        locations.interpreted.frames = s.frames
        attempts.record.rewind()
        try:
            with context.active(trace):
                return _run(s, invocation, finish, fail)
        except Retry:
            continue
        except Error:
            if not attempts.is_rerun:
                raise
            attempts.is_rerun, attempts.choices = False, choices  # The call raises as it first did.
        finally:
            s.close()
            locations.interpreted.frames = outer_frames
            if np.geterr() != errstate and not attempts.sets_errstate:
                np.seterr(**errstate)


def _run(
    s: Session,
    invocation: Invocation,
    finish: Callable[[Session, Any], T],
    fail: Callable[[Session, Any, BaseException], T] | None,
) -> T:
    try:
        try:
            returned = entry.enter(s, invocation)
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt) and id(error) not in s.recorder.raised:
                raise
            s.check_argument_containers()
            if s.is_refusal(error) or s.refusal or not (fail and s.must_run()):
                raise
            s.parameters.finish()
            s.with_users_traceback(error)
            return fail(s, None, located(error) if isinstance(error, Error) else error)
        s.trace.builder.location = None
        s.parameters.finish()
        return finish(s, returned)
    except (Exception, SystemExit) as error:
        if s.refusal is None and s.is_refusal(error):
            s.avoid(error)
        found = s.refusal or error
    if isinstance(found, AssertionError) and id(found) not in s.thrown:
        if locations.is_raised_by_opc(found):
            raise faults.internal_error("the tracer", found) from found
    found = s.with_users_traceback(found)
    raise located(found) if isinstance(found, Error) else found


def _traced(s: Session, invocation: Invocation, nesting: Any) -> Traced:
    trace, bindings, signature = s.trace, s.parameters.bindings, invocation.signature
    updated = {k: x for k, x in enumerate(bindings) if x.is_updated and not x.is_private}
    for binding in (x for x in updated.values() if x.is_copy):
        raise DeviceError(
            f"the function updates {binding.source}, of which the program has only a copy; move it "
            "to where the arguments are, or update a copy of it"
        )
    for op in (
        (x for x in trace.func.walk() if isinstance(x, RaiseOp)) if s.control.may_raise else ()
    ):
        kept = {k: x for k, x in op.updated.items() if k in updated}
        op.operands, op.updates = list(kept.values()), Ints(tuple(kept)) if kept else None
    trace.declare()
    trace.drop_unused_bodies()
    latest = (x.value.place.latest.ssa for x in updated.values())
    trace.func.returns.operands = [*(value.ssa for value in s.results.values), *latest]
    trace.func.returns.updates = Ints(tuple(updated)) if updated else None
    defaults = {
        p.name: p.default for p in signature.parameters.values() if p.default is not p.empty
    }
    given = tree.leaves(defaults | invocation.arguments)
    fixed = {path: leaf for path, leaf in given if path not in invocation.inputs}
    convention = Convention(signature, tuple(invocation.inputs), fixed, nesting, s.describe())
    constants = share_memory(trace.func, trace.constants)
    extras = tuple(trace.inlined_passes), tuple(trace.functions.items())
    return Traced(ModuleOp([trace.func]), constants, convention, *extras)


def _scripted(
    s: Session,
    invocation: Invocation,
    value: Any,
    nesting: Any,
    *,
    takes_outs: bool,
    has_out: bool,
) -> tuple[Traced, Scripted]:
    bindings, roots = s.parameters.bindings, s.recorder.roots
    on_device = [x.operand for view, x in s.borrowed.items() if is_on_device(view.example)]
    on_device = on_device if s.device else []
    inputs = [*(x.register for x in bindings), *on_device]
    has_guessed = bool(s.bins.counts) and s.choices.bins is Bins.GUESSED
    backup = s.failures.backup(has_guessed=has_guessed, has_out=has_out)
    assembled = s.recorder.assemble(inputs, value, backup)
    has_references = any(type(x) is Reference for _, x in tree.leaves(invocation.arguments))
    has_effects = any(x.is_effect for x in (*s.recorder.before, *s.recorder.after))
    is_whole = len(bindings) == len(invocation.inputs) and nesting is not slots.NO_SLOTS
    stands_alone = is_whole and not (has_references or has_effects or takes_outs)
    traced = _traced(s, invocation, None if nesting is slots.NO_SLOTS else nesting)
    if not stands_alone:
        traced = replace(traced, convention=replace(traced.convention, fixed={}))
    written = [roots.index(x.register) for x in bindings if x.is_updated and x.register in roots]
    return traced, Scripted(
        *(assembled, [x.source for x in bindings], written, s.device, stands_alone, takes_outs),
        *(len(on_device), s.refuses_tensors, has_effects, has_guessed and not has_out),
    )


def let_results_be_strided(func: FuncOp, strides: Sequence[Sequence[int] | None]) -> None:
    """Results with strides given here take any, and are scheduled for ones like these."""
    if positions := tuple(k for k, given in enumerate(strides) if given is not None):
        func.returns.strided = Ints(positions)
        hints = dict(func.hints.data if func.hints else ())
        for output, given in zip(func.outputs(), strides, strict=False):
            hints.update(
                zip(
                    map(str, own_strides(output.name, output.array.rank)), given or (), strict=False
                )
            )
        func.hints = Hints(tuple(hints.items()))
