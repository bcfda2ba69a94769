"""Calls a function that traces: its arguments become what the tracer takes."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import BlockArgument, Operation, SSAValue

from opc.compiler.frontends.python import computed, context
from opc.compiler.frontends.python.constants import on_host
from opc.compiler.frontends.python.interpreter import arrays, containers, heap, purity
from opc.compiler.frontends.python.interpreter.values import (
    ATOMS,
    PLAIN,
    TRACED,
    Facet,
    Late,
    Proxy,
    call,
    has_type,
    is_host_array,
    leaves,
    rebuilt,
    resolved,
    session,
)
from opc.compiler.frontends.python.locations import is_raised_by_opc, user_location
from opc.compiler.frontends.python.operands import Computed, TracedArray
from opc.compiler.frontends.python.scalars import SymbolicFloat, SymbolicInt
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects import faults
from opc.dialects.attributes import array_of
from opc.dialects.control import ControlOp
from opc.dialects.custom import CallOp
from opc.dialects.gufunc import GufuncOp
from opc.dialects.indexed import IndexedOp
from opc.dialects.masks import NonzeroOp
from opc.dialects.reductions import SEARCHES, ReduceOp
from opc.runtime import tree
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.script import Check
from opc.runtime.errors import DTypeError, Error, ShapeError, TraceError
from opc.runtime.types.arrays import checked_array
from opc.runtime.types.byte_order import is_swapped, is_swapped_dtype


def lift(value: Any, *, is_operand: bool = False) -> Any:
    """An integer that `is_operand` is data. Any other may be a size, and so follows that rule."""
    if type(value := resolved(value)) is Tracer or type(value) in PLAIN or has_type(value, TRACED):
        return value
    if type(value) is Late:
        raise value.refuse()
    if has_type(value, Facet):
        return lift(value._as_operand())
    if type(value) is not Proxy:
        is_operand = is_operand and type(value) is not slice
        return rebuilt(value, lambda x: lift(x, is_operand=is_operand))
    s, held = session(), value.example
    if has_type(held, heap.NUMBERS):
        return number(value, is_operand=is_operand)
    if has_type(held, ATOMS):
        return heap.pin(value)
    if arrays.is_any_array(held):
        if not value.is_local and s.is_pinned():
            return _contents(value)
        return arrays.lifted(value)
    if containers.is_container(value):
        if is_operand and type(held) is list and held and containers.is_plain(value):
            return lift(call(np.asarray, value))
        return lift(containers.opened(value), is_operand=is_operand)
    return lift(as_array(value)) if converts_to_array(value) else heap.pin_object(value)


def converts_to_array(value: Any) -> bool:
    """Whether it has `__array__`, and no arithmetic of its own."""
    kind = type(value.example) if type(value) is Proxy else type(None)
    return hasattr(kind, "__array__") and not any(
        hasattr(kind, name) for name in ("__array_ufunc__", "__array_function__", "__mul__")
    )


def as_array(proxy: Proxy) -> Any:
    return call(call(getattr, proxy, "__array__"))


def number(proxy: Proxy, *, is_operand: bool) -> Any:
    s, value, register = session(), proxy.example, proxy.operand
    if id(proxy) in s.lifts:
        return s.lifts[id(proxy)][1]
    key = register.key or proxy.source
    is_size = isinstance(value, int | np.integer) and not is_operand
    if not _is_traceable(value) or (
        is_size and not s.parameters.history.varying(key, [int(value)])
    ):
        return heap.pin(proxy)
    if isinstance(value, np.generic):
        if s.is_pinned():
            return heap.pin(proxy)
        array = s.recorder.derive(np.asarray, register)
        binding = s.parameters.add(array, proxy.source, key, is_scalar=True)
    else:
        if type(value) is int:
            s.recorder.guard(register, Check.INT64, None, f"whether {proxy.source} fits 64 bits")
        binding = s.parameters.add(register, proxy.source, key)
    s.lifts[id(proxy)] = proxy, binding.value
    return binding.value


def _is_traceable(number: Any) -> bool:
    try:
        return is_data(number) and checked_array(number, "a number") is not None
    except DTypeError:
        return False


def _contents(proxy: Proxy) -> Any:
    """For an operation that needs an array's values to trace, as `np.repeat` does its counts."""
    recorder, what = session().recorder, f"the contents of {proxy.source}"
    arrays.note_read(proxy)
    _, dtype, shape, data = recorder.guard_value(recorder.call(_described, proxy.operand), what)
    return np.frombuffer(data, dtype).reshape(shape)


