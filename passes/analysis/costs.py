"""The cost model that fusion and scheduling share.

The unit is one vector instruction's work on one element. The figures need only be right in
proportion: they choose between programs that give the same result.
"""

from opc.dialects.expr import Expr

ACCESS = 1
"""Loading or storing an element beside its neighbours."""

SCATTERED = 24
"""The same, one lane at a time."""

SCALAR = 4
"""What a unit of work costs in a loop that takes one element at a time."""

BYTE = 6
"""Writing a byte of a temporary, and reading it back."""

LAUNCH = 50_000
"""One more kernel."""

KERNEL_SIZE = 1000
"""The most scalar operations in a kernel. A C compiler's time grows faster than their number."""

CONCAT_SIZE = 16
"""What a concat counts towards that. Each of its cuts has the whole kernel walked again."""

KERNEL_PIECES = 512
"""The most pieces that a kernel joins. Each has its own code, even if it is only copied."""

KERNEL_STORES = 24
"""The most arrays that one loop writes. Past this, they evict each other from the cache."""

KERNEL_REDUCTIONS = 12
"""The most reductions in a kernel. Each may compute again all that came before it."""

KERNEL_MATMULS = 4
"""The most matmuls in a kernel. Each keeps a tile of sums in the cache."""

MATMUL_TILE = 128
"""About how many rows or columns of a matmul share one evaluation of an operand."""

MASKED_RUN = 16
"""The fewest elements in a row for which one test of a mask is cheap."""

ENOUGH_ROWS = 8
"""With fewer, a kernel that gives whole rows to threads leaves some idle."""

ENOUGH_GPU_ROWS = 256
"""The same, for a kernel that gives whole rows to a GPU's blocks."""

ONE_THREAD = 1 << 15
"""Elements that are not worth sharing among threads."""

TINY = 16
"""The most elements in an array that a loop keeps in scalar registers."""


def is_tiny(size: Expr) -> bool:
    return size.is_constant and size.offset <= TINY


MOST_SPARE = 1 << 28
"""Bytes that may be set aside for a size that may never come. More are taken when needed."""
