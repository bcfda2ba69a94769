"""Fits each kernel to a GPU.

A nest gets up to three variants. The first may assume aligned arrays, rows that fit in registers
and 32-bit indices, all of which the host tests before the launch. The last assumes nothing.
"""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass, field

from xdsl.ir import Operation

from opc.dialects.attributes import Flag, Int, Size, Texts, array_of
from opc.dialects.expr import ZERO, Condition, Expr, apply, ceil_div, equal, product
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.kernel import IfOp, LaunchOp, ParallelOp, StoreOp, TestOp, accesses, launches
from opc.dialects.signature import fresh_name
from opc.passes.analysis.attention_nests import IrregularNestError
from opc.passes.analysis.matmul_nests import MatmulNest, has_matmuls, has_scores
from opc.passes.base import TargetPass
from opc.passes.gpu import matrix_cores
from opc.passes.gpu.attention.plan import AttentionPlan
from opc.passes.gpu.counts import CountPlan
from opc.passes.gpu.fragments import core_dtype
from opc.passes.gpu.matmuls import MatmulPlan
from opc.passes.gpu.plan import BLOCK, MOST_BLOCKS, SHARED_BYTES, Plan, Variant
from opc.passes.gpu.reach import NARROW, reach
from opc.passes.gpu.scans import ScanPlan, is_scan
from opc.passes.gpu.sweeps import merge_sweeps
from opc.passes.gpu.teams import TeamPlan
from opc.passes.gpu.threads import ThreadPlan
from opc.passes.gpu.tiles import SharedTilePlan
from opc.passes.loops.nests import is_formula, serialize
from opc.runtime import targets
from opc.runtime.errors import DeviceError
from opc.runtime.targets import Target

_LOOP_BLOCK = 64
"""Threads that each run a loop are few, so smaller blocks spread them over more of the device."""


@dataclass(frozen=True)
class ScheduleGpu(TargetPass):
    """Deals each loop nest to a GPU's threads, warps and blocks."""

    name = "schedule-gpu"

    target: Target = field(default_factory=lambda: targets.parse("hip"))

    def run(self, func: FuncOp) -> None:
        target, facts, likely = self.target, func.facts(), func.likely_values()
        if not target.is_gpu:
            raise DeviceError(f"{self.name} needs a GPU target, such as hip or cuda")
        for launch in launches(func):
            if launch.inlined and not is_formula(launch):
                _schedule_loops(launch, facts)
            elif launch.chunks is None:
                with ExitStack() as scope:
                    _schedule(launch, _plans(launch, target, facts, likely, scope), target, facts)


def _schedule_loops(launch: LaunchOp, facts: Facts) -> None:
    """A kernel that holds a program's own loops has a thread for each iteration of its nest."""
    top, *inner = (op for op in launch.walk() if isinstance(op, ParallelOp))
    for nest in reversed(inner):
        serialize(nest)
    iterations = product(facts.maximum(extent, 0) for extent in top.extents.values())
    launch.threads = Int(_LOOP_BLOCK)
    launch.chunks = Size(facts.minimum(ceil_div(iterations, _LOOP_BLOCK), MOST_BLOCKS))


def _plans(
    launch: LaunchOp, target: Target, facts: Facts, likely: dict[str, int], scope: ExitStack
) -> list[Plan]:
    plans: list[Plan] = []
    budget = SHARED_BYTES
    for nest in (op for op in launch.walk() if isinstance(op, ParallelOp)):
        given = nest, target, facts, likely
        if has_matmuls(nest):
            factors = (x for each in MatmulNest(nest).matmuls for x in (each.left, each.right))
            narrow = core_dtype(factors, target)
            plans.append(matrix_cores.plan_for(*given, narrow) if narrow else MatmulPlan(*given))
        elif has_scores(nest):
            try:
                plans.append(AttentionPlan(*given, scope))
            except IrregularNestError as reason:
                note = f"each thread takes a whole row of this attention, since {reason}"
                launch.notes = Texts((*(launch.notes.data if launch.notes else ()), note))
                plans.append(ThreadPlan(*given))
        elif (counts := CountPlan(*given)).addition():
            plans.append(counts)
        elif is_scan(nest):
            plans.append(ScanPlan(*given))
        elif any(op.regions for op in nest.block.ops):
            merge_sweeps(nest, facts)
            teams = TeamPlan(*given)
            plans.append(teams if teams.pays else ThreadPlan(*given))
        else:
            tiles = SharedTilePlan(*given, budget)
            budget -= tiles.shared_bytes
            plans.append(tiles if tiles.transposed else ThreadPlan(*given))
    return plans


def _schedule(launch: LaunchOp, plans: list[Plan], target: Target, facts: Facts) -> None:
    # Threads that span several warps meet at barriers, so they must be the whole block.
    block = max((plan.width for plan in plans if plan.width > target.warp), default=BLOCK)
    most = Expr.of(MOST_BLOCKS)
    if any(isinstance(op, IfOp) for op in launch.block.ops):
        # The extents of a nest whose condition fails say nothing, even if there is nothing to do.
        written = {access.buffer for access in accesses(launch) if isinstance(access, StoreOp)}
        most = apply("min", most, sum((array_of(buffer).size for buffer in written), ZERO))

    tests: dict[object, TestOp] = {}
    threads = [ZERO]
    for plan in plans:
        fast = plan.build(block, fast=True)
        threads.append(product(fast.nest.extents.values()))
        assert plan.nest.parent is not None
        made = [*plan.common, *_variants(plan, fast, block, tests)]
        plan.nest.parent.insert_ops_before(made, plan.nest)
        plan.nest.parent.erase_op(plan.nest)
    if first := launch.block.first_op:
        launch.block.insert_ops_before(list(tests.values()), first)
    blocks = (facts.simplify(apply("max", *threads)) + block - 1) // block
    launch.chunks, launch.threads = Size(facts.minimum(blocks, most)), Int(block)
    launch.waves = next((Int(plan.waves) for plan in plans if plan.waves), None)


def _variants(
    plan: Plan, fast: Variant, block: int, tests: dict[object, TestOp]
) -> list[Operation]:
    """What replaces the nest. A test that is not among `tests` yet is added to them."""
    made: list[Operation] = []
    failed: list[Condition] = []
    conditions = plan.nonempty()
    variant: Variant | None = fast
    while variant:
        nest, furthest = variant.nest, reach(variant.nest)
        is_narrow = furthest.evaluate({n: abs(plan.likely[n]) for n in furthest.names}) < NARROW
        nest.narrow = Flag(True) if is_narrow else None
        small = furthest if is_narrow and not furthest.is_constant else None
        if variant.aligned is None and not variant.that and small is None:
            that = (*failed, *conditions)
            return [*made, IfOp.make(body=[nest], that=that) if that else nest]
        if (asked := (variant.that, variant.aligned, small)) not in tests:
            name = fresh_name("is_fast", {*plan.likely, *(x.named.data for x in tests.values())})
            tests[asked] = TestOp.make(
                named=name, that=variant.that or None, aligned=variant.aligned, small=small
            )
        passed = Expr.of(tests[asked].named.data)
        made.append(IfOp.make(body=[nest], that=(*failed, equal(passed, 1), *conditions)))
        failed.append(equal(passed, 0))
        variant = variant.otherwise

    general = plan.build(block, fast=False).nest
    furthest = reach(general)
    general.narrow = Flag(True) if furthest.is_constant and furthest.offset < NARROW else None
    return [*made, IfOp.make(body=[general], that=(*failed, *conditions))]
