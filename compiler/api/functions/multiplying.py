"""Matmuls and tensor contractions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opc.compiler.api.functions.wrappers import computed
from opc.compiler.frontends.python import context
from opc.compiler.frontends.python.dispatch.calls import record_einsum
from opc.compiler.frontends.python.operations import einsum as tracing
from opc.compiler.frontends.python.operations import matmuls


@computed()
def matmul(x1: Any, x2: Any, /) -> Any:
    """`x1 @ x2`: multiplies the matrices in the last two axes. The other axes broadcast."""
    return matmuls.matmul(x1, x2)


@computed("axes")
def tensordot(x1: Any, x2: Any, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Any:
    """Sums products over the last `axes` of `x1` and the first of `x2`, or over two lists."""
    return matmuls.tensordot(x1, x2, axes)


def einsum(*operands: Any, out: Any = None) -> Any:
    """As `numpy.einsum`, such as `einsum("bij,jk->bik", x, w)`. It picks the cheapest order."""
    if context.current() is not None:
        return record_einsum(*operands, out=out)
    return _einsum(*tracing.with_subscripts(operands), **({} if out is None else {"out": out}))


_einsum = computed()(tracing.einsum)
