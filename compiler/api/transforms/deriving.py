"""Makes one jitted function from another, and keeps it for as long as that one lives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from opc.compiler.api.jit import Jitted, signature_of
from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.runtime.errors import DTypeError

T = TypeVar("T")
Function = Callable[..., Any]
Argnums = int | Sequence[int]


class _Derivatives(dict[Hashable, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A function that is pickled leaves them behind."""
        return _Derivatives, ()


def remembered(fn: Function, key: Hashable, make: Callable[[], T]) -> T:
    """Keeps what is made from a function for as long as that function lives.

    A method or another callable object has no place to keep it.
    """
    if context.current() or not isinstance(fn, FunctionType | Jitted):
        return make()
    made: dict[Hashable, T] = vars(fn).setdefault("_opc_derivatives", _Derivatives())
    # `functools.wraps` shares this dictionary with wrappers, and `clear` renews the builds.
    key = fn, fn._builds if isinstance(fn, Jitted) else None, key
    if key not in made:
        made[key] = make()
    return made[key]


def jitted_like(
    fn: Function, derived: Function, *, has_same_parameters: bool = False, **options: bool
) -> Jitted:
    """`derived`, compiled with the options of `fn`."""
    if not isinstance(fn, Jitted):
        return Jitted(derived, None, frozenset(), **options)
    static = fn._static if has_same_parameters else frozenset()
    return Jitted(derived, fn._target, static, passes=fn._passes, **options)


def names_of(signature: inspect.Signature, count: int) -> list[str]:
    """What to call that many positional arguments."""
    named = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    return [named[k] if k < len(named) else f"argument {k}" for k in range(count)]


def _positions(operation: str, numbers: Iterable[int], count: int) -> list[int]:
    for number in numbers:
        if not -count <= number < count:
            raise DTypeError(
                f"{operation}: argnums {number} is out of range for {count} positional argument(s)"
            )
    return [number % count for number in numbers]


def _bound(
    name: str, signature: inspect.Signature, args: Any, kwargs: Any
) -> inspect.BoundArguments:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise DTypeError(f"{name}{signature}: {error}") from None
    given = set(bound.arguments)
    bound.apply_defaults()
    for parameter in signature.parameters.values():
        if parameter.name not in given and parameter.default is not parameter.empty:
            bound.arguments[parameter.name] = follow.held(parameter.default)
    return bound


class Partial(NamedTuple):
    """One call, as a function of only the arguments that are differentiated."""

    function: Function
    primals: dict[str, Any]
    select: Callable[[tuple[Any, ...]], Any]
    """From a value for each of the primals, to what `argnums` asks for."""


def derived(
    operation: str,
    fn: Function,
    argnums: Argnums,
    has_aux: bool,
    differentiate: Callable[[Partial, bool], Any],
    options: Hashable = None,
) -> Jitted:
    """A function with the parameters of `fn`, which gives what `differentiate` makes of a call.

    `options` is whatever else `differentiate` depends on.
    """
    signature, (argnums, has_aux) = signature_of(fn, ()), follow.constant((argnums, has_aux))
    numbers = tuple(operands.integer(k, "each of argnums") for k in operands.listed(argnums))
    gives_several = isinstance(argnums, Sequence)

    def derivative(*args: Any, **kwargs: Any) -> Any:
        bound = _bound(title_of(fn), signature, args, kwargs)
        given, names = dict(enumerate(bound.args)), names_of(signature, len(bound.args))
        positions = _positions(operation, numbers, len(given))
        distinct = list(dict.fromkeys(positions))

        def partial(*primals: Any) -> Any:
            return follow.call(
                fn, *(given | dict(zip(distinct, primals, strict=True))).values(), **bound.kwargs
            )

        def select(found: tuple[Any, ...]) -> Any:
            chosen = tuple(found[distinct.index(k)] for k in positions)
            return chosen if gives_several else chosen[0]

        primals = {names[k]: given[k] for k in distinct}
        return differentiate(Partial(partial, primals, select), has_aux)

    derivative.__name__ = derivative.__qualname__ = f"{operation}_{title_of(fn)}"
    derivative.__doc__ = f"`opc.{operation}` of `{title_of(fn)}`."
    derivative.__signature__ = signature  # type: ignore[attr-defined]
    key = operation, numbers, gives_several, bool(has_aux), options
    return remembered(fn, key, lambda: jitted_like(fn, derivative, has_same_parameters=True))
