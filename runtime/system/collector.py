"""Spares work that only builds objects from Python's search for cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT = 200_000
"""New objects between two collections. Python's own 700 cost a tenth of a compilation."""


@contextmanager
def less_often() -> Iterator[None]:
    """It never turns the collector off, so neither another thread nor a fork can be left so."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _PATIENT:
        yield
        return
    gc.set_threshold(_PATIENT, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
