"""What the node cases leave out: symbolic sizes, older opsets, functions and control flow."""

import itertools

import numpy as np
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.dialects.evaluate import evaluate
from opc.runtime import targets
from support import assert_same, normal
from support.models import assert_like_reference, evaluated, on_runtime, parse, with_inputs


def test_shape_arithmetic_stays_symbolic():
    proto = parse(
        """
        g (float[n, m] x) => (float[?] flat, float[?, ?] wide, float[?, ?] head, int64[?] count,
                              float[?, ?] back, float[?, ?] padded, int32[2] sizes)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] less = {-1},
         int64[1] far = {-9223372036854775807}, int64 first = {0}, int64 step = {2}> {
            shape = Shape(x)
            sizes = Cast<to = 6>(shape)
            again = Cast<to = 7>(sizes)
            total = ReduceProd(again)
            flat = Reshape(x, total)
            m = Shape<start = 1>(x)
            wanted = Concat<axis = 0>(less, m)
            open = Equal(wanted, less)
            filled = Where(open, one, wanted)
            column = Slice(x, zero, one, one)
            wide = Expand(column, filled)
            half = Div(m, two)
            head = Slice(x, zero, half, one)
            size = Size(x)
            count = Range(first, size, step)
            back = Slice(x, less, far, zero, less)
            odd = Mod(m, two)
            pads = Concat<axis = 0>(zero, zero, one, odd)
            padded = Pad(x, pads)
        }
        """
    )
    model = opc.onnx.load(proto)
    for shape in (1, 1), (3, 7), (4, 2):
        assert_like_reference(model(normal(*shape)), proto, normal(*shape))
    assert len(model.programs) == 1


def test_a_branch_on_a_size_compiles_once_for_each_side():
    model = opc.onnx.load(
        parse(
            """
            g (float[n] x) => (float[n] y) <int64 limit = {3}> {
                n = Size(x)
                long = Greater(n, limit)
                y = If(long) <then_branch = t () => (z) {z = Neg(x)},
                              else_branch = e () => (z) {z = Add(x, x)}>
            }
            """
        )
    )
    for x in map(normal, (2, 5, 3, 4)):
        assert_same(model(x), -x if len(x) > 3 else x + x)
    assert len(model.programs) == 2


def test_older_opsets_keep_their_own_meaning():
    x = normal(2, 3, 4)
    rows, kept, total, head, _ = opc.onnx.load(
        parse(
            """
            g (float[2, 3, 4] x) => (rows, kept, total, head, tail) {
                rows = Softmax(x)
                wide = Unsqueeze<axes = [-1, 0]>(x)
                kept = Squeeze<axes = [0]>(wide)
                total = ReduceSum<axes = [1], keepdims = 0>(x)
                head, tail = Split<axis = -1, split = [1, 3]>(x)
            }
            """,
            opset=11,
        )
    )(x)
    np.testing.assert_allclose(rows, np.exp(x) / np.exp(x).sum((1, 2), keepdims=True), 1e-5)
    np.testing.assert_allclose(total, x.sum(1), 1e-5)
    assert_same((kept, head), (x[..., None], x[..., :1]))


def test_a_models_own_functions_take_attributes_and_defaults():
    proto = parse(
        """
        g (float[n] x) => (a, b, c) {
            a = own.Leak(x)  b = own.Leak<slope = 0.25>(x)  c = own.Outer<by = 2.0>(x)
        }
        <domain: "own", opset_import: ["": 20]>
        Leak <slope: float = 0.5> (x) => (y) {y = LeakyRelu<alpha: float = @slope>(x)}
        <domain: "own", opset_import: ["own": 1]>
        Outer <by> (x) => (y) {y = own.Leak<slope: float = @by>(x)}
        """
    )
    x = normal(9)
    assert_same(opc.onnx.load(proto)(x), [np.where(x < 0, x * k, x) for k in (0.5, 0.25, 2)])


def test_each_node_rounds_a_16_bit_result():
    proto = parse("g (float16[n] x, float16[n] big) => (y) {sum = Add(x, big) y = Sub(sum, big)}")
    x, big = normal(9, dtype=np.float16), np.full(9, 1000, np.float16)
    assert_same(opc.onnx.load(proto)(x, big), x + big - big)


