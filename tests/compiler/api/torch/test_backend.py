import copy
import gc
import logging
import weakref

import pytest
import torch
from torch.nn import functional as F

import opc
import opc.torch
from benchmarks.models.networks import Transformer
from opc.compiler.api.torch import threads
from support import python
from support.tensors import (
    Compiled,
    assert_like,
    assert_like_eager,
    each,
    randn,
    with_gradients,
)


def train_beside_eager(device, dropout):
    torch.manual_seed(0)
    model = Transformer(words=50, length=12, width=32, heads=2, layers=1, dropout=dropout)
    models = model.to(device), copy.deepcopy(model)
    runs = Compiled(models[0], fullgraph=True), models[1]
    optimisers = [torch.optim.SGD(each.parameters(), 0.2, momentum=0.8) for each in models]
    tokens, losses = torch.randint(50, (4, 13), device=device), []
    for step in range(20):
        outcomes = []
        for run, each_model, optimiser in zip(runs, models, optimisers, strict=True):
            torch.manual_seed(step)
            optimiser.zero_grad()
            (loss := run(tokens[:, :-1], tokens[:, 1:])).backward()
            outcomes.append({"loss": loss} | {k: p.grad for k, p in each_model.named_parameters()})
            optimiser.step()
        assert_like(*outcomes, f"step {step}", rtol=1e-4, atol=1e-5)
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    return runs[0]


def test_a_transformer_trains_as_in_eager_mode_and_only_random_draws_stay_in_pytorch():
    compiled = train_beside_eager("cpu", dropout=0.1)
    assert compiled.left == {"bernoulli"}
    assert [(r.name, len(r.programs)) for r in compiled.reports] == [
        ("forward", 1),
        ("backward", 1),
    ]


def test_a_region_is_compiled_again_after_an_operator_is_replaced():
    compiled = Compiled(lambda x: x + x, dynamic=True)
    x = torch.tensor([100, 1], dtype=torch.int8)
    assert compiled(x).tolist() == [-56, 2]
    opc.register_op("add", opc.int8, body="out = a + b > 127 ? 127 : a + b;", replace=True)
    assert compiled(x).tolist() == [127, 2]
    assert compiled(x.repeat(3)).tolist() == [127, 2] * 3
    gc.collect()
    assert len(compiled.reports) == 1


@pytest.mark.every_target(gpu=True)
def test_tensors_on_a_gpu_train_there(host_target):
    if not host_target.startswith(("cuda", "hip")) or not torch.cuda.is_available():
        pytest.skip("it needs a real GPU, and a build of PyTorch for it")
    with torch.cuda.stream(torch.cuda.Stream()):
        compiled = train_beside_eager("cuda", dropout=0.1)
        assert all("dropout" in name or "attention" in name for name in compiled.left)
        x, y = randn(5, 7).cuda().T, randn(7, 5, dtype=torch.bfloat16).cuda()
        function = each("x.exp() + y", "y * 2", "(x.cpu() + 1).sum(0)", "x.cummax(0)[0] * 2")
        assert_like_eager(function, x, y, left={"_to_copy", "cummax"})
    assert all("cpu" not in repr(program) for r in compiled.reports for program in r.programs)


def test_the_backend_is_found_by_name_and_says_what_it_left_to_pytorch(caplog):
    def model(x, w):
        return (x.relu() + w).cummax(1)[0].sigmoid() * 2

    x, w = randn(2, 3, 9), randn(9)
    with caplog.at_level(logging.INFO, "opc.torch"):
        assert_like(torch.compile(model, backend="opc")(x, w), model(x, w))
    where = f"{__file__}:{model.__code__.co_firstlineno + 1}"
    report = opc.torch.reports()[-1]
    assert str(report) == (
        "inference: 2 kernel(s) in 2 region(s), and 1 call(s) left to PyTorch\n"
        f"  1 x aten.cummax.default at {where}: opc lacks it"
    )
    assert str(report) in caplog.messages
    assert report.programs[0].kernels[0].lines == (where,)


