"""ONNX's operators, a file for each family."""

from opc.compiler.frontends.onnx.operators import (  # noqa: F401  Each fills the table.
    contrib,
    control,
    detection,
    elementwise,
    fourier,
    grids,
    indexing,
    matmuls,
    norms,
    quantization,
    random,
    ranges,
    recurrent,
    reductions,
    resize,
    selection,
    shapes,
    windows,
)
from opc.compiler.frontends.onnx.operators.expanded import CHOICES, EXPANDED
from opc.compiler.frontends.onnx.operators.table import NEWEST, OLDEST, OPERATORS

__all__ = ["CHOICES", "EXPANDED", "NEWEST", "OLDEST", "OPERATORS"]
