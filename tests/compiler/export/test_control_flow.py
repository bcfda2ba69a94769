"""Libraries with loops and branches."""

import numpy as np
import pytest

import opc
from support import assert_same
from support.exported import HERE, Library, run
from support.looping import HALVINGS, NEWTON, PREFIX

TARGETS = [HERE, "gpu-sim:32", pytest.param("gpu-sim:64", marks=pytest.mark.full)]


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_ends_or_returns_its_error(target, tmp_path):
    library = Library.of(NEWTON, out=tmp_path, target=target)
    x = np.arange(1.0, 40) ** 2
    assert library.status(x, 2, np.empty_like(x)) == "RAISED"
    assert library.message == 'graph: ValueError: no */ "root" in 100%s, at newton.py:3'
    checks = [library.invoke("_check", None) for _ in range(2)]
    assert checks == ["RAISED" if target == HERE else "OK", "OK"]
    assert_same(library(x, 50), [np.sqrt(x)])
    assert "It may return OPC_ERROR_RAISED, for ValueError" in library.header
    assert ("It synchronises" in library.header) == (target != HERE)


@pytest.mark.parametrize("target", TARGETS)
def test_an_update_keeps_what_was_stored_before_an_error(target, tmp_path):
    library, table = Library.of(PREFIX, out=tmp_path, target=target), np.array([1.0, 2, -1])
    for step in (1, 2):
        for row, code, expected in [(1, "OK", [1, 3, 4]), (2, "RAISED", [1]), (3, "INDEX", [1])]:
            x = np.zeros(3 * step)[::step]
            assert library.status(x, table, np.array([0, row, 0]), np.zeros(())) == code
            assert x.tolist() == [*expected, 0, 0][:3]
    assert "an index from rows is out of range" in library.message


@pytest.mark.parametrize(
    ("returned", "reason"),
    [
        ("graph.return %all", r"shape of its result out, f64\[m\]"),
        (
            '%sum = graph.reduce %all kind "sum" axes [0] : f64[1]\ngraph.return %sum',
            "a temporary whose size has no bound",
        ),
    ],
)
def test_a_graph_that_must_allocate_is_refused_by_line(returned, reason, tmp_path):
    source = HALVINGS.replace("graph.return %all", returned)
    with pytest.raises(opc.TraceError, match=rf"halvings cannot .*{reason}.*\n  at halvings.py:2"):
        opc.build(source, name="graph", out=tmp_path / "out", target=HERE)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_an_int_bounds_what_a_loop_collects_before_it_breaks(target, tmp_path):
    def halvings(x, most):
        found = []
        for _ in range(most):
            found.append(x := x / 2)
            if x.max() < 1:
                break
        return np.array(found)

    library = Library.of(halvings, "f64[2]", "int", out=tmp_path, target=target)
    for most, length in ((2, 2), (5, 3), (0, 0), (-1, 0)):
        rows, shape = library(np.array([6.0, 2]), most)
        assert (len(rows), shape.tolist()) == (max(most, 0), [length, 2])
        assert rows[:length].tolist() == [[3, 1], [1.5, 0.5], [0.75, 0.25]][:length]


def test_the_example_has_sizes_that_a_loops_body_takes(tmp_path):
    def added(rows):
        total = np.zeros(7)
        for row in rows:
            total += row
        return total

    Library.of(added, "f64[n,m]", out=tmp_path)
    program = tmp_path / "example"
    run("cc", tmp_path / "graph_example.c", tmp_path / "libgraph.a", "-pthread", "-o", program)
    assert run(program).startswith("graph ran")


@pytest.mark.parametrize("target", TARGETS)
def test_a_shape_that_depends_on_values_is_a_bound_and_then_a_length(target, tmp_path):
    def positives(x, total):
        total += x.sum()
        return x[x[:, 0] > 0], x.max(initial=0), np.flatnonzero(x)

    library = Library.of(positives, "f64[n,2]:strided", "f64[]", out=tmp_path, target=target)
    x, total = np.array([[1.0, -1, 0, 3], [0, 2, 0, 4]]).T, np.zeros(())
    rows, most, indices, rows_shape, indices_shape = library(x, total)
    assert (rows_shape.tolist(), indices_shape.tolist(), most, total) == ([2, 2], [5], 4, 9)
    assert rows.tolist() == [[1, 0], [3, 4], [0, 0], [0, 0]]
    assert indices.tolist() == [0, 2, 3, 6, 7, 0, 0, 0]
    assert "a bound: out0_shape gives its shape" in library.header
    assert "result[0] in Python" in library.header and "['shape']" not in library.header


def test_counts_bound_a_result_only_by_their_dtype(tmp_path):
    with pytest.raises(opc.TraceError, match="nothing bounds the shape of its result"):
        opc.build(lambda x: np.bincount(x), "i64[n]", name="graph", out=tmp_path, target=HERE)
    library = Library.of(lambda x: np.bincount(x), "u8[n]", out=tmp_path)
    counts, (length,) = library(np.array([2, 0, 2], np.uint8))
    assert (len(counts), counts[:length].tolist()) == (256, [1, 0, 2])
