"""Quantised convolutions and matmuls against ONNX Runtime, at sizes that take the real kernels."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import opc
from support import assert_same, normal
from support.matmuls import marked
from support.models import on_runtime, parse

pytestmark = pytest.mark.every_target(sampled=True)


def node_model(operator, x, *weights, domain="", **attributes):
    """Its first input has an open batch axis, and the others are initializers."""
    names = ["" if w is None else f"w{k}" for k, w in enumerate(weights)]
    node = helper.make_node(operator, ["x", *names], ["y"], domain=domain, **attributes)
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [node],
        "g",
        [helper.make_tensor_value_info("x", kind, ["n", *x.shape[1:]])],
        [onnx.ValueInfoProto(name="y")],
        [
            numpy_helper.from_array(np.asarray(w), k)
            for k, w in zip(names, weights, strict=True)
            if k
        ],
    )
    imports = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=imports)


def octets(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


CONVOLUTIONS = {
    "3 by 3": ((2, 16, 7, 6), (20, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
    "colours": ((2, 3, 12, 9), (16, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 2]}),
    "odd runs": ((1, 3, 20, 20), (16, 3, 7, 7), {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    "depthwise": ((2, 32, 6, 8), (32, 1, 3, 3), {"pads": [1, 1, 1, 1], "group": 32}),
    "groups": ((1, 24, 9), (10, 12, 4), {"auto_pad": "SAME_LOWER", "group": 2}),
    "deep": ((1, 602, 3, 3), (8, 602, 3, 3), {"pads": [1, 1, 1, 1]}),
}


@pytest.mark.parametrize("case", marked(CONVOLUTIONS, 3))
def test_convolutions_of_bytes_are_exact(case):
    shape, weights, attributes = CONVOLUTIONS[case]
    x, w = octets(*shape), octets(*weights, seed=1)
    proto = node_model("ConvInteger", x, w, np.uint8(131), np.uint8(7), **attributes)
    assert_same(opc.onnx.load(proto)(x), on_runtime(proto, x)[0])

    # Weights of 7 bits, with which ONNX Runtime's sums saturate on no processor.
    w, scales = w.astype(np.int8) >> 1, np.linspace(1, 2, len(w), dtype=np.float32) / 512
    given = np.float32(0.5), np.uint8(9), w, scales, np.zeros(len(w), np.int8)
    bias = np.arange(len(w), dtype=np.int32) * 100
    proto = node_model("QLinearConv", x, *given, np.float32(2), np.uint8(120), bias, **attributes)
    assert_same(opc.onnx.load(proto)(x), on_runtime(proto, x)[0])


def test_a_matmul_of_bytes_keeps_one_copy_of_its_weights(host_target):
    x, w = octets(3, 5, 64), octets(64, 48, seed=1)
    proto = node_model("MatMulInteger", x, w, np.uint8(200), octets(48, seed=2))
    assert_same((model := opc.onnx.load(proto))(x), on_runtime(proto, x)[0])
    if host_target == "cpu":
        assert ": u8[64, 48]" not in model.programs[0].ir("kernel").split("graph.resource")[0]


BLOCKS = {
    "4 bits": (4, 32, 128, "packed"),
    "symmetric": (4, 16, 64, None),
    "ragged": (4, 32, 80, "packed"),
    "8 bits": (8, 32, 96, "packed"),
    "2 bits": (2, 32, 96, None),
    "float zero points": (4, 32, 64, "floats"),
}


@pytest.mark.parametrize("case", marked(BLOCKS, 1))
def test_matmuls_by_blocks_of_a_few_bits(case, host_target):
    bits, size, depth, kind = BLOCKS[case]
    columns, blocks, x = 70, -(-depth // size), normal(3, depth)
    scales = np.exp(normal(columns * blocks)) / 2**bits
    zeros = {"packed": octets(columns, -(-blocks * bits // 8), seed=2), "floats": 9 * scales}
    proto = node_model(
        "MatMulNBits",
        *(x, octets(columns, blocks, size * bits // 8), scales, zeros.get(kind), None),
        normal(columns),
        domain="com.microsoft",
        K=depth,
        N=columns,
        bits=bits,
        block_size=size,
    )
    model = opc.onnx.load(proto)
    for rows in (x[:1], x):
        np.testing.assert_allclose(model(rows), on_runtime(proto, rows)[0], 1e-4, 1e-4, strict=True)
    if host_target == "cpu":
        assert model.programs[0].ir("fused").count("graph.fusion") == 1 + (depth % size > 0)


@pytest.mark.cpu_only
def test_blocks_that_do_not_fit_are_named():
    x, sizes = normal(1, 32), {"K": 32, "N": 4, "block_size": 16}
    proto = node_model(
        "MatMulNBits", x, octets(4, 2, 7), normal(8), domain="com.microsoft", **sizes
    )
    with pytest.raises(opc.ShapeError, match="it needs 64 weights"):
        opc.onnx.load(proto)(x)


QDQ = {
    # The node, the shapes of its operands, and the axis of the weights' scales.
    "MatMul": ("MatMul(a, b)", (3, 5, 64), (64, 48), 1),
    "Gemm": ("Gemm<transB = 1>(a, b)", (5, 64), (48, 64), 0),
    "Conv": ("Conv<pads = [1, 1, 1, 1]>(a, b)", (2, 16, 7, 6), (48, 16, 3, 3), 0),
    "scales along the sum": ("MatMul(a, b)", (5, 48), (48, 64), 0),
}


@pytest.mark.parametrize("case", marked(QDQ, 1))
def test_dequantised_operands_are_multiplied_as_bytes(case):
    node, shape, weights, axis = QDQ[case]
    x = octets(*shape) >> 3
    proto = parse(
        f"""
        g (uint8{list(shape)} x) => (y) {{
            a = DequantizeLinear(x, scale, zero)
            b = DequantizeLinear<axis = {axis}>(w, scales)
            y = {node}
        }}
        """
    )
    given = {
        "scale": np.float32(0.25),
        "zero": np.uint8(11),
        "w": octets(*weights, dtype=np.int8, seed=1),
        "scales": 2 ** (np.arange(48, dtype=np.float32) % 3),
    }
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(w), name) for name, w in given.items()
    )
    assert_same((model := opc.onnx.load(proto))(x), on_runtime(proto, x)[0])
    sums = re.findall(r"(?:graph.matmul|nn.conv).* : (\w+)\[", model.programs[0].ir("graph"))
    assert sums == ["f32" if case == "scales along the sum" else "i32"]


def quantised_by(scale, zero):
    return np.float32(scale), np.uint8(zero)


CONTRIBUTED = {
    "QLinearAdd": (
        (*quantised_by(0.5, 130), octets(16, 1, 1, seed=1), *quantised_by(2, 7)),
        (2, 16, 5, 5),
        {},
    ),
    "QLinearMul": (
        (*quantised_by(0.5, 130), octets(5, seed=1), *quantised_by(1 / 16, 7)),
        (2, 16, 5, 5),
        {},
    ),
    "QLinearGlobalAveragePool": (quantised_by(16, 130), (2, 16, 4, 4), {}),
    "QGemm": (
        (
            *quantised_by(0.5, 130),
            octets(20, 64, dtype=np.int8, seed=1) >> 1,
            2 ** -(np.arange(20, dtype=np.float32) % 3 + 5),
            np.zeros(20, np.int8),
            np.arange(20, dtype=np.int32) * 100,
        ),
        (3, 64),
        {"transB": 1},
    ),
}


@pytest.mark.parametrize("name", marked(CONTRIBUTED, 1))
def test_operators_of_onnx_runtimes_quantiser(name):
    """Scales are powers of two, so that nothing rounds before the last step."""
    given, shape, attributes = CONTRIBUTED[name]
    x, given = octets(*shape), (*given, *quantised_by(4, 100))
    proto = node_model(name, x, *given, domain="com.microsoft", **attributes)
    assert_same(opc.onnx.load(proto)(x), on_runtime(proto, x)[0])
