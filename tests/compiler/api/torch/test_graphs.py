"""`opc.torch.function` in the graphs of `torch.compile` and `torch.export`."""

import dataclasses
import gc
import typing
import weakref

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad

import opc
from support import python
from support.tensors import Compiled, assert_like, randn, with_gradients

full = pytest.mark.full
pytestmark = pytest.mark.filterwarnings(
    "ignore:The .grad attribute",
    "ignore:.*LeafSpec",
    "ignore:`torch.jit.script(_method)?` is (deprecated|not supported)",
)

SCALE = np.array([2.0], np.float32)


@opc.torch.function(static="axis")
def gated(x, gain, n, axis):
    y = opc.nn.glu(x, axis) * gain * SCALE
    return {"y": y[:n], "top": y.argmax(), "name": "glu"}


def model(x, gain):
    found = gated(x.sin(), gain + 1, x.shape[0] - 1, axis=-1)
    assert found["name"] == "glu"
    return {"y": found["y"].cos() + found["top"]}


def counted(function, backend="aot_eager", **options):
    torch.compiler.reset()
    counter = CompileCounterWithBackend(backend)
    return torch.compile(function, backend=counter, **options), counter


@pytest.mark.parametrize(
    "backend", ["opc", *(pytest.param(x, marks=full) for x in ("inductor", "aot_eager", "eager"))]
)
def test_one_whole_graph_trains_at_every_size(backend):
    compiled, counter = counted(model, backend, fullgraph=True, dynamic=True)
    for rows, half in (5, 3), (9, 20), (4, 7):
        arguments = randn(rows, 2 * half), randn(half)
        assert_like(with_gradients(compiled)(*arguments), with_gradients(model)(*arguments))
    assert counter.frame_count == 1


@full
def test_it_compiles_by_itself_and_the_report_says_where_it_runs():
    compiled, x = Compiled(square := opc.torch.function(lambda x: x * x), fullgraph=True), randn(3)
    assert_like(compiled(x), square(x))
    assert "it runs as a program of its own" in str(compiled.reports[0])


@full
def test_torch_func_works_inside_a_graph():
    cubed = opc.torch.function(lambda x, w: (x**3 * w).sum())
    each = torch.func.vmap(torch.func.grad(cubed), (0, None))
    compiled, x, w = Compiled(lambda x, w: each(x, w), fullgraph=True), randn(4, 3), randn(3)
    assert_like(compiled(x, w), 3 * x**2 * w)


@full
@pytest.mark.parametrize("backend", ["opc", "aot_eager"])
def test_a_float_that_changes_compiles_again_only_if_the_function_tests_it(backend):
    scaled = opc.torch.function(lambda x, k: x * k)
    compiled, counter = counted(lambda x, k: scaled(x, k) + 1, backend, fullgraph=True)
    x = randn(3).requires_grad_()
    for k in 0.5, 1.5, -2.5, 0.25:
        assert torch.autograd.grad(compiled(x, k).sum(), x)[0].tolist() == [k] * 3
    assert counter.frame_count == 2
    cut = opc.torch.function(lambda x, k: x[1:] if k > 0 else x)
    compiled, _ = counted(lambda x, k: cut(x, k) + 1, backend, fullgraph=True)
    assert [len(compiled(x, k)) for k in (0.5, 1.5, -2.5)] == [2, 2, 3]


@full
def test_a_module_that_is_an_argument_gets_its_gradients():
    applied, layer = opc.torch.function(lambda m, x: m.weight @ x), torch.nn.Linear(3, 2)
    Compiled(lambda x: applied(layer, x) + 1)(x := randn(3)).sum().backward()
    assert_like(layer.weight.grad, x.repeat(2, 1))
    with torch.no_grad():
        assert_like(Compiled(lambda x: applied(layer, x), fullgraph=True)(x), layer.weight @ x)


@full
@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is (deprecated|not supported)")
def test_torchscripts_tracer_is_refused_since_it_would_record_a_constant():
    with pytest.raises(opc.TraceError, match=r"use torch\.export"):
        torch.jit.trace(lambda x: opc.torch.function(np.sin)(x), randn(3))


class Pair(typing.NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class Weights:
    w: object
    k: float


@full
def test_records_arrays_and_functions_are_arguments():
    @opc.torch.function
    def layer(p, act, sizes, table, options):
        y = act(p.w * p.k).reshape(sizes) + table
        return Weights(y * options.k, 3.0), Pair(y.min(), [y.max(), None])

    def function(x):
        found, ends = layer(Weights(x, 2.0), np.tanh, [2, -1], SCALE, Weights(None, 0.5))
        return {"y": found.w * found.k + ends.low - ends.high[0]}

    compiled = Compiled(function, fullgraph=True)
    assert_like(*(with_gradients(run)(randn(6)) for run in (compiled, function)))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.steps, self.axis = 2.0, 2, 0
        self.register_buffer("w", torch.ones(3))

    @opc.torch.function
    def forward(self, x):
        return (x * self.gain * self.steps * self.w).sum(self.axis)


@full
def test_each_call_reads_the_state_and_only_a_new_shape_compiles_again():
    layer, x = Layer(), randn(2, 3).requires_grad_()
    compiled, counter = counted(lambda x: layer(x) + 1, fullgraph=True)
    for step in range(3):
        layer.gain, layer.steps = step + 0.5, step + 2
        y, expected = compiled(x), layer(x) + 1
        layer.gain = 7.0
        layer.w *= 2
        assert_like(*((z, torch.autograd.grad(z.sum(), x)) for z in (y, expected)))
    assert counter.frame_count == 1
    layer.axis = 1
    assert_like(compiled(x), layer(x) + 1)
    layer.w = torch.ones(5, 1, 3)
    assert_like(compiled(x), layer(x) + 1)


@full
def test_a_hook_that_saves_copies_is_told_what_to_leave_alone():
    square, x = opc.torch.function(lambda x: x * x), randn(3).requires_grad_()
    compiled, _ = counted(lambda x: square(x).sum(), fullgraph=True)

    def gradient(pack):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x):
            y = compiled(x)
        return torch.autograd.grad(y, x)[0]

    with pytest.raises(opc.TraceError, match="leave int64 tensors as they are"):
        gradient(torch.clone)
    assert_like(gradient(lambda x: x if x.dtype is torch.int64 else x.clone()), 2 * x)


