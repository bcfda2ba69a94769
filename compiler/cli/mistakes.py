"""Tells a user's mistake from a fault in opc."""

from __future__ import annotations

import sys
import traceback
from typing import Any

import click

from opc.runtime.errors import Error, InternalError


class Group(click.Group):
    """A user's mistake is one message. Only a fault in opc itself gets a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError, InternalError):
            raise
        except Error as error:
            raise click.ClickException(str(error)) from None
        except MemoryError as error:
            raise click.ClickException(f"out of memory: {error}") from None
        except Exception as error:
            if (message := _in_users_code(error)) is None:
                raise
            raise click.ClickException(message) from None


def _in_users_code(error: Exception) -> str | None:
    from opc.runtime.compiled.failures import raise_fault

    if isinstance(error, SyntaxError):  # Python names no file if it holds a NUL.
        where = f"\n  at {error.filename}:{error.lineno}" if error.filename else ""
        return f"{type(error).__name__}: {error.msg}{where}"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_code is raise_fault.__code__:  # The program raised it, and a note has the line.
            return "".join(traceback.format_exception_only(error)).rstrip()
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("opc", "numpy", "click", "xdsl", "networkx", *sys.stdlib_module_names):
            return f"{type(error).__name__}: {error}\n  at {frame.f_code.co_filename}:{line}"
    return None
