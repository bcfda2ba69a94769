"""No node's work grows with the nodes before it."""

import cProfile

import numpy as np
import pytest

from support import normal
from support.models import graph_for, parse

WEIGHTS = {"two": np.array(2), "on": np.array(True), "w": np.eye(16, dtype="i1")}

LAYERS = {
    "a loop that must be unrolled": """
        x{next} = Loop(two, on, x{k}) <body = b (int64 i, bool c, v) => (d, u) {{
            d = Identity(c) u = CumSum(v, i)}}>""",
    "a matmul that is quantised at run time": """
        q{k}, scale{k}, zero{k} = DynamicQuantizeLinear(x{k})
        sums{k} = MatMulInteger(q{k}, w, zero{k})
        real{k} = Cast<to = 1>(sums{k})
        x{next} = Mul(real{k}, scale{k})""",
}


def calls_to_trace(layer, count):
    nodes = "".join(layer.format(k=k, next=k + 1) for k in range(count))
    proto = parse(f"g (float[8, 16] x0) => (x{count}) {{{nodes}}}", **WEIGHTS)
    with cProfile.Profile() as profile:
        graph_for(proto, normal(8, 16))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.full
@pytest.mark.parametrize("name", LAYERS)
def test_eight_times_the_layers_take_at_most_nine_times_the_work(name):
    _, few, many = (calls_to_trace(LAYERS[name], count) for count in (1, 12, 96))
    assert many <= 9 * few
