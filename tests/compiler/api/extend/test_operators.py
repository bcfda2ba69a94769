"""Operators from C bodies, with the examples of dual numbers and of fixed point."""

import numpy as np
import pytest

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.emit.bodies import FUNCTIONS
from opc.compiler.toolchain import device_toolchains
from opc.dialects import text
from opc.runtime import targets
from support import assert_same, normal, tiled
from support.exported import HERE, Library

every_target = pytest.mark.every_target
DEVICES = [HERE, pytest.param("gpu-sim:32", marks=pytest.mark.full)]


def duals(dual, *shape):
    return (normal(*shape, 2) + 3).view(dual)[..., 0]


@every_target
def test_dual_numbers_give_a_derivative_in_one_kernel(example):
    derivative, x = example("dual").derivative, np.linspace(0, 3, 99, dtype=np.float32)
    exact = 2 * x * np.cos(x * x) / (x + 2) - np.sin(x * x) / (x + 2) ** 2
    np.testing.assert_allclose(derivative(x), exact, atol=1e-5)
    assert len(derivative.programs[0].kernels) == 1


@pytest.mark.every_target(instruction_sets=True)
def test_a_body_rounds_as_numpy_does(dual):
    x, y = duals(dual, 67), duals(dual, 68)[1:]
    found = opc.jit(lambda x, y: x * y - x)(x, y)
    assert_same(found["d"], x["d"] * y["v"] + x["v"] * y["d"] - x["d"])


@every_target
def test_numbers_and_built_in_arrays_are_cast_to_it(dual):
    def function(x, k, w):
        return np.where(x < k, x * w, 2).mean(), x.sum(where=x < 3)

    x, w = duals(dual, 50), normal(50)
    mean, total = opc.jit(function)(x, 3.0, w)
    low = x["v"] < 3
    expected = np.where(low, x["v"] * w, 2).mean(), np.where(low, x["d"] * w, 0).mean()
    np.testing.assert_allclose(mean.tolist(), expected, 1e-5)
    np.testing.assert_allclose(total["d"], x["d"][low].sum(), 1e-5)


@every_target
def test_a_long_sum_stays_accurate(dual):
    total = opc.sum(np.full((1 << 21,), 0.1, np.float32).view(dual))
    np.testing.assert_allclose(total.tolist(), (1 << 20) * np.float64(np.float32(0.1)), 2e-6)


def test_nothing_takes_a_custom_dtype_for_a_number():
    odd = opc.register_dtype("odd", np.float32)
    opc.register_op("cast", opc.float32, result=odd, body="out = a;")
    opc.register_op("cast", odd, result=opc.float32, body="out = a + 100;")
    for name in ("multiply", "add", "pow", "divide"):
        opc.register_op(name, odd, body="out = a + b + 1;")

    def function(x):
        return ((x.astype(odd) * 1 + 0) ** 2 / 2).astype(np.float32)

    assert opc.jit(function)(np.zeros(3, np.float32))[0] == 2 + 1 + 3 + 3 + 100
    with pytest.raises(opc.TraceError, match="cannot pass through the custom dtype odd"):
        opc.grad(lambda x: function(x).sum())(normal(3))
    frozen = opc.grad(lambda x: x * opc.stop_gradient(x.astype(odd)).astype(np.float32))
    assert frozen(np.float32(2)) == 102
    refused = np.var, np.argmax, np.linalg.norm, np.nan_to_num, np.any, opc.nn.sigmoid, opc.nn.relu
    for formula in (*refused, lambda x: np.float_power(x, 2), lambda x: x.sum(dtype="f4")):
        with pytest.raises(opc.DTypeError, match="odd"):
            opc.jit(lambda x, formula=formula: formula(x))(np.zeros(3, odd))


