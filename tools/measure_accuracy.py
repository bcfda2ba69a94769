"""Prints the worst error of each elementary function in float32, for docs/testing.md.

Run it as `python -m tools.measure_accuracy`. It fails if one is over the 4 ULP that are promised.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np
import scipy.special
from numpy.typing import NDArray

import opc

Floats = NDArray[Any]

PROMISED = 4
_CHUNK = 1 << 15
_NAMES = """exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh erf erfc pow atan2 hypot logaddexp"""
FUNCTIONS: dict[str, np.ufunc] = {
    name: getattr(np, name, None) or getattr(scipy.special, name) for name in _NAMES.split()
}


def every_float(stride: int) -> Iterator[Floats]:
    """In chunks of one length, of which the last wraps around."""
    steps = (np.arange(_CHUNK, dtype=np.uint64) * stride).astype(np.uint32)
    for start in range(0, 1 << 32, _CHUNK * stride):
        yield (steps + np.uint32(start)).view(np.float32)


def partner(name: str, x: Floats, rng: np.random.Generator) -> Floats:
    """Three quarters are chosen so that both operands matter, and the others are any bits."""
    spread = rng.random(x.shape, np.float32) * 2 - 1
    if name == "pow":  # The results span the range, which magnifies the logarithm's error most.
        y = spread * 104 / np.log(abs(x))
        y = np.where(x < 0, np.rint(y), y)
    elif name == "logaddexp":
        y = x + spread * 20
    else:
        y = np.copysign(x * np.exp2(spread * 13), rng.random(x.shape, np.float32) - 0.5)
    y[::4] = rng.integers(1 << 32, size=y[::4].shape, dtype=np.uint32).view(np.float32)
    return np.asarray(y, np.float32)


def errors(found: Floats, truth: Floats, scale: Floats) -> Floats:
    """In units of the last place of `scale`. A wrong NaN or sign of zero is infinitely wrong."""
    top = 2.0**128  # Where infinity would be, were it the next number.
    exponent = np.clip(abs(scale), 2.0**-126, top / 2).view(np.int64) & (0x7FF << 52)
    gap = abs(np.clip(found.astype(np.float64), -top, top) - np.clip(truth, -top, top))
    error: Floats = gap / exponent.view(np.float64) * 2.0**23
    error[np.isnan(error)] = np.inf
    error[(truth == 0) & (np.signbit(found) != np.signbit(truth))] = np.inf
    error[(np.isnan(found) & np.isnan(truth)) | (np.isinf(truth) & (found == truth))] = 0
    return error


def worst(name: str, stride: int, target: str) -> tuple[float, tuple[np.float32, ...]]:
    """The error, and the operands that give it. The truth is the function in float64."""
    function, rng = FUNCTIONS[name], np.random.default_rng(0)
    kernel: Callable[..., Floats] = opc.jit(function, target=target)
    found: tuple[float, tuple[np.float32, ...]] = (-1, ())
    with np.errstate(all="ignore"):
        for x in every_float(stride):
            operands = (x,) if function.nin == 1 else (x, partner(name, x, rng))
            scale = truth = function(*(each.astype(np.float64) for each in operands))
            if name == "logaddexp":  # A negative operand cancels against the logarithm.
                scale = np.maximum(abs(truth), truth - np.maximum(*operands))
            error = errors(kernel(*operands), truth, scale)
            if error[k := error.argmax()] > found[0]:
                found = float(error[k]), tuple(each[k] for each in operands)
    return found


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(FUNCTIONS)))
@click.option("--stride", default=61, type=click.IntRange(1), help="1 takes all 2^32 inputs.")
@click.option("--target", default="cpu")
def main(names: tuple[str, ...], stride: int, target: str) -> None:
    click.echo("| Function | Worst error in ULP | At |\n| --- | --- | --- |")
    is_broken = False
    for name in names or FUNCTIONS:
        error, operands = worst(name, stride, target)
        click.echo(f"| `{name}` | {error:.2f} | {', '.join(map(str, operands))} |")
        is_broken |= error > PROMISED
    sys.exit(is_broken)


if __name__ == "__main__":
    main()
