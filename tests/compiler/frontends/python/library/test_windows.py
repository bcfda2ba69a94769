"""The window view, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opc
from support import assert_same, normal
from support.differences import assert_gradients
from support.expressions import Expressions, whole_numbers


@pytest.mark.every_target
def test_windows_slide_along_any_axes_at_any_sizes():
    expressions = Expressions(
        line.replace("slide", "np.lib.stride_tricks.sliding_window_view")
        for line in (
            "slide(x, k, -1)",
            "slide(x[0], 3).sum(-1)",
            "slide(x, (2, k)).max((2, 3), initial=0)",
            "slide(x.T, (2, 3), (0, 0))[::2, :, ::-1]",
        )
    )
    for shape, k in [((3, 37), 5), ((2, 19), 19), ((4, 6), 0)]:
        expressions.check(x=whole_numbers(*shape), k=k)


def test_a_window_is_a_read_only_view():
    def function(x):
        windows = sliding_window_view(x, 3)
        x[1] = 7
        return windows, windows + 1

    x = normal(5)
    view, added = opc.jit(function)(x)
    assert np.shares_memory(view, x) and not view.flags.writeable
    assert_same([view, added], function(normal(5)))
    with pytest.raises(ValueError, match="read-only"):
        opc.jit(lambda x: sliding_window_view(x, 3).fill(0))(x)


def test_the_gradient_of_a_window_is_an_overlap_add():
    assert_gradients(
        {
            "short": (lambda x: sliding_window_view(x, 3, 0), (6, 2)),
            "long": (lambda x: sliding_window_view(x, 9, 1), (2, 12)),
        },
        second=False,
    )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"window_shape": 9}, ValueError, "does not fit"),
        ({"window_shape": -1}, ValueError, "negative size"),
        ({"window_shape": (1, 1)}, ValueError, "2 sizes, for 1 axes"),
        ({"window_shape": 2, "writeable": True}, opc.TraceError, "writeable=True"),
    ],
)
def test_a_bad_window_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        opc.jit(lambda x: sliding_window_view(x, **arguments) + 1)(normal(5))
