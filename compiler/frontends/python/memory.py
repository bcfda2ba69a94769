"""Which traced arrays share memory, so that a write to one is seen through the others.

An array either owns its elements, or is a view: a parent, and the operations that lead from the
parent's value to its own. A write is undone through those operations to give the owner a new value.
A view repeats them when it is next read.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from opc.compiler.frontends.python import strides
from opc.compiler.frontends.python.context import Trace, owned
from opc.compiler.frontends.python.operands import TracedArray, escaped, trace
from opc.compiler.frontends.python.scopes import tick
from opc.compiler.frontends.python.strides import Order, Strides
from opc.compiler.frontends.python.write_back import write_through
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.complex_parts import PartOp
from opc.dialects.control import make_if
from opc.dialects.expr import ZERO, Expr, at_least, dense_strides, equal
from opc.dialects.function import YieldOp
from opc.dialects.indexed import GatherOp
from opc.dialects.reinterpret import ReinterpretOp
from opc.dialects.views import BroadcastOp, SliceOp, TransposeOp, ViewOp, WindowOp
from opc.runtime.errors import DTypeError, ShapeError, TraceError

_Repeating = BroadcastOp | WindowOp
"""The views that show an element more than once, and so are read-only."""


class Contents(NamedTuple):
    """Of an owner, on one path through the function."""

    value: Value
    stale: Hashable = None
    """The `cause` of an alias through which it may have been written."""
    behind: frozenset[Place] = frozenset()
    """The aliases that have been written since. Where one is this array, it has the elements."""


class Alias(NamedTuple):
    """After a branch or a loop, two owners may be one array, depending on the path."""

    flag: Value | None
    """Whether they are. Without it, a write to either leaves the other unusable."""
    cause: Hashable
    """That branch or loop."""


_DEEPEST = 4
"""Views of views. Past this, a slice of a slice is made from the array above both."""


class Sharing(IntEnum):
    NONE = 0
    VIEW = 1
    SAME = 2


Placement = tuple[Value, ...]
"""Of one array in another: their `Sharing`, an offset and the strides, all on the path taken. They
count the other's elements in C order."""


@dataclass(eq=False)
class _Family:
    """What an array shares with everything that may be a view of it."""

    writes: int = 0
    last_read: int = 0
    first_write: int = 0
    """These two are times from `tick`, and 0 for never."""
    unsettled: list[tuple[Place, bool]] = field(default_factory=list)
    """Reshapes, and whether each is a ravel. Telling a view from a copy may take guards, and only
    a write can show the difference, so until then each passes for a view."""


