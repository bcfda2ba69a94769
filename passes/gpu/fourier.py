"""Writes each Fourier transform as Stockham's passes. A thread computes a butterfly or an element.

A static length has a pass for each of its factors. Any other is a loop of passes of radix 2. A
length that has no such factors becomes a convolution of one that does (Bluestein's algorithm).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block
from xdsl.rewriter import Rewriter

from opc.dialects import control
from opc.dialects.base import statements
from opc.dialects.builder import Builder, Value
from opc.dialects.expr import ONE, ZERO, Expr, apply, equal, product
from opc.dialects.fourier import LARGEST_RADIX, FftOp, is_smooth, normaliser, roots, scaled
from opc.dialects.function import FuncOp, ReturnOp, YieldOp
from opc.dialects.loops import bound, building, repeat
from opc.dialects.reverse.barrier import BarrierOp
from opc.dialects.signature import claim_name
from opc.passes.base import FunctionPass

_USUAL_RADIX = 8
"""A pass costs its radix in products for each element, which memory hides up to about here."""

_BUTTERFLIES = 2, 4, 8

_LARGE = 1 << 17
"""With fewer elements, butterflies would leave threads idle, and only take longer to compile."""

_BITS = 56
"""No axis has more in its length."""

_Transform = Callable[[Value], Value]
"""Along the middle axis of three."""


@dataclass(frozen=True)
class ExpandFourier(FunctionPass):
    """Replaces Fourier transforms with gathers, products and sums."""

    name = "expand-fourier"

    def run(self, func: FuncOp) -> None:
        if found := [op for op in statements(func.block) if isinstance(op, FftOp)]:
            taken, likely = {*func.names(), *func.inner_names()}, func.likely_values()
            for op in found:
                Rewriter.replace_op(op, (), [_expand(op, taken, likely).ssa])


def _expand(op: FftOp, taken: set[str], likely: dict[str, int]) -> Value:
    shape, axis, n = op.array.shape, op.axis.data, op.length
    z = Value(Builder.replacing(op), op.source).promote(op.array.dtype)
    z = z.reshape((product(shape[:axis]), n, product(shape[axis + 1 :])))
    z = z.conj() if op.inverse else z
    passes = partial(_mixed_radix, is_large=op.array.size.evaluate(likely) >= _LARGE)
    if not n.is_constant:
        z = _of_any_length(z, taken)
    elif is_smooth(n.offset):
        z = passes(z, is_result=all(isinstance(x.operation, ReturnOp) for x in op.result.uses))
    else:
        z = _convolved(z, Expr.of(1 << (2 * n.offset - 2).bit_length()), passes)
    z = z.conj() if op.inverse else z
    return scaled(z, normaliser(z.builder.size(n), float(op.power.value))).reshape(shape)


def _radices(n: int) -> Iterator[int]:
    for radix in (*range(_USUAL_RADIX, 1, -1), *range(_USUAL_RADIX + 1, LARGEST_RADIX + 1)):
        while n % radix == 0:
            n //= radix
            yield radix


def _mixed_radix(z: Value, *, is_large: bool, is_result: bool = False) -> Value:
    """Before a pass, `z` holds the transforms of length `done` of every `n / done`th element."""
    builder, (outer, n, inner), done = z.builder, z.shape, 1
    table = roots(builder.iota(n), builder.size(n), z.dtype)
    table = (_stored(table) if is_large else table).reshape((ONE, ONE, ONE, n, ONE))
    for radix in _radices(n.offset):
        terms = z.reshape((outer, ONE, Expr.of(done), Expr.of(radix), n // (done * radix) * inner))
        if is_large and radix in _BUTTERFLIES:
            z, done = _butterflies(terms, table), done * radix
            z = z if is_result and done == n else _stored(z)
            continue
        frequency = builder.iota(Expr.of(radix * done))
        frequency = frequency.reshape((ONE, Expr.of(radix), Expr.of(done), ONE, ONE))
        done *= radix
        exponents = (frequency * terms.coordinates(3)).apply("remainder", done) * (n.offset // done)
        z = (terms * table.gather({3: exponents})).reduce("sum", [3])
    return z.reshape((outer, n, inner))


def _stored(z: Value) -> Value:
    """Both parts by one kernel, which no reader is to repeat."""
    planes = [part.reshape((ONE, *z.shape)) for part in (z.real, z.imag)]
    both = BarrierOp.of(z.builder.concat(planes, 0))
    return Value.complex(*(both.narrow(0, k, ONE).reshape(z.shape) for k in (ZERO, ONE)))


def _butterflies(terms: Value, table: Value) -> Value:
    """A pass in which one thread computes all the elements that have the same terms."""
    done, radix = terms.shape[2:4]
    step = table.shape[3].offset // (done * radix).offset
    columns = [terms.narrow(3, Expr.of(k), ONE) for k in range(radix.offset)]
    for k in range(1, radix.offset) if done != 1 else ():
        twiddles = table.slice((ZERO,) * 5, (1, 1, 1, k * step, 1), (ONE, ONE, ONE, done, ONE))
        columns[k] = columns[k] * twiddles.reshape((ONE, ONE, done, ONE, ONE))
    sums = _transformed(columns)
    parts = [x.real for x in sums], [x.imag for x in sums]
    return Value.complex(*(terms.builder.concat(part, 1) for part in parts))


def _transformed(terms: list[Value]) -> list[Value]:
    """Of at most eight, so that each twiddle is a multiple of an eighth of a turn."""
    if len(terms) == 1:
        return terms
    even, odd = _transformed(terms[::2]), _transformed(terms[1::2])
    odd = [_turned(x, 8 * k // len(terms)) for k, x in enumerate(odd)]
    pairs = list(zip(even, odd, strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


def _turned(z: Value, eighths: int) -> Value:
    """Clockwise, by less than half a turn."""
    z = z.imag.complex(-z.real) if eighths >= 2 else z
    if eighths % 2:
        return ((z.real + z.imag) * math.sqrt(0.5)).complex((z.imag - z.real) * math.sqrt(0.5))
    return z


def _convolved(z: Value, padded: Expr, transform: _Transform) -> Value:
    """`padded` is at least twice the length, less one."""
    builder, n = z.builder, z.shape[1]
    size, whole = builder.size(n), builder.size(padded)

    def chirp(j: Value) -> Value:
        return roots((j * j).apply("remainder", 2 * size), 2 * size, z.dtype)

    weights, places = chirp(z.coordinates(1)), builder.iota(padded).reshape((ONE, padded, ONE))
    # What lies between the filter's two ends reaches only the sums that are dropped.
    filtered = transform(chirp(places.apply("minimum", whole - places)).conj())
    spectrum = transform((z * weights).pad(1, ZERO, padded - n, 0, padded)) * filtered
    sums = transform(spectrum.conj()).narrow(1, ZERO, n).conj()
    return sums * scaled(weights, normaliser(whole, 1))


def _of_any_length(z: Value, taken: set[str]) -> Value:
    n = z.shape[1]

    def directly(z: Value) -> Value:
        return _radix_2(z, _logarithm(z.builder, n, taken), taken)

    def by_convolution(z: Value) -> Value:
        bits = _logarithm(z.builder, 2 * n - 1, taken)
        length = z.builder.size(ONE).apply("bitwise_left_shift", z.builder.size(bits))
        padded = n + bound(length - z.builder.size(n), claim_name("padding", taken), 3 * n)
        return _convolved(z, padded, lambda x: _radix_2(x, bits, taken))

    yes, no = (_arm(z, way) for way in (directly, by_convolution))
    is_power_of_two = equal(apply("mod", Expr.of(1 << _BITS), n), 0)
    z.builder.insert(branch := control.make_if([is_power_of_two], yes, no, at=z.builder.location))
    return Value(z.builder, branch.chosen[0])


def _arm(z: Value, compute: _Transform) -> Block:
    with building(z.builder, block := Block()):
        z.builder.insert(YieldOp.make([compute(z).ssa]))
    return block


def _logarithm(builder: Builder, n: Expr, taken: set[str]) -> Expr:
    """To base 2, rounded up."""
    most = Expr.of(_BITS + 1)
    powers = builder.size(ONE).apply("bitwise_left_shift", builder.iota(most))
    below = powers.apply("less", builder.size(n)).cast(powers.dtype)
    return bound(below.reduce("sum", [0]).reshape(()), claim_name("bits", taken), most)


def _radix_2(z: Value, bits: Expr, taken: set[str]) -> Value:
    """Its length is `2 ** bits`."""
    n = z.shape[1]
    table = roots(z.coordinates(1), z.builder.size(n), z.dtype)

    def one_pass(stage: Expr, z: Value) -> list[Value]:
        size, at = z.builder.size, z.coordinates(1)
        span = size(n).apply("bitwise_right_shift", size(stage + 1))
        within = at & (span - 1)
        first = ((2 * (at - within)) & size(n - 1)) + within
        return [z.gather({1: first}) + table.gather({1: at - within}) * z.gather({1: first + span})]

    return repeat(claim_name("stage", taken), bits, one_pass, z)[0]
