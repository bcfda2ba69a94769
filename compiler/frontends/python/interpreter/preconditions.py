"""A function's checks of its arguments, such as `assert len(x) <= 100`, that a spec leaves open.

A Program is traced along one path, so it takes the one that goes on. The guard that this leaves
quotes the function's own message.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from opc.compiler.frontends.python.context import Guess
from opc.compiler.frontends.python.interpreter import bytecode
from opc.compiler.frontends.python.interpreter.flow import Flow
from opc.compiler.frontends.python.interpreter.values import session

_NEGATED = operator.ne, operator.truth
"""A run-time number answers these by testing for equality."""


def decide(test: Callable[..., Any], *numbers: Any) -> Any:
    """`test` is a comparison, or `operator.truth`."""
    s = session()
    if s.is_snapshot and s.frames and not s.catches(Exception, exactly=False):
        s.trace.guess = _guess(s.frames[-1].flow, s.frames[-1].at, test)
    try:
        return test(*numbers)
    finally:
        s.trace.guess = None


def _guess(flow: Flow, at: int, test: Callable[..., Any]) -> Guess | None:
    is_negated = test in _NEGATED
    if flow.instructions[at][:2] == ("apply", (test, 2)):
        at += 1
    elif test is not operator.truth:
        return None
    while (step := flow.instructions[at]).op != "branch":
        if step.op == "apply" and step.args[0] is operator.not_:
            is_negated = not is_negated
        elif step[:2] not in (("apply", (operator.truth, 1)), ("copy", (1,))):
            return None
        at += 1
    target, when = step.args
    if (target in flow.doomed) == (at + 1 in flow.doomed):
        return None
    failing, passes = (target, not when) if target in flow.doomed else (at + 1, when)
    message = _message(flow, failing)
    return Guess(passes != is_negated, f'for the check "{message}"' if message else "for a check")


def _message(flow: Flow, at: int) -> str | None:
    """That of the `raise` which follows, if it is written out."""
    while flow.instructions[at].op != "raise_":
        if len(following := bytecode.successors(flow.instructions, at)) != 1:
            return None
        (at,) = following
    text, call = flow.instructions[at - 2 : at]
    is_literal = call.op == "call" and text.op == "constant" and type(text.args[0]) is str
    return text.args[0] if is_literal else None
