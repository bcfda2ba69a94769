"""Shapes that depend on data, and the operators that give them, against ONNX Runtime."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.models import check_graph, check_program, evaluated, of_node, parse

TIES = np.random.default_rng(0).integers(0, 3, (5, 4, 2)).astype(np.float32)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("axis", "k"), [(0, 3), (-2, 4), (2, 0)])
def test_top_k_puts_the_first_of_equals_first(axis, k, largest):
    check_graph(*of_node("TopK", {"x": TIES, "k": [k]}, 2, axis=axis, largest=largest))


@pytest.mark.parametrize("axis", [{}, {"axis": 0}, {"axis": -1}])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(axis, is_sorted):
    check_graph(*of_node("Unique", {"x": TIES[:, :2, :] // 2}, 4, sorted=is_sorted, **axis))


@pytest.mark.parametrize("axis", [{}, {"axis": 1}])
@pytest.mark.parametrize("length", [2, 4, 50])
def test_compress_takes_a_condition_of_any_length(axis, length):
    check_graph(*of_node("Compress", {"x": TIES, "c": np.arange(length) % 3 != 1}, **axis))


def test_non_zero_of_a_scalar_has_no_rows():
    for x in 0, 1:
        assert evaluated(*of_node("NonZero", {"x": np.float32(x)}))[0].shape == (0, x)


def test_non_zero_of_a_constant_can_give_axes():
    text = "g (float[n] x) => (y) {axes = NonZero(w)  y = Unsqueeze(x, axes)}"
    assert evaluated(parse(text, w=np.float32([1, 0, 2])), normal(4))[0].shape == (1, 4, 1)


@pytest.mark.every_target(sampled=False)
def test_one_program_serves_every_length_that_data_gives():
    """It selects, keeps at most three, and scatters those back, as exporters spell it."""
    proto = parse(
        """
        g (float[n, m] x) => (top, back, steps, grid)
        <float zero = {0}, float one = {1}, int64[1] three = {3}, int64[1] rest = {-1},
         int64 first = {0}> {
            mask = Greater(x, zero)  at = NonZero(mask)  rows = Transpose(at)
            chosen = GatherND(x, rows)
            count = Shape(chosen)  both = Concat<axis = 0>(count, three)  k = ReduceMin(both)
            top, places = TopK(chosen, k)
            negated = Neg(chosen)  again = Reshape(negated, count)
            back = ScatterND(x, rows, again)
            length = Gather(count, first)  end = Cast<to = 1>(length)
            steps = Range(zero, end, one)
            sum = ReduceSum<keepdims = 0>(chosen)  whole = Cast<to = 7>(sum)
            width = Reshape(whole, rest)  shape = Concat<axis = 0>(three, width)
            grid = Expand(one, shape)
        }
        """
    )
    check_program(
        proto, [normal(3, 5)], [-np.ones((2, 2), np.float32)], [normal(1, 2)], [normal(9, 8)]
    )


@pytest.mark.full
@pytest.mark.every_target(sampled=False)
def test_one_program_finds_any_number_of_distinct_elements():
    proto = parse("""g (float[n, m, 2] x) => (a, b, c, d, odd) <int32 one = {1}> {
        a, b, c, d = Unique<sorted = 0>(x)
        whole = Cast<to = 6>(a)  bit = BitwiseAnd(whole, one)  mask = Cast<to = 9>(bit)
        odd = Compress(a, mask)
    }""")
    check_program(proto, [TIES], [TIES[:1, :1]], [(normal(30, 9, 2) * 9).round() + 0])


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
@pytest.mark.parametrize("numbers", [(1, 8.5, 2.5), (7, -3, -3), (5, 1, 1)])
def test_a_range_may_be_all_data(numbers, dtype):
    proto = parse(
        f"""g ({"float" if dtype is np.float32 else "int32"}[3, 1] x) => (y) {{
            a, b, c = Split<num_outputs = 3>(x)
            start = Squeeze(a)  limit = Squeeze(b)  delta = Squeeze(c)
            y = Range(start, limit, delta)
        }}"""
    )
    check_graph(proto, np.array(numbers).astype(dtype)[:, None])
    with pytest.raises(opc.ShapeError, match="delta of a Range cannot be 0"):
        evaluated(proto, np.zeros((3, 1), dtype))


def test_a_slice_may_have_bounds_that_are_data():
    proto = parse("""g (float[n] x, int64[2, 1] at) => (y) <int64[1] one = {1}> {
        a, b = Split<num_outputs = 2>(at)  start = Squeeze(a, one)  end = Squeeze(b, one)
        y = Slice(x, start, end)
    }""")
    for bounds in (1, 4), (-3, 100), (5, 2):
        check_graph(proto, normal(7), np.array(bounds)[:, None])


def test_a_size_from_data_has_no_special_values():
    proto = parse("""g (float[n, m] x, int64[1, 2] s) => (y) <int64[1] zero = {0}> {
        shape = Squeeze(s, zero)  y = Reshape(x, shape)
    }""")
    assert_same(evaluated(proto, x := normal(2, 6), np.array([[4, 3]]))[0], x.reshape(4, 3))
    for shape, message in ([4, -1], "cannot be -1"), ([0, 6], "nor a 0"), ([5, 5], "its elements"):
        with pytest.raises(opc.ShapeError, match=message):
            evaluated(proto, x, np.array([shape]))


def test_a_shape_may_come_from_a_draw():
    proto = parse("""g () => (y) {
        r = RandomUniform<shape = [1], low = 3.0, high = 3.9>()  n = Cast<to = 7>(r)
        y = ConstantOfShape(n)
    }""")
    assert evaluated(proto)[0].shape == (3,)


@pytest.mark.full
def test_a_voice_speaks_as_it_does_in_onnx_runtime():
    from huggingface_hub import hf_hub_download

    from benchmarks.models import piper

    path = hf_hub_download(*piper.MODEL)
    model, peer = opc.onnx.load(path), piper.session(path)
    for inputs in map(piper.inputs, (31, 9)):
        np.testing.assert_allclose(model(*inputs), peer(*inputs), 0, piper.TOLERANCE, strict=True)
    noisy = [*inputs[:2], np.float32([0.667, 1, 0])]
    assert np.abs(model(*noisy) - model(*noisy)).max() > 0.01
    assert len(model.programs) == 1