@pytest.mark.every_target(instruction_sets=True)
def test_fixed_point_saturates_and_is_never_taken_for_int16(example):
    q8, raw = example("fixed_point").q8, tiled([30000, -30000, 256, -385, 0], np.int16)
    a, b = raw.astype(np.int64), raw[::-1].astype(np.int64)
    function = opc.jit(lambda x, y: (x + x, x * y, x.max()))
    expected = 2 * a, (a * b + 128) >> 8, a.max()
    for found, wide in zip(function(raw.view(q8), raw[::-1].view(q8)), expected, strict=True):
        assert found.dtype == q8.numpy != raw.dtype
        assert_same(found.view(np.int16), np.clip(wide, -32768, 32767).astype(np.int16))
    assert_same(function(raw, raw)[0], raw + raw)


@every_target
@pytest.mark.parametrize("half", [np.float16, opc.bfloat16])
def test_casts_to_and_from_16_bit_floats_go_through_float32(example, half):
    q8, x = example("fixed_point").q8, tiled([1.5, -200, np.nan], half)
    assert_same(opc.jit(lambda x: x.astype(q8).astype(half))(x), tiled([1.5, -128, 0], half))


@pytest.mark.parametrize("target", DEVICES)
def test_the_examples_are_exported(example, tmp_path, target):
    dual, fixed = example("dual"), example("fixed_point")

    def function(x, voice):
        return dual.wave(x).sum(0), fixed.mix(voice, voice), dual.slope(x)

    x, voice = duals(dual.dual, 9, 5), np.int16([300, 30000, -7]).view(fixed.q8)
    library = Library.of(function, "dual[n,5]", "q8[m]", out=tmp_path, target=target)
    expected = opc.jit(function)(x, voice)
    found = [np.zeros_like(y) for y in expected]
    assert library.status(x, voice, *found) == "OK"
    np.testing.assert_allclose(found[0].view("f4"), expected[0].view("f4"), 1e-5)
    assert (found[1] == expected[1]).all() and (found[2] == x["d"]).all()
    assert library.status(x.view("f8"), voice, *found) == "DTYPE"
    assert "dual is {OPC_DTYPE_CUSTOM, 8, 8}, laid out as [('v', 'float32')," in library.header


def test_a_build_reports_a_bad_body_and_writes_nothing(tmp_path):
    bad = opc.define_op("bad", body="out = a +;")
    with pytest.raises(opc.ToolchainError, match=f"bad for float32, registered at {__file__}"):
        opc.build(bad, "f32[4]", name="graph", out=tmp_path / "out", target=HERE)
    assert not (tmp_path / "out").exists()


@every_target
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_a_new_operator_fuses_and_shows_in_the_ir(dtype):
    lerp = opc.define_op("lerp", body="T gap = b - a; out = a + c * gap;")
    x = np.arange(20).astype(dtype)
    function = opc.jit(lambda x: lerp(x, -x[:, None], 0.25) * 2)
    assert_same(function(x), (x + 0.25 * (-x[:, None] - x)) * 2)
    (program,) = function.programs
    assert len(program.kernels) == 1 and "lerp" in program.explain()
    for stage in ("graph", "fused", "kernel"):
        assert 'named "lerp" :' in (shown := program.ir(stage))
        assert text.show(text.parse(shown)) == shown


@every_target
def test_a_gradient_is_a_function_of_traced_arrays():
    def grad(g, y, a, b):
        return g * 2 * a * b, g * a * a

    bowl, x, w = opc.define_op("bowl", body="out = a * a * b;", grad=grad), normal(4, 3), normal(3)
    dx, dw = opc.grad(lambda x, w: bowl(x, w).sum(), (0, 1))(x, w)
    np.testing.assert_allclose(dx, 2 * x * w, 1e-6)
    np.testing.assert_allclose(dw, (x * x).sum(0), 1e-6)
    assert opc.grad(opc.grad(lambda x: bowl(x, 3.0)))(np.float32(5)) == 6
    with pytest.raises(opc.TraceError, match="plain has no gradient"):
        opc.grad(opc.define_op("plain", body="out = a;"))(1.0)


