"""Cuts a graph from `torch.compile` into regions, and lowers each to `graph` IR.

`support.py` finds the nodes that opc can compute, `partition.py` groups them, and `regions.py`
lowers each group. `compiler/api/torch/backend.py` runs those steps.
"""
