"""Files that are damaged, and models that need what opc lacks."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.frontends.onnx.operators import OPERATORS
from opc.runtime import limits, targets
from support import assert_same, may_refuse, normal
from support.models import evaluated, parse, with_inputs

SCALE = "g (float[3] x) => (float[3] y) {y = Mul(x, w)}"


def test_one_error_lists_all_that_is_lacking():
    proto = parse(
        """
        g (float[n] x, string[n] s, bool c, int64[n] at) => (float[n] y) {
            a = Col2Im(x)  b = Col2Im(x)
            d = own.Unknown(x)
            e = ScatterElements<reduction = "mean">(x, at, x)
            f = Cast<to = 17>(x)
            i = Relu<slope = 1.0>(x)
            j = own.Wrapped(x)
            y = If(c) <then_branch = t () => (z) {z = Det(x)},
                       else_branch = e () => (z) {z = Neg(x)}>
        }
        <domain: "own", opset_import: ["": 20]> Wrapped (x) => (y) {y = TfIdfVectorizer(x)}
        """
    )
    with pytest.raises(opc.TraceError) as caught:
        opc.onnx.load(proto)
    assert re.findall(r"^  (.*), for", str(caught.value), re.M) == [
        "attribute reduction='mean' of ScatterElements",
        "attribute slope of Relu",
        "dtype float8e4m3fn",
        "dtype string",
        "operator Col2Im",
        "operator Det",
        "operator TfIdfVectorizer",
        "operator own.Unknown",
    ]
    assert "Col2Im, for the Col2Im node 'a' and 1 more" in str(caught.value)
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
        ("y = Neg(x) y = Abs(x)", "Abs node 'y' is malformed: the tensor 'y' has a value"),
        ("x = Neg(x) y = Abs(x)", "the tensor 'x' has a value"),
        ("y = Softmax<axis = 0, axis = -1>(x)", "Softmax node 'y' is malformed: it repeats"),
        ("y = ReduceSum<keepdims = 2>(x)", "keepdims must be 0 or 1, not 2"),
    ],
)
def test_a_malformed_model_is_a_named_error(nodes, message):
    again = '<domain: "own", opset_import: ["own": 1]> Again (x) => (y) {y = own.Again(x)}'
    proto = parse(f"g (float[3] x) => (float[3] y) {{{nodes}}} {again}", opset=29)
    with pytest.raises(opc.Error, match=message):
        opc.onnx.load(proto)(normal(3))


GIVEN = {
    "x": normal(3),
    "rows": normal(4, 3),
    "line": normal(1, 1, 5),
    "kernel": normal(1, 1, 3),
    "labels": np.array([0, 1]),
    "lengths": np.array([1, -1, 2]),
    "halves": np.array([1, 2]),
    "vast": np.array([0, 2**40, 2**40]),
    "many": np.array([2**31]),
    "one": np.array(1),
    "scale": np.array(1, np.float32),
    "origin": np.array(0, np.uint8),
}
STEP = "body = b (int64 i, bool c, v) =>"


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = NegativeLogLikelihoodLoss<reduction = "">(rows, labels)', "reduction=''"),
        ("y = NegativeLogLikelihoodLoss(rows, labels)", r"\(4,\) and \(2,\) must be the same"),
        ("y = SwiGLU(rows, x)", "ONNX rejects it"),
        ('y = Conv<auto_pad = "VALID", pads = [1, 1]>(line, kernel)', "both auto_pad and pads"),
        ("y = MaxPool<kernel_shape = [6], strides = [2]>(line)", "window is longer than axis 2"),
        ("y, z = Split<num_outputs = 2>(x, halves)", "both lengths and num_outputs"),
        ("y = QuantizeLinear<output_dtype = 3>(x, scale, origin)", "that of its zero point"),
        ("y = ConstantOfShape(vast)", r"over 2\*\*62 bytes"),
        ("y = Resize(x, , , many)", "needs over 67,108,864 indices"),
        (f"y = Loop(one, , x) <{STEP} (i, v) {{}}>", "first output must be a bool"),
        (f"y = Loop(one, , x) <{STEP} (c) {{}}>", "too few outputs"),
        (f"y = Loop(one, , x) <{STEP} (c, int64 v) {{}}>", "is computed as float32"),
        (
            """y = Scan(x) <num_scan_inputs = 1, scan_input_directions = [2],
                            body = b (e) => (e) {}>""",
            "a direction must be 0 or 1",
        ),
    ],
)
def test_a_node_with_no_one_meaning_is_refused_by_name(nodes, message):
    proto, inputs = with_inputs(nodes, 28, GIVEN)
    with pytest.raises(opc.Error, match=message) as caught:
        evaluated(proto, *inputs)
    assert f"the {proto.graph.node[0].op_type} node 'y'" in str(caught.value)
    assert not isinstance(caught.value, opc.InternalError)


def test_a_negative_length_to_reverse_is_out_of_range():
    proto, inputs = with_inputs("y = ReverseSequence(rows, lengths)", 20, GIVEN)
    with pytest.raises(opc.ShapeError, match="out of range"):
        opc.onnx.load(proto)(*inputs)


def test_functions_that_multiply_their_calls_meet_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "OPERATIONS", 1000)
    head = '<domain: "own", opset_import: ["": 20, "own": 1]>'
    chain = (
        f"{head} F{k} (x) => (y) {{z = own.F{k + 1}(x) y = own.F{k + 1}(z)}}" for k in range(30)
    )
    text = f"g (x) => (y) {{y = own.F0(x)}} {' '.join(chain)} {head} F30 (x) => (y) {{y = Neg(x)}}"
    with pytest.raises(opc.LimitError, match="over 1,000 nodes"):
        opc.onnx.load(parse(text))


@pytest.mark.parametrize(
    ("fault", "error"), [(KeyError, opc.InternalError), (MemoryError, opc.LimitError)]
)
def test_a_fault_in_an_operator_is_opcs_own_error_and_names_the_node(monkeypatch, fault, error):
    def broken(x, w):
        raise fault

    monkeypatch.setitem(OPERATORS, "Mul", replace(OPERATORS["Mul"], function=broken, leading=()))
    with pytest.raises(error, match="in the Mul node 'y'"):
        opc.onnx.load(parse(SCALE, w=normal(3)))(normal(3))


def test_any_byte_but_0_in_a_weight_is_true():
    proto = parse("g (bool[2] x) => (y) {y = Xor(x, w)}", w=np.zeros(2, bool))
    proto.graph.initializer[0].raw_data = bytes([2, 0])
    assert_same(opc.onnx.load(proto)(np.ones(2, bool)), np.array([False, True]))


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


def test_nodes_may_come_in_any_order():
    proto = parse(
        """
        g (float[3] x, bool c) => (float[3] y) {
            y = If(c) <then_branch = t () => (z) {z = Add(a, b)},
                       else_branch = e () => (z) {z = Neg(x)}>
            b = Mul(a, a)
            a = Abs(x)
        }
        """
    )
    x = normal(3).round()
    assert_same(opc.onnx.load(proto)(x, np.True_), abs(x) + x * x)
