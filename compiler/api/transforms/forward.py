"""`opc.jvp`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opc.compiler.api.jit import signature_of
from opc.compiler.api.transforms.deriving import Function, jitted_like, names_of, remembered
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.function import title_of
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.transforms import tape
from opc.runtime.errors import DTypeError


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