class Place:
    """The elements of one array."""

    def __init__(
        self,
        value: Value,
        *,
        in_order: bool = True,
        layout: Strides | None = None,
        is_scalar: bool = False,
    ) -> None:
        self.latest = value
        """Has the right dtype and shape, but `read` gives the elements."""
        self.is_scalar = is_scalar and not value.rank
        """It would be a NumPy scalar, which has no views and cannot change."""
        self.in_order = in_order or sum(size != 1 for size in value.shape) < 2
        """Its axes are known to lie in C order, and so will those of what NumPy makes from it."""
        self.is_swapped = False
        """NumPy would hold it in the other byte order. Only its dtype shows that."""
        self.scalar_at: Hashable = None
        """The loop or branch after which it is a scalar on some paths, and an array on others."""
        self.read_only: Value | bool = False
        """NumPy would mark it so, and each of its views. It may depend on the path taken."""
        self.is_detached = False
        """For an owner that may be a copy of an array of NumPy's, which no write would reach."""
        self.is_callers = False
        """An input of a jitted call on a CPU, which an update changes where it lies."""
        self.born = tick()
        self.family = _Family()
        dense = dense_strides(value.shape, value.dtype.size)
        self._layout = layout or (dense if self.in_order else None)
        self._likely_layout: Strides | None = None
        self._parent: Place | None = None
        self._steps: Sequence[ArrayOp] = ()
        self._source = value.ssa
        self._writes_seen = 0
        self._twins = [self]
        """The owners that may be one another's views, in a layout that only NumPy knows."""
        self._is_lost = self._is_written = False
        self._stale: Hashable = None
        self._behind = frozenset[Place]()
        self.aliases: dict[Place, Alias] = {}
        self.placements: dict[Place, Placement] = {}
        """In those aliases that have no flag, and of which it may be a view."""

    def view(self, value: Value, *, is_ravel: bool = False) -> Place | None:
        """The place of a value that was just made from this one's, if by views and gathers only."""
        source, steps, reached = self.read().ssa, list[ArrayOp](), value.ssa
        while reached is not source:
            if not isinstance(reached.owner, ViewOp | GatherOp | PartOp | ReinterpretOp):
                return None
            steps.insert(0, reached.owner)
            reached = reached.owner.operands[0]
        reorders = any(isinstance(step, TransposeOp | _Repeating) for step in steps)
        view = Place(value, in_order=self.in_order and not reorders)
        view.is_swapped = self.is_swapped
        view.family, view._writes_seen = self.family, self.family.writes
        view._parent, view._steps, view._source, view._layout = self, steps, source, None
        if is_ravel or any(map(strides.regroups, steps)):
            self.family.unsettled.append((view, is_ravel))
        if self._parent and len(self._lineage()) > _DEEPEST and not self.family.unsettled:
            view._skip(self, self._parent)
        return view

    def _skip(self, parent: Place, source: Place) -> None:
        """Makes a slice of a slice one view, since a write passes through every view above it."""
        slices = [x for x in (*parent._steps, *self._steps) if isinstance(x, SliceOp)]
        if len(slices) < len(parent._steps) + len(self._steps) or parent.read_only is not False:
            return
        whole = source.read()
        start, step = [ZERO] * whole.rank, [1] * whole.rank
        for each in slices:
            start, step = each.after(start, step)
        part = whole.slice(start, step, self.latest.shape)
        assert isinstance(part.ssa.owner, SliceOp)
        self._parent, self._steps = source, [part.ssa.owner]
        self.latest, self._source = part, whole.ssa

    def refuse_copy(self) -> None:
        """For a reshape with `copy=False`. Where only NumPy knows the layout, it may be a view."""
        self._settle()
        if self._parent is None and self._layout is not None:
            raise ShapeError("reshape: no view of this array has that shape; drop copy=False")

    @property
    def is_gathered(self) -> bool:
        return any(isinstance(step, GatherOp) for step in self._steps)

    def outline(self) -> Hashable:
        """Equal for views that were taken alike, of the same array."""
        steps = ((s.name, *s.properties.items(), s.array, *s.operands[1:]) for s in self._steps)
        return (self._parent, self.read_only, *steps) if self._parent else self

    def is_same_view(self, other: Place) -> bool:
        return self._parent is not None and self.outline() == other.outline()

    def read(self) -> Value:
        place, stale, self.family.last_read, t = self, [], tick(), trace()
        while place._parent and (
            place._writes_seen != self.family.writes or not t.sees(place.latest.ssa)
        ):
            stale.append(place)
            place = place._parent
        place.catch_up()
        if not t.sees(place.latest.ssa, *(x for view in stale for x in view.dependencies())):
            raise escaped()
        if place._is_lost:
            raise TraceError(
                "an array was reshaped, one of the two was updated, and the other is still used. "
                "Whether they share memory depends on how NumPy would lay out an intermediate "
                "array; call .copy() before reshape to share it, or after to keep them apart"
            )
        for view in reversed(stale):
            view._follow(place.latest)
            place = view
        return self.latest

    def catch_up(self) -> None:
        """With what has been written through its aliases."""
        if self._stale is not None:
            trace().blamed = self._stale
            raise TraceError(
                "an array is used after an update of another, with which it shares memory on only "
                "some paths through a loop or a branch; update it through one name, or use .copy()"
            )
        if self._behind:
            self.contents = Contents(self.current())

    def current(self, known: dict[Place, Value] | None = None) -> Value:
        """An owner's elements. Copying them from an alias is put off until they are needed."""
        value, known = self.latest, {} if known is None else known
        for other, (flag, _) in self.aliases.items():
            if flag is not None and other in self._behind:
                value = either(flag, known.get(other) or other.current(known), value)
        return known.setdefault(self, value)

    def dependencies(self) -> list[SSAValue | Expr]:
        """What a view needs, besides its owner, in order to be made again."""
        steps = self.steps()
        indices = [x for step in steps for x in step.operands[1:]]
        return [*indices, *(x for step in steps for x in step.expressions())]

    def _follow(self, value: Value) -> None:
        self._writes_seen = self.family.writes
        if value.ssa is self._source and trace().sees(self.latest.ssa):
            return
        self._source, builder, steps = value.ssa, value.builder, []
        for step in self._steps:
            value = builder.remake(step, [value, *builder.wrap(step.operands[1:])], step.array)
            assert isinstance(value.ssa.owner, ArrayOp)
            steps.append(value.ssa.owner)
        self.latest, self._steps = value, steps

    @property
    def contents(self) -> Contents:
        return Contents(self.latest, self._stale, self._behind)

    @contents.setter
    def contents(self, new: Contents) -> None:
        t = trace()
        if t.is_in_body:
            t.overwritten.setdefault(self, self.contents)
        self.latest, self._stale, self._behind = new
        self.family.writes += 1

    def write(self, value: Value, operation: str, kind: str = "set") -> None:
        """Replaces every element. `kind` is that of the scatter, if this place is a gather."""
        if self.is_scalar:
            raise DTypeError(
                f"{operation} cannot update a NumPy scalar, such as one element or a sum; "
                "bind a new value to its name"
            )
        if (site := self.owner().scalar_at) is not None:
            trace().blamed = site
            raise TraceError(
                f"{operation} updates what is a scalar on one path, and an array with no axes on "
                "another; bind a new value to its name"
            )
        self._settle()
        self.owner()._require_unsealed()
        if self.owner().is_detached:
            why = "it is a snapshot" if trace().is_snapshot else "Python needs that array's values"
            raise TraceError(
                f"{operation} updates a view of an array of which the program has only a copy, "
                f"since {why}; update a copy of the view"
            )
        problem = f"{operation} cannot update a broadcast or sliding view, which is read-only; "
        problem += "update a copy of it"
        if isinstance(read_only := self.is_read_only(), Value):
            trace().check(read_only.apply("bitwise_invert").ssa, ShapeError, problem)
        elif read_only:
            raise ShapeError(problem)
        self.round()
        self.read()
        place, *views = self._lineage()
        steps = [(step, kind if view is self else "set") for view in views for step in view._steps]
        # A guard may give a size another name, but loops and branches know an array by its type.
        value = write_through(steps, value.rounded()).broadcast(place.latest.shape)
        place.contents, place._is_written = Contents(value), True
        for twin in place._twins:
            twin._is_lost = twin is not place
        self.family.first_write = self.family.first_write or tick()
        place._update_aliases()

    def _require_unsealed(self) -> None:
        if seal := trace().seal:
            causes = {self: None} | {other: cause for other, (_, cause) in self.aliases.items()}
            for place in (x for x in causes if x.born < seal.since):
                trace().blamed = causes[place]
                raise seal.refusal("updates an array that is not its own")

    def is_read_only(self) -> Value | bool:
        if self._inherited_read_only() is not False:
            self._settle()  # A reshape of such an array may be a copy.
        return self._inherited_read_only()

    def _inherited_read_only(self) -> Value | bool:
        owner, *views = self._lineage()
        return self.repeats() or any(x.read_only for x in views) or owner.read_only

    def repeats(self) -> bool:
        """Whether it is a view that shows an element more than once."""
        return any(isinstance(x, _Repeating) for x in self.steps())

    def _update_aliases(self) -> None:
        t = trace()
        for other, (flag, cause) in self.aliases.items():
            if not t.sees(other.latest.ssa):
                continue
            if flag is None:
                other.contents = other.contents._replace(stale=cause)
                continue
            other.contents = other.contents._replace(behind=other._behind | {self})
            other.family.first_write = other.family.first_write or tick()

    def reload(self, value: Value) -> None:
        """For an input whose memory Python may have changed. That is no write of the program's."""
        self._settle()
        self.latest = value
        self.family.writes += 1

    def owner(self) -> Place:
        """Of its elements, where each reshape that is not yet settled passes for a view."""
        return self._lineage()[0]

    def known_strides(self) -> Strides | None:
        """None where only NumPy knows the layout, or where finding it would take guards."""
        unsettled = {place for place, _ in self.family.unsettled}
        return self._strides() if unsettled.isdisjoint(self._lineage()) else None

    def guess_order(self, order: Order) -> None:
        """For a new array whose layout only NumPy knows for certain."""
        self._likely_layout = strides.dense_in(order, self.latest.shape, self.latest.dtype.size)

    def likely_strides(self) -> Strides | None:
        """They take no guards, and only the order of a result may depend on them."""
        found: Strides | None = None
        for place in self._lineage():
            if place._parent is None:
                found = place._layout or place._likely_layout
            for step in place._steps:
                found = found and strides.likely_after(step, found)
        shape = self.latest.shape
        return dense_strides(shape, 1) if found is None and self.in_order else found

    def round(self) -> None:
        """From now on, 16-bit elements are read as memory would hold them. It is no write."""
        if self.latest.dtype.is_half and not (owner := self.owner())._is_written:
            owner.contents = owner.contents._replace(value=owner.latest.rounded())

    def is_contiguous(self) -> bool:
        """In C order. Where only NumPy knows the layout, it is taken not to be."""
        self._settle()
        shape, found = self.latest.shape, self._strides()
        dense = dense_strides(shape, self.latest.dtype.size)
        axes = zip(shape, found or (), dense, strict=False)
        return found is not None and all(n == 1 or strides.holds(equal(a, b)) for n, a, b in axes)

    def path(self) -> tuple[Place, list[ArrayOp]]:
        """The owner of its elements, and the operations that lead from there to this place."""
        self._settle()
        return self.owner(), self.steps()

    def steps(self) -> list[ArrayOp]:
        """From `owner` to this place."""
        return [step for view in self._lineage() for step in view._steps]

    @property
    def is_dense(self) -> bool:
        """Whether it is an owner that is known to lie in C order, with no gaps."""
        return self._layout == dense_strides(self.latest.shape, self.latest.dtype.size)

    def discard(self) -> None:
        """Erases the operations of a view that was made only to be written through."""
        for step in reversed(self._steps):
            if step.parent and not step.result.uses:
                step.parent.erase_op(step)

    def _lineage(self) -> list[Place]:
        """From the owner down to this place."""
        places = [self]
        while parent := places[-1]._parent:
            places.append(parent)
        return places[::-1]

    def _strides(self) -> Strides | None:
        """None if the owner's are unknown, or if no view of the owner can have this shape."""
        owner, *views = self._lineage()
        found = owner._layout
        for step in (step for view in views for step in view._steps):
            found = None if found is None else strides.after(step, found)
        return found

    def _settle(self) -> None:
        """Makes an owner of each reshape that NumPy would have copied."""
        unsettled, self.family.unsettled = self.family.unsettled, []
        for place, is_ravel in unsettled:
            if not trace().sees(*place.dependencies()):  # It was made in a body that has ended.
                continue
            value, owner, found = place.latest, place._lineage()[0], place._strides()
            if found is not None and (not is_ravel or _is_unbroken(value, found)):
                continue
            if owner._layout is None:
                place._twins = owner._twins
                owner._twins.append(place)
            else:
                # A reshape in Fortran order ends with a transpose, and so does its copy's layout.
                last = place._steps[-1] if place._steps else None
                order = tuple(range(value.rank))[:: -1 if isinstance(last, TransposeOp) else 1]
                place._layout = strides.dense_in(order, value.shape, value.dtype.size)
            place._parent, place._steps = None, ()


