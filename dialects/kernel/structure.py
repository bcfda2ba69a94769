"""Launches, and the loops and conditions inside them."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator
from typing import ClassVar, Self

from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
)
from xdsl.parser import AttrParser
from xdsl.traits import HasAncestor, HasParent, NoTerminator
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    ArrayType,
    Bare,
    Change,
    Conditions,
    Exprs,
    Flag,
    Int,
    Size,
    Text,
    Texts,
    bracketed,
    parse_expr,
    parse_list,
    parse_name,
)
from opc.dialects.base import Op, Range, Stage, statements
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp


@irdl_attr_definition
class Axes(Bare[tuple[tuple[str, Expr], ...]]):
    """Loop variables, outermost first, each counting from 0 up to its extent."""

    name = "kernel.axes"

    @classmethod
    def parse_bare(cls, parser: AttrParser) -> tuple[tuple[str, Expr], ...]:
        def parse_one(parser: AttrParser) -> tuple[str, Expr]:
            name = parse_name(parser)
            parser.parse_punctuation("<")
            return name, parse_expr(parser)

        return parse_list(parser, parse_one)

    def bare(self) -> str:
        return bracketed(f"{name} < {extent}" for name, extent in self.data)

    def map(self, change: Change) -> Self:
        return self.new(tuple((name, change(extent)) for name, extent in self.data))


class RegionOp(Op, ABC):
    body = region_def("single_block")
    traits = traits_def(NoTerminator())


@irdl_op_definition
class LaunchOp(RegionOp):
    """One kernel. Its body runs once for each of `chunks`, on any threads and in any order.

    On a GPU a chunk is a block of `threads`, each of which runs the body. One that is `inlined`
    holds what were a loop's statements and launches, and lists the loops that became parallel axes.
    """

    name = "kernel.launch"
    title = prop_def(Text)
    chunks = opt_prop_def(Size)
    threads = opt_prop_def(Int)
    waves = opt_prop_def(Int)
    """On a GPU, how many warps must fit in the registers of one SIMD."""
    inlined = opt_prop_def(Texts)
    notes = opt_prop_def(Texts)
    traits = traits_def(NoTerminator())
    STAGES: ClassVar[tuple[Stage, ...]] = ("kernel",)

    def ranges(self) -> Iterator[Range]:
        for op in self.block.walk() if self.inlined else ():
            assert isinstance(op, Op) and self.inlined
            yield from op.ranges()
            axes = op.over.data if isinstance(op, LoopOp) else ()
            yield from (Range(*axis) for axis in axes if axis[0] in self.inlined.data)


@irdl_op_definition
class TestOp(Op):
    """Names a number that the host works out before the launch: 1 if all of these hold, else 0.

    `that` holds. With `aligned`, those sizes are multiples of 16, as is the address of each buffer
    that has an aligned access. `small`, with each name's magnitude for the name, is below 2**31.
    """

    name = "kernel.test"
    named = prop_def(Text)
    that = opt_prop_def(Conditions)
    aligned = opt_prop_def(Exprs)
    small = opt_prop_def(Size)
    traits = traits_def(HasParent(LaunchOp))

    def defines(self) -> Iterable[str]:
        return (self.named.data,)


@irdl_op_definition
class IfOp(RegionOp):
    name = "kernel.if"
    that = prop_def(Conditions)
    traits = traits_def(NoTerminator(), HasAncestor(LaunchOp))


class LoopOp(RegionOp, ABC):
    """One that `polls` looks for an interrupt once in that many iterations, a power of two."""

    over = prop_def(Axes)
    polls = opt_prop_def(Int)
    traits = traits_def(NoTerminator(), HasAncestor(LaunchOp))

    @property
    def extents(self) -> dict[str, Expr]:
        return dict(self.over.data)

    def variables(self) -> Iterable[str]:
        return self.extents


@irdl_op_definition
class ParallelOp(LoopOp):
    """Independent iterations. Each chunk of the launch takes an equal run of them.

    On a GPU they are dealt to the threads in order, one each, so that neighbours can form a team.
    In a `narrow` nest every index fits in 32 bits.

    With `slots`, they are first dealt into that many runs, and the body can name the one that it is
    in. One thread does a whole run. A nest inside another is for the schedule to make serial.
    """

    name = "kernel.parallel"
    narrow = opt_prop_def(Flag)
    slots = opt_prop_def(Axes)

    def variables(self) -> Iterable[str]:
        return (*self.extents, *dict(self.slots.data if self.slots else ()))


@irdl_op_definition
class CancelOp(Op):
    """If the flag holds, the iterations of its nest that come after this one need not run."""

    name = "kernel.cancel"
    flag = operand_def(ArrayType)
    traits = traits_def(HasParent(ParallelOp))


@irdl_op_definition
class ForOp(LoopOp):
    """Iterations in order. With `lanes`, that many of the last axis at a time, as one vector.

    What does not fill a vector takes a second copy of the body, unless the loop is `predicated`:
    then there is one copy, in which any step may be partial. On a GPU that axis is never longer
    than one vector, and `unroll` is for the axis before it.

    With `interleave`, that many vectors go through the body together, an operation at a time.
    """

    name = "kernel.for"
    lanes = opt_prop_def(Int)
    predicated = opt_prop_def(Flag)
    unroll = opt_prop_def(Int)
    interleave = opt_prop_def(Int)

    def verify_(self) -> None:
        lanes = self.lanes.data if self.lanes else 1
        if not self.over.data or lanes < 1 or lanes & (lanes - 1):
            raise VerifyException("kernel.for needs an axis, and lanes must be a power of two")


@irdl_op_definition
class BarrierOp(Op):
    """Waits for a run of `width` threads, each of which then sees what the others stored."""

    name = "kernel.barrier"
    width = prop_def(Int)
    traits = traits_def(HasAncestor(ParallelOp))


@irdl_op_definition
class AwaitCopiesOp(Op):
    """Ends a batch of the thread's copies, and waits for all but the last `pending` batches.

    After a barrier, `kernel.group_matmul` then sees those copies, and the thread's other stores.
    """

    name = "kernel.await_copies"
    pending = prop_def(Int)
    traits = traits_def(HasAncestor(ParallelOp))


@irdl_op_definition
class FenceOp(Op):
    """AMD's compiler moves no instruction across it. That bounds the registers that are live."""

    name = "kernel.fence"
    traits = traits_def(HasAncestor(ParallelOp))


