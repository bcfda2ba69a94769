"""Tracing, the pass pipeline, emitters, toolchains, the cache and the command line."""
