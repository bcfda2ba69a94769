"""The ways to spell a matmul, against NumPy. `tests/passes/cpu/matmul/` tests its kernels."""

import random

import numpy as np
import pytest

import opc
from opc.compiler.api.compile import to_graph
from opc.compiler.modules import add_resources
from opc.dialects.evaluate import evaluate
from opc.dialects.function import functions
from opc.dialects.matmul import MatmulOp
from support import EXACT_DTYPES, normal
from support.differences import assert_gradients
from support.expressions import whole_numbers
from support.matmuls import assert_equal

every_target = pytest.mark.every_target(sampled=True)


def _arrays(dtype=np.float32, n=3, m=4, k=5):
    shapes = {"a": (n, k), "b": (k, m), "v": (k,), "s": (2, n, k), "t": (2, k, m), "q": (k, k)}
    return {name: whole_numbers(*shape, dtype=dtype, seed=1) for name, shape in shapes.items()}


def _function(lines, xp=opc):
    lines = [line.strip() for line in lines.strip().splitlines()]
    return lambda arrays: tuple(eval(line, {"np": np, "xp": xp, **arrays}) for line in lines)


def _assert_meaning(lines, **arrays):
    """Compiles nothing, since the evaluator is enough to tell what a spelling means."""
    for line in lines.strip().splitlines():
        traced = to_graph(_function(line), [arrays], {})
        add_resources(traced.module, traced.constants)
        traced.module.verify()
        found = evaluate(traced.module, *arrays.values())
        assert_equal(tuple(found), _function(line, np)(arrays), line)


MATMUL = """
    a @ b
    a @ v
    v @ b
    v @ v
    s @ b
    a @ t
    s @ t
    s @ v
    v @ t
    s[:1] @ t
    s[:, None] @ t
    xp.matmul(s[:0], b)
    a[:0] @ b
    a[:, :0] @ b[:0]
    a[:, :0] @ v[:0]
    a @ b[:, :0]
    a @ np.ones((5, 2), np.float32)
    np.ones((2, 3), np.int8) @ a
    [1, 0, 2] @ a
    np.matmul(a, b, dtype=np.float64)
    np.linalg.matmul(a.mT, a)
    np.matvec(s, v)
    np.matvec(q, s)
    np.vecmat(a, t[:, None])
"""

TENSORS = """
    a.dot(b)
    np.dot(s, t)
    np.dot(s, v)
    np.dot(v, t)
    np.dot(v, v)
    np.dot(a, 2.0)
    np.dot(v[0], a)
    np.inner(s, a)
    np.inner(v, v)
    np.inner(a, 3)
    np.vdot(a, a.T)
    xp.tensordot(s, a)
    xp.tensordot(s, b, axes=1)
    np.tensordot(a, v, 0)
    np.tensordot(s, t, (2, 1))
    np.tensordot(s, t, ([2, 0], [1, 0]))
    np.linalg.tensordot(s, t, axes=((0, -1), (0, -2)))
    np.tensordot(s, s, 3)
    np.tensordot(a[:, :0], b[:0], 1)
    np.trace(q)
    s.trace(1, 2, 1)
    s.diagonal(-1, 0, 2)
    np.diagonal(a, 7)
"""

EINSUM = """
    xp.einsum("ik,kj->ij", a, b)
    xp.einsum("ik,kj->ji", a, b)
    xp.einsum("ik , kj", a, b)
    xp.einsum("jk,kI", a, b)
    xp.einsum("bik,bkj->bij", s, t)
    xp.einsum("bik,bkj->jib", s, t)
    xp.einsum("bik,bkj->ij", s, t)
    xp.einsum("bik,ckj->cibj", s, t)
    xp.einsum("bik,ckj->k", s, t)
    xp.einsum("...ik,...kj", s[:, None], t)
    xp.einsum("i...k,k->...i", s, v)
    xp.einsum("...,...", s, v)
    xp.einsum("bik,bkj->bij", s[:1], t)
    xp.einsum("ik,kj", a[:, :1], b)
    xp.einsum("ik,kj", a[:, :1], b[:1])
    xp.einsum("ik,kj", a[:, :0], b[:0])
    xp.einsum("ik,ik->i", a, a)
    xp.einsum("i,j", v, b[0])
    xp.einsum(",ik", 2.0, a)
    xp.einsum("", v[0])
    xp.einsum("kk", q)
    xp.einsum("kk->k", q)
    xp.einsum("kbk,kj->bj", q[:, None] * a[:, :1], b)
    xp.einsum("kkk->k", q[:, None] * q)
    xp.einsum("bik->kb", s)
    xp.einsum("bik->", s)
    xp.einsum("ik,kl,lj,mj->im", a, q, b, b)
    xp.einsum("k,k,k", v, v, v)
    xp.einsum("ab,bc,cd,de,ef,fg,g->a", q, q, q, q, q, q, v)
    xp.einsum(a, [0, 1], b, [1, 2])
    xp.einsum(s, [..., 30, 1], b, [1, 2])
    xp.einsum(s, [..., 0, 1], b, [1, 2], [2, ..., 0])
    np.einsum("ik,kj", a, b, dtype=np.float64, optimize=True)
"""


