"""Each of the GPU's plans, at the sizes and alignments that choose it."""

import dataclasses
import re

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from xdsl.parser import Parser

import opc
from benchmarks.workloads import SUITE, WORKLOADS
from opc.dialects import text
from opc.dialects.attributes import parse_expr
from opc.passes.gpu import schedule
from opc.runtime import targets
from support import assert_like_numpy, assert_same, normal, seeds
from support.matmuls import assert_exact
from support.updates import RandomUpdates

pytestmark = pytest.mark.every_target(gpu=True, sampled=2)
both_warps = pytest.mark.every_target(gpu=True)


def whole(*shape, dtype="f4"):
    """Numbers whose sums are exact in any order."""
    return (normal(*shape) * 9).round().astype("i8").astype(dtype)


@pytest.mark.parametrize("seed", seeds(8, 30))
def test_random_updates_of_long_axes_match_numpy(seed):
    program = RandomUpdates(80_000 + seed, longer=(100, 256, 701))
    mine, theirs = program.arguments(), program.arguments()
    assert_same([*opc.jit(program)(*mine), *mine], [*program(*theirs), *theirs], repr(program))


@pytest.mark.parametrize(
    "line",
    [
        "x -= x.max(1, keepdims=True)",
        "x -= x.max(0)",
        "x *= x[:, :1]",
        "x[:, 1:] += x[:, :-1]",
        "x += x[::-1]",
        "x[:, :90] += x[:, :90].T",
        "x[:, 0] += x.sum(1)",
        "top += x.max(1); x -= top[:, None]",
        "x -= top[:, None]; top[:] = x.sum(1)",
    ],
)
def test_an_update_in_place_never_races_with_another_threads_read(line):
    exec(f"def update(x, top): {line}", names := {})
    for shape in ((90, 96), (90, 1500)):
        mine, theirs = ([whole(*shape, dtype="i4"), whole(90, dtype="i4")] for _ in range(2))
        opc.jit(names["update"])(*mine), names["update"](*theirs)
        assert_same(mine, theirs, str(shape))


def rows(x):
    top = x.max(1, keepdims=True)
    return (x - top) * x.sum(1, keepdims=True), x.argmin(1), (x * top).sum(0), x.argmax(0)


@pytest.mark.parametrize("dtype", ["f4", "i1", "f8"])
@pytest.mark.parametrize(
    "shape",
    [(700, 5), (300, 24), (130, 256), (67, 1000), (33, 1061), (3, 8192), (2, 33_000)],
    ids=str,
)
def test_a_team_of_any_size_shares_a_row(shape, dtype):
    x = whole(*shape, dtype=dtype) // 4
    assert_like_numpy(rows, x)
    assert_like_numpy(rows, np.asfortranarray(x))


@both_warps
def test_one_program_serves_rows_in_registers_and_rows_too_long_for_them():
    program = opc.compile(rows, "f32[n,m]")
    for shape in ((40, 1024), (5, 4096), (3, 4100), (9, 1023), (70, 2), (1, 1), (2, 20_000)):
        x = whole(*shape) // 4
        assert_same(program(x), rows(x), str(shape))


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
@pytest.mark.parametrize("shape", [(64, 128), (100, 36), (131, 77)], ids=str)
def test_transposes_go_through_shared_memory(shape, dtype):
    a, b = whole(*shape, dtype=dtype), whole(*shape[::-1], dtype=dtype)
    assert "OPC_SHARED(" in assert_like_numpy(lambda a, b: a + b.T, a, b).programs[0].source
    symbolic = opc.compile(lambda a, b: a + b.T, f"{a.dtype}[n,m]", f"{a.dtype}[m,n]")
    assert_same(symbolic(a, b), a + b.T)


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"), [("f32", 256, 128), ("f32", 250, 121), ("f64", 128, 16)]
)
def test_the_largest_tiles_of_a_matmul(dtype, rows, columns, host_target, monkeypatch, tmp_path):
    def layers(a, b, bias):
        return a @ b + bias, (a[:, 1:] @ b[1:]) // 3 % 5

    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    if model := targets.SIMULATED.get(host_target):  # With one compute unit, the largest tiles win.
        monkeypatch.setitem(targets.SIMULATED, host_target, dataclasses.replace(model, cores=1))
    specs = f"{dtype}[{rows},48]", f"{dtype}[48,{columns}]", f"{dtype}[{columns}]"
    assert "OPC_SHARED(" in assert_exact(layers, specs, [{}], host_target).source


