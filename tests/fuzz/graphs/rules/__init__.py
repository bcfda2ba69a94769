"""Each rule writes one line of a graph, as a NumPy expression over the operand `s.x`.

A line that NumPy refuses is dropped. One that may round differently from NumPy is `Near`.
"""

from fuzz.graphs.rules import elementwise, indexing, matrices, rows, transforms  # noqa: F401
from fuzz.graphs.rules.table import RULES, Gradient, Near

__all__ = ["RULES", "Gradient", "Near"]
