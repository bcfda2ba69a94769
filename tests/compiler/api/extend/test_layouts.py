"""Custom values in each kind of kernel."""

import os

import numpy as np
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.toolchain import device_toolchains
from opc.runtime import targets
from support.custom import LAYOUTS, assert_fieldwise, filled, register

every_target = pytest.mark.every_target
USUAL = ["pair", "unaligned"]
EACH = [n if n in USUAL else pytest.param(n, marks=pytest.mark.full) for n in LAYOUTS]


@every_target
@pytest.mark.parametrize("name", EACH)
def test_a_sum_with_a_transpose_is_one_kernel(name):
    x = filled(register(name), 70, 70)
    assert len(assert_fieldwise(lambda x: x + x.T + x, x).programs[0].kernels) == 1


def moved(x, at, mask):
    joined = np.concatenate([x[::-1, ::2], x[at][:, 1::2], np.zeros_like(x[:, :1])], axis=1)
    return np.where(mask, joined, np.roll(joined, 1, 1)).reshape(-1)[::3]


@every_target
@pytest.mark.parametrize("name", EACH)
def test_views_concat_gather_and_where_need_no_operator(name):
    x = filled(opc.register_dtype(name, np.dtype(LAYOUTS[name])), 5, 38)
    assert_fieldwise(moved, x, np.array([4, -1, 0, 2, 2]), np.arange(39) % 3 == 0)


def summed(x, long):
    sums = x.sum(1), x.sum(0), x[:, :3].sum(1), np.cumsum(x[0]), long.sum(keepdims=True)
    return np.concatenate([*sums, (x + x.sum(1, keepdims=True))[1], x[:0].sum(0)])


@every_target
@pytest.mark.parametrize("name", EACH)
def test_an_identity_gives_sums_along_any_axis(name):
    dtype = register(name)
    assert_fieldwise(summed, filled(dtype, 67, 301), filled(dtype, 40_001))


@every_target
@pytest.mark.parametrize("name", USUAL)
def test_arguments_are_updated_and_scattered_into(name):
    def update(x, y, at):
        x = x.copy()
        x[1:] += y[:-1]
        np.add.at(x, at, y[:3])
        return x

    dtype = register(name)
    x, y = filled(dtype, 21), filled(dtype, 21, seed=1)
    assert_fieldwise(update, x, y, np.array([3, 3, -1]))
    opc.jit(lambda x, y: x.__setitem__(slice(None, None, 2), y[:11]))(x, y)
    assert (x[::2] == y[:11]).all()


@every_target
@pytest.mark.parametrize("name", USUAL)
def test_captured_arrays_and_scalars_are_constants(name):
    x = filled(register(name), 9)
    found = opc.jit(lambda y: (y + x, y + x[3]))(x)
    assert (found[0] == opc.add(x, x)).all() and (found[1] == opc.add(x, x[[3] * 9])).all()


@every_target
def test_a_field_of_a_larger_record_is_read_where_it_lies():
    dtype = register("pair")
    outer = np.zeros(50, [("flag", "u1"), ("x", dtype.numpy)])
    outer["x"] = filled(dtype, 50)
    assert_fieldwise(lambda x: x + x[::-1], outer["x"])


@every_target
@pytest.mark.parametrize("layout", ["c8", "c16"])
def test_complex_numbers_are_arrays_of_numpy_s_own_dtype(layout):
    z = opc.register_dtype("z", layout)
    opc.register_op(
        "multiply",
        z,
        body="out.real = a.real * b.real - a.imag * b.imag;"
        "out.imag = a.real * b.imag + a.imag * b.real;",
        identity=1,
    )
    opc.register_op("conj", z, body="out.real = a.real; out.imag = -a.imag;")
    opc.register_op("real", z, result=opc.float32, body="out = a.real;")
    x = (np.arange(1, 20) % 3 + 1j).astype(layout)
    found = opc.jit(lambda x: ((x * x.conj()).real, x[:5].prod()))(x)
    assert found[0].dtype == np.float32 and (found[0] == (x * x.conj()).real).all()
    assert found[1] == x[:5].prod()
    with pytest.raises(opc.DTypeError, match="no imag for z"):
        opc.imag(x)


