import copy
import functools
import importlib
import multiprocessing
import pickle
import threading
from collections import namedtuple

import numpy as np
import pytest

import opc
from support import assert_same, normal, python

X = normal(5)


def copied(value):
    return pickle.loads(pickle.dumps(value))


def test_a_function_at_the_top_of_a_module_goes_by_name(tmp_path, monkeypatch):
    (tmp_path / "formulas.py").write_text("import opc\n@opc.jit\ndef twice(x):\n    return x * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    import formulas

    for _ in range(2):
        assert copied(importlib.reload(formulas).twice) is formulas.twice
    for name in ("exp", "concat", "sum", "zeros_like"):
        assert copied(getattr(opc, name)) is getattr(opc, name)
    assert copied(opc.nn.softmax) is opc.nn.softmax


def test_any_other_goes_by_value_and_compiles_once_however_often_it_arrives():
    weights, inner = normal(5, seed=1), opc.jit(lambda x: x + 1)

    @opc.jit(static="depth")
    def nested(x, depth=2):
        """It refers to itself."""
        return nested(inner(x), depth - 1) if depth else x * weights

    for _ in range(3):
        assert_same((arrived := copied(nested))(X, 1), (X + 1) * weights)
    assert (len(arrived.programs), len(nested.programs)) == (1, 0)
    assert arrived.__doc__ == nested.__doc__
    weights = weights * 2
    assert_same(copied(nested)(X, 1), (X + 1) * weights)


def test_gradients_and_the_functions_that_have_them_pickle():
    @opc.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    loss = opc.jit(lambda x: (clipped(x) ** 2).sum())
    assert_same(copied(opc.grad(loss))(X), np.clip(2 * X, -1, 1))
    assert copied(loss).__name__ == "<lambda>"


def test_a_program_keeps_its_constants_and_its_calling_convention():
    Pair, weights = namedtuple("Pair", "low high"), normal(5, seed=1)

    def bounds(x: threading.Lock(), step=lambda x: x + 1):
        return Pair(x * weights, step(x))

    program = copied(opc.compile(bounds, "f32[n,5]"))
    assert_same((found := program(X[None])), (X[None] * weights, X[None] + 1))
    sent = pickle.dumps(program)
    assert type(found) is Pair and pickle.loads(sent) is pickle.loads(sent)


def test_a_copy_is_the_same_function():
    for function in (opc.jit(lambda x: x), opc.compile(lambda x: x + 1, X)):
        assert copy.copy(function) is copy.deepcopy([function])[0] is function


def test_what_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(opc.DTypeError, match=r"cannot be pickled.*_thread\.lock"):
        pickle.dumps(opc.jit(lambda x: x + lock.locked()))


def test_a_pickle_never_replaces_this_processs_own_definition():
    twice = opc.define_op("twice", body="out = a * 2;", grad=lambda g, y, a: g * 2)
    sent = pickle.dumps(opc.jit(twice))
    assert_same(pickle.loads(sent)(X), X * 2)
    opc.define_op("twice", body="out = a * 3;", replace=True)
    with pytest.raises(opc.DTypeError, match="defines twice in one way"):
        pickle.loads(sent)


def test_custom_dtypes_and_operators_reach_a_new_process(tmp_path):
    pair = opc.register_dtype("pair", np.dtype([("v", "f4"), ("d", "f4")]))
    opc.register_op("add", pair, body="out.v = a.v + b.v; out.d = a.d + b.d;", identity=0)
    halve = opc.register_kernel("halve", "f32", "cpu", lambda a, out: np.divide(a, 2, out=out))
    lock = threading.Lock()
    opc.register_kernel("unrelated", "f32", "cpu", lambda a, out: lock.locked())
    x, sent = np.array([(1, 2), (3, 4)], pair), []
    for field in "vd":
        part = opc.define_op("part", pair, result="f32", body=f"out = a.{field};", replace=True)
        function = opc.jit(lambda x, part=part: halve(part(x.sum())))
        sent += [pickle.dumps((f, x)) for f in (function, opc.compile(function, "pair[n]"))]
    (tmp_path / "sent").write_bytes(pickle.dumps(sent))
    code = f"""
import pickle
for task in pickle.load(open({str(tmp_path / "sent")!r}, "rb")):
    function, x = pickle.loads(task)
    print(function(x))"""
    assert python(code).stdout.split() == ["2.0", "2.0", "3.0", "3.0"]


def test_a_program_is_compiled_for_the_receivers_cpu(tmp_path):
    (tmp_path / "sent").write_bytes(pickle.dumps(opc.compile(lambda x: x + 1, X)))
    code = f"""
import pickle, numpy as np
from opc.runtime import targets
targets.host = lambda: targets.NAMED["cpu:generic"]
program = pickle.load(open({str(tmp_path / "sent")!r}, "rb"))
print(program, program(np.ones(5, "f4")).sum())"""
    assert python(code).stdout.endswith("for cpu:generic> 10.0\n")


@pytest.mark.full
def test_workers_of_multiprocessing_and_joblib_run_them():
    import joblib

    scale = functools.partial(opc.jit(lambda x, k: x * k), k=3.0)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_same(pool.map(scale, [X, -X]), [X * 3, X * -3])
    program = joblib.delayed(opc.compile(lambda x: x + 1, X))
    assert_same(joblib.Parallel(2)(program(x) for x in (X, -X)), [X + 1, 1 - X])
    joblib.externals.loky.get_reusable_executor().shutdown()
