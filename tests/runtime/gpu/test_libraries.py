"""PyTorch, JAX and CuPy on a real GPU. Only `--target` runs these."""

import numpy as np
import pytest

import opc
from support import assert_same, normal
from support.exported import Library, tensor

X = normal(1 << 16)


def library(name, gpu):
    if gpu.startswith("gpu-sim"):
        pytest.skip("it needs a real GPU")
    return pytest.importorskip(name)


@pytest.fixture
def torch(gpu):
    if not (torch := library("torch", gpu)).cuda.is_available():
        pytest.skip("this PyTorch has no GPU")
    return torch


def test_tensors_stay_on_pytorchs_current_stream(gpu, torch):
    jitted, base = opc.jit(lambda x, k: x * k + 1), torch.from_numpy(X).cuda()
    jitted(base, 2.0), torch.cuda.synchronize()
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            x = torch.zeros_like(base)
            torch.cuda._sleep(50_000_000)
            y = jitted(x.copy_(base), 2.0)
            assert type(y) is torch.Tensor and y.device == base.device
            assert_same(y.cpu().numpy(), X * 2 + 1)


def test_a_results_memory_is_not_reused_while_pytorch_reads_it(gpu, torch):
    jitted, x = opc.jit(lambda x, k: x * k), torch.from_numpy(X).cuda()
    jitted(x, 1.0), torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        y = jitted(x, 3.0)
        torch.cuda._sleep(200_000_000)
        kept = y.clone()
        del y
    with torch.cuda.stream(torch.cuda.Stream()):
        others = [jitted(x, 0.0) for _ in range(8)]
    torch.cuda.synchronize()
    assert_same([kept.cpu().numpy(), others[0].cpu().numpy()], [X * 3, X * 0])


def test_tensors_are_updated_and_their_errors_are_raised(gpu, torch):
    x = torch.arange(12, device="cuda").reshape(3, 4).bfloat16()
    out = torch.empty_like(x).T
    assert opc.add(x.T, torch.tensor(1).bfloat16(), out=out) is out
    assert torch.equal(out, x.T + 1)
    with pytest.raises(IndexError):
        opc.jit(lambda x, k: x[k])(x, torch.tensor([3], device="cuda"))
    with pytest.raises(opc.DeviceError, match="on the host"):
        opc.add(x, x.cpu())


def test_pytorch_differentiates_through_a_function(gpu, torch):
    x = torch.from_numpy(X).cuda().requires_grad_()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        opc.torch.function(lambda x: x * x)(x).sum().backward()
        assert torch.equal(x.grad, 2 * x)


def test_pytorch_takes_a_device_array(gpu, torch):
    with opc.Stream(gpu):
        x = opc.negative(opc.to_device(X, gpu))
    for y in (torch.from_dlpack(x), torch.as_tensor(x, device="cuda")):
        assert y.data_ptr() == x.__cuda_array_interface__["data"][0]
        assert_same(y.cpu().numpy(), -X)


def test_jax_arrays_give_jax_arrays(gpu):
    if (jax := library("jax", gpu)).default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    x = jax.numpy.asarray(X)
    for _ in range(3):
        x = opc.negative(x * 2)
    assert isinstance(x, jax.Array) and x.device.platform == "gpu"
    assert_same(np.asarray(x), X * -8)
    with pytest.raises(opc.ShapeError, match="read-only"):
        opc.negative(x, out=x)


def test_cupy_arrays_go_both_ways(gpu):
    cupy = library("cupy", gpu)
    with cupy.cuda.Stream(non_blocking=True):
        y = opc.negative(cupy.asarray(X) * 2)
        assert isinstance(y, opc.DeviceArray)
        assert_same([cupy.from_dlpack(y).get(), cupy.asarray(y).get()], [X * -2] * 2)


def test_a_graph_captures_a_library_and_reports_its_bad_index(gpu, torch, tmp_path):
    table, x, rows = normal(5, 8), normal(3000, 8), np.arange(3000) % 5
    specs, arrays = ("f32[n,8]", "i64[n]"), (x, rows, np.zeros(8, "f4"))
    built = Library.of(
        lambda x, at: (x + opc.take(table, at, axis=0)).max(0), *specs, out=tmp_path, target=gpu
    )
    held = [torch.from_numpy(array).cuda() for array in arrays]
    pairs = zip(arrays, held, strict=True)
    tensors = [tensor(a, data=t.data_ptr(), device_type=built.device_type) for a, t in pairs]
    workspace = torch.empty(built.workspace_size(*tensors), dtype=torch.uint8).cuda()
    assert built.invoke("_load") == "OK"
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        stream = torch.cuda.current_stream().cuda_stream
        assert built.invoke("", *tensors, workspace.data_ptr(), len(workspace), stream) == "OK"
    held[0] *= 2
    graph.replay()
    assert_same(held[2].cpu().numpy(), (x * 2 + table[rows]).max(0))
    held[1][0] = 5
    graph.replay(), torch.cuda.synchronize()
    assert [built.invoke("_check", None), built.invoke("_unload")] == ["INDEX", "OK"]


def test_a_call_from_python_refuses_a_capture_and_leaves_it_valid(gpu, torch):
    jitted, x = opc.jit(opc.negative), torch.ones(4).cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = x + 1
        with pytest.raises(opc.DeviceError, match="captured into a graph"):
            jitted(x)
    graph.replay()
    assert (jitted(y) == -2).all()