def _described(array: Any) -> tuple[Any, ...]:
    host = on_host(array, "an array")
    return type(array), host.dtype, host.shape, host.tobytes()


def traced(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    are_operands: bool = False,
    gives_views: bool = False,
    through: Callable[..., Any] | None = None,
) -> Any:
    """`through` traces the function, where NumPy would not pass the call on to a tracer."""
    s = session()
    is_first_traced = not any(has_type(x, TracedArray) for x in leaves(args, kwargs))
    for x in map(resolved, purity.written_by(function, args, kwargs)):
        if type(x) is Proxy and x.memory:
            arrays.promote(x)
    first = resolved(args[0]) if args else None
    if gives_views and is_host_array(first) and first.memory and may_be_written(first):
        arrays.promote(first)
    given = list(leaves(args, kwargs))
    values = [lift(x, is_operand=are_operands) for x in args]
    keywords = {name: lift(x, is_operand=are_operands) for name, x in kwargs.items()}
    tracers = [x.place.latest.ssa for x in leaves(values, keywords) if type(x) is Tracer]
    start, s.trace.wanted = s.trace.builder.last, ()
    s.trace.builder.location = user_location()
    try:
        result = (through or function)(*values, **keywords)
    except Exception as error:
        s.trace.wanted = [*s.trace.wanted, *tracers]
        can_pin = any(type(x) is Proxy and not x.is_local for x in given)
        raise _judged(error, function, values, keywords, can_pin) from error.__cause__
    _check_run_time_errors(start)
    _give_byte_order(result, function, values, keywords)
    for x in leaves(result) if not has_type(result, np.ndarray) else ():
        if type(x) is Tracer and isinstance((value := x.place.latest.ssa).owner, Operation):
            s.trace.sources.setdefault(value, tracers)
            if is_first_traced:
                s.parameters.sites.setdefault(value, s.site)
    return heap.adopt_result(result, given, lambda: call(function, *args, **kwargs))


def needs_program(values: Sequence[Any]) -> bool:
    """Whether some are traced, and no other attempt could leave those to NumPy."""
    found = [x.value.ssa for x in values if has_type(x, TracedArray)]
    return bool(found) and not session().parameters.sites_behind(*found)


def may_be_written(proxy: Proxy) -> bool:
    assert proxy.memory is not None
    s, owner = session(), proxy.memory.owner
    is_snapshot = owner.is_local and not owner.is_fresh
    return not is_snapshot and s.site not in s.choices.hosted and not s.is_pinned()


def _judged(
    error: Exception, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], can_pin: bool
) -> Exception:
    """What to raise: an error that the plain function has too, or else a refusal."""
    s = session()
    if isinstance(error, AssertionError | NameError | NotImplementedError):
        if is_raised_by_opc(error):  # The tracer raises other kinds on purpose, where NumPy would.
            raise faults.internal_error("the tracer", error) from error
    if not isinstance(error, Error) and isinstance(error.__cause__, Error):
        error = error.__cause__  # NumPy reports a failed conversion as its own error.
    is_ours = isinstance(error, Error)
    is_optional = s.has_handlers() or s.trace.is_in_body
    may_be_caught = isinstance(error, ShapeError | DTypeError) and is_optional
    if not may_be_caught and isinstance(error, ShapeError | DTypeError) and s.must_run():
        if isinstance(error, DTypeError):  # It may be for lack of values, which NumPy could have.
            s.escalate(can_pin=can_pin)
        numpys = error if _is_opcs(function) else _numpys_error(function, args, kwargs)
        # NumPy has subclasses of its own, as for a cast that it does not allow.
        kind = next(x for x in type(numpys).__mro__ if x.__module__ == "builtins")
        if numpys is not None and isinstance(error, kind):
            s.genuine.append(error)
            return error
    elif _is_opcs(function):
        if may_be_caught or not is_ours:
            s.genuine.append(error)
            return error
    elif may_be_caught or not is_ours:
        if (numpys := _numpys_error(function, args, kwargs)) is not None:
            s.genuine.append(found := error if isinstance(error, type(numpys)) else numpys)
            return found
    s.escalate(can_pin=can_pin)
    if is_ours:
        return error
    return TraceError(
        f"{purity.name_of(function)} does not trace with these arguments ({error}); call it "
        "outside the jitted function or through opc.external, or write it with the functions that "
        "docs/functions.md lists"
    )


