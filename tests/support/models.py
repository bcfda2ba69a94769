"""ONNX models for tests, and their oracles: ONNX's own evaluator, and ONNX Runtime."""

import re

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import opc
from opc.compiler import driver
from opc.dialects.evaluate import evaluate
from opc.runtime import targets
from support import normal


def parse(text, opset=20, **weights):
    imports = f'"": {opset}, "own": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in weights.items())
    return model


def with_inputs(nodes, opset, values):
    """A model whose inputs are the values that it names, and whose outputs are its last node's."""
    words = set(re.findall(r"(?<![\w\"])\w+\b(?!\s*[=:])", nodes))
    given = {name: x for name, x in values.items() if name in words}
    proto = parse(f"g () => () {{{nodes}}}", opset)
    for name, x in given.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, x.shape))
    for name in filter(None, proto.graph.node[-1].output):
        proto.graph.output.add(name=name)
    return proto, list(given.values())


def assert_like_reference(results, proto, *inputs):
    names = (each.name for each in proto.graph.input)
    expected = ReferenceEvaluator(proto).run(None, dict(zip(names, inputs, strict=False)))
    results = results if isinstance(results, tuple) else [results]
    for port, found, wanted in zip(proto.graph.output, results, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, err_msg=port.name, strict=True)


def on_runtime(proto, *inputs):
    """ONNX Runtime's results, with each node run as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        proto.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
    names = (each.name for each in session.get_inputs())
    return session.run(None, dict(zip(names, inputs, strict=True)))


def _specialised(proto, inputs):
    model = opc.onnx.load(proto)
    traced, data = model._specialised(dict(zip(model.inputs, inputs, strict=True)), {})
    (module := driver.module_of(driver.graph_of(traced, targets.host()))).verify()
    return module, data.values()


def graph_for(proto, *inputs):
    """The verified graph that a call with these inputs would compile."""
    return _specialised(proto, inputs)[0]


def evaluated(proto, *inputs):
    """opc's results, from that graph in NumPy. It is much quicker than compiling."""
    module, data = _specialised(proto, inputs)
    return evaluate(module, *data)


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


def of_node(operator, inputs, outputs=1, opset=20, weights=(), **attributes):
    """A model of one node, and its arguments. Their sizes are open, but for any in `weights`.

    `inputs` maps each name to an array, or to None if it is left out.
    """
    names = ["" if x is None else name for name, x in inputs.items()]
    results = [f"y{k}" for k in range(outputs)]
    proto = parse("g () => () {}", opset, **{k: inputs[k] for k in weights if k in names})
    proto.graph.node.append(onnx.helper.make_node(operator, names, results, **attributes))
    given = {name: np.asarray(inputs[name]) for name in names if name and name not in weights}
    for name, x in given.items():
        dtype = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, [None] * x.ndim))
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    return proto, *given.values()


def assert_like_runtime(results, proto, *inputs):
    results = results if isinstance(results, tuple | list) else [results]
    for found, wanted in zip(results, on_runtime(proto, *inputs), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-5, strict=True)


def check_graph(proto, *inputs):
    """Against ONNX Runtime, without compiling."""
    assert_like_runtime(evaluated(proto, *inputs), proto, *inputs)


def check_program(proto, *calls):
    """Against ONNX Runtime. One program must serve all the calls."""
    model = opc.onnx.load(proto)
    for inputs in calls:
        assert_like_runtime(model(*inputs), proto, *inputs)
    assert len(model.programs) == 1


def assert_gradient(function, x):
    """Along one direction, against a central difference."""
    along, step = normal(*x.shape, dtype=x.dtype, seed=9), 1e-6
    loss = opc.jit(lambda x: (function(x) ** 2).sum())
    slope = (loss(x + step * along) - loss(x - step * along)) / (2 * step)
    np.testing.assert_allclose((opc.jit(opc.grad(loss))(x) * along).sum(), slope, 1e-5)
