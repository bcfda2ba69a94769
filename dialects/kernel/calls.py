"""Work on whole views: tiles of a matmul, a sort, a move, and an external kernel."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import HasAncestor
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    ArrayType,
    Conditions,
    Exprs,
    Flag,
    Int,
    Ints,
    Size,
    Text,
    Texts,
    array_of,
)
from opc.dialects.base import Op
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel.memory import ViewOp, is_scratch
from opc.dialects.kernel.structure import LaunchOp
from opc.runtime import routines


@irdl_op_definition
class MultiplyOp(Op):
    """Stores the matmul of two views in a third, or adds it if `adds` holds.

    The left one is `[row, term]`, and the right one `[panel, term, column]`, with up to four
    vectors of `lanes` in a panel. The last panel's sums are written whole. A fourth view, in front
    of these, is prefetched meanwhile, and may be outside its buffer.

    With `run`, the left one is `[row, run]` instead: the addresses of that many terms each.
    With `bytes`, which names their two dtypes, each term is four bytes of either operand.
    """

    name = "kernel.multiply"
    views = var_operand_def(ArrayType)
    lanes = prop_def(Int)
    adds = opt_prop_def(Conditions)
    run = opt_prop_def(Size)
    bytes = opt_prop_def(Texts)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def matrices(self) -> list[ViewOp]:
        return views_of(self)[-3:]

    @property
    def prefetched(self) -> ViewOp | None:
        return views_of(self)[0] if len(self.views) == 4 else None

    def verify_(self) -> None:
        ranks = [len(view.shape) for view in views_of(self)]
        if len(ranks) != len(self.views) or ranks not in ([2, 3, 2], [2, 2, 3, 2]):
            raise VerifyException("kernel.multiply takes kernel.views of ranks 2, 3 and 2")


@irdl_op_definition
class SortOp(Op):
    """Fills the last view with the sorted first one from rank `start` on, or with its `indices`.

    With a second view, only the ranks that this lists need be in place. A schedule adds `lanes`,
    and scratch for the keys in front of the last view. It may have each of several threads store
    one `part`: its number, and how many there are.
    """

    name = "kernel.sort"
    views = var_operand_def(ArrayType)
    start = prop_def(Size)
    indices = opt_prop_def(Flag)
    lanes = opt_prop_def(Int)
    part = opt_prop_def(Exprs)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def source(self) -> ViewOp:
        return views_of(self)[0]

    @property
    def ranks(self) -> ViewOp | None:
        return views_of(self)[1] if len(self.views) == 3 + bool(self.lanes) else None

    @property
    def keys(self) -> ViewOp | None:
        return views_of(self)[-2] if self.lanes else None

    @property
    def target(self) -> ViewOp:
        return views_of(self)[-1]

    @property
    def work(self) -> Expr:
        """Roughly, in vector instructions."""
        return 4 * self.source.shape[0] + 100

    def verify_(self) -> None:
        ranks = [len(view.shape) for view in views_of(self)]
        if ranks != [1] * len(self.views) or len(ranks) - bool(self.lanes) not in (2, 3):
            raise VerifyException("kernel.sort takes a kernel.view of a vector for each array")


@irdl_op_definition
class MoveOp(Op):
    """Copies one contiguous vector to another, which may overlap it."""

    name = "kernel.move"
    views = var_operand_def(ArrayType)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def ends(self) -> list[ViewOp]:
        return views_of(self)

    def verify_(self) -> None:
        strides = [x.strides.data == (Expr.of(array_of(x.result).dtype.size),) for x in self.ends]
        if len(self.views) != 2 or strides != [True, True]:
            raise VerifyException("kernel.move takes two kernel.views of contiguous vectors")


@irdl_op_definition
class MergeSortOp(Op):
    """On a GPU, a `team`'s share of one pass of a stable sort: the row's `tile` of that number.

    The first pass sorts each tile of the first view. One with a `level` then merges runs of
    `2**level` tiles in pairs. The pass that ends with one run fills the last view, as `kernel.sort`
    does. The others leave their keys, and any indices, in the views before it, whose two halves
    they take in turn. `shared` holds a block's keys, and then their slots if it needs indices.
    """

    name = "kernel.merge_sort"
    args = var_operand_def(ArrayType)
    length = prop_def(Size)
    start = prop_def(Size)
    indices = opt_prop_def(Flag)
    team = prop_def(Int)
    tile = prop_def(Size)
    level = opt_prop_def(Size)
    traits = traits_def(HasAncestor(LaunchOp))

    SHARE: ClassVar[int] = 16
    """The elements of a tile for each member."""

    @property
    def shared(self) -> list[SSAValue]:
        return [x for x in self.args if is_scratch(x)]

    @property
    def views(self) -> list[ViewOp]:
        return views_of(self)

    @property
    def halves(self) -> list[ViewOp]:
        return self.views[0 if self.level else 1 : -1]

    def verify_(self) -> None:
        count = 1 + bool(self.indices)
        if len(self.shared) != count or len(self.views) < 2 or len(self.halves) not in (0, count):
            raise VerifyException("kernel.merge_sort takes scratch, and a kernel.view of each row")


def views_of(op: Operation) -> list[ViewOp]:
    return [view.owner for view in op.operands if isinstance(view.owner, ViewOp)]


@irdl_op_definition
class CallOp(Op):
    """Has the host call an external kernel, which writes the last view. A launch holds one.

    The views of a `gufunc` each have their own shape, and it writes those that say so. A native
    routine may also be called from inside a kernel.
    """

    name = "kernel.call"
    views = var_operand_def(ArrayType)
    named = prop_def(Text)
    gufunc = opt_prop_def(Flag)
    options = opt_prop_def(Ints)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def is_native(self) -> bool:
        return bool(self.gufunc) and self.named.data in routines.NATIVE

    def verify_(self) -> None:
        if len(self.views) < 2 or not all(isinstance(x.owner, ViewOp) for x in self.views):
            raise VerifyException("kernel.call takes a kernel.view for each operand and its result")
        if not (self.is_native or isinstance(self.parent_op(), LaunchOp)):
            raise VerifyException("kernel.call needs a launch to itself, unless it is native")


def call_in(launch: LaunchOp) -> CallOp | None:
    return op if isinstance(op := launch.block.last_op, CallOp) else None


def title(func: FuncOp, number: int, count: int, last: Operation | None) -> str:
    """Of the launch of that number, whose body ends in `last`."""
    name = func.title.data + f"_{number}" * (count > 1)
    return f"{name}_{last.named.data.replace('.', '_')}" if isinstance(last, CallOp) else name
