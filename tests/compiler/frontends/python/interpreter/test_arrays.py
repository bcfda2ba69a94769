"""Arrays that the function makes, converts, needs as real ones, shares, or returns."""

import json

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.special

import opc
from support import assert_same, normal
from support.scenarios import Box, X, like_plain, outcome

pytestmark = pytest.mark.every_target(sampled=True)


@pytest.mark.parametrize(
    "body",
    [
        "y = np.zeros(n); y[1:] = x[:-1]",
        "y = np.empty((2, n), np.float32); y[0], y[1] = x, -x",
        "y = np.ndarray(x.shape); y[:] = x",
        "y = np.eye(n); y[0] += x",
        "y = np.ones(len(x)); y *= x",
        "y = np.full((2, 2), x[0]) + np.full(2, k)",
        "y = np.array([x[0], k, 2]), np.array([[x[0], 1], [2, x[1]]]), np.array([x, x], 'f4')",
        "y = np.asarray(x) + np.array(x, ndmin=2) + np.ascontiguousarray(x[::-1])",
        "y = np.array(x); y[0] = 9; y = y, x",
        "y = np.asarray(x) is x, np.array(x) is x, np.asarray(x, 'f4') is x",
        "y = np.float32(x[0]), np.float64(x), np.int32(x.sum())",
        "y = np.sum([x[0], x[1]]), np.exp([x[0], 0.0]), np.mean([x, x], axis=0)",
        "y = np.zeros((4, n)); inner = y[1:-1].T; inner[:, 0] = x",
        "y = np.zeros(2 * n); a, b = np.split(y, 2); b += x; a[0] = b[1]",
        "y = np.zeros((3, 3)); np.fill_diagonal(y, 2); y.flat[1] = 5; y[2] = x[:3]",
        "y = np.zeros(3); np.add(x[:3], 1, out=y); np.add.at(y, [0, 0], x[0])",
        "y = np.zeros(3); np.copyto(y, x[:3]); z = np.empty(2); z.fill(x[1]); y = y, z",
        "y = np.arange(9.0); row = y[:n]; row += x",
        "y = np.zeros((2, 3), order='F'); y[0] = x[:3]; y = y.ravel(), y.T.ravel()",
        "w = np.zeros(n); before = x + w; w[0] = k; y = before, x + w",
        "y = np.arange(12.0)[x.astype(int)] + np.arange(12.0).take(x.astype(int))",
        "y = np.arange(n).dot(x) + np.linspace(0, k, n)",
    ],
)
@like_plain
def test_an_array_that_numpy_makes_takes_traced_values(jit, body):
    exec(f"def f(x, n, k): {body}; return y", scope := {"np": np})
    f = jit(scope["f"])
    for n in 3, 4, 5:
        yield f(np.arange(1.0, n + 1), n, n / 2)


def test_numpy_is_never_patched():
    seen, zeros = [], np.zeros
    opc.jit(lambda x: seen.append(np.zeros) or x + 1)(X)
    assert seen == [zeros] == [np.zeros]


@pytest.mark.parametrize(
    "body",
    [
        "scipy.linalg.expm(s.a) @ x",
        "np.linalg.solve(s.a + np.eye(3), s.a[0] * 2) * x",
        "np.linalg.eigh(s.a @ s.a.T)[0] * x",
        "x[s.a[0] > 0.3].sum()",
        "x[s.mask] * 2",
        "x * 2 if s.a.sum() > 4 else x * 3",
        "x * float(s.a.max()) + len(s.a[s.a > 0.5]) + s.a[0].tolist()[1]",
        "x[: int(s.counts[1])].sum() + sum(x[i] for i in range(s.counts[0]))",
        "np.repeat(x, s.counts)",
        "x * np.sort(s.a, axis=None)[:3] + s.a.argsort()[0]",
        "x * np.exp(1j * s.a[0]).real + np.fft.fft(s.a[1]).imag",
        "x * (scipy.sparse.csr_array(s.a) @ s.a[0])",
        "x * scipy.special.gamma(s.a[0] + 1) + np.vectorize(lambda v: v * s.counts[0])(s.a[1])",
        "x * np.linalg.inv(np.eye(len(x)) * 2)[0] + np.zeros_like(s.a).any().item()",
        "x * np.fromfunction(lambda i: i + 1, (3,)) + np.poly1d([1, 2])(s.a[0])",
        "scipy.special.softmax(x) * s.a[0]",
    ],
)
@pytest.mark.filterwarnings("ignore:.*has been compiled")
@like_plain
def test_what_is_computed_from_no_argument_array_is_still_a_real_array(jit, body):
    rng, s = np.random.default_rng(0), Box(a=np.zeros((3, 3)), mask=np.zeros(3, bool))
    f = jit(eval(f"lambda x: {body}", {"np": np, "scipy": scipy, "s": s}))
    for _ in range(4):
        s.a[:], s.mask[:], s.counts = rng.random((3, 3)), rng.random(3) > 0.4, rng.integers(1, 3, 3)
        yield f(X)


