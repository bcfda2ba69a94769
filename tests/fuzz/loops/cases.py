"""Runs a drawn function jitted and plain, and compares all that a caller can see."""

import contextlib
import linecache
import math
import random
import re
import signal
import traceback
from typing import NamedTuple

import numpy as np

import opc
from fuzz import checks
from support import oracle
from support.arrays import Fenced, relaid

PARAMETERS = "a", "b", "x", "y", "w", "at", "k", "h"

EXPECTED = AssertionError, IndexError, UnboundLocalError, ValueError
"""What a drawn function may raise."""

PLAIN_SECONDS = 1.5
"""Of CPU time. A call that takes the plain function longer is left out."""

_STEP = 1e-7


def first_above(values, level):
    for value in values:
        if value > level:
            return value
    return level


def relax(values, rate):
    for i in range(1, len(values)):
        values[i] += rate * np.clip(values[i - 1] - values[i], -1, 1)


class Case(NamedTuple):
    source: str
    kind: str
    """`float32` or `float64`, which must match to the bit; or `smooth`, which has a gradient."""
    sizes: tuple[tuple[int, int], ...]
    seed: int

    def function(self):
        name = f"<drawn {self.seed}>"
        linecache.cache[name] = 0, None, self.source.splitlines(keepends=True), name
        names = {"np": np, "math": math, "first_above": first_above, "relax": relax}
        exec(compile(self.source, name, "exec"), names)
        return names["function"]

    def arguments(self, n, m, call):
        """Equal new ones each time. The calls at one size differ only in their values."""
        numbers, rng = np.random.default_rng([self.seed, n, m, call]), random.Random(self.seed)
        dtype = np.float32 if self.kind == "float32" else np.float64
        arrays = [numbers.standard_normal(s).astype(dtype) for s in [(n, m), (n, m), n, n, m]]
        arrays.append(numbers.integers(0, n, n))
        layouts = ["c"] * 8 + ["fortran", "strided"]
        arrays = [relaid(rng, x, rng.choice(layouts)) for x in arrays]
        return [*arrays, int(numbers.choice([0, 1, 2, 3, 5, 6])), float(numbers.uniform(-1, 1))]


class Verdict(NamedTuple):
    calls: int = 0
    """How many were compared."""
    has_loop: bool = False
    """Whether a program has one, so that not all was unrolled."""
    has_gradient: bool = False
    has_batch: bool = False


class Finding(NamedTuple):
    kind: str
    """It is the same for most functions that meet one fault, and stays so while one shrinks."""
    text: str
    is_refusal: bool = False


class Mismatch(Exception):
    pass


class _TooSlow(BaseException):
    pass


@contextlib.contextmanager
def _briefly():
    def stop(*_):
        raise _TooSlow

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, PLAIN_SECONDS)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _plainly(function, arguments):
    """Its results or its exception. None if it is too slow, or is no function that was drawn."""
    try:
        with _briefly():
            return function(*arguments)
    except EXPECTED as error:
        is_drawn = isinstance(error, AssertionError | UnboundLocalError) or str(error) == "stop"
        return error if is_drawn or "out of bounds" in str(error) else None
    except (Exception, _TooSlow):
        return None


def examine(case, setup):
    """A `Verdict`, or else a `Finding`."""
    try:
        with checks.configured(setup):
            return check(case, setup.target)
    except Exception as error:
        words = re.sub(
            r"\d+|opc has a fault of its own,", "", str(error).partition("\n")[0]
        ).split()
        kind = f"{type(error).__name__}: {' '.join(words[:20])}"
        # An InternalError's cause says where, and may print all of the IR after that.
        causes = traceback.format_tb(error.__cause__.__traceback__, -3) if error.__cause__ else []
        text = "".join([*causes, *traceback.format_exception(error, limit=-3, chain=False)])
        return Finding(kind, text, isinstance(error, opc.TraceError | opc.LimitError))


def check(case, target):
    """Raises `Mismatch`, or whatever opc raised and the plain function did not."""
    function, verdict = case.function(), Verdict()
    jitted = opc.jit(function, target=target)
    for n, m in case.sizes:
        for call in range(1 if n * m > 2000 else 3):
            expected = _plainly(function, after := case.arguments(n, m, call))
            if expected is None:
                break
            arguments = case.arguments(n, m, call)
            with checks.noting(f"in call {call} with n = {n}, m = {m}, k = {arguments[-2]}"):
                try:
                    _compare_call(case, jitted, arguments, expected, after)
                except Mismatch as error:
                    error.add_note(_evaluators_view(case, arguments, expected, after))
                    raise
            verdict = verdict._replace(calls=verdict.calls + 1)
    texts = [program.ir() for program in jitted.programs]
    verdict = verdict._replace(has_loop=any("graph.for" in x or "graph.while" in x for x in texts))
    if case.kind == "smooth" and verdict.calls:
        with checks.noting("in the gradient"):
            verdict = verdict._replace(has_gradient=_check_gradient(case, target))
    if case.seed % 4 == 1 and verdict.calls and "rng" not in case.source:
        with checks.noting("under vmap"):
            verdict = verdict._replace(has_batch=_check_batch(case, target))
    return verdict


