"""The geometric means of the tables of cases, by size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tools.figures.markdown import rows, with_rows

SIZES = {"S": "small", "M": "medium", "L": "large"}

_FORMULAS = "Elementwise", "Reductions", "New formulas", "16-bit floats", "Matmuls"
_PROGRAMS = "Programs with loops", "More programs with loops", "The wider library"
_MODELS = "Whole ONNX models"


@dataclass(frozen=True)
class Group:
    title: str
    peers: str
    ratios: dict[str, list[float]]
    """By size, or under "" for cases that have one size each."""

    @property
    def all(self) -> list[float]:
        return [ratio for ratios in self.ratios.values() for ratio in ratios]


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1}f}×"


def _group(page: str, title: str, peers: str, headings: Sequence[str]) -> Group:
    ratios: dict[str, list[float]] = {}
    for row in (row for heading in headings for row in rows(page, heading)):
        # `product` has nothing to fuse, and is listed only to show the speed beside a BLAS.
        if row.get("Workload") != "product":
            ratios.setdefault(row.get("Size", "").upper(), []).append(float(row["Ratio"]))
    return Group(title, peers, ratios)


def headline(page: str) -> list[Group]:
    arrays, programs = "NumPy, PyTorch, `torch.compile`, JAX", "NumPy, Numba"
    return [
        _group(page, "Elementwise formulas", arrays, ["Elementwise"]),
        _group(page, "Formulas with reductions", arrays, ["Reductions"]),
        _group(page, "Formulas with matmuls", arrays, ["Matmuls"]),
        _group(page, "Programs with loops", programs, _PROGRAMS[:2]),
        _group(page, "Programs with sorts, masks, FFTs", programs, _PROGRAMS[2:]),
        _group(page, "ONNX models", "ONNX Runtime", [_MODELS]),
    ]


def _means(group: Group) -> Iterator[str]:
    for size in SIZES:
        yield times(geometric_mean(group.ratios[size])) if size in group.ratios else ""
    yield times(geometric_mean(group.all))


def in_readme(readme: str, page: str) -> str:
    return with_rows(readme, "Speed", [[x.title, x.peers, *_means(x)] for x in headline(page)])


def in_performance(page: str) -> str:
    def row(heading: str) -> list[str]:
        group, anchor = _group(page, heading, "", [heading]), heading.lower().replace(" ", "-")
        link = f"[{heading}](#{anchor})"
        return [link, str(len(group.all)), *_means(group), times(min(group.all))]

    return with_rows(page, "Summary", [row(x) for x in (*_FORMULAS, *_PROGRAMS, _MODELS)])
