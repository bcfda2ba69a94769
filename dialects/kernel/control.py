"""Loops and branches that depend on data, in the host plan or inside a kernel.

They carry no values. Each reads a *cell*: a buffer of rank 0, which in a kernel is a variable.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator
from typing import ClassVar

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import HasParent, NoTerminator

from opc.dialects.attributes import ArrayType, Conditions, Int, Size, Text, Texts
from opc.dialects.base import Op, Range, Stage
from opc.dialects.control import Binding


class Statement(Op, ABC):
    """Nothing may move across one."""

    STAGES: ClassVar[tuple[Stage, ...]] = ("kernel",)


@irdl_op_definition
class RepeatOp(Statement):
    """Iterations in order: `count` of them, or else until one breaks.

    On a CPU each counts `work` towards the next look for an interrupt.
    """

    name = "kernel.repeat"
    HAS_BODIES: ClassVar[bool] = True

    index = prop_def(Text)
    count = opt_prop_def(Size)
    work = opt_prop_def(Int)
    notes = opt_prop_def(Texts)
    """Why it is not parallel, and then what is instead."""
    body = region_def("single_block")

    traits = traits_def(NoTerminator())

    def variables(self) -> Iterable[str]:
        return (self.index.data,)

    def ranges(self) -> Iterator[Range]:
        yield Range(self.index.data, self.count.data if self.count else None)


@irdl_op_definition
class BreakUnlessOp(Statement):
    name = "kernel.break_unless"
    cell = operand_def(ArrayType)
    traits = traits_def(HasParent(RepeatOp))


@irdl_op_definition
class BranchOp(Statement):
    """Runs its first body if a cell, or else `that`, holds; and otherwise its second."""

    name = "kernel.branch"
    HAS_BODIES: ClassVar[bool] = True

    cell = var_operand_def(ArrayType)
    that = opt_prop_def(Conditions)
    yes = region_def("single_block")
    no = region_def("single_block")

    traits = traits_def(NoTerminator())


@irdl_op_definition
class BindOp(Binding, Statement):
    """With `wrap`, that size is added to a negative number, of which few are expected."""

    name = "kernel.bind"
    wrap = opt_prop_def(Size)


@irdl_op_definition
class RaiseOp(Statement):
    name = "kernel.raise"
    error = prop_def(Text)
    message = opt_prop_def(Text)


@irdl_op_definition
class StopAtFaultOp(Statement):
    """Ends the kernel if a `kernel.index` has been out of range."""

    name = "kernel.stop_at_fault"


@irdl_op_definition
class RetryOp(Statement):
    """If the launch before it raised, forgets that and runs its body, which will raise too.

    So iterations may run in any order, and still give the error that comes first in theirs.
    """

    name = "kernel.retry"
    HAS_BODIES: ClassVar[bool] = True

    body = region_def("single_block")
    traits = traits_def(NoTerminator())


@irdl_op_definition
class CopyOp(Statement):
    """A whole buffer. `share-buffers` removes it, or makes it a swap or a launch."""

    name = "kernel.copy"
    source = operand_def(ArrayType)
    target = operand_def(ArrayType)


@irdl_op_definition
class SwapOp(Statement):
    """A copy whose source is not needed again, made by exchanging the two buffers' memory."""

    name = "kernel.swap"
    source = operand_def(ArrayType)
    target = operand_def(ArrayType)


@irdl_op_definition
class GrowOp(Statement):
    """Gives a buffer that starts with no rows room for one more, after the `rows` that it has."""

    name = "kernel.grow"
    buffer = operand_def(ArrayType)
    rows = prop_def(Size)


OPERATIONS = (
    RepeatOp,
    BreakUnlessOp,
    BranchOp,
    BindOp,
    RaiseOp,
    StopAtFaultOp,
    RetryOp,
    CopyOp,
    SwapOp,
    GrowOp,
)
