"""Tests that hold `opc.jit` to the plain function: the same results, state and output."""

import contextlib
import inspect
import io
from collections import deque

import numpy as np

import opc
from opc.runtime import tree

X = np.array([1.0, 2.0, 3.0])
X.flags.writeable = False


def described(value):
    """Equal for values of the same classes, shapes and numbers, to rounding."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, described(value.tolist())
    if kind is float:
        return "float", f"{value + 0.0:.11g}"
    if isinstance(value, dict):
        return kind.__name__, [(described(key), described(x)) for key, x in value.items()]
    if isinstance(value, tuple | list | deque):
        return kind.__name__, list(map(described, value))
    if isinstance(value, BaseException):
        return next(x for x in kind.__mro__ if x.__module__.partition(".")[0] != "opc").__name__
    if tree.is_record(value):
        return kind.__name__, described(tree.fields_of(value))
    assert not kind.__module__.startswith("opc"), f"{value!r} was left behind"
    return kind.__name__, repr(value)


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def observed(scenario, jit, **arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        return [described(value) for value in scenario(jit, **arguments)], output.getvalue()


def like_plain(scenario=None, *, programs=None):
    """The scenario takes a decorator, and yields what must not depend on whether that is `jit`.

    `programs` is how many each of its jitted functions must end with.
    """
    if scenario is None:
        return lambda scenario: like_plain(scenario, programs=programs)

    def test(**arguments):
        made = []

        def jit(function, **options):
            made.append(opc.jit(function, **options))
            return made[-1]

        expected = observed(scenario, lambda function, **_: function, **arguments)
        assert expected[0]
        assert observed(scenario, jit, **arguments) == expected
        assert programs is None or {len(f.programs) for f in made} == {programs}

    signature = inspect.signature(scenario)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    test.__name__, test.__doc__ = scenario.__name__, scenario.__doc__
    return test


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)