def test_a_16_bit_result_is_rounded_though_its_node_ends_in_a_concat():
    proto = parse(
        """
        g (float16[3] x) => (y) <int64 axis = {0}> {
            sums = CumSum<exclusive = 1>(x, axis)
            y = Sub(sums, x)
        }
        """
    )
    assert_same(opc.onnx.load(proto)(np.float16([2048, 1, 2048])), np.float16([-2048, 2047, 0]))


def test_a_variance_does_not_cancel():
    proto = parse(
        "g (float[n, 64] x) => (y) {y = LayerNormalization(x, w)}", w=np.ones(64, np.float32)
    )
    exact = (x := normal(2, 64) + 1e4).astype(np.float64)
    exact = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(opc.onnx.load(proto)(x), exact, atol=5e-3)


def test_resizing_does_not_lose_a_whole_index_to_rounding():
    proto = parse(
        """
        g (float[10] x) => (fewer, more) <float[1] scales = {0.7}, int64[1] sizes = {22}> {
            fewer = Resize(x, , scales)
            more = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(
                x, , , sizes
            )
        }
        """
    )
    fewer, more = opc.onnx.load(proto)(x := normal(10))
    assert fewer.shape == (7,)
    assert_same(more, x[np.arange(22) * 10 // 22])


WEIGHTS = {
    "dense": normal(6, 4, 3, 2),
    "grouped": normal(4, 2, 3, 3),
    "single": normal(8, 1, 3, 3),
    "long": normal(3, 4, 1, 17),
    "bias": normal(6),
    "ints": np.array([1, -2, 0, 1]),
    "axes": np.array([2, 3]),
    "three": np.array(3),
}


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv<strides = [2, 1], dilations = [1, 2], pads = [1, 2, 1, 0]>(x, dense, bias)",
        'y = Conv<group = 2, strides = [2, 3], auto_pad = "SAME_LOWER">(x, grouped)',
        "y = Conv<group = 4, pads = [1, 1, 1, 1]>(x, single)",
        "y = Conv<pads = [0, 8, 0, 8]>(x, long)",
        "y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 2]>(x, grouped)",
        "y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], ceil_mode = 1>(x)",
        "y = AveragePool<kernel_shape = [2, 17], pads = [1, 8, 0, 8]>(x)",
        "y = Pad(x, ints, , axes)",
        'z = Abs(ints) y = Pad<mode = "reflect">(x, z, , axes)',
        "y = Attention<is_causal = 1>(x, x, x)",
        "y = Trilu<upper = 0>(x)",
        "z = Flatten<axis = 2>(x) y = Gemm<transB = 1, alpha = 0.5>(z, z)",
        "y = CumSum<exclusive = 1, reverse = 1>(x, three)",
        "y, z = Split<axis = 3, num_outputs = 2>(x)",
        """on = Constant<value = bool {1}>()
        y = Loop(three, on, x) <body = b (int64 i, bool c, v) => (d, w) {
            d = Identity(c) w = Add(v, x)
        }>""",
    ],
)
def test_one_graph_is_right_at_any_size(nodes):
    """The evaluator runs the graph, since the node cases cover its kernels."""
    proto = parse(f"g (float[n, 4, h, w] x) => (y) {{{nodes}}}", opset=23, **WEIGHTS)
    graph = driver.graph_of(to_graph(opc.onnx.load(proto), (), {}), targets.host())
    (module := driver.module_of(graph)).verify()
    for x in normal(1, 4, 5, 4), normal(2, 4, 8, 7):
        assert_like_reference(evaluate(module, x)[0], proto, x)


def test_a_replaced_operator_is_not_folded_with_its_old_meaning():
    proto = parse(
        """
        g (int8[2] x) => (y) <int8[2] w = {100, 1}> {
            doubled = Add(w, w)
            y = Sub(doubled, x)
        }
        """
    )
    opc.register_op("add", opc.int8, body="out = a + b > 127 ? 127 : a + b;", replace=True)
    assert_same(opc.onnx.load(proto)(np.int8([0, 0])), np.int8([127, 2]))


@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
def test_same_padding_is_never_negative(side):
    pool = f'MaxPool<kernel_shape = [1], strides = [3], auto_pad = "SAME_{side}">'
    model = opc.onnx.load(parse(f"g (float[1, 1, 6] x) => (y) {{y = {pool}(x)}}"))
    assert_same(model(np.float32([[range(6)]])), np.float32([[[0, 3]]]))


