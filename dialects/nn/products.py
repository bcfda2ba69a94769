"""Operators that are built on matmuls."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def

from opc.dialects.attributes import ArrayType, Flag, Number
from opc.dialects.base import Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_requirements, working_dtype
from opc.dialects.expr import ONE, Condition, equal, product
from opc.dialects.nn.base import NamedOp, Numbers, same
from opc.dialects.nn.softmax import SoftmaxOp, numpy_log_softmax
from opc.runtime.types import dtypes


@irdl_op_definition
class LinearOp(NamedOp):
    """`x @ weight.T`. A bias is a `graph.add` that follows it."""

    name = "nn.linear"
    x = operand_def(ArrayType)
    weight = operand_def(ArrayType)

    def check(self) -> None:
        x, weight = self.inputs
        self.expect(self.array.dtype.kind == "f", "it is defined for floats")
        self.expect(x.dtype is weight.dtype is self.array.dtype, "the dtypes must agree")
        self.expect(0 < x.rank == self.array.rank, "x and the result have one rank, of at least 1")
        self.expect(weight.rank == 2, "the weight must be a matrix")

    def requirements(self) -> Iterator[Condition]:
        x, weight = (operand.shape for operand in self.inputs)
        yield equal(x[-1], weight[1])
        yield from same((*x[:-1], weight[0]), self.array.shape)

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        x, weight = operands
        return np.asarray(np.matmul(x, weight.T, dtype=np.float64))

    def decompose(self, *operands: Value) -> Value:
        x, weight = operands
        rows = x.with_rank(2)
        return rows @ weight.mT.reshape((ONE,) * (x.rank - 2) + weight.mT.shape)

    def batched(self, at: Batch) -> Batched:
        if not at.is_mapped[1]:
            return at.remake(self, at.operands)
        x, weight = at.lifted
        rows = x.reshape((x.shape[0], product(x.shape[1:-1]), x.shape[-1]))
        return [(rows @ weight.mT).reshape((at.size, *self.array.shape))]


def causally_masked(scores: Value) -> Value:
    """No query sees a later key."""
    query, key = (scores.coordinates(scores.rank + axis) for axis in (-2, -1))
    return scores.unless(key.apply("greater", query), -np.inf)


@irdl_op_definition
class AttentionOp(NamedOp):
    """`softmax(scale * q @ k.mT + mask) @ v`. A mask of bools hides scores where it is false."""

    name = "nn.attention"
    q = operand_def(ArrayType)
    k = operand_def(ArrayType)
    v = operand_def(ArrayType)
    mask = opt_operand_def(ArrayType)
    scale = opt_prop_def(Number)
    causal = opt_prop_def(Flag)

    def check(self) -> None:
        dtype, rank, (q, k, v, *masks) = self.array.dtype, self.array.rank, self.inputs
        self.expect(dtype.kind == "f", "it is defined for floats")
        self.expect(q.dtype is k.dtype is v.dtype is dtype, "the dtypes must agree")
        for mask in masks:
            self.expect(mask.dtype in (dtype, dtypes.BOOL), "the mask is bool, or has that dtype")
        self.expect(all(x.rank == rank for x in self.inputs), "the ranks must agree")
        self.expect(rank >= 2, "it needs at least two axes")
        self.check_floats(*filter(None, [self.scale]))

    def requirements(self) -> Iterator[Condition]:
        (q, k, v, *masks), result = (x.shape for x in self.inputs), self.array.shape
        yield from same((q[-2], q[-1], k[-2], v[-1]), (result[-2], k[-1], v[-2], result[-1]))
        for operand in (q, k, v):
            yield from broadcast_requirements(operand[:-2], result[:-2])
        for mask in masks:
            yield from broadcast_requirements(mask, (*result[:-1], k[-2]))

    def evaluate(self, sizes: Sizes, *operands: Numbers) -> Numbers:
        q, k, v, *masks = operands
        scale = 1 / np.sqrt(q.shape[-1]) if self.scale is None else self.scale.value
        scores = q.astype(np.float64) * scale @ k.mT
        for mask in masks:
            scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
        if self.causal is not None:
            scores = np.where(np.tri(scores.shape[-2], scores.shape[-1]), scores, -np.inf)
        found = np.exp(numpy_log_softmax(scores, -1)) @ v
        return np.broadcast_to(found, self.concrete_shape(sizes))

    def _scale(self, q: Value) -> Value | float:
        if self.scale is not None:
            return self.scale.value
        scale = 1 / q.builder.size(q.shape[-1]).cast(working_dtype(q.dtype)).apply("sqrt")
        return scale.demote(q.dtype)

    def decompose(self, *operands: Value) -> Value:
        (q, k, v, *masks), last = operands, self.array.rank - 1
        # There are usually fewer numbers in the queries, but 16-bit ones would round again.
        scale = self._scale(q)
        scores = q @ k.mT * scale if q.dtype.is_half else q * scale @ k.mT
        for mask in masks:
            scores = mask.where(scores, -np.inf) if mask.dtype is dtypes.BOOL else scores + mask
        scores = scores if self.causal is None else causally_masked(scores)
        return (SoftmaxOp.of(scores, axis=last) @ v).broadcast(self.array.shape)

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.lifted)


OPERATIONS = (LinearOp, AttentionOp)
