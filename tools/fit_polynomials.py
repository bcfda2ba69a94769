"""Regenerates `compiler/emit/clib/math/coefficients.h`: `python tools/fit_polynomials.py`.

Each polynomial minimises the largest relative error of the function that it is a part of. The
comment above it in the header gives that error, in units of roundoff (2^-24 or 2^-53).
"""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

HEADER = Path(__file__).parents[1] / "compiler/emit/clib/math/coefficients.h"
PRECISION = {"F32": 24, "F64": 53}

Function = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """The polynomial P for which `head(x) + factor(x) * P(x)` is closest to `exact(x)`."""

    name: str
    formula: str
    terms: dict[str, int]
    interval: tuple[float, float]
    exact: Function
    head: Function = lambda x: 0
    factor: Function = lambda x: 1
    unit: Function | None = None
    """What errors are relative to, if not to `exact`."""
    is_portable: bool = False
    """It is evaluated without FMA, and so has the same bits on every target."""


def over_root(odd: Function) -> Function:
    """An odd function divided by its argument, as a function of the argument's square."""
    return lambda z: odd(mp.sqrt(z)) / mp.sqrt(z)


def one(x: mpf) -> mpf:
    return mpf(1)


def same(x: mpf) -> mpf:
    return x


def square(x: mpf) -> mpf:
    return x * x


def scaled_erfc(t: mpf) -> mpf:
    x = 3 * (0.5 + t) / (0.5 - t)
    return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)


def erf_tail(dtype: str, terms: int, centre: float, end: float) -> Fit:
    return Fit(
        "erf_tail",
        f"erf({centre} + x) = 1 - exp(P(x))",
        {dtype: terms},
        (1 - centre, end - centre),
        lambda x: mp.log(mp.erfc(centre + x)),
        unit=lambda x: 1 / mp.erfc(centre + x),
    )


def erfc(dtype: str, terms: int, end: float) -> Fit:
    return Fit(
        "erfc",
        "erfc(x) = exp(-x^2) (1 + w P(w - 1/2)) / (1 + 2x), w = x / (x + 3)",
        {dtype: terms},
        (-0.5, end / (end + 3) - 0.5),
        scaled_erfc,
        one,
        lambda t: t + 0.5,
    )


def odd(name: str, f32: int, f64: int, end: float) -> Fit:
    formula = f"{name}(x) = x + x^3 P(x^2)"
    exact = over_root(getattr(mp, name))
    return Fit(name, formula, {"F32": f32, "F64": f64}, (0, end**2), exact, one, same)


# An interval is a little wider than the ideal one where the argument's reduction is rounded.
FITS = (
    Fit("exp", "exp(x) = 1 + x P(x)", {"F32": 5, "F64": 11}, (-0.3467, 0.3467), mp.exp, one, same),
    Fit("exp2", "2^x = 1 + x P(x)", {"F32": 5, "F64": 11}, (-0.5, 0.5), lambda x: 2**x, one, same),
    Fit(
        "expm1",
        "exp(x) - 1 = x + x^2 P(x)",
        {"F32": 5, "F64": 10},
        (-0.3467, 0.3467),
        mp.expm1,
        same,
        square,
    ),
    Fit("log", "log(1 + x) = x + x^2 P(x)", {"F32": 8}, (-0.25, 0.5), mp.log1p, same, square),
    Fit(
        "log",
        "2 atanh(x) = 2x + x^3 P(x^2)",
        {"F64": 7},
        (0, 0.04),
        over_root(lambda x: 2 * mp.atanh(x)),
        lambda z: 2,
        same,
    ),
    Fit(
        "long_log",
        "2 atanh(x/2) = x + x^3/12 + x^5 P(x^2)",
        {"F32": 3, "F64": 8},
        (0, 0.16),
        over_root(lambda x: 2 * mp.atanh(x / 2)),
        lambda z: 1 + z / 12,
        square,
    ),
    Fit("cbrt", "cbrt(x) = P(x)", {"F32": 5, "F64": 5}, (0.75, 1.5), mp.cbrt),
    odd("sin", 4, 8, 1.58),
    odd("tan", 6, 14, 0.795),
    odd("asin", 5, 12, 0.5),
    odd("atan", 8, 20, 1),
    odd("sinh", 3, 7, 1),
    Fit("erf", "erf(x) = x + x P(x^2)", {"F32": 7, "F64": 12}, (0, 1), over_root(mp.erf), one),
    erf_tail("F32", 7, 1, 4),
    erf_tail("F64", 18, 1, 6),
    erfc("F32", 10, 10.1),
    erfc("F64", 22, 27.3),
)


def rounded(value: mpf, bits: int) -> mpf:
    with mp.workprec(bits):
        return +value


def solve(fit: Fit, dtype: str) -> tuple[list[mpf], mpf]:
    """The coefficients, lowest power first, and their error in units of roundoff.

    Lawson's algorithm: least squares, with weights that grow where the error is largest.
    """
    terms, bits = fit.terms[dtype], PRECISION[dtype]
    low, high = map(mpf, fit.interval)
    count = 8 * terms
    nodes = [low + (high - low) * mp.sinpi(mpf(i + 0.5) / count / 2) ** 2 for i in range(count)]
    scales = [fit.factor(x) / (fit.unit or fit.exact)(x) for x in nodes]
    goals = [
        (fit.exact(x) - fit.head(x)) / fit.factor(x) * scale
        for x, scale in zip(nodes, scales, strict=True)
    ]
    basis = np.vander(np.array(nodes), terms, increasing=True) * np.array(scales)[:, None]
    weights = np.ones(count, object)

    def errors(coefficients: Sequence[mpf]) -> np.ndarray:
        return np.asarray(abs(basis @ coefficients - goals))

    def normal_equations() -> tuple[np.ndarray, np.ndarray]:
        weighted = basis.T * weights
        gram = [[mp.fdot(row, column) for column in basis.T] for row in weighted]
        return np.array(gram), weighted @ goals

    for _ in range(20):
        weights *= errors(list(mp.lu_solve(*map(mp.matrix, normal_equations()))))

    # Round one coefficient at a time, so that the later ones make up for the earlier ones.
    gram, right = normal_equations()
    coefficients = []
    for k in range(terms):
        best = mp.lu_solve(mp.matrix(gram[k:, k:]), mp.matrix(right[k:]))
        coefficients.append(rounded(best[0], bits))
        right -= gram[:, k] * coefficients[k]
    return coefficients, max(errors(coefficients)) * 2**bits


