"""Device source under the vendors' own compilers, and what the binaries then hold."""

import os
import re
import subprocess
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pytest
from scipy import special

import opc
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import SIZES, SUITE, WORKLOADS
from fuzz.graphs import checks, recipes
from fuzz.graphs.graph import Graph
from fuzz.setups import Setup
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.toolchain import device_toolchains
from opc.dialects.operators import ROWS
from opc.runtime import targets
from opc.runtime.types import dtypes
from support import assert_same, interesting, python

REAL = ["hip:gfx90a", "hip:gfx942", "hip:gfx1100", "cuda:sm_90"]
AMD = [*REAL[:3], "hip:gfx942 clang"]


def in_turn(cases, targets):
    """Each case with one of the targets, since a vendor's compiler takes a second or more."""
    return list(zip(cases, cycle(targets)))


def source_of(function, specs, target):
    return driver.generate(to_graph(function, specs, {}).module, targets.parse(target)).source


def workload_source(name, target, *, any_rows=False):
    def like(*shape):
        return np.broadcast_to(np.float32(1), shape)

    workload, rows = WORKLOADS[name], SIZES["L"][0]
    arrays = workload.make(like, *SIZES[workload.sizes[-1]])
    specs = [f"{x.dtype}{list(x.shape)}" for x in arrays]
    specs = [re.sub(rf"\b{rows}\b", "n", spec) for spec in specs] if any_rows else specs
    return source_of(lambda *xs: workload.formula(opc, *xs), specs, target)


def every_operation(x, y):
    """A 16-bit float has only its conversions, since it is computed as float32."""
    dtype = dtypes.from_numpy(x.dtype)
    rows = (row for row in ROWS.values() if dtype.kind in row.kinds and not dtype.is_half)
    casts = (x.astype(to.numpy) for to in dtypes.REAL)
    return *casts, opc.erf(x), np.nextafter(x, y), *(r.ufunc(*(x, y)[: r.ufunc.nin]) for r in rows)


@dataclass
class Binary:
    assembly: str
    spills: list[int]
    """For each kernel: the registers spilled, and the bytes of memory that a thread has."""

    @classmethod
    def of(cls, source, target, folder, *, clang=False):
        target = targets.parse(target)
        found = device_toolchains.Compilers.of(target).usable()
        toolchain = next(t for t in found if isinstance(t, device_toolchains.Clang) == clang)
        code, log = toolchain.build(source, target)
        assert "warning" not in log
        (path := folder / "kernels.bin").write_bytes(code)

        def read(*command):
            return subprocess.check_output([*command, path], text=True)

        if target.vendor == "cuda":
            spills = re.findall(r"(\d+) bytes (?:spill|stack frame)", log)
            return cls(read("nvdisasm"), list(map(int, spills)))
        notes = read("llvm-readelf", "--notes")
        spills = re.findall(r"\.(?:[sv]gpr_spill_count|private_segment_fixed_size): +(\d+)", notes)
        assert f".wavefront_size: {target.warp}" in notes or "_kernel(" not in source
        return cls(read("llvm-objdump", "-d"), list(map(int, spills)))

    def has(self, pattern):
        return bool(re.search(pattern, self.assembly))

    def count(self, pattern):
        return len(re.findall(pattern, self.assembly))

    def loads_in_flight(self):
        """How many loads from memory are issued between each wait and the next.

        NVIDIA's code has no instruction for that: it waits where it first uses a register.
        """
        runs, pending = [0], set()
        for line in self.assembly.splitlines():
            registers = re.findall(r"\bR\d+", line)
            # AMD's wait says how many may stay in flight, which may be all of this run.
            waits = any(int(left) < runs[-1] for left in re.findall(r"vmcnt\((\d+)\)", line))
            if re.search(r"global_load|\bLDG\b", line):
                runs[-1] += 1
                pending.update(registers[:1])
            elif waits or not pending.isdisjoint(registers[1:]):
                runs.append(0)
                pending.clear()
        return [run for run in runs if run]


WIDE_LOAD = r"global_load_(dwordx4|b128)|LDG(STS)?\.E(\.BYPASS)?\.128"


@pytest.mark.parametrize("name", ["rope", "add_transposed", "layer_norm_backward", "product"])
def test_the_simulators_run_the_vendors_own_source(name):
    def after_header(target):
        return workload_source(name, target).partition("*/")[2]

    assert after_header("gpu-sim:64") == after_header("hip:gfx942")
    assert after_header("gpu-sim:32") == after_header("cuda:sm_90")


