"""Finds the values that need no data: constants, sizes, and what is computed from those."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Block, BlockArgument, SSAValue

from opc.compiler.frontends.onnx.dependence import hidden_behind, is_constant, sources_of
from opc.compiler.frontends.onnx.evaluation import (
    SMALL,
    Evaluator,
    Known,
    fixed,
    is_small,
    refuse_hidden,
)
from opc.compiler.frontends.python.bands import as_band
from opc.compiler.frontends.python.operands import trace
from opc.dialects.attributes import Array, array_of
from opc.dialects.builder import Value
from opc.dialects.expr import ONE, Expr, product
from opc.dialects.philox import PhiloxOp
from opc.dialects.sources import ConstantOp
from opc.dialects.views import ConcatOp, ViewOp
from opc.runtime.errors import ShapeError, TraceError
from opc.runtime.types import dtypes

Given = Value | Sequence[int] | int
"""What one opset has as an input, an earlier one often has as an attribute."""

_opaque: weakref.WeakSet[Block] = weakref.WeakSet()


class NeedsInputs(TraceError):
    """A shape depends on the values of these inputs of the function being traced."""

    def __init__(self, positions: Sequence[int]) -> None:
        names = ", ".join(trace().func.parameters.data[k].name for k in positions)
        super().__init__(
            f"a shape or a branch depends on the values of {names}. Only a short vector or a "
            "scalar can decide one, and with specs it must be static: --static NAME=[2,3]"
        )
        self.positions = positions


def constant(array: NDArray[Any]) -> Value:
    """The program refers to the array itself, which must never change."""
    t, dtype = trace(), dtypes.from_numpy(array.dtype)
    shape = tuple(map(Expr.of, array.shape))
    if array.size <= SMALL and array.tobytes() == array.ravel()[:1].tobytes() * array.size:
        return t.builder.full(array.item(0) if array.size else 0, dtype, shape)
    if band := as_band(t.builder, array):
        return band
    return t.builder.make(ConstantOp, (), Array(dtype, shape), key=t.constants.key(array))


def peek(value: Value) -> Known | None:
    """The elements, if they are few and can be had with no guard."""
    return Evaluator(may_guard=False).find(value.ssa)


def folded(value: Value) -> Value:
    """The same elements, with no arithmetic left for run time if they need none."""
    if not getattr(value.ssa.owner, "operands", ()) or (found := peek(value)) is None:
        return value
    if found.dtype != object:
        return constant(np.array(found, value.dtype.numpy, order="C"))
    if found.size == 1:
        return value.builder.size(found.item()).promote(value.dtype).broadcast(value.shape)
    return value


def precomputed(value: Value) -> Value:
    """As `folded`, for any number of elements. It is for what is small beside its sources."""
    if not getattr(value.ssa.owner, "operands", ()) or not is_constant(value):
        return value
    found = Evaluator(may_guard=True).find(value.ssa)
    return value if found is None else constant(np.array(found, value.dtype.numpy, order="C"))


def sizes(given: Given) -> list[Expr]:
    """Integers that may stay unknown until run time."""
    found = _bound(given) if isinstance(given, Value) and is_data(given) else _required(given)
    return [Expr.of(size) for size in found.ravel().tolist()]


def numbers(given: Given) -> list[Any]:
    """Numbers that must be known now. The program is then only for calls that have them."""
    return Evaluator(may_guard=True).concrete(_required(given)).ravel().tolist()


def number(given: Given) -> Any:
    if len(found := numbers(given)) != 1:
        raise ShapeError(f"it needs one number where it has {len(found)}")
    return found[0]


def is_data(value: Value) -> bool:
    """Whether only the running program can have it, whatever is compiled in or unrolled."""
    if peek(value) is not None:
        return False
    t, sources = trace(), set(sources_of([value.ssa]))
    blocks = {x for x in hidden_behind([value.ssa]) if isinstance(x, Block)}
    if not all(block in _opaque for block in blocks):
        return False
    is_drawn = any(isinstance(x, PhiloxOp) for x in sources)
    has_input = any(isinstance(x, BlockArgument) and not _is_short(x) for x in sources)
    return bool(blocks) or is_drawn or has_input or not sources.isdisjoint(t.lengths)


def _is_short(argument: BlockArgument) -> bool:
    """Whether an input is one that could be compiled in."""
    array = array_of(argument)
    return array.rank <= 1 and (trace().example(array.size) or 0) <= SMALL


def keep_opaque(body: Block) -> None:
    """For a loop that is part of an operator, and so is never unrolled."""
    _opaque.add(body)


def _bound(value: Value) -> Known:
    """Binds a name to each element that is data. Those that are joined to them stay as they are."""
    evaluator = Evaluator(may_guard=True)
    pending, seen = [value], set[SSAValue]()
    while pending:
        if (x := pending.pop()).ssa in seen:
            continue
        seen.add(x.ssa)
        if not is_data(x):
            evaluator.found[x.ssa] = _required(x)
        elif isinstance(op := x.ssa.owner, ViewOp | ConcatOp) and all(map(is_small, op.inputs)):
            pending += x.builder.wrap(op.operands)
        else:
            shape = tuple(map(fixed, x.shape))
            evaluator.found[x.ssa] = np.array(names_for(x), object).reshape(shape)
    found = evaluator.find(value.ssa)
    assert found is not None
    return found


def names_for(value: Value) -> list[Expr]:
    """A size for each element, which is the same each time."""
    t, count = trace(), fixed(product(value.shape))

    def bind() -> list[Expr]:
        flat = value.promote(dtypes.I64).reshape((Expr.of(count),))
        cells = [flat.narrow(0, Expr.of(k), ONE).reshape(()) for k in range(count)]
        names = list(map(t.bind, cells))
        if not t.is_in_body:
            t.lengths.update((str(n), x.ssa) for n, x in zip(names, cells, strict=True))
        return names

    return t.scope.remember((names_for, value.ssa), bind)


def _required(given: Given) -> Known:
    if not isinstance(given, Value):
        return np.array(given, np.int64)
    if (found := peek(given)) is None:
        sources = set(sources_of([given.ssa]))
        if any(isinstance(x, Block | PhiloxOp) for x in (*sources, *hidden_behind([given.ssa]))):
            refuse_hidden(given)
        if positions := sorted(x.index for x in sources if isinstance(x, BlockArgument)):
            raise NeedsInputs(positions)
        found = Evaluator(may_guard=True).find(given.ssa)
    if found is None:
        raise TraceError("a shape depends on an operation that cannot be evaluated while tracing")
    return found
