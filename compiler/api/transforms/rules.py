"""The ways to change how a gradient is taken: `stop_gradient`, `checkpoint` and `custom_vjp`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

from opc.compiler.api.jit import signature_of
from opc.compiler.api.transforms.deriving import Function, _bound, _positions
from opc.compiler.frontends.python import context, operands
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.operands import TracedArray
from opc.compiler.frontends.python.recording import record
from opc.compiler.frontends.python.transforms import tape
from opc.dialects.nn.base import StopGradientOp
from opc.runtime import foreign, tree
from opc.runtime.errors import DTypeError, TraceError
from opc.runtime.types import registry
from opc.runtime.types.arrays import is_array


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