@like_plain
def test_an_array_may_be_real_at_first_and_then_take_traced_values(jit):
    s = Box(p=np.eye(3) * 2)

    @jit
    def f(x):
        gain = np.linalg.inv(s.p)
        s.p[0, 0] += 1
        gain[1] += x
        s.p += np.outer(x, x)
        return gain @ s.p

    for _ in range(3):
        yield f(X), s


@pytest.mark.parametrize(
    "question",
    [
        "isinstance(x, np.ndarray), isinstance(x.sum(), (np.floating, str)), isinstance(k, float)",
        "type(x) is np.ndarray, type(k) is float, type(n) == int, type(x[0]), x.__class__.__name__",
        "np.isscalar(np.float64(2)), np.isscalar(x), np.isscalar(x[0]), np.isscalar(k)",
        "x is y, x is not None, x[:] is x, k is None",
        "str(x.shape), f'{n} {k} {x.dtype}', repr(k), str(n + 1), '%d' % len(x)",
        "hasattr(x, 'shape'), hasattr(x, 'value'), hasattr(k, 'ndim'), callable(x), np.iterable(x)",
        "isinstance(x, abc.Iterable), isinstance(n, numbers.Integral), isinstance(x[0], float)",
        "np.ndim(x), np.ndim(k), np.shape(x), id(x) == id(y), x.size, x.dtype == float",
    ],
)
@like_plain
def test_asking_what_a_value_is_gets_the_plain_answer(jit, question):
    import collections.abc
    import numbers

    scope = {"np": np, "abc": collections.abc, "numbers": numbers}
    f = jit(eval(f"lambda x, y, k, n: ({question})", scope))
    for size in 2, 3, 4:
        x = np.ones(size)
        yield f(x, x, size / 2, size), f(x, x.copy(), 0.25, 7)


@like_plain
def test_a_result_with_no_axes_is_what_numpy_gives(jit):
    f = jit(lambda x: x.sum())
    total = first = f(X)
    total += f(X)
    yield first, total, round(f(X), 2), json.dumps(f(X))
    yield jit(lambda x, a, s: (x[0], x[0, ...], a, a + 1, s, np.array(s), x[0] > 1))(
        X, np.array(2.0), np.float32(3)
    )


@like_plain
def test_an_argument_is_returned_as_itself(jit):
    @jit
    def f(x):
        x += 1
        return x

    x = X.copy()
    yield f(f(x)) is x, x


@pytest.mark.parametrize(
    "view",
    [
        *("x[1:-1]", "x.T", "x[::-1, k]", "x.reshape(-1)", "x[None, :, 1:][0].T[::2]", "x[k:]"),
        *("x.T.reshape(-1)", "x[:, 1:].ravel()", "x[[0, 1]]", "x.copy()", "x[x[:, 0].argmax()]"),
        *("x[k : k + 2, -2::-2]", "x[len(x) // k - 1 :: -1][:k]", "x[k - 9 : k - 2]"),
        "x.reshape(-1, 2, 2)[x[:, 0].argmax(), x[0, :2].argmin()]",
        *(
            "np.split(x, [1])[1]",
            "np.asarray(x)[...]",
            "s.w[1]",
            "s.w",
            "x.astype(float, copy=False)",
        ),
    ],
)
@like_plain
def test_a_view_of_an_argument_is_returned_as_a_view(jit, view):
    s = Box(w=np.ones((2, 2)))
    f = jit(eval(f"lambda x, k: {view}", {"np": np, "s": s}))
    for n in 3, 4, 5:
        result = f(x := np.arange(n * 4.0).reshape(n, 4), n - 2)
        yield result, result is x
        result += 100
        yield x, s


@like_plain
def test_a_diagonal_is_returned_as_a_read_only_view(jit):
    x = np.arange(24.0).reshape(2, 3, 4)
    views = jit(lambda x: (np.diag(x[0]), x.diagonal(1, 2, 0), x[:1].diagonal()))(x)
    x += 1
    yield views, [view.flags.writeable for view in views]


