"""The `graph` dialect: pure operations on whole arrays, and the function around them."""

from xdsl.ir import Dialect

from opc.dialects import (
    attributes,
    backward,
    chain,
    complex_parts,
    control,
    custom,
    elementwise,
    fourier,
    function,
    gufunc,
    indexed,
    linalg,
    masks,
    matmul,
    order,
    philox,
    reductions,
    reinterpret,
    signature,
    sources,
    special,
    views,
)
from opc.dialects.operators import ROWS

GRAPH = Dialect(
    "graph",
    [
        *function.OPERATIONS,
        *control.OPERATIONS,
        *sources.OPERATIONS,
        *map(elementwise.operation, ROWS),
        *elementwise.OPERATIONS,
        *complex_parts.OPERATIONS,
        *views.OPERATIONS,
        *reductions.OPERATIONS,
        *reinterpret.OPERATIONS,
        *indexed.OPERATIONS,
        *masks.OPERATIONS,
        *order.OPERATIONS,
        *matmul.OPERATIONS,
        *fourier.OPERATIONS,
        *linalg.OPERATIONS,
        *backward.OPERATIONS,
        *chain.OPERATIONS,
        *special.OPERATIONS,
        *philox.OPERATIONS,
        *custom.OPERATIONS,
        *gufunc.OPERATIONS,
    ],
    [*attributes.ATTRIBUTES, signature.Parameters, signature.Hints],
)
