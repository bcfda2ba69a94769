"""Prints the worst errors of SciPy's functions under `jit`: `python -m tools.measure_special`.

Each is over a sample from the intervals below, against mpmath, and beside SciPy's own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click
import numpy as np
import scipy.special
from mpmath import mp
from numpy.typing import NDArray

import opc

Floats = NDArray[Any]


def _ndtri(p: Any) -> Any:
    if p > 0.5:
        return -_ndtri(1 - p)
    y = mp.mpf(scipy.special.ndtri(float(p)))
    return y - (mp.ncdf(y) - p) / mp.npdf(y)


class Measured(NamedTuple):
    name: str
    truth: Callable[[Any], Any]
    intervals: Sequence[tuple[float, float]]
    """One that spans more than three decades is sampled in its logarithm."""
    floor: float = 0
    """Errors are in units of the last place of this, where the result is smaller."""


_POSITIVE = [(1e-320, 0.5), (0, 3), (3, 30), (30, 171), (171, 1e300)]
_NEGATIVE = [(-0.5, 0), (-30, 0), (-170, -30)]
_PROBABILITIES = [(1e-320, 1e-3), (1e-40, 1e-3), (0, 1), (0.49, 0.51), (0.999, 1)]

FUNCTIONS = {
    "`gamma`": Measured("gamma", mp.gamma, _POSITIVE[:4] + _NEGATIVE),
    "`gammaln`, above 0": Measured("gammaln", mp.loggamma, _POSITIVE),
    "`gammaln`, below 0": Measured("gammaln", lambda x: mp.log(abs(mp.gamma(x))), _NEGATIVE, 8),
    "`digamma`, above 0": Measured("digamma", mp.digamma, _POSITIVE),
    "`digamma`, below 0": Measured("digamma", mp.digamma, _NEGATIVE, 8),
    "`erfinv`": Measured("erfinv", lambda x: mp.erfinv(x), [(1e-40, 1e-3), (-1, 1), (0.999, 1)]),
    "`ndtri`": Measured("ndtri", _ndtri, _PROBABILITIES),
    "`logit`": Measured("logit", lambda p: mp.log(p / (1 - p)), _PROBABILITIES),
}


def _sample(case: Measured, dtype: type, count: int) -> Floats:
    rng = np.random.default_rng(0)
    parts = [
        np.exp(rng.uniform(np.log(low), np.log(high), count))
        if 0 < 1000 * low < high
        else rng.uniform(low, high, count)
        for low, high in case.intervals
    ]
    x: Floats = np.concatenate(parts).astype(dtype)
    return np.asarray(x[np.isfinite(getattr(scipy.special, case.name)(x)) & np.isfinite(x)])


def worst(case: Measured, dtype: type, count: int, target: str | None = None) -> list[float]:
    """In units of the last place: opc's error, and SciPy's."""
    function = getattr(scipy.special, case.name)
    with np.errstate(all="ignore"), mp.workprec(90):
        x = _sample(case, dtype, count)
        truths = [case.truth(mp.mpf(each)) for each in x.tolist()]
        units = np.spacing(np.maximum(abs(np.array(truths, float)), case.floor).astype(dtype))
        return [
            max(
                float(abs(y - truth) / unit)
                for y, truth, unit in zip(found.tolist(), truths, units.tolist(), strict=True)
            )
            for found in (opc.jit(function, target=target)(x), function(x))
        ]


@click.command(context_settings={"show_default": True})
@click.option("--count", default=2000, type=click.IntRange(1), help="Points in each interval.")
@click.option("--target", default="cpu")
def main(count: int, target: str) -> None:
    click.echo("| Function | float32 | SciPy's | float64 | SciPy's |\n| --- |" + " ---: |" * 4)
    for title, case in FUNCTIONS.items():
        errors = (
            x for dtype in (np.float32, np.float64) for x in worst(case, dtype, count, target)
        )
        click.echo(f"| {title} | {' | '.join(f'{x:.1f}' for x in errors)} |")


if __name__ == "__main__":
    main()
