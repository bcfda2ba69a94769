"""Functions for `vmap` and `jvp` to transform, and ways to run those without a C compiler."""

import numpy as np

import opc
from opc import nn
from opc.compiler import modules
from opc.compiler.api.compile import to_graph
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.runtime import tree
from support import normal


def floats(*shape, seed=0):
    return normal(*shape, dtype=np.float64, seed=seed)


def graph_of(function, *specs):
    traced = to_graph(function, specs, {})
    modules.add_resources(traced.module, traced.constants)
    traced.module.verify()
    return traced.module


def evaluated(function, *arrays, specs=None):
    """Its results as a flat list, from the NumPy evaluator."""
    return evaluate(graph_of(function, *(specs or arrays)), *arrays)


def names_of_operations(function, *specs):
    return [op.name for op in graph_of(function, *specs).walk()]


def ir_of(function, *specs):
    return text.show(graph_of(function, *specs))


def assert_close(found, wanted, tolerance=1e-10):
    found, wanted = ([np.asarray(x) for _, x in tree.leaves(each)] for each in (found, wanted))
    assert [(x.dtype, x.shape) for x in found] == [(x.dtype, x.shape) for x in wanted]
    for actual, expected in zip(found, wanted, strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def looped(function, in_axes, *args):
    """What `vmap` means. The results are a flat list."""
    pairs = list(zip(args, in_axes, strict=True))
    (size,) = {x.shape[axis] for x, axis in pairs if axis is not None}
    members = [
        function(*(x if axis is None else np.moveaxis(x, axis, 0)[k] for x, axis in pairs))
        for k in range(size)
    ]
    flat = [[x for _, x in tree.leaves(member)] for member in members]
    return [np.stack(results) for results in zip(*flat, strict=True)]


# Each of these takes a [4, 6] matrix, a vector of 6, and 3 indices below 4.


def elementwise(a, v, at):
    return np.where(a > v, np.tanh(a) * v, a / (2 + v * v)) ** 2, np.hypot(a[0, 0], v), at * 2


def views(a, v, at):
    joined = np.concatenate([a[::-1, 1::2].T, v.reshape(3, 2)], 1)
    windows = np.lib.stride_tricks.sliding_window_view(a, 3, 1)
    return joined, np.broadcast_to(v, (2, 3, 6)), np.pad(a, 1, "reflect"), windows * v[:3]


def reductions(a, v, at):
    return (a * v).sum(0), a.max(1), a.argmin(), v.prod(), a.cumsum(1), v.cumprod(), a.std()


def matmuls(a, v, at):
    blocks = a.reshape(2, 2, 6)
    return a @ v, v @ a.T, v @ v, a.T @ a, blocks @ v, blocks @ v.reshape(6, 1) @ a[:1]


def gathers(a, v, at):
    return a[at], v[at], a[at[0]], a[at, at], np.take_along_axis(a, at[None], 1)


def updates(a, v, at):
    b, w = a.copy(), np.zeros_like(v)
    b[1] = v
    b[at, 2] = v[:3] * b[0, :3]
    np.add.at(w, at, a[0, 3:])
    b[b > 1] = 0
    return b, w


def parts(a, v, at):
    z = (a + 1j * v) * np.exp(1j * a)
    return (z.conj() * z[0]).real, abs(z @ z[1]), np.log(z).imag


def named(a, v, at):
    heads, rows = a.reshape(1, 4, 6), v.reshape(1, 6)
    return (
        *(nn.softmax(a * v), nn.layer_norm(a, v), nn.glu(a, 1), nn.gelu(v), nn.logsumexp(a, 0)),
        *(nn.linear(v, a), nn.linear(a, rows), nn.embedding(at, a), nn.rope(a, v[:3], v[3:])),
        *(nn.group_norm(a.reshape(2, 4, 3), 2), nn.attention(rows[None], heads, heads)),
        nn.cross_entropy(a[:3], at),
    )


def ordered(a, v, at):
    spectrum = np.fft.irfft(np.fft.rfft(a) * np.fft.rfft(v))
    return np.sort(a * v, 0), np.median(a), np.interp(v, np.sort(a[0]), a[1]), spectrum


def factorised(a, v, at):
    m, linalg = a @ a.T + np.eye(4), np.linalg
    return (
        *(linalg.solve(m, v[:4]), linalg.inv(m) @ v[2:], linalg.slogdet(m)[1], linalg.cholesky(m)),
        *(linalg.det(a[:, 2:]), *linalg.qr(a.T)),
    )


def recurrence(a, v, at):
    h, states, total = np.zeros(4), [], 0.0
    for i in range(12):
        h = np.tanh(a @ (v * i / 12) + h)
        states.append(h)
        total += i
    return np.stack(states), total


def lookups(a, v, at):
    h = v
    for i in range(9):
        h = np.tanh(a.T @ (a @ h) / 6 + a[at[i % 3]])
    return h


def in_place(a, v, at):
    w = v.copy()
    for i in range(10):
        w[i % 6] = np.sin(w[(i + 1) % 6] * w[i % 6]) + a[i % 4, 0]
        if w[0] > 0:
            w[at[i % 3]] *= 0.5
    return w


def counts(a, v, at):
    x, n, total = abs(v[0]) + 1, 0, 0.0
    while x < 20:
        x, n = x * 1.5 + a[0, 0] ** 2, n + 1
    for i in range(at[0]):
        total += a[i, : i + 1].sum()
    return x, n, total + v[: at[1]].sum(), a @ v


def branches(a, v, at):
    if v[0] > 0:
        return np.sqrt(v[0]) * (a @ v)
    return a[:, 0] if at[0] > 1 and a[0, 0] < 1 else -a[:, 1] * v[1]


def masks(a, v, at):
    return (a[a > v] ** 2).sum(), v[v > -9].max() * a


def checkpointed(a, v, at):
    return opc.checkpoint(lambda h: np.tanh(a.T @ np.sin(a @ h)))(v) * v


FUNCTIONS = [
    *(elementwise, views, reductions, matmuls, gathers, updates, parts, named, ordered, factorised),
    *(recurrence, lookups, in_place, counts, branches, masks, checkpointed),
]


def arguments(*batch, seed=0):
    at = np.random.default_rng(seed).integers(0, 4, (*batch, 3))
    return floats(*batch, 4, 6, seed=seed), floats(*batch, 6, seed=seed), at


def scalar(function):
    """A smooth number that depends on each of its results."""

    def loss(*args):
        results = function(*args)
        return sum(
            np.sin(y * 1.0).sum() for y in (results if type(results) is tuple else [results])
        )

    return loss
