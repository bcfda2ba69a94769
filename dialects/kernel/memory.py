"""Buffers, and the accesses to them at byte offsets."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import ClassVar

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import HasAncestor, HasParent
from xdsl.utils.exceptions import VerifyException

from opc.dialects.attributes import (
    Array,
    ArrayType,
    Conditions,
    Exprs,
    Flag,
    Int,
    Ints,
    Number,
    Size,
    Text,
    array_of,
)
from opc.dialects.base import Op, Stage
from opc.dialects.expr import Expr
from opc.dialects.function import FuncOp
from opc.dialects.kernel.structure import (
    Axes,
    LaunchOp,
)
from opc.dialects.sources import ConstantOp


@irdl_op_definition
class AllocOp(Op):
    """A result, or else a temporary, which `plan-memory` gives an offset in the workspace.

    One whose size has no bound gets a `slot` instead, and its memory as the program runs.
    """

    name = "kernel.alloc"
    buffer = result_def(ArrayType)
    offset = opt_prop_def(Size)
    slot = opt_prop_def(Int)
    may_overwrite = opt_prop_def(Ints)
    """For a result: the arguments whose very memory it may be given."""
    private = opt_prop_def(Flag)
    """It is scratch for the slots of one nest, and holds nothing before or after."""
    STAGES: ClassVar[tuple[Stage, ...]] = ("kernel",)


@irdl_op_definition
class PanelsOp(Op):
    """A constant's matrices, packed when the program is loaded: `[..., panel, row, column]`.

    They are the view of the resource `source` that has this offset, shape and strides. The last
    panel is filled up with zeros. `axes` says how many of the view's make up the rows and the
    columns, if not one each. With `group`, each column holds that many rows side by side.
    """

    name = "kernel.panels"
    result = result_def(ArrayType)
    source = prop_def(Text)
    offset = prop_def(Int)
    shape = prop_def(Ints)
    strides = prop_def(Ints)
    axes = opt_prop_def(Ints)
    group = opt_prop_def(Int)
    traits = traits_def(HasParent(FuncOp))
    STAGES: ClassVar[tuple[Stage, ...]] = ("kernel",)

    @property
    def array(self) -> Array:
        return array_of(self.result)

    @property
    def key(self) -> str:
        """The same in every program that packs the same elements the same way."""
        view = self.offset, self.shape, self.strides, self.axes, self.group
        recipe = *(each and each.data for each in view), str(self.array)
        return f"{self.source.data}_panels_{sha256(repr(recipe).encode()).hexdigest()[:12]}"


@irdl_op_definition
class WorkspaceOp(Op):
    name = "kernel.workspace"
    bytes = prop_def(Size)
    traits = traits_def(HasParent(FuncOp))
    STAGES: ClassVar[tuple[Stage, ...]] = ("kernel",)


@irdl_op_definition
class ScratchOp(Op):
    """A small buffer that belongs to one thread, or to one block if it is `shared`.

    One of rank 0 is a variable. In a vector loop, it has a value for each lane.
    """

    name = "kernel.scratch"
    buffer = result_def(ArrayType)
    shared = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        if not array_of(self.buffer).size.is_constant:
            raise VerifyException("scratch must have a static size")


@irdl_op_definition
class IndexOp(Op):
    """Lets the expressions after it use an `i64` by name, as an index on an axis.

    A negative one counts from `bound`. One that is out of range becomes `bound`, which the accesses
    test for, and is reported as a fault unless `mask` does not hold. One that `clamps` is
    instead the nearest number from 0 to `bound`, and is never a fault.

    On a CPU it may take an `i32`, if that holds the bound.
    """

    name = "kernel.index"
    value = operand_def(ArrayType)
    named = prop_def(Text)
    bound = prop_def(Size)
    mask = opt_prop_def(Conditions)
    clamps = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    def defines(self) -> Iterable[str]:
        return (self.named.data,)


class AccessOp(Op, ABC):
    """Touches one element, `offset` bytes from the buffer's first.

    A GPU moves a vector at once only if it is `aligned`: to its own size, or to 16 bytes. In
    scratch, an aligned access may touch the whole vector even where the loop has fewer lanes left.
    Until a program's loops are placed, `index` gives the element on each axis too.
    With `imag`, the offset is that of a complex number's second part.
    """

    offset = prop_def(Size)
    index = opt_prop_def(Exprs)
    aligned = opt_prop_def(Flag)
    imag = opt_prop_def(Flag)
    traits = traits_def(HasAncestor(LaunchOp))

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def element(self) -> Array:
        """Each part of a complex number has an access of its own."""
        return Array(array_of(self.buffer).dtype.real)

    @property
    def is_of_complex(self) -> bool:
        return array_of(self.buffer).dtype.is_complex

    @property
    def part(self) -> int:
        return int(self.imag is not None)

    def stride(self, variable: str) -> Expr | None:
        """The bytes between consecutive iterations of a loop; None if that is not regular."""
        parts = self.offset.data.linear_in(variable)
        return parts and parts[0]


@irdl_op_definition
class LoadOp(AccessOp):
    """Where `mask` does not hold, it gives `fill`, or else 0, and touches nothing.

    `prefetch` asks for the cache line that many bytes further on. A `narrow` one reads only some
    bytes of an element, as the dtype of its result. If those are a `half`, 0 or 1, a vector of
    them comes from whole elements, whose loads the other half shares.
    """

    name = "kernel.load"
    source = operand_def(ArrayType)
    result = result_def(ArrayType)
    mask = opt_prop_def(Conditions)
    fill = opt_prop_def(Number)
    prefetch = opt_prop_def(Size)
    narrow = opt_prop_def(Flag)
    half = opt_prop_def(Int)

    @property
    def element(self) -> Array:
        return array_of(self.result) if self.narrow else super().element

    @property
    def is_copied(self) -> bool:
        users = (use.operation for use in self.result.uses)
        return any(isinstance(op, StoreOp) and op.copies for op in users)

    def is_contiguous(self, variable: str) -> bool:
        """Whether a loop over it reads neighbours, all under one outcome of the mask."""
        tests = self.mask.expressions() if self.mask else []
        is_steady = not any(variable in expr.names for expr in tests)
        return is_steady and self.stride(variable) == self.element.dtype.size

    def verify_(self) -> None:
        if array_of(self.result) != self.element:
            raise VerifyException(f"kernel.load must give {self.element}")


@irdl_op_definition
class StoreOp(AccessOp):
    """With `stream`, whole aligned vectors bypass the cache.

    One that `adds` does so atomically, to one integer on a GPU. A second value goes to the `next`
    element, in a vector loop that takes two elements at each step.

    Two flags are for a GPU's shared memory. One that `copies` takes a load's 16 bytes straight from
    global memory, some time before `kernel.await_copies`. One that is `swizzled` fills a panel for
    `kernel.group_matmul`: in line `k` of 128 bytes, piece `p` of 16 goes to place `p ^ k % 8`.
    """

    name = "kernel.store"
    target = operand_def(ArrayType)
    value = operand_def(ArrayType)
    next = opt_operand_def(ArrayType)
    stream = opt_prop_def(Flag)
    adds = opt_prop_def(Flag)
    copies = opt_prop_def(Flag)
    swizzled = opt_prop_def(Flag)

    def verify_(self) -> None:
        if self.copies:
            source = self.value.owner
            if not (isinstance(source, LoadOp) and source.aligned and self.value.has_one_use()):
                raise VerifyException("kernel.store copies only an aligned load of its own")
        if any(array_of(value) != self.element for value in self.operands[1:]):
            raise VerifyException(f"kernel.store must be given {self.element}")


@irdl_op_definition
class PrefetchOp(Op):
    """Asks for the cache line at an offset, which may be outside the buffer. It touches nothing."""

    name = "kernel.prefetch"
    buffer = operand_def(ArrayType)
    offset = prop_def(Size)
    traits = traits_def(HasAncestor(LaunchOp))

    def verify_(self) -> None:
        """A kernel is given only the buffers that it reads or writes."""
        launch = self.parent_op()
        while not isinstance(launch, LaunchOp | None):
            launch = launch.parent_op()
        users = (use.operation for use in self.buffer.uses)
        if not any(isinstance(op, AccessOp) and launch and launch.is_ancestor(op) for op in users):
            raise VerifyException("a kernel may prefetch only an array that it reads or writes")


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
class LocateOp(AccessOp):
    """Fills a table, `[row, run]` of `over`, with the address of each run of `length` elements.

    Where `mask` does not hold, that is of a run whose elements are all `fill`, or else 0.
    """

    name = "kernel.locate"
    source = operand_def(ArrayType)
    table = operand_def(ArrayType)
    over = prop_def(Axes)
    length = prop_def(Int)
    pitch = prop_def(Int)
    mask = opt_prop_def(Conditions)
    fill = opt_prop_def(Number)

    def variables(self) -> Iterable[str]:
        return dict(self.over.data)

    def verify_(self) -> None:
        if len(self.over.data) != 2 or not is_scratch(self.table):
            raise VerifyException("kernel.locate fills scratch, along two axes")


@irdl_op_definition
class ViewOp(AccessOp):
    """The array that starts at `offset` and has these strides, for a call or a matmul.

    Its user writes it if it is the last operand, or is marked `written`.
    """

    name = "kernel.view"
    source = operand_def(ArrayType)
    result = result_def(ArrayType)
    strides = prop_def(Exprs)
    written = opt_prop_def(Flag)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return array_of(self.result).shape


def is_write(access: AccessOp) -> bool:
    if isinstance(access, ViewOp):
        is_last = (use.operation.operands[-1] is access.result for use in access.result.uses)
        return bool(access.written) or any(is_last)
    return bool(access.back) if isinstance(access, TransposeOp) else isinstance(access, StoreOp)


def accesses(root: Operation) -> Iterator[AccessOp]:
    return (op for op in root.walk() if isinstance(op, AccessOp))


def is_scratch(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, ScratchOp)


def is_shared(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, ScratchOp) and buffer.owner.shared is not None


def is_variable(buffer: SSAValue) -> bool:
    return is_scratch(buffer) and not array_of(buffer).rank


def is_private(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, AllocOp) and buffer.owner.private is not None


def constants(func: FuncOp) -> dict[SSAValue, str]:
    """Those that a call passes, in order, with their keys."""
    keys = {op.result: op.key.data for op in func.block.ops if isinstance(op, ConstantOp)}
    return keys | {op.result: op.key for op in func.block.ops if isinstance(op, PanelsOp)}


def buffers(launch: LaunchOp) -> list[SSAValue]:
    """The memory outside a kernel that it touches, in order of first use."""
    used = dict.fromkeys(access.buffer for access in accesses(launch))
    return [buffer for buffer in used if not is_scratch(buffer)]
