"""Variances and sums of exponentials of large arrays, which take one pass over memory."""

import numpy as np
import pytest

import opc
from support import normal

pytestmark = pytest.mark.cpu_only

# A spec is compiled for large sizes, so that small arrays take the same way.
CASES = pytest.mark.parametrize(
    ("spec", "shape", "axis"),
    [
        ("f32[m,n]", (301, 101), None),
        ("f32[m,8200]", (77, 8200), 0),
        pytest.param("f32[m,9,32,33]", (5, 9, 32, 33), (0, 2, 3), marks=pytest.mark.full),
        pytest.param("f32[m,n,16]", (9, 13, 16), (0, 1), marks=pytest.mark.full),
    ],
)


def in_one_pass(function, spec):
    program = opc.compile(function, spec)
    launches = program.ir("kernel").split("kernel.launch")
    assert sum("kernel.load %x " in launch for launch in launches) == 1
    return program


def variants(shape):
    """Ordinary elements, then one that is not at either end and in the middle."""
    yield normal(*shape)
    for special in (np.nan, np.inf, -np.inf, 1e30):
        for place in (0, 5000 % np.prod(shape), -1):
            x = normal(*shape)
            x.flat[place] = special
            yield x


@CASES
def test_a_variance_does_not_cancel_and_keeps_what_is_not_finite(spec, shape, axis):
    program = in_one_pass(lambda x: x.var(axis), spec)
    with np.errstate(all="ignore"):
        for x in variants(shape):
            np.testing.assert_allclose(program(x), x.astype("f8").var(axis).astype("f4"), 1e-6)
    far = normal(*shape) + np.float32(1000)
    np.testing.assert_allclose(program(far), far.astype("f8").var(axis), 1e-6)
    assert not program(np.full(shape, 3, np.float32)).any()
    assert np.isnan(program(far[:0])).all()


@CASES
def test_a_sum_of_exponentials_survives_runs_that_are_masked(spec, shape, axis):
    def total(x):
        return np.exp(x - x.max(axis, keepdims=True)).sum(axis)

    program, masked = in_one_pass(total, spec), normal(*shape) * 30
    masked[: 2 * len(masked) // 3] = -np.inf
    with np.errstate(all="ignore"):
        for x in (*variants(shape), masked, np.full(shape, -np.inf, np.float32)):
            np.testing.assert_allclose(program(x), total(x.astype("f8")), 1e-6)


def test_the_count_of_labels_does_not_part_a_loss_from_its_gradient():
    def both(x, labels):
        return opc.value_and_grad(lambda x: opc.nn.cross_entropy(x, labels))(x)

    launches = opc.compile(both, "f32[512,512]", "i64[512]").ir("kernel").split("kernel.launch")
    assert sum("lanes" in each and "graph.exp" in each for each in launches) == 1
