"""Checks lines of Python against NumPy: compiled, or by the evaluator, which is cheaper."""

import warnings

import numpy as np
import pytest

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.modules import add_resources
from opc.dialects.evaluate import evaluate
from support import assert_same, jit_to_kernels

_KINDS = IndexError, ValueError, TypeError, OverflowError


def function_of(line, names):
    """A line is statements between semicolons, of which the last is its value."""
    *statements, value = line.strip().split("; ")
    body = "; ".join([*statements, f"return {value}"])
    exec(f"def line({', '.join(names)}): {body}", scope := {"np": np, "opc": opc})
    return scope["line"]


def _flat(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def _plainly(function, arrays):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return _flat(function(*arrays))


def _evaluated(function, arrays, specs):
    traced = to_graph(function, specs or arrays, {})
    add_resources(traced.module, traced.constants)
    traced.module.verify()
    return evaluate(traced.module, *arrays)


def _compare(found, wanted, rtol, line):
    assert len(found) == len(wanted), line
    for actual, expected in zip(found, wanted, strict=True):
        if rtol is None or expected.dtype.kind in "biu":
            assert_same(actual, expected, line)
        else:
            np.testing.assert_allclose(actual, expected, rtol, err_msg=line, strict=True)


def assert_evaluated(lines, *, rtol=None, specs=None, **named):
    """Where NumPy raises, so must opc, with one of its own errors that is of NumPy's class too."""
    arrays = list(named.values())
    for line in lines.strip().splitlines() if isinstance(lines, str) else lines:
        function = function_of(line, named)
        try:
            wanted = _plainly(function, arrays)
        except _KINDS as error:
            kind = next(k for k in _KINDS if isinstance(error, k))
            with pytest.raises(kind) as caught:
                print(line, error)
                _evaluated(function, arrays, specs)
            assert isinstance(caught.value, opc.Error), line
        else:
            print(line)
            _compare(_evaluated(function, arrays, specs), wanted, rtol, line)


def assert_compiled(lines, *calls, rtol=None):
    """As one jitted function, for each dict of arguments in turn."""
    lines = lines.strip().splitlines()
    functions = [function_of(line, calls[0]) for line in lines]
    jitted = jit_to_kernels(lambda arrays: [_flat(f(*arrays)) for f in functions])
    for arrays in (list(call.values()) for call in calls):
        for line, function, found in zip(lines, functions, jitted(arrays), strict=True):
            _compare(found, _plainly(function, arrays), rtol, line)
