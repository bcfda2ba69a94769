"""The array API standard's `linalg` extension. Each works on the matrices in the last two axes."""

from __future__ import annotations

from typing import Any, Literal

from opc.compiler.api.functions.wrappers import Axes, computed
from opc.compiler.frontends.python.dispatch.calls import record_view
from opc.compiler.frontends.python.library import linalg
from opc.compiler.frontends.python.library.linalg import norms, products, solving, spectra
from opc.compiler.frontends.python.operations import vectors


@computed("upper")
def cholesky(x: Any, /, *, upper: bool = False) -> Any:
    """The lower triangular `L` for which `L @ L.conj().mT == x`, or its conjugate transpose."""
    return solving.cholesky(x, upper=upper)


@computed("axis")
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross product of vectors of three elements."""
    return products.cross(x1, x2, axis=axis)


@computed()
def det(x: Any, /) -> Any:
    """The determinant."""
    return solving.det(x)


@computed("offset")
def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """The diagonal that is `offset` places above the main one."""
    return record_view(linalg.diagonal, x, offset=offset)


@computed()
def eig(x: Any, /) -> Any:
    """`(eigenvalues, eigenvectors)`, which are complex."""
    return spectra.eig(x)


@computed()
def eigh(x: Any, /) -> Any:
    """`(eigenvalues, eigenvectors)` of a Hermitian matrix, from the least eigenvalue up."""
    return spectra.eigh(x)


@computed()
def eigvals(x: Any, /) -> Any:
    """The eigenvalues, which are complex."""
    return spectra.eig(x)[0]


@computed()
def eigvalsh(x: Any, /) -> Any:
    """The eigenvalues of a Hermitian matrix, from the least up."""
    return spectra.eigh(x)[0]


@computed()
def inv(x: Any, /) -> Any:
    """The inverse. A singular matrix raises `LinAlgError`."""
    return solving.inv(x)


@computed("keepdims", "ord")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str | None = "fro") -> Any:
    """Of the order `"fro"`, `"nuc"`, ±1, ±2 or ±inf."""
    return norms.matrix_norm(x, keepdims=keepdims, ord=ord)


@computed("n")
def matrix_power(x: Any, n: int, /) -> Any:
    """The product of `n` copies of `x`, or of `-n` copies of its inverse."""
    return products.matrix_power(x, n)


@computed()
def matrix_rank(x: Any, /, *, rtol: Any = None) -> Any:
    """How many singular values are above `rtol` times the largest."""
    return spectra.matrix_rank(x, rtol=rtol)


@computed()
def outer(x1: Any, x2: Any, /) -> Any:
    """The product of each element of one vector with each of another."""
    return products.outer(x1, x2)


@computed()
def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    """The pseudo-inverse, in which singular values up to `rtol` times the largest count as 0."""
    return spectra.pinv(x, rtol=rtol)


@computed("mode")
def qr(x: Any, /, *, mode: Literal["reduced", "complete"] = "reduced") -> Any:
    """`(Q, R)`: orthonormal columns, and an upper triangular matrix."""
    return solving.qr(x, mode)


@computed()
def slogdet(x: Any, /) -> Any:
    """`(sign, logabsdet)` of the determinant."""
    return solving.slogdet(x)


@computed()
def solve(x1: Any, x2: Any, /) -> Any:
    """The `x` for which `x1 @ x == x2`. A singular matrix raises `LinAlgError`."""
    return solving.solve(x1, x2)


@computed("full_matrices")
def svd(x: Any, /, *, full_matrices: bool = True) -> Any:
    """`(U, S, Vh)`, from the largest singular value down."""
    return spectra.svd(x, full_matrices)


@computed()
def svdvals(x: Any, /) -> Any:
    """The singular values, from the largest down."""
    return spectra.svdvals(x)


@computed("offset", "dtype")
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal."""
    return linalg.trace(x, offset=offset, dtype=dtype)


@computed("axis", "keepdims", "ord")
def vector_norm(
    x: Any, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Any:
    """Of the elements along those axes, by default all of them."""
    return vectors.vector_norm(x, axis, keepdims, ord)
