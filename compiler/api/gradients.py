"""`opc.grad` and its relatives. Inside a trace they record operations; outside, they compile."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from types import FunctionType
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from opc.compiler.api.functions import astype, zeros_like
from opc.compiler.api.jit import Jitted, signature_of
from opc.compiler.frontends.python import context, operands, tape
from opc.compiler.frontends.python.constants import is_constant
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.overlap import view_of
from opc.compiler.frontends.python.locations import located
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.tracer import record
from opc.dialects.nn.base import StopGradientOp
from opc.runtime import foreign, tree
from opc.runtime.calls.script import Record, SavingRecord
from opc.runtime.errors import DTypeError, Error, ShapeError, TraceError
from opc.runtime.types import registry
from opc.runtime.types.arrays import checked_descriptor, is_array, is_on_device

T = TypeVar("T")
Function = Callable[..., Any]
Argnums = int | Sequence[int]


def grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Jitted:
    """A function that gives the gradient of `fn`, which must return one float.

    The gradient is with respect to the positional argument `argnums`, and is nested like it. For
    several `argnums` it is a tuple. With `has_aux`, `fn` returns `(result, aux)`, and this function
    gives `(gradient, aux)`.
    """
    return _derivative("grad", fn, argnums, has_aux)


def value_and_grad(fn: Function, argnums: Argnums = 0, has_aux: bool = False) -> Jitted:
    """Like `grad`, but the function gives `(what fn returns, gradient)`."""
    return _derivative("value_and_grad", fn, argnums, has_aux)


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


def _derivative(operation: str, fn: Function, argnums: Argnums, has_aux: bool) -> Jitted:
    def differentiate(call: Partial, has_aux: bool) -> Any:
        value, pullback, aux = tape.vjp(operation, call.function, call.primals, has_aux=has_aux)
        _require_one_float(operation, title_of(fn), value)
        gradient = call.select(pullback(1.0))
        if operation == "grad":
            return (gradient, aux) if has_aux else gradient
        return (value, aux) if has_aux else value, gradient

    return derived(operation, fn, argnums, has_aux, differentiate)


def _require_one_float(operation: str, name: str, result: Any) -> None:
    needs, result = f"{operation}: {name} must return one float", follow.opened(result)
    if not tape.is_numeric(result):
        raise DTypeError(
            f"{needs}, not a {type(result).__name__}; use has_aux=True for (result, aux), "
            "or opc.vjp"
        )
    value = operands.array(result)
    if value.rank:
        raise ShapeError(
            f"{needs}, a scalar, not an array of shape {operands.trace().show(value.shape)}; "
            "sum it, or use opc.vjp"
        )
    if value.dtype.kind != "f":
        way_out = (
            "take its .real or abs" if value.dtype.is_complex else "only floats have gradients"
        )
        raise DTypeError(f"{needs}, not {value.dtype}; {way_out}")


def vjp(fn: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fn(*primals), pullback)`, and then `aux` if `fn` returns `(result, aux)`.

    `pullback(cotangent)` takes the gradient of the result, nested like it, and gives a tuple with
    the gradient of each primal.
    """
    if context.current():
        found = _traced_vjp(fn, primals, has_aux)
    else:
        compiled = remembered(fn, ("vjp", bool(has_aux)), lambda: _CompiledVjp(fn, has_aux))
        found = compiled(tree.opened(primals))
    return found if has_aux else found[:2]


def _traced_vjp(
    fn: Function, primals: Sequence[Any], has_aux: bool, *, is_repeated: bool = False
) -> tuple[Any, Function, Any]:
    def call(*args: Any) -> Any:
        with follow.repeating() if is_repeated else contextlib.nullcontext():
            return follow.call(fn, *args)

    names = names_of(signature_of(fn, ()), len(primals))
    return tape.vjp("vjp", call, dict(zip(names, primals, strict=True)), has_aux=has_aux)


class _CompiledVjp:
    """Two programs. The second recomputes what it needs from copies of what the first one read."""

    def __init__(self, fn: Function, has_aux: bool) -> None:
        def forward(*primals: Any) -> Any:
            return _traced_vjp(fn, primals, has_aux)[::2]

        def backward(primals: Sequence[Any], cotangent: Any) -> Any:
            return _traced_vjp(fn, primals, has_aux, is_repeated=True)[1](cotangent)

        forward.__name__, backward.__name__ = title_of(fn), f"pullback_{title_of(fn)}"
        self._forward = jitted_like(fn, forward, owns_arguments=True)
        self._backward = jitted_like(fn, backward, warns=False, owns_arguments=True)

    def __call__(self, primals: Sequence[Any]) -> tuple[Any, Function, Any]:
        """`primals` are `tree.opened`."""
        library, record = foreign.Loans(foreign.found_in(primals)).library, saving_record()
        saved = tree.closed(foreign.call_python(_copies, primals, gives=False))
        result, aux = self._forward._call_with(tree.closed(primals), {}, record, None)
        example = tree.map_leaves(_example, tree.opened(result))

        def backward(cotangent: Any) -> Any:
            args = saved, tree.closed(_like(cotangent, example))
            return tree.opened(self._backward._call_with(args, {}, record.saved.copy(), None))

        def pullback(cotangent: Any) -> Any:
            if context.current() is None:
                given = tree.opened(cotangent)
                return tree.closed(foreign.call_python(backward, given, library=library))
            with follow.replaying(record.saved.copy()):
                return self._backward.__wrapped__(follow.closed(tree.opened(saved)), cotangent)

        return result, pullback, aux