@pytest.mark.parametrize("depth", ["2048", "1100", "k"])
def test_a_deep_matmul_with_few_tiles_is_summed_in_runs(depth, host_target):
    sizes = [{"k": k} for k in (0, 5, 1024, 1300)] if depth == "k" else [{}]
    specs = f"f32[{depth},20]", f"f32[{depth},30]"
    assert len(assert_exact(lambda a, b: a.T @ b + 1, specs, sizes, host_target).kernels) > 1


def test_tiles_never_outgrow_shared_memory():
    xs = [whole(40, 40, dtype="f8") + k for k in range(12)]
    source = assert_like_numpy(lambda *xs: sum(x.T for x in xs), *xs).programs[0].source
    lengths = re.findall(r"OPC_SHARED\(f64, \w+, (\d+)\)", source)
    assert 0 < 8 * sum(map(int, lengths)) <= 48 << 10


@pytest.mark.parametrize("name", [name for name in SUITE if name != "swiglu_mlp"])
def test_workloads_are_right_on_views_that_are_not_aligned(name, host_target):
    workload = WORKLOADS[name]
    arrays = workload.inputs(40, 1024)
    exact = workload.formula(np, *(x.astype("f8") if x.dtype.kind == "f" else x for x in arrays))
    jitted = opc.jit(lambda *xs: workload.formula(opc, *xs))
    flat = [opc.to_device(np.append(x.flat[0], x), host_target) for x in arrays]
    shaped = opc.jit(
        lambda *xs: jitted(*(x.reshape(y.shape) for x, y in zip(xs, arrays, strict=True)))
    )
    for found in (jitted(*arrays), shaped(*(x[1:] for x in flat))):
        pairs = zip(found, exact, strict=True) if isinstance(exact, tuple) else [(found, exact)]
        for actual, wanted in pairs:
            actual = actual.numpy() if isinstance(actual, opc.DeviceArray) else actual
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-4)


@both_warps
def test_members_wait_for_each_other_when_pieces_add_into_one_row():
    def column_sums(x):
        return (np.concatenate([x[:, 3:], -x[:, :3]], 1) * x.sum(1, keepdims=True)).sum(0)

    for width in (20, 2000):
        program, x = opc.compile(column_sums, f"i64[n,{width}]"), whole(70, width, dtype="i8")
        assert_same(program(x), column_sums(x))
        assert "kernel.barrier" in program.ir("kernel")


def test_a_short_scatter_of_rows_takes_a_thread_for_each_column():
    def add_rows(table, at, rows):
        np.add.at(table := table.copy(), at, rows)
        return table

    at = np.arange(60) * 7 % 5
    (program,) = assert_like_numpy(add_rows, whole(5, 300), at, normal(60, 300)).programs
    assert len(program.kernels) == 2 and "on one thread" not in program.explain()


def test_a_scatter_of_integers_takes_a_thread_for_each_value():
    def counts(table, at, rows):
        np.add.at(table, at[:90], rows)
        return np.bincount(at, minlength=7)

    mine, theirs = ([whole(7, 30, dtype="i4"), np.arange(9000) ** 2 % 7] for _ in range(2))
    jitted, rows = opc.jit(counts), whole(90, 30, dtype="i4") << 26
    assert_same([jitted(*mine, rows), *mine], [counts(*theirs, rows), *theirs])
    assert jitted.programs[0].explain().count("adding atomically") == 2
    mine[1][-1] = theirs[1][-1] = 7
    assert_same([jitted(*mine, rows), *mine], [counts(*theirs, rows), *theirs])
    mine[1][-1] = -1
    with pytest.raises(ValueError, match="negative"):
        jitted(*mine, rows)


