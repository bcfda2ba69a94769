"""Printing the `kernel` stage as C. Every decision was made by a pass."""
