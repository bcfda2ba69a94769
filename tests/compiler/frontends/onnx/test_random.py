"""Random operators: their distributions, and where their keys come from."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from scipy import stats

import opc
from opc.compiler.cli import main
from support import assert_same, computing_on, normal
from support.exported import Library
from support.models import evaluated, of_node, parse

MANY = 20_000
NOISY = "g (float[n] x) => (float[n] y) {r = RandomNormalLike%s(x) y = Add(x, r)}"


def drawn(operator, *inputs, outputs=1, **attributes):
    named = {f"x{k}": x for k, x in enumerate(inputs)}
    return evaluated(*of_node(operator, named, outputs, **{"seed": 1.0} | attributes))


@pytest.mark.parametrize("opset", [11, 22])
@pytest.mark.parametrize("is_like", [False, True])
@pytest.mark.parametrize(
    ("name", "attributes", "law"),
    [
        ("RandomNormal", {"mean": 2.0, "scale": 3.0}, stats.norm(2, 3)),
        ("RandomUniform", {"low": -1.0, "high": 4.0}, stats.uniform(-1, 5)),
    ],
)
def test_floats_follow_their_distribution(name, attributes, law, is_like, opset):
    if is_like:
        (y,) = drawn(f"{name}Like", np.zeros((2, MANY), int), dtype=11, opset=opset, **attributes)
    else:
        (y,) = drawn(name, shape=[2, MANY], opset=opset, **attributes)
    assert (y.shape, y.dtype) == ((2, MANY), np.float64 if is_like else np.float32)
    assert stats.kstest(y.ravel(), law.cdf).pvalue > 0.001


def test_bernoulli_gives_1_with_the_probability():
    (y,) = drawn("Bernoulli", np.tile(np.float32([0, 0.2, 1]), (MANY, 1)), dtype=6)
    assert y.dtype == np.int32
    assert y[:, 0].sum() == 0 and y[:, 2].sum() == MANY
    assert stats.binomtest(y[:, 1].sum(), MANY, 0.2).pvalue > 0.001


def test_multinomial_takes_logarithms_of_weights():
    with np.errstate(divide="ignore"):
        logits = np.log(np.float32([[0, 1, 3, 0], [5, 0, 0, 5]])) + 1000
    (y,) = drawn("Multinomial", logits, sample_size=MANY)
    assert (y.shape, y.dtype) == ((2, MANY), np.int32)
    assert [set(row) for row in y] == [{1, 2}, {0, 3}]
    for count, share in ((y[0] == 1).sum(), 0.25), ((y[1] == 0).sum(), 0.5):
        assert stats.binomtest(count, MANY, share).pvalue > 0.001


def test_dropout_in_training_scales_what_it_keeps():
    x = normal(MANY)
    y, kept = drawn("Dropout", x, np.float32(0.75), np.True_, outputs=2, seed=3)
    assert_same(y, x * 4 * kept)
    assert stats.binomtest(kept.sum(), MANY, 0.25).pvalue > 0.001
    with pytest.raises(opc.ShapeError, match="ratio must be"):
        drawn("Dropout", x, np.float32(1), np.True_, seed=3)


def test_dropout_needs_a_key_only_in_training():
    model = opc.onnx.load(parse("g (float[n] x, bool on) => (y) {y = Dropout(x, , on)}"))
    x = np.ones(200, np.float32)
    assert_same(opc.compile(model, static={"on": False})(x), x)
    assert set(model(x, True)) == {0, 2}
    assert not np.array_equal(model(x, True), model(x, True))
    assert_same(model(x, False), x)


@pytest.mark.every_target(sampled=False)
def test_each_call_draws_anew_unless_it_gives_the_key():
    model, x, key = opc.onnx.load(proto := parse(NOISY % "")), normal(50), opc.random.key(7)
    assert len({model(x).tobytes() for _ in range(5)}) == 5
    assert (model.inputs, len(model.programs)) == (("x",), 1)
    with computing_on("cpu"):
        expected = opc.onnx.load(proto)(x, random_key=key)
    assert_same(model(x, random_key=key), expected)


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
def test_compiled_draws_are_those_of_the_graph():
    proto = parse("""g (float[n, m] p) => (a, b, c, d) <bool on = {1}> {
        a = RandomUniform<shape = [3, 70], seed = 1.0, dtype = 10>()
        b = Bernoulli<seed = 1.0>(p)
        c = Multinomial<sample_size = 9, seed = 1.0>(p)
        d = Dropout<seed = 1>(p, , on)
    }""")
    p = np.abs(normal(5, 20)) % 1
    for found, wanted in zip(opc.onnx.load(proto)(p), evaluated(proto, p), strict=True):
        assert_same(found, wanted)


def test_a_key_is_made_beside_device_arrays_too():
    model, x = opc.onnx.load(parse(NOISY % "")), opc.to_device(normal(50), "gpu-sim:32")
    assert (model(x).numpy() != model(x).numpy()).all()


def test_seeds_make_the_calls_repeat_after_each_load():
    def calls(seed):
        model = opc.onnx.load(parse(NOISY % seed))
        return [model(normal(50)).tobytes() for _ in range(2)]

    first = calls("<seed = 1.0>")
    assert first == calls("<seed = 1.0>")
    assert len({*first, *calls("<seed = 2.0>"), *calls(""), *calls("")}) == 8


@pytest.mark.parametrize("state", ["Identity(v)", "Concat<axis = 0>(v, x)"])
def test_each_node_and_each_step_has_its_own_draws(state):
    """The second state changes shape, which unrolls the loop."""
    proto = parse(
        """g (float[4] x) => (a, b) <int64 count = {3}> {
            last, a, b = Loop(count, "", x) <body = b (i, c, v) => (d, w, r, s) {
                d = Identity(c) w = STATE r = own.Draw(x) s = own.Draw(x)
            }>
        }
        <domain: "own", opset_import: ["": 20]> Draw (x) => (y) {
            y = RandomNormalLike<seed = 1.0>(x)
        }""".replace("STATE", state)
    )
    assert np.unique(evaluated(proto, normal(4))).size == 24


def test_a_traced_function_must_give_the_key():
    model, x, key = opc.onnx.load(parse(NOISY % "")), normal(50), opc.random.key(7)
    with pytest.raises(opc.TraceError, match=r"needs a key; pass it random_key=opc\.random\.key"):
        opc.jit(lambda x: model(x))(x)
    assert_same(opc.jit(lambda x, k: model(x, random_key=k))(x, key), model(x, random_key=key))


@pytest.mark.full
def test_a_program_and_a_library_take_the_key_last(tmp_path):
    model, x, key = opc.onnx.load(proto := parse(NOISY % "")), normal(50), opc.random.key(7)
    expected = model(x, random_key=key)
    assert_same(opc.compile(model, "f32[n]")(x, key), expected)
    assert_same(opc.compile(model, static={"random_key": key})(x), expected)
    assert_same(Library.of(model, out=tmp_path)(x, np.array(key))[0], expected)
    onnx.save(proto, source := tmp_path / "noisy.onnx")
    np.save(given := tmp_path / "x.npy", x)
    for name in "ab":
        command = ["run", str(source), str(given), "-o", str(tmp_path / f"{name}.npy")]
        assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert (np.load(tmp_path / "a.npy") != np.load(tmp_path / "b.npy")).all()
