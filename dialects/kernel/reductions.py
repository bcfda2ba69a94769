"""Loops that carry accumulators, and the arithmetic that only a schedule may use in their terms."""

from __future__ import annotations

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_result_def,
)
from xdsl.traits import HasAncestor, HasParent
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    Array,
    ArrayType,
    Flag,
    Int,
    Size,
    Text,
    array_of,
)
from opc.dialects.base import Op
from opc.dialects.elementwise import TemplateOp, operation
from opc.dialects.kernel.memory import StoreOp, is_scratch
from opc.dialects.kernel.structure import (
    LaunchOp,
    LoopOp,
)
from opc.dialects.reductions import COMBINERS, SEARCHES, is_ordered
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType

SETTLED_BY = {"max": True, "argmax": True, "min": False, "argmin": False}
"""The kinds that take truth values, and the one after which no other can change the result."""


@irdl_op_definition
class ReduceOp(LoopOp):
    """A loop with one accumulator for each `kernel.accumulate` in its body. It gives their values.

    With `lanes` it takes that many iterations as one vector, and with `unroll` that many steps
    side by side, so that they do not wait for each other. Either changes the order of a sum.
    With `interleave`, that many steps go through the body together, and keep their order.

    On a GPU it has one accumulator. It may have an axis of steps before the vector's, and then a
    search gives the best step's `index`. The reduction goes on across a `team` of threads,
    `spacing` apart, and each of them gets the result.

    With `matmul` it is one element of a matmul, whose rows and columns are the last two axes of the
    nest around it. A schedule turns it into tiles. With `taps` it runs along a sliding window.
    """

    name = "kernel.reduce"
    values = var_result_def(ArrayType)
    matmul = opt_prop_def(Flag)
    taps = opt_prop_def(Flag)
    lanes = opt_prop_def(Int)
    unroll = opt_prop_def(Int)
    interleave = opt_prop_def(Int)
    team = opt_prop_def(Int)
    spacing = opt_prop_def(Int)
    index = opt_prop_def(Size)

    @property
    def accumulators(self) -> list[AccumulateOp]:
        """In the order of its results."""
        return [op for op in self.block.ops if isinstance(op, AccumulateOp)]

    @property
    def stride(self) -> int:
        """The iterations that one step takes on a CPU."""
        return (self.lanes.data if self.lanes else 1) * (self.unroll.data if self.unroll else 1)

    @property
    def width(self) -> int:
        """The threads over which its team is spread."""
        return (self.team.data if self.team else 1) * (self.spacing.data if self.spacing else 1)

    @property
    def is_scan(self) -> bool:
        return any(op.is_scan for op in self.accumulators)

    @property
    def is_ordered(self) -> bool:
        return any(op.is_ordered for op in self.accumulators)

    def verify_(self) -> None:
        if not self.over.data or not 0 < len(self.accumulators) == len(self.results):
            raise VerifyException("kernel.reduce needs an axis, and an accumulator for each result")
        for op, result in zip(self.accumulators, self.results, strict=True):
            wanted = Array(dtypes.I64) if op.is_search else array_of(op.value)
            if array_of(result) != wanted:
                raise VerifyException(f"the {op.kind.data} of kernel.reduce must be {wanted}")
        if self.is_ordered and (self.lanes or self.unroll or self.team):
            raise VerifyException("a scan, and a product that rounds, must go in order")
        if self.interleave and self.unroll:
            raise VerifyException("kernel.reduce takes one of unroll and interleave")
        if len(self.results) > 1 and (self.team or self.matmul or self.is_scan):
            raise VerifyException("a team, a matmul and a scan each take one accumulator")


