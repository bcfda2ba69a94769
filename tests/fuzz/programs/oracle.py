"""Calls the plain function, and holds opc's values to its."""

import contextlib
import signal

import numpy as np

PLAIN_SECONDS = 1.5
"""Of CPU time. A call that takes the plain function longer is left out."""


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
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def plainly(function, arguments):
    """Its results, or the exception that it was drawn to raise. None if there is no oracle.

    That is so if it makes a NaN, which has no integer. A shrunk function may fail in any way.
    """
    try:
        with _briefly(), np.errstate(all="ignore", invalid="raise"):
            return function(*arguments)
    except (AssertionError, IndexError, ValueError) as error:
        return error if str(error) in ("", "stop") or "out of bounds" in str(error) else None
    except (Exception, _TooSlow):
        return None


def compare(what, found, wanted, bounds=None):
    """Values are equal, unless `bounds` names them. So are zeros of either sign."""
    if list(found) != list(wanted):
        raise Mismatch(f"{what} is missing\nThere are {list(found)}, not {list(wanted)}")
    for name in wanted:
        actual, expected = np.asarray(found[name]), np.asarray(wanted[name])
        types = [
            f"{'array' if isinstance(x[name], np.ndarray) else 'scalar'} {y.dtype}{list(y.shape)}"
            for x, y in ((found, actual), (wanted, expected))
        ]
        if types[0] != types[1]:
            raise Mismatch(f"{what} has another type\n{name} is {types[0]}, not {types[1]}")
        with np.errstate(all="ignore"):
            is_wrong = (actual != expected) & ((actual == actual) | (expected == expected))
            if bounds and name in bounds:
                is_wrong &= (abs(actual - expected) > bounds[name]) | (actual != actual)
            if is_wrong.any():
                # A function that shrinks into an inexact sum must not pass for the same failure.
                is_slight = np.allclose(actual, expected, 1e-4, 1e-4)
                at = tuple(map(int, np.argwhere(is_wrong)[0]))
                raise Mismatch(
                    f"{what} is {'slightly ' * is_slight}wrong\n{name} differs in {is_wrong.sum()} "
                    f"of {actual.size}, first at {at}: {actual[at]}, not {expected[at]}"
                )
