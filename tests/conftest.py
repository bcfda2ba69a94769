"""A test that is marked `every_target` runs on the CPU and on each simulator.

`opc.jit` then takes that target unless it is given another. With `--target`, only those tests run,
and on the targets that it names. The marker takes `gpu=True` to leave the CPU out,
`instruction_sets=True` to add the older ones that this machine can run, and `clang=True` to repeat
the widest and the baseline with Clang.

Unless `--target` names a simulator, each case runs on one of the two. With `sampled=False`, which
`gpu=True` implies, it runs on both. With `sampled=True`, only some of a test's cases run on either.
"""

import itertools
import os
import tempfile
import time
import zlib
from pathlib import Path

import pytest

from opc.compiler import toolchain
from opc.runtime import targets
from opc.runtime.types import dtypes, registry
from support import RUNNABLE, computing_on, savings

pytest.register_assert_rewrite("support.scenarios")

os.environ["OPC_VERIFY"] = "1"  # Every test, and each process that it starts, verifies the passes.

SLICE = 16
"""`make test` runs about one in this many on a simulator, and `make test-full` the others."""

QUICK_CASES = 4
"""On the CPU, `make test` runs at most this many of a test's cases. The others are `deferred`."""

SAMPLE = 7
"""Of the cases of a test that is `sampled`, each simulator runs about one in this many."""

OF_KERNELS = (
    "compiler/emit/",
    "compiler/frontends/python/operations/",
    "compiler/frontends/python/test_",
    "compiler/test_hard_cases",
    "passes/",
    "runtime/native/",
    "test_fuzz",
)
"""These test machine code. The rest test the graph of a program, or what surrounds its call."""

OPTIMISED = 6
"""Of the rest, and of all on a simulator, about one in this many is optimised as a user's is."""

_freezer = savings.Freezer()
_start = time.monotonic()


def pytest_addoption(parser):
    parser.addoption("--target", action="append", help="Run the correctness suite on this target.")
    parser.addoption("--cases", type=int, help="Run at most this many cases of each test.")
    parser.addoption("--seconds", type=float, help="Skip the tests that would start after this.")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        savings.compile_bytecode()
    if not os.environ.get(savings.SHARED_BUILDS):
        folder = tempfile.TemporaryDirectory(prefix="opc-builds-")
        config.add_cleanup(folder.cleanup)
        os.environ[savings.SHARED_BUILDS] = folder.name
    savings.share_builds(os.environ[savings.SHARED_BUILDS])
    savings.verify_only_changes()
    savings.verify_each_signature_once()


def pytest_runtest_logstart():
    _freezer.after_imports()


def pytest_runtest_setup(item):
    seconds = item.config.getoption("seconds")
    if seconds is not None and time.monotonic() - _start > seconds:
        pytest.skip("the time for tests is up")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if marker := test.get_closest_marker("every_target"):
        names = metafunc.config.getoption("target") or ["cpu", *targets.SIMULATED]
        if test.get_closest_marker("cpu_only"):
            names = ["cpu"]
        elif marker.kwargs.get("gpu"):
            names = [name for name in names if not name.startswith("cpu")] or [*targets.SIMULATED]
        if "cpu" in names and marker.kwargs.get("instruction_sets"):
            more = [name for name in RUNNABLE if name != targets.host().name]
            ends = dict.fromkeys([RUNNABLE[0], targets.host().name])
            more += [f"{name} clang" for name in ends if marker.kwargs.get("clang")]
            names = [*names, *(pytest.param(name, marks=pytest.mark.full) for name in more)]
        metafunc.parametrize("host_target", names, indirect=True)


def _is_left_out(item, target):
    if target not in targets.SIMULATED:
        return False
    options = item.get_closest_marker("every_target").kwargs
    sampled = options.get("sampled", False if options.get("gpu") else 2)
    # The checksums of a case's names on the two simulators differ by an odd number.
    return sampled and zlib.adler32(item.name.encode()) % (SAMPLE if sampled is True else sampled)


def _spread(items, most):
    for _, group in itertools.groupby(items, key=lambda item: item.nodeid.partition("[")[0]):
        cases = list(group)
        yield from cases[:: -(-len(cases) // most)]


def _defer(items):
    quick = set(_spread(items, QUICK_CASES))
    for item in items:
        if item not in quick:
            item.add_marker("deferred")
            item.add_marker("full")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def target_of(item, fixture="host_target"):
        return item.callspec.params.get(fixture) if hasattr(item, "callspec") else None

    if chosen := config.getoption("target"):
        fixtures = "host_target", "gpu", "observed"
        kept = {item: any(target_of(item, f) in chosen for f in fixtures) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not kept[item]])
        items[:] = filter(kept.get, items)
    else:
        items[:] = (item for item in items if not _is_left_out(item, target_of(item)))
    if most := config.getoption("cases"):
        items[:] = _spread(items, most)
    for item in items:
        if target_of(item) in targets.SIMULATED and zlib.crc32(item.name.encode()) % SLICE:
            item.add_marker("full")
    if not chosen:
        _defer([x for x in items if target_of(x) == "cpu" and not x.get_closest_marker("full")])


@pytest.fixture(autouse=True)
def host_target(request, monkeypatch):
    name, _, compiler = getattr(request, "param", "cpu").partition(" ")
    if compiler:
        monkeypatch.setenv("CC", compiler)
    with computing_on(name):
        yield name


@pytest.fixture(autouse=True)
def optimisation(request, host_target, monkeypatch):
    """The C compiler takes half of the suite's time, so it optimises in full where that matters."""
    name = request.path.relative_to(Path(__file__).parent).as_posix()
    is_incidental = host_target in targets.SIMULATED or not name.startswith(OF_KERNELS)
    is_sampled = zlib.crc32(request.node.nodeid.encode()) % OPTIMISED == 0
    if is_incidental and not is_sampled and not request.config.getoption("target"):
        monkeypatch.setattr(toolchain, "SPEED_FLAGS", savings.QUICK_FLAGS)


@pytest.fixture(autouse=True)
def private_registry():
    """What a test registers is gone after it."""
    names = "dtypes_by_id", "dtypes_by_name", "dtypes_by_layout", "operators", "implementations"
    tables = [(table := getattr(registry, name), dict(table)) for name in names]
    yield
    for table, before in tables:
        if table != before:
            table.clear()
            table.update(before)
            dtypes.spelled.cache_clear()
            registry.supersede()


@pytest.fixture(autouse=True, scope="session")
def private_cache():
    """No test reads what an earlier run compiled, or writes to the user's cache."""
    with tempfile.TemporaryDirectory(prefix="opc-tests-") as folder:
        os.environ["OPC_CACHE_DIR"] = folder
        yield
