"""The cost model that fusion and scheduling share.

The unit is one vector instruction's work on one element. The figures need only be right in
proportion: they choose between programs that give the same result.
"""

from dataclasses import dataclass

from opc.dialects.expr import Expr
from opc.runtime.targets import Target
from opc.runtime.types.dtypes import DType

ACCESS = 1
"""Loading or storing an element beside its neighbours."""

SCATTERED = 24
"""The same, one lane at a time."""

ENOUGH_ROWS = 8
"""With fewer, a kernel that gives whole rows to threads leaves some idle on any machine."""


@dataclass(frozen=True)
class Prices:
    """What fusion weighs against repeated work, on one kind of machine."""

    byte: int
    """Writing a byte of a temporary, and reading it back."""
    launch: int
    """One more kernel."""
    scalar: int
    """A unit of work in a loop that takes one element at a time."""
    enough_rows: int
    """With fewer, a kernel that gives whole rows to threads or blocks leaves some idle."""
    sections: int
    """The most equal sections in which a result is stored, to join a kernel of their shape."""


CPU = Prices(byte=6, launch=50_000, scalar=4, enough_rows=ENOUGH_ROWS, sections=1)

GPU = Prices(byte=16, launch=5_000_000, scalar=1024, enough_rows=256, sections=8)
"""From the vendors' data sheets, with a float32 FMA on one lane as the unit:

            Units/s    Bytes/s    Units/byte
    A100     9.7e12    2.0e12      5
    MI250X    24e12    3.3e12      7
    MI300X    41e12    5.3e12      8
    H100      33e12    3.4e12     10

A temporary moves each byte twice. A launch takes about 2 us, and is priced at a tenth of the peak,
since a kernel so short that its launch matters does not fill the device.
"""


def prices(target: Target) -> Prices:
    return GPU if target.is_gpu else CPU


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

ONE_THREAD = 1 << 15
"""Elements that are not worth sharing among threads."""

TINY = 16
"""The most elements in an array that a loop keeps in scalar registers."""


def is_atomic(kind: str, dtype: DType) -> bool:
    """Whether a GPU gives each value of such a scatter a thread, which adds it atomically."""
    return kind == "sum" and dtype.is_integer and dtype.size >= 4


def is_tiny(size: Expr) -> bool:
    return size.is_constant and size.offset <= TINY


MOST_SPARE = 1 << 28
"""Bytes that may be set aside for a size that may never come. More are taken when needed."""
