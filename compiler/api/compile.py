"""`opc.compile`: one Program, for arguments that are described ahead of the first call."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from opc.compiler import driver, modules
from opc.compiler.api import user_passes
from opc.compiler.api.jit import Jitted, signature_of
from opc.compiler.api.requests import check_compile_time
from opc.compiler.api.user_passes import Passes
from opc.compiler.frontends.python import inputs
from opc.compiler.frontends.python.context import Input
from opc.compiler.frontends.python.function import Traced, title_of, trace_function
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.dialects import text
from opc.dialects.function import functions
from opc.dialects.signature import unbound_names
from opc.dialects.sources import ResourceOp
from opc.runtime import foreign, targets, tree
from opc.runtime.calls import placement
from opc.runtime.calls.arguments import is_data
from opc.runtime.calls.convention import Convention, with_optional
from opc.runtime.calls.program import Program
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.observe import events
from opc.runtime.system import signatures
from opc.runtime.targets import Target
from opc.runtime.types.dtypes import DType


class Imported(ABC):
    """A model from another format, which declares its own inputs."""

    @property
    @abstractmethod
    def inputs(self) -> tuple[str, ...]: ...

    @abstractmethod
    def _as_graph(self, args: Sequence[Any], static: Mapping[str, Any]) -> Traced:
        """With no `args`, for the inputs as they are declared."""

    @abstractmethod
    def _for_one_call(
        self, args: Sequence[Any], static: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The same two, with each argument whose value decides a shape made static."""


Source = Callable[..., Any] | ModuleOp | str | Imported


def compile(
    fn: Source,
    *args: Any,
    target: str | None = None,
    static: Mapping[str, Any] = MappingProxyType({}),
    passes: Passes = (),
) -> Program:
    """Compiles `fn` now, for exactly these arguments.

    Each of `args` is an example or a spec such as `"f32[n,2*h]"`, nested like the real argument.
    `static` gives compile-time arguments by name. `fn` may also be IR at stage `graph`, as text or
    as an xDSL module; that states its own arguments. With no `target`, it is the CPU, or the
    device that the examples are on. `passes` are xDSL passes to run on stage `graph`.
    """
    if target is None:
        chosen = placement.target_for(None, tree.leaves(foreign.examples(args), ("args",)))
    else:
        chosen = targets.parse(target)
    return compile_for(chosen, fn, args, static, passes)


def compile_for(
    target: Target,
    fn: Source,
    args: Sequence[Any] = (),
    static: Mapping[str, Any] = MappingProxyType({}),
    passes: Passes = (),
    named: Mapping[str, Any] = MappingProxyType({}),
) -> Program:
    """`named` gives a Python function's run-time arguments by name; `args` fill the others."""
    name = title_of(fn) if callable(fn) else "IR"
    with events.compiling(name, lambda: "opc.compile was called"):
        return driver.build(to_graph(fn, args, static, passes, named), target)


def to_graph(
    source: Source,
    args: Sequence[Any],
    static: Mapping[str, Any],
    passes: Passes = (),
    named: Mapping[str, Any] = MappingProxyType({}),
) -> Traced:
    steps = (*(source._passes if isinstance(source, Jitted) else ()), *user_passes.checked(passes))
    return user_passes.apply(steps, _as_written(source, foreign.examples(args), static, named))


def _as_written(
    source: Source, args: Sequence[Any], static: Mapping[str, Any], named: Mapping[str, Any]
) -> Traced:
    if not isinstance(static, Mapping):
        raise DTypeError("static must map each name to its value, as in static={'axis': 0}")
    if isinstance(source, Imported):
        return source._as_graph(args, static)
    if isinstance(source, str | ModuleOp):
        if static:
            raise TraceError(f"IR has no static arguments, so {', '.join(static)} cannot be set")
        return _from_ir(text.parse(source) if isinstance(source, str) else source.clone(), args)
    declared: frozenset[str] = frozenset()
    if isinstance(source, Jitted):
        declared, source = source._static, source.__wrapped__
    signature = signature_of(source, static)
    arguments = bind_arguments(title_of(source), signature, args, {**static, **named})
    compiled_in = declared.union(static)
    for name in arguments.keys() - compiled_in:
        arguments[name] = foreign.examples(tree.opened(arguments[name]))
    given = {}
    for path, leaf in tree.leaves(arguments):
        if path[0] not in compiled_in and (isinstance(leaf, str) or is_data(leaf)):
            given[path] = leaf
        elif path[0] in compiled_in or isinstance(leaf, int | np.dtype | DType | type | None):
            check_compile_time(path, leaf)
        else:
            raise DTypeError(
                f"the argument {tree.show(path)} is a {type(leaf).__name__}; pass a NumPy array or "
                f"a real number, or give it in static={{{path[0]!r}: ...}} to compile its value in"
            )
    keywords = _keywords(source, signature, arguments, static)
    invocation = Invocation(source, signature, arguments, _describe(given), keywords=keywords)
    traced = trace_function(invocation)
    return replace(traced, convention=with_optional(traced.convention, frozenset(static)))


