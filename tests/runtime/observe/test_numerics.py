import pickle

import numpy as np
import pytest

import opc
from support import assert_same, normal, python

X = np.abs(normal(40, 24)) + 1
KEEP = np.tri(40, 24, dtype=bool)


def fault(function, *args):
    with opc.check_numerics(), pytest.raises(opc.NumericsError) as caught:
        function(*args)
    return caught.value


def planted(x, value=-2.0):
    x = x.copy()
    x[3, 5] = value
    return x


def entropy(x):
    scaled = x * 2
    logs = np.log(scaled)
    return (scaled * logs).sum(0)


def test_it_names_the_kernel_the_operation_and_the_line(put, line):
    f = opc.jit(entropy)
    with opc.check_numerics():
        f(put(X))
    error = fault(f, put(planted(X)))
    assert (error.kernel, error.operation) == (f.programs[0].kernels[0].name, "log")
    assert error.line == line(entropy, "np.log") and error.line in str(error)
    assert "log(-4.0) gave nan" in str(error)
    assert isinstance(error, FloatingPointError)
    assert pickle.loads(pickle.dumps(error)).line == error.line
    f(put(planted(X)))


def test_it_stops_at_the_first_kernel_at_fault(line):
    def two(x):
        totals = np.cumsum(x, 0)
        shares = 1 / (totals - totals)
        return np.cumsum(shares, 1) * 0

    f, seen = opc.jit(two), []
    with opc.on_launch(seen.append):
        error = fault(f, X)
    assert (error.operation, error.line) == ("divide", line(two, "1 /"))
    assert [launch.name for launch in seen] == ["two_0", error.kernel]
    assert len(f.programs[0].kernels) > 2


def test_an_input_that_the_kernel_overwrites_is_remembered(put, line):
    def root(x):
        x -= 0.5
        np.sqrt(x, out=x)

    error = fault(opc.jit(root), put(planted(X))[:, ::-1])
    assert error.line == line(root, "np.sqrt") and "sqrt(-2.5)" in str(error)
    x = put(planted(X))
    assert "sqrt(-2.0)" in str(fault(lambda: opc.jit(np.sqrt)(x, out=x)))


def masked_softmax(x, keep):
    scores = np.where(keep, x, -np.inf)
    return opc.nn.softmax(scores, axis=0)


HARMLESS = {
    "unselected": (lambda x: np.where(x > 0, np.log(x), 0), planted(X)),
    "mask": (masked_softmax, X, KEEP),
    "identity": (lambda x, keep: np.max(x, 0, where=keep, initial=-np.inf), X, KEEP),
    "sliced away": (lambda x: np.log(x)[4:], planted(X)),
    "absorbed": (lambda x: 1 / (1 + np.exp(x)), planted(X, 1e4)),
    "given": (lambda x: np.exp(x).sum(1), planted(X, np.nan)),
    "given infinity": (lambda x: x - x.max(1, keepdims=True), planted(X, np.inf)),
    "given number": (lambda x, k: x * k, X, float("inf")),
    "overwritten": (lambda i: _put(np.full(4, -np.inf, like=i), i), np.arange(4)),
    "integers": (lambda i: i // (i - i), np.arange(4)),
}


def _put(table, indices):
    table[indices] = 1.0
    return table


@pytest.mark.parametrize("case", HARMLESS.values(), ids=HARMLESS)
def test_what_is_discarded_or_was_given_is_no_fault(case):
    f, args = opc.jit(case[0]), case[1:]
    with opc.check_numerics():
        checked = f(*args)
    assert_same(checked, f(*args))


def test_a_mask_is_no_fault_until_a_row_has_nothing_else(put, line):
    f, keep = opc.jit(masked_softmax), KEEP.copy()
    with opc.check_numerics():
        f(put(X), put(keep))
    keep[:, 7] = False
    error = fault(f, put(X), put(keep))
    assert (error.operation, error.line) == ("subtract", line(masked_softmax, "nn.softmax"))


def mixed(x):
    safe = np.where(x > 0, np.log(x), 0)
    return safe + np.sqrt(x + 1)


FAULTS = {
    "not the discarded one": (mixed, planted(X), "sqrt(-1.0)"),
    "beside a given one": (np.log, np.array([np.nan, 1, -3]), "log(-3.0) gave nan"),
    "the first in a chain": (lambda x: np.exp(x) / np.exp(x), planted(X, 1e3), "exp(1000.0)"),
    "a sum": (lambda x: x.sum(), np.full(9, 1e38, "f4"), "sum gave inf"),
    "a partial sum": (lambda x: x.sum(), np.repeat(np.float32([3e38, -3e38]), 512), "overflowed"),
    "a scan": (lambda x: np.cumprod(x), np.full(9, 1e30, "f4"), "prod gave inf"),
    "narrowing": (lambda x: x * x, np.full(3, 300, "f2"), "cast(90000.0) to float16"),
    "bfloat16": (lambda x: 1 / x, np.zeros(3, opc.bfloat16), "divide(1.0, 0.0)"),
    "a gather": (
        lambda x: np.log(x)[np.array([3, 0])].T.copy(),
        planted(X),
        "out[5, 0]: log(-2.0)",
    ),
    "a mask in a result": (lambda x: np.where(x > 0, x, -np.inf), planted(X), "through where"),
    "no axes": (np.log, np.array(0.0), "-inf to out: log(0.0)"),
    "a gradient": (opc.grad(lambda x: np.sqrt(x).sum()), np.zeros(3), "divide(0.5, 0.0)"),
}


@pytest.mark.parametrize(("function", "x", "expected"), FAULTS.values(), ids=FAULTS)
def test_the_blame_goes_to_what_made_the_value_that_was_written(function, x, expected):
    error = fault(opc.jit(function), x)
    assert expected in str(error) and error.line.startswith(f"{__file__}:")


def test_a_bad_index_is_still_an_index_error(target):
    with opc.check_numerics(), pytest.raises(IndexError, match="array of indices"):
        opc.jit(lambda x, i: np.log(x[i]), target=target)(X, np.array([99]))


def test_a_loaded_program_imports_the_compiler_only_for_a_fault(tmp_path, line):
    opc.compile(entropy, "f32[n,m]").save(tmp_path / "p.opc")
    done = python(f"""
import sys, numpy as np, opc
f = opc.load({str(tmp_path / "p.opc")!r})
with opc.check_numerics():
    f(np.ones((3, 3), "f4"))
    assert "xdsl" not in sys.modules
    try:
        f(-np.ones((3, 3), "f4"))
    except opc.NumericsError as error:
        print(error.operation, error.line)
""")
    assert done.stdout == f"log {line(entropy, 'np.log')}\n"


def test_a_nan_that_is_given_to_a_matmul_excuses_only_its_own_row(put, line):
    def layer(x, w):
        return x @ w

    f, x, w = opc.jit(layer), planted(X, np.nan), X[:24, :20].copy()
    with opc.check_numerics():
        f(put(x), put(w))
    x[7] = 1e38
    error = fault(f, put(x), put(w))
    assert error.line == line(layer, "x @ w") and "[7, 0]" in str(error)
