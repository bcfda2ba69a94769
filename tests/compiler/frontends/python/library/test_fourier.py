"""`np.fft` and `opc.fft`, against NumPy."""

import random

import numpy as np
import pytest

import opc
from opc.compiler import pipeline
from opc.compiler.api.compile import to_graph
from opc.dialects.evaluate import evaluate
from opc.runtime import targets
from opc.runtime.types import dtypes
from support import assert_same, normal
from support.arrays import Fenced, relaid
from support.differences import assert_gradients
from support.exported import HERE, Library

F = np.fft


def assert_close(found, expected):
    """A transform's error is in proportion to the whole of its result, and not to each element."""
    for k, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert (x.dtype, x.shape) == (y.dtype, y.shape), k
        if y.dtype.kind in "fc":
            error, size = (np.linalg.norm(z.astype(complex)) for z in (x - y, y))
            assert error <= 8 * np.finfo(y.dtype).eps * size, k
        else:
            assert_same(x, y, str(k))


def evaluated(function, *args):
    return evaluate(to_graph(function, args, {}).module, *args)


def assert_evaluates_like_numpy(function, *args):
    assert_close(evaluated(function, *args), function(*args))


def of_any_dtype(x):
    return (
        *(F.fft(x), F.ifft(x, 9, 0), F.irfft(x), F.hfft(x, 7), F.fft2(x), F.irfftn(x)),
        *(F.fftshift(x), F.ifftshift(x, 1)),
        *([] if x.dtype.kind == "c" else [F.rfft(x), F.ihfft(x, 5), F.rfft2(x)]),
    )


