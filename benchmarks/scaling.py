"""How the cost of compiling grows with a graph: `python -m benchmarks.scaling [GRAPH...]`.

Each size compiles in a new process with an empty cache, after one small function has paid for the
imports. Seconds are CPU time on all cores together, so a busy machine changes them little.
"""

from __future__ import annotations

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

import opc

Case = tuple[Callable[..., Any], list[Any]]
"""A function of about so many operations, and its specs."""


def _repeated(step: Callable[[Any], Any], times: int) -> Callable[[Any], Any]:
    def repeated(x: Any) -> Any:
        for each in [step] * times:  # A list keeps it from being compiled as a loop.
            x = each(x)
        return x

    return repeated


def _scaled(x: Any, times: int) -> list[Any]:
    """Text keeps it from being compiled as a loop."""
    return [x * int(str(k + 2)) for k in range(times)]


def chain(count: int) -> Case:
    return _repeated(lambda x: abs(x) - x, count // 2), ["f32[n]"]


def wide(count: int) -> Case:
    return lambda x: _scaled(x, count // 2), ["f32[n]"]


def kernels(count: int) -> Case:
    return _repeated(lambda x: np.cumsum(x * x), count // 2), ["f32[n]"]


def reductions(count: int) -> Case:
    return _repeated(lambda x: x - x.max(-1, keepdims=True), count // 2), ["f32[n,64]"]


def gradient(count: int) -> Case:
    def loss(weights: list[Any], x: Any) -> Any:
        for weight in weights:
            x = np.maximum(x @ weight, 0)
        return x.sum()

    return opc.grad(loss), [["f32[32,32]"] * (count // 16), "f32[n,32]"]


def updates(count: int) -> Case:
    def step(weights: list[Any], grad: Any) -> None:
        for weight in weights:
            weight -= grad * weight

    return step, [["f32[n]"] * (count // 2), "f32[n]"]


def concat(count: int) -> Case:
    return lambda x: np.concatenate(_scaled(x, count // 2)), ["f32[16]"]


def nested_slices(count: int) -> Case:
    def write(x: Any) -> None:
        _repeated(lambda view: view[1:], count // 3)(x)[...] = 1

    return write, [f"f32[{count}]"]


def _written_out(first: str, line: str, times: int) -> Case:
    """Each copy of the line has its own number `k`."""
    lines = [first, *(line.format(k=k) for k in range(1, times + 1)), "return y"]
    names: dict[str, Any] = {"np": np}
    exec("def function(x):\n" + "".join(f"    {each}\n" for each in lines), names)
    return names["function"], ["f64[10000]"]


def recurrence(count: int) -> Case:
    return _written_out("y = x * 2", "y[{k}] = 0.9 * y[{k} - 1] + 0.1 * x[{k}]", count // 10)


def branches(count: int) -> Case:
    return _written_out("y = x * 2", "if x[{k}] > y[0]: y[0] += x[{k}]", count // 16)


def loops(count: int) -> Case:
    line = "for i in range(1, len(x)): y[i] += y[i - 1] / {k}"
    return _written_out("y = x * 2", line, count // 12)


def sorts(count: int) -> Case:
    return _written_out("y = x", "y = np.sort(y * x)", count // 2)


_FORMULAS = chain, wide, kernels, reductions, gradient, updates, concat, nested_slices
GRAPHS = {graph.__name__: graph for graph in (*_FORMULAS, recurrence, branches, loops, sorts)}


def onnx_model(count: int) -> Callable[[], object]:
    """Residual layers, each with its own weights and with arithmetic on shapes."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, weights, random = [], [], np.random.default_rng(0)
    for k in range(layers := max(count // 8, 1)):
        for operator, inputs, output in (
            ("MatMul", [f"x{k}", f"w{k}"], f"product{k}"),
            ("Add", [f"product{k}", f"b{k}"], f"biased{k}"),
            ("Relu", [f"biased{k}"], f"active{k}"),
            ("Flatten", [f"active{k}"], f"flat{k}"),
            ("Shape", [f"x{k}"], f"shape{k}"),
            ("Reshape", [f"flat{k}", f"shape{k}"], f"update{k}"),
            ("Mul", [f"update{k}", f"b{k}"], f"scaled{k}"),
            ("Add", [f"x{k}", f"scaled{k}"], f"x{k + 1}"),
        ):
            nodes.append(helper.make_node(operator, inputs, [output]))
        for name, shape in ((f"w{k}", (32, 32)), (f"b{k}", (32,))):
            weights.append(numpy_helper.from_array(random.random(shape, np.float32), name))
    first, last = (
        helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, ["n", 4, 32]) for k in (0, layers)
    )
    model = helper.make_model(helper.make_graph(nodes, "layers", [first], [last], weights))
    return lambda: opc.compile(opc.onnx.load(model))


def torch_graph(count: int) -> Callable[[], object]:
    """Residual layers, each with its own weights. Dynamo's and AOTAutograd's time counts too."""
    import torch

    def layers(weights: list[Any], x: Any) -> Any:
        for weight in weights:
            x = x + (torch.relu(x @ weight) * x).flatten().view(x.shape)
        return x

    weights = [torch.rand(32, 32) for _ in range(max(count // 6, 1))]
    return lambda: torch.compile(layers, backend="opc", dynamic=False)(weights, torch.rand(8, 32))


IMPORTED = {graph.__name__: graph for graph in (onnx_model, torch_graph)}
"""Each builds a model of about so many nodes, and gives a function that imports and compiles it."""


def _compiler(name: str, count: int) -> Callable[[], object]:
    if name in IMPORTED:
        IMPORTED[name](1)()  # For the framework's imports.
        return IMPORTED[name](count)
    function, specs = GRAPHS[name](count)
    return lambda: opc.compile(function, *specs)


def _measure(name: str, count: int) -> tuple[float, float, float]:
    """Seconds in opc, seconds in the C compiler, and the MiB by which this process's peak grew."""

    def used() -> Any:
        own, tools = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return np.array([sum(own[:2]), sum(tools[:2]), own.ru_maxrss / 1024])

    with tempfile.TemporaryDirectory(prefix="opc-") as os.environ["OPC_CACHE_DIR"]:
        opc.compile(abs, "f32[n]")
        compile_graph = _compiler(name, count)
        before = used()
        compile_graph()
        return tuple(used() - before)


def main() -> None:
    print("| Graph | 1,000 operations | 10,000 | Ratio | Of which in C | Memory |")
    print("| --- " * 6 + "|")
    for name in sys.argv[1:] or (*GRAPHS, *IMPORTED):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = pool.map(_measure, [name] * 2, (1_000, 10_000))
        few, many = sum(small[:2]), sum(large[:2])
        print(
            f"| `{name}` | {few:.1f} s | {many:.1f} s | {many / few:.1f} | {small[1]:.1f} s, "
            f"{large[1]:.1f} s | {small[2]:.0f} MiB, {large[2]:.0f} MiB |",
            flush=True,
        )


if __name__ == "__main__":
    main()
