"""The formulas that are timed. Importing a module of them adds them to the table."""

from benchmarks.workloads import suite

# isort: split
from benchmarks.workloads import halves
from benchmarks.workloads.table import BESIDE_BLAS, SIZES, WORKLOADS, Workload, cases

__all__ = ["BESIDE_BLAS", "SIZES", "WORKLOADS", "Workload", "cases", "halves", "suite"]
