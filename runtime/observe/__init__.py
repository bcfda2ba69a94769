"""Hooks, profiles, watches and memory statistics. None of it is imported until it is used."""
