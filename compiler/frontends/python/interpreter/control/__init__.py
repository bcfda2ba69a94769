"""Turns Python's loops and branches into `graph.for`, `graph.while` and `graph.if`."""
