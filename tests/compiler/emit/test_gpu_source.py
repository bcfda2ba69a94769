"""HIP and CUDA source: how it reads, and that its scalars mean what the CPU's vectors do."""

import re
from functools import reduce

import numpy as np
import pytest
from scipy import special

import opc
from benchmarks.workloads import WORKLOADS
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.emit import library, scalars
from opc.dialects.operators import ROWS
from opc.runtime import targets
from opc.runtime.types import dtypes
from support import RUNNABLE, assert_same, interesting

VENDORS = ["hip:gfx942", "cuda:sm_90"]

FORMULAS = {
    "glu": (
        lambda g, x, r: WORKLOADS["glu_backward_add"].formula(opc, g, x, r),
        *("f16[64,512]", "f16[64,1024]", "f16[64,1024]"),
    ),
    "softmax": (opc.nn.softmax, "f32[64,4096]"),
    "layer_norm": (opc.nn.layer_norm, "bf16[n,4096]", "bf16[4096]", "bf16[4096]"),
    "transpose": (lambda x, y: x.T + y, "f32[512,512]", "f32[512,512]"),
    "matmul": (lambda a, b: a @ b, "f32[512,512]", "f32[512,512]"),
}


def source_of(function, *specs, target):
    return driver.generate(to_graph(function, specs, {}).module, targets.parse(target)).source


@pytest.mark.parametrize("target", VENDORS)
@pytest.mark.parametrize("name", FORMULAS)
def test_a_kernel_has_typed_pointers_scalars_and_only_the_helpers_that_it_uses(name, target):
    source = source_of(*FORMULAS[name], target=target)
    kernel = source[source.index("\ntypedef struct {\n") :]
    assert re.search(r"const b?f(16|32) \*", kernel) and "char" not in kernel
    assert not re.search(r"\dx1\b|GCC|\bv\d+\b", source)
    for helper in re.findall(r"^OPC_IN\w+ \w+ \*?(\w+)\(", source, re.MULTILINE):
        assert source.count(f"{helper}(") > 1


@pytest.mark.parametrize("parts", [2, 4])
@pytest.mark.parametrize("columns", ["1024", "4*m"])
def test_the_gradients_of_separate_slices_are_not_added_to_zeros(parts, columns):
    def gated(x):
        return np.sum(reduce(np.multiply, [np.tanh(part) for part in np.split(x, parts, 1)]))

    source = source_of(opc.grad(gated), f"f32[64,{columns}]", target="hip:gfx942")
    assert not re.search(r"\+ 0\.0f|\b0\.0f \+", source)


def test_slices_that_overlap_or_leave_gaps_still_sum_their_gradients():
    parts, expected = [np.s_[1:3], np.s_[6:], np.s_[4:5], np.s_[2:7], np.s_[:1]], np.zeros(9)
    for k, part in enumerate(parts):
        expected[part] += 2**k
    gradient = opc.grad(lambda x: sum(2**k * x[part].sum() for k, part in enumerate(parts)))
    assert_same(opc.compile(gradient, "f64[9]")(np.ones(9)), expected)


@pytest.mark.parametrize("target", VENDORS)
def test_no_helper_has_a_vector_of_one_lane_or_speaks_of_gcc(target):
    names = [f"opc_{name}_{dtype}" for name in [*ROWS, "philox"] for dtype in ("f64", "f32", "u64")]
    known = []
    for name in names:
        try:
            known.append(library.helpers_for(f"{name}x4", targets.parse(target)))
        except LookupError:
            continue
    assert len(known) > 100 and not re.search(r"\dx1\b|GCC", "".join(known))


