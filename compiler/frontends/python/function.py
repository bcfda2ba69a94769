"""Traces a whole function: its arguments become parameters, and what it returns, results."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from xdsl.dialects.builtin import ModuleOp

from opc.compiler.frontends.python import captured, operands
from opc.compiler.frontends.python.captured import Constants, Watch
from opc.compiler.frontends.python.context import Trace
from opc.compiler.frontends.python.locations import is_raised_by_opc, located
from opc.compiler.frontends.python.memory import Place
from opc.compiler.frontends.python.scalars import Symbolic, SymbolicFloat, SymbolicInt
from opc.compiler.frontends.python.tracer import Tracer, apply_ufunc
from opc.dialects import faults
from opc.dialects.attributes import Ints
from opc.dialects.builder import Value
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp, ReturnOp
from opc.dialects.signature import Hints, Parameter, fresh_name, own_strides
from opc.runtime import tree
from opc.runtime.calls.convention import Convention, Slot, invoke
from opc.runtime.errors import Error, InternalError, TraceError
from opc.runtime.tree import Path
from opc.runtime.types.arrays import is_array


@dataclass(frozen=True)
class Input:
    """One argument that is passed at run time."""

    parameter: Parameter
    examples: Mapping[str, int] = field(default_factory=dict)
    """The values of its names in the call being traced."""
    hints: Mapping[str, int] = field(default_factory=dict)
    number: float | None = None
    """The value of a weak float in that call."""
    is_scalar: bool = False
    """It is a NumPy scalar there, which `+=` replaces and does not update."""


@dataclass(frozen=True)
class Traced:
    module: ModuleOp
    """Its constants have no resources yet."""
    constants: Mapping[str, NDArray[Any]]
    convention: Convention
    watches: tuple[Watch, ...] = ()
    inlined_passes: tuple[tuple[str, object], ...] = ()


def title_of(function: Callable[..., Any]) -> str:
    named = getattr(function, "func", function)
    return fresh_name(getattr(named, "__name__", type(named).__name__), ())


def trace_function(
    function: Callable[..., Any],
    signature: inspect.Signature,
    arguments: dict[str, Any],
    inputs: Mapping[Path, Input],
    constants: Constants,
    *,
    keywords: frozenset[str] = frozenset(),
    computes_numbers: bool = False,
) -> Traced:
    """`inputs` describes the leaves of `arguments` that are data. The others are compiled in."""
    func = FuncOp.declare(title_of(function), [given.parameter for given in inputs.values()])
    func.block.add_op(ReturnOp.make())
    if hints := tuple(hint for given in inputs.values() for hint in given.hints.items()):
        func.hints = Hints(hints)
    examples = {name: n for given in inputs.values() for name, n in given.examples.items()}
    constants.thaw_rebound(captured.watches(function))
    trace = Trace(func, examples, constants, apply_ufunc)
    trace.computes_numbers = computes_numbers
    tracers = {
        path: _tracer(trace, given, Value(trace.builder, argument))
        for (path, given), argument in zip(inputs.items(), func.block.args, strict=True)
    }
    results: list[Value] = []

    def slot(path: Path, leaf: Any) -> Any:
        if isinstance(leaf, operands.TracedArray | Symbolic) or is_array(leaf):
            results.append(operands.array(leaf))
            return Slot(len(results) - 1, as_number=isinstance(leaf, Symbolic))
        if leaf is None or isinstance(leaf, str | int | float):
            return leaf
        raise TraceError(
            f"{tree.show(('the result', *path))} is a {type(leaf).__name__}; return arrays, "
            "numbers, strings and None, in tuples, lists and dicts"
        )

    try:
        with trace.active():
            passed = tree.map_leaves(tracers.get, arguments)
            before = dict(tree.leaves(passed))
            returned = invoke(function, signature, passed, keywords)
            refuse_lost_items(before, passed, returned)
            trace.builder.location = None
            slots = tree.map_leaves(slot, returned)
            updated = {
                position: x.value.ssa
                for position, x in enumerate(tracers.values())
                if isinstance(x, Tracer) and x.value.ssa is not func.block.args[position]
            }
    except (AssertionError, NameError, NotImplementedError) as error:
        # The tracer raises other kinds on purpose, where NumPy would.
        if is_raised_by_opc(error):
            raise faults.internal_error("the tracer", error) from error
        raise
    except (Error, ValueError) as error:
        # NumPy reports a failed conversion as its own error, with the real one as the cause.
        cause = error if isinstance(error, Error) else error.__cause__
        if not isinstance(cause, Error) or isinstance(cause, InternalError):
            raise
        # Python may have wanted the value of something like np.sqrt(n), which it can have.
        if trace.has_traced_numbers:
            return trace_function(
                function,
                signature,
                arguments,
                inputs,
                constants,
                keywords=keywords,
                computes_numbers=True,
            )
        raise located(cause.with_traceback(error.__traceback__)) from None
    func.returns.operands = [*(value.ssa for value in results), *updated.values()]
    func.returns.updates = Ints(tuple(updated)) if updated else None

    defaults = {
        p.name: p.default for p in signature.parameters.values() if p.default is not p.empty
    }
    fixed = {path: leaf for path, leaf in tree.leaves(defaults | arguments) if path not in inputs}
    return Traced(
        ModuleOp([func]),
        trace.constants.by_key,
        Convention(signature, tuple(inputs), fixed, slots),
        (*captured.watches(function), *trace.watches),
        tuple(trace.inlined_passes),
    )


def refuse_lost_items(before: Mapping[Path, Any], arguments: Any, returned: Any) -> None:
    """The function has copies of the lists and dicts, so the caller sees only what it returns."""
    kept = {id(leaf) for _, leaf in tree.leaves(returned)}
    for path, leaf in tree.leaves(arguments):
        if (path not in before or before[path] is not leaf) and id(leaf) not in kept:
            raise TraceError(
                f"the function sets {tree.show(path)}, but cannot change its caller's list or "
                "dict; return the new item, update an array with [...] =, or change a copy"
            )


def _tracer(trace: Trace, given: Input, value: Value) -> Any:
    if given.parameter.weak == "float":
        return SymbolicFloat(trace, value, given.number)
    if given.parameter.symbol:
        return SymbolicInt(trace, Expr.of(given.parameter.symbol))
    layout = given.parameter.layout
    place = Place(value, in_order=layout is None, layout=layout, is_scalar=given.is_scalar)
    return Tracer(trace, place)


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
