"""The node cases of the onnx package, held to its own tolerances."""

import re

import numpy as np
import pytest
from onnx.backend.test.runner import Runner

import opc
from support.node_cases import DRAWN, ROUNDED, arrays, compiled_together, node_cases


@pytest.fixture
def cases():
    return [case for case in node_cases() if not re.search(f"{DRAWN}|{ROUNDED}", case.name)]


def mistakes(case, results):
    ((_, expected),) = case.data_sets
    try:
        Runner.assert_similar_outputs(arrays(expected), results, case.rtol, case.atol)
    except AssertionError as error:
        return [f"{case.name}: {error}"]
    return []


def test_a_slice_passes_through_the_backend(cases):
    chosen = [case for case in cases[::53] if opc.onnx.Backend.is_compatible(case.model)]
    wrong, ran = [], 0
    for case in chosen:
        try:
            results = opc.onnx.Backend.run_model(case.model, arrays(case.data_sets[0][0]))
        except opc.InternalError:
            raise
        except opc.Error:
            continue
        wrong, ran = wrong + mistakes(case, results), ran + 1
    assert wrong == []
    assert ran >= 28


@pytest.mark.full
def test_most_pass_and_the_rest_are_refused(cases):
    accepted = [case for case in cases if opc.onnx.Backend.is_compatible(case.model)]
    wrong, ran = [], 0
    calls = [(case.model, arrays(case.data_sets[0][0])) for case in accepted]
    for case, results in zip(accepted, compiled_together(calls), strict=True):
        if results is not None:
            wrong, ran = wrong + mistakes(case, results), ran + 1
    print(f"{ran - len(wrong)} of {len(node_cases())} pass")
    assert wrong == []
    assert ran >= 1900


@pytest.mark.full
def test_those_that_expect_rounding_errors_are_as_near_to_the_exact_result():
    chosen = [case for case in node_cases() if re.search(ROUNDED, case.name)]
    assert len(chosen) == 4
    for case in chosen:
        given, (expected,) = map(arrays, case.data_sets[0])
        (found,) = opc.onnx.Backend.run_model(case.model, given)
        z = given[0].astype(np.float64).view(np.complex128)
        exact = (np.fft.irfft if "irfft" in case.name else np.fft.ifft)(z, axis=1).view(np.float64)
        ulp = np.spacing(np.abs(expected).max())
        assert all(np.abs(each - exact).max() <= 2 * ulp for each in (found, expected))
