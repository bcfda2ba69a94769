"""`np.linalg`. Its plain products and its norms of vectors are with the others of their kinds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from opc.compiler.frontends.python.library.linalg import norms, products, solving, spectra
from opc.compiler.frontends.python.operations import reductions, selection
from opc.dialects.builder import Value


def diagonal(x: Any, /, *, offset: Any = 0) -> Value:
    return selection.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Value:
    return reductions.reduce("sum", diagonal(x, offset=offset), -1, dtype)


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.linalg.cholesky: solving.cholesky,
    np.linalg.cond: norms.cond,
    np.linalg.cross: products.cross,
    np.linalg.det: solving.det,
    np.linalg.eig: spectra.eig,
    np.linalg.eigh: spectra.eigh,
    np.linalg.eigvals: lambda a: spectra.eig(a)[0],
    np.linalg.eigvalsh: lambda a, UPLO="L": spectra.eigh(a, UPLO)[0],
    np.linalg.inv: solving.inv,
    np.linalg.lstsq: spectra.lstsq,
    np.linalg.matrix_norm: norms.matrix_norm,
    np.linalg.matrix_rank: spectra.matrix_rank,
    np.linalg.multi_dot: products.multi_dot,
    np.linalg.norm: norms.norm,
    np.linalg.outer: products.outer,
    np.linalg.pinv: spectra.pinv,
    np.linalg.qr: solving.qr,
    np.linalg.slogdet: solving.slogdet,
    np.linalg.solve: solving.solve,
    np.linalg.svd: spectra.svd,
    np.linalg.svdvals: spectra.svdvals,
    np.linalg.tensorinv: solving.tensorinv,
    np.linalg.tensorsolve: solving.tensorsolve,
    np.linalg.trace: trace,
}

VIEWS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.linalg.diagonal: diagonal,
    np.linalg.matrix_power: products.matrix_power,  # The first power is the array itself.
}