def test_reports_name_what_never_reached_the_backend():
    def looping(x):
        for _ in range(2):
            x = x + x.sum().item()
        return x

    def model(x, word):
        if x.sum() > len(word):
            return looping(x)
        return x

    def at(function, offset):
        return f"{__file__}:{function.__code__.co_firstlineno + offset}"

    with torch._dynamo.config.patch(recompile_limit=1):
        compiled = Compiled(model)
        compiled(torch.ones(3), "a"), compiled(torch.ones(3), "b")
    missed = [x for report in compiled.reports if report.name == "python" for x in report.fallbacks]
    reasons = {(x.operator, x.line): x.reason for x in missed}
    assert len(reasons) == len(missed) == 4
    assert reasons["graph break", at(model, 1)] == "Data-dependent branching"
    assert "item()" in reasons["graph break", at(looping, 2)]
    assert "item()" in reasons["skipped frame of looping", at(looping, 2)]
    assert reasons["recompile limit of model", at(model, 0)].endswith("was word == 'a'")
    assert str(compiled.reports[0]) == (
        "python: 1 place(s) that never reached opc\n"
        f"  1 x graph break at {at(model, 1)}: Data-dependent branching"
    )
    assert_like_eager(lambda x: x + 1, randn(3))
    assert "python" not in [report.name for report in opc.torch.reports()]


def test_programs_are_freed_with_pytorchs_graphs():
    compiled = assert_like_eager(lambda x: x + 1, randn(3))
    program = weakref.ref(compiled.reports[0].programs[0])
    del compiled
    torch.compiler.reset()
    gc.collect()
    assert program() is None


def test_options_for_another_backend_are_refused():
    with pytest.raises(Exception, match="takes no mode"):
        torch.compile(lambda x: x + 1, backend=opc.torch.backend, mode="max-autotune")(randn(3))


def test_without_pytorch_the_error_names_the_extra():
    code = (
        "import sys, opc; assert 'torch' not in sys.modules; sys.modules['torch'] = None; opc.torch"
    )
    assert "pip install 'opc[torch]'" in python(code, check=False).stderr


def test_what_opc_cannot_compute_exactly_is_left_with_its_reason():
    function = each(
        "(x * 1j).abs() + 1", "y // (y + 1)", "x.cummax(-1)[0] * 2", "x.view(torch.int32) + 1"
    )
    compiled = assert_like_eager(
        function, randn(5), torch.arange(5), left={"mul", "abs", "div", "cummax", "view"}
    )
    assert "the backend takes no torch.complex64" in str(compiled.reports[0])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(randn(5), torch.arange(5) - 1)


def test_random_draws_are_eagers_own_in_eagers_order():
    def function(x):
        late = torch.bernoulli(x.sigmoid().cummax(-1)[0] * 0.5)
        return late + torch.rand(9), F.dropout(x, 0.3) * torch.randn_like(x)

    compiled, outcomes = Compiled(function), []
    for run in (compiled, function):
        torch.manual_seed(1)
        outcomes.append(run(randn(9)))
    assert_like(*outcomes)


def test_work_waits_for_the_region_that_needs_it():
    def function(x, w):
        early = w * 2
        return (x.exp().cummax(-1)[0] + early).sum()

    compiled = assert_like_eager(function, randn(64), randn(64), left={"cummax"})
    first, second = compiled.reports[0].programs
    assert "multiply" not in first.ir() and "multiply" in second.ir()


def test_views_and_lone_copies_make_no_region():
    function = each("x.T[1:]", "x.T.contiguous()", "torch.zeros(3)")
    compiled = assert_like_eager(function, randn(3, 4), left={"clone"})
    assert not compiled.reports[0].programs