@every_target
def test_a_body_that_divides_never_meets_the_zeros_of_an_idle_lane():
    quotient = opc.define_op("quotient", opc.int32, body="out = a / b;")

    def joined(a, b, at):
        whole = np.concatenate([quotient(a, b), a])
        return whole[at], quotient(a, b).sum()

    a, b = np.arange(37, dtype=np.int32) * 7, np.arange(1, 38, dtype=np.int32)
    at = np.arange(74)[::-3]
    found = opc.jit(joined)(a, b, at)
    assert (found[0] == np.concatenate([a // b, a])[at]).all() and found[1] == (a // b).sum()


def test_a_large_result_is_right_when_it_bypasses_the_cache():
    program = opc.compile(lambda x: x + x, f"{register('pair').name}[n]")
    x = np.ones(targets.host().l3_bytes // 16 + 3, opc.dtype_info("pair"))
    assert (program(x).view(np.int32)[::2] == 2).all()


@pytest.mark.parametrize("name", EACH)
def test_a_transpose_is_right_beyond_the_cache(name):
    x = filled(register(name), 70, 70)
    x = np.tile(x, (targets.host().l3_bytes // (2 * x.nbytes) + 1, 1))
    assert_fieldwise(lambda x: x.T, x)


def everything(x, at, mask):
    return x + x.T, moved(x, at, mask), summed(x, x.reshape(-1))


def source_of(name, target):
    specs = f"{register(name).name}[64,64]", "i64[64]", "bool[65]"
    return driver.generate(to_graph(everything, specs, {}).module, targets.parse(target)).source


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
@pytest.mark.parametrize("name", USUAL)
def test_the_vendors_compilers_take_it(name, target):
    resolved = targets.parse(target)
    code, log = device_toolchains.find(resolved).build(source_of(name, target), resolved)
    assert code and "warning" not in log


@pytest.mark.full
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", USUAL)
def test_it_compiles_without_a_warning(name, compiler, monkeypatch):
    monkeypatch.setitem(os.environ, "CC", f"{compiler} -Wall -Wextra -Werror")
    x = filled(register(name), 33, 33)
    assert_fieldwise(lambda x: np.concatenate([(x + x.T)[2], summed(x, x[0])]), x)


@pytest.mark.parametrize("name", ["z", "c64", "complex64", "complex"])
def test_a_complex_layout_takes_over_its_arrays_only_while_it_is_registered(name, tmp_path):
    x, double = np.complex64([1 + 2j, 3]), opc.jit(lambda x: x + x)
    assert (double(x) == 2 * x).all()
    own = opc.register_dtype(name, np.complex64)
    opc.register_op("add", own, body="out.real = a.real + b.real; out.imag = 7;")
    assert double(x).tolist() == [2 + 7j, 6 + 7j]
    opc.compile(lambda y: y + x, f"{name}[2]").save(tmp_path / "own.opc")
    opc.register_dtype(name, [("other", "u1")], replace=True)
    program = opc.load(tmp_path / "own.opc")
    assert program(x).tolist() == [2 + 7j, 6 + 7j] and "graph.body" in program.ir("kernel")
    assert opc.compile(program.ir(), x)(x).tolist() == [2 + 7j, 6 + 7j]
    assert (double(x) == 2 * x).all()


def test_a_dtype_named_c128_changes_no_stored_text_and_takes_python_s_numbers():
    x = np.complex128([1j, 2])
    text = opc.compile(lambda x: x * x, x).ir()
    own = opc.register_dtype("c128", np.complex128)
    opc.register_op("multiply", own, body="out.real = a.real * b.imag; out.imag = 7;")
    assert opc.compile(text)(x).tolist() == [-1, 4]
    turn = opc.jit(lambda x, c, t: x * np.full(len(x), c * np.exp(1j * t), own) * c)
    assert [turn(x, c, 0.0)[1] for c in (3j, 5j)] == [18 + 7j, 50 + 7j]
    opc.register_dtype("c128", [("re", "f8"), ("im", "f8")], replace=True)
    with pytest.raises(opc.DTypeError, match="complex128 and the custom dtype c128 meet"):
        opc.compile(lambda x, y: (x[::-1], y * y), "c128[n]", "complex128[n]")


def test_a_body_takes_no_built_in_complex_number():
    with pytest.raises(opc.DTypeError, match="a body cannot take or give complex64"):
        opc.define_op("twice", np.complex64, body="out = a;")
