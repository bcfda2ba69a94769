"""The emitted C: clean under every compiler and target, and right on other machines."""

import subprocess

import numpy as np
import pytest

import opc
from opc.compiler import driver
from opc.compiler.compile import to_graph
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
    return driver.generate(to_graph(everything, specs, {}).module, target).source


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
    assert "test_emit.py:" in source and ": exp\n" in source and "const char *grad;" in source
    assert not any(word in source for word in ("#include", "opc_log", "opc_gather", "f64x"))


def test_only_large_results_are_streamed():
    def streams(spec):
        return "opc_stream" in opc.compile(lambda x: x + 1, spec, target="cpu:x86-64-v3").source

    assert (streams("f32[1000]"), streams("f32[100000000]")) == (False, True)


@pytest.mark.parametrize("target", RUNNABLE)
def test_streamed_stores_are_right_at_any_alignment(target):
    rows = targets.resolve(target).l3_bytes // 8000 + 1
    x = np.random.default_rng(0).random((rows, 1002), np.float32)
    jitted = assert_like_numpy(
        lambda x: (y := np.concatenate([x[:, 501:], -x[:, :501]], 1), y > 0.5), x, target=target
    )
    out = np.zeros(x.nbytes + 1, np.uint8)[1:].view(np.float32).reshape(x.shape)
    assert_same(jitted(x, out=(out, np.empty(x.shape, bool)))[0], jitted(x)[0])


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


def test_an_array_that_only_an_empty_loop_reads_causes_no_warning(monkeypatch):
    monkeypatch.setenv("CC", "cc -Wall -Wextra -Werror")
    assert_like_numpy(lambda x: (x.sum(), x.sum(1) + 1), np.zeros((17, 0), "u8"))
