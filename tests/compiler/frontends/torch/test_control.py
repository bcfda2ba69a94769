"""`torch.cond` and `torch.while_loop` against eager mode."""

import pytest
import torch

from support.tensors import Compiled, assert_like, assert_like_eager, randn, with_gradients

# From PyTorch's tracing of cond.
pytestmark = pytest.mark.filterwarnings("ignore:The .grad attribute")


def test_branches_and_loops_are_in_one_region_with_what_is_around_them():
    def halve(steps, v):
        halved = torch.cond(v.max() > 2, lambda: v * torch.tensor([0.5, 0.25, 0.5]), lambda: -v)
        return steps + 1, halved

    def function(x, table, at):
        looked_up = torch.cond(at.max() < len(table), lambda: table[at].T, lambda: (x * len(x)).T)
        steps, y = torch.while_loop(lambda _, v: v.abs().max() > 2, halve, (at[0] * 0, x * 30))
        return looked_up + 1, steps, y

    compiled = Compiled(function, fullgraph=True)
    x, table, at = randn(4, 3), randn(5, 3), torch.tensor([4, 0, 1, 1])
    for arguments in (x, table, at), (x / 1000, table, at + 1):
        assert_like(compiled(*arguments), function(*arguments))
    ((program,),) = (report.programs for report in compiled.reports)
    assert compiled.left == set()
    assert "graph.while" in program.ir("graph")


@pytest.mark.full
def test_one_program_takes_either_side_of_a_branch_on_sizes():
    def function(x):
        n, m = x.shape
        tests = n > 4, n != m, 2 * n <= m
        return [torch.cond(test, torch.sin, torch.cos, (x,)) for test in tests]

    compiled = Compiled(function, fullgraph=True, dynamic=True)
    for x in randn(5, 3), randn(4, 4), randn(4, 8):
        assert_like(compiled(x), function(x))
    assert (len(compiled.reports), compiled.left) == (1, set())


@pytest.mark.full
def test_gradients_pass_through_either_side():
    def function(x, y):
        return {"z": torch.cond(x.sum() > 0, lambda: (x * y).sin(), lambda: x.exp()) * 2}

    compiled = Compiled(function, fullgraph=True)
    for x in randn(4, 3).abs(), -randn(4, 3).abs():
        assert_like(with_gradients(compiled)(x, randn(3)), with_gradients(function)(x, randn(3)))
    assert compiled.left == set()


@pytest.mark.full
def test_what_opc_cannot_compile_whole_stays_in_pytorch():
    def function(x):
        ordered = torch.cond(x.sum() > 0, lambda: x.cummax(0).values + 1, lambda: -x)
        shorter = torch.cond(x.sum() > 0, lambda: x[1:] + 1, lambda: -x)
        _, y = torch.while_loop(lambda k, _: k < 3, lambda k, v: (k + 1, v + k), (0, x))
        return ordered * 2, shorter, y

    compiled = assert_like_eager(function, randn(5).abs(), left={"cond", "while_loop"})
    assert "its body has aten.cummax.default, and opc lacks it" in str(compiled.reports[0])
