"""A user's locks. The program does the work of a `with lock:` block, after the trace has left it.

So a lock is held until the program has run, if the block writes what the program computes. If it
only reads, the program gets copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opc.compiler.frontends.python.interpreter import effects, purity
from opc.compiler.frontends.python.interpreter.effects import WORLD, Deferred
from opc.compiler.frontends.python.interpreter.values import Late, Proxy, example, session
from opc.runtime.errors import TraceError

_PACKAGES = purity.words("thread threading multiprocessing queue concurrent")
_SIGNALS = purity.words("set notify notify_all put put_nowait task_done set_result")


def _is_one_of(names: frozenset[str], function: Any, receiver: Any) -> bool:
    return purity.name_of(function) in names and purity.package(example(receiver)) in _PACKAGES


def is_signal(function: Any, receiver: Any) -> bool:
    """Whether it tells other threads that all the earlier writes are done."""
    return _is_one_of(_SIGNALS, function, receiver)


def is_operation(function: Any, receiver: Any) -> bool:
    names = purity.words("__enter__ __exit__ acquire release")
    is_lock = type(receiver) is Proxy and hasattr(receiver.example, "acquire")
    return is_lock and not session().is_snapshot and _is_one_of(names, function, receiver)


def operate(function: Any, args: Sequence[Any], kwargs: Any, what: str) -> Any:
    s, lock = session(), args[0]
    is_release = purity.name_of(example(function)) in ("__exit__", "release")
    if s.is_repeating:
        return None if is_release else True
    s.allow_effect("calls", what)
    if is_release:
        return _release(function, args, what)
    if (pending := s.attempts.held.pop(id(lock.example), None)) is not None:
        s.heap.deferred.remove(pending)  # It has never been let go.
        return True
    if s.attempts.held:
        raise TraceError(
            f"{lock.source} is taken while another lock waits for the compiled program, which "
            "could deadlock; take both around the call, or jit each block by itself"
        )
    taken = effects.immediate(function, args, kwargs, written=(), keeps_arguments=False)
    return s.recorder.guard_value(taken, f"the result of {what}")


def _release(function: Any, args: Sequence[Any], what: str) -> None:
    s, lock = session(), args[0]
    if s.refusal is None and (needs := effects.settle()) is not None:
        result = Late(what, needs, "a write of an array's values")
        entry = Deferred(function, args, {}, frozenset([WORLD, id(lock.example)]), result)
        entry.is_cleanup, entry.undo = True, lock.example.release
        s.heap.deferred.append(entry)
        s.attempts.held[id(lock.example)] = entry
        return
    shared = [x.register.example for x in s.parameters.bindings if not x.is_argument]
    effects.immediate(function, args, {}, written=(), exposed=shared, keeps_arguments=False)
