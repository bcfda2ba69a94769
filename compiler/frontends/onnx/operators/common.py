"""What several families of operators need."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opc.compiler.frontends.onnx import known
from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.operands import trace
from opc.compiler.frontends.python.operations import selection
from opc.dialects import control
from opc.dialects.attributes import array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, ZERO, Condition, Expr, Shape, at_least, equal, product
from opc.dialects.function import YieldOp
from opc.runtime.errors import ShapeError


def require(condition: Condition | bool, problem: str) -> None:
    if not isinstance(condition, bool):
        condition = trace().can_assume(condition, "for a node", problem=problem)
    if not condition:
        raise ShapeError(problem)


def axis_of(x: Value, axis: int) -> int:
    return operands.axis(axis, x.rank, "axis")


def axes_of(x: Value, axes: Sequence[int] | None) -> list[int]:
    return operands.axes(axes, x.rank, "axes")


def scalar(x: Value) -> Value:
    for size in x.shape:
        require(equal(size, 1), "an input that must be a scalar is not one")
    return x.reshape(())


def row(x: Value, index: Expr | int) -> Value:
    return x.narrow(0, Expr.of(index), ONE).reshape(x.shape[1:])


def has_size(x: Value, size: int) -> bool:
    """Whether it has that many elements in this call."""
    return trace().decide(equal(product(x.shape), size), "for an input's meaning")


def unless_empty(x: Value | None) -> Value | None:
    """Exporters spell an input that is left out as an empty tensor too."""
    return None if x is None or has_size(x, 0) else x


def along(x: Value, axis: int, like: Value) -> Value:
    """A vector as long as an axis of `like`, made to broadcast along the others."""
    require(x.rank == 1, f"it needs a vector with an element for each index on axis {axis}")
    require(equal(x.shape[0], like.shape[axis]), f"a vector must be as long as axis {axis}")
    x = x if x.shape[0] == like.shape[axis] else x.narrow(0, ZERO, like.shape[axis])
    return x.reshape(x.shape + (ONE,) * (like.rank - 1 - axis))


def padded(x: Value, axis: int, before: Expr, after: Expr, fill: Value) -> Value:
    """A negative width removes elements, and if need be some of the other end's padding."""
    facts, length = trace().facts, before + x.shape[axis] + after
    require(at_least(length, 0), f"its negative pads remove more than axis {axis} has")
    x = x.pad(axis, facts.maximum(before, 0), facts.maximum(after, 0), fill)
    return x if x.shape[axis] == length else x.narrow(axis, facts.maximum(-before, 0), length)


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """What they broadcast to, with the simplest spelling of each size."""
    t, rank = trace(), max(map(len, shapes))
    columns = zip(*((ONE,) * (rank - len(shape)) + shape for shape in shapes), strict=True)

    def cost(n: Expr) -> tuple[int, ...]:
        return n == 1, t.example(n) == 1, t.varies(n), not n.is_constant, len(str(n))

    return tuple(min(sizes, key=cost) for sizes in columns)


def conform(x: Value, shape: Shape) -> Value:
    """`x`, with each size spelled as in `shape` or as 1.

    A named size may be 1 in this call and more in the next. So it is taken to broadcast only where
    it differs from the size beside it.
    """
    t = trace()

    def spelled(size: Expr, wanted: Expr) -> Expr:
        if size in (wanted, 1):
            return size
        for candidate in [ONE] if t.example(size) == 1 != t.example(wanted) else [wanted, ONE]:
            # In a body too it must be a guard, so that a call in which it differs compiles again.
            assume = t.can_assume if t.example(size - candidate) is None else t.decide
            if assume(equal(size, candidate), "to broadcast"):
                return candidate
        raise ShapeError(f"shape {t.show(x.shape)} does not broadcast to {t.show(shape)}")

    require(x.rank <= len(shape), "an input has more axes than what it must broadcast to")
    shape = shape[len(shape) - x.rank :]
    for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
        if t.varies(size) and not t.varies(wanted):
            x = _stretched(x, axis, wanted)
    return x.corner(tuple(map(spelled, x.shape, shape)))


def _stretched(x: Value, axis: int, wanted: Expr) -> Value:
    """For an axis of which only the running program may know whether its length is 1."""
    t, size = trace(), x.shape[axis]
    if t.promise(equal(size, wanted), "to broadcast"):
        return x
    length = t.builder.size(size)
    fits = length.apply("equal", 1) | length.apply("equal", t.builder.size(wanted))
    t.check(fits.ssa, ShapeError, "the sizes do not fit to broadcast")
    return selection.take(x, t.builder.iota(wanted).apply("minimum", length - 1), axis)


def broadcast(*values: Value) -> list[Value]:
    shape = common_shape([x.shape for x in values])
    return [conform(x, shape) for x in values]


def apply(name: str, first: Value, *others: Value) -> Value:
    first, *rest = broadcast(first, *others)
    return first.apply(name, *rest)


def where(condition: Value, yes: Value, no: Value) -> Value:
    condition, yes, no = broadcast(condition, yes, no)
    return condition.where(yes, no)


def repeat(count: Expr, step: Callable[..., Sequence[Value]], *first: Value) -> list[Value]:
    """A `graph.for`, and its results.

    `step` takes the index and the carried values. It gives the next ones, then any to collect.
    """
    t, initial = trace(), [x.ssa for x in first]
    index = t.new_name("i", count)
    with t.inside(t.loop_body(index, count, map(array_of, initial))) as body:
        following = step(Expr.of(index), *t.builder.wrap(body.block.args))
        t.builder.insert(YieldOp.make([x.ssa for x in following]))
    known.keep_opaque(body.block)
    t.builder.insert(
        loop := control.make_loop(index, count, initial, body.block, at=t.builder.location)
    )
    return t.builder.wrap(loop.results)


def matmul(a: Value, b: Value) -> Value:
    require(a.rank > 0 and b.rank > 0, "it cannot multiply scalars")
    rank = max(a.rank, b.rank, 2)
    left, right = (
        a.with_rank(rank),
        (b if b.rank > 1 else b.reshape((*b.shape, ONE))).with_rank(rank),
    )
    require(equal(left.shape[-1], right.shape[-2]), "the inner sizes of the matrices differ")
    batch = common_shape([left.shape[:-2], right.shape[:-2]])
    (depth,) = common_shape([left.shape[-1:], right.shape[-2:-1]])
    rows, columns = left.shape[-2], right.shape[-1]
    result = conform(left, (*batch, rows, depth)) @ conform(right, (*batch, depth, columns))
    return result.reshape((*batch, *[rows] * (a.rank > 1), *[columns] * (b.rank > 1)))
