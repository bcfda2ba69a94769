"""The operations that opc has its own programs for, and so runs on every target."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import numpy as np
from xdsl.irdl import irdl_op_definition, opt_prop_def

from opc.dialects.attributes import Array, Flag
from opc.dialects.base import Backward, Gradients
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, Condition, Expr, Shape, apply, at_least, equal
from opc.dialects.linalg.algorithms import Algorithms, is_few
from opc.dialects.linalg.base import (
    LinalgOp,
    adjoint,
    as_matrix,
    columns_of,
    first_rows,
    hermitian_of,
    identity_like,
    onto_lower,
    row_is,
)
from opc.dialects.nn.base import CompositeOp
from opc.runtime.errors import TraceError
from opc.runtime.routines import linalg as routines
from opc.runtime.types.dtypes import BOOL

_MOST_ELEMENTS = 16 * 16
"""Of a matrix. With more, LAPACK is the faster."""


class Factorization(LinalgOp, CompositeOp, ABC):
    @property
    def batch(self) -> Shape:
        return self.arrays[-1].shape

    @property
    def is_small(self) -> bool:
        """A size that is not fixed may outgrow its hint."""
        sizes = (x.shape[-2] * x.shape[-1] for x in self.inputs)
        return all(x.is_constant and x.offset <= _MOST_ELEMENTS for x in sizes)

    @property
    def is_written_out(self) -> bool:
        return all(map(is_few, self.inputs[0].shape[-2:]))

    def delegated(
        self, operands: Sequence[Value], likely: Callable[[Expr], int]
    ) -> Sequence[Value] | None:
        return None if self.is_small or self.is_written_out else super().delegated(operands, likely)

    def computed(self, own: Algorithms, *operands: Value) -> Sequence[Value]:
        raise NotImplementedError

    def decompose_all(self, *operands: Value) -> Sequence[Value]:
        return self.computed(Algorithms(operands[0].builder, 1), *operands)

    def side_by_side(self, operands: Sequence[Value], lanes: int) -> list[Value]:
        """As `expand`, with that many matrices at a time."""
        return self._as_results(self.computed(Algorithms(operands[0].builder, lanes), *operands))

    def _always(self, operand: Value) -> Value:
        return operand.builder.full(True, BOOL, self.batch)


def solved(a: Value, b: Value) -> Value:
    return SolveOp.of(a, b)[0]


@irdl_op_definition
class SolveOp(Factorization):
    """The `x` for which `a @ x == b`, by LU with partial pivoting. It fails at a pivot of 0."""

    name = "graph.solve"
    ARITY: ClassVar[int] = 2
    ROUTINE: ClassVar = routines.solve

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        return [Array(inputs[0].dtype, inputs[1].shape)]

    def check(self) -> None:
        super().check()
        self.expect(self.inputs[0].dtype is self.inputs[1].dtype, "the dtypes must agree")

    def matrix_requirements(self) -> Iterator[Condition]:
        a, b = self.inputs
        return (equal(size, b.shape[-2]) for size in a.shape[-2:])

    def computed(self, own: Algorithms, *operands: Value) -> Sequence[Value]:
        return own.for_each(self.batch, own.solve, *operands)

    def gradients(self, at: Backward) -> Gradients:
        assert at.grads[0] is not None
        back = solved(adjoint(at.operands[0]), at.grads[0])
        return [-(back @ adjoint(at.results[0])), back]

    def batched(self, at: Batch) -> Batched:
        """A shared matrix is factorised once, and the members are more columns beside it."""
        if at.is_mapped[0]:
            return super().batched(at)
        (a, b), last = at.operands, self.inputs[1].rank
        b = b.transpose([*range(1, last), 0, last])
        x, succeeded = self.of(a, b.reshape((*b.shape[:-2], at.size * b.shape[-1])))
        x = x.reshape((*x.shape[:-1], *b.shape[-2:]))
        return [x.transpose([last - 1, *range(last - 1), last]), succeeded]


@irdl_op_definition
class SlogdetOp(Factorization):
    """The determinant's sign, the logarithm of its magnitude, and the determinant itself."""

    name = "graph.slogdet"
    ROUTINE: ClassVar = routines.slogdet

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        dtype = inputs[0].dtype
        return [Array(dtype), Array(dtype.real), Array(dtype)]

    def computed(self, own: Algorithms, *operands: Value) -> Sequence[Value]:
        sign, log = own.for_each(self.batch, own.slogdet, *operands)
        return sign, log, sign * log.apply("exp").promote(sign.dtype), self._always(sign)

    def gradients(self, at: Backward) -> Gradients:
        (a,), (sign, _, det, _), (of_sign, of_log, of_det, _) = at.operands, at.results, at.grads
        factors = [of_log.promote(a.dtype)] if of_log else []
        if of_sign and a.dtype.is_complex:
            turn = (of_sign * sign.conj()).imag
            factors.append(turn.zeros().complex(turn))
        terms = [as_matrix(x).times(solved(adjoint(a), identity_like(a))) for x in factors]
        if of_det:
            terms.append(as_matrix(of_det).times(_cofactors(a, det)))
        return [sum(terms[1:], terms[0]) if terms else None]