def _keywords(
    function: Callable[..., Any],
    signature: inspect.Signature,
    arguments: Mapping[str, Any],
    static: Container[str],
) -> frozenset[str]:
    """The static arguments that a wrapper is given by name: all that a call could give so."""
    if not hasattr(getattr(function, "func", function), "__wrapped__"):
        return frozenset()
    bound, named = signature.bind_partial(), dict[str, Any]()
    bound.arguments.update(arguments)
    for name, parameter in reversed([*signature.parameters.items()]):
        if name in static and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            named[name] = bound.arguments.pop(name)
        elif name in arguments and parameter.kind < parameter.KEYWORD_ONLY:
            break
    try:
        signatures.signature(function, follow_wrapped=False).bind(
            *bound.args, **named, **bound.kwargs
        )
    except (TypeError, ValueError):  # It takes them only by position.
        return frozenset()
    return frozenset(named)


def _describe(given: Mapping[tree.Path, Any]) -> dict[tree.Path, Input]:
    described = [
        inputs.from_spec(name, leaf)
        if isinstance(leaf, str)
        else inputs.from_example(path, name, leaf)
        for (path, leaf), name in zip(given.items(), inputs.names_for(given).values(), strict=True)
    ]
    described = inputs.with_distinct_symbols(described)
    if unbound := unbound_names([each.parameter for each in described]):
        raise ShapeError(
            f"no argument's shape reveals {', '.join(sorted(unbound))}; each name in a spec must "
            "be a whole axis somewhere, or a linear part of one such as 2*h or n+1"
        )
    return dict(zip(given, described, strict=True))


def bind_arguments(
    name: str, signature: inspect.Signature, args: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments go, in order, to the parameters that are not named."""
    arguments, rest = {}, list(args)
    for parameter in signature.parameters.values():
        if parameter.name in named:
            arguments[parameter.name] = named[parameter.name]
        elif parameter.kind is parameter.VAR_POSITIONAL:
            if rest:
                arguments[parameter.name], rest = tuple(rest), []
        elif parameter.kind is not parameter.VAR_KEYWORD and rest:
            arguments[parameter.name] = rest.pop(0)
        elif parameter.kind is not parameter.VAR_KEYWORD and parameter.default is parameter.empty:
            raise DTypeError(
                f"{name} needs {parameter.name} too: give an argument for it, or a static value"
            )
    if rest:
        raise DTypeError(f"{name} takes {len(args) - len(rest)} argument(s), not {len(args)}")
    return arguments


def _from_ir(module: ModuleOp, args: Sequence[Any]) -> Traced:
    modules.check_stage(module)
    (func,) = functions(module)
    parameters = func.parameters.data
    if args and len(args) != len(parameters):
        raise DTypeError(f"@{func.title.data} takes {len(parameters)} argument(s), not {len(args)}")
    given = _describe(
        {
            (p.name,): arg
            for p, arg in zip(parameters, args, strict=False)
            if isinstance(arg, str) or is_data(arg)
        }
    )
    for wanted, found in zip(parameters, (each.parameter for each in given.values()), strict=False):
        # A custom dtype that the text defines may have the arrays of a complex one.
        mine, theirs = ((p.array.dtype.numpy, p.array.rank) for p in (wanted, found))
        if mine != theirs and not (wanted.weak and found.weak):
            raise DTypeError(f"@{func.title.data} takes {wanted} for {wanted.name}, not {found}")
    constants = {}
    for op in [op for op in module.ops if isinstance(op, ResourceOp)]:
        constants[op.key.data] = op.numpy()
        module.body.block.erase_op(op)
    convention = Convention.flat([p.name for p in parameters], len(func.returns.returned))
    return Traced(module, constants, convention)