def _compare_call(case, jitted, arguments, expected, after):
    fences = [Fenced(x, at_end=bool(case.seed % 2)) for x in arguments[:-2]]
    given = [*(fence.array for fence in fences), *arguments[-2:]]
    if isinstance(expected, Exception):
        try:
            jitted(*given)
        except type(expected) as error:
            if isinstance(error, opc.Error) and not isinstance(error, IndexError):
                raise
        else:
            raise Mismatch(f"it does not raise {type(expected).__name__}")
    else:
        _compare(case, "a result", jitted(*given), expected)
    if not all(fence.is_alone() for fence in fences):
        raise Mismatch("it writes outside an array")
    if not isinstance(expected, IndexError):  # The arguments are then unspecified.
        _compare(case, "an argument", given, after)


def _compare(case, what, found, wanted):
    """Zeros of either sign are equal, since a maximum or a sum may give either."""
    for position, pair in enumerate(zip(found, wanted, strict=True)):
        actual, expected = map(np.asarray, pair)
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            kinds = [f"{x.dtype}{list(x.shape)}" for x in (actual, expected)]
            raise Mismatch(f"{what} has another type\n{position} is {kinds[0]}, not {kinds[1]}")
        tolerance = 1e-7 * (case.kind == "smooth")
        with np.errstate(all="ignore"):
            is_wrong = ~np.isclose(actual, expected, tolerance, tolerance, equal_nan=True)
        if is_wrong.any():
            at = tuple(map(int, np.argwhere(is_wrong)[0]))
            raise Mismatch(
                f"{what} is wrong\n{position} differs in {is_wrong.sum()} of {actual.size}, "
                f"first at {at}: {actual[at]}, not {expected[at]}"
            )


def _evaluators_view(case, arguments, expected, after):
    """Says whether the front end is to blame, or what follows it."""
    try:
        program = opc.compile(case.function(), *arguments)
        found = oracle(program, *arguments)
        if isinstance(expected, Exception):
            return "The evaluator does not raise either."
        positions = [update.argument for update in program._interface.updates]
        _compare(case, "a value", found, [*expected, *(after[k] for k in positions)])
    except Mismatch:
        return "The evaluator is wrong too."
    except Exception as error:
        return f"The evaluator raises {error!r}."
    return "The evaluator is right."


def _check_gradient(case, target):
    """Against differences along one direction. False if the function has no slope there."""
    function, arguments = case.function(), case.arguments(*case.sizes[0], 0)
    point, others = arguments[:5], arguments[5:]
    numbers = np.random.default_rng(case.seed)
    direction = [numbers.standard_normal(x.shape) for x in point]

    def loss(arrays, others):
        arrays = [x * 1 for x in arrays]
        total = 0.0
        for k, y in enumerate([*function(*arrays, *others), *arrays]):
            total = total + np.sum(np.sin(y + k))
        return total

    def moved(by):
        return [x + by * d for x, d in zip(point, direction, strict=True)]

    values = [_plainly(loss, [moved(by), others]) for by in (-_STEP, 0, _STEP)]
    if not all(isinstance(value, float) and math.isfinite(value) for value in values):
        return False
    left, right = np.diff(values) / _STEP
    if abs(left) > 1e5 or not math.isclose(left, right, rel_tol=1e-4, abs_tol=1e-4):
        return False

    def both_modes(point, others, direction):
        _, tangent = opc.jvp(lambda point: loss(point, others), (point,), (direction,))
        return opc.grad(loss)(point, others), tangent

    gradients, tangent = opc.jit(both_modes, target=target)(point, others, direction)
    slope = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))
    if not math.isclose(slope, (left + right) / 2, rel_tol=1e-4, abs_tol=1e-4):
        raise Mismatch(f"the gradient is wrong\nIts slope is {slope}, not {(left + right) / 2}")
    if not math.isclose(tangent, slope, rel_tol=1e-7, abs_tol=1e-7):
        raise Mismatch(f"the tangent is wrong\nIt is {tangent}, and the gradient gives {slope}")
    return True


def _check_batch(case, target):
    """Against a call for each member. False if one raises, or if their shapes may differ."""
    function, rng = case.function(), random.Random(case.seed)
    calls = [case.arguments(*case.sizes[0], call) for call in range(3)]
    axes = [rng.choice([0, 0, -1, None]) if k else 0 for k in range(6)] + [None, None]

    def member(*given):
        own = [x.copy() if axis is None else x for x, axis in zip(given[:6], axes, strict=False)]
        return function(*own, *given[6:])

    def stacked():
        columns = zip(zip(*calls, strict=True), axes, strict=True)
        return [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in columns]

    given, shared = stacked(), calls[0]
    own = [[y if k is None else x for x, y, k in zip(c, shared, axes, strict=True)] for c in calls]
    expected = [_plainly(member, arguments) for arguments in own]
    if any(x is None or isinstance(x, Exception) for x in expected):
        return False
    try:
        found = opc.jit(opc.vmap(member, axes), target=target)(*given)
    except (opc.ShapeError, opc.TraceError) as error:
        if re.search("shape of a result depends on values|one path gives", str(error)):
            return False
        raise
    _compare(case, "a mapped result", found, list(map(np.stack, zip(*expected, strict=True))))
    _compare(case, "a mapped argument", given, stacked())
    return True
