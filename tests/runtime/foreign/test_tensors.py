import dataclasses
import gc
import sys
import types
import warnings
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import opc
from opc.runtime.types import dtypes
from support import assert_same, normal


def tensor(*shape, seed=0):
    return torch.from_numpy(normal(*shape, seed=seed))


def assert_equal(actual, expected):
    assert type(actual) is torch.Tensor
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.fixture(scope="module")
def triple():
    """It has a route for four floats, so that no refusal can rely on a miss."""
    jitted = opc.jit(lambda x: x * 3)
    jitted(torch.ones(4))
    return jitted


def test_tensors_of_every_dtype_give_tensors():
    given = {str(d): torch.arange(6).to(getattr(torch, str(d))) for d in dtypes.ALL}
    halves = opc.jit(lambda xs: ({name: x[::2] for name, x in xs.items()}, len(xs["bool"]), "hi"))
    for _ in range(2):  # Python takes the first call, and C the second.
        found, *others = halves(given)
        assert others == [6, "hi"]
        for name, x in given.items():
            assert_equal(found[name], x[::2])
    assert len(halves.programs) == 1


def test_any_view_works_and_shares_its_program_with_numpy():
    x = tensor(6, 8)
    views = x.T, x[1:, ::2], x[0].expand(3, 8), x[2, 3], x[:0], torch.empty(0, 3)
    jitted = opc.jit(lambda k, xs: [x * k for x in xs])
    for _ in range(2):
        for found, view in zip(jitted(2.0, views), views, strict=True):
            assert_equal(found, view * 2)
    assert_same(jitted(2.0, tuple(v.numpy() for v in views)), [v.numpy() * 2 for v in views])
    assert len(jitted.programs) == 1


def test_a_kernel_reads_the_tensors_own_memory():
    seen, x = [], torch.ones(5, dtype=torch.bfloat16)

    def spy(a, out):
        seen.append(a.ctypes.data)

    jitted = opc.jit(opc.register_kernel("spy", ml_dtypes.bfloat16, "cpu", spy))
    jitted(x), jitted(x)
    assert seen == [x.data_ptr()] * 2


def test_a_repeated_call_runs_no_python(triple):
    x, frames = torch.ones(4), []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    triple(x)
    sys.setprofile(None)
    assert frames == []


def test_out_and_updates_write_the_tensors_and_autograd_knows():
    def step(w, g):
        w -= g
        return w * 2, g + 1

    jitted, w, g = opc.jit(step), torch.zeros(4), torch.ones(4)
    outs = torch.zeros(8)[::2], np.zeros(4, np.float32)
    for count in (1, 2, 3):
        losses = [(torch.ones(4, requires_grad=True) * x).sum() for x in (w, outs[0], g)]
        found = jitted(w, g, out=outs)
        assert found[0] is outs[0] and found[1] is outs[1]
        assert (w == -count).all() and (outs[0] == -2 * count).all() and (outs[1] == 2).all()
        losses.pop().backward()
        for loss in losses:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_a_result_outlives_the_call_and_arguments_do_not(triple):
    gc.collect()
    before, x = opc.memory_stats()["cpu"].live, torch.ones(100_000)
    gone = weakref.ref(x)
    views = [triple(x)[5:] for _ in range(2)]
    del x
    gc.collect()
    assert gone() is None and all((view == 3).all() for view in views)
    assert opc.memory_stats()["cpu"].live == before + 800_000
    del views
    assert opc.memory_stats()["cpu"].live == before


def test_programs_and_functions_take_tensors():
    x = tensor(2, 4)
    program = opc.compile(lambda x: x + 1, x.clone().requires_grad_())
    assert_equal(program(x), x + 1)
    assert program.workspace_size(x) == 0
    assert_equal(opc.add(x.numpy(), x), x + x)
    assert_equal(opc.concat([x, opc.flip(x, axis=1)]), torch.cat([x, x.flip(1)]))
    torch.testing.assert_close(opc.nn.softmax(x), x.softmax(-1))
    assert opc.result_type(x, 1.0) == np.float32
    assert_same(opc.to_device(x, "gpu-sim:32").numpy(), x.numpy())


def test_gradients_of_tensors_are_tensors():
    x = tensor(4)
    value, pullback = opc.vjp(lambda x: (x * x).sum(), x)
    torch.testing.assert_close(value, (x * x).sum())
    assert not opc.stop_gradient(x.clone().requires_grad_()).requires_grad
    assert_equal(pullback(1.0)[0], 2 * x)
    assert_equal(pullback(torch.tensor(2.0))[0], 4 * x)


