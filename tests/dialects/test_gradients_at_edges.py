"""Gradients at zeros, ties, infinities and masked NaNs, beside PyTorch's."""

import itertools

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F

import opc
from opc import nn
from opc.dialects.operators import ROWS

pytestmark = pytest.mark.every_target

INF, NAN = np.inf, np.nan
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.0, INF, -INF]


def namesakes(names, ours=np, theirs=torch):
    return {name: (getattr(ours, name), getattr(theirs, name)) for name in names.split()}


UNARY = {
    **namesakes(
        "negative positive abs sign floor ceil trunc round sqrt square reciprocal exp exp2 expm1 "
        "log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh deg2rad "
        "rad2deg nan_to_num"
    ),
    **namesakes("erf erfc expit ndtr", scipy.special, torch.special),
    **namesakes("sigmoid relu leaky_relu silu gelu softplus", nn, F),
    "gelu_tanh": (
        lambda x: nn.gelu(x, approximate="tanh"),
        lambda x: F.gelu(x, approximate="tanh"),
    ),
    "cbrt": (np.cbrt, lambda x: x.sign() * x.abs() ** (1 / 3)),
    **{f"x**{p}": (lambda x, p=p: x**p,) * 2 for p in (0, 1, 2, 3, 0.5, 1.5, -1, -2)},
    **{f"{b}**x": (lambda x, b=b: b**x,) * 2 for b in (1.0, 2.0)},
}

BINARY = {
    **namesakes(
        "add subtract multiply divide remainder fmod pow float_power maximum minimum copysign "
        "nextafter hypot logaddexp atan2"
    ),
    "floor_divide": (np.floor_divide, lambda a, b: torch.div(a, b, rounding_mode="floor")),
    # PyTorch's own give all of a tie to the first, though its maximum and minimum share it.
    "fmax": (np.fmax, torch.maximum),
    "fmin": (np.fmin, torch.minimum),
    "clip": (lambda a, b: np.clip(a, b, 1), lambda a, b: a.maximum(b).minimum(torch.ones_like(a))),
    "where": (lambda a, b: np.where(a > 0, a, b), lambda a, b: torch.where(a > 0, a, b)),
}

LABELS, ANGLES = np.array([1]), np.array([0.3, 0.4])


def gated(activation):
    return lambda x: activation(x[:, :2]) * x[:, 2:]


def rope(x):
    (a, b), cos, sin = x.chunk(2, 1), *(f(torch.tensor(ANGLES)) for f in (torch.cos, torch.sin))
    return torch.cat([a * cos - b * sin, b * cos + a * sin], 1)


OF_ROWS = {
    **{
        name: (lambda x, f=ours: f(x, 1), lambda x, f=theirs: f(x, 1))
        for name, (ours, theirs) in (
            namesakes("sum mean prod amax amin cumsum cumprod")
            | namesakes("softmax log_softmax logsumexp", nn)
        ).items()
    },
    "var": (lambda x: x.var(1), lambda x: x.var(1, correction=0)),
    "std": (lambda x: x.std(1), lambda x: x.std(1, correction=0)),
    "cummax": (lambda x: np.maximum.accumulate(x, 1), lambda x: x.cummax(1)[0]),
    "cummin": (lambda x: np.minimum.accumulate(x, 1), lambda x: x.cummin(1)[0]),
    "vecdot": (lambda x: np.vecdot(x, x), lambda x: torch.linalg.vecdot(x, x)),
    **{
        f"norm {p}": (
            lambda x, p=p: np.linalg.norm(x, p, 1),
            lambda x, p=p: torch.linalg.vector_norm(x, p, 1),
        )
        for p in (2, 1, 3, 0.5, -1, INF, -INF)
    },
    "layer_norm": (nn.layer_norm, lambda x: F.layer_norm(x, [4])),
    "rms_norm": (lambda x: nn.rms_norm(x, eps=1e-5), lambda x: F.rms_norm(x, [4], eps=1e-5)),
    "group_norm": (lambda x: nn.group_norm(x, 2), lambda x: F.group_norm(x, 2)),
    "glu": (nn.glu, F.glu),
    "swiglu": (nn.swiglu, gated(F.silu)),
    "reglu": (nn.reglu, gated(F.relu)),
    "geglu": (nn.geglu, gated(F.gelu)),
    "rope": (lambda x: nn.rope(x, np.cos(ANGLES), np.sin(ANGLES)), rope),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, LABELS.repeat(len(x)), reduction="none"),
        lambda x: F.cross_entropy(x, torch.tensor(LABELS.repeat(len(x))), reduction="none"),
    ),
}


def grid(values, count):
    return np.array(list(itertools.product(values, repeat=count)))


def operands(table, values):
    if table is OF_ROWS:
        return [grid([x for x in values if x not in (-1, 0.5, -2)], 4)]
    return list(grid(values, 1 if table is UNARY else 2).T.copy())


def weights(shape):
    return 1 + np.arange(np.prod(shape)).reshape(shape) % 3 / 4


def gradients(table, cotangent, arrays):
    def of(function, arrays):
        y, pullback = opc.vjp(function, *arrays)
        return pullback(cotangent(y.shape))

    return opc.jit(lambda *xs: {name: of(f, xs) for name, (f, _) in table.items()})(*arrays)


def in_any_column(truths):
    return truths.reshape(len(truths), -1).any(1)


TABLES = pytest.mark.parametrize("table", [UNARY, BINARY, OF_ROWS], ids=["one", "two", "rows"])


def test_the_tables_have_every_elementwise_operation():
    rows = {name for name, row in ROWS.items() if row.grad}
    assert rows <= UNARY.keys() | BINARY.keys()


