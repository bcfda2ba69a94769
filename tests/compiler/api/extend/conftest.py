import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLES = Path(__file__).parents[4] / "examples"


@pytest.fixture
def example(tmp_path, monkeypatch, host_target):
    """Runs one, which registers what it defines, and gives its globals."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        if name == "external_kernel" and host_target.startswith(("cuda", "hip")):
            pytest.skip("its kernel is the CPU's, and only a simulator's memory is the host's")
        return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))

    return run


@pytest.fixture
def dual(example):
    return example("dual").dual
