"""A log or a warning must name the user's line and exception, though a script makes the call."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opc.compiler.frontends.python.interpreter import purity
from opc.compiler.frontends.python.interpreter.purity import Purity
from opc.compiler.frontends.python.interpreter.values import Proxy, example, session

if TYPE_CHECKING:
    from opc.compiler.frontends.python.interpreter.frames import Frame

_LOOK_AT_CALLER = "logging", "warnings"
_CALL = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


def placed(function: Any, args: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """The function and the arguments of the step that makes this call."""
    s, real = session(), example(function)
    is_log = purity.package(real) in _LOOK_AT_CALLER and purity.of(real) is Purity.OUTPUT
    if not (is_log and s.frames):
        return function, args
    handled = s.handled()
    error = None if handled is None else s.value_of(s.with_users_traceback(handled))
    return _while_handling, [_caller(s.frames[-1]), error, function, *args]


def _caller(frame: Frame) -> Proxy:
    """A function that makes a call from the frame's present line."""
    file, name = frame.code.co_filename, frame.code.co_name
    code = _CALL.replace(co_filename=file, co_name=name, co_firstlineno=frame.line)
    caller = types.FunctionType(code, frame.scope)
    return Proxy(caller, caller, "a caller", is_fresh=False)


def _while_handling(caller: Any, error: BaseException | None, /, *args: Any, **kwargs: Any) -> Any:
    if error is None:
        return caller(*args, **kwargs)
    traceback = error.__traceback__
    try:
        raise error
    except BaseException:
        error.__traceback__ = traceback
        return caller(*args, **kwargs)
