"""Traces a whole function: its arguments become parameters, and what it returns, results."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.frontends.python import context, locations, operands
from opc.compiler.frontends.python.constants import Constants
from opc.compiler.frontends.python.context import Input, Trace
from opc.compiler.frontends.python.interpreter import arrays, follow, heap, intrinsics, values
from opc.compiler.frontends.python.interpreter.escapes import operand_of
from opc.compiler.frontends.python.interpreter.overlap import Buffer
from opc.compiler.frontends.python.interpreter.recorder import Assembled, Register
from opc.compiler.frontends.python.interpreter.session import Attempts, Retry, Session
from opc.compiler.frontends.python.interpreter.values import ATOMS, PLAIN, Proxy, has_type
from opc.compiler.frontends.python.locations import located
from opc.compiler.frontends.python.scalars import Symbolic
from opc.compiler.frontends.python.tracer import Tracer, apply_ufunc
from opc.dialects import faults
from opc.dialects.attributes import Ints
from opc.dialects.function import FuncOp
from opc.dialects.signature import Hints, fresh_name, own_strides
from opc.runtime import _native, foreign, tree
from opc.runtime.calls.convention import Convention, Reference, Slot, invoke
from opc.runtime.calls.program import outs_by_result, store_out
from opc.runtime.calls.script import Action
from opc.runtime.errors import DeviceError, Error, TraceError
from opc.runtime.foreign.library import ANY
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_array, is_on_device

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
    raises: bool


@dataclass(frozen=True)
class Invocation:
    function: Callable[..., Any]
    signature: inspect.Signature
    arguments: dict[str, Any]
    inputs: Mapping[Path, Input]
    """Describes the leaves of `arguments` that are data."""
    constants: Constants = field(default_factory=Constants)
    keywords: frozenset[str] = frozenset()
    static: frozenset[str] = frozenset()


def title_of(function: Callable[..., Any]) -> str:
    function = follow.real(function)
    named = getattr(function, "func", function)
    return fresh_name(getattr(named, "__name__", type(named).__name__), ())


def trace_function(invocation: Invocation) -> Traced:
    """For a Program, which is a snapshot: all but the inputs is compiled in."""

    def finish(s: Session, returned: Any) -> Traced:
        s.recorder.is_late = True
        return _traced(s, invocation, _slots(s, returned)[0])

    return _attempt(invocation, Attempts(is_snapshot=True), finish)


def trace_call(
    invocation: Invocation, attempts: Attempts, *, out: Any = None, gives_new_arrays: bool = False
) -> tuple[Traced, Scripted]:
    """For a jitted function. The call's effects so far are in the record of `attempts`."""

    def finish(s: Session, returned: Any, error: BaseException | None = None) -> Any:
        results, recorder, takes_outs = s.results, s.recorder, False
        results.library = _library(s, invocation)
        is_flat = error is None and (out is not None or gives_new_arrays)
        slots, flat = _slots(s, returned) if is_flat else (None, [])
        recorder.is_late = True
        results.expect(None if is_flat else returned)
        results.run_deferred()
        results.mark_written()
        if error is not None:
            value = recorder.call(_raise, operand_of(s.value_of(error)))
        elif is_flat:
            takes_outs = out is not None and len(results.values) > len(flat)
            value = _rebuilt(s, slots, flat, out, takes_outs=takes_outs)
        else:
            value = operand_of(returned)
            slots = _as_slots(s, returned)
        recorder.is_late = False
        s.guard_all()
        return _scripted(s, invocation, value, slots, takes_outs=takes_outs, raises=bool(error))

    return _attempt(invocation, attempts, finish, finish)  # type: ignore[no-any-return]


def _raise(error: BaseException) -> None:
    raise error


def _attempt(
    invocation: Invocation,
    attempts: Attempts,
    finish: Callable[[Session, Any], T],
    fail: Callable[[Session, Any, BaseException], T] | None = None,
) -> T:
    """`fail` serves a function that raises, after writes that the plain one would have left."""
    outer_frames, errstate = locations.interpreted.frames, np.geterr()
    while True:
        given = list(invocation.inputs.values())
        trace = Trace(title_of(invocation.function), given, invocation.constants, apply_ufunc)
        trace.session = s = Session(trace, attempts)
        locations.interpreted.frames = s.frames
        attempts.record.rewind()
        try:
            with context.active(trace):
                return _run(s, invocation, finish, fail)
        except Retry:
            continue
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
            passed = _arguments(s, invocation)
            before = dict(tree.leaves(passed))
            function = _root(s, invocation.function)
            returned = invoke(
                lambda *args, **kwargs: s.call(function, args, kwargs),
                *(invocation.signature, passed, invocation.keywords),
            )
        except (Exception, SystemExit) as error:
            s.check_argument_containers()
            has_writes = s.heap.deferred or any(x.is_updated for x in s.parameters.bindings)
            if isinstance(error, Error) or s.refusal or not (fail and has_writes):
                raise
            return fail(s, None, s.with_users_traceback(error))
        if s.refusal:
            raise s.refusal
        s.check_argument_containers()
        if not s.attempts.may_take_references:
            _refuse_lost_items(before, passed, returned)
        s.trace.builder.location = None
        return finish(s, returned)
    except (Exception, SystemExit) as raised:
        if s.refusal is None and s.is_refusal(raised):
            s.escalate()
        error = s.refusal or raised
        if isinstance(error, AssertionError) and id(error) not in s.thrown:
            if locations.is_raised_by_opc(error):
                raise faults.internal_error("the tracer", error) from error
        error = s.with_users_traceback(error)
        raise (located(error) if isinstance(error, Error) else error) from error.__cause__


