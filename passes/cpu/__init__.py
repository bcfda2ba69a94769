"""Fits loop nests to a CPU's vectors, caches and threads."""
