"""Each operator against its formula, the evaluator and finite differences."""

import math
from functools import partial

import numpy as np
import pytest

import opc
from opc import nn
from support import assert_same, normal, oracle, tiled
from support.differences import assert_gradients

pytestmark = pytest.mark.every_target

LABELS = np.array([2, -100, 0, 5])
SEEN = np.array([True, False, True, True, True])
TOKENS = np.array([[3, 0, 3], [1, 1, 2]], np.int32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardize(x, axis=-1, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def rms(x, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps)


def losses(x, labels):
    picked = np.take_along_axis(softmax(x, 1), np.maximum(labels, 0)[:, None], 1)[:, 0]
    return np.where(labels < 0, 0, -np.log(picked))


def rotated(a, b, cos, sin):
    return [a * cos - b * sin, b * cos + a * sin]


# The operator, its formula, and the shapes of its arguments.
GROUPS = {
    "activations": {
        "sigmoid": (nn.sigmoid, sigmoid, (9,)),
        "relu": (nn.relu, lambda x: np.maximum(x, 0), (9,)),
        "leaky_relu": (nn.leaky_relu, lambda x: np.maximum(x, 0.01 * x), (9,)),
        "gelu": (nn.gelu, gelu, (9,)),
        "gelu tanh": (partial(nn.gelu, approximate="tanh"), gelu_tanh, (9,)),
        "silu": (nn.silu, lambda x: x * sigmoid(x), (9,)),
        "softplus": (
            partial(nn.softplus, beta=2, threshold=1),
            lambda x: np.where(x > 0.5, x, np.log1p(np.exp(2 * x)) / 2),
            (9,),
        ),
    },
    "gates": {
        "glu": (nn.glu, lambda x: x[:, :3] * sigmoid(x[:, 3:]), (2, 6)),
        "swiglu": (nn.swiglu, lambda x: x[:, :3] * sigmoid(x[:, :3]) * x[:, 3:], (2, 6)),
        "reglu": (
            partial(nn.reglu, axis=0, gate="second"),
            lambda x: x[:2] * np.maximum(x[2:], 0),
            (4, 3),
        ),
        "geglu": (partial(nn.geglu, interleaved=True), lambda x: gelu(x[::2]) * x[1::2], (8,)),
        "geglu tanh": (
            partial(nn.geglu, axis=0, gate="second", interleaved=True, approximate="tanh"),
            lambda x: x[::2] * gelu_tanh(x[1::2]),
            (4, 3),
        ),
    },
    "softmax": {
        "softmax": (nn.softmax, softmax, (3, 5)),
        "log_softmax": (partial(nn.log_softmax, axis=0), lambda x: np.log(softmax(x, 0)), (3, 5)),
        "logsumexp": (
            partial(nn.logsumexp, axis=(2, 0)),
            lambda x: np.log(np.exp(x).sum((0, 2))),
            (2, 3, 4),
        ),
        "cross_entropy": (
            lambda x: nn.cross_entropy(x, LABELS),
            lambda x: losses(x, LABELS).sum() / 3,
            (4, 6),
        ),
        "cross_entropy of images": (
            lambda x: nn.cross_entropy(x, TOKENS, reduction="none", ignore_index=1),
            lambda x: losses(x, TOKENS) * (TOKENS != 1),
            (2, 4, 3),
        ),
    },
    "norms": {
        "layer_norm": (nn.layer_norm, lambda x, w, b: standardize(x) * w + b, (3, 5), (5,), (5,)),
        "layer_norm of two axes": (
            partial(nn.layer_norm, eps=0.1),
            lambda x, w: standardize(x, (1, 2), 0.1) * w,
            (2, 3, 4),
            (3, 4),
        ),
        "rms_norm": (nn.rms_norm, lambda x: rms(x, 0), (3, 5)),
        "add_rms_norm": (
            nn.add_rms_norm,
            lambda x, r, w: (rms(x + r, 1e-6) * w, x + r),
            (3, 5),
            (3, 5),
            (5,),
        ),
        "group_norm": (
            lambda x, w, b: nn.group_norm(x, 2, w, b),
            lambda x, w, b: (
                standardize(x.reshape(2, 2, 6)).reshape(x.shape) * w[:, None] + b[:, None]
            ),
            (2, 4, 3),
            (4,),
            (4,),
        ),
    },
    "matmuls": {
        "linear": (nn.linear, lambda x, w, b: x @ w.T + b, (2, 3, 4), (5, 4), (5,)),
        "linear of a vector": (nn.linear, lambda x, w: w @ x, (4,), (3, 4)),
    },
    "attention": {
        "added mask": (
            nn.attention,
            lambda q, k, v, mask: softmax(q @ k.mT / 2 + mask) @ v,
            (2, 3, 4),
            (5, 4),
            (1, 5, 2),
            (2, 1, 5),
        ),
        "causal": (
            partial(nn.attention, mask=SEEN, causal=True, scale=0.3),
            lambda q, k, v: softmax(np.where(np.tri(3, 5) * SEEN, 0.3 * q @ k.T, -np.inf)) @ v,
            (3, 4),
            (5, 4),
            (5, 2),
        ),
    },
    "positions": {
        "embedding": (lambda w: nn.embedding(TOKENS, w), lambda w: w[TOKENS], (4, 5)),
        "rope": (
            nn.rope,
            lambda x, cos, sin: np.concatenate(rotated(x[..., :2], x[..., 2:], cos, sin), -1),
            (2, 3, 4),
            (3, 2),
            (3, 2),
        ),
        "interleaved rope": (
            partial(nn.rope, interleaved=True),
            lambda x, cos, sin: np.stack(rotated(x[::2], x[1::2], cos, sin), -1).ravel(),
            (6,),
            (3,),
            (3,),
        ),
    },
}


@pytest.mark.parametrize("group", GROUPS)
def test_kernels_and_the_evaluator_follow_the_formula(group):
    cases = list(GROUPS[group].values())
    arguments = [[normal(*shape, seed=k) for k, shape in enumerate(case[2:])] for case in cases]

    def each(column, arguments):
        results = (case[column](*xs) for case, xs in zip(cases, arguments, strict=True))
        return [y for result in results for y in (result if type(result) is tuple else [result])]

    f = opc.compile(lambda arguments: each(0, arguments), arguments)
    compiled = f(arguments)
    evaluated = oracle(f, *(x for xs in arguments for x in xs))
    expected = each(1, [[x.astype(np.float64) for x in xs] for xs in arguments])
    for found, wanted in zip(compiled + evaluated, expected * 2, strict=True):
        np.testing.assert_allclose(found, wanted.astype(np.float32), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("group", GROUPS)
def test_first_and_second_derivatives(group):
    assert_gradients({name: (f, *shapes) for name, (f, _, *shapes) in GROUPS[group].items()})


def test_each_named_backward_is_the_gradient_of_its_operator():
    options = {"axis": 0, "gate": "second", "interleaved": True}
    pairs = [
        (nn.swiglu, nn.swiglu_backward),
        (nn.geglu, nn.geglu_backward),
        (nn.reglu, nn.reglu_backward),
    ]

    @opc.jit
    def f(g, x):
        derived = [opc.vjp(partial(forward, **options), x)[1](g)[0] for forward, _ in pairs]
        return derived + [backward(g, x, **options) for _, backward in pairs]

    g, x = normal(3, 5), normal(6, 5)
    found = f(g, x)
    assert_same(found[:3], found[3:])
    np.testing.assert_allclose(found, oracle(f.programs[0], g, x), 1e-5, 1e-6)


def test_gradients_do_not_overflow():
    functions = [nn.sigmoid, nn.silu, nn.softplus, nn.gelu, partial(nn.gelu, approximate="tanh")]
    f = opc.jit(lambda x: [opc.grad(lambda y, f=f: np.sum(f(y)))(x) for f in functions])
    expected = [tiled([0, 0.25, 0]), *[tiled([0, 0.5, 1])] * 4]
    np.testing.assert_array_equal(f(tiled([-200, 0, 200])), expected)


def test_softmax_of_masked_rows():
    x = np.full((2, 66), -np.inf, np.float32)
    x[0, 64:] = 0
    assert_same(nn.softmax(x), np.array([[0] * 64 + [0.5] * 2, [np.nan] * 66], np.float32))
    np.testing.assert_allclose(nn.logsumexp(x), [np.log(2), -np.inf], 1e-6)


def test_softmax_of_a_value_that_is_computed_twice():
    x = np.array([1.1, 2.3, 3.7], np.float32)
    assert_same(opc.jit(lambda x: nn.softmax(x * 1.3e13))(x), np.array([0, 0, 1], np.float32))


def test_ignored_labels_and_the_padding_row_get_no_gradient():
    logits = normal(4, 6)
    logits[1] = np.nan
    loss, gradient = opc.value_and_grad(nn.cross_entropy)(logits, LABELS)
    assert np.isfinite(loss)
    assert not gradient[1].any()
    loss, gradient = opc.value_and_grad(nn.cross_entropy)(logits, np.full(4, -100))
    assert np.isnan(loss)
    assert not gradient.any()
    counts = opc.grad(lambda w: np.sum(nn.embedding(TOKENS, w, padding_idx=-3)))(normal(4, 2))
    assert counts.T.tolist() == [[1, 0, 1, 2]] * 2


@pytest.mark.parametrize("bad", [-1, 6])
def test_a_label_or_a_token_out_of_range_is_an_index_error(bad):
    x, labels = normal(6, 6), np.array([0, 1, 2, bad, 4, 5])
    for function in (nn.cross_entropy, opc.grad(nn.cross_entropy)):
        with pytest.raises(IndexError):
            function(x, labels)
    with pytest.raises(IndexError):
        nn.embedding(labels, x)


def test_16_bit_floats_are_rounded_once():
    def block(x, w):
        return nn.softmax(nn.gelu(nn.layer_norm(x, w)))

    x, w = normal(3, 300, dtype=opc.bfloat16), normal(300, dtype=opc.bfloat16)
    wide = opc.jit(block)(x.astype(np.float32), w.astype(np.float32))
    assert_same(opc.jit(block)(x, w), wide.astype(opc.bfloat16))


def test_the_gradient_of_layer_norm_is_at_most_two_kernels(host_target):
    def backward(g, x, w, b):
        return opc.vjp(nn.layer_norm, x, w, b)[1](g)

    # With fewer rows a GPU sums the columns apart, since it would have too few runs of them.
    rows, columns = (1024, 1024) if host_target.startswith("cpu") else (4096, 512)
    arrays = [np.zeros(shape, np.float32) for shape in [(rows, columns)] * 2 + [columns] * 2]
    program = opc.compile(backward, *arrays)
    assert len(program.kernels) <= 2
    assert program.workspace_size(*arrays) < 1 << 20


X = normal(4, 6)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.softmax(X, 2), IndexError, "softmax: axis 2 is out of range"),
        (lambda: nn.softmax(LABELS), TypeError, "softmax is defined for floats, not int64"),
        (lambda: nn.logsumexp(X, (0, -2)), ValueError, "an axis is repeated"),
        (lambda: nn.gelu(X, "erf"), ValueError, "choose one of 'none', 'tanh'"),
        (lambda: nn.leaky_relu(X, "steep"), TypeError, "negative_slope must be a Python number"),
        (lambda: nn.swiglu(X, gate="left"), ValueError, "swiglu: gate cannot be 'left'"),
        (lambda: nn.geglu(X[:, :5]), ValueError, r"axis 1 of shape \(4, 5\) is odd"),
        (lambda: nn.reglu_backward(X, X), ValueError, r"must be \(4, 3\)"),
        (lambda: nn.layer_norm(X, X[:, 0]), ValueError, r"shape \(4,\), but must be \(6,\)"),
        (lambda: nn.layer_norm(X, (6,)), TypeError, "no argument for the normalised shape"),
        (lambda: nn.rms_norm(X[0, 0]), ValueError, "needs an axis"),
        (lambda: nn.group_norm(X, 4), ValueError, "does not split into 4 groups"),
        (lambda: nn.group_norm(X, 0), ValueError, "does not split into 0 groups"),
        (lambda: nn.cross_entropy(X, X), TypeError, "the labels must be integers"),
        (lambda: nn.cross_entropy(X, TOKENS), ValueError, r"must be \(4,\)"),
        (lambda: nn.cross_entropy(X, LABELS, reduction="max"), ValueError, "'mean', 'sum'"),
        (lambda: nn.embedding(TOKENS, X[0]), ValueError, r"\(rows, width\)"),
        (lambda: nn.embedding(TOKENS, X, 4), IndexError, "padding_idx 4 is no row"),
        (lambda: nn.linear(X, X.T), ValueError, r"the weight \(6, 4\).*\(out, in\)"),
        (lambda: nn.linear(X, X[0]), ValueError, r"\(out, in\)"),
        (lambda: nn.linear(X, X, X[0]), ValueError, r"bias of linear: shape \(6,\)"),
        (lambda: nn.attention(X, X.T, X), ValueError, r"must be \(..., queries, d\)"),
        (lambda: nn.attention(X, X, X.T), ValueError, r"must be \(..., queries, d\)"),
        (lambda: nn.attention(X[0], X, X), ValueError, r"must be \(..., queries, d\)"),
        (lambda: nn.attention(X, X, X, X), ValueError, r"mask has shape \(4, 6\).*\(4, 4\)"),
        (lambda: nn.attention(X, X, X, LABELS), TypeError, "pass mask != 0"),
        (lambda: nn.attention(X, X, X, scale="1"), TypeError, "scale must be a Python number"),
        (lambda: nn.attention([X, X], [X, X, X], X), ValueError, "leading axes .* do not broad"),
        (lambda: nn.rope(X, X, X), ValueError, r"cos has shape \(4, 6\).*\(4, 3\)"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, opc.Error)
