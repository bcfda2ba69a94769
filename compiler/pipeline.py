"""The passes, in order, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from xdsl.dialects.builtin import ModuleOp

from opc.compiler import progress
from opc.dialects import faults, text
from opc.dialects.base import STAGES
from opc.passes.base import FunctionPass
from opc.passes.cpu.exit_early import ExitEarly
from opc.passes.cpu.find_extremes import FindExtremes
from opc.passes.cpu.find_moves import FindMoves
from opc.passes.cpu.fourier import ScheduleFourier
from opc.passes.cpu.halve_equalities import HalveEqualities
from opc.passes.cpu.hoist_reciprocals import HoistReciprocals
from opc.passes.cpu.interleave_loops import InterleaveLoops
from opc.passes.cpu.interleave_stores import InterleaveStores
from opc.passes.cpu.jam_rows import JamRows
from opc.passes.cpu.join_launches import JoinLaunches
from opc.passes.cpu.join_reductions import JoinReductions
from opc.passes.cpu.matmul.chain import ChainMatmuls
from opc.passes.cpu.matmul.split_depth import SplitDepth
from opc.passes.cpu.matmul.tile import TileMatmuls
from opc.passes.cpu.merge_moments import MergeMoments
from opc.passes.cpu.narrow_loads import NarrowLoads
from opc.passes.cpu.narrow_lookups import NarrowLookups
from opc.passes.cpu.pair_rows import PairRows
from opc.passes.cpu.pipeline_rows import PipelineRows
from opc.passes.cpu.plan_polls import PlanPolls
from opc.passes.cpu.schedule import Schedule
from opc.passes.cpu.schedule_sorts import ScheduleSorts
from opc.passes.cpu.stage_gathers import StageGathers
from opc.passes.cpu.tile_time import TileTime
from opc.passes.cpu.transpose_rows import TransposeRows
from opc.passes.cpu.unroll_windows import UnrollWindows
from opc.passes.fusion.fuse import Fuse
from opc.passes.gpu.fourier import ExpandFourier
from opc.passes.gpu.group_scatters import GroupScatters
from opc.passes.gpu.merge_sorts import ScheduleMergeSorts
from opc.passes.gpu.narrow_operands import NarrowOperands
from opc.passes.gpu.schedule import ScheduleGpu
from opc.passes.gpu.split_matmuls import SplitMatmuls
from opc.passes.gpu.split_scans import SplitScans
from opc.passes.gpu.split_softmax import SplitSoftmax
from opc.passes.gpu.spread_reductions import SpreadReductions
from opc.passes.graph.arrange_attention import ArrangeAttention
from opc.passes.graph.arrange_matmuls import ArrangeMatmuls
from opc.passes.graph.choose_layouts import ChooseLayouts
from opc.passes.graph.decompose import Decompose
from opc.passes.graph.delegate import Delegate
from opc.passes.graph.differentiate import Differentiate
from opc.passes.graph.distribute import Distribute
from opc.passes.graph.divide_as_floats import DivideAsFloats
from opc.passes.graph.expand_nonzero import ExpandNonzero
from opc.passes.graph.flatten_updates import FlattenUpdates
from opc.passes.graph.group_matrices import GroupMatrices
from opc.passes.graph.guard_sizes import GuardSizes
from opc.passes.graph.hoist_checks import HoistChecks
from opc.passes.graph.narrow_sums import NarrowSums
from opc.passes.graph.order import LowerSorts
from opc.passes.graph.rebuild_updates import RebuildUpdates
from opc.passes.graph.simplify import Simplify
from opc.passes.graph.simplify_control import SimplifyControl
from opc.passes.graph.speculate import ConvertBranches, HoistInvariants
from opc.passes.graph.split_complex import SplitComplex
from opc.passes.graph.split_reductions import SplitReductions
from opc.passes.graph.split_scatters import SplitScatters
from opc.passes.graph.unify_sizes import UnifySizes
from opc.passes.graph.unroll_loops import UnrollLoops
from opc.passes.graph.widen import Widen
from opc.passes.loops.coalesce import Coalesce
from opc.passes.loops.fold_views import FoldViews
from opc.passes.loops.narrow_indices import NarrowIndices
from opc.passes.loops.place_loops import PlaceLoops
from opc.passes.loops.plan_sums import PlanSums
from opc.passes.loops.promote import Promote
from opc.passes.memory.plan_memory import PlanMemory
from opc.passes.memory.share_buffers import ShareBuffers
from opc.runtime import targets
from opc.runtime.errors import TraceError
from opc.runtime.targets import Target


def passes(
    target: Target, stage: str = "kernel", *, may_allocate: bool = True, calls_numpy: bool = False
) -> Iterator[FunctionPass]:
    """Those that take stage `graph` to `stage`."""
    if stage not in STAGES:
        raise TraceError(f"there is no stage {stage!r}; choose one of {', '.join(STAGES)}")
    if stage == "graph":
        return
    is_gpu = target.is_gpu
    # First, while named operators can still give their own gradients.
    yield Differentiate()
    # Before any operation is dropped, so that its requirements outlive it.
    yield GuardSizes()
    # Before anything compares sizes by their spelling.
    yield UnifySizes()
    # While operations are still whole.
    yield Delegate(calls_numpy)
    if not is_gpu:
        yield GroupMatrices()
    yield Decompose()
    # While each transpose is still where its convolution put it.
    yield ChooseLayouts()
    if is_gpu:  # A CPU has a template.
        yield ExpandFourier()
    # Before a GPU's scans are split.
    yield ExpandNonzero(scans=is_gpu)
    # Before anything puts a cast between an update and the views around it.
    yield FlattenUpdates()
    # After decomposing, so that it sees only primitives; before simplifying, which may then fold
    # float32 constants without rounding them.
    yield Widen()
    # Before simplifying, which tidies the views that it adds.
    yield ArrangeMatmuls(packs_constants=not is_gpu)
    # Once a thin matmul is a sum of products, which then reads each operand only once.
    yield SplitComplex()
    yield SplitMatmuls() if is_gpu else SplitDepth()
    # Fusion prices repeated work, so it must not see work that is written twice.
    yield Simplify()
    # Once the ranks that are read from each sort are plain to see.
    yield LowerSorts(is_gpu)
    # After simplifying, which finds the conditions that are constant and the values that are equal.
    yield SimplifyControl()
    # A check can leave a loop once what it tests has left.
    yield from (HoistInvariants(), HoistChecks())
    # No work can leave a branch, or pass a check, so these come after those have gone.
    yield from (ConvertBranches(), HoistInvariants(), UnrollLoops(), Distribute())
    yield RebuildUpdates()
    # After the last simplifying, which finds the divisors that are constants.
    yield DivideAsFloats(is_gpu)
    # Again, for the values that loops, branches and updates no longer hold in memory.
    yield SplitComplex()
    if is_gpu:
        # Once loops have found their in-place updates, and after the last simplification.
        yield GroupScatters()
        # Once loops have become scans, and after the last pass that rewrites one.
        yield SplitScans()
        # Once no pass will move a cast, or put a view after it.
        yield NarrowOperands()
    else:
        # Once loops have found their in-place updates, and before the sum that it adds is split.
        yield SplitScatters()
    # Once the forward and the backward pass share their scores, and after the last simplifying.
    yield ArrangeAttention(target)
    if is_gpu:  # Once attention is plain to see, since that has an online softmax of its own.
        yield SplitSoftmax(target)
    else:
        yield MergeMoments()
    # After simplifying, so that a reduction that is written twice is split once.
    yield SpreadReductions() if is_gpu else SplitReductions()
    if not is_gpu:  # Once the runs are known. A GPU's threads are no more for a narrower type.
        yield from (NarrowSums(), FindExtremes())
    yield Fuse(target)
    if stage == "fused":
        return
    yield FoldViews(scratch=not is_gpu, may_allocate=may_allocate)
    # While accesses have their indices, and before a kernel can hold more than one launch's work.
    yield from (ShareBuffers(), PlaceLoops(target), Promote(target))
    if not is_gpu:  # Once loops are placed, since it fills its tables ahead of them.
        yield ScheduleFourier(target)
        # While a nest's loops are as fusion chose them.
        yield JoinLaunches()
        # Before coalescing, which joins the loop over an element's pieces to the one around it.
        yield NarrowLoads()
        # Before coalescing too, which then finds a nest with no loops inside.
        yield UnrollWindows(target)
        # And while a copy out and a copy back still have the same loops.
        yield FindMoves()
        # Before coalescing, while a nest has a loop over its rows.
        yield TileTime(target)
    yield from (Coalesce(), NarrowIndices())
    yield from _for_gpu(target) if is_gpu else _for_cpu(target)
    # After scheduling, on which it depends whether a result may overwrite an argument.
    yield PlanMemory(may_allocate)
    if not is_gpu:
        # These move no read after a write of the same element, so those answers stand.
        yield TransposeRows(target)
        yield from (PipelineRows(), PairRows())
        yield StageGathers(target)
        yield PlanPolls()
        # Once no pass will put other work in its loops.
        yield ExitEarly()
        # It leaves alone the sweeps that end early.
        yield JamRows()
        yield HoistReciprocals()
        # After all that reads stores, since the others know of only one value in each.
        yield InterleaveStores()
        # Once each loop has its final body.
        yield InterleaveLoops(target)
    # Last, since it counts the steps of loops as they are scheduled.
    yield PlanSums()


def _for_cpu(target: Target) -> tuple[FunctionPass, ...]:
    # A matmul's tiles are cut within its block of rows, and leave plain nests to the schedule.
    matmuls = ChainMatmuls(target), TileMatmuls(target)
    return (
        *matmuls,
        ScheduleSorts(target),
        HalveEqualities(),
        JoinReductions(),
        NarrowLookups(),
        Schedule(target),
    )


def _for_gpu(target: Target) -> tuple[FunctionPass, ...]:
    return ScheduleMergeSorts(), ScheduleGpu(target)


def every_pass(target: Target) -> dict[str, FunctionPass]:
    """By name, and set up for the target if it has a use for them."""
    steps = {step.name: step for step in passes(target)}
    others = passes(targets.parse("cpu" if target.is_gpu else "hip"))
    return steps | {step.name: step for step in others if step.name not in steps}


def lower(
    module: ModuleOp,
    target: Target,
    stage: str = "kernel",
    *,
    may_allocate: bool = True,
    calls_numpy: bool = False,
    before: Callable[[FunctionPass], None] = lambda _: None,
) -> None:
    """Takes a module from stage `graph` to `stage`, in place. `before` is told of each pass."""
    context = text.context()
    faults.verify_if_asked(module, "the front end")
    for step in passes(target, stage, may_allocate=may_allocate, calls_numpy=calls_numpy):
        progress.report(step.name)
        with faults.own_work(f"the pass {step.name}"):
            before(step)
            step.apply(context, module)
        faults.verify_if_asked(module, f"the pass {step.name}")
