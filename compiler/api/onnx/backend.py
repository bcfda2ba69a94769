"""ONNX's own interface to a runtime, which its test suite drives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from opc.compiler.api.onnx.model import Model, load
from opc.runtime import targets
from opc.runtime.errors import DeviceError, DTypeError, Error


class _Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict or one array. The outputs can be indexed by name too."""
        if isinstance(inputs, Mapping):
            results = self._model(**inputs)
        else:
            results = self._model(*(inputs if isinstance(inputs, list | tuple) else [inputs]))
        outputs = base.namedtupledict("Outputs", self._model.outputs)
        return outputs(*(results if isinstance(results, tuple) else [results]))


class Backend(base.Backend):
    """A device is `CPU` or `CUDA`, or any of opc's targets."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        from opc.runtime.gpu.devices import running

        try:
            target = targets.parse(_target(device))
            return bool(running(target)) if target.is_gpu else target.runs_here
        except DeviceError:
            return False

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device)
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> base.BackendRep:
        return _Prepared(load(model, target=_target(device)))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`opset_version=` is the newest by default."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise DTypeError(f"the node takes {len(names)} input(s), not {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        takes, gives = (
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(side) if name]
            for side in (node.input, node.output)
        )
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], node.op_type, takes, gives),
            opset_imports=[onnx.helper.make_opsetid("", opset)],
        )
        return cls.prepare(model, device).run(inputs)


def _target(device: str) -> str:
    return device.lower().removesuffix(":0")
