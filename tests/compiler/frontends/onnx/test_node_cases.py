"""The node cases of the onnx package, held to its own tolerances."""

import types
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import opc
from opc.compiler.frontends.onnx.known import NeedsInputs

BATCH = 40
"""How many cases are compiled as one program. Alone, they take several times as long."""


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def arrays(values):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in values
    ]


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


def run_together(batch):
    """Inputs are arguments of the one program, except for those that decide a shape."""

    def content(x):
        return x.dtype, x.shape, x.tobytes()

    inputs = {case.name: arrays(case.data_sets[0][0]) for case in batch}
    # Sharing equal inputs lets a case and its expanded twin share their kernels.
    distinct = {content(x): x for given in inputs.values() for x in given}

    def run_one(position, tracers):
        case = batch[position]
        model, keys, fixed = opc.onnx.load(case.model), list(distinct), set()
        places = [keys.index(content(x)) for x in inputs[case.name]]
        while True:
            try:
                results = model(*(distinct[keys[k]] if k in fixed else tracers[k] for k in places))
                return results if isinstance(results, tuple) else (results,)
            except NeedsInputs as needs:
                if any(tracers[k].ndim > 1 for k in needs.positions):
                    return None
                fixed.update(needs.positions)
            except opc.InternalError:
                raise
            except opc.Error:
                return None

    # As opc's own code it runs straight on the tracers, where it can catch a refusal.
    scope = globals() | {"__name__": "opc.node_cases"}
    run = types.FunctionType(run_one.__code__, scope, closure=run_one.__closure__)
    return opc.jit(lambda *tracers: [run(k, tracers) for k in range(len(batch))])(
        *distinct.values()
    )


@pytest.mark.full
def test_most_pass_and_the_rest_are_refused(cases):
    accepted = [case for case in cases if opc.onnx.Backend.is_compatible(case.model)]
    wrong, ran = [], 0
    for start in range(0, len(accepted), BATCH):
        batch = accepted[start : start + BATCH]
        for case, results in zip(batch, run_together(batch), strict=True):
            if results is not None:
                wrong, ran = wrong + mistakes(case, results), ran + 1
    print(f"{ran - len(wrong)} of {len(cases)} pass")
    assert wrong == []
    assert ran >= 1800
