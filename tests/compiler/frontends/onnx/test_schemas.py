"""Operators of other domains, whose schemas come from their signatures."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnx
import pytest

import opc
from opc.compiler.frontends.onnx import schemas
from opc.compiler.frontends.onnx.operators.table import OPERATORS, operator
from opc.runtime.types.dtypes import F32, F64
from support import assert_same
from support.models import evaluated, parse

X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def declared():
    @operator("own.Affine", dtypes={"x bias": (F32, F64)})
    def affine(x, bias=None, *, by: float, power: Literal[1, 2] = 1, notes: Sequence[int] = ()):
        return (x * x if power == 2 else x) * by + (bias or 0)

    yield
    del OPERATORS["own.Affine"], schemas._DECLARED["own.Affine"]


def model(node):
    return parse(f"g (float[n] x) => (float[n] y) {{{node}}}")


def test_it_takes_defaults_and_optional_inputs():
    assert_same(evaluated(model("y = own.Affine<by = 2.0>(x)"), X)[0], 2 * X)
    node = "y = own.Affine<by = 2.0, power = 2, notes = [1]>(x, x)"
    assert_same(evaluated(model(node), X)[0], 2 * X * X + X)
    assert not onnx.defs.has("Affine", "own")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = own.Affine(x)", "needs the attribute by"),
        ("y = own.Affine<by = 2>(x)", "must be of type FLOAT"),
        ("y = own.Affine<by = 2.0, power = 3>(x)", "attribute power=3 of own.Affine"),
        ("y = own.Affine<by = 2.0, x = 3>(x)", "attribute x of own.Affine"),
        ("y = own.Affine<by = 2.0>(x, x, x)", "cannot take 3 input"),
        ("y = own.Affine<by = 2.0>( , x)", "its input x is left out"),
        ("d = Cast<to = 11>(x) y = own.Affine<by = 2.0>(x, d)", "bias must be float32 too"),
        ("d = Cast<to = 7>(x) y = own.Affine<by = 2.0>(d)", "its input x be int64"),
    ],
)
def test_a_node_is_held_to_the_signature(node, message):
    with pytest.raises(opc.Error, match=message):
        evaluated(model(node), X)


def test_another_version_of_the_domain_is_refused():
    proto = model("y = own.Affine<by = 2.0>(x)")
    proto.opset_import[1].version = 2
    with pytest.raises(opc.TraceError, match=r"operator own\.Affine at opset 2"):
        opc.onnx.load(proto)


def test_a_loop_of_no_steps_gives_its_shape_though_onnx_infers_none():
    proto = parse("""g (float[3] x) => (y) {
        none = Constant<value_int = 0>()
        y = Loop(none, "") <body = b (i, c) => (d, s) {d = Identity(c) s = own.Affine<by = 2.0>(x)}>
    }""")
    assert evaluated(proto, X)[0].shape == (0, 3)
