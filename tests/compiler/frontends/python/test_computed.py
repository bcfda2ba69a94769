"""Python numbers that the program computes have Python's values, types and errors."""

import itertools
import math
import operator

import numpy as np
import pytest

import opc
from support.control import assert_like_plain
from support.scenarios import described, outcome

FLOATS = [0.0, -0.0, 0.5, -1.0, 1.0, 2.5, -3.5, 800.0, 1e200, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -7, 63, 64, 2**31, 2**62, 2**63 - 1, -(2**63)]

UNARY = [
    *(math.sqrt, math.log, math.log2, math.log10, math.log1p, math.exp, math.expm1, math.sinh),
    *(math.cosh, math.tanh, math.sin, math.cos, math.tan, math.asin, math.acos, math.atan),
    *(math.acosh, math.atanh, math.asinh, math.erf, math.fabs, math.degrees, math.radians),
    *(math.isnan, math.isinf, math.isfinite, math.modf, abs, bool, operator.neg),
]
ROUNDING = [int, round, math.floor, math.ceil, math.trunc]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
BINARY = [
    *(*ARITHMETIC, operator.truediv, operator.pow, operator.lt, operator.ne, min, max),
    *(math.pow, math.fmod, math.hypot, math.atan2, math.copysign, math.isclose, math.log),
]
ON_INTEGERS = [
    *(*ARITHMETIC, operator.and_, operator.or_, operator.xor, operator.rshift, operator.le),
    *(min, max, divmod, lambda a, b: -a, lambda a, b: abs(a), lambda a, b: ~a),
    *(lambda a, b: a << b % 70, lambda a, b: a ** (b % 70)),
]


def _one_of(functions):
    """One program, in which a traced number picks the function."""

    def apply(which, numbers):
        for k, function in enumerate(functions):
            if which == k:
                return function(*[x.item() for x in numbers]), k
        return None

    return apply


def _has_64_bits(value):
    parts = value if type(value) is tuple else [value]
    return all(
        type(x) is not complex and (type(x) is not int or -(2**63) <= x < 2**63) for x in parts
    )


@pytest.mark.parametrize(
    ("functions", "values", "count"),
    [
        ([x for x in UNARY if x not in (bool, math.isnan, math.isinf, math.isfinite)], FLOATS, 1),
        ([bool, math.isnan, math.isinf, math.isfinite], FLOATS, 1),
        (ROUNDING, FLOATS, 1),
        ([x for x in BINARY if x not in (operator.lt, operator.ne, math.isclose)], FLOATS, 2),
        ([operator.lt, operator.ne, math.isclose], FLOATS, 2),
        ([x for x in ON_INTEGERS if x is not operator.le], INTEGERS, 2),
    ],
    ids=["unary", "predicates", "rounding", "binary", "comparisons", "integers"],
)
def test_each_function_gives_pythons_answer_or_error(functions, values, count):
    plain = _one_of(functions)
    jitted = opc.jit(plain)
    for k, numbers in itertools.product(
        range(len(functions)), itertools.product(values, repeat=count)
    ):
        arguments = np.int64(k), np.array(numbers)
        found, expected = outcome(jitted, *arguments), outcome(plain, *arguments)
        if type(expected) is tuple and not _has_64_bits(expected[0]):
            assert isinstance(found, opc.DTypeError), (functions[k], numbers)
        elif type(expected) is OverflowError:
            assert isinstance(found, OverflowError), (functions[k], numbers)
        else:
            assert described(found) == described(expected), (functions[k], numbers)
    assert len(jitted.programs) == 1


def test_a_python_number_stays_weak():
    def f(x, small):
        scale, count = float(x.sum()), int(small[0])
        return x * scale, small + count, small > count * 100, np.zeros(count), x[:count]

    assert_like_plain(f, [(np.ones(4, np.float32), np.array([n, 2], np.uint8)) for n in (3, 0)])


def test_an_integer_that_outgrows_64_bits_raises_by_line():
    def f(x):
        product = 1
        for value in x:
            product *= int(value)
        return product

    jitted = opc.jit(f)
    assert jitted(np.full(20, 8)) == 8**20
    with pytest.raises(OverflowError, match=r"(?s)64 bits.*test_computed\.py:\d+"):
        jitted(np.full(20, 9))
