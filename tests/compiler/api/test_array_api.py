"""`opc` is a namespace of the array API standard, and libraries that are written to it compile."""

import inspect
import warnings

import array_api_strict as strict
import numpy as np
import pytest

import opc
from support import assert_same, normal, python

NOT_STANDARD = {"Device", "ArrayAPIStrictFlags", "__version__", "ModuleType"}


def standard(module):
    return [name for name in module.__all__ if name not in NOT_STANDARD and "strict" not in name]


def differences(ours, theirs):
    """Where a call that the standard allows would not bind, or would get another default."""
    found = inspect.signature(ours).parameters
    for k, wanted in enumerate(inspect.signature(theirs).parameters.values()):
        is_positional = wanted.kind in (wanted.POSITIONAL_ONLY, wanted.VAR_POSITIONAL)
        in_place = [*found.values()][k : k + 1]
        given = in_place[0] if is_positional and in_place else found.get(wanted.name)
        kinds = wanted.kind, wanted.POSITIONAL_OR_KEYWORD
        has_default = isinstance(wanted.default, int | float | str | tuple | None)
        if (
            given is None
            or given.kind not in kinds
            or (wanted.kind is not wanted.KEYWORD_ONLY and [given] != in_place)
            or (has_default and given.default != wanted.default)
        ):
            yield wanted.name


@pytest.mark.parametrize("part", ["", "fft", "linalg"])
def test_it_has_each_name_of_the_standard_with_its_signature(part):
    ours, theirs = (getattr(xp, part) if part else xp for xp in (opc, strict))
    assert [name for name in standard(theirs) if not hasattr(ours, name)] == []
    functions = (name for name in standard(theirs) if inspect.isfunction(getattr(theirs, name)))
    found = {x: list(differences(getattr(ours, x), getattr(theirs, x))) for x in functions}
    assert {name: wrong for name, wrong in found.items() if wrong} == {}


def test_it_describes_itself():
    info, theirs = opc.__array_namespace_info__(), strict.__array_namespace_info__()
    assert opc.__array_api_version__ == "2024.12"
    assert info.capabilities() == theirs.capabilities()
    assert info.devices() == [info.default_device()] == ["cpu"]
    assert info.default_dtypes() == np.__array_namespace_info__().default_dtypes()
    for kind in None, "numeric", ("bool", "complex floating"), "unsigned integer":
        assert info.dtypes(kind=kind).keys() == theirs.dtypes(kind=kind).keys()
    with pytest.raises(opc.DeviceError):
        info.dtypes(device="tpu")


def test_can_cast_is_numpys():
    every = [*opc.__array_namespace_info__().dtypes().values(), np.float16]
    assert [(a, b) for a in every for b in every if opc.can_cast(a, b) != np.can_cast(a, b)] == []
    assert opc.can_cast(opc.bfloat16, opc.float32) and not opc.can_cast(opc.bfloat16, opc.float16)


def test_shapes_devices_and_dlpack_work_inside_and_outside_a_trace():
    def function(x):
        xp = opc.from_dlpack(x).to_device(x.device).__array_namespace__()
        shape = opc.broadcast_shapes(x.shape, (2, 1, 1), ())
        return xp.broadcast_to(x, shape) * opc.can_cast(x, xp.float64)

    program = opc.compile(function, "f32[n,m]")
    assert_same(program(x := normal(3, 4)), function(x))
    assert np.shares_memory(opc.from_dlpack(x), x)
    assert not np.shares_memory(opc.from_dlpack(x, copy=True), x)
    with pytest.raises(opc.ShapeError):
        opc.broadcast_shapes((2,), (3,))


def test_whether_an_array_is_writable_is_asked_on_each_call():
    function = opc.jit(lambda x: (x[1:].flags.writeable, (x + 1).flags.writeable))
    x = normal(3)
    assert function(x) == (True, True)
    x.flags.writeable = False
    assert function(x) == (False, True)


def test_a_captured_array_still_has_all_of_its_flags():
    w = normal(3, 2).T
    assert_same(opc.jit(lambda x: x * w.flags.f_contiguous * w.flags["W"])(x := normal(2)), x)


SCIPY = """
import numpy as np, opc, pytest
from scipy import cluster, integrate, special, stats

x = np.random.default_rng(0).random((6, 9)) + 0.1
holed = np.where(x > 1, np.nan, x)
for line in {lines!r}:
    plain = eval("lambda x: " + line)
    jitted = opc.jit(plain)
    np.testing.assert_allclose(jitted(x), plain(x), 1e-10, err_msg=line)
    if "whiten" in line:
        pytest.raises(ValueError, jitted, holed)
    else:
        np.testing.assert_allclose(jitted(holed), plain(holed), 1e-10, err_msg=line)
    (program,) = jitted.programs
    assert "graph.reduce" in program.ir("graph") and "gufunc" not in program.ir("graph"), line
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "lines",
    [
        ["stats.zscore(x)", "special.log_softmax(x, 1)", "cluster.vq.whiten(x)"],
        ["integrate.trapezoid(x)", "integrate.simpson(x)", "special.softmax(x, 0)"],
        ["stats.gmean(x)", "stats.moment(x[0], 3)", "stats.entropy(x[1])"],
    ],
    ids=range(3),
)
def test_scipys_array_api_functions_compile(lines):
    """SciPy reads the variable when it is imported, so this takes a process of its own."""
    python(SCIPY.format(lines=lines), SCIPY_ARRAY_API="1")


def test_scipys_python_compiles_without_that_setting_too():
    from scipy import cluster, integrate

    def function(x):
        return integrate.trapezoid(cluster.vq.whiten(x), dx=0.5)

    x = normal(6, 9, dtype=np.float64)
    np.testing.assert_allclose(opc.jit(function)(x), function(x), 1e-12)


def test_scipys_ways_still_trace_after_a_warning_that_depends_on_values():
    def function(x):
        with warnings.catch_warnings():
            if x.min() < 0:
                warnings.warn("negative", stacklevel=1)
        if not inspect.getfullargspec(np.isscalar).varargs and x.max() > 1:
            warnings.warn("large", stacklevel=1)
        return x + 1

    with pytest.warns(UserWarning, match="large"):
        assert_same(opc.jit(function)(np.arange(3.0)), np.arange(1.0, 4))
