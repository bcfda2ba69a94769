"""Named operators. They trace like any other function, and also work on plain arrays."""

from opc.compiler.nn import glu, glu_backward, sigmoid

__all__ = ["glu", "glu_backward", "sigmoid"]
