"""Eigenvalues, the SVD and what is built on it. Only NumPy computes these."""

from __future__ import annotations

from abc import ABC
from collections.abc import Iterator, Sequence
from typing import ClassVar

from xdsl.irdl import irdl_op_definition, opt_prop_def

from opc.dialects.attributes import Array, Flag
from opc.dialects.base import Backward, Gradients
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.expr import ZERO, Condition, apply, equal
from opc.dialects.linalg.base import (
    LinalgOp,
    adjoint,
    as_row,
    columns_of,
    first_rows,
    onto_lower,
    row_is,
)
from opc.dialects.linalg.factorizations import solved
from opc.runtime.errors import TraceError
from opc.runtime.routines import linalg as routines
from opc.runtime.types import dtypes


def _diagonal(values: Value | None, like: Value) -> Value:
    """Square matrices of the dtype and shape of `like`."""
    if values is None:
        return like.zeros()
    return row_is("equal", like).where(as_row(values).promote(like.dtype), 0)


def _over_gaps(x: Value, values: Value) -> Value:
    """Each element over its column's value less its row's, and 0 on the diagonal."""
    is_diagonal, row = row_is("equal", x), as_row(values)
    return x.unless(is_diagonal, 0).over((row - row.mT).unless(is_diagonal, 1).promote(x.dtype))


def _skew(x: Value) -> Value:
    return x - adjoint(x)


@irdl_op_definition
class EighOp(LinalgOp):
    """A Hermitian matrix's eigenvalues in order, and its eigenvectors, from its lower triangle."""

    name = "graph.eigh"
    upper = opt_prop_def(Flag)
    FLAGS: ClassVar[tuple[str, ...]] = ("upper",)
    NEEDS_NUMPY: ClassVar[str] = "linalg.eigh or eigvalsh"
    ROUTINE: ClassVar = routines.eigh
    CHEAPER: ClassVar = routines.eigvalsh, 0

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        (a,) = inputs
        return [Array(a.dtype.real, a.shape[:1]), a]

    def gradients(self, at: Backward) -> Gradients:
        (values, vectors, _), (of_values, of_vectors, _) = at.results, at.grads
        middle = _diagonal(of_values, vectors)
        if of_vectors:
            middle += _over_gaps(_skew(adjoint(vectors) @ of_vectors) * 0.5, values)
        found = onto_lower(vectors @ middle @ adjoint(vectors))
        return [adjoint(found) if self.upper else found]


@irdl_op_definition
class EigOp(LinalgOp):
    """The eigenvalues and eigenvectors, which are complex."""

    name = "graph.eig"
    NEEDS_NUMPY: ClassVar[str] = "linalg.eig or eigvals"
    ROUTINE: ClassVar = routines.eig
    CHEAPER: ClassVar = routines.eigvals, 0

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        dtype, shape = dtypes.complex_of(inputs[0].dtype), inputs[0].shape
        return [Array(dtype, shape[:1]), Array(dtype, shape)]

    def gradients(self, at: Backward) -> Gradients:
        (values, vectors, _), (of_values, of_vectors, _) = at.results, at.grads
        middle, back = _diagonal(of_values, vectors), adjoint(vectors)
        if of_vectors:
            turned = back @ of_vectors
            along = (vectors.conj() * of_vectors).real.reduce("sum", [back.rank - 2])
            turned -= (back @ vectors) * along.promote(back.dtype)  # Each keeps a length of 1.
            middle += _over_gaps(turned, values.conj())
        return [solved(back, middle @ back).promote(at.operands[0].dtype)]


class _Rectangular(LinalgOp, ABC):
    """With `hermitian`, NumPy may take the matrix to be so."""

    def matrix_requirements(self) -> Iterator[Condition]:
        return super().matrix_requirements() if "hermitian" in self.properties else iter(())