def _numpys_error(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Exception | None:
    """What the function raises for real arrays of these shapes."""
    found = _on_zeros(function, args, kwargs)
    is_genuine = isinstance(found, Exception) and not isinstance(found, MemoryError)
    return found.with_traceback(None) if is_genuine else None


def _is_opcs(function: Any) -> bool:
    return purity.of(function) is purity.Purity.TRACING and not hasattr(function, "is_numpys")


def _give_byte_order(
    result: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Some of NumPy's functions keep an operand's byte order, and some do not. So it is asked."""
    given = list(leaves(args, kwargs))
    is_asked_for = any(map(is_swapped_dtype, (*args, *kwargs.values())))
    is_inherited = any(is_swapped(x) or (type(x) is Tracer and x.place.is_swapped) for x in given)
    if not is_asked_for and (not is_inherited or _is_opcs(function) or session().is_snapshot):
        return
    made = {
        path: x.place
        for path, x in tree.leaves(result)
        if type(x) is Tracer and not x.place.is_scalar and all(x is not y for y in given)
    }
    if made:
        is_opcs = _is_opcs(function)
        numpys = {} if is_opcs else dict(tree.leaves(_on_zeros(function, args, kwargs)))
        for path, place in made.items():
            place.is_swapped |= is_opcs or is_swapped(numpys.get(path))


def _on_zeros(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What the function gives or raises for real arrays of these shapes; None if there are none."""
    trace = session().trace

    def real(_: tree.Path, x: Any) -> Any:
        if type(x) is Tracer:
            zeros = np.zeros([trace.likely(n) for n in x.place.latest.shape], x.dtype)
            zeros.flags.writeable = x.place.is_read_only() is not True
            return zeros[()] if x.place.is_scalar else zeros
        if type(x) is SymbolicInt:
            return trace.likely(x.expr)
        if isinstance(x, Computed):
            return trace.likely(found) if (found := computed.expr_of(x)) else x.dtype.type(1).item()
        if isinstance(x, SymbolicFloat):
            return x.__class__(1) if x.example is None else x.example
        if type(x) is slice:
            return rebuilt(x, lambda part: real((), part))
        return x.copy() if isinstance(x, np.ndarray) else x

    values, keywords = tree.map_leaves(real, (list(args), dict(kwargs)))
    if any(has_type(x, TRACED) for _, x in tree.leaves((values, keywords))):
        return None
    try:
        with context.active(None), np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(*values, **keywords)
    except Exception as error:
        return error


def _check_run_time_errors(start: Operation | None) -> None:
    """An `except` clause has been left behind by the time that a kernel raises."""
    s = session()
    for op in s.trace.builder.inserted_after(start):
        if s.has_handlers() and "raise" in np.geterr().values() and s.catches(FloatingPointError):
            s.trace.wanted = op.results
            s.escalate()
            raise TraceError(
                "a kernel raises no FloatingPointError, so the `except` around this would never "
                "run; test the result with np.isfinite, and choose with np.where"
            )
        if isinstance(op, CallOp) or (isinstance(op, GufuncOp) and op.core):
            kind: type[Exception] = Exception
        elif any(map(_is_data, _indices(op))):
            kind = IndexError
            s.failures.note_indices()
        else:
            continue
        s.may_have_raised = True
        if s.catches(kind, exactly=kind is IndexError):
            s.trace.wanted = _indices(op)
            s.escalate(can_pin=True)
            cause = (
                "an index array may be out of range" if kind is IndexError else "a kernel may fail"
            )
            raise TraceError(
                f"{cause} here, which is found only when the program runs, too late for the "
                "`except` around it; move the `try` outside the jitted function"
            )


def _indices(op: Operation) -> list[SSAValue]:
    if isinstance(op, IndexedOp):
        return list(op.operands[-len(op.axes.data) :])
    if op.name in ("nn.cross_entropy", "nn.embedding", "nn.rope"):
        return [x for x in op.operands if array_of(x).dtype.is_integer]
    return []


def _is_data(index: SSAValue) -> bool:
    """Whether it depends on the contents of an input. A search or a mask gives what is in range."""
    pending, seen = [index], set[SSAValue]()
    while pending:
        value = pending.pop()
        if isinstance(value, BlockArgument) or isinstance(value.owner, ControlOp):
            return True
        if value not in seen and isinstance(op := value.owner, Operation):
            seen.add(value)
            is_search = isinstance(op, ReduceOp) and op.kind.data in SEARCHES
            pending += () if is_search or isinstance(op, NonzeroOp) else op.operands
    return False