def test_source_needs_no_toolchain_and_reads_like_the_cpus():
    code = "import opc.compiler.cli as cli; cli.main(%r)"
    arguments = ["emit", "opc:add", "--arg", "f32[n]", "--arg", "f32[n]", "--target", "hip:gfx942"]
    source = python(code % arguments, PATH="", ROCM_PATH="/absent", CC="absent").stdout
    assert ", x1_0 + x2_0, count);" in source and "#include" not in source


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "target"),
    sorted(
        {
            *in_turn(SUITE, ["cuda:sm_90"]),
            *in_turn(SUITE, AMD),
            *(("layer_norm_backward", target) for target in AMD),  # It keeps the most in registers.
        }
    ),
)
def test_a_workload_spills_nothing_and_loads_128_bits(name, target, tmp_path):
    target, _, option = target.partition(" ")
    binary = Binary.of(workload_source(name, target), target, tmp_path, clang=bool(option))
    assert binary.spills and not any(binary.spills)
    # The stencil's operands are views that are shifted by one element, and so never aligned.
    assert binary.has(WIDE_LOAD) or name == "stencil"


@pytest.mark.full
@pytest.mark.parametrize(("target", "team"), [("hip:gfx942", 1024), ("cuda:sm_90", 512)])
@pytest.mark.parametrize(
    ("function", "dtype"), [(opc.nn.softmax, "f32"), (opc.nn.log_softmax, "bf16")]
)
def test_a_long_unaligned_row_is_loaded_once_and_at_once(function, dtype, target, team, tmp_path):
    binary = Binary.of(source_of(function, [f"{dtype}[4096,50257]"], target), target, tmp_path)
    assert binary.spills and not any(binary.spills)
    runs = binary.loads_in_flight()
    assert sum(runs) == -(-50257 // team) and runs[0] >= 48


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
def test_rows_of_any_length_are_loaded_in_batches(target, tmp_path):
    binary = Binary.of(source_of(opc.nn.softmax, ["f32[n,m]"], target), target, tmp_path)
    assert binary.spills and not any(binary.spills)
    # A row in registers, aligned or not; and three sweeps over one that is too long.
    assert sorted(binary.loads_in_flight()) == [4, 8, 8, 8, 16]


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
def test_weights_are_loaded_in_batches_too(target, tmp_path):
    source = source_of(opc.nn.layer_norm, ["f32[n,m]", "f32[m]", "f32[m]"], target)
    binary = Binary.of(source, target, tmp_path)
    assert binary.spills and not any(binary.spills)
    assert min(binary.loads_in_flight()) >= 4


@pytest.mark.full
def test_no_store_of_a_row_waits_for_the_one_before(tmp_path):
    """On CDNA, loads and stores share the counter that `s_waitcnt` reads."""
    source = source_of(opc.nn.layer_norm, ["f32[4096,200001]", *["f32[200001]"] * 2], REAL[1])
    after_a_store = Binary.of(source, REAL[1], tmp_path).assembly.split("global_store")[1:-1]
    assert len(after_a_store) == 7 and not any("vmcnt(0)" in code for code in after_a_store)


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
def test_an_embeddings_gradient_adds_no_float_atomically(target, tmp_path):
    gradient = opc.grad(lambda table, at, grad: (table[at] * grad).sum())
    source = source_of(gradient, ["f32[50257,1024]", "i64[8192]", "f32[8192,1024]"], target)
    binary = Binary.of(source, target, tmp_path)
    assert binary.spills and not any(binary.spills)
    assert binary.has(WIDE_LOAD) and not binary.has(
        r"atomic_\w*(f32|cmpswap)|(RED|ATOM).*(F32|CAS)"
    )
    assert "item < 2097152;" in source  # A thread for each four elements of the gradient.


MATMULS = {
    "plain": (lambda a, b: a @ b, "f32[4096,4096]", "f32[4096,4096]"),
    "gate": (
        lambda x, a, b: opc.nn.silu(x @ a.T) * (x @ b.T),
        "f32[n,768]",
        *["f32[3072,768]"] * 2,
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
@pytest.mark.parametrize("name", MATMULS)
def test_a_matmul_spills_nothing_and_reads_shared_memory_128_bits_at_once(name, target, tmp_path):
    function, *specs = MATMULS[name]
    binary = Binary.of(source_of(function, specs, target), target, tmp_path)
    assert binary.spills and not any(binary.spills)
    assert binary.has(r"ds_read_b128|LDS\.128") and binary.has(r"v_\w*fma\w*_f32|FFMA")


MATRIX_INSTRUCTIONS = {
    "hip:gfx90a": r"v_mfma_f32_16x16x16{}",
    "hip:gfx942": r"v_mfma_f32_16x16x16_{}",
    "hip:gfx1100": r"v_wmma_f32_16x16x16_{}",
    "hip:gfx1201": r"v_wmma_f32_16x16x16_{}",
    "cuda:sm_80": r"HMMA\.16816\.F32",
    "cuda:sm_90": r"HGMMA\.64x\d+x16\.F32",
}

ON_MATRIX_CORES = {
    "plain": (lambda a, b: a @ b, "bf16[4096,4096]", "bf16[4096,4096]"),
    "gate": (MATMULS["gate"][0], "f16[n,768]", *["f16[3072,768]"] * 2),
    "convolution": (
        lambda x, w: opc.nn.conv(x, w, padding=1),
        "bf16[32,64,56,56]",
        "bf16[128,64,3,3]",
    ),
}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(("plain", target) for target in MATRIX_INSTRUCTIONS),
        *zip(cycle(["gate", "convolution"]), MATRIX_INSTRUCTIONS),
    ],
)
def test_16_bit_floats_take_matrix_cores_and_spill_nothing(name, target, tmp_path):
    function, *specs = ON_MATRIX_CORES[name]
    binary = Binary.of(source_of(function, specs, target), target, tmp_path)
    assert binary.spills and not any(binary.spills) and binary.has(WIDE_LOAD)
    assert binary.has(MATRIX_INSTRUCTIONS[target].format(specs[0].partition("[")[0]))


def causal_attention(q, k, v):
    scores, places = q @ k.mT / 11, np.arange(q.shape[-2])
    scores = np.where(places[:, None] >= places, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def attention_and_gradients(q, k, v, cotangent):
    result, back = opc.vjp(causal_attention, q, k, v)
    return result, *back(cotangent)


@pytest.mark.full
@pytest.mark.parametrize("target", MATRIX_INSTRUCTIONS)
def test_each_kernel_of_attention_takes_matrix_cores_and_spills_nothing(target, tmp_path):
    source = source_of(attention_and_gradients, ["bf16[32,4096,128]"] * 4, target)
    binary = Binary.of(source, target, tmp_path)
    assert binary.spills and not any(binary.spills) and not binary.has("v_accvgpr")
    kernels = re.split(r"(?m)^(?:\w+ <|\.text\.)\w+_kernel>?:", binary.assembly)[1:]
    instruction = MATRIX_INSTRUCTIONS[target].format("bf16")
    # One kernel only sums `cotangent * result` along each row.
    assert sorted(bool(re.search(instruction, each)) for each in kernels) == [False] + [True] * 4


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx908", "hip:gfx1030", "cuda:sm_75"])
def test_other_gpus_multiply_16_bit_floats_in_float32(target, tmp_path):
    function, *specs = ON_MATRIX_CORES["plain"]
    binary = Binary.of(source_of(function, specs, target), target, tmp_path)
    assert binary.has(r"v_\w*fma\w*_f32|FFMA") and not binary.has("mfma|wmma|HMMA")


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "target"),
    in_turn(["add", "glu_backward", "column_standardize", "softmax"], ["hip:gfx90a", "cuda:sm_90"]),
)
def test_sizes_at_run_time_keep_the_wide_loads(name, target, tmp_path):
    assert Binary.of(workload_source(name, target, any_rows=True), target, tmp_path).has(WIDE_LOAD)