@TABLES
def test_each_gradient_is_pytorchs_wherever_that_and_the_result_are_numbers(table):
    arrays, differences = operands(table, EDGES), []
    for name, found in gradients(table, weights, arrays).items():
        tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
        y = table[name][1](*tensors)
        wanted = torch.autograd.grad(y, tensors, torch.tensor(weights(y.shape)), allow_unused=True)
        for k, (ours, theirs) in enumerate(zip(found, wanted, strict=True)):
            theirs = np.zeros_like(ours) if theirs is None else theirs.numpy()
            differs = ~(np.isnan(theirs) | np.isclose(ours, theirs, 1e-9, 1e-12))
            for at in np.flatnonzero(in_any_column(differs) & ~in_any_column(y.isnan().numpy()))[
                :8
            ]:
                given = [x[at].tolist() for x in arrays]
                differences.append(f"{name} {k} at {given}: {ours[at]}, not {theirs[at]}")
    assert not differences, "\n".join(differences)


@TABLES
def test_a_cotangent_of_zero_gives_zero_at_any_point(table):
    found = gradients(table, np.zeros, operands(table, [*EDGES, NAN, 1e300]))
    assert [name for name, each in found.items() if np.any(each)] == []


def norms(p):
    return np.linalg.norm(p[:, None] - p[None], axis=-1).sum()


def logistic(v):
    return np.sum(1 / (1 + np.exp(-v)))


def masked(function):
    return lambda v: np.where(np.isfinite(v), function(v), 0).sum()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (norms, [[0.0, 0], [3, 4]], [[-1.2, -1.6], [1.2, 1.6]]),
        (np.linalg.norm, [0.0, 0], [0, 0]),
        (lambda v: np.linalg.norm(v, 3), [0.0, 0], [0, 0]),
        (lambda v: np.linalg.norm(v, 0.5), [0.0, 4], [0, 1]),
        (np.std, [3.0, 3, 3], [0, 0, 0]),
        (lambda v: np.arctan2(v[0], v[1]), [0.0, 0], [0, 0]),
        (lambda v: np.var(v, where=v > 0), [1, 4, NAN], [-1.5, 1.5, 0]),
        (lambda v: np.std(v, where=v > 0), [1, 4, NAN], [-0.5, 0.5, 0]),
        (lambda v: np.prod(v, where=v > 0), [2, 4, NAN], [4, 2, 0]),
        (lambda v: np.where(v < 2, 3 * v, np.sqrt(v)).sum(), [0.0, 4], [3, 0.25]),
        (lambda v: np.where(v > 0, v * np.log(v), 0).sum(), [0.0, 1, -1], [0, 1, 0]),
        (lambda v: np.where(v == 0, 1, np.sin(v) / v).sum(), [0.0], [0]),
        (lambda v: np.log(v)[1:].sum(), [0.0, 2], [0, 0.5]),
        (lambda v: np.sqrt(v.max()), [-1.0, 0], [0, INF]),
        (masked(np.cumprod), [2, 3, NAN, NAN], [4, 2, 0, 0]),
        (masked(lambda v: v * v), [3, NAN, INF], [6, 0, 0]),
        (logistic, np.float32([-200, 0, 200]), [0, 0.25, 0]),
        (logistic, np.float16([-200, 0, 200]), [0, 0.25, 0]),
    ],
)
def test_what_is_not_used_and_what_has_no_derivative_give_no_nan(function, x, expected):
    np.testing.assert_allclose(opc.grad(function)(np.array(x)), expected, 1e-12)


def derivative(function, order):
    for _ in range(order):
        function = opc.grad(function)
    return function


@pytest.mark.parametrize(
    ("function", "order", "x", "expected"),
    [
        (lambda t: np.sin(t) ** 2, 2, 0.0, 2),
        (lambda t: np.sin(t) ** 3, 3, 0.0, 6),
        (lambda t: np.log(1 + t) ** 2, 2, 0.0, 2),
        (lambda t: nn.glu(np.stack([t, t]))[0] ** 2, 2, 0.0, 0.5),
        (lambda t: nn.swiglu(np.stack([t + 1, t]))[0] ** 2, 2, 0.0, 2 / (1 + np.exp(-1)) ** 2),
        (lambda t: np.where(t > 1, np.sqrt(np.log(t)), t**3), 2, -1.0, -6),
        (lambda t: np.where(t > 1, np.log(t) / t, t**2), 2, 0.0, 2),
        (lambda t: np.where(t > 1, np.sqrt(t), t**3), 3, 0.0, 6),
    ],
)
def test_higher_derivatives_survive_a_cotangent_of_zero(function, order, x, expected):
    np.testing.assert_allclose(derivative(function, order)(x), expected, 1e-12)


def test_a_users_elementwise_rule_gets_both_too():
    root = opc.define_op("root", body="out = sqrt(a);", grad=lambda g, y, a: g / (2 * y))
    assert opc.grad(lambda t: np.where(t > 0, root(t), t))(0.0) == 1
    assert derivative(lambda t: (root(t) - 1) ** 2, 2)(1.0) == 0.5


@pytest.mark.parametrize(("size", "weight", "eps"), [(1e-18, 1e-28, 0.0), (1e18, 1e22, 1e-5)])
def test_the_gradient_of_a_norm_stays_in_range(size, weight, eps):
    pulled = opc.jit(lambda x, g: opc.vjp(lambda x: nn.layer_norm(x, eps=eps), x)[1](g)[0])
    x, grad = np.array([[1, -1, 0.3], [0, 0, 0]]) * size, np.array([[1, 0.2, 0.3]] * 2) * weight
    found = pulled(np.float32(x), np.float32(grad))
    np.testing.assert_allclose(found, pulled(x, grad), 1e-5)
    assert np.isnan(found[1]).all() == (eps == 0)
