"""Cuts a graph from `torch.compile` into regions, and lowers each to `graph` IR."""
