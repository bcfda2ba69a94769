"""Dtypes, the registry of dtypes and operators, and what counts as an array."""
