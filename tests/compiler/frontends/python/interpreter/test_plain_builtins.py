"""Python's and NumPy's functions that plain Python stands for, on an argument's values."""

import collections
import math

import numpy as np
import pytest

import opc

X = np.array([0.3, 0.9, -0.0, 0.1, 0.0, 0.7, -2.5, 0.9, 1e-3, 0.2])

CASES = {
    "in": lambda x: (0.9 in x, np.nan in x, 5 not in x.reshape(2, 5), 1 if x[0] in x[1:] else 2),
    "sorted": lambda x: (sorted(x)[len(x) // 2], sorted(x), sorted(x, reverse=True)),
    "next": lambda x: [next((i for i, v in enumerate(x) if v > t), None) for t in (0.5, 1)],
    "next-unfiltered": lambda x: (next(2 * v for v in x), next((v for v in x[:0]), "none")),
    "next-again": lambda x: (next(g := (v for v in x)), next(g)),
    "arange": lambda x: (np.arange(x.min(), x.max(), 0.3).tolist(), np.arange(x[6]).tolist()),
    "arange-narrow": lambda x: np.arange(x.astype("f4")[1], -1, step=-0.3).tolist(),
    "atleast": lambda x: np.atleast_2d(x, x[0], 3),
    "ravel": lambda x: (x[::-1].ravel("K"), x.reshape(2, 5).T.ravel("K"), x[None].flatten("A")),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_what_the_plain_function_does(name):
    assert repr(opc.jit(CASES[name])(X)) == repr(CASES[name](X))


def test_fsum_is_exact():
    f, rng = opc.jit(lambda x: math.fsum(x)), np.random.default_rng(0)
    wide = rng.normal(size=(50, 12)) * 2.0 ** rng.integers(-90, 90, (50, 12))
    corners = [1e100, 1, -1e100], [1e-16, 1, 1e16], [np.inf, 1, 2], [np.nan, 1, 2], [-0.0] * 3
    for x in (*wide, *(np.pad(x, (0, 9)) for x in corners)):
        assert repr(f(x)) == repr(math.fsum(x))
    for x, error in (([np.inf, -np.inf], ValueError), ([1e308, 1e308], OverflowError)):
        with pytest.raises(error, match="in fsum"):
            f(np.pad(x, (0, 10)))


def test_next_raises_where_no_item_passes():
    f = opc.jit(lambda x: next(v for v in x if v > 0.8))
    assert f(X) == 0.9
    with pytest.raises(StopIteration):
        f(X / 2)


LOG = collections.defaultdict(list)


def logged(x):
    for v in x:
        if v > 0.5:
            LOG["high"].append(v)


def bar(x):
    text = ""
    for v in x:
        text += "#" if v > 0.5 else "."
    return text


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: np.vectorize(abs)(x), "np.vectorize calls Python"),
        (lambda x: np.poly1d(x)(x), "np.polyval"),
        (lambda x: x.reshape(2, 5)[:, ::2].ravel("K"), "not known to be contiguous"),
        (lambda x: (x.reshape(2, 5).T * 2 + x.reshape(5, 2)).ravel("K"), "not known to be"),
        (lambda x: sorted(x * np.nan), "with a NaN"),
        (bar, "such as a string, depends on the path"),
        (logged, "the key 'high' is set on only some"),
    ],
)
def test_a_refusal_names_its_cause(function, cause):
    with pytest.raises(opc.Error, match=cause):
        opc.jit(function)(X)
