"""Puts the kernel together: each sweep in turn, and then the stores."""

from opc.dialects.kernel import TILE
from opc.passes.gpu.attention.rows import Rows
from opc.passes.gpu.attention.sizes import AttentionSizes, Tiling
from opc.passes.gpu.attention.sweeps import SweepLoop
from opc.passes.gpu.plan import Variant


class AttentionPlan(AttentionSizes):
    def build(self, block: int, *, fast: bool) -> Variant:
        assert block == self.width, "a kernel with attention has no other nest"
        # The variants share their registers, and unaligned loads take more of them.
        tiling = self.tiling if fast else Tiling(self.tiling.warps, TILE, TILE, self.fragments)
        rows = Rows(self, tiling, is_aligned=fast)
        sweeps = [op for sweep in self.sweeps for op in SweepLoop(rows, sweep).ops()]
        return rows.finish([*sweeps, *rows.stores()])
