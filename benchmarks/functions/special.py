"""SciPy's special functions, in float64."""

from __future__ import annotations

from typing import Any

from scipy import special

from benchmarks.functions import Case

_N = 50_000


def _between(low: float, high: float, count: int = 1) -> Any:
    return lambda r: tuple(r.uniform(low, high, (count, _N)))


def _of_rows(function: Any) -> Case:
    return Case(lambda x: function(x, axis=1), lambda r: (r.standard_normal((200, 1000)),))


CASES = {
    **{x: Case(getattr(special, x), _between(0, 30)) for x in ("gamma", "gammaln", "digamma")},
    **{
        name: Case(getattr(special, name), _between(0, 1))
        for name in ("logit", "erfinv", "erfcinv", "ndtri", "entr")
    },
    **{x: Case(getattr(special, x), _between(0, 30, 2)) for x in ("xlogy", "xlog1py", "betaln")},
    "log_expit": Case(special.log_expit, _between(-10, 10)),
    **{x: _of_rows(getattr(special, x)) for x in ("logsumexp", "softmax", "log_softmax")},
}
