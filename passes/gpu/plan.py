"""What the GPU's plans share: how long a vector is, and which accesses can move one at once."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.ir import Operation

from opc.dialects.attributes import Flag
from opc.dialects.base import ArrayOp, Op
from opc.dialects.expr import ZERO, Condition, Expr, Monomial
from opc.dialects.facts import Facts
from opc.dialects.function import DEFAULT_HINT
from opc.dialects.kernel import AccessOp, LoopOp, ParallelOp
from opc.dialects.signature import fresh_name
from opc.passes.analysis.loop_costs import NestAnalysis, inside

BLOCK = 256

MOST_BLOCKS = 1 << 18
"""Far more than run at once, and within every grid limit. Past it, a thread loops over the rest."""

BUSY = 1 << 15
"""Threads that are enough to keep a large GPU's memory busy."""

UNROLL = 4
"""Steps of a long loop whose loads are in flight together."""

SHARED_BYTES = 48 << 10

WIDEST = 16
"""The bytes that one load or store can move."""


@dataclass(frozen=True)
class Variant:
    nest: ParallelOp
    aligned: tuple[Expr, ...] | None = None
    """If it has aligned accesses, the sizes that must be multiples of 16."""
    that: tuple[Condition, ...] = ()
    otherwise: Variant | None = None
    """One that assumes less, to be tried before the one that assumes nothing."""


def power_of_two_above(number: float) -> int:
    return 1 << max(math.ceil(number) - 1, 0).bit_length()


def feared(likely: dict[str, int]) -> dict[str, int]:
    """The same, but a size that has no hint is taken to be long."""
    return {name: 1 << 22 if hint == DEFAULT_HINT else hint for name, hint in likely.items()}


def lanes_left(extent: Expr, vector: Expr, lanes: int, facts: Facts) -> Expr:
    """Of the vector that has this number, before the end of its axis."""
    vectors, rest = extent.split_multiples(Expr.of(lanes))
    if rest == 0:  # Spelled so that a compiler sees that no vector is partial.
        return facts.minimum(vectors - vector, 1) * lanes
    return facts.minimum(extent - vector * lanes, lanes)


def is_innermost(loop: LoopOp) -> bool:
    return not any(isinstance(op, LoopOp) for op in inside(loop))


def arithmetic(ops: Iterable[Operation]) -> int:
    return sum(op.cost for op in ops if isinstance(op, ArrayOp))


class Plan(NestAnalysis):
    width = 1
    """The consecutive threads that work together."""

    waves: int | None = None
    """How many must fit in the registers of one SIMD, if the compiler is to be told."""

    common: Sequence[Op] = ()
    """What goes before its variants, and serves them all."""

    def build(self, block: int, *, fast: bool) -> Variant:
        raise NotImplementedError

    def fresh(self, name: str) -> str:
        return fresh_name(name, self.likely)

    def copy(self) -> tuple[ParallelOp, dict[Operation, Operation]]:
        """A copy of the nest, and the copy of each operation in it."""
        nest = self.nest.clone()
        return nest, dict(zip(self.nest.walk(), nest.walk(), strict=True))

    def elements(self, access: AccessOp) -> int:
        """About how many different ones the access touches."""
        around = (self.nest, *(loop for loop in self.loops if loop.is_ancestor(access)))
        axes = (axis for loop in around for axis in loop.over.data)
        return math.prod(self.length(size) for name, size in axes if name in self.uses[access])

    def along(self, axis: str, ops: Iterable[Operation]) -> list[AccessOp]:
        """The accesses that step through memory an element at a time along the axis."""
        found = (op for op in ops if isinstance(op, AccessOp))
        return [op for op in found if self.stride(op, axis) == op.element.dtype.size]

    def traffic(self, axis: str, ops: Iterable[Operation]) -> int:
        """The elements that are touched in order along the axis, forwards or backwards."""
        found = (op for op in ops if isinstance(op, AccessOp))
        return sum(self.elements(op) for op in found if self.is_contiguous(op, axis))

    def vector_lanes(self, runs: Mapping[AccessOp, str], ops: Iterable[Operation]) -> int:
        """As many as fill the widest access to the largest arrays; or 1, if those are not aligned.

        `runs` has the accesses that would move vectors, each with its axis.
        """
        most = max(map(self.elements, runs), default=0)
        largest = [access for access in runs if 2 * self.elements(access) > most]
        size = max((access.element.dtype.size for access in largest), default=WIDEST)
        # A vector of narrow elements may be computed in wider ones, but not in many registers.
        lanes = min(WIDEST // size, 2 * self.lanes(ops))
        can_align = all(
            self.alignment_needs(access, runs[access], lanes) is not None for access in largest
        )
        return lanes if can_align else 1

    def align(
        self, runs: Mapping[AccessOp, str], lanes: int, copies: Mapping[Operation, Operation]
    ) -> tuple[Expr, ...] | None:
        """Marks the copies of the accesses that can be aligned, and gives what that rests on."""
        needs = {access: self.alignment_needs(access, axis, lanes) for access, axis in runs.items()}
        aligned = {access: sizes for access, sizes in needs.items() if sizes is not None}
        if lanes == 1 or not aligned:
            return None
        for access in aligned:
            copies[access].properties["aligned"] = Flag(True)
        return tuple(dict.fromkeys(size for sizes in aligned.values() for size in sizes))

    def alignment_needs(self, access: AccessOp, axis: str, lanes: int) -> list[Expr] | None:
        """Sizes that align each vector if they are multiples of 16; None if no sizes would."""
        if not access.element.dtype.fits_lane:
            return None
        alignment = min(lanes * access.element.dtype.size, WIDEST)
        changing = self.variables | self.data_indices.keys()
        steps: dict[Monomial, Expr] = defaultdict(lambda: ZERO)
        for monomial, coefficient in access.offset.data.substitute({axis: 0}).terms:
            moving = tuple(f for f in monomial if Expr.of(f).names & changing)
            fixed = tuple(f for f in monomial if f not in moving)
            steps[moving] += Expr({fixed: coefficient % alignment})
        uneven = [step for step in steps.values() if step != 0]
        if any(step.is_constant for step in uneven):
            return None
        return [step * (WIDEST // alignment) for step in uneven]
