"""Holds functions with loops and branches to the plain ones, and counts what was compiled."""

import contextlib
import copy
import io
import re

import numpy as np
import pytest

import opc
from support.scenarios import described, outcome

WAVE = np.sin(np.arange(1.0, 21.0))
WAVE.flags.writeable = False

CASES = "function", "calls", "loops"


def cases(table):
    """Gives a decorator that adds a function to `table`, with the arguments of some calls.

    `loops` is how many its first program must have, and `full` leaves it to `make test-full`.
    """

    def case(*calls, loops=None, full=False):
        def register(function):
            given = [call if type(call) is tuple else (call,) for call in calls or [WAVE]]
            marks = [pytest.mark.full] * full
            table.append(pytest.param(function, given, loops, id=function.__name__, marks=marks))
            return function

        return register

    return case


def observed(function, arguments):
    """The result or the error, the arguments afterwards, and what is printed."""
    arguments = copy.deepcopy(arguments)
    with contextlib.redirect_stdout(io.StringIO()) as output, np.errstate(all="ignore"):
        found = outcome(function, *arguments)
    if isinstance(found, opc.TraceError | opc.InternalError):
        raise found
    if isinstance(found, IndexError):  # opc's is a ValueError too.
        found = IndexError()
    is_users = isinstance(found, Exception) and type(found) not in _WORDED_BY_PYTHON
    message = str(found) if is_users and not isinstance(found, opc.Error) else None
    return described(found), message, described(arguments), output.getvalue()


_WORDED_BY_PYTHON = OverflowError, ValueError, UnboundLocalError


def count_loops(program):
    return len(re.findall(r"graph\.(?:for|while) ", program.ir("graph")))


def assert_like_plain(function, calls, loops=None):
    jitted = opc.jit(function)
    for arguments in calls:
        assert observed(jitted, arguments) == observed(function, arguments)
    assert loops is None or count_loops(jitted.programs[0]) == loops
    return jitted
