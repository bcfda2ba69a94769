import gc
import inspect

import numpy as np
import pytest

import opc
from opc.compiler.api.jit import Jitted
from opc.runtime import _native
from opc.runtime.observe import calls


def pytest_generate_tests(metafunc):
    """Unlike with `every_target`, `make test` runs each of these tests on a simulator."""
    if "observed" in metafunc.fixturenames:
        usual = ["cpu", "gpu-sim:32", pytest.param("gpu-sim:64", marks=pytest.mark.full)]
        metafunc.parametrize("observed", metafunc.config.getoption("target") or usual)


@pytest.fixture
def target(observed):
    return observed


@pytest.fixture
def device(target):
    """Its name in reports."""
    return target if target == "cpu" else str(opc.devices(target)[0])


@pytest.fixture
def put(target):
    return lambda x: np.array(x) if target == "cpu" else opc.to_device(x, target)


@pytest.fixture
def line():
    """`file:line` of the one statement in a function that contains some text."""

    def find(function, text):
        source, first = inspect.getsourcelines(function := inspect.unwrap(function))
        (offset,) = (k for k, each in enumerate(source) if text in each and "line(" not in each)
        return f"{function.__code__.co_filename}:{first + offset}"

    return find


@pytest.fixture(autouse=True)
def no_stray_frees():
    """The collector would free arrays of earlier tests in the middle of a profile."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(autouse=True)
def nothing_stays_attached(request):
    yield
    for shared in vars(request.module).values():
        if isinstance(shared, Jitted):  # Or else it would warn of its many programs.
            shared.clear()
    assert not calls._tools and not _native.is_recording()