def test_results_have_the_strides_and_aliases_of_eager_mode():
    def function(x, y, z):
        a = x * 2 + z
        return a, a[1:, 0], y.exp() + 1, y[1], a.as_strided((3,), (2,), 1) + 1

    x = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    y, z = randn(6, 9)[1::2, 2:].T, randn(5).expand(4, 5)
    a, part, b, row, _ = assert_like_eager(function, x, y, z, left={"as_strided"})(x, y, z)
    assert part.data_ptr() == a[1:].data_ptr() and row.data_ptr() == y[1].data_ptr()
    assert b._base is None
    assert x.untyped_storage().resizable()


def test_an_operator_may_give_other_strides_and_dtypes_than_it_promised():
    @torch.library.custom_op("opc_tests::transposed", mutates_args=())
    def transposed(x: torch.Tensor) -> torch.Tensor:
        return x.T.contiguous().T.double()

    transposed.register_fake(torch.empty_like)
    compiled, x = Compiled(lambda x: transposed(x) + x), randn(3, 4)
    assert_like(compiled(x), x + x)


def test_inputs_are_updated_in_their_own_memory():
    def function(x, y, z):
        old = x.cummax(-1)[0]
        x.mul_(2).add_(y[0])
        y[1:, ::2] = y[:-1, ::2] + 1
        z.copy_(old)
        return x, x + z

    compiled, outcomes = Compiled(function), []
    for run in (compiled, function):
        arguments = randn(4), randn(4, 3).T, randn(9)[1::2]
        results = run(*arguments)
        assert results[0] is arguments[0] and all(x._version for x in arguments)
        outcomes.append((results, arguments))
    assert_like(*outcomes)
    assert compiled.left == {"cummax"}


def test_inputs_that_overlap_are_updated_as_in_eager_mode():
    def function(a, b):
        a.add_(1)
        return a * b

    compiled, outcomes = Compiled(function), []
    for run in (compiled, function):
        x = randn(9)
        outcomes.append((run(x[1:], x[:-1]), x))
    assert_like(*outcomes)


def test_a_convolutional_network_trains_and_keeps_its_running_statistics():
    layers = torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3), torch.nn.ReLU(inplace=True)
    model = torch.nn.Sequential(*layers, torch.nn.MaxPool2d(2), torch.nn.Flatten())
    models, compiled, outcomes = (model, copy.deepcopy(model)), Compiled(model), []
    for run, owner in zip((compiled, models[1]), models, strict=True):
        for seed in range(2):
            (y := run(randn(4, 2, 6, 6, seed=seed))).mul_(y.detach().sign()).mean().backward()
        outcomes.append((y, dict(owner.state_dict()), [p.grad for p in owner.parameters()]))
    assert_like(*outcomes)
    assert not compiled.left


def test_weights_are_read_on_every_call():
    layer, x = torch.nn.Linear(8, 8), randn(4, 8)
    compiled = Compiled(layer)
    with torch.inference_mode():
        compiled(x)
        layer.weight.data.mul_(-3)
        assert_like(compiled(x), layer(x))
    assert len(compiled.reports) == 1