def _example(_: tree.Path, y: Any) -> Any:
    y = foreign.examples(y)
    return y if is_array(y) else None


def _copies(nested: Any) -> Any:
    return tree.map_leaves(lambda _, x: _copy(x, "C"), nested)


def _copy(x: Any, order: Literal["C", "K"]) -> Any:
    return x.copy() if is_on_device(x) else x.copy(order) if isinstance(x, np.ndarray) else x


def saving_record(begun: Record | None = None) -> SavingRecord:
    """For a forward pass. Arrays that are one view of one memory stay so in what it saves."""
    copies: dict[Hashable, Any] = {}

    def copy(x: Any) -> Any:
        if not is_array(x) or isinstance(x, np.generic) or is_constant(x):
            return x
        if (view := view_of(x)) not in copies:
            copies[view] = _copy(x, "K")
        return copies[view]

    return SavingRecord(copy, begun)


def _like(cotangent: Any, result: Any) -> Any:
    """The cotangent, with the nesting, dtypes and layout that the program was compiled for."""

    def convert(path: tree.Path, y: Any) -> Any:
        if y is None or path not in given or y.dtype.kind in "biu":
            return y if y is None else zeros_like(y)
        what = tree.show(("the cotangent", *path))
        array = checked_descriptor(given[path], what)
        if array.shape != y.shape:
            raise ShapeError(f"vjp: {what} has shape {array.shape}, but must be {y.shape}")
        if is_on_device(x := given[path]):
            return x if array.dtype == y.dtype and array.flags.c_contiguous else astype(x, y.dtype)
        return np.asarray(array, y.dtype, order="C")

    try:
        given = tape.matched("vjp", "the cotangent", cotangent, result)
        return tree.map_leaves(convert, result)
    except Error as error:
        raise located(error) from None


def stop_gradient(x: Any) -> Any:
    """`x`, which may be nested, as a constant: no gradient flows back through it."""

    def stop(path: tree.Path, leaf: Any) -> Any:
        if foreign.is_foreign(leaf):
            leaf = foreign.library_of(leaf).without_gradient(leaf)
            return foreign.call_python(lambda view: view.copy(), leaf)
        if not isinstance(leaf, TracedArray):
            return leaf.copy() if is_array(leaf) else leaf
        value = leaf.value
        return record(lambda: StopGradientOp.of(value) if value.dtype.kind in "fcV" else value)

    if context.current() is None:
        return tree.closed(tree.map_leaves(stop, tree.opened(x)))
    return follow.closed(tree.map_leaves(stop, follow.opened(x)))


def checkpoint(fn: Function) -> Function:
    """`fn`, whose intermediate values a gradient computes again instead of keeping them."""
    signature_of(fn, ())

    @functools.wraps(follow.real(fn), updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        with tape.checkpoint() if context.current() else contextlib.nullcontext():
            return follow.call(fn, *args, **kwargs)

    return checkpointed


class custom_vjp:
    """A function with a gradient that is given by `defvjp`, not derived from its body.

    The arguments at `nondiff_argnums` may be any Python values, and get no gradient.
    """

    def __init__(self, fn: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        self._signature = signature_of(fn, ())
        functools.update_wrapper(self, follow.real(fn), updated=())
        self._fn = fn
        self._rules: tuple[Function, Function] | None = None
        numbers = follow.constant(nondiff_argnums)
        self._fixed = [operands.integer(k, "each of nondiff_argnums") for k in numbers]

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`.

        `bwd(*nondiff_args, residuals, cotangent)` gives a tuple with a gradient, or None, for each
        of the other arguments.
        """
        is_replaced, self._rules = self._rules is not None, (fwd, bwd)
        if is_replaced:
            registry.supersede()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.current() is None or not tape.is_differentiating():
            return follow.call(self._fn, *args, **kwargs)
        name = title_of(self._fn)
        if self._rules is None:
            raise TraceError(f"custom_vjp: {name} has no gradient; call {name}.defvjp(fwd, bwd)")
        (fwd, bwd), bound = self._rules, _bound(name, self._signature, args, kwargs)
        if bound.kwargs:
            raise DTypeError(
                f"custom_vjp: {name} cannot have the keyword-only parameter {min(bound.kwargs)}; "
                "make it positional, and list it in nondiff_argnums"
            )
        given = dict(enumerate(bound.args))
        fixed = sorted(set(_positions("custom_vjp", self._fixed, len(given))))
        others = [k for k in given if k not in fixed]
        return tape.custom_call(
            name,
            lambda *values: follow.call(
                fwd, *(given | dict(zip(others, values, strict=True))).values()
            ),
            lambda residuals, grad: follow.call(bwd, *(given[k] for k in fixed), residuals, grad),
            tuple(given[k] for k in others),
            [given[k] for k in fixed],
        )
