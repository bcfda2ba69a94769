"""The ways to spell a product, against NumPy. test_matmul.py is about its kernels."""

import numpy as np
import pytest

import opc
from support import oracle
from support.expressions import whole_numbers

pytestmark = pytest.mark.every_target
anywhere = pytest.mark.cpu_only


def _arrays(dtype=np.float32, n=3, m=4, k=5):
    shapes = {"a": (n, k), "b": (k, m), "v": (k,), "s": (2, n, k), "t": (2, k, m), "q": (k, k)}
    return {name: whole_numbers(*shape, dtype=dtype, seed=1) for name, shape in shapes.items()}


def _assert_meaning(lines, **arrays):
    """Only traces, since the evaluator is enough to tell what a spelling means."""
    for line in lines.strip().splitlines():

        def function(*values, xp=opc, line=line):
            return eval(
                line.strip(), {"np": np, "xp": xp, **dict(zip(arrays, values, strict=True))}
            )

        (found,) = oracle(opc.compile(function, *arrays.values()), *arrays.values())
        expected = np.asarray(function(*arrays.values(), xp=np))
        np.testing.assert_array_equal(found, expected, line, strict=True)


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


@anywhere
@pytest.mark.parametrize("lines", [MATMUL, TENSORS, EINSUM], ids=["matmul", "tensors", "einsum"])
def test_each_spelling_means_what_it_does_in_numpy(lines):
    _assert_meaning(lines, **_arrays())
