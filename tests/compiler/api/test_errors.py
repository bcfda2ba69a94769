"""Each mistake gives the right kind of error, with its cause and the way out."""

import math

import numpy as np
import pytest

import opc
from support import assert_same, normal

x = normal(4, 6)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda x: x + x.T,
            opc.ShapeError,
            r"add: the shapes \(4, 6\) and \(6, 4\) do not broadcast",
        ),
        (lambda x: opc.nn.glu(x[:3], 0), opc.ShapeError, r"axis 0 of shape \(3, 6\) is odd"),
        (
            lambda x: opc.nn.glu_backward(x, x),
            opc.ShapeError,
            r"grad has shape \(4, 6\), but must be \(4, 3\)",
        ),
        (lambda x: opc.nn.glu(x, 2), opc.ShapeError, "axis 2 is out of range.*-2 to 1"),
        (lambda x: opc.nn.glu(x.astype(int)), opc.DTypeError, "floats, not int64.*astype"),
        (lambda x: x.reshape(5, -1), opc.ShapeError, r"\(4, 6\) cannot become \(5, -1\)"),
        (lambda x: x.reshape(-1, -1), opc.ShapeError, "only one size"),
        (lambda x: np.concatenate([x, x.T]), opc.ShapeError, "may differ only on axis 0"),
        (lambda x: np.stack([x, x[1:]]), opc.ShapeError, "must be the same"),
        (lambda x: np.concatenate([x[0, 0]]), opc.ShapeError, "0 axes"),
        (lambda x: opc.concat([]), opc.ShapeError, "at least one"),
        (lambda x: np.split(x, 3), opc.ShapeError, "does not divide into 3"),
        (lambda x: x.squeeze(0), opc.ShapeError, "does not have length 1"),
        (lambda x: x.transpose(0, 0), opc.ShapeError, "repeated"),
        (lambda x: np.broadcast_to(x, (4, 1)), opc.ShapeError, "does not broadcast"),
        (lambda x: np.pad(x, -1), opc.ShapeError, "negative"),
        (lambda x: opc.zeros((2, 1.5)), opc.DTypeError, "must be an integer"),
        (lambda x: x[4], opc.ShapeError, "index 4 is out of range"),
        (lambda x: x[0, 0, 0], opc.ShapeError, "too many"),
        (lambda x: x[::0], opc.ShapeError, "step cannot be 0"),
        (lambda x: np.add(x, x, dtype="i4"), opc.DTypeError, "cannot take float32 as int32"),
        (lambda x: np.stack([x, x], dtype="i4"), opc.DTypeError, "cannot take float32 as int32"),
        (lambda x: x + [np.ma.zeros(6)], opc.DTypeError, "masked array"),  # noqa: RUF005
        (lambda x: x[(None,) * 63], opc.LimitError, "64 axes"),
        (lambda x: x & x, opc.DTypeError, "bitwise_and is not defined for float32"),
        (lambda x: x.astype(int) ** -1, opc.DTypeError, "negative integer power"),
        (lambda x: x.astype("M8[s]"), opc.DTypeError, "datetime64.* is not supported"),
        (lambda x: x * None, opc.DTypeError, "a number, not a NoneType"),
        (lambda x: x + np.ma.array([1.0], mask=[1]).copy()[:], opc.DTypeError, "masked array"),
        (lambda x: x if x > 0 else -x, opc.TraceError, "cannot branch.*where"),
        (lambda x: math.ulp(x[0, 0]), opc.TraceError, "no values"),
        (lambda x: np.roots(x), opc.TraceError, "np.roots does not trace"),
        (lambda x: np.emath.sqrt(x), opc.TraceError, "sqrt does not trace"),
        (lambda x: np.spacing(x), opc.TraceError, "np.spacing does not trace"),
        (lambda x: x.dumps(), opc.TraceError, r"\.dumps does not trace"),
        (lambda x: np.pad(x, 1, np.add), opc.TraceError, "a function for its mode"),
    ],
)
def test_a_mistake_inside_a_function_names_its_cause_and_line(function, error, message):
    with pytest.raises(error, match=message) as caught:
        opc.jit(function)(x)
    assert f"at {__file__}:" in str(caught.value)


def test_the_line_is_the_one_that_made_the_mistake():
    def function(x):
        y = x * 2
        return y + x.T

    with pytest.raises(
        ValueError, match=rf":{function.__code__.co_firstlineno + 2}: return y \+ x.T"
    ):
        opc.jit(function)(x)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (np.ma.array(x, mask=x > 0), "masked array.*filled"),
        (x.astype("S4"), "S4 is not supported.*astype"),
        (x.astype(np.longdouble), "not supported"),
        (np.array(["a"]), "not supported"),
        (np.zeros(2, "M8[s]"), "not supported"),
        (np.zeros(2, "f4,f4"), "not supported"),
        (x.view(np.matrix), "matrix, whose arithmetic is its own"),
    ],
)
def test_an_argument_that_opc_cannot_take_is_refused_even_after_one_that_it_can(argument, message):
    double = opc.jit(lambda x: x * 2)
    double(x)
    with pytest.raises(opc.DTypeError, match=message):
        double(argument)
    assert_same(double(x), x * 2)


