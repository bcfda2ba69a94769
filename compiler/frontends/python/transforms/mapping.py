"""`vmap` inside a trace: it traces one member, and then batches those operations."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.interpreter import follow
from opc.compiler.frontends.python.interpreter.control.seals import sealed
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.memory import Place, keeps_c_order
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.recording import record_array
from opc.compiler.frontends.python.scopes import tick
from opc.compiler.frontends.python.tracer import Tracer
from opc.compiler.frontends.python.transforms import tape
from opc.dialects.batching.batcher import Batcher
from opc.dialects.builder import Value
from opc.dialects.elementwise import CastOp
from opc.dialects.expr import Expr, equal
from opc.runtime import tree
from opc.runtime.errors import DTypeError, ShapeError, TraceError
from opc.runtime.tree import Path


def moved(x: Value, source: int, destination: int) -> Value:
    axes = [k for k in range(x.rank) if k != source]
    axes.insert(destination, source)
    return x if source == destination else x.transpose(axes)


def _axes_by_path(what: str, axes: Any, nested: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """An axis or None for each leaf. `axes` is nested like the top of `nested`."""
    if not isinstance(axes, tuple | list | dict):
        yield from ((inner, axes) for inner, leaf in tree.leaves(nested, path) if leaf is not None)
        return
    keys = axes.keys() if isinstance(axes, dict) else range(len(axes))
    if isinstance(axes, dict):
        fits = isinstance(nested, dict) and nested.keys() == keys
    else:
        fits = isinstance(nested, tuple | list) and len(nested) == len(axes)
    if not fits:
        shown = tree.map_leaves(lambda *_: "array", nested)
        raise ShapeError(
            f"vmap: {what} for {tree.show(path)} is {axes!r}, but must be an axis, None, or "
            f"nested like {shown!r}"
        )
    for key in keys:
        yield from _axes_by_path(what, axes[key], nested[key], (*path, key))


def _array(leaf: Any, path: Path, way_out: str) -> Value:
    if not tape.is_numeric(leaf):
        kind = type(follow.real(leaf)).__name__
        raise DTypeError(f"vmap: {tree.show(path)} is a {kind}, and has no axis; {way_out}")
    return operands.array(leaf)


@dataclass
class _Mapped:
    """One array among the arguments."""

    path: Path
    leaf: Any
    axis: int
    batch: Value
    """With that axis first."""

    @classmethod
    def of(cls, path: Path, leaf: Any, axis: int) -> _Mapped:
        value = _array(follow.opened(leaf), path, "give it None in in_axes")
        if not value.rank:
            raise ShapeError(
                f"vmap: {tree.show(path)} has no axis to map; give it None in in_axes, and pass "
                "it by position"
            )
        axis = operands.axis(axis, value.rank, f"vmap of {tree.show(path)}")
        return cls(path, leaf, axis, moved(value, axis, 0))

    @property
    def place(self) -> Place | None:
        return self.leaf.place if isinstance(self.leaf, Tracer) else None

    def member(self, batcher: Batcher) -> Tracer:
        """It is laid out as a view of the argument would be."""
        value = batcher.member(self.batch.reshape((batcher.size, *self.batch.shape[1:])))
        strides = self.place.known_strides() if self.place else None
        layout = strides and (*strides[: self.axis], *strides[self.axis + 1 :])
        in_order = keeps_c_order(follow.real(self.leaf))
        return Tracer(trace(), Place(value, in_order=in_order, layout=layout, is_scalar=True))

    def is_used_otherwise(self, others: Sequence[_Mapped], since: int) -> bool:
        twins = (x for x in others if x is not self)
        if self.place is None:
            return any(x.leaf is self.leaf for x in twins)
        family = self.place.family
        return family.last_read > since or any(x.place and x.place.family is family for x in twins)


def _size(mapped: Sequence[_Mapped], axis_size: Any) -> Expr:
    sizes = {tree.show(x.path): x.batch.shape[0] for x in mapped}
    if axis_size is not None:
        (sizes["axis_size"],) = operands.shape([follow.opened(axis_size)], "vmap")
    if not sizes:
        raise ShapeError("vmap: no array is mapped; give one an axis in in_axes, or give axis_size")
    first = max(sizes, key=lambda name: sizes[name].is_constant)
    for name, size in sizes.items():
        one, other = (trace().show([n]).strip("(,)") for n in (sizes[first], size))
        problem = f"the mapped axes must have one size, but {first} has {one} and {name} {other}"
        trace().require(equal(size, sizes[first]), "vmap", problem)
    return sizes[first]


def vmap(
    name: str,
    function: Any,
    arguments: Mapping[str, tuple[Any, Any]],
    call: Callable[[list[Any]], Any],
    out_axes: Any,
    axis_size: Any,
) -> Any:
    """`arguments` has each value and its axes by name. `call` takes those for one member."""
    began = tick()
    opened = {
        key: follow.opened(value, lifts=False)
        for key, (value, axes) in arguments.items()
        if axes is not None
    }
    leaves = dict(tree.leaves(opened))
    mapped = [
        _Mapped.of(path, leaves[path], axis)
        for key, nested in opened.items()
        for path, axis in _axes_by_path("in_axes", arguments[key][1], nested, (key,))
        if axis is not None
    ]
    size = _size(mapped, axis_size)
    batcher, since = Batcher(trace().builder, tape.notes(), size=size), tick()
    given = [value for value, _ in arguments.values()]
    with sealed(f"{name}, under vmap,", function, *given):
        members = {x.path: x.member(batcher) for x in mapped}
        before = {path: member.value for path, member in members.items()}
        own = follow.closed(tree.map_leaves(lambda path, x: members.get(path, x), opened))
        returned = call([own.get(key, value) for key, (value, _) in arguments.items()])
        result = follow.opened(returned, every_record=False)
    updated = [x for x in mapped if _is_updated(members[x.path], before[x.path])]
    for x in updated:
        if x.is_used_otherwise(mapped, since):
            raise TraceError(
                f"vmap: {name} updates {tree.show(x.path)}, which it also reads by another name, "
                "so one member could see another's update; update a copy of it"
            )
    updates = [members[x.path].value for x in updated]
    result = _gathered(batcher, result, out_axes)
    for x, new in zip(updated, updates, strict=True):
        whole = record_array(moved, batcher.of(new.ssa), 0, x.axis)
        follow.call(operator.setitem, x.leaf, ..., whole)
    if updated:
        session().overlap.use_again(began)
    return follow.closed(result)


def _is_updated(member: Tracer, before: Value) -> bool:
    """Also by way of an array that it is on only some paths. Rounding it is no update."""
    op = (now := member.value.ssa).owner
    is_rounded = isinstance(op, CastOp) and op.args[0] is before.ssa
    return bool(member.place.family.first_write) or not (now is before.ssa or is_rounded)


def _gathered(batcher: Batcher, result: Any, out_axes: Any) -> Any:
    """Ends the batch, and gives the results of all of its members."""
    root = ("the result",)
    leaves = dict(tree.leaves(result, root))
    axes = dict(_axes_by_path("out_axes", out_axes, result, root))
    outputs = {
        path: _array(leaves[path], path, "return only arrays, numbers and None")
        for path, axis in axes.items()
        if axis is not None or not isinstance(leaves[path], str)
    }
    batcher.finish(outputs.values())

    def gather(path: Path, leaf: Any) -> Any:
        if path in outputs and axes[path] is not None:
            batch = batcher.of(outputs[path].ssa)
            axis = operands.axis(axes[path], batch.rank, f"vmap, for {tree.show(path)}")
            return record_array(moved, batch, 0, axis)
        if path in outputs and outputs[path].ssa in batcher.found:
            raise ShapeError(
                f"vmap: {tree.show(path)} differs across the batch, so its out_axes cannot be None"
            )
        return leaf

    return tree.map_leaves(gather, result, root)
