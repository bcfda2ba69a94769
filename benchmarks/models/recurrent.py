"""Recurrent networks as ONNX models, with random weights."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper


def lstm(
    features: int = 128, hidden: int = 256, layers: int = 2, steps: int = 300
) -> onnx.ModelProto:
    """From `x: f32[batch, steps, features]` to every hidden state, as PyTorch exports it."""
    rng, bound = np.random.default_rng(0), hidden**-0.5
    weights = [numpy_helper.from_array(np.array([1]), "directions")]
    nodes = [helper.make_node("Transpose", ["x"], ["h0"], perm=[1, 0, 2])]
    for k in range(layers):
        shapes = {
            f"w{k}": (1, 4 * hidden, hidden if k else features),
            f"r{k}": (1, 4 * hidden, hidden),
            f"b{k}": (1, 8 * hidden),
        }
        weights += [
            numpy_helper.from_array(rng.uniform(-bound, bound, shape).astype(np.float32), name)
            for name, shape in shapes.items()
        ]
        nodes += [
            helper.make_node("LSTM", [f"h{k}", *shapes], [f"y{k}"], hidden_size=hidden),
            helper.make_node("Squeeze", [f"y{k}", "directions"], [f"h{k + 1}"]),
        ]
    nodes.append(helper.make_node("Transpose", [f"h{layers}"], ["y"], perm=[1, 0, 2]))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", steps, width])
        for name, width in (("x", features), ("y", hidden))
    )
    graph = helper.make_graph(nodes, "lstm", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
