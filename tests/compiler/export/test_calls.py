"""The C interface: what it takes, what it refuses, and what it computes."""

import ctypes
import itertools
import random

import numpy as np
import pytest

import opc
from fuzz.graphs.graph import Graph
from opc.runtime import targets
from opc.runtime.types import dtypes
from support import RUNNABLE, assert_same, normal
from support.exported import HERE, Library, Tensor, numbers, tensor
from support.updates import LAYOUTS, RandomUpdates


def test_every_layout_gives_the_same_bits(glu, libglu):
    library, results = Library(libglu), []
    for layouts in itertools.product(LAYOUTS.values(), repeat=3):
        arrays = glu.grad, glu.x, np.zeros_like(glu.x)
        *inputs, out = (layout(x) for layout, x in zip(layouts, arrays, strict=True))
        assert library.status(*inputs, out) == "OK"
        results.append(out)
    np.testing.assert_allclose(results[0], glu.expected, atol=1e-6)
    assert_same(results, [results[0]] * len(results))


def test_a_dltensor_is_an_opc_tensor(glu, libglu):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    out = np.empty_like(glu.x)
    capsules = [x.__dlpack__() for x in (glu.grad, np.asfortranarray(glu.x), out)]
    assert Library(libglu).status(*(pointer(each, b"dltensor") for each in capsules)) == "OK"
    np.testing.assert_allclose(out, glu.expected, atol=1e-6)


def test_an_offset_null_strides_and_empty_tensors_are_understood(glu, libglu):
    library, x = Library(libglu), tensor(glu.x, strides=None, byte_offset=40)
    x.data -= 40
    assert_same(library(glu.grad, x), library(glu.grad, glu.x))
    empty = [tensor(np.empty((n, 0, 6), "f"), data=None) for n in (1, 2, 2)]
    assert library.status(*empty) == "OK"


def test_output_shapes_describes_a_result_without_any_data(glu, libglu):
    library, out = Library(libglu), Tensor(shape=numbers(0, 0, 0), strides=numbers(0, 0, 0))
    inputs = [tensor(x, data=None) for x in (glu.grad, glu.x)]
    assert library.invoke("_output_shapes", *inputs, out) == "OK"
    assert (out.ndim, out.shape[:3], out.strides[:3]) == (3, [2, 4, 6], [24, 6, 1])
    assert (out.device_type, out.code, out.bits, out.lanes) == (1, 2, 32, 1)
    assert library.workspace_size(*inputs, out) == 0
    assert library.invoke("_workspace_size", *inputs, out, None) == "NULL"
    assert library.invoke("", *inputs, out, None, 0, None) == "NULL"
    assert library.invoke("_output_shapes", *inputs, Tensor()) == "NULL"
    assert library.invoke("_output_shapes", *inputs, None) == "NULL"


@pytest.mark.parametrize("name", ["x", "out"])
@pytest.mark.parametrize(
    ("changes", "code"),
    [
        (None, "NULL"),
        ({"data": None}, "NULL"),
        ({"shape": None}, "NULL"),
        ({"ndim": 2}, "RANK"),
        ({"ndim": -1}, "RANK"),
        ({"bits": 64}, "DTYPE"),
        ({"code": 0}, "DTYPE"),
        ({"lanes": 4}, "DTYPE"),
        ({"device_type": 2}, "DEVICE"),
        ({"shape": numbers(2, 4, 5)}, "SIZE"),
        ({"shape": numbers(2, -4, 6)}, "SIZE"),
        ({"shape": numbers(2, 1 << 40, 1 << 40)}, "LIMIT"),
        ({"strides": numbers(-1 << 63, 6, 1)}, "LIMIT"),
        ({"strides": numbers(24, 1 << 59, 1)}, "LIMIT"),
        ({"byte_offset": 2}, "ALIGNMENT"),
    ],
)
def test_each_fault_has_its_code_and_names_the_tensor(glu, libglu, name, changes, code):
    library, arrays = Library(libglu), {"x": glu.x, "out": (out := np.zeros_like(glu.x))}
    arrays[name] = changes and tensor(arrays[name], **changes)
    assert library.status(glu.grad, *arrays.values()) == code
    assert f" {name} " in library.message.partition("It was given")[0]
    assert not out.any()


