"""Runs checks in other processes, under caps, so that a crash or a hang is a finding too."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from fuzz import checks
from fuzz.graphs import Graph

MEMORY = 6 << 30
"""Of address space, for a worker and for each compiler."""

CPU_SECONDS, WALL_SECONDS = 120, 900
"""For one batch."""

CRASH = "The process crashed or ran out of time. Its stack is printed above."


class Outcome(NamedTuple):
    failure: str | None
    graphs: tuple[bytes, ...] = ()
    """The fingerprint of each that has a line, to tell whether it is new."""
    lines: int = 0
    cpu_seconds: float = 0


class Worker:
    def __init__(self):
        self._pool = None

    def _start(self, seconds, function, *arguments):
        context = multiprocessing.get_context("spawn")
        self._pool = self._pool or ProcessPoolExecutor(1, context, _set_caps)
        return self._pool.submit(_timed, seconds, function, *arguments)

    def call(self, seconds, function, *arguments):
        """Its result, or None if it crashes or takes more CPU time than that."""
        return self._result(self._start(seconds, function, *arguments))

    def submit(self, recipes, setup):
        return self._start(CPU_SECONDS, _check, recipes, setup)

    def outcome(self, future):
        return self._result(future) or Outcome(CRASH)

    def _result(self, future):
        try:
            return future.result()
        except BrokenProcessPool:
            self.close()
            return None

    def failure(self, recipes, setup):
        return self.outcome(self.submit(recipes, setup)).failure

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _set_caps():
    for kind, most in ((resource.RLIMIT_AS, MEMORY), (resource.RLIMIT_CORE, 0)):
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if soft < 0 else min(soft, most), hard))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)


def _timed(seconds, function, *arguments):
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(WALL_SECONDS, exit=True)
    result = function(*arguments)
    faulthandler.cancel_dump_traceback_later()
    return result


_accounted = 0


def _check(recipes, setup):
    global _accounted
    graphs, failure = [], None
    try:
        graphs = [graph for graph in map(Graph, recipes) if graph.lines]
        graphs = checks.check(graphs, setup)
    except Exception as error:
        failure = "".join(traceback.format_exception(error, limit=-4))
    before, _accounted = _accounted, sum(os.times()[:4])
    hashes = tuple(graph.fingerprint() for graph in graphs)
    return Outcome(failure, hashes, sum(map(len, graphs)), _accounted - before)