def test_a_captured_tensor_is_data_unless_it_would_lose_its_gradient():
    w, x, rows = tensor(4, seed=1), tensor(4), torch.tensor([2])
    f = opc.jit(lambda x: w * x + opc.abs(w) + x[rows])
    for _ in range(2):
        assert_equal(f(x), w * x + w.abs() + x[rows])
        w *= 2
        rows -= 1
    w.requires_grad_()
    with torch.no_grad():
        assert_equal(f(x), w * x + w.abs() + x[rows])
    with pytest.raises(opc.DTypeError, match=r"captured.*opc\.torch\.function"):
        f(x)
    assert_equal(opc.jit(lambda x: x * w.detach().flip(0))(x), x * w.detach().flip(0))


def test_state_results_and_fields_are_tensors_if_the_arguments_are():
    @dataclasses.dataclass
    class Pair:
        a: object
        b: object

    state, x = types.SimpleNamespace(total=torch.zeros(4), seen=torch.zeros(4)), tensor(4)

    @opc.jit
    def step(x, log):
        state.total = state.total + x
        state.seen += 1
        log.append(x.sum())
        return x, x[1:], x[::-1], np.arange(2)

    for k in 1, 2, 3:
        same, view, backwards, made = step(x, log := [])
        assert same is x and view.data_ptr() == x[1:].data_ptr() and state.seen._version == k
        assert_equal(backwards, x.flip(0))
        torch.testing.assert_close((state.total, log[0], made), (x * k, x.sum(), torch.arange(2)))
    assert_equal(opc.jit(lambda p: Pair(p.a * p.b, 1))(Pair(x, x)).a, x * x)
    assert opc.jit(lambda a, b: a is b)(x, x)


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("t.transpose(0, 1)", r"swapaxes.*np\.transpose"),
        ("t.std()", r"ddof=1.*np\.std"),
        ("(t * 2).var(0)", r"ddof=1.*np\.var"),
        ("t[0].repeat(2)", r"np\.tile.*np\.repeat"),
        ("t.max(1)[0]", r"np\.argmax.*np\.max"),
    ],
)
def test_a_method_that_means_something_else_in_pytorch_is_refused_for_tensors(code, spellings):
    function, t = eval(f"lambda t: {code}"), tensor(2, 3)
    jitted = opc.jit(function)
    np.testing.assert_allclose(jitted(t.numpy()), function(t.numpy()), 1e-4)
    with pytest.raises(opc.TraceError, match=spellings):
        jitted(t)


def test_one_that_means_the_same_or_is_only_numpys_is_not():
    def function(t):
        return t.transpose(1, 0).std(ddof=0) + (t - t.max(1, keepdims=True)).repeat(2, axis=0)

    np.testing.assert_allclose(opc.jit(function)(t := tensor(2, 3)), function(t.numpy()), 1e-4)


def test_a_gradient_is_never_dropped(triple):
    for x in (torch.ones(4, requires_grad=True), torch.nn.Parameter(torch.ones(4))):
        with pytest.raises(opc.DTypeError, match=r"x requires grad.*opc\.torch\.function"):
            triple(x)
        with pytest.raises(opc.DTypeError, match="out requires grad"):
            triple(x.detach(), out=x)
        with torch.no_grad():
            assert_equal(triple(x), x * 3)
    with forward_ad.dual_level(), warnings.catch_warnings(action="ignore"):
        dual = torch._make_dual(torch.ones(4), torch.ones(4), 0)
        with pytest.raises(opc.DTypeError, match="tangent"):
            triple(dual)


class Logged(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: x.to_sparse(), opc.DTypeError, r"x is a sparse_coo tensor.*to_dense"),
        (lambda x: x.to("meta"), opc.DeviceError, r"x is on the device meta.*\.to\('cpu'\)"),
        (lambda x: x.to(torch.float8_e4m3fn), opc.DTypeError, "does not have its dtype"),
        (lambda x: x.to(torch.complex64).conj(), opc.DTypeError, "resolve_conj"),
        (lambda x: x.to(torch.float8_e5m2), opc.DTypeError, "does not have its dtype"),
        (torch._neg_view, opc.DTypeError, "resolve_neg"),
        (lambda x: torch.Tensor._make_subclass(Logged, x), opc.DTypeError, "is a Logged"),
    ],
)
def test_a_tensor_that_is_not_plain_memory_is_refused(triple, make, error, message):
    with pytest.raises(error, match=message):
        triple(make(torch.ones(4)))
    assert_equal(triple(torch.ones(4)), torch.full((4,), 3.0))


def test_a_tensor_cannot_be_static():
    with pytest.raises(opc.DTypeError, match="could change unnoticed"):
        opc.jit(lambda x, k: x * k, static="k")(torch.ones(4), torch.tensor(2.0))
