"""Shortens the import of the compiler, which is most of a start with a warm cache."""

from __future__ import annotations

import dataclasses
import functools
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opc.runtime.system import collector

_MANY = 10_000
"""The collector takes a few milliseconds to search this many objects."""


@contextmanager
def quickly() -> Iterator[None]:
    with collector.seldom(), _sharing_methods():
        before = gc.get_count()[0]
        yield
        # A module's objects stay, so they go to the oldest generation without being searched.
        # That would also thaw any that the user has frozen.
        if gc.get_count()[0] - before > _MANY and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()


@contextmanager
def _sharing_methods() -> Iterator[None]:
    """Meanwhile, dataclasses whose generated methods have the same source compile it once.

    xDSL defines some two hundred, and a third of their methods repeat. The classes come out the
    same, so it does not matter if another thread defines one meanwhile.
    """
    compiled = functools.cache(lambda source: compile(source, "<string>", "exec", 0, True))

    def run(source: str, *scopes: Any) -> None:
        exec(compiled(source), *scopes)

    is_outermost = vars(dataclasses).setdefault("exec", run) is run
    try:
        yield
    finally:
        if is_outermost:
            del vars(dataclasses)["exec"]