@pytest.mark.parametrize("dtype", [d.numpy for d in dtypes.ALL if d.name != "bf16"], ids=str)
def test_each_dtype_gives_numpys(dtype):
    x = normal(3, 6, dtype=complex) * 9
    x = (x if dtype.kind == "c" else abs(x)).astype(dtype)
    found = evaluated(of_any_dtype, x)
    # NumPy rounds the factor 1 / n to float16.
    precise = of_any_dtype(x.astype(np.float32) if dtype == np.float16 else x)
    assert_close(found, [y.astype(z.dtype) for y, z in zip(precise, of_any_dtype(x), strict=True)])


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_any_length_cuts_or_pads_along_any_axis(norm):
    def function(x, z):
        return [
            transform(given, n, axis, norm)
            for n, axis in [(None, 0), (1, 1), (2, -1), (3, 0), (4, 1), (12, -2), (13, 2)]
            for transforms, given in [((F.rfft, F.ihfft), x), ((F.ifft, F.irfft, F.hfft), z)]
            for transform in transforms
        ]

    assert_evaluates_like_numpy(function, *(normal(4, 5, 2, dtype=t) for t in (float, complex)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_several_axes_take_their_own_lengths():
    def function(x):
        return [
            transform(x, s, axes, "ortho")
            for transform in (F.fftn, F.ifftn, F.rfftn, F.irfftn)
            for s, axes in [(None, (2, 0)), ((3, -1), None), ((6, 7), (1, 0)), (None, (1, 1))]
        ] + [F.ifft2(x), F.irfft2(x, (2, 5), (0, 2)), F.fftshift(x, (0, -1)), F.fft(x[:, :0], 3, 1)]

    assert_evaluates_like_numpy(function, normal(4, 5, 3, dtype=float))


def test_what_must_be_real_is_exactly_so_and_is_read_as_such():
    def function(x, z):
        return F.rfft(x)[:, ::3], F.rfft(x, 5)[:, 0], F.irfft(z), F.irfft(z[:, :3], 5)

    x, z = normal(2, 6, dtype=float), normal(2, 4, dtype=complex)
    z.imag[:, ::3] = np.nan
    found = evaluated(function, x, z)
    assert not found[0].imag.any() and not found[1].imag.any()
    assert np.isfinite(found[2]).all() and np.isfinite(found[3]).all()


def test_frequencies_have_numpys_bits_at_any_length():
    def function(x, d):
        n = len(x)
        return F.fftfreq(n), F.rfftfreq(n, d), F.fftfreq(n, x[1] - x[0]), F.ifftshift(x)

    jitted = opc.jit(function)
    for n, d in [(8, 0.1), (7, 0.3), (2, 3.0), (33, 0.7)]:
        assert_same(jitted(x := normal(n), d), function(x, d))
    assert len(jitted.programs) == 2


@pytest.mark.every_target
def test_a_static_length_takes_radices_or_a_convolution():
    def function(z, x):
        return F.fft(z), F.ifft(z, 67, 0), F.rfft(x), F.irfft(z, 154)

    z, x = normal(19, 120, dtype=np.complex64), normal(1300)
    assert_close(opc.jit(function)(z, x), function(z, x))


@pytest.mark.every_target
def test_one_program_takes_every_length_and_layout(host_target, tmp_path):
    def function(z, x):
        return F.fft(z), F.ifft(z, axis=0, norm="ortho"), F.irfft(z, z.shape[1]), F.rfft(x)

    specs = "c128[m,n]:strided", "f64[m,n]:strided"
    opc.compile(function, *specs, target=host_target).save(tmp_path / "f.opc")
    program, rng = opc.load(tmp_path / "f.opc"), random.Random(0)
    shapes = [(1, 1), (3, 2), (9, 16), (2, 67), (17, 30)]
    if host_target == "cpu":
        shapes += [(m, n) for m in (2, 35) for n in (*range(3, 70), 134, 512, 1001, 4099)]
        shapes += [(1, 1 << 16), (1, 59 * 61 * 9), (300, 257), (1030, 40)]
    for shape in shapes:
        given = [relaid(rng, normal(*shape, dtype=dtype)) for dtype in (complex, float)]
        fenced = [Fenced(x, at_end=rng.random() < 0.5).array for x in given]
        assert_close(program(*fenced), function(*given))
    with pytest.raises(ValueError, match="n >= 1"):
        program(np.zeros((3, 0), complex), np.zeros((3, 0)))


@pytest.mark.full
@pytest.mark.skipif(targets.host().cores < 2, reason="there is one core")
def test_threads_share_a_long_row_and_the_same_program_takes_any_other():
    jitted = opc.jit(lambda z: [F.ifft(z[::-1])])
    for n in (1 << 16, 3 << 16, 100_000, 65_537, 1000, 7, 2):
        z = normal(n, dtype=np.complex64)
        assert_close(jitted(z), jitted.__wrapped__(z))
    assert [" half [1" in program.ir("kernel") for program in jitted.programs] == [True, True]


def test_a_mapped_transform_is_one_of_the_whole_batch():
    def function(x):
        return opc.vmap(lambda row: F.irfft(F.rfft(row) ** 2), 1)(x)

    x = normal(6, 3, dtype=float)
    assert_close(evaluated(function, x), [F.irfft(F.rfft(x.T) ** 2)])
    assert "graph.for" not in str(to_graph(function, [x], {}).module)


@pytest.mark.full
@pytest.mark.every_target
def test_a_nan_stays_in_its_own_row_and_a_batch_may_be_empty():
    jitted = opc.jit(lambda x: (F.fft(x), F.rfft(x)))
    for rows in (20, 0):
        x = normal(rows, 24)
        x[3:4, 5] = np.nan
        for found in jitted(x):
            assert_same(np.isnan(found).all(1), np.arange(rows) == 3)
            assert np.isfinite(found[4:]).all()


@pytest.mark.full
def test_a_real_transform_is_compiled_for_even_lengths_and_for_any():
    jitted = opc.jit(lambda x: [F.irfft(F.rfft(x) ** 2, len(x))])
    for n in (6, 10, 2, 144, 7, 301):
        x = normal(n, dtype=float)
        assert_close(jitted(x), jitted.__wrapped__(x))
    assert len(jitted.programs) == 3


@pytest.mark.full
@pytest.mark.every_target
def test_a_loop_may_change_the_length():
    def function(z, out):
        for i in range(1, len(z)):
            out[i, :i] = F.fft(z[:i]) + F.ifft(z)[i]
        return [out]

    z = normal(12, dtype=complex)
    assert_close(*(f(z, np.zeros((12, 12), complex)) for f in (opc.jit(function), function)))


def test_a_loop_fills_its_tables_once():
    def function(z):
        for _ in range(20):
            z = F.ifft(F.fft(z) * 0.5)
        return z

    pipeline.lower(module := to_graph(function, ["c64[64]"], {}).module, targets.host())
    before, _, inside = str(module).partition("kernel.repeat")
    assert before.count("kernel.fft_plan") == 1 and "kernel.fft_plan" not in inside


@pytest.mark.full
@pytest.mark.parametrize("target", [HERE, "gpu-sim:32"])
def test_a_library_needs_only_its_workspace(target, tmp_path):
    def function(x):
        return [F.irfft(abs(F.rfft(x)), x.shape[1])]

    library = Library.of(function, "f64[m,n]", out=tmp_path, target=target)
    for shape in [(3, 16), (2, 67), (9, 1000 if target == HERE else 10)]:
        assert_close(library(x := normal(*shape, dtype=float)), function(x))


@pytest.mark.full
def test_gradients_are_the_adjoint_transforms():
    def parts(z):
        return z.real, z.imag

    assert_gradients(
        {
            "fft": (lambda a, b: parts(F.fft(a + 1j * b, 5, 0, "ortho")), (3, 2), (3, 2)),
            "rfft": (lambda x: (*parts(F.rfft(x)), *parts(F.ihfft(x, 5))), (6,)),
            "irfft": (lambda a, b: (F.irfft(a + 1j * b), F.hfft(a + 1j * b, 5)), (4,), (4,)),
        },
        second=False,
    )


def test_opcs_own_functions_have_the_standards_signatures():
    def function(x):
        fft = x.__array_namespace__().fft
        return [
            *(getattr(fft, name)(x, n=6, axis=0, norm="ortho") for name in ones),
            *(getattr(fft, name)(x, s=(3, 4), axes=(1, 0)) for name in several),
            *(fft.fftshift(x, axes=0), fft.ifftshift(x), fft.fftfreq(5, d=2.0), fft.rfftfreq(4)),
        ]

    ones = [name for name in opc.fft.__all__ if name.endswith("fft")]
    several = [name for name in opc.fft.__all__ if name[-1] in "n2"]
    assert set(opc.fft.__all__) == set(F.__all__)
    assert_evaluates_like_numpy(function, normal(4, 5, dtype=float))


@pytest.mark.full
def test_opcs_own_functions_take_plain_arrays():
    assert_close([opc.fft.rfft([1.0, 2.0, 4.0], n=4)], [F.rfft([1.0, 2.0, 4.0], 4)])
    assert_same(opc.fft.fftfreq(4, dtype=opc.float32), F.fftfreq(4).astype(np.float32))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: F.fft(x, 0), ValueError, "at least 1"),
        (lambda x: F.irfft(x[:1]), ValueError, "at least 1"),
        (lambda x: F.fft(x, axis=1), IndexError, "out of range"),
        (lambda x: F.fft(x, norm="unit"), ValueError, "norm is"),
        (lambda x: F.fft(x, 2.0), TypeError, "integer"),
        (lambda x: F.rfft(x * 1j), TypeError, "rfft"),
        (lambda x: F.fftn(x, (2, 2), (0,)), ValueError, "do not match"),
    ],
)
def test_bad_arguments_raise_numpys_errors(function, error, message):
    with pytest.raises(error):
        function(normal(4))
    with pytest.raises(error, match=message) as raised:
        opc.jit(function)(normal(4))
    assert isinstance(raised.value, opc.Error)