def either(flag: Value, yes: Value, no: Value) -> Value:
    """Unlike `where`, it touches only the array that it gives. Its sizes are named as in `no`."""
    arms = (Block([YieldOp.make([x.ssa])]) for x in (yes.broadcast(no.shape), no))
    flag.builder.insert(op := make_if(flag.ssa, *arms, at=flag.builder.location))
    trace().sources[op.results[0]] = [flag.ssa, yes.ssa, no.ssa]
    return Value(flag.builder, op.results[0])


def _is_unbroken(flat: Value, layout: Strides) -> bool:
    """Unlike reshape, ravel copies whatever is not contiguous."""
    is_contiguous = strides.holds(equal(layout[0], flat.dtype.size))
    return is_contiguous or not strides.holds(at_least(flat.shape[0], 2))


class Stored(TracedArray):
    """A traced array that can be written. `Tracer` is the one kind."""

    __slots__ = ("_place", "_trace")

    def __init__(self, trace: Trace, value: Value | Place) -> None:
        """A value becomes a new array in C order, or a scalar if it has no axes."""
        self._trace = trace
        self._place = value if isinstance(value, Place) else Place(value, is_scalar=True)

    @property
    def place(self) -> Place:
        owned(self._trace)
        return self._place

    @property
    def value(self) -> Value:
        return self.place.read()


def keeps_c_order(leaf: Any) -> bool:
    """NumPy lays a result out like its operands, or as `order` says."""
    if isinstance(leaf, Stored):
        return leaf.place.in_order
    if type(leaf) is np.ndarray:
        return leaf.flags.c_contiguous
    return not (type(leaf) is str and leaf == "F")
