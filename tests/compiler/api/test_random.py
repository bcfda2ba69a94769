"""`opc.random` and `opc.nn.dropout`."""

import hashlib

import numpy as np
import pytest
from scipy import special, stats

import opc
from opc import nn, random
from opc.compiler.api.compile import to_graph
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from support import assert_same, normal, oracle
from support.exported import HERE, Library

KEY = random.key(2024)
COUNT = 50_000


def evaluated(function, *args):
    """By NumPy alone. The function takes a key first."""
    specs = [f"{x.dtype}{list(x.shape)}" for x in (KEY, *args)]
    return evaluate(to_graph(function, specs, {}).module, np.asarray(KEY), *args)


@pytest.mark.every_target
def test_philox_gives_the_known_answers_of_random123():
    graph = """graph.func @f(%k: u64[n], %low: u64[n], %high: u64[n]) version 5 {
      %bits = graph.philox %k, %low, %high : u64[n]
      graph.return %bits
    }"""
    rows = [
        (0, 0, 0, 0xE169C58D_6627E8D5),
        (2**64 - 1, 2**64 - 1, 2**64 - 1, 0x41C83B0E_408F276D),
        (0x299F31D0_A4093822, 0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x94FDCCEB_D16CFE09),
    ]
    *operands, expected = np.array(rows * 7, np.uint64).T.copy()
    assert_same(opc.compile(graph)(*operands), expected)
    assert_same(evaluate(text.parse(graph), *operands), [expected])


def each(key, logits):
    a, b = random.split(key)
    return (
        random.uniform(a, (3, 999), minval=-2, maxval=5),
        random.normal(b, 3001),
        random.normal(random.fold_in(a, 7), 3001, np.float64),
        random.normal(a),
        random.integers(a, 67, -(2**62), 2**63),
        random.bernoulli(b, 0.3, 67),
        random.categorical(a, logits),
    )


LOGITS = (np.arange(40 * 19).reshape(40, 19) % 7).astype(np.float32)


@pytest.mark.every_target(instruction_sets=True, clang=True)
def test_a_seed_gives_the_same_bits_on_every_target_and_in_every_release():
    digest = hashlib.sha256(b"".join(x.tobytes() for x in opc.jit(each)(KEY, LOGITS)))
    assert digest.hexdigest()[:16] == "8bd83500cd9cce15"