@pytest.mark.parametrize("opset", range(11, 17))
def test_leaky_activations_run_before_onnx_gave_them_definitions(opset):
    text = "g (float[n] x) => (y, z) {y = LeakyRelu<alpha = 0.5>(x) z = PRelu(x, w)}"
    results = opc.onnx.load(parse(text, opset, w=np.float32([3])))(np.float32([-2, 4]))
    assert_same(results, (np.float32([-1, 4]), np.float32([-6, 4])))


def average_pool(attributes, opset=22):
    pool = f"AveragePool<ceil_mode = 1, count_include_pad = 1, {attributes}>"
    return parse(f"g (float[1, 1, n] x) => (y) {{y = {pool}(x)}}", opset)


def test_an_average_counts_the_pads_but_nothing_beyond_them():
    model = opc.onnx.load(average_pool("kernel_shape = [3], strides = [2], pads = [1, 1]"))
    assert_same(model(np.float32([[range(1, 7)]])), np.float32([[[1, 3, 5, 3]]]))
    assert_same(model(np.float32([[range(1, 6)]])), np.float32([[[1, 3, 3]]]))
    assert len(model.programs) == 1


def test_an_overhanging_average_is_onnx_runtimes():
    for (opset, more), kernel, stride, pads in itertools.product(
        [(11, ""), (22, ""), (22, ", dilations = [2]")], [3, 18], [2, 5], [[0, 2], [1, 0], [0, 0]]
    ):
        attributes = f"kernel_shape = [{kernel}], strides = [{stride}], pads = {pads}{more}"
        proto, x = average_pool(attributes, opset), normal(1, 1, 42)
        if more and not any(pads):
            with pytest.raises(opc.ShapeError, match="ONNX's tests and ONNX Runtime disagree"):
                evaluated(proto, x)
        else:
            found, wanted = evaluated(proto, x), on_runtime(proto, x)
            np.testing.assert_allclose(found, wanted, 1e-5, 1e-6, err_msg=attributes, strict=True)


def test_a_function_passes_on_an_empty_auto_pad_and_an_input_left_out():
    proto = parse(
        """
        g (float[2, 3, 4] x, int64[2, 4] at) => (y, z) {y, z = own.F<how = "">(x, at)}
        <domain: "own", opset_import: ["": 20]>
        F <how> (x, at, weights) => (y, z) {
            y = MaxPool<kernel_shape = [2], auto_pad: string = @how, __note = 1>(x)
            z = NegativeLogLikelihoodLoss(x, at, weights)
        }
        """
    )
    inputs = normal(2, 3, 4), np.arange(8).reshape(2, 4) % 3
    for found, wanted in zip(evaluated(proto, *inputs), on_runtime(proto, *inputs), strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, strict=True)


def test_an_open_size_may_make_a_scale_one_number_or_leave_an_input_out():
    proto = parse(
        """
        g (float[2, 3] x, float[?] scale, float[?] none) => (y, z) <int64[2] sizes = {2, 6}> {
            y = QuantizeLinear(x, scale)
            z = Resize(x, none, none, sizes)
        }
        """,
        opset=11,
    )
    inputs = normal(2, 3), np.float32([0.1]), normal(0)
    assert_same(evaluated(proto, *inputs), on_runtime(proto, *inputs))


def test_a_window_of_channels_may_be_of_any_size():
    size = 2**40
    lrn = f"y = LRN<size = {size}, alpha = {size}.0, beta = 1.0>(x)"
    proto, (x,) = with_inputs(lrn, 13, {"x": normal(2, 3, 2)})
    expected = x / (1 + (x * x).sum(1, keepdims=True))
    np.testing.assert_allclose(evaluated(proto, x)[0], expected, 1e-5)


def test_an_aligned_grid_of_one_row_is_in_the_middle():
    given = {"theta": np.eye(2, 3, dtype=np.float32)[None], "size": np.array([1, 1, 1, 3])}
    proto, inputs = with_inputs("y = AffineGrid<align_corners = 1>(theta, size)", 20, given)
    np.testing.assert_array_equal(evaluated(proto, *inputs)[0], [[[[-1, 0], [0, 0], [1, 0]]]])


def test_a_definition_that_needs_the_sizes_of_its_weights_gets_them():
    text = "g (float[n, c, t] x, float[c, 1, k] w) => (y, z) {y, z = CausalConvWithState(x, w)}"
    model = opc.onnx.load(proto := parse(text, opset=29))
    for length, taps in (5, 3), (7, 3), (7, 2):
        inputs = normal(2, 4, length), normal(4, 1, taps)
        assert_like_reference(model(*inputs), proto, *inputs)
    assert len(model.programs) == 2