@pytest.mark.full
@pytest.mark.parametrize("target", REAL)
def test_a_product_and_a_sum_round_twice(target, tmp_path):
    specs = ["f32[4096]", "f32[4096]", "f64[4096]", "f64[4096]"]
    source = source_of(lambda a, b, c, d: (a * b + a, c * d + c), specs, target)
    binary = Binary.of(source, target, tmp_path)
    assert binary.has(r"v_\w*mul_f32|FMUL") and binary.has(r"v_\w*mul_f64|DMUL")
    assert not binary.has(r"v_\w*(fma|mac|mad)\w*_f(32|64)|\b[FD]FMA|\.FTZ")


def glu_backward_in(dtype, target):
    specs = [f"{dtype}[4096,1024]", f"{dtype}[4096,2048]"]
    return source_of(lambda *xs: WORKLOADS["glu_backward"].formula(opc, *xs), specs, target)


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "hip:gfx1100"])
def test_float16_costs_only_the_hardwares_conversions(target, tmp_path):
    half, single = (Binary.of(glu_backward_in(x, target), target, tmp_path) for x in ("f16", "f32"))
    assert half.has("v_cvt_f32_f16") and half.has("v_cvt_f16_f32")
    # Its two variants take 8 and 4 elements at a time, and float32's take 4 and 4. An element
    # needs five conversions, and its two results must be packed.
    assert half.count(r"\tv_") / 12 <= single.count(r"\tv_") / 8 + 5 + 2


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_cuda_rounds_two_16_bit_floats_in_one_instruction(dtype, tmp_path):
    binary = Binary.of(glu_backward_in(dtype, "cuda:sm_90"), "cuda:sm_90", tmp_path)
    assert binary.has(rf"F2FP\.{dtype.upper()}\.F32\.PACK_AB R\d+, R\d+, R\d+")