def calling_everything(suffix):
    """An operator that gives, in one field each, all that a body may call."""
    calls = {n: f"{n}{suffix}({', '.join('ab'[:k])})" for n, (_, k) in FUNCTIONS.items()}
    calls |= {n: f"{n}(a)" for n in (f"sqrt{suffix}", "isnan", "isinf", "isfinite", "signbit")}
    table = opc.register_dtype("table", [(name, "f4") for name in calls])
    body = " ".join(f"out.{name} = {call};" for name, call in calls.items())
    return opc.define_op("everything", body=f"bool ok = true; if (ok) {{ {body} }}", result=table)


@every_target
@pytest.mark.parametrize("suffix", ["f", pytest.param("", marks=pytest.mark.full)])
def test_a_body_may_call_c_s_math(suffix):
    from scipy import special

    a, b = np.float32([0.5, -2.5, 1.25, np.nan, np.inf]), np.float32([2, np.nan, -3, 1, 1])
    found = calling_everything(suffix)(a, b)
    a, b = (x.astype("f4" if suffix else "f8") for x in (a, b))
    own = {"erf": special.erf, "erfc": special.erfc, "sqrtf": np.sqrt}
    own["round"] = lambda x: np.trunc(x + np.copysign(0.5, x))
    for name in found.dtype.names:
        function = own.get(name) or getattr(np, name)
        with np.errstate(all="ignore"):
            expected = function(*(a, b)[: getattr(function, "nin", 1)]).astype("f4")
        np.testing.assert_allclose(found[name], expected, 1e-6, err_msg=name)


@pytest.mark.full
@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90"])
def test_the_vendors_compilers_take_bodies_and_blame_a_bad_one(example, target):
    fixed, dual, everything = example("fixed_point"), example("dual"), calling_everything("f")

    def function(x):
        return everything(x, x), fixed.mix(*[x.astype(fixed.q8)] * 2), dual.derivative(x)

    resolved = targets.parse(target)
    source = driver.generate(
        to_graph(function, ["f32[n]"], {}).module, targets.parse(target)
    ).source
    assert "warning" not in device_toolchains.find(resolved).build(source, resolved).log
    bad = opc.define_op("bad", body="out = nothing;")
    with pytest.raises(opc.ToolchainError, match=f"(?s)registered at {__file__}.*error"):
        opc.build(bad, "f32[4]", name="graph", out="out", target=target)


def test_ir_takes_names_from_the_registry_or_defines_its_own(dual):
    function = """graph.func @f(%x: DUAL[n]) {
        %y = graph.add %x, %x : dual[n]
        %z = graph.custom %y named "slope" : f32[n]
        graph.return %z
    }"""
    x = duals(dual, 5)
    assert_same(opc.compile(function)(x), 2 * x["d"])
    body = 'graph.body named "add" arity 2 takes dual[] gives dual[] code "{}"\n'
    assert_same(opc.compile(body.format("out.d = a.v;") + function)(x), x["v"])
    with pytest.raises(opc.TraceError, match="braces"):
        opc.compile(body.format("out = a; }") + function)
    with pytest.raises(opc.DTypeError, match="takes 1 operand"):
        opc.compile(function.replace("%y named", "%y, %y named"))


def test_a_truth_that_a_body_gives_once_is_spread_along_a_loop():
    above = opc.define_op("above", body="out = a > b;", result=opc.bool)
    spread = opc.jit(lambda x: (above(x[0], x[1]) & (x > 2), np.where(above(x[1], x[0]), x, -x)))
    x = np.arange(70.0)
    assert_same(spread(x), (np.zeros(70, bool), x))


def test_an_operator_may_have_the_name_of_a_later_row():
    gcd = opc.define_op("gcd", np.int64, body="out = 100 * a + b;")
    count = opc.define_op("bitwise_count", np.int64, body="out = a + 1;")
    both = opc.jit(lambda a, b: [gcd(a, b), np.gcd(a, b), count(a), np.bitwise_count(a)])
    assert [x.item() for x in both(np.array([12]), np.array([18]))] == [1218, 6, 13, 2]
