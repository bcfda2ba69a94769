"""The kernels of matmuls, on each side of every size that they may block by."""

import random

import numpy as np
import pytest

import opc
from opc.runtime.types import dtypes
from support import normal, python
from support.arrays import relaid
from support.expressions import whole_numbers
from support.matmuls import arguments, assert_equal, assert_exact, assert_fills, marked, named

pytestmark = pytest.mark.every_target(sampled=True)
full = pytest.mark.full

FEW = [(1, 1, 1), (7, 19, 17), (0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 300, 70), (50, 130, 67)]
SOME = [*FEW, (3, 401, 131), (13, 1, 65), (67, 9, 1), (97, 770, 81), (530, 33, 523)]
"""Rows, depth and columns."""

MANY = [
    *SOME,
    *((m, 37, 70) for m in (*range(2, 18), 47, 48, 49, 96, 255, 256, 257, 512, 513, 1030)),
    *((m, k, 35) for m in (1, 13) for k in (2, 3, 15, 16, 127, 128, 129, 256, 257, 384, 385, 2100)),
    *((m, 21, n) for m in (1, 13) for n in (2, 3, 7, 8, 15, 16, 31, 32, 33, 48, 63, 64, 513, 1100)),
    (600, 800, 600),
]
PAIR = "f32[m,k]", "f32[k,n]"


def matmul(a, b):
    return a @ b


@pytest.mark.every_target(instruction_sets=True, clang=True)
def test_one_program_serves_every_size(host_target):
    assert_exact(matmul, PAIR, named("mkn", MANY, host_target), host_target)


@pytest.mark.parametrize(
    "sizes",
    marked(
        [
            *("1 300 131", "3 130 67", "50 390 67", "67 40 1", "9 1 33", "1 77 1", "4 0 5"),
            *("0 4 5", "4 5 0", "2 2 2", "6 128 64", "8 33 3", "96 256 128", "515 20 70"),
        ],
        quick=7,
    ),
)
def test_sizes_that_are_compiled_in(sizes, host_target):
    m, k, n = sizes.split()
    assert_exact(matmul, [f"f32[{m},{k}]", f"f32[{k},{n}]"], [{}], host_target)


@pytest.mark.parametrize("shape", marked(["m 130 67", "1 k n", "m k 3", "4 k n", "m 2 n"], 2))
def test_some_sizes_are_compiled_in(shape, host_target):
    m, k, n = shape.split()
    specs = f"f32[{m},{k}]", f"f32[{k},{n}]"
    assert_exact(matmul, specs, named("mkn", SOME, host_target), host_target)


@pytest.mark.parametrize(
    "dtype", marked(["f64", "i8", "i32", "bool", "u8", "i16", "u16", "u32", "i64", "u64"], 4)
)
def test_each_dtype_is_exact_and_integers_wrap_around(dtype, host_target):
    def draw(*shape, dtype, seed):
        rng = np.random.default_rng(seed)
        if dtype.kind in "iu":
            return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, True)
        # These floats have more digits than float32 does.
        return rng.random(shape) < 0.05 if dtype.kind == "b" else rng.integers(1 << 20, size=shape)

    specs = f"{dtype}[m,k]", f"{dtype}[k,n]"
    program, kind = opc.compile(matmul, *specs, target=host_target), dtypes.spelled(dtype).numpy
    for sizes in named("mkn", SOME, host_target):
        a, b = (x.astype(kind) for x in arguments(specs, sizes, draw))
        assert_fills(program, [a, b], [a @ b], str(sizes))


def test_a_count_of_true_pairs_does_not_wrap_around():
    assert opc.matmul(np.ones((2, 65536), bool), np.ones((65536, 2), bool)).all()


@pytest.mark.parametrize("dtype", marked(["bf16", "f16"], 1))
def test_16_bit_floats_are_summed_in_float32_and_rounded_once(dtype, host_target):
    specs = f"{dtype}[m,k]", f"{dtype}[k,n]"
    program = opc.compile(lambda a, b: a * a @ (b * b) - 1000, *specs, target=host_target)
    for sizes in named("mkn", SOME, host_target):
        a, b = arguments(specs, sizes)
        wide = np.square(a, dtype="f4") @ np.square(b, dtype="f4") - 1000
        assert_equal(program(a, b), wide.astype(a.dtype), str(sizes))


