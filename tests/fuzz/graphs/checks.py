"""Compiles a batch of graphs as one function, runs it, and compares."""

import contextlib
import inspect
import os
import random
import traceback
from typing import NamedTuple
from unittest import mock

import numpy as np

import opc
from fuzz import emulated, setups, workers
from fuzz.graphs import replacements
from fuzz.graphs.graph import Graph
from fuzz.setups import configured, noting
from opc.compiler import driver, modules, pipeline
from opc.compiler.frontends.python import inputs
from opc.compiler.frontends.python.function import let_results_be_strided, trace_function
from opc.compiler.frontends.python.interpreter.entry import Invocation
from opc.dialects import text
from opc.dialects.evaluate import evaluate
from opc.dialects.function import functions
from opc.passes.analysis import costs
from opc.passes.graph.simplify import Simplify
from opc.passes.loops.coalesce import Coalesce
from opc.runtime import targets
from support import RUNNABLE, assert_same
from support.arrays import Fenced, relaid


class Outcome(NamedTuple):
    failure: str | None
    graphs: tuple[bytes, ...] = ()
    """The fingerprint of each that has a line, to tell whether it is new."""
    lines: int = 0
    cpu_seconds: float = 0


def examine(recipes, setup):
    graphs, failure = [], None
    try:
        graphs = [graph for graph in map(Graph, recipes) if graph.lines]
        graphs = check(graphs, setup)
    except Exception as error:
        failure = "".join(traceback.format_exception(error, limit=-4))
    hashes = tuple(graph.fingerprint() for graph in graphs)
    return Outcome(failure, hashes, sum(map(len, graphs)), workers.cpu_seconds())


def check(graphs, setup):
    """Gives those that the target can run, and so has checked."""
    graphs = [x for x in graphs if setup.target in RUNNABLE or not x.recipe.needs_numpy]
    if graphs:
        with configured(setup):
            _Batch(graphs, setup.target).check(setup.comparison)
    return graphs