def _root(s: Session, function: Any) -> Any:
    """The jitted function itself. Unlike what it calls, it is the same on each call."""
    if type(function) is types.MethodType:
        return types.MethodType(_root(s, function.__func__), _root(s, function.__self__))
    if values.is_routine(function) or values.is_opcs(function):
        return function
    if has_type(function, types.FunctionType | type):
        return heap.constant(function)
    return heap.observe(s.recorder.act(Action.COPY_OF, function), "self")


def _arguments(s: Session, invocation: Invocation) -> dict[str, Any]:
    found: dict[Path, Any] = {}
    for path, leaf in tree.leaves(invocation.arguments):
        if type(leaf) is Reference:
            found[path] = s.recorder.root(leaf.value)
        elif path in invocation.inputs:
            found[path] = s.recorder.root(
                np.asarray(leaf) if isinstance(leaf, np.generic) else leaf
            )
    for path in invocation.inputs:
        found[path] = _data(s, found[path], tree.show(path))
    arguments = {name: _argument(s, x, (name,), found) for name, x in invocation.arguments.items()}
    for name, parameter in invocation.signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:  # That dict is the call's own.
            s.argument_containers.pop(id(arguments.get(name)), None)
    return arguments


def _argument(s: Session, value: Any, path: Path, found: Mapping[Path, Any]) -> Any:
    if path in found:
        is_object = type(value) is Reference
        return heap.observe(found[path], tree.show(path)) if is_object else found[path]
    if isinstance(value, dict):
        fields = {heap.held(key): _argument(s, x, (*path, key), found) for key, x in value.items()}
        if type(value) is tree.Fields:
            return intrinsics.new_instance(value.kind, fields)
        return s.copy_of_argument(tree.like(value, fields))
    if isinstance(value, tuple | list):
        items = (_argument(s, x, (*path, k), found) for k, x in enumerate(value))
        made = getattr(type(value), "_make", type(value))(items)
        return made if isinstance(value, tuple) else s.copy_of_argument(made)
    if s.is_snapshot and not has_type(value, ATOMS):
        return heap.observe(s.recorder.root(value), tree.show(path))
    return heap.adopt(value)


def _data(s: Session, root: Register, source: str) -> Any:
    value = s.parameters.bind_argument(root, source)
    if type(value) is not Tracer or s.is_snapshot:
        return value
    proxy = Proxy(root.example, root, source, is_fresh=False)
    if not value.place.is_scalar:
        s.overlap.buffers.append(buffer := Buffer(root, source))
        value = Tracer(s.trace, arrays.place_of_twin(buffer) or value.place)
        buffer.place = value.place
        s.heap.proxies.setdefault(id(root.example), proxy)
    proxy.replacement, s.origins[id(value)] = value, proxy
    return value


def _library(s: Session, invocation: Invocation) -> Any:
    """That of the arrays which are an argument's fields or items, as they would be if nested."""
    names = invocation.arguments.keys() - invocation.static - {"self", "cls"}
    for proxy in s.borrowed.values():
        if proxy.source.partition(".")[0].partition("[")[0] in names:
            return foreign.library_of(proxy.example)
    return ANY


def _refuse_lost_items(before: Mapping[Path, Any], arguments: Any, returned: Any) -> None:
    """The function has copies of the lists and dicts, so the caller sees only what it returns."""
    kept, after = set(map(id, values.leaves(returned))), dict(tree.leaves(arguments))
    kept.update(id(leaf) for _, leaf in tree.leaves(returned))
    changed = [p for p, x in after.items() if before.get(p, p) is not x and id(x) not in kept]
    for path in changed or [p for p in before if p not in after]:
        raise TraceError(
            f"the function changes {tree.show(path)}, but here it has only a copy of its caller's "
            "list or dict; return the new item, update an array with [...] =, or use opc.jit"
        )


