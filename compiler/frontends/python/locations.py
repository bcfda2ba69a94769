"""Finds the user's line: for an operation's location, and for an error's message."""

from __future__ import annotations

import sys
import traceback
from functools import lru_cache
from types import FrameType

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from opc.runtime.errors import Error


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _is_users(frame: FrameType) -> bool:
    return _module(frame).partition(".")[0] not in ("opc", "numpy", "contextlib")


def user_frame(*, within_trace: bool) -> FrameType | None:
    """The innermost caller that is neither opc nor NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module = _module(frame)
        if within_trace and module == "opc.compiler.frontends.python.function":
            return None
        if module.startswith("opc.compiler.cli"):
            return None
        if _is_users(frame):
            return frame
        frame = frame.f_back
    return None


def user_location() -> FileLineColLoc | None:
    frame = user_frame(within_trace=True)
    return frame and location(frame.f_code.co_filename, frame.f_lineno)


@lru_cache(4096)
def location(file: str, line: int) -> FileLineColLoc:
    return FileLineColLoc(
        StringAttr(file.encode(errors="replace").decode()), IntAttr(line), IntAttr(0)
    )


def is_raised_by_opc(error: Exception) -> bool:
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return _module(innermost).startswith("opc.")


def located(error: Error) -> Error:
    """The error, with the user's line added to its message."""
    frames = [
        (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_users(frame)
    ]
    if not frames and (caller := user_frame(within_trace=False)):
        frames = [(caller, caller.f_lineno)]
    if frames and "\n  at " not in str(error):
        frame, line = frames[-1]
        text = traceback.FrameSummary(frame.f_code.co_filename, line, "").line
        error.args = (
            f"{error}\n  at {frame.f_code.co_filename}:{line}" + (f": {text}" if text else ""),
        )
    return error
