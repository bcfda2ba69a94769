"""Registering, looking up, replacing, and what each refuses."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from opc.runtime import targets
from opc.runtime.types import dtypes, registry
from support import assert_same, normal, python

every_target = pytest.mark.every_target
PAIR = np.dtype([("v", "f4"), ("d", "f4")])
ADD = "out.v = a.v + b.v; out.d = a.d + b.d;"


def test_built_in_ids_are_fixed():
    names = "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64"
    assert [opc.dtype_info(k).name for k in range(13)] == names.split()
    assert opc.dtype_info(opc.float32) is opc.dtype_info("F32") is opc.dtype_info("float32")
    assert registry.implementations[registry.Key("add", dtypes.I32)].is_built_in


def test_a_dtype_is_found_by_id_name_or_numpy_dtype():
    pair = opc.register_dtype("Pair", PAIR)
    assert (pair.name, pair.size) == ("Pair", 8) and pair.id >= 1000
    aligned = np.dtype(PAIR.descr, align=True)
    assert all(opc.dtype_info(k) is pair for k in (pair.id, "pair", PAIR, aligned, pair))
    assert opc.register_dtype("Pair", aligned) is pair is pickle.loads(pickle.dumps(pair))
    assert np.zeros(2, pair).dtype == PAIR


@pytest.mark.parametrize("key", [999, "nothing", PAIR, None, 1.5])
def test_an_unknown_dtype_is_an_error(key):
    with pytest.raises(opc.DTypeError):
        opc.dtype_info(key)


@pytest.mark.parametrize(
    ("name", "layout", "message"),
    [
        ("f32", PAIR, "built in"),
        ("float", PAIR, "built in"),
        ("a */ b", PAIR, "cannot name a dtype"),
        ("x", object, "references"),
        ("x", [("v", ">f4")], "byte order"),
        ("x", [], "empty"),
        ("x", [("v w", "f4")], "cannot name a field"),
        ("x", [("class", "f4")], "reserves"),
        ("x", [("v", "f8", (33,))], "264 bytes"),
        ("x", {"names": ["v", "w"], "formats": ["f4", "f4"], "offsets": [0, 2]}, "overlaps"),
        ("x", "no such", "not a NumPy dtype"),
    ],
)
def test_a_bad_dtype_is_refused(name, layout, message):
    with pytest.raises(opc.DTypeError, match=message):
        opc.register_dtype(name, layout)


def test_a_name_and_a_layout_each_have_one_dtype():
    old = opc.register_dtype("pair", PAIR)
    opc.register_op("add", old, body=ADD)
    with pytest.raises(opc.DTypeError, match="replace=True"):
        opc.register_dtype("pair", np.int64)
    with pytest.raises(opc.DTypeError, match="pair has this layout"):
        opc.register_dtype("other", PAIR)
    twice = opc.jit(lambda x: x + x)
    assert twice(np.ones(3, PAIR))["v"][0] == 2
    new = opc.register_dtype("other", PAIR, replace=True)
    assert new.id != old.id and opc.dtype_info(PAIR) is new
    with pytest.raises(opc.DTypeError, match="no add for other"):
        twice(np.ones(3, PAIR))


def test_dtypes_of_one_size_do_not_share_a_route():
    whole = opc.register_dtype("whole", [("v", "i4"), ("d", "i4")])
    opc.register_op("add", whole, body=ADD)
    opc.register_op("add", opc.register_dtype("pair", PAIR), body=ADD)
    twice = opc.jit(lambda x: x + x)
    for dtype in (PAIR, whole, PAIR):
        assert twice(np.ones(3, dtype)).tolist() == [(2, 2)] * 3
    with pytest.raises(opc.DTypeError, match="register_dtype"):
        twice(np.ones(3, [("p", "f4"), ("q", "f4")]))


@every_target
def test_a_missing_operator_names_itself_its_dtype_its_device_and_the_line(host_target):
    x = np.ones(3, opc.register_dtype("pair", PAIR))
    device = targets.parse(host_target).device
    with pytest.raises(opc.DTypeError, match=f"multiply for pair on {device}") as caught:
        opc.jit(lambda x: x * x)(x)
    assert f"{__file__}:{inspect.currentframe().f_lineno - 1}" in str(caught.value)
    opc.register_op("add", "pair", body=ADD)
    with pytest.raises(opc.DTypeError, match=f"sum .* pair on {device}.*identity"):
        opc.sum(x)


@every_target
def test_a_replaced_body_takes_effect_at_once():
    x = np.ones(3, pair := opc.register_dtype("pair", PAIR))
    twice = opc.jit(lambda x: x + x)
    opc.register_op("add", pair, body=ADD)
    opc.register_op("add", pair, body=ADD)
    assert twice(x)[0].tolist() == opc.add(x, x)[0].tolist() == (2, 2)
    with pytest.raises(opc.DTypeError, match=f"already registered at {__file__}"):
        opc.register_op("add", pair, body="out.v = 7;")
    opc.register_op("add", pair, body="out.v = 7;", replace=True)
    assert twice(x)[0].tolist() == opc.add(x, x)[0].tolist() == (7, 0)
    assert len(twice.programs) == 1


def test_a_replaced_operator_keeps_nothing_of_the_old_one():
    shift = opc.define_op("shift", body="out = a + 1;", grad=lambda g, y, a: g)
    slope, x = opc.grad(lambda x: shift(x).sum()), np.ones(2, np.float32)
    assert shift(x)[0] == 2 and slope(x)[0] == 1
    with pytest.raises(opc.DTypeError, match="replace=True"):
        opc.define_op("shift", body="out = a * 3;")
    opc.define_op("shift", "f32", body="out = a * 3;", grad=lambda g, y, a: 3 * g, replace=True)
    assert shift(x)[0] == 3 and slope(x)[0] == 3
    with pytest.raises(opc.DTypeError, match="no shift for float64 on cpu"):
        shift(np.ones(2))


def test_a_new_pullback_follows_a_replaced_gradient():
    def loss(x):
        return scale(x)

    x = np.ones(2, np.float32)
    scale = opc.define_op("scale", "f32", body="out = a;", grad=lambda g, y, a: g)
    assert opc.vjp(loss, x)[1](x)[0][0] == 1
    opc.define_op("scale", "f32", body="out = a * 3;", grad=lambda g, y, a: 3 * g, replace=True)
    y, pullback = opc.vjp(loss, x)
    assert y[0] == pullback(x)[0][0] == 3


def test_a_built_in_operator_is_replaced_only_on_request():
    x, add = np.int8([100]), opc.jit(lambda x: x + x)
    body = "out = a + b > 127 ? 127 : a + b;"
    with pytest.raises(opc.DTypeError, match="add for int8 is already registered"):
        opc.register_op("add", opc.int8, body=body)
    assert add(x)[0] == -56
    opc.register_op("add", opc.int8, body=body, replace=True)
    assert add(x)[0] == 127


@every_target
@pytest.mark.parametrize("body", ["\nout.v = a.nothing;", "\nout.v = nothing(a.v);"])
def test_a_body_that_does_not_compile_is_reported_with_its_line(body):
    opc.register_op("negative", pair := opc.register_dtype("pair", PAIR), body=body)
    line = inspect.currentframe().f_lineno - 1
    with pytest.raises(
        opc.ToolchainError, match=r"for pair(:2:\d+|\(2\)): error.*nothing"
    ) as caught:
        opc.negative(np.ones(3, pair))
    assert f"negative for pair, registered at {__file__}:{line}," in str(caught.value)


@pytest.mark.parametrize(
    "body",
    ["out = a; } void f() {", "out = a; /*", "#include <x>\nout = a;", "return a;", "a + 1;", ""],
)
def test_a_body_cannot_reach_beyond_its_function(body):
    with pytest.raises(opc.TraceError, match="body"):
        opc.define_op("bad", body=body)


@every_target
def test_users_names_and_comments_meet_nothing_that_is_generated():
    first = opc.register_dtype("first", [("count", "i4"), ("k", "i4"), ("exp", "i4")])
    body = "first one = a; // */ } é \\\n int x0 = one.count, args = 2; out.exp = x0 * args"
    function = opc.define_op("exp_f32x16", first, body=body)
    assert function(np.ones(20, first))[19].tolist() == (0, 0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: opc.register_op("plus", "pair", body=ADD), "no operator 'plus'"),
        (lambda: opc.register_op("add", "pair", body=len), "string of C"),
        (lambda: opc.register_op("cast", "pair", body=ADD), "result="),
        (lambda: opc.register_op("add", "pair", body=ADD, identity=1), "one for each field"),
        (lambda: opc.register_op("exp", "pair", body=ADD, identity=0), "cannot have an identity"),
        (lambda: opc.register_op("exp", "i32", body=ADD), "never runs on int32"),
        (lambda: opc.define_op("add", body=ADD), "built in"),
        (lambda: opc.define_op("new", "f16", body=ADD), "computed in float32"),
        (lambda: opc.define_op("new", body=ADD, grad="out = g;"), "must be a function"),
        (lambda: opc.define_op("new", body="out = a;")(1.0, 2.0), "takes 1 operand"),
    ],
)
def test_a_bad_operator_is_refused(call, message):
    opc.register_dtype("pair", PAIR)
    with pytest.raises(opc.DTypeError, match=message):
        call()


def test_eight_threads_register_and_call_at_once():
    start = threading.Barrier(8)

    def work(k):
        start.wait()
        own = opc.register_dtype(f"own{k}", np.int32)
        opc.register_op("add", own, body=f"out = a + b + {k};")
        opc.register_op("add", shared := opc.register_dtype("pair", PAIR), body=ADD)
        x = np.arange(40, dtype=np.int32)
        for _ in range(20):
            assert_same(opc.add(x.view(own), x.view(own)).view(np.int32), 2 * x + k)
            assert opc.add(*[np.ones(3, PAIR)] * 2)[0].tolist() == (2, 2)
        return own.id, shared.id

    with ThreadPoolExecutor(8) as pool:
        own, shared = map(set, zip(*pool.map(work, range(8)), strict=True))
    assert (len(own), len(shared), len(own | shared)) == (8, 1, 9)


def test_a_call_that_follows_a_replacement_sees_it_whatever_other_threads_compile():
    constant = opc.define_op("constant", "f32", body="out = 0;")
    x, done = normal(3), threading.Event()

    def keep_calling():
        while not done.is_set():
            constant(x)

    with ThreadPoolExecutor(1) as pool:
        calling = pool.submit(keep_calling)
        try:
            for k in (1, 2, 1, 2, 1, 2):
                opc.define_op("constant", "f32", body=f"out = {k};", replace=True)
                assert constant(x)[0] == k
        finally:
            done.set()
    calling.result()


def test_the_cache_and_saved_files_know_a_dtype_by_its_definition(tmp_path):
    script = f"""if True:
        import os, numpy as np, opc
        for k in range(int(os.environ["OTHERS"])):
            opc.register_dtype(f"other{{k}}", "i1")
        pair = opc.register_dtype("pair", [("v", os.environ["FIELD"]), ("d", "f4")])
        opc.register_op("add", pair, body={ADD!r})
        table = np.ones(2, pair)
        program = opc.compile(lambda x: x + table, "pair[2]")
        assert program(table)[0].tolist() == (2, 2)
        program.save({str(tmp_path / "saved.opc")!r})
    """
    for others, field, entries in (("0", "i4", 1), ("3", "i4", 1), ("0", "f4", 2)):
        python(script, OTHERS=others, FIELD=field, OPC_CACHE_DIR=str(tmp_path / "cache"))
        assert len(list((tmp_path / "cache").iterdir())) == entries

    opc.register_dtype("pair", np.int8)  # The same name, and nothing else.
    loaded = opc.load(tmp_path / "saved.opc")
    assert loaded(np.ones(2, PAIR))[0].tolist() == (2, 2)
    assert opc.compile(loaded.ir())(np.ones(2, PAIR))[0].tolist() == (2, 2)
    with pytest.raises(opc.DTypeError, match="cannot take"):
        loaded(np.ones(2, opc.dtype_info("pair")))
