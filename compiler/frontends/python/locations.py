"""Finds the user's line: for an operation's location, and for an error's message."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Sequence
from functools import lru_cache
from types import CodeType, FrameType
from typing import Protocol

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr

from opc.runtime.errors import Error


class Position(Protocol):
    """Where an interpreted frame is."""

    code: CodeType
    is_users: bool

    @property
    def line(self) -> int: ...


class _Interpreted(threading.local):
    frames: Sequence[Position] = ()


interpreted = _Interpreted()


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def is_users_module(name: str) -> bool:
    top = name.partition(".")[0]
    return top not in ("opc", "numpy", "scipy", "contextlib", "copy", "dataclasses", "functools")


def _is_users(frame: FrameType) -> bool:
    return is_users_module(_module(frame))


def user_frame() -> FrameType | None:
    """The innermost caller that is neither opc nor NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not _is_users(frame):
        if _module(frame).startswith("opc.compiler.cli"):
            return None
        frame = frame.f_back
    return frame


def user_location() -> FileLineColLoc | None:
    for frame in reversed(interpreted.frames):
        if frame.is_users:
            return location(frame.code.co_filename, frame.line)
    return None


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
    if not frames and (caller := user_frame()):
        frames = [(caller, caller.f_lineno)]
    if frames and "\n  at " not in str(error):
        frame, line = frames[-1]
        text = traceback.FrameSummary(frame.f_code.co_filename, line, "").line
        error.args = (
            f"{error}\n  at {frame.f_code.co_filename}:{line}" + (f": {text}" if text else ""),
        )
    return error
