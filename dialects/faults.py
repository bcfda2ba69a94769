"""Tells a fault in opc's own work from a user's mistake, and looks for one if asked to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

from opc.runtime.errors import Error, InternalError


def internal_error(work: str, cause: Exception) -> InternalError:
    return InternalError(
        f"opc has a fault of its own, in {work}: {type(cause).__name__}: {cause}\n"
        "Your program is not the cause. Please report it, with this traceback and what the same "
        "run says with OPC_VERIFY=1"
    )


@contextmanager
def own_work(what: str) -> Iterator[None]:
    """For work on verified IR, in which no code of the user's runs."""
    try:
        yield
    except (Error, MemoryError, OSError, Warning):  # These say nothing against opc's code.
        raise
    except Exception as error:
        raise internal_error(what, error) from error


def verify_if_asked(module: ModuleOp, maker: str) -> None:
    """It is off by default, since verifying after each pass takes longer than the passes do."""
    if os.environ.get("OPC_VERIFY", "0") not in ("", "0"):
        with own_work(f"the output of {maker}"):
            module.verify()
