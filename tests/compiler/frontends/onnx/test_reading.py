"""Files that are damaged, and models that need what opc lacks."""

import re

import numpy as np
import onnx
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.runtime import targets
from support import assert_same, may_refuse, normal
from support.models import parse

SCALE = "g (float[3] x) => (float[3] y) {y = Mul(x, w)}"


def test_one_error_lists_all_that_is_lacking():
    proto = parse(
        """
        g (float[n] x, string[n] s, bool c, int64[n] at) => (float[n] y) {
            a = NonZero(x)  b = NonZero(x)
            d = own.Unknown(x)
            e = ScatterElements<reduction = "mul">(x, at, x)
            f = Cast<to = 17>(x)
            h, where = MaxPool<kernel_shape = [1]>(x)
            i = Relu<slope = 1.0>(x)
            j = own.Wrapped(x)
            y = If(c) <then_branch = t () => (z) {z = Det(x)},
                       else_branch = e () => (z) {z = Neg(x)}>
        }
        <domain: "own", opset_import: ["": 20]> Wrapped (x) => (y) {y = RandomNormalLike(x)}
        """
    )
    with pytest.raises(opc.TraceError) as caught:
        opc.onnx.load(proto)
    assert re.findall(r"^  (.*), for", str(caught.value), re.M) == [
        "attribute reduction='mul' of ScatterElements",
        "attribute slope of Relu",
        "dtype float8e4m3fn",
        "dtype string",
        "operator Det",
        "operator NonZero",
        "operator RandomNormalLike",
        "operator own.Unknown",
        "output Indices of MaxPool",
    ]
    assert "NonZero, for the NonZero node 'a' and 1 more" in str(caught.value)
    assert not opc.onnx.Backend.is_compatible(proto)


@pytest.mark.parametrize(("node", "opset"), [("Clip(x)", 10), ("Neg(x)", 1000), ("Gelu(x)", 13)])
def test_an_opset_with_other_semantics_is_refused(node, opset):
    with pytest.raises(opc.TraceError, match=f"at opset {opset}"):
        opc.onnx.load(parse(f"g (float[3] x) => (float[3] y) {{y = {node}}}", opset))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x)", r"cannot take 1 input"),
        ("y = Concat(x, x)", "needs the attribute axis"),
        ("y = Softmax<axis = 1.0>(x)", "axis must be of type INT"),
        ("y = Softmax<axis = 1>(x)", "axis 1 is out of range"),
        ("y = Add(x, z)", "nothing before it gives the tensor 'z'"),
        ("z = Neg(x)", "no node gives the output 'y'"),
        ("s = Shape(x) y = Add(x, s)", "its input B must be float32"),
        ("y = Shape(x)", "is computed as int64"),
        ("u = Cast<to = 2>(x) y = Pack<bits = 9>(u)", "ONNX rejects it.*bits"),
        ("y = own.Again(x)", "call themselves"),
    ],
)
def test_a_malformed_model_is_a_named_error(nodes, message):
    again = '<domain: "own", opset_import: ["own": 1]> Again (x) => (y) {y = own.Again(x)}'
    proto = parse(f"g (float[3] x) => (float[3] y) {{{nodes}}} {again}", opset=29)
    with pytest.raises(opc.Error, match=message):
        opc.onnx.load(proto)(normal(3))


def test_a_file_cut_anywhere_is_a_named_error(tmp_path):
    proto = parse(SCALE, w=normal(3))
    del proto.opset_import[1]
    data, path = proto.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(opc.TraceError, match=r"cut\.onnx is truncated"):
            opc.onnx.load(path)
    with pytest.raises(opc.TraceError, match=r"cannot read.*No such file"):
        opc.onnx.load(tmp_path / "absent.onnx")


def test_a_damaged_byte_raises_only_errors_of_opc(tmp_path):
    text = "g (float[n, 3] x) => (float[n, 3] y) {z = Mul(x, w) y = Softmax<axis = 1>(z)}"
    data, path, traced = parse(text, w=normal(3)).SerializeToString(), tmp_path / "bad.onnx", 0
    for at in range(len(data)):
        for byte in 0, 0x7F, 0xFF:
            path.write_bytes(data[:at] + bytes([byte]) + data[at + 1 :])
            with may_refuse():
                graph = driver.graph_of(to_graph(opc.onnx.load(path), (), {}), targets.host())
                driver.module_of(graph).verify()
                traced += 1
    assert 0 < traced < len(data)


@pytest.fixture
def external(tmp_path):
    """Saves a model whose weights are 12 bytes into a file, and loads it."""
    (folder := tmp_path / "model").mkdir()
    for each in tmp_path, folder:
        (each / "w.bin").write_bytes(normal(6).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")

    def load(location, offset=12):
        proto = parse(SCALE, w=np.zeros(3, np.float32))
        onnx.external_data_helper.set_external_data(
            proto.graph.initializer[0], location, offset, 12
        )
        proto.graph.initializer[0].ClearField("raw_data")
        (folder / "m.onnx").write_bytes(proto.SerializeToString())
        return opc.onnx.load(folder / "m.onnx")

    return load


def test_external_data_is_read_from_beside_the_model(external):
    assert_same(external("w.bin")(normal(3)), normal(3) * normal(6)[3:])


def test_bad_external_data_is_a_named_error(external, tmp_path):
    for location in "../w.bin", str(tmp_path / "w.bin"), "link.bin":
        with pytest.raises(opc.TraceError, match="of the tensor 'w' is outside the model's folder"):
            external(location)
    with pytest.raises(opc.TraceError, match=r"'absent\.bin' of the tensor 'w' is missing"):
        external("absent.bin")
    with pytest.raises(opc.TraceError, match="is truncated: it has 24 bytes, and needs 28"):
        external("w.bin", 16)
    with pytest.raises(opc.TraceError, match="give the model's path"):
        opc.onnx.load(onnx.load(tmp_path / "model/m.onnx", load_external_data=False))
