"""`opc.vjp`. Outside a trace, it saves what its pullback will need."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from opc.compiler.api.functions import astype, zeros_like
from opc.compiler.api.jit import signature_of
from opc.compiler.api.transforms.deriving import Function, jitted_like, names_of, remembered
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.constants import is_constant
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.overlap import view_of
from opc.compiler.frontends.python.locations import located
from opc.compiler.frontends.python.transforms import tape
from opc.runtime import foreign, tree
from opc.runtime.calls.script import Record, SavingRecord
from opc.runtime.errors import Error, ShapeError
from opc.runtime.types.arrays import checked_descriptor, is_array, is_on_device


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
