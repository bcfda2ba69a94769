"""How the lanes of a warp share the tiles that `kernel.warp_matmul` multiplies.

The lanes stand in a grid. Each has every `rows`-th row of the sums, and in it every `columns`-th
run of columns. The same places serve for a left factor, so that one matmul's sums can be the next
one's factor without leaving their registers.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from opc.dialects.attributes import Array
from opc.dialects.elementwise import CastOp, convert
from opc.dialects.expr import Expr
from opc.dialects.kernel import TILE
from opc.dialects.sources import FullOp
from opc.passes.analysis.matmul_nests import Factor
from opc.passes.gpu.plan import SHARED_BYTES, WIDEST
from opc.runtime.targets import MATRIX_CORES, Feature, Target
from opc.runtime.types.dtypes import F32, DType

GROUP = 4
"""The warps that share a `kernel.group_matmul`."""

GROUP_SHARED_BYTES = 112 << 10
"""With which two blocks fit in a processor that has warp groups."""

_CDNA_SHARED_BYTES = 64 << 10


@dataclass(frozen=True)
class Fragments:
    dtype: DType
    """Of the factors."""
    rows: int
    columns: int
    run: int
    transposes: bool
    """Whether a factor in shared memory may lie along either axis, and not just along its terms."""
    gap: int
    """The elements between lines of shared memory, which put a tile's lines in different banks."""
    in_groups: bool = False
    """Whether they are for `kernel.group_matmul`, whose panels need no gap."""

    @classmethod
    def of(cls, target: Target, dtype: DType) -> Fragments:
        wide = WIDEST // dtype.size
        if dtype.is_half and target.has(Feature.MMA_SYNC):
            return cls(dtype, rows=8, columns=4, run=2, transposes=True, gap=wide)
        columns = target.warp // TILE
        run = TILE // columns
        return cls(dtype, TILE, columns, run, not dtype.is_half, min(run, wide))

    def for_groups(self) -> Fragments:
        return replace(self, gap=0, in_groups=True)

    def lanes(self, row: str, column: str) -> dict[str, Expr]:
        """The axes of the grid, the slower first."""
        axes = [(row, Expr.of(self.rows)), (column, Expr.of(self.columns))]
        return dict(axes[::-1] if self.rows == TILE else axes)


def shared_budget(target: Target) -> int:
    """The bytes with which two blocks fit in a processor, so that one runs as the other waits."""
    return _CDNA_SHARED_BYTES // 2 if target.has(Feature.MFMA) else SHARED_BYTES


def waves_for(target: Target) -> int | None:
    """Held to two waves' registers, AMD's compiler also stops copying MFMA's sums to and fro."""
    return 2 if target.has(Feature.MFMA) else None


def core_dtype(factors: Iterable[Factor], target: Target) -> DType | None:
    """The 16-bit float in which matrix cores can take all of these, if the target has any."""
    ends = [factor.value.owner for factor in factors]
    dtypes = {op.inputs[0].dtype for op in ends if isinstance(op, CastOp)}
    if (
        not target.features & MATRIX_CORES
        or len(dtypes) != 1
        or not (dtype := dtypes.pop()).is_half
    ):
        return None

    def is_narrow(op: object) -> bool:
        if isinstance(op, FullOp):
            return op.array.dtype is F32 and convert(op.scalar(), dtype) == op.scalar()
        return isinstance(op, CastOp) and op.array.dtype is F32

    return dtype if all(map(is_narrow, ends)) else None


def as_operand(factor: Factor, dtype: DType) -> Factor:
    """Before it is widened, if that is the dtype that `core_dtype` gave."""
    if factor.dtype is dtype:
        return factor
    if isinstance(last := factor.value.owner, FullOp):
        narrow = FullOp.make(results=[Array(dtype)], value=last.value)
        return Factor((narrow,), narrow.result)
    assert isinstance(last, CastOp)
    return Factor(tuple(op for op in factor.ops if op is not last), last.args[0])
