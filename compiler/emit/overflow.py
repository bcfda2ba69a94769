"""The host plan's test that a call's integer arithmetic stays within 64 bits."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from opc.compiler.emit.writer import Writer
from opc.dialects import kernel
from opc.dialects.attributes import array_of
from opc.dialects.base import Op, statements
from opc.dialects.expr import ONE, ZERO, Expr, product
from opc.dialects.function import FuncOp
from opc.dialects.sources import SizeOp


def none_in(out: Writer, func: FuncOp, workspace: Expr) -> str:
    """The test in C, or nothing if nothing can overflow.

    A size must leave room for the indices that are made from it. A user's number need only fit.
    """
    sizes, numbers = list(_sizes(func, workspace)), list[Expr]()
    loops = {
        name: ZERO
        for op in func.walk()
        if isinstance(op, Op)
        for name in (*op.variables(), *op.defines())
    }
    for value in (op.value.data for op in func.walk() if isinstance(op, SizeOp)):
        (numbers if value.names.isdisjoint(loops) else sizes).append(value.substitute(loops))
    counts = (op.count.data for op in func.walk() if isinstance(op, kernel.RepeatOp) and op.count)
    numbers += (count for count in counts if count.names.isdisjoint(loops))
    numbers += (side for guard in func.guards() for side in (guard.left, guard.right))
    tests = {expr: _fits(out, expr) for expr in _with_parts(numbers)}
    tests |= {expr: f"{magnitude(out, expr)} < 0x1p62" for expr in _with_parts(sizes)}
    return " && ".join(tests.values())


def _sizes(func: FuncOp, workspace: Expr) -> Iterator[Expr]:
    """Those that no existing array bounds."""
    existing = {parameter.array.size for parameter in func.parameters.data}
    given = func.names().keys()
    for op in (op for op in statements(func.block) if isinstance(op, kernel.AllocOp)):
        array = array_of(op.buffer)
        if array.size not in existing and all(size.names <= given for size in array.shape):
            # NumPy refuses a shape whose other axes overflow, even if one is empty.
            yield product(s if s != 0 else ONE for s in array.shape) * array.dtype.size
            yield from array.shape
    yield workspace


def _with_parts(exprs: Iterable[Expr]) -> Iterator[Expr]:
    """Each that may overflow, after the operands of its calls."""
    for expr in dict.fromkeys(exprs):
        for call in expr.calls():
            yield from filter(_may_overflow, call.args)
            if call.function == "floordiv" and not call.args[1].is_constant:
                yield -call.args[0]  # The least integer has no quotient by -1.
        if _may_overflow(expr):
            yield expr


def _may_overflow(expr: Expr) -> bool:
    return not _is_literal(expr.offset) if expr.is_constant else not expr.factor


def _is_literal(number: int) -> bool:
    return -(1 << 63) <= number < 1 << 63


def _fits(out: Writer, expr: Expr) -> str:
    """Sums and products wrap around, so they are right if the whole fits, whatever its terms do."""
    if not all(_is_literal(scale) for _, scale in expr.terms):
        return f"{magnitude(out, expr)} < 0x1p62"
    terms = (
        " * ".join([f"(__int128_t){out.operand(Expr.of(scale))}", *map(out.factor, monomial)])
        for monomial, scale in expr.terms
    )
    return f"{magnitude(out, expr)} < 0x1p126 && opc_fits({' + '.join(terms)})"


def magnitude(out: Writer, expr: Expr) -> str:
    """An upper bound, in floating point, on each step of adding and multiplying its factors."""
    terms = (
        " * ".join(
            [f"{abs(scale)}.0"] * (abs(scale) != 1 or not monomial)
            + [f"opc_magnitude({out.factor(factor)})" for factor in monomial]
        )
        for monomial, scale in expr.terms
    )
    return " + ".join(terms) or "0"