@pytest.mark.full
@pytest.mark.parametrize("target", AMD[1:])
def test_no_arithmetic_is_merged_with_the_rounding_to_float16(target, tmp_path):
    """LLVM's `v_fma_mixlo_f16` loses a product's -0.0, and its float16 division is not exact."""
    target, _, option = target.partition(" ")
    source = source_of(lambda a, b: (a * b, a / b, np.sqrt(a), np.exp(a)), ["f16[64]"] * 2, target)
    binary = Binary.of(source, target, tmp_path, clang=bool(option))
    assert set(re.findall(r"\tv_(\w+?)_f16", binary.assembly)) <= {"cvt", "cvt_f32", "pack_b32"}


@pytest.mark.parametrize("target", targets.SIMULATED)
def test_16_bit_floats_round_as_in_numpy_at_every_tie(target):
    def convert(half, brain, single, double):
        narrowed = (x.astype(to.dtype) for x in (single, double) for to in (half, brain))
        return half.astype("f4"), brain.astype("f4"), *narrowed

    half, brain = (np.arange(1 << 16, dtype="u2").view(x.numpy) for x in (dtypes.F16, dtypes.BF16))
    with np.errstate(all="ignore"):
        ties = np.concat([(x[1:].astype("f8") + x[:-1].astype("f8")) / 2 for x in (half, brain)])
        ties = np.concat([ties, [65520, -65520, 1e38, np.inf]])
        single, double = (
            np.concat([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
            for x in (ties.astype("f4"), ties)
        )
        expected = convert(half, brain, single, double)
    found = opc.jit(convert, target=target)(half, brain, single, double)
    assert_same(found[:-1], expected[:-1])
    # ml_dtypes rounds a float64 twice.
    assert_same(found[-1], opc.jit(lambda x: x.astype(brain.dtype))(double))


@pytest.mark.full
@pytest.mark.parametrize("target", [*AMD, "hip:gfx1201"])
def test_a_rows_reduction_takes_dpp_and_one_barrier(target, tmp_path):
    target, _, option = target.partition(" ")
    source = source_of(opc.nn.softmax, ["f32[4096,4096]"], target)
    binary = Binary.of(source, target, tmp_path, clang=bool(option))
    reductions = 2 * 2  # A maximum and a sum, in each of two variants.
    assert binary.count(r"s_barrier\b|s_barrier_wait") == reductions
    assert not binary.has("ds_bpermute|ds_swizzle")
    assert binary.count(r"_dpp |v_permlanex16") == 8 * reductions  # One for each halving of 256.


@pytest.mark.full
@pytest.mark.parametrize(
    ("function", "specs"),
    [(opc.nn.softmax, ["f32[4096,4096]"]), (causal_attention, ["bf16[32,1024,64]"] * 3)],
    ids=["softmax", "attention"],
)
def test_a_whole_warp_shuffles_without_comparing_masks(function, specs, tmp_path):
    binary = Binary.of(source_of(function, specs, "cuda:sm_90"), "cuda:sm_90", tmp_path)
    assert binary.has("SHFL") and not binary.has("MATCH")


@pytest.mark.full
def test_a_row_that_is_loaded_under_guards_is_not_copied_between_registers(tmp_path):
    binary = Binary.of(source_of(opc.nn.softmax, ["f32[n,m]"], REAL[1]), REAL[1], tmp_path)
    assert binary.count("v_mov_b64") < 40 and binary.has("v_pk_fma_f32")


# Between them, each vendor's integers have every width and both signs.
@pytest.mark.full
@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        *in_turn(["bool", "i8", "u64", "f16", "f64"], ["cuda:sm_90"]),
        *in_turn(["u16", "i32", "bf16", "f32"], ["hip:gfx1100"]),
    ],
)
def test_every_operation_compiles(dtype, target, tmp_path):
    source = source_of(every_operation, [f"{dtype}[n]:strided"] * 2, target)
    assert Binary.of(source, target, tmp_path).assembly


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "target"),
    in_turn(
        ["escape_times", "sparse_times_vector", "pair_forces", "edit_distance"], [REAL[1], REAL[3]]
    ),
)
def test_a_program_with_loops_compiles(name, target, tmp_path):
    program = PROGRAMS[name]
    source = source_of(program.function, program.arguments(), target)
    assert "for (i64" in source and Binary.of(source, target, tmp_path).assembly