@full
def test_a_graph_keeps_no_module_alive():
    layer = Layer()
    counted(lambda layer, x: layer(x), fullgraph=True)[0](layer, randn(2, 3))
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def changes_an_attribute(layer, x):
    layer.gain += 1
    return layer(x)


def replaces_a_buffer(layer, x):
    layer.w = layer.w * 2
    return layer(x)


def changes_a_global(layer, x):
    global OFFSET
    OFFSET = layer.steps
    return shifts(x)


def changes_a_list(layer, x):
    SHIFTS[0] = layer.steps = layer.steps + 1
    return shifts(x)


OFFSET, SHIFTS = 0, [0]
shifts = opc.torch.function(lambda x: x + OFFSET + SHIFTS[0])


def updates_a_buffer(layer, x):
    layer.w.mul_(2)
    y = layer(x)
    layer.w.add_(1)
    return y


@opc.torch.function
def counts(layer, x):
    layer.steps += 1
    return x * layer.steps


def passes_a_closure(layer, x):
    return applies(x, lambda v: v * layer.gain)


applies = opc.torch.function(lambda x, f: f(x))


@full
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (changes_an_attribute, "reads what the compiled code has changed"),
        (replaces_a_buffer, "reads what the compiled code has changed"),
        (changes_a_global, "reads what the compiled code has changed"),
        (changes_a_list, "reads what the compiled code has changed"),
        (updates_a_buffer, "updates a tensor that forward has captured"),
        (lambda layer, x: counts(layer, x) + 1, "has an effect"),
        (passes_a_closure, "closure"),
    ],
)
def test_what_a_graph_cannot_hold_breaks_it_and_stays_right(function, reason):
    x, outcomes = randn(2, 3), []
    for run in Compiled(function), function:
        layer = Layer()
        outcomes.append([run(layer, x) for _ in range(2)])
    assert_like(*outcomes)
    with pytest.raises(torch._dynamo.exc.Unsupported, match=reason):
        Compiled(function, fullgraph=True)(Layer(), x)


@full
def test_draws_and_captured_parameters_behave_as_outside_a_graph():
    noisy = opc.torch.function(lambda x: x * np.random.rand(3))
    compiled, x, outcomes = Compiled(lambda x: noisy(x + 1)), randn(3), []
    for run in compiled, lambda x: noisy(x + 1):
        np.random.seed(0)
        outcomes.append([run(x), run(x)])
    assert_like(*outcomes)
    w = randn(3).requires_grad_()
    scaled = opc.torch.function(lambda x: x * w)
    with pytest.raises(opc.DTypeError, match="captured tensor requires grad"):
        Compiled(lambda x: scaled(x + 1))(x)


class Exported(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(randn(4))

    def forward(self, x):
        return model(x, self.gain)


def exported(module, **options):
    rows = {"x": {0: torch.export.Dim("rows", min=3)}}
    return torch.export.export(module, (randn(5, 8),), dynamic_shapes=rows, **options)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=full)])
def test_an_exported_program_runs_and_trains_at_every_size(strict):
    program = exported(module := Exported(), strict=strict)
    for run in program.module(), program.run_decompositions().module():
        assert_like(*(with_gradients(each)(randn(11, 8)) for each in (run, module)))


@full
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_method_reads_its_modules_buffers(strict):
    layer, x = Layer(), randn(2, 3)
    layer.w = randn(3)
    exported = torch.export.export(torch.nn.Sequential(layer), (x,), strict=strict).module()
    assert_like(*(with_gradients(lambda x, f=f: {"y": f(x)})(x) for f in (exported, layer)))


@full
def test_an_export_refuses_the_derivatives_that_it_lacks():
    exported = torch.export.export(Layer(), (x := randn(2, 3),)).module()
    with pytest.raises(opc.TraceError, match="no derivative in forward mode"):
        torch.func.jvp(exported, (x,), (x,))
    with pytest.raises(opc.TraceError, match="no derivative in forward mode"):
        torch.func.grad(lambda x: exported(x).sum())(x)
    with forward_ad.dual_level():
        assert_like(exported(x), Layer()(x))
        with pytest.raises(opc.TraceError, match="no derivative in forward mode"):
            exported(forward_ad.make_dual(x, x))


@full
def test_a_saved_export_runs_in_a_process_without_the_function(tmp_path):
    torch.export.save(exported(module := Exported()), tmp_path / "model.pt2")
    torch.save((x := randn(7, 8), module(x)["y"]), tmp_path / "case.pt")
    code = f"""
import torch, opc.torch
x, y = torch.load({str(tmp_path / "case.pt")!r})
print(torch.equal(torch.export.load({str(tmp_path / "model.pt2")!r}).module()(x)["y"], y))"""
    assert python(code).stdout == "True\n"


@full
def test_an_export_refuses_draws_and_sizes_that_depend_on_data():
    class Calls(torch.nn.Module):
        def forward(self, x):
            return function(x)

    for plain, reason in (lambda x: x * np.random.rand(), "rand"), (lambda x: x[x > 0], "on data"):
        function = opc.torch.function(plain)
        with pytest.raises(opc.TraceError, match=reason):
            exported(Calls())