@pytest.mark.parametrize("rows", [1, 13])
def test_rounding_errors_stay_small_however_deep(rows, host_target):
    program = opc.compile(matmul, f"f32[{rows},k]", "f32[k,19]", target=host_target)
    a, b = normal(rows, 3000), normal(3000, 19)
    assert (abs(program(a, b) - a.astype("f8") @ b) < 1e-6 * (abs(a) @ abs(b))).all()
    depth = 1 << (18 if host_target == "cpu" else 12)
    total = program(np.full((rows, depth), 0.1, "f4"), np.ones((depth, 19), "f4"))
    np.testing.assert_allclose(total, depth / 10, 1e-4)


def test_a_deep_matmul_takes_any_number_of_rows_though_few_are_likely():
    program = opc.compile("""
        graph.func @f(%a: f32[n, k], %b: f32[k, 128]) version 1 hints [n = 64] {
          %0 = graph.matmul %a, %b : f32[n, 128]
          graph.return %0
        }""")
    # The last two have room for only one run, and for none.
    for rows, depth in (
        (0, 5000),
        (3, 0),
        (3, 100),
        (5, 4096),
        (5, 9001),
        (4100, 4100),
        (8200, 2050),
    ):
        a, b = whole_numbers(rows, depth), whole_numbers(depth, 128)
        assert_equal(program(a, b), a @ b)


def test_nan_and_infinity_reach_their_own_row_and_column_only(host_target):
    a, b = whole_numbers(13, 131), whole_numbers(131, 67)
    a[12, 130], a[0, 0], b[130, 66], b[64, 3] = np.inf, np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    assert_equal(opc.compile(matmul, *PAIR, target=host_target)(a, b), expected)


def test_a_producer_does_not_fill_the_padding_with_its_value_at_zero(host_target):
    def function(a, b):
        return (1 / np.maximum(abs(a), 1) + 1) @ (1 / (abs(b) + (b == 0) * 4) + 1)

    assert_exact(function, PAIR, named("mkn", FEW, host_target), host_target)


