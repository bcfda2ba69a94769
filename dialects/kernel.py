"""The `kernel` dialect: buffers, launches, loops, and accesses at byte offsets.

At this stage an array is memory: an argument, a constant, an allocation or scratch. Scalars are
computed by `graph`'s elementwise operations on rank 0, which already have NumPy's meaning.
"""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Self

from xdsl.ir import Dialect, Operation, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser
from xdsl.traits import HasAncestor, HasParent, NoTerminator
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    Array,
    ArrayType,
    Bare,
    Change,
    Conditions,
    Exprs,
    Flag,
    Int,
    Ints,
    Size,
    Text,
    Texts,
    array_of,
    bracketed,
    parse_expr,
    parse_list,
    parse_name,
)
from opc.dialects.base import Op
from opc.dialects.expr import Condition, Expr, at_least
from opc.dialects.facts import Facts
from opc.dialects.function import FuncOp
from opc.dialects.reductions import COMBINERS, SEARCHES
from opc.dialects.sources import ConstantOp
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import DType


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


@irdl_op_definition
class AllocOp(Op):
    """A result, or else a temporary, which `plan-memory` gives an offset in the workspace."""

    name = "kernel.alloc"
    buffer = result_def(ArrayType)
    offset = opt_prop_def(Size)
    may_overwrite = opt_prop_def(Ints)
    """For a result: the arguments whose very memory it may be given."""
    private = opt_prop_def(Flag)
    """It is scratch for the slots of one nest, and holds nothing before or after."""
    traits = traits_def(HasParent(FuncOp))


@irdl_op_definition
class PanelsOp(Op):
    """A constant's matrices, packed when the program is loaded: `[..., panel, row, column]`.

    They are the view of the resource `source` that has this offset, shape and strides. The last
    panel is filled up with zeros.
    """

    name = "kernel.panels"
    result = result_def(ArrayType)
    source = prop_def(Text)
    offset = prop_def(Int)
    shape = prop_def(Ints)
    strides = prop_def(Ints)
    traits = traits_def(HasParent(FuncOp))

    @property
    def key(self) -> str:
        """The same in every program that packs the same elements the same way."""
        recipe = self.offset.data, self.shape.data, self.strides.data, str(array_of(self.result))
        return f"{self.source.data}_panels_{sha256(repr(recipe).encode()).hexdigest()[:12]}"


@irdl_op_definition
class WorkspaceOp(Op):
    name = "kernel.workspace"
    bytes = prop_def(Size)
    traits = traits_def(HasParent(FuncOp))


class RegionOp(Op, ABC):
    body = region_def("single_block")
    traits = traits_def(NoTerminator())


@irdl_op_definition
class LaunchOp(RegionOp):
    """One kernel. Its body runs once for each of `chunks`, on any threads and in any order.

    On a GPU a chunk is a block of `threads`, each of which runs the body.
    """

    name = "kernel.launch"
    title = prop_def(Text)
    chunks = opt_prop_def(Size)
    threads = opt_prop_def(Int)
    notes = opt_prop_def(Texts)
    traits = traits_def(NoTerminator(), HasParent(FuncOp))

    def verify_(self) -> None:
        prefetched = {op.buffer for op in self.walk() if isinstance(op, PrefetchOp)}
        if not prefetched.issubset(buffers(self)):
            raise VerifyException("a kernel may prefetch only an array that it reads or writes")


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
    over = prop_def(Axes)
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
class ForOp(LoopOp):
    """Iterations in order. With `lanes`, that many of the last axis at a time, as one vector.

    What does not fill a vector takes a second copy of the body, unless the loop is `predicated`:
    then there is one copy, in which any step may be partial. On a GPU that axis is never longer
    than one vector, and `unroll` is for the axis before it.
    """

    name = "kernel.for"
    lanes = opt_prop_def(Int)
    predicated = opt_prop_def(Flag)
    unroll = opt_prop_def(Int)

    def verify_(self) -> None:
        lanes = self.lanes.data if self.lanes else 1
        if not self.over.data or lanes < 1 or lanes & (lanes - 1):
            raise VerifyException("kernel.for needs an axis, and lanes must be a power of two")


