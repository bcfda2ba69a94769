"""Runs a drawn function jitted and plain, and compares all that a caller can see."""

import itertools
import re
import time
import traceback
from typing import NamedTuple

import numpy as np

import opc
from fuzz import setups, workers
from fuzz.programs import coverage, transforms
from fuzz.programs.cases import World
from fuzz.programs.oracle import Mismatch, compare, plainly

_RESTORED_BYTES = 64 << 10
"""A call that fails, and updates more than this, may lose its writes to attributes."""


class Verdict(NamedTuple):
    calls: int = 0
    """How many were compared."""
    lines: int = 0
    """How many ran and were live."""
    features: frozenset[str] = frozenset()


class Finding(NamedTuple):
    kind: str
    """It is the same for most functions that meet one fault, and stays so while one shrinks."""
    text: str
    is_refusal: bool = False


def timed(case, setup):
    return examine(case, setup), workers.cpu_seconds()


def examine(case, setup):
    """A `Verdict`, or else a `Finding`."""
    try:
        with setups.configured(setup):
            return check(case, setup.target)
    except Exception as error:
        words = re.sub(r"\d+|opc has a fault of its own,", "", str(error).partition("\n")[0])
        kind = f"{type(error).__name__}: {' '.join(words.split()[:20])}"
        # An InternalError's cause says where, and may print all of the IR after that.
        causes = traceback.format_tb(error.__cause__.__traceback__, -3) if error.__cause__ else []
        text = "".join([*causes, *traceback.format_exception(error, limit=-3, chain=False)])
        return Finding(kind, text, isinstance(error, opc.TraceError | opc.LimitError))


def check(case, target):
    """Raises `Mismatch`, or whatever opc raised and the plain function did not."""
    plain, own = World(case, is_plain=True), World(case, is_plain=False)
    jitted, executed = opc.jit(own.function, target=target), coverage.Executed(case.filename)
    calls, features = 0, set()
    for size in case.sizes:
        for world in plain, own:
            world.start(size)
        for call in range(3):
            arguments, start = plain.prepare(size, call), time.process_time()
            with executed.recording():
                expected = plainly(plain.function, arguments)
            if expected is None:
                break
            is_slow = time.process_time() - start > 0.05
            with setups.noting(f"in call {call} at the sizes {size}"), np.errstate(all="ignore"):
                _compare_call(jitted, own.prepare(size, call), own, expected, plain)
            calls, features = calls + 1, features | coverage.of_call(size, plain.given, expected)
            if is_slow or isinstance(expected, Exception):
                break
    if calls and case.transform:
        with setups.noting(f"under {case.transform}"):
            features |= {case.transform} if transforms.check(case, target) else set()
    lines = coverage.live_lines(case.source) & executed
    features |= coverage.of_lines(case.source, lines) | coverage.of_programs(jitted.programs)
    return Verdict(calls, len(lines), frozenset({*features, case.real}))


def _compare_call(jitted, arguments, own, expected, plain):
    if isinstance(expected, Exception):
        _compare_failure(jitted, arguments, own, expected, plain)
    else:
        found = jitted(*arguments)
        compare("a result", found, expected, plain.bounds)
        compare("an argument", own.given, plain.given)
        compare("the state", own.outside(), plain.outside())
        _compare_aliases(own.case, _arrays(found, own), _arrays(expected, plain))
    if not all(fence.is_alone() for fence in own.fences):
        raise Mismatch("it writes outside an array")


def _compare_failure(jitted, arguments, own, expected, plain):
    try:
        jitted(*arguments)
    except type(expected) as error:
        if isinstance(error, opc.Error) and not isinstance(error, IndexError):
            raise
    else:
        raise Mismatch(f"it does not raise {type(expected).__name__}")
    compare("an argument after an error", own.given, plain.given)
    size = sum(np.asarray(x).nbytes for x in (*plain.given.values(), *plain.outside().values()))
    if size <= _RESTORED_BYTES and "rng" not in own.case.source:
        compare("the state after an error", own.outside(), plain.outside())


def _arrays(results, world):
    named = {f"the result {name}": x for name, x in results.items()} | world.given | world.outside()
    return {name: x for name, x in named.items() if isinstance(x, np.ndarray)}


def _compare_aliases(case, found, wanted):
    """What is an alias on only some paths may be a copy. What is none must never be one."""
    may_copy = coverage.binds_on_some_paths(case.source)
    for first, second in itertools.combinations(wanted, 2):
        does, should = (np.shares_memory(x[first], x[second]) for x in (found, wanted))
        if does != should and (does or not may_copy):
            raise Mismatch(f"an alias is {'new' if does else 'lost'}\nof {first} and {second}")
