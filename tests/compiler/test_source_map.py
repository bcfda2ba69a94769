"""Code that has only moved is a hit in the cache, and is still reported by its present lines."""

import numpy as np
import pytest

import opc
from opc.compiler import driver

CODE = """
def f(x):
    head = x[:4] + x[-4:]
    y = np.log(head)
    return y - y.max()
"""
REWRITTEN = """
# A comment, and the statements on other lines.

def f(x):
    head = x[:4] + x[-4:]; y = np.log(head)
    return (y -
        y.max())
"""


@pytest.fixture
def builds(monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path / "cache"))
    seen, generate = [], driver._generate
    monkeypatch.setattr(
        driver,
        "_generate",
        lambda *args, **options: seen.append(args) or generate(*args, **options),
    )
    return seen


def defined(code, file):
    exec(compile(code, file, "exec"), scope := {"np": np, "opc": opc})
    return scope["f"]


@pytest.fixture
def moved(builds, host_target):
    opc.compile(defined(CODE, "old.py"), "f32[n]", target=host_target)
    program = opc.compile(defined(REWRITTEN, "dir/new.py"), "f32[n]", target=host_target)
    assert len(builds) == 1
    return program


@pytest.mark.every_target(sampled=False)
def test_profiles_and_the_source_name_the_present_lines(moved):
    with opc.profile() as recorded:
        moved(np.ones(8, np.float32))
    lines = {line for event in recorded.events if event.kind == "kernel" for line in event.lines}
    assert lines == {"dir/new.py:5", "dir/new.py:6", "dir/new.py:7"}
    assert " *   new.py:5: add, log\n" in moved.source
    assert "<operation>" not in moved._interface.to_json()


def test_a_hit_is_what_compiling_afresh_would_give(moved, monkeypatch, tmp_path):
    monkeypatch.setenv("OPC_CACHE_DIR", str(tmp_path / "empty"))
    fresh = opc.compile(defined(REWRITTEN, "dir/new.py"), "f32[n]")
    assert moved._interface.to_json() == fresh._interface.to_json()
    assert moved.explain() == fresh.explain() and "old.py" not in moved.explain()


def test_errors_name_the_present_lines_even_after_saving(builds, tmp_path):
    code = "def f(x, y):\n    return np.log(x + y)"
    opc.compile(defined(code, "old.py"), "f32[n]", "f32[n,m]")
    opc.compile(defined(f"\n\n{code}", "new.py"), "f32[n]", "f32[n,m]").save(tmp_path / "f.opc")
    assert len(builds) == 1
    program = opc.load(tmp_path / "f.opc")
    with pytest.raises(opc.NumericsError, match=r"at new\.py:4"), opc.check_numerics():
        program(-np.ones(2, np.float32), np.zeros((2, 2), np.float32))


def test_a_guard_names_the_present_line(builds):
    code = "def f(x):\n    return x[3]"
    opc.compile(defined(code, "old.py"), "f32[n]")
    program = opc.compile(defined(f"\n{code}", 'a "new" file.py'), "f32[n]")
    assert len(builds) == 1
    with pytest.raises(opc.ShapeError, match=r'at a "new" file\.py:3'):
        program(np.ones(2, np.float32))


def test_a_body_that_is_registered_elsewhere_is_a_hit_but_another_body_is_not(builds):
    code = "f = opc.define_op('moved', body='out = a * {};', replace=True)"
    for factor, file, count in ((2, "old.py", 1), (3, "old.py", 2), (2, "new.py", 2)):
        program = opc.compile(defined(code.format(factor), file), "f32[2]")
        assert program(np.ones(2, np.float32))[0] == factor and len(builds) == count
