"""Loops of no steps, and the bodies that exporters write."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.models import evaluated, on_runtime, parse


@pytest.mark.parametrize("size", ["3", "n"])
@pytest.mark.parametrize("source", ["v", "x", "w"])
@pytest.mark.parametrize(
    ("carried", "scanned"),
    [("float[3]", "float[3]"), ("float[3]", ""), ("float[k]", "float[k]"), ("", "")],
)
def test_a_loop_of_no_steps_has_onnx_runtimes_shapes(size, source, carried, scanned):
    proto = parse(
        f"""
        g (float[{size}] x, int64 steps) => (y, z) {{
            y, z = Loop(steps, , x) <body = b (int64 i, bool c, {carried} v)
                                            => (d, u, {scanned} s) {{
                d = Identity(c) u = Neg(v) s = Abs({source})
            }}>
        }}
        """,
        w=normal(200 if source == "w" and not scanned else 3),
    )
    inputs = normal(3), np.array(0)
    assert_same(evaluated(proto, *inputs), on_runtime(proto, *inputs))


def test_a_loop_over_the_rows_of_an_empty_batch_does_not_run_its_body():
    proto = parse(
        """
        g (float[n, m] x, float[1, m] last) => (y) <int64 first = {0}> {
            shape = Shape(x)
            n = Gather(shape, first)
            rows = Loop(n, "") <body = b (int64 i, bool c) => (d, row) {
                d = Identity(c) row = Gather(x, i)
            }>
            y = Concat<axis = 0>(rows, last)
        }
        """
    )
    model, last = opc.onnx.load(proto), normal(1, 3)
    for x in normal(0, 3), normal(2, 3), normal(0, 3):
        assert_same(model(x, last), np.concatenate([x, last]))


def test_a_loop_of_no_steps_with_no_known_types_takes_them_from_its_body():
    proto = parse(
        """
        g (float[n] x, int64 steps) => (y) {y = own.Repeat(steps, x)}
        <domain: "own", opset_import: ["": 20]>
        Repeat (steps, x) => (y) {y = Loop(steps, "") <body = b (i, c) => (c, s) {s = IsNaN(x)}>}
        """
    )
    assert_same(opc.onnx.load(proto)(normal(3), 0), np.zeros((0, 3), bool))


def test_a_scan_of_no_steps_gives_its_state_and_empty_outputs():
    proto = parse(
        """
        g (float[3] start, float[n, 3] x) => (y, z) {
            y, z = Scan(start, x) <num_scan_inputs = 1, scan_output_axes = [-1],
                                   body = b (v, e) => (w, s) {w = Add(v, e) s = Neg(w)}>
        }
        """
    )
    assert_same(opc.onnx.load(proto)(normal(3), normal(0, 3)), (normal(3), normal(3, 0)))


def test_a_body_may_declare_its_step_as_a_vector():
    proto = parse(
        """
        g (int64 steps) => (y) {
            y = Loop(steps, "") <body = b (int64[1] i, bool[1] c) => (d, s) {
                d = Identity(c) s = Concat<axis = 0>(i, i)
            }>
        }
        """
    )
    assert_same(evaluated(proto, np.array(3)), on_runtime(proto, np.array(3)))


def test_a_body_may_list_its_weights_as_inputs():
    proto = parse(
        """
        g (float[2] x, bool c) => (y) {
            y = If(c) <then_branch = t (float[2] w = {1, 2}) => (r) {r = Mul(x, w)},
                       else_branch = e () => (r) {r = Neg(x)}>
        }
        """
    )
    assert_same(evaluated(proto, x := normal(2), np.array(True)), [x * np.float32([1, 2])])
