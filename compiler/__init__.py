"""The API, front ends, pass pipeline, emitter, toolchains, cache, C export and command line."""
