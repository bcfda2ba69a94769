"""Batching: from the operations for one member of a batch, to those for all of it."""
