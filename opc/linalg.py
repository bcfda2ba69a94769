"""Linear algebra, as the array API standard has it. These trace, and also work on plain arrays."""

from opc.runtime.errors import LinAlgError
from opc.runtime.system import forks as _forks

with _forks.importing(__name__):
    from opc.compiler.api.functions import matmul, matrix_transpose, tensordot, vecdot
    from opc.compiler.api.linalg import (
        cholesky,
        cross,
        det,
        diagonal,
        eig,
        eigh,
        eigvals,
        eigvalsh,
        inv,
        matrix_norm,
        matrix_power,
        matrix_rank,
        outer,
        pinv,
        qr,
        slogdet,
        solve,
        svd,
        svdvals,
        trace,
        vector_norm,
    )

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
