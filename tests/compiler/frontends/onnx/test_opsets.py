"""Each operator at each of its versions, against ONNX Runtime.

Most run opc's graph in NumPy, since a version changes only which graph a node becomes.
"""

import functools
import re
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx.backend.test.runner import Runner
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import opc
from opc.compiler.frontends.onnx.operators import EXPANDED, OPERATORS
from support import normal
from support.models import evaluated, on_runtime, with_inputs
from support.node_cases import (
    DRAWN,
    ROUNDED,
    arrays,
    compiled_together,
    node_cases,
    opsets_of,
    retargeted,
)

ELSEWHERE = r"\.|Random|Bernoulli|Multinomial"
"""Other domains have one version, and test_random.py has those that draw."""

NAMES = sorted(name for name in {*OPERATORS, *EXPANDED} if not re.search(ELSEWHERE, name))

NOT_IN_RUNTIME = {
    **{(name, 29): "it stops at opset 28" for name in NAMES},
    ("DequantizeLinear", 28): "it has no kernel",
    ("QuantizeLinear", 28): "it has no kernel",
    ("GlobalLpPool", 22): "it has no kernel",
    ("DFT", 17): "its rounding errors exceed the cases' tolerance",
    ("DFT", 20): "its rounding errors exceed the cases' tolerance",
    ("STFT", 17): "its rounding errors exceed the cases' tolerance",
    ("RoiAlign", 22): "it has no kernel",
    ("SwiGLU", 28): "it has no kernel for the Swish in the definition",
}
"""These are held to the results in ONNX's node cases instead."""

WRONG_IN_RUNTIME = {
    r"attention.*qk_matmul_bias.*causal": "it masks with the lowest float, and not with -inf",
    r"attention.*fp16": "it rounds fewer steps than the definition",
    r"averagepool_1d_dilations_same": "its SAME padding ignores dilations",
    r"logsoftmax_small|sce_small": "it loses the small terms",
    r"mvn_zero_variance": "it adds no epsilon",
}
"""Node cases that ONNX Runtime fails. opc must give their own results."""

RUNTIME_ERRORS = (
    *(runtime.Fail, runtime.InvalidArgument, runtime.InvalidGraph),
    *(runtime.NotImplemented, runtime.RuntimeException),
)

REFUSED = r"averagepool_3d_dilations_large.*pad_is_1_ceil_mode_is_True"
"""Node cases that docs/onnx.md says a call refuses."""

NEW_MEANING = {
    "DFT": 20,
    "GroupNormalization": 21,
    "HammingWindow": 29,
    "Hardmax": 13,
    "LogSoftmax": 13,
    "Softmax": 13,
}
"""A node case's results say nothing of the versions on the other side of these opsets."""

VALUES = {
    "x": normal(2, 3, 4),
    "line": normal(2, 2, 6),
    "image": normal(2, 4, 5, 6),
    "thin": normal(1, 3, 1),
    "empty": normal(2, 0),
    "nothing": normal(0),
    "number": np.array(-0.75, np.float32),
    "large": np.array(0.5, np.float32),
    "two": normal(2),
    "three": np.float32([0.5, 1, 2]),
    "four": np.float32([0.5, 1, 2, 3]),
    "kernel": normal(2, 2, 3),
    "ints": np.int32([-6, -2, -1, 0, 1, 2, 6]),
    "bytes": np.uint8([0, 1, 2, 200]),
    "at": np.array([[[2, -1, 0, 1]], [[0, 0, -2, 1]]]),
    "none": np.array([], np.int64),
    "pads": np.array([0, 1, -1, 0, 2, 3]),
    "first": np.array([-1, 100]),
    "last": np.array([-100, 0]),
    "axes": np.array([-1, 1]),
    "steps": np.array([-2, -1]),
    "theta": normal(1, 2, 3),
    "space": normal(1, 3, 4),
    "plane": np.array([1, 1, 1, 7]),
    "volume": np.array([1, 1, 2, 3, 4]),
    "long": normal(40),
    "tenth": np.float32([0.1]),
    "third": np.float32([1 / 3]),
    "scales": np.float32([1, 1, 1.6, 0.5]),
    "doubled": np.float32([1, 2]),
    "sizes": np.array([2, 4, 3, 11]),
    "count": np.array(3),
    "zero": np.array(0),
    "yes": np.array(True),
    "no": np.array(False),
}

AS_PYTORCH = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
BRANCHES = "<then_branch = t () => (r) {r = Neg(two)}, else_branch = e () => (r) {r = Abs(three)}>"
STEP = """<body = b (int64 i, bool c, float[3] v) => (d, w, s) {
    d = Identity(c) w = Add(v, v) s = Neg(v)
}>"""
SUMS = "num_scan_inputs = 1, body = b (v, e) => (w, s) {w = Add(v, e) s = Neg(w)}"