def test_kernels_agree_with_the_evaluator():
    for found, expected in zip(opc.jit(each)(KEY, LOGITS), evaluated(each, LOGITS), strict=True):
        if found.dtype.kind == "f":
            np.testing.assert_array_max_ulp(found, expected, 6)
        else:
            assert_same(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_follow_their_distributions(dtype):
    def draws(key):
        a, b = random.split(key)
        return *(random.uniform(k, COUNT, dtype) for k in (a, b)), random.normal(a, COUNT, dtype)

    u, other, z = evaluated(draws)
    assert u.dtype == z.dtype == dtype and u.min() >= 0 and u.max() < 1
    assert min(stats.kstest(u, "uniform").pvalue, stats.kstest(z, "norm").pvalue) > 1e-3
    assert min(stats.pearsonr(u, other).pvalue, stats.pearsonr(z[1:], z[:-1]).pvalue) > 1e-3


@pytest.mark.parametrize("dtype", [np.float16, opc.bfloat16])
def test_a_16_bit_uniform_never_rounds_to_one(dtype):
    u, z = evaluated(lambda key: [f(key, 9000, dtype) for f in (random.uniform, random.normal)])
    assert u.dtype == z.dtype == dtype and 0.99 < u.astype(float).max() < 1


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-3, 4, np.int64),
        (0, 256, np.uint8),
        (-128, 128, np.int8),
        (0, 3 << 30, np.uint32),
        (0, 3 << 62, np.uint64),
        (0, 1 << 64, np.uint64),
        (-(1 << 63), 1 << 63, np.int64),
    ],
)
def test_integers_fill_their_range_evenly(low, high, dtype):
    (found,) = evaluated(lambda key: random.integers(key, COUNT, low, high, dtype))
    offsets = [x - low for x in found.tolist()]
    assert found.dtype == dtype and min(offsets) >= 0 and max(offsets) < high - low
    bins = min(high - low, 256)
    counts = np.bincount([x * bins // (high - low) for x in offsets], minlength=bins)
    assert stats.chisquare(counts).pvalue > 1e-3
    if (high - low) % 3 == 0:  # Too few bits would favour every third number.
        assert stats.chisquare(np.bincount([x % 3 for x in offsets])).pvalue > 1e-3


def test_choices_have_their_probabilities():
    p, logits = np.array([0, 0.2, 1]), np.array([[0.0, 1], [2, -np.inf], [-1, 3]], np.float32)

    def draws(key, p, logits):
        return random.bernoulli(key, p, (COUNT, 3)), random.categorical(key, logits, 0, (9000, 2))

    flags, chosen = evaluated(draws, p, logits)
    assert flags[:, 2].all() and not flags[:, 0].any() and not (chosen[:, 1] == 1).any()
    assert stats.binomtest(int(flags[:, 1].sum()), COUNT, 0.2).pvalue > 1e-3
    expected = 9000 * special.softmax(logits[:, 0].astype(float))
    assert stats.chisquare(np.bincount(chosen[:, 0]), expected).pvalue > 1e-3


@pytest.mark.every_target
def test_a_compiled_loop_draws_from_a_key_for_each_step():
    def walk(key, steps):
        total = 0
        for i in range(steps):
            total += random.integers(random.fold_in(key, i), (), 0, i + 1)
        return total

    def at_once(key):
        return random.split(key, 30)

    (keys,) = evaluated(at_once)
    draw = to_graph(lambda key, n: random.integers(key, (), 0, n), ["u64[]", "i64[]"], {}).module
    expected = sum(evaluate(draw, np.asarray(k), np.array(i + 1))[0] for i, k in enumerate(keys))
    assert opc.jit(walk)(KEY, 30) == expected


@pytest.mark.every_target
def test_dropout_is_one_kernel_and_its_gradient_has_the_same_mask():
    def both(x, key, p):
        y, pullback = opc.vjp(lambda x: nn.dropout(x, key, p), x)
        return y, pullback(np.ones_like(x))[0]

    program, x = opc.compile(both, "f32[n, m]", "u64[]", "float"), normal(30, 67)
    (dropped,) = evaluated(lambda key: random.bernoulli(key, 0.75, x.shape))
    slope = np.where(dropped, 0, 4).astype(np.float32)
    assert_same(program(x, KEY, 0.75), [np.where(dropped, 0, 4 * x), slope])
    assert_same(program(x, KEY, 0.0)[0], x)
    assert not np.any(program(x, KEY, 1.0)) and len(program.kernels) == 1


def noisy(x, key):
    return nn.dropout(x + random.normal(key, x.shape), random.fold_in(key, 1), 0.25)


@pytest.mark.full
@pytest.mark.parametrize("target", [HERE, "gpu-sim:32"])
def test_a_library_and_a_saved_program_give_the_same_draws(target, tmp_path):
    x, program = normal(67), opc.compile(noisy, "f32[n]", "u64[]")
    program.save(tmp_path / "noisy.opc")
    library = Library.of(noisy, "f32[n]", "u64[]", out=tmp_path, target=target)
    assert_same(library(x, np.asarray(KEY)), [expected := program(x, KEY)])
    assert_same(opc.load(tmp_path / "noisy.opc")(x, KEY), expected)
    np.testing.assert_allclose(oracle(program, x, np.asarray(KEY))[0], expected, atol=1e-5)


def test_they_work_outside_jit_and_a_longer_draw_begins_with_a_shorter():
    assert random.key(-1) == 2**64 - 1 == opc.jit(random.key)(-1)
    assert_same(
        random.uniform(KEY, (2, 3)).ravel(), evaluated(lambda k: random.uniform(k, 9))[0][:6]
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.uniform(0), TypeError, "opc.random.key"),
        (lambda: random.normal(np.zeros(2, np.uint64)), ValueError, "one key"),
        (lambda: random.normal(KEY, (), np.int32), TypeError, "gives floats"),
        (lambda: random.uniform(KEY, -1), ValueError, "negative"),
        (lambda: random.key(1.5), TypeError, "one integer"),
        (lambda: random.key(2**64), OverflowError, "64 bits"),
        (lambda: random.integers(KEY, 3, 5, 5), ValueError, "below maxval"),
        (lambda: random.integers(KEY, 3, 0, 257, np.uint8), ValueError, "uint8 must hold"),
        (lambda: random.categorical(KEY, np.zeros((2, 0))), ValueError, "empty"),
        (lambda: nn.dropout(np.ones(3), KEY, 1.5), ValueError, "from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, opc.Error)