@irdl_op_definition
class AccumulateOp(Op):
    """Takes one more value into an accumulator of that `kind`, and gives what that holds so far.

    A sum with `flush` moves into a total after each run of that many steps. If it is `compensated`,
    the total also keeps its own rounding error. With `contract`, the value is that of a multiply,
    which each step that has no idle lanes fuses with the addition.

    On a CPU it may take a `bool`, if all in its loop do. The loop then ends once each is settled.
    """

    name = "kernel.accumulate"
    value = operand_def(ArrayType)
    running = result_def(ArrayType)
    kind = prop_def(Text)
    flush = opt_prop_def(Int)
    compensated = opt_prop_def(Flag)
    contract = opt_prop_def(Flag)
    traits = traits_def(HasParent(ReduceOp))

    @property
    def loop(self) -> ReduceOp:
        parent = self.parent_op()
        assert isinstance(parent, ReduceOp)
        return parent

    @property
    def final(self) -> SSAValue:
        """Its result of the loop."""
        return self.loop.results[self.loop.accumulators.index(self)]

    @property
    def dtype(self) -> DType:
        return array_of(self.value).dtype

    @property
    def is_scan(self) -> bool:
        return bool(self.running.uses)

    @property
    def is_ordered(self) -> bool:
        return self.is_scan or is_ordered(self.kind.data, self.dtype)

    @property
    def is_search(self) -> bool:
        return self.kind.data in SEARCHES

    @property
    def may_reorder_sum(self) -> bool:
        """Whether it is a sum that rounds, and whose order is free."""
        return self.kind.data == "sum" and self.dtype.kind in "fV" and not self.is_scan

    @property
    def may_contract(self) -> bool:
        is_multiply = isinstance(self.value.owner, operation("multiply"))
        return is_multiply and self.may_reorder_sum and self.dtype.kind == "f"

    @property
    def factors(self) -> tuple[SSAValue, ...]:
        """Those of the multiply that it contracts."""
        multiply = self.value.owner
        return tuple(multiply.operands) if self.contract and isinstance(multiply, Op) else ()

    @property
    def index_dtype(self) -> DType:
        """What a search on a CPU holds indices in while it runs."""
        return dtypes.integer(max(self.dtype.size, 2))

    @property
    def period(self) -> int:
        """How many iterations those indices count."""
        return 1 << 8 * self.index_dtype.size - 2

    @property
    def is_one_period(self) -> bool:
        extent = self.loop.over.data[0][1]
        return extent.is_constant and extent.offset <= self.period

    @property
    def stays_narrow(self) -> bool:
        """Whether it is a search whose index need be widened only as it is stored.

        A store in a loop of its own repeats the index, in lanes that are not the search's.
        """
        if not (self.is_search and self.is_one_period):
            return False
        users = (use.operation for use in self.final.uses)
        return all(isinstance(op, StoreOp) and op.parent is self.loop.parent for op in users)

    def verify_(self) -> None:
        if self.kind.data not in COMBINERS | SEARCHES:
            raise VerifyException(f"the kinds are {', '.join(COMBINERS | SEARCHES)}")
        if self.dtype is dtypes.BOOL and (self.is_scan or self.kind.data not in SETTLED_BY):
            raise VerifyException(f"the reductions of bool are {', '.join(SETTLED_BY)}")
        if self.flush and not (self.may_reorder_sum and self.flush.data > 0):
            raise VerifyException("only a sum that rounds can flush, after at least one step")
        if self.compensated and not (self.flush and self.dtype.kind == "f"):
            raise VerifyException("only a sum of floats that flushes can be compensated")
        if self.contract and not self.may_contract:
            raise VerifyException("only a sum of floats from graph.multiply can contract")


@irdl_op_definition
class ScanOp(Op):
    """On a GPU, replaces the `values` in a team's scratch with their running reduction, in order.

    The members hold `lanes` consecutive ones each, in turn. It goes on from the one element of
    `total`, and leaves the last there.
    """

    name = "kernel.scan"
    values = operand_def(ArrayType)
    total = operand_def(ArrayType)
    kind = prop_def(Text)
    team = prop_def(Int)
    lanes = prop_def(Int)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        if self.kind.data not in COMBINERS or not all(map(is_scratch, self.operands)):
            raise VerifyException(f"kernel.scan takes scratch, and one of {', '.join(COMBINERS)}")


@irdl_op_definition
class MultiplyAddOp(Op):
    """One term of a sum of products: `total + left * right`. A float rounds once."""

    name = "kernel.multiply_add"
    left = operand_def(ArrayType)
    right = operand_def(ArrayType)
    total = operand_def(ArrayType)
    result = result_def(ArrayType)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        if array_of(self.result).rank or any(x.type != self.result.type for x in self.operands):
            raise VerifyException("kernel.multiply_add takes and gives scalars of one dtype")


@irdl_op_definition
class ApproximateExpOp(TemplateOp):
    """A GPU's own exponential of an `f32`: good to 1e-5, and 0 in place of a subnormal."""

    name = "kernel.approximate_exp"
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def template(self) -> str:
        return "approximate_exp"