@pytest.mark.parametrize(("name", "dtype"), [("i32", "i4"), ("u64", "u8")])
def test_each_block_adds_into_its_own_copy_of_a_small_table(name, dtype):
    def counts(table, at, rows):
        np.add.at(table, at, rows)
        return np.bincount(at)

    program = opc.compile(counts, f"{name}[k,3]", "i64[n]", f"{name}[n,3]")
    assert program.explain().count("shared memory") == 2
    for places, n in ((1, 1), (7, 9001), (1400, 20_000), (4096, 5000), (4097, 5000)):
        at, rows = (places - 1 - np.arange(n) ** 2) % places, whole(n, 3, dtype=dtype) << 26
        mine, theirs = (whole(places, 3, dtype=dtype) for _ in range(2))
        assert_same([program(mine, at, rows), mine], [counts(theirs, at, rows), theirs])
    with pytest.raises(IndexError):
        program(mine[:9].copy(), at, rows)


def test_a_row_that_fills_the_largest_team_stays_in_registers():
    program, x = opc.compile(opc.nn.softmax, "f32[n,20000]"), whole(2, 20_000) // 4
    np.testing.assert_allclose(program(x), softmax(x, -1), 1e-5)
    assert "keeping rows in registers" in program.explain()


@both_warps
def test_a_long_unaligned_row_is_read_once():
    program, x = opc.compile(opc.nn.softmax, "f32[300,50257]"), whole(1, 50_257) // 4
    assert program.ir("kernel").count("kernel.load %x ") == 1
    program = opc.compile(opc.nn.softmax, "f32[n,50257]")
    np.testing.assert_allclose(program(x), softmax(x, -1), 1e-5)


def test_a_row_too_long_for_registers_is_read_once_for_its_maximum_and_sum():
    kernels = opc.compile(lambda x: opc.nn.logsumexp(x, -1), "f32[512,131072]").ir("kernel")
    assert len(re.findall(r"kernel.load %x .* aligned", kernels)) == 1


@pytest.mark.parametrize("length", [17 * 4096, 70_001])
def test_such_a_row_may_have_masked_runs_infinities_and_nans(length):
    def both(x):
        return opc.nn.softmax(x), opc.nn.logsumexp(x, -1)

    x = normal(6, length) * 9
    x[1, 5000:], x[2], x[3, 9000], x[4, -1], x[5, -1] = -np.inf, -np.inf, np.inf, np.nan, 200
    with np.errstate(all="ignore"):
        exact = softmax(x.astype("f8"), -1), logsumexp(x.astype("f8"), -1)
    for found, wanted in zip(opc.jit(both)(x), exact, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-37)


@pytest.mark.parametrize("spec", ["f32[n,m]", "f32[9,m]"])
def test_symbolic_rows_stay_in_registers_when_they_are_not_aligned(spec):
    variants = opc.compile(opc.nn.softmax, spec).ir("kernel").split("kernel.parallel")[1:]
    assert [variant.count("kernel.load %x ") for variant in variants] == [1, 1, 3]
    assert [" lanes 4 " in variant for variant in variants] == [True, False, False]


def test_batches_of_steps_reach_the_end_of_any_row():
    def scaled(x, w):
        return (x * w - x.max(1, keepdims=True)) * w + (x > 3).sum(1, keepdims=True)

    program = opc.compile(scaled, "i32[n,m]", "i32[m]")
    assert "_batch" in program.ir("kernel")
    for m in (1, 1001, 2047, 2048, 2049, 4092, 4095, 4097, 6144, 6145, 9000):
        x, w = whole(2, m, dtype="i4"), whole(m, dtype="i4")
        assert_same(program(x, w), scaled(x, w), str(m))


