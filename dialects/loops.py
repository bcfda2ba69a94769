"""Builds loops and bindings from formulas, as `builder.py` does the pure operations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xdsl.ir import Block, Operation

from opc.dialects.attributes import array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.control import BindOp, make_loop, new_body
from opc.dialects.expr import Expr
from opc.dialects.function import YieldOp


@contextmanager
def building(builder: Builder, block: Block, before: Operation | None = None) -> Iterator[None]:
    """It moves the builder itself, since a custom rule's tracers can use no other."""
    place = builder.block, builder.before
    builder.block, builder.before = block, before
    try:
        yield
    finally:
        builder.block, builder.before = place


def bound(value: Value, name: str, clamp: Expr | None = None) -> Expr:
    """An `i64[]` as a size."""
    builder = value.builder
    builder.insert(BindOp.make([value.ssa], at=builder.location, named=name, clamp=clamp))
    return Expr.of(name)


def repeat(
    index: str,
    count: Expr,
    step: Callable[..., Sequence[Value]],
    *first: Value,
    builder: Builder | None = None,
) -> list[Value]:
    """A `graph.for`, and its results.

    `step` takes the index and the carried values. It gives the next ones, then any to collect.
    A loop that carries nothing needs the `builder`.
    """
    builder, initial = builder or first[0].builder, [x.ssa for x in first]
    with building(builder, body := new_body(map(array_of, initial))):
        following = step(Expr.of(index), *builder.wrap(body.args))
        builder.insert(YieldOp.make([x.ssa for x in following]))
    builder.insert(loop := make_loop(index, count, initial, body, at=builder.location))
    return builder.wrap(loop.results)