@irdl_op_definition
class ReduceOp(LoopOp):
    """Folds what its body gives to `kernel.accumulate`.

    With `lanes` it takes that many iterations as one vector, and with `unroll` that many steps
    side by side, so that they do not wait for each other. Either changes the order of the fold.
    One that `joins` the fold just before it runs in that one's loop, a step of each in turn.

    On a GPU it may have an axis of steps before the vector's, and then a search gives the best
    step's `position`. The fold goes on across a `team` of threads, `spacing` apart, and each of
    them gets the result.

    A `product` is one element of a matrix product, whose rows and columns are the last two axes of
    the nest around it. A schedule turns it into tiles.
    """

    name = "kernel.reduce"
    result = result_def(ArrayType)
    kind = prop_def(Text)
    product = opt_prop_def(Flag)
    lanes = opt_prop_def(Int)
    unroll = opt_prop_def(Int)
    team = opt_prop_def(Int)
    spacing = opt_prop_def(Int)
    position = opt_prop_def(Size)
    joins = opt_prop_def(Flag)

    def joined(self) -> list[ReduceOp]:
        """The folds that share its loop, itself among them."""
        first = self
        while first.joins and isinstance(first.prev_op, ReduceOp):
            first = first.prev_op
        group = [first]
        while isinstance(op := group[-1].next_op, ReduceOp) and op.joins:
            group.append(op)
        return group

    @property
    def width(self) -> int:
        """The threads over which its team is spread."""
        return (self.team.data if self.team else 1) * (self.spacing.data if self.spacing else 1)

    @property
    def accumulate(self) -> AccumulateOp:
        return next(op for op in self.block.ops if isinstance(op, AccumulateOp))

    @property
    def is_scan(self) -> bool:
        return bool(self.accumulate.running.uses)

    @property
    def is_search(self) -> bool:
        return self.kind.data in SEARCHES

    @property
    def position_dtype(self) -> DType:
        """What a search on a CPU holds positions in while it runs."""
        return dtypes.integer(max(array_of(self.accumulate.value).dtype.size, 2))

    @property
    def period(self) -> int:
        """How many of its iterations those positions count."""
        return 1 << 8 * self.position_dtype.size - 2

    @property
    def is_one_period(self) -> bool:
        extent = self.over.data[0][1]
        return extent.is_constant and extent.offset <= self.period

    @property
    def stays_narrow(self) -> bool:
        """Whether it is a search whose position need be widened only as it is stored.

        A store in a loop of its own repeats the position, in lanes that are not the search's.
        """
        users = [use.operation for use in self.result.uses]
        is_only_stored = all(isinstance(op, StoreOp) and op.parent is self.parent for op in users)
        return self.is_search and self.is_one_period and is_only_stored

    def verify_(self) -> None:
        folds = sum(isinstance(op, AccumulateOp) for op in self.block.ops)
        if not self.over.data or folds != 1 or self.kind.data not in COMBINERS | SEARCHES:
            raise VerifyException("kernel.reduce needs an axis, a kind and one kernel.accumulate")
        if self.is_scan and (self.lanes or self.unroll or self.team):
            raise VerifyException("a fold whose running value is used must go in order")
        loops = {(op.over, op.lanes, op.unroll) for op in self.joined()}
        if len(loops) > 1 or self.joined()[0].joins:
            raise VerifyException("a fold joins one just before it, whose loop is the same")


@irdl_op_definition
class AccumulateOp(Op):
    """Folds in one more value, and gives the fold so far."""

    name = "kernel.accumulate"
    value = operand_def(ArrayType)
    running = result_def(ArrayType)
    traits = traits_def(HasParent(ReduceOp))


@irdl_op_definition
class MultiplyAddOp(Op):
    """One term of a matrix product on a GPU: `total + left * right`. A float rounds once."""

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
class IndexOp(Op):
    """Lets the expressions after it use an `i64` by name, as a position on an axis.

    A negative one counts from `bound`. One that is out of range becomes `bound`, which the accesses
    test for, and is reported as a fault unless `mask` does not hold.
    """

    name = "kernel.index"
    value = operand_def(ArrayType)
    named = prop_def(Text)
    bound = prop_def(Size)
    mask = opt_prop_def(Conditions)
    traits = traits_def(HasAncestor(LaunchOp))

    def defines(self) -> Iterable[str]:
        return (self.named.data,)


