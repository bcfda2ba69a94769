"""Refuses effects in code that is traced once, but stands for many runs or for none."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from opc.compiler.frontends.python.interpreter.control.states import are_same, capture
from opc.compiler.frontends.python.interpreter.values import session
from opc.compiler.frontends.python.scopes import Seal


@contextmanager
def sealed(what: str, *reached: object) -> Iterator[None]:
    """Meanwhile, nothing from before may change. `reached` are values that no frame need hold."""
    t = session().trace
    before, scope, made = capture(0, also=reached), t.scope, dict(t.scope.made)
    outer, t.seal = t.seal, (seal := Seal(what, before.iterators))
    try:
        yield
    finally:
        t.seal, scope.made = outer, made
    after = capture(0, before)
    if not set(after.deferred) <= set(before.deferred):
        raise seal.refusal("hands a value to Python, to format, keep or raise it")
    for key in before.holders.keys() & after.holders.keys():
        if not are_same(before.holders[key].items, after.holders[key].items):
            raise seal.refusal("changes a variable, a container or an object from outside it")
