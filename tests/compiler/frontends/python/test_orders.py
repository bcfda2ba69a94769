"""The order of a result's axes in memory."""

import numpy as np
import pytest

import opc
from support import assert_same

_X = np.arange(60.0).reshape(3, 4, 5)


def _laid_out(order):
    return _X.transpose(order).copy().transpose(np.argsort(order))


def _results(a, b):
    return (
        *(a + b, a * b[0], np.where(a > 9, a, 0), a.astype("f4"), (a * 2).T, (a + 1)[:, ::-1] - 1),
        *(a.copy(), a.copy("K"), np.array(a), np.asfortranarray(a), np.ones_like(a, order="F")),
        *(a.sum(1), a.cumsum(1), np.concatenate([a, b], 1), np.roll(a, 1), np.round(a, 1)),
    )


@pytest.mark.parametrize(
    "orders", [[(2, 1, 0), (2, 1, 0)], [(1, 2, 0), (1, 2, 0)], [(2, 1, 0), (0, 1, 2)]], ids=str
)
def test_a_result_has_numpys_order(orders):
    arguments = list(map(_laid_out, orders))
    found, wanted = opc.jit(_results)(*arguments), _results(*arguments)
    assert_same(found, wanted)
    assert [np.argsort(x.strides).tolist() for x in found] == [
        np.argsort(x.strides).tolist() for x in wanted
    ]


def test_out_and_programs_keep_their_own_order():
    f, x = opc.jit(lambda x: x.T * 2), _X[0]
    assert f(x).flags.f_contiguous
    for result in f(x, out=np.empty((5, 4))), f.programs[0](x):
        assert_same(result, x.T * 2)
        assert result.flags.c_contiguous


def test_state_keeps_its_order_and_so_its_program():
    state = {"w": _laid_out((2, 1, 0))}
    step = opc.jit(lambda: state.update(w=state["w"] + 1))
    step(), step()
    assert_same(state["w"], _X + 2)
    assert state["w"].flags.f_contiguous and len(step.programs) == 1
