"""What is public is kept. To add to it: `python -m tools.list_interface > tests/interface.txt`."""

import importlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opc
from tools import list_interface

ROOT = Path(__file__).parents[1]
PINNED = (ROOT / "tests/interface.txt").read_text()


def test_names_signatures_commands_and_variables_are_as_pinned():
    assert list_interface.text().splitlines() == PINNED.splitlines()


@pytest.mark.parametrize("name", ["opc", "opc.nn", "opc.random", "opc.onnx", "opc.torch"])
def test_a_module_shows_no_name_that_it_does_not_export(name):
    module = importlib.import_module(name)
    shown = {key for key in vars(module) if not key.startswith("_")}
    folders = {"compiler", "dialects", "passes", "runtime", "random", "onnx", "torch"}
    assert shown - folders <= set(module.__all__)


def test_the_manual_mentions_all_that_is_public():
    manual = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = " ".join(re.findall(r"`([^`]+)`", re.sub(r"```\w*", "`", manual)))
    patterns = r"^opc[. ](?:\w+\.)?(\w+)", r"^    \.(\w+)", r"(--[\w-]+)", r"^([A-Z_]+)$"
    public = {name for pattern in patterns for name in re.findall(pattern, PINNED, re.M)}
    assert public - set(re.findall(r"--[\w-]+|\w+", code)) == set()


def test_source_that_is_not_built_says_so_when_it_hides_an_installed_opc(tmp_path):
    (tmp_path / "opc/runtime").mkdir(parents=True)
    shutil.copy(opc.__file__, tmp_path / "opc")
    command = [sys.executable, "-c", "import opc"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "C extension is not built there; start Python in another folder" in done.stderr