class _Batch:
    def __init__(self, graphs, target):
        self.graphs, self.target = graphs, target
        self.arguments = [graph.arguments() for graph in graphs]
        self.layouts = [
            random.Random(graph.recipe.seed + k).choice(["c"] * 6 + ["strided", "permuted"])
            for graph in graphs
            for k in range(len(graph.results))
        ]

    def check(self, comparison):
        if comparison == "passes":
            self.check_passes()
        found = self.tried(self.compile())
        with noting(f"in the comparison {comparison}"):
            if comparison == "clang":
                assert_same(self.run(self.compile(with_clang=True), self.arguments), found)
            elif comparison == "unfused":
                with mock.patch.object(costs, "KERNEL_SIZE", 0):
                    self.judged(self.compile(), self.arguments)
            elif comparison == "unsimplified":
                with mock.patch.object(Simplify, "run"), mock.patch.object(Coalesce, "run"):
                    self.judged(self.compile(has_dead_code=True), self.arguments)
            elif comparison == "kernels":
                with replacements.external_kernels(self.target):
                    self.tried(self.compile())
            elif comparison == "bodies":
                with replacements.bodies():
                    self.tried(self.compile())

    def tried(self, program):
        """Its results, after judging them, between guard pages and at other sizes too."""
        found = self.judged(program, self.arguments)
        for at_end in (False, True):
            with noting(f"with guard pages {'after' if at_end else 'before'} each array"):
                assert_same(self.run_fenced(program, found, at_end=at_end), found)
        if resized := self.resized(program):
            with noting(f"at the sizes {[[np.shape(x) for x in each] for each in resized]}"):
                self.judged(program, resized)
        return found

    def trace(self):
        """As `jit` would, had it seen every size of some of the graphs change."""

        def batch(arguments):
            return [graph(*each) for graph, each in zip(self.graphs, arguments, strict=True)]

        paths, described = [], []
        for g, (graph, each) in enumerate(zip(self.graphs, self.arguments, strict=True)):
            for k, x in enumerate(each):
                axes = [a for a, n in enumerate(np.shape(x)) if n != 1 and graph.recipe.is_symbolic]
                paths.append(("arguments", g, k))
                described.append(inputs.from_example(paths[-1], f"g{g}x{k}", x, axes))
        given = dict(zip(paths, inputs.with_distinct_symbols(described), strict=True))
        arguments, signature = {"arguments": self.arguments}, inspect.signature(batch)
        traced = trace_function(Invocation(batch, signature, arguments, given))
        shapes = [graph.values[name] for graph in self.graphs for name in graph.results]
        outs = self.outs(shapes)
        strides = [
            None if x.flags.c_contiguous else list(map(inputs.rough, x.strides)) for x in outs
        ]
        let_results_be_strided(functions(traced.module)[0], strides)
        return traced

    def outs(self, like):
        return [
            relaid(random.Random(0), np.empty(x.shape, x.dtype), layout)
            for x, layout in zip(like, self.layouts, strict=True)
        ]

    def compile(self, *, with_clang=False, has_dead_code=False):
        is_foreign = setups.is_foreign(self.target)
        own = os.environ.get("CC") or "cc", "clang"
        usual, clang = (emulated.GCC, emulated.CLANG) if is_foreign else own
        warnings = " -Wall -Wextra -Werror" + " -Wno-unused" * has_dead_code
        warnings *= self.target.startswith("cpu")
        with mock.patch.dict(os.environ, CC=(clang if with_clang else usual) + warnings):
            program = driver.build(self.trace(), targets.parse(self.target))
            return emulated.Program(program) if is_foreign else program

    def run(self, program, arguments):
        """For each graph, its results and what it updated."""
        copies = [
            [Fenced(x, at_end=True).array if graph.update and _is_array(x) else x for x in each]
            for graph, each in zip(self.graphs, arguments, strict=True)
        ]
        return self.with_updates(program(copies), copies)

    def with_updates(self, results, arguments):
        return [
            g.with_updates(*call) for g, *call in zip(self.graphs, results, arguments, strict=True)
        ]

    def judged(self, program, arguments):
        self.judge(arguments, found := self.run(program, arguments))
        return found

    def judge(self, arguments, found):
        for graph, *call in zip(self.graphs, arguments, found, strict=True):
            graph.judge(*call)

    def run_fenced(self, program, like, *, at_end):
        """One of the two runs also writes a result over an argument, where one fits."""
        fences = []

        def fenced(x):
            fences.extend([Fenced(x, at_end=at_end)] if _is_array(x) else [])
            return fences[-1].array if _is_array(x) else x

        arguments = [list(map(fenced, each)) for each in self.arguments]
        results = [
            x for g, each in zip(self.graphs, like, strict=True) for x in each[: len(g.results)]
        ]
        flat, written = iter(self.outs(results)), set()
        outs = [[fenced(next(flat)) for _ in graph.results] for graph in self.graphs]
        for graph, given, out in zip(self.graphs, arguments, outs, strict=True):
            if graph.update:
                written.add(id(graph.with_updates([], given)[0]))
            elif at_end and not isinstance(program, emulated.Program):
                for x in given:
                    if _is_array(x) and _is_like(x, out[-1]):
                        out[-1] = x
                        written.add(id(x))
                        break
        program(arguments, out=outs)
        assert all(fence.is_alone() for fence in fences), "it wrote outside an array"
        for before, after in zip(self.arguments, arguments, strict=True):
            for old, new in zip(before, after, strict=True):
                if _is_array(old) and id(new) not in written:
                    assert old.tobytes() == new.tobytes(), "it wrote to an input"
        return self.with_updates(outs, arguments)

    def resized(self, program):
        """Arguments of other sizes that the program's guards let through, if any are found."""
        found = self.arguments
        for k, graph in enumerate(self.graphs):
            for other in graph.other_arguments() if graph.recipe.is_symbolic else ():
                with contextlib.suppress(opc.ShapeError):
                    program.workspace_size(attempt := [*found[:k], other, *found[k + 1 :]])
                    found = attempt
                    break
        return found is not self.arguments and found

    def check_passes(self):
        """Each pass's output verifies and parses back, and until loops appear, is evaluated."""
        traced, flat = self.trace(), [x for each in self.arguments for x in each]
        modules.add_resources(module := traced.module, traced.constants)
        (func,) = functions(module)
        has_loops = False
        for step in (None, *pipeline.passes(targets.parse(self.target))):
            with noting(f"after {step.name if step else 'tracing'}"):
                if step:
                    has_loops |= step.stage != "graph"
                    step.apply(text.context(), module)
                text.verify(module)
                if not has_loops:
                    values = iter(evaluate(module, *flat, externals=traced.functions))
                    found = [[next(values) for _ in graph.results] for graph in self.graphs]
                    updated = dict(zip(func.returns.updated, values, strict=True))
                    after = (updated.get(k, x) for k, x in enumerate(flat))
                    arguments = [[next(after) for _ in each] for each in self.arguments]
                    self.judge(self.arguments, self.with_updates(found, arguments))
                if step is None or step.name in ("fuse", "plan-memory"):
                    printed = text.show(module)
                    assert text.show(text.parse(printed, check=False)) == printed


def _is_array(x):
    return isinstance(x, np.ndarray)


def _is_like(x, out):
    return (x.dtype, x.shape, x.strides) == (out.dtype, out.shape, out.strides)