def test_only_the_overlap_that_the_header_allows_is_taken(glu, libglu):
    library, memory = Library(libglu), np.zeros(100, "f")
    assert "out may alias x exactly" in library.header
    x = memory[:48].reshape(2, 4, 6)
    x[...] = glu.x
    for out in (memory[1:49].reshape(2, 4, 6), x[::-1], x.reshape(4, 2, 6).swapaxes(0, 1)):
        assert library.status(glu.grad, x, out) == "OVERLAP"
        assert "out is written, and overlaps x" in library.message
    assert library.status(x[:1], glu.x, x) == "OVERLAP"
    assert library.status(glu.grad, glu.x, tensor(x, strides=numbers(24, 5, 1))) == "OVERLAP"
    assert library.status(glu.grad, x, x) == "OK"
    assert_same([x], library(glu.grad, glu.x))


def test_views_that_interleave_are_taken_and_none_that_share_memory_is(glu, libglu):
    library, memory, rng = Library(libglu), normal(2, 8, 18), random.Random(0)
    for x, out in [(np.s_[:6], np.s_[6:12]), (np.s_[::3], np.s_[:0:-3])]:
        assert library.status(glu.grad, memory[:, :4, x], memory[:, :4, out]) == "OK"

    def view():
        shape, strides = (2, 4, 6), [4 * rng.choice([1, 2, 3, 6, 12, 48, 72, -6]) for _ in "abc"]
        return np.ndarray(shape, "f", buffer, 4 * rng.randrange(100, 124), strides)

    buffer, taken = np.zeros(1000, "f"), 0
    for x, out in ((view(), view()) for _ in range(3000)):
        if library.status(glu.grad, x, out) == "OK":
            taken += 1
            out[...] = np.arange(48).reshape(2, 4, 6)
            assert not np.shares_memory(x, out) and len(np.unique(out)) == 48
    assert taken


def lookup(table, rows, scale, first):
    assert scale > 0
    picked = table[rows] * scale
    return {"total": picked.sum(0)[first:] + np.arange(8, dtype="f")[3], "any": (picked > 0).any()}


@pytest.fixture(scope="module")
def liblookup(tmp_path_factory):
    specs = "f32[n,m]", "i32[k]", "float", "int"
    return Library.of(lookup, *specs, out=tmp_path_factory.mktemp("lookup"))


def lookup_arguments(rows=70, columns=40):
    inputs = np.arange(5.0 * columns, dtype="f").reshape(5, -1), np.arange(rows, dtype="i") % 9 - 4
    return [*inputs, 0.5, 2, np.zeros(columns - 2, "f"), np.zeros((), bool)]


def test_numbers_go_by_value_and_results_in_order(liblookup):
    inputs = lookup_arguments()[:4]
    assert_same(liblookup(*inputs), list(lookup(*inputs).values()))
    assert "double scale," in liblookup.header and "int64_t first," in liblookup.header
    assert "bool[], contiguous; result['any'] in Python" in liblookup.header


def test_a_contiguous_spec_and_a_guard_are_checked(liblookup):
    table, rows, scale, first, total, flag = lookup_arguments()
    assert liblookup.status(table[::-1], rows, scale, first, total, flag) == "STRIDE"
    assert "it needs table to be contiguous" in liblookup.message
    assert liblookup.status(table, rows, scale, first, total[::-1], flag) == "STRIDE"
    assert "out0 must be contiguous" in liblookup.message
    assert liblookup.status(table, rows, -1.0, first, total, flag) == "VALUE"
    assert "`scale > 0.0` to be true at " in liblookup.message
    assert "table of shape [5, 40], rows of shape [70], scale = -1, first = 2" in liblookup.message


def test_a_bad_index_is_returned_and_repeated_once_by_check(liblookup):
    arguments = lookup_arguments()
    arguments[1][50] = 5
    assert liblookup.status(*arguments) == "INDEX"
    assert "an index from rows is out of range" in liblookup.message
    assert [liblookup.invoke("_check", None) for _ in "12"] == ["INDEX", "OK"]
    assert [liblookup.status(*arguments), liblookup.status(*lookup_arguments())] == ["INDEX", "OK"]
    assert liblookup.invoke("_check", None) == "OK"


def test_the_workspace_is_checked(liblookup):
    arguments = lookup_arguments()
    memory = np.empty(size := liblookup.workspace_size(*arguments), np.uint8)
    assert liblookup.invoke("", *arguments, memory.ctypes.data, size - 1, None) == "WORKSPACE"
    assert f"workspace has {size - 1} bytes, but these sizes need {size}" in liblookup.message
    assert liblookup.invoke("", *arguments, None, size, None) == "WORKSPACE"
    assert liblookup.invoke("", *arguments, arguments[0].ctypes.data, size, None) == "OVERLAP"
    assert "workspace overlaps" in liblookup.message


