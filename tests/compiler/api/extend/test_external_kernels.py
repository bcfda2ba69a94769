"""Kernels that a graph calls as opaque steps, and looking kernels up."""

import ctypes
import gc

import numpy as np
import pytest

import opc
from opc.dialects import text
from opc.runtime.types import dtypes, registry
from support import assert_same, normal
from support.exported import HERE, Library, run

every_target = pytest.mark.every_target
DEVICES = [HERE, pytest.param("gpu-sim:64", marks=pytest.mark.full)]


def smoothed(x, weight):
    result, weight = x.copy(), np.broadcast_to(np.float32(weight), x.shape)
    for i in range(1, x.shape[-1]):
        result[..., i] = result[..., i - 1] + weight[..., i] * (x[..., i] - result[..., i - 1])
    return result


def sort(a, out):
    out[...] = np.sort(a)


@every_target
def test_a_c_kernel_runs_between_fused_kernels(example):
    smooth, x, w = example("external_kernel").smooth, normal(5, 33), np.full(33, 0.5, np.float32)
    function = opc.jit(lambda x, w: np.sqrt(smooth(x * x + 1, w)) + 1)
    np.testing.assert_allclose(function(x, w), np.sqrt(smoothed(x * x + 1, w)) + 1, 1e-6)
    (program,) = function.programs
    assert [k.name for k in program.kernels] == ["lambda_0", "lambda_1_smooth", "lambda_2"]
    assert __file__ in program.kernels[1].lines[0] and "external kernel" in program.explain()
    for stage in ("graph", "fused", "kernel"):
        assert text.show(text.parse(shown := program.ir(stage))) == shown


@every_target
def test_views_reach_it_as_strides_and_numbers_as_arrays(example):
    smooth, x = example("external_kernel").smooth, normal(6, 8)
    function = opc.jit(lambda x, w: smooth(x.T[::-2, 1:], w))
    weights = np.float32([[0.5], [0.25], [1], [0]])
    np.testing.assert_allclose(function(x, weights), smoothed(x.T[::-2, 1:], weights), 1e-5)
    assert len(function.programs[0].kernels) == 1
    np.testing.assert_allclose(smooth(x, 0.5), smoothed(x, 0.5), 1e-5)
    assert smooth(x[:0], 0.5).shape == (0, 8)


@every_target
def test_a_c_kernel_s_status_becomes_an_exception(example, host_target):
    smooth = example("external_kernel").smooth
    with pytest.raises(opc.DeviceError, match=f"smooth for float32 on {host_target}.*status 2"):
        smooth(normal(4), 7.0)
    assert smooth(np.ones(4, np.float32), 1.0)[3] == 1


def test_a_c_kernel_is_told_of_its_call():
    i64, seen = ctypes.c_int64, []
    parameters = (
        *(ctypes.POINTER(ctypes.c_void_p), ctypes.POINTER(ctypes.POINTER(i64))),
        *(ctypes.POINTER(i64), ctypes.c_int, i64, ctypes.c_int, ctypes.c_void_p),
    )

    @ctypes.CFUNCTYPE(ctypes.c_int, *parameters)
    def spy(data, strides, shape, rank, count, device, stream):
        seen.append((data[0], strides[0][:rank], shape[:rank], count, device, stream))
        return 0

    x = np.zeros((4, 6), np.int16)[:, ::2]
    opc.register_kernel("spy", opc.int16, "cpu", spy, arity=1)(x)
    assert seen.pop() == (x.ctypes.data, [12, 4], [4, 3], 12, -1, None)
    address = ctypes.cast(spy, ctypes.c_void_p).value
    function = opc.register_kernel("spy", opc.int16, "gpu-sim:64", address)
    with opc.Stream("gpu-sim:64", 1) as stream:
        function(opc.to_device(x, "gpu-sim:64", 1))
    assert seen.pop()[1:] == ([6, 2], [4, 3], 12, 1, stream.handle)


@pytest.mark.parametrize("target", DEVICES)
def test_a_library_links_to_a_c_kernel(example, tmp_path, target):
    found, x = example("external_kernel"), normal(3, 9)
    specs = "f32[n,m]:strided", "float"
    library = Library.of(lambda x, w: found.smooth(x, w) * 2, *specs, out=tmp_path, target=target)
    np.testing.assert_allclose(library(x.T, 0.5)[0], smoothed(x.T, 0.5) * 2, 1e-5)
    assert library.status(x, 7.0, x.copy()) == "LAUNCH" and "status 2" in library.message
    assert "It calls smooth_f32 from libsmooth.so" in library.header
    run("cc", "graph_example.c", "-L.", "-lgraph", "-o", "example")
    run("./example", LD_LIBRARY_PATH=".")


