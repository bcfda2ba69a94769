"""Unusual arguments of NumPy's functions, which give NumPy's answer or else an error."""

import numpy as np
import pytest

import opc
from support import assert_like_numpy, normal
from support.expressions import Expressions

HUGE = np.uint64([2**64 - 1])


def test_pad_takes_traced_pairs_of_values():
    Expressions("""
        np.pad(x[0], 2, constant_values=pairs[0])
        np.pad(x, 2, constant_values=pairs)
        np.pad(x, 1, constant_values=[pairs[1], (0, pairs[0, 0])])
    """).check(x=normal(2, 3), pairs=normal(2, 2))


def test_numbers_are_weak_in_a_flat_concat_and_may_be_huge():
    Expressions("""
        np.concatenate((x, 0.1), axis=None)
        np.append(x, 0.1)
        np.roll(x, np.uint64(2**63))
        np.round(x, 400)
    """).check(x=normal(3))


def test_a_list_is_converted_to_integers_item_by_item():
    def function(x):
        x[1:] = [x[0] - 5, 1]
        return x, np.array([2**62 + 1, 2.0], np.int64, like=x)

    x = np.repeat(HUGE, 3)
    assert_like_numpy(lambda x: function(x.copy()), x)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("np.divide(i, i, dtype=np.int32)", opc.DTypeError),
        ("np.float_power(x, 2, dtype=np.float32)", opc.DTypeError),
        ("np.vecdot(x, x, dtype=np.int32)", opc.DTypeError),
        ("np.sum(x, 0, out=x)", opc.ShapeError),
        ("np.pad(x, 1, constant_values=x[None])", opc.ShapeError),
        ("i.__setitem__(..., [1, 300])", OverflowError),
        ("setattr(x, 'strides', (4, 4))", opc.TraceError),
    ],
)
def test_what_cannot_be_honoured_is_refused(line, error):
    with pytest.raises(error):
        opc.compile(lambda x, i: eval(line, {"np": np, "x": x, "i": i}), "f32[2,2]", "i8[2]")


@pytest.mark.parametrize(
    "function",
    [
        opc.take,
        opc.take_along_axis,
        lambda x, at: opc.nn.cross_entropy(x[None], at, ignore_index=-1),
    ],
)
def test_a_huge_unsigned_index_is_not_a_negative_one(function):
    with pytest.raises(IndexError):
        function(normal(3), HUGE)
