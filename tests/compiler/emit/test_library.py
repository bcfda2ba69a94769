"""Which template of `clib/` is chosen, and how its `#if`s are resolved."""

import pytest

from opc.compiler.emit import conditionals, library
from opc.runtime import targets
from opc.runtime.types import dtypes

FACTS = {"FLOAT": 1, "NARROW": 0, "N": 8, "BYTES": 32}


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ("FLOAT && !NARROW", True),
        ("NARROW && FLOAT || N == 8", True),
        ("NARROW && (FLOAT || N == 8)", False),
        ("!N == 1", False),
        ("N != 8 || BYTES <= 16", False),
        ("defined(__clang__)", None),
    ],
)
def test_a_condition_means_what_it_does_in_c(condition, value):
    assert conditionals.holds(condition, FACTS) is value


def test_a_condition_is_never_run():
    with pytest.raises(ValueError, match="cannot hold"):
        conditionals.holds("N(8)", FACTS)


@pytest.mark.parametrize("target", [*targets.NAMED, *targets.SIMULATED])
def test_the_order_of_the_files_decides_nothing(target, monkeypatch):
    def chosen():
        elements = [*(dtype.name for dtype in dtypes.REAL[1:]), "bytes12"]
        found = {}
        for name in library._definitions():
            vectors = [f"{element}x{lanes}" for element in elements for lanes in (1, 8)]
            for each in [name[:-1] + v for v in vectors] if name.endswith("V") else [name]:
                try:
                    found[each] = library._instantiate.__wrapped__(each, targets.parse(target))
                except LookupError as error:
                    assert "both define" not in str(error)
        return found

    before, definitions = chosen(), library._definitions()
    backwards = {k: sorted(v, key=lambda d: d.file, reverse=True) for k, v in definitions.items()}
    monkeypatch.setattr(library, "_definitions", lambda: backwards)
    assert chosen() == before


def test_two_files_that_are_level_are_an_error(monkeypatch):
    rivals = [library._Definition(file, "#define OPC_X 1", ()) for file in ("a.h", "b.h")]
    monkeypatch.setattr(library, "_definitions", lambda: {"OPC_X": rivals})
    with pytest.raises(LookupError, match=r"a\.h and b\.h both define OPC_X"):
        library._instantiate.__wrapped__("OPC_X", targets.GENERIC)
