"""`opc.compile`, specs, and what a Program tells of itself."""

import functools

import numpy as np
import pytest

import opc
from benchmarks.workloads import SIZES, WORKLOADS
from opc.dialects import text
from support import assert_same, normal, oracle


def glu_backward(grad, x, axis=-1):
    value, gate = np.split(x.astype(np.float64), 2, axis)
    s = 1 / (1 + np.exp(-gate))
    return np.concatenate([grad * s, grad * value * s * (1 - s)], axis)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13), ("f2", 1e-3)])
def test_glu_and_its_backward_work_on_any_axis(axis, dtype, tolerance):
    x = normal(4, 6, 70, dtype=dtype)
    value, gate = np.split(x.astype(np.float64), 2, axis)
    grad = normal(*value.shape, dtype=dtype)
    for actual, expected in (
        (opc.nn.glu(x, axis), value / (1 + np.exp(-gate))),
        (opc.nn.glu_backward(grad, x, axis=axis), glu_backward(grad, x, axis)),
    ):
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def test_sigmoid_saturates_without_nan():
    assert_same(
        opc.nn.sigmoid(np.array([-np.inf, -200, 0, 200], "f4")), np.array([0, 0, 0.5, 1], "f4")
    )


def test_glu_backward_plus_an_add_computes_each_sigmoid_once():
    program = opc.compile(
        lambda g, x, r: opc.nn.glu_backward(g, x) + r, "f32[n,h]", "f32[n,2*h]", "f32[n,2*h]"
    )
    assert len(program.kernels) == 1
    assert program.ir("fused").count("graph.exp") == 1
    loops = program.ir("kernel").split("kernel.for")[1:]
    assert {(loop.count("graph.exp"), loop.count("kernel.store")) for loop in loops} == {(1, 2)}
    for n, h in ((0, 3), (1, 1), (3, 0), (5, 37), (700, 3000)):
        g, x = normal(n, h), normal(n, 2 * h)
        np.testing.assert_allclose(program(g, x, x), glu_backward(g, x) + x, 1e-5, 1e-5)


@pytest.mark.parametrize("name", [n for n, w in WORKLOADS.items() if w.group == "elementwise"])
def test_each_elementwise_workload_is_one_kernel_with_no_workspace(name):
    workload = WORKLOADS[name]
    jitted = opc.jit(lambda *arrays: workload.formula(opc, *arrays))
    for size in (SIZES["S"], SIZES["M"], (61, 640)):
        arrays = workload.inputs(*size)
        np.testing.assert_allclose(jitted(*arrays), workload.formula(np, *arrays), 1e-5, 1e-5)
        program = jitted.programs[-1]
        assert (len(program.kernels), program.workspace_size(*arrays)) == (1, 0)


@pytest.mark.parametrize(
    "spec", ["f32[n,4]", "float32[n, 4]", " F32 [ n , 2*2 ] ", "Float32[N,4]:STRIDED"]
)
def test_a_spec_may_be_spelled_loosely(spec):
    assert_same(opc.compile(lambda x: x + 1, spec)(normal(3, 4)), normal(3, 4) + 1)


def test_specs_nest_and_mix_with_examples():
    def function(pair, scalars, mode):
        return pair[0] * scalars["a"] + pair[1][1:] * scalars["k"] + (mode is None)

    program = opc.compile(function, ("f32[n]", "i8[n+1]"), {"a": "float", "k": 2}, None)
    args = (normal(4), np.arange(5, dtype="i1")), {"k": 3, "a": 0.5}, None
    assert_same(program(*args), function(*args))


def test_a_strided_spec_takes_any_layout():
    program, x = opc.compile(lambda x: x * 2, "f64[n,m]:strided"), normal(40, 70, dtype="f8")
    for view in (x, x.T, x[::-2, ::3], np.broadcast_to(x[0], (3, 70)), x[:0]):
        assert_same(program(view), view * 2)


def test_sizes_that_must_agree_are_checked_on_each_call():
    program = opc.compile(lambda a, b: a + b, "f32[n]", "f32[m]")
    assert_same(program(normal(3), normal(3)), normal(3) * 2)
    for other in (4, 1):
        with pytest.raises(
            opc.ShapeError, match=rf"b of shape \({other},\).*axis 0 of b to have length n"
        ):
            program(normal(3), normal(other))


def test_a_branch_on_a_spec_becomes_a_guard():
    program = opc.compile(lambda x: x * 2 if x.shape[0] > 4 else x, "f32[n]")
    assert_same(program(normal(5)), normal(5) * 2)
    with pytest.raises(opc.ShapeError, match=r"needs n >= 5 for a branch at .*test_compile.py"):
        program(normal(4))


CHECKED = """
def checked(x, k, rate):
    if len(x) + k > 100:
        raise ValueError('too "long"')
    if len(x) < 2 or not 3 <= k <= 9:
        raise ValueError("too short")
    if len(x) // 51:
        raise ValueError(f"{len(x)} is over 50")
    assert k != 5, "five"
    assert not len(x) - 2 * k == 0
    assert rate < 1
    return x * k * rate
"""