def test_a_workspace_serves_smaller_sizes_that_need_larger_temporaries(tmp_path):
    def padded(x):
        return np.cumsum(opc.ones(2000 - x.shape[0], dtype="f") * x.max())[-1]

    library, out = Library.of(padded, "f32[n]:strided", out=tmp_path), np.empty((), "f")
    memory = np.empty(size := library.workspace_size(np.ones(1990, "f"), out), np.uint8)
    for x in (np.ones(3, "f"), np.ones(20, "f")[::2]):
        assert library.invoke("", x, out, memory.ctypes.data, size, None) == "OK"
        assert out == 2000 - len(x)


@pytest.mark.parametrize("target", [HERE, pytest.param("gpu-sim:64", marks=pytest.mark.full)])
def test_arguments_are_updated_whether_or_not_a_kernel_can_do_it_in_place(target, tmp_path):
    def step(state, counts, other):
        counts += 1
        state[...] = state[::-1] + other
        return state[0] * 2

    specs = "f32[n,m]:strided", "i16[9]", "f32[n,m]"
    library = Library.of(step, *specs, out=tmp_path, target=target)
    assert "f32[n, m], any strides; updated in place" in library.header
    assert "OPC_STAGED" in (tmp_path / "graph.c").read_text()
    for layout in LAYOUTS.values():
        mine, theirs = ([layout(normal(30, 50)), np.zeros(9, "h"), normal(30, 50)] for _ in "12")
        assert_same([*library(*mine), *mine], [step(*theirs), *theirs])
    state, counts, other = mine
    assert library.status(state, counts, other, state[3]) == "OVERLAP"
    repeated = np.broadcast_to(state[0], state.shape)
    assert library.status(repeated, counts, other, np.empty(50, "f")) == "OVERLAP"


def test_parts_of_arguments_are_updated_in_place(tmp_path):
    def step(state, counts):
        counts[:3] += 1
        state[1:] = state[:-1] * 2

    library = Library.of(step, "f32[n,m]:strided", "i16[9]", out=tmp_path)
    for layout in LAYOUTS.values():
        mine, theirs = ([layout(normal(30, 50)), np.zeros(9, "h")] for _ in "12")
        library(*mine)
        step(*theirs)
        assert_same(mine, theirs)


TARGETS = [*RUNNABLE, *targets.SIMULATED]


def strided_spec(x):
    return f"{x.dtype}{list(x.shape)}:strided" if isinstance(x, np.ndarray) else x


@pytest.mark.full
@pytest.mark.parametrize("seed", range(12))
def test_random_programs_give_numpys_bits(seed, tmp_path):
    graph = Graph.of(seed)
    target = TARGETS[seed % len(TARGETS)]
    library = Library.of(graph, *map(strided_spec, graph.arguments()), out=tmp_path, target=target)
    for is_dense in (False, True):
        inputs = [
            x.copy() if isinstance(x, np.ndarray) and (is_dense or not x.flags.aligned) else x
            for x in graph.arguments()
        ]
        graph.judge(graph.arguments(), graph.with_updates(library(*inputs), inputs))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(8))
def test_random_updates_agree_with_numpy(seed, tmp_path):
    program = RandomUpdates(1000 + seed)
    library = Library.of(
        program, *program.arguments(), out=tmp_path, target=TARGETS[seed % len(TARGETS)]
    )
    mine, theirs = program.arguments(), program.arguments()
    assert_same([*library(*mine), *mine], [*program(*theirs), *theirs], repr(program))


@pytest.mark.full
def test_every_dtype_has_dlpacks_code(tmp_path):
    inputs = [np.arange(5).astype(dtype.numpy) for dtype in dtypes.ALL]
    library = Library.of(lambda *xs: [x[::-1] for x in xs], *inputs, out=tmp_path)
    assert_same(library(*inputs), [x[::-1] for x in inputs])


@pytest.mark.full
@pytest.mark.parametrize("results", [None, [np.arange(3.0)]])
def test_a_graph_may_have_no_tensors_to_read(results, tmp_path):
    assert_same(Library.of(lambda: results, out=tmp_path)(), results or [])


def test_complex_tensors_and_numbers_need_only_the_alignment_of_a_part(tmp_path):
    memory = np.zeros(12)
    z = memory[1 + memory.ctypes.data % 16 // 8 :][:10].view(complex)
    z[:] = np.arange(5) * (1 - 2j)
    library = Library.of(lambda z, k: z + k, "c128[n]", "complex", out=tmp_path)
    assert_same(library(z, 3j), [z + 3j])
