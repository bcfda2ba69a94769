"""The `nn` dialect: named operators, each with its rules, meaning, decomposition and gradient."""

from xdsl.ir import Dialect

from opc.dialects.nn import activations, base, gated, norms, positions, products, softmax
from opc.dialects.nn.base import CompositeOp, NamedOp

__all__ = ["NN", "CompositeOp", "NamedOp"]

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
    ],
)
