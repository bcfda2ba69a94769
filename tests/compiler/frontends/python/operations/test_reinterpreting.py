"""`x.view(dtype)`, and assigning to `.shape`."""

from types import SimpleNamespace

import numpy as np
import pytest

import opc
from support import EXACT_DTYPES, assert_same, normal
from support.lines import assert_compiled, assert_evaluated, function_of

DTYPES = [*EXACT_DTYPES, np.dtype("c8"), np.dtype("c16")]


@pytest.mark.parametrize("dtype", [*DTYPES, np.dtype("f2")], ids=str)
def test_any_dtype_is_viewed_as_any_other(dtype):
    x = (normal(2, 16) * 50).astype(np.int8).astype(dtype)
    views = ", ".join(f"x.view({other.name!r})" for other in DTYPES if other.kind != "b")
    others = "x.view()", "x[:, :0].view('u2')", "x.T.view('u4')", "x[:, :3].view('u8')"
    assert_evaluated([views, *others, "x[0, 0].view('i4')", "x[:, 1:2].view('u1')"], x=x)


@pytest.mark.every_target
def test_reads_and_writes_compile_at_any_size():
    assert_compiled(
        """
        x.view("i4") >> 1, x.view("u1") + 1, x.view("u8") + 1, (x > 0).view("i1")
        x.view("u1").view(bool) & True
        x.astype("f2").view("u2"), (x.view("u2") & 0x3FFF).view("f2") * 2, x[0, 0].view("u4")
        y = x.copy(); y.view("u4")[:, ::2] &= 0x7FFFFFFF; y.view("u1")[0, 3] = 64; y
        z = x.view("c8") * 2; z.real.view("u4")[0] = 0; z.view("f4")[1, 1] = 3; z.view("f4") + 1, z
        y = np.zeros_like(x); y.view("i4")[...] = -1; (y.copy()).view("i4")
        """,
        {"x": normal(3, 38)},
        {"x": normal(2, 70)},
    )


def test_a_write_through_another_item_size_converts_only_what_it_touches():
    lines = """
        y = x.copy(); v = y.view("u1"); v[1, i] = 7; v[-1, 3:9] ^= 1; v[::2, 4:8] = 64; y
        y = x.copy(); y.view("u8")[1, i] = 5; y.view("u8")[:, 1:3] = 9; y.view("u2")[0] = 1; y
        y = x.copy(); y.view("u2")[1, i:i + 3] = 5; y.view("u1")[0, 9:2:-2] = 3; y
        y = x.view("c8").copy(); y.view("f4")[1, i] = 2; y.view("u1")[0, 6:11] = 1; y
    """
    assert_compiled(lines, {"x": normal(3, 38), "i": 5}, {"x": normal(2, 70), "i": -4})

    def mark(x, n):
        for k in range(n):
            x.view(np.uint8)[3 * k] = k

    jitted, x = opc.jit(mark), np.ones(1000)
    for n in (40, 90):
        expected = x.copy()
        jitted(x, n), mark(expected, n)
        assert_same(x, expected)
    with pytest.raises(IndexError):
        jitted(x[:9], 40)


def test_pieces_are_read_in_any_order():
    lines = """
        x.view("u1") ^ 1, x.view("i2").T + 1, x.view("u1")[:, ::-3] + 1, x.view("u1")[:, 5] + 1
        x.view("u1").reshape(-1, 6).sum(1), np.pad(x.view("i1"), 1), x.view("u2")[:, i]
    """
    assert_compiled(lines, {"x": normal(24, 33), "i": np.array([65, 0, -3])})


@pytest.mark.full
def test_a_large_array_gives_its_bytes_under_vmap_too():
    def function(x):
        return x.view(np.uint8) ^ 1

    x = normal(3, 5000)
    assert_same(opc.jit(lambda x: opc.vmap(function)(x + 1))(x), function(x + 1))


def test_a_view_shares_memory_with_its_argument_in_a_loop_too():
    def function(x):
        bits = x.view(np.int64)
        for k in range(len(x)):
            bits[k] += k
            x[k - 1] *= 2
        return bits[1:], x.view(np.uint8)

    x, plain = normal(20, dtype=np.float64), normal(20, dtype=np.float64)
    found = opc.jit(function)(x)
    assert_same([*found, x], [*function(plain), plain])
    assert all(np.shares_memory(view, x) for view in found)


def test_gradients_pass_to_parts_and_to_elements_that_a_write_leaves():
    def loss(x):
        y = x * 1
        y.view(np.uint8)[:8] = 0
        y.view(np.int64)[1] = 0
        return (y.view(complex) * 1j).real.sum() + y.sum() * 3

    assert_same(opc.grad(loss)(np.ones(4)), np.array([0.0, 0, 3, 2]))


def test_an_assigned_shape_is_seen_through_each_name_and_by_no_view():
    assert_evaluated(
        """
        y = x + 1; z, row = y, y[1]; y.shape = 2, -1; y[1, 0] = 5; z, row
        y = x.copy(); z = y.view(); z.shape = -1; z[4] = 0; y, z
        y = np.zeros(6); v = y[1:3]; y[2] = x[0, 0]; y.shape = (2, 3); y, v + 0
        y = x + 1; y.shape = 5; y
        """,
        x=normal(4, 3),
    )
    with pytest.raises(AttributeError, match="no view"):
        opc.jit(function_of("y = x.T; y.shape = -1; y", "x"))(normal(4, 3))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = x + 1; z = y if x[0, 0] > 0 else -x; z.shape = -1; y", "only some paths"),
        ("x.flags['C']", "only reading"),
        ("x.view('f2')[0] = 1; x", "every bit"),
        ("x.view(bool).view('u1')", "every bit"),
        ("(x > 0).view('u1')[0] = 2; x", "every bit"),
        ("x.view('>f4') + 1", "byte order"),
        ("x.view(np.matrix) + 1", "subclass"),
        ("(x.T * 2).view('u1')", "only NumPy knows"),
    ],
)
def test_what_would_differ_from_numpy_is_refused(line, message):
    with pytest.raises(opc.TraceError, match=message):
        opc.jit(function_of(line, "x"))(normal(4, 3))


def test_a_shape_is_not_assigned_on_only_some_paths():
    def function(x):
        y = x + 1
        if x.sum() > 0:
            y.shape = -1
        return y.sum(0)

    with pytest.raises(opc.TraceError, match="only some paths"):
        opc.jit(function)(normal(4, 3))


def test_the_shape_of_an_array_from_outside_is_assigned_on_each_call():
    def function(x, state):
        row = x[1]
        x.shape = 2, -1
        state.w.shape = -1
        x[0] += state.w
        return x, row, x[1], state.w * 2

    jitted = opc.jit(function)
    for _ in range(2):
        given = [(normal(4, 3), SimpleNamespace(w=normal(3, 2))) for _ in range(2)]
        found = jitted(*given[0])
        assert_same(found, function(*given[1]))
        assert found[0] is given[0][0] and given[0][1].w.shape == (6,)


def test_a_shape_is_not_assigned_under_one_of_two_names():
    jitted = opc.jit(function_of("x.shape = -1; y + 1", "xy"))
    assert jitted(normal(4, 3), normal(4, 3)).shape == (4, 3)
    with pytest.raises(opc.TraceError, match="passed twice"):
        jitted(x := normal(4, 3), x)
    with pytest.raises(opc.TraceError, match="a Program"):
        opc.compile(jitted, x, x)
