"""Helpers that several test files share."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pytest

import opc
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime import _native, targets
from opc.runtime.calls import placement
from opc.runtime.types import dtypes

_target_for = placement.target_for

RUNNABLE = [name for name, target in targets.NAMED.items() if target.runs_here]
EXACT_DTYPES = [dtype.numpy for dtype in dtypes.REAL if not dtype.is_half]


@contextlib.contextmanager
def computing_on(name):
    """Meanwhile, a call on host arrays that names no target runs on this one."""

    def target_for(chosen, leaves):
        found = _target_for(chosen, leaves)
        return targets.parse(name) if chosen is None and not found.is_gpu else found

    if name == "cpu" and placement.target_for is _target_for:
        yield
        return
    # Functions that outlive a test, such as opc.sum, remember where each kind of call went.
    _native.forget_routes()
    try:
        with mock.patch.object(placement, "target_for", target_for):
            yield
    finally:
        _native.forget_routes()


@contextlib.contextmanager
def may_refuse():
    """Suppresses an error about the input. A fault of opc's own is not one."""
    try:
        yield
    except opc.InternalError:
        raise
    except opc.Error:
        pass


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler):
    """What is inside gets the signal once, and must end within a second of it."""
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    start = time.monotonic()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert time.monotonic() - start < 1.05


def seeds(quick, full):
    return [pytest.param(s, marks=[pytest.mark.full] * (s >= quick)) for s in range(full)]


def _normal(shape, seed, kind):
    draw = np.random.default_rng([seed, *shape]).standard_normal
    return np.asarray(draw(shape) + 1j * draw(shape)) if kind == "c" else draw(shape)


def normal(*shape, dtype=np.float32, seed=0):
    return _normal(shape, seed, np.dtype(dtype).kind).astype(dtype)


def tiled(values, dtype=np.float32):
    """67 long, so that both a vector loop and its tail see each value."""
    return np.resize(np.array(values, dtype), 67)


def interesting(dtype):
    """Values at which an operation is likely to go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        parts = [0.0, -0.0, 0.5, 1.0, -1.0, -2.5, 1e-40, 1e19, np.inf, -np.inf, np.nan]
        return np.array([complex(real, imag) for real in parts for imag in parts], dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7, info.min, info.min + 1, info.max - 1]
        return np.array([v for v in (*values, info.max) if v >= info.min], dtype)
    finite = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 255.5, 2049.0, 65504.0, 2.0**31, 1e19, 1e-7, 1e-40]
    with np.errstate(all="ignore"):
        return np.array([np.nan, np.inf, -np.inf, *finite, *(-v for v in finite)]).astype(dtype)


def assert_same(actual, expected, message=""):
    """The same dtype, shape and bits. Any NaN matches any other."""
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), message
        for position, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{message} result {position}")
        return
    expected = np.asarray(expected)
    assert isinstance(actual, np.ndarray | np.generic), message
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), message
    if expected.dtype.kind == "c":
        assert_same([actual.real, actual.imag], [expected.real, expected.imag], message)
        return
    if expected.dtype.kind not in "biu":
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        signs = [np.signbit(x) & ~np.isnan(x) for x in (actual, expected)]
        np.testing.assert_array_equal(actual, expected, message)
        np.testing.assert_array_equal(*signs, f"{message} signs")
    np.testing.assert_array_equal(actual, expected, message)


def jit_to_kernels(function, **options):
    """As `opc.jit`, but kernels compute even a result that could be a view of an argument."""
    jitted = opc.jit(function, **options)
    jitted._options = jitted._options._replace(gives_new_arrays=True)
    return jitted


def assert_like_numpy(function, *args, **jit_options):
    """Gives the jitted function, after checking that it has exactly NumPy's results."""
    with np.errstate(all="ignore"):
        expected = function(*args)
    jitted = jit_to_kernels(function, **jit_options)
    assert_same(jitted(*args), expected)
    return jitted


def oracle(program, *args, stage="graph"):
    """The program's results according to the NumPy evaluator."""
    return evaluate(text.parse(program.ir(stage)), *args)


def python(code, *, check=True, timeout=120, **environment):
    """Runs code in a new process."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or done.returncode == 0, done.stderr
    return done
