"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import pytest

import opc
from opc.compiler import pipeline
from opc.dialects import kernel
from opc.runtime import targets
from support import assert_same, normal
from support.exported import Library
from support.models import (
    assert_gradient,
    assert_like_runtime,
    check_graph,
    check_program,
    evaluated,
    graph_for,
    of_node,
    on_runtime,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(
    name, steps=5, batch=3, hidden=4, *, without="", dtype=np.float32, given=(), **attributes
):
    ways, width = 1 + (attributes.get("direction") == "bidirectional"), GATES[name] * hidden
    shapes = {"x": (steps, batch, 6), "w": (ways, width, 6), "r": (ways, width, hidden)}
    shapes |= {"b": (ways, 2 * width), "n": (), "h": (ways, batch, hidden)}
    if name == "LSTM":
        shapes |= {"c": shapes["h"], "p": (ways, 3 * hidden)}
    inputs = {k: normal(*shape, seed=ord(k)).astype(dtype) for k, shape in shapes.items()}
    inputs["r"] /= hidden**0.5
    inputs["n"] = np.resize(np.int32([steps, steps // 2, 0]), batch)
    inputs |= dict.fromkeys(without) | dict(given)
    outputs = 2 + (name == "LSTM")
    return of_node(name, inputs, outputs, weights="wrbp", hidden_size=hidden, **attributes)


@pytest.mark.parametrize("name", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("without", ["", "n", "bh"])
def test_directions_and_optional_inputs(name, direction, without):
    check_graph(*layer(name, without=without, direction=direction))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        *((name, {"clip": 0.4}) for name in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu", "Sigmoid"]}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign", "Sigmoid", "LeakyRelu"]}),
        (
            "LSTM",
            {
                "activations": [
                    "HardSigmoid",
                    "Elu",
                    "ScaledTanh",
                    "Sigmoid",
                    "Softplus",
                    "Affine",
                ],
                "activation_alpha": [0.3, 0.7, 1.5, 0.5],
                "activation_beta": [0.4, 0.6, -0.1],
            },
        ),
        (
            "GRU",
            {"activations": ["Sigmoid", "ThresholdedRelu"] * 2, "activation_alpha": [0.2, 0.5]},
        ),
    ],
)
def test_attributes(name, attributes):
    check_graph(*layer(name, direction="bidirectional", **attributes))


def test_the_batch_may_come_first():
    """ONNX Runtime has only the other layout."""
    proto, x, n, h, c = layer("LSTM", direction="bidirectional")
    y, *states = on_runtime(proto, x, n, h, c)
    x, h, c = (each.swapaxes(0, 1) for each in (x, h, c))
    found = evaluated(layer("LSTM", direction="bidirectional", layout=1)[0], x, n, h, c)
    expected = y.transpose(2, 0, 1, 3), *(each.swapaxes(0, 1) for each in states)
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5, strict=True)


def test_16_bit_states_round_only_as_they_leave():
    proto, *inputs = layer("LSTM", 40, dtype=np.float16)
    weights = {
        x.name: np.frombuffer(x.raw_data, np.float16).reshape(x.dims)
        for x in proto.graph.initializer
    }
    given = weights | {"x": inputs[0], "h": inputs[2], "c": inputs[3]}
    wide = layer("LSTM", 40, given={k: x.astype(np.float32) for k, x in given.items()})
    for found, wanted in zip(evaluated(proto, *inputs), evaluated(*wide), strict=True):
        assert_same(found, wanted.astype(np.float16))


def test_a_layer_is_one_loop_whatever_its_length():
    names = [op.name for op in graph_for(*layer("GRU", 500)).walk()]
    assert names.count("graph.for") == 1
    assert len(names) < 150


def test_the_four_gates_share_a_kernel_that_takes_threads_for_one_row():
    module = graph_for(*layer("LSTM", hidden=128, without="nhcp"))
    pipeline.lower(module, targets.host())
    (loop,) = (op for op in module.walk() if isinstance(op, kernel.RepeatOp))
    launches = (op for op in loop.walk() if isinstance(op, kernel.LaunchOp))
    (step,) = (x for x in launches if any(isinstance(op, kernel.MultiplyOp) for op in x.walk()))
    assert step.chunks.data.evaluate(dict.fromkeys(step.chunks.data.names, 1)) >= 4


def test_a_plain_lstm_is_compiled():
    proto, *inputs = layer("LSTM", 9, 2, 40, without="nhcp")
    check_program(proto, inputs)


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
@pytest.mark.parametrize("name", GATES)
def test_one_program_serves_every_length_and_batch(name):
    cases = [
        layer(name, *sizes, 40, direction="bidirectional") for sizes in [(1, 1), (9, 7), (2, 50)]
    ]
    check_program(cases[0][0], *(inputs for _, *inputs in cases))


@pytest.mark.full
def test_a_sequence_of_no_steps_ends_in_zeros():
    proto, *inputs = layer("GRU", 0, without="n")
    y, h = opc.onnx.load(proto)(*inputs)
    assert y.shape == (0, 1, 3, 4)
    assert_same(h, np.zeros((1, 3, 4), np.float32))


@pytest.mark.full
def test_it_is_differentiated():
    proto, x, *rest = layer("LSTM", dtype=np.float64, direction="reverse")
    model = opc.onnx.load(proto)
    assert_gradient(lambda x: model(x, *rest)[0], x)


@pytest.mark.full
def test_it_runs_from_c_and_from_a_saved_program(tmp_path):
    proto, *inputs = layer("LSTM", hidden=32)
    model = opc.onnx.load(proto)
    assert_like_runtime(Library.of(model, out=tmp_path)(*inputs), proto, *inputs)
    opc.compile(model).save(tmp_path / "lstm.opc")
    assert_like_runtime(opc.load(tmp_path / "lstm.opc")(*inputs), proto, *inputs)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"given": {"n": np.int32([6, 1, 1])}}, "sequence_lens must be from 0"),
        ({"given": {"n": np.int32([1, -1, 1])}}, "sequence_lens must be from 0"),
        ({"given": {"x": normal(5, 3, 7)}}, r"X: the shapes \(5, 3, 6\) and \(5, 3, 7\)"),
        ({"given": {"h": normal(1, 2, 4)}}, "an initial state: the shapes"),
        ({"given": {"p": normal(1, 4)}}, "P: the shapes"),
        ({"activations": ["Tanh"]}, "needs 3 activation"),
        ({"activations": ["Tanh", "Affine", "Tanh"]}, "Affine needs an activation_alpha"),
        ({"clip": -1.0}, "clip must be positive"),
    ],
)
def test_what_does_not_fit_is_a_shape_error(changes, message):
    with pytest.raises(opc.ShapeError, match=message):
        evaluated(*layer("LSTM", **changes))


def test_an_unknown_activation_is_listed_on_loading():
    with pytest.raises(opc.TraceError, match="attribute activations='Swish' of GRU"):
        opc.onnx.load(layer("GRU", activations=["Sigmoid", "Swish"])[0])