def literal(value: mpf, dtype: str) -> str:
    return str(np.float32(value)) + "f" if dtype == "F32" else repr(float(value))


def wrap(words: Sequence[str], indent: int) -> str:
    margin = " " * indent
    return textwrap.fill(
        ", ".join(words) + ",", 100, initial_indent=margin, subsequent_indent=margin
    )


def polynomial(fit: Fit, dtype: str) -> str:
    coefficients, error = solve(fit, dtype)
    horner = f"opc_{'portable_' * fit.is_portable}polynomial_V"
    return (
        f"/* {fit.formula}. Error: {float(error):.2g}. */\n"
        f"OPC_INLINE V opc_{fit.name}_polynomial_V(V x) {{\n"
        f"    static const T terms[] = {{\n{wrap([literal(c, dtype) for c in coefficients], 8)}\n"
        f"    }};\n    return {horner}(x, terms, {len(coefficients)});\n}}"
    )


def array(comment: str, declaration: str, words: Sequence[str]) -> str:
    return f"/* {comment} */\nOPC_TABLE {declaration} = {{\n{wrap(words, 4)}\n}};"


def parts(name: str, value: mpf, widths: Sequence[int], dtype: str) -> str:
    """A constant as a sum of positive numbers, with so many bits each, and what is left."""
    words = []
    for bits in widths:
        part = mp.fadd(value, 0, prec=bits, rounding="d")
        words.append(literal(part, dtype))
        value -= part
    words.append(literal(value, dtype))
    comment = f"Parts of {', '.join(map(str, widths))} and {PRECISION[dtype]} bits."
    return array(comment, f"T opc_{name}_parts_V[]", words)


def quartic(function: Function, low: float, high: float, origin: float) -> list[mpf]:
    """Coefficients for `function(origin + x)`, which is exactly 0 at 0."""
    fit = Fit("", "", {"F32": 5}, (low - origin, high - origin), lambda x: function(origin + x))
    if low == 0:
        return [mpf(0), *solve(replace(fit, terms={"F32": 4}, factor=same), "F32")[0]]
    return solve(fit, "F32")[0]


def pieces(name: str, rows: str, quartics: Sequence[list[mpf]], first_slot: int) -> str:
    """A table of 31 quartics and then the constant 1, rotated to start at `first_slot`."""
    constant = [1] + [0] * (len(quartics[0]) - 1)
    slots = np.roll(np.array([*quartics, constant]), first_slot, axis=0)
    words = [literal(c, "F32") for c in slots.T.flat]
    comment = f"{name} in 32 pieces, a row of 32 numbers at a time: {rows}."
    return array(comment, f"f32 opc_{name}_pieces[] __attribute__((aligned(64)))", words)


def section(condition: str, *definitions: str) -> str:
    return f"#if {condition}\n" + "\n\n".join(definitions) + "\n#endif"


def sections() -> Iterator[str]:
    yield (
        "/* Generated by tools/fit_polynomials.py. Errors are relative, in units of roundoff. */"
    )
    for dtype, bits in PRECISION.items():
        # A short part times an exponent, or times a count of half turns, is exact without FMA.
        short = bits - (8 if dtype == "F32" else 11)
        yield section(
            dtype,
            *(polynomial(fit, dtype) for fit in FITS if dtype in fit.terms),
            parts("ln2", mp.ln2, [short], dtype),
            parts("log10_2", mp.log10(2), [short], dtype),
        )
        yield section(f"{dtype} && FMA", parts("pi", mp.pi, [bits] * 2, dtype))
        yield section(f"{dtype} && !FMA", parts("pi", mp.pi, [(bits + 1) // 2] * 3, dtype))

    # Piece i of tanh starts where x + 11/16 is the (i + 3)th number from 1/2 with a 3-bit fraction.
    edges = [2 ** (i // 8) * (8 + i % 8) / 16 - 11 / 16 for i in range(3, 35)]
    tanh = [[*quartic(mp.tanh, low, high, low), low] for low, high in pairwise(edges)]
    yield pieces("tanh", "terms 0 to 4, then origins", tanh, first_slot=19)
    erf = [quartic(mp.erf, max(0, i - 0.5) / 8, (i + 0.5) / 8, i / 8) for i in range(31)]
    yield pieces("erf", "terms 0 to 4", erf, first_slot=0)

    with mp.workprec(1400):
        words = [f"{int(2 ** (64 * i) / (2 * mp.pi)) % 2**64:#018x}" for i in range(21)]
    comment = "1 / (2 pi), 64 bits at a time, starting with the integer part."
    yield array(comment, "u64 opc_turns_per_radian[]", words)


if __name__ == "__main__":
    mp.prec = 320
    HEADER.write_text("\n\n".join(sections()) + "\n", encoding="utf-8")