@irdl_op_definition
class BarrierOp(Op):
    """Waits for a run of `width` threads, each of which then sees what the others stored."""

    name = "kernel.barrier"
    width = prop_def(Int)
    traits = traits_def(HasAncestor(ParallelOp))


@irdl_op_definition
class ScratchOp(Op):
    """A small buffer that belongs to one thread, or to one block if it is `shared`."""

    name = "kernel.scratch"
    buffer = result_def(ArrayType)
    shared = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        if not array_of(self.buffer).size.is_constant:
            raise VerifyException("scratch must have a static size")


class AccessOp(Op, ABC):
    """Touches one element, `offset` bytes from the buffer's first.

    A GPU moves a vector at once only if it is `aligned`: to its own size, or to 16 bytes. In
    scratch, an aligned access may touch the whole vector even where the loop has fewer lanes left.
    """

    offset = prop_def(Size)
    aligned = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def element(self) -> Array:
        return Array(array_of(self.buffer).dtype)

    def stride(self, variable: str) -> Expr | None:
        """The bytes between consecutive iterations of a loop; None if that is not regular."""
        parts = self.offset.data.linear_in(variable)
        return parts and parts[0]


@irdl_op_definition
class LoadOp(AccessOp):
    """Where `mask` does not hold, it gives 0 and touches nothing.

    `prefetch` asks for the cache line that many bytes further on.
    """

    name = "kernel.load"
    source = operand_def(ArrayType)
    result = result_def(ArrayType)
    mask = opt_prop_def(Conditions)
    prefetch = opt_prop_def(Size)

    def verify_(self) -> None:
        if array_of(self.result) != self.element:
            raise VerifyException(f"kernel.load must give {self.element}")


@irdl_op_definition
class StoreOp(AccessOp):
    """With `stream`, whole aligned vectors bypass the cache.

    One that `adds` does so atomically, to one integer on a GPU.
    """

    name = "kernel.store"
    target = operand_def(ArrayType)
    value = operand_def(ArrayType)
    stream = opt_prop_def(Flag)
    adds = opt_prop_def(Flag)

    def verify_(self) -> None:
        if array_of(self.value) != self.element:
            raise VerifyException(f"kernel.store must be given {self.element}")


@irdl_op_definition
class PrefetchOp(Op):
    """Asks for the cache line at an offset, which may be outside the buffer. It touches nothing."""

    name = "kernel.prefetch"
    buffer = operand_def(ArrayType)
    offset = prop_def(Size)
    traits = traits_def(HasAncestor(LaunchOp))


@irdl_op_definition
class TransposeOp(AccessOp):
    """Copies a tile into scratch: element (row, column) of `over` is read at `offset`.

    The buffer is contiguous down the rows, and scratch along the columns. `into` gives the tile's
    offset and its pitch there, if it is not the whole of scratch. In a `packed` tile the columns
    are short, and lie end to end. With `back`, it is copied from scratch to the buffer. With
    `ahead`, the columns that come next are prefetched.
    """

    name = "kernel.transpose"
    source = operand_def(ArrayType)
    scratch = operand_def(ArrayType)
    over = prop_def(Axes)
    lanes = prop_def(Int)
    into = opt_prop_def(Exprs)
    packed = opt_prop_def(Flag)
    back = opt_prop_def(Flag)
    ahead = opt_prop_def(Flag)

    def variables(self) -> Iterable[str]:
        return dict(self.over.data)

    def verify_(self) -> None:
        if len(self.over.data) != 2 or not (self.into or array_of(self.scratch).rank == 2):
            raise VerifyException("kernel.transpose copies a tile of two axes")


@irdl_op_definition
class ViewOp(AccessOp):
    """The array that starts at `offset` and has these strides, for a call or a product."""

    name = "kernel.view"
    source = operand_def(ArrayType)
    result = result_def(ArrayType)
    strides = prop_def(Exprs)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return array_of(self.result).shape


