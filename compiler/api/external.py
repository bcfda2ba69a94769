"""`opc.external`: the way out for a function that opc cannot compile."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python.external import External
from opc.compiler.frontends.python.interpreter import follow


def external(
    fn: Callable[..., Any], signature: str, *, dtype: Any = None, batched: bool = False
) -> Callable[..., Any]:
    """`fn`, as a function that compiled code calls between its kernels, with real NumPy arrays.

    `signature` gives the shapes of its operands and results, as for a gufunc: `"(n,n),(n)->(n)"`.
    It is called for each index of any further leading axes; or if `batched`, once with all of them.
    `dtype` is that of its results, or a tuple with each one's. By default it is the operands'.
    """
    return External(
        follow.untraced(fn, "opc.external"), *follow.constant((signature, dtype, batched))
    )
