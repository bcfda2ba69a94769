"""An array's `.flat`."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.lines import assert_evaluated, function_of


def test_it_is_indexed_and_assigned_in_c_order():
    assert_evaluated(
        """
        m.T.flat[3], m.T.flat[::-2], m.flat[i], m.flat[(m > 0).ravel()], m.flat == m[0, 1]
        m.flat[12]
        np.array(m.T.flat), np.sum(m.flat), m.flat.copy(), i * len(m.flat), max(m.flat)
        y = m.copy(); z = y.flat[:3]; z[0] = 9; y.flat[::5] += 2; y, z
        y = m.copy(); y.T.flat[1:8] = [1, 2, 3]; y.flat[y.argmin()] = 7; y.flat[:] = []; y
        y = m.copy(); y.flat[12] = 0; y
        y = m.copy(); y.flat[1] = i; y
        y = m.copy(); y.flat = m.T.flat; y
        y = np.zeros((3, 3)); y[1:].flat[::2] = i; z = np.zeros(4); z.flat = i; y, z
        """,
        m=normal(3, 4),
        i=np.array([-3, 7, 0]),
        rtol=1e-6,
    )


def test_a_loop_sees_what_is_written_meanwhile():
    def function(x):
        elements, total = (x + 1).T.flat, 0.0
        for k, element in enumerate(x.T.flat):
            elements[k] = elements[k - 1] + element
            x[-1, -1] += 1
            total += element
        return elements[:], total

    assert_same(opc.jit(function)(normal(9, 8)), function(normal(9, 8)))


def test_numpys_own_objects_leave_the_function():
    x = normal(3)
    flat, flags = opc.jit(lambda x: (x.flat, x.flags))(x)
    assert flat.base is x and flags.c_contiguous


@pytest.mark.parametrize("line", ["next(x.flat)", "y = x.flat; list(y); list(y)", "x.flat.index"])
def test_its_position_is_refused(line):
    with pytest.raises(opc.TraceError, match="in one loop"):
        opc.jit(function_of(line, "x"))(normal(3))