FORMS = {
    "transposed right": (lambda a, b: a @ b.T, "f32[m,k]", "f32[n,k]"),
    "transposed left and result": (lambda a, b: (a.T @ b).T, "f32[k,m]", "f32[k,n]"),
    "batches that broadcast": (matmul, "f32[2,1,m,k]", "f32[3,k,n]"),
    "one right for a batch": (matmul, "f32[3,m,k]", "f32[k,n]"),
    "bias and residual": (
        lambda a, b, bias, rest: np.maximum(a @ b + bias, 0) + rest,
        *(*PAIR, "f32[n]", "f32[m,n]"),
    ),
    "gate": (lambda a, b, c: np.maximum(a @ b, 0) * (a @ c), *PAIR, "f32[k,n]"),
    "several results": (lambda a, b: (y := a @ b, y > 0, y.astype("i2") + 1, a * 2), *PAIR),
    "casts": (lambda a, b: (a @ b).astype("f8"), "i8[m,k]", "f32[k,n]"),
    "gathers": (lambda a, b, i: a[i % 5] @ b, "f32[5,k]", "f32[k,n]", "i32[m]"),
    "joined along the depth": (
        lambda a, b, c: np.concatenate([a, c], 1) @ b,
        *("f32[m,k]", "f32[k+3,n]", "f32[m,3]"),
    ),
    "joined results": (lambda a, b: np.concatenate([a @ b, a], 1), *PAIR),
    "halves of a result": (
        lambda a, b: np.multiply(*np.split(a @ b, 2, 1)),
        *("f32[m,k]", "f32[k,2*n]"),
    ),
    "reductions of a result": (lambda a, b: ((y := a @ b) - y.sum(1)[:, None], y.sum(0)), *PAIR),
    "a chain": (lambda a, b, c: (a @ b % 3) @ c + a, *PAIR, "f32[n,k]"),
    "heads": (
        lambda a, b: (a @ b).reshape(a.shape[0], 3, b.shape[1] // 3).transpose(1, 0, 2) * 2,
        *("f32[m,k]", "f32[k,3*n]"),
    ),
    "vectors": (lambda a, b, v: (a @ v, v @ b, v @ v), *PAIR, "f32[k]"),
    # The others are left to the full suite.
    "both transposed": (lambda a, b: a.T @ b.T, "f32[k,m]", "f32[n,k]"),
    "one left for a batch": (matmul, "f32[m,k]", "f32[3,k,n]"),
    "a batch of run-time length": (matmul, "f32[m,5,k]", "f32[m,k,7]"),
    "with itself": (lambda a: a @ a.T, "f32[m,k]"),
    "reversed": (lambda a, b: (a[::-1, ::-1] @ b[::-1, ::-1])[::-1], *PAIR),
    "every other": (lambda a, b: a[::2, ::2] @ b[::2, 1::2], *PAIR),
    "part of a result": (lambda a, b: (a @ b)[1:, ::3], *PAIR),
    "padded": (lambda a, b: np.pad(np.pad(a, 1) @ np.pad(b, 1, constant_values=2), 1), *PAIR),
    "rolled": (lambda a, b: np.roll(a, 1, 0) @ np.roll(b, 2, 1), *PAIR),
    "joined operands": (lambda a, b: np.vstack([a, -a]) @ np.hstack([b, b + 1]), *PAIR),
    "broadcast operands": (
        lambda a, u, v: (np.broadcast_to(u, a.shape) @ np.outer(u, v), a @ np.ones_like(a).T),
        *("f32[m,k]", "f32[k]", "f32[n]"),
    ),
    "gathered columns": (lambda a, b, i: a @ b[:, i % 5], "f32[m,k]", "f32[k,5]", "i64[n]"),
    "a gathered result": (lambda a, b, i: (a @ b)[:, i % 5], "f32[m,k]", "f32[k,5]", "i64[n]"),
    "masks made of indices": (lambda a, b: np.tril(np.triu(a) @ np.tril(b, 3), 2), *PAIR),
    "a reduced operand": (lambda a, b: (a - a.sum(1)[:, None] % 3) @ (b - b.sum(0) % 3), *PAIR),
    "a sum of matmuls": (lambda a, b, c, d: a @ b + c @ d, *PAIR, "f32[m,9]", "f32[9,n]"),
    "two dtypes": (lambda a, b: (a @ b) * (a.astype("i4") @ b.astype("i4")), *PAIR),
    "a transposed residual": (lambda a, b, c: a @ b + c.T, *PAIR, "f32[n,m]"),
    "a broadcast result": (lambda a, b, c: (a @ b) * c, *PAIR, "f32[3,1,1]"),
    "a result and its mirror": (lambda a, b: (y := a @ b) - y.T, "f32[m,k]", "f32[k,m]"),
    "a matmul on the right": (lambda a, b, c: a @ (b @ c), "f32[m,k]", "f32[k,9]", "f32[9,n]"),
    "merged heads": (
        lambda a, b: a.transpose(1, 0, 2).reshape(a.shape[1], b.shape[0]) @ b,
        *("f32[3,m,k]", "f32[3*k,n]"),
    ),
    "one sum of it all": (lambda a, b: (a @ b % 2).sum(), *PAIR),
}


@pytest.mark.parametrize("name", marked(FORMS, 16))
def test_what_may_fuse_with_a_matmul(name, host_target):
    function, *specs = FORMS[name]
    assert_exact(function, specs, named("mkn", SOME, host_target), host_target)


@pytest.mark.parametrize(
    "name", marked(["gate", "transposed right", "gathers", "bias and residual", "a chain"], 2)
)
def test_what_may_fuse_with_a_matmul_of_few_rows(name, host_target):
    function, *specs = FORMS[name]
    specs = [spec.replace("m", "2" if name == "gate" else "1") for spec in specs]
    assert_exact(function, specs, named("mkn", SOME, host_target), host_target)


def test_an_index_out_of_range_in_an_operand_raises():
    function = opc.jit(lambda a, b, i: a[i] @ b)
    with pytest.raises(IndexError):
        function(normal(5, 20), normal(20, 33), np.arange(9))


CAPTURED = {
    "right": lambda x, w: x @ w,
    "transposed": lambda x, w: x @ np.ascontiguousarray(w.T).T,
    "in both ways": lambda x, w: (x @ w % 3) @ w.T + w[:, 0],
    "left": lambda x, w: w.T @ x.T,
    "a batch": lambda x, w: x @ np.stack([w, -w]),
    "another dtype": lambda x, w: x @ w.astype("i1"),
    "traced views": lambda x, w: x[:, 1:] @ (np.asarray(w, like=x)[1:, ::-2] * 2),
}


@pytest.mark.parametrize("name", marked(CAPTURED, 3))
def test_captured_operands(name, host_target):
    w = whole_numbers(391, 83)
    rows = named("m", [(m,) for m in (0, 1, 2, 7, 50)], host_target)
    assert_exact(lambda x: CAPTURED[name](x, w), ["f32[m,391]"], rows, host_target)


def test_the_programs_of_one_function_share_a_constant_operand():
    w = opc.constant(whole_numbers(130, 67))
    function = opc.jit(lambda x: x @ w)
    for x in (whole_numbers(1, 130), whole_numbers(20, 130), whole_numbers(9, 130, dtype="f8")):
        assert_equal(function(x), x @ w)
    assert len({id(x) for p in function.programs for x in p._graph.constants.values()}) == 1


def test_a_saved_program_keeps_its_captured_operand(host_target, tmp_path):
    w, x = whole_numbers(130, 67), whole_numbers(20, 130)
    opc.compile(lambda x: x @ w, "f32[m,130]", target=host_target).save(tmp_path / "f.opc")
    assert_equal(opc.load(tmp_path / "f.opc")(x), x @ w)


def test_one_program_takes_any_strides(host_target):
    program = opc.compile(matmul, "f32[2,m,k]:strided", "f32[2,k,n]:strided", target=host_target)
    rng = random.Random(0)
    for m, k, n in [(1, 130, 67), (50, 130, 35), (7, 3, 2)] * 12:
        a, b = relaid(rng, whole_numbers(2, m, k)), relaid(rng, whole_numbers(2, k, n))
        assert_equal(program(a, b), a @ b, f"{a.shape} {a.strides} @ {b.shape} {b.strides}")


@pytest.mark.parametrize("seed", marked(range(10), 3))
def test_layouts_that_are_compiled_in(seed):
    rng, m = random.Random(seed), (20, 1, 50)[seed % 3]
    a, b = relaid(rng, whole_numbers(m, 400)), relaid(rng, whole_numbers(400, 35))
    whole = np.full((70, 140), 999, np.float32)
    out = [whole[:m, :35], whole[:35, :m].T, whole[:m, ::-4]][seed // 2 % 3]
    assert opc.jit(matmul)(a, b, out=out) is out
    assert_equal(out.copy(), a @ b, f"{a.strides} @ {b.strides} into {out.strides}")
    assert (whole != 999).sum() == out.size


def test_out_may_overlap_an_operand(host_target):
    program = opc.compile(lambda a, b, c: a @ b + c, *["f32[n,n]"] * 3, target=host_target)
    for n in (3, 67, 530 if host_target == "cpu" else 90):
        for position in range(3):
            arrays = [whole_numbers(n, n, seed=seed) for seed in range(3)]
            expected = arrays[0] @ arrays[1] + arrays[2]
            assert_equal(program(*arrays, out=arrays[position]), expected, f"{n} {position}")
        a = whole_numbers(n, n)
        expected = a @ a + a
        assert_equal(program(a, a, a, out=a), expected)


@pytest.mark.parametrize(
    "line",
    marked(
        [
            *("a @= b", "c += a @ b", "b -= a.T @ b", "a[1:] = a[:-1] @ b"),
            *("np.matmul(a, b, out=b)", "a += a @ a", "c[::2, 1:] *= a[::2] @ b[:, 1:]"),
            *("c[...] = (a @ b) * c.T", "a[0] = a[0] @ b", "c += a @ b; a += c @ b"),
        ],
        quick=4,
    ),
)
def test_an_update_reads_its_operands_before_it_writes(line, host_target):
    def function(a, b, c):
        exec(line, {"np": np, "a": a, "b": b, "c": c})

    program = opc.compile(function, *["f32[n,n]"] * 3, target=host_target)
    for n in (5, 67, 530 if host_target == "cpu" else 90):
        found, expected = (arguments(["f32[n,n]"] * 3, {"n": n}) for _ in range(2))
        program(*found)
        function(*expected)
        assert_equal(tuple(found), tuple(expected), str(n))


@pytest.mark.cpu_only
def test_a_batch_that_is_merged_into_the_rows_goes_to_an_out_of_any_layout():
    a, b = np.ones((3, 17, 16)).cumsum(1), np.ones((16, 3)).cumsum(1)
    out = np.zeros((3, 4, 20)).mT[:, :17, :3]
    assert_equal(opc.jit(lambda a, b: a @ b)(a, b, out=out), a @ b, "")


@pytest.mark.parametrize("depth", [0, 1, 3, 9])
def test_a_depth_may_be_a_number_on_one_side_only(depth, host_target):
    def matmuls(a, b):
        return a[:, :depth] @ b, b.T @ a.T[:depth], a[:, 10:] @ b

    a, b = np.ones((4, 10 + depth)).cumsum(1), np.ones((depth, 5)).cumsum(0)
    program = opc.compile(matmuls, "f64[n,m]", f"f64[{depth},k]", target=host_target)
    assert_equal(program(a, b), matmuls(a, b), "")


THREADED = """
import hashlib, numpy as np, opc
draw, digest = np.random.default_rng(0).standard_normal, hashlib.sha256()
f = opc.compile(lambda a, b: a @ b, "f32[m,k]", "f32[k,n]")
g = opc.compile(opc.nn.attention, "f32[h,n,24]", "f32[h,m,24]", "f32[h,m,24]")
for m, k, n in [(1, 2000, 1500), (3, 100_000, 5), (301, 500, 203), (20, 700, 900)]:
    a, b = draw((m, k), np.float32), draw((k, n), np.float32)
    shifted = np.append(a.flat[0], a)[1:].reshape(m, k)
    assert np.array_equal(f(a, b), f(shifted, b))
    digest.update(f(a, b))
for h, n, m in [(1, 1, 30_000), (1, 500, 300), (5, 70, 700)]:
    digest.update(g(*(draw((h, rows, 24), np.float32) for rows in (n, m, m))))
print(digest.hexdigest())
"""


@full
@pytest.mark.cpu_only
def test_matmuls_have_the_same_bits_at_any_address_and_on_any_number_of_threads():
    assert len({python(THREADED, OPC_NUM_THREADS=n).stdout for n in "13"}) == 1


FENCED = """
import ctypes, itertools, mmap, numpy as np, opc

def fenced(shape, at_end):
    "Ones, against a page that cannot be read."
    size, page = 4 * int(np.prod(shape)), mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (size // page + 3) * page), np.uint8)
    for fence in (memory[:page], memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), page, 0) == 0
    found = (memory[-page - size : -page] if at_end else memory[page : page + size]).view("f4")
    found[...] = 1
    return found.reshape(shape)

def matmuls(a, b, c, bias):
    return a @ b + bias, a @ c.T, opc.nn.attention(a, c, b.T)

for rows in ("m", "1"):
    f = opc.compile(matmuls, f"f32[{rows},k]", "f32[k,n]", "f32[n,k]", "f32[n]")
    lengths = (1, 5, 13, 50) if rows == "m" else (1,)
    for m, k, n, at_end in itertools.product(lengths, (1, 7, 131), (1, 9, 67), (0, 1)):
        x, y, z = f(*(fenced(shape, at_end) for shape in [(m, k), (k, n), (n, k), (n,)]))
        assert (x == k + 1).all() and (y == k).all() and np.allclose(z, 1)
"""


@full
@pytest.mark.cpu_only
def test_no_byte_beside_an_operand_is_read():
    assert python(FENCED, check=False).returncode == 0


@full
@pytest.mark.cpu_only
def test_an_operands_indices_pass_32_bits():
    a = np.zeros((2**15 + 1, 2**16), np.uint8)
    a[-1, -1] = 7
    found = opc.matmul(a[:: 2**11], np.ones((2**16, 17), np.uint8))
    assert not found[:-1].any() and (found[-1] == 7).all()


def test_a_symmetric_result_takes_half_of_its_tiles_and_mirrors_them(host_target):
    def gram(a, c):
        return (a * 2).T @ (a * 2) + c

    sizes = named("kn", [(70, n) for n in (0, 1, 65, 200, 385, 600)] + [(0, 9)], host_target)
    sizes = [each for each in sizes if host_target.startswith("cpu") or each["n"] < 100]
    program = assert_exact(gram, ["f32[k,n]", "f32[n,n]"], sizes, host_target)
    assert ("pair <" in program.ir("kernel")) == host_target.startswith("cpu")


@pytest.mark.cpu_only
def test_a_matrix_times_its_transpose_is_exactly_symmetric():
    def grams(a, b):
        return a @ a.mT, b.T @ b, a[0, :-1] @ a[0, 1:].T

    arrays = normal(2, 150, 90, dtype="f8"), normal(8209, 20, dtype="f8")
    found = opc.jit(grams)(*arrays)
    assert all((x == x.mT).all() for x in found[:2])
    for x, expected in zip(found, grams(*arrays), strict=True):
        np.testing.assert_allclose(x, expected, atol=1e-9)


@pytest.mark.cpu_only
def test_a_few_columns_are_right_beside_a_matrix_in_either_order():
    def thin(a, b, c):
        return a @ b, a.T @ c[:, :2], a.T @ c

    sizes = named("mk", [(0, 3), (3, 0), (1, 1), (70, 301)], "cpu")
    assert_exact(thin, ["f32[m,k]", "f32[k,3]", "f32[m,5]"], sizes, "cpu")


@pytest.mark.cpu_only
def test_a_depth_that_is_split_may_have_any_number_of_runs():
    sizes = named("k", [(0,), (5,), (2048,), (5000,)], "cpu")
    program = assert_exact(matmul, ["f32[16,k]", "f32[k,20]"], sizes, "cpu")
    assert "floordiv 2048" in program.ir("fused")
