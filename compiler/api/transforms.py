"""`opc.vmap`, `opc.jvp` and the Jacobians. As `opc.grad` does, they compile outside a trace."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from opc.compiler.api.gradients import (
    Argnums,
    Function,
    Partial,
    derived,
    jitted_like,
    names_of,
    remembered,
)
from opc.compiler.api.jit import Jitted, signature_of
from opc.compiler.frontends.python import context, jacobians, mapping, operands, tape
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.runtime import tree
from opc.runtime.errors import DTypeError, ShapeError


def vmap(
    fn: Function,
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
) -> Jitted:
    """`fn` for each member of a batch, with the results stacked.

    `in_axes` is the axis of the positional arguments along which the members lie, or a tuple with
    one for each argument. None passes an argument whole, and a nested argument may have axes that
    are nested alike. Keyword arguments are mapped along axis 0. `out_axes` says likewise where the
    results get their new axis. `axis_size` is the number of members, if no argument gives it.
    `axis_name` is JAX's label for collective operations. opc has none, so nothing refers to it.
    """
    signature, name = signature_of(fn, ()), title_of(fn)
    in_axes, out_axes = _axes("in_axes", in_axes), _axes("out_axes", out_axes)
    if axis_size is not None and not context.current():
        axis_size = operands.integer(axis_size, "vmap's axis_size")
    if isinstance(in_axes, dict):
        raise DTypeError(
            "vmap: in_axes must be an axis, None, or a tuple with one for each argument"
        )

    def mapped(*args: Any, **kwargs: Any) -> Any:
        axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
        if len(axes) != len(args):
            raise ShapeError(
                f"vmap: in_axes has {len(axes)} item(s), but {name} is given {len(args)} "
                "positional argument(s)"
            )
        if twice := kwargs.keys() & (names := names_of(signature, len(args))):
            raise DTypeError(f"{name}{signature}: multiple values for argument {min(twice)!r}")
        arguments = dict(zip(names, zip(args, axes, strict=True), strict=True))
        arguments |= {key: (value, 0) for key, value in kwargs.items()}

        def call(values: list[Any]) -> Any:
            keywords = dict(zip(kwargs, values[len(args) :], strict=True))
            return follow.call(fn, *values[: len(args)], **keywords)

        return mapping.vmap(name, fn, arguments, call, out_axes, axis_size)

    mapped.__name__ = mapped.__qualname__ = f"vmap_{name}"
    mapped.__doc__ = f"`opc.vmap` of `{name}`."
    key = "vmap", repr((in_axes, out_axes)), axis_size
    return remembered(fn, key, lambda: jitted_like(fn, mapped))


def _axes(what: str, given: Any) -> Any:
    """As a tree of integers and None."""

    def axis(_: tree.Path, leaf: Any) -> int | None:
        return None if leaf is None else operands.integer(leaf, f"each of vmap's {what}")

    nested = follow.opened(given, lifts=False) if context.current() else tree.opened(given)
    return tree.map_leaves(axis, follow.constant(nested))


def jvp(
    fn: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(fn(*primals), its derivative along tangents)`, and then `aux` if `fn` returns that too.

    `tangents` is nested like `primals`, and the derivative like the result.
    """
    signature, has_aux = signature_of(fn, ()), bool(follow.constant(has_aux))

    def forward(primals: Any, tangents: Any) -> tuple[Any, ...]:
        primals, tangents = follow.unpacked(primals), follow.unpacked(tangents)
        for x in (primals, tangents):
            if not isinstance(x, tuple | list) or len(x) != len(primals):
                raise DTypeError(
                    "jvp: primals and tangents must be tuples, with an item for each argument"
                )
        names = names_of(signature, len(primals))
        named = (dict(zip(names, x, strict=True)) for x in (primals, tangents))
        found = tape.jvp(lambda *args: follow.call(fn, *args), *named, has_aux=has_aux)
        return found if has_aux else found[:2]

    if context.current():
        return forward(primals, tangents)
    forward.__name__ = forward.__qualname__ = f"jvp_{title_of(fn)}"
    compiled = remembered(fn, ("jvp", has_aux), lambda: jitted_like(fn, forward))
    return compiled(primals, tangents)  # type: ignore[no-any-return]


def jacobian(
    fn: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jitted:
    """A function that gives the derivative of each element of `fn` in each of an argument's.

    Its axes are the result's and then the argument's. It is found by rows, in reverse mode, which
    suits a result that is smaller than the argument. `argnums` and `has_aux` are as for `grad`.
    `holomorphic` promises that a complex function has a complex derivative, and asks for that.
    """
    return _jacobian("jacobian", fn, argnums, has_aux, holomorphic)


def jacfwd(
    fn: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jitted:
    """Like `jacobian`, but by columns, in forward mode. That suits a small argument."""
    return _jacobian("jacfwd", fn, argnums, has_aux, holomorphic)


jacrev = jacobian


def hessian(
    fn: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jitted:
    """A function that gives the second derivatives of `fn`: `jacfwd` of its `jacobian`."""
    return jacfwd(jacobian(fn, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _jacobian(
    operation: str, fn: Function, argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Jitted:
    is_forward, holomorphic = operation == "jacfwd", bool(follow.constant(holomorphic))

    def differentiate(partial: Partial, has_aux: bool) -> Any:
        found, aux = jacobians.jacobian(
            operation, *partial, has_aux=has_aux, is_forward=is_forward, is_holomorphic=holomorphic
        )
        return (found, aux) if has_aux else found

    return derived(operation, fn, argnums, has_aux, differentiate, holomorphic)