@pytest.mark.parametrize("name", ["smooth", "smooth_f32"])
def test_a_library_cannot_hide_the_kernel_that_it_calls(example, name):
    with pytest.raises(opc.Error, match=r"libsmooth\.so"):
        opc.build(example("external_kernel").envelope, "f32[n]", name=name, out=".", target=HERE)


def test_a_python_kernel_cannot_be_exported(tmp_path):
    function = opc.register_kernel("sort", opc.float32, "cpu", sort)
    with pytest.raises(opc.DTypeError, match="without Python"):
        opc.build(function, "f32[n]", name="graph", out=tmp_path, target=HERE)


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.bool_])
def test_a_python_kernel_gets_arrays_of_its_dtype(dtype):
    function, x = (
        opc.register_kernel("sort", dtype, "cpu", sort),
        (normal(300, 70) > 0).astype(dtype),
    )
    assert_same(
        opc.jit(lambda x: function(function(x * x).T) * x.T)(x), np.sort(np.sort(x).T) * x.T
    )


@pytest.mark.every_target(gpu=True)
def test_a_python_kernel_on_a_gpu_gets_device_arrays(host_target):
    def reverse(a, out):
        assert isinstance(a, opc.DeviceArray) and a.numpy()[0] == 1
        with opc.Stream(a.device):
            opc.negative(a[::-1], out=out)

    function, x = opc.register_kernel("reverse", "f64", host_target, reverse), np.arange(9.0)
    assert_same(opc.jit(lambda x: function(x + 1) * 2)(x), -2 * (x + 1)[::-1])
    with pytest.raises(opc.DTypeError, match="no reverse for float64 on cpu"):
        opc.jit(function, target="cpu")(x)


def test_its_result_never_shares_memory_with_its_operands():
    def reverse(a, out):
        assert not np.shares_memory(a, out) and not a.flags.writeable
        out[...] = a[::-1]

    function, x = opc.register_kernel("reverse", "f64", "cpu", reverse), np.arange(5.0)
    function(x, out=x)
    assert x[0] == 4
    opc.jit(lambda x: x.__setitem__(..., function(x)))(x)
    assert x[0] == 0


def test_its_exception_passes_through_and_its_arrays_stay_valid():
    kept = []

    def failing(a, out):
        kept.append(a)
        raise KeyError("mine")

    function = opc.register_kernel("failing", "f64", "cpu", failing)
    for k in range(2):
        with pytest.raises(KeyError, match="mine") as caught:
            opc.jit(lambda x: function(x + 1) + 1)(np.full(1 << 16, float(k)))
    gc.collect()
    assert "the kernel failing for float64 on cpu" in caught.value.__notes__[0]
    assert (kept[0] == 1).all() and (kept[1] == 2).all()
    with pytest.raises(opc.DTypeError, match="must write into its last argument"):
        opc.register_kernel("lazy", "f64", "cpu", lambda a, out: a + 1)(np.ones(2))


def test_a_device_s_kernel_comes_before_a_body_and_can_be_replaced(dual):
    x, twice = np.ones(3, dual), opc.jit(lambda x: x + x)
    assert twice(x)["v"][0] == 2
    opc.register_kernel("add", dual, "cpu", lambda a, b, out: out.fill(5))
    assert twice(x)["v"][0] == 5 and opc.sum(x)["v"] == 3
    with pytest.raises(opc.DTypeError, match="replace=True"):
        opc.register_kernel("add", dual, "cpu", lambda a, b, out: out.fill(6))
    opc.register_kernel("add", dual, "cpu", lambda a, b, out: out.fill(6), replace=True)
    assert twice(x)["v"][0] == 6
    assert opc.jit(twice, target="gpu-sim:32")(x)["v"][0] == 2