@pytest.mark.parametrize(
    ("template", "scalar"),
    [
        ("M m = a < b & c;", "M m = -(a < b) & c;"),
        ("M m = (a > 1) ^ (b + 1 == c);", "M m = -(a > 1) ^ -(b + 1 == c);"),
        ("return f(a, (M)(a != a));", "return f(a, -(a != a));"),
        ("return opc_select_V(a < b, a, b);", None),
        ("for (k = 0; k < 4; k++) if (k >= n) x = k > 1 ? 1e-3f : 0; /* a < b */", None),
        ("x = (U)f(x) >> 1;", "x = __builtin_bit_cast(U, f(x)) >> 1;"),
        ("x = (V)(n + 1);", "x = __builtin_bit_cast(V, n + 1);"),
        ("n = (U)opc_splat_V(1);", "n = __builtin_bit_cast(U, (T)1);"),
        ("x = opc_f(opc_splat_V(a), opc_splat_V(b + 1) * x);", "x = opc_f(a, (T)(b + 1) * x);"),
    ],
)
def test_a_scalars_comparisons_give_masks_and_its_casts_keep_bits(template, scalar):
    assert scalars.rewrite(template, 32) == (scalar or template)


def test_a_template_that_c_would_promote_needs_a_scalar_definition():
    with pytest.raises(LookupError, match="a scalar needs its own opc_as_i32_V"):
        library.helpers_for("opc_as_i32_u8", targets.parse("hip"))


def every_operation(x, y):
    dtype = dtypes.from_numpy(x.dtype)
    x, y = np.broadcast_arrays(x, y)
    rows = (row for row in ROWS.values() if dtype.kind in row.kinds and not dtype.is_half)
    results = [r.ufunc(*(x, y)[: r.ufunc.nin]) for r in rows]
    if dtype.is_integer:
        results += [(x * y > y) & (-x < y), *(x >= end for end in dtype.limits)]
    if dtype.kind == "f":
        results += [np.nextafter(x, y), special.ndtri(x)]
    return *results, np.where(x < y, x, y), *(x.astype(to.numpy) for to in dtypes.REAL)


@pytest.mark.full
@pytest.mark.skipif("cpu:x86-64-v3" not in RUNNABLE, reason="it takes the same routines as a GPU")
@pytest.mark.parametrize("step", [-1, 1], ids=["scalars", "vectors"])
@pytest.mark.parametrize("dtype", dtypes.REAL, ids=str)
@pytest.mark.every_target(gpu=True, sampled=2)
def test_every_operation_gives_the_cpus_bits(dtype, step, host_target, monkeypatch):
    values = np.resize(interesting(dtype.numpy), 48)
    x, y = values[:, None], values[::step]
    expected = opc.jit(every_operation, target="cpu:x86-64-v3")(x, y)
    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_same(opc.jit(every_operation, target=host_target)(x, y), expected)


def negations(x, y):
    """Each is a 16-bit negation to a compiler, and is then used where its sign matters."""
    wide, unsigned = x.astype(np.int32), x.astype(f"u{x.itemsize}")
    forms = -x, abs(x), 0 - x, x * -1, ~x + 1, x // -1, np.where(x < 0, -x, x), -wide, -unsigned
    forms = [form.astype(x.dtype) for form in forms] + [np.negative(-x).astype(np.int16)]
    return [(z < y, np.maximum(z, y), z >> 3, z.astype(np.float32)) for z in forms]


@pytest.mark.parametrize("step", [-1, 1], ids=["scalars", "vectors"])
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.every_target(gpu=True, sampled=2)
def test_the_negative_of_a_narrow_integers_least_value_wraps_around(dtype, step):
    x, y = np.resize(interesting(np.dtype(dtype)), 64)[::step], np.arange(64, dtype=dtype)
    with np.errstate(over="ignore"):
        expected = negations(x, y)
    assert_same(opc.jit(negations)(x, y), expected)


@pytest.mark.every_target(gpu=True, sampled=2)
def test_a_narrow_minimum_can_be_compared_with_its_operand():
    def tested(x):
        zero = x - x
        return np.minimum(zero, 100) == 0, np.minimum(x, 100) == x + zero

    x = np.arange(128, dtype=np.uint16)
    assert_same(opc.jit(tested)(x), tested(x))
