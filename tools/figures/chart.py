"""The README's chart: a bar for each mean, and a dot for each case."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean

from tools.figures.summary import SIZES, Group, times

_INK, _BAR = "#768390", "#2f81f7"
"""Both show on a white page and on a dark one, so the background is left clear."""

_STYLE = {
    "font.size": 10.5,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "svg.fonttype": "none",
    "svg.hashsalt": "opc",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), _INK),
}


def draw(groups: Sequence[Group], path: Path) -> None:
    with import_module("matplotlib").rc_context(_STYLE):
        figure = import_module("matplotlib.figure").Figure((8.6, 3.3), layout="constrained")
        axes, place, labels = figure.subplots(), 0.0, {}
        for group in groups:
            for size, ratios in group.ratios.items():
                labels[place] = f"{group.title}, {SIZES[size]}" if size else group.title
                mean = geometric_mean(ratios)
                axes.barh(place, mean - 1, 0.8, left=1, color=_BAR, alpha=0.4)
                axes.plot(ratios, [place] * len(ratios), "o", color=_BAR, markersize=3.5)
                at = axes.get_yaxis_transform()
                axes.text(1.01, place, times(mean), transform=at, va="center", weight="bold")
                place += 1
            place += 0.4
        axes.set_xscale("log")
        ticks = [1, 2, 3, 5, 10, 20, 50, 100]
        axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
        axes.set_yticks(list(labels), labels.values())
        axes.set_ylim(place - 0.6, -0.8)
        axes.set_xlabel("Speed-up over the fastest peer. Dots are cases, and bars their means.")
        axes.axvline(1, color=_INK, linewidth=1)
        axes.grid(axis="x", color=_INK, alpha=0.2)
        axes.tick_params(which="both", length=0)
        axes.spines[:].set_visible(False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
