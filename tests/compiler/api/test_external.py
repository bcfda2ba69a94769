"""`opc.external`, and the `graph.gufunc` that it is built on."""

import functools
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import opc
from support import assert_same

expm = opc.external(scipy.linalg.expm, "(n,n)->(n,n)")
MATRICES = np.random.default_rng(0).standard_normal((3, 4, 4))


def test_it_runs_between_kernels_at_any_size_and_layout():
    convolve = opc.external(np.convolve, "(n),(m)->(n+m-1)")
    peak = opc.external(lambda x: (x.max(), x.argmax()), "(n)->(),()", dtype=(None, np.int64))
    bessel = opc.external(scipy.special.jv, "(),()->()")

    def f(a, taps, order):
        return expm(a.mT * 0.5) + 1, convolve(a, taps), *peak(a[0, 0]), bessel(order, a)

    jitted = opc.jit(f)
    for a in (MATRICES, MATRICES[:2, :3, 1:], MATRICES[:2, :2, 2:]):
        found = jitted(a, np.ones(2), 2)
        for x, wanted in zip(found, f(a, np.ones(2), 2), strict=True):
            assert type(x) is type(wanted) and x.dtype == wanted.dtype
            np.testing.assert_array_equal(x, wanted)
        np.testing.assert_array_equal(found[1][1, 1], np.convolve(a[1, 1], np.ones(2)))
    assert "in Python, as opc.external(expm)" in jitted.programs[0].explain()


def test_it_runs_only_on_the_paths_that_a_loop_takes():
    seen = []

    def halve(x):
        seen.append(x)
        x /= 2
        return x

    @opc.jit
    def f(x, steps):
        for i in range(steps):
            if x[0] > 1:
                x = opc.external(halve, "(n)->(n)")(x) + 0 * i
        return x

    assert f(np.float16([8, 16]), 100).tolist() == [1, 2]
    assert [x.tolist() for x in seen] == [[4, 8], [2, 4], [1, 2]] and seen[0].dtype == np.float16


def test_a_python_number_stays_weak():
    scale = opc.external(lambda x, by: x * by, "(n),()->(n)")
    bessel = opc.external(scipy.special.jv, "(),()->()")

    def f(x, by):
        return scale(x, by), bessel(by, x), scale(x, np.float64(by))

    x = np.float32([1, 2])
    for found in (f(x, 0.5), opc.jit(f)(x, 0.5)):
        assert_same(found, [x * 0.5, scipy.special.jv(0.5, x), x * np.float64(0.5)])


def test_an_operand_may_be_captured_or_made_by_numpy():
    rates = MATRICES[0].copy()

    def f(x):
        return expm(rates) + expm(np.eye(4)) + x

    jitted = opc.jit(f)
    for _ in range(2):
        assert_same(jitted(MATRICES[1]), f(MATRICES[1]))
        rates *= 0.5


def test_an_except_around_it_is_refused():
    def f(a):
        try:
            return expm(a)
        except KeyError:
            return a

    with pytest.raises(opc.TraceError, match="move the `try` outside"):
        opc.jit(f)(MATRICES)


def test_a_function_may_be_made_inside_unless_it_uses_the_variables_there():
    def f(x):
        sort = opc.external(functools.partial(np.sort, axis=-1), "(n)->(n)", batched=True)
        return opc.external(lambda x: x[::-1], "(n)->(n)")(sort(x))

    assert opc.jit(f)(np.int8([[2, 3, 1]])).tolist() == [[3, 2, 1]]
    with pytest.raises(opc.TraceError, match="pass those as operands"):
        opc.jit(lambda x: opc.external(lambda y: x + y, "()->()")(x))(np.ones(2))


