"""What opc aims at, beside what one whole run measured."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping

from rich import box
from rich.table import Table

from benchmarks.headroom import Headroom
from benchmarks.report import Results
from benchmarks.start_up import StartUp, TinyCall


def table(
    results: Results, headroom: Headroom, start_ups: list[StartUp], tiny_call: TinyCall
) -> Table:
    goals = Table("measure", "goal", "measured", box=box.MARKDOWN)
    for row in _rows(results, headroom, start_ups, tiny_call):
        goals.add_row(*row)
    return goals


def _rows(
    results: Results, headroom: Headroom, start_ups: list[StartUp], tiny_call: TinyCall
) -> Iterator[tuple[str, str, str]]:
    for title, groups in ("the suite", ("elementwise", "reduction")), ("new formulas", ("unseen",)):
        ratios = {case: results.ratio(case) for x in groups for case in results.groups()[x]}
        worst = min(ratios, key=ratios.__getitem__)
        mean = statistics.geometric_mean(ratios.values())
        found = f"{mean:.2f}x, least {ratios[worst]:.2f}x ({worst})"
        yield f"{title}, over the fastest peer", "3x, least 1x", found
    yield "symbolic sizes, over static", "at most 1.1x", _at_most(headroom.symbolic, 1.1)
    shares = headroom.limited_by_memory()
    worst = min(shares, key=shares.__getitem__)
    met = sum(share >= 0.85 for share in shares.values())
    found = f"{met} of {len(shares)} cases, least {shares[worst]:.0%} ({worst})"
    yield "size L where memory limits, of a copy", "at least 85%", found
    yield (
        "a call on 8 elements, over NumPy's",
        "at most 1x",
        f"{tiny_call.jitted / tiny_call.numpy:.2f}x",
    )
    extra = tiny_call.with_state - tiny_call.jitted
    yield "that, reading three attributes and an array", "under 0.3 us more", f"{extra:.2f} us more"
    cold = max(each.cold / each.jax for each in start_ups)
    yield "cold start, over JAX's", "at most 1x", f"at most {cold:.2f}x"
    warm = max(each.warm - each.numpy for each in start_ups)
    yield "warm start, beyond importing NumPy", "at most 0.25 s", f"at most {warm:.2f} s"
    yield "two processes, over one alone", "at most 2.5x", _at_most(headroom.shared, 2.5)


def _at_most(ratios: Mapping[str, float], goal: float) -> str:
    worst = max(ratios, key=ratios.__getitem__)
    met = sum(ratio <= goal for ratio in ratios.values())
    return f"{met} of {len(ratios)} cases, most {ratios[worst]:.2f}x ({worst})"
