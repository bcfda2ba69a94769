"""A user's locks. The program does the work of a `with lock:` block, after the trace has left it.

So a lock is held until the program has run, if the block writes what the program computes. If it
only reads, the program gets copies.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opc.compiler.frontends.python.interpreter import effects, purity
from opc.compiler.frontends.python.interpreter.effects import WORLD, Deferred
from opc.compiler.frontends.python.interpreter.values import Late, Proxy, example, session
from opc.runtime.errors import TraceError

_PACKAGES = purity.words("thread threading multiprocessing queue concurrent")
_IN_WITH = purity.words("__enter__ __exit__")
_SIGNALS = purity.words("set notify notify_all put put_nowait task_done set_result release")


def _is_one_of(names: frozenset[str], function: Any, receiver: Any) -> bool:
    return purity.name_of(function) in names and purity.package(example(receiver)) in _PACKAGES


def is_signal(function: Any, receiver: Any) -> bool:
    """Whether it tells other threads that all the earlier writes are done."""
    return _is_one_of(_SIGNALS, function, receiver)


def is_operation(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether it takes a lock, however long that takes, or releases one once."""
    if not args or type(lock := args[0]) is not Proxy or session().is_snapshot:
        return False
    names = _IN_WITH if len(args) > 1 or kwargs else _IN_WITH | {"acquire", "release"}
    return _is_one_of(names, function, lock) and hasattr(lock.example, "acquire")


def operate(function: Any, args: Sequence[Any], what: str) -> Any:
    s, lock = session(), args[0]
    is_release = purity.name_of(example(function)) in ("__exit__", "release")
    if s.is_repeating:
        return None if is_release else True
    s.allow_effect("calls", what)
    if is_release:
        return _release(function, args, what)
    pending = [entry for entry in s.heap.deferred if entry.is_release]
    if same := [entry for entry in pending if entry.args[0] is lock]:
        s.heap.deferred.remove(same[-1])  # It has never been let go.
        return True
    if pending:
        raise TraceError(
            f"{lock.source} is taken while another lock waits for the compiled program, which "
            "could deadlock; take both around the call, or jit each block by itself"
        )
    s.heap.locked.setdefault(id(lock.example), effects.mark())
    taken = effects.immediate(function, args, {}, written=(), keeps_arguments=False)
    return s.recorder.guard_value(taken, f"the result of {what}")


def _release(function: Any, args: Sequence[Any], what: str) -> None:
    s, key = session(), id(args[0].example)
    if s.refusal is None and (needs := effects.settle(s.heap.locked.get(key))) is not None:
        result, touches = Late(what, needs, "a write of an array's values"), frozenset([WORLD, key])
        entry = Deferred(function, args, {}, touches, result, is_cleanup=True, is_release=True)
        s.heap.deferred.append(entry)
        return
    read = (x for x in s.parameters.bindings if not (x.is_argument or x.is_updated))
    shared = [x.register.example for x in read]
    effects.immediate(function, args, {}, written=(), exposed=shared, keeps_arguments=False)
