"""Times work by a device's own clock."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from opc.runtime.gpu.driver import Driver


@contextmanager
def events(driver: Driver, spans: int) -> Iterator[list[int]]:
    """Two for each span: one to record at its start, and one at its end."""
    made = [driver.get("create_event", 0) for _ in range(2 * spans)]
    try:
        yield made
    finally:
        for event in made:
            driver.call("destroy_event", event)


def seconds(driver: Driver, recorded: Sequence[int]) -> list[float]:
    """Waits for the spans, and gives the length of each."""
    for event in recorded[-1:]:
        driver.call("finish_event", event)
    pairs = zip(recorded[::2], recorded[1::2], strict=True)
    return [driver.get("elapsed", start, end) / 1e3 for start, end in pairs]
