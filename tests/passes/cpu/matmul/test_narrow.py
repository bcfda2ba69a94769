"""Matmuls of bytes, and of weights that are narrow in memory."""

import dataclasses
import itertools

import ml_dtypes
import numpy as np
import pytest

import opc
from fuzz import emulated
from opc.compiler import driver
from opc.runtime.compiled.panels import constants_of
from support import RUNNABLE, assert_same
from support.arrays import Fenced
from support.expressions import whole_numbers
from support.matmuls import marked

pytestmark = pytest.mark.every_target(sampled=True)

PAIRS = list(itertools.product(["u8", "i8"], ["i8", "u8"]))
DTYPES = {"u8": np.uint8, "i8": np.int8}


def extremes(*shape, dtype, seed=0):
    """Mostly the least and the greatest, with which a step that saturated would show."""
    info, rng = np.iinfo(dtype), np.random.default_rng(seed)
    anything = rng.integers(info.min, info.max, shape, endpoint=True)
    return rng.choice([info.min, info.max, 0], shape).astype(dtype) | (
        anything * (anything % 3 == 0)
    ).astype(dtype)


def wide(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


@pytest.mark.every_target(instruction_sets=True, clang=True)
@pytest.mark.parametrize("pair", marked(PAIRS, 2), ids=str)
def test_bytes_are_summed_exactly(pair, host_target):
    left, right = map(DTYPES.get, pair)
    weights = [opc.constant(extremes(*shape, dtype=right)) for shape in ((1604, 70), (40, 1601))]

    def f(a, b, c):
        return wide(a, b), wide(c, weights[0]), wide(c[:, 3:], weights[1].T)

    specs = f"{pair[0]}[m,k]", f"{pair[1]}[k,n]", f"{pair[0]}[m,1604]"
    program = opc.compile(f, *specs)
    assert ("bytes" in program.ir("kernel").split("kernel.multiply")[-1]) == host_target.startswith(
        "cpu"
    )
    for m, k, n in ((1, 1, 1), (7, 2051, 17), (13, 64, 70), (3, 0, 2)):
        a, b, c = (
            extremes(*s, dtype=t) for s, t in (((m, k), left), ((k, n), right), ((m, 1604), left))
        )
        assert_same(program(*(Fenced(x, at_end=True).array for x in (a, b, c))), f(a, b, c))


def every_pair(arrays):
    return [[wide(a, b) for a in arrays[0] for b in arrays[1]]]


def of_both_signs():
    shapes = (11, 150), (150, 37)
    return [[extremes(*shape, dtype=dtype) for dtype in DTYPES.values()] for shape in shapes]


@pytest.mark.full
@pytest.mark.cpu_only
@pytest.mark.parametrize("processor", ["max", "cortex-a53"])
@pytest.mark.parametrize("compiler", [emulated.GCC, emulated.CLANG])
def test_neon_is_exact_with_its_dot_product_and_without(compiler, processor, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("QEMU_CPU", processor)
    program = opc.compile(every_pair, arrays := of_both_signs(), target="cpu:aarch64")
    assert_same(emulated.Program(program)(arrays), every_pair(arrays))


@pytest.mark.full
@pytest.mark.cpu_only
@pytest.mark.parametrize("target", RUNNABLE[:4])
def test_a_processor_without_vnni_is_exact_too(target, monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path))
    compile_source = driver.compile_source

    def without_vnni(interface):
        assert "(runtime->features," in interface.source
        source = interface.source.replace("(runtime->features,", "(0 * runtime->features,")
        return compile_source(dataclasses.replace(interface, source=source, parts=()))

    monkeypatch.setattr(driver, "compile_source", without_vnni)
    program = opc.compile(every_pair, arrays := of_both_signs(), target=target)
    assert "0 * runtime" in program.source
    assert_same(program(arrays), every_pair(arrays))


@pytest.mark.parametrize("rows", marked([9, 1], 1))
def test_zero_points_are_taken_from_the_sums(rows, host_target):
    w = opc.constant(extremes(68, 40, dtype=np.int8))

    def f(x, of_rows, of_columns):
        return (x.astype(np.int32) - of_rows) @ (w.astype(np.int32) - of_columns)

    x, zeros = extremes(rows, 68, dtype=np.uint8), np.arange(40, dtype=np.int32) * 99_999
    arrays = x, zeros[:rows, None].copy(), zeros
    program = opc.compile(f, *arrays)
    assert_same(program(*arrays), f(*arrays))
    assert "kernel.multiply" in program.ir("kernel") or not host_target.startswith("cpu")
    assert 'bytes ["u8", "i8"]' in program.ir("kernel") or not host_target.startswith("cpu")


DEPTH, COLUMNS = 416, 70


def halves(dtype):
    w = opc.constant(whole_numbers(DEPTH, COLUMNS).astype(dtype))
    return (lambda: w.astype(np.float32)), 2


def scaled_bytes():
    w, scale = map(
        opc.constant, (extremes(COLUMNS, DEPTH, dtype=np.int8), whole_numbers(COLUMNS, 1))
    )
    return (lambda: (w.astype(np.float32) * scale).T), 1


def nibbles():
    w = opc.constant(extremes(COLUMNS, DEPTH // 32, 16, dtype=np.uint8))
    scale = opc.constant(whole_numbers(COLUMNS, DEPTH // 32, 1))

    def decoded():
        words = w.astype(np.int32)
        steps = np.stack([words & 15, words >> 4], -1).reshape(COLUMNS, -1, 32) - 8
        return (steps.astype(np.float32) * scale).reshape(COLUMNS, DEPTH).T

    return decoded, 1 / 2 + 4 / 32


WEIGHTS = {
    "int4": nibbles,
    "bfloat16": lambda: halves(ml_dtypes.bfloat16),
    "int8": scaled_bytes,
    "float16": lambda: halves(np.float16),
}


@pytest.mark.every_target(instruction_sets=True)
@pytest.mark.parametrize("rows", marked(["m", 1, 3], 1))
@pytest.mark.parametrize("kind", marked(WEIGHTS, 2))
def test_constant_weights_stay_narrow(kind, rows, host_target):
    decoded, size = WEIGHTS[kind]()
    program = opc.compile(lambda x: np.maximum(x @ decoded(), 0), f"f32[{rows},{DEPTH}]")
    for count in (1, 2, 140) if rows == "m" else (rows,):
        x = whole_numbers(count, DEPTH)
        assert_same(program(x), np.maximum(x @ decoded(), 0))
    if host_target.startswith("cpu"):
        assert program.ir("fused").count("graph.fusion") == 1
        # The last panel is filled up, which a few columns make much of.
        packed = constants_of(program._interface, program._graph.constants)
        assert sum(x.nbytes for x in packed) < 1.4 * size * DEPTH * COLUMNS


@pytest.mark.cpu_only
def test_a_constant_that_is_reshaped_by_a_captured_size_stays_narrow():
    w, group = opc.constant(extremes(COLUMNS, DEPTH, dtype=np.int8)), 32

    def layer(x):
        blocks = w.reshape(COLUMNS, -1, group).astype(np.float32)
        return x @ (blocks * np.arange(group, dtype=np.float32)).reshape(COLUMNS, DEPTH).T

    x, jitted = whole_numbers(1, DEPTH), opc.jit(layer)
    assert_same(jitted(x), layer(x))
    assert "i8[" in jitted.programs[0].ir("fused")
    group = 16
    assert_same(jitted(x), layer(x))
