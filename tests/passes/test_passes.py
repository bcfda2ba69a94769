"""Each `.mlir` file names its passes on a `RUN:` line, and FileCheck reads their output."""

import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from opc.compiler import pipeline
from opc.compiler.cli import main
from opc.runtime import targets

FILES = sorted(Path(__file__).parent.rglob("*.mlir"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_text_in_gives_text_out(file):
    options = file.read_text().partition("// RUN: opc opt %s")[2].partition("\n")[0].split()
    result = CliRunner().invoke(main, ["opt", str(file), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    command = [Path(sys.executable).with_name("filecheck"), file]
    checked = subprocess.run(command, input=result.stdout, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr + result.stdout


def test_every_pass_has_a_file():
    assert set(pipeline.every_pass(targets.host())) == {file.stem for file in FILES}