def test_exceptions_pass_through_and_wrong_results_are_named():
    answers = iter([KeyError("mine"), np.ones(3), np.ones(2, np.float32), None, np.ones(2)])

    def answer(x):
        if isinstance(found := next(answers), Exception):
            raise found
        return found

    f, x = opc.jit(opc.external(answer, "(n)->(n)")), np.ones(2)
    for error, message in [
        (KeyError, "mine"),
        (opc.ShapeError, r"answer.* returned the shape \(3,\), where its signature gives \(2,\)"),
        (opc.DTypeError, "returned float32, where float64 was expected"),
        (opc.DTypeError, "returned a NoneType"),
    ]:
        with pytest.raises(error, match=message):
            f(x)
    assert f(x).tolist() == [1, 1]


@pytest.mark.parametrize("signature", ["n->n", "(n)", "(n)->(m)", "(2*n)->(n)", "(n?)->()", None])
def test_a_bad_signature_is_refused(signature):
    with pytest.raises(opc.ShapeError, match="is not a signature"):
        opc.external(np.sort, signature)


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("f", [expm, opc.jit(lambda a: expm(a))])
def test_operands_must_fit_the_signature(f, shape):
    with pytest.raises(opc.ShapeError, match="do not fit the signature"):
        f(np.ones(shape))


def test_custom_vjp_gives_it_a_gradient():
    j0, j1 = (opc.external(f, "()->()") for f in (scipy.special.j0, scipy.special.j1))
    x = np.linspace(0, 3, 5)
    with pytest.raises(opc.TraceError, match=r"opc.external\(j0\) has no gradient"):
        opc.grad(lambda x: j0(x).sum())(x)
    f = opc.custom_vjp(j0)
    f.defvjp(lambda x: (j0(x), x), lambda x, g: (-g * j1(x),))
    np.testing.assert_array_equal(opc.grad(lambda x: f(x).sum())(x), -scipy.special.j1(x))


def test_check_numerics_blames_it_for_what_it_makes():
    blow_up = opc.external(lambda x: x * np.inf, "(n)->(n)")
    with opc.check_numerics(), pytest.raises(opc.NumericsError, match="lambda gave inf"):
        opc.jit(lambda x: blow_up(x + 1) * 2)(np.ones(3))


def test_vmap_gives_it_one_more_leading_axis():
    calls = []
    dot = opc.external(lambda a, b: calls.append(a.shape) or a @ b, "(n),(n)->()")
    whole = opc.external(
        lambda a, b: calls.append(a.shape) or np.vecdot(a, b), "(n),(n)->()", batched=True
    )
    f = opc.vmap(lambda v: dot(v, MATRICES[0]) + whole(v, MATRICES[0]))
    np.testing.assert_allclose(f(MATRICES[:, 0]), 2 * MATRICES[:, 0] @ MATRICES[0].T)
    assert calls == [(4,)] * 12 + [(3, 1, 4)]


def test_a_program_runs_it_and_pickles_but_other_targets_refuse_it_by_name(tmp_path):
    program = opc.compile(expm, "f64[n,n]")
    for each in (program, pickle.loads(pickle.dumps(program))):
        np.testing.assert_array_equal(each(MATRICES[0]), scipy.linalg.expm(MATRICES[0]))
    for refused in (
        lambda: program.save(tmp_path / "saved.opc"),
        lambda: opc.compile(expm, "f64[n,n]", target="gpu-sim:32"),
        lambda: opc.build(expm, "f64[n,n]", name="expm", out=tmp_path),
        lambda: opc.compile(program.ir()),
    ):
        with pytest.raises(opc.TraceError, match=r"expm.*opc\.external|opc\.external\(expm\)"):
            refused()


@pytest.mark.parametrize(("unknown", "name"), [(scipy.special.j0, "j0"), (np.poly, "np.poly")])
def test_the_error_for_an_unknown_function_points_to_it(unknown, name):
    with pytest.raises(opc.TraceError, match=rf"^{name} .*opc\.external"):
        opc.jit(lambda x: unknown(x))(np.ones(2))