@pytest.mark.full
@pytest.mark.parametrize("seed", range(6))
def test_random_programs_compile(seed, tmp_path):
    graph = Graph.of(seed)
    source = source_of(graph, graph.arguments(), target := REAL[seed % 2 * 2 + 1])
    assert bool(Binary.of(source, target, tmp_path).spills) == ("_kernel(" in source)


@pytest.fixture
def as_cpp(monkeypatch):
    """The simulator takes CUDA source as C++, with the vector type that NVRTC would see."""
    monkeypatch.setenv("CC", "g++ -x c++")


@pytest.mark.full
@pytest.mark.parametrize("seed", range(2))
def test_cudas_vector_type_gives_numpys_bits(seed, as_cpp):
    checks.check(list(map(Graph, recipes.draw(400 + seed))), Setup("gpu-sim:32"))


@pytest.mark.full
def test_cudas_vector_type_serves_draws_and_special_functions(as_cpp):
    def each(x, key):
        draws = opc.random.normal(key, x.shape), opc.random.categorical(key, x.reshape(-1, 4))
        return *draws, special.gamma(x), special.gammaln(x), special.digamma(x), special.erfinv(x)

    x, key = np.linspace(-30.1, 30, 64), opc.random.key(1)
    found = opc.jit(each, target="gpu-sim:32")(x, key)
    for actual, expected in zip(found[2:], each(x, key)[2:], strict=True):
        np.testing.assert_allclose(actual, expected, 1e-13)
    assert_same(found[:2], each(x, key)[:2])


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["i8", "u64", "bf16", "f64"])
def test_cudas_vector_type_means_what_gccs_does(dtype, as_cpp, monkeypatch):
    x, y = (a.ravel() for a in np.meshgrid(*[interesting(dtypes.spelled(dtype).numpy)] * 2))
    as_struct = opc.jit(every_operation, target="gpu-sim:32")(x[::-1], y[::-1])
    monkeypatch.delenv("CC")
    assert_same(as_struct, opc.jit(every_operation, target="gpu-sim:32")(x[::-1], y[::-1]))


CHECKED = """
import numpy as np, opc
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import WORKLOADS
for name in %r:
    workload = WORKLOADS[name]
    jitted = opc.jit(lambda *xs: workload.formula(opc, *xs), target=%r)
    for size in ((40, 1024), (37, 1090)):
        arrays = workload.inputs(*size)
        wide = (x.astype("f8") if x.dtype.kind == "f" else x for x in arrays)
        exact = workload.formula(np, *wide)
        found = jitted(*arrays)
        for pair in zip(found, exact) if isinstance(exact, tuple) else [(found, exact)]:
            np.testing.assert_allclose(*pair, 1e-4, 1e-4, err_msg=name)
"""


@pytest.mark.full
@pytest.mark.parametrize("target", targets.SIMULATED)
def test_the_workloads_are_clean_under_asan_and_ubsan(target):
    pairs = in_turn((name for name in SUITE if name != "swiglu_mlp"), targets.SIMULATED)
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    done = python(
        CHECKED % ([name for name, each in pairs if each == target], target),
        timeout=600,
        CC="gcc -fsanitize=address,undefined -fno-sanitize-recover=all",
        LD_PRELOAD=runtime,
        ASAN_OPTIONS="detect_leaks=0",
        PYTHONPATH=os.getcwd(),
    )
    assert done.stderr == ""