OWN = [
    # What the node cases leave out. Each row has the first and the last opset that it suits.
    *(
        (11, 28, f"y = {name}{axis}(x)")
        for name in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ("", "<axis = 0>", "<axis = 1>", "<axis = -2>")
    ),
    (11, 28, "y = Hardmax(empty)"),
    (11, 12, "y = Squeeze<axes = [-1]>(thin)"),
    (11, 28, "y = Squeeze(thin)"),
    (11, 12, "y = Unsqueeze<axes = [-1, 0, 2]>(x)"),
    (11, 12, "y, z = Split<axis = -1, split = [0, 4]>(x)"),
    (11, 17, "y, z = Split<axis = 2>(x)"),
    (13, 17, "y, z = Split(x, none)"),
    *(
        (11, 12 if name == "ReduceSum" else 17, f"y = {name}{rest}")
        for name in NAMES
        if name.startswith("Reduce")
        for rest in ("<axes = [-1, 0], keepdims = 0>(x)", "<axes: ints = []>(x)", "(large)")
    ),
    (11, 28, "y = Clip(x, , large)"),
    (11, 28, "y = Clip(x, large, number)"),
    *((11, 28, f'y = Pad<mode = "{mode}">(x, pads)') for mode in ("constant", "edge")),
    (11, 28, "y = Pad(x, pads, number)"),
    (11, 28, "y = Slice(x, first, last, axes, steps)"),
    *(
        (*opsets, f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "{way}">{given}')
        for mode in ("nearest", "linear", "cubic")
        for way in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
        for *opsets, given in (
            (11, 28, "(image, nothing, scales)"),
            (11, 12, "(image, nothing, nothing, sizes)"),
            (13, 28, "(image, , , sizes)"),
        )
    ),
    (
        11,
        12,
        """y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn">(
            image, nothing, scales
        )""",
    ),
    (11, 28, "y = Resize(empty, nothing, doubled)"),
    (18, 28, "y = Resize<axes: ints = []>(image, , scales)"),
    *((11, 28, f"y = Resize<{AS_PYTORCH}>(long, nothing, {by})") for by in ("tenth", "third")),
    (10, 11, "y = Dropout<ratio = 0.3>(x)"),
    (12, 28, "y, z = Dropout(x, large, no)"),
    (9, 28, "y = BatchNormalization<epsilon = 0.1>(x, three, three, three, three)"),
    (14, 28, "y, z, u = BatchNormalization<training_mode = 1>(x, three, three, three, three)"),
    (18, 20, "y = GroupNormalization<num_groups = 2>(image, two, two)"),
    (21, 28, "y = GroupNormalization<num_groups = 2>(image, four, four)"),
    (7, 28, "y = LRN<size = 99, alpha = 30.0>(image)"),
    (11, 28, "u = Cast<to = 1>(at) y = ScatterElements<axis = 1>(x, at, u)"),
    (16, 28, 'u = Cast<to = 1>(at) y = ScatterElements<axis = 1, reduction = "">(x, at, u)'),
    *(
        (18, 28, f'u = Cast<to = 1>(at) y = ScatterElements<axis = 1, reduction = "{r}">(x, at, u)')
        for r in ("mul", "max", "min")
    ),
    (7, 28, "y = LeakyRelu(number)"),
    (7, 28, "y = LeakyRelu<alpha = -2.0>(x)"),
    (9, 28, "y = PRelu(x, thin)"),
    (9, 28, "y = PRelu(x, number)"),
    (12, 28, "y = Celu(number)"),
    (12, 28, "y = Celu<alpha = -2.0>(x)"),
    (9, 28, "y = Shrink<bias = 1.5, lambd = 1.5>(ints)"),
    (9, 28, "y = Shrink<bias = 0.5, lambd = 1.5>(bytes)"),
    (20, 28, "y = AffineGrid(theta, plane)"),
    (20, 28, "y = AffineGrid<align_corners = 1>(space, volume)"),
    (9, 28, "y = Erf(x)"),
    (18, 28, "y = Mish(x)"),
    *(
        (11, 28, f'y = {name}<auto_pad = "", pads = [1, 2], kernel_shape = [3]>(line{rest})')
        for names, rest in (("Conv", ", kernel"), ("AveragePool LpPool MaxPool", ""))
        for name in names.split()
    ),
    (11, 28, 'y = ConvTranspose<auto_pad = "", strides = [2]>(line, kernel)'),
    (9, 28, "y = MeanVarianceNormalization<axes = [0, 2]>(x)"),
    *((11, 28, f"y = If({which}) {BRANCHES}") for which in ("yes", "no")),
    *(
        (11, 28, f"y, z = Loop({given}, three) {STEP}")
        for given in ("count, yes", "count, ", "zero, yes", "count, no", ", no")
    ),
    (11, 28, f"y, z = Scan(number, four) <{SUMS}>"),
    (
        11,
        28,
        """y, z = Scan(four, x) <scan_input_axes = [-2], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            num_scan_inputs = 1, body = b (v, e) => (w, s) {w = Neg(v) s = Add(v, e)}>""",
    ),
]


class Case(NamedTuple):
    title: str
    proto: onnx.ModelProto
    inputs: list
    expected: list
    is_from_runtime: bool = True
    rtol: float = 1e-4
    atol: float = 1e-5

    def check(self, results):
        try:
            assert [x.shape for x in results] == [x.shape for x in self.expected]
            Runner.assert_similar_outputs(self.expected, results, self.rtol, self.atol)
        except AssertionError as error:
            raise AssertionError(f"{self.title}: {error}") from None


def subject(nodes):
    return re.search(r"\by[, zu]*= (\w+)", nodes)[1]


def own_cases(name, opset):
    for first, last, nodes in OWN:
        if first <= opset <= last and subject(nodes) == name:
            proto, inputs = with_inputs(nodes, opset, VALUES)
            yield Case(f"{nodes} at opset {opset}", proto, inputs, on_runtime(proto, *inputs))


@functools.cache
def node_cases_by_operator():
    found = {}
    for case in node_cases():
        if len(nodes := case.model.graph.node) == 1 and not re.search(
            f"{REFUSED}|{DRAWN}|{ROUNDED}", case.name
        ):
            found.setdefault(nodes[0].op_type, []).append(case)
    return found


def borrowed_cases(name, opset):
    """The node cases that this version accepts, and that need nothing that opc lacks."""
    for case in node_cases_by_operator()[name]:
        if not opc.onnx.Backend.is_compatible(case.model) or not (made := retargeted(case, opset)):
            continue
        expected, changed = None, NEW_MEANING.get(name, 0)
        is_alike = (opset < changed) == (case.model.opset_import[0].version < changed)
        is_wrong = any(re.search(pattern, case.name) for pattern in WRONG_IN_RUNTIME)
        if (name, opset) not in NOT_IN_RUNTIME and not is_wrong:
            expected = if_it_runs(*made)
        if expected or is_alike:
            title, own = f"{case.name} at opset {opset}", arrays(case.data_sets[0][1])
            yield Case(title, *made, expected or own, bool(expected), case.rtol, case.atol)


def if_it_runs(proto, inputs):
    """ONNX Runtime lacks kernels for many dtypes, and refuses some attributes."""
    try:
        return on_runtime(proto, *inputs)
    except RUNTIME_ERRORS:
        return None
    except RuntimeError as error:
        assert re.search("Numpy_type|No corresponding Numpy type", str(error))
        return None


def sample(name, opset):
    """Its own cases or else one node case, from ONNX Runtime unless that is listed as lacking."""
    is_listed = (name, opset) in NOT_IN_RUNTIME
    borrowed = (case for case in borrowed_cases(name, opset) if case.is_from_runtime or is_listed)
    cases = list(own_cases(name, opset)) or [next(borrowed, None)]
    assert cases != [None], f"nothing covers {name} at opset {opset}"
    return cases


def test_each_own_case_suits_some_version():
    for first, last, nodes in OWN:
        assert any(first <= opset <= last for opset in opsets_of(subject(nodes))), nodes


@pytest.mark.parametrize("name", NAMES)
def test_every_version_is_covered_and_right(name):
    for opset in opsets_of(name):
        for case in sample(name, opset):
            case.check(evaluated(case.proto, *case.inputs))


@pytest.mark.full
@pytest.mark.parametrize("name", NAMES)
def test_every_node_case_is_right_at_every_version(name):
    for opset in opsets_of(name):
        for case in borrowed_cases(name, opset):
            case.check(evaluated(case.proto, *case.inputs))


@pytest.mark.full
def test_every_version_is_right_when_compiled():
    cases = [case for name in NAMES for opset in opsets_of(name) for case in sample(name, opset)]
    calls = [(case.proto, case.inputs) for case in cases]
    for case, results in zip(cases, compiled_together(calls), strict=True):
        assert results is not None, case.title
        case.check(list(map(np.asarray, results)))