@irdl_op_definition
class SvdOp(_Rectangular):
    """U, the singular values from the largest down, and Vh. If `full`, those two are square."""

    name = "graph.svd"
    full = opt_prop_def(Flag)
    hermitian = opt_prop_def(Flag)
    FLAGS: ClassVar[tuple[str, ...]] = ("full", "hermitian")
    NEEDS_NUMPY: ClassVar[str] = (
        "linalg.svd, on which svdvals, matrix_rank, cond and some norms rest,"
    )
    ROUTINE: ClassVar = routines.svd
    CHEAPER: ClassVar = routines.svdvals, 1

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        dtype, (m, n) = inputs[0].dtype, inputs[0].shape
        k = apply("min", m, n)
        left, right = (m, n) if flags[0] else (k, k)
        return [Array(dtype, (m, left)), Array(dtype.real, (k,)), Array(dtype, (right, n))]

    def gradients(self, at: Backward) -> Gradients:
        (u, values, vh, _), (of_u, of_values, of_vh, _) = at.results, at.grads
        k, dtype = values.shape[-1], u.dtype
        sides = [(u, of_u), (adjoint(vh), of_vh and adjoint(of_vh))]
        if any(grad and not at.facts.decide(equal(x.shape[-1], k)) for x, grad in sides):
            raise TraceError(
                "svd: further singular vectors have no gradient; pass full_matrices=False"
            )
        u, vh, row = columns_of(u, ZERO, k), first_rows(vh, k), as_row(values).promote(dtype)
        found = (u * as_row(of_values or values.zeros()).promote(dtype)) @ vh
        for is_right, (own, grad) in enumerate(sides):
            if grad:
                own, grad = (columns_of(x, ZERO, k) for x in (own, grad))
                turned = adjoint(own) @ grad
                middle = _over_gaps(_skew(turned) * row, values * values)
                if dtype.is_complex:  # The two sides share the phase.
                    middle += row_is("equal", middle).where(_skew(turned).over(row) * 0.25, 0)
                part = own @ middle
                if not at.facts.decide(equal(own.shape[-2], k)):
                    part += (grad - own @ turned).over(row)
                found += u @ adjoint(part) if is_right else part @ vh
        return [found]


@irdl_op_definition
class PinvOp(_Rectangular):
    """The pseudo-inverse. Singular values up to a cutoff times the largest count as 0.

    The cutoff is the last operand, a real matrix of one element.
    """

    name = "graph.pinv"
    hermitian = opt_prop_def(Flag)
    ARITY: ClassVar[int] = 2
    FLAGS: ClassVar[tuple[str, ...]] = ("hermitian",)
    NEEDS_NUMPY: ClassVar[str] = "linalg.pinv"
    ROUTINE: ClassVar = routines.pinv

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        return [Array(inputs[0].dtype, inputs[0].shape[::-1])]

    def check(self) -> None:
        super().check()
        self.expect(_is_cutoff(self.inputs[-1]), "the cutoff is a real matrix of one element")

    def gradients(self, at: Backward) -> Gradients:
        """At a constant rank."""
        a, inverse, grad = at.operands[0], at.results[0], at.grads[0]
        assert grad is not None
        back, turned = adjoint(inverse), adjoint(grad)
        left, right = turned @ (inverse @ back), back @ (inverse @ turned)
        beside = left - a @ (inverse @ left) + right - (right @ inverse) @ a
        return [beside - back @ (grad @ back), None]


def _is_cutoff(array: Array) -> bool:
    return array.dtype.kind == "f" and all(size == 1 for size in array.shape[-2:])


@irdl_op_definition
class LstsqOp(LinalgOp):
    """For one `a`, `b` and cutoff: the least-squares `x`, its residuals, the rank and the singular
    values. The residuals are 0 unless the rank is full and there are more rows than columns.
    """

    name = "graph.lstsq"
    ARITY: ClassVar[int] = 3
    NEEDS_NUMPY: ClassVar[str] = "linalg.lstsq"
    ROUTINE: ClassVar = routines.lstsq

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        dtype, (m, n), count = inputs[0].dtype, inputs[0].shape, inputs[1].shape[1]
        values = Array(dtype.real, (apply("min", m, n),))
        return [Array(dtype, (n, count)), Array(dtype.real, (count,)), Array(dtypes.I32), values]

    def check(self) -> None:
        super().check()
        a, b, cutoff = self.inputs
        self.expect(a.rank == 2 and a.dtype is b.dtype, "it takes two matrices of one dtype")
        self.expect(_is_cutoff(cutoff), "the cutoff is a real matrix of one element")

    def matrix_requirements(self) -> Iterator[Condition]:
        yield equal(self.inputs[0].shape[0], self.inputs[1].shape[0])

    def batched(self, at: Batch) -> Batched:
        return None

    def gradients(self, at: Backward) -> Gradients:
        from opc.dialects.backward import pull_back  # Most programs have no gradient.

        a, b = (x.alias() for x in at.operands[:2])
        x = PinvOp.of(a, at.operands[2])[0] @ b
        misses = a @ x - b
        residuals = (misses * misses.conj()).real.reduce("sum", [0])
        pairs = zip((x, residuals, None, SvdOp.of(a)[1]), at.grads, strict=False)
        seeds = [(y.reshape(grad.shape), grad) for y, grad in pairs if y and grad]
        return [*pull_back(seeds, [a, b], at.facts), None]
