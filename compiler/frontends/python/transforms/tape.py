"""Differentiation inside a trace, where the tape is simply the operations recorded so far.

The backward pass is recorded here, and not left to a compiler pass, because a custom rule is Python
and must be traced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.context import Trace, owned
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.control.call_sites import CallSite
from opc.compiler.frontends.python.interpreter.control.seals import sealed
from opc.compiler.frontends.python.operands import TracedArray, trace
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.scalars import is_number
from opc.dialects.backward import pull_back
from opc.dialects.base import Gradients
from opc.dialects.builder import Value
from opc.dialects.forward import push_forward
from opc.dialects.reverse.activity import flow_of, reachable
from opc.dialects.reverse.notes import CustomRule, Notes
from opc.runtime import tree
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_array


@dataclass(frozen=True)
class _Tape:
    trace: Trace
    depth: int = 0
    """How many derivatives may yet be taken of what is being recorded."""
    rules: dict[SSAValue, CustomRule] = field(default_factory=dict)
    checkpoints: dict[Operation, tuple[object, ...]] = field(default_factory=dict)


_TAPE: ContextVar[_Tape | None] = ContextVar("tape", default=None)


def _current() -> _Tape:
    tape = _TAPE.get()
    return tape if tape and tape.trace is trace() else _Tape(trace())


@contextmanager
def _using(tape: _Tape) -> Iterator[_Tape]:
    token = _TAPE.set(tape)
    try:
        yield tape
    finally:
        _TAPE.reset(token)


def _deeper(by: int) -> AbstractContextManager[_Tape]:
    tape = _current()
    return _using(replace(tape, depth=tape.depth + by))


def differentiating() -> AbstractContextManager[object]:
    """Meanwhile, a function takes the path that it will take when it is differentiated."""
    return _deeper(1)


def is_differentiating() -> bool:
    return _current().depth > 0


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, TracedArray) or is_array(leaf) or is_number(leaf)


def _floats(nested: Any) -> dict[Path, Value]:
    """The leaves that have gradients."""
    values = {path: operands.array(x) for path, x in tree.leaves(nested) if is_numeric(x)}
    return {path: value for path, value in values.items() if value.dtype.is_inexact}


def _filled(nested: Any, values: dict[Path, Value], other: Callable[[Any], Any]) -> Any:
    """A tree like `nested`, with new tracers for `values` and `other(leaf)` elsewhere."""

    def fill(path: Path, leaf: Any) -> Any:
        return record(values.__getitem__, path) if path in values else other(leaf)

    return tree.map_leaves(fill, nested)


def _input(operation: str, path: Path, leaf: Any) -> Value:
    value = operands.array(leaf) if is_numeric(leaf) else None
    if value is None or not value.dtype.is_inexact:
        kind = value.dtype if value else f"a {type(leaf).__name__}"
        raise DTypeError(
            f"{operation}: only floats have gradients, but {tree.show(path)} is {kind}; "
            "convert it with astype or float(), or leave it out of the differentiated arguments"
        )
    # Uses of the same array through a closure, or as another argument, are not uses of this one.
    return value.alias()


def matched(operation: str, what: str, given: Any, wanted: Any) -> dict[Path, Any]:
    """The leaves of `given`, by the paths of those of `wanted`. None stands for a whole branch."""
    leaves, paths = dict(tree.leaves(given)), [path for path, _ in tree.leaves(wanted)]
    blank = {path for path, leaf in leaves.items() if leaf is None}
    needed = [path for path in paths if not any(path[:n] in blank for n in range(len(path) + 1))]
    if set(needed) != leaves.keys() - blank:
        expected, found = (tree.map_leaves(lambda *_: "array", x) for x in (wanted, given))
        raise ShapeError(f"{operation}: {what} must be nested like {expected!r}, not {found!r}")
    return {path: leaves[path] for path in needed}


def _as_gradient(operation: str, what: str, given: Any, of: Value) -> Value:
    value, t = operands.as_dtype(operands.operand(given), of.dtype), trace()
    problem = f"{what} has shape {t.show(value.shape)}, but must be {t.show(of.shape)}"
    operands.require_shape(operation, value, of.shape, problem)
    return value.reshape(of.shape)


def _as_tangent(what: str, given: Any, of: Value) -> Value:
    if not of.dtype.is_complex and (dtype := operands.array(given).dtype).is_complex:
        raise DTypeError(f"jvp: {what} is {dtype}, but must be real, as that argument is")
    return _as_gradient("jvp", what, given, of)


def notes(tape: _Tape | None = None) -> Notes:
    tape = tape or _current()
    return Notes(
        tape.trace.new_name, tape.rules, tape.checkpoints, not is_differentiating(), sealed
    )


@dataclass(frozen=True)
class Primals:
    """The arguments that are differentiated."""

    operation: str
    nesting: dict[str, Any]
    values: dict[Path, Value]

    @classmethod
    def of(cls, operation: str, named: dict[str, Any]) -> Primals:
        leaves = tree.leaves(named := follow.opened(named))
        values = {path: _input(operation, path, x) for path, x in leaves if x is not None}
        return cls(operation, tree.map_leaves(lambda *_: None, named), values)

    def like(self, values: dict[Path, Value]) -> tuple[Any, ...]:
        return tuple(follow.closed(_filled(self.nesting, values, lambda _: None)).values())

    def record(self, function: Callable[..., Any], *, has_aux: bool) -> Recording:
        operation, start = self.operation, trace().builder.last
        with _deeper(1) as tape:
            result, aux = function(*self.like(self.values)), None
        if has_aux:
            result = follow.unpacked(result)
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TraceError(
                    f"{operation}: with has_aux, the function must return (result, aux)"
                )
            result, aux = result
        result = follow.opened(result, every_record=False)
        for _, leaf in tree.leaves(result):
            if isinstance(leaf, TracedArray):
                operands.built_in(leaf, operation)
        return Recording(self, tape, start, result, _floats(result), aux)


@dataclass(frozen=True)
class Recording:
    """A call that has been traced, and of which derivatives can be taken."""

    primals: Primals
    tape: _Tape
    start: Operation | None
    """The last operation before it."""
    result: Any
    outputs: dict[Path, Value]
    aux: Any

    def value(self) -> Any:
        return follow.closed(_filled(self.result, self.outputs, lambda leaf: leaf))

    def pull_back(self, cotangents: dict[Path, Value]) -> dict[Path, Value]:
        inputs, seeds = self.primals.values, [(self.outputs[k], x) for k, x in cotangents.items()]
        found = pull_back(seeds, list(inputs.values()), self.tape.trace.facts, notes(self.tape))
        return dict(zip(inputs, found, strict=True))

    def push_forward(self, tangents: dict[Path, Value]) -> dict[Path, Value]:
        """The tangents must be from before the call."""
        t, own = self.tape.trace, notes(self.tape)
        ops = list(t.builder.inserted_after(self.start))[::-1]
        given = {self.primals.values[path].ssa: x for path, x in tangents.items()}
        with _using(self.tape):  # A rule is differentiated in its turn.
            found = push_forward(ops, given, list(self.outputs.values()), t.facts, own)
        return dict(zip(self.outputs, found, strict=True))


def vjp(
    operation: str, function: Callable[..., Any], primals: dict[str, Any], *, has_aux: bool
) -> tuple[Any, Callable[[Any], tuple[Any, ...]], Any]:
    """The result, the pullback and the auxiliary data. `primals` names each argument."""
    call = Primals.of(operation, primals).record(function, has_aux=has_aux)
    nesting = tree.map_leaves(lambda *_: None, call.result)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        owned(call.tape.trace)
        given = matched(operation, "the cotangent", follow.opened(cotangent), nesting)
        seeds = {
            path: _as_gradient(operation, tree.show(("the cotangent", *path)), leaf, y)
            for path, leaf in given.items()
            if (y := call.outputs.get(path))
        }
        return call.primals.like(call.pull_back(seeds))

    return call.value(), pullback, call.aux


def jvp(
    function: Callable[..., Any],
    primals: dict[str, Any],
    tangents: dict[str, Any],
    *,
    has_aux: bool,
) -> tuple[Any, Any, Any]:
    """The result, its tangent and the auxiliary data. The tangent of an integer is 0."""
    inputs = Primals.of("jvp", primals)
    given = {
        path: _as_tangent(f"the tangent of {tree.show(path)}", leaf, x)
        for path, leaf in matched(
            "jvp", "tangents", follow.opened(tangents), inputs.nesting
        ).items()
        if (x := inputs.values.get(path))
    }
    call = inputs.record(function, has_aux=has_aux)

    def constant(leaf: Any) -> Any:
        return record(operands.array(leaf).zeros) if is_numeric(leaf) else None

    found = _filled(call.result, call.push_forward(given), constant)
    return call.value(), follow.closed(found), call.aux


def custom_call(
    name: str,
    forward: Callable[..., Any],
    backward: Callable[[Any, Any], Any],
    args: tuple[Any, ...],
    fixed: Sequence[Any] = (),
) -> Any:
    """Records `forward(*args)`, and notes that `backward(residuals, cotangent)` is its gradient.

    `fixed` is what else `backward` reads.
    """
    args = follow.opened(args, every_record=False)
    builder, outer = trace().builder, _floats(args)
    start, site = builder.last, CallSite.here()
    inner = {path: value.alias() for path, value in outer.items()}
    # A Python number stays one, so that it stays weak. If it is traced, it has no gradient anyway.
    arrays = {p: inner[p] for p, leaf in tree.leaves(args) if p in inner and not is_number(leaf)}
    # One level down, so that a rule which calls the function itself ends in the function's body.
    with _deeper(-1) as tape:
        returned = follow.unpacked(
            forward(*follow.closed(_filled(args, arrays, lambda leaf: leaf)))
        )
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TraceError(f"custom_vjp: the forward rule of {name} must return (result, residuals)")
    result = follow.opened(returned[0], every_record=False)
    residuals = _filled(returned[1], _traced(returned[1]), lambda leaf: leaf)
    read = [value.ssa for value in _traced((residuals, follow.own(fixed))).values()]
    outputs = {path: value.alias() for path, value in _floats(result).items()}
    arguments, nesting = (tree.map_leaves(lambda *_: None, x) for x in (args, result))

    def gradients(given: Sequence[Value]) -> Gradients:
        with site.resumed(f"the backward rule of {name}"):
            return apply_rule(given)

    def apply_rule(given: Sequence[Value]) -> Gradients:
        cotangent = _filled(nesting, dict(zip(outputs, given, strict=True)), lambda _: None)
        saved = _filled(residuals, _traced(residuals), lambda leaf: leaf)
        found = follow.opened(backward(saved, follow.closed(cotangent)))
        what = f"the result of the backward rule of {name}"
        if not isinstance(found, tuple | list) or len(found) != len(args):
            raise TraceError(
                f"custom_vjp: {what} must be a tuple of {len(args)}: "
                "a gradient or None for each argument"
            )
        leaves = matched("custom_vjp", what, found, arguments)
        return [
            _as_gradient("custom_vjp", tree.show((what, *path)), leaves[path], value)
            if path in leaves
            else None
            for path, value in outer.items()
        ]

    ends = [value.ssa for value in outputs.values()]
    captured = _captured(list(builder.inserted_after(start)), list(inner.values()), ends)
    rule = CustomRule(name, [x.ssa for x in inner.values()], ends, captured, gradients, read)
    tape.rules.update(dict.fromkeys(ends, rule))
    return follow.closed(_filled(result, outputs, lambda leaf: leaf))


def _traced(nested: Any) -> dict[Path, Value]:
    """The values as they are now, which a later assignment to the tracers does not change."""
    return {path: leaf.value for path, leaf in tree.leaves(nested) if isinstance(leaf, TracedArray)}


def _captured(
    ops: Sequence[Operation], inputs: Sequence[Value], outputs: Sequence[SSAValue]
) -> set[SSAValue]:
    """The earlier values that a gradient could reach from the outputs, other than by the inputs."""
    flow = flow_of(ops, {}) | {value.ssa: () for value in inputs}
    made = {x for op in ops for inner in op.walk() for x in inner.results}
    return reachable(outputs, lambda value: flow.get(value, ())) - made - flow.keys()


@contextmanager
def checkpoint() -> Iterator[None]:
    """What is recorded meanwhile is copied for its gradient, so no Python runs twice."""
    builder, checkpoints, key = trace().builder, _current().checkpoints, object()
    start = builder.last
    yield
    for op in builder.inserted_after(start):
        checkpoints[op] = (key, *checkpoints.get(op, ()))
