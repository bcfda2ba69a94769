"""LU, Cholesky and QR as programs with loops, with LAPACK's choices of pivots and signs.

Each takes a step for each column. The steps of a tiny matrix are written out, so that it stays in
registers and the loop over a batch can take lanes. A matrix here has a third axis, along which a
group of small ones go side by side; otherwise its size is 1.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opc.dialects.builder import Builder, Scalar, Value
from opc.dialects.expr import ONE, ZERO, Expr, Shape, ceil_div, product
from opc.dialects.function import fresh_names
from opc.dialects.loops import bound, repeat
from opc.runtime.types.dtypes import BOOL, I64, DType

_WRITTEN_OUT = 4
"""The most steps that are."""

Step = Callable[..., Sequence[Value]]


def is_few(count: Expr) -> bool:
    return count.is_constant and count.offset <= _WRITTEN_OUT


def _block(x: Value, row: Expr, column: Expr, rows: Expr | None, columns: Expr | None) -> Value:
    """None is as many as there are from there on."""
    height = x.shape[0] - row if rows is None else rows
    width = x.shape[1] - column if columns is None else columns
    return x.slice((row, column, ZERO), (1, 1, 1), (height, width, x.shape[2]))


def _row(x: Value, row: Expr) -> Value:
    return x.narrow(0, row, ONE)


def _put(x: Value, part: Value, row: Expr, column: Expr = ZERO) -> Value:
    return x.updated(part, (row, column, ZERO), (1, 1, 1))


def _subtract(x: Value, part: Value, row: Expr, column: Expr = ZERO) -> Value:
    return _put(x, _block(x, row, column, *part.shape[:2]) - part, row, column)


def _is_first(column: Value) -> Value:
    return column.coordinates(0).apply("equal", 0)


def _row_is(relation: str, x: Value) -> Value:
    return x.coordinates(0).apply(relation, x.coordinates(1))


def _exchanged(x: Value, k: Expr, column: Expr, is_pivot: Value) -> Value:
    """From that column on, with row `k` for the one that a mask of the rows from there picks."""
    rows = _block(x, k, column, None, None)
    chosen = is_pivot.where(rows, 0).reduce("sum", [0])
    return _put(_put(x, is_pivot.where(_row(rows, ZERO), rows), k, column), chosen, k, column)


def _magnitude(x: Value) -> Value:
    """What LAPACK chooses a pivot by."""
    return x.real.apply("abs") + x.imag.apply("abs") if x.dtype.is_complex else x.apply("abs")


def _over_real(x: Value, divisor: Value) -> Value:
    return (x.real / divisor).complex(x.imag / divisor) if x.dtype.is_complex else x / divisor


def _by_reciprocal(x: Value, divisor: Value) -> Value:
    """Both are scaled up first where the reciprocal would overflow."""
    size = _magnitude(divisor)
    scale = size.apply("less", 2.0**-100).where(size.like(2.0**100), 1).promote(x.dtype)
    return x * scale * (1 / (divisor * scale))


class Algorithms:
    def __init__(self, builder: Builder, lanes: int) -> None:
        self._lanes = Expr.of(lanes)
        self.builder, self._fresh = builder, fresh_names(builder.block)

    def _loop(self, hint: str, count: Expr, step: Step, state: Sequence[Value]) -> list[Value]:
        return repeat(self._fresh(hint), count, step, *state, builder=self.builder)

    def _steps(self, count: Expr, step: Step, *state: Value) -> Sequence[Value]:
        if not is_few(count):
            return self._loop("step", count, step, state)
        for k in range(count.offset):
            state = tuple(step(Expr.of(k), *state))
        return state

    def for_each(self, batch: Shape, algorithm: Step, *operands: Value) -> Sequence[Value]:
        """The results of the algorithm for each matrix, stacked along one axis."""
        count, lanes = product(batch), self._lanes
        stacks = [
            x.broadcast(batch + x.shape[-2:]).reshape((count, *x.shape[-2:])).transpose([1, 2, 0])
            for x in operands
        ]

        def for_group(k: Expr) -> Sequence[Value]:
            if lanes == 1:
                group = [x.narrow(2, k, ONE) for x in stacks]
            else:  # The last matrix fills up the last group.
                at = self.builder.iota(lanes) + self.builder.size(k * lanes)
                at = at.apply("minimum", self.builder.size(count - 1)).reshape((ONE, ONE, lanes))
                group = [x.gather({2: at}) for x in stacks]
            return [x.transpose([2, 0, 1]) for x in algorithm(*group)]

        if (groups := ceil_div(count, lanes.offset)) == 1 and count == lanes:
            return for_group(ZERO)
        found = self._loop("matrix", groups, for_group, ())
        return [x.reshape((groups * lanes, *x.shape[2:])).narrow(0, ZERO, count) for x in found]

    def _full(self, value: Scalar, dtype: DType, rows: Expr = ONE, columns: Expr = ONE) -> Value:
        return self.builder.full(value, dtype, (rows, columns, self._lanes))

    # LU

    def _pivoted(self, k: Expr, a: Value, *others: Value) -> tuple[Value, list[Value]]:
        """Whether row `k` is exchanged for a later one, and the matrices afterwards."""
        sizes, matrices = _magnitude(_block(a, k, k, None, ONE)), [a, *others]
        count = sizes.shape[0]
        if not is_few(count):
            distance = sizes.reduce("argmax", [0])
            if self._lanes != 1:
                is_pivot = sizes.coordinates(0).apply("equal", distance)
                return distance.apply("not_equal", 0), [
                    _exchanged(x, k, k if x is a else ZERO, is_pivot) for x in matrices
                ]
            far = k + bound(distance.reshape(()), self._fresh("pivot"), count - 1)
            exchanged = [_put(_put(x, _row(x, far), k), _row(x, k), far) for x in matrices]
            return distance.apply("not_equal", 0), exchanged
        # By selection, since an index that is data would keep the matrix in memory.
        largest, distance = _row(sizes, ZERO), self._full(0, I64)
        for i in range(1, count.offset):
            size = _row(sizes, Expr.of(i))
            is_larger = size.apply("greater", largest) | size.apply("isnan")
            largest, distance = is_larger.where(size, largest), distance.unless(is_larger, i)
        for position, x in enumerate(matrices if count != 1 else ()):
            first, *later = (_row(x, k + i) for i in range(count.offset))
            chosen = first
            for i, row in enumerate(later):
                is_pivot = distance.apply("equal", i + 1)
                chosen, later[i] = is_pivot.where(row, chosen), is_pivot.where(first, row)
            matrices[position] = _put(x, self.builder.concat([chosen, *later], 0), k)
        return distance.apply("not_equal", 0), matrices

    def _eliminated(
        self, k: Expr, a: Value, sums: Value, *others: Value
    ) -> tuple[Value, Value, list[Value]]:
        """One step of LU: whether it exchanged rows, its pivot, and the matrices afterwards.

        It rounds as NumPy's OpenBLAS does for a small matrix, so that the same ones meet a pivot of
        0: an element's products are added up in `sums`, and then subtracted at once.
        """
        a = _subtract(a, _block(sums, k, k, None, ONE), k, k)
        is_exchanged, (a, sums, *rest) = self._pivoted(k, a, sums, *others)
        a = _subtract(a, _block(sums, k, k + 1, ONE, None), k, k + 1)
        pivot = _block(a, k, k, ONE, ONE)
        factors = _by_reciprocal(_block(a, k + 1, k, None, ONE), pivot)
        products = factors * _block(a, k, k + 1, ONE, None)
        sums = _put(sums, _block(sums, k + 1, k + 1, None, None) + products, k + 1, k + 1)
        rest = [_subtract(x, factors * _row(x, k), k + 1) for x in rest]
        return is_exchanged, pivot, [a, sums, *rest]

    def solve(self, a: Value, b: Value) -> Sequence[Value]:
        n = a.shape[0]

        def forward(k: Expr, a: Value, sums: Value, b: Value, ok: Value) -> Sequence[Value]:
            _, pivot, matrices = self._eliminated(k, a, sums, b)
            return *matrices, ok & pivot.apply("not_equal", 0)

        def backward(step: Expr, x: Value) -> Sequence[Value]:
            k = n - 1 - step
            row = _row(x, k) / _block(upper, k, k, ONE, ONE)
            return [_subtract(_put(x, row, k), _block(upper, ZERO, k, k, ONE) * row, ZERO)]

        square, b = _block(a, ZERO, ZERO, n, n), b.narrow(0, ZERO, n)
        upper, _, b, ok = self._steps(n, forward, square, square.zeros(), b, self._full(True, BOOL))
        return *self._steps(n, backward, b), ok

    def slogdet(self, a: Value) -> Sequence[Value]:
        n = a.shape[0]

        def step(
            k: Expr, a: Value, sums: Value, sign: Value, log: Value, ok: Value
        ) -> Sequence[Value]:
            is_exchanged, pivot, matrices = self._eliminated(k, a, sums)
            size = pivot.apply("abs")
            if pivot.dtype.is_complex:
                sign *= _over_real(pivot, size)
            else:
                is_exchanged = is_exchanged.apply("bitwise_xor", pivot.apply("less", 0))
            sign, log = is_exchanged.where(-sign, sign), log + size.apply("log")
            return *matrices, sign, log, ok & pivot.apply("not_equal", 0)

        start = self._full(1, a.dtype), self._full(0, a.dtype.real), self._full(True, BOOL)
        square = _block(a, ZERO, ZERO, n, n)
        *_, sign, log, ok = self._steps(n, step, square, square.zeros(), *start)
        return ok.where(sign, 0), ok.where(log, float("-inf"))

    def cholesky(self, a: Value) -> Sequence[Value]:
        n = a.shape[0]

        def step(k: Expr, lower: Value, ok: Value) -> Sequence[Value]:
            column = _block(a, k, k, None, ONE)
            if k != 0:
                known = _block(lower, k, ZERO, None, k)
                column -= (known * _row(known, ZERO).conj()).reduce("sum", [1])
            square = _row(column, ZERO).real
            root = square.apply("sqrt")
            column = _is_first(column).where(root.promote(a.dtype), _over_real(column, root))
            return _put(lower, column, k, k), ok.unless(square.apply("less_equal", 0), False)

        return self._steps(n, step, self._full(0, a.dtype, n, n), self._full(True, BOOL))

    # QR, by Householder's reflections

    def qr(self, a: Value, count: Expr, width: Expr) -> Sequence[Value]:
        """With `count` reflections, for a Q of that `width`."""

        def reflected(x: Value, k: Expr, start: Expr, packed: Value, tau: Value) -> Value:
            """From column `start` on. The reflection's vector lies below the diagonal."""
            vector = _block(packed, k, k, None, ONE)
            vector = vector.unless(_is_first(vector), 1)
            shares = (vector.conj() * _block(x, k, start, None, None)).reduce("sum", [0])
            return _subtract(x, vector * (tau * shares), k, start)

        def factor(k: Expr, a: Value, taus: Value) -> Sequence[Value]:
            column, tau = _reflection(_block(a, k, k, None, ONE))
            a = _put(a, column, k, k)
            return reflected(a, k, k + 1, a, tau.conj()), _put(taus, tau, k)

        def accumulate(step: Expr, q: Value) -> Sequence[Value]:
            k = count - 1 - step
            return [reflected(q, k, k, packed, _row(taus, k))]

        packed, taus = self._steps(count, factor, a, self._full(0, a.dtype, count))
        zeros = self._full(0, a.dtype, a.shape[0], width)
        start = zeros.unless(_row_is("equal", zeros), 1)
        top = packed.narrow(0, ZERO, width)
        return *self._steps(count, accumulate, start), _row_is("less_equal", top).where(top, 0)


def _reflection(column: Value) -> tuple[Value, Value]:
    """What the first element becomes, above the rest of the vector; and the reflection's factor."""
    first, is_first = _row(column, ZERO), _is_first(column)
    below = _magnitude(column).unless(is_first, 0).reduce("max", [0])
    scale = below.apply("maximum", _magnitude(first))
    scaled = _over_real(column, scale)  # So that no square overflows.
    norm = scale * (scaled * scaled.conj()).real.reduce("sum", [0]).apply("sqrt")
    last = -norm.apply("copysign", first.real)
    is_needed = below.apply("not_equal", 0)
    if column.dtype.is_complex:
        is_needed |= first.imag.apply("not_equal", 0)
    gap = first - last.promote(column.dtype)
    packed = is_first.where(last.promote(column.dtype), column / gap)
    return is_needed.where(packed, column), is_needed.where(_over_real(-gap, last), 0)
