"""`torch.cond` and `torch.while_loop`, whose bodies are graphs of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Block

from opc.compiler.frontends.torch.lowerings.table import LOWERINGS, LoweringContext
from opc.compiler.frontends.torch.tensors import Unsupported
from opc.dialects import control
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import Condition
from opc.dialects.function import YieldOp
from opc.runtime.types.dtypes import BOOL

Body = Callable[..., Sequence[Any]]
"""Lowers a graph where the builder now is, from its arguments to its results."""


@contextmanager
def _inside(builder: Builder, block: Block) -> Iterator[None]:
    outer = builder.block, builder.location
    builder.block = block
    yield
    builder.block, builder.location = outer


def _flag(x: Value) -> Value:
    return x.promote(BOOL).reshape(())


def _as_results(values: Sequence[Any], arrays: Sequence[Array | None]) -> list[Value]:
    """With their sizes spelled as PyTorch spells those of the whole operator."""
    pairs = [(x, array) for x, array in zip(values, arrays, strict=True) if array]
    if not all(isinstance(x, Value) and x.dtype is array.dtype for x, array in pairs):
        raise Unsupported("a body gives other than the tensors that the operator does")
    return [x.reshape(array.shape) for x, array in pairs]


def _cond(
    at: LoweringContext,
    test: Value | Condition | bool,
    yes: Body,
    no: Body,
    operands: Sequence[Any],
) -> Sequence[Value | None]:
    if isinstance(test, bool):
        return (yes if test else no)(*operands)
    blocks = control.new_body(), control.new_body()
    for block, body in zip(blocks, (yes, no), strict=True):
        with _inside(at.builder, block):
            results = _as_results(body(*operands), at.results)
            at.builder.insert(YieldOp.make([x.ssa for x in results]))
    flag = _flag(test).ssa if isinstance(test, Value) else [test]
    at.builder.insert(op := control.make_if(flag, *blocks, at=at.builder.location))
    chosen = iter(at.builder.wrap(op.results))
    return [next(chosen) if array else None for array in at.results]


def _while_loop(
    at: LoweringContext, test: Body, body: Body, carried: Sequence[Any], shared: Sequence[Any]
) -> list[Value]:
    def with_flag(values: Sequence[Any]) -> list[Value]:
        state = _as_results(values, at.results)
        (flag,) = test(*state, *shared)
        if not isinstance(flag, Value):
            raise Unsupported("its condition is not a tensor")
        return [_flag(flag), *state]

    builder, initial = at.builder, [x.ssa for x in with_flag(carried)]
    with _inside(builder, block := control.new_body(map(array_of, initial))):
        following = with_flag(body(*builder.wrap(block.args[1:]), *shared))
        builder.insert(YieldOp.make([x.ssa for x in following]))
    op = control.make_loop(f"i{builder.inserted}", None, initial, block, at=builder.location)
    builder.insert(op)
    return builder.wrap(op.results[1:])


LOWERINGS.update(cond=_cond, while_loop=_while_loop)
