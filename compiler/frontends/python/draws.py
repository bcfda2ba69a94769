"""The methods of NumPy's `Generator`, under their own signatures.

Each takes a `Stream` in place of the generator. Its parameters are checked before it draws, as in
NumPy, so an error leaves the state where the plain function would.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from opc.compiler.frontends.python import operands
from opc.compiler.frontends.python.computed import ComputedFloat, ComputedInt, refuse
from opc.compiler.frontends.python.library.order import searchsorted
from opc.compiler.frontends.python.operands import array, as_dtype, operand, trace
from opc.compiler.frontends.python.operations import arithmetic, reductions, selection
from opc.compiler.frontends.python.operations.manipulation import spread
from opc.compiler.frontends.python.recording import assign, record, record_array
from opc.compiler.frontends.python.tracer import Tracer
from opc.dialects.attributes import Array
from opc.dialects.builder import Value
from opc.dialects.expr import Expr, Shape, at_least, product
from opc.runtime.errors import DTypeError, RangeError, ShapeError, TraceError
from opc.runtime.types import dtypes
from opc.runtime.types.dtypes import F32, F64, I64, U64, DType


class Stream(Protocol):
    def draw(
        self, method: str, parameters: Sequence[Value], result: Array, *, is_sized: bool = True
    ) -> Value:
        """By one of the `METHODS` of `routines/generators.py`."""


class _Rule(NamedTuple):
    problem: str
    is_broken: Callable[[Any], Any]


def _test(name: str, *args: Any) -> Any:
    """A ufunc. Plain numbers are tested now, and so leave no check in the program."""
    if not all(type(x) in (bool, int, float, np.bool) for x in args):
        return arithmetic.UFUNCS[getattr(np, name)](*args)
    return getattr(np, name)(*args)


def _outside(low: tuple[str, float], high: tuple[str, float] = ("less_equal", math.inf)) -> Any:
    def is_broken(x: Any) -> Any:
        is_inside = _test("logical_and", _test(low[0], x, low[1]), _test(high[0], x, high[1]))
        return _test("logical_not", is_inside)

    return is_broken


_LARGEST_MEAN = float(I64.limits[1] - 10 * math.sqrt(I64.limits[1]))

_RULES = {
    "any": None,
    "unsigned": _Rule(
        "{0} < 0", lambda x: _test("logical_and", _test("signbit", x), _test("equal", x, x))
    ),
    "positive": _Rule("{0} <= 0", lambda x: _test("less_equal", x, 0)),
    "above_1": _Rule("{0} <= 1 or {0} is NaN", _outside(("greater", 1))),
    "chance": _Rule(
        "{0} < 0, {0} > 1 or {0} is NaN", _outside(("greater_equal", 0), ("less_equal", 1))
    ),
    "possible": _Rule(
        "{0} <= 0, {0} > 1 or {0} contains NaNs", _outside(("greater", 0), ("less_equal", 1))
    ),
    "uncertain": _Rule(
        "{0} < 0, {0} >= 1 or {0} is NaN", _outside(("greater_equal", 0), ("less", 1))
    ),
    "mean": _Rule(
        "{0} < 0, {0} is NaN or {0} is too large",
        _outside(("greater_equal", 0), ("less_equal", _LARGEST_MEAN)),
    ),
}


def _refuse(is_broken: Any, problem: str, error: type[Exception] = ShapeError) -> None:
    if isinstance(is_broken, Value):
        refuse(reductions.reduce("sum", is_broken, dtype=bool), error, problem)
    elif np.any(is_broken):
        raise error(problem)


def _refuse_unless_empty(is_broken: Any, problem: str, shape: Shape) -> None:
    """NumPy has no need of a range from which it draws nothing."""
    t, count = trace(), product(shape)
    if not t.facts.decide(at_least(count, 1)):
        if count == 0 or not (isinstance(is_broken, Value) or is_broken):
            return
        is_broken = _test("logical_and", is_broken, t.builder.size(count))
    _refuse(is_broken, problem)


def _check(rule: str, name: str, x: Any) -> None:
    if found := _RULES[rule]:
        _refuse(found.is_broken(x), found.problem.format(name))


def _real(x: Any) -> Value:
    return operands.same_kind("a draw", operands.real(x, "a draw"), F64)


def _whole(x: Any) -> Any:
    if not operands.result_type([operand(x)]).is_integer:
        raise TraceError("a draw traces only with integers for its counts and bounds")
    return x


def _shape(size: Any, parameters: Sequence[Value]) -> tuple[Shape, list[Value]]:
    """That of the draws, and the parameters ready to broadcast to it."""
    if size is None:
        ready = operands.broadcast("a draw", parameters)
        return operands.common_shape([(), *(x.shape for x in ready)]), ready
    shape = operands.shape(size, "a draw")
    return shape, [spread(x, shape, "a draw") if x.rank else x for x in parameters]


def _drawn(stream: Stream, method: str, size: Any, dtype: DType, *parameters: Value) -> Value:
    shape, ready = _shape(size, parameters)
    return stream.draw(method, ready, Array(dtype, shape), is_sized=size is not None)


def _result(value: Value, size: Any) -> Any:
    """One draw with no size is a Python number."""
    if size is not None or value.rank:
        return record_array(lambda: value)
    return ComputedInt(value) if value.dtype.is_integer else ComputedFloat(value.promote(F64))


def _standard(
    name: str, stream: Stream, size: Any, dtype: Any, out: Any, *parameters: Value
) -> Any:
    if (result := dtypes.from_numpy(dtype)) not in (F32, F64):
        raise DTypeError(f"{name} gives float32 or float64, not {result}")
    if out is None:
        return _result(_drawn(stream, name, size, result, *parameters), size)
    if type(out) is not Tracer or out.value.dtype is not result or not out.place.is_contiguous():
        raise TraceError(f"{name} traces only with an out= of its dtype, in C order")
    if size is not None:
        operands.require_shape(name, out.value, operands.shape(size, name))
    return assign(out, _result(_drawn(stream, name, out.shape, result, *parameters), ()), name)


def random(stream: Stream, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
    return _standard("random", stream, size, dtype, out)


def standard_normal(stream: Stream, size: Any = None, dtype: Any = float, out: Any = None) -> Any:
    return _standard("standard_normal", stream, size, dtype, out)


def standard_exponential(
    stream: Stream, size: Any = None, dtype: Any = float, method: Any = "zig", out: Any = None
) -> Any:
    if method != "zig":
        raise TraceError("standard_exponential traces only with method='zig'")
    return _standard("standard_exponential", stream, size, dtype, out)


def standard_gamma(
    stream: Stream, shape: Any, size: Any = None, dtype: Any = float, out: Any = None
) -> Any:
    _check("unsigned", "shape", shape)
    order = _real(shape).promote(F32) if dtypes.from_numpy(dtype) is F32 else _real(shape)
    return _standard("standard_gamma", stream, size, dtype, out, order)


# NumPy shifts and scales a standard draw. Here that part fuses, and has a gradient.


def _scaled(stream: Stream, method: str, size: Any, scale: Value, *others: Value) -> list[Value]:
    """The scaled draws, and then the others ready to broadcast. Those of a gamma shape it."""
    shape, (scale, *rest) = _shape(size, [scale, *others])
    parameters = rest if method == "standard_gamma" else []
    return [scale * stream.draw(method, parameters, Array(F64, shape)), *rest]


def normal(stream: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _check("unsigned", "scale", scale)
    draws, centre = _scaled(stream, "standard_normal", size, _real(scale), _real(loc))
    return _result(centre + draws, size)


def uniform(stream: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = _test(
        "subtract", *(float(x) if type(x) in (int, float) else _real(x) for x in (high, low))
    )
    width = width if isinstance(width, Value) else float(width)
    problem = "high - low range exceeds valid bounds"
    _refuse(_test("logical_not", _test("isfinite", width)), problem, RangeError)
    _check("unsigned", "high - low", width)
    draws, start = _scaled(stream, "random", size, _real(width), _real(low))
    return _result(start + draws, size)


def exponential(stream: Stream, scale: Any = 1.0, size: Any = None) -> Any:
    _check("unsigned", "scale", scale)
    return _result(_scaled(stream, "standard_exponential", size, _real(scale))[0], size)


def gamma(stream: Stream, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    _check("unsigned", "shape", shape)
    _check("unsigned", "scale", scale)
    return _result(_scaled(stream, "standard_gamma", size, _real(scale), _real(shape))[0], size)


def triangular(stream: Stream, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    _refuse(_test("greater", left, mode), "left > mode")
    _refuse(_test("greater", mode, right), "mode > right")
    _refuse(_test("equal", left, right), "left == right")
    return _result(_drawn(stream, "triangular", size, F64, *map(_real, (left, mode, right))), size)


def _distribution(name: str, dtype: DType, parameters: str) -> Callable[..., Any]:
    """Each parameter is written `name:rule` or `name:rule:default`. A `#` marks an integer."""
    fields = [each.split(":") for each in parameters.split()]
    defaults = [
        (x.strip("#"), float(d[0]) if d else inspect.Parameter.empty) for x, _, *d in fields
    ]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [inspect.Parameter(x, kind, default=d) for x, d in (*defaults, ("size", None))]
    )

    def method(stream: Stream, /, *args: Any, **kwargs: Any) -> Any:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        (*given, size), values = bound.args, []
        for x, (parameter, rule, *_) in zip(given, fields, strict=True):
            is_count = parameter.startswith("#")
            _check(rule, parameter.strip("#"), x)
            values.append(as_dtype(operand(_whole(x)), I64) if is_count else _real(x))
        return _result(_drawn(stream, name, size, dtype, *values), size)

    return method


_DISTRIBUTIONS = {
    F64: {
        "beta": "a:positive b:positive",
        "chisquare": "df:positive",
        "f": "dfnum:positive dfden:positive",
        "gumbel": "loc:any:0 scale:unsigned:1",
        "laplace": "loc:any:0 scale:unsigned:1",
        "logistic": "loc:any:0 scale:unsigned:1",
        "lognormal": "mean:any:0 sigma:unsigned:1",
        "noncentral_chisquare": "df:positive nonc:unsigned",
        "noncentral_f": "dfnum:positive dfden:positive nonc:unsigned",
        "pareto": "a:positive",
        "power": "a:positive",
        "rayleigh": "scale:unsigned:1",
        "standard_cauchy": "",
        "standard_t": "df:positive",
        "vonmises": "mu:any kappa:unsigned",
        "wald": "mean:positive scale:positive",
        "weibull": "a:unsigned",
    },
    I64: {
        "binomial": "#n:unsigned p:chance",
        "geometric": "p:possible",
        "logseries": "p:uncertain",
        "poisson": "lam:mean:1",
        "zipf": "a:above_1",
        # These are drawn in Python, where NumPy checks them.
        "hypergeometric": "#ngood:any #nbad:any #nsample:any",
        "negative_binomial": "n:any p:any",
    },
}


def _bounded(
    stream: Stream, low: Any, high: Any, size: Any, dtype: DType, is_closed: bool
) -> Value:
    (least, most), ends = dtype.limits, [_whole(low), _whole(high)]
    shape = () if size is None else operands.shape(size, "integers")
    relation, sign = ("greater", ">") if is_closed else ("greater_equal", ">=")
    for is_broken, problem in (
        (_test("less", low, least), f"low is out of bounds for {dtype}"),
        (_test("greater", high, most + (not is_closed)), f"high is out of bounds for {dtype}"),
        (_test(relation, low, high), f"low {sign} high"),
    ):
        _refuse_unless_empty(is_broken, problem, shape)
    # Integers of 32 bits have the stream of those of 64. Narrower ones share a draw.
    wide = dtype if dtype.size < 4 or dtype is U64 else I64
    if type(high) is int:
        ends[1] = high - (not is_closed)
    first, last = (as_dtype(x, wide) if type(x) is int else array(x).promote(wide) for x in ends)
    last = last if is_closed or type(high) is int else last - 1
    return _drawn(stream, "integers", size, wide, first, last).promote(dtype)


def integers(
    stream: Stream,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: Any = False,
) -> Any:
    if not (result := dtypes.from_numpy(dtype)).is_integer:
        raise TraceError(f"integers does not trace with dtype={result}")
    low, high = (0, low) if high is None else (low, high)
    found = _bounded(stream, low, high, size, result, bool(endpoint))
    return record(lambda: found) if size is None and dtype is not int else _result(found, size)


def _population(a: Any, axis: Any, operation: str) -> tuple[Any, Expr]:
    """The array, or None for a range; and how many items it has."""
    value = array(a)
    if value.rank:
        return a, value.shape[operands.axis(axis, value.rank, operation)]
    return None, operands.expr(_whole(a), f"the length for {operation}")


def _weighted(stream: Stream, p: Any, count: Expr, size: Any) -> Value:
    given = array(p)
    operands.require_shape("choice", given, (count,), "a and p must have the same size")
    trace().require(at_least(count, 1), "choice", "Probabilities do not sum to 1")
    eps = np.finfo(given.dtype.numpy if given.dtype.kind == "f" else float).eps
    sums = reductions.scan("sum", weights := _real(given), 0, None, "choice")
    total = sums.narrow(0, count - 1, Expr.of(1))
    _refuse(_test("isnan", total), "Probabilities contain NaN")
    _refuse(_test("less", weights, 0), "Probabilities are not non-negative")
    is_off = (total - 1).apply("abs").apply("greater", math.sqrt(eps))
    _refuse(is_off, "Probabilities do not sum to 1")
    return searchsorted(sums / total, _drawn(stream, "random", size, F64), "right")


def choice(
    stream: Stream,
    a: Any,
    size: Any = None,
    replace: Any = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: Any = True,
) -> Any:
    (items, count), t = _population(a, axis, "choice"), trace()
    shape = () if size is None else operands.shape(size, "choice")
    if not (shuffle or replace) and p is None:
        raise TraceError("choice without replacement does not trace with shuffle=False")
    if not t.facts.decide(at_least(count, 1)):
        is_empty = t.builder.size(count).apply("less", 1)
        _refuse_unless_empty(is_empty, "choice: there is nothing to choose from", shape)
    if not replace:
        parameters = [t.builder.size(count), *([] if p is None else [array(p)])]
        at = stream.draw("choice", parameters, Array(I64, shape))
    elif p is None:
        ends = t.builder.full(0, I64), t.builder.size(count - 1)
        at = stream.draw("integers", ends, Array(I64, shape))
    else:
        at = _weighted(stream, p, count, size)
    if items is None:
        return _result(at, size)
    return (record if size is None else record_array)(selection.take, items, at, axis)


def permutation(stream: Stream, x: Any, axis: Any = 0) -> Any:
    items, count = _population(x, axis, "permutation")
    at = stream.draw("permutation", [], Array(I64, (trace().facts.maximum(count, 0),)))
    return _result(at, ()) if items is None else record_array(selection.take, items, at, axis)


def shuffle(stream: Stream, x: Any, axis: Any = 0) -> None:
    if type(x) is not Tracer or not x.ndim:
        raise TraceError("shuffle traces only on an array with an axis")
    t, (_, count) = trace(), _population(x, axis, "shuffle")
    drawn = t.facts.minimum(count, product(x.value.shape))  # An empty array takes no draws.
    at = stream.draw("permutation", [], Array(I64, (drawn,)))
    if drawn != count:
        at = t.builder.concat([at, t.builder.full(0, I64, (count - drawn,))], 0, count)
    assign(x, record_array(selection.take, x, at, axis), "shuffle")


def _vectors(
    stream: Stream, method: str, size: Any, dtype: DType, like: Value, *given: Value
) -> Any:
    """Draws that are each as long as the parameter `like`."""
    if like.rank != 1:
        raise TraceError(f"{method} traces only with a vector for each draw")
    shape = (*(() if size is None else operands.shape(size, method)), *like.shape)
    return _result(stream.draw(method, given, Array(dtype, shape), is_sized=size is not None), ())


def multinomial(stream: Stream, n: Any, pvals: Any, size: Any = None) -> Any:
    if (count := array(_whole(n))).rank:
        raise TraceError("multinomial traces only with one number of trials")
    return _vectors(stream, "multinomial", size, I64, chances := array(pvals), count, chances)


def dirichlet(stream: Stream, alpha: Any, size: Any = None) -> Any:
    return _vectors(stream, "dirichlet", size, F64, weights := array(alpha), weights)


def multivariate_normal(stream: Stream, mean: Any, cov: Any, size: Any = None) -> Any:
    return _vectors(
        stream, "multivariate_normal", size, F64, centre := array(mean), centre, array(cov)
    )


METHODS: dict[str, Callable[..., Any]] = {
    **{
        function.__name__: function
        for function in (
            *(random, standard_normal, standard_exponential, standard_gamma, triangular),
            *(normal, uniform, exponential, gamma, integers, choice, permutation, shuffle),
            *(multinomial, dirichlet, multivariate_normal),
        )
    },
    **{
        name: _distribution(name, dtype, parameters)
        for dtype, table in _DISTRIBUTIONS.items()
        for name, parameters in table.items()
    },
}
