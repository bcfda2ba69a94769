"""Each row of docs/limits.md, and that the compiler's work below them is linear."""

import cProfile
import itertools
import re
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import opc
from benchmarks.scaling import GRAPHS
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.cli import main
from opc.runtime import limits, targets
from support import assert_like_numpy, assert_same, normal, python

# Each is an expression, and some words of its error.
TOO_MUCH = {
    "opc.compile(abs, 'f32[' + '1,' * 64 + '1]')": "64 axes",
    "opc.compile(lambda x: x[(None,) * 64], 'f32[n]')": "64 axes",
    "opc.compile(function('f32[' + '1,' * 64 + '1]'))": "64 axes",
    "opc.compile(function('f32[' + '1,' * 10**6 + '1]'))": "64 axes",
    "opc.compile(lambda x: x.reshape((1,) * 10**6), 'f32[1]')": "64 axes",
    "opc.compile(lambda x: np.broadcast_to(x, (1,) * 10**6), 'f32[1]')": "64 axes",
    "opc.compile(lambda x: list(x), 'f32[1000000000]')": "200,000 operations",
    "opc.compile(lambda x: np.stack([x] * 10**6), 'f32[3]')": "200,000 operations",
    "opc.compile(function('f32[n]', 'graph.guard that [n >= 1] ' * 200_001))": "200,000 operations",
    "opc.compile(opc.unstack, 'f32[1000000000]')": "200,000 operations",
    "opc.compile(lambda x: np.split(x, 10**9), 'f32[1000000000]')": "200,000 operations",
    "opc.compile(lambda x: np.diff(x, 10**9), 'f32[n]')": "200,000 operations",
    "opc.compile(function('f32[]', '%y = graph.abs %x : f32[]\\n' * 200_001))": "200,000 operat",
    "opc.compile(' ' * ((512 << 20) + 1))": "512 MiB",
    "opc.compile(function('f32[' + '(' * 65 + 'n' + ')' * 65 + ']'))": "nested too deeply",
    "opc.compile('builtin.module {' * 10**7)": "nested too deeply",
    "opc.compile(function('f32[' + '- ' * 10**5 + 'n]'))": "nested too deeply",
    "opc.compile(abs, 'f32[' + '(' * 65 + 'n' + ')' * 65 + ']')": "nested too deeply",
    "opc.compile(abs, 'f32[' + 'n+' * 2048 + 'n]')": "4096 characters",
    "opc.compile(abs, 'f32[' + '*'.join(f'(n{k}+1)' for k in range(40)) + ']')": "10,000 terms",
    "opc.compile(function('f32[' + 'n+' * 10**6 + 'n]'))": "10,000 terms",
    "opc.compile(lambda x: reduce(mul, [x.shape[0]] * 10**6), 'f32[n]')": "1,000 factors",
    "opc.compile(function('f32[' + 'n' * 100_001 + ' floordiv 2]'))": "100,000 characters",
    "opc.compile(abs, 'f32[n,m,n' + '//m' * 65 + ']')": "64 nested divisions",
    "opc.jit(lambda x: opc.zeros((2**40, 2**40)) + x)(np.ones(1))": "64 bits",
    "opc.jit(lambda x: x[:, None] * x)(np.ones(10**5))": "out of memory",
}


def test_past_each_limit_there_is_a_limit_error_within_2_gib():
    """Each attempt is killed after a few seconds of CPU time, which load changes little."""
    code = f"""if True:
        import resource, signal, numpy as np, opc
        from functools import reduce
        from operator import mul
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        opc.compile(abs, "f32[n]", target="cpu:aarch64")  # For the imports.
        def function(kind, body=""):
            return "graph.func @f(%x: " + kind + ") {{" + body + "graph.return %x }}"
        for attempt in {list(TOO_MUCH)}:
            signal.setitimer(signal.ITIMER_VIRTUAL, 3)
            try:
                print("no error from", eval(attempt))
            except opc.LimitError as error:
                print(repr(error))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        assert opc.jit(abs)(-np.ones(1)) == 1"""
    printed = python(code, OPENBLAS_NUM_THREADS="1", OPC_NUM_THREADS="2").stdout.splitlines()
    for (attempt, words), said in zip(TOO_MUCH.items(), printed, strict=True):
        assert re.match(r"(Limit|OutOfMemory)Error", said) and words in said, attempt


def test_an_unrolled_loop_that_never_ends_stops_at_the_limit_on_operations(monkeypatch):
    def forever(x):
        for _ in itertools.count():
            x = x + x

    monkeypatch.setattr(limits, "OPERATIONS", 100)
    with pytest.raises(opc.LimitError, match=r"100 operations(.|\n)*x = x \+ x"):
        opc.compile(forever, "f32[n]")


