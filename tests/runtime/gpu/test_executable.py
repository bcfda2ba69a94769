"""Calls on host arrays and on device arrays."""

import contextlib
import gc
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opc
from support import assert_like_numpy, assert_same, computing_on, normal

X = normal(12, 10)


def unaligned(x, gap=0):
    records = np.zeros(x.size + 1, [("x", x.dtype), ("gap", f"V{gap}")])
    array = np.ndarray(x.size, records.dtype, records.view(np.uint8), 1)["x"].reshape(x.shape)
    array[...] = x
    return array


LAYOUTS = {
    "fortran": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "sparse": lambda x: x[1::3, ::-2],
    "evenly sparse": lambda x: x[:, ::2],
    "part of each row": lambda x: x[:, 2:8],
    "unaligned": unaligned,
    "unaligned steps": lambda x: unaligned(x, 1),
    "part of each row, unaligned": lambda x: unaligned(x, 1)[:, :6],
    "0-d": lambda x: x[3, 4, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_a_host_array_is_read_updated_and_written_in_any_layout(gpu, layout):
    def step(x):
        x += 1
        flat = x.reshape(-1)  # Whether this is a view depends on the strides.
        flat *= 2
        return x * 3

    bases = [X.copy() for _ in range(4)]
    x, out, expected, expected_out = map(layout, bases)
    expected_out[...] = step(expected)
    assert opc.jit(step, target=gpu)(x, out=out) is out
    assert_same([x, out, *bases[:2]], [expected, expected_out, *bases[2:]])


@pytest.mark.parametrize(
    "x",
    [
        np.broadcast_to(X[:, None, ::2], (12, 3, 5)),
        sliding_window_view(X[0], 4),
        sliding_window_view(X, (3, 3))[::2, ::2],
    ],
    ids=["broadcast", "windows", "sparse windows"],
)
def test_a_host_array_may_hold_an_element_twice(gpu, x):
    assert_like_numpy(lambda x: x + x, x, target=gpu)


def test_neither_gaps_nor_repeats_are_moved(sim, simulator):
    wide = normal(1024, 1024)
    f = opc.jit(lambda a, b: a + b[5], target=sim)
    device = opc.devices(sim)[0]
    opc.empty_cache()
    held = opc.memory_stats()[str(device)].live
    before = simulator.opc_sim_set_capacity(held + 100_000)
    try:
        assert_same(f(wide[:, 3], np.broadcast_to(wide[:, 4], wide.shape)), wide[:, 3] + wide[:, 4])
    finally:
        simulator.opc_sim_set_capacity(before)


def test_device_arrays_in_give_device_arrays_out(gpu):
    f = opc.jit(lambda p, k, s: {"y": p[0] * k + p[1] * s, "n": p[0].shape[0]})
    for rows in (12, 7, 5):
        x = opc.to_device(X[:rows], gpu)
        result = f((x, x[0]), 2.0, np.float32(3))
        assert result["y"].device is x.device
        assert_same([result["y"].numpy(), np.array(result["n"])], [X[:rows] * 2 + X[0] * 3, rows])
    assert len(f.programs) == 2


@computing_on("cpu")
def test_one_function_runs_wherever_its_arguments_are():
    f = opc.jit(lambda x: x * X)
    assert_same(f(X), X * X)
    for device in [*opc.devices("gpu-sim:32"), *opc.devices("gpu-sim:64")] * 2:
        y = f(opc.to_device(X, device))
        assert y.device is device
        assert_same(y.numpy(), X * X)
    assert len(f.programs) == 3


def test_the_suite_moves_host_arrays_to_the_target_that_it_names(simulator):
    for target in ("cpu", "gpu-sim:32", "cpu"):
        before = simulator.opc_sim_launches()
        with computing_on(target):
            assert_same(opc.negative(X), -X)
        assert simulator.opc_sim_launches() - before == (target != "cpu")


def test_a_program_compiles_for_the_device_of_its_examples(gpu):
    x = opc.to_device(X, gpu)
    program = opc.compile(lambda x: x - x.mean(0), x)
    assert x.device.target in repr(program)
    assert program.workspace_size(x) == program.workspace_size(X)
    assert_same(program(x).numpy(), program(X))


def test_opcs_own_functions_take_device_arrays(gpu):
    x = opc.to_device(X, gpu)
    assert_same(opc.sqrt(opc.abs(x)).numpy(), np.sqrt(abs(X)))
    assert_same(opc.nn.relu(x).numpy(), np.maximum(X, 0))
    assert_same(opc.concat([x, x[:2]], axis=0).numpy(), np.concatenate([X, X[:2]]))
    assert_same(opc.reshape(x, (5, -1)).numpy(), X.reshape(5, -1))
    assert_same(opc.zeros_like(x, dtype=opc.int8).numpy(), np.zeros_like(X, np.int8))
    assert_same(opc.stop_gradient(x).numpy(), X)


def test_gradients_stay_on_the_device(gpu):
    x = opc.to_device(X, gpu)
    assert_same(opc.grad(lambda x: (x * x).sum())(x).numpy(), 2 * X)
    y, pullback = opc.vjp(lambda x: (x * x, x.sum() * 0, x > 0), x)
    opc.negative(x, out=x)
    cotangent = opc.to_device(np.ones((10, 12)), gpu).T, 1.0, None
    assert_same([y[0].numpy(), pullback(cotangent)[0].numpy()], [X * X, 2 * X])


def test_a_captured_array_is_read_on_each_call_wherever_it_is(gpu):
    there, here = opc.to_device(X[0], gpu), X[::-1, 0].copy()[::-1, None]
    f = opc.jit(lambda x: x * there + here)
    for sign in 1, -1:
        assert_same(f(opc.to_device(X, gpu)).numpy(), X * X[0] * sign + here)
        assert_same(f(X), X * X[0] * sign + here)
        opc.negative(there, out=there)
        here *= 2
    assert len(f.programs) == 2


def test_state_and_views_stay_on_the_device(gpu):
    state = types.SimpleNamespace(total=opc.to_device(X, gpu), log=[])

    @opc.jit
    def step(k):
        state.total = state.total * k
        state.log.append(float(state.total[0, 0]))
        return state.total[1:].T, np.arange(3)

    for k in 1, 2:
        view, indices = step(2.0)
        assert state.total.device is view.device is indices.device
        assert_same(view.numpy(), X[1:].T * 2**k)
        assert view._buffer is state.total._buffer and state.log[-1] == X[0, 0] * 2**k


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("source", "destination"),
    [
        (np.s_[:10], np.s_[:10]),
        (np.s_[:6], np.s_[6:]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[:], np.s_[::-1]),
        (np.s_[:6], np.s_[::2, ::-1]),
    ],
    ids=str,
)
def test_out_is_written_as_if_it_overlapped_nothing(gpu, source, destination, compiled):
    def function(x):
        return x + x[::-1]

    f = opc.compile(function, "f32[n,m]", target=gpu) if compiled else opc.jit(function)
    x, expected = opc.to_device(X, gpu), X.copy()
    expected[destination] = function(X[source])
    assert f(x[source], out=(out := x[destination])) is out
    assert_same(x.numpy(), expected)


@pytest.mark.parametrize("layout", [np.s_[:], np.s_[::-2, 1::3]], ids=str)
def test_an_update_changes_the_callers_array(gpu, layout):
    def step(x, y):
        x[1:] += y[:-1]

    x, expected = opc.to_device(X, gpu), X.copy()
    opc.jit(step)(x[layout], x[layout])
    step(expected[layout], X[layout])
    assert_same(x.numpy(), expected)


def test_a_host_array_with_no_axes_is_updated_beside_device_arrays(gpu):
    def count(total, x):
        total += (x > 0).sum()

    opc.jit(count)(total := np.array(5), opc.to_device(X, gpu))
    assert total == 5 + (X > 0).sum()


def test_out_must_fit_on_every_call(gpu):
    f, x = opc.jit(lambda x: x + 1), opc.to_device(X, gpu)
    f(x, out=x)
    with pytest.raises(opc.ShapeError, match="out= has shape"):
        f(x, out=x[1:])
    with pytest.raises(opc.DTypeError, match="out= has dtype"):
        f(x, out=opc.astype(x, opc.int32))


@pytest.mark.full
def test_parameters_past_the_limit_go_through_memory(gpu):
    program = opc.compile(
        lambda *xs: sum(xs), *["i8[a,b,c,d,e,f,g,h,i,j]:strided"] * 60, target=gpu
    )
    x = np.arange(2**10).astype(np.int8).reshape([2] * 10)
    there = opc.to_device(x, gpu)
    results = [program(*[there] * k, *[there.T] * (60 - k)) for k in (7, 20)]
    assert_same([y.numpy() for y in results], [k * x + (60 - k) * x.T for k in (7, 20)])


def test_an_empty_array_launches_nothing(sim, simulator):
    before = simulator.opc_sim_launches()
    assert_same(opc.jit(lambda x: x + 1, target=sim)(X[:0]), X[:0])
    assert_same(opc.nn.softmax(opc.to_device(X[:0], sim)).numpy(), X[:0])
    assert simulator.opc_sim_launches() == before


def test_a_bad_index_in_host_arrays_is_raised_on_return(gpu):
    f = opc.jit(lambda x, at: x[at], target=gpu)
    with pytest.raises(IndexError, match="out of range"):
        f(X, np.array([0, 12]))
    assert_same(f(X, np.array([0, -12])), X[[0, 0]])


def test_a_module_and_its_constants_are_loaded_once_by_racing_threads(gpu, simulator):
    device, weights = opc.devices(gpu)[0], normal(12, 10, seed=1)
    xs = [opc.to_device(X * k, gpu) for k in range(8)]
    weights = opc.constant(weights)
    f = opc.jit(lambda x: x + weights)
    loads, uploads = simulator.opc_sim_loads(), simulator.opc_sim_uploads()

    def work(k):
        with opc.Stream(device):
            return [f(xs[k]).numpy() for _ in range(20)]

    with ThreadPoolExecutor(8) as pool:
        for k, results in enumerate(pool.map(work, range(8))):
            assert_same(results, [X * k + weights] * 20)
    if device._context.driver.is_simulated:
        assert (simulator.opc_sim_loads(), simulator.opc_sim_uploads()) == (loads + 1, uploads + 1)


def test_a_module_outlives_its_program_until_its_kernels_have_run(sim, simulator):
    x = opc.to_device(X, sim)
    y = opc.jit(lambda x: x * x)(x)
    gc.collect()
    assert_same(opc.jit(lambda x: x - 1)(y).numpy(), X * X - 1)
    before = simulator.opc_sim_unloads()
    opc.Stream(sim)
    assert simulator.opc_sim_unloads() > before


def frames_entered(function, *args, **kwargs):
    """The Python functions that run in a call, and in freeing its results."""
    names = []
    gc.collect()
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


def test_a_call_on_device_arrays_runs_no_python(gpu):
    weights, captured = opc.constant(X), opc.to_device(X, gpu)

    def with_workspace(x):
        return (x - x.sum(0)).sum(1), x * weights + captured

    def update(x, y):
        x[1:] += y[:-1]
        return x[0] * 2

    def looping(x):
        while x.sum() < 1000:
            x = abs(x) * 2
        return x[x > 9]

    x, y, at = (opc.to_device(array, gpu) for array in (X, X, np.array([3, 1])))
    calls = [
        (opc.jit(with_workspace), (x,), {}),
        (opc.compile(np.add, x, y), (x, y), {}),
        (opc.jit(lambda x, k, s: x * k + s), (x, 2.0, np.float32(3)), {}),
        (opc.jit(lambda x: x[::-1] + 1), (y,), {"out": y}),
        (opc.jit(update), (y, x), {}),
        (opc.compile(update, x, y), (y, y), {}),
        (opc.jit(lambda x, at: x[at]), (x, at), {}),
        (opc.jit(looping), (x,), {}),
    ]
    for function, args, kwargs in calls:
        function(*args, **kwargs)
    assert calls[0][0].programs[0]._plan([x, captured])[1]
    # Each of these must wait for the stream before it, and the first finds no memory in the cache.
    opc.empty_cache()
    for stream in (opc.Stream(gpu), contextlib.nullcontext(), opc.Stream(gpu)):
        with stream:
            entered = [frames_entered(f, *args, **kwargs) for f, args, kwargs in calls]
        assert entered == [[]] * len(calls)
    assert frames_entered(opc.jit(np.negative, target=gpu), X)
