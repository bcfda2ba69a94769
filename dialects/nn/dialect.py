"""Every named operator, for what reads their text. Tracing imports only those that it uses."""

from xdsl.ir import Dialect

from opc.dialects.nn import (
    activations,
    base,
    convolutions,
    gated,
    norms,
    pools,
    positions,
    products,
    softmax,
)

NN = Dialect(
    "nn",
    [
        *base.OPERATIONS,
        *activations.OPERATIONS,
        *gated.OPERATIONS,
        *softmax.OPERATIONS,
        *norms.OPERATIONS,
        *positions.OPERATIONS,
        *products.OPERATIONS,
        *convolutions.OPERATIONS,
        *pools.OPERATIONS,
    ],
)