def test_loops_calls_and_state_stop_at_their_limits(monkeypatch):
    def nest(x, depth, total):
        for i in range(len(x)):
            total = nest(x, depth[1:], total) if depth else total + x[i]
        return total

    def forever(x):
        return forever(x)

    def draws(x):
        for _ in itertools.count():
            time.time()

    traced = to_graph(lambda x: nest(x, "." * (limits.NESTED_LOOPS - 1), x[0]), ["f32[n]"], {})
    assert sum(op.name == "graph.for" for op in traced.module.walk()) == limits.NESTED_LOOPS
    with pytest.raises(opc.LimitError, match="nest 12 deep"):
        opc.compile(lambda x: nest(x, "." * limits.NESTED_LOOPS, x[0]), "f32[n]")
    with pytest.raises(RecursionError):
        opc.compile(forever, "f32[n]")
    monkeypatch.setattr(limits, "OPERATIONS", 100)
    with pytest.raises(opc.LimitError, match="100 reads, writes and calls"):
        opc.jit(draws)(normal(3))


def test_a_number_that_waits_for_the_program_may_be_doubled_again_and_again():
    def doubled(x):
        number = float(x[0])
        for _ in "." * 60:
            number = number + number
        return number

    assert opc.jit(doubled)(np.ones(1)) == 2.0**60


def test_a_file_that_is_too_long_is_not_read(tmp_path):
    with open(path := tmp_path / "long.mlir", "wb") as file:
        file.truncate(1 << 40)
    result = CliRunner().invoke(main, ["emit", str(path)], catch_exceptions=False)
    assert result.exit_code and "512 MiB" in result.stderr


def test_what_is_just_within_the_limits_compiles():
    spec = f"f32[{'(' * 63}n{')' * 63}{',1' * 63}]".ljust(limits.SPEC_LENGTH)
    x = normal(5).reshape(5, *[1] * 63)
    assert_same(opc.compile(abs, spec)(x), abs(x))


@pytest.mark.full
def test_loops_and_branches_may_nest_as_deeply_as_brackets():
    def nested(depth):
        heads = ("graph.for i{} < 1 {{", "graph.if that [n >= {}] {{")
        opening = " ".join(heads[k % 2].format(k) for k in range(depth))
        inside = 'graph.raise error "KeyError"' + " graph.yield }" * depth
        return f"graph.func @f(%x: f32[n]) version 4 {{ {opening} {inside} graph.return %x }}"

    program = opc.compile(nested(limits.NESTING - 2))
    assert_same(program(normal(3)), normal(3))
    assert program.explain() and program.ir("kernel")
    with pytest.raises(KeyError):
        program(normal(99))
    with pytest.raises(opc.LimitError, match="nested too deeply"):
        opc.compile(nested(5000))


def test_brackets_in_strings_and_comments_are_not_nesting():
    guard = f'graph.guard that [n >= 1] why "{"(" * 99}" // {"[" * 99}\n'
    program = opc.compile(f"graph.func @f(%x: f32[n]) {{ {guard} graph.return %x }}")
    assert_same(program(normal(3)), normal(3))


def test_the_page_states_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            assert f"{value:,}" in page or f"{value / (1 << 20):g} MiB" in page, name


@pytest.mark.parametrize("depth", [80, pytest.param(1500, marks=pytest.mark.full)])
def test_a_write_through_deeply_nested_slices(depth):
    def write(x):
        view = x = x * 2
        for _ in range(depth):
            view = view[1:]
        view[::2] = 1
        return x

    assert_like_numpy(write, normal(depth + 9))


def test_with_many_arguments_of_one_type_a_result_may_still_overwrite_any():
    xs = [normal(9, seed=seed) for seed in range(70)]
    expected = [np.cumsum(x[::-1] > 0, dtype="f4") for x in xs[:-1]] + [xs[-1] + 1]
    function = opc.jit(
        lambda xs: [np.cumsum(x[::-1] > 0, dtype="f4") for x in xs[:-1]] + [xs[-1] + 1]
    )
    function(xs, out=[*xs[1:-1], xs[0], xs[-1]])
    assert_same([*xs[1:-1], xs[0], xs[-1]], expected)


def calls_to_compile(function, specs):
    """Unlike time, this is the same on every run."""
    with cProfile.Profile() as profile:
        traced = to_graph(function, specs, {})
        driver.graph_of(traced, targets.host())
        traced.module.verify()
        driver.generate(traced.module, targets.host())
        traced.module.verify()
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "concat"])
def test_ten_times_the_operations_take_at_most_twelve_times_the_work(name, monkeypatch):
    """A concat is left out: until it fills a kernel, finding its pieces takes n log n."""
    monkeypatch.delenv("OPC_VERIFY")
    calls_to_compile(*GRAPHS[name](16))  # For the imports.
    few, many = (calls_to_compile(*GRAPHS[name](count)) for count in (192, 1920))
    assert many <= 12 * few
