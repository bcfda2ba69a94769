"""Checks a program that holds matmuls at many sizes, with one compilation."""

import re

import numpy as np
import pytest

import opc
from opc.runtime.types import dtypes
from support import assert_same
from support.expressions import whole_numbers

GUARD = 1024
"""How many bytes lie on either side of an array."""

SIMULATED_WORK = 2_000_000
"""The most multiplications that a simulator is given."""


def marked(cases, quick):
    """All but the first few are left to the full suite."""
    return [
        pytest.param(case, marks=[pytest.mark.full] * (k >= quick)) for k, case in enumerate(cases)
    ]


def guarded(x, byte):
    """A copy of `x` between guard bytes, and a function that tells whether they are intact."""
    memory = np.full(x.nbytes + 2 * GUARD, byte, np.uint8)
    copy = memory[GUARD:-GUARD].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy, lambda: (memory[:GUARD] == byte).all() and (memory[-GUARD:] == byte).all()


def arguments(specs, sizes, draw=whole_numbers):
    """An array for each spec. The bytes around it would be NaN, if they were read."""
    found = []
    for seed, spec in enumerate(specs):
        dtype, shape = re.fullmatch(r"(\w+)\[(.*)\]", spec).groups()
        lengths = [eval(size, {}, sizes) for size in shape.split(",") if size]
        found.append(guarded(draw(*lengths, dtype=dtypes.spelled(dtype).numpy, seed=seed), 0xFF)[0])
    return found


def named(names, rows, target):
    """Each row of numbers as sizes by name, without those that would take a simulator long."""
    is_cpu = target.startswith("cpu")
    rows = [row for row in rows if is_cpu or np.prod(row) <= SIMULATED_WORK]
    return [dict(zip(names, row, strict=True)) for row in rows]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_fills(program, arrays, expected, message, tolerance=None):
    """The program writes those results, and no byte beside them."""
    outs, checks = zip(*(guarded(np.full_like(y, 99), 0xA5) for y in expected), strict=True)
    program(*arrays, out=outs)
    assert all(is_intact() for is_intact in checks), f"{message}: it wrote beside a result"
    for out, wanted in zip(outs, expected, strict=True):
        if tolerance:
            np.testing.assert_allclose(out, wanted, tolerance, tolerance, err_msg=message)
        else:
            np.testing.assert_array_equal(out, wanted, message)


def assert_exact(function, specs, all_sizes, target):
    """On small whole numbers, whose sums are exact in any order."""
    program = opc.compile(function, *specs, target=target)
    for sizes in all_sizes:
        arrays = arguments(specs, sizes)
        expected = [np.asarray(y) for y in as_tuple(function(*arrays))]
        assert_fills(program, arrays, expected, str(sizes))
    return program


def assert_equal(actual, expected, message=""):
    """As `assert_same`, but for the sign of a zero, which depends on the order of a sum."""
    for found, wanted in zip(as_tuple(actual), as_tuple(expected), strict=True):
        assert_same(np.asarray(found + False), np.asarray(wanted + False), message)
