import os

import numpy as np
import pytest

import opc
from opc.compiler.toolchain import Toolchain
from support import RUNNABLE, assert_same, normal, python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    sources, build = [], Toolchain.build
    monkeypatch.setattr(Toolchain, "build", lambda *args: sources.append(args[1]) or build(*args))
    return sources


def run(gain=2.0, **options):
    assert_same(opc.jit(lambda x: x * gain, **options)(normal(9)), normal(9) * gain)


def test_a_hit_runs_no_pass_parses_nothing_and_does_not_import_networkx(folder):
    code = """if True:
        import sys, numpy as np, opc, xdsl.parser
        xdsl.parser.Parser.parse_module = None
        assert opc.jit(lambda x: x + 1)(np.ones(3))[0] == 2
        print(*(name in sys.modules for name in ("networkx", "opc.passes", "ml_dtypes")))"""
    assert [python(code).stdout.split() for _ in range(2)] == [
        ["True", "True", "False"],
        ["False"] * 3,
    ]


def test_importing_opc_does_not_import_the_compiler():
    assert python("import sys, opc; print('xdsl' in sys.modules)").stdout == "False\n"


def test_the_graph_and_the_compiler_are_in_the_key(folder, builds, monkeypatch):
    for gain in (2.0, 2.0, 3.0):
        run(gain)
    monkeypatch.setenv("CC", "cc -g")
    run()
    assert len(builds) == len(list(folder.iterdir())) == 3


def test_two_instruction_sets_do_not_share_an_entry(folder, builds):
    for target in RUNNABLE[:2] * 2:
        run(target=target)
    assert len(builds) == 2


def test_arrays_captured_with_other_contents_share_code_but_not_data(folder, builds):
    for seed in (1, 2):
        weights = normal(9, seed=seed)
        assert_same(opc.jit(lambda x: x * weights)(normal(9)), normal(9) * weights)  # noqa: B023
    assert len(builds) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:999] + bytes([b[999] ^ 1]) + b[1000:]],
)
def test_a_damaged_entry_is_built_again(folder, builds, damage):
    run()
    (entry,) = folder.iterdir()
    damaged = damage(entry.read_bytes())
    entry.unlink()
    entry.write_bytes(damaged)
    run()
    run()
    assert len(builds) == 2


def test_only_the_user_can_write_to_the_folder(folder):
    run()
    assert folder.stat().st_mode & 0o077 == 0


def test_a_folder_that_others_can_write_to_is_not_used(folder, builds):
    run()
    os.chmod(folder, 0o777)
    with pytest.warns(RuntimeWarning, match="others can write"):
        run()
    assert len(builds) == 2


def test_a_folder_that_cannot_be_made_only_costs_time(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="cannot be created"):
        run()


def test_fast_math_in_cc_changes_no_result(folder, monkeypatch):
    monkeypatch.setenv("CC", "cc -ffast-math -ffp-contract=fast")
    a, b = normal(99), normal(99, seed=1)
    assert_same(
        opc.jit(lambda a, b: (a * b - a * 3, np.isnan(a / 0 * 0)))(a, b), (a * b - a * 3, a == a)
    )
