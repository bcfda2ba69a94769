"""ONNX models for tests, and ONNX's own evaluator as their oracle."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from support import normal


def parse(text, opset=20, **weights):
    imports = f'"": {opset}, "own": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def assert_like_reference(results, proto, *inputs):
    names = (each.name for each in proto.graph.input)
    expected = ReferenceEvaluator(proto).run(None, dict(zip(names, inputs, strict=False)))
    results = results if isinstance(results, tuple) else [results]
    for port, found, wanted in zip(proto.graph.output, results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, err_msg=port.name, strict=True)


def encoder():
    """One layer of BERT at opset 11, with its shape arithmetic as PyTorch exports it."""
    matrices = {name: normal(8, 8, seed=k) / 3 for k, name in enumerate(["wq", "wk", "wv", "wo"])}
    return parse(
        """
        encoder (int64[batch, length] tokens, int64[batch, length] mask)
            => (float[batch, length, 8] hidden)
        <int64 first = {0}, int64 second = {1}, int64[1] zero = {0}, int64[1] one = {1},
         int64[2] heads = {2, 4}, int64[1] rest = {-1}, float unit = {1}, float two = {2},
         float low = {-1e9}, float epsilon = {1e-5}> {
            shape = Shape(tokens)
            b = Gather(shape, first)
            n = Gather(shape, second)
            bs = Unsqueeze<axes = [0]>(b)
            ns = Unsqueeze<axes = [0]>(n)
            at = Slice(positions, zero, ns, one)
            word = Gather(words, tokens)
            place = Gather(places, at)
            x = Add(word, place)
            split = Concat<axis = 0>(bs, ns, heads)
            q0 = MatMul(x, wq)  q1 = Reshape(q0, split)  q = Transpose<perm = [0, 2, 1, 3]>(q1)
            k0 = MatMul(x, wk)  k1 = Reshape(k0, split)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
            v0 = MatMul(x, wv)  v1 = Reshape(v0, split)  v = Transpose<perm = [0, 2, 1, 3]>(v1)
            m0 = Unsqueeze<axes = [1, 2]>(mask)  m1 = Cast<to = 1>(m0)  m2 = Sub(unit, m1)
            m = Mul(m2, low)
            s0 = MatMul(q, k)  s1 = Div(s0, two)  s2 = Add(s1, m)  s = Softmax<axis = 3>(s2)
            c0 = MatMul(s, v)  c1 = Transpose<perm = [0, 2, 1, 3]>(c0)
            merge = Concat<axis = 0>(bs, ns, rest)
            c = Reshape(c1, merge)
            o0 = MatMul(c, wo)  o1 = Erf(o0)  o = Add(o1, x)
            mean = ReduceMean<axes = [-1]>(o)  centred = Sub(o, mean)  square = Pow(centred, two)
            variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, epsilon)
            deviation = Sqrt(safe)
            hidden = Div(centred, deviation)
        }
        """,
        opset=11,
        words=normal(50, 8),
        places=normal(40, 8),
        positions=np.arange(40)[None],
        **matrices,
    )


def sentences(batch, length):
    tokens = np.random.default_rng(0).integers(0, 50, (batch, length))
    return tokens, (np.arange(length) <= length // (1 + np.arange(batch)[:, None])).astype(np.int64)