@like_plain
def test_a_view_that_repeats_elements_is_not_written_out(jit):
    windows = np.lib.stride_tricks.sliding_window_view
    views = jit(lambda x: (np.broadcast_to(x * 2, (4, 3)), windows(x + 1, 2)))(X)
    yield views, [view.strides for view in views]


@like_plain
def test_a_broadcast_is_read_only_though_it_repeats_nothing(jit):
    def broadcasts(x):
        same, scalar = np.broadcast_to(x * 2, x.shape), np.broadcast_to(x.sum(), (2, 3))
        known = np.broadcast_to(1.0, x.shape)
        return same, same[1:], np.broadcast_to(x, x.shape), scalar, scalar.ravel(), known

    views = jit(broadcasts)(X)
    yield views, [view.flags.writeable for view in views]


@like_plain
def test_item_takes_an_index(jit):
    f = jit(lambda x, k: (x.item(k), x.T.item(-k), x.item(1, k), x.item((0, -1))))
    yield f(np.arange(6.0).reshape(2, 3), 2), isinstance(outcome(f, np.ones((2, 3)), 3), IndexError)
    yield [isinstance(outcome(f, np.ones((2, 3)), k), TypeError) for k in ([1], np.array([1]))]


@like_plain
def test_results_share_memory_as_numpys_do(jit):
    s = Box()

    @jit
    def f(x):
        y = x * 2
        s.tail = y[1:]
        return y, y, y[::-1], y.copy()

    a, b, c, d = f(X)
    a[2] = 0
    yield a is b, c, d, s


@like_plain
def test_one_array_under_two_names_is_one_array(jit):
    @jit
    def descend(p, g):
        for k in p:
            p[k] -= g[k]

    zero = np.zeros(2)
    for p in {"a": np.zeros(2), "b": np.zeros(2)}, {"a": zero, "b": zero}:
        yield descend(p, {"a": np.ones(2), "b": np.full(2, 2.0)}), p

    @jit
    def f(a, b):
        a[0] = 1
        b[1] = 2
        return a + b + captured

    captured, z, other = np.zeros(2), np.zeros(2), np.zeros(2)
    yield f(z, z), z, f(z, other), f(other[:], other[:]), other, f(captured, z), captured
    yield f(z, captured[:]), f(np.zeros(2), np.zeros(2))


@like_plain
def test_arrays_that_overlap_in_part_get_numpys_answer_if_that_can_be_had(jit):
    def add(a, b):
        a += b

    def swap(a, b):
        a[...], b[...] = b.copy(), a.copy()

    x = np.arange(8.0)
    yield jit(add)(x[1:], x[:-1]), jit(swap)(x[::2], x[1::2]), x


def test_and_otherwise_an_error():
    @opc.jit
    def f(a, b):
        a += 1
        return b * 2

    x = np.zeros(4)
    assert_same(f(np.zeros(3), x[:-1]), np.zeros(3))
    with pytest.raises(opc.TraceError, match="a and b overlap in memory"):
        f(x[1:], x[:-1])
    assert not x.any()


def test_out_takes_the_results_of_a_function_with_state():
    s, out = Box(total=np.zeros(3)), np.zeros(3)

    @opc.jit
    def f(x):
        s.total = s.total + x
        return s.total * 2

    for k in 1, 2, 3:
        assert f(X, out=out) is out
        assert_same([out, s.total], [X * 2 * k, X * k])


@pytest.mark.cpu_only
def test_a_constant_is_a_read_only_copy_that_is_packed_once():
    weights, x = normal(64, 64), normal(32, 64)
    s = Box(w=opc.constant(weights))
    f, expected = opc.jit(lambda x: x @ s.w.T), x @ weights.T
    weights[:] = 0
    np.testing.assert_allclose(f(x), expected, 1e-4, 1e-4)
    assert "packed once" in f.programs[0].explain() and type(s.w) is np.ndarray
    with pytest.raises(ValueError, match="WRITEABLE"):
        s.w.flags.writeable = True
    with pytest.raises(ValueError, match="read-only"):
        opc.jit(lambda x: s.w.__setitem__(0, x[0]))(x)
    s.w = opc.constant(weights)
    assert not f(x).any() and opc.jit(lambda: s.w)() is s.w


@like_plain
def test_a_captured_array_is_real_though_it_is_an_argument_too(jit):
    data = np.array([3.0, -1.0, 2.0])
    f = jit(lambda x: (x[data > 0] * np.sort(data)[0] if data.sum() > 0 else x, x is data))
    yield f(data), f(X)
    data[0] = -7
    yield f(data), f(X)
