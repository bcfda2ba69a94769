"""Runs a Python function on tracers in place of its arrays, and records it as `graph` IR."""
