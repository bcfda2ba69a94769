"""Specs, IR and saved programs with random mistakes either work or raise an `opc.Error`."""

import contextlib
import copy
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opc
from opc.compiler import driver
from opc.compiler.api.compile import to_graph
from opc.compiler.frontends.python.inputs import from_spec
from opc.dialects import text
from opc.runtime import targets, tree
from opc.runtime.saved import container
from support import assert_same, may_refuse, normal

WORDS = r"""n m h 0 1 2 -1 99 - + * // floordiv min max ( ) , [ ] f32 i8 bool bf16 strided strides :
    int float as é ² ٣ 1e3 1.5 0x10 9223372036854775807 " "" "\ff" ' \ % %x @ # ! < > = { } true loc
    nan inf 1e999 . $ _"""
words = st.sampled_from([*WORDS.split(), "\0", "\n", "\ud800", ""])
TOKENS = re.findall(
    r'"[^"\n]*"|[%@]?[\w.]+|\S',
    re.sub(r"//.*", "", (Path(__file__).parents[2] / "dialects/version1.mlir").read_text()),
)


def examples(count):
    return settings(max_examples=count, derandomize=True, deadline=None, database=None)


sizes = st.recursive(
    st.sampled_from(["n", "m", "0", "1", "7", "-2", str(2**62)]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["{}+{}", "{} - {}", "{}*{}", "({})//{}", "min({},{})", "max({}, -{})"]),
        inner,
        inner,
    ),
    max_leaves=5,
)


@examples(200)
@given(
    st.sampled_from(["f32", " Int8", "bf16 "]) | words,
    st.lists(sizes | st.lists(words, max_size=4).map(" ".join), max_size=3),
    st.sampled_from(["", ":strided"]) | words,
)
def test_a_spec_is_refused_or_its_type_parses_back(dtype, shape, end):
    try:
        parameter = from_spec("x", f"{dtype}[{','.join(shape)}]{end}").parameter
    except opc.Error as error:
        assert "spec" in str(error)
    else:
        source = f"graph.func @f(%x: {parameter}) {{ graph.return %x }}"
        assert text.parse(source, check=False).ops.first.parameters.data == (parameter,)


@examples(150)
@given(
    st.dictionaries(st.integers(0, len(TOKENS) - 1), words | st.sampled_from(TOKENS), max_size=2)
)
def test_ir_with_a_mistake_is_refused_or_compiles(changes):
    source = " ".join(changes.get(k, token) for k, token in enumerate(TOKENS))
    with may_refuse() if changes else contextlib.nullcontext():
        assert "opc_run" in driver.generate(to_graph(source, [], {}).module, targets.host()).source


def test_a_size_that_c_would_wrap_to_3_is_refused():
    with pytest.raises(opc.ShapeError, match="does not fit in 64 bits"):
        opc.compile(lambda x: x[-1], f"u8[4*{2**62} + 3]")


@pytest.mark.parametrize("rest", ["", r'\Users"'])
def test_a_string_that_is_not_one_is_refused_and_does_not_hang(rest):
    string = f'"{"long " * 40}{rest}'
    for source in (string, f"graph.func @{string}", f"graph.resource key {string}"):
        with pytest.raises(opc.TraceError, match="string literal"):
            opc.compile(source)
    with pytest.raises(opc.ShapeError, match="string literal"):
        opc.compile(opc.exp, f"f32[{string}]")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    weights, path = normal(3), tmp_path_factory.mktemp("saved") / "program.opc"

    def f(x, options, mode=(1.5, opc.int8)):
        return {"y": x * weights * options["gain"], "rest": [x.shape[0], None]}

    opc.compile(f, "f32[n,3]", {"gain": "float"}).save(path)
    return path, *container.read(path), weights


json_values = st.sampled_from(
    [None, True, -1, 0, 7, 2**70, 0.5, "", "x", "f64", "cpu:aarch64", "KEYWORD_ONLY", [], [[]], {}]
) | st.builds(
    lambda tag, value: {tag: value},
    st.sampled_from(["tuple", "dict", "array", "float", "dtype", "scalar", "namedtuple", "type"]),
    st.sampled_from([[], ["x"], [[1, 2]], ["f32", ""], [[[], 1]], "0x1p9999", "f32", 5, None]),
)


@examples(200)
@given(st.data())
def test_a_saved_program_with_a_wrong_manifest_is_refused_or_computes_the_same(saved, data):
    path, manifest, sections, weights = saved
    manifest = inner = copy.deepcopy(manifest)
    places = {place[:k] for place, _ in tree.leaves(manifest) for k in range(1, len(place) + 1)}
    *outer, last = data.draw(st.sampled_from(sorted(places, key=str)))
    for key in outer:
        inner = inner[key]
    inner[last] = data.draw(json_values)
    if data.draw(st.booleans()):
        del inner[last]
    container.write(path, manifest, sections)
    with may_refuse():
        results = opc.load(path)(x := normal(2, 3), {"gain": 2.0})
        assert_same(next(y for _, y in tree.leaves(results) if hasattr(y, "size")), x * weights * 2)


def test_a_saved_graph_is_verified_before_it_is_compiled_again(saved):
    path, manifest, sections, _ = saved
    graph = sections["graph"].tobytes().replace(b"graph.multiply", b"graph.exp")
    container.write(path, manifest | {"abi": "other"}, sections | {"graph": graph})
    with pytest.raises(opc.TraceError, match="invalid IR in the saved graph"):
        opc.load(path)


@pytest.mark.parametrize("change", [-1000, 1000])
def test_sections_must_fill_a_saved_file(saved, change):
    class Mismeasured(bytes):
        def __len__(self):
            return super().__len__() + change

    path, manifest, sections, _ = saved
    container.write(path, manifest, sections | {"library": Mismeasured(sections["library"])})
    with pytest.raises(opc.Error, match=r"malformed.*section"):
        opc.load(path)
