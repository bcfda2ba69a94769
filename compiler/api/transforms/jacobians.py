"""`opc.jacobian`, `opc.jacfwd` and `opc.hessian`."""

from __future__ import annotations

from typing import Any

from opc.compiler.api.jit import Jitted
from opc.compiler.api.transforms.deriving import Argnums, Function, Partial, derived
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.transforms import jacobians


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
