"""`make gpu-check`: a first kernel, a slice of the tests and a benchmark, with a report.

Each step installs only what it needs, and only when its turn comes. PyTorch is never among that
unless all tests run, since it would take most of the time.
"""

from __future__ import annotations

import datetime
import os
import platform
import re
import signal
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import click

import opc
from benchmarks.gpu_report import ROOT, Report
from opc.compiler.toolchain import device_toolchains
from opc.runtime import targets
from opc.runtime.system import threads

SLICE = [
    "tests/runtime/gpu/test_arrays.py",
    "tests/runtime/gpu/test_executable.py",
    "tests/runtime/gpu/test_libraries.py",
    "tests/runtime/gpu/test_streams.py",
    "tests/passes/gpu",
    "tests/passes/fusion/test_row_kernels.py",
]
SLICE_NEEDS = ["pytest", "pytest-xdist", "scipy"]

WORKLOADS = [
    "glu_backward_add",
    "matmul_bf16",
    "causal_attention",
    "causal_attention_backward",
    "matmul_f16",
    "glu_backward_add_bf16",
    "softmax",
    "layer_norm_backward",
]
"""The most telling first, in case the time runs out."""

_SECONDS = {"device": 60, "first kernel": 90, "tests": 150, "benchmark": 180}
"""When a step of the short check is stopped."""

_SHORT = "--cases 2 --seconds 90"
"""A slow machine skips the last tests, so that only a hang reaches the step's limit."""

_FULL_SECONDS = 4 * 3600

_TEST_STARTS = r"(tests/\S+::(?!.* (PASSED|FAILED|SKIPPED|ERROR|XFAIL)).*)?"
"""With several workers, pytest names each test twice."""


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def _borrow_packages(python: str) -> None:
    """Another environment's PyTorch serves, with the vendor's libraries that came with it."""
    code = (
        "import importlib.util, sys; "
        f"assert sys.implementation.cache_tag == {sys.implementation.cache_tag!r}; "
        "print(importlib.util.find_spec('torch').origin)"
    )
    if not find_spec("torch") and (origin := _output(python, "-c", code)):
        sys.path.append(str(Path(origin).parents[1]))
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)


def _extra(name: str) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return list(project["optional-dependencies"][name])


def _is_installed(requirement: str) -> bool:
    return any(metadata.distributions(name=re.split(r"[^\w.-]", requirement)[0]))


class Check:
    def __init__(self, report: Report, *, full: bool) -> None:
        self.report, self.full = report, full

    def run(self, target: str | None, tests: Iterable[str]) -> None:
        self._introduce()
        named = ["--target", target] if target else []
        if not self._step("device", "-m", "benchmarks.gpu", "--which", *named):
            return
        # A driver may print warnings around it.
        target = next(x for x in self.report.lines if re.fullmatch(r"(hip|cuda|gpu-sim):\w+", x))
        if target.startswith("cuda"):
            try:
                device_toolchains.find(targets.parse(target))
            except opc.ToolchainError:
                self._install(_extra("cuda"))
        if self._step("first kernel", "-m", "benchmarks.gpu_first", target) or self.full:
            self._test(target, list(tests))
            self._benchmark(target)

    def _introduce(self) -> None:
        commit = _output("git", "describe", "--always", "--dirty", "--abbrev=10", "--exclude=*")
        versions = (f"{name} {metadata.version(name)}" for name in ("opc", "numpy", "xdsl"))
        system = f"{platform.system()} {platform.release()} on {platform.machine()}"
        self.report.write(f"opc's {'full ' * self.full}GPU check, {datetime.date.today()}")
        self.report.write(f"commit: {commit or 'unknown'}")
        self.report.write(f"versions: {', '.join(versions)}, Python {platform.python_version()}")
        self.report.write(f"system: {system}, {threads.available_cores()} cores")

    def _step(self, title: str, *arguments: str, noise: str = "") -> bool:
        seconds = _FULL_SECONDS if self.full else _SECONDS[title]
        return self.report.step(title, arguments, seconds, noise)

    def _install(self, requirements: Iterable[str]) -> None:
        """pip's words stay out of the report, since they may name a private index."""
        if missing := [each for each in requirements if not _is_installed(each)]:
            self.report.write(f"\nInstalling {', '.join(missing)}")
            if subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", *missing]):
                self.report.write("pip failed")

    def _test(self, target: str, paths: list[str]) -> None:
        self._install(_extra("test") if self.full else SLICE_NEEDS)
        chosen = paths if self.full else [*_SHORT.split(), *(paths or SLICE)]
        workers = min(threads.available_cores(), 8)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Borrowed packages may have any.
        options = "-p xdist.plugin -v -rfEs --no-header --tb=short --continue-on-collection-errors"
        arguments = [*options.split(), f"-n{workers}", "--target", target, *chosen]
        self._step("tests", "-m", "pytest", *arguments, noise=_TEST_STARTS)

    def _benchmark(self, target: str) -> None:
        sizes = ["--sizes", "S" if target in targets.SIMULATED else "SMLsm" if self.full else "L"]
        names = [] if self.full else WORKLOADS
        self._step("benchmark", "-m", "benchmarks.gpu", "--target", target, *sizes, *names)


@click.command()
@click.argument("tests", nargs=-1)
@click.option("--full", is_flag=True, help="All tests and workloads, which may take an hour.")
@click.option("--target", help="By default, that of the first GPU.")
@click.option("--report", "path", default="gpu-report.txt", show_default=True, type=click.Path())
@click.option("--torch-from", metavar="PYTHON", help="Use the PyTorch that this Python has.")
def main(
    tests: tuple[str, ...], full: bool, target: str | None, path: str, torch_from: str | None
) -> None:
    """Checks a GPU. TESTS are files or folders to run in place of the usual ones."""
    if torch_from:
        _borrow_packages(torch_from)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        file = open(path, "w", encoding="utf-8")  # noqa: SIM115
    except OSError as error:
        raise click.FileError(path, error.strerror) from None
    with file:
        report = Report(file)
        try:
            Check(report, full=full).run(target, tests)
        except KeyboardInterrupt:
            report.write("\nInterrupted.")
        finally:
            report.write("\n== summary")
            for title in _SECONDS:
                report.write(f"{title}: {report.outcomes.get(title, 'not run')}")
    click.echo(f"\nThe report is in {path}. Please send it in, whatever it says.")
    sys.exit(not all(report.outcomes.get(title, "").startswith("passed") for title in _SECONDS))


if __name__ == "__main__":
    main()
