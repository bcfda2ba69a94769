"""Keeps the speeds in README.md and docs/performance.md in step: `python -m tools.figures`.

The tables of cases in docs/performance.md are the record. Each mean, and the chart, is computed
from them.
"""

from pathlib import Path

_ROOT = Path(__file__).parents[2]
README, PERFORMANCE = _ROOT / "README.md", _ROOT / "docs/performance.md"
CHART = _ROOT / "docs/benchmark.svg"
