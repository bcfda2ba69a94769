"""Undoes a view: from new elements for its result, builds the new value of its source."""

from __future__ import annotations

from itertools import pairwise

from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array
from opc.dialects.base import ArrayOp
from opc.dialects.builder import Value
from opc.dialects.complex_parts import PartOp
from opc.dialects.expr import ONE, ZERO, at_least
from opc.dialects.indexed import GatherOp, ScatterOp
from opc.dialects.reinterpret import ReinterpretOp
from opc.dialects.views import ReshapeOp, SliceOp, TransposeOp, UpdateSliceOp
from opc.runtime.errors import TraceError
from opc.runtime.types.dtypes import BOOL, DType, integer


def write_through(steps: list[tuple[ArrayOp, str]], new: Value) -> Value:
    """Undoes each step, from the last. Each has its kind of scatter."""
    starts = [k for k, (step, _) in enumerate(steps) if not k or isinstance(step, ReinterpretOp)]
    for start, end in reversed(list(pairwise([*starts, len(steps)]))):
        run, new = _with_other_part(steps[start:end], new)
        for step, kind in reversed(run):
            new = write_back(step, new, kind)
            new = new.rounded() if kind == "sum" and isinstance(step, GatherOp) else new
    return new


def write_back(step: ArrayOp, new: Value, kind: str = "set") -> Value:
    """`kind` is that of the scatter which undoes a gather."""
    source, *indices = new.builder.wrap(step.operands)
    match step:
        case ReshapeOp():
            return new.reshape(source.shape)
        case TransposeOp():
            return new.transpose([step.axes.data.index(axis) for axis in range(new.rank)])
        case ReinterpretOp():
            return _as_source(step, source, new)
        case GatherOp():
            return source.scatter(kind, new, dict(zip(step.axes.data, indices, strict=True)))
    assert isinstance(step, SliceOp)
    if step.array.size == 0:
        return source
    if not trace().is_in_body and not trace().varies(*step.expressions()):
        _keep_bounds_plain(step)
    return source.updated(new, step.start.data, step.step.data)


def _with_other_part(
    steps: list[tuple[ArrayOp, str]], new: Value
) -> tuple[list[tuple[ArrayOp, str]], Value]:
    """Makes a write through `.real` or `.imag` one of whole complex numbers, at the same places.

    Each step has its kind of scatter. Those after the part are taken again on the complex array.
    """
    found = [(k, step) for k, (step, _) in enumerate(steps) if isinstance(step, PartOp)]
    if not found:
        return steps, new
    ((position, part),), builder = found, new.builder
    old, path = Value(builder, part.args[0]), steps[:position]
    for step, kind in steps[position + 1 :]:
        operands = [old, *builder.wrap(step.operands[1:])]
        old = builder.remake(step, operands, Array(old.dtype, step.array.shape))
        assert isinstance(old.ssa.owner, ArrayOp)
        path.append((old.ssa.owner, kind))
    # Adding -0.0 changes nothing.
    parts = [new.like(-0.0)] * 2 if steps[-1][1] == "sum" else [old.real, old.imag]
    parts[part.PART] = new
    return path, Value.complex(*parts)


def _as_source(step: ReinterpretOp, source: Value, new: Value) -> Value:
    """Where it can be, only what was written is converted, so an update costs what it touches."""
    if step.hides_bits or source.dtype is BOOL:
        raise TraceError(
            f"an update of {source.dtype} through a view as {new.dtype} does not trace, since opc "
            "does not keep every bit of a bool or of a 16-bit NaN; update the array itself"
        )
    update = new.ssa.owner
    if step.resizes and isinstance(update, UpdateSliceOp) and update.whole is step.result:
        if found := _within_window(update, source, Value(new.builder, update.part)):
            return found
    if (
        not isinstance(update, UpdateSliceOp | ScatterOp)
        or (isinstance(update, ScatterOp) and update.kind.data != "set")
        or update.operands[0] is not step.result
        or step.resizes
    ):
        return _keeping_gradients(source, ReinterpretOp.of(new, step.inputs[0]), new.dtype)
    part, *indices = new.builder.wrap(update.operands[1:])
    part = ReinterpretOp.of(part, Array(source.dtype, part.shape))
    return new.builder.remake(update, [source, part, *indices], step.inputs[0])


def _within_window(update: UpdateSliceOp, source: Value, part: Value) -> Value | None:
    """Updates just those elements of the source whose bytes a run of the view's last axis has."""
    (*starts, start), (*steps, step) = update.start.data, update.step.data
    (*lengths, length), facts = part.shape, trace().facts
    own, viewed = source.dtype.size, part.dtype.size
    if (start, step, length) == (ZERO, 1, update.array.shape[-1]):
        first, count = ZERO, source.shape[-1]
    elif length == 1 or (step == 1 and facts.nonnegative(length - 1)):
        first = facts.floordiv(start * viewed, own)
        last = facts.floordiv((start + length) * viewed - 1, own)
        count = ONE if length == 1 and viewed < own else last - first + 1
    else:
        return None
    old = source.slice([*starts, first], [*steps, 1], (*lengths, count))
    if viewed < own and count * own != length * viewed:
        pieces = ReinterpretOp.of(old, Array(part.dtype, (*lengths, count * (own // viewed))))
        within = [*(ZERO for _ in starts), facts.mod(start, own // viewed)]
        part = pieces.updated(part, within, [1] * part.rank)
    new = _keeping_gradients(old, ReinterpretOp.of(part, Array(old.dtype, old.shape)), part.dtype)
    return source.updated(new, [*starts, first], [*steps, 1])


def _keeping_gradients(old: Value, new: Value, viewed: DType) -> Value:
    """No gradient passes through bits, so each float that has not changed is taken from `old`."""
    if not old.dtype.is_inexact or old.dtype.is_half or old.dtype.real is viewed.real:
        return new
    if old.dtype.is_complex:
        real = _keeping_gradients(old.real, new.real, viewed)
        return real.complex(_keeping_gradients(old.imag, new.imag, viewed))
    bits = integer(old.dtype.size)
    return old.bitcast(bits).apply("equal", new.bitcast(bits)).where(old, new)


def _keep_bounds_plain(part: SliceOp) -> None:
    """An empty slice may start anywhere, so a guard that it has elements spares many cases."""
    t = trace()
    for length, step, size in zip(
        part.array.shape, part.step.data, part.inputs[0].shape, strict=True
    ):
        if abs(step) > 1 and t.decide(at_least(length, 2), "for assigning to a slice with a step"):
            continue
        if length != size and t.example(length):
            t.can_assume(at_least(length, 1), "for assigning to a slice")
