"""`opc.vmap`."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from opc.compiler.api.jit import Jitted, signature_of
from opc.compiler.api.transforms.deriving import Function, jitted_like, names_of, remembered
from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.transforms import mapping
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