@pytest.fixture
def checked():
    """From text, since pytest rewrites an `assert`."""
    exec(compile(CHECKED, "checks.py", "exec"), scope := {})
    return scope["checked"]


def test_a_check_that_a_spec_leaves_open_is_taken_to_pass_and_is_quoted(checked):
    program = opc.compile(checked, "f32[n]", "int", "float")
    assert_same(program(normal(6), 4, 0.5), checked(normal(6), 4, 0.5))
    refusals = {
        (99, 4, 0.5): 'for the check "too "long"" at checks.py:3',
        (0, 4, 0.5): 'n >= 2 for the check "too short"',
        (6, 2, 0.5): 'k >= 3 for the check "too short"',
        (6, 10, 0.5): 'for the check "too short"',
        (51, 4, 0.5): "for a check",
        (6, 5, 0.5): 'for the check "five"',
        (6, 3, 0.5): "for a check",
        (6, 4, 1.0): "`rate < 1.0` to be true",
    }
    for loaded in (program, opc.compile(program.ir("graph"))):
        for (length, k, rate), need in refusals.items():
            with pytest.raises(opc.ShapeError, match=need):
                loaded(normal(length), k, rate)


def test_a_check_that_an_example_fails_is_raised_on_compiling(checked):
    with pytest.raises(AssertionError, match="five"):
        opc.compile(checked, normal(6), 5, 0.5)


def test_static_arguments_may_be_left_out_of_the_call():
    program = opc.compile(lambda axis, x, flag=1: np.flip(x, axis), "f32[2,3]", static={"axis": 1})
    for result in (program(normal(2, 3)), program(x=normal(2, 3), axis=1, flag=1)):
        assert_same(result, normal(2, 3)[:, ::-1])
    with pytest.raises(opc.DTypeError, match="compiled for axis=1, not 0"):
        program(normal(2, 3), axis=0)


@pytest.mark.parametrize("axes", [(0,), (), {}])
def test_a_program_refuses_a_part_of_a_static_argument(axes):
    program = opc.compile(lambda x, axes: x.sum(axes), "f32[2,3]", static={"axes": (0, 1)})
    x = np.ones((2, 3), np.float32)
    assert program(x) == program(x, (0, 1)) == 6
    with pytest.raises(
        opc.DTypeError, match=r"compiled for axes\[(\d)\]=\1, which this call lacks"
    ):
        program(x, axes)


def test_graph_text_and_modules_compile_with_their_constants():
    weights = normal(5)
    original = opc.compile(lambda x, k: (x * weights + k, x[::-1]), "f32[n,5]", "float")
    module = text.parse(original.ir("graph"))
    for source in (original.ir("graph"), module, module):
        assert_same(opc.compile(source)(normal(3, 5), 2.0), original(normal(3, 5), 2.0))
    assert_same(oracle(original, normal(3, 5), 2.0), original(normal(3, 5), 2.0))
    assert weights.tobytes().hex() in original.ir("graph")
    assert repr(float(weights[0]))[:6] not in original.source


def test_a_stored_value_is_explained_and_needs_workspace():
    def function(x, b):
        return x * np.exp(np.sin(b))

    program = opc.compile(function, "f32[2000,m]", "f32[m]")
    assert [kernel.name for kernel in program.kernels] == ["function_0", "function_1"]
    assert program.workspace_size(normal(2000, 100), normal(100)) == 448
    line = f"{__file__}:{function.__code__.co_firstlineno + 1}"
    assert program.kernels[0].lines == (line,)
    assert (
        f"graph.exp at {line} is stored: fusing would compute each element 2000 times"
        in program.explain()
    )
    np.testing.assert_allclose(
        program(normal(2000, 9), normal(9)), function(normal(2000, 9), normal(9)), 1e-5
    )


def test_explain_counts_the_bytes_moved():
    report = opc.compile(lambda a, b: a[1:] + a[:-1] + b, "f32[101]", "f32[]").explain()
    assert "1 kernel, 808 bytes moved, 0 bytes of workspace" in report
    assert "reads  a (404 bytes), b (4 bytes)" in report


def test_a_program_for_another_machine_can_be_read_but_not_run():
    other = next(name for name, t in opc.runtime.targets.NAMED.items() if not t.runs_here)
    program = opc.compile(lambda x: x + 1, "f32[9]", target=other)
    assert other in program.source
    with pytest.raises(opc.DeviceError, match="cannot run"):
        program(normal(9))


def test_a_wrapper_gets_static_arguments_by_name_where_a_call_could_give_them_so():
    def scaled(k, x, scale=1, *rest):
        return x * k * scale

    @functools.wraps(scaled)
    def negating(*args, **kwargs):
        return scaled(*args, scale=-kwargs["scale"]) if "scale" in kwargs else scaled(*args)

    by_position = functools.wraps(scaled)(lambda *args: scaled(*args))
    for wrapper, expected in (negating, -6), (by_position, 6):
        program = opc.compile(wrapper, "f64[1]", static={"k": 2, "scale": 3})
        assert program(x=np.ones(1)).tolist() == [expected]
