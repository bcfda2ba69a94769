import gc
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import opc
from opc.compiler.cli import main
from support import assert_same, normal, python
from support.exported import HERE, Library
from support.models import assert_like_reference, encoder, parse, sentences

PAIR = (
    "g (float[n] a, float[n] b) => (float[n] sum, float[n] less) {sum = Add(a, b) less = Sub(a, b)}"
)
RESHAPE = "g (float[n] x, int64[2] shape) => (float[?, ?] y) {r = Reshape(x, shape) y = Neg(r)}"


def test_a_model_follows_a_replaced_operator():
    model, x = opc.onnx.load(parse(PAIR)), np.ones(3, np.float32)
    assert model(x, x)[0][0] == 2
    opc.register_op("add", opc.float32, body="out = a + b + 1;", replace=True)
    assert model(x, x)[0][0] == 3


@pytest.mark.every_target
def test_one_program_serves_every_batch_and_length():
    model = opc.onnx.load(proto := encoder())
    for shape in (1, 1), (1, 16), (5, 1), (3, 37), (2, 40):
        assert_like_reference(model(*sentences(*shape)), proto, *sentences(*shape))
    assert len(model.programs) == 1
    with pytest.raises(opc.ShapeError, match=r"(?s)does not broadcast.*Add node 'x'"):
        model(*sentences(2, 41))
    with pytest.raises(IndexError):
        model(np.array([[50]]), np.array([[1]]))


def test_inputs_go_by_position_or_name_and_several_outputs_are_a_tuple():
    model, a, b = opc.onnx.load(parse(PAIR)), normal(5), normal(10)[::-2]
    assert (model.inputs, model.outputs) == (("a", "b"), ("sum", "less"))
    for results in model(a, b), model(a, b=b), model(b=b.tolist(), a=a):
        assert type(results) is tuple
        assert_same(results, (a + b, a - b))
    assert len(model.programs) == 1


def test_dimensions_with_one_name_may_differ_in_a_call():
    model, a = opc.onnx.load(parse(PAIR)), normal(5)
    assert_same(model(a, a)[0], a + a)
    assert_same(model(a, a[:1])[0], a + a[:1])


def test_any_text_names_an_input_and_an_initializer_is_its_default():
    names = ["input.1", "out", "in", "self"]
    ports = [onnx.helper.make_tensor_value_info(name, 1, ["n + 1"]) for name in names]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Sum", names, ["y"])],
        "g",
        ports,
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(x := np.float32([1, 2]), "out")],
    )
    model = opc.onnx.load(onnx.helper.make_model(graph))
    assert_same(model(x, x, x), 4 * x)
    assert_same(model(**dict.fromkeys(names, 2 * x)), 8 * x)


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ([[1]], {}, opc.DTypeError, "needs the input 'b'"),
        ([[1]], {"B": [1]}, opc.DTypeError, "has no input 'B', and needs the input 'b'"),
        ([[1], [1]], {"a": [1]}, opc.DTypeError, "was given 'a' twice"),
        ([[1]] * 3, {}, opc.DTypeError, r"takes 2 input\(s\), not 3"),
        ([[1], np.ones(1)], {}, opc.DTypeError, "cannot take float64 for 'b'"),
        ([[1], "text"], {}, opc.DTypeError, "cannot take a str for 'b'"),
        ([[1], [[1]]], {}, opc.ShapeError, r"cannot take shape \(1, 1\) for 'b'"),
    ],
)
def test_a_bad_input_is_named(args, named, error, message):
    with pytest.raises(error, match=rf"model\(a: f32\[n\], b: f32\[n\]\) {message}"):
        opc.onnx.load(parse(PAIR))(*args, **named)


def test_an_input_that_decides_a_shape_is_specialised_on_its_value():
    model, x, shape = opc.onnx.load(parse(RESHAPE)), normal(12), np.array([2, -1])
    for rows, length in (2, 12), (3, 12), (2, 8):
        shape[0] = rows
        assert_same(model(x[:length], shape), -x[:length].reshape(shape))
    assert len(model.programs) == 2
    with pytest.raises(opc.TraceError, match=r"values of shape.*--static"):
        opc.compile(model)
    assert_same(opc.compile(model, static={"shape": [-1, 4]})(x), -x.reshape(3, 4))


def test_no_axis_may_depend_on_real_data():
    text = "g (float[n] x) => (y) {at = ArgMax(x) y = Unsqueeze(x, at)}"
    with pytest.raises(opc.TraceError, match=r"(?s)depends on the values of x.*Unsqueeze"):
        opc.onnx.load(parse(text))(normal(100))