def test_one_program_serves_every_size_and_number():
    def function(x, y, n, scale):
        flat = torch.cat([x, x[1:]]).flatten()[:-n]
        steps = torch.arange(n) * x.shape[0] / x.shape[1] ** 0.5
        return flat.cumsum(0), steps + y[-n:], x.softmax(0) * scale, x.new_ones(n // 2 + 2) + n

    compiled = Compiled(function, dynamic=True, fullgraph=True)
    for rows, columns, n, scale in [(5, 7, 4, 0.5), (9, 3, 6, 1.5), (70, 33, 20, -2.0)]:
        arguments = randn(rows, columns), randn(2 * rows + 40)[::2], n, scale
        assert_like(compiled(*arguments), function(*arguments))
    assert [len(report.programs) for report in compiled.reports] == [1]
    assert not compiled.left


@pytest.mark.full
def test_a_transformer_trains_on_any_batch_and_length_with_one_compilation():
    model = Transformer(words=50, length=40, width=32, heads=2, layers=1, dropout=0)
    compiled = Compiled(model, dynamic=True, fullgraph=True)
    for shape in [(3, 7), (5, 31), (2, 18)]:
        tokens, labels = torch.randint(50, shape), torch.randint(50, shape)
        losses = [run(tokens, labels) for run in (compiled, model)]
        assert_like(*((y, torch.autograd.grad(y, list(model.parameters()))) for y in losses))
    assert [len(report.programs) for report in compiled.reports] == [1, 1]
    assert not compiled.left


@pytest.mark.full
def test_sizes_that_depend_on_data_are_left_to_pytorch():
    function = each("(x * 2)[x > 0].exp().sum() + x", "x * (x > 0).sum().item()")
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        compiled = Compiled(function, fullgraph=True)
        for seed in range(3):
            assert_like(compiled(randn(9, seed=seed)), function(randn(9, seed=seed)))
    assert "a size depends on data" in str(compiled.reports[0])


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # From PyTorch's tracing of cond.
def test_checkpoints_autocast_and_branches_work():
    def function(x, y):
        with torch.autocast("cpu", torch.bfloat16):
            h = torch.utils.checkpoint.checkpoint(lambda x: (x @ y).tanh(), x, use_reentrant=False)
        return {"h": h, "branch": torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1}

    compiled = Compiled(function, fullgraph=True)
    arguments = randn(4, 6), randn(6, 6)
    assert_like(
        *(with_gradients(run)(*arguments) for run in (compiled, function)), rtol=0.02, atol=0.02
    )
    assert compiled.left == set()


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is (deprecated|not supported)")
def test_an_optimisers_step_compiles():
    outcomes = []
    for wrap in (Compiled, lambda step: step):
        weights = [randn(5, 3).requires_grad_(), randn(7).requires_grad_()]
        step = wrap(torch.optim.AdamW(weights, 0.1).step)
        for seed in range(3):
            for w in weights:
                w.grad = randn(*w.shape, seed=seed + 1)
            step()
        outcomes.append(weights)
    assert_like(*outcomes)


@pytest.mark.full
def test_kernels_run_on_pytorchs_threads_and_start_none():
    code = """
import os, torch
torch.set_num_threads(3)
x = torch.randn(300, 1000)
f = torch.compile(lambda x: (x.tanh() * 2).cummax(-1)[0] + 1, backend="opc")
expected = (x.tanh() * 2).cummax(-1)[0] + 1
f(x[:2].clone()), torch.compiler.reset()
before = set(os.listdir("/proc/self/task"))
assert all(torch.allclose(f(x), expected, atol=1e-6) for _ in range(20))
print(len(set(os.listdir("/proc/self/task")) - before))"""
    assert python(code, OPC_NUM_THREADS="4").stdout == "0\n"


def test_borrowed_threads_give_the_same_bits_and_are_given_back():
    x, function = randn(301, 1003).numpy(), opc.jit(lambda x: opc.nn.softmax(x).sum(0))
    expected = function(x)
    before = threads.borrow()
    found = {function(x).tobytes() for _ in range(20)}
    assert (threads.give_back(before), before) == (torch.get_num_threads(), 0)
    assert found == {expected.tobytes()}


def test_a_gradient_of_zeros_with_no_memory_passes_through_beside_a_tensor_with_gaps():
    x, gapped = randn(3).requires_grad_(), randn(6)[::2]
    Compiled(lambda x, y: x * y + 1)(x, gapped).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("expression", "indices"),
    [
        ("x.select_scatter(y[0], 0, z) + 1", (-2, 3)),
        ("x.slice_scatter(y, 0, z, z + 2) + 1", (3, -4)),
    ],
)
def test_a_dynamic_index_of_a_write_may_change_its_sign(expression, indices):
    compiled = Compiled(function := each(expression), dynamic=True)
    for index in indices:
        arguments = randn(8), randn(2, seed=1), index
        assert_like(compiled(*arguments), function(*arguments))
    assert not compiled.left