def _slots(s: Session, returned: Any) -> tuple[Any, list[Register]]:
    """What a Program returns, where each array is a new one; and the steps that give those."""
    steps: list[Register] = []

    def slot(path: Path, leaf: Any) -> Any:
        if (
            has_type(leaf, (operands.TracedArray, Symbolic))
            or is_array(leaf)
            or foreign.is_foreign(leaf)
        ):
            value, was_late, s.recorder.is_late = operands.array(leaf), s.recorder.is_late, True
            steps.append(s.results.add(value))
            s.recorder.is_late = was_late
            return Slot(len(steps) - 1, as_number=isinstance(leaf, Symbolic))
        if (leaf := heap.pin(leaf)) is None or has_type(leaf, str | int | float):
            return leaf
        raise TraceError(
            f"{tree.show(('the result', *path))} is a {values.type_of(leaf).__name__}; return "
            "arrays, numbers, strings and None, in tuples, lists, dicts and dataclasses"
        )

    with s.early():
        return tree.map_leaves(slot, follow.opened(returned)), steps


def _rebuilt(
    s: Session, slots: Any, flat: Sequence[Register], out: Any, *, takes_outs: bool
) -> Any:
    recorder = s.recorder
    if takes_outs:
        roots = [recorder.root(x) for _, x in tree.leaves(out) if x is not None]
        pairs = zip(outs_by_result(out, slots), flat, strict=True)
        flat = [recorder.call(store_out, roots[k], x, is_effect=True) for (k, _), x in pairs]
    given = [recorder.act(Action.GIVE, x) if out is not None else s.results.give(x) for x in flat]
    rebuild = Convention(inspect.Signature(), (), {}, slots).rebuilder()
    if rebuild is None:
        return given[0]
    arrays = recorder.call(_native.pack, *given)
    return arrays if rebuild is tuple else recorder.call(rebuild, arrays)


_NO_SLOTS = object()


def _as_slots(s: Session, returned: Any) -> Any:
    """The same as `_slots` would give, if the results happen to be just those."""
    found = [x for _, x in tree.leaves(returned) if type(x) not in PLAIN]
    if [s.results.positions.get(id(x)) for x in found] != list(range(len(s.results.values))):
        return _NO_SLOTS
    positions = s.results.positions
    return tree.map_leaves(lambda _, x: x if type(x) in PLAIN else Slot(positions[id(x)]), returned)


def _traced(s: Session, invocation: Invocation, slots: Any) -> Traced:
    trace, bindings, signature = s.trace, s.parameters.bindings, invocation.signature
    updated = {k: x for k, x in enumerate(bindings) if x.is_updated and not x.is_private}
    for binding in (x for x in updated.values() if x.is_copy):
        raise DeviceError(
            f"the function updates {binding.source}, of which the program has only a copy; move it "
            "to where the arguments are, or update a copy of it"
        )
    trace.declare()
    latest = (x.value.place.latest.ssa for x in updated.values())
    trace.func.returns.operands = [*(value.ssa for value in s.results.values), *latest]
    trace.func.returns.updates = Ints(tuple(updated)) if updated else None
    defaults = {
        p.name: p.default for p in signature.parameters.values() if p.default is not p.empty
    }
    given = tree.leaves(defaults | invocation.arguments)
    fixed = {path: leaf for path, leaf in given if path not in invocation.inputs}
    convention = Convention(signature, tuple(invocation.inputs), fixed, slots, _state(s))
    constants = trace.constants.by_key
    return Traced(ModuleOp([trace.func]), constants, convention, tuple(trace.inlined_passes))


def _scripted(
    s: Session, invocation: Invocation, value: Any, slots: Any, *, takes_outs: bool, raises: bool
) -> tuple[Traced, Scripted]:
    bindings, roots = s.parameters.bindings, s.recorder.roots
    on_device = [x.operand for view, x in s.borrowed.items() if is_on_device(view.example)]
    on_device = on_device if s.device else []
    assembled = s.recorder.assemble([*(x.register for x in bindings), *on_device], value)
    has_references = any(type(x) is Reference for _, x in tree.leaves(invocation.arguments))
    has_effects = any(x.is_effect for x in (*s.recorder.before, *s.recorder.after))
    is_whole = len(bindings) == len(invocation.inputs) and slots is not _NO_SLOTS and not raises
    stands_alone = is_whole and not (has_references or has_effects or takes_outs)
    traced = _traced(s, invocation, None if slots is _NO_SLOTS else slots)
    if not stands_alone:
        traced = replace(traced, convention=replace(traced.convention, fixed={}))
    written = [roots.index(x.register) for x in bindings if x.is_updated and x.register in roots]
    return traced, Scripted(
        *(assembled, [x.source for x in bindings], written, s.device, stands_alone, takes_outs),
        *(len(on_device), s.refuses_tensors, raises),
    )


def _state(s: Session) -> tuple[str, ...]:
    """What `explain` says of the world outside."""
    endings = {"reads": "once, as constants" if s.is_snapshot else "on each call, as data"}
    lines = [
        f"{verb} {_listed(list(things))} {endings.get(verb, 'on each call')}"
        for verb, things in s.state.items()
    ]
    if guards := list(dict.fromkeys(x.guards for x in s.recorder.before if x.guards)):
        lines += ["compiles again at a change in", *(f"  {what}" for what in guards)]
    return tuple(lines)


def _listed(names: Sequence[str], most: int = 24) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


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