@both_warps
def test_a_whole_team_agrees_on_the_sign_of_zero():
    x = np.where(normal(8, 2000) > 0, np.float32(0), np.float32(-0.0))
    for columns in (20, 2000):
        signs = opc.jit(lambda x: np.copysign(x + 1, x.max(1, keepdims=True)))(x[:, :columns])
        assert (signs == signs[:, :1]).all()


def test_a_long_search_finds_the_first_extreme_or_nan():
    x = whole(2, 70_000)
    x[0, [40_001, 69_999]], x[1, [9, 50_000]] = 99, np.nan
    assert_like_numpy(lambda x: (x.argmax(1), x.argmin(1), x[0].astype("u1").argmax()), abs(x))


@pytest.mark.parametrize(("limit", "value"), [("MOST_BLOCKS", 3), ("NARROW", 0)])
def test_more_blocks_than_a_grid_holds_and_64_bit_indices(limit, value, monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(schedule, limit, value)
    x = whole(200, 1000)
    program = assert_like_numpy(lambda x: (*rows(x), x.T + 1, -x[:, 1:]), x).programs[0]
    kernels = program.ir("kernel")
    assert (
        "narrow" not in kernels
        if value == 0
        else set(re.findall(r"chunks (\d+)", kernels)) <= set("123")
    )


def test_indices_are_narrow_only_while_they_fit():
    def count_from(x, start):
        return x + opc.arange(start, start + x.shape[0])

    program, x = opc.compile(count_from, "i64[n]", "int"), np.zeros(600, "i8")
    assert "narrow" in program.ir("kernel")
    for start in (5, 2**31 - 300, -(2**31) - 9, 2**40):
        assert_same(program(x, start), np.arange(start, start + 600))


def test_an_empty_array_launches_nothing():
    def both(x):
        return np.pad(x, ((0, 0), (1, 1))) * 2, x.T + 1, x - x.sum(1, keepdims=True)

    program, x = opc.compile(both, "f32[n,m]"), np.zeros((0, 40), "f4")
    assert_same(program(x), both(x))
    chunks = re.findall(r"chunks (.*?) threads", program.ir("kernel"))
    sizes = [parse_expr(Parser(text.context(), count)) for count in chunks]
    assert sizes and all(size.evaluate({"n": 0, "m": 40}) == 0 for size in sizes)


def test_names_that_mean_something_to_a_gpu_compiler_are_only_names():
    names = "this, threadIdx, NULL, new, item, first, exchange, is_fast, threads, member"
    function = eval(f"lambda {names}: ({names.replace(', ', ' + ')}).sum(1)")
    assert_like_numpy(function, *(whole(3, 2000) + k for k in range(10)))


def test_bytes_times_one_byte_survive_gcc_keeping_a_vector_on_the_stack():
    assert_like_numpy(lambda a, b: b * a, np.arange(33, dtype="u1"), np.array([3], "u1"))


def test_columns_and_several_axes_are_reduced_in_stages():
    def stages(x):
        cube = x[:8192].reshape(16, 4, 8, 16, 16)
        centred = cube - cube.max((3, 4), keepdims=True)
        return x.sum(0), x.argmax(0), centred.sum((0, 3, 4)), cube.min((0, 1, 2)), centred

    assert_like_numpy(stages, whole(66_001, 16) // 4)
    program = opc.compile(lambda x: (x.sum(0), x.T.max(1)), "i32[n,m]")
    for shape in ((1, 1), (8193, 3), (300, 70)):
        x = whole(*shape, dtype="i4")
        assert_same(program(x), (x.sum(0), x.T.max(1)), str(shape))


@pytest.mark.parametrize("length", [192, 128, 256, pytest.param(131, marks=pytest.mark.full)])
def test_a_large_fourier_transform_takes_whole_butterflies(length):
    program = opc.compile(lambda z: np.fft.ifft(z, axis=1), f"c128[n,{length},2]")
    assert "graph.barrier" in program.ir("fused")
    z = normal(3, length, 4).astype("f8").view("c16")
    np.testing.assert_allclose(program(z), np.fft.ifft(z, axis=1), 0, 1e-14)
