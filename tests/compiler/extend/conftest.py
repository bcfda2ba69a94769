import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs one, which registers what it defines, and gives its globals."""
    monkeypatch.chdir(tmp_path)
    return lambda name: SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


@pytest.fixture
def dual(example):
    return example("dual").dual
