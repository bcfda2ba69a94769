"""Runs checks in other processes, under caps, so that a crash or a hang is a finding too."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import subprocess
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

from support import savings

MEMORY = 6 << 30
"""Of address space, for a worker and for each compiler."""

WALL_SECONDS = 900

CRASH = "The process crashed or ran out of time. Its stack is printed above."


def sanitized():
    """The environment in which a Python's kernels run under the sanitizers."""
    library = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True)
    return {
        "CC": "gcc -fsanitize=address,undefined -fno-sanitize-recover=all",
        "LD_PRELOAD": library.strip(),
        "ASAN_OPTIONS": f"detect_leaks=0:hard_rss_limit_mb={MEMORY >> 20}",
    }


class Worker:
    def __init__(self, environment=None):
        self._pool, self._environment = None, {"OPENBLAS_NUM_THREADS": "1"} | (environment or {})

    def submit(self, seconds, function, *arguments):
        """It may take that much CPU time."""
        context = multiprocessing.get_context("spawn")
        self._pool = self._pool or ProcessPoolExecutor(1, context, _start)
        with mock.patch.dict(os.environ, self._environment):
            return self._pool.submit(_timed, seconds, function, *arguments)

    def result(self, future):
        """None if it crashed or ran out of time."""
        try:
            return future.result()
        except BrokenProcessPool:
            self.close()
            return None

    def call(self, seconds, function, *arguments):
        return self.result(self.submit(seconds, function, *arguments))

    def close(self):
        if self._pool:
            self._pool.shutdown()
        self._pool = None


def _start():
    os.environ.pop("LD_PRELOAD", None)  # The compiler has no need of it.
    caps = {resource.RLIMIT_CORE: 0}
    if "ASAN_OPTIONS" not in os.environ:  # It reserves terabytes, and has a cap of its own.
        caps[resource.RLIMIT_AS] = MEMORY
    for kind, most in caps.items():
        soft, hard = resource.getrlimit(kind)
        resource.setrlimit(kind, (most if soft < 0 else min(soft, most), hard))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    savings.verify_only_changes()


_freezer = savings.Freezer()


def _timed(seconds, function, *arguments):
    _freezer.after_imports()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    faulthandler.dump_traceback_later(WALL_SECONDS, exit=True)
    result = function(*arguments)
    faulthandler.cancel_dump_traceback_later()
    return result


_accounted = 0


def cpu_seconds():
    """What this process and its compilers have used since it was last asked."""
    global _accounted
    before, _accounted = _accounted, sum(os.times()[:4])
    return _accounted - before
