"""Executes a function's bytecode on tracers, and records what it does besides array operations."""
