"""What the operations of linear algebra share, and the matrix formulas that their rules use."""

from __future__ import annotations

from abc import ABC
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray
from xdsl.irdl import var_operand_def, var_result_def

from opc.dialects.attributes import Array, ArrayType, array_of
from opc.dialects.base import Sizes
from opc.dialects.batch import Batch, Batched
from opc.dialects.builder import Value
from opc.dialects.elementwise import broadcast_requirements, broadcast_shape
from opc.dialects.expr import ONE, ZERO, Condition, Expr, equal
from opc.dialects.gufunc import Delegating, call_routine, run_routine
from opc.runtime.routines import Routine
from opc.runtime.types.dtypes import BOOL


class LinalgOp(Delegating, ABC):
    """Its operands have one rank, and their leading axes broadcast from static size 1.

    Its last result says, for each matrix, whether it succeeded. If not, the others are unspecified.
    """

    args = var_operand_def(ArrayType)
    found = var_result_def(ArrayType)

    ARITY: ClassVar[int] = 1
    FLAGS: ClassVar[tuple[str, ...]] = ()
    """Its properties, in the order in which its routines take them."""
    ROUTINE: ClassVar[Routine]
    CHEAPER: ClassVar[tuple[Routine, int] | None] = None
    """A routine that gives only the result of that number."""

    @classmethod
    def cores(cls, inputs: Sequence[Array], *flags: bool) -> list[Array]:
        """The results but the last, for operands that are single matrices."""
        raise NotImplementedError

    def matrix_requirements(self) -> Iterator[Condition]:
        yield equal(*self.inputs[0].shape[-2:])

    @classmethod
    def _types(cls, inputs: Sequence[Array], flags: Sequence[bool]) -> list[Array]:
        batch = broadcast_shape([x.shape[:-2] for x in inputs])
        cores = cls.cores([Array(x.dtype, x.shape[-2:]) for x in inputs], *flags)
        return [Array(x.dtype, batch + x.shape) for x in (*cores, Array(BOOL))]

    @classmethod
    def of(cls, *operands: Value, **flags: bool) -> list[Value]:
        given = [flags.get(name, False) for name in cls.FLAGS]
        arrays = cls._types([array_of(x.ssa) for x in operands], given)
        properties = {name: True for name in flags if flags[name]}
        return operands[0].builder.make_all(cls, operands, arrays, **properties)

    @property
    def since(self) -> int:
        return 5

    @property
    def flags(self) -> list[bool]:
        return [name in self.properties for name in self.FLAGS]

    def check(self) -> None:
        self.expect(len(self.operands) == self.ARITY, f"it takes {self.ARITY} operand(s)")
        first = self.inputs[0]
        is_number = first.dtype.is_inexact and not first.dtype.is_half
        self.expect(is_number, "it is defined for complex numbers, and floats of 32 and 64 bits")
        self.expect(first.rank >= 2, "it needs at least two axes")
        alike = (x.rank == first.rank and x.dtype.real is first.dtype.real for x in self.inputs)
        self.expect(all(alike), "the ranks and precisions must agree")
        wanted = self._types(self.inputs, self.flags)
        kinds = [[(x.dtype, x.rank) for x in side] for side in (wanted, self.arrays)]
        self.expect(kinds[0] == kinds[1], f"it gives {', '.join(map(str, wanted))}")

    def requirements(self) -> Iterator[Condition]:
        yield from self.matrix_requirements()
        for x in self.inputs:
            yield from broadcast_requirements(x.shape[:-2], self.arrays[-1].shape)
        for wanted, x in zip(self._types(self.inputs, self.flags), self.arrays, strict=True):
            yield from map(equal, wanted.shape, x.shape)

    def batched(self, at: Batch) -> Batched:
        return at.remake(self, at.lifted)

    def evaluate_all(self, sizes: Sizes, *operands: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return run_routine(type(self).ROUTINE, sizes, operands, self.arrays, self.flags)

    def delegated(
        self, operands: Sequence[Value], likely: Callable[[Expr], int]
    ) -> Sequence[Value] | None:
        routine, kept = type(self).ROUTINE, list(range(len(self.results)))
        if self.CHEAPER and all(x.index == self.CHEAPER[1] for x in self.results[:-1] if x.uses):
            routine, kept = self.CHEAPER[0], [self.CHEAPER[1], kept[-1]]
        found = call_routine(routine, operands, [self.arrays[k] for k in kept], self.flags)
        given, blank = dict(zip(kept, found, strict=True)), operands[0].builder.blank
        return [given.get(k) or blank(array) for k, array in enumerate(self.arrays)]


def adjoint(x: Value) -> Value:
    return x.conj().mT


def as_row(x: Value) -> Value:
    return x.reshape((*x.shape[:-1], ONE, x.shape[-1]))


def as_matrix(x: Value) -> Value:
    """A number for each matrix, made ready to broadcast over it."""
    return x.reshape((*x.shape, ONE, ONE))


def columns_of(x: Value, start: Expr, count: Expr) -> Value:
    return x.narrow(x.rank - 1, start, count)


def first_rows(x: Value, count: Expr) -> Value:
    return x.narrow(x.rank - 2, ZERO, count)


def row_is(relation: str, x: Value) -> Value:
    """A mask for `x` that compares each row's index with each column's, as by `less`."""
    return x.coordinates(x.rank - 2).apply(relation, x.coordinates(x.rank - 1))


def identity_like(x: Value) -> Value:
    return row_is("equal", x).cast(x.dtype.real).promote(x.dtype)


def hermitian_of(x: Value) -> Value:
    """The Hermitian matrix that has the lower triangle of `x`."""
    mirrored = row_is("greater", x).where(x, adjoint(x))
    return row_is("equal", x).where(x.real.promote(x.dtype), mirrored)


def onto_lower(grad: Value) -> Value:
    """The gradient of `hermitian_of`."""
    folded = row_is("greater", grad).where(grad + adjoint(grad), 0)
    return row_is("equal", grad).where(grad.real.promote(grad.dtype), folded)