def loops_around(op: Operation) -> dict[str, Expr]:
    """The extent of each variable that is defined around an operation, outermost first."""
    axes: list[tuple[str, Expr]] = []
    while parent := op.parent_op():
        if isinstance(op := parent, LoopOp):
            slots = op.slots.data if isinstance(op, ParallelOp) and op.slots else ()
            axes[:0] = (*slots, *op.over.data)
    return dict(axes)


def nonempty(extents: Iterable[Expr], facts: Facts) -> tuple[Condition, ...]:
    """What must be tested, to know that loops of these extents run at all."""
    conditions = (at_least(extent, 1) for extent in extents)
    return tuple(condition for condition in conditions if not facts.decide(condition))


def launches(func: FuncOp) -> list[LaunchOp]:
    return [op for op in statements(func.block) if isinstance(op, LaunchOp)]


def names_in(ops: Iterable[Operation]) -> set[str]:
    """Those that these use inside a kernel. A launch's own, and a test's, are the host's."""
    found = (op for op in ops if isinstance(op, Op) and not isinstance(op, LaunchOp | TestOp))
    return {name for op in found for expr in op.expressions() for name in expr.names}


def free_names(root: Operation) -> list[str]:
    """The sizes, strides and tests that a kernel or a nest needs from the host."""
    ops = [op for op in root.walk() if isinstance(op, Op) and not isinstance(op, LaunchOp | TestOp)]
    return sorted(names_in(ops) - {name for op in ops for name in (*op.variables(), *op.defines())})
