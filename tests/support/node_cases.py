"""The node cases of the onnx package, and the same cases for older versions of their operators."""

import functools
import types
import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import opc
from opc.compiler.frontends.onnx.known import NeedsInputs
from opc.compiler.frontends.onnx.operators import NEWEST, OLDEST
from opc.compiler.frontends.onnx.schemas import schema_of

BATCH = 40
"""How many cases are compiled as one program. Alone, they take several times as long."""

OLDEST_IN_RUNTIME = 7

DRAWN = r"bernoulli|training_dropout(?!_zero)"
"""These expect the draws of NumPy's generator. test_random.py checks the distributions."""

ROUNDED = r"dft_inverse|dft_irfft"
"""These expect NumPy's rounding errors around 0, so the exact transform fails them."""


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def arrays(values):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in values
    ]


def opsets_of(operator):
    """For each version of an operator that opc claims, the first opset that has it."""
    schemas = filter(None, (schema_of(operator, opset) for opset in range(OLDEST, NEWEST + 1)))
    return sorted({max(schema.since_version, OLDEST_IN_RUNTIME) for schema in schemas})


def retargeted(case, opset):
    """A case of one node as a model of another opset, with its inputs. None if it has no such."""
    proto = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (node,), (imported,) = proto.graph, proto.graph.node, proto.opset_import
    new, old = schema_of(node.op_type, imported.version), schema_of(node.op_type, opset)
    given = dict(zip((x.name for x in graph.input), arrays(case.data_sets[0][0]), strict=True))
    imported.version, proto.ir_version = opset, 10
    for attribute in [x for x in node.attribute if x.name not in old.attributes]:
        default = new.attributes[attribute.name].default_value
        if attribute.name != "num_outputs" and _value(attribute) != _value(default):
            return None
        node.attribute.remove(attribute)
    if len(node.input) == 2 > old.max_input and (name := new.inputs[1].name) in old.attributes:
        if (value := given.pop(node.input.pop(), np.empty(0))).size:
            node.attribute.append(onnx.helper.make_attribute(name, value.tolist()))
    if node.op_type == "Resize" and old.since_version == 11:
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32([]), "none"))
        node.input[:] = [name or "none" for name in node.input]
    if node.op_type == "GridSample" and old.since_version == 16:
        for attribute in (x for x in node.attribute if x.s in (b"linear", b"cubic")):
            attribute.s = b"bi" + attribute.s
    if not old.min_input <= len(node.input) <= old.max_input or len(node.output) > old.max_output:
        return None
    for port in [x for x in graph.input if x.name not in given]:
        graph.input.remove(port)
    for port in graph.output:
        port.type.tensor_type.ClearField("shape")
    try:
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    return proto, list(given.values())


def _value(attribute):
    return onnx.helper.get_attribute_value(attribute) if attribute.type else None


def compiled_together(calls):
    """The results for each model and its inputs, or None if its first call refuses it."""
    for start in range(0, len(calls), BATCH):
        yield from _run_batch(calls[start : start + BATCH])


def _run_batch(batch):
    """Inputs are arguments of the one program, except for those that decide a shape."""

    def content(x):
        return x.dtype, x.shape, x.tobytes()

    # Sharing equal inputs lets a case and its expanded twin share their kernels.
    distinct = {content(x): x for _, given in batch for x in given}

    def run_one(position, tracers):
        proto, given = batch[position]
        model, keys, fixed = opc.onnx.load(proto), list(distinct), set()
        places = [keys.index(content(x)) for x in given]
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