@irdl_op_definition
class MultiplyOp(Op):
    """Stores the product of two views in a third, or adds it if `adds` holds.

    The left one is `[row, term]`, and the right one `[panel, term, column]`, with one, two or four
    vectors of `lanes` in a panel. The last panel's sums are written whole. A fourth view, in front
    of these, is prefetched meanwhile, and may be outside its buffer.
    """

    name = "kernel.multiply"
    views = var_operand_def(ArrayType)
    lanes = prop_def(Int)
    adds = opt_prop_def(Conditions)
    traits = traits_def(HasAncestor(LaunchOp))

    def _views(self) -> list[ViewOp]:
        return [view.owner for view in self.views if isinstance(view.owner, ViewOp)]

    @property
    def matrices(self) -> list[ViewOp]:
        return self._views()[-3:]

    @property
    def prefetched(self) -> ViewOp | None:
        return self._views()[0] if len(self.views) == 4 else None

    def verify_(self) -> None:
        ranks = [len(view.shape) for view in self._views()]
        if len(ranks) != len(self.views) or ranks not in ([2, 3, 2], [2, 2, 3, 2]):
            raise VerifyException("kernel.multiply takes kernel.views of ranks 2, 3 and 2")


@irdl_op_definition
class CallOp(Op):
    """Has the host call a whole kernel, which writes the last of the views. A launch holds one."""

    name = "kernel.call"
    views = var_operand_def(ArrayType)
    named = prop_def(Text)
    traits = traits_def(HasParent(LaunchOp))

    def verify_(self) -> None:
        if len(self.views) < 2 or not all(isinstance(x.owner, ViewOp) for x in self.views):
            raise VerifyException("kernel.call takes a kernel.view for each operand and its result")


def call_in(launch: LaunchOp) -> CallOp | None:
    return op if isinstance(op := launch.block.last_op, CallOp) else None


def is_write(access: AccessOp) -> bool:
    if isinstance(access, ViewOp):
        return any(use.operation.operands[-1] is access.result for use in access.result.uses)
    return bool(access.back) if isinstance(access, TransposeOp) else isinstance(access, StoreOp)


def accesses(root: Operation) -> Iterator[AccessOp]:
    return (op for op in root.walk() if isinstance(op, AccessOp))


def is_scratch(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, ScratchOp)


def is_private(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, AllocOp) and buffer.owner.private is not None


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


def title(func: FuncOp, number: int, count: int, last: Operation | None) -> str:
    """Of the launch of that number, whose body ends in `last`."""
    name = func.title.data + f"_{number}" * (count > 1)
    return f"{name}_{last.named.data}" if isinstance(last, CallOp) else name


def constants(func: FuncOp) -> dict[SSAValue, str]:
    """Those that a call passes, in order, with their keys."""
    keys = {op.result: op.key.data for op in func.block.ops if isinstance(op, ConstantOp)}
    return keys | {op.result: op.key for op in func.block.ops if isinstance(op, PanelsOp)}


def launches(func: FuncOp) -> list[LaunchOp]:
    return [op for op in func.block.ops if isinstance(op, LaunchOp)]


def names_in(ops: Iterable[Operation]) -> set[str]:
    """Those that these use inside a kernel. A launch's own, and a test's, are the host's."""
    found = (op for op in ops if isinstance(op, Op) and not isinstance(op, LaunchOp | TestOp))
    return {name for op in found for expr in op.expressions() for name in expr.names}


def free_names(root: Operation) -> list[str]:
    """The sizes, strides and tests that a kernel or a nest needs from the host."""
    ops = [op for op in root.walk() if isinstance(op, Op) and not isinstance(op, LaunchOp | TestOp)]
    return sorted(names_in(ops) - {name for op in ops for name in (*op.variables(), *op.defines())})


def buffers(launch: LaunchOp) -> list[SSAValue]:
    """The memory outside a kernel that it touches, in order of first use."""
    used = dict.fromkeys(access.buffer for access in accesses(launch))
    return [buffer for buffer in used if not is_scratch(buffer)]


KERNEL = Dialect(
    "kernel",
    [
        *(AllocOp, PanelsOp, WorkspaceOp, LaunchOp, TestOp),
        *(IfOp, ParallelOp, ForOp, ReduceOp, AccumulateOp, MultiplyAddOp, IndexOp, BarrierOp),
        *(ScratchOp, LoadOp, StoreOp, PrefetchOp, TransposeOp, ViewOp, MultiplyOp, CallOp),
    ],
    [Axes],
)
