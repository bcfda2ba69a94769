"""`x[mask]`, for a traced mask: a gather, whose length is a name that the program binds.

An elementwise function of it that is reduced, or assigned under the same mask, needs neither the
gather nor the length. That is computed for every element instead, and a `where` chooses.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import SSAValue

from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array, array_of
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value, with_size
from opc.dialects.custom import CustomOp
from opc.dialects.elementwise import PointwiseOp, broadcast_shape
from opc.dialects.expr import ONE, Expr, Shape, product
from opc.dialects.masks import NonzeroOp
from opc.runtime.types.dtypes import I64

_RECENT = 8
"""A new mask is compared with this many, so that a long trace takes linear time."""

_LARGE = 1 << 14
"""In elements."""


def true_indices(mask: Value) -> Value:
    """Into the flattened mask. Masks that are computed alike share them, and so their length."""
    t = trace()
    earlier = (pair for scope in t.scope.chain() for pair in reversed(scope.masks))
    for other, indices in itertools.islice(earlier, _RECENT):
        if _are_equal(mask.ssa, other):
            return Value(t.builder, indices)
    flat = mask.reshape((product(mask.shape),))
    count = t.length_from(flat.cast(I64).reduce("sum", [0]).reshape(()), flat.shape[0])
    found = t.builder.make(NonzeroOp, [flat], Array(I64, (count,)))
    t.scope.masks.append((mask.ssa, found.ssa))
    return found


def true_coordinates(mask: Value) -> list[Value]:
    """For each axis, as from `np.nonzero`."""
    rest, found = true_indices(mask), list[Value]()
    for size in reversed(mask.shape[1:]):
        length = mask.builder.size(size)
        outer = rest.apply("floor_divide", length)
        found.append(rest - outer * length)
        rest = outer
    return [rest, *reversed(found)]


@dataclass(frozen=True)
class Masked:
    """The elements of `whole` that a mask selects."""

    whole: Value
    mask: Value
    after: int
    """How many axes follow those that the mask covers."""

    @property
    def axes(self) -> range:
        """Those that it covers. NumPy replaces them with one."""
        end = self.whole.rank - self.after
        return range(end - self.mask.rank, end)

    @property
    def placed(self) -> Value:
        """The mask, ready to broadcast to the whole."""
        return self.mask.reshape(self.mask.shape + (ONE,) * self.after)

    @property
    def is_coarse(self) -> bool:
        """Whether finding the selected elements costs much less than a pass over the whole."""
        t = trace()
        whole, mask = (t.likely(product(x.shape)) for x in (self.whole, self.mask))
        return whole >= max(2 * mask, _LARGE) and not (t.is_in_body or t.seal)

    def _lookup(self) -> tuple[Value, dict[int, Value]]:
        """The whole with one axis for the mask, and the indices along that."""
        shape, axis, indices = self.whole.shape, self.axes.start, true_indices(self.mask)
        merged = (*shape[:axis], product(shape[k] for k in self.axes), *shape[self.axes.stop :])
        placed = indices.reshape(with_size((ONE,) * len(merged), axis, indices.shape[0]))
        return self.whole.reshape(merged), {axis: placed}

    def selected(self) -> Value:
        table, indices = self._lookup()
        found = table.gather(indices)
        trace().selections[found.ssa] = self
        return found

    def replaced(self, values: Value) -> Value:
        """The whole, with these in place of the selected elements."""
        table, indices = self._lookup()
        return table.scatter("set", values, indices).reshape(self.whole.shape)

    def lined_up(self, value: Value) -> Value | None:
        """What meets the selected elements, made to meet the whole instead, if it can be."""
        if _is_broadcast(value.shape, self.after):
            return _with_room(value, self)
        found = unselected(value, value.rank - self.after - 1)
        return found.whole if found and _are_equal(found.mask.ssa, self.mask.ssa) else None


def unselected(value: Value, axis: int) -> Masked | None:
    """If along that axis it is an elementwise function of what one mask selects."""
    t, count, after = trace(), value.shape[axis], value.rank - axis - 1
    if count.name not in t.lengths or (found := _formula(value.ssa, count, after)) is None:
        return None
    ops, selections = found
    first, builder = next(iter(selections.values())), value.builder
    # An element that is not selected must not put a NaN in a gradient, as in x[x > 0] ** 0.5.
    wholes = {
        x: masked.placed.where(masked.whole, 1) if ops else masked.whole
        for x, masked in selections.items()
    }
    for op in ops:
        given = [wholes.get(x) or _with_room(Value(builder, x), first) for x in op.operands]
        array = Array(op.array.dtype, broadcast_shape([x.shape for x in given]))
        wholes[op.result] = builder.remake(op, given, array)
    return Masked(wholes[value.ssa], first.mask, after)


def _formula(
    root: SSAValue, count: Expr, after: int
) -> tuple[list[PointwiseOp], dict[SSAValue, Masked]] | None:
    """The operations that lead to a value, in order, and the selections that they start from."""
    known, ops, selections = trace().selections, list[PointwiseOp](), dict[SSAValue, Masked]()
    pending, seen = [(root, False)], set[SSAValue]()
    while pending:
        value, is_ready = pending.pop()
        op, shape = value.owner, array_of(value).shape
        if is_ready:
            assert isinstance(op, PointwiseOp)
            ops.append(op)
        elif value in seen or _is_broadcast(shape, after):
            continue
        elif shape[-after - 1] != count:
            return None
        elif value in known and known[value].after == after:
            selections[value] = known[value]
        elif _is_elementwise(op, after):
            assert isinstance(op, PointwiseOp)
            pending += [(value, True), *((x, False) for x in op.operands)]
        else:
            return None
        seen.add(value)
    return ops, selections


def _is_elementwise(op: object, after: int) -> bool:
    """A user's operator may turn out to be an external kernel, which need not be."""
    if not isinstance(op, PointwiseOp) or isinstance(op, CustomOp):
        return False
    return not all(_is_broadcast(x.shape, after) for x in op.inputs)


def _is_broadcast(shape: Shape, after: int) -> bool:
    """Along the axis that has that many after it."""
    return len(shape) <= after or shape[-after - 1] == 1


def _with_room(value: Value, masked: Masked) -> Value:
    """Of a value that is broadcast along the selected elements: with a 1 for each masked axis."""
    if (axis := value.rank - masked.after - 1) < 0:
        return value
    return value.reshape(value.shape[:axis] + (ONE,) * masked.mask.rank + value.shape[axis + 1 :])


def _are_equal(first: SSAValue, second: SSAValue) -> bool:
    """Whether two values are computed alike, as the masks of `x[x < 0] = -x[x < 0]` are."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pair = pending.pop()
        if a is b or pair in seen:
            continue
        seen.add(pair)
        x, y = a.owner, b.owner
        if not (isinstance(x, ArrayOp) and isinstance(y, ArrayOp)):
            return False
        if (x.name, x.properties, x.array, x.inputs) != (y.name, y.properties, y.array, y.inputs):
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True