def test_a_model_is_inlined_and_differentiated():
    model, x = opc.onnx.load(parse(RESHAPE)), normal(6)
    gradient = opc.jit(opc.grad(lambda x: (model(x, [2, 3])[0] ** 2).sum()))
    assert_same(gradient(x) + 0, np.concatenate([2 * x[:3], np.zeros(3, np.float32)]))
    assert model.programs == []


def test_a_model_pickles():
    model, x = opc.onnx.load(parse("g (float[n] x) => (y) {y = Mul(x, w)}", w=normal(3))), normal(3)
    assert_same(pickle.loads(pickle.dumps(model))(x), x * x)


@pytest.mark.full
def test_tensors_of_another_library_come_back_as_its_own():
    import torch

    total, _ = opc.onnx.load(parse(PAIR))(torch.ones(3), b=torch.arange(6.0)[::2])
    assert torch.equal(total, torch.tensor([1.0, 3.0, 5.0]))


def test_it_runs_where_its_inputs_are():
    a = opc.to_device(x := normal(12), "gpu-sim:32")
    y = opc.onnx.load(parse(RESHAPE))(a, opc.to_device(np.array([3, 4]), "gpu-sim:32"))
    assert_same(y.numpy(), -x.reshape(3, 4))


def test_programs_share_the_one_copy_of_the_weights():
    text = (
        "g (int64[n] at, int64[1] shape) => (float[?] y) {g = Gather(w, at) y = Reshape(g, shape)}"
    )
    proto = parse(text, w=(w := normal(1 << 22)))
    opc.onnx.load(proto)([0], [1])
    tracemalloc.start()
    try:
        model = opc.onnx.load(proto)
        for count in 2, 3:
            assert_same(model(np.arange(count), [count]), w[:count])
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(model.programs) == 2
    assert w.nbytes < held < 1.25 * w.nbytes


def test_the_backend_runs_nodes_and_names_outputs():
    backend, x = opc.onnx.Backend, normal(5)
    assert issubclass(backend, onnx.backend.base.Backend)
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert_same(backend.prepare(parse(PAIR)).run({"a": x, "b": 2 * x})["less"], -x)
    clip = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert_same(backend.run_node(clip, [x, np.float32(0)]), [np.minimum(x, 0)])


def test_only_the_importer_needs_the_extra():
    code = """
import sys
from opc import *
import opc
assert "onnx" not in sys.modules
sys.modules["onnx"] = None
try:
    opc.onnx
except ImportError as error:
    assert isinstance(error, opc.Error)
    print(error)
"""
    assert "pip install 'opc[onnx]'" in python(code).stdout


def test_a_file_is_a_source_for_every_command(tmp_path, monkeypatch):
    def run(command):
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    monkeypatch.chdir(tmp_path)
    text = """g (int64[n] at, int64[2] shape) => (float[?, ?] y) {
        g = Gather(w, at) y = Reshape(g, shape)
    }"""
    onnx.save(parse(text, w=(w := normal(6))), "pick.onnx")
    np.save("at.npy", at := np.array([5, 0, 2, 2]))
    np.save("shape.npy", np.array([2, 2]))
    run("run pick.onnx at.npy shape.npy -o y.npy")
    assert_same(np.load("y.npy"), w[at].reshape(2, 2))
    source = "pick.onnx --static shape=[-1,2]"
    assert "%at: i64[n]" in run(f"emit {source} --stage graph")
    assert "pick.onnx:1" in run(f"explain {source}")
    assert "all kernels" in run(f"bench {source} --arg i64[64]")
    run(f"build {source} --name pick -o pick --target {HERE}")
    assert_same(Library(Path("pick/libpick.so"))(at)[0], w[at].reshape(2, 2))


@pytest.mark.full
def test_an_encoder_runs_from_c_with_its_weights_in_a_binary_file(tmp_path):
    library = Library.of(opc.onnx.load(proto := encoder()), out=tmp_path)
    for shape in (1, 1), (3, 37):
        assert_like_reference(library(*sentences(*shape))[0], proto, *sentences(*shape))
    words = onnx.numpy_helper.to_array(
        next(x for x in proto.graph.initializer if x.name == "words")
    )
    assert words.tobytes() in next(tmp_path.rglob("constants.bin")).read_bytes()