def test_a_saved_program_finds_its_kernel_when_it_is_loaded(tmp_path):
    function = opc.register_kernel("sort", "f32", "cpu", sort)
    opc.compile(function, "f32[n]").save(path := tmp_path / "sort.opc")
    assert_same(opc.load(path)(normal(9)), np.sort(normal(9)))
    registry.discard(lambda key, _: key.operator == "sort")
    with pytest.raises(opc.DTypeError, match=r"sort for float32 on cpu.*register_kernel"):
        opc.load(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("new", "f32", "tpu", sort), "no device 'tpu'"),
        (("new", "f32", "cpu", "out = a;"), "register_op takes a body"),
        (("new", "f32", "cpu", ctypes.c_void_p()), "not None"),
        (("new", "f32", "cpu", 4096), "arity="),
        (("add", "f32", "cpu", sort), r"must take \(a, b, out\)"),
        (("add", "f32", "cpu", np.add), "already registered"),
    ],
)
def test_a_bad_kernel_is_refused(arguments, message):
    with pytest.raises(opc.Error, match=message):
        opc.register_kernel(*arguments)


NUMERIC = [d for d in dtypes.REAL if d is not dtypes.BOOL]
FOUR = "add", "subtract", "multiply", "divide"


def test_the_four_operations_are_there_for_every_number_and_device():
    found = (opc.get_kernel(n, d, on) for n in FOUR for d in NUMERIC for on in registry.DEVICES)
    assert all(map(callable, found))
    assert opc.get_kernel("exp", opc.int32, "cpu") is opc.get_kernel("nothing", "f32") is None
    assert opc.get_kernel("add", np.clongdouble, "cpu") is None


@every_target
@pytest.mark.parametrize(
    "dtype",
    [
        dtypes.I32,
        *(pytest.param(d, marks=pytest.mark.full) for d in (dtypes.U8, dtypes.BF16, dtypes.F64)),
    ],
)
def test_a_kernel_that_is_looked_up_takes_any_strides(dtype, host_target):
    a = np.arange(12, 36).astype(dtype).reshape(4, 6)[:, ::2]
    b, out = np.array([1, 2, 4], dtype)[::-1], np.zeros((3, 4), dtype).T
    for name in FOUR if dtype.name in ("i32", "bf16") else ["divide"]:
        assert opc.get_kernel(name, dtype, host_target)(a, b, out) is out
        floors = name == "divide" and dtype.is_integer
        assert_same(out, np.floor_divide(a, b) if floors else getattr(np, name)(a, b))


def test_a_kernel_that_is_looked_up_checks_its_arrays(dual):
    kernel, x = opc.get_kernel("divide", opc.int32, "cpu"), np.int32([1, 2])
    assert kernel(x, x[::-1], np.zeros(2))[0] == 0.5
    for arrays in ((x, x), (x, x.astype("f4"), x), (x, x, np.zeros(2, "f4")), (x, 1, x)):
        with pytest.raises(opc.DTypeError, match="the kernel divide takes"):
            kernel(*arrays)
    with pytest.raises(opc.ShapeError):
        kernel(x, x, np.zeros(3, "i4"))
    y = np.ones(2, dual)
    assert opc.get_kernel("add", dual, "cpu")(y, y, y)[0].tolist() == (2, 2)
    assert opc.get_kernel("exp", dual, "cpu") is None


@every_target
def test_hooks_and_profiles_see_an_external_kernel(example):
    function, x, seen = opc.jit(example("external_kernel").envelope), normal(2, 8), []
    expected = function(x)
    with opc.on_launch(after=lambda launch: seen.append(launch.name)), opc.profile() as p:
        assert_same(function(x), expected)
    names = [kernel.name for kernel in function.programs[0].kernels]
    assert seen == [event.name for event in p.events if event.kind == "kernel"] == names


@every_target
def test_check_numerics_names_a_user_s_operator(example):
    found, smooth = example("dual"), example("external_kernel").smooth
    function = opc.jit(lambda x: found.slope(1 / found.variable(smooth(x, 1.0)) + 1))
    with pytest.raises(opc.NumericsError) as caught, opc.check_numerics():
        function(np.float32([1, 0]))
    assert caught.value.operation == "divide"


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip", "cuda"])
def test_a_gpu_library_may_hold_nothing_but_an_external_kernel(example, tmp_path, target):
    function = opc.register_kernel("smooth", "f32", target, example("external_kernel").kernel)
    path = opc.build(function, "f32[n]", "f32[n]", name="graph", out=tmp_path, target=target)
    assert "smooth_f32" in run("nm", "-D", "--undefined-only", path)