def _cofactors(a: Value, det: Value) -> Value:
    """Conjugated. A singular matrix is first moved a little way, in no special direction.

    Its determinant and its inverse then share one tiny pivot, which cancels.
    """
    real, last = a.dtype.real, a.rank - 1
    rows, columns = (a.coordinates(axis).cast(real) + 1 for axis in (last - 1, last))
    size = a.apply("abs").reduce("max", [last - 1, last])
    distance = size.unless(size.apply("equal", 0), 1) * float(1024 * np.finfo(real.numpy).eps)
    nudge = distance * (rows * columns * (rows + 2)).apply("sin")
    moved = adjoint(as_matrix(det).apply("equal", 0).where(a + nudge.promote(a.dtype), a))
    return as_matrix(SlogdetOp.of(moved)[2]) * solved(moved, identity_like(a))


@irdl_op_definition
class CholeskyOp(Factorization):
    """The lower factor, from the lower triangle. It fails unless that is positive definite."""

    name = "graph.cholesky"
    ROUTINE: ClassVar = routines.cholesky

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        return list(inputs)

    def computed(self, own: Algorithms, *operands: Value) -> Sequence[Value]:
        return own.for_each(self.batch, own.cholesky, *operands)

    def gradients(self, at: Backward) -> Gradients:
        assert at.grads[0] is not None
        upper = adjoint(at.results[0])
        middle = hermitian_of(upper @ at.grads[0]) * 0.5
        return [onto_lower(solved(upper, adjoint(solved(upper, middle))))]


@irdl_op_definition
class QrOp(Factorization):
    """Q and R, by Householder's reflections. If `complete`, Q is square."""

    name = "graph.qr"
    complete = opt_prop_def(Flag)
    FLAGS: ClassVar[tuple[str, ...]] = ("complete",)
    ROUTINE: ClassVar = routines.qr
    CHEAPER: ClassVar = routines.qr_without_q, 1

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        dtype, (m, n) = inputs[0].dtype, inputs[0].shape
        width = m if flags[0] else apply("min", m, n)
        return [Array(dtype, (m, width)), Array(dtype, (width, n))]

    def matrix_requirements(self) -> Iterator[Condition]:
        return iter(())

    def computed(self, own: Algorithms, *operands: Value) -> Sequence[Value]:
        count, width = apply("min", *operands[0].shape[-2:]), self.arrays[0].shape[-1]
        found = own.for_each(self.batch, lambda a: own.qr(a, count, width), *operands)
        return *found, self._always(operands[0])

    def gradients(self, at: Backward) -> Gradients:
        """The first columns, as many as make R square, decide Q. Any others are `Q @ R`'s."""
        (a,), (q, r, _), (of_q, of_r, _) = at.operands, at.results, at.grads
        m, n = a.shape[-2:]
        if self.complete and of_q and not at.facts.decide(at_least(n, m)):
            raise TraceError(
                "qr: the further columns of a complete Q have no gradient; use 'reduced'"
            )
        k = at.facts.minimum(m, n)
        q, of_q = (columns_of(x, ZERO, k) for x in (q, of_q or q.zeros()))
        r, of_r = (first_rows(x, k) for x in (r, of_r or r.zeros()))
        of_r = row_is("less_equal", r).where(of_r, 0)
        rest, of_rest = (columns_of(x, k, n - k) for x in (a, of_r))
        r, of_r = (columns_of(x, ZERO, k) for x in (r, of_r))
        if n != k:
            of_q += rest @ adjoint(of_rest)
        middle = hermitian_of(r @ adjoint(of_r) - adjoint(of_q) @ q)
        found = adjoint(solved(r, adjoint(of_q + q @ middle)))
        return [found if n == k else a.builder.concat([found, q @ of_rest], a.rank - 1, n)]
