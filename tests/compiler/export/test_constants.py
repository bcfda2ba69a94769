"""A library's file holds each weight once, in whatever layouts its kernels read it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import RUNNABLE, assert_same, normal
from support.exported import HERE, Library, run

IDS = np.array([3, 200, 0, 17, 99, 42, 7, 7])


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.rint(2 * normal(*shape)).astype(dtype)


def stored(library):
    return (library.folder / "graph_src" / "constants.bin").stat().st_size


def tied(w, out, **options):
    def f(ids):
        return opc.nn.linear(opc.take(w, ids, axis=0), w)

    return Library.of(f, "i64[n]", out=out, **options)


@pytest.mark.parametrize(("keep", "target"), [(np.asarray, "cpu"), (opc.constant, HERE)])
def test_a_tied_embedding_is_stored_once(keep, target, tmp_path):
    w = keep(whole_numbers(201, 64))
    library = tied(w, tmp_path, target=target)
    assert_same(library(IDS), [w[IDS] @ w.T])
    assert stored(library) == w.nbytes


@pytest.mark.parametrize("dtype", [np.float64, np.int8, np.float16, opc.bfloat16])
def test_views_and_batches_of_any_dtype_are_packed_from_one_copy(dtype, tmp_path):
    w, x = whole_numbers(3, 64, 72, dtype=dtype), np.eye(64, dtype=dtype)
    if w.itemsize == 2:  # Every kind of finite number.
        bits = np.arange(w.size, dtype=np.uint16).reshape(w.shape) * 37 & 0xBBFF
        w = bits.view(dtype)

    def f(x):
        return x @ w, x @ w[1, :, 8:].T, x @ w[2, ::-1, 1:]

    library = Library.of(f, x, out=tmp_path)
    for found, expected in zip(library(x), (w, w[1, :, 8:].T, w[2, ::-1, 1:]), strict=True):
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))
    assert stored(library) == w.nbytes


def test_each_instruction_set_packs_its_own_panels_from_one_copy(tmp_path):
    w, x = whole_numbers(64, 192), whole_numbers(9, 64)
    library = Library.of(lambda x: x @ w, x, out=tmp_path, target=RUNNABLE)
    assert_same(library(x), [x @ w])
    assert stored(library) == w.nbytes


def test_weights_with_one_layout_are_stored_packed(tmp_path):
    w, x = whole_numbers(64, 192), whole_numbers(9, 64)
    library = Library.of(lambda x: x @ w, x, out=tmp_path)
    assert_same(library(x), [x @ w])
    assert stored(library) == w.nbytes and "panel_count" not in (tmp_path / "graph.c").read_text()


def test_threads_may_call_load_and_unload_at_once(tmp_path):
    library = tied(w := whole_numbers(2000, 128), tmp_path)

    def work(k):
        assert library.invoke("_unload" if k % 2 else "_load") == "OK"
        return library(IDS)[0]

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(work, range(60))), [w[IDS] @ w.T] * 60)


def test_having_no_memory_to_pack_into_is_an_error_that_a_later_load_survives(tmp_path):
    tied(whole_numbers(8192, 1024), tmp_path)
    script = """
import ctypes, resource, sys
library = ctypes.CDLL(sys.argv[1])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
before = resource.getrlimit(resource.RLIMIT_AS)
resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), before[1]))
refused = library.graph_load()
resource.setrlimit(resource.RLIMIT_AS, before)
print(refused, library.graph_load(), library.graph_unload())
"""
    assert run(sys.executable, "-c", script, tmp_path / "libgraph.so") == "17 0 0\n"


@pytest.mark.full
@pytest.mark.parametrize("processor", ["Nehalem", "Haswell"])
def test_an_older_processor_packs_its_own_panels(processor, tmp_path):
    tied(w := whole_numbers(201, 64), tmp_path, target="cpu", compiler="clang")
    (tmp_path / "main.c").write_text(r"""
#include <stdio.h>
#include "graph.h"
int main(void) {
    static float out[201];
    static char workspace[1 << 16];
    int64_t id = 7, shape[] = {1, 201};
    opc_tensor ids = {&id, {OPC_DEVICE_CPU, 0}, 1, {OPC_DTYPE_INT, 64, 1}, shape, NULL, 0};
    opc_tensor logits = {out, ids.device, 2, {OPC_DTYPE_FLOAT, 32, 1}, shape, NULL, 0};
    int error = graph(&ids, &logits, workspace, sizeof workspace, NULL);
    for (int k = 0; k < 201; k++) printf("%g\n", out[k]);
    return error;
}""")
    main = tmp_path / "main"
    run("cc", tmp_path / "main.c", tmp_path / "libgraph.a", "-pthread", "-o", main)
    printed = run("qemu-x86_64", "-cpu", processor, main)
    assert_same(np.array(printed.split(), np.float32), w @ w[7])
