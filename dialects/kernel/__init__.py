"""The `kernel` dialect: buffers, launches, loops, and accesses at byte offsets.

At this stage an array is memory: an argument, a constant, an allocation or scratch. Scalars are
computed by `graph`'s elementwise operations on rank 0, which already have NumPy's meaning. Upstream
`arith` has signless integers and lacks NumPy's division, shifts and NaN rules, so using it would
take a second table for every operation.
"""

from xdsl.ir import Dialect

from opc.dialects.kernel import control, fourier
from opc.dialects.kernel.calls import TILE, CallOp, MultiplyOp, SortOp, WarpMatmulOp, call_in, title
from opc.dialects.kernel.control import (
    BindOp,
    BranchOp,
    BreakUnlessOp,
    CopyOp,
    GrowOp,
    RaiseOp,
    RepeatOp,
    RetryOp,
    Statement,
    StopAtFaultOp,
    SwapOp,
)
from opc.dialects.kernel.fourier import FftOp, FftPlanOp
from opc.dialects.kernel.memory import (
    AccessOp,
    AllocOp,
    IndexOp,
    LoadOp,
    LocateOp,
    PanelsOp,
    PrefetchOp,
    ScratchOp,
    StoreOp,
    TransposeOp,
    ViewOp,
    WorkspaceOp,
    accesses,
    buffers,
    constants,
    is_private,
    is_scratch,
    is_variable,
    is_write,
)
from opc.dialects.kernel.reductions import AccumulateOp, ApproximateExpOp, MultiplyAddOp, ReduceOp
from opc.dialects.kernel.structure import (
    Axes,
    BarrierOp,
    ForOp,
    IfOp,
    LaunchOp,
    LoopOp,
    ParallelOp,
    RegionOp,
    TestOp,
    free_names,
    launches,
    loops_around,
    names_in,
    nonempty,
)

__all__ = [
    "KERNEL",
    "TILE",
    "AccessOp",
    "AccumulateOp",
    "AllocOp",
    "ApproximateExpOp",
    "Axes",
    "BarrierOp",
    "BindOp",
    "BranchOp",
    "BreakUnlessOp",
    "CallOp",
    "CopyOp",
    "FftOp",
    "FftPlanOp",
    "ForOp",
    "GrowOp",
    "IfOp",
    "IndexOp",
    "LaunchOp",
    "LoadOp",
    "LocateOp",
    "LoopOp",
    "MultiplyAddOp",
    "MultiplyOp",
    "PanelsOp",
    "ParallelOp",
    "PrefetchOp",
    "RaiseOp",
    "ReduceOp",
    "RegionOp",
    "RepeatOp",
    "RetryOp",
    "ScratchOp",
    "SortOp",
    "Statement",
    "StopAtFaultOp",
    "StoreOp",
    "SwapOp",
    "TestOp",
    "TransposeOp",
    "ViewOp",
    "WarpMatmulOp",
    "WorkspaceOp",
    "accesses",
    "buffers",
    "call_in",
    "constants",
    "free_names",
    "is_private",
    "is_scratch",
    "is_variable",
    "is_write",
    "launches",
    "loops_around",
    "names_in",
    "nonempty",
    "title",
]

KERNEL = Dialect(
    "kernel",
    [
        *control.OPERATIONS,
        *fourier.OPERATIONS,
        *(AllocOp, PanelsOp, WorkspaceOp, LaunchOp, TestOp),
        *(IfOp, ParallelOp, ForOp, ReduceOp, AccumulateOp, MultiplyAddOp, IndexOp, BarrierOp),
        *(ScratchOp, LoadOp, StoreOp, PrefetchOp, TransposeOp, LocateOp),
        *(ViewOp, MultiplyOp, WarpMatmulOp, CallOp),
        *(SortOp, ApproximateExpOp),
    ],
    [Axes],
)
