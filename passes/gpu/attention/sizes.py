"""Chooses how many rows and keys fit in registers and in shared memory."""

from __future__ import annotations

import itertools
import math
from contextlib import ExitStack, closing
from dataclasses import dataclass

from xdsl.ir import SSAValue

from opc.dialects.expr import Expr
from opc.dialects.facts import Facts
from opc.dialects.kernel import PANEL, TILE, ParallelOp
from opc.passes.analysis.attention_nests import AttentionNest, IrregularNestError, Reduction
from opc.passes.analysis.online_softmax import Sweep, merged_sweeps
from opc.passes.gpu.fragments import (
    GROUP,
    GROUP_SHARED_BYTES,
    Fragments,
    core_dtype,
    shared_budget,
    waves_for,
)
from opc.passes.gpu.plan import BLOCK, SHARED_BYTES, Plan, power_of_two_above
from opc.passes.gpu.scratch import scratch
from opc.passes.gpu.staging import Ring, slice_size
from opc.runtime.targets import Feature, Target
from opc.runtime.types.dtypes import F32

_REGISTERS = 160
"""For a lane's share of the tiles. The rest of its 255 hold addresses and what it is computing."""


@dataclass(frozen=True)
class Slice:
    """A matmul's right factor, for one step's keys."""

    value: SSAValue
    features: Expr
    is_transposed: bool
    """Whether it needs a copy of its own, which lies along the keys."""

    def size(self, tiling: Tiling) -> int:
        lengths = tiling.keys, padded(self.features)
        return slice_size(tiling.fragments, *lengths[:: -1 if self.is_transposed else 1])


@dataclass(frozen=True)
class Tiling:
    warps: int
    warp_rows: int
    keys: int
    """In one step."""
    fragments: Fragments

    @property
    def slots(self) -> int:
        """Copies go straight to shared memory, so they need a place beside the slice in use."""
        return 2 if self.fragments.in_groups else 1


