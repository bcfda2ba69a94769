"""The emitted C: clean under every compiler and target, and right on other machines."""

import re
import subprocess

import numpy as np
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.toolchain import SEMANTIC_FLAGS
from opc.runtime import targets
from support import RUNNABLE, assert_like_numpy, assert_same, normal

AARCH64_GCC = ["aarch64-linux-gnu-gcc"]


def everything(x, y, n, h, k, rate):
    gathered = np.concatenate([x, y.T]).reshape(-1)[k:] if rate > 0 else x
    return (
        opc.nn.glu_backward(x[:, ::2], x) + y.T * rate,
        np.where(n[::-1] // 3 > k, n << 2, n**2 % 5).astype(np.uint8),
        np.stack([np.tanh(h), np.nextafter(h, 1)], -1).astype(opc.bfloat16) < 1,
        np.sin(gathered.astype(np.float64)).astype(np.int64) + opc.arange(gathered.shape[0]),
        np.stack([x, -x], -1),
    )


def source_for(target):
    specs = ("f32[a,2*b]", "f32[2*b,a]", "i32[c]:strided", "f16[37]", "int", "float")
    return driver.generate(to_graph(everything, specs, {}).module, targets.parse(target)).source


def compilers():
    for name in targets.NAMED:
        is_arm = name == "cpu:aarch64"
        marks = [] if name in RUNNABLE else [pytest.mark.full]
        yield pytest.param(name, AARCH64_GCC if is_arm else ["cc"], marks=marks)
        yield pytest.param(
            name, ["clang", *["--target=aarch64-linux-gnu"] * is_arm], marks=pytest.mark.full
        )


@pytest.mark.parametrize(("target", "compiler"), list(compilers()), ids=str)
def test_the_source_compiles_without_a_warning(target, compiler):
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", *SEMANTIC_FLAGS, *targets.NAMED[target].flags]
    command = [*compiler, *flags, "-xc", "-c", "-", "-o", "/dev/null"]
    done = subprocess.run(command, input=source_for(target), capture_output=True, text=True)
    assert (done.returncode, done.stderr[:3000]) == (0, "")


@pytest.mark.parametrize(("target", "lanes"), [("x86-64-v4", 16), ("x86-64-v3", 8), ("aarch64", 4)])
def test_vectors_have_the_targets_full_width(target, lanes):
    source = opc.compile(lambda a, b: a + b, "f32[n]", "f32[n]", target=f"cpu:{target}").source
    assert f"const f32x{lanes} v0 = a0 + b0;" in source


def test_the_source_names_its_operations_and_holds_only_what_it_uses():
    source = opc.compile(lambda grad: np.exp(grad), "f32[64]").source
    assert "test_source.py:" in source and ": exp\n" in source and "const char *grad;" in source
    assert not any(word in source for word in ("#include", "opc_log", "opc_gather", "f64x"))


def test_only_large_results_are_streamed():
    def streams(spec):
        return "opc_stream" in opc.compile(lambda x: x + 1, spec, target="cpu:x86-64-v3").source

    assert (streams("f32[1000]"), streams("f32[100000000]")) == (False, True)


@pytest.mark.parametrize("target", RUNNABLE)
def test_streamed_stores_are_right_at_any_alignment(target):
    rows = targets.parse(target).l3_bytes // 8000 + 1
    x = np.random.default_rng(0).random((rows, 1002), np.float32)
    jitted = assert_like_numpy(
        lambda x: (y := np.concatenate([x[:, 501:], -x[:, :501]], 1), y > 0.5), x, target=target
    )
    out = np.zeros(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    assert_same(jitted(x, out=(out, np.empty(x.shape, bool)))[0], jitted(x)[0])


@pytest.mark.parametrize("target", RUNNABLE)
def test_a_transposed_operand_is_right_beyond_the_cache(target):
    rows = targets.parse(target).l3_bytes // 8000 + 1
    x = np.random.default_rng(0).random((1035, rows), np.float32)
    jitted = assert_like_numpy(lambda x, y: x.T + y, x, x.reshape(rows, -1), target=target)
    assert "opc_transpose_ahead" in jitted.programs[0].source


def test_a_loop_in_the_cache_prefetches_only_if_its_arithmetic_sets_the_pace():
    def prefetches(function):
        return "prefetch" in opc.compile(function, "f32[99999]", target="cpu:x86-64-v4").source

    assert (prefetches(np.negative), prefetches(np.tanh)) == (False, True)


def test_names_that_mean_something_in_c_are_only_names():
    code = "lambda int, count, f32, linux, größe, opc_min, x_0, x0: "
    code += "int + count * f32 - linux + größe + opc_min * x_0 - x0"
    function = eval(compile(code, '/a*/größe\\\n"??/.py', "eval"))
    function.__name__ = "a*/b"
    arrays = [normal(5, seed=k) for k in range(8)]
    assert_like_numpy(function, *arrays)
    program = opc.compile(
        function, *(f"f32[{n}]" for n in ["for", "i0", "end", "k", "v0", "first", "x0", "__x"])
    )
    assert_same(opc.compile(program.ir("graph"))(*arrays), function(*arrays))


@pytest.mark.every_target(sampled=False)
def test_an_array_that_only_an_empty_loop_reads_causes_no_warning(monkeypatch):
    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_like_numpy(lambda x: (x.sum(), x.sum(1) + 1), np.zeros((17, 0), "u8"))


@pytest.mark.parametrize("reduction", [np.any, np.sum, np.cumsum])
@pytest.mark.parametrize("rows", [1, 5])
def test_a_value_that_only_an_empty_loop_uses_causes_no_warning(reduction, rows, monkeypatch):
    def function(x):
        # Of at most one column, so only the split's requirement shows that it has none.
        none = -x[:, 0:-3:-2]
        centred = np.exp(none - none.sum(1, keepdims=True))
        return np.split(none, 2, 1)[0], reduction(centred), reduction(centred / centred.sum())

    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_same(opc.compile(function, f"f32[{rows},n]")(x := normal(rows, 3)), function(x))


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_an_index_that_is_repeated_needs_no_vector_wider_than_a_register(target, axis, monkeypatch):
    def function(x):
        index = x.argmax(axis, keepdims=True)
        return np.broadcast_to(index[..., None], (*index.shape, 9))

    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_same(opc.jit(function, target=target)(x := normal(67, 6)), function(x))


@pytest.mark.parametrize("target", RUNNABLE)
def test_a_reduction_that_all_rows_share_needs_no_vector_wider_than_a_register(target, monkeypatch):
    def function(x):
        return ((x > 1).any(2) | -2).astype(np.float32).sum(1)

    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_same(opc.jit(function, target=target)(x := normal(8, 32, 0)), function(x))


@pytest.mark.every_target(sampled=False)
def test_a_nest_that_is_found_to_be_empty_late_divides_by_no_zero(host_target, monkeypatch):
    def function(x):
        y = x.copy()
        np.add.at(y, np.s_[:, 0::-2], (x[:, 0::-2] > 1).astype(x.dtype))
        return y

    monkeypatch.setenv("CC", "cc" + " -Wall -Wextra -Werror" * (host_target == "cpu"))
    jitted = opc.jit(function)
    for shape in ((3, 4, 5, 6), (7, 8, 9, 10)):  # The second makes the sizes symbolic.
        x = np.broadcast_to(np.arange(shape[-1], dtype=float), shape)
        assert_same(jitted(x), function(x))
    assert not re.search(r"[/%] 0\b(?!\.)", jitted.programs[-1].source)
