"""Spares work that only builds objects from Python's search for cycles."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENT = 200_000
"""New objects between two collections. Python's own 700 cost a tenth of a compilation."""

_MANY = 50_000
"""New objects. Fewer are searched in a few milliseconds."""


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


@contextmanager
def lasting() -> Iterator[None]:
    """For imports, whose objects all survive. Finding that out would cost a tenth of a start."""
    if is_on := gc.isenabled() and gc.get_threshold()[0] > 0:
        gc.collect(1)  # The caller's own garbage must not grow old with them.
    with less_often():
        yield
        # A thaw moves all to the oldest generation unsearched, but would undo a user's freeze.
        if is_on and gc.get_count()[0] > _MANY and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