def test_each_spelling_means_what_it_does_in_numpy():
    for lines in (MATMUL, TENSORS, EINSUM):
        _assert_meaning(lines, **_arrays())
    _assert_meaning(EINSUM, **_arrays(np.int8))
    _assert_meaning(EINSUM, **_arrays(bool))


def test_dtypes_promote_as_in_numpy():
    lines = "a @ b\n np.dot(a, b[:, 0])\n np.einsum('ik,kj->i', a, b)"
    for k, first in enumerate(EXACT_DTYPES):
        for second in (first, EXACT_DTYPES[k - 3], np.float16):
            _assert_meaning(lines, a=_arrays(first)["a"] > 0, b=_arrays(second)["b"])
            _assert_meaning(lines, a=_arrays(first)["a"], b=_arrays(second)["b"] * True)


def _random_einsum(rng):
    sizes = {letter: rng.choice([0, 1, *[2, 3] * 5]) for letter in "abcdE"}
    unnamed, terms, arrays = [rng.randint(1, 3) for _ in range(2)], [], {}
    for k in range(rng.randint(1, 4)):
        letters = rng.choices(list(sizes), k=rng.randint(0, 3))
        own = {letter: rng.choice([1, *[size] * 6]) for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if rng.random() < 0.3:
            letters.insert(at := rng.randint(0, len(letters)), "...")
            shape[at:at] = [rng.choice([1, n, n]) for n in unnamed[rng.randint(0, 2) :]]
        terms.append(letters)
        arrays[f"x{k}"] = whole_numbers(*shape, dtype=np.int32, seed=k)
    used = sorted({letter for term in terms for letter in term} - {"..."})
    output = [*rng.sample(used, rng.randint(0, len(used))), "..."]
    rng.shuffle(output)
    subscripts = ",".join(map("".join, terms)) + f"->{''.join(output)}" * (rng.random() < 0.7)
    return f"np.einsum({subscripts!r}, {', '.join(arrays)})", arrays


def test_random_subscripts():
    for seed in range(150):
        line, arrays = _random_einsum(random.Random(seed))
        _assert_meaning(line, **arrays)


@every_target
def test_one_program_serves_sizes_that_change():
    lines = """
        s @ v
        np.dot(s, t)
        np.tensordot(s, t, ([2, 0], [1, 0]))
        xp.einsum("bik,kk,bkj->ji", s, q, t)
        np.trace(a, 1)
    """
    jitted = opc.jit(_function(lines))
    for n, m, k in ((3, 4, 5), (4, 5, 6), (9, 19, 2), (2, 0, 3), (0, 2, 0)):
        arrays = _arrays(n=n, m=m, k=k)
        assert_equal(jitted(arrays), _function(lines, np)(arrays), f"{n} {m} {k}")
    assert len(jitted.programs) == 2


@every_target
def test_the_functions_take_plain_arrays():
    a, b = whole_numbers(3, 5), whole_numbers(5, 4)
    assert_equal(opc.matmul([[1, 2]], [3, 4]), np.array([11]))
    assert_equal(opc.tensordot(a, b, axes=([1], [0])), a @ b)
    assert_equal(opc.einsum(a, [0, 1], b, [1, 2]), a @ b)
    out = np.empty((3, 4), np.float32)
    assert opc.einsum("ik,kj", a, b, out=out) is out
    assert_equal(out, a @ b)


def _matmuls(function, *specs):
    (func,) = functions(to_graph(function, specs, {}).module)
    return [str(op.array) for op in func.block.ops if isinstance(op, MatmulOp)]


def test_einsum_multiplies_the_cheapest_pair_first():
    def chain(*operands):
        return np.einsum("ij,jk,kl", *operands)

    assert _matmuls(chain, "f32[n,n]", "f32[n,n]", "f32[n,2]") == ["f32[n, 2]"] * 2
    assert _matmuls(chain, "f32[2,n]", "f32[n,n]", "f32[n,n]") == ["f32[2, n]"] * 2


def test_matmuls_write_where_numpy_would():
    def function(a, q, v):
        a @= q
        v @= q
        np.einsum("kk->k", q)[1:] += v[1:]
        np.einsum("ik->ki", a)[0] = 2
        copy = np.einsum("ik,k->ik", a, v)
        copy += 1
        np.dot(q, v, out=a[0])
        np.einsum("ik,kj", a[:2], q, out=q[:2])
        return copy

    found, expected = ([_arrays()[name] for name in "aqv"] for _ in range(2))
    assert_equal((opc.jit(function)(*found), *found), (function(*expected), *expected))


@every_target
@pytest.mark.parametrize(
    "cases",
    [
        {
            "matrices": (lambda a, b: a @ b, (2, 3), (3, 4)),
            "one right": (lambda a, b: a @ b, (2, 2, 3), (3, 4)),
            "vectors": (lambda a, v: v @ a @ v, (3, 3), (3,)),
        },
        {
            "both broadcast": (lambda a, b: a @ b, (2, 1, 2, 3), (3, 3, 2)),
            "empty": (lambda a, b: a @ b + 1, (2, 0), (0, 3)),
        },
        {
            "tensordot": (lambda a, b: np.tensordot(a, b, ([0, 2], [1, 0])), (2, 3, 4), (4, 2, 2)),
            "einsum": (lambda a, b: np.einsum("bii,bij->jb", a, b), (2, 3, 3), (1, 3, 2)),
        },
    ],
    ids=["matmul", "batches", "tensors"],
)
def test_first_and_second_derivatives(cases):
    assert_gradients(cases)


@every_target
def test_the_gradient_of_a_shared_weight_needs_no_matrix_for_each_sample(host_target):
    gradient = opc.grad(lambda w, x: opc.nn.linear(x, w).sum())
    program = opc.compile(gradient, "f32[64,64]", "f32[b,n,64]", target=host_target)
    w, x = normal(64, 64), whole_numbers(300, 2, 64)
    assert_equal(program(w, x), np.tile(x.sum((0, 1)), (64, 1)))
    assert program.workspace_size(w, x) < 300 * w.nbytes / 4


@every_target
def test_a_custom_dtype_needs_only_its_add_and_multiply():
    dual = opc.register_dtype("dual", np.dtype([("v", "f4"), ("d", "f4")]))
    a, b = (whole_numbers(*shape, 2).view(dual)[..., 0] for shape in ((3, 19), (19, 5)))
    with pytest.raises(opc.DTypeError, match=r"multiply.*dual"):
        opc.matmul(a, b)
    opc.register_op("add", dual, body="out.v = a.v + b.v; out.d = a.d + b.d;", identity=(0, 0))
    opc.register_op("multiply", dual, body="out.v = a.v * b.v; out.d = a.d * b.v + a.v * b.d;")
    for found in opc.jit(lambda a, b: (a @ b, np.einsum("ik,kj->ji", a, b).T))(a, b):
        assert_equal(found["v"], a["v"] @ b["v"])
        assert_equal(found["d"], a["d"] @ b["v"] + a["v"] @ b["d"])
    with pytest.raises(opc.DTypeError, match="linear is defined for floats, not dual"):
        opc.nn.linear(a, a)


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("a @ a", ValueError, r"\(3, 5\) and \(3, 5\) do not fit; axis 1 .* as axis 0"),
        ("a[:, :1] @ b", ValueError, "do not fit"),
        ("a @ 2", ValueError, r"too few axes; use \* for a number"),
        ("s @ np.stack([b] * 3)", ValueError, r"leading axes of .*\(3, 5, 4\) do not broadcast"),
        ("np.matvec(v, v)", ValueError, "matvec: .* too few axes"),
        ("np.matmul(a, b, dtype=int)", TypeError, "cannot take float32 as int64"),
        ("np.matmul(a, b, axes=[(0, 1)] * 3)", opc.TraceError, "does not trace with axes="),
        ("q.__imatmul__(v)", ValueError, r"shape \(5,\) cannot be stored in .* \(5, 5\)"),
        ("np.matmul(a, b[:, :1], out=a)", ValueError, "cannot be stored"),
        ("a.astype(int).__imatmul__(q)", TypeError, "cannot be stored in int64"),
        ("np.dot(s, a)", ValueError, "dot: .* axis 2 of the first"),
        ("np.vdot(a, b)", ValueError, "as many elements"),
        ("np.tensordot(a, b, 3)", ValueError, "axes= from 0 to 2"),
        ("np.tensordot(a, b, ([0, 1], [0]))", ValueError, "2 axes cannot pair with 1"),
        ("np.tensordot(a, b, (2, 0))", IndexError, "axis 2 is out of range"),
        ("np.tensordot(a, b, 'x')", TypeError, "must be an integer"),
        ("np.trace(v)", ValueError, "pass a matrix"),
        ("xp.einsum('ik')", opc.TraceError, "takes subscripts and operands"),
        ("xp.einsum('ik,kj', a)", ValueError, "is for 2 operands, and there are 1"),
        ("xp.einsum('i', a)", ValueError, r"'i' does not fit the shape \(3, 5\)"),
        ("xp.einsum('i1', a)", ValueError, "must be letters"),
        ("xp.einsum('ik->i->', a)", ValueError, "must be letters"),
        ("xp.einsum('ii', a)", ValueError, "must be equally long"),
        ("xp.einsum('ik,kj', a, a)", ValueError, "do not fit 'ik,kj'"),
        ("xp.einsum('ik->ii', a)", ValueError, "'i' must stand once"),
        ("xp.einsum('ik->j', a)", ValueError, "'j' must stand once"),
        ("xp.einsum('...k->k', a)", ValueError, "needs a '...'"),
        ("xp.einsum(a, [0, 52])", ValueError, "from 0 to 51"),
        ("np.einsum('ik', a, order='F')", opc.TraceError, "does not trace with order="),
    ],
)
def test_a_mistake_is_named(line, error, message):
    with pytest.raises(error, match=message) as caught:
        opc.jit(_function(line))(_arrays())
    assert isinstance(caught.value, opc.Error)
