"""The formulas that are timed. Importing a module of them adds them to the table."""

from benchmarks.workloads import halves, suite, unseen
from benchmarks.workloads.table import BESIDE_BLAS, SIZES, WORKLOADS, Workload, cases

SUITE = [name for name in WORKLOADS if name in vars(suite)]

__all__ = ["BESIDE_BLAS", "SIZES", "SUITE", "WORKLOADS", "Workload", "cases", "halves", "unseen"]