def test_shapes_that_stop_matching_are_reported_as_they_are():
    add = opc.jit(lambda a, b: a + b)
    for n in (3, 4):
        add(normal(n), normal(n))
    with pytest.raises(opc.ShapeError, match=r"\(5,\) and \(6,\)"):
        add(normal(5), normal(6))


def test_a_program_returns_only_what_nests():
    with pytest.raises(opc.TraceError, match="the result is a object"):
        opc.compile(lambda x: object(), x)


def test_static_needs_a_real_parameter_and_a_hashable_value():
    with pytest.raises(opc.TraceError, match="no parameter 'axes' to make static; it has x, axis"):
        opc.jit(lambda x, axis: x, static="axes")
    with pytest.raises(opc.DTypeError, match="hashable"):
        opc.jit(lambda x, k: x, static="k")(x, x)


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        ("f31[n]", opc.DTypeError, "no dtype"),
        ("float[n]", opc.DTypeError, "no dtype"),
        ("f32", opc.ShapeError, "no shape"),
        ("f32[n", opc.ShapeError, "not a spec"),
        ("", opc.ShapeError, "not a spec"),
        ("f32[n]:stridden", opc.ShapeError, "not a spec"),
        ("f32[n,,3]", opc.ShapeError, "bad shape"),
        ("f32[-1]", opc.ShapeError, "negative"),
        ("f32[1.5]", opc.ShapeError, "bad shape"),
        ("f32[n//0]", opc.ShapeError, "divided by zero"),
        ("f32[n*m]", opc.ShapeError, "reveals m, n"),
        ("f32[99999999999999999999]", opc.ShapeError, "64 bits"),
    ],
)
def test_a_bad_spec_shows_a_good_one(spec, error, message):
    with pytest.raises(error, match=message):
        opc.compile(lambda x: x, spec)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((x.astype("f8"), 1.0), opc.DTypeError, "cannot take float64 for x"),
        ((x[0], 1.0), opc.ShapeError, "needs 2 axes"),
        ((x[:, :4].copy(), 1.0), opc.ShapeError, "axis 1 of x to have length 6"),
        ((x[::2], 1.0), opc.ShapeError, "contiguous.*:strided"),
        ((x, x), opc.DTypeError, "pass a Python float"),
        ((1.0, 1.0), opc.DTypeError, "pass a NumPy array"),
        ((x,), opc.DTypeError, "missing a required argument"),
    ],
)
def test_a_program_checks_every_call(args, error, message):
    program = opc.compile(lambda x, k: x * k, "f32[n,6]", "float")
    program(x, 2)
    with pytest.raises(error, match=message):
        program(*args)


def test_a_value_that_a_spec_leaves_open_cannot_drive_python():
    with pytest.raises(opc.TraceError, match="needs the value of n"):
        opc.compile(lambda x: list(range(x.shape[0])), "f32[n]")


def test_a_result_too_large_for_memory_is_an_error():
    outer = opc.compile(lambda x: x[:, None, None] + x[:, None] + x, "f32[n]:strided")
    with pytest.raises(opc.LimitError):
        outer(np.broadcast_to(np.float32(1), 2**30))
    with pytest.raises(MemoryError):
        outer(np.broadcast_to(np.float32(1), 2**18))


def test_an_unknown_target_or_stage_lists_the_known_ones():
    with pytest.raises(opc.DeviceError, match="cpu:aarch64"):
        opc.jit(lambda x: x, target="tpu")
    with pytest.raises(opc.TraceError, match="graph, fused, kernel"):
        opc.compile(lambda x: x, "f32[2]").ir("llvm")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"CC": "no-such-cc"}, "'no-such-cc', which was not found; install"),
        ({"CC": "", "PATH": ""}, "a C compiler .* was not found; install"),
        ({"CC": "false"}, "failed with status 1"),
        ({"CC": "true"}, "made no library"),
        ({"CC": "cc 'x"}, "not a command"),
    ],
)
def test_a_missing_or_broken_compiler_is_a_toolchain_error(monkeypatch, setting, message):
    increment = opc.jit(lambda x: x + 1)
    with monkeypatch.context() as patch:
        for name, value in setting.items():
            patch.setenv(name, value)
        with pytest.raises(opc.ToolchainError, match=message):
            increment(x)
    assert_same(increment(x), x + 1)


def test_mistakes_on_plain_arrays_are_opcs_errors_too():
    with pytest.raises(opc.ShapeError, match="do not broadcast"):
        opc.add(x, x.T)
    with pytest.raises(opc.ShapeError, match="concat"):
        opc.concat([x, x.T])