def padded(features: Expr) -> int:
    return -(-features.offset // TILE) * TILE


class AttentionSizes(Plan):
    def __init__(
        self,
        nest: ParallelOp,
        target: Target,
        facts: Facts,
        likely: dict[str, int],
        scope: ExitStack,
    ) -> None:
        super().__init__(nest, target, facts, likely)
        self.parts = parts = scope.enter_context(closing(AttentionNest(self.fresh)))
        parts.take(nest)
        self.sweeps = merged_sweeps(parts)
        self.data_indices = {name: parts.names[op] for name, op in parts.indices.items()}
        self.variables |= {parts.key, parts.feature}
        self.likely |= dict.fromkeys((parts.key, parts.feature, *parts.indices), 0)
        self.features = {x: x.extent for x in parts.scores} | parts.widths
        if not all(n.is_constant for n in (*self.features.values(), *filter(None, parts.stores))):
            raise IrregularNestError("its heads have no fixed size")
        factors = (parts.factor(x) for matmul in self.features for x in matmul.operands)
        self.fragments = Fragments.of(target, core_dtype(factors, target) or F32)
        self.tiling = self._in_groups() or self._in_warps()
        self.width, dtype = self.tiling.warps * target.warp, self.fragments.dtype
        if self.width == BLOCK and dtype.is_half and self._is_roomy(self.tiling):
            self.waves = waves_for(target)
        count = self._shared_bytes(self.tiling) // dtype.size
        self.shared = scratch("slices", dtype, count, shared=True)
        self.common = [self.shared]

    def scores_in(self, sweep: Sweep) -> list[Reduction]:
        read = {each for member in sweep.members for each in self.parts.read_by(member)}
        return [score for score in self.parts.scores if score in read]

    def slices_in(self, sweep: Sweep) -> dict[Reduction, Slice]:
        is_transposed = dict.fromkeys(self.scores_in(sweep), False)
        outputs = (x for x in sweep.members if x in self.parts.widths)
        is_transposed |= dict.fromkeys(outputs, not self.fragments.transposes)
        return {x: Slice(x.operands[1], self.features[x], t) for x, t in is_transposed.items()}

    def ring(self, tiling: Tiling) -> Ring:
        """The sweeps take turns with it."""
        slices = (set(self.slices_in(sweep).values()) for sweep in self.sweeps)
        return Ring(max(sum(each.size(tiling) for each in some) for some in slices), tiling.slots)

    def _shared_bytes(self, tiling: Tiling) -> int:
        return self.ring(tiling).size * tiling.slots * self.fragments.dtype.size

    def _lengths(self) -> tuple[int, int, int]:
        """The likely heads, rows and keys."""
        *batch, rows = (self.length(self.extents[x]) for x in (*self.parts.batch, self.parts.row))
        return math.prod(batch), rows, max(self.length(sweep.extent) for sweep in self.sweeps)

    def _in_groups(self) -> Tiling | None:
        """For a warp group, if the features fill its panels."""
        _, rows, keys = self._lengths()
        if not (self.target.has(Feature.WGMMA) and self.fragments.dtype.is_half):
            return None
        if min(rows, keys) <= PANEL // 2 or any(padded(n) % PANEL for n in self.features.values()):
            return None
        # With one group to a block, the blocks of a processor are free to be in different phases.
        steps = (2 * PANEL, PANEL) if keys > PANEL else (PANEL,)
        tilings = (Tiling(GROUP, TILE, step, self.fragments.for_groups()) for step in steps)
        return next(filter(self._is_roomy, tilings), None)

    def _in_warps(self) -> Tiling:
        """The largest that fits."""
        heads, rows, longest = self._lengths()
        sizes, options = list(itertools.product((2 * TILE, TILE), (4 * TILE, 2 * TILE, TILE))), []
        # Without matrix cores each tile is a hundred instructions, all of which are unrolled.
        for warp_rows, keys in sizes if self.fragments.dtype.is_half else sizes[-1:]:
            warps = min(max(power_of_two_above(rows / warp_rows), 2), BLOCK // self.target.warp)
            blocks = heads * math.ceil(rows / warp_rows / warps)
            is_wasteful = warp_rows > TILE and (blocks < self.target.cores or keys == TILE)
            is_wasteful |= keys > TILE and keys >= 2 * longest
            tiling = Tiling(warps, warp_rows, keys, self.fragments)
            if not is_wasteful and self._shared_bytes(tiling) <= SHARED_BYTES:
                options.append(tiling)
        if not options:
            raise IrregularNestError("its keys and values do not fit in shared memory")
        return next(filter(self._is_roomy, options), options[-1])

    def _is_roomy(self, tiling: Tiling) -> bool:
        budget = shared_budget(self.target)
        if tiling.fragments.in_groups:
            budget = GROUP_SHARED_BYTES - GROUP * TILE * self._query_bytes()
        return self._shared_bytes(tiling) <= budget and self._registers(tiling) <= _REGISTERS

    def _query_bytes(self) -> int:
        """Of the scores' left factors, for each row."""
        queries = {(x.operands[0], padded(x.extent)) for x in self.parts.scores}
        return self.fragments.dtype.size * sum(length for _, length in queries)

    def _registers(self, tiling: Tiling) -> float:
        size = self.fragments.dtype.size
        kept = 0 if tiling.fragments.in_groups else self._query_bytes()
        kept += F32.size * sum(map(padded, self.parts.widths.values()))

        def in_step(sweep: Sweep) -> float:
            """Bytes for each key. Where the keys end within a step, each has its own index."""
            is_ragged = self.facts.mod(sweep.extent, tiling.keys) != 0
            scores = (F32.size * (len(self.scores_in(sweep)) + is_ragged) + size) * tiling.warp_rows
            features = sum(padded(x.features) for x in set(self.slices_in(sweep).values()))
            return scores + (0 if tiling.fragments.in_groups else size * features / tiling.warps)

        in_warp = kept * tiling.warp_rows + tiling.keys * max(map(in_step, self.sweeps))
        return in_warp / self.target.warp / F32.size
