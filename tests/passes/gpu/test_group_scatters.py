"""A long scatter takes a thread for each value, and keeps NumPy's order."""

import numpy as np
import pytest

import opc
from opc.passes.gpu import group_scatters
from support import assert_like_numpy, assert_same, normal

pytestmark = pytest.mark.every_target(gpu=True, sampled=2)


def places(count, size, seed=0):
    """Some count from the end, and a third are one place, as a padding token is."""
    rng = np.random.default_rng(seed)
    return np.where(rng.random(count) < 1 / 3, 1, rng.integers(-size, size, count))


def uneven(*shape, dtype="f4"):
    """Numbers whose sum shows the order in which they were added."""
    return (normal(*shape) ** 7).astype(dtype)


def add_at(table, at, values):
    np.add.at(table := table.copy(), at, values)
    return table


def assert_grouped(function, *arguments):
    program = assert_like_numpy(function, *arguments).programs[0]
    assert " grouped " in program.ir("fused") and "on one thread" not in program.explain()


@pytest.fixture
def short_runs(monkeypatch, tmp_path):
    """A few hundred values then take several rounds."""
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(group_scatters, "_FIRST_RUNS", 4)
    monkeypatch.setattr(group_scatters, "_RUNS", 8)


@pytest.mark.parametrize(("count", "row"), [(256, (3,)), (257, ()), (700, (2, 130))])
def test_rows_of_any_width_are_added_in_numpys_order(count, row):
    assert_grouped(add_at, uneven(50, *row), places(count, 50), uneven(count, *row))


def test_an_embeddings_gradient_has_numpys_bits():
    at, grad = places(600, 90).reshape(4, 150), uneven(4, 150, 32)
    gradient = opc.jit(opc.grad(lambda table, at, grad: (table[at] * grad).sum()))
    table = np.zeros((90, 32), "f4")
    assert_same(gradient(table, at, grad), add_at(table, at, grad))
    assert " grouped " in gradient.programs[0].ir("fused")


def test_weights_are_counted_in_numpys_order():
    at, weights = abs(places(900, 40)), uneven(900, dtype="f8")
    assert_grouped(lambda at, weights: np.bincount(at, weights, 41), at, weights)


@pytest.mark.full
@pytest.mark.parametrize(
    ("line", "dtype"),
    [
        ("table[i] = values", "f4"),
        ("table[i] = values > 0", "?"),
        ("np.maximum.at(table, i, values)", "i2"),
        ("np.minimum.at(table, i, 1 + values)", "f8"),
        ("np.add.at(table, i, values)", "u1"),
        ("np.add.at(table, i, values + 1j)", "c8"),
        ("np.add.at(table, (i, j % 6), values[:, 0])", "f4"),
        ("np.add.at(table.T, (slice(None), i), values.T)", "f4"),
        ("np.add.at(table, (i[:, None], j[None, :6] % 6), values)", "f4"),
        ("np.put_along_axis(table, (i[:, None] * j[:6]) % 20, values, 0)", "f4"),
        ("np.put_along_axis(table.reshape(1, -1), j[None, :120] * 0, 7, 0)", "f4"),
        ("np.add.at(table, i, table[j])", "f4"),
    ],
)
def test_every_kind_of_scatter_is_grouped(line, dtype):
    exec(f"def update(table, i, j, values): {line}", names := {"np": np})
    table, values = (
        (normal(rows, 6) * 9).astype("i8" if dtype[0] in "iu" else "f4").astype(dtype)
        for rows in (20, 300)
    )
    given = places(300, 20), places(300, 20, seed=1), values
    (jitted := opc.jit(names["update"]))(mine := table.copy(), *given)
    names["update"](table, *given)
    assert_same(mine, table)
    assert " grouped " in jitted.programs[0].ir("fused")


@pytest.mark.full
def test_one_program_sorts_any_number_of_values_without_waiting_for_the_device(short_runs):
    program = opc.compile(add_at, "f32[m,2]", "i64[n]", "f32[n,2]")
    assert "kernel.bind" not in program.ir("kernel")
    for count in (0, 1, 4, 5, 33, 256, 2500):
        given = uneven(9 + count // 3, 2), places(count, 9 + count // 3), uneven(count, 2)
        assert_same(program(*given), add_at(*given), str(count))


@pytest.mark.parametrize("columns", [4, 0])
def test_a_bad_index_is_reported(columns):
    program = opc.compile(add_at, "f32[10,m]", "i64[100]", "f32[100,m]")
    assert " grouped " in program.ir("fused")
    for bad in (10, -11, 2**63 - 1, -(2**63)):
        (at := places(100, 10))[57] = bad
        with pytest.raises(IndexError):
            program(uneven(10, columns), at, uneven(100, columns))


def test_a_bad_index_does_not_take_a_good_ones_place():
    def update(table, i, j, values):
        np.add.at(table, (i, j), values)

    i, j = np.ones(100, "i8"), np.zeros(100, "i8")
    i[50], j[50] = 0, 3
    with pytest.raises(IndexError):
        opc.jit(update)(np.zeros((2, 3)), i, j, np.ones(100))


@pytest.mark.full
def test_a_scatter_in_a_loop_is_grouped_each_time():
    def steps(table, at, values):
        table = table.copy()
        for k in range(len(at)):
            np.add.at(table, at[k], values * table[0])
        return table

    at = places(20 * 1100, 30).reshape(20, -1) % 29 + 1
    assert_grouped(steps, uneven(30), at, uneven(1100))
