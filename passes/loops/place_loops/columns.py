"""Finds the axis along which a recurrence is independent, as in `x[:, k] -= c[:, k] * x[:, k + 1]`.

Every kernel in its body has that axis, and keeps to its own column of whatever the loop writes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from opc.dialects import kernel
from opc.dialects.attributes import Array, ArrayType, Exprs, Size, array_of
from opc.dialects.base import enclosing
from opc.dialects.builder import with_size
from opc.dialects.expr import Expr, ceil_div, product
from opc.dialects.facts import Facts
from opc.dialects.kernel import AllocOp, Axes, LaunchOp, LoopOp, ParallelOp, RepeatOp
from opc.passes.analysis.bounds import ranges_in
from opc.passes.analysis.iterations import is_local, work, written_in
from opc.passes.analysis.loop_costs import inside
from opc.passes.base import substitute
from opc.passes.loops.buffers import Strides, offset_in
from opc.passes.loops.nests import outermost_nests


@dataclass
class Columns:
    loop: RepeatOp
    extent: Expr
    variables: dict[ParallelOp, str] = field(default_factory=dict)
    """What each nest calls the column. One that is not here does the same for every column."""
    axes: dict[SSAValue, int | None] = field(default_factory=dict)
    """Where each buffer that the loop writes has its columns."""

    @classmethod
    def of(cls, loop: RepeatOp) -> Iterator[Columns]:
        if not all(isinstance(op, AllocOp | LaunchOp) for op in loop.block.ops):
            return
        if any(isinstance(op, kernel.CallOp) for op in loop.walk()):  # It takes whole arrays.
            return
        nests = [nest for op in loop.block.ops for nest in outermost_nests(op)]
        first = next((nest for nest in nests if nest.extents), None)
        for name, extent in first.over.data if first else ():
            found = cls(loop, extent)
            if extent.names.isdisjoint(ranges_in(loop)):
                if all(found._join(x, [name] if x is first else None) for x in nests):
                    yield found

    def _join(self, nest: ParallelOp, names: list[str] | None) -> bool:
        """Finds the nest's own name for the column, or that it does the same for each."""
        written = written_in(self.loop)
        accesses = [
            x for x in kernel.accesses(nest) if x.buffer in written and not is_local(x.buffer, nest)
        ]
        for name in names or [name for name, extent in nest.over.data if extent == self.extent]:
            if (axes := self._axes_along(name, accesses)) is not None:
                self.axes, self.variables[nest] = axes, name
                return True
        common = dict.fromkeys(x.buffer for x in accesses)
        self.axes = common | self.axes
        return all(self.axes[x] is None and is_local(x, self.loop) for x in common)

    def _axes_along(
        self, name: str, accesses: list[kernel.AccessOp]
    ) -> dict[SSAValue, int | None] | None:
        """A temporary with no columns may be read, since each column can compute it for itself."""
        axes = dict(self.axes)
        for access in accesses:
            index = access.index.data if access.index else ()
            axis = next((k for k, i in enumerate(index) if i.name == name), None)
            if (known := axes.setdefault(access.buffer, axis)) is None:
                if kernel.is_write(access) or not is_local(access.buffer, self.loop):
                    return None
            elif known != axis:
                return None
        return axes

    def are_apart(self, likely: Mapping[str, int]) -> bool:
        """Whether most accesses to the arrays outside the loop stride across the columns."""
        apart = 0
        for nest, name in self.variables.items():
            for access in (x for x in kernel.accesses(nest) if not is_local(x.buffer, self.loop)):
                stride = access.stride(name)
                if stride is not None and stride != 0 and stride.names <= likely.keys():
                    apart += (
                        1
                        if abs(stride.evaluate(likely)) > array_of(access.buffer).dtype.size
                        else -1
                    )
        return apart > 0

    def bytes_each(self, likely: Mapping[str, int]) -> int:
        """What one column touches in one iteration."""
        touched: dict[SSAValue, int] = defaultdict(int)
        for nest, name in self.variables.items():
            for access in kernel.accesses(nest):
                if name in (used := access.offset.data.names):
                    loops = (op for op in enclosing(access) if isinstance(op, LoopOp))
                    others = (n for op in loops for k, n in op.over.data if k in used - {name})
                    size = product(others).evaluate(defaultdict(int, likely))
                    size *= array_of(access.buffer).dtype.size
                    touched[access.buffer] = max(touched[access.buffer], size)
        return max(sum(touched.values()), 1)

    def common_work(self, likely: Mapping[str, int]) -> int:
        """What every column, or every block of them, would repeat in one iteration."""
        return work((x for x in outermost_nests(self.loop) if x not in self.variables), likely)

    def take_one(self, column: str, strides: Strides) -> None:
        """Leaves the loop with the work and the temporaries of the column of that name."""
        for nest, name in self.variables.items():
            nest.over = Axes(tuple(axis for axis in nest.over.data if axis[0] != name))
            substitute(inside(nest), {name: Expr.of(column)})
        self._shrink_temporaries(Expr.of(column), 1, strides)

    def take_block(self, block: str, width: int, strides: Strides, facts: Facts) -> Expr:
        """Likewise for a block of columns. Gives the number of blocks."""
        blocks, start = ceil_div(self.extent, width), Expr.of(block) * width
        count = facts.inside({block: blocks}).minimum(self.extent - start, width)
        for nest, name in self.variables.items():
            nest.over = Axes(tuple((k, count if k == name else n) for k, n in nest.over.data))
            substitute(inside(nest), {name: start + Expr.of(name)})
        self._shrink_temporaries(start, width, strides)
        return blocks

    def _shrink_temporaries(self, start: Expr, width: int, strides: Strides) -> None:
        for buffer, axis in self.axes.items():
            if axis is not None and is_local(buffer, self.loop):
                array = array_of(buffer)
                shape = with_size(array.shape, axis, Expr.of(width))
                part = Rewriter.replace_value_with_new_type(
                    buffer, ArrayType(Array(array.dtype, shape))
                )
                for access in (use.operation for use in part.uses):
                    assert isinstance(access, kernel.AccessOp) and access.index
                    index = with_size(access.index.data, axis, access.index.data[axis] - start)
                    access.index, access.offset = (
                        Exprs(index),
                        Size(offset_in(part, index, strides, access.part)),
                    )
